//! What one tenant's trouble costs the others, and the ways to a cluster.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use anyhow::{Context, Result};
use berth_lab::{
    Settings,
    manifests::{Object, merged},
};
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    process::Command,
};

use crate::{
    objects::*,
    scene::{Scene, settles},
    tenants::{credentials, external},
};

/// A Cluster in a namespace of its own, with its own account in the scene's.
async fn tenant(scene: &Scene, name: &str) -> Result<Scene> {
    let tenant = scene.beside(name).await?;
    let kubeconfig = credentials(scene, name, true).await?;
    tenant.apply([secret("infra", json!({"kubeconfig": kubeconfig.to_string()}))]).await?;
    tenant.cluster(external(&scene.id)).await?;
    Ok(tenant)
}

scenario!(a_revoked_token_makes_its_cluster_unready_and_freezes_no_neighbours_hosts, "revoked", |scene| {
    scene.hosts(&[("east", 8)]).await?;
    // First by name, so that its view of the hosts is the one at hand.
    let first = &tenant(scene, "0-revoked").await?;
    first.apply(pool(&first.id, "revoked-a", 1, scene.machine_spec(json!({})))).await?;
    first.available(1).await?;
    scene.api.delete("ServiceAccount", "revoked/0-revoked").await?;
    for kind in ["BerthCluster", "BerthMachine", "VirtualMachineGroup"] {
        first.says(kind, "Ready", "InfrastructureUnavailable").await?;
    }

    scene.host("h2", "east", 8, json!({})).await?;
    scene.cluster(json!({})).await?;
    scene.pool("revoked-b", 1, json!({})).await?;
    scene.runs_as("revoked-b", "h2:1").await?;
    let kubeconfig = credentials(scene, "0-revoked", true).await?;
    first.apply([secret("infra", json!({"kubeconfig": kubeconfig.to_string()}))]).await?;
    first.says("VirtualMachineGroup", "Ready", "Placed").await?;
});

scenario!(room_held_for_machines_that_cannot_start_goes_to_one_that_can, "yield", |scene| {
    // Room for three small machines, or one large.
    scene.hosts(&[("east", 14), ("east", 14)]).await?;
    let on = |host: &str, memory: &str| {
        scene.machine_spec(json!({"memory": memory, "placement": {"nodeSelector": {HOSTNAME: scene.node(host)}}}))
    };
    let idle = &scene.beside("yield-idle").await?;
    idle.cluster(json!({})).await?;
    let [template, paused] = pool(&idle.id, "paused", 3, on("h1", "4Gi"));
    idle.apply([template, merged(paused, annotated("cluster.x-k8s.io/paused", ""))]).await?;
    let [template, mut starved] = pool(&idle.id, "starved", 3, on("h2", "4Gi"));
    starved["spec"]["template"]["spec"]["bootstrap"]["dataSecretName"] = "never-made".into();
    idle.apply([template, starved]).await?;
    settles("the starved machines to be placed", 3, async || {
        let machines = idle.all("BerthMachine").await?;
        Ok(machines.iter().filter(|machine| machine.condition("Ready").text("/message").contains("never-made")).count())
    })
    .await?;

    scene.cluster(json!({})).await?;
    for (name, host) in [("yield-a", "h1"), ("yield-b", "h2")] {
        scene.apply(pool("yield", name, 1, on(host, "12Gi"))).await?;
        scene.runs_as(name, &format!("{host}:1")).await?;
    }
    idle.api.delete("MachineDeployment", "yield-idle/starved").await?;
});

scenario!(a_second_berth_cluster_is_refused_and_changes_nothing, "twice", |scene| {
    scene.hosts(&[("east", 64)]).await?;
    scene.cluster(json!({})).await?;
    scene.lone_machine("twice-a", json!({})).await?;
    scene.available(1).await?;
    let service = scene.all("Service").await?.remove(0);
    let second = berth("BerthCluster", "another", json!({"controlPlaneService": {"type": "ClusterIP"}}));
    scene.apply([merged(second, json!({"metadata": {"labels": {"cluster.x-k8s.io/cluster-name": "twice"}}}))]).await?;
    assert!(scene.says("BerthCluster", "Ready", "DuplicateBerthCluster").await?.contains("the BerthCluster twice"));

    scene.api.delete("BerthCluster", "twice/another").await?;
    settles("it to go", ["twice"], async || scene.names("BerthCluster").await).await?;
    scene.lone_machine("twice-b", json!({})).await?;
    scene.available(2).await?;
    assert_eq!(scene.all("Service").await?, [service]);
});

/// Answers one CONNECT, with a tunnel to the lab's API server whatever was asked for.
async fn tunnel(client: TcpStream, server: String) -> Result<()> {
    let mut client = BufReader::new(client);
    let mut line = String::new();
    while line != "\r\n" {
        line.clear();
        anyhow::ensure!(client.read_line(&mut line).await? > 0, "the request ends in its header");
    }
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(server).await?).await?;
    Ok(())
}

scenario!(a_kubeconfigs_proxy_is_used_and_the_variables_spare_loopback, "proxied", |scene| {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let tunnels = Arc::new(AtomicUsize::new(0));
    let proxy = format!("http://{}", listener.local_addr()?);
    let mut kubeconfig = credentials(scene, "proxied", true).await?;
    let server =
        kubeconfig.text("/clusters/0/cluster/server").strip_prefix("https://").context("no server")?.to_owned();
    let counter = tunnels.clone();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            counter.fetch_add(1, Ordering::Relaxed);
            tokio::spawn(tunnel(client, server.clone()));
        }
    });

    let mut berth = Command::new(Settings::from_environment()?.bin_dir.join("berth"));
    berth.env_clear().env("HTTPS_PROXY", &proxy).args(["orphans", "-n", "proxied", "--kubeconfig"]);
    let output = berth.arg(scene.dir.join("kubeconfig")).output().await?;
    assert!(output.status.success() && tunnels.load(Ordering::Relaxed) == 0, "{output:?}");

    kubeconfig["clusters"][0]["cluster"]["proxy-url"] = proxy.into();
    let tenant = &scene.beside("proxied-tenant").await?;
    tenant.apply([secret("infra", json!({"kubeconfig": kubeconfig.to_string()}))]).await?;
    tenant.cluster(external("proxied")).await?;
    tenant.says("BerthCluster", "Ready", "Ready").await?;
    assert!(tunnels.load(Ordering::Relaxed) > 0);
    tenant.retire(&tenant.id).await?;
    tenant.has_none("Cluster").await?;
});
