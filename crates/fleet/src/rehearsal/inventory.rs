//! An inventory whose hosts and VMs a rehearsal has changed. Everything else is asked of the real one.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use berth_api::{Architecture, BerthMachineSpec, Finding};
use berth_model::{Abilities, Blueprint, Inventory, Manifests, Needs, ObjectKey, UnknownField, Vm, VmId, VmRequest};
use berth_placement::{FreeVolume, Host, Labels, Resources, Rule, Selector, node_name};

pub(super) struct ImaginedInventory {
    pub real: Arc<dyn Inventory>,
    /// The site's id.
    pub site: String,
    /// By site id, with the planner's names. Their load leaves out Berth's own VMs.
    pub hosts: Arc<BTreeMap<String, Vec<Host>>>,
    /// By BerthMachine.
    pub vms: Arc<BTreeMap<ObjectKey, Vm>>,
    /// The site id of each of those VMs.
    pub sites: Arc<BTreeMap<ObjectKey, String>>,
    /// What they request. One that is not here is left for planning to count, with its volumes.
    pub loads: Arc<BTreeMap<ObjectKey, Resources>>,
}

impl ImaginedInventory {
    fn counted(&self) -> impl Iterator<Item = (&Vm, &str, &Resources)> {
        let here = self.vms.iter().filter(|(key, _)| self.sites.get(key) == Some(&self.site));
        here.filter_map(|(key, vm)| Some((vm, vm.host.as_deref()?, self.loads.get(key)?)))
    }
}

impl Inventory for ImaginedInventory {
    fn hosts(&self) -> Option<Vec<Host>> {
        let as_node =
            |host: &Host| Host { name: node_name(&host.name).into(), given_labels: Labels::new(), ..host.clone() };
        let mut hosts: BTreeMap<_, _> =
            self.hosts.get(&self.site)?.iter().map(|host| (node_name(&host.name), as_node(host))).collect();
        self.counted()
            .for_each(|(_, host, load)| hosts.get_mut(host).into_iter().for_each(|host| host.used.add_all(load)));
        Some(hosts.into_values().collect())
    }

    fn vm(&self, id: &VmId) -> Option<Vm> {
        self.vms.get(&id.owner).cloned()
    }

    fn name_of_vm(&self, id: &VmId) -> Option<String> {
        self.vms.get(&id.owner).map(|vm| vm.id.name.clone())
    }

    fn counted_machines(&self) -> BTreeMap<(&str, &str), &str> {
        self.counted().map(|(vm, host, _)| ((vm.id.namespace.as_str(), vm.id.machine.as_str()), host)).collect()
    }

    fn dead_zones(&self, key: &str) -> Vec<String> {
        let Some(hosts) = self.hosts.get(&self.site) else { return self.real.dead_zones(key) };
        let live: BTreeSet<_> = hosts.iter().filter(|host| !host.down).map(|host| host.zone(key)).collect();
        self.zones(key).into_iter().flatten().filter(|zone| !live.contains(zone.as_str())).collect()
    }

    fn is_dead(&self) -> bool {
        self.hosts.get(&self.site).is_some_and(|hosts| !hosts.is_empty() && hosts.iter().all(|host| host.down))
    }

    fn has_zones(&self, key: &str) -> Option<bool> {
        self.real.has_zones(key)
    }

    fn abilities(&self) -> Abilities {
        self.real.abilities()
    }

    fn listed_zones(&self, namespace: &str) -> Option<BTreeSet<String>> {
        self.real.listed_zones(namespace)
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

    fn unknown_field(&self, spec: &BerthMachineSpec) -> Option<UnknownField> {
        self.real.unknown_field(spec)
    }

    fn affinities(&self, spec: &BerthMachineSpec) -> Result<Vec<Selector>, Finding> {
        self.real.affinities(spec)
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

    fn cpu_model(&self, hosts: &[&Host], recorded: Option<&str>) -> Option<String> {
        self.real.cpu_model(hosts, recorded)
    }

    fn named_claim(&self, spec: &BerthMachineSpec) -> Option<String> {
        self.real.named_claim(spec)
    }
}
