//! The management cluster's objects, kept fresh.

use std::{collections::BTreeMap, sync::Arc};

use berth_api::{
    BerthCluster, BerthMachine, BerthMachineTemplate, VirtualMachineGroup,
    capi::{Cluster, Machine, MachineDeployment, MachineSet},
    ipam::IPAddressClaim,
    keys, names,
};
use berth_fleet::{Management, Site, Tenant, owner_named};
use berth_model::{ObjectKey, has_label, key_of, namespace_of};
use berth_runtime::{Access, Cache};
use kube::{Resource, ResourceExt};

use super::{
    address_pools::AddressPoolCaches,
    control_planes::ControlPlaneCaches,
    links::{ClusterLinks, SiteState},
};

pub(crate) struct Caches {
    pub clusters: Arc<Cache<Cluster>>,
    pub control_planes: ControlPlaneCaches,
    pub deployments: Arc<Cache<MachineDeployment>>,
    pub sets: Arc<Cache<MachineSet>>,
    pub machines: Arc<Cache<Machine>>,
    pub berth_clusters: Arc<Cache<BerthCluster>>,
    pub berth_machines: Arc<Cache<BerthMachine>>,
    pub templates: Arc<Cache<BerthMachineTemplate>>,
    pub groups: Arc<Cache<VirtualMachineGroup>>,
    pub address_pools: AddressPoolCaches,
    /// Berth's own.
    pub address_claims: Arc<Cache<IPAddressClaim>>,
}

impl Caches {
    pub(crate) fn are_synced(&self) -> bool {
        let accesses = [
            self.clusters.access(),
            self.deployments.access(),
            self.sets.access(),
            self.machines.access(),
            self.berth_clusters.access(),
            self.berth_machines.access(),
            self.templates.access(),
            self.groups.access(),
            self.address_claims.access(),
        ];
        accesses
            .into_iter()
            .chain(self.control_planes.accesses())
            .all(|access| !matches!(access, Access::Syncing | Access::Failing(_)))
    }

    pub(crate) fn snapshot(&self) -> Management {
        Management {
            clusters: self.clusters.store(),
            control_planes: self.control_planes.store(),
            deployments: self.deployments.store(),
            sets: self.sets.store(),
            machines: self.machines.store(),
            berth_clusters: self.berth_clusters.store(),
            berth_machines: self.berth_machines.store(),
            templates: self.templates.store(),
            groups: self.groups.store(),
            address_pools: self.address_pools.store(),
            address_claims: self.address_claims.store(),
        }
    }

    pub(crate) fn machines_of(&self, cluster: &ObjectKey) -> Vec<Arc<BerthMachine>> {
        self.berth_machines.store().of_cluster(cluster).cloned().collect()
    }

    /// Those of the BerthMachine that has this key, and of any earlier one that had it.
    pub(crate) fn address_claims_of(&self, machine: &ObjectKey) -> Vec<Arc<IPAddressClaim>> {
        let claims = self.address_claims.store();
        let id = names::machine_id(&machine.namespace, &machine.name);
        claims
            .in_namespace(&machine.namespace)
            .filter(|claim| has_label(&***claim, keys::MACHINE, &id))
            .cloned()
            .collect()
    }

    /// The BerthClusters that claim a Cluster.
    pub(crate) fn berth_clusters_of(&self, cluster: &ObjectKey) -> Vec<Arc<BerthCluster>> {
        let berth_clusters = self.berth_clusters.store();
        let nearby = berth_clusters.in_namespace(&cluster.namespace);
        nearby.filter(|found| cluster_key(&***found).as_ref() == Some(cluster)).cloned().collect()
    }

    pub(crate) fn owner_of(&self, machine: &BerthMachine) -> Option<Arc<Machine>> {
        self.machines.get(namespace_of(machine), owner_named(machine, "Machine")?)
    }

    /// `None` if the Cluster or its BerthCluster is gone, or no site answers.
    pub(crate) fn tenant(&self, cluster: &ObjectKey, links: &ClusterLinks) -> Option<Tenant> {
        let mut sites = Vec::new();
        let mut unreachable = BTreeMap::new();
        for name in links.sites.keys() {
            match links.state(name) {
                SiteState::Up(site) => sites.push(site),
                SiteState::Down(why) | SiteState::Gone(why) => drop(unreachable.insert(name.clone(), why)),
                SiteState::Syncing => {}
            }
        }
        Tenant::new(&self.snapshot(), self.objects_of(cluster, links)?, sites, unreachable)
    }

    /// A tenant with one site only, which is all that one machine needs.
    pub(crate) fn tenant_on(&self, cluster: &ObjectKey, links: &ClusterLinks, site: Site) -> Option<Tenant> {
        Tenant::new(&self.snapshot(), self.objects_of(cluster, links)?, vec![site], BTreeMap::new())
    }

    fn objects_of(&self, cluster: &ObjectKey, links: &ClusterLinks) -> Option<(Arc<Cluster>, Arc<BerthCluster>)> {
        self.clusters.by_key(cluster).zip(self.berth_clusters.by_key(&key_of(&*links.berth_cluster)))
    }
}

/// The Cluster that an object belongs to.
pub(crate) fn cluster_key(object: &impl Resource) -> Option<ObjectKey> {
    let name = owner_named(object, "Cluster").or(object.labels().get(keys::capi::CLUSTER_NAME).map(String::as_str))?;
    Some(ObjectKey::new(namespace_of(object), name))
}

/// The BerthMachine that a claim was made for.
pub(crate) fn claimant(claim: &IPAddressClaim) -> Option<ObjectKey> {
    let owner = ObjectKey::parse(claim.annotations().get(keys::OWNER)?);
    Some(ObjectKey::new(namespace_of(claim), &owner.name))
}
