//! Seeded histories on VM Operator: its reports come in any order, Berth's view of them lags, and the manager crashes.

use std::collections::{BTreeMap, BTreeSet};

use berth_api::BackendKind;
use berth_fleet::{Decision, Management, Mode, Policy, plan_region, vm_id};
use berth_model::{Inventory, VmState};
use fastrand::Rng;
use futures::executor::block_on;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use crate::objects::{Objects, ZONE, object};

const VERSION: &str = "vmoperator.vmware.com/v1alpha5";
const ZONES: [&str; 3] = ["a", "b", "c"];
const PLACEMENT: &str = "VirtualMachineConditionPlacementReady";
const WAITS: [&str; 4] =
    ["policy not ready", "PVC data is not bound", "PlaceVmsXCluster failed: EOF", "words of a later release"];
const REFUSALS: [&str; 2] = ["PlaceVmsXCluster failed: faults: [full]", "no placement candidates"];
const SHORTAGE: &str = "Insufficient resources to satisfy the reservation";

#[derive(Clone)]
struct Vm {
    pool: String,
    object: Value,
    event: Option<Value>,
    /// Its entry in the group's status.
    answer: Value,
}

impl Vm {
    fn is_in_vcenter(&self) -> bool {
        self.object["status"]["uniqueID"].is_string()
    }

    fn is_deleting(&self) -> bool {
        self.object["metadata"]["deletionTimestamp"].is_string()
    }

    fn zone(&self) -> Option<&str> {
        let asked = self.object["metadata"]["labels"][ZONE].as_str().or(self.answer["placement"]["zoneID"].as_str());
        self.object["status"]["zone"].as_str().or(asked)
    }
}

struct History {
    rng: Rng,
    second: i64,
    management: Objects,
    vms: BTreeMap<String, Vm>,
    /// What Berth's cache has of them.
    cached: BTreeMap<String, Vm>,
    listed: BTreeSet<String>,
    /// The zones that can refuse. DRS can too, while there are any.
    full: Vec<&'static str>,
    keeps_first_message: bool,
    deletions: usize,
}

impl History {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut management = Objects::cluster(false);
        let choice = if rng.u8(..3) == 0 { "DRS" } else { "Berth" };
        management.0[1]["spec"] = json!({"backend": "VMOperator", "vmOperator": {"zoneChoice": choice}});
        management.0.push(object("VirtualMachineGroup", "oak", json!({})));
        for pool in ["db", "web"] {
            let replicas = rng.u32(1..=3);
            management.pool(pool, replicas, json!({}));
            let template = management.0.len() - 2;
            management.0[template]["spec"]["template"]["spec"] =
                json!({"image": "node", "vmOperator": {"className": "small"}});
            for number in 0..replicas {
                let [machine, owner] = management.machine(pool, &format!("{pool}-{number}"));
                machine["metadata"]["labels"] = json!({"cluster.x-k8s.io/cluster-name": "oak"});
                owner["spec"]["bootstrap"] = json!({"dataSecretName": "data"});
            }
        }
        let full = ZONES.into_iter().filter(|_| rng.bool()).collect();
        let keeps_first_message = rng.bool();
        let (vms, cached, listed) = Default::default();
        Self { rng, second: 0, management, vms, cached, listed, full, keeps_first_message, deletions: 0 }
    }

    fn now(&self) -> Timestamp {
        Timestamp::from_second(self.second).unwrap()
    }

    fn inventory(&self, vms: &BTreeMap<String, Vm>) -> Inventory {
        let of_operator = |kind: &str, name: &str, spec: Value| {
            let mut object = object(kind, name, spec);
            object["apiVersion"] = VERSION.into();
            object
        };
        let members = Vec::from_iter(self.listed.iter().map(|name| json!({"name": name})));
        let mut group = of_operator("VirtualMachineGroup", "g", json!({"bootOrder": [{"members": members}]}));
        group["status"]["members"] = vms.values().map(|vm| vm.answer.clone()).filter(Value::is_object).collect();
        let mut objects = vec![group, of_operator("VirtualMachineClass", "small", json!({}))];
        objects.extend(ZONES.map(|zone| object("Zone", zone, json!({}))));
        objects.extend(vms.values().flat_map(|vm| vm.event.clone().into_iter().chain([vm.object.clone()])));
        let Ok(inventory) = block_on(berth_backends::load(BackendKind::VmOperator, &Objects(objects), None, true));
        inventory
    }

    fn management(&self) -> Management {
        let Ok(management) = block_on(Management::load(&self.management, None));
        management
    }

    fn patch(&mut self, kind: &str, name: &str, patch: &Value) {
        let mut objects = self.management.0.iter_mut();
        json_patch::merge(
            objects.find(|held| held["kind"] == kind && held["metadata"]["name"] == name).unwrap(),
            patch,
        );
    }

    /// The planner's writes, in its order. A crash cuts them short.
    fn plan(&mut self, may_crash: bool) {
        let management = self.management();
        let pair =
            management.clusters.get("red", "oak").cloned().zip(management.berth_clusters.get("red", "oak").cloned());
        let tenant = crate::objects::tenant(&management, pair.unwrap(), "red", self.inventory(&self.cached));
        let policy = Policy { now: Some(self.now()), ..Policy::default() };
        let cluster = plan_region(&management, &[tenant], Mode::Reconcile, &policy).clusters.remove(0);
        let records = Vec::from_iter(cluster.pools.iter().filter_map(|pool| pool.record.as_ref()));
        self.patch("VirtualMachineGroup", "oak", &json!({"spec": {"pools": records}}));
        for place in cluster.pools.iter().flat_map(|pool| &pool.places).filter(|place| place.is_new) {
            let (member, decision) = place.machine.as_ref().unwrap();
            if !may_crash || self.rng.u8(..4) > 0 {
                self.patch("BerthMachine", &member.name, &decision.patch(&member.machine));
            }
        }
        let membership = cluster.membership().unwrap();
        let batch = membership.batch.into_iter().filter(|_| membership.is_batch_whole);
        let exists = |name: &String| self.vms.get(name).is_some_and(|vm| !vm.is_deleting());
        self.listed = membership.members.into_iter().chain(batch).filter(exists).collect();
    }

    /// The manager's step for one machine.
    fn reconcile(&mut self, name: &str) {
        let machine = self.management().berth_machines.get("red", name).unwrap().clone();
        let Some(decision) = Decision::of(&machine).filter(|_| machine.spec.provider_id.is_none()) else { return };
        let id = vm_id(&machine, "red", &decision.vm);
        match self.inventory(&self.cached).vms.vm(&id) {
            Some(vm) if decision.supersedes(&vm) => {
                let present = self.inventory(&self.vms).vms.vm(&id);
                if present.is_some_and(|present| present.is_disposable()) {
                    let now = self.now().to_string();
                    let vm = self.vms.get_mut(name).unwrap();
                    assert!(!vm.is_in_vcenter(), "VM {name} was deleted from vCenter");
                    self.deletions += usize::from(!vm.is_deleting());
                    vm.object["metadata"]["deletionTimestamp"] = now.into();
                    self.listed.remove(name);
                }
            }
            Some(vm) if vm.state == VmState::Running => {
                self.patch("BerthMachine", name, &json!({"spec": {"providerID": vm.provider_id}}));
            }
            None if !decision.is_provisional => {
                let mut vm = object("VirtualMachine", name, json!({"groupName": "g"}));
                (vm["apiVersion"], vm["metadata"]["uid"]) = (VERSION.into(), self.rng.u64(..).to_string().into());
                vm["metadata"]["labels"] = json!({"berth.cluster.x-k8s.io/machine": id.machine});
                if !decision.zone.is_empty() {
                    vm["metadata"]["labels"][ZONE] = decision.zone.into();
                }
                let vm =
                    Vm { pool: name.split('-').next().unwrap().into(), object: vm, event: None, answer: Value::Null };
                self.cached.insert(name.into(), vm.clone());
                self.vms.insert(name.into(), vm);
            }
            _ => {}
        }
    }

    fn condition(&self, kind: &str, status: &str, reason: &str, message: &str) -> Value {
        let now = self.now().to_string();
        json!({"type": kind, "status": status, "reason": reason, "message": message, "lastTransitionTime": now})
    }

    /// DRS answers for all of a pool's listed members at once, or keeps silent. The group is one object, so the cache
    /// takes that in whole.
    fn ask_drs(&mut self, pool: &str) {
        let zone = Some(ZONES[self.rng.usize(..3)]).filter(|_| self.full.is_empty() || self.rng.u8(..8) == 0);
        let pending = self.condition("PlacementReady", "False", "PendingPlacement", "");
        for (name, vm) in self.vms.iter_mut().filter(|(name, vm)| vm.pool == pool && self.listed.contains(*name)) {
            if vm.zone().is_none() && (zone.is_some() || vm.answer.is_null()) {
                let placed = zone.map_or(pending.clone(), |_| json!({"type": "PlacementReady", "status": "True"}));
                let uid = &vm.object["metadata"]["uid"];
                let placement = zone.map(|zone| json!({"zoneID": zone}));
                vm.answer = json!({"name": name, "uid": uid, "placement": placement, "conditions": [placed]});
            }
        }
    }

    /// One reconcile of VM Operator.
    fn operate(&mut self, name: &str, is_patient: bool) {
        let Some(mut vm) = self.vms.get(name).cloned() else { return };
        if vm.is_deleting() {
            self.vms.remove(name);
            return;
        }
        if vm.object["status"]["powerState"] == "PoweredOn" || (!self.listed.contains(name) && !vm.is_in_vcenter()) {
            return;
        }
        let Some(zone) = vm.zone().map(String::from) else { return self.ask_drs(&vm.pool) };
        // Even a full zone lets one through now and then.
        let is_full = self.full.contains(&zone.as_str()) && self.rng.u8(..6) > 0;
        let is_placed = vm.object["status"]["conditions"][0]["status"] == "True";
        let placed = self.condition(PLACEMENT, "True", "", "");
        let mut failure = None;
        let status = &mut vm.object["status"];
        match (status["uniqueID"].is_string(), self.rng.u8(..4)) {
            (true, _) if is_full => failure = Some(("UpdateFailure", SHORTAGE)),
            (true, _) => {
                (status["powerState"], status["network"]) = ("PoweredOn".into(), json!({"primaryIP4": "127.0.0.1"}))
            }
            (false, 0) if is_full && is_placed => {
                status["conditions"] =
                    json!([placed, self.condition("VirtualMachineCreated", "False", "Error", SHORTAGE)]);
                failure = Some(("CreateFailure", SHORTAGE));
            }
            (false, 1) if is_placed => {
                *status = json!({"conditions": [placed], "uniqueID": "1", "biosUUID": "1", "powerState": "PoweredOff", "zone": zone});
            }
            (false, _) if is_placed => {}
            (false, roll) if (is_full && roll > 0) || (is_patient && roll > 1) => {
                let is_refusal = is_full && (!is_patient || self.rng.bool());
                let message = if is_refusal { REFUSALS[self.rng.usize(..2)] } else { WAITS[self.rng.usize(..4)] };
                if !self.keeps_first_message || status["conditions"].is_null() {
                    status["conditions"] = json!([self.condition(PLACEMENT, "False", "NotReady", message)]);
                }
                failure = Some(("CreateFailure", message));
            }
            (false, _) => status["conditions"] = json!([placed]),
        }
        if let Some((reason, message)) = failure {
            let subject = json!({"uid": vm.object["metadata"]["uid"]});
            let now = self.now().to_string();
            let mut event = object("Event", &format!("{name}.1"), Value::Null);
            json_patch::merge(
                &mut event,
                &json!({"involvedObject": subject, "reason": reason, "message": message, "lastTimestamp": now}),
            );
            vm.event = Some(event);
        }
        self.vms.insert(name.into(), vm);
    }

    fn machines(&self) -> Vec<String> {
        let machines = self.management.0.iter().filter(|object| object["kind"] == "BerthMachine");
        machines.map(|machine| machine["metadata"]["name"].as_str().unwrap().into()).collect()
    }

    /// As (pool, zone).
    fn refused_zones(&self) -> BTreeSet<(String, String)> {
        let pools = self.management().groups.get("red", "oak").unwrap().spec.pools.clone();
        pools.iter().flat_map(|pool| pool.refused_zones.iter().map(|zone| (pool.name.clone(), zone.clone()))).collect()
    }

    fn step(&mut self) {
        let name = self.rng.choice(self.machines()).unwrap();
        self.second += if self.rng.u8(..40) == 0 { 200 } else { 1 };
        match self.rng.u8(..10) {
            0 | 1 => {
                let before = self.refused_zones();
                self.plan(true);
                for (pool, zone) in before.difference(&self.refused_zones()) {
                    assert!(
                        self.cached.values().any(|vm| vm.pool == *pool),
                        "{pool} may go back to {zone} with no word from the next zone"
                    );
                }
            }
            2 | 3 => self.reconcile(&name),
            4 | 5 => self.cached = self.vms.clone(),
            _ => self.operate(&name, true),
        }
    }

    fn keeps_each_pool_in_one_zone(&self) -> bool {
        let in_vcenter = || self.vms.values().filter(|vm| vm.is_in_vcenter());
        in_vcenter().all(|one| in_vcenter().all(|other| one.pool != other.pool || one.zone() == other.zone()))
    }

    /// With room everywhere, every machine must come to run.
    fn settles(&mut self) -> bool {
        self.full.clear();
        for _ in 0..100 {
            self.second += 1;
            self.cached = self.vms.clone();
            self.plan(false);
            for name in self.machines() {
                self.reconcile(&name);
                self.operate(&name, false);
            }
            if self.management().berth_machines.iter().all(|machine| machine.spec.provider_id.is_some()) {
                return true;
            }
        }
        false
    }
}

#[test]
fn no_order_of_reports_deletes_a_vm_from_vcenter_or_splits_a_pool() {
    let mut moved = 0;
    for seed in 0..1000 {
        let mut history = History::new(seed);
        let has_room_everywhere = history.full.is_empty();
        for step in 0..history.rng.usize(20..300) {
            history.step();
            assert!(history.keeps_each_pool_in_one_zone(), "seed {seed}, step {step}");
        }
        assert!(history.settles(), "seed {seed} never settles: {:#}", json!(history.management.0));
        assert!(history.keeps_each_pool_in_one_zone(), "seed {seed}");
        assert!(!has_room_everywhere || history.deletions == 0, "seed {seed} deleted a VM that only waited");
        moved += usize::from(history.deletions > 0);
    }
    assert!(moved > 100, "only {moved} histories moved a pool");
}
