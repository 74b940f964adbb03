//! `make demo`: a cluster on three zones, and a rolling upgrade of one pool.

use std::{
    collections::BTreeSet,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::{
    Api, Lab, Settings, eventually,
    manifests::{self, Object},
};

const PATIENCE: Duration = Duration::from_secs(600);
const NEW_VERSION: &str = "v1.34.3";

/// A Node as KubeVirt's host agent would label it.
pub fn host(name: &str, zone: &str, memory_gib: u32) -> Value {
    let labels = json!({
        "kubernetes.io/hostname": name,
        "kubernetes.io/arch": "amd64",
        "kubernetes.io/os": "linux",
        "kubevirt.io/schedulable": "true",
        "machine-type.node.kubevirt.io/q35": "true",
        "topology.kubernetes.io/zone": zone,
    });
    let mut room = json!({"cpu": "32", "memory": format!("{memory_gib}Gi"), "pods": "250", "ephemeral-storage": "1Ti"});
    ["kvm", "tun", "vhost-net"]
        .into_iter()
        .for_each(|device| room[format!("devices.kubevirt.io/{device}")] = "1k".into());
    let status = json!({"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]});
    json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}, "status": status})
}

/// The hosts of the demo, and of a lab that is given none.
pub fn hosts() -> Result<Vec<Value>> {
    let sizes = [("east", [64, 48]), ("north", [64, 64]), ("west", [128, 128])];
    let zone = |(zone, sizes): (&'static str, [u32; 2])| {
        sizes.into_iter().zip(1..).map(move |(gib, number)| host(&format!("{zone}-{number}"), zone, gib))
    };
    Ok(sizes.into_iter().flat_map(zone).collect())
}

/// The demo's Cluster, control plane and three MachineDeployments.
pub fn cluster() -> Result<Vec<Value>> {
    manifests::parse(include_str!("../manifests/demo.yaml"))
}

/// Runs the demo.
pub async fn run(settings: &Settings, dir: &Path) -> Result<()> {
    let mut lab = Lab::start(settings, dir, &hosts()?, |stage| println!("==> {stage}")).await?;
    let api = lab.api.clone();
    let kubeconfig = lab.kubeconfig();
    let show = async || {
        let mut berth = tokio::process::Command::new(settings.bin_dir.join("berth"));
        println!();
        ensure!(
            berth.arg("status").arg("--kubeconfig").arg(&kubeconfig).status().await?.success(),
            "berth status failed"
        );
        println!();
        Ok(())
    };
    let story = async {
        println!("==> Creating cluster oak: a kubeadm control plane of three, and the pools web, db and batch");
        let mut replicas = 0;
        for object in cluster()? {
            api.apply(&object).await?;
            replicas += object["spec"]["replicas"].as_u64().unwrap_or(0) as usize;
        }
        follow(&api, replicas, None, |_| true).await?;
        show().await?;

        println!("==> Rolling web to {NEW_VERSION}");
        let web = api
            .patch(
                "MachineDeployment",
                "default/web",
                json!({"spec": {"template": {"spec": {"version": NEW_VERSION}}}}),
            )
            .await?;
        let is_web = |machine: &Value| machine.label("cluster.x-k8s.io/deployment-name") == "web";
        follow(&api, web["spec"]["replicas"].as_u64().unwrap_or(0) as usize, Some(NEW_VERSION), is_web).await?;
        show().await
    };
    tokio::select! {
        result = story => result,
        error = lab.failure() => Err(error),
    }
}

/// Reports each Machine as it becomes available, until exactly `wanted` are left and all are up to date.
async fn follow(api: &Api, wanted: usize, version: Option<&str>, is_watched: impl Fn(&Value) -> bool) -> Result<()> {
    let started = Instant::now();
    let mut reported = BTreeSet::new();
    let is_done = |machine: &Value| {
        let has_version = version.is_none_or(|version| machine["spec"]["version"] == version);
        machine.is("Available") && !machine.text("/status/failureDomain").is_empty() && has_version
    };
    let verb = if version.is_some() { "upgraded" } else { "available" };
    let attempt = async || {
        let machines: Vec<_> = api.list("Machine", "default", "").await?.into_iter().filter(&is_watched).collect();
        for machine in machines.iter().filter(|machine| is_done(machine)) {
            if reported.insert(machine.name().to_owned()) {
                let seconds = started.elapsed().as_secs();
                let zone = machine.text("/status/failureDomain");
                println!("    {seconds:>3}s  {:>2}/{wanted} {verb}  {} in {zone}", reported.len(), machine.name());
            }
        }
        ensure!(machines.len() == wanted && machines.iter().all(is_done), "{} of {wanted} are {verb}", reported.len());
        Ok(())
    };
    eventually("the machines", PATIENCE, attempt).await
}
