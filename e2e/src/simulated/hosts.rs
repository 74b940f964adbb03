//! What runs on a host: its kubelet, and the taints that follow from its state.

use std::sync::Arc;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{World, instances::set_condition};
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
    let running = |container: &Value| {
        json!({
            "name": container["name"],
            "image": container["image"],
            "imageID": "",
            "ready": true,
            "restartCount": 0,
            "state": {"running": {"startedAt": started}},
        })
    };
    let (mut next, address) = ((*pod).clone(), world.new_address());
    set_condition(&mut next, "Ready", json!({"status": "True"}));
    let containers: Vec<_> = pod.list("/spec/containers").iter().map(running).collect();
    merge(
        &mut next["status"],
        json!({"phase": "Running", "podIP": address, "podIPs": [{"ip": address}], "containerStatuses": containers}),
    );
    world.api.update_status(&pod, &next["status"]).await
}
