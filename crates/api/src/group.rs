//! `VirtualMachineGroup`.

use std::{collections::BTreeMap, fmt};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Architecture,
    schema::{self, LABEL_VALUE},
};

/// Berth's decisions for one Cluster.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, CustomResource, KubeSchema)]
#[kube(
    group = "infrastructure.cluster.x-k8s.io",
    version = "v1alpha1",
    kind = "VirtualMachineGroup",
    doc = "The zone of each pool of one Cluster. Berth creates it, with the Cluster's name.",
    namespaced,
    status = "VirtualMachineGroupStatus",
    derive = "Default",
    derive = "PartialEq",
    category = "cluster-api",
    label("cluster.x-k8s.io/v1beta2", "v1alpha1"),
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type=='Ready')].status"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type=='Ready')].reason"}"#,
    printcolumn = r#"{"name":"Spread","type":"string","jsonPath":".status.conditions[?(@.type=='Spread')].status"}"#,
    printcolumn = r#"{"name":"Rollout","type":"string","jsonPath":".status.conditions[?(@.type=='RolloutPossible')].status"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
pub struct VirtualMachineGroupSpec {
    /// One decision for each pool. An edit steers new machines and moves none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 5000))]
    #[x_kube(merge_strategy = ListMerge::Map(vec!["kind".into(), "name".into()]))]
    pub pools: Vec<PoolDecision>,
}

/// What makes a pool.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum PoolKind {
    /// The Cluster's control-plane Machines, whichever provider makes them.
    ControlPlane,
    /// A MachineDeployment.
    MachineDeployment,
    /// A MachineSet outside any MachineDeployment.
    MachineSet,
    /// A Machine outside any MachineSet.
    Machine,
}

impl fmt::Display for PoolKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// What has been decided for one pool.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PoolDecision {
    /// What makes the pool.
    pub kind: PoolKind,
    /// The name of that object.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
    /// The zone for new machines. A Spread pool and a control plane have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 63), regex(pattern = LABEL_VALUE))]
    pub zone: Option<String>,
    /// Machines have run in that zone, so the guests' volumes may depend on it. The pool then keeps it even while it has
    /// no VM, until it is scaled to zero or the zone is gone.
    #[serde(default, rename = "inUse", skip_serializing_if = "std::ops::Not::not")]
    pub is_in_use: bool,
    /// The architecture of new machines whose template names none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub architecture: Option<Architecture>,
    /// The CPU model of new machines whose template names none. It is set where the pool's hosts differ, to the
    /// newest that they share, so that every VM can migrate to any of them.
    #[serde(default, rename = "cpuModel", skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 63), regex(pattern = LABEL_VALUE))]
    pub cpu_model: Option<String>,

    /// Zones in which the platform has refused the pool's first VMs. They are tried again once the pool
    /// runs whole, or has waited for `--zone-retry-interval`, or you remove them.
    #[serde(default, rename = "refusedZones", skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100), inner(length(min = 1, max = 63), regex(pattern = LABEL_VALUE)))]
    pub refused_zones: Vec<String>,

    /// When the wait for those zones began.
    #[serde(default, rename = "refusedAt", skip_serializing_if = "Option::is_none")]
    pub refused_at: Option<Time>,

    /// The room that is kept for the machines that will replace those which a drain takes away.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub successors: Vec<SuccessorRoom>,

    /// Fields of a later release. The list is written whole, so they must be carried along.
    #[serde(flatten)]
    #[schemars(skip)]
    pub unknown: BTreeMap<String, serde_json::Value>,
}

/// Room for a machine that does not exist yet. It is kept here, since the machine that it replaces goes first.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SuccessorRoom {
    /// The Machine that is replaced.
    pub machine: String,
    /// The Node that has the room.
    pub host: String,
    /// The site of that Node, unless it is that of `spec.infrastructure`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub site: String,
    /// When the room is given up, once that Machine is gone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Time>,
}

/// What Berth has observed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct VirtualMachineGroupStatus {
    /// Where each pool's machines are.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pools: Vec<PoolStatus>,
    /// Each condition and reason is explained in docs/conditions.md.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::conditions")]
    pub conditions: Vec<Condition>,
}

/// Where one pool's machines are.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PoolStatus {
    /// What makes the pool.
    pub kind: PoolKind,
    /// The name of that object.
    pub name: String,
    /// Machines wanted.
    #[schemars(range(min = 0, max = 2_147_483_647))]
    pub replicas: u32,
    /// Machines whose VM is running.
    #[schemars(range(min = 0, max = 2_147_483_647))]
    pub running: u32,
    /// The zone that Berth last took its new machines to have. Each change of it is an event.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
    /// Machines that have a place, by zone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub zones: Vec<ZoneCount>,
    /// How many more of its machines would start, if no other pool grew. Absent where hosts cannot be read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 2_147_483_647))]
    pub more: Option<u32>,
    /// Placed, or why some machines have no place.
    pub reason: String,
    /// The reason in words, with names and numbers.
    #[serde(default)]
    pub message: String,
}

/// A pool's machines in one zone.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ZoneCount {
    /// The zone; empty for hosts with no zone label.
    pub name: String,
    /// How many.
    #[schemars(range(min = 0, max = 2_147_483_647))]
    pub machines: u32,
}
