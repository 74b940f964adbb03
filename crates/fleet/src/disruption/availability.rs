//! How many of a pool's machines are down, and whether a drain may take another.

use berth_api::{Finding, Reason, Record, keys};

use crate::{
    decisions::outcome::PoolOutcome,
    planning::place::{Place, PlaceState},
    records::evacuation::Evacuation,
};

pub(crate) struct Availability<'a> {
    pool: &'a PoolOutcome,
    /// The ids of the machines that a drain is restarting, replacing or stopping.
    going_down: Vec<&'a str>,
}

impl<'a> Availability<'a> {
    pub(crate) fn of(pool: &'a PoolOutcome) -> Self {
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

    /// Unhealthy machines do not hold up another that is unhealthy, or two of them would block each other for ever.
    fn is_up_beside(&self, own: &[&Place], place: &Place) -> bool {
        let is_tolerated = is_healthy(place) || (!own.is_empty() && own.iter().all(|own| !is_healthy(own)));
        own.iter().any(|own| own.id == place.id) || (has_joined(place) && !self.is_going_down(place) && is_tolerated)
    }

    pub(crate) fn is_up(&self, place: &Place) -> bool {
        self.is_up_beside(&[], place)
    }

    /// How many machines but `own` are down. One that is wanted and absent is, whatever the cause.
    pub(crate) fn down(&self, own: &[&Place]) -> usize {
        let up = self.pool.places.iter().filter(|place| self.is_up_beside(own, place)).count();
        (self.pool.replicas as usize).saturating_sub(up).max(self.going_down.len())
    }

    /// Why `own`, which are to go down together, must wait their turn.
    pub(crate) fn obstacle(&self, own: &[&Place], max_unavailable: u32) -> Option<Finding> {
        let is_up = |place: &Place| self.is_up_beside(own, place);
        let name = &self.pool.id.name;
        let replicas = self.pool.replicas;
        let down = self.down(own);
        if down + own.len() <= max_unavailable as usize {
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
        && place.machine.as_ref().is_some_and(|(member, _)| !member.is_deleting && member.owner.has_joined())
}

fn is_healthy(place: &Place) -> bool {
    place.machine.as_ref().is_some_and(|(member, _)| member.owner.is_healthy())
}
