//! Machines that have not started may go to other hosts than those planned, and so leave room for more.

use std::collections::BTreeMap;

use crate::{
    input::{Batch, Input, Pool, Shape, Zoning},
    output::Plan,
    plan::plan_within,
    refusal::Refusal,
    settled::Settled,
    solver::steps::Budget,
};

/// Beyond this many pools times hosts and machines, the plan is taken as it is.
const MAX_SIZE: usize = 20_000;
const BUDGET: Budget = Budget { steps: 400_000 };

/// The most that the pool at `at` can grow by, when `known` fit already. No other machine changes zone. If it is more,
/// the next machine's refusal may come with it.
pub(super) fn raise(input: &Input, plan: &Plan, settled: &Settled, at: usize, known: u32) -> (u32, Option<Refusal>) {
    let planned = plan.machines();
    let size = input.pools.len() * (planned + known as usize + input.hosts.as_ref().map_or(0, Vec::len));
    if planned == 0 || size > MAX_SIZE || input.pools[at].control_plane {
        return (known, None);
    }
    let pools =
        input.pools.iter().enumerate().map(|(other, pool)| as_planned(pool, plan, settled.pool(other), other == at));
    let mut grown = Input { pools: pools.collect(), ..input.clone() };
    let id = &input.pools[at].id;
    let count = grown.pools[at].batches[0].count;
    let mut fits = known;
    let mut too_many = u32::MAX;
    let mut stride = 1;
    let mut refusal = None;
    while fits + 1 < too_many {
        let more = fits + stride.min((too_many - fits) / 2);
        grown.pools[at].batches[0].count = count + more;
        let answer = plan_within(&grown, BUDGET);
        if answer.pools.iter().flat_map(|pool| &pool.batches).all(|batch| batch.refusal.is_none()) {
            (fits, stride) = (more, stride * 2);
        } else {
            (too_many, refusal) = (more, answer.pool(id).and_then(|pool| pool.batches[0].refusal.clone()));
        }
    }
    let is_news = |refusal: &Refusal| fits > known && !matches!(refusal, Refusal::BudgetExhausted(_));
    (fits, refusal.filter(is_news))
}

/// Asks for just the machines that have a place, each in its planned zone unless the pool is the one that grows.
fn as_planned(pool: &Pool, plan: &Plan, settled: &Pool, grows: bool) -> Pool {
    let mut batches = Vec::new();
    for (batch, planned) in pool.batches.iter().zip(plan.pool(&pool.id).iter().flat_map(|pool| &pool.batches)) {
        if grows || pool.zoning != Zoning::Spread {
            batches.push(Batch { count: planned.slots.len() as u32, ..batch.clone() });
            continue;
        }
        let mut by_zone: BTreeMap<&str, u32> = BTreeMap::new();
        planned.slots.iter().for_each(|slot| *by_zone.entry(&slot.zone).or_default() += 1);
        let shape = Shape { max_per_host: planned.max_per_host, ..batch.shape.clone() };
        let held = |(zone, count): (&str, u32)| Batch {
            count,
            zone: Some(zone.into()),
            shape: shape.clone(),
            ..batch.clone()
        };
        batches.extend(by_zone.into_iter().map(held));
    }
    Pool { batches, zoning: settled.zoning.clone(), ..pool.clone() }
}
