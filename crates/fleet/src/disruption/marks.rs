//! Keeps a Spread pool even when it shrinks. Cluster API ignores zones there, but removes marked Machines first.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use berth_api::keys;
use kube::ResourceExt;

use crate::{
    decisions::outcome::{Outcome, PoolOutcome},
    pools::member::Member,
};

/// Whether the Machine has a mark, and if so whether it is Berth's.
pub(crate) fn mark(member: &Member) -> Option<bool> {
    member.owner.annotations().get(keys::capi::DELETE_MACHINE).map(|value| value == keys::OWN_MARK)
}

/// Each Machine whose mark for a scale-down must change, and whether it is to have one.
pub fn marks(outcome: &Outcome) -> Vec<(Member, bool)> {
    let changes = outcome.pools().flat_map(|(_, pool)| changes(pool));
    changes.map(|(member, is_wanted)| (member.clone(), is_wanted)).collect()
}

/// No mark outlasts the excess that it was for.
fn changes(pool: &PoolOutcome) -> Vec<(&Member, bool)> {
    let placed = pool.places.iter().filter_map(|place| Some((&place.machine.as_ref()?.0, Some(place.zone.as_str()))));
    let members: Vec<_> = placed
        .chain(pool.waiting.iter().map(|(member, _)| (member, None)))
        .filter(|(member, _)| !member.is_deleting)
        .collect();
    let is_settled = members.iter().all(|(member, _)| member.revision == pool.spec.revision);
    // The autoscaler marks its own choice, and a second mark could win over it.
    let is_ours_to_steer = pool.is_spread && is_settled && !pool.spec.is_autoscaled;

    // A mark outranks ill health, so those that go anyway are counted first and only the rest are chosen.
    let goes_anyway = |member: &Member| mark(member) == Some(false) || member.owner.status.is_unhealthy;
    let mut by_zone: BTreeMap<&str, Candidates> = BTreeMap::new();
    for (member, zone) in members.iter().filter(|(member, _)| is_ours_to_steer && !goes_anyway(member)) {
        if let Some(zone) = zone {
            by_zone.entry(zone).or_default().add(member);
        }
    }
    let mut chosen = BTreeSet::new();
    for _ in pool.replicas as usize..by_zone.values().map(|zone| zone.count).sum() {
        let fullest = by_zone.values_mut().max_by_key(|zone| (zone.count, zone.marked > 0));
        chosen.extend(fullest.and_then(Candidates::take_one));
    }
    let wanted = members.into_iter().map(|(member, _)| (member, chosen.contains(member.name.as_str())));
    wanted.filter(|(member, is_wanted)| *is_wanted != (mark(member) == Some(true))).collect()
}

/// The machines of one zone that could be marked.
#[derive(Default)]
struct Candidates<'a> {
    /// Each machine is given as whether it has a mark, and its name. The last of a host's is the one to go first.
    by_host: BTreeMap<Option<&'a str>, BTreeSet<(bool, Reverse<&'a str>)>>,
    count: usize,
    marked: usize,
}

impl<'a> Candidates<'a> {
    fn add(&mut self, member: &'a Member) {
        let host = member.machine.status.as_ref().and_then(|status| status.host.as_deref());
        let has_mark = mark(member).is_some();
        self.by_host.entry(host).or_default().insert((has_mark, Reverse(&member.name)));
        self.count += 1;
        self.marked += usize::from(has_mark);
    }

    /// One that has a mark already, else one on the most crowded host.
    fn take_one(&mut self) -> Option<&'a str> {
        let host = self
            .by_host
            .values_mut()
            .max_by_key(|there| there.last().map(|&(has_mark, name)| (has_mark, there.len(), name)))?;
        let (had_mark, Reverse(name)) = host.pop_last()?;
        self.count -= 1;
        self.marked -= usize::from(had_mark);
        Some(name)
    }
}
