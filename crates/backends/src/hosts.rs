//! Nodes and Pods, reduced to what the scheduler looks at.

use std::{collections::BTreeMap, sync::Arc};

use berth_api::{LabelSelector, Quantity, Rounding, keys, partial_resource};
use berth_model::{Cached, Outage, Scope, Store, name_of};
use berth_placement::{Host, Labels, Resources, SiteId, Taint};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use serde::Deserialize;

use crate::priorities::{PriorityClass, priority_of};

/// The label by which a Pod names the migration that it is the target of.
pub(crate) const MIGRATION_UID: &str = "kubevirt.io/migrationJobUID";

pub(crate) type Amounts = BTreeMap<String, Quantity>;

pub(crate) fn resources(amounts: &Amounts, rounding: Rounding) -> Resources {
    amounts.iter().map(|(name, amount)| (name, amount.of(name, rounding).unwrap_or(0))).collect()
}

partial_resource! {
    pub(crate) struct Node("", "v1", "nodes", ClusterResourceScope) {
        spec: NodeSpec,
        status: NodeStatus,
        #[serde(skip)]
        labels: Arc<Labels>,
    }
}

impl Node {
    pub(crate) fn is_down(&self) -> bool {
        self.status.down
    }

    pub(crate) fn outage(&self) -> Option<Outage> {
        self.is_down().then(|| Outage {
            host: name_of(self).into(),
            since: self.status.since.clone(),
            is_fenced: self.has_taint(keys::OUT_OF_SERVICE),
        })
    }

    pub(crate) fn up_since(&self) -> Option<Time> {
        self.status.since.clone().filter(|_| !self.is_down())
    }

    pub(crate) fn has_taint(&self, key: &str) -> bool {
        self.spec.taints.iter().any(|taint| taint.key == key)
    }
}

impl Cached for Node {
    fn trim(&mut self) {
        // KubeVirt renews a heartbeat annotation every minute.
        self.metadata.annotations = None;
        if let Some(labels) = self.metadata.labels.take() {
            self.labels = Arc::new(labels);
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct NodeSpec {
    unschedulable: bool,
    taints: Vec<Taint>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(from = "RawNodeStatus")]
pub(crate) struct NodeStatus {
    allocatable: Resources,
    down: bool,
    /// When it last went down or came up.
    since: Option<Time>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawNodeStatus {
    allocatable: Option<Amounts>,
    capacity: Amounts,
    conditions: Vec<Condition>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Condition {
    pub r#type: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub last_transition_time: Option<Time>,
}

impl Condition {
    pub(crate) fn words(&self) -> String {
        if self.message.is_empty() { self.reason.clone() } else { self.message.clone() }
    }
}

impl From<RawNodeStatus> for NodeStatus {
    fn from(raw: RawNodeStatus) -> Self {
        let ready = raw.conditions.iter().find(|condition| condition.r#type == "Ready");
        Self {
            allocatable: resources(raw.allocatable.as_ref().unwrap_or(&raw.capacity), Rounding::Down),
            // Hand-written files have no conditions, or an unquoted `true`.
            down: ready.is_some_and(|condition| !condition.status.eq_ignore_ascii_case("true")),
            since: ready.and_then(|condition| condition.last_transition_time.clone()),
        }
    }
}

/// The annotations by which a namespace holds its Pods to some hosts, in Kubernetes and in OpenShift.
const NAMESPACE_SELECTORS: [&str; 2] = ["scheduler.alpha.kubernetes.io/node-selector", "openshift.io/node-selector"];

partial_resource! {
    pub(crate) struct Namespace("", "v1", "namespaces", ClusterResourceScope) {}
}

impl Cached for Namespace {
    fn trim(&mut self) {
        self.annotations_mut().retain(|key, _| NAMESPACE_SELECTORS.contains(&key.as_str()));
    }
}

impl Namespace {
    /// The labels that a host must have for its Pods.
    pub(crate) fn node_selector(&self) -> Labels {
        let pairs = NAMESPACE_SELECTORS
            .iter()
            .filter_map(|key| self.annotations().get(*key))
            .flat_map(|selector| selector.split(','))
            .filter_map(|pair| pair.split_once('='));
        pairs.map(|(key, value)| (key.trim().into(), value.trim().into())).collect()
    }
}

partial_resource! {
    pub(crate) struct Pod("", "v1", "pods", NamespaceResourceScope) {
        spec: PodSpec,
        status: PodStatus,
    }
}

impl Cached for Pod {
    fn trim(&mut self) {
        self.metadata.owner_references = None;
        if self.labels().contains_key(MIGRATION_UID) {
            self.annotations_mut().retain(|key, _| key == keys::OWNER);
        } else {
            (self.metadata.annotations, self.status.running_since) = (None, None);
        }
    }
}

impl Pod {
    /// Pods that take room on a host.
    pub(crate) fn scope() -> Scope {
        Scope {
            fields: Some("spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed".into()),
            ..Scope::default()
        }
        .optional()
    }

    /// The host on which it takes room.
    pub(crate) fn host(&self) -> Option<&str> {
        Some(self.spec.host.as_str()).filter(|host| !host.is_empty() && !self.status.has_ended)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(from = "RawPodStatus")]
pub(crate) struct PodStatus {
    has_ended: bool,
    /// Kept only for a migration's target.
    pub running_since: Option<Time>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawPodStatus {
    phase: String,
    conditions: Vec<Transition>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Transition {
    last_transition_time: Option<Time>,
}

impl From<RawPodStatus> for PodStatus {
    fn from(raw: RawPodStatus) -> Self {
        let latest = raw.conditions.into_iter().filter_map(|condition| condition.last_transition_time).max();
        Self {
            has_ended: matches!(raw.phase.as_str(), "Succeeded" | "Failed"),
            running_since: if raw.phase == "Running" { latest } else { None },
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(from = "RawPodSpec")]
pub(crate) struct PodSpec {
    host: String,
    pub request: Resources,
    /// Of CPU and of memory.
    limits: [i64; 2],
    /// `None` in a manifest, which has only the class.
    priority: Option<i32>,
    pub priority_class: Box<str>,
    /// The terms of its required anti-affinity.
    pub repels: Box<[PodTerm]>,
}

impl PodSpec {
    pub(crate) fn limit(&self) -> Resources {
        ["cpu", "memory"].into_iter().zip(self.limits).collect()
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct PodTerm {
    pub label_selector: Option<LabelSelector>,
    pub namespaces: Vec<String>,
    pub namespace_selector: Option<LabelSelector>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodAffinities {
    pod_anti_affinity: PodAffinity,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: Vec<PodTerm>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawPodSpec {
    node_name: String,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    overhead: Amounts,
    resources: Requirements,
    priority: Option<i32>,
    priority_class_name: String,
    affinity: PodAffinities,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    resources: Requirements,
    restart_policy: String,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Requirements {
    pub requests: Amounts,
    pub limits: Amounts,
}

impl Requirements {
    /// A limit with no request is also the request.
    pub(crate) fn requested(&self) -> Resources {
        resources(&self.limits.clone().into_iter().chain(self.requests.clone()).collect(), Rounding::Up)
    }
}

impl From<RawPodSpec> for PodSpec {
    fn from(raw: RawPodSpec) -> Self {
        // Init containers run one at a time, each beside the sidecars that started before it.
        let mut request = Resources::default();
        let mut while_starting = Resources::default();
        for container in &raw.init_containers {
            let mut with_sidecars = container.resources.requested();
            with_sidecars.add_all(&request);
            while_starting.raise_to(&with_sidecars);
            if container.restart_policy == "Always" {
                request = with_sidecars;
            }
        }
        raw.containers.iter().for_each(|container| request.add_all(&container.resources.requested()));
        request.raise_to(&while_starting);
        request.raise_to(&resources(&raw.resources.requests, Rounding::Up));
        request.add_all(&resources(&raw.overhead, Rounding::Up));
        request.add("pods", 1);
        let lasting =
            || raw.containers.iter().chain(raw.init_containers.iter().filter(|one| one.restart_policy == "Always"));
        let limit = |name: &str| {
            let amounts =
                lasting().filter_map(|container| container.resources.limits.get(name)?.of(name, Rounding::Up).ok());
            amounts.fold(0, i64::saturating_add)
        };
        Self {
            limits: ["cpu", "memory"].map(limit),
            host: raw.node_name,
            request,
            priority: raw.priority,
            priority_class: raw.priority_class_name.into(),
            repels: raw.affinity.pod_anti_affinity.required.into(),
        }
    }
}

pub(crate) fn hosts(
    site: &SiteId,
    nodes: &Store<Node>,
    pods: Option<&Store<Pod>>,
    classes: Option<&Store<PriorityClass>>,
) -> Vec<Host> {
    let mut by_host: BTreeMap<&str, BTreeMap<i32, Resources>> = BTreeMap::new();
    for pod in pods.iter().flat_map(|pods| pods.iter()) {
        let Some(host) = pod.host() else { continue };
        // One whose class is unknown is taken to outrank everything.
        let by_class =
            || priority_of(classes, &pod.spec.priority_class).map_or(i32::MAX, |(_, priority)| priority.value);
        by_host
            .entry(host)
            .or_default()
            .entry(pod.spec.priority.unwrap_or_else(by_class))
            .or_default()
            .add_all(&pod.spec.request);
    }
    let host = |node: &Arc<Node>| {
        let used_by_priority = by_host.remove(name_of(&**node)).unwrap_or_default();
        let mut parts = used_by_priority.values();
        let mut used = parts.next().cloned().unwrap_or_default();
        parts.for_each(|part| used.add_all(part));
        Host {
            id: site.host(name_of(&**node)),
            labels: node.labels.clone(),
            taints: node.spec.taints.clone(),
            cordoned: node.spec.unschedulable,
            down: node.status.down,
            allocatable: node.status.allocatable.clone(),
            used,
            used_by_priority,
        }
    };
    nodes.iter().map(host).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_requests_what_the_scheduler_counts() {
        let needs = |cpu: &str| json!({"resources": {"requests": {"cpu": cpu}}});
        let sidecar = json!({"restartPolicy": "Always", "resources": {"limits": {"cpu": "1"}}});
        for (case, spec, millis) in [
            ("containers add up", json!({"containers": [needs("1"), needs("250m")]}), 1250),
            ("a large init container", json!({"initContainers": [needs("4")], "containers": [needs("1")]}), 4000),
            ("a sidecar stays", json!({"initContainers": [sidecar], "containers": [needs("2")]}), 3000),
            ("a sidecar runs beside later init containers", json!({"initContainers": [sidecar, needs("4")]}), 5000),
            ("but not beside earlier ones", json!({"initContainers": [needs("4"), sidecar]}), 4000),
            ("overhead", json!({"containers": [needs("1")], "overhead": {"cpu": 0.1}}), 1100),
            ("the Pod's own request", json!({"containers": [needs("1")], "resources": {"requests": {"cpu": 2}}}), 2000),
        ] {
            assert_eq!(serde_json::from_value::<PodSpec>(spec).unwrap().request.get("cpu"), millis, "{case}");
        }
    }
}
