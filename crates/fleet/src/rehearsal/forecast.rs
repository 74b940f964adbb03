//! What a rehearsal has found.

use std::collections::BTreeSet;

use berth_api::{Finding, Reason};
use berth_model::{ObjectKey, OwnDisk, VmState, key_of};
use berth_placement::{HostId, PoolId};

use crate::{
    decisions::outcome::{Outcome, PoolOutcome},
    disruption::assessment::direct,
    pools::{management::Management, member::Member},
};

/// One thing that would happen.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Step {
    /// What.
    pub action: Action,
    /// In which pool.
    pub pool: PoolId,
    /// To which Machine. One that does not exist yet has a made-up name.
    pub machine: String,
    /// The host that it starts on or leaves.
    pub host: Option<HostId>,
    /// The host that it moves to.
    pub target: Option<HostId>,
    /// What it had to wait for first.
    pub wait: Option<Finding>,
    /// The disks that a replacement deletes.
    pub disks: Vec<OwnDisk>,
}

/// A kind of step.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub enum Action {
    /// A VM starts.
    Start,
    /// Cluster API removes a machine.
    Delete,
    /// A VM moves, live.
    Migrate,
    /// A VM is stopped, to start elsewhere.
    Restart,
    /// A Machine is deleted, for its controller to replace.
    Replace,
    /// A VM is stopped until its host is back.
    Stop,
    /// A VM dies with its host.
    Lose,
}

/// Where a rehearsal stopped.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Blockage {
    /// The pool of the machine.
    pub pool: PoolId,
    /// The Machine that waits.
    pub machine: String,
    /// Why.
    pub finding: Finding,
    /// The disks that would be deleted, if they are why.
    pub disks: Vec<OwnDisk>,
}

impl Blockage {
    pub(super) fn new(member: &Member, finding: Finding) -> Self {
        Self { pool: member.pool_id(), machine: member.name.clone(), finding, disks: Vec::new() }
    }
}

/// A pool whose new machines go to another zone than before.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ZoneChange {
    /// Which.
    pub pool: PoolId,
    /// The zone that was recorded.
    pub from: String,
    /// The one that is.
    pub to: String,
}

impl ZoneChange {
    /// Between the pool's record in `management` and its outcome.
    pub(super) fn of(management: &Management, pool: &PoolOutcome) -> Option<Self> {
        let group = management.groups.get(&pool.id.namespace, &pool.id.cluster)?;
        let new = pool.record.as_ref()?;
        let old = group.spec.pools.iter().find(|old| (old.kind, &old.name) == (new.kind, &new.name))?;
        let (from, to) = old.zone.clone().zip(new.zone.clone())?;
        (from != to).then(|| Self { pool: pool.id.clone(), from, to })
    }
}

/// How a change would go.
pub struct Forecast {
    /// In order.
    pub steps: Vec<Step>,
    /// The machines that would wait for ever. The first is the step that would come next.
    pub blocked: Vec<Blockage>,
    /// In order.
    pub zone_changes: Vec<ZoneChange>,
    /// Clusters whose control plane would lose its majority.
    pub quorum_lost: BTreeSet<ObjectKey>,
    /// How many lost Machines have no MachineHealthCheck, and are taken to be deleted by hand.
    pub unchecked: usize,
    /// The fleet at the end.
    pub end: Outcome,
}

/// Every machine that waits, by its BerthMachine. Those that only wait for their turn come after those that hold them up.
pub(super) fn blockages(outcome: &Outcome) -> Vec<(ObjectKey, Blockage)> {
    let advice = direct(outcome).advice;
    let pools = || outcome.clusters.iter().flat_map(|cluster| &cluster.pools);
    let held = pools().flat_map(|pool| &pool.places).filter_map(|place| {
        let (vm, (member, _)) = place.vm.as_ref().zip(place.machine.as_ref())?;
        let is_homeless = matches!(vm.state, VmState::Unschedulable(_));
        let homeless =
            is_homeless.then(|| Reason::VMUnschedulable.because("no host can take the VM after its restart"));
        let finding = advice.get(&vm.id.owner).and_then(|advice| advice.evacuation.clone()).or(homeless)?;
        let disks = if finding.reason == Reason::DisksWouldBeLost { vm.own_disks.clone() } else { Vec::new() };
        Some((key_of(&*member.machine), Blockage { disks, ..Blockage::new(member, finding) }))
    });
    let unplaced = pools().flat_map(|pool| &pool.waiting);
    let unplaced = unplaced.map(|(member, finding)| (key_of(&*member.machine), Blockage::new(member, finding.clone())));
    let mut all: Vec<_> = held.chain(unplaced).collect();
    all.sort_by_key(|(_, blockage)| blockage.finding.reason == Reason::WaitingForPool);
    all
}
