//! Whether a control plane keeps a majority.

use std::collections::BTreeMap;

use berth_api::{Finding, PoolKind, Reason};
use berth_placement::Headroom;

use crate::{
    decisions::outcome::PoolOutcome,
    planning::place::{Place, PlaceState},
};

/// A control plane's members. One that is wanted and absent counts against it, as it does while it is replaced.
pub(crate) struct Quorum<'a> {
    pub healthy: Vec<&'a Place>,
    members: usize,
}

impl<'a> Quorum<'a> {
    /// `None` unless the pool is a control plane.
    pub(crate) fn of(pool: &'a PoolOutcome, headroom: Option<&Headroom>) -> Option<Self> {
        if pool.kind != PoolKind::ControlPlane {
            return None;
        }
        let is_on_live_host = |place: &Place| {
            headroom
                .zip(place.host.as_ref().filter(|host| !host.site.is_unseen))
                .is_none_or(|(hosts, host)| hosts.host(host).is_some_and(|host| !host.down))
        };
        let is_healthy = |place: &&Place| {
            place.state == PlaceState::Running
                && place.machine.as_ref().is_some_and(|(member, _)| !member.is_deleting && member.owner.is_available())
                && is_on_live_host(place)
        };
        let has_joined = |place: &&Place| place.machine.as_ref().is_some_and(|(member, _)| member.has_run());
        let members = pool.places.iter().filter(has_joined).count().max(pool.replicas as usize);
        Some(Self { healthy: pool.places.iter().filter(is_healthy).collect(), members })
    }

    /// How many more machines it could do without.
    pub(crate) fn slack(&self) -> usize {
        self.healthy.len().saturating_sub(self.members / 2 + 1)
    }

    /// Why the control plane could not do without these machines.
    pub(crate) fn without(&self, is_lost: impl Fn(&'a Place) -> bool) -> Option<String> {
        let left = self.healthy.iter().filter(|place| !is_lost(place)).count();
        let needed = self.members / 2 + 1;
        (left < needed).then(|| {
            format!("{left} of {} control-plane machines would be healthy, and quorum needs {needed}", self.members)
        })
    }

    /// Why it would not survive the loss of the host, zone or site that holds most of it. `name` says what one is called.
    pub(crate) fn exposure<D: Ord + Copy>(
        &self,
        noun: &str,
        domain: impl Fn(&'a Place) -> Option<D>,
        name: impl Fn(D) -> &'a str,
    ) -> Option<Finding> {
        let mut counts: BTreeMap<D, usize> = BTreeMap::new();
        self.healthy.iter().filter_map(|place| domain(place)).for_each(|one| *counts.entry(one).or_default() += 1);
        let fullest = counts.into_iter().rev().max_by_key(|(_, count)| *count).map(|(one, _)| one);
        let why = self.without(|place| fullest.is_some() && domain(place) == fullest)?;
        let lost = fullest
            .map(name)
            .filter(|name| !name.is_empty())
            .map_or(format!("a {noun}"), |name| format!("{noun} {name}"));
        Some(Reason::QuorumAtRisk.because(format!("without {lost}, {why}")))
    }
}
