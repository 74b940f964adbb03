//! A rehearsal does each evacuation at once. Here the manager's own decisions meet a world of plain objects in which
//! everything takes its time, and must take the same steps.

use std::collections::{BTreeMap, BTreeSet};

use berth_api::{Reason, Record, keys};
use berth_fleet::{
    Action, Evacuation, Mode, Order, Outcome, Place, Policy, Rehearsal, Stage, Task, Tenant, Way, assess,
    moves_under_way, plan_region, rebalance, vm_id,
};
use berth_placement::Steering;
use fastrand::Rng;
use serde_json::{Value, json};

use crate::objects::*;

const INSTANCE: &str = "VirtualMachineInstance";

/// By pool: each action, with its machine.
type Steps = BTreeMap<String, Vec<(Action, String)>>;

struct World {
    rng: Rng,
    objects: Objects,
    /// Each with its replicas, and how many of them may be down.
    pools: Vec<(&'static str, usize, usize)>,
    /// Each with its zone, and how many machines it holds.
    hosts: Vec<(String, &'static str, usize)>,
    drained: BTreeSet<String>,
    serial: u32,
    steps: Steps,
    /// Whether anything was done, or was put off, in this round.
    is_busy: bool,
}

impl World {
    /// Where room is short there is one pool, since which of two gets the last place is a matter of timing.
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut objects = Objects::cluster(rng.bool());
        let is_roomy = rng.bool();
        let mut hosts = vec![];
        let mut pools = vec![];
        for (number, zone) in ["a", "a", "a", "b", "b"].into_iter().enumerate() {
            let name = format!("h{number}");
            let holds = if is_roomy { 15 } else { rng.usize(1..4) };
            objects.host(&name, zone, 8 * holds as u32);
            hosts.push((name, zone, holds));
        }
        for name in &["db", "web"][..if is_roomy { 2 } else { 1 }] {
            let replicas = rng.usize(1..=if is_roomy { 6 } else { 3 });
            let most = rng.usize(1..=2);
            let disk = |mode| json!({"name": "data", "size": "1Gi", "accessModes": [mode]});
            let spec = [
                json!({}),
                json!({"placement": {"zonePolicy": "Spread"}}),
                json!({"rootDisk": {"size": "1Gi", "accessModes": ["ReadWriteOnce"]}}),
                json!({"disks": [disk("ReadWriteOnce")]}),
            ];
            let replace = rng.choice(["WhenSafe", "WhenSafe", "WhenSafe", "Always", "Never"]);
            objects.pool(name, replicas as u32, rng.choice(spec).unwrap())["metadata"]["annotations"] =
                json!({keys::DRAIN_MAX_UNAVAILABLE: most.to_string(), keys::DRAIN_REPLACE: replace});
            pools.push((*name, replicas, most));
        }
        objects.0.push(object("VirtualMachineGroup", "oak", json!({})));
        Self { rng, objects, pools, hosts, drained: BTreeSet::new(), serial: 0, steps: Steps::new(), is_busy: true }
    }

    /// Something is due, and may happen now or later.
    fn happens(&mut self) -> bool {
        self.is_busy = true;
        self.rng.bool()
    }

    fn store(&mut self, machine: &str, evacuation: Option<Evacuation>) {
        let annotations = self.objects.get("BerthMachine", machine)["metadata"]["annotations"].as_object_mut().unwrap();
        match evacuation {
            Some(evacuation) => annotations.insert(keys::EVACUATION.into(), json!(evacuation).to_string().into()),
            None => annotations.remove(keys::EVACUATION),
        };
    }

    /// Plays until nothing is due, and returns what the machines that are left wait for.
    fn settle(&mut self) -> BTreeMap<String, Reason> {
        for _ in 0..1000 {
            let waits = self.play_round();
            if !self.is_busy {
                return waits;
            }
        }
        panic!("it never comes to rest");
    }

    fn outcome(&self) -> Outcome {
        let (management, tenants) = self.objects.load();
        plan_region(&management, &tenants, Mode::Reconcile, &Policy::default())
    }

    fn play_round(&mut self) -> BTreeMap<String, Reason> {
        self.is_busy = false;
        let outcome = self.outcome();
        let waits = self.run_planner(&outcome);
        for place in outcome.pools().flat_map(|(_, pool)| &pool.places).filter(|place| !place.is_new) {
            self.run_machine(&outcome.clusters[0].tenant, place);
        }
        self.run_cluster_api();
        waits
    }

    fn run_planner(&mut self, outcome: &Outcome) -> BTreeMap<String, Reason> {
        let pools = &outcome.clusters[0].pools;
        let assessment = assess(outcome);
        self.objects.get("VirtualMachineGroup", "oak")["spec"]["pools"] =
            pools.iter().flat_map(|pool| &pool.record).map(|record| json!(record)).collect();
        for (member, decision) in
            pools.iter().flat_map(|pool| &pool.places).filter(|place| place.is_new).flat_map(|place| &place.machine)
        {
            let mut patch = decision.patch(&member.machine);
            let machine = self.objects.get("BerthMachine", &member.name);
            machine["metadata"]["annotations"] = patch["metadata"]["annotations"].take();
            machine["spec"]["architecture"] = patch["spec"]["architecture"].take();
            self.is_busy = true;
        }
        for (member, order) in assessment.orders {
            self.is_busy = true;
            if let Order::Amend(evacuation) = order {
                self.store(&member.name, Some(evacuation));
                continue;
            }
            let Order::Begin(evacuation) = order else { panic!("{} was called off", member.name) };
            let action = match evacuation.way {
                Way::Migrate { .. } => Action::Migrate,
                Way::Restart => Action::Restart,
                Way::Replace => Action::Replace,
            };
            self.steps.entry(member.pool).or_default().push((action, member.name.clone()));
            self.store(&member.name, Some(evacuation));
        }
        let waits =
            assessment.advice.into_iter().filter_map(|(key, advice)| Some((key.name, advice.evacuation?.reason)));
        waits.collect()
    }

    fn run_machine(&mut self, tenant: &Tenant, place: &Place) {
        let Some((member, decision)) = &place.machine else { return };
        let name = member.name.as_str();
        let stored = Evacuation::of(&*member.machine);
        let is_due = place.vm.is_none() || stored.is_some();
        if !is_due || member.is_deleting || !self.happens() {
            return;
        }
        let Some((vm, stored)) = place.vm.as_ref().zip(stored) else {
            let mut unpinned = decision.clone();
            unpinned.assignment.steering = Steering::Free;
            let manifests = tenant.manifests(member, &unpinned, &[]).unwrap();
            let host = place.host.as_ref().map(|host| &*host.node);
            let foreseen = tenant.backend().renderer.foresee(&vm_id(&member.machine, "red", name), &manifests, host);
            self.objects.0.push(manifests.vm);
            self.objects.get("BerthMachine", name)["spec"]["providerID"] = name.into();
            return self.boot(name, host.unwrap(), foreseen.mobility.unwrap().obstacle.is_none());
        };
        let has_rebooted = self.objects.get("Machine", name)["status"].get("nodeRef").is_some();
        match stored.next(vm, has_rebooted) {
            Task::Finish => self.store(name, None),
            Task::StartMigration(target) => self.objects.get(INSTANCE, name)["status"]["nodeName"] = json!(target),
            Task::Restart(Stage::Evicting) => self.store(name, Some(Evacuation { stage: Stage::Detaching, ..stored })),
            Task::Restart(Stage::Detaching) => self.store(name, Some(Evacuation { stage: Stage::Stopping, ..stored })),
            Task::Restart(Stage::Stopping) => {
                self.objects.remove(&[INSTANCE], name);
                self.objects.get("Machine", name)["status"] = json!({});
            }
            Task::AwaitRestart if vm.instance.is_none() => self.boot(name, &self.schedule(&place.zone), false),
            Task::AwaitRestart => {}
            Task::DeleteMachine => {
                self.objects.get("Machine", name)["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z".into()
            }
            task => panic!("no migration fails here, yet the task is {task:?}"),
        }
    }

    fn schedule(&self, zone: &str) -> String {
        let load =
            |host: &str| self.objects.all(INSTANCE).filter(|instance| instance["status"]["nodeName"] == host).count();
        let open = self
            .hosts
            .iter()
            .filter(|(name, its, holds)| *its == zone && !self.drained.contains(name) && load(name) < *holds);
        open.min_by_key(|(name, ..)| load(name)).expect("a VM was stopped with no room to restart").0.clone()
    }

    fn boot(&mut self, name: &str, host: &str, can_migrate: bool) {
        self.serial += 1;
        let mut instance =
            object(INSTANCE, name, self.objects.get("VirtualMachine", name)["spec"]["template"]["spec"].clone());
        instance["metadata"]["labels"] = self.objects.get("VirtualMachine", name)["metadata"]["labels"].clone();
        instance["metadata"]["uid"] = self.serial.to_string().into();
        let migratable = json!({"type": "LiveMigratable", "status": if can_migrate { "True" } else { "False" }});
        instance["status"] = json!({"phase": "Running", "nodeName": host, "conditions": [migratable]});
        self.objects.0.push(instance);
    }

    /// A MachineSet makes no successor until the Machine before it has gone.
    fn run_cluster_api(&mut self) {
        for (pool, replicas, most_down) in self.pools.clone() {
            let is_its = |machine: &&Value| machine["metadata"]["labels"][keys::capi::DEPLOYMENT_NAME] == pool;
            let machines: Vec<_> = self.objects.all("Machine").filter(is_its).cloned().collect();
            let mut up = 0;
            for machine in &machines {
                let name = machine["metadata"]["name"].as_str().unwrap();
                let is_running = self.objects.all(INSTANCE).any(|instance| instance["metadata"]["name"] == name);
                if machine["metadata"].get("deletionTimestamp").is_some() {
                    if self.happens() {
                        self.objects.remove(&["Machine", "BerthMachine", "VirtualMachine", INSTANCE], name);
                    }
                } else if machine["status"].get("nodeRef").is_some() {
                    up += 1;
                } else if is_running && self.happens() {
                    self.objects.get("Machine", name)["status"] = json!({"nodeRef": {"name": name}});
                }
            }
            assert!(self.drained.is_empty() || replicas - up <= most_down, "{} of {pool} are down", replicas - up);
            if machines.len() < replicas && self.happens() {
                self.serial += 1;
                let [_, owner] = self.objects.machine(pool, &format!("{pool}-{:03}", self.serial));
                owner["metadata"]["ownerReferences"] = owned_by_set(pool);
                owner["metadata"]["ownerReferences"][0]["controller"] = true.into();
                (owner["spec"]["bootstrap"], owner["status"]) = (json!({"dataSecretName": "data"}), json!({}));
            }
        }
    }

    fn drain(&mut self, host: String) {
        self.objects.get("Node", &host)["spec"] = json!({"unschedulable": true});
        for instance in self.objects.0.iter_mut().filter(|object| object["status"]["nodeName"] == host) {
            instance["status"]["evacuationNodeName"] = host.clone().into();
        }
        self.drained.insert(host);
    }
}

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
    for kind in "Migrate Restart Replace InsufficientCapacity DisksWouldBeLost ReplacementForbidden".split(' ') {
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
    let [first] = &rebalance(&world.outcome(), |_| true)[..] else { panic!("one move evens them out") };
    world.store(&first.member.name, Some(first.request(1, 2)));

    let outcome = world.outcome();
    assert_eq!((moves_under_way(&outcome, |_| true).len(), rebalance(&outcome, |_| true).len()), (1, 0));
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
        let next = rebalance(&world.outcome(), |_| true).remove(0);
        world.store(&next.member.name, Some(next.request(1, 2)));
        change(&mut world);
        let orders = assess(&world.outcome()).orders;
        let [(_, Order::Amend(refused))] = &orders[..] else { panic!("{case}: it is not refused") };
        assert!(refused.has_failed(), "{case}");
    }
}
