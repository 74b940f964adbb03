//! Room that is held for machines that cannot start goes to those that can.

use std::collections::BTreeSet;

use berth_placement::{Input, Plan, plan};

use super::{
    batched::{BatchRequest, BatchedPool},
    region::Mode,
    request::PlanRequest,
};

pub(crate) struct Planned<'a> {
    /// As it was last put to the planner.
    pub request: PlanRequest<'a>,
    pub plan: Plan,
}

/// The last stage.
///
/// Pools are planned from their wanted replicas, so that one whose Machines come late still finds room. Only if that
/// leaves out a machine that could start now is the plan made again, with the pools that have none such last.
pub(crate) fn plan_fairly(mut request: PlanRequest) -> Planned {
    let input = &mut request.input;
    let pools = &request.pools;
    let startable: Vec<Vec<usize>> = pools.iter().map(|asked| startable(asked, request.mode)).collect();
    let is_idle = |at: usize| startable[at].iter().all(|count| *count == 0);
    for (at, (pool, asked)) in input.pools.iter_mut().zip(pools).enumerate() {
        let is_paused = asked.state.tenant.cluster.spec.paused || asked.state.spec.is_paused;
        pool.yields = asked.state.spec.cut_to.is_some() || (is_paused && is_idle(at));
    }
    let left_out = |input: &Input, plan: &Plan| -> usize {
        let planned = input.pools.iter().filter_map(|pool| plan.pool(&pool.id));
        let batches = planned.zip(&startable).flat_map(|(planned, wanted)| planned.batches.iter().zip(wanted));
        batches.map(|(batch, wanted)| wanted.saturating_sub(batch.slots.len())).sum()
    };
    let first = plan(input);
    if left_out(input, &first) == 0 {
        return Planned { request, plan: first };
    }

    let mut fairer = input.clone();
    let mut has_changed = false;
    for (at, pool) in fairer.pools.iter_mut().enumerate() {
        // A control plane's Machines come one at a time, and its own workers must not crowd the later ones out.
        let is_its_workers =
            |other: usize| input.pools[other].id.cluster_key() == input.pools[at].id.cluster_key() && !is_idle(other);
        let is_needed = pool.control_plane && (0..pools.len()).any(is_its_workers);
        let holds_room =
            || first.pool(&pool.id).iter().flat_map(|pool| &pool.batches).any(|batch| !batch.slots.is_empty());
        if is_idle(at) && !is_needed && !pool.yields {
            has_changed |= holds_room();
            pool.yields = true;
        }
    }
    let stalled = pools.iter().flat_map(|asked| &asked.state.placed).filter(|placed| placed.is_stalled);
    let stalled: BTreeSet<_> = stalled.map(|placed| &placed.place.id).collect();
    fairer.reservations.retain(|reserved| !stalled.contains(&reserved.machine));
    has_changed |= fairer.reservations.len() < input.reservations.len();
    if has_changed {
        let second = plan(&fairer);
        if left_out(&fairer, &second) < left_out(input, &first) {
            return Planned { request: PlanRequest { input: fairer, ..request }, plan: second };
        }
    }
    Planned { request, plan: first }
}

/// For each of the planner's batches, how many of its machines could start now.
fn startable(pool: &BatchedPool, mode: Mode) -> Vec<usize> {
    let count = |batch: &BatchRequest| {
        let ready = batch.members.iter().filter(|(member, _)| mode.starts(pool.state.tenant, member));
        ready.count().min(batch.allowed() as usize)
    };
    pool.asked_batches().map(|(_, batch, _)| count(batch)).collect()
}
