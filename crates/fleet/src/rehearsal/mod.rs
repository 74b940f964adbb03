//! Plays a change forward in memory. Berth's part is the manager's own deciding code; Cluster API, the scheduler
//! and the platform are imitated, and every VM starts at once on its planned host.

mod acts;
pub(crate) mod adoption;
mod booting;
mod cluster_api;
pub(crate) mod edits;
mod evacuations;
pub(crate) mod forecast;
mod inventory;
mod loss;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use berth_api::{Finding, PoolKind, capi::MachineSet, keys};
use berth_model::{AttachedDisk, Eviction, ObjectKey, Vm, key_of, name_of};
use berth_placement::{Allowances, Disk, Host, HostId, PoolId, Purpose};
use booting::Booter;
use forecast::{Blockage, Forecast, Step, ZoneChange, blockages};
use inventory::{Imagined, ImaginedVm};
use kube::ResourceExt;

use crate::{
    decisions::outcome::{Outcome, PoolOutcome},
    kept_plan::KeptPlan,
    pipeline::plan_region,
    planning::{place::PlaceState, policy::Policy, region::Mode},
    pools::{management::Management, reader::read_pools, tenant::Tenant},
};

/// A fleet in make-believe.
pub struct Rehearsal {
    management: Management,
    tenants: Vec<Tenant>,
    policy: Policy,
    imagined: Imagined,
    /// The Clusters whose machines all run and have nothing to do. A round leaves them out.
    resting: BTreeSet<ObjectKey>,
    /// What the others must know of those.
    kept: KeptPlan,
    /// For control planes that Berth cannot read, which would otherwise shrink with each deletion.
    replicas: BTreeMap<PoolId, u32>,
    /// For pools that ask for more than could ever run.
    most_replicas: BTreeMap<PoolId, u32>,
    steps: Vec<Step>,
    zone_changes: Vec<ZoneChange>,
    /// By BerthMachine: what its evacuation has last waited for.
    waits: BTreeMap<ObjectKey, Finding>,
    /// By BerthMachine: the VMs that wait for a silent host, as they were, each with that host.
    silenced: BTreeMap<ObjectKey, (HostId, Vm)>,
    quorum_lost: BTreeSet<ObjectKey>,
    /// Machines that nothing would replace or move.
    stranded: Vec<Blockage>,
    unchecked: usize,
    /// Machines that were stuck before the change, and so are not its doing.
    already_waiting: BTreeSet<ObjectKey>,
    /// The fleet has been brought to its starting point.
    has_begun: bool,
    serial: u32,
}

/// What would be left of the quotas and address pools if none of the outcome's machines existed.
fn without_machines(outcome: &Outcome) -> Allowances {
    // A later input's figures have the earlier one's machines deducted too.
    let left = outcome.inputs.iter().zip(&outcome.plans).map(|(input, plan)| plan.allowances_left(input));
    let left: Vec<_> = left.collect();
    let mut left: Allowances =
        left.iter().flat_map(Allowances::iter).map(|(allowance, amount)| (allowance.clone(), amount)).collect();
    outcome.pools().for_each(|(_, pool)| left.take(&pool.debts.whole, -1));
    left
}

impl Rehearsal {
    /// Starts from the `tenants` of one region, with every machine that has a place running and
    /// whatever is under way finished.
    pub fn new(management: &Management, tenants: &[Tenant]) -> Self {
        // No time passes here, so a zone that the manager distrusts is as good as down from the start.
        let published = Policy::published(management, tenants);
        let outcome = plan_region(management, tenants, Mode::Reconcile, &published);
        let mut rehearsal = Self {
            management: management.clone(),
            tenants: tenants.to_vec(),
            policy: Policy {
                chooses_zones: published.chooses_zones,
                allowances_without_machines: without_machines(&outcome),
                ..Policy::default()
            },
            imagined: Imagined::new(outcome.inputs.iter().flat_map(|input| input.hosts.iter().flatten().cloned())),
            resting: BTreeSet::new(),
            kept: KeptPlan::default(),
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
            has_begun: false,
            serial: 0,
        };
        outcome.pools().for_each(|(cluster, pool)| rehearsal.take_over(&cluster.tenant, pool));
        rehearsal.assume_readiness();
        rehearsal.settle();
        rehearsal.already_waiting =
            blockages(&rehearsal.plan_unrested()).into_iter().map(|(machine, _)| machine).collect();
        rehearsal.has_begun = true;
        rehearsal.steps.clear();
        rehearsal.zone_changes.clear();
        rehearsal
    }

    fn take_over(&mut self, tenant: &Tenant, pool: &PoolOutcome) {
        if pool.kind == PoolKind::ControlPlane {
            self.replicas.insert(pool.id.clone(), pool.replicas);
        }
        if pool.spec.cut_to.is_some() {
            self.most_replicas.insert(pool.id.clone(), pool.places.len() as u32);
        }
        let uncounted =
            pool.reservations.iter().filter(|reserved| matches!(reserved.purpose, Purpose::Start | Purpose::Run));
        let uncounted: BTreeSet<_> = uncounted.map(|reserved| &reserved.machine).collect();
        let mut booter = Booter::new(tenant);
        for place in pool.places.iter().filter(|place| place.state != PlaceState::Planned) {
            let Some((member, decision)) = &place.machine else { continue };
            let Ok(site) = tenant.site(&decision.site) else { continue };
            let is_counted = place.host.is_some() && !uncounted.contains(&place.id);
            let (load, volumes) = if is_counted { booter.holdings(member, decision) } else { Default::default() };
            let node = place.host.as_ref().map(|host| host.node.to_string());
            // The host's load has it already, and gets it again with its VM.
            let counted = ImaginedVm { vm: Vm { host: node, ..Vm::default() }, site: site.id.clone(), load, volumes };
            self.imagined.count(&counted, -1);
            match place.vm.clone().filter(|_| member.has_run()) {
                Some(vm) => {
                    self.imagined.set_vm(&key_of(&*member.machine), Some(ImaginedVm { vm, ..counted }));
                    if !member.owner.status.has_node {
                        self.join(member);
                    }
                }
                None => self.boot(&mut booter, member, decision, place.host.as_ref()),
            }
        }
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
        plan_region(&self.management, &self.imagined.show_to(self.tenants.iter()), Mode::Reconcile, &self.policy)
    }

    /// What [`Self::outcome`] has for the Clusters that are not resting.
    fn plan_unrested(&self) -> Outcome {
        let unrested = self.tenants.iter().filter(|tenant| !self.resting.contains(&key_of(&*tenant.cluster)));
        self.kept.plan(&self.management, &self.imagined.show_to(unrested), &self.policy)
    }

    fn wake(&mut self, pool: &PoolId) {
        self.resting.remove(&ObjectKey::new(&pool.namespace, &pool.cluster));
    }

    fn wake_owner_of(&mut self, machine: &ObjectKey) {
        let cluster = self
            .management
            .berth_machines
            .by_key(machine)
            .and_then(|found| found.labels().get(keys::capi::CLUSTER_NAME));
        match cluster {
            Some(cluster) => drop(self.resting.remove(&ObjectKey::new(&machine.namespace, cluster))),
            None => self.resting.clear(),
        }
    }

    /// Why the next rollout of a pool would not finish, in some order of deletion.
    pub fn rollout_obstacle(&mut self, pool: &PoolId) -> Option<Finding> {
        self.wake(pool);
        self.plan_unrested().rollout_obstacles(|id| id == pool).remove(pool)
    }

    /// Begins a rollout of a MachineDeployment or a control plane, to its present template.
    pub fn roll(&mut self, pool: &PoolId) {
        self.wake(pool);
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
            .flat_map(|tenant| read_pools(&self.management, &tenant.cluster))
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
        self.wake(pool);
        if let Some(mut deployment) =
            self.management.deployments.get(&pool.namespace, &pool.name).map(|found| (**found).clone())
        {
            deployment.spec.replicas = Some(replicas);
            self.management.deployments.insert(deployment);
        }
    }

    /// Hotplugs a disk into the VM of a BerthMachine.
    pub fn plug(&mut self, machine: &ObjectKey, disk: Disk) {
        self.wake_owner_of(machine);
        self.imagined.edit_vm(machine, |vm| vm.disks.push(AttachedDisk { disk, is_moving: false }));
    }

    fn set_evicted(&mut self, machines: &BTreeSet<ObjectKey>, is_evicted: bool) {
        let eviction = is_evicted.then_some(Eviction::Drained);
        for machine in machines {
            self.wake_owner_of(machine);
            self.imagined
                .edit_vm(machine, |vm| vm.mobility.iter_mut().for_each(|mobility| mobility.eviction = eviction));
        }
    }

    /// Cordons hosts and evicts their VMs.
    pub fn drain(&mut self, is_chosen: impl Fn(&Host) -> bool) {
        let hosts = self.imagined.edit_hosts(is_chosen, |host| host.cordoned = true);
        let machines = self.imagined.machines_on(&hosts);
        self.set_evicted(&machines, true);
        // The question is about these VMs, even if their drain has begun already.
        self.already_waiting.retain(|machine| !machines.contains(machine));
    }

    /// Brings hosts back into service.
    pub fn restore(&mut self, is_chosen: impl Fn(&Host) -> bool) {
        let hosts = self.imagined.edit_hosts(is_chosen, |host| {
            host.cordoned = false;
            host.down = false;
        });
        self.resting.clear();
        self.end_outage(&hosts);
        self.set_evicted(&self.imagined.machines_on(&hosts), false);
    }

    /// Plays one round, and returns whether anything happened. Only the first `writes` of the machines that Berth
    /// decides are stored, as if the manager had been killed there.
    pub fn advance(&mut self, writes: usize) -> bool {
        let outcome = self.plan_unrested();
        outcome.clusters.iter().for_each(|cluster| self.record(&cluster.tenant, &cluster.pools));
        self.start_machines(&outcome, writes)
            || self.restart_machines(&outcome)
            || self.evacuate(&outcome)
            || self.follow_cluster_api(&outcome)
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
