//! On small inputs, the planner's answer is as good as the best of all possible ones.

use std::collections::{BTreeMap, BTreeSet};

use berth_placement::*;
use fastrand::Rng;

use crate::{builders::*, random};

/// Machines of each pool on each host.
type Counts = Vec<Vec<u32>>;

fn hosts(input: &Input) -> &[Host] {
    input.hosts.as_ref().unwrap()
}

fn zones_used<'a>(input: &'a Input, counts: &[u32]) -> BTreeSet<&'a str> {
    hosts(input).iter().zip(counts).filter(|(_, count)| **count > 0).map(|(host, _)| host.zone(ZONE)).collect()
}

fn room(input: &Input, counts: &Counts, pool: &Pool, at: usize) -> i64 {
    let shape = &pool.batches[0].shape;
    let left = |name: &str| {
        let used: i64 = input
            .pools
            .iter()
            .zip(counts)
            .map(|(pool, on)| pool.batches[0].shape.request.get(name) * i64::from(on[at]))
            .sum();
        hosts(input)[at].allocatable.get(name) - used
    };
    let fits = shape.request.iter().map(|(name, amount)| left(name) / amount).min().unwrap();
    if admits(shape, &hosts(input)[at]) { fits } else { 0 }
}

/// The order of preference, from the documentation. Lower is better.
fn score(input: &Input, counts: &Counts) -> [i128; 7] {
    let pairs = |count: u32| count * count.saturating_sub(1) / 2;
    let [mut lost, mut imbalance, mut sharing, mut regret, mut cramped, mut crowding] = [0; 6];
    for (at, (pool, on)) in input.pools.iter().zip(counts).enumerate() {
        lost += pool.batches[0].count - on.iter().sum::<u32>();
        let shape = &pool.batches[0].shape;
        let liking = |host: &Host| -> u32 {
            shape.preferred.iter().filter(|term| term.1.matches(host)).map(|term| term.0).sum()
        };
        let most = hosts(input).iter().filter(|host| admits(shape, host)).map(liking).max().unwrap_or(0);
        regret +=
            hosts(input).iter().zip(on).map(|(host, count)| count * most.saturating_sub(liking(host))).sum::<u32>();
        crowding += on.iter().copied().map(pairs).sum::<u32>();
        for zone in zones_used(input, on) {
            let in_zone = || (0..on.len()).filter(|&host| hosts(input)[host].zone(ZONE) == zone);
            cramped +=
                u32::from(in_zone().map(|host| room(input, counts, pool, host)).sum::<i64>() < pool.surge.into());
            if pool.zoning == Zoning::Spread {
                imbalance += pairs(in_zone().map(|host| on[host]).sum());
            } else {
                let shares = |&other: &usize| {
                    input.pools[other].zoning != Zoning::Spread && zones_used(input, &counts[other]).contains(zone)
                };
                sharing += (0..at).filter(shares).count() as u32;
            }
        }
    }
    let [lost, imbalance, sharing, regret, cramped, crowding] =
        [lost, imbalance, sharing, regret, cramped, crowding].map(i128::from);
    [lost, imbalance, sharing, regret, cramped, fullness(input, counts), crowding]
}

/// Over zones and resources, the share in use times the amount in use.
fn fullness(input: &Input, counts: &Counts) -> i128 {
    let is_usable = |&at: &usize| input.pools.iter().any(|pool| admits(&pool.batches[0].shape, &hosts(input)[at]));
    let mut measure = 0;
    for resource in ["cpu", "memory"] {
        let mut zones: BTreeMap<&str, (i128, i128)> = BTreeMap::new();
        for at in (0..hosts(input).len()).filter(is_usable) {
            let (size, used) = zones.entry(hosts(input)[at].zone(ZONE)).or_default();
            *size += i128::from(hosts(input)[at].allocatable.get(resource));
            for (pool, on) in input.pools.iter().zip(counts) {
                *used += i128::from(pool.batches[0].shape.request.get(resource)) * i128::from(on[at]);
            }
        }
        let total: i128 = zones.values().map(|(size, _)| size).sum();
        measure += zones.values().map(|(size, used)| (used << 40) / size * used / total).sum::<i128>();
    }
    measure
}

fn best(input: &Input, counts: &mut Counts, at: usize, first_host: usize) -> [i128; 7] {
    let Some(pool) = input.pools.get(at) else { return score(input, counts) };
    let mut best_seen = best(input, counts, at + 1, 0);
    for (index, host) in hosts(input).iter().enumerate().skip(first_host) {
        let zone = host.zone(ZONE);
        let is_allowed = counts[at].iter().sum::<u32>() < pool.batches[0].count
            && room(input, counts, pool, index) > 0
            && pool.batches[0].shape.max_per_host.is_none_or(|limit| counts[at][index] < limit)
            && (0..at).all(|other| {
                !pool.apart_from.contains(&input.pools[other].id) || !zones_used(input, &counts[other]).contains(zone)
            })
            && match &pool.zoning {
                Zoning::Spread => true,
                Zoning::Pinned(pinned) => pinned == zone,
                _ => zones_used(input, &counts[at]).iter().all(|used| *used == zone),
            };
        if is_allowed {
            counts[at][index] += 1;
            best_seen = best_seen.min(best(input, counts, at, index));
            counts[at][index] -= 1;
        }
    }
    best_seen
}

#[test]
fn the_planner_equals_exhaustive_search() {
    let mut whole = 0;
    for seed in 0..2000 {
        let input = random::plain(&mut Rng::with_seed(seed), 5, 3, 3);
        let plan = checked(&input);
        let on = |pool: &Pool| {
            hosts(&input).iter().map(|host| per_host(&plan, &pool.id.name, [&host.id.node])[0] as u32).collect()
        };
        let ours = score(&input, &input.pools.iter().map(on).collect());
        let optimum = best(&input, &mut vec![vec![0; hosts(&input).len()]; input.pools.len()], 0, 0);
        assert_eq!(ours[0], optimum[0], "seed {seed}: machines left out");
        // Among plans that leave different machines out, the lesser preferences do not compare.
        if ours[0] == 0 {
            assert_eq!(ours, optimum, "seed {seed}");
            whole += 1;
        }
    }
    assert!(whole > 400, "only {whole} inputs fitted whole");
}
