//! etcd and the Kubernetes control plane.

use std::{
    ffi::OsString,
    fs::{self, File},
    io::{BufRead, BufReader, Write},
    net::SocketAddr,
    path::Path,
    time::Duration,
};

use anyhow::Result;
use serde_json::{Value, json};

use super::{
    network,
    pki::Pair,
    programs::{Programs, free_port},
};
use crate::{Api, eventually, manifests::Object};

pub(crate) const STARTUP: Duration = Duration::from_secs(180);

/// The node lifecycle controller is left out, since no kubelet sends heartbeats.
const CONTROLLERS: &str = "clusterrole-aggregation,garbagecollector,namespace,persistentvolume-binder,pv-protection,pvc-protection,resourcequota,serviceaccount,serviceaccount-token";

/// Returns its client URL.
pub(crate) fn start_etcd(programs: &Programs) -> Result<String> {
    let [clients, peers] = [free_port()?, free_port()?].map(|port| format!("http://127.0.0.1:{port}"));
    let mut etcd = programs.tool("etcd");
    etcd.args(["--data-dir=etcd", "--unsafe-no-fsync", "--logger=zap", "--log-level=warn"]).args([
        format!("--listen-client-urls={clients}"),
        format!("--advertise-client-urls={clients}"),
        format!("--listen-peer-urls={peers}"),
        format!("--initial-advertise-peer-urls={peers}"),
        format!("--initial-cluster=default={peers}"),
    ]);
    programs.start("etcd", &mut etcd, false)?;
    Ok(clients)
}

/// A running kube-apiserver.
#[derive(Clone)]
pub(crate) struct ApiServer {
    pub api: Api,
    name: String,
    args: Vec<OsString>,
    pub address: SocketAddr,
    url: String,
    authority: Pair,
    admin_token: String,
    /// For the kubeconfig that Cluster API and Berth use on a guest.
    pub provider_token: String,
}

/// How one API server differs from the others.
#[derive(Clone, Copy, Default)]
pub(crate) struct Traits {
    /// Each Pod gets the volume of its ServiceAccount's token.
    pub mounts_tokens: bool,
    /// Real guests can reach its Services.
    pub has_real_guests: bool,
}

impl ApiServer {
    /// Starts one, with its own part of etcd, and waits until it is ready.
    pub(crate) async fn start(
        programs: &Programs,
        name: &str,
        etcd: &str,
        address: SocketAddr,
        authority: Pair,
        traits: Traits,
    ) -> Result<Self> {
        let dir = programs.dir.join("pki").join(name);
        let serving = authority.issue(&address.ip().to_string())?;
        let signing = Pair::authority()?;
        let [admin_token, provider_token] =
            [(); 2].map(|()| std::iter::repeat_with(fastrand::alphanumeric).take(32).collect::<String>());
        serving.write(&dir)?;
        let policy = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"], "rules": [
            {"level": "None", "users": ["admin", "system:apiserver"]},
            {"level": "Metadata"},
        ]});
        let mut server = programs.tool("kube-apiserver");
        for (flag, contents) in [
            ("client-ca-file", authority.certificate.clone()),
            ("service-account-key-file", signing.public_key()?),
            ("service-account-signing-key-file", signing.key),
            (
                "token-auth-file",
                format!("{admin_token},admin,1,system:masters\n{provider_token},provider,2,system:masters\n"),
            ),
            ("audit-policy-file", policy.to_string()),
        ] {
            fs::write(dir.join(flag), contents)?;
            server.arg(format!("--{flag}={}", dir.join(flag).display()));
        }
        server.args([
            format!("--bind-address={}", address.ip()),
            format!("--advertise-address={}", address.ip()),
            format!("--secure-port={}", address.port()),
            format!("--etcd-servers={etcd}"),
            format!("--etcd-prefix=/{name}"),
            format!("--tls-cert-file={}", dir.join("tls.crt").display()),
            format!("--tls-private-key-file={}", dir.join("tls.key").display()),
        ]);
        server.args([
            "--audit-log-path=-",
            "--authorization-mode=RBAC",
            if traits.mounts_tokens {
                "--disable-admission-plugins=TaintNodesByCondition"
            } else {
                "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition"
            },
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
            "--enable-priority-and-fairness=false",
            "--endpoint-reconciler-type=none",
            "--kubelet-preferred-address-types=InternalIP",
            "--service-account-issuer=https://127.0.0.1",
        ]);
        let services = if traits.has_real_guests { network::CLUSTER_IPS } else { "127.96.0.0/16" };
        server.arg(format!("--service-cluster-ip-range={services}"));
        let url = format!("https://{address}");
        let api = Api::with(serde_json::from_value(kubeconfig(&url, &authority, &admin_token))?).await?;
        let args = server.get_args().map(Into::into).collect();
        let server = Self { api, address, url, authority, admin_token, provider_token, name: name.into(), args };
        server.run(programs).await.map(|()| server)
    }

    async fn run(&self, programs: &Programs) -> Result<()> {
        if let (_, Some(events)) = programs.start(&self.name, programs.tool("kube-apiserver").args(&self.args), true)? {
            let log = File::options().create(true).append(true).open(programs.dir.join("audit.log"))?;
            std::thread::spawn(move || keep_berths_events(BufReader::new(events), log));
        }
        let mut patience = 0..STARTUP.as_millis() / 100;
        while let Err(error) = self.api.is_ready().await {
            anyhow::ensure!(patience.next().is_some(), "{} did not become ready: {error}", self.name);
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    }

    pub(crate) async fn restart(&self, programs: &Programs) -> Result<()> {
        programs.stop(&self.name);
        self.run(programs).await
    }

    pub(crate) fn kubeconfig(&self, token: &str) -> String {
        format!("{:#}\n", kubeconfig(&self.url, &self.authority, token))
    }

    /// Writes an administrator's kubeconfig in one step, so that whoever waits for the file reads all of it.
    pub(crate) fn write_kubeconfig(&self, path: &Path) -> Result<()> {
        let draft = path.with_extension("draft");
        fs::write(&draft, self.kubeconfig(&self.admin_token))?;
        Ok(fs::rename(draft, path)?)
    }
}

/// Creates CRDs and waits until they are served.
pub(crate) async fn install(api: &Api, crds: &[Value]) -> Result<()> {
    futures::future::try_join_all(crds.iter().map(|crd| api.create(crd))).await?;
    await_served(api, crds).await
}

pub(crate) async fn await_served(api: &Api, crds: &[Value]) -> Result<()> {
    for crd in crds {
        let is_served = async || {
            let stored = api.get("CustomResourceDefinition", crd.name()).await?;
            anyhow::ensure!(stored.is("Established"), "it is not established");
            Ok(())
        };
        eventually(crd.name(), STARTUP, is_served).await?;
    }
    Ok(())
}

fn kubeconfig(url: &str, authority: &Pair, token: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "lab",
        "clusters": [{"name": "lab", "cluster": {"server": url, "certificate-authority-data": authority.bundle()}}],
        "users": [{"name": "lab", "user": {"token": token}}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
    })
}

/// On a guest, Berth and Cluster API are one user, so only the user agent tells them apart.
fn keep_berths_events(events: impl BufRead, mut log: File) {
    for event in events.lines().map_while(Result::ok).filter(|event| event.contains(r#""userAgent":"berth/"#)) {
        let _ = log.write_all((event + "\n").as_bytes());
    }
}

/// The garbage collector learns of new kinds only twice a minute, so this comes after the CRDs.
pub(crate) fn start_controllers(programs: &Programs, server: &ApiServer, kubeconfig: &Path) -> Result<()> {
    let scheduler = json!({
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": kubeconfig, "qps": 200, "burst": 400},
        "leaderElection": {"leaderElect": false},
    });
    let config = format!("pki/{}/scheduler.json", server.name);
    let name = |program| format!("{program}.{}", server.name);
    fs::write(programs.dir.join(&config), scheduler.to_string())?;
    programs.start(
        &name("kube-scheduler"),
        programs.tool("kube-scheduler").args(["--config", &config, "--secure-port=0"]),
        false,
    )?;
    let mut manager = programs.tool("kube-controller-manager");
    manager.arg("--kubeconfig").arg(kubeconfig).arg(format!("--controllers={CONTROLLERS}"));
    manager.arg(format!("--service-account-private-key-file=pki/{}/service-account-signing-key-file", server.name));
    manager.arg(format!("--root-ca-file=pki/{}/client-ca-file", server.name));
    manager.args(["--leader-elect=false", "--secure-port=0", "--kube-api-qps=200", "--kube-api-burst=400"]);
    programs.start(&name("kube-controller-manager"), &mut manager, false).map(drop)
}
