//! Which change in the management cluster wakes which reconciler.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use berth_api::{
    BerthCluster, BerthMachine, BerthMachineTemplate, VirtualMachineGroup,
    capi::{Cluster, Machine, MachineDeployment, MachineSet},
    control_plane::ControlPlane,
    ipam::IPAddressClaim,
    keys,
    providers::KUBEADM,
};
use berth_fleet::held_address;
use berth_model::{Cached, ObjectKey, Scope, key_of, name_of, namespace_of};
use berth_runtime::{Cache, Server, Tasks};
use kube::{Resource, ResourceExt};
use tokio::sync::Notify;

use crate::shared::{
    address_pools::AddressPoolCaches,
    agenda::Urgency,
    caches::{Caches, claimant, cluster_key},
    control_planes::ControlPlaneCaches,
    queues::{LAZY, Queues, URGENT},
};

#[derive(Clone)]
pub(crate) struct Watches {
    pub server: Server,
    pub scope: Scope,
    pub queues: Weak<Queues>,
    pub access_changed: Arc<Notify>,
}

impl Watches {
    pub(crate) fn start(&self, tasks: &Tasks) -> Caches {
        let all = || self.scope.clone();
        let later = self.clone();
        let control_planes =
            ControlPlaneCaches::new(all(), Box::new(move |scope, tasks| later.watch(scope, tasks, on_control_plane)));
        // A Service takes its port from this kind, as soon as its Cluster appears.
        control_planes.follow(KUBEADM);
        let later = self.clone();
        let address_pools = AddressPoolCaches::new(Box::new(move |tasks| {
            let local = later.watch(later.scope.clone().optional(), tasks, on_address_pool);
            (local, later.watch(Scope::default().optional(), tasks, on_address_pool))
        }));
        Caches {
            address_pools,
            clusters: self.watch(all(), tasks, on_cluster),
            berth_clusters: self.watch(all(), tasks, on_berth_cluster),
            machines: self.watch(all(), tasks, on_machine),
            berth_machines: self.watch(all(), tasks, on_berth_machine),
            control_planes,
            templates: self.watch(all(), tasks, on_template),
            deployments: self.watch(all(), tasks, on_deployment),
            address_claims: self.watch(all().labelled(keys::MACHINE).optional(), tasks, on_address_claim),
            sets: self.watch(all(), tasks, on_set),
            groups: self.watch(all(), tasks, on_group),
        }
    }

    fn watch<K: Cached>(&self, scope: Scope, tasks: &Tasks, on_change: fn(&Queues, &K)) -> Arc<Cache<K>> {
        let queues = self.queues.clone();
        let access_changed = self.access_changed.clone();
        Cache::start(&self.server, scope, tasks, move |old, new| match queues.upgrade().zip(new.or(old)) {
            Some((queues, object)) => on_change(&queues, object),
            None => access_changed.notify_one(),
        })
    }
}

fn sibling(object: &impl Resource, name: &str) -> ObjectKey {
    ObjectKey::new(namespace_of(object), name)
}

fn on_cluster(queues: &Queues, cluster: &Cluster) {
    let key = key_of(cluster);
    queues.caches.control_planes.follow(&cluster.spec.control_plane_ref.kind);
    queues.wake_berth_clusters_of(&key);
    queues.wake_machines_of(&key);
    queues.replan(&key, URGENT);
}

fn on_berth_cluster(queues: &Queues, berth_cluster: &BerthCluster) {
    queues.berth_clusters.wake(&key_of(berth_cluster));
    if let Some(cluster) = cluster_key(berth_cluster) {
        queues.wake_berth_clusters_of(&cluster);
        queues.replan(&cluster, URGENT);
    }
}

fn on_group(queues: &Queues, group: &VirtualMachineGroup) {
    let cluster = key_of(group);
    queues.replan(&cluster, LAZY);
    // The records of a BerthCluster that another controller manages are kept on its group.
    let berth_clusters = queues.caches.berth_clusters_of(&cluster);
    for managed in berth_clusters.iter().filter(|berth_cluster| berth_cluster.manager().is_some()) {
        queues.berth_clusters.wake(&key_of(&**managed));
    }
}

/// A pool's annotation `drain-replace` decides whether its machines wait out an outage.
fn wake_machines_in_outage(queues: &Queues, pool: &impl Resource) {
    let machines = queues.caches.berth_machines.store();
    let nearby = machines.in_namespace(namespace_of(pool));
    for machine in nearby.filter(|machine| machine.annotations().contains_key(keys::OUTAGE)) {
        queues.machines.wake(&key_of(&**machine));
    }
}

fn on_set(queues: &Queues, set: &MachineSet) {
    queues.replan(&sibling(set, &set.spec.cluster_name), LAZY);
    wake_machines_in_outage(queues, set);
}

fn on_address_claim(queues: &Queues, claim: &IPAddressClaim) {
    claimant(claim).iter().for_each(|machine| queues.machines.wake(machine));
    // A deletion may be waiting for it to go.
    if let Some(cluster) = cluster_key(claim).filter(|_| queues.caches.address_claims.by_key(&key_of(claim)).is_none())
    {
        queues.wake_berth_clusters_of(&cluster);
    }
}

fn on_address_pool<K: Resource>(queues: &Queues, pool: &K) {
    let clusters = queues.caches.clusters.store();
    let may_use_it = |cluster: &&Arc<Cluster>| ["", namespace_of(&***cluster)].contains(&namespace_of(pool));
    clusters.iter().filter(may_use_it).for_each(|cluster| queues.replan(&key_of(&**cluster), LAZY));
    // Only the pool tells that it is full.
    for claim in queues.caches.address_claims.store().iter() {
        if claim.spec.pool_ref.name == name_of(pool) && held_address(claim).is_none() {
            claimant(claim).iter().for_each(|machine| queues.machines.wake(machine));
        }
    }
}

fn on_template(queues: &Queues, template: &BerthMachineTemplate) {
    queues.caches.address_pools.follow(&template.spec.template.spec);
    replan_namespace(queues, template);
}

fn on_control_plane(queues: &Queues, control_plane: &ControlPlane) {
    replan_namespace(queues, control_plane);
    wake_machines_in_outage(queues, control_plane);
    // The Service follows its port.
    for berth_cluster in queues.caches.berth_clusters.store().in_namespace(namespace_of(control_plane)) {
        queues.berth_clusters.wake(&key_of(&**berth_cluster));
    }
}

/// Marks for a scale-down race with Cluster API, so this does not wait for the planner's pace.
fn on_deployment(queues: &Queues, deployment: &MachineDeployment) {
    queues.replan_with(&sibling(deployment, &deployment.spec.cluster_name), Urgency::Race, URGENT);
    wake_machines_in_outage(queues, deployment);
}

/// Templates and control planes do not say which Cluster uses them.
fn replan_namespace<K: Resource>(queues: &Queues, object: &K) {
    for cluster in queues.caches.clusters.store().in_namespace(namespace_of(object)) {
        queues.replan(&key_of(&**cluster), URGENT);
    }
}

fn can_start(owner: &Machine, machine: &BerthMachine) -> bool {
    owner.spec.bootstrap.data_secret_name.is_some() && !machine.annotations().contains_key(keys::DECISION)
}

fn on_machine(queues: &Queues, owner: &Machine) {
    let Some(name) = owner.spec.infrastructure_ref.to("BerthMachine") else { return };
    let key = sibling(owner, name);
    let is_urgent = queues.caches.berth_machines.by_key(&key).is_some_and(|machine| can_start(owner, &machine));
    queues.replan(&sibling(owner, &owner.spec.cluster_name), if is_urgent { URGENT } else { LAZY });
    queues.machines.wake_within(&key, if is_urgent { Duration::ZERO } else { LAZY / 4 });
}

fn on_berth_machine(queues: &Queues, machine: &BerthMachine) {
    let key = key_of(machine);
    queues.caches.address_pools.follow(&machine.spec);
    queues.machines.wake(&key);
    let Some(cluster) = cluster_key(machine) else { return };
    let is_urgent = queues.caches.owner_of(machine).is_some_and(|owner| can_start(&owner, machine));
    queues.replan(&cluster, if is_urgent { URGENT } else { LAZY });
    if machine.metadata.deletion_timestamp.is_some() || queues.caches.berth_machines.by_key(&key).is_none() {
        queues.wake_berth_clusters_of(&cluster);
    }
}
