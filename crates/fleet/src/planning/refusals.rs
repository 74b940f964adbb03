//! The zones that have refused a pool.

use std::collections::{BTreeMap, BTreeSet};

use berth_api::Reason;
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};

use super::{place::Placed, policy::Policy, pool::PoolState, sorted::SortedPool};
use crate::pools::{member::Member, trouble::of_machine};

/// Stored in the pool's record.
#[derive(Debug, Default)]
pub(crate) struct Refusals {
    pub zones: BTreeSet<String>,
    /// When the wait to try them again began.
    pub since: Option<Time>,
}

impl Refusals {
    /// The record, brought up to date. A zone is given up once it refuses every VM that the pool has there, as long as
    /// another is left to try.
    pub(crate) fn of(
        SortedPool { state: pool, unplaced }: &SortedPool,
        offered: &BTreeSet<String>,
        policy: &Policy,
    ) -> Self {
        let in_use: BTreeSet<_> =
            pool.placed.iter().filter(|placed| has_a_future(pool, placed)).map(|placed| &placed.place.zone).collect();
        let runs_whole = pool.spec.future == 0 && unplaced.is_empty() && pool.placed.iter().all(Placed::has_run);
        let recorded = if runs_whole { None } else { pool.recorded };
        let kept = recorded.iter().flat_map(|record| &record.refused_zones).filter(|zone| !in_use.contains(zone));
        let kept =
            Self { zones: kept.cloned().collect(), since: recorded.and_then(|record| record.refused_at.clone()) };

        let may_move = policy.chooses_zones && may_move(pool) && (pool.is_spread() || in_use.is_empty());
        let refusing = refusing_zones(pool).filter(|zone| may_move && !in_use.contains(zone));
        let refusing: Vec<_> = refusing.collect();
        let with_refusing = |mut zones: BTreeSet<String>| {
            for &zone in &refusing {
                if offered.iter().any(|other| other != zone && !zones.contains(other)) {
                    zones.insert(zone.clone());
                }
            }
            zones
        };

        let mut zones = with_refusing(kept.zones.clone());
        let has_grown = zones != kept.zones;
        let is_due = kept.retry_at(policy).zip(policy.now).is_some_and(|(retry_at, now)| retry_at <= now);
        // A pool that is between two zones, or between two sets of Machines, has yet to hear from the next zone.
        let is_stuck = pool.placed.iter().any(|placed| placed.is_refused && !placed.is_provisional())
            || unplaced.iter().any(|(member, _)| has_no_zone_left(member));
        if is_due && is_stuck && !has_grown && !pool.placed.iter().any(is_being_tried) {
            zones = with_refusing(BTreeSet::new());
        }
        if zones.is_empty() || offered.is_subset(&zones) {
            return Self::default();
        }
        let starts_anew = has_grown || is_due || kept.since.is_none();
        // It is stored in whole seconds.
        let now = policy.now.and_then(|now| Timestamp::from_second(now.as_second()).ok()).map(Time);
        Self { zones, since: if starts_anew { now.or(kept.since) } else { kept.since } }
    }

    pub(crate) fn retry_at(&self, policy: &Policy) -> Option<Timestamp> {
        self.since.as_ref()?.0.checked_add(policy.zone_retry_interval).ok()
    }
}

/// Whether the machine runs in its zone, or may well come to. A refusal of an older template says nothing of the new.
fn has_a_future(pool: &PoolState, placed: &Placed) -> bool {
    let is_refused = placed.is_refused && placed.place.revision == pool.spec.revision;
    placed.has_run() || (placed.anchor().is_some() && !placed.place.is_leaving() && !is_refused)
}

fn has_no_zone_left(member: &Member) -> bool {
    use Reason::*;
    let of_rules =
        [DisksOutOfReach, NoEligibleHost, NoHostOfArchitecture, SpreadUnsatisfiable, UnknownZone, ZoneConflict];
    let of_room = [
        AddressPoolExhausted,
        HostLimitReached,
        InsufficientCapacity,
        InsufficientStorage,
        NeverFits,
        NoFreeVolume,
        QuotaExceeded,
    ];
    of_machine(member, None)
        .is_some_and(|finding| of_rules.contains(&finding.reason) || of_room.contains(&finding.reason))
}

pub(super) fn may_move(pool: &PoolState) -> bool {
    let renderer = &pool.tenant.backend().renderer;
    let names_a_claim = pool.spec.template.as_ref().is_ok_and(|spec| renderer.named_claim(spec).is_some());
    pool.spec.failure_domain.is_none() && !names_a_claim && pool.zone_in_use().is_none()
}

fn refusing_zones<'a>(pool: &'a PoolState) -> impl Iterator<Item = &'a String> {
    let mut refuses_all: BTreeMap<&String, bool> = BTreeMap::new();
    for placed in pool.placed.iter().filter(|placed| !placed.is_zoneless() && !placed.place.is_leaving()) {
        let is_asked_for = placed.place.machine.as_ref().is_some_and(|(member, _)| member.failure_domain.is_some());
        *refuses_all.entry(&placed.place.zone).or_insert(true) &= placed.is_refused && !is_asked_for;
    }
    refuses_all.into_iter().filter_map(|(zone, refuses_all)| refuses_all.then_some(zone))
}

/// Whether the platform has yet to say yes or no to the machine, or to remove its VM.
fn is_being_tried(placed: &Placed) -> bool {
    let has_begun = placed.place.vm.is_some() || !placed.is_provisional();
    has_begun && !placed.has_run() && !placed.is_refused
}
