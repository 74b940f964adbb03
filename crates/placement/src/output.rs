//! The planner's answer.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{HostId, PoolId, Refusal};

/// Where every wanted machine goes, or why it cannot.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Plan {
    /// Sorted by id.
    pub pools: Vec<PoolPlan>,
}

impl Plan {
    /// How many machines it places.
    pub(crate) fn machines(&self) -> usize {
        self.pools.iter().flat_map(|pool| &pool.batches).map(|batch| batch.slots.len()).sum()
    }

    /// The plan for one pool of the input.
    pub fn pool(&self, id: &PoolId) -> Option<&PoolPlan> {
        self.pools.binary_search_by(|pool| pool.id.cmp(id)).ok().map(|at| &self.pools[at])
    }
}

/// One pool's part of a plan.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct PoolPlan {
    /// Which pool.
    pub id: PoolId,
    /// The zone to record. A spread pool has none, nor has a new pool that fits nowhere.
    pub zone: Option<String>,
    /// In the order of the pool's batches.
    pub batches: Vec<BatchPlan>,
}

impl PoolPlan {
    /// The zones that the plan sends new machines to.
    pub fn zones_entered(&self) -> BTreeSet<&str> {
        self.batches.iter().flat_map(|batch| &batch.slots).map(|slot| slot.zone.as_str()).collect()
    }
}

/// One batch's part of a plan.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct BatchPlan {
    /// Ordered so that the first few are as evenly spread as the whole.
    pub slots: Vec<Slot>,
    /// The host limit that applied: the user's, or a control plane's default.
    pub max_per_host: Option<u32>,
    /// The hosts on which Pods of a lower priority must make way for it.
    pub preempts_on: BTreeSet<HostId>,
    /// Why there are fewer slots than machines.
    pub refusal: Option<Refusal>,
}

/// A place for one machine.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Slot {
    /// Its zone.
    pub zone: String,
    /// `None` when hosts cannot be read.
    pub host: Option<HostId>,
    /// Whether the scheduler must be led to that host.
    pub steering: Steering,
}

impl Slot {
    pub(crate) fn node(&self) -> Option<String> {
        self.host.as_ref().map(|host| host.node.to_string())
    }
}

/// How the scheduler is led to a planned host.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Steering {
    /// Not at all: any choice of its own leaves room for the rest.
    #[default]
    Free,
    /// By a requirement, which is lifted once the VM is there.
    Pin,
    /// By a preference, where a pin could not be lifted or would defeat a spread constraint.
    Prefer,
}
