//! A world of plain objects in which everything takes its time, and meets the manager's own decisions.

use std::collections::{BTreeMap, BTreeSet};

use berth_api::{Reason, Record, keys};
use berth_fleet::{
    Action, Evacuation, Mode, Order, Outcome, Place, Policy, Stage, Task, Tenant, Way, assess, plan_region, vm_id,
};
use berth_placement::Steering;
use fastrand::Rng;
use serde_json::{Value, json};

use crate::objects::*;

pub(crate) const INSTANCE: &str = "VirtualMachineInstance";

const GPU: &str = "example.com/gpu";

/// By pool: each action, with its machine.
pub(crate) type Steps = BTreeMap<String, Vec<(Action, String)>>;

pub(crate) struct World {
    pub rng: Rng,
    pub objects: Objects,
    /// Each with its replicas, and how many of them may be down.
    pub pools: Vec<(&'static str, usize, usize)>,
    /// Each with its zone, and how many machines it holds.
    pub hosts: Vec<(String, &'static str, usize)>,
    pub drained: BTreeSet<String>,
    pub serial: u32,
    pub steps: Steps,
    /// Whether anything was done, or was put off, in this round.
    pub is_busy: bool,
}

impl World {
    /// Where room is short there is one pool, since which of two gets the last place is a matter of timing.
    pub(crate) fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut objects = Objects::cluster(rng.bool());
        let is_roomy = rng.bool();
        let mut hosts = vec![];
        let mut pools = vec![];
        for (number, zone) in ["a", "a", "a", "b", "b"].into_iter().enumerate() {
            let name = format!("h{number}");
            let holds = if is_roomy { 15 } else { rng.usize(1..4) };
            objects.host(&name, zone, 8 * holds as u32)["status"]["allocatable"][GPU] = u8::from(number != 2).into();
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
        if is_roomy && rng.bool() {
            let devices = json!({"domain": {"devices": {"gpus": [{"name": "gpu", "deviceName": GPU}]}}});
            let spec = json!({
                "rootDisk": {"size": "1Gi", "accessModes": ["ReadWriteOnce"]},
                "kubevirt": {"virtualMachineTemplate": {"spec": {"template": {"spec": devices}}}},
            });
            objects.pool("gpu", 2, spec);
            pools.push(("gpu", 2, 1));
        }
        objects.0.push(object("VirtualMachineGroup", "oak", json!({})));
        Self { rng, objects, pools, hosts, drained: BTreeSet::new(), serial: 0, steps: Steps::new(), is_busy: true }
    }

    /// Something is due, and may happen now or later.
    fn happens(&mut self) -> bool {
        self.is_busy = true;
        self.rng.bool()
    }

    pub(crate) fn store(&mut self, machine: &str, evacuation: Option<Evacuation>) {
        let annotations = self.objects.get("BerthMachine", machine)["metadata"]["annotations"].as_object_mut().unwrap();
        match evacuation {
            Some(evacuation) => annotations.insert(keys::EVACUATION.into(), json!(evacuation).to_string().into()),
            None => annotations.remove(keys::EVACUATION),
        };
    }

    /// Plays until nothing is due, and returns what the machines that are left wait for.
    pub(crate) fn settle(&mut self) -> BTreeMap<String, Reason> {
        for _ in 0..1000 {
            let waits = self.play_round();
            if !self.is_busy {
                return waits;
            }
        }
        panic!("it never comes to rest");
    }

    pub(crate) fn outcome(&self) -> Outcome {
        let (management, tenants) = self.objects.load();
        plan_region(&management, &tenants, Mode::Reconcile, &Policy::default())
    }

    pub(crate) fn play_round(&mut self) -> BTreeMap<String, Reason> {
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
            if let Order::Amend(evacuation) | Order::Begin(evacuation @ Evacuation { stage: Stage::Starting, .. }) =
                order
            {
                self.store(&member.name, Some(evacuation));
                continue;
            }
            let Order::Begin(evacuation) = order else { panic!("{} was called off", member.name) };
            let action = match evacuation.way {
                Way::Migrate { .. } => Action::Migrate,
                Way::Restart => Action::Restart,
                Way::Replace => Action::Replace,
                Way::Stop { .. } => Action::Stop,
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
        let is_off = place
            .vm
            .as_ref()
            .zip(stored.as_ref())
            .is_some_and(|(vm, stored)| stored.next(vm, false) == Task::AwaitHost);
        if !is_due || is_off || member.is_deleting || !self.happens() {
            return;
        }
        let Some((vm, stored)) = place.vm.as_ref().zip(stored) else {
            let mut unpinned = decision.clone();
            unpinned.assignment.steering = Steering::Free;
            let manifests = tenant.manifests(member, &unpinned, Default::default()).unwrap();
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
            task @ (Task::Restart(Stage::Stopping) | Task::Halt) => {
                self.objects.remove(&[INSTANCE], name);
                self.objects.get("Machine", name)["status"] = json!({});
                if task == Task::Halt {
                    self.objects.get("VirtualMachine", name)["spec"]["runStrategy"] = "Halted".into();
                }
            }
            Task::Resume(strategy) => self.objects.get("VirtualMachine", name)["spec"]["runStrategy"] = json!(strategy),
            // The scheduler follows a pin, and finds no other host with a free GPU.
            Task::AwaitRestart if vm.instance.is_none() && (stored.pin.is_some() || member.pool == "gpu") => {
                self.boot(name, &stored.room.unwrap().host, false)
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

    pub(crate) fn drain(&mut self, host: String) {
        self.objects.patch("Node", &host, json!({"spec": {"unschedulable": true}}));
        for instance in self.objects.0.iter_mut().filter(|object| object["status"]["nodeName"] == host) {
            instance["status"]["evacuationNodeName"] = host.clone().into();
        }
        self.drained.insert(host);
    }

    pub(crate) fn uncordon(&mut self, host: &str) {
        self.objects.get("Node", host)["spec"] = json!({});
        self.drained.remove(host);
    }

    /// How many VMs of each pool run on each host.
    pub(crate) fn census(&self) -> BTreeMap<(String, String), i32> {
        let mut counts = BTreeMap::new();
        for instance in self.objects.all(INSTANCE) {
            let pool = instance["metadata"]["name"].as_str().unwrap().split('-').next().unwrap();
            *counts.entry((instance["status"]["nodeName"].as_str().unwrap().into(), pool.into())).or_default() += 1;
        }
        counts
    }
}
