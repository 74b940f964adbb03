//! Planning on from a plan: the machines that it leaves out, in the room that it leaves.

use std::collections::{BTreeMap, BTreeSet};

use super::round::{self, Round};
use crate::{
    input::{Input, Pool, Zoning},
    output::{Plan, Steering},
    refusal::Refusal,
    settled::Settled,
    solver::steps::Budget,
};

/// Plans until no machine that is left out fits anywhere.
pub(super) fn plan_fully(input: &Input, budget: Budget) -> Plan {
    let Round { mut plan, mut has_rivalry } = round::plan(input, budget);
    has_rivalry |= input.pools.iter().any(|pool| is_stranded(pool, &plan));
    while has_rivalry {
        let mut rest = remainder(input, &plan);
        for (asked, left) in input.pools.iter().zip(&mut rest.pools) {
            if is_stranded(asked, &plan) {
                left.zoning = Zoning::Open;
            }
        }
        let next = round::plan(&rest, Budget { steps: budget.steps / 8 });
        if next.plan.machines() == 0 {
            break;
        }
        extend(input, &mut plan, next.plan);
        has_rivalry = next.has_rivalry;
    }
    plan
}

/// It has no machine in the zone that it was given earlier, which a search that ran out of steps may never have questioned.
fn is_stranded(pool: &Pool, plan: &Plan) -> bool {
    let has_no_slot = || plan.pool(&pool.id).is_some_and(|planned| planned.zones_entered().is_empty());
    matches!(pool.zoning, Zoning::Recorded(_)) && pool.wanted() > 0 && has_no_slot()
}

/// The input as it stands once `plan` is carried out. Its pools keep their positions.
pub(super) fn remainder(input: &Input, plan: &Plan) -> Input {
    let planned = plan.reservations(input).map(|(_, reserved)| reserved);
    Input {
        pools: Settled::new(input, plan).pools,
        reservations: input.reservations.iter().cloned().chain(planned).collect(),
        allowances: plan.allowances_left(input),
        ..input.clone()
    }
}

/// Adds a plan of some of the [`remainder`].
pub(super) fn extend(input: &Input, plan: &mut Plan, more: Plan) {
    let slots = more.pools.iter().flat_map(|pool| &pool.batches).flat_map(|batch| &batch.slots);
    let entered: BTreeSet<_> = slots.filter_map(|slot| slot.host.clone()).collect();
    for (pool, more) in plan.pools.iter_mut().zip(more.pools) {
        if !more.zones_entered().is_empty() {
            pool.zone = more.zone;
        }
        let was_asked = more.batches.into_iter().map(|more| (!more.slots.is_empty() || more.refusal.is_some(), more));
        for (batch, (_, more)) in pool.batches.iter_mut().zip(was_asked).filter(|(_, (was_asked, _))| *was_asked) {
            let was_cut_short = matches!(batch.refusal, Some(Refusal::BudgetExhausted(_)));
            batch.refusal = more.refusal.map(|refusal| match refusal {
                Refusal::BudgetExhausted(_) | Refusal::Spent(_) => refusal,
                _ if was_cut_short => Refusal::BudgetExhausted(refusal.into()),
                _ => refusal,
            });
            batch.max_per_host = more.max_per_host;
            batch.slots.extend(more.slots);
            batch.preempts_on.extend(more.preempts_on);
        }
    }

    // A machine that was left to the scheduler could now take the room of one that has been added to its zone.
    let hosts: Vec<_> = input.hosts.iter().flatten().filter(|host| entered.contains(&host.id)).collect();
    let asked: BTreeMap<_, _> = input.pools.iter().map(|pool| (&pool.id, pool)).collect();
    let mut zones_by_key = BTreeMap::new();
    for planned in &mut plan.pools {
        let pool = asked[&planned.id];
        let zones: &BTreeSet<_> = zones_by_key
            .entry(&pool.zone_key)
            .or_insert_with(|| hosts.iter().map(|host| pool.zone_key.of(host)).collect());
        for (batch, planned) in pool.batches.iter().zip(&mut planned.batches) {
            let free = planned.slots.iter_mut().filter(|slot| slot.steering == Steering::Free && slot.host.is_some());
            free.filter(|slot| zones.contains(slot.zone.as_str()))
                .for_each(|slot| slot.steering = round::steering(input, batch));
        }
    }
}
