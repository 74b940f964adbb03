//! Simulated guests. One that has user data registers a Node, with no providerID, as kubeadm would.

use std::{pin::pin, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use futures::StreamExt;
use kube::runtime::{WatchStreamExt, watcher};
use serde_json::{Value, json};

use super::{
    launcher::claim_of,
    meta::{OWNER, has_kubeadm, infrastructure_machine, now},
    world::{Booted, World},
};
use crate::{
    Api,
    manifests::{Object, merged},
    real::{guests::Drive, programs::free_port},
};

const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";
/// While an instance has this annotation, its guest hangs before it joins.
const HANGS: &str = "lab.example.com/hangs";

fn conditions(is_ready: bool) -> Value {
    let ready =
        json!({"type": "Ready", "status": if is_ready { "True" } else { "Unknown" }, "lastTransitionTime": now()});
    ["MemoryPressure", "DiskPressure", "PIDPressure"]
        .into_iter()
        .map(|kind| json!({"type": kind, "status": "False"}))
        .chain([ready])
        .collect()
}

pub(super) async fn boot(world: Arc<World>, key: String) -> Result<()> {
    let instance = world
        .instances
        .get(&key)
        .filter(|instance| instance.text("/status/phase") == "Running" && infrastructure_machine(instance).is_some())
        .filter(|instance| instance.annotation(HANGS).is_empty() && !world.is_down(instance.text("/status/nodeName")));
    follow(&world, key, instance).await
}

/// Boots the guest of a VM of VM Operator, restated as an instance.
pub(super) async fn boot_on_vsphere(world: Arc<World>, key: String) -> Result<()> {
    let running = world.supervisor.vms.get(&key).filter(|vm| vm["status"]["powerState"] == "PoweredOn");
    let instance = running.filter(|vm| !vm.annotation(OWNER).is_empty()).map(|vm| {
        let drive = json!({"cloudInitConfigDrive": {"secretRef": vm["spec"]["bootstrap"]["cloudInit"]["rawCloudConfig"]}});
        let status = json!({"interfaces": [{"ipAddress": vm["status"]["network"]["primaryIP4"]}]});
        Arc::new(json!({"metadata": vm["metadata"], "spec": {"architecture": "amd64", "volumes": [drive]}, "status": status}))
    });
    follow(&world, format!("vSphere {key}"), instance).await
}

async fn follow(world: &World, key: String, instance: Option<Arc<Value>>) -> Result<()> {
    let booted = world.booted.lock().get(&key).cloned();
    match (instance, booted) {
        (Some(instance), Some(booted)) if booted.instance == instance.uid() => {}
        (Some(instance), _) => {
            let booted = join(world, &instance).await?;
            world.booted.lock().insert(key, booted);
        }
        (None, Some(booted)) => {
            world.booted.lock().remove(&key);
            booted.api.patch_status("Node", &booted.node, json!({"conditions": conditions(false)})).await?;
        }
        (None, None) => {}
    }
    Ok(())
}

/// What an instance's cloud-init volume holds.
pub(super) async fn drive(world: &World, instance: &Value) -> Result<Drive> {
    let mut volumes = instance.list("/spec/volumes").iter();
    let found = volumes.find_map(|volume| {
        let config_drive = volume.get("cloudInitConfigDrive");
        Some((config_drive.is_some(), config_drive.or(volume.get("cloudInitNoCloud"))?))
    });
    let (is_config_drive, volume) = found.context("the guest has no cloud-init volume")?;
    let read = async |field: &str, usual_key: &str| {
        let Some(reference) = volume.get(field) else { return Ok(None) };
        let secret = world.api.get("Secret", &format!("{}/{}", instance.namespace(), reference.text("/name"))).await?;
        let data = BASE64_STANDARD.decode(secret["data"][reference["key"].as_str().unwrap_or(usual_key)].text(""))?;
        ensure!(!data.is_empty(), "its Secret has no {usual_key}");
        Ok(Some(data))
    };
    let user_data = read("secretRef", "userdata").await?.context("the guest has no user data")?;
    Ok(Drive { is_config_drive, user_data, network_data: read("networkDataSecretRef", "networkdata").await? })
}

pub(super) fn machine_of(world: &World, instance: &Value) -> Result<Arc<Value>> {
    let (namespace, name) = infrastructure_machine(instance).unwrap_or_default();
    let is_its = |machine: &Arc<Value>| machine.text("/spec/infrastructureRef/name") == name;
    let namesake = world.machines.get(&format!("{namespace}/{name}")).filter(is_its);
    namesake
        .or_else(|| world.machines.starting_with(&format!("{namespace}/")).into_iter().find(is_its))
        .context("it has no Machine")
}

/// Whether the guest of the instance with this uid has come up.
pub(super) fn has_booted(world: &World, instance: &str) -> bool {
    world.booted.lock().values().any(|booted| booted.instance == instance)
}

async fn join(world: &World, instance: &Value) -> Result<Booted> {
    let user_data = String::from_utf8(drive(world, instance).await?.user_data)?;
    let boots_from_claim = instance.list("/spec/volumes").first().and_then(claim_of).is_some();
    // Only a disk that has joined before can do without the data, or a guest that ran on while its host was silent.
    let has_run_on = world.configured.lock().contains(instance.uid());
    ensure!(boots_from_claim || has_run_on || user_data != "#cloud-config\n{}\n", "its user data is blank");
    world.configured.lock().insert(instance.uid().into());
    // A real guest would learn its cluster and role from that data.
    let machine = machine_of(world, instance)?;
    let cluster = world.clusters.beside(&machine, machine.text("/spec/clusterName")).context("it has no Cluster")?;
    let api = match has_kubeadm(&cluster) {
        true => {
            world.own_guests.lock().await.get(cluster.uid()).context("its API server is not up")?.server.api.clone()
        }
        false => world.guest_servers()?.shared.api.clone(),
    };

    let node = instance["spec"]["hostname"].as_str().unwrap_or(instance.name());
    let booted = Booted { instance: instance.uid().into(), node: node.into(), api: api.clone() };
    let is_k0s_controller = machine.text("/metadata/ownerReferences/0/kind") == "K0sControlPlane";
    if is_k0s_controller && machine.label("k0smotron.io/control-plane-worker-enabled").is_empty() {
        return Ok(booted);
    }
    let is_control_plane = machine["metadata"]["labels"].get("cluster.x-k8s.io/control-plane").is_some();
    let mut object = json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": node, "labels": {"kubernetes.io/hostname": node, "kubernetes.io/arch": instance["spec"]["architecture"]}},
        "status": {
            "conditions": conditions(true),
            "nodeInfo": {
                "bootID": instance.uid(),
                "kubeletVersion": machine.text("/spec/version"),
                "architecture": instance["spec"]["architecture"],
                "operatingSystem": "linux",
            },
            // The control plane's controller makes the API server dial the kubelet, which must fail at once.
            "addresses": [{"type": "InternalIP", "address": instance["status"]["interfaces"][0]["ipAddress"].as_str().unwrap_or("127.0.0.1")}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": closed_port()}},
        },
    });
    if is_control_plane {
        object["metadata"]["labels"][CONTROL_PLANE] = "".into();
        object["spec"] = json!({"taints": [{"key": CONTROL_PLANE, "effect": "NoSchedule"}]});
    }
    if user_data.contains("cloud-provider: external") {
        let taint =
            json!({"key": "node.cloudprovider.kubernetes.io/uninitialized", "value": "true", "effect": "NoSchedule"});
        object["spec"] = json!({"taints": [taint]});
        object["status"]["addresses"] = json!([]);
    }
    if is_control_plane && has_kubeadm(&cluster) {
        run_control_plane(&api, node, machine.text("/spec/version")).await?;
    }
    api.create(&object).await?;
    api.patch_status("Node", node, object["status"].take()).await?;
    Ok(booted)
}

/// The kubelets of one guest cluster: a bound Pod runs at once, and ends as soon as it is deleted.
pub(super) async fn run_pods(api: Api) -> Result<()> {
    let mut pods = pin!(watcher(api.all("Pod"), watcher::Config::default()).default_backoff().applied_objects());
    while let Some(pod) = pods.next().await {
        let Ok(pod) = pod.map(|pod| merged(json!(pod), json!({"apiVersion": "v1", "kind": "Pod"}))) else { continue };
        while run_pod(&api, &pod).await.is_err() {
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }
    Ok(())
}

async fn run_pod(api: &Api, pod: &Value) -> Result<()> {
    let running = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
    match pod.text("/status/phase") {
        _ if pod.text("/spec/nodeName").is_empty() => Ok(()),
        _ if pod.is_deleting() => api.remove(pod, true).await,
        "Pending" => api.patch_status("Pod", &pod.key(), running).await,
        _ => Ok(()),
    }
}

fn closed_port() -> u16 {
    static PORT: std::sync::OnceLock<u16> = std::sync::OnceLock::new();
    *PORT.get_or_init(|| free_port().unwrap_or(1))
}

/// What the kubeadm control plane's controller looks for.
async fn run_control_plane(api: &Api, node: &str, version: &str) -> Result<()> {
    for component in ["kube-apiserver", "kube-controller-manager", "kube-scheduler"] {
        let labels = json!({"tier": "control-plane", "component": component});
        let metadata = json!({
            "name": format!("{component}-{node}"),
            "namespace": "kube-system",
            "labels": labels,
            "annotations": {"kubernetes.io/config.mirror": "lab"},
        });
        let pod = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": metadata,
            "spec": {"nodeName": node, "containers": [{"name": component, "image": component}]},
        });
        api.create(&pod).await?;
        api.patch_status(
            "Pod",
            &pod.key(),
            json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}),
        )
        .await?;
    }
    let configuration =
        format!("apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\nkubernetesVersion: {version}\n");
    let metadata = json!({"name": "kubeadm-config", "namespace": "kube-system"});
    api.create(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"ClusterConfiguration": configuration}})).await
}
