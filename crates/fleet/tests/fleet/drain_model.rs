//! A rehearsal does each evacuation at once. The manager, in a world where everything takes its time, must take the same steps.

use std::collections::{BTreeMap, BTreeSet};

use berth_api::{Reason, keys};
use berth_fleet::{Action, Order, Rehearsal, assess, moves_under_way, rebalance};
use serde_json::json;

use crate::{objects::*, slow_world::*};

#[test]
fn the_manager_takes_the_steps_of_the_rehearsal_and_keeps_to_each_pools_limit() {
    let mut seen = BTreeSet::new();
    for seed in 0..300 {
        let mut world = World::new(seed);
        world.settle();
        let hosts: BTreeSet<_> = (0..2).map(|_| format!("h{}", world.rng.usize(..5))).collect();
        let (management, tenants) = world.objects.load();
        let mut rehearsal = Rehearsal::new(&management, &tenants);
        rehearsal.drain(|host| hosts.contains(&*host.id.node));
        let forecast = rehearsal.finish();
        let mut foretold = Steps::new();
        for step in forecast.steps.iter().filter(|step| step.action != Action::Start) {
            foretold.entry(step.pool.name.clone()).or_default().push((step.action, step.machine.clone()));
            seen.insert(format!("{:?}", step.action));
        }
        // A successor's name is made up.
        let held = forecast.blocked.iter().filter(|blockage| !blockage.machine.contains("-new-"));
        let held: BTreeMap<_, _> = held.map(|blockage| (blockage.machine.clone(), blockage.finding.reason)).collect();
        seen.extend(held.values().map(Reason::to_string));

        hosts.into_iter().for_each(|host| world.drain(host));
        assert_eq!((world.settle(), world.steps), (held, foretold), "seed {seed}");
    }
    for kind in "Migrate Restart Replace Stop InsufficientCapacity DisksWouldBeLost ReplacementForbidden".split(' ') {
        assert!(seen.contains(kind), "no seed has {kind}");
    }
}

#[test]
fn a_scale_up_during_a_drain_takes_no_room_that_was_promised() {
    let mut seen = BTreeSet::new();
    for seed in 0..300 {
        let mut world = World::new(seed);
        let &[(pool, replicas, _)] = &world.pools[..] else { continue };
        world.objects.pool("batch", 0, json!({"placement": {"zonePolicy": "Spread"}}));
        world.settle();
        // With `Always`, a machine is replaced even where its successor has no room.
        if world.objects.get("MachineDeployment", pool)["metadata"]["annotations"][keys::DRAIN_REPLACE] == "Always" {
            continue;
        }
        world.drain("h0".into());
        world.play_round();
        seen.extend(world.steps.values().flatten().map(|(action, _)| format!("{action:?}")));

        world.objects.get("MachineDeployment", "batch")["spec"]["replicas"] = 12.into();
        world.pools.insert(0, ("batch", 12, 12));
        world.settle();
        let running = world.objects.names(INSTANCE).iter().filter(|name| name.starts_with(pool)).count();
        assert_eq!(running, replicas, "seed {seed}");
    }
    assert_eq!(Vec::from_iter(seen), ["Migrate", "Replace", "Restart"]);
}

/// Two machines that can migrate, both on h0, and room for one on h1.
fn lopsided() -> World {
    let mut world = World { objects: Objects::cluster(true), pools: vec![("web", 2, 1)], ..World::new(0) };
    world.objects.host("h0", "a", 16);
    world.objects.pool("web", 2, json!({}));
    world.objects.0.push(object("VirtualMachineGroup", "oak", json!({})));
    world.settle();
    world.objects.host("h1", "a", 8);
    world
}

#[test]
fn a_move_that_was_asked_for_is_not_proposed_again_and_is_carried_out() {
    let mut world = lopsided();
    let [first] = &rebalance(&world.outcome(), |_| true, 10)[..] else { panic!("one move evens them out") };
    world.store(&first.member.name, Some(first.request(1, 2)));

    let outcome = world.outcome();
    assert_eq!((moves_under_way(&outcome, |_| true).len(), rebalance(&outcome, |_| true, 10).len()), (1, 0));
    world.settle();
    let hosts: BTreeSet<_> = world.objects.all(INSTANCE).map(|vm| vm["status"]["nodeName"].as_str().unwrap()).collect();
    assert_eq!(hosts, ["h0", "h1"].into());
}

#[test]
fn a_request_passes_the_checks_of_any_move() {
    type Change = fn(&mut World);
    let cases: [(&str, Change); 3] = [
        ("full", |world| world.objects.get("Node", "h1")["status"]["allocatable"]["memory"] = "4Gi".into()),
        ("cordoned", |world| world.objects.get("Node", "h1")["spec"] = json!({"unschedulable": true})),
        ("outside its fence", |world| world.objects.get("Node", "h1")["metadata"]["labels"][ZONE] = "b".into()),
    ];
    for (case, change) in cases {
        let mut world = lopsided();
        let next = rebalance(&world.outcome(), |_| true, 10).remove(0);
        world.store(&next.member.name, Some(next.request(1, 2)));
        change(&mut world);
        let orders = assess(&world.outcome()).orders;
        let [(_, Order::Amend(refused))] = &orders[..] else { panic!("{case}: it is not refused") };
        assert!(refused.has_failed(), "{case}");
    }
}
