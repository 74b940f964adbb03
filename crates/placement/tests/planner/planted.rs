//! Fleets with little or no room to spare, for which a whole placement is known to exist.

use berth_placement::*;
use berth_planted::Fleet;
use fastrand::Rng;

use crate::builders::*;

struct Kind {
    sizes: &'static [u32],
    most_pools_a_zone: u8,
    resource: &'static str,
    spare_percent: u32,
}

fn planted(seed: u64, kind: &Kind) -> (Input, usize) {
    let fleet = Fleet::plant(&mut Rng::with_seed(seed), kind.sizes, kind.most_pools_a_zone);
    let amount = |amount: u32| Resources::from([(kind.resource, amount.into())]);
    let hosts = fleet.hosts.iter().enumerate().map(|(at, planted)| Host {
        allocatable: amount(planted.room(|size| size) * (100 + kind.spare_percent) / 100),
        ..host(&format!("h{at}"), planted.zone, 0)
    });
    let pools = fleet.pools.iter().enumerate().map(|(at, planted)| {
        shaped(Pool { surge: 1, ..pool(&format!("p{at}"), planted.count, 0) }, |shape| {
            shape.request = amount(planted.size)
        })
    });
    (input(hosts, pools), fleet.machines())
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
