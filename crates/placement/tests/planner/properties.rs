use berth_placement::*;
use berth_planted::{Violation, check};
use fastrand::Rng;

use crate::{builders::*, random};

#[test]
fn plans_break_no_rule_whatever_the_budget() {
    for seed in 0..3000 {
        let input = random::intricate(&mut Rng::with_seed(seed));
        let plan = plan_within(&input, Budget { steps: [0, 2_000, 400_000][seed as usize % 3] });
        assert_eq!(check(&input, &plan), [], "seed {seed}");
        assert_eq!(plan.pools.len(), input.pools.len());
    }
}

#[test]
fn plans_keep_within_supplies_and_ranks_and_leave_out_no_machine_that_fits() {
    let mut refusals = std::collections::BTreeSet::new();
    let mut preempting = 0;
    for seed in 0..3000 {
        let input = random::rationed(&mut Rng::with_seed(seed));
        let plan = plan_within(&input, Budget { steps: [0, 2_000, 100_000][seed as usize % 3] });
        assert_eq!(check(&input, &plan), [], "seed {seed}");
        for batch in plan.pools.iter().flat_map(|pool| &pool.batches) {
            preempting += batch.preempts_on.len();
            let words = batch.refusal.as_ref().map(Refusal::to_string).unwrap_or_default();
            refusals
                .extend(["ResourceQuota", "address", "storage class"].into_iter().filter(|word| words.contains(word)));
        }
    }
    assert!(refusals.len() == 3 && preempting > 100, "{refusals:?}, and {preempting} hosts with preemption");
}

#[test]
fn plans_without_hosts_break_no_rule() {
    for seed in 0..500 {
        let input = Input { hosts: None, ..random::intricate(&mut Rng::with_seed(seed)) };
        assert_eq!(check(&input, &plan_within(&input, Budget { steps: 100_000 })), [], "seed {seed}");
    }
}

#[test]
fn the_order_of_the_input_does_not_matter() {
    for seed in 0..1000 {
        let rng = &mut Rng::with_seed(seed);
        let original = random::intricate(rng);
        let mut shuffled = original.clone();
        rng.shuffle(shuffled.hosts.as_mut().unwrap());
        rng.shuffle(&mut shuffled.pools);
        rng.shuffle(&mut shuffled.free_volumes);
        shuffled.pools.iter_mut().for_each(|pool| rng.shuffle(&mut pool.members));
        let budget = Budget { steps: 400_000 };
        assert_eq!(plan_within(&original, budget), plan_within(&shuffled, budget), "seed {seed}");
    }
}

/// A stand-in for the scheduler at its worst: any order of arrival, any host that passes.
#[test]
fn machines_that_are_not_steered_fit_wherever_the_scheduler_puts_them() {
    let mut unsteered = 0;
    for seed in 0..2000 {
        let rng = &mut Rng::with_seed(seed);
        let input = random::plain(rng, 9, 4, 4);
        let plan = checked(&input);
        for _ in 0..10 {
            let mut hosts = input.hosts.clone().unwrap();
            let mut machines: Vec<_> = input
                .pools
                .iter()
                .flat_map(|pool| slots(&plan, &pool.id.name).into_iter().map(move |slot| (pool, slot)))
                .collect();
            rng.shuffle(&mut machines);
            for (pool, slot) in machines {
                let shape = &pool.batches[0].shape;
                let passes = |host: &&mut Host| {
                    host.zone(ZONE) == slot.zone
                        && admits(shape, host)
                        && (slot.steering == Steering::Free || slot.host.as_ref() == Some(&host.id))
                        && shape
                            .request
                            .iter()
                            .all(|(name, amount)| host.used.get(name) + amount <= host.allocatable.get(name))
                        && shape.max_per_host.is_none_or(|limit| host.used.get(&pool.id.name) < limit.into())
                };
                let host = rng.choice(hosts.iter_mut().filter(passes).collect::<Vec<_>>());
                let host = host.unwrap_or_else(|| panic!("seed {seed}: a machine of {} is stranded", pool.id.name));
                host.used.add_all(&shape.request);
                host.used.add(&pool.id.name, 1);
                unsteered += usize::from(slot.steering == Steering::Free);
            }
        }
    }
    assert!(unsteered > 10_000, "only {unsteered} machines were left to the scheduler");
}

#[test]
fn check_notices_each_kind_of_fault() {
    let web = shaped(pool("web", 2, 4), |shape| shape.max_per_host = Some(1));
    let db = edit(pool("db", 1, 4), |pool| pool.apart_from = vec![id("web")]);
    let down = edit(host("h4", "a", 8), |host| host.down = true);
    let input = input([host("h1", "a", 6), host("h2", "a", 9), host("h3", "b", 8), down], [web, db]);
    let good = checked(&input);
    let send = |pool: usize, zone: &str, host: &str| {
        let slot = Slot { zone: zone.into(), host: Some(host.into()), steering: Steering::Free };
        check(&input, &edit(good.clone(), |plan| plan.pools[pool].batches[0].slots[0] = slot))
    };
    let other_host = slots(&good, "web")[1].host.clone().unwrap();
    assert!(send(1, "a", &other_host.node).contains(&Violation::OverLimit { pool: id("web"), host: other_host }));
    assert!(send(1, "a", "h4").contains(&Violation::Ineligible { pool: id("web"), host: "h4".into() }));
    assert!(send(1, "b", "h3").contains(&Violation::WrongZone { pool: id("web"), zone: "b".into() }));
    assert!(send(0, "a", "h1").contains(&Violation::Overcommitted { host: "h1".into(), resource: "memory".into() }));
    assert!(send(0, "a", "h2").contains(&Violation::NotApart { pool: id("db"), other: id("web") }));
    let short = edit(good.clone(), |plan| plan.pools[0].batches[0].slots.clear());
    assert_eq!(check(&input, &short), [Violation::Miscounted { pool: id("db") }]);
}
