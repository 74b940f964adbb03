//! A machine that runs VMs.

use std::{collections::BTreeMap, fmt, sync::Arc};

use serde::Deserialize;

use crate::{ids::HostId, resources::Resources};

/// Kubernetes labels.
pub type Labels = BTreeMap<String, String>;

/// The label by which the scheduler tells hosts apart.
pub const HOSTNAME: &str = "kubernetes.io/hostname";

/// The label by which a person chooses the hosts of one site. Berth gives it, and no Node has it.
pub const SITE: &str = "berth.cluster.x-k8s.io/site";

/// The taint that stands for a cordon.
const CORDON: &str = "node.kubernetes.io/unschedulable";

/// A hypervisor host.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Host {
    /// Unique within an input.
    pub id: HostId,
    /// The Node's labels. Shared, since KubeVirt puts hundreds on each.
    pub labels: Arc<Labels>,
    /// The Node's taints.
    pub taints: Vec<Taint>,
    /// Whether the Node is marked unschedulable.
    pub cordoned: bool,
    /// Whether the Node is not ready.
    pub down: bool,
    /// What it offers to Pods.
    pub allocatable: Resources,
    /// What the Pods bound to it request.
    pub used: Resources,
    /// The same by the Pods' priority, as far as that is known.
    pub used_by_priority: BTreeMap<i32, Resources>,
}

/// A machine's rank before the scheduler.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Priority {
    /// That of its PriorityClass.
    pub value: i32,
    /// Pods of a lower value are removed if it finds no other room.
    pub preempts: bool,
}

impl Host {
    /// What the Pods request that a machine of this priority could have removed.
    pub fn preemptible(&self, priority: Priority) -> impl Iterator<Item = &Resources> {
        let below = if priority.preempts { priority.value } else { i32::MIN };
        self.used_by_priority.range(..below).map(|(_, used)| used)
    }

    /// What stays of its use of one resource, even if a machine of this priority needs the room.
    pub fn held_against(&self, priority: Priority, resource: &str) -> i64 {
        self.used.get(resource) - self.preemptible(priority).map(|used| used.get(resource)).sum::<i64>()
    }

    /// One of the Node's labels, or [`SITE`].
    pub fn label(&self, key: &str) -> Option<&str> {
        if key == SITE { Some(&self.id.site.name) } else { self.labels.get(key).map(String::as_str) }
    }

    /// Its value of the Node label `zone_label`.
    pub fn zone(&self, zone_label: &str) -> &str {
        self.labels.get(zone_label).map_or(UNNAMED_ZONE, String::as_str)
    }

    /// The taints that keep a machine with these tolerations away.
    pub fn untolerated<'a>(&'a self, tolerations: &'a [Toleration]) -> impl Iterator<Item = &'a Taint> {
        self.taints.iter().filter(|taint| taint.repels() && !taint.is_tolerated(tolerations))
    }

    /// How many of its `PreferNoSchedule` taints these tolerations do not cover.
    pub fn discouragements(&self, tolerations: &[Toleration]) -> u32 {
        let discourages = |taint: &&Taint| taint.effect == "PreferNoSchedule" && !taint.is_tolerated(tolerations);
        self.taints.iter().filter(discourages).count() as u32
    }

    /// Whether it has a taint with this key.
    pub fn has_taint(&self, key: &str) -> bool {
        self.taints.iter().any(|taint| taint.key == key)
    }

    /// Whether it is cordoned, and these tolerations do not get past that.
    pub fn is_cordoned_for(&self, tolerations: &[Toleration]) -> bool {
        let cordon = || Taint { key: CORDON.into(), value: "".into(), effect: "NoSchedule".into() };
        self.cordoned && !cordon().is_tolerated(tolerations)
    }
}

/// A Node's taint.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(default)]
#[expect(missing_docs, reason = "the fields are Kubernetes' own")]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: String,
}

impl Taint {
    fn repels(&self) -> bool {
        matches!(self.effect.as_str(), "NoSchedule" | "NoExecute")
    }

    fn is_tolerated(&self, tolerations: &[Toleration]) -> bool {
        tolerations.iter().any(|toleration| {
            (toleration.effect.is_empty() || toleration.effect == self.effect)
                && (toleration.key.is_empty() || toleration.key == self.key)
                && (toleration.operator == "Exists" || toleration.value == self.value)
        })
    }
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let equals = if self.value.is_empty() { "" } else { "=" };
        write!(f, "{}{equals}{}:{}", self.key, self.value, self.effect)
    }
}

/// A Pod's toleration. An empty operator means `Equal`.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(default)]
#[expect(missing_docs, reason = "the fields are Kubernetes' own")]
pub struct Toleration {
    pub key: String,
    pub operator: String,
    pub value: String,
    pub effect: String,
}

impl Toleration {
    /// The one that gets a Pod past a cordon.
    pub fn of_cordon() -> Self {
        Self { key: CORDON.into(), operator: "Exists".into(), ..Self::default() }
    }
}

/// The zone of hosts that have no zone label.
pub const UNNAMED_ZONE: &str = "";
