//! Machines come one by one, late or in surplus. No early decision may strand a later machine.

use berth_fleet::{Mode, Outcome, Policy, plan_region};
use berth_planted::Fleet;
use fastrand::Rng;
use serde_json::{Value, json};

use crate::objects::*;

fn find<'a>(objects: &'a mut Objects, kind: &str, name: &str) -> &'a mut Value {
    objects.0.iter_mut().find(|object| object["kind"] == kind && object["metadata"]["name"] == name).unwrap()
}

/// Hosts with only the launchers' overhead on top of their machines. Returns the pool of each machine too.
fn planted(rng: &mut Rng) -> (Objects, Vec<String>) {
    let mut objects = Objects::cluster(false);
    let mut machines = Vec::new();
    let sizes = if rng.bool() { [16, 32, 64] } else { [16, 24, 56] };
    let fleet = Fleet::plant(rng, &sizes, 3);
    for (number, planted) in fleet.pools.iter().enumerate() {
        let pool = format!("p{number}");
        objects.pool(&pool, planted.count, json!({}));
        objects.0.push(object("MachineSet", &pool, json!({"replicas": planted.count})));
        find(&mut objects, "BerthMachineTemplate", &pool)["spec"]["template"]["spec"]["memory"] =
            format!("{}Gi", planted.size).into();
        machines.extend(vec![pool; planted.count as usize]);
    }
    for (number, host) in fleet.hosts.iter().enumerate() {
        objects.host(&format!("h{number}"), host.zone, 0)["status"]["allocatable"]["memory"] =
            format!("{}Mi", host.room(|gib| gib * 1024 + 320)).into();
    }
    objects.0.push(object("VirtualMachineGroup", "oak", json!({"clusterName": "oak"})));
    rng.shuffle(&mut machines);
    (objects, machines)
}

/// One run of the planner, with its decisions stored.
fn decide(objects: &mut Objects) -> Outcome {
    let (management, tenants) = objects.load();
    let outcome = plan_region(&management, &tenants, Mode::Reconcile, &Policy::default());
    let pools = &outcome.clusters[0].pools;
    find(objects, "VirtualMachineGroup", "oak")["spec"]["pools"] =
        json!(pools.iter().flat_map(|pool| &pool.record).collect::<Vec<_>>());
    for (member, decision) in pools.iter().flat_map(|pool| &pool.places).flat_map(|place| &place.machine) {
        json_patch::merge(find(objects, "BerthMachine", &member.name), &decision.patch(&member.machine));
    }
    outcome
}

fn arrive(objects: &mut Objects, pool: &str, name: &str) {
    let [_, owner] = objects.machine(pool, name);
    owner["metadata"]["ownerReferences"] = owned_by_set(pool);
    owner["spec"]["bootstrap"] = json!({"dataSecretName": "data"});
}

fn is_whole(objects: &mut Objects, machines: usize) -> bool {
    let pools = decide(objects).clusters.remove(0).pools;
    pools.iter().flat_map(|pool| &pool.places).flat_map(|place| &place.machine).count() == machines
}

fn ends_whole_with_a_lagging_watch(seed: u64) -> bool {
    let rng = &mut Rng::with_seed(seed);
    let (mut objects, machines) = planted(rng);
    let mut unseen = Vec::new();
    decide(&mut objects);
    for (number, pool) in machines.iter().enumerate() {
        arrive(&mut objects, pool, &format!("m{number}"));
        if rng.bool() {
            unseen.push(objects.0.remove(objects.0.len() - 2));
        }
        if rng.u8(..3) == 0 {
            decide(&mut objects);
            objects.0.append(&mut unseen);
        }
    }
    objects.0.append(&mut unseen);
    is_whole(&mut objects, machines.len())
}

/// Each MachineSet makes twice its Machines. Half of them, chosen at random, are then deleted, and go one by one.
fn ends_whole_after_a_surplus(seed: u64) -> bool {
    let rng = &mut Rng::with_seed(seed);
    let (mut objects, machines) = planted(rng);
    let mut arrivals: Vec<_> = machines.iter().chain(&machines).enumerate().collect();
    rng.shuffle(&mut arrivals);
    decide(&mut objects);
    for burst in arrivals.chunks(8) {
        burst.iter().for_each(|(number, pool)| arrive(&mut objects, pool, &format!("m{number}")));
        decide(&mut objects);
    }
    let surplus: Vec<_> = (0..machines.len()).map(|number| format!("m{number}")).collect();
    for name in &surplus {
        find(&mut objects, "Machine", name)["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z".into();
    }
    for burst in surplus.chunks(8) {
        decide(&mut objects);
        objects.0.retain(|object| burst.iter().all(|name| object["metadata"]["name"] != *name));
    }
    is_whole(&mut objects, machines.len())
}

#[test]
fn a_tight_fleet_ends_whole_though_machines_are_seen_before_their_berth_machines() {
    assert_eq!((0..60).filter(|&seed| !ends_whole_with_a_lagging_watch(seed)).collect::<Vec<_>>(), [0; 0]);
}

#[test]
fn so_it_does_though_its_sets_make_too_many_machines() {
    assert_eq!((0..60).filter(|&seed| !ends_whole_after_a_surplus(seed)).collect::<Vec<_>>(), [0; 0]);
}
