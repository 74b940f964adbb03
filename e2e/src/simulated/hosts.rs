//! What runs on a host: its kubelet, and the taints that follow from its state.

use std::{net::Ipv4Addr, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use tokio::{net::TcpStream, time::timeout};

use super::{
    guests,
    instances::launcher_of,
    launcher::{ALLOWS_BRIDGE_MIGRATION, CREATED_BY},
    meta::{is_down, now, set_condition},
    world::World,
};
use crate::manifests::{Object, merge, merged};

/// While a host has this annotation, its new Pods are still pulling their images.
const PULLS_SLOWLY: &str = "lab.example.com/pulls-slowly";

/// While a host has this annotation, no probe of its kubelet reaches a guest.
const DROPS_PROBES: &str = "lab.example.com/drops-probes";

/// A Node with this label has a kubelet of its own, so the stand-ins leave it and its Pods alone.
pub(crate) const REAL: &str = "lab.example.com/real";

fn has_kubelet(node: &Value) -> bool {
    !node.label(REAL).is_empty()
}

/// A Node from a file, ready to be created. A dump's identity and addresses are dropped, so that nothing dials them.
pub(crate) fn as_host(node: &Value) -> Result<Value> {
    ensure!(node["status"].is_object(), "Node {} has no status; give it capacity or allocatable", node.name());
    let identity = json!({"uid": null, "resourceVersion": null, "creationTimestamp": null, "managedFields": null});
    Ok(merged(node.clone(), json!({"apiVersion": "v1", "metadata": identity, "status": {"addresses": null}})))
}

/// The part of the node lifecycle controller that the scheduler relies on.
pub(super) async fn taint(world: Arc<World>, key: String) -> Result<()> {
    let Some(node) = world.nodes.get(&key).filter(|node| !has_kubelet(node)) else { return Ok(()) };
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

/// A bound Pod runs as soon as its Secrets exist. It ends as soon as it is deleted, unless a real guest runs in it.
pub(super) async fn run_pod(world: Arc<World>, key: String) -> Result<()> {
    let Some(pod) = world.pods.get(&key).filter(|pod| !pod.text("/spec/nodeName").is_empty()) else { return Ok(()) };
    let Some(host) = host_of(&world, &pod).await? else {
        // The Pod collector removes the Pods of a Node that has been deleted, and gives a new Node time to appear.
        let is_early = pod.text("/status/phase") == "Pending" && !pod.is_deleting();
        return if is_early { Ok(()) } else { world.api.remove(&pod, true).await };
    };
    if has_kubelet(&host) {
        return Ok(());
    }
    if is_down(&host) {
        return mourn(&world, &pod, &host).await;
    }
    match pod.text("/status/phase") {
        _ if pod.is_deleting() => {
            ensure!(!has_guest(&world, &pod), "its guest is shutting down");
            world.api.remove(&pod, true).await
        }
        "Pending" if !host.annotation(PULLS_SLOWLY).is_empty() => Ok(()),
        "Pending" if let Some(image) = missing_image(&world, &pod) => fail_to_pull(&world, &pod, &image).await,
        "Pending" => start(&world, &pod).await,
        "Running" if !pod.is("Ready") => probe(&world, &pod).await,
        _ => Ok(()),
    }
}

/// The mirror may lag, so only the server can say that a Node does not exist.
async fn host_of(world: &World, pod: &Value) -> Result<Option<Arc<Value>>> {
    let name = pod.text("/spec/nodeName");
    match world.nodes.get(&format!("/{name}")) {
        Some(host) => Ok(Some(host)),
        None => Ok(world.api.find("Node", name).await?.map(Arc::new)),
    }
}

/// With no kubelet to confirm it, a deleted Pod stays. The control plane only marks it not ready, unless the host has
/// been declared out of service.
async fn mourn(world: &World, pod: &Value, host: &Value) -> Result<()> {
    if host.list("/spec/taints").iter().any(|taint| taint["key"] == "node.kubernetes.io/out-of-service") {
        return world.api.remove(pod, true).await;
    }
    let mut next = pod.clone();
    if pod.is("Ready") {
        set_condition(&mut next, "Ready", json!({"status": "False"}));
    }
    world.api.update_status(pod, &next["status"]).await
}

fn missing_image(world: &World, pod: &Value) -> Option<String> {
    let instance = instance_in(world, pod)?;
    let mut images = instance.list("/spec/volumes").iter().map(|volume| volume.text("/containerDisk/image"));
    images.find(|image| image.ends_with(":missing")).map(Into::into)
}

async fn fail_to_pull(world: &World, pod: &Value, image: &str) -> Result<()> {
    let waiting = json!({"reason": "ImagePullBackOff", "message": format!("Back-off pulling image {image:?}")});
    let container = json!({"name": "compute", "image": "virt-launcher", "imageID": "", "ready": false, "restartCount": 0, "state": {"waiting": waiting}});
    world.api.update_status(pod, &merged(pod["status"].clone(), json!({"containerStatuses": [container]}))).await
}

fn instance_in(world: &World, pod: &Value) -> Option<Arc<Value>> {
    let instance = world.instances.beside(pod, pod.annotation("kubevirt.io/domain"));
    instance.filter(|instance| instance.uid() == pod.label(CREATED_BY))
}

fn has_guest(world: &World, pod: &Value) -> bool {
    world.is_powered(pod.label(CREATED_BY))
        && instance_in(world, pod)
            .and_then(|instance| launcher_of(world, &instance))
            .is_none_or(|own| own.uid() == pod.uid())
}

/// A real guest keeps its address through a migration, and through a restart if its VM says that the network does.
fn address_of(world: &World, pod: &Value) -> Result<Ipv4Addr> {
    let Some(hypervisor) = world.hypervisor.as_ref().filter(|_| !pod.label(CREATED_BY).is_empty()) else {
        return world.new_address();
    };
    let instance = instance_in(world, pod).context("its instance has not been seen yet")?;
    let is_persistent = instance["metadata"]["annotations"].get(ALLOWS_BRIDGE_MIGRATION).is_some();
    let holder = if is_persistent { instance.text("/metadata/ownerReferences/0/uid") } else { instance.uid() };
    let holders = [world.vms.starting_with(""), world.instances.starting_with("")].concat();
    hypervisor.network.lease(holder, |uid| holders.iter().any(|holder| holder.uid() == uid))
}

fn tcp_probe(pod: &Value) -> Option<u64> {
    pod["spec"]["containers"][0]["readinessProbe"]["tcpSocket"]["port"].as_u64()
}

/// Repeated until it passes, and then no more.
async fn probe(world: &World, pod: &Value) -> Result<()> {
    let instance = instance_in(world, pod).unwrap_or_default();
    let interfaces = instance.list("/spec/domain/devices/interfaces");
    // A binding plugin puts the guest on a user-defined network, and the kubelet asks the Pod's other address.
    let is_out_of_reach = interfaces.iter().any(|interface| interface["binding"].is_object())
        || world
            .nodes
            .get(&format!("/{}", pod.text("/spec/nodeName")))
            .is_some_and(|host| !host.annotation(DROPS_PROBES).is_empty());
    match tcp_probe(pod) {
        Some(_) if is_out_of_reach => bail!("its probe does not reach the guest"),
        Some(port) if world.hypervisor.is_some() => {
            let address = format!("{}:{port}", pod.text("/status/podIP"));
            timeout(Duration::from_secs(1), TcpStream::connect(address)).await.context("its probe times out")??;
        }
        Some(_) => ensure!(guests::has_booted(world, pod.label(CREATED_BY)), "its probe fails"),
        None => {}
    }
    let mut next = pod.clone();
    set_condition(&mut next, "Ready", json!({"status": "True"}));
    next["status"]["containerStatuses"][0]["ready"] = true.into();
    world.api.update_status(pod, &next["status"]).await
}

async fn start(world: &World, pod: &Value) -> Result<()> {
    for secret in pod.list("/spec/volumes").iter().filter_map(|volume| volume["secret"]["secretName"].as_str()) {
        world.api.get("Secret", &format!("{}/{secret}", pod.namespace())).await?;
    }
    let started = pod.text("/metadata/creationTimestamp");
    let running = |container: &Value| {
        json!({
            "name": container["name"],
            "image": container["image"],
            "imageID": "",
            "ready": container["readinessProbe"]["tcpSocket"].is_null(),
            "restartCount": 0,
            "state": {"running": {"startedAt": started}},
        })
    };
    let mut next = pod.clone();
    let address = address_of(world, pod)?;
    let unready = json!({"status": "False", "reason": "ContainersNotReady", "lastTransitionTime": now(), "message": "containers with unready status: [compute]"});
    set_condition(
        &mut next,
        "Ready",
        tcp_probe(pod).map_or(json!({"status": "True", "lastTransitionTime": now()}), |_| unready),
    );
    let containers: Vec<_> = pod.list("/spec/containers").iter().map(running).collect();
    merge(
        &mut next["status"],
        json!({"phase": "Running", "podIP": address, "podIPs": [{"ip": address}], "containerStatuses": containers}),
    );
    world.api.update_status(pod, &next["status"]).await
}
