//! Evening the hosts' load and a pool's zones, and what the manager does unasked.

use std::time::Duration;

use berth_api::{Record, keys};
use berth_fleet::{AutoRebalance, Gain, LastMove, Move, Order, assess, rebalance, uneven_pools};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use crate::{objects::*, slow_world::*};

const AUTO: AutoRebalance = AutoRebalance { most_at_once: 2, cooldown: Duration::from_secs(600), least_gain: 20 };

/// The pools all run on h0, which holds eight. Then h1 comes, in `zone`.
fn lopsided(pools: &[(&'static str, usize)], spec: &Value, zone: &str) -> World {
    let with_limit = pools.iter().map(|&(name, replicas)| (name, replicas, 1)).collect();
    let mut world = World { objects: Objects::cluster(true), pools: with_limit, ..World::new(0) };
    world.objects.host("h0", "a", 64);
    pools.iter().for_each(|&(name, replicas)| _ = world.objects.pool(name, replicas as u32, spec.clone()));
    world.objects.0.push(object("VirtualMachineGroup", "oak", json!({})));
    world.settle();
    world.objects.host("h1", zone, 64);
    world
}

fn singles() -> World {
    lopsided(&["a", "b", "c", "d", "e", "f"].map(|name| (name, 1)), &json!({}), "a")
}

fn on_second_host(world: &World) -> i32 {
    world.census().into_iter().filter(|((host, _), _)| host == "h1").map(|(_, count)| count).sum()
}

/// One run of the manager's, and all that follows from it.
fn run(world: &mut World, auto: AutoRebalance, second: i64) -> Vec<Gain> {
    let moves = auto.next(&world.outcome(), Timestamp::from_second(second).unwrap(), |_| true).moves;
    for (next @ Move { member, source, target, .. }, _) in &moves {
        let last = LastMove::new(&member.machine, &source.node, &target.node, second);
        world.objects.patch("BerthMachine", &member.name, LastMove::patch(Some(&last)));
        world.store(&member.name, Some(next.request(second, second + 1)));
        assert!(
            auto.next(&world.outcome(), Timestamp::UNIX_EPOCH, |_| true).moves.is_empty(),
            "it adds to moves under way"
        );
    }
    world.settle();
    moves.iter().map(|(next, _)| next.gain).collect()
}

#[test]
fn load_is_evened_where_every_pool_is_even_already() {
    let mut world = singles();
    assert!(rebalance(&world.outcome(), |_| true, 80).is_empty());
    for next in rebalance(&world.outcome(), |_| true, 10) {
        assert_eq!(next.gain, Gain::Load);
        world.store(&next.member.name, Some(next.request(1, 2)));
    }
    world.settle();
    assert_eq!((on_second_host(&world), rebalance(&world.outcome(), |_| true, 1).len()), (3, 0));
}

#[test]
fn load_is_not_evened_against_a_preference_or_a_soft_taint() {
    let mut tainted = singles();
    tainted.objects.get("Node", "h1")["spec"] = json!({"taints": [{"key": "old", "effect": "PreferNoSchedule"}]});
    let term = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["h0"]}]});
    let affinity = json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": term}]});
    let fond = lopsided(&[("a", 1), ("b", 1)], &json!({"placement": {"nodeAffinity": affinity}}), "a");
    for world in [tainted, fond] {
        assert!(rebalance(&world.outcome(), |_| true, 10).is_empty());
    }
}

#[test]
fn the_manager_moves_a_few_at_once_and_then_stays_silent() {
    let mut world = lopsided(&[("web", 6)], &json!({}), "a");
    let runs: Vec<_> = (0..4).map(|turn| run(&mut world, AUTO, turn * 1000)).collect();
    assert_eq!(runs, [vec![Gain::Spread; 2], vec![Gain::Spread], vec![], vec![]]);
}

#[test]
fn it_waits_out_a_cooldown_and_never_undoes_its_own_move() {
    let mut world = lopsided(&[("a", 1), ("b", 1)], &json!({}), "a");
    assert_eq!(run(&mut world, AUTO, 0), [Gain::Load]);
    world.objects.get("Node", "h1")["status"]["allocatable"]["memory"] = "8Gi".into();
    assert_eq!(rebalance(&world.outcome(), |_| true, AUTO.least_gain).len(), 1);
    assert_eq!(run(&mut world, AUTO, 9000), []);

    world.objects.host("h2", "a", 64);
    let cooling = AUTO.next(&world.outcome(), Timestamp::from_second(100).unwrap(), |_| true);
    assert_eq!((cooling.moves.len(), cooling.look_again), (0, Some(Duration::from_secs(500))));

    // An attempt that fails does not make it forget where the VM came from.
    let (next, _) = AUTO.next(&world.outcome(), Timestamp::from_second(600).unwrap(), |_| true).moves.remove(0);
    let attempt = LastMove::new(&next.member.machine, "h1", &next.target.node, 600);
    world.objects.patch("BerthMachine", &next.member.name, LastMove::patch(Some(&attempt)));
    world.objects.get("Node", "h2")["spec"] = json!({"unschedulable": true});
    assert_eq!(run(&mut world, AUTO, 9000), []);
    world.uncordon("h2");
    assert_eq!(run(&mut world, AUTO, 9000), [Gain::Load]);
}

#[test]
fn it_makes_room_for_a_machine_that_waits_and_rests_while_hosts_are_patched() {
    let mut world = singles();
    (0..2).for_each(|turn| _ = run(&mut world, AUTO, turn));
    world.objects.pool("big", 1, json!({"memory": "46Gi"}));
    world.pools.push(("big", 1, 1));
    world.settle();
    world.objects.get("Node", "h1")["spec"] =
        json!({"taints": [{"key": keys::UNPATCHED, "effect": "PreferNoSchedule"}]});
    assert_eq!(run(&mut world, AUTO, 5000), []);
    world.uncordon("h1");
    assert_eq!(run(&mut world, AUTO, 5000), [Gain::Room]);
    assert!(world.census().keys().any(|(_, pool)| pool == "big"));
}

#[test]
fn it_moves_one_machine_of_a_control_plane_at_a_time() {
    let mut fleet = fleet(true, &[("a", 9), ("a", 9), ("a", 9), ("a", 64), ("a", 64)], |objects| {
        ["h4", "h5"].into_iter().for_each(|host| objects.get("Node", host)["spec"] = json!({"unschedulable": true}));
        objects.control_plane(3, json!({}));
    });
    fleet.restore(|_| true);
    let outcome = fleet.outcome();
    assert_eq!(rebalance(&outcome, |_| true, AUTO.least_gain).len(), 2);
    assert_eq!(AUTO.next(&outcome, Timestamp::UNIX_EPOCH, |_| true).moves.len(), 1);
}

fn spread() -> Value {
    json!({"placement": {"zonePolicy": "Spread"}})
}

#[test]
fn replacements_even_a_pools_zones_and_the_manager_allows_only_its_budget() {
    let mut world = lopsided(&[("web", 5)], &spread(), "b");
    let [uneven] = &uneven_pools(&world.outcome(), |_| true)[..] else { panic!("one pool is uneven") };
    assert_eq!((uneven.message.as_str(), uneven.replacements.len()), ("pool web has 5 in a, 0 in b", 2));

    uneven.replacements.iter().for_each(|next| world.store(&next.member.name, Some(next.request(1, 2))));
    let orders = assess(&world.outcome()).orders;
    let [(member, Order::Amend(refused))] = &orders[..] else { panic!("one of the two must be refused") };
    assert!(refused.has_failed());
    world.store(&member.name, None);
    world.settle();
    assert_eq!((on_second_host(&world), uneven_pools(&world.outcome(), |_| true)[0].replacements.len()), (1, 1));
}

#[test]
fn no_setting_lets_a_replacement_for_evenness_delete_a_data_disk() {
    let mut spec = spread();
    spec["disks"] = json!([{"name": "data", "size": "1Gi"}]);
    let mut world = lopsided(&[("db", 2)], &spec, "b");
    world.objects.get("MachineDeployment", "db")["metadata"]["annotations"] = json!({keys::DRAIN_REPLACE: "Always"});
    let uneven = uneven_pools(&world.outcome(), |_| true).remove(0);
    assert!(uneven.replacements.is_empty() && uneven.obstacle.unwrap().message.contains("data disks"));
}
