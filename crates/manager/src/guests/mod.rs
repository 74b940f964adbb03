//! The workload clusters, whose Nodes need a providerID and a zone when no cloud provider gives them.

mod drain;

use std::{collections::HashMap, sync::Arc};

use berth_api::{keys, names, partial_resource};
use berth_backends::{
    Vm,
    cluster::{Cache, Cached, Scope, Server, Tasks, Tenancy, name_of},
};
use berth_placement::Taint;
use kube::ResourceExt;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    context::Context,
    error::Error,
    secrets::{self, Reader},
};

/// A kubelet sets this taint when it expects a cloud provider to finish its Node.
const AWAITS_CLOUD_PROVIDER: &str = "node.cloudprovider.kubernetes.io/uninitialized";

partial_resource! {
    struct Node("", "v1", "nodes", ClusterResourceScope) {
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
struct NodeSpec {
    #[serde(rename = "providerID")]
    provider_id: String,
    taints: Vec<Taint>,
    unschedulable: bool,
}

/// Reduced, so that a kubelet's heartbeats wake nothing.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(from = "Value")]
struct NodeStatus {
    is_ready: bool,
    boot_id: String,
}

impl From<Value> for NodeStatus {
    fn from(status: Value) -> Self {
        let mut conditions = status["conditions"].as_array().into_iter().flatten();
        Self {
            is_ready: conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True"),
            boot_id: status["nodeInfo"]["bootID"].as_str().unwrap_or_default().into(),
        }
    }
}

pub(crate) struct Guest {
    server: Server,
    nodes: Arc<Cache<Node>>,
    /// The BerthMachine to wake for each hostname.
    machines: Arc<Mutex<HashMap<String, String>>>,
    _watch: Tasks,
}

/// By the Cluster's `namespace/name`.
#[derive(Default)]
pub(crate) struct Guests(Mutex<HashMap<String, Arc<Guest>>>);

impl Guests {
    pub(crate) fn get(&self, cluster: &str) -> Option<Arc<Guest>> {
        self.0.lock().get(cluster).cloned()
    }

    pub(crate) fn remove(&self, cluster: &str) {
        self.0.lock().remove(cluster);
    }

    pub(crate) fn forget_machine(&self, machine: &str) {
        self.0.lock().values().for_each(|guest| guest.machines.lock().retain(|_, held| held != machine));
    }
}

/// Watches the Cluster's Nodes through the kubeconfig that Cluster API keeps for it, once there is one.
pub(crate) async fn connect(context: &Arc<Context>, cluster: &str, reader: &Reader) -> Result<(), Error> {
    let (namespace, name) = cluster.split_once('/').unwrap_or_default();
    let secret_name = format!("{name}-kubeconfig");
    if context.secrets.is_unchanged(namespace, &secret_name, reader) {
        return Ok(());
    }
    let secret = secrets::read(context, namespace, &secret_name, reader).await?;
    context.guests.remove(cluster);
    let Some(bytes) = secret.as_ref().and_then(|secret| secret.value("value")) else { return Ok(()) };
    let server = match Tenancy::parse(bytes)
        .await
        .map_err(|error| error.to_string())
        .and_then(|tenancy| context.process.server(tenancy.config).map_err(|error| error.to_string()))
    {
        Ok(server) => server,
        Err(error) => {
            tracing::warn!(
                secret = secret_name,
                error,
                "guest Nodes get no providerID from Berth, as their kubeconfig cannot be used"
            );
            return Ok(());
        }
    };
    let (watch, machines) = (Tasks::default(), Arc::<Mutex<HashMap<String, String>>>::default());
    let (weak, expected) = (Arc::downgrade(context), machines.clone());
    let nodes = Cache::start(&server, Scope::default(), &watch, move |_, node: Option<&Node>| {
        let machine = node.and_then(|node| expected.lock().get(hostname(node)).cloned());
        weak.upgrade().zip(machine).into_iter().for_each(|(context, machine)| context.machines.wake(machine));
    });
    context.guests.0.lock().insert(cluster.into(), Arc::new(Guest { server, nodes, machines, _watch: watch }));
    context.wake_machines_of(cluster);
    Ok(())
}

/// Some images register under a fully qualified name.
fn hostname(node: &Node) -> &str {
    name_of(node).split('.').next().unwrap_or_default()
}

impl Guest {
    /// The VM's Node. Its machine is woken whenever that appears or changes.
    fn node_of(&self, vm: &Vm) -> Option<Arc<Node>> {
        self.machines.lock().insert(vm.hostname.clone(), vm.id.owner.clone());
        let exact = self.nodes.get(&format!("/{}", vm.hostname));
        let node = exact.or_else(|| self.nodes.store().iter().find(|node| hostname(node) == vm.hostname).cloned());
        node.filter(|node| node.spec.provider_id.is_empty() || node.spec.provider_id == vm.provider_id)
    }

    /// Gives the VM's Node what it lacks, and lifts Berth's own cordon unless the VM `is_leaving` its host.
    pub(crate) async fn tend_node(&self, vm: &Vm, zone: &str, is_leaving: bool) -> Result<(), Error> {
        let Some(node) = self.node_of(vm) else { return Ok(()) };
        if let Some(patch) = what_it_lacks(&node, vm, zone, is_leaving) {
            self.nodes.remember(self.server.merge("", name_of(&*node), &patch).await?);
        }
        Ok(())
    }
}

fn what_it_lacks(node: &Node, vm: &Vm, zone: &str, is_leaving: bool) -> Option<Value> {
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
