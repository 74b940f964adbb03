//! A Cluster's pools, and the machines in each.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use berth_api::{
    BerthMachine, BerthMachineSpec, Finding, PoolKind, Reason,
    capi::{Cluster, DeletionOrder, Machine, Reference, ReplicatedSpec},
    keys::capi,
};
use berth_backends::cluster::{name_of, namespace_of};
use berth_placement::PoolId;
use kube::{Resource, ResourceExt};

use crate::{Management, owner_named};

/// A control plane has no revision label, so those that a rollout will replace get this one.
const OUTGOING: &str = "outgoing";

/// One machine of a pool.
#[derive(Debug, Clone)]
pub struct Member {
    /// Berth's object.
    pub machine: Arc<BerthMachine>,
    /// The Machine's name, which the BerthMachine need not share.
    pub name: String,
    /// What makes its pool.
    pub kind: PoolKind,
    /// Its pool's name.
    pub pool: String,
    /// Machines of the pool's current revision stay; the others are on their way out.
    pub revision: String,
    /// The zone that the user or the control plane asks for.
    pub failure_domain: Option<String>,
    /// The name of its bootstrap Secret, once there is one.
    pub bootstrap_secret: Option<String>,
    /// Whether Cluster API is removing it.
    pub is_deleting: bool,
    /// Cluster API's object, for its marks and health. A made-up machine has an empty one.
    pub owner: Arc<Machine>,
}

impl Member {
    /// Whether its VM has ever run.
    pub fn has_run(&self) -> bool {
        self.machine.spec.provider_id.is_some()
    }

    /// The planner's name for its pool.
    pub fn pool_id(&self) -> PoolId {
        let (namespace, cluster) = (namespace_of(&*self.owner).into(), self.owner.spec.cluster_name.clone());
        PoolId { namespace, cluster, name: self.pool.clone(), kind: self.kind.to_string() }
    }

    /// Joins a Machine and its BerthMachine.
    pub fn new(cluster: &Cluster, owner: &Arc<Machine>, machine: Arc<BerthMachine>) -> Self {
        let (kind, pool) = pool_of(cluster, owner);
        let is_deleting = owner.metadata.deletion_timestamp.is_some() || machine.metadata.deletion_timestamp.is_some();
        let revision = match kind {
            PoolKind::ControlPlane if is_deleting || owner.status.is_outdated => OUTGOING.into(),
            PoolKind::ControlPlane => String::new(),
            _ => owner.labels().get(capi::TEMPLATE_HASH).cloned().unwrap_or_default(),
        };
        Self {
            name: name_of(&**owner).into(),
            owner: owner.clone(),
            pool: pool.into(),
            failure_domain: owner.spec.failure_domain().map(Into::into),
            bootstrap_secret: owner.spec.bootstrap.data_secret_name.clone().filter(|name| !name.is_empty()),
            machine,
            kind,
            revision,
            is_deleting,
        }
    }
}

fn pool_of<'a>(cluster: &'a Cluster, machine: &'a Machine) -> (PoolKind, &'a str) {
    if machine.labels().contains_key(capi::CONTROL_PLANE) {
        return (PoolKind::ControlPlane, control_plane_name(cluster));
    }
    match (machine.labels().get(capi::DEPLOYMENT_NAME), owner_named(machine, "MachineSet")) {
        (Some(deployment), _) => (PoolKind::MachineDeployment, deployment),
        (None, Some(set)) => (PoolKind::MachineSet, set),
        (None, None) => (PoolKind::Machine, name_of(machine)),
    }
}

fn control_plane_name(cluster: &Cluster) -> &str {
    Some(cluster.spec.control_plane_ref.name.as_str()).filter(|name| !name.is_empty()).unwrap_or(name_of(cluster))
}

/// A pool as Cluster API describes it.
#[derive(Debug, Clone)]
pub(crate) struct Roster {
    pub kind: PoolKind,
    pub name: String,
    /// Its name in a ClusterClass topology.
    pub alias: Option<String>,
    pub replicas: u32,
    pub surge: u32,
    /// How many machines a rollout may do without.
    pub unavailable: u32,
    pub deletion_order: DeletionOrder,
    pub is_autoscaled: bool,
    pub failure_domain: Option<String>,
    pub revision: String,
    /// What its next machines will be.
    pub template: Result<BerthMachineSpec, Finding>,
    /// The BerthMachineTemplate that says so, if the pool has one.
    pub template_name: Option<String>,
    /// Oldest first.
    pub members: Vec<Member>,
    /// Machines that are wanted and are no members yet.
    pub future: u32,
}

impl Roster {
    fn new(kind: PoolKind, name: &str, template: Result<BerthMachineSpec, Finding>) -> Self {
        let (alias, failure_domain, revision, members, template_name) = Default::default();
        Self {
            kind,
            name: name.into(),
            replicas: 0,
            surge: 0,
            unavailable: 0,
            deletion_order: DeletionOrder::Random,
            is_autoscaled: false,
            future: 0,
            template,
            template_name,
            alias,
            failure_domain,
            revision,
            members,
        }
    }

    fn replicated(
        kind: PoolKind,
        object: &impl Resource,
        spec: &ReplicatedSpec,
        management: &Management,
    ) -> Option<Self> {
        let template = template(management, namespace_of(object), &spec.template.spec.infrastructure_ref)?;
        let replicas = if object.meta().deletion_timestamp.is_some() { 0 } else { spec.replicas.unwrap_or(1) };
        Some(Self {
            alias: object.labels().get(capi::TOPOLOGY_NAME).cloned(),
            template_name: Some(spec.template.spec.infrastructure_ref.name.clone()),
            surge: if kind == PoolKind::MachineDeployment { spec.strategy().surge(replicas) } else { 0 },
            failure_domain: spec.template.spec.failure_domain().map(Into::into),
            revision: object
                .labels()
                .get(capi::TEMPLATE_HASH)
                .filter(|_| kind == PoolKind::MachineSet)
                .cloned()
                .unwrap_or_default(),
            unavailable: spec.strategy().unavailable(replicas),
            deletion_order: spec.deletion_order(),
            is_autoscaled: [capi::AUTOSCALER_MIN, capi::AUTOSCALER_MAX]
                .iter()
                .all(|key| object.annotations().contains_key(*key)),
            future: replicas,
            replicas,
            ..Self::new(kind, name_of(object), template)
        })
    }

    /// Makes up the machines that do not exist yet, for a preview of their VMs.
    pub(crate) fn imagine_future(&mut self, namespace: &str) {
        let Ok(spec) = &self.template else { return };
        for number in 1..=std::mem::take(&mut self.future) {
            let name = format!("{}-{number}", self.name);
            let mut machine = BerthMachine::new(&name, spec.clone());
            machine.metadata.namespace = Some(namespace.into());
            self.members.push(Member {
                machine: Arc::new(machine),
                kind: self.kind,
                pool: self.name.clone(),
                revision: self.revision.clone(),
                failure_domain: self.failure_domain.clone(),
                bootstrap_secret: None,
                is_deleting: false,
                owner: Arc::default(),
                name,
            });
        }
    }
}

/// `None` if the reference is to another provider's kind.
fn template(
    management: &Management,
    namespace: &str,
    reference: &Reference,
) -> Option<Result<BerthMachineSpec, Finding>> {
    let name = reference.to("BerthMachineTemplate")?;
    let template = management.templates.get(namespace, name).map(|template| template.spec.template.spec.clone());
    Some(template.ok_or_else(|| missing("BerthMachineTemplate", name)))
}

fn missing(kind: &str, name: &str) -> Finding {
    Reason::ReferenceNotFound.because(format!("{kind} {name} does not exist; create it"))
}

/// Goes through a namespace's Machines once, however many Clusters share it.
pub(crate) struct Census<'a> {
    management: &'a Management,
    /// By namespace, and then by Cluster.
    machines: BTreeMap<&'a str, BTreeMap<&'a str, Vec<&'a Arc<Machine>>>>,
}

impl<'a> Census<'a> {
    pub(crate) fn new(management: &'a Management) -> Self {
        Self { management, machines: BTreeMap::new() }
    }

    /// The control plane first, then by kind and name.
    pub(crate) fn rosters(&mut self, cluster: &'a Cluster) -> Vec<Roster> {
        let by_cluster = self.machines.entry(namespace_of(cluster)).or_insert_with_key(|namespace| {
            let mut by_cluster = BTreeMap::<_, Vec<_>>::new();
            for machine in self.management.machines.in_namespace(namespace) {
                by_cluster.entry(machine.spec.cluster_name.as_str()).or_default().push(machine);
            }
            by_cluster
        });
        rosters(self.management, cluster, by_cluster.get(name_of(cluster)).cloned().unwrap_or_default())
    }
}

fn rosters(management: &Management, cluster: &Cluster, mut machines: Vec<&Arc<Machine>>) -> Vec<Roster> {
    let (namespace, name) = (namespace_of(cluster), name_of(cluster));
    let mut pools: BTreeMap<_, _> =
        declared(management, cluster).map(|pool| ((pool.kind, pool.name.clone()), pool)).collect();

    let mut sets: Vec<_> =
        management.sets.in_namespace(namespace).filter(|set| set.spec.cluster_name == name).collect();
    sets.sort_by_key(|set| set.annotations().get(capi::REVISION).and_then(|revision| revision.parse::<u64>().ok()));
    let mut has_sets = BTreeSet::new();
    for (deployment, hash) in
        sets.iter().filter_map(|set| set.labels().get(capi::DEPLOYMENT_NAME).zip(set.labels().get(capi::TEMPLATE_HASH)))
    {
        pools
            .get_mut(&(PoolKind::MachineDeployment, deployment.clone()))
            .into_iter()
            .for_each(|pool| pool.revision = hash.clone());
        has_sets.insert(deployment.as_str());
    }

    machines.sort_by_key(|machine| &machine.metadata.creation_timestamp);
    let mut undeclared = BTreeSet::new();
    for owner in machines {
        let Some(reference) = owner.spec.infrastructure_ref.to("BerthMachine") else { continue };
        let machine = management.berth_machines.get(namespace, reference);
        let (kind, pool) = pool_of(cluster, owner);
        let pool = pools.entry((kind, pool.into())).or_insert_with(|| {
            undeclared.insert((kind, pool));
            Roster {
                surge: (kind == PoolKind::ControlPlane).into(),
                ..Roster::new(kind, pool, Err(missing("BerthMachine", reference)))
            }
        });
        let is_staying = owner.metadata.deletion_timestamp.is_none();
        // A lone Machine, or a control plane of a provider that Berth cannot read, is what its Machines say.
        if undeclared.contains(&(kind, pool.name.as_str())) {
            pool.replicas += u32::from(is_staying);
            pool.future += u32::from(is_staying && machine.is_none() && kind == PoolKind::Machine);
            pool.failure_domain = owner.spec.failure_domain().filter(|_| kind == PoolKind::Machine).map(Into::into);
            machine.iter().for_each(|machine| pool.template = Ok(machine.spec.clone()));
        } else if is_staying && machine.is_some() {
            // The BerthMachines' watch can lag. Until then a Machine must hold its room as a future one.
            pool.future = pool.future.saturating_sub(1);
        }
        let Some(machine) = machine else { continue };
        let member = Member::new(cluster, owner, machine.clone());
        if kind != PoolKind::ControlPlane && !has_sets.contains(pool.name.as_str()) {
            pool.revision = member.revision.clone();
        }
        pool.members.push(member);
    }
    pools.into_values().collect()
}

/// The pools that say how many machines they want.
fn declared<'a>(management: &'a Management, cluster: &'a Cluster) -> impl Iterator<Item = Roster> + 'a {
    let (namespace, name) = (namespace_of(cluster), name_of(cluster));
    let control_plane = cluster.spec.control_plane_ref.to("KubeadmControlPlane").and_then(|name| {
        let spec = &management.control_planes.get(namespace, name)?.spec;
        let (replicas, template) =
            (spec.replicas.unwrap_or(1), template(management, namespace, spec.infrastructure_ref())?);
        Some(Roster {
            replicas,
            future: replicas,
            surge: spec.strategy().surge(replicas),
            unavailable: spec.strategy().unavailable(replicas),
            template_name: Some(spec.infrastructure_ref().name.clone()),
            ..Roster::new(PoolKind::ControlPlane, name, template)
        })
    });
    let deployments =
        management.deployments.in_namespace(namespace).filter(move |deployment| deployment.spec.cluster_name == name);
    let sets = management
        .sets
        .in_namespace(namespace)
        .filter(move |set| set.spec.cluster_name == name && !set.labels().contains_key(capi::DEPLOYMENT_NAME));
    (control_plane.into_iter())
        .chain(
            deployments.filter_map(|object| {
                Roster::replicated(PoolKind::MachineDeployment, &**object, &object.spec, management)
            }),
        )
        .chain(sets.filter_map(|object| Roster::replicated(PoolKind::MachineSet, &**object, &object.spec, management)))
}
