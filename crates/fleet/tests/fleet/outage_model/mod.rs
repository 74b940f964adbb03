//! Random histories on two sites, in a world of plain objects: outages that end, a manager that is away, addresses, restores
//! and stale records. No data disk goes unless a person or a rollout asked, and no address is on two VMs.

mod manager;
mod platform;

use std::collections::{BTreeMap, BTreeSet};

use berth_api::{SiteName, keys};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::objects::*;

const INSTANCE: &str = "VirtualMachineInstance";
const VM: &str = "VirtualMachine";
const CLAIM: &str = "IPAddressClaim";
/// Each is one zone of the same name.
const SITES: [&str; 2] = ["dc1", "dc2"];
const HOSTS: [&str; 3] = ["h0", "h1", "h2"];
/// Only the first has data disks.
const POOLS: [&str; 2] = ["db", "web"];
/// The rounds of silence after which a health check acts, and a site that is declared gone counts as gone.
const PATIENCE: u32 = 3;

#[derive(Clone, Copy, PartialEq)]
enum Link {
    Up,
    Cut,
    /// Its Secret leads to an empty cluster.
    Swapped,
}

struct Site {
    objects: Objects,
    link: Link,
    /// For how many of the manager's rounds it has not answered as itself.
    silence: u32,
    /// It has answered the manager since the user listed it as gone.
    has_answered: bool,
}

struct World {
    seed: u64,
    rng: Rng,
    round: u32,
    serial: u32,
    home: Objects,
    sites: [Site; 2],
    replicas: [usize; 2],
    is_manager_away: bool,
    /// By Machine: for how many rounds its Node has been silent.
    node_silence: BTreeMap<String, u32>,
    /// The Machines that a person or a rollout has deleted.
    asked: BTreeSet<String>,
    /// The VMs that were left on a site which the user had declared gone.
    given_up: BTreeSet<String>,
    /// What has happened, so that the test can tell that its histories are not trivial.
    seen: BTreeSet<&'static str>,
}

fn site_name(site: usize) -> SiteName {
    SITES[site].to_owned().into()
}

fn annotated(key: &str, value: impl Into<Value>) -> Value {
    json!({"metadata": {"annotations": {key: value.into()}}})
}

fn is_deleting(object: &Value) -> bool {
    object["metadata"].get("deletionTimestamp").is_some()
}

impl World {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut home = Objects::cluster(false);
        let zones = SITES.map(|site| json!({"name": site, "infrastructure": {"kubeconfigSecretName": site}}));
        home.patch("BerthCluster", "oak", json!({"metadata": {"uid": "first"}, "spec": {"zones": zones}}));
        home.0.push(object("VirtualMachineGroup", "oak", json!({})));
        let replicas = [rng.usize(1..4), rng.usize(1..3)];
        for (pool, replicas) in POOLS.into_iter().zip(replicas) {
            let from_pool = json!([{"apiGroup": "example.com", "kind": "Pool", "name": "all"}]);
            let disks = json!([{"name": "data", "size": "1Gi", "accessModes": ["ReadWriteMany"]}]);
            let spec = json!({
                "placement": {"zonePolicy": "Spread"},
                "networks": [{"name": "vlan", "multus": "vlan", "addressesFromPools": from_pool}],
                "rootDisk": rng.bool().then(|| json!({"size": "1Gi", "accessModes": ["ReadWriteMany"]})),
                "disks": if pool == "db" { disks } else { json!([]) },
            });
            home.pool(pool, replicas as u32, spec);
        }
        let sites = SITES.map(|zone| {
            let mut objects = Objects(vec![object("NetworkAttachmentDefinition", "vlan", json!({}))]);
            HOSTS.into_iter().for_each(|host| _ = objects.host(host, zone, 64));
            Site { objects, link: Link::Up, silence: 0, has_answered: false }
        });
        Self {
            seed,
            rng,
            round: 0,
            serial: 0,
            home,
            sites,
            replicas,
            is_manager_away: false,
            node_silence: BTreeMap::new(),
            asked: BTreeSet::new(),
            given_up: BTreeSet::new(),
            seen: BTreeSet::new(),
        }
    }

    /// A round takes a minute.
    fn now(&self) -> String {
        format!("2026-01-01T{:02}:{:02}:00Z", self.round / 60, self.round % 60)
    }

    fn delete_machine(&mut self, name: &str) {
        let now = self.now();
        let machine = self.home.get("Machine", name);
        if !is_deleting(machine) {
            machine["metadata"]["deletionTimestamp"] = now.into();
        }
    }

    fn set_ready(&mut self, site: usize, host: &str, status: &str) {
        let ready = json!({"type": "Ready", "status": status, "lastTransitionTime": self.now()});
        self.sites[site].objects.patch(
            "Node",
            host,
            json!({"spec": {"taints": null}, "status": {"conditions": [ready]}}),
        );
    }

    fn disturb(&mut self) {
        let site = self.rng.usize(..SITES.len());
        let host = self.rng.choice(HOSTS).unwrap();
        let machine = self.rng.choice(self.home.names("Machine"));
        match (self.rng.u8(..16), machine) {
            (0..3, _) => self.set_ready(site, host, "Unknown"),
            (3, _) => HOSTS.into_iter().for_each(|host| self.set_ready(site, host, "True")),
            (4, _) => self.fence_silent_hosts(site),
            (5, _) => self.sites[site].link = self.rng.choice([Link::Cut, Link::Swapped]).unwrap(),
            (6, _) => self.sites[site].link = Link::Up,
            (7, _) => self.home.patch("BerthCluster", "oak", annotated(keys::GONE_SITES, SITES[1])),
            (8, _) => self.is_manager_away = !self.is_manager_away,
            (9, _) => self.restore(),
            (10, _) => self.replicas[0] += 1,
            (11, _) => {
                let Some(claim) = self.rng.choice(self.home.names(CLAIM)) else { return };
                self.home.patch(CLAIM, &claim, json!({"metadata": {"deletionTimestamp": self.now()}}));
            }
            (12, Some(machine)) => {
                self.asked.insert(machine.clone());
                self.delete_machine(&machine);
            }
            (_, Some(machine)) => self.forge(&machine, host),
            (_, None) => {}
        }
    }

    /// Gives a machine that has run a record from another time, or one that makes no sense.
    fn forge(&mut self, machine: &str, host: &str) {
        if self.home.get("BerthMachine", machine)["spec"]["providerID"].is_null() {
            return;
        }
        let instance =
            self.sites.iter_mut().find_map(|site| site.objects.find(INSTANCE, machine)).cloned().unwrap_or_default();
        let replace =
            |instance: &Value, host: &Value| json!({"instance": instance, "host": host, "since": 1, "way": "Replace"});
        let forgeries = [
            (keys::EVACUATION, replace(&"another".into(), &host.into()).to_string()),
            (keys::EVACUATION, replace(&instance["metadata"]["uid"], &instance["status"]["nodeName"]).to_string()),
            (keys::DECISION, json!({"vm": "another", "steering": "Free"}).to_string()),
            (keys::DECISION, "{half a record".into()),
        ];
        let (key, text) = self.rng.choice(forgeries).unwrap();
        self.home.patch("BerthMachine", machine, annotated(key, text));
    }

    /// Everything comes back with a new uid, no status and no owners but its controller, and addresses are dealt anew.
    fn restore(&mut self) {
        if self.home.0.iter().any(is_deleting) {
            return;
        }
        self.seen.insert("restored");
        for object in self.home.0.iter_mut().filter(|object| object["kind"] != "Cluster") {
            object["metadata"]["uid"] = format!("restored-{}", self.round).into();
            object["status"] = json!({});
            if object["kind"] == CLAIM {
                object["metadata"]["ownerReferences"] = json!([]);
            }
        }
    }

    fn advance(&mut self) {
        self.round += 1;
        self.run_hosts();
        self.run_health_check();
        self.run_machine_sets();
        self.run_address_provider();
        if !self.is_manager_away {
            self.run_manager();
        }
        let vms = self.sites.iter().flat_map(|site| site.objects.all(VM));
        let mut addresses = BTreeSet::new();
        for vm in vms.filter(|vm| !self.given_up.contains(vm["metadata"]["name"].as_str().unwrap())) {
            let address = vm["metadata"]["annotations"][keys::ADDRESSES].as_str().unwrap();
            assert!(addresses.insert(address), "seed {}: {address} is on two VMs", self.seed);
        }
    }

    fn play(&mut self) {
        (0..6).for_each(|_| self.advance());
        for _ in 0..self.rng.u8(4..12) {
            self.disturb();
            (0..self.rng.u8(..5)).for_each(|_| self.advance());
        }
        self.is_manager_away = false;
        for site in 0..SITES.len() {
            self.sites[site].link = Link::Up;
            HOSTS.into_iter().for_each(|host| self.set_ready(site, host, "True"));
        }
        (0..10).for_each(|_| self.advance());
        for machine in self.home.all("Machine") {
            assert!(!is_deleting(machine), "seed {}: a deletion hangs: {machine}", self.seed);
            let is_skipped = machine["metadata"]["annotations"].get(keys::capi::SKIP_REMEDIATION).is_some();
            assert!(!is_skipped, "seed {}: a hold has outlasted its outage: {machine}", self.seed);
        }
    }
}

#[test]
fn no_history_costs_a_data_disk_or_puts_an_address_on_two_vms() {
    let mut seen = BTreeSet::new();
    for seed in 0..150 {
        let mut world = World::new(seed);
        world.play();
        seen.append(&mut world.seen);
    }
    let expected =
        ["conflict", "corrected", "disk deleted", "disk kept", "given up", "held", "remediated", "restored", "stale"];
    assert_eq!(Vec::from_iter(seen), expected);
}
