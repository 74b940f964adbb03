//! What happens around Berth: KubeVirt, Cluster API and an IPAM provider.

use serde_json::{Value, json};

use super::*;

fn is_silent(host: &Value) -> bool {
    host["status"]["conditions"][0]["status"] == "Unknown"
}

fn is_fenced(host: &Value) -> bool {
    host["spec"]["taints"][0]["key"] == keys::OUT_OF_SERVICE
}

impl World {
    pub(super) fn fence_silent_hosts(&mut self, site: usize) {
        for host in self.sites[site].objects.0.iter_mut().filter(|host| is_silent(host)) {
            host["spec"] = json!({"taints": [{"key": keys::OUT_OF_SERVICE, "effect": "NoExecute"}]});
        }
    }

    /// The host of a VM's instance.
    fn host_of(&mut self, site: usize, vm: &str) -> Option<Value> {
        let objects = &mut self.sites[site].objects;
        let host = objects.find(INSTANCE, vm)?["status"]["nodeName"].as_str()?.to_owned();
        Some(objects.get("Node", &host).clone())
    }

    pub(super) fn run_hosts(&mut self) {
        for site in 0..SITES.len() {
            for name in self.sites[site].objects.names(VM) {
                let vm = self.sites[site].objects.get(VM, &name).clone();
                match self.host_of(site, &name) {
                    Some(host) if is_fenced(&host) => self.sites[site].objects.remove(&[INSTANCE], &name),
                    Some(host) if is_silent(&host) => {}
                    _ if is_deleting(&vm) => self.remove_vm(site, &name, &vm),
                    None if vm["spec"]["runStrategy"] == "Always" || vm.get("status").is_none() => {
                        self.boot(site, &name)
                    }
                    _ => {}
                }
            }
        }
    }

    /// The disks that a VM still lists go with it.
    fn remove_vm(&mut self, site: usize, name: &str, vm: &Value) {
        if !berth_backends::data_disks(&vm["spec"]).is_empty() && vm["status"]["hasServed"] == true {
            assert!(self.asked.contains(name), "seed {}: nobody asked for the data of {name} to go", self.seed);
            self.seen.insert("disk deleted");
        }
        self.sites[site].objects.remove(&[VM, INSTANCE], name);
    }

    fn boot(&mut self, site: usize, name: &str) {
        let now = self.now();
        let objects = &mut self.sites[site].objects;
        let open: Vec<_> = objects.all("Node").filter(|host| !is_silent(host)).collect();
        let Some(host) = self.rng.choice(open).map(|host| host["metadata"]["name"].clone()) else { return };
        let vm = objects.get(VM, name);
        json_patch::merge(vm, &json!({"status": {}}));
        let mut instance = object(INSTANCE, name, vm["spec"]["template"]["spec"].clone());
        let uid = format!("{name}-{}", self.round);
        json_patch::merge(
            &mut instance["metadata"],
            &json!({"labels": vm["metadata"]["labels"], "uid": uid, "creationTimestamp": now}),
        );
        instance["status"] = json!({"phase": "Running", "nodeName": host});
        objects.0.push(instance);
    }

    /// The check has no limit, and the guest's Node is silent whenever its host or its site is.
    pub(super) fn run_health_check(&mut self) {
        for name in self.home.names("Machine") {
            if self.home.get("BerthMachine", &name)["spec"]["providerID"].is_null() {
                continue;
            }
            let is_ready = (0..SITES.len()).any(|site| {
                self.sites[site].link != Link::Cut && self.host_of(site, &name).is_some_and(|host| !is_silent(&host))
            });
            let silence = self.node_silence.entry(name.clone()).or_default();
            *silence = if is_ready { 0 } else { *silence + 1 };
            let machine = self.home.get("Machine", &name);
            if is_deleting(machine) {
                continue;
            }
            let is_skipped = machine["metadata"]["annotations"].get(keys::capi::SKIP_REMEDIATION).is_some();
            let has_failed = *silence >= PATIENCE && !is_skipped;
            let conditions = json!([
                {"type": "NodeReady", "status": if is_ready { "True" } else { "Unknown" }},
                {"type": "HealthCheckSucceeded", "status": if has_failed { "False" } else { "True" }},
            ]);
            machine["status"] = json!({"nodeRef": {"name": name}, "conditions": conditions});
            if has_failed {
                self.seen.insert("remediated");
                self.delete_machine(&name);
            }
        }
    }

    pub(super) fn run_machine_sets(&mut self) {
        for (pool, replicas) in POOLS.into_iter().zip(self.replicas) {
            self.home.patch("MachineDeployment", pool, json!({"spec": {"replicas": replicas}}));
            for _ in self.home.names("Machine").iter().filter(|name| name.starts_with(pool)).count()..replicas {
                self.serial += 1;
                let [machine, owner] = self.home.machine(pool, &format!("{pool}-{:03}", self.serial));
                machine["metadata"]["uid"] = self.serial.to_string().into();
                owner["metadata"]["ownerReferences"] = owned_by_set(pool);
                owner["metadata"]["ownerReferences"][0]["controller"] = true.into();
                owner["spec"]["bootstrap"] = json!({"dataSecretName": "data"});
            }
        }
    }

    /// It gives an address out again as soon as its claim is deleted. The name of a claim's address is that address.
    pub(super) fn run_address_provider(&mut self) {
        let given = |claim: &Value| claim["status"]["addressRef"]["name"].as_str().map(String::from);
        let taken: BTreeSet<_> = self.home.all(CLAIM).filter(|claim| !is_deleting(claim)).filter_map(given).collect();
        let mut free = (1..200).map(|last| format!("192.0.2.{last}")).filter(|address| !taken.contains(address));
        let mut waiting: Vec<_> =
            self.home.0.iter_mut().filter(|claim| claim["kind"] == CLAIM && given(claim).is_none()).collect();
        self.rng.shuffle(&mut waiting);
        for claim in waiting {
            claim["status"] = json!({"addressRef": {"name": free.next()}});
        }
    }
}
