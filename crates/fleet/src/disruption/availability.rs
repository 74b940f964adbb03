//! How many of a pool's machines are down, and whether a drain may take another.

use berth_api::{Finding, Reason, Record, keys};

use crate::{
    decisions::outcome::PoolOutcome,
    planning::place::{Place, PlaceState},
    records::evacuation::Evacuation,
};

pub(super) struct Availability<'a> {
    pool: &'a PoolOutcome,
    /// The ids of the machines that a drain is restarting or replacing.
    going_down: Vec<&'a str>,
}

impl<'a> Availability<'a> {
    pub(super) fn of(pool: &'a PoolOutcome) -> Self {
        let is_going_down = |place: &&Place| {
            let stored = place.machine.as_ref().and_then(|(member, _)| Evacuation::of(&*member.machine));
            stored.is_some_and(|stored| stored.takes_it_down())
        };
        Self { pool, going_down: pool.places.iter().filter(is_going_down).map(|place| place.id.as_str()).collect() }
    }

    pub(super) fn is_going_down(&self, place: &Place) -> bool {
        self.going_down.contains(&place.id.as_str())
    }

    pub(super) fn going_down(&self) -> usize {
        self.going_down.len()
    }

    pub(super) fn take_down(&mut self, place: &'a Place) {
        self.going_down.push(&place.id);
    }

    pub(super) fn spare(&mut self, place: &Place) {
        self.going_down.retain(|id| *id != place.id);
    }

    /// Why `own` must wait its turn. A machine that is wanted and absent is down, whatever the cause.
    ///
    /// Unhealthy machines do not hold up another that is unhealthy, or two of them would block each other for ever.
    pub(super) fn obstacle(&self, own: &Place, max_unavailable: u32) -> Option<Finding> {
        let is_up = |place: &Place| {
            place.id == own.id
                || (has_joined(place) && !self.is_going_down(place) && (is_healthy(place) || !is_healthy(own)))
        };
        let name = &self.pool.id.name;
        let replicas = self.pool.replicas as usize;
        let up = self.pool.places.iter().filter(|place| is_up(place)).count();
        let down = replicas.saturating_sub(up).max(self.going_down.len());
        if down < max_unavailable as usize {
            return None;
        }
        let placed = self.pool.places.iter().filter(|place| !is_up(place)).filter_map(|place| place.machine.as_ref());
        let mut awaited = placed.map(|(member, _)| member).chain(self.pool.waiting.iter().map(|(member, _)| member));
        let example = awaited.next().map_or(String::new(), |member| format!(", such as {}", member.name));
        Some(Reason::WaitingForPool.because(format!(
            "pool {name} has {down} of {replicas} machines down{example}, and {} is {max_unavailable}",
            keys::DRAIN_MAX_UNAVAILABLE
        )))
    }
}

fn has_joined(place: &Place) -> bool {
    place.state == PlaceState::Running
        && place.machine.as_ref().is_some_and(|(member, _)| !member.is_deleting && member.owner.status.has_node)
}

fn is_healthy(place: &Place) -> bool {
    let status = place.machine.as_ref().map(|(member, _)| &member.owner.status);
    status.is_some_and(|status| !status.is_unhealthy && !status.is_unavailable)
}
