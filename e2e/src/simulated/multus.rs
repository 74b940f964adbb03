//! What asks for the resources of a launcher's Multus networks: virt-controller before 1.9, and since then only an injector.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{launcher::amount, world::World};
use crate::manifests::Object;

const GATE: &str = "ExternalNetResourceInjection";

/// A definition with this annotation is served by an injector.
const INJECTED: &str = "lab.example.com/injected";

/// The launcher Pod of `instance`, with the resources that its networks get.
pub(super) async fn with_resources(world: &World, instance: &Value, mut pod: Value) -> Result<Value> {
    let kubevirt = world.kubevirt();
    let disabled = kubevirt.list("/spec/configuration/developerConfiguration/disabledFeatureGates");
    let asks_itself = world.kubevirt_minor() < 9 || disabled.contains(&json!(GATE));
    let mut requested = json!({});
    let mut injected = json!({});
    for name in instance.list("/spec/networks").iter().filter_map(|network| network["multus"]["networkName"].as_str()) {
        let key = if name.contains('/') { name.into() } else { format!("{}/{name}", instance.namespace()) };
        let definition = world.api.find("NetworkAttachmentDefinition", &key).await?;
        let definition = match asks_itself {
            true => definition.with_context(|| format!("failed to locate network attachment definition {key}"))?,
            false => definition.unwrap_or_default(),
        };
        let resource = definition.annotation("k8s.v1.cni.cncf.io/resourceName");
        let is_injected = !definition.annotation(INJECTED).is_empty();
        for (counts, applies) in [(&mut requested, asks_itself), (&mut injected, is_injected)] {
            if applies && !resource.is_empty() {
                counts[resource] = json!(amount(&counts[resource]) + 1.0);
            }
        }
    }
    for bound in ["requests", "limits"] {
        let amounts = &mut pod["spec"]["containers"][0]["resources"][bound];
        // The VM's own figure replaces virt-controller's, and an injector's replaces both.
        let own = &instance["spec"]["domain"]["resources"][bound];
        for (resource, count) in requested.as_object().into_iter().flatten().filter(|(name, _)| own[name].is_null()) {
            amounts[resource] = (amount(&amounts[resource]) + amount(count)).to_string().into();
        }
        for (resource, count) in injected.as_object().into_iter().flatten() {
            amounts[resource] = amount(count).to_string().into();
        }
    }
    Ok(pod)
}
