//! Whether a pool has come through a wave.

use crate::{
    decisions::outcome::PoolOutcome, disruption::availability::Availability, planning::place::Place,
    pools::trouble::awaited_host,
};

impl PoolOutcome {
    /// Names a machine that has a place and does not serve. One for which there is no place is not waited for, and counts
    /// against the pool's budget in the next plan.
    pub fn why_not_whole(&self, excuses_stopped: bool) -> Option<String> {
        let availability = Availability::of(self);
        let is_stopped = |place: &Place| {
            let machine = place.machine.as_ref().zip(place.vm.as_ref());
            machine.is_some_and(|((member, _), vm)| awaited_host(&member.machine, vm).is_some())
        };
        let is_well = |place: &&Place| availability.is_up(place) || (excuses_stopped && is_stopped(place));
        let Some((member, _)) = &self.places.iter().find(|place| !is_well(place))?.machine else {
            return Some("one of its machines has yet to be made".into());
        };
        Some(match self.unready.iter().find(|(name, _)| *name == member.name) {
            Some((name, finding)) => format!("machine {name}: {}", finding.message),
            None if member.is_deleting => format!("machine {} is being deleted", member.name),
            None => format!("machine {} has no healthy Node", member.name),
        })
    }
}
