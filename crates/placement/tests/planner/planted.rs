//! Fleets built backwards from a hidden placement, so that a whole one is known to exist.

use berth_placement::*;
use fastrand::Rng;

use crate::builders::*;

struct Kind {
    sizes: &'static [i64],
    most_pools_a_zone: usize,
    resource: &'static str,
    spare_percent: i64,
}

fn planted(seed: u64, kind: &Kind) -> (Input, usize) {
    let rng = &mut Rng::with_seed(seed);
    let (mut hosts, mut wanted) = (Vec::new(), Vec::new());
    for zone in &["a", "b", "c", "d"][..rng.usize(3..=4)] {
        let pools = rng.usize(1..=kind.most_pools_a_zone);
        let pools: Vec<_> = (0..pools).map(|_| (rng.u32(2..=6), kind.sizes[rng.usize(..kind.sizes.len())])).collect();
        let mut machines: Vec<_> = pools.iter().flat_map(|&(count, size)| vec![size; count as usize]).collect();
        rng.shuffle(&mut machines);
        while !machines.is_empty() {
            let load: i64 = machines.drain(..rng.usize(2..=4).min(machines.len())).sum();
            let allocatable = Resources::from([(kind.resource, load * (100 + kind.spare_percent) / 100)]);
            hosts.push(Host { allocatable, ..host(&format!("h{}", hosts.len()), zone, 0) });
        }
        wanted.extend(pools);
    }
    rng.shuffle(&mut wanted);
    let pools = wanted.iter().enumerate().map(|(at, &(count, size))| {
        shaped(Pool { surge: 1, ..pool(&format!("p{at}"), count, 0) }, |shape| {
            shape.request = Resources::from([(kind.resource, size)])
        })
    });
    (input(hosts, pools), wanted.iter().map(|(count, _)| *count as usize).sum())
}

#[test]
fn tight_fleets_are_placed_whole() {
    for (case, sizes, most_pools_a_zone, resource, spare_percent) in [
        ("sizes that divide", &[1600, 3200, 6400][..], 3, "memory", 0),
        ("sizes that do not", &[1600, 2400, 5600], 3, "memory", 0),
        ("a little to spare", &[1630, 2430, 5630], 4, "memory", 3),
        ("sixteen pools", &[1630, 3230, 6430], 4, "memory", 0),
        ("many sizes", &[700, 1100, 1900, 2300, 4100, 6100], 4, "memory", 0),
        ("CPU as the limit", &[205, 605, 1005], 4, "cpu", 0),
        ("a quarter to spare", &[1630, 3230, 6430], 4, "memory", 25),
    ] {
        let kind = Kind { sizes, most_pools_a_zone, resource, spare_percent };
        let is_short = |&seed: &u64| {
            let (input, machines) = planted(seed, &kind);
            placed(&checked(&input)) < machines
        };
        assert_eq!((0..100).filter(is_short).collect::<Vec<_>>(), [0; 0], "{case}: these seeds fell short");
    }
}

#[test]
fn a_search_that_is_cut_short_says_so() {
    let kind = Kind { sizes: &[1600, 2400, 5600], most_pools_a_zone: 4, resource: "memory", spare_percent: 0 };
    let mut refusals = 0;
    for seed in 0..20 {
        let plan = plan_within(&planted(seed, &kind).0, Budget { steps: 0 });
        for refusal in plan.pools.iter().filter_map(|pool| pool.batches[0].refusal.as_ref()) {
            assert!(matches!(refusal, Refusal::BudgetExhausted(_)), "seed {seed}: {refusal}");
            refusals += 1;
        }
    }
    assert!(refusals > 0);
}
