//! The fields of Cluster API's kinds that Berth reads. They are served as v1beta2; files may also be v1beta1.
#![allow(missing_docs, reason = "Cluster API documents its fields")]

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;
use serde::Deserialize;

use crate::{self as berth_api, partial_resource, providers::Provider};

partial_resource! {
    pub struct Cluster("cluster.x-k8s.io", "v1beta2", "clusters", NamespaceResourceScope) {
        spec: ClusterSpec,
        status: ClusterStatus,
    }
}

partial_resource! {
    pub struct Machine("cluster.x-k8s.io", "v1beta2", "machines", NamespaceResourceScope) {
        spec: MachineSpec,
        status: MachineStatus,
    }
}

partial_resource! {
    pub struct MachineSet("cluster.x-k8s.io", "v1beta2", "machinesets", NamespaceResourceScope) {
        spec: ReplicatedSpec,
    }
}

partial_resource! {
    pub struct MachineDeployment("cluster.x-k8s.io", "v1beta2", "machinedeployments", NamespaceResourceScope) {
        spec: ReplicatedSpec,
    }
}

partial_resource! {
    pub struct MachinePool("cluster.x-k8s.io", "v1beta2", "machinepools", NamespaceResourceScope) {
        spec: ReplicatedSpec,
    }
}

partial_resource! {
    pub struct MachineDrainRule("cluster.x-k8s.io", "v1beta2", "machinedrainrules", NamespaceResourceScope) {
        spec: DrainRuleSpec,
    }
}

partial_resource! {
    pub struct MachineHealthCheck("cluster.x-k8s.io", "v1beta2", "machinehealthchecks", NamespaceResourceScope) {
        spec: HealthCheckSpec,
    }
}

impl Cluster {
    /// What Berth assumes of its control plane's provider.
    pub fn provider(&self) -> &'static Provider {
        Provider::assumed(&self.spec.control_plane_ref.kind)
    }
}

/// Cluster API judges a Machine by its Node. One that is meant to have none is judged by its infrastructure here.
impl Machine {
    /// Whether it is a controller that runs no kubelet.
    pub fn is_nodeless(&self) -> bool {
        let mut labels = self.owner_references().iter().filter_map(|owner| Provider::find(&owner.kind)?.node_label);
        !self.status.has_node && labels.any(|label| !self.labels().contains_key(label))
    }

    /// Whether it has become a member of its cluster.
    pub fn has_joined(&self) -> bool {
        if self.is_nodeless() { self.status.is_infrastructure_ready } else { self.status.has_node }
    }

    /// Whether it is seen to do its work now.
    pub fn is_serving(&self) -> bool {
        if self.is_nodeless() { self.status.is_infrastructure_ready } else { self.status.is_node_ready }
    }

    /// Whether nothing says that it is not, or not yet, of use.
    pub fn is_available(&self) -> bool {
        if self.is_nodeless() { self.status.is_infrastructure_ready } else { !self.status.is_unavailable }
    }

    /// Whether it is available, and passes its checks.
    pub fn is_healthy(&self) -> bool {
        let has_fault = if self.is_nodeless() { self.status.has_failed_check } else { self.status.is_unhealthy };
        self.is_available() && !has_fault
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Reference {
    pub kind: String,
    pub name: String,
}

impl Reference {
    /// The name, if the reference is to `kind`.
    pub fn to(&self, kind: &str) -> Option<&str> {
        (self.kind == kind).then_some(&self.name)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterSpec {
    pub paused: bool,
    pub infrastructure_ref: Reference,
    pub control_plane_ref: Reference,
    pub control_plane_endpoint: ClusterEndpoint,
    pub cluster_network: ClusterNetwork,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterNetwork {
    pub api_server_port: Option<u16>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ClusterEndpoint {
    pub host: String,
    pub port: u16,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ClusterStatus {
    pub initialization: ClusterInitialization,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterInitialization {
    pub infrastructure_provisioned: bool,
    pub control_plane_initialized: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MachineSpec {
    pub cluster_name: String,
    pub bootstrap: Bootstrap,
    pub infrastructure_ref: Reference,
    pub version: String,
    pub deletion: MachineDeletion,
    failure_domain: Option<String>,
}

/// Zero means no limit.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MachineDeletion {
    pub node_drain_timeout_seconds: u32,
    pub node_volume_detach_timeout_seconds: u32,
}

impl MachineSpec {
    pub fn failure_domain(&self) -> Option<&str> {
        self.failure_domain.as_deref().filter(|zone| !zone.is_empty())
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Bootstrap {
    pub config_ref: Reference,
    pub data_secret_name: Option<String>,
}

/// Reduced to verdicts, so that the many other changes of a Machine's status wake nothing.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(from = "RawMachineStatus")]
pub struct MachineStatus {
    /// Cluster API has found its Node.
    pub has_node: bool,
    /// That Node's name, which is empty until then.
    pub node_name: String,
    /// A rollout will replace it.
    pub is_outdated: bool,
    /// Cluster API says that it is not, or not yet, of use.
    pub is_unavailable: bool,
    /// A scale-down removes it before the healthy ones.
    pub is_unhealthy: bool,
    /// Cluster API sees that its Node is ready.
    pub is_node_ready: bool,
    /// Cluster API sees that its VM is ready.
    pub is_infrastructure_ready: bool,
    /// Its Node has stopped reporting, or the guest cluster cannot be asked.
    pub is_node_silent: bool,
    /// A MachineHealthCheck has found fault with it. That stays on record while it is deleted.
    pub has_failed_check: bool,
    /// What its deletion waits for in the guest: Pods and their budgets, or volumes.
    pub drain_wait: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawMachineStatus {
    node_ref: Option<Reference>,
    conditions: Vec<Condition>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
    reason: String,
    message: String,
}

impl From<RawMachineStatus> for MachineStatus {
    fn from(raw: RawMachineStatus) -> Self {
        let has = |name: &str, status: &str| {
            raw.conditions.iter().any(|condition| condition.r#type == name && condition.status == status)
        };
        let is_false = |name: &str| has(name, "False");
        let is_of_drain = |condition: &&Condition| {
            condition.r#type == "Deleting" && ["DrainingNode", "WaitingForVolumeDetach"].contains(&&*condition.reason)
        };
        Self {
            drain_wait: raw.conditions.iter().find(is_of_drain).map(|condition| condition.message.clone()),
            has_node: raw.node_ref.is_some(),
            node_name: raw.node_ref.as_ref().map(|node| node.name.clone()).unwrap_or_default(),
            is_node_ready: has("NodeReady", "True"),
            is_infrastructure_ready: has("InfrastructureReady", "True"),
            is_node_silent: raw.node_ref.is_some() && has("NodeReady", "Unknown"),
            has_failed_check: is_false("HealthCheckSucceeded"),
            is_outdated: is_false("UpToDate"),
            is_unavailable: raw
                .conditions
                .iter()
                .any(|condition| condition.r#type == "Available" && condition.status != "True"),
            is_unhealthy: raw.node_ref.is_none() || is_false("NodeHealthy") || is_false("HealthCheckSucceeded"),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReplicatedSpec {
    pub cluster_name: String,
    pub replicas: Option<u32>,
    pub paused: bool,
    pub template: MachineTemplate,
    deletion: Deletion,
    rollout: Rollout,
    #[serde(rename = "strategy")]
    v1beta1_strategy: Option<Strategy>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Deletion {
    order: Option<DeletionOrder>,
}

/// Which of its healthy Machines a pool removes first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
pub enum DeletionOrder {
    Newest,
    Oldest,
    /// Despite the name, the first by name.
    #[default]
    #[serde(other)]
    Random,
}

impl ReplicatedSpec {
    pub fn deletion_order(&self) -> DeletionOrder {
        self.deletion.order.or(self.strategy().rolling_update.delete_policy).unwrap_or_default()
    }

    pub fn strategy(&self) -> &Strategy {
        self.v1beta1_strategy.as_ref().unwrap_or(&self.rollout.strategy)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct MachineTemplate {
    pub spec: MachineSpec,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Rollout {
    pub strategy: Strategy,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Strategy {
    r#type: String,
    rolling_update: RollingUpdate,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RollingUpdate {
    max_surge: Option<IntOrString>,
    max_unavailable: Option<IntOrString>,
    delete_policy: Option<DeletionOrder>,
}

impl Strategy {
    /// Removes a machine before it adds one.
    pub(crate) fn without_surge() -> Self {
        let rolling_update = RollingUpdate { max_surge: Some(IntOrString::Int(0)), ..RollingUpdate::default() };
        Self { rolling_update, ..Self::default() }
    }

    /// Whether a rollout waits for someone to delete each old Machine.
    pub fn is_on_delete(&self) -> bool {
        self.r#type == "OnDelete"
    }

    /// How many machines a rollout may add before it removes any.
    pub fn surge(&self, replicas: u32) -> u32 {
        if self.is_on_delete() {
            return 0;
        }
        hundredths(&self.rolling_update.max_surge, replicas).map_or(1, |surge| surge.div_ceil(100))
    }

    /// How many a rollout may do without. With no surge, it is at least one.
    pub fn unavailable(&self, replicas: u32) -> u32 {
        let given = hundredths(&self.rolling_update.max_unavailable, replicas).unwrap_or(0) / 100;
        given.max((self.surge(replicas) == 0).into())
    }
}

/// A count or a percentage of `replicas`, in hundredths of a machine.
fn hundredths(amount: &Option<IntOrString>, replicas: u32) -> Option<u32> {
    match amount.as_ref()? {
        IntOrString::Int(count) => u32::try_from(*count).ok()?.checked_mul(100),
        IntOrString::String(text) => match text.strip_suffix('%') {
            Some(percent) => percent.parse::<u32>().ok()?.checked_mul(replicas),
            None => text.parse::<u32>().ok()?.checked_mul(100),
        },
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct DrainRuleSpec {
    pub drain: Drain,
    pub machines: Vec<Selection>,
    pub pods: Vec<Selection>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Drain {
    pub behavior: DrainBehavior,
    pub order: i32,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
pub enum DrainBehavior {
    #[default]
    Drain,
    Skip,
    WaitCompleted,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Selection {
    pub selector: crate::LabelSelector,
    /// For a Machine's Cluster, or a Pod's Namespace.
    #[serde(rename = "clusterSelector", alias = "namespaceSelector")]
    pub parent_selector: crate::LabelSelector,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct HealthCheckSpec {
    pub cluster_name: String,
    pub selector: crate::LabelSelector,
    remediation: Remediation,
    #[serde(rename = "maxUnhealthy")]
    v1beta1_most: Option<IntOrString>,
    #[serde(rename = "unhealthyRange")]
    v1beta1_range: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Remediation {
    trigger_if: Trigger,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Trigger {
    unhealthy_less_than_or_equal_to: Option<IntOrString>,
    unhealthy_in_range: Option<String>,
}

impl HealthCheckSpec {
    /// Whether it remediates while `unhealthy` of the Machines that it selects are so.
    pub fn remediates(&self, unhealthy: u32, selected: u32) -> bool {
        let trigger = &self.remediation.trigger_if;
        let range = trigger.unhealthy_in_range.as_ref().or(self.v1beta1_range.as_ref()).and_then(|range| {
            let (least, most) = range.trim_matches(['[', ']']).split_once('-')?;
            Some(least.parse().ok()?..=most.parse().ok()?)
        });
        let most = trigger.unhealthy_less_than_or_equal_to.clone().or(self.v1beta1_most.clone());
        range.unwrap_or(0..=hundredths(&most, selected).map_or(selected, |most| most / 100)).contains(&unhealthy)
    }
}

/// Whether a ClusterClass patch's `pattern` selects a class of workers. It may start or end with `*`.
pub fn selects_class(pattern: &str, class: &str) -> bool {
    pattern == class
        || pattern.strip_prefix('*').is_some_and(|end| class.ends_with(end))
        || pattern.strip_suffix('*').is_some_and(|start| class.starts_with(start))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_k0s_controller_that_is_no_worker_is_healthy_without_a_node() {
        let worker = json!({"k0smotron.io/control-plane-worker-enabled": "true"});
        for (kind, labels, infrastructure, expected) in [
            ("K0sControlPlane", json!({}), "True", true),
            ("K0sControlPlane", json!({}), "False", false),
            ("K0sControlPlane", worker, "True", false),
            ("KubeadmControlPlane", json!({}), "True", false),
        ] {
            let owner = json!({"apiVersion": "", "kind": kind, "name": "", "uid": ""});
            let conditions = json!([
                {"type": "InfrastructureReady", "status": infrastructure},
                {"type": "Available", "status": "False"},
            ]);
            let metadata = json!({"labels": labels, "ownerReferences": [owner]});
            let machine =
                Machine::deserialize(json!({"metadata": metadata, "status": {"conditions": conditions}})).unwrap();
            assert_eq!([machine.has_joined(), machine.is_serving(), machine.is_healthy()], [expected; 3], "{metadata}");
        }
    }
}
