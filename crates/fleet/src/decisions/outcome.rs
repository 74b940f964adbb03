//! What planning has found and decided.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use berth_api::{
    Architecture, BerthMachineSpec, BerthMachineTemplateStatus, Finding, PoolDecision, PoolKind, PoolStatus, Reason,
    ZoneCount,
};
use berth_placement::{Allowances, Headroom, HostId, Input, Plan, PoolId, Reservation};
use k8s_openapi::jiff::Timestamp;

use crate::{
    planning::{
        debts::Debts,
        host_names::HostNames,
        place::{Place, PlaceState},
    },
    pools::{
        member::Member,
        spec::PoolSpec,
        tenant::Tenant,
        trouble::{is_stuck, reported},
    },
    records::decision::Decision,
};

/// The result of planning one region.
#[derive(Default)]
pub struct Outcome {
    /// By namespace and name.
    pub clusters: Vec<ClusterOutcome>,
    /// What the planner was asked: once for tenants that see the hosts, and once for those that do not.
    pub inputs: Vec<Input>,
    /// What people call the hosts.
    pub host_names: Arc<HostNames>,
    /// What it answered to each.
    pub(crate) plans: Vec<Plan>,
}

/// One Cluster's part.
pub struct ClusterOutcome {
    /// Whose.
    pub tenant: Tenant,
    /// Which of the outcome's inputs it is part of.
    pub(crate) input: usize,
    /// The control plane first, then by kind and name.
    pub pools: Vec<PoolOutcome>,
}

/// One pool's part.
pub struct PoolOutcome {
    /// The planner's name for it.
    pub id: PoolId,
    /// What makes it.
    pub kind: PoolKind,
    /// Its name in a ClusterClass topology.
    pub alias: Option<String>,
    /// Machines wanted.
    pub replicas: u32,
    /// What its group should record, if anything is decided.
    pub record: Option<PoolDecision>,
    /// Every place that is taken or planned.
    pub places: Vec<Place>,
    /// Machines that exist and have no place.
    pub waiting: Vec<(Member, Finding)>,
    /// `Placed`, or why some machines have no place.
    pub finding: Finding,
    /// Machines that have been decided and do not run, by name, and why.
    pub unready: Vec<(String, Finding)>,
    /// Those of them that have waited for the platform for long.
    pub(crate) overdue: BTreeSet<String>,
    /// Why its new decisions take machines from their zone.
    pub news: Option<Finding>,
    /// When one of its waits runs out, so that it must be planned again.
    pub deadline: Option<Timestamp>,
    /// Why its machines are less well separated than they should be.
    pub crowding: Option<Finding>,
    /// Berth chooses no zone for it.
    pub is_left_to_platform: bool,
    /// For a Spread pool that is not rolling, how many more machines its fullest zone has than its emptiest.
    pub zone_skew: Option<u32>,
    /// The name of its template, and what that should tell the autoscaler.
    pub template_size: Option<(String, BerthMachineTemplateStatus)>,
    /// How Cluster API will change it. Its members have moved to `places` and `waiting`.
    pub(crate) spec: PoolSpec,
    /// Its position among the input's pools.
    pub(crate) position: usize,
    /// What people call its hosts.
    pub host_names: Arc<HostNames>,
    /// All room that is spoken for on its behalf, with that of the machines which this plan has placed.
    pub reservations: Vec<Reservation>,
    /// The hosts on which the scheduler will remove Pods for its new machines.
    pub preempts_on: BTreeSet<HostId>,
    /// What its machines take of quotas and address pools, the planned ones included.
    pub debts: Debts,
    /// What is left of those after the whole plan.
    pub(crate) allowances_left: Arc<Allowances>,
    /// That of its next machines.
    pub(crate) architecture: Architecture,
    /// Some machine could start if others made way.
    pub(crate) lacks_room: bool,
    /// Its VMs wait to be listed in one batch.
    pub(crate) is_gathering: bool,
    /// Berth deals its machines over zones.
    pub(crate) is_spread: bool,
    /// Why no machine can be made from its template.
    pub(crate) template_fault: Option<Finding>,
    /// A claim that a surge machine would have to wait for.
    pub(crate) exclusive_claim: Option<String>,
}

impl PoolOutcome {
    /// Counts the places of machines that are not being deleted, by `key`.
    pub fn count_by<'a, K: Ord>(&'a self, key: impl Fn(&'a Place) -> Option<K>) -> BTreeMap<K, u32> {
        let mut counts = BTreeMap::new();
        self.places
            .iter()
            .filter(|place| !place.is_leaving())
            .filter_map(key)
            .for_each(|key| *counts.entry(key).or_default() += 1);
        counts
    }

    /// The machines that have a place, and need more than time to run there.
    pub(crate) fn stuck(&self) -> impl Iterator<Item = &(String, Finding)> {
        self.unready.iter().filter(|(machine, finding)| is_stuck(finding.reason) || self.overdue.contains(machine))
    }

    /// Why some machines have no place, else why one that has is stuck, else `Placed`.
    pub fn health(&self) -> Finding {
        let stuck: Vec<_> = self.stuck().collect();
        match stuck.as_slice() {
            [(machine, first), others @ ..] if self.finding.reason == Reason::Placed => {
                let more = if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
                first.reason.because(format!("machine {machine}{more}: {}", first.message))
            }
            _ => self.finding.clone(),
        }
    }

    /// The machines that are to leave a drained host, by name, each with what it last reported.
    pub fn evacuations(&self) -> impl Iterator<Item = (&str, Finding)> {
        let members = self.places.iter().filter_map(|place| place.machine.as_ref());
        members.filter_map(|(member, _)| Some((member.name.as_str(), reported(member, "Evacuating", "True")?)))
    }

    /// The one of them that most needs attention.
    pub fn evacuation(&self) -> Option<Finding> {
        let (machine, finding) = self.evacuations().min_by_key(|(_, finding)| attention_rank(finding))?;
        Some(finding.reason.because(format!("machine {machine}: {}", finding.message)))
    }

    /// Why its drain annotations cannot be read.
    pub fn drain_fault(&self) -> Option<&Finding> {
        self.spec.drain.as_ref().err()
    }

    /// What its next machines will be, or why that is not known.
    pub fn template(&self) -> Result<&BerthMachineSpec, &Finding> {
        self.spec.template.as_ref()
    }

    /// Its entry in the group's status. Only machines that are decided count.
    pub fn status(&self, more: Option<u32>) -> PoolStatus {
        let zones = self.count_by(|place| place.machine.as_ref().map(|_| place.zone.as_str()));
        let Finding { reason, message } = self.health();
        PoolStatus {
            kind: self.kind,
            name: self.id.name.clone(),
            replicas: self.replicas,
            running: self
                .places
                .iter()
                .filter(|place| place.state == PlaceState::Running && !place.is_leaving())
                .count() as u32,
            zone: self.record.as_ref().and_then(|record| record.zone.clone()),
            zones: zones.into_iter().map(|(name, machines)| ZoneCount { name: name.into(), machines }).collect(),
            more,
            reason: reason.to_string(),
            message,
        }
    }
}

impl ClusterOutcome {
    /// The machines whose decisions have yet to be stored.
    pub fn new_machines(&self) -> impl Iterator<Item = &(Member, Decision)> {
        self.pools.iter().flat_map(|pool| &pool.places).filter(|place| place.is_new).flat_map(|place| &place.machine)
    }

    /// The evacuation that most needs attention, of all its pools'.
    pub fn evacuation(&self) -> Option<Finding> {
        self.pools.iter().filter_map(PoolOutcome::evacuation).min_by_key(attention_rank)
    }
}

/// Lowest for an evacuation that is held up, and higher for one that is under way or waits its turn.
pub(crate) fn attention_rank(finding: &Finding) -> Option<usize> {
    use Reason::{DrainingGuest, Migrating, Replacing, Restarting, WaitingForHost, WaitingForPool};
    [DrainingGuest, Replacing, Restarting, WaitingForPool, WaitingForHost, Migrating]
        .iter()
        .position(|reason| *reason == finding.reason)
}

impl Outcome {
    /// Every pool, with its Cluster.
    pub fn pools(&self) -> impl Iterator<Item = (&ClusterOutcome, &PoolOutcome)> {
        self.clusters.iter().flat_map(|cluster| cluster.pools.iter().map(move |pool| (cluster, pool)))
    }

    /// For each input, what is left after its plan.
    pub(crate) fn headrooms(&self) -> Vec<Option<Headroom<'_>>> {
        self.inputs.iter().zip(&self.plans).map(|(input, plan)| Headroom::after(input, plan)).collect()
    }
}
