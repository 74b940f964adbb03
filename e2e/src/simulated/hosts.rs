//! What runs on a host: its kubelet and virt-handler, and the taints that follow from its state.

use std::sync::Arc;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{
    World,
    instances::{pods_of, set_condition},
    launcher::claim_of,
};
use crate::manifests::{Object, merge, merged};

/// A Node from a file, ready to be created. A dump's identity and addresses are dropped, so that nothing dials them.
pub(crate) fn as_host(node: &Value) -> Result<Value> {
    ensure!(node["status"].is_object(), "Node {} has no status; give it capacity or allocatable", node.name());
    let identity = json!({"uid": null, "resourceVersion": null, "creationTimestamp": null, "managedFields": null});
    Ok(merged(node.clone(), json!({"apiVersion": "v1", "metadata": identity, "status": {"addresses": null}})))
}

fn is_down(node: &Value) -> bool {
    !node.condition("Ready").is_null() && !node.is("Ready")
}

/// The part of the node lifecycle controller that the scheduler relies on.
pub(super) async fn taint(world: Arc<World>, key: String) -> Result<()> {
    let Some(node) = world.nodes.get(&key) else { return Ok(()) };
    let mut taints = node.list("/spec/taints").to_vec();
    for (key, applies) in [
        ("node.kubernetes.io/not-ready", is_down(&node)),
        ("node.kubernetes.io/unschedulable", node["spec"]["unschedulable"] == true),
    ] {
        let is_it = |taint: &Value| taint["key"] == key && taint["effect"] == "NoSchedule";
        match (applies, taints.iter().any(is_it)) {
            (true, false) => taints.push(json!({"key": key, "effect": "NoSchedule"})),
            (false, true) => taints.retain(|taint| !is_it(taint)),
            _ => {}
        }
    }
    if taints == node.list("/spec/taints") {
        return Ok(());
    }
    world.api.update(&node, &merged((*node).clone(), json!({"spec": {"taints": taints}}))).await
}

/// A bound Pod runs as soon as its Secrets exist, and ends as soon as it is deleted.
pub(super) async fn run_pod(world: Arc<World>, key: String) -> Result<()> {
    let Some(pod) = world.pods.get(&key).filter(|pod| !pod.text("/spec/nodeName").is_empty()) else { return Ok(()) };
    if pod.is_deleting() {
        return world.api.remove(&pod, true).await;
    }
    if pod.text("/status/phase") != "Pending" {
        return Ok(());
    }
    for secret in pod.list("/spec/volumes").iter().filter_map(|volume| volume["secret"]["secretName"].as_str()) {
        world.api.get("Secret", &format!("{}/{secret}", pod.namespace())).await?;
    }
    let started = pod.text("/metadata/creationTimestamp");
    let running = |container: &Value| json!({"name": container["name"], "image": container["image"], "imageID": "", "ready": true, "restartCount": 0, "state": {"running": {"startedAt": started}}});
    let (mut next, address) = ((*pod).clone(), world.new_address());
    set_condition(&mut next, "Ready", json!({"status": "True"}));
    let containers: Vec<_> = pod.list("/spec/containers").iter().map(running).collect();
    merge(
        &mut next["status"],
        json!({"phase": "Running", "podIP": address, "podIPs": [{"ip": address}], "containerStatuses": containers}),
    );
    world.api.update_status(&pod, &next["status"]).await
}

/// virt-handler starts a scheduled instance, and says whether it could migrate.
pub(super) async fn run_instance(world: Arc<World>, key: String) -> Result<()> {
    let Some(instance) = world.instances.get(&key) else { return Ok(()) };
    let mut next = (*instance).clone();
    match instance.text("/status/phase") {
        "Scheduled" | "Running" if instance.is_deleting() => next["status"]["phase"] = "Succeeded".into(),
        "Scheduled" => {
            let pods = pods_of(&world, &instance);
            let address = pods.iter().filter_map(|pod| pod["status"]["podIP"].as_str()).next();
            ensure!(address.is_some(), "its Pod has no address yet");
            let interfaces = instance.list("/spec/networks").iter().take(1);
            let interfaces: Vec<_> = interfaces
                .map(|network| json!({"name": network["name"], "ipAddress": address, "ipAddresses": [address]}))
                .collect();
            let machine = json!({"type": instance["spec"]["domain"]["machine"]["type"]});
            merge(&mut next["status"], json!({"phase": "Running", "interfaces": interfaces, "machine": machine}));
            set_condition(&mut next, "Ready", json!({"status": "True"}));
        }
        _ => {}
    }
    if next.text("/status/phase") == "Running" {
        let migratable = obstacle(&world, &instance)
            .map_or(json!({"status": "True"}), |reason| json!({"status": "False", "reason": reason}));
        if next.condition("LiveMigratable")["status"] != migratable["status"] {
            set_condition(&mut next, "LiveMigratable", migratable);
        }
    }
    world.api.update(&instance, &next).await
}

fn obstacle(world: &World, instance: &Value) -> Option<&'static str> {
    let is_shared = |(name, _): (&str, bool)| {
        world
            .claims
            .beside(instance, name)
            .is_some_and(|claim| claim.list("/spec/accessModes").contains(&"ReadWriteMany".into()))
    };
    let is_on_pod_network = |name: &Value| {
        instance.list("/spec/networks").iter().any(|network| network["name"] == *name && network["pod"].is_object())
    };
    let devices = &instance["spec"]["domain"]["devices"];
    let has_pod_bridge =
        devices.list("/interfaces").iter().any(|nic| nic["bridge"].is_object() && is_on_pod_network(&nic["name"]));
    let allows_bridge =
        instance["metadata"]["annotations"].get("kubevirt.io/allow-pod-bridge-network-live-migration").is_some();
    [
        ("DisksNotLiveMigratable", !instance.list("/spec/volumes").iter().filter_map(claim_of).all(is_shared)),
        ("InterfaceNotLiveMigratable", has_pod_bridge && !allows_bridge),
        ("HostDeviceNotLiveMigratable", !devices.list("/gpus").is_empty() || !devices.list("/hostDevices").is_empty()),
    ]
    .into_iter()
    .find_map(|(reason, applies)| applies.then_some(reason))
}
