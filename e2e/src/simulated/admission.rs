//! virt-api's part: which evictions and migrations it refuses.

use std::sync::Arc;

use anyhow::Result;
use serde_json::{Value, json};

use super::{meta::has_ended, world::World};
use crate::manifests::Object;

/// While an instance has this annotation, its migrations are refused with that text.
const REFUSES_MIGRATIONS: &str = "lab.example.com/refuses-migrations";

/// What becomes of a request to evict a launcher Pod.
#[derive(Debug, PartialEq, Eq)]
pub enum Eviction {
    /// The Pod goes, and its guest dies.
    Accepted,
    /// Refused, with this message.
    Refused(String),
    /// Refused with this message, and the instance is marked for evacuation.
    Marked(String),
}

/// The answer to evicting `pod`, a launcher of `instance`.
pub fn eviction(instance: &Value, pod: &Value) -> Eviction {
    let triggered = format!("Eviction triggered evacuation of VMI {:?}", instance.key());
    match (instance.text("/spec/evictionStrategy"), instance.is("LiveMigratable")) {
        ("" | "None", _) | ("LiveMigrateIfPossible", false) => Eviction::Accepted,
        ("LiveMigrate", false) => Eviction::Refused(format!(
            "VMI {} is configured with an eviction strategy but is not live-migratable",
            instance.name()
        )),
        _ if !instance.text("/status/evacuationNodeName").is_empty() => {
            Eviction::Refused(format!("Evacuation in progress: {triggered}"))
        }
        _ if instance["status"]["nodeName"] != pod["spec"]["nodeName"] => {
            Eviction::Refused("Eviction request for target Pod".into())
        }
        _ => Eviction::Marked(triggered),
    }
}

/// The webhooks, each reached through `client`.
pub(super) fn configuration(client: Value) -> Value {
    let webhook = |name: &str, group: &str, resource: &str| {
        json!({
            "name": format!("{name}.kubevirt.io"),
            "admissionReviewVersions": ["v1"],
            "clientConfig": client,
            "rules": [{"apiGroups": [group], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": [resource]}],
            "sideEffects": "NoneOnDryRun",
            "timeoutSeconds": 30,
        })
    };
    json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "lab-kubevirt"},
        "webhooks": [
            webhook("virt-launcher-eviction-interceptor", "", "pods/eviction"),
            webhook("migration-create-validator", "kubevirt.io", "virtualmachineinstancemigrations"),
        ],
    })
}

/// The status code and message with which an admission request is refused, if it is.
pub(super) async fn review(world: Arc<World>, request: Value) -> Result<Option<(u16, String)>> {
    Ok(match request.text("/subResource") {
        "eviction" => evict(&world, &request).await?.map(|message| (429, message)),
        _ => migrate(&world, &request).await?.map(|message| (400, message)),
    })
}

async fn evict(world: &World, request: &Value) -> Result<Option<String>> {
    let find = async |kind, name: &str| world.api.find(kind, &format!("{}/{name}", request.text("/namespace"))).await;
    let Some(pod) = find("Pod", request.text("/name")).await? else { return Ok(None) };
    let is_attachment = pod.label("kubevirt.io") == "hotplug-disk";
    let launcher =
        if is_attachment { find("Pod", pod.text("/metadata/ownerReferences/0/name")).await? } else { Some(pod) };
    let Some(launcher) = launcher.filter(|pod| pod.label("kubevirt.io") == "virt-launcher" && !has_ended(pod)) else {
        return Ok(None);
    };
    let Some(instance) = find("VirtualMachineInstance", launcher.annotation("kubevirt.io/domain")).await? else {
        return Ok(None);
    };
    if is_attachment {
        return Ok(Some(format!("cannot evict a hotplug Pod of the running VMI {}", instance.key())));
    }
    match eviction(&instance, &launcher) {
        Eviction::Accepted => Ok(None),
        Eviction::Refused(message) => Ok(Some(message)),
        Eviction::Marked(message) => {
            if request["dryRun"] != true && request.list("/object/deleteOptions/dryRun").is_empty() {
                // If the instance has moved meanwhile, this fails, and the client tries again.
                let unchanged = json!({"resourceVersion": instance["metadata"]["resourceVersion"]});
                let mark =
                    json!({"metadata": unchanged, "status": {"evacuationNodeName": launcher["spec"]["nodeName"]}});
                if let Err(error) = world.api.patch("VirtualMachineInstance", &instance.key(), mark).await {
                    return Ok(Some(format!("cannot mark the VMI for eviction: {error}")));
                }
            }
            Ok(Some(message))
        }
    }
}

async fn migrate(world: &World, request: &Value) -> Result<Option<String>> {
    let namespace = request.text("/namespace");
    let name = request.text("/object/spec/vmiName");
    let Some(instance) = world.api.find("VirtualMachineInstance", &format!("{namespace}/{name}")).await? else {
        return Ok(Some(format!("the VMI \"{namespace}/{name}\" does not exist")));
    };
    let migratable = instance.condition("LiveMigratable");
    if migratable["status"] == "False" {
        return Ok(Some(format!("Cannot migrate VMI, Reason: {}", migratable.text("/reason"))));
    }
    if !instance.annotation(REFUSES_MIGRATIONS).is_empty() {
        return Ok(Some(instance.annotation(REFUSES_MIGRATIONS).into()));
    }
    let others = world.api.list("VirtualMachineInstanceMigration", namespace, "").await?;
    let unfinished = others.iter().find(|other| other["spec"]["vmiName"] == name && !has_ended(other));
    Ok(unfinished.map(|other| format!("in-flight migration detected: {} is already migrating the VMI", other.name())))
}
