//! Planning where some machines outrank others, or the Pods on the hosts.
//!
//! Ranks matter only when a machine finds no room. Then they are served from the highest down, as the scheduler does, and
//! each takes the room of lower Pods only for the machines that get no other.

use std::collections::BTreeSet;

use super::remainder::{extend, plan_fully, remainder};
use crate::{
    headroom::Headroom,
    host::Priority,
    input::{Batch, Input},
    output::{BatchPlan, Plan, PoolPlan},
    refusal::Refusal,
    solver::steps::Budget,
};

/// Whether `plan` leaves a machine without room although it outranks something.
pub(super) fn ranks_matter(input: &Input, plan: &Plan) -> bool {
    let batches = input.pools.iter().filter_map(|pool| Some(pool.batches.iter().zip(&plan.pool(&pool.id)?.batches)));
    // A supply may be spent only in the zones that have free room.
    let could_gain = |refusal: &Refusal| refusal.is_for_lack_of_room() || matches!(refusal, Refusal::Spent(_));
    let lacks_room = |planned: &BatchPlan| planned.refusal.as_ref().is_some_and(could_gain);
    let short = batches.flatten().filter(|(_, planned)| lacks_room(planned));
    let Some(highest) = short.map(|(batch, _)| batch.shape.priority).max() else { return false };
    ranks(input).iter().any(|rank| rank.value < highest.value)
        || input.hosts.iter().flatten().any(|host| host.preemptible(highest).next().is_some())
}

fn ranks(input: &Input) -> BTreeSet<Priority> {
    let wanting = input.pools.iter().flat_map(|pool| &pool.batches).filter(|batch| batch.count > 0);
    wanting.map(|batch| batch.shape.priority).collect()
}

/// `unranked` is the plan that took no notice of ranks. It still has the say on pools that want no machines.
pub(super) fn plan_by_rank(input: &Input, unranked: &Plan, budget: Budget) -> Plan {
    let unplaced = |planned: &PoolPlan| {
        let was_asked = planned.batches.iter().any(|batch| !batch.slots.is_empty() || batch.refusal.is_some());
        let fixed = || input.pools.iter().find(|pool| pool.id == planned.id)?.zoning.earlier().map(Into::into);
        PoolPlan {
            id: planned.id.clone(),
            zone: if was_asked { fixed() } else { planned.zone.clone() },
            batches: vec![BatchPlan::default(); planned.batches.len()],
        }
    };
    let mut plan = Plan { pools: unranked.pools.iter().map(unplaced).collect() };
    for rank in ranks(input).into_iter().rev() {
        let mut own = remainder(input, &plan);
        let others =
            own.pools.iter_mut().flat_map(|pool| &mut pool.batches).filter(|batch| batch.shape.priority != rank);
        others.for_each(|batch| batch.count = 0);
        extend(input, &mut plan, plan_rank(&own, rank, budget));
    }
    plan
}

fn plan_rank(input: &Input, rank: Priority, budget: Budget) -> Plan {
    let mut gentle = plan_fully(&with_preemption_off(input.clone()), budget);
    if !ranks_matter(input, &gentle) {
        return gentle;
    }
    let rest = remainder(input, &gentle);
    extend(input, &mut gentle, plan_by_force(&rest, rank, budget));
    if gentle.pools.iter().flat_map(|pool| &pool.batches).all(|batch| batch.refusal.is_none()) {
        return gentle;
    }
    // The free room may have led a pool into a zone where even preemption leaves too little.
    let forceful = plan_by_force(input, rank, budget);
    if forceful.machines() > gentle.machines() { forceful } else { gentle }
}

fn with_preemption_off(mut input: Input) -> Input {
    input.hosts.iter_mut().flatten().for_each(|host| host.used_by_priority.clear());
    input
}

/// Plans as if the Pods below `rank` were gone, and notes where they must go.
fn plan_by_force(input: &Input, rank: Priority, budget: Budget) -> Plan {
    let mut cleared = input.clone();
    for host in cleared.hosts.iter_mut().flatten() {
        host.used = host.used.iter().map(|(resource, _)| (resource, host.held_against(rank, resource))).collect();
    }
    let mut plan = plan_fully(&with_preemption_off(cleared), budget);
    let Some(mut headroom) = Headroom::after(input, &Plan::default()) else { return plan };
    for planned in &mut plan.pools {
        let asked = input.pools.iter().filter(|pool| pool.id == planned.id).flat_map(|pool| &pool.batches);
        for (Batch { shape, .. }, planned) in asked.zip(&mut planned.batches) {
            for id in planned.slots.iter().filter_map(|slot| slot.host.as_ref()) {
                let Some((host, own)) = headroom.host(id).zip(shape.on(&id.site)) else { continue };
                planned.preempts_on.extend(headroom.must_preempt(host, shape).then(|| id.clone()));
                headroom.take(id, &own.request, &own.disks);
            }
        }
    }
    plan
}
