//! Looks for a host that would still take a machine which a plan leaves out, by trying each.

use std::collections::BTreeMap;

use berth_placement::{
    Batch, Host, HostId, Input, Plan, Pool, PoolId, PoolPlan, Refusal, Resources, Slot, Zoning, admits,
};

/// One such host for each batch that has one. `is_sound` judges the plan with that machine added.
pub(crate) fn places(input: &Input, plan: &Plan, is_sound: &dyn Fn(&Plan) -> bool) -> Vec<(PoolId, HostId)> {
    let mut planned_room: BTreeMap<HostId, Resources> = BTreeMap::new();
    for (_, reserved) in plan.reservations(input) {
        planned_room.entry(reserved.host).or_default().add_all(&reserved.request);
    }
    let has_room = |batch: &Batch, host: &Host| {
        let planned = |resource| planned_room.get(&host.id).map_or(0, |room| room.get(resource));
        batch.shape.request.iter().all(|(resource, needed)| {
            host.held_against(batch.shape.priority, resource) + planned(resource) + needed
                <= host.allocatable.get(resource)
        })
    };
    let mut found = Vec::new();
    for (at, planned) in plan.pools.iter().enumerate() {
        let Some(pool) = input.pools.iter().find(|pool| pool.id == planned.id) else { continue };
        for (index, batch) in pool.batches.iter().enumerate() {
            if planned.batches[index].refusal.as_ref().is_none_or(is_by_rule_between_pools)
                || awaits_related(input, plan, pool)
            {
                continue;
            }
            let takes_it = |host: &&Host| {
                has_room(batch, host)
                    && keeps_zones_even(input, pool, planned, batch, host)
                    && with_one_more(plan, pool, (at, index), host).is_some_and(|trial| is_sound(&trial))
            };
            found.extend(input.hosts.iter().flatten().find(takes_it).map(|host| (pool.id.clone(), host.id.clone())));
        }
    }
    found
}

/// A rule between pools that cannot hold anywhere keeps them all waiting, by design.
fn is_by_rule_between_pools(refusal: &Refusal) -> bool {
    match refusal {
        Refusal::BudgetExhausted(cause) => is_by_rule_between_pools(cause),
        other => matches!(other, Refusal::CannotJoin { .. } | Refusal::CannotAvoid { .. }),
    }
}

/// Related pools get their zones together, even those that are empty, so one that has none can keep the others waiting.
fn awaits_related(input: &Input, plan: &Plan, pool: &Pool) -> bool {
    let names = |one: &Pool, other: &Pool| one.same_zone_as.contains(&other.id) || one.apart_from.contains(&other.id);
    let related = input.pools.iter().filter(|other| names(pool, other) || names(other, pool));
    let may_move = matches!(pool.zoning, Zoning::Recorded(_));
    let is_unsettled = |planned: &PoolPlan| {
        (planned.zone.is_none() || (planned.id == pool.id && may_move)) && planned.zones_entered().is_empty()
            || planned.batches.iter().flat_map(|batch| &batch.refusal).any(is_by_rule_between_pools)
    };
    related.flat_map(|other| [other, pool]).filter_map(|one| plan.pool(&one.id)).any(is_unsettled)
}

fn with_one_more(plan: &Plan, pool: &Pool, (at, index): (usize, usize), host: &Host) -> Option<Plan> {
    let mut trial = plan.clone();
    let planned = &mut trial.pools[at];
    let zone = pool.zone_key.of(host).to_owned();
    if matches!(pool.zoning, Zoning::Open | Zoning::Recorded(_)) && planned.zones_entered().is_empty() {
        planned.zone = Some(zone.clone());
    }
    let batch = &mut planned.batches[index];
    batch.slots.push(Slot { zone, host: Some(host.id.clone()), ..Slot::default() });
    if batch.slots.len() == pool.batches.get(index)?.count as usize {
        batch.refusal = None;
    }
    Some(trial)
}

/// A hard spread over zones binds only the planner, since each VM is fenced to its own.
fn keeps_zones_even(input: &Input, pool: &Pool, planned: &PoolPlan, batch: &Batch, host: &Host) -> bool {
    let Some(spread) = pool.zone_spread(batch).filter(|_| pool.zoning == Zoning::Spread) else { return true };
    let members = pool.members.iter().filter(|member| member.revision == batch.revision).map(|member| &member.zone);
    let zones: Vec<_> =
        members.chain(planned.batches.iter().flat_map(|batch| &batch.slots).map(|slot| &slot.zone)).collect();
    let count = |host: &Host| zones.iter().filter(|zone| **zone == pool.zone_key.of(host)).count();
    let lowest = input.hosts.iter().flatten().filter(|other| admits(&batch.shape, other)).map(count).min();
    count(host) < lowest.unwrap_or(0) + spread.max_skew as usize
}
