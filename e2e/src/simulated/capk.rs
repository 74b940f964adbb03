//! Cluster API Provider KubeVirt, as far as a move to Berth depends on it. It has no SSH check and drains nothing, and
//! its infrastructure is always the lab's own API server.

use std::sync::Arc;

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::{
    launcher::push,
    meta::{CAPK_MACHINE, CAPK_NAMESPACE, with_finalizer},
    world::World,
};
use crate::{
    manifests::{Object, merge, merged},
    objects::object,
};

const CLUSTER_FINALIZER: &str = "kubevirtcluster.infrastructure.cluster.x-k8s.io";
const MACHINE_FINALIZER: &str = "kubevirtmachine.infrastructure.cluster.x-k8s.io";
const CLUSTER_NAME: &str = "cluster.x-k8s.io/cluster-name";
const ROLE: &str = "cluster.x-k8s.io/role";

fn owner<'a>(object: &'a Value, kind: &str) -> &'a str {
    object
        .list("/metadata/ownerReferences")
        .iter()
        .find(|owner| owner["kind"] == kind)
        .map_or("", |owner| owner.text("/name"))
}

async fn vm_namespace(world: &World, object: &Value) -> Result<String> {
    let Some(name) = object["spec"]["infraClusterSecretRef"]["name"].as_str() else {
        return Ok(object.namespace().into());
    };
    let secret = world.api.get("Secret", &format!("{}/{name}", object.namespace())).await?;
    Ok(String::from_utf8(BASE64_STANDARD.decode(secret.text("/data/namespace"))?)?)
}

pub(super) async fn reconcile_cluster(world: Arc<World>, key: String) -> Result<()> {
    let is_own = |found: &Arc<Value>| found["metadata"]["annotations"].get("cluster.x-k8s.io/managed-by").is_none();
    let (api, Some(own)) = (&world.api, world.capk_clusters.get(&key).filter(is_own)) else { return Ok(()) };
    let Some(cluster) = world.clusters.beside(&own, owner(&own, "Cluster")) else { return Ok(()) };
    let namespace = vm_namespace(&world, &own).await?;
    let name = format!("{}-lb", cluster.name());
    let mut next = with_finalizer(&own, CLUSTER_FINALIZER, !own.is_deleting());
    if own.is_deleting() {
        api.delete("Service", &format!("{namespace}/{name}")).await?;
        return api.update(&own, &next).await;
    }
    let Some(service) = world.services.get(&format!("{namespace}/{name}")) else {
        let ports = json!([{"port": 6443, "protocol": "TCP", "targetPort": 6443}]);
        let spec = json!({"ports": ports, "selector": {ROLE: "control-plane", CLUSTER_NAME: cluster.name()}});
        let service = object("v1", "Service", &name, json!({"metadata": {"namespace": namespace}, "spec": spec}));
        return api
            .create(&merged(service, own["spec"].get("controlPlaneServiceTemplate").cloned().unwrap_or(json!({}))))
            .await;
    };
    let address =
        if service["spec"]["type"] == "LoadBalancer" { "/status/loadBalancer/ingress/0/ip" } else { "/spec/clusterIP" };
    let Some(host) = service.pointer(address) else { return Ok(()) };
    if next["spec"]["controlPlaneEndpoint"].is_null() {
        next["spec"]["controlPlaneEndpoint"] = json!({"host": host, "port": 6443});
    }
    next["spec"]["sshKeys"] = json!({"dataSecretName": format!("{}-ssh-keys", cluster.name())});
    if next == *own { api.update_status(&own, &json!({"ready": true})).await } else { api.update(&own, &next).await }
}

pub(super) async fn reconcile_machine(world: Arc<World>, key: String) -> Result<()> {
    let (api, Some(own)) = (&world.api, world.capk_machines.get(&key)) else { return Ok(()) };
    if own.is_deleting() {
        // It does not wait for the VM to go.
        api.delete("VirtualMachine", &format!("{}/{}", vm_namespace(&world, &own).await?, own.name())).await?;
        return api.update(&own, &with_finalizer(&own, MACHINE_FINALIZER, false)).await;
    }
    let Some(machine) = world.machines.beside(&own, owner(&own, "Machine")) else { return Ok(()) };
    let cluster = world.clusters.beside(&machine, machine.text("/spec/clusterName")).context("it has no Cluster")?;
    // Whatever kind the Cluster names.
    let infrastructure = world.capk_clusters.beside(&cluster, cluster.text("/spec/infrastructureRef/name"));
    let Some((infrastructure, bootstrap)) = infrastructure.zip(machine["spec"]["bootstrap"]["dataSecretName"].as_str())
    else {
        return Ok(());
    };
    let mut held = with_finalizer(&own, MACHINE_FINALIZER, true);
    merge(&mut held["spec"], json!({"infraClusterSecretRef": infrastructure["spec"]["infraClusterSecretRef"]}));
    if held != *own {
        return api.update(&own, &held).await;
    }

    let namespace = vm_namespace(&world, &own).await?;
    let vm_key = format!("{namespace}/{}", own.name());
    if world.vms.get(&vm_key).is_none() {
        let data = api.get("Secret", &format!("{}/{bootstrap}", own.namespace())).await?["data"]["value"].take();
        let secret = format!("{bootstrap}-userdata");
        let rest = json!({"metadata": {"namespace": namespace}, "data": {"userdata": data}});
        api.create(&object("v1", "Secret", &secret, rest)).await?;
        return api.create(&vm(&own, &machine, &namespace, &secret)).await;
    }
    if own["status"]["ready"] == true || world.instances.get(&vm_key).is_none() {
        return Ok(());
    }
    let guest = world.booted.lock().get(&vm_key).cloned().context("its guest has not joined")?;
    let identified = json!({"spec": {"providerID": format!("kubevirt://{}", own.name())}});
    guest.api.patch("Node", &guest.node, identified.clone()).await?;
    api.patch("KubevirtMachine", &key, identified).await?;
    api.patch_status("KubevirtMachine", &key, json!({"ready": true})).await
}

fn vm(own: &Value, machine: &Value, namespace: &str, user_data: &str) -> Value {
    let is_control_plane = machine["metadata"]["labels"].get("cluster.x-k8s.io/control-plane").is_some();
    let labels = json!({
        "kubevirt.io/vm": own.name(),
        "name": own.name(),
        ROLE: if is_control_plane { "control-plane" } else { "worker" },
        CLUSTER_NAME: machine["spec"]["clusterName"],
        CAPK_MACHINE: own.name(),
        CAPK_NAMESPACE: own.namespace(),
    });
    let mut vm = object("kubevirt.io/v1", "VirtualMachine", own.name(), own["spec"]["virtualMachineTemplate"].clone());
    merge(
        &mut vm,
        json!({"metadata": {"namespace": namespace, "labels": labels}, "spec": {"template": {"metadata": {"labels": labels}}}}),
    );
    let instance = &mut vm["spec"]["template"]["spec"];
    push(
        &mut instance["volumes"],
        json!({"name": "cloudinitvolume", "cloudInitConfigDrive": {"secretRef": {"name": user_data}}}),
    );
    push(&mut instance["domain"]["devices"]["disks"], json!({"name": "cloudinitvolume", "disk": {"bus": "virtio"}}));
    vm
}
