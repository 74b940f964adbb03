//! The manager as a Pod, from its image. `make e2e-kind` runs these one at a time, since each disturbs that Pod.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use berth_lab::manifests::Object;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::{
    actions::INSTANCE,
    anywhere::{ready, start},
    scene::{Scene, settles},
};

const MANAGER: &str = "berth-system/berth-manager";
const THIS_VERSION: &str = concat!("berth:v", env!("CARGO_PKG_VERSION"));

impl Scene {
    /// Waits until there are exactly `count` Pods of the manager, all ready, and one of them leads. Returns that one.
    async fn leader_among(&self, count: usize) -> Result<Value> {
        let mut leader = Value::Null;
        settles("the managers", vec![true; count], async || {
            let pods = self.api.list("Pod", "berth-system", "").await?;
            let lease = self.api.get("Lease", MANAGER).await?;
            leader =
                pods.iter().find(|pod| pod.name() == lease.text("/spec/holderIdentity")).context("none leads")?.clone();
            Ok(Vec::from_iter(pods.iter().map(|pod| pod.is("Ready") && !pod.is_deleting())))
        })
        .await?;
        Ok(leader)
    }

    async fn scale_manager(&self, replicas: usize) -> Result<Value> {
        self.api.patch("Deployment", MANAGER, json!({"spec": {"replicas": replicas}})).await?;
        self.leader_among(replicas).await
    }

    async fn instances(&self) -> Result<BTreeMap<String, String>> {
        Ok(self.all(INSTANCE).await?.iter().map(|instance| (instance.name().into(), instance.uid().into())).collect())
    }

    /// The pool `web` grows to `replicas`, and every instance that it had runs on.
    async fn grows_to(&self, replicas: usize, before: &BTreeMap<String, String>) -> Result<()> {
        self.edit_pool("web", json!({"replicas": replicas})).await?;
        ready(self, replicas).await?;
        let after = self.instances().await?;
        assert!(before.iter().all(|(name, uid)| after.get(name) == Some(uid)), "{before:?} became {after:?}");
        Ok(())
    }

    async fn end(&self) -> Result<()> {
        self.retire(&self.id).await?;
        self.has_none("Cluster").await?;
        self.has_none("VirtualMachine").await
    }
}

/// The test shares a PID namespace with its own nodes and with nothing else, and a cgroup's path names its container.
fn process_of(pod: &Value) -> Result<i32> {
    let (_, container) =
        pod.text("/status/containerStatuses/0/containerID").split_once("://").context("it has not started")?;
    let mut processes = std::fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let is_in_it =
        |id: &i32| std::fs::read_to_string(format!("/proc/{id}/cgroup")).is_ok_and(|groups| groups.contains(container));
    processes.find(is_in_it).context("its container has no process")
}

fn signal(pod: &Value, signal: Signal) -> Result<()> {
    Ok(kill_process(Pid::from_raw(process_of(pod)?).context("that is no process")?, signal)?)
}

scenario!(a_pod_has_no_privilege_and_guards_its_metrics, "confined", |scene| {
    let pod = scene.leader_among(1).await?;
    let process = process_of(&pod)?;
    let status = std::fs::read_to_string(format!("/proc/{process}/status"))?;
    for line in ["Name:\tberth-manager", "Uid:\t65532\t", "CapBnd:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2"]
    {
        assert!(status.contains(line), "{line} is not in {status}");
    }
    let mounts = std::fs::read_to_string(format!("/proc/{process}/mounts"))?;
    assert!(mounts.lines().any(|mount| mount.contains(" / overlay ro,")), "{mounts}");

    let ports = pod.list("/spec/containers/0/ports");
    let port = &ports.iter().find(|port| port["name"] == "diagnostics").unwrap()["containerPort"];
    scene.guards_metrics(&format!("{}:{port}", pod.text("/status/podIP"))).await?;
});

scenario!(a_standby_takes_over_from_a_leader_that_is_killed_or_frozen, "failover", |scene| {
    start(scene, &[("web", 1, json!({}))]).await?;
    ready(scene, 1).await?;
    let before = scene.instances().await?;
    let restarts = async |pod: &Value| {
        let pod = scene.api.get("Pod", &pod.key()).await?;
        anyhow::Ok(pod["status"]["containerStatuses"][0]["restartCount"].as_u64().unwrap_or_default())
    };

    // The kubelet starts a killed manager again, and either of the two may then lead.
    let killed = scene.scale_manager(2).await?;
    let count = restarts(&killed).await?;
    signal(&killed, Signal::KILL)?;
    scene.grows_to(2, &before).await?;
    settles("the kubelet to restart it", true, async || Ok(restarts(&killed).await? > count)).await?;

    let frozen = scene.leader_among(2).await?;
    let count = restarts(&frozen).await?;
    signal(&frozen, Signal::STOP)?;
    settles("the standby to lead", false, async || {
        Ok(scene.api.get("Lease", MANAGER).await?.text("/spec/holderIdentity") == frozen.name())
    })
    .await?;
    // Its liveness probe may have ended it meanwhile. If not, it must find that it has lost the Lease, and end.
    let _ = signal(&frozen, Signal::CONT);
    scene.grows_to(3, &before).await?;
    settles("the frozen one to end", true, async || Ok(restarts(&frozen).await? > count)).await?;

    scene.scale_manager(1).await?;
    scene.end().await?;
});

scenario!(clusterctl_upgrades_from_the_earlier_manifests_and_no_vm_restarts, "upgrade", |scene| {
    scene.clusterctl(&["delete", "--infrastructure", "berth"], &[]).await?;
    scene.clusterctl(&["init", "--infrastructure", "berth:v0.2.0", "--wait-providers"], &[]).await?;
    let port =
        async || anyhow::Ok(scene.leader_among(1).await?["spec"]["containers"][0]["ports"][0]["containerPort"].take());
    assert_eq!(port().await?, 8080, "the earlier manifests are not the ones that run");
    start(scene, &[("web", 2, json!({"zonePolicy": "Spread"}))]).await?;
    ready(scene, 2).await?;
    let before = scene.instances().await?;

    scene.clusterctl(&["upgrade", "apply", "--infrastructure", THIS_VERSION, "--wait-providers"], &[]).await?;
    assert_eq!(port().await?, 9440);
    scene.grows_to(3, &before).await?;
    scene.end().await?;
});
