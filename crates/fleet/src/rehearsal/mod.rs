//! Plays a change forward in memory. Berth's part is the manager's own deciding code; Cluster API, the scheduler
//! and the platform are imitated, and every VM starts at once on its planned host.

mod acts;
pub(crate) mod adoption;
mod cluster_api;
pub(crate) mod edits;
pub(crate) mod forecast;
mod inventory;
mod loss;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use berth_api::{Finding, PoolKind, capi::MachineSet, keys};
use berth_model::{AttachedDisk, Eviction, ObjectKey, Vm, key_of, name_of};
use berth_placement::{Disk, Host, PoolId, Resources, node_name};
use forecast::{Blockage, Forecast, Step, ZoneChange, blockages};
use inventory::ImaginedInventory;
use kube::ResourceExt;

use crate::{
    decisions::outcome::Outcome,
    pipeline::plan_region,
    planning::region::{Mode, Policy},
    pools::{management::Management, reader::PoolReader, tenant::Tenant},
};

/// A fleet in make-believe.
pub struct Rehearsal {
    management: Management,
    tenants: Vec<Tenant>,
    /// By site id.
    hosts: Arc<BTreeMap<String, Vec<Host>>>,
    /// By BerthMachine.
    vms: Arc<BTreeMap<ObjectKey, Vm>>,
    sites: Arc<BTreeMap<ObjectKey, String>>,
    loads: Arc<BTreeMap<ObjectKey, Resources>>,
    /// For control planes that Berth cannot read, which would otherwise shrink with each deletion.
    replicas: BTreeMap<PoolId, u32>,
    /// For pools that ask for more than could ever run.
    most_replicas: BTreeMap<PoolId, u32>,
    steps: Vec<Step>,
    zone_changes: Vec<ZoneChange>,
    /// By BerthMachine: what its evacuation has last waited for.
    waits: BTreeMap<ObjectKey, Finding>,
    /// By BerthMachine: the VMs that wait for a silent host, as they were, each with that host.
    silenced: BTreeMap<ObjectKey, (String, Vm)>,
    quorum_lost: BTreeSet<ObjectKey>,
    /// Machines that nothing would replace or move.
    stranded: Vec<Blockage>,
    unchecked: usize,
    /// Machines that were stuck before the change, and so are not its doing.
    already_waiting: BTreeSet<ObjectKey>,
    serial: u32,
}

impl Rehearsal {
    /// Starts from the `tenants` of one region, with every machine that has a place running and
    /// whatever is under way finished.
    pub fn new(management: &Management, tenants: &[Tenant]) -> Self {
        let outcome = plan_region(management, tenants, Mode::Reconcile, &Policy::default());
        let mut hosts = outcome.inputs.iter().find_map(|input| input.hosts.clone());
        let mut rehearsal = Self {
            management: management.clone(),
            tenants: tenants.to_vec(),
            hosts: Arc::default(),
            vms: Arc::default(),
            sites: Arc::default(),
            loads: Arc::default(),
            replicas: BTreeMap::new(),
            most_replicas: BTreeMap::new(),
            stranded: Vec::new(),
            unchecked: 0,
            steps: Vec::new(),
            zone_changes: Vec::new(),
            waits: BTreeMap::new(),
            silenced: BTreeMap::new(),
            quorum_lost: BTreeSet::new(),
            already_waiting: BTreeSet::new(),
            serial: 0,
        };
        let mut by_name: BTreeMap<_, _> = hosts.iter_mut().flatten().map(|host| (host.name.clone(), host)).collect();
        for (cluster, pool) in outcome.pools() {
            if pool.kind == PoolKind::ControlPlane {
                rehearsal.replicas.insert(pool.id.clone(), pool.replicas);
            }
            if pool.spec.cut_to.is_some() {
                rehearsal.most_replicas.insert(pool.id.clone(), pool.places.len() as u32);
            }
            let asked = &outcome.inputs[cluster.input].pools[pool.position].members;
            for (place, asked) in pool.places.iter().zip(asked) {
                let Some((member, decision)) = &place.machine else { continue };
                let Ok(site) = cluster.tenant.site(&decision.site) else { continue };
                Arc::make_mut(&mut rehearsal.sites).insert(key_of(&*member.machine), site.id.clone());
                let host = if asked.reserved.is_none() {
                    place.host.as_ref().and_then(|name| by_name.get_mut(name))
                } else {
                    None
                };
                if let Some((host, needs)) = host.zip(cluster.tenant.needs_of(member, decision).ok()) {
                    needs.shape.request.iter().for_each(|(name, amount)| host.used.add(name, -amount));
                    Arc::make_mut(&mut rehearsal.loads).insert(key_of(&*member.machine), needs.shape.request);
                }
                match place.vm.clone().filter(|_| member.machine.spec.provider_id.is_some()) {
                    Some(vm) => {
                        Arc::make_mut(&mut rehearsal.vms).insert(vm.id.owner.clone(), vm);
                        if !member.owner.status.has_node {
                            rehearsal.join(member);
                        }
                    }
                    None => rehearsal.boot(&cluster.tenant, member, decision, place.host.as_deref()),
                }
            }
        }
        let seen = tenants.iter().filter(|tenant| tenant.sees_hosts()).flat_map(Tenant::sites);
        let mut by_site: BTreeMap<_, Vec<_>> = seen.map(|site| (site.id.clone(), Vec::new())).collect();
        for host in hosts.into_iter().flatten() {
            let site = by_site.iter_mut().find(|(id, _)| host.site().is_none_or(|own| own == *id));
            site.into_iter().for_each(|(_, hosts)| hosts.push(host.clone()));
        }
        rehearsal.hosts = Arc::new(by_site);
        rehearsal.assume_readiness();
        rehearsal.settle();
        rehearsal.already_waiting = blockages(&rehearsal.outcome()).into_iter().map(|(machine, _)| machine).collect();
        rehearsal.steps.clear();
        rehearsal.zone_changes.clear();
        rehearsal
    }

    /// Bootstrap data, endpoints and pauses are no part of the question.
    fn assume_readiness(&mut self) {
        for tenant in &mut self.tenants {
            let cluster = Arc::make_mut(&mut tenant.cluster);
            (cluster.spec.paused, cluster.status.initialization.infrastructure_provisioned) = (false, true);
        }
        for machine in
            self.management.machines.clone().iter().filter(|machine| machine.spec.bootstrap.data_secret_name.is_none())
        {
            let mut machine = (**machine).clone();
            machine.spec.bootstrap.data_secret_name = Some(name_of(&machine).into());
            self.management.machines.insert(machine);
        }
    }

    /// The fleet as the manager would see it now.
    pub fn outcome(&self) -> Outcome {
        // Tenants that share an inventory go on sharing one.
        let mut imagined: BTreeMap<*const (), Arc<ImaginedInventory>> = BTreeMap::new();
        let mut tenants = self.tenants.clone();
        for site in tenants.iter_mut().flat_map(|tenant| &mut tenant.sites) {
            let inventory = imagined.entry(Arc::as_ptr(&site.inventory).cast()).or_insert_with(|| {
                Arc::new(ImaginedInventory {
                    real: site.inventory.clone(),
                    site: site.id.clone(),
                    hosts: self.hosts.clone(),
                    vms: self.vms.clone(),
                    sites: self.sites.clone(),
                    loads: self.loads.clone(),
                })
            });
            site.inventory = inventory.clone();
        }
        plan_region(&self.management, &tenants, Mode::Reconcile, &Policy::default())
    }

    /// Begins a rollout of a MachineDeployment or a control plane, to its present template.
    pub fn roll(&mut self, pool: &PoolId) {
        self.serial += 1;
        if pool.kind == PoolKind::MachineDeployment.to_string() {
            let mut set = MachineSet::default();
            (set.metadata.name, set.metadata.namespace) =
                (Some(format!("{}-rehearsal-{}", pool.name, self.serial)), Some(pool.namespace.clone()));
            set.spec.cluster_name = pool.cluster.clone();
            let labels = [
                (keys::capi::DEPLOYMENT_NAME, pool.name.clone()),
                (keys::capi::TEMPLATE_HASH, format!("rehearsal-{}", self.serial)),
            ];
            set.labels_mut().extend(labels.map(|(key, value)| (key.into(), value)));
            set.annotations_mut()
                .insert(keys::capi::REVISION.into(), (u64::from(u32::MAX) + u64::from(self.serial)).to_string());
            return self.management.sets.insert(set);
        }
        let clusters = self
            .tenants
            .iter()
            .filter(|tenant| (tenant.namespace(), tenant.name()) == (&pool.namespace, &pool.cluster));
        let control_planes: Vec<_> = clusters
            .flat_map(|tenant| PoolReader::new(&self.management).pools(&tenant.cluster))
            .filter(|spec| spec.kind == PoolKind::ControlPlane)
            .collect();
        for member in control_planes.iter().flat_map(|spec| &spec.members) {
            let mut machine = (*member.owner).clone();
            machine.status.is_outdated = true;
            self.management.machines.insert(machine);
        }
    }

    /// Changes the replicas of a MachineDeployment.
    pub fn scale(&mut self, pool: &PoolId, replicas: u32) {
        if let Some(mut deployment) =
            self.management.deployments.get(&pool.namespace, &pool.name).map(|found| (**found).clone())
        {
            deployment.spec.replicas = Some(replicas);
            self.management.deployments.insert(deployment);
        }
    }

    /// Hotplugs a disk into the VM of a BerthMachine.
    pub fn plug(&mut self, machine: &ObjectKey, disk: Disk) {
        if let Some(vm) = Arc::make_mut(&mut self.vms).get_mut(machine) {
            vm.disks.push(AttachedDisk { disk: disk.clone(), is_moving: false });
        }
    }

    /// Changes the chosen hosts, and returns the BerthMachines whose VMs are on them.
    fn edit_hosts(&mut self, is_chosen: impl Fn(&Host) -> bool, edit: impl Fn(&mut Host)) -> BTreeSet<ObjectKey> {
        let mut edited = BTreeSet::new();
        for (site, hosts) in Arc::make_mut(&mut self.hosts) {
            for host in hosts.iter_mut().filter(|host| is_chosen(host)) {
                edit(host);
                edited.insert((site.as_str(), node_name(&host.name)));
            }
        }
        let there = self.vms.iter().filter(|(machine, vm)| {
            self.sites
                .get(machine)
                .map(String::as_str)
                .zip(vm.host.as_deref())
                .is_some_and(|host| edited.contains(&host))
        });
        there.map(|(machine, _)| machine.clone()).collect()
    }

    fn set_evicted(&mut self, machines: &BTreeSet<ObjectKey>, is_evicted: bool) {
        let there = Arc::make_mut(&mut self.vms).iter_mut().filter(|(machine, _)| machines.contains(machine));
        there
            .filter_map(|(_, vm)| vm.mobility.as_mut())
            .for_each(|mobility| mobility.eviction = is_evicted.then_some(Eviction::Drained));
    }

    /// Cordons hosts and evicts their VMs.
    pub fn drain(&mut self, is_chosen: impl Fn(&Host) -> bool) {
        let machines = self.edit_hosts(is_chosen, |host| host.cordoned = true);
        self.set_evicted(&machines, true);
        // The question is about these VMs, even if their drain has begun already.
        self.already_waiting.retain(|machine| !machines.contains(machine));
    }

    /// Brings hosts back into service.
    pub fn restore(&mut self, is_chosen: impl Fn(&Host) -> bool) {
        self.end_outage(&is_chosen);
        let machines = self.edit_hosts(is_chosen, |host| (host.cordoned, host.down) = (false, false));
        self.set_evicted(&machines, false);
    }

    fn settle(&mut self) {
        while self.advance(usize::MAX) {}
    }

    /// Plays on until nothing more happens.
    pub fn finish(mut self) -> Forecast {
        self.settle();
        let end = self.outcome();
        let blocked = blockages(&end).into_iter().filter(|(machine, _)| !self.already_waiting.contains(machine));
        Forecast {
            steps: self.steps,
            quorum_lost: self.quorum_lost,
            blocked: self.stranded.into_iter().chain(blocked.map(|(_, blockage)| blockage)).collect(),
            zone_changes: self.zone_changes,
            unchecked: self.unchecked,
            end,
        }
    }
}
