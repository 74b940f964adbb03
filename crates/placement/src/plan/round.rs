//! One search for the places of an input's machines, with a reason for each that it leaves out.

use std::{collections::BTreeMap, rc::Rc};

use super::rationing;
use crate::{
    Batch, HardSpread, Input, Member, Pool, ZoneKey, Zoning,
    diagnose::Aftermath,
    ledger::Ledger,
    output::{BatchPlan, Plan, PoolPlan, Slot, Steering},
    partition::Partition,
    solver::{self, Admission, Placed, Solution, steps::Budget},
    unseen,
    zones::Links,
};

pub(super) struct Round {
    pub plan: Plan,
    /// Some machine was left out for the sake of others, so the search may have passed over a place that it could have.
    pub has_rivalry: bool,
}

pub(super) fn plan(input: &Input, mut budget: Budget) -> Round {
    let mut pools: Vec<_> = input.pools.iter().collect();
    pools.sort_by_key(|pool| &pool.id);
    let stand_ins = if input.hosts.is_none() { Admission::stand_in_hosts(&pools) } else { unseen::stand_ins(&pools) };
    let mut ledger = Ledger::new(input, input.hosts.iter().flatten().chain(&stand_ins));
    let mut admission = Admission::new(&pools, &ledger, input);
    admission.caps = rationing::caps_alone(&pools, &ledger, &admission, &input.allowances);
    let links = Links::new(&pools);

    let mut has_rivalry = false;
    let (all, allowances) = loop {
        let before = (!admission.caps.is_empty()).then(|| ledger.clone());
        let all = solve_in_turn(&pools, &links, &mut ledger, &admission, budget);
        let Some(before) = before else { break (all, input.allowances.clone()) };
        if let Some(left) = rationing::share_out(&pools, &all, before.clone(), &input.allowances, &mut admission.caps) {
            break (all, left);
        }
        has_rivalry = true;
        ledger = before;
        // However many searches it takes, together they cost about twice the first.
        budget.steps /= 2;
    };
    has_rivalry |= all.batches.values().any(|placed| placed.is_crowded_out);

    let mut plans: Vec<_> = (0..pools.len()).map(|at| pool_plan(input, &pools, at, &all, &ledger)).collect();
    let aftermath = Aftermath {
        pools: &pools,
        plans: &plans.clone(),
        ledger: &ledger,
        allowances: &allowances,
        links: &links,
        solution: &all,
        admission: &admission,
    };
    for (at, plan) in plans.iter_mut().enumerate() {
        for (index, batch) in plan.batches.iter_mut().enumerate() {
            let is_short = batch.slots.len() < pools[at].batches[index].count as usize;
            batch.refusal = is_short.then(|| aftermath.refusal(at, index));
        }
    }
    Round { plan: Plan { pools: plans }, has_rivalry }
}

/// Leaves in `ledger` what is free afterwards.
fn solve_in_turn(
    pools: &[&Pool],
    links: &Links,
    ledger: &mut Ledger,
    admission: &Admission,
    budget: Budget,
) -> Solution {
    let mut all = Solution::default();
    for rivals in rivals(pools, admission, ledger.hosts.len()) {
        // Zones of different keys overlap, so those clusters are placed in turn, and all steered.
        let overlap = rivals.len() > 1;
        for chosen in rivals.values() {
            let mut solution = solver::solve(pools, chosen, links, ledger, admission, budget);
            for (&(pool, batch), placed) in &mut solution.batches {
                let row = ledger.row(&pools[pool].batches[batch].shape);
                // Another order of turns might have done better.
                placed.cut_short |= overlap && placed.is_crowded_out;
                for (host, tight) in &mut placed.hosts {
                    ledger.take(*host, &row);
                    *tight |= overlap;
                }
            }
            all.zones.append(&mut solution.zones);
            all.batches.append(&mut solution.batches);
        }
    }
    all
}

/// Sets of pools that bear on each other through a cluster or a host, each split by zone key.
fn rivals<'a>(pools: &[&'a Pool], admission: &Admission, hosts: usize) -> Vec<BTreeMap<&'a ZoneKey, Vec<usize>>> {
    let mut partition = Partition::new(pools.len());
    let mut first_on_host = vec![None; hosts];
    let mut first_with_rules: BTreeMap<*const bool, usize> = BTreeMap::new();
    for (at, pool) in pools.iter().enumerate() {
        if at > 0 && pools[at - 1].id.cluster_key() == pool.id.cluster_key() {
            partition.join(at - 1, at);
        }
        for (_, eligible) in admission.batches_of(at).filter(|_| pool.wanted() > 0 && !admission.hosts_are_unknown) {
            match first_with_rules.insert(Rc::as_ptr(eligible).cast(), at) {
                Some(earlier) => _ = partition.join(earlier, at),
                None => (first_on_host.iter_mut().zip(eligible.iter()).filter(|(_, eligible)| **eligible))
                    .for_each(|(first, _)| _ = partition.join(*first.get_or_insert(at), at)),
            }
        }
    }
    let mut sets: BTreeMap<usize, BTreeMap<&ZoneKey, Vec<usize>>> = BTreeMap::new();
    for (at, pool) in pools.iter().enumerate() {
        sets.entry(partition.root(at)).or_default().entry(&pool.zone_key).or_default().push(at);
    }
    sets.into_values().collect()
}

fn pool_plan(input: &Input, pools: &[&Pool], at: usize, all: &Solution, ledger: &Ledger) -> PoolPlan {
    let pool = pools[at];
    let batch_plan = |(index, batch): (usize, &Batch)| match all.batches.get(&(at, index)) {
        Some(placed) => BatchPlan {
            slots: slots(input, pool, batch, placed, ledger),
            max_per_host: placed.limit.or(batch.shape.max_per_host),
            ..BatchPlan::default()
        },
        None => BatchPlan::default(),
    };
    let batches: Vec<_> = pool.batches.iter().enumerate().map(batch_plan).collect();
    let is_of_use = pool.wanted() == 0 || batches.iter().any(|batch| !batch.slots.is_empty());
    let chosen = if is_of_use { all.zones.get(&at) } else { None };
    let zone = match &pool.zoning {
        Zoning::Spread => None,
        Zoning::Pinned(zone) | Zoning::Settled(zone) => Some(zone),
        Zoning::Recorded(zone) => chosen.or(Some(zone)),
        Zoning::Open => chosen,
    };
    PoolPlan { id: pool.id.clone(), zone: zone.cloned(), batches }
}

fn slots(input: &Input, pool: &Pool, batch: &Batch, placed: &Placed, ledger: &Ledger) -> Vec<Slot> {
    let slot = |&(host, tight): &(usize, bool)| {
        let host = ledger.hosts[host];
        let is_real = input.hosts.is_some() && !host.id.site.is_unseen;
        Slot {
            zone: pool.zone_key.of(host).into(),
            host: is_real.then(|| host.id.clone()),
            steering: if tight && is_real { steering(input, batch) } else { Steering::Free },
        }
    };
    let peers: Vec<&Member> = pool.members.iter().filter(|member| member.revision == batch.revision).collect();
    let by_host =
        interleave(placed.hosts.iter().map(slot), peers.iter().map(|peer| peer.host.clone()), |slot| slot.host.clone());
    interleave(by_host.into_iter(), peers.iter().map(|peer| peer.zone.clone()), |slot| slot.zone.clone())
}

/// How one of the batch's machines is led to its host, where it must be.
pub(super) fn steering(input: &Input, batch: &Batch) -> Steering {
    let can_pin = input.can_pin && batch.shape.hard_spread.iter().all(HardSpread::survives_pin);
    if can_pin { Steering::Pin } else { Steering::Prefer }
}

/// Orders slots so that each goes to the domain that then has the fewest machines.
fn interleave<K: Ord>(
    slots: impl Iterator<Item = Slot>,
    present: impl Iterator<Item = K>,
    domain: impl Fn(&Slot) -> K,
) -> Vec<Slot> {
    let mut counts: BTreeMap<K, u32> = BTreeMap::new();
    let mut next_turn = |key: K| *counts.entry(key).and_modify(|count| *count += 1).or_default();
    present.for_each(|key| _ = next_turn(key));
    let mut ranked: Vec<_> = slots.map(|slot| (next_turn(domain(&slot)), slot)).collect();
    ranked.sort_by_key(|(turn, _)| *turn);
    ranked.into_iter().map(|(_, slot)| slot).collect()
}
