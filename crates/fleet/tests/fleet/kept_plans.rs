//! A plan that looks only at the tenants which have changed must answer as a fresh one does.

use berth_fleet::{Decision, KeptPlan, Mode, Outcome, Policy, Rehearsal, plan_region};
use berth_model::{ObjectKey, key_of};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::objects::*;

const NAMESPACES: [&str; 3] = ["blue", "green", "red"];

fn tenant_objects(rng: &mut Rng) -> Objects {
    let mut objects = Objects::cluster(rng.bool());
    objects.0.push(object("VirtualMachineGroup", "oak", json!({})));
    for name in ["db", "web"] {
        let placement = rng.choice([json!({}), json!({"zonePolicy": "Spread"}), json!({"maxPerHost": 2})]);
        let spec = json!({"memory": rng.choice(["3Gi", "7Gi", "15Gi"]), "placement": placement});
        objects.pool(name, rng.u32(1..4), spec);
    }
    objects
}

/// Some fleets are roomy, and some too small.
fn fleet_of_three(rng: &mut Rng) -> Objects {
    let mut objects = Objects(Vec::new());
    let unit = rng.choice([16, 32, 64]).unwrap();
    for (number, zone) in ["a", "a", "a", "b", "b", "b"].into_iter().enumerate() {
        objects.host(&format!("h{number}"), zone, unit * rng.u32(1..4));
    }
    NAMESPACES.into_iter().for_each(|namespace| objects.add_tenant(namespace, &tenant_objects(rng)));
    objects
}

fn find<'a>(objects: &'a mut Objects, kind: &str, namespace: &str, name: &str) -> &'a mut Value {
    let is_it = |object: &&mut Value| {
        object["kind"] == kind && object["metadata"]["namespace"] == namespace && object["metadata"]["name"] == name
    };
    objects.0.iter_mut().find(is_it).unwrap()
}

/// Gives a pool a Machine that is ready to start.
fn add_machine(objects: &mut Objects, namespace: &str, pool: &str) {
    let mut own = Objects(vec![find(objects, "BerthMachineTemplate", namespace, pool).clone()]);
    let [_, owner] = own.machine(pool, &format!("{pool}-{:03}", objects.0.len()));
    owner["spec"]["bootstrap"] = json!({"dataSecretName": "data"});
    objects.add_tenant(namespace, &Objects(own.0.split_off(1)));
}

fn store(objects: &mut Objects, outcome: &Outcome) {
    for cluster in &outcome.clusters {
        let namespace = cluster.tenant.namespace();
        let records: Vec<_> = cluster.pools.iter().flat_map(|pool| &pool.record).collect();
        find(objects, "VirtualMachineGroup", namespace, "oak")["spec"]["pools"] = json!(records);
        for (member, decision) in cluster.new_machines() {
            json_patch::merge(find(objects, "BerthMachine", namespace, &member.name), &decision.patch(&member.machine));
        }
    }
}

fn decisions(outcome: &Outcome) -> Vec<(ObjectKey, Decision)> {
    let new = outcome.clusters.iter().flat_map(|cluster| cluster.new_machines());
    new.map(|(member, decision)| (key_of(&*member.machine), decision.clone())).collect()
}

#[test]
fn a_machine_that_is_placed_around_a_kept_plan_gets_the_decision_of_a_fresh_one() {
    let policy = Policy::default();
    let mut placed = 0;
    let mut declined = 0;
    for seed in 0..100 {
        let mut rng = Rng::with_seed(seed);
        let mut objects = fleet_of_three(&mut rng);
        for (namespace, pool) in NAMESPACES.into_iter().flat_map(|namespace| [(namespace, "db"), (namespace, "web")]) {
            let replicas =
                find(&mut objects, "MachineDeployment", namespace, pool)["spec"]["replicas"].as_u64().unwrap();
            (0..replicas).for_each(|_| add_machine(&mut objects, namespace, pool));
        }
        let mut kept = KeptPlan::default();
        for step in 0..8 {
            let namespace = rng.choice(NAMESPACES).unwrap();
            let pool = rng.choice(["db", "web"]).unwrap();
            let replicas = &mut find(&mut objects, "MachineDeployment", namespace, pool)["spec"]["replicas"];
            *replicas = (replicas.as_u64().unwrap() + 1).into();
            add_machine(&mut objects, namespace, pool);

            let (management, mut tenants) = objects.load();
            let fresh = plan_region(&management, &tenants, Mode::Reconcile, &policy);
            tenants.retain(|tenant| tenant.namespace() == namespace);
            if let Some(partial) = kept.place(&management, &tenants, &policy) {
                assert_eq!(decisions(&partial), decisions(&fresh), "seed {seed}, step {step}");
                placed += 1;
            } else {
                kept.keep(&fresh);
                declined += usize::from(step > 0);
            }
            store(&mut objects, &fresh);
        }
    }
    assert!(placed > 200 && declined > 50, "{placed} were placed, and {declined} left to a whole plan");
}

#[test]
fn a_rehearsal_that_leaves_resting_tenants_out_takes_the_steps_of_one_that_plans_them_all() {
    let mut steps = 0;
    for seed in 0..100 {
        let mut rng = Rng::with_seed(seed);
        let (management, tenants) = fleet_of_three(&mut rng).load();
        let host = format!("h{}", rng.usize(..6));
        let rolls = rng.bool();
        let [lazy, mut thorough] = [(); 2].map(|()| {
            let mut rehearsal = Rehearsal::new(&management, &tenants);
            if rolls {
                rehearsal.roll(&id("web"))
            } else {
                rehearsal.drain(named(&host))
            }
            rehearsal
        });
        // Bringing hosts back, even none, has every tenant planned in the next round.
        thorough.restore(|_| false);
        while thorough.advance(usize::MAX) {
            thorough.restore(|_| false);
        }
        let [lazy, thorough] = [lazy, thorough].map(Rehearsal::finish);
        assert_eq!((&lazy.steps, lazy.blocked), (&thorough.steps, thorough.blocked), "seed {seed}");
        steps += lazy.steps.len();
    }
    assert!(steps > 300, "{steps}");
}
