//! The hosts and VMs that a rehearsal changes. Everything else is asked of the real inventory.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use berth_model::{Holding, Hosts, Inventory, ObjectKey, Vm, VmId, Vms};
use berth_placement::{ClassRoom, FreeVolume, Host, HostId, Labels, Resources, Rule, SiteId, VolumeRequest};
use imbl::{OrdMap, Vector};

use crate::pools::{site::Site, tenant::Tenant};

#[derive(Clone)]
pub(super) struct ImaginedVm {
    pub vm: Vm,
    pub site: SiteId,
    /// With `None`, it is left for planning to count, with its volumes.
    pub load: Option<Load>,
    /// The volumes that it had before the rehearsal, whose room comes back when it goes.
    pub volumes: Vec<VolumeRequest>,
}

/// What a VM's Pod takes of its host.
#[derive(Clone)]
pub(super) struct Load {
    pub request: Resources,
    pub priority: i32,
}

impl ImaginedVm {
    pub(super) fn host(&self) -> Option<HostId> {
        Some(self.site.host(self.vm.host.as_ref()?))
    }
}

/// Clones share their structure, so a plan that still refers to one costs the next change nothing.
#[derive(Clone, Default)]
pub(super) struct Imagined {
    /// With the load of the VMs below.
    hosts: OrdMap<HostId, Arc<Host>>,
    /// By BerthMachine.
    vms: OrdMap<ObjectKey, Arc<ImaginedVm>>,
    /// The volumes that have been deleted, each with a host that reached it.
    freed: Vector<(HostId, VolumeRequest)>,
}

impl Imagined {
    /// The hosts' load must leave out the VMs that will be added.
    pub(super) fn new(hosts: impl IntoIterator<Item = Host>) -> Self {
        Self { hosts: hosts.into_iter().map(|host| (host.id.clone(), Arc::new(host))).collect(), ..Self::default() }
    }

    pub(super) fn vm(&self, machine: &ObjectKey) -> Option<&ImaginedVm> {
        self.vms.get(machine).map(Arc::as_ref)
    }

    /// Adds, replaces or removes a machine's VM.
    pub(super) fn set_vm(&mut self, machine: &ObjectKey, vm: Option<ImaginedVm>) {
        if let Some(old) = self.vms.remove(machine) {
            self.count(&old, -1);
            if let Some(host) = old.host().filter(|_| vm.is_none()) {
                self.freed.extend(old.volumes.iter().map(|volume| (host.clone(), volume.clone())));
            }
        }
        if let Some(new) = vm {
            self.count(&new, 1);
            self.vms.insert(machine.clone(), new.into());
        }
    }

    pub(super) fn edit_vm(&mut self, machine: &ObjectKey, edit: impl FnOnce(&mut Vm)) {
        if let Some(mut imagined) = self.vm(machine).cloned() {
            edit(&mut imagined.vm);
            self.set_vm(machine, Some(imagined));
        }
    }

    /// Adds the VM's load to its host, so many times.
    pub(super) fn count(&mut self, vm: &ImaginedVm, times: i64) {
        if let Some((host, load)) = vm.host().and_then(|host| self.hosts.get_mut(&host)).zip(vm.load.as_ref()) {
            let Host { used, used_by_priority, .. } = Arc::make_mut(host);
            for total in [used, used_by_priority.entry(load.priority).or_default()] {
                load.request.iter().for_each(|(name, amount)| total.add(name, amount * times));
            }
        }
    }

    /// Changes the chosen hosts, and returns their ids.
    pub(super) fn edit_hosts(
        &mut self,
        is_chosen: impl Fn(&Host) -> bool,
        edit: impl Fn(&mut Host),
    ) -> BTreeSet<HostId> {
        let chosen: BTreeSet<_> =
            self.hosts.values().filter(|host| is_chosen(host)).map(|host| host.id.clone()).collect();
        for id in &chosen {
            self.hosts.get_mut(id).into_iter().for_each(|host| edit(Arc::make_mut(host)));
        }
        chosen
    }

    /// The BerthMachines whose VMs are on these hosts.
    pub(super) fn machines_on(&self, hosts: &BTreeSet<HostId>) -> BTreeSet<ObjectKey> {
        let there = self.vms.iter().filter(|(_, vm)| vm.host().is_some_and(|host| hosts.contains(&host)));
        there.map(|(machine, _)| machine.clone()).collect()
    }

    /// The tenants, with this in place of their real hosts and VMs.
    pub(super) fn show_to<'a>(&self, tenants: impl Iterator<Item = &'a Tenant>) -> Vec<Tenant> {
        let all = Arc::new(self.clone());
        let mut by_site: BTreeMap<SiteId, Arc<dyn Hosts>> = BTreeMap::new();
        let mut tenants: Vec<_> = tenants.cloned().collect();
        for Site { id, inventory: Inventory { vms, hosts, .. }, .. } in
            tenants.iter_mut().flat_map(|tenant| &mut tenant.sites)
        {
            *vms = all.clone();
            if let Some(real) = hosts.take() {
                let imagined =
                    || Arc::new(ImaginedHosts { real, site: id.clone(), all: all.clone() }) as Arc<dyn Hosts>;
                *hosts = Some(by_site.entry(id.clone()).or_insert_with(imagined).clone());
            }
        }
        tenants
    }
}

impl Vms for Imagined {
    fn vm(&self, id: &VmId) -> Option<Vm> {
        Some(self.vms.get(&id.owner)?.vm.clone())
    }

    fn holdings(&self, _: &str) -> Vec<Holding> {
        Vec::new()
    }

    fn name_of_vm(&self, id: &VmId) -> Option<String> {
        Some(self.vms.get(&id.owner)?.vm.id.name.clone())
    }

    fn vm_with_address(&self, _: &VmId, _: Option<&str>, _: IpAddr) -> Option<String> {
        None
    }
}

struct ImaginedHosts {
    real: Arc<dyn Hosts>,
    site: SiteId,
    all: Arc<Imagined>,
}

impl ImaginedHosts {
    fn here(&self) -> impl Iterator<Item = &Host> {
        let from_first = self.all.hosts.range(self.site.host("")..).map(|(_, host)| &**host);
        from_first.take_while(|host| host.id.site == self.site)
    }
}

impl Hosts for ImaginedHosts {
    fn list(&self, _: &SiteId) -> Vec<Host> {
        self.here().cloned().collect()
    }

    fn counted_on(&self, id: &VmId) -> Option<&str> {
        self.all.vms.get(&id.owner).filter(|vm| vm.load.is_some() && vm.site == self.site)?.vm.host.as_deref()
    }

    fn has_pod(&self, id: &VmId, node: &str) -> bool {
        self.counted_on(id) == Some(node)
    }

    fn dead_zones(&self, key: &str) -> Vec<String> {
        if self.here().all(|host| !host.down) {
            return Vec::new();
        }
        let live: BTreeSet<_> = self.here().filter(|host| !host.down).map(|host| host.zone(key)).collect();
        self.zones(key).into_iter().filter(|zone| !live.contains(zone.as_str())).collect()
    }

    fn are_dead(&self) -> bool {
        self.here().next().is_some() && self.here().all(|host| host.down)
    }

    fn labels(&self, node: &str) -> Option<&Labels> {
        self.real.labels(node)
    }

    fn zones(&self, key: &str) -> Vec<String> {
        self.real.zones(key)
    }

    fn has_zones(&self, key: &str) -> bool {
        self.real.has_zones(key)
    }

    fn free_volumes(&self, site: &SiteId) -> Vec<FreeVolume> {
        self.real.free_volumes(site)
    }

    fn class_rooms(&self, site: &SiteId) -> Vec<ClassRoom> {
        let mut rooms = self.real.class_rooms(site);
        for (host, volume) in self.all.freed.iter().filter(|(host, _)| host.site == self.site) {
            let segments = rooms
                .iter_mut()
                .filter(|room| room.is_reclaimed && room.class == volume.class)
                .flat_map(|room| &mut room.segments);
            let own = self
                .all
                .hosts
                .get(host)
                .and_then(|host| segments.into_iter().find(|segment| segment.reach.matches(host)));
            if let Some(segment) = own {
                segment.free = segment.free.saturating_add(volume.size);
                segment.largest = segment.largest.max(volume.size);
            }
        }
        rooms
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
}
