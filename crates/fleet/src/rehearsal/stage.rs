//! An inventory whose hosts and VMs a rehearsal has changed. Everything else is asked of the real one.

use std::{collections::BTreeMap, sync::Arc};

use berth_api::{Architecture, BerthMachineSpec, Finding};
use berth_backends::{Blueprint, Inventory, Manifests, Needs, Vm, VmId, VmRequest};
use berth_placement::{FreeVolume, Host, Labels, Rule};

pub(super) struct Stage {
    pub real: Arc<dyn Inventory>,
    /// Their load leaves out Berth's own VMs, which a survey then counts from `vms`.
    pub hosts: Arc<Option<Vec<Host>>>,
    /// By the BerthMachine's `namespace/name`.
    pub vms: Arc<BTreeMap<String, Vm>>,
}

impl Inventory for Stage {
    fn hosts(&self) -> Option<Vec<Host>> {
        (*self.hosts).clone()
    }

    fn vm(&self, id: &VmId) -> Option<Vm> {
        self.vms.get(&id.owner).cloned()
    }

    fn counted_machines(&self) -> BTreeMap<(&str, &str), &str> {
        BTreeMap::new()
    }

    fn dead_zones(&self, key: &str) -> Vec<String> {
        let is_dead = |zone: &String| self.hosts.iter().flatten().all(|host| host.down || host.zone(key) != zone);
        self.zones(key).into_iter().flatten().filter(is_dead).collect()
    }

    fn host_labels(&self, host: &str) -> Option<&Labels> {
        self.real.host_labels(host)
    }

    fn zones(&self, key: &str) -> Option<Vec<String>> {
        self.real.zones(key)
    }

    fn unreadable(&self) -> Vec<&'static str> {
        self.real.unreadable()
    }

    fn free_volumes(&self) -> Vec<FreeVolume> {
        self.real.free_volumes()
    }

    fn updates_live(&self) -> bool {
        self.real.updates_live()
    }

    fn architecture(&self, spec: &BerthMachineSpec) -> Option<Architecture> {
        self.real.architecture(spec)
    }

    fn needs(&self, blueprint: &Blueprint) -> Result<Needs, Finding> {
        self.real.needs(blueprint)
    }

    fn render(&self, request: &VmRequest) -> Manifests {
        self.real.render(request)
    }

    fn foresee(&self, id: &VmId, manifests: &Manifests, host: Option<&str>) -> Vm {
        self.real.foresee(id, manifests, host)
    }

    fn migration_rules(&self, vm: &Vm) -> Vec<Rule> {
        self.real.migration_rules(vm)
    }

    fn cpus_differ(&self) -> bool {
        self.real.cpus_differ()
    }

    fn shared_cpu_model(&self, hosts: &[&Host]) -> Option<String> {
        self.real.shared_cpu_model(hosts)
    }
}
