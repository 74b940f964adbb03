//! Cluster API's controllers, as plain processes with their webhooks on loopback.

use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use super::{
    clusterctl,
    kubernetes::{ApiServer, STARTUP, await_served, install},
    pki::Pair,
    programs::{Programs, free_port},
};
use crate::{
    Settings, eventually,
    manifests::{self, Object, merge, merged},
    objects::object,
};

/// Installs the three providers, with Berth if there is a release, and waits until their webhooks answer.
pub(crate) async fn start(
    programs: &Programs,
    settings: &Settings,
    server: &ApiServer,
    kubeconfig: &Path,
) -> Result<()> {
    let authority = Pair::authority()?;
    authority.issue("127.0.0.1")?.write(&programs.dir.join("pki/webhooks"))?;
    let providers = [("core", free_port()?), ("bootstrap", free_port()?), ("control-plane", free_port()?)];
    let client_config = |port: u16, path: &str| json!({"url": format!("https://127.0.0.1:{port}{path}"), "caBundle": authority.bundle()});

    let mut crds = [(); 3].map(|()| Vec::new());
    let mut webhooks = Vec::new();
    for ((provider, port), crds) in providers.into_iter().zip(&mut crds) {
        let config = programs.cache.join("cluster-api").join(provider);
        for file in std::fs::read_dir(config.join("crd/bases"))? {
            for mut crd in manifests::read(&file?.path())? {
                if settings.isolation.is_none() {
                    drop_status_schemas(&mut crd);
                }
                crds.push(as_installed(crd, client_config(port, "/convert")));
            }
        }
        for mut configuration in manifests::read(&config.join("webhook/manifests.yaml"))? {
            configuration["metadata"]["name"] = format!("capi-{provider}").into();
            for webhook in configuration["webhooks"].as_array_mut().into_iter().flatten() {
                webhook["clientConfig"] = client_config(port, webhook.text("/clientConfig/service/path"));
            }
            webhooks.push(configuration);
        }
    }
    if !settings.runs_cluster_api {
        let unconverted = |crd| merged(crd, json!({"spec": {"conversion": null}}));
        return install(&server.api, &crds.concat().into_iter().map(unconverted).collect::<Vec<_>>()).await;
    }
    if let Some(release) = &settings.release {
        // clusterctl wants a namespace for each provider, though their processes are the lab's.
        let components = std::array::from_fn(|at| {
            let namespace = object("v1", "Namespace", &format!("capi-{}", providers[at].0), json!({}));
            [&[namespace], &crds[at][..]].concat()
        });
        clusterctl::init(settings, &programs.dir, release, components, &[]).await?;
        await_served(&server.api, &crds.concat()).await?;
    } else {
        install(&server.api, &crds.concat()).await?;
    }

    for (provider, port) in providers {
        let name = format!("capi-{provider}");
        let mut command = programs.tool(&name);
        command.arg("--kubeconfig").arg(kubeconfig).arg(format!("--webhook-port={port}"));
        command.args([
            "--webhook-cert-dir=pki/webhooks",
            "--health-addr=0",
            "--diagnostics-address=0",
            "--feature-gates=ClusterTopology=true",
            // A resync would go over every finished scenario again, and could hide a missed event.
            "--sync-period=24h",
            "--v=0",
        ]);
        command.arg("--skip-crd-migration-phases=StorageVersionMigration,CleanupManagedFields");
        programs.start(&name, &mut command, false)?;
    }
    for configuration in &webhooks {
        server.api.create(configuration).await?;
    }
    for (provider, port) in providers {
        eventually(provider, STARTUP, async || Ok(std::net::TcpStream::connect(("127.0.0.1", port))?)).await?;
    }
    // The API server takes a moment to start calling a new webhook.
    let probe = json!({"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Machine", "metadata": {"name": "probe"}, "spec": {
        "clusterName": "probe",
        "bootstrap": {"dataSecretName": "probe"},
        "infrastructureRef": {"apiGroup": "infrastructure.cluster.x-k8s.io", "kind": "BerthMachine", "name": "probe"},
    }});
    let is_defaulted = async || {
        anyhow::ensure!(
            server.api.dry_run(&probe).await?.label("cluster.x-k8s.io/cluster-name") == "probe",
            "it is not called"
        );
        Ok(())
    };
    eventually("Cluster API's webhook", STARTUP, is_defaulted).await
}

/// Adds what the providers' kustomizations would.
fn as_installed(mut crd: Value, converter: Value) -> Value {
    let conversion =
        json!({"strategy": "Webhook", "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": converter}});
    merge(
        &mut crd,
        json!({"metadata": {"labels": {"cluster.x-k8s.io/v1beta2": "v1beta2"}}, "spec": {"conversion": conversion}}),
    );
    crd
}

/// Most of the lab's writes are Cluster API's own, to a status. With no schema there, the API server neither validates it
/// nor tracks each field of each condition. Berth writes to none of these.
fn drop_status_schemas(crd: &mut Value) {
    for version in crd["spec"]["versions"].as_array_mut().into_iter().flatten() {
        if let Some(status) = version.pointer_mut("/schema/openAPIV3Schema/properties/status") {
            *status = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true, "x-kubernetes-map-type": "atomic"});
        }
    }
}
