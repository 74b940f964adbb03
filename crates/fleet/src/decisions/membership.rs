//! Which VMs a cluster's group should list, on a backend that starts workers through one.

use std::collections::BTreeSet;

use berth_api::PoolKind;
use berth_model::VmState;

use super::outcome::ClusterOutcome;
use crate::records::decision::Decision;

/// The names of VMs that exist and will stay.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Membership {
    /// To be listed now.
    pub members: BTreeSet<String>,
    /// To be listed in one step, so that the platform chooses their zones together.
    pub batch: BTreeSet<String>,
    /// Whether every machine that the batch's pools want has its VM.
    pub is_batch_whole: bool,
}

impl ClusterOutcome {
    /// `None` on a backend with no groups.
    pub fn membership(&self) -> Option<Membership> {
        let tenant = Some(&self.tenant).filter(|tenant| tenant.backend().platform.abilities().has_groups)?;
        let mut membership = Membership { is_batch_whole: true, ..Membership::default() };
        for pool in self.pools.iter().filter(|pool| pool.kind != PoolKind::ControlPlane) {
            let placed = pool.places.iter().filter_map(|place| {
                let (member, decision) = place.machine.as_ref()?;
                let vm = place.vm.as_ref().filter(|vm| member.has_run() || !decision.supersedes(vm))?;
                (!member.is_deleting && vm.state != VmState::Deleting).then(|| vm.id.name.clone())
            });
            // One that has no better place keeps its turn in the zone that refused it.
            let waiting = pool.waiting.iter().filter(|(member, _)| !member.is_deleting).filter_map(|(member, _)| {
                let decision = Decision::of(&member.machine)?;
                let vm = tenant.site(&decision.site).ok()?.vm(&member.machine, &decision.vm)?;
                (!vm.awaits_group).then_some(vm.id.name)
            });
            let names: Vec<_> = placed.chain(waiting).collect();
            membership.is_batch_whole &= !pool.is_gathering || names.len() >= pool.replicas as usize;
            if pool.is_gathering { &mut membership.batch } else { &mut membership.members }.extend(names);
        }
        Some(membership)
    }
}
