//! Finding zones on a backend that shows no hosts. Only the platform knows whether a pool fits, so Berth either
//! tries one zone after another, or hands it the first pools as one batch.

use std::collections::{BTreeMap, BTreeSet};

use berth_api::{PoolKind, Reason, ZonePolicy};

use crate::demand::{Demand, Seated};

/// A pool's part in the batch whose zones the platform chooses.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Batch {
    /// None, or none any more.
    #[default]
    Outside,
    /// Its VMs are made with no zone, and kept out of the group until the batch is whole.
    Gathering,
    /// The platform has the batch. More machines must wait for the answer, or they could land elsewhere.
    Submitted,
}

/// Reviews the pools of one Cluster.
pub(crate) fn review(demands: &mut [Demand]) {
    form_batch(demands);
    for demand in demands {
        note_refusals(demand);
        let (is_free, refused) = (demand.is_for_any_zone(), demand.refused_zones.clone());
        let is_obsolete = |seated: &mut Seated| match is_zoneless(seated) {
            true => !is_free && !seated.has_run() && (!is_listed(seated) || seated.is_refused),
            false => seated.is_refused && refused.contains(&seated.seat.zone),
        };
        let obsolete = demand.seated.extract_if(.., is_obsolete).filter_map(|seated| seated.seat.machine);
        demand
            .unseated
            .extend(obsolete.filter(|(member, _)| !member.is_deleting).map(|(member, decision)| (member, decision.vm)));
    }
}

/// Holds back the machines that must wait for the platform's answer.
pub(crate) fn hold(demand: &mut Demand) {
    let why = || Reason::WaitingForPlan.because("DRS is choosing the zones of the cluster's first pools");
    if demand.batch == Batch::Submitted {
        demand.cohorts.iter_mut().for_each(|cohort| cohort.cap = Some((0, why())));
    }
}

fn is_zoneless(seated: &Seated) -> bool {
    seated.seat.zone.is_empty() && seated.seat.machine.as_ref().is_some_and(|(_, decision)| decision.is_for_any_zone)
}

fn is_listed(seated: &Seated) -> bool {
    seated.seat.vm.as_ref().is_some_and(|vm| !vm.awaits_group)
}

fn form_batch(demands: &mut [Demand]) {
    let placements =
        demands.iter().filter_map(|demand| Some((demand, demand.roster.template.as_ref().ok()?.placement.as_ref()?)));
    let mut bound = BTreeSet::new();
    for (demand, placement) in placements {
        let others = placement.same_zone_as.iter().chain(&placement.apart_from);
        bound.extend(others.flat_map(|other| [other.clone(), demand.roster.name.clone()]));
    }
    // A batch honours neither disks' zones nor hard rules between pools.
    let qualifies = |demand: &&mut Demand| {
        let roster = &demand.roster;
        let is_plain = roster.template.as_ref().is_ok_and(|spec| {
            spec.disks.is_empty()
                && spec.placement.as_ref().is_none_or(|placement| placement.zone_policy != Some(ZonePolicy::Spread))
        });
        is_plain
            && demand.chooses_zones
            && demand.tenant.berth_cluster.spec.leaves_first_zones_to_platform()
            && roster.kind != PoolKind::ControlPlane
            && roster.failure_domain.is_none()
            && roster.alias.iter().chain([&roster.name]).all(|name| !bound.contains(name))
    };
    let is_settled = |demand: &&mut Demand| {
        demand.recorded.is_some_and(|record| record.zone.is_some())
            || demand.seated.iter().any(|seated| !is_zoneless(seated) || seated.is_refused || seated.has_run())
    };
    let (settled, open): (Vec<_>, Vec<_>) = demands.iter_mut().filter(qualifies).partition(is_settled);
    let stage = match open.iter().flat_map(|demand| &demand.seated).any(is_listed) {
        true => Batch::Submitted,
        false if settled.is_empty() => Batch::Gathering,
        false => Batch::Outside,
    };
    open.into_iter().for_each(|demand| demand.batch = stage);
}

/// A zone is given up once every VM that the pool has there is refused, as long as another is left to try.
fn note_refusals(demand: &mut Demand) {
    let mut is_refused: BTreeMap<&String, bool> = BTreeMap::new();
    let mut in_use = BTreeSet::new();
    for seated in demand.seated.iter().filter(|seated| !is_zoneless(seated)) {
        let is_asked_for = seated.seat.machine.as_ref().is_some_and(|(member, _)| member.failure_domain.is_some());
        *is_refused.entry(&seated.seat.zone).or_insert(true) &= seated.is_refused && !is_asked_for;
        in_use.extend(seated.has_run().then_some(&seated.seat.zone));
    }
    let runs_whole =
        demand.roster.future == 0 && demand.unseated.is_empty() && demand.seated.iter().all(Seated::has_run);
    let recorded = demand.recorded.iter().filter(|_| !runs_whole).flat_map(|record| &record.refused_zones);
    let mut refused: BTreeSet<_> = recorded.filter(|zone| !in_use.contains(zone)).cloned().collect();

    let is_spread = demand.roster.template.as_ref().is_ok_and(|spec| {
        spec.placement.as_ref().is_some_and(|placement| placement.zone_policy == Some(ZonePolicy::Spread))
    });
    let may_move = demand.chooses_zones && demand.roster.failure_domain.is_none() && (is_spread || in_use.is_empty());
    let offered = demand.offered.clone().unwrap_or_default();
    for (zone, _) in is_refused.into_iter().filter(|(_, is_refused)| *is_refused && may_move) {
        if offered.iter().any(|other| other != zone && !refused.contains(other)) {
            refused.insert(zone.clone());
        }
    }
    if offered.is_subset(&refused) {
        refused.clear();
    }
    demand.offered.iter_mut().for_each(|offered| offered.retain(|zone| !refused.contains(zone)));
    demand.refused_zones = refused;
}
