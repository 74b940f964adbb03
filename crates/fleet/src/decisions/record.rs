//! What a pool's record in its group must be.

use berth_api::PoolDecision;

use super::answer::Answer;
use crate::planning::{batched::BatchedPool, place::Place, pool::PoolState};

/// `None` while nothing is decided. `cpu_model` is that of the pool's template.
pub(super) fn record(
    pool: &BatchedPool,
    answer: &Answer,
    places: &[Place],
    cpu_model: Option<String>,
) -> Option<PoolDecision> {
    let BatchedPool { state, zones, batches, successors, .. } = pool;
    let architecture = batches.first().map(|batch| batch.architecture);
    let PoolState { spec, recorded, .. } = state;
    let zone = match zones.leaving.is_empty() {
        true => answer.plan.zone.clone().filter(|zone| !zone.is_empty()),
        false => recorded.and_then(|recorded| recorded.zone.clone()),
    };
    let has_run_there = |place: &Place| {
        Some(&place.zone) == zone.as_ref() && place.machine.as_ref().is_some_and(|(member, _)| member.has_run())
    };
    let is_in_use = zone.is_some() && (state.zone_in_use() == zone.as_deref() || places.iter().any(has_run_there));
    let has_places = !places.is_empty();
    // A pool that fits nowhere yet must not be held to a guess at its architecture.
    let knows_architecture = has_places || (spec.replicas == 0 && answer.pool.zoning.fixed().is_none());
    let architecture = if knows_architecture { architecture } else { None };
    (answer.plan.zone.is_some() || has_places || recorded.is_some()).then(|| PoolDecision {
        kind: spec.kind,
        name: spec.name.clone(),
        zone,
        is_in_use,
        architecture: architecture.or(recorded.and_then(|recorded| recorded.architecture)),
        cpu_model: if has_places { cpu_model } else { None },
        refused_zones: zones.refusals.zones.iter().cloned().collect(),
        refused_at: zones.refusals.since.clone(),
        successors: successors.clone(),
        unknown: recorded.map(|record| record.unknown.clone()).unwrap_or_default(),
    })
}
