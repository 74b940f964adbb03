//! The real clusterctl, with local repositories only.

use std::{fs, path::Path};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::{Settings, objects::object};

/// Runs clusterctl on the lab in `dir`, which must have been installed from a release. Returns what it prints.
pub async fn clusterctl(settings: &Settings, dir: &Path, args: &[&str], variables: &[(&str, &str)]) -> Result<String> {
    let home = dir.join("clusterctl");
    let mut command = Command::new(settings.cache.join("bin/clusterctl"));
    command
        .env_clear()
        .envs(variables.iter().copied())
        .env("HOME", &home)
        .env("CLUSTERCTL_DISABLE_VERSIONCHECK", "true");
    command
        .env("KUBECONFIG", dir.join("pki/admin.kubeconfig"))
        .args(args)
        .arg("--config")
        .arg(home.join("config.yaml"));
    let output = command.kill_on_drop(true).output().await?;
    ensure!(output.status.success(), "clusterctl {}: {}", args.join(" "), String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

/// Installs Berth from `release`, and the components of Cluster API's core, bootstrap and control-plane providers.
pub(crate) async fn init(
    settings: &Settings,
    dir: &Path,
    release: &Path,
    components: [Vec<Value>; 3],
    flags: &[&str],
) -> Result<()> {
    let home = dir.join("clusterctl");
    let berth_version = concat!("v", env!("CARGO_PKG_VERSION"));
    let berth = Path::new("infrastructure-berth");
    ensure!(
        release.join(berth).join(berth_version).exists(),
        "{} has no {berth_version}; run `make release`",
        release.display()
    );
    for version in fs::read_dir(release.join(berth))? {
        let version = berth.join(version?.file_name());
        fs::create_dir_all(home.join(&version))?;
        for file in fs::read_dir(release.join(&version))? {
            let file = version.join(file?.file_name());
            fs::copy(release.join(&file), home.join(&file))?;
        }
    }
    let url = home.join(berth).join(berth_version).join("infrastructure-components.yaml");
    let mut providers = vec![json!({"name": "berth", "type": "InfrastructureProvider", "url": url})];

    let publish = |folder: &str, version: &str, objects: &[Value]| {
        let folder = home.join(folder).join(version);
        let series = json!({"major": 1, "minor": version.split('.').nth(1).and_then(|minor| minor.parse::<u32>().ok()), "contract": "v1beta2"});
        let metadata = json!({"apiVersion": "clusterctl.cluster.x-k8s.io/v1alpha3", "kind": "Metadata", "releaseSeries": [series]});
        fs::create_dir_all(&folder)?;
        fs::write(folder.join("metadata.yaml"), metadata.to_string())?;
        fs::write(
            folder.join("components.yaml"),
            objects.iter().map(|object| format!("---\n{object}\n")).collect::<String>(),
        )?;
        anyhow::Ok(folder.join("components.yaml"))
    };
    let cert_manager = publish(
        "cert-manager",
        "v1.20.3",
        &[object("v1", "Namespace", "cert-manager", json!({})), stub("Issuer"), stub("Certificate")],
    )?;
    let configure = |providers: &[Value]| {
        fs::write(
            home.join("config.yaml"),
            json!({"providers": providers, "cert-manager": {"url": cert_manager, "version": "v1.20.3"}}).to_string(),
        )
    };
    configure(&providers)?;
    let version = clusterctl(settings, dir, &["version", "--output=short"], &[]).await?.trim().to_owned();
    let core = [
        ("cluster-api", "cluster-api", "CoreProvider"),
        ("bootstrap-kubeadm", "kubeadm", "BootstrapProvider"),
        ("control-plane-kubeadm", "kubeadm", "ControlPlaneProvider"),
    ];
    for ((folder, name, kind), components) in core.into_iter().zip(components) {
        let url = publish(folder, &version, &components)?;
        providers.push(json!({"name": name, "type": kind, "url": url}));
    }
    configure(&providers)?;
    let [core, kubeadm, berth] = [("cluster-api", &*version), ("kubeadm", &version), ("berth", berth_version)]
        .map(|(name, version)| format!("{name}:{version}"));
    let args = [&["init", "--core", &core, "-b", &kubeadm, "-c", &kubeadm, "-i", &berth], flags].concat();
    clusterctl(settings, dir, &args, &[("CLUSTER_TOPOLOGY", "true")]).await.map(drop)
}

/// clusterctl insists on cert-manager, and is content if it can create these two kinds.
fn stub(kind: &str) -> Value {
    crate::simulated::schemaless_crd("cert-manager.io/v1", kind, "Namespaced", false)
}
