//! Guest Nodes, which need a providerID and a zone when no cloud provider gives them.

use berth_api::{keys, names, partial_resource};
use berth_model::{Cached, Vm, name_of};
use berth_placement::Taint;
use kube::ResourceExt;
use serde::Deserialize;
use serde_json::{Value, json};

/// A kubelet sets this taint when it expects a cloud provider to finish its Node.
const AWAITS_CLOUD_PROVIDER: &str = "node.cloudprovider.kubernetes.io/uninitialized";

partial_resource! {
    pub(super) struct Node("", "v1", "nodes", ClusterResourceScope) {
        spec: NodeSpec,
        status: NodeStatus,
    }
}

impl Cached for Node {
    fn trim(&mut self) {
        self.labels_mut().retain(|key, _| key == keys::ZONE_LABEL || key.starts_with(keys::DOMAIN));
        self.annotations_mut().retain(|key, _| key.starts_with("csi.kubevirt.io/") || key == keys::CORDONED);
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct NodeSpec {
    #[serde(rename = "providerID")]
    pub provider_id: String,
    taints: Vec<Taint>,
    pub unschedulable: bool,
}

/// Reduced, so that a kubelet's heartbeats wake nothing.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(from = "Value")]
pub(super) struct NodeStatus {
    pub is_ready: bool,
    /// Its kubelet is silent, so it will end no Pod and detach no volume.
    pub is_unreachable: bool,
    pub boot_id: String,
    has_address: bool,
}

impl From<Value> for NodeStatus {
    fn from(status: Value) -> Self {
        let mut conditions = status["conditions"].as_array().into_iter().flatten();
        let ready =
            conditions.find(|condition| condition["type"] == "Ready").and_then(|ready| ready["status"].as_str());
        Self {
            is_ready: ready == Some("True"),
            is_unreachable: ready == Some("Unknown"),
            boot_id: status["nodeInfo"]["bootID"].as_str().unwrap_or_default().into(),
            has_address: status["addresses"].as_array().into_iter().flatten().any(|one| one["type"] == "InternalIP"),
        }
    }
}

/// Some images register under a fully qualified name.
pub(super) fn hostname(node: &Node) -> &str {
    name_of(node).split('.').next().unwrap_or_default()
}

/// The status for a Node that waits for a cloud provider to give it an address, where that would find none. KubeVirt's
/// keeps the addresses that a Node has if it knows no others.
pub(super) fn missing_addresses(node: &Node, vm: &Vm) -> Option<Value> {
    if node.status.has_address || vm.node_addresses.is_empty() {
        return None;
    }
    let internal = vm.node_addresses.iter().map(|address| json!({"type": "InternalIP", "address": address}));
    let hostname = json!({"type": "Hostname", "address": name_of(node)});
    Some(json!({"addresses": Value::from_iter(internal.chain([hostname]))}))
}

pub(super) fn what_it_lacks(node: &Node, vm: &Vm, zone: &str, is_leaving: bool) -> Option<Value> {
    if node.spec.taints.iter().any(|taint| taint.key == AWAITS_CLOUD_PROVIDER) {
        return None;
    }
    let mut patch = Value::Null;
    if node.spec.provider_id.is_empty() {
        patch["spec"]["providerID"] = vm.provider_id.as_str().into();
    }
    if !zone.is_empty() && !node.labels().contains_key(keys::ZONE_LABEL) {
        patch["metadata"]["labels"][keys::ZONE_LABEL] = zone.into();
    }
    if let Some(host) = vm
        .host
        .as_deref()
        .map(|host| names::label_value(&[host]))
        .filter(|host| node.labels().get(keys::HOST) != Some(host))
    {
        patch["metadata"]["labels"][keys::HOST] = host.into();
    }
    for (key, value) in vm.node_annotations.iter().filter(|(key, _)| !node.annotations().contains_key(*key)) {
        patch["metadata"]["annotations"][key] = value.as_str().into();
    }
    if !is_leaving && node.annotations().contains_key(keys::CORDONED) {
        (patch["metadata"]["annotations"][keys::CORDONED], patch["spec"]["unschedulable"]) = (Value::Null, Value::Null);
    }
    (!patch.is_null()).then_some(patch)
}
