//! The objects of the management cluster.

use std::collections::BTreeSet;

use berth_api::{
    BerthCluster, BerthMachine, BerthMachineTemplate, Finding, SiteRecords, VirtualMachineGroup,
    capi::{Cluster, Machine, MachineDeployment, MachineSet},
    ipam::IPAddressClaim,
    keys,
};
use berth_model::{ObjectKey, Scope, Source, Store};
use kube::{Resource, ResourceExt};

use super::{address_pools::AddressPools, control_planes::ControlPlanes};

/// A snapshot of the management cluster.
#[derive(Clone, Default)]
#[expect(missing_docs, reason = "each field holds the kind that it is named for")]
pub struct Management {
    pub clusters: Store<Cluster>,
    pub control_planes: ControlPlanes,
    pub deployments: Store<MachineDeployment>,
    pub sets: Store<MachineSet>,
    pub machines: Store<Machine>,
    pub berth_clusters: Store<BerthCluster>,
    pub berth_machines: Store<BerthMachine>,
    pub templates: Store<BerthMachineTemplate>,
    pub groups: Store<VirtualMachineGroup>,
    pub address_pools: AddressPools,
    pub address_claims: Store<IPAddressClaim>,
}

impl Management {
    /// Reads one namespace, or all, once.
    pub async fn load<S: Source>(source: &S, namespace: Option<&str>) -> Result<Self, S::Error> {
        let scope = || Scope::of(namespace);
        let clusters: Store<Cluster> = source.load(scope()).await?.unwrap_or_default();
        let kinds = BTreeSet::from_iter(clusters.iter().map(|cluster| cluster.spec.control_plane_ref.kind.as_str()));
        let mut control_planes = ControlPlanes::default();
        for (kind, scope) in kinds.into_iter().filter_map(|kind| ControlPlanes::scope(kind, &scope())) {
            control_planes.0.insert(kind, source.load(scope).await?.unwrap_or_default());
        }
        Ok(Self {
            clusters,
            control_planes,
            deployments: source.load(scope()).await?.unwrap_or_default(),
            sets: source.load(scope()).await?.unwrap_or_default(),
            machines: source.load(scope()).await?.unwrap_or_default(),
            berth_clusters: source.load(scope()).await?.unwrap_or_default(),
            berth_machines: source.load(scope()).await?.unwrap_or_default(),
            templates: source.load(scope()).await?.unwrap_or_default(),
            groups: source.load(scope()).await?.unwrap_or_default(),
            address_pools: AddressPools {
                local: source.load(scope().optional()).await?.unwrap_or_default(),
                global: source.load(Scope::default().optional()).await?.unwrap_or_default(),
            },
            address_claims: source.load(scope().labelled(keys::MACHINE).optional()).await?.unwrap_or_default(),
        })
    }

    /// What Berth remembers of a Cluster's sites, or why that cannot be read.
    pub fn site_records(&self, cluster: &ObjectKey, berth_cluster: &BerthCluster) -> Result<SiteRecords, Finding> {
        SiteRecords::of(berth_cluster, self.groups.by_key(cluster).map(|group| &**group))
    }
}

/// The name of the object's Cluster API owner of this kind.
pub fn owner_named<'a>(object: &'a impl Resource, kind: &str) -> Option<&'a str> {
    let mut owners = object.owner_references().iter();
    owners
        .find(|owner| owner.kind == kind && owner.api_version.starts_with("cluster.x-k8s.io/"))
        .map(|owner| owner.name.as_str())
}

/// Whether Berth must leave the object alone.
///
/// A move deletes its source objects while their Cluster is paused. Its own mark counts too, because the
/// deletion can reach Berth before the pause does, or after the Cluster has gone.
pub fn is_paused(object: &impl Resource, cluster: Option<&Cluster>) -> bool {
    cluster.is_some_and(|cluster| cluster.spec.paused)
        || [keys::capi::PAUSED, keys::capi::DELETE_FOR_MOVE].iter().any(|mark| object.annotations().contains_key(*mark))
}
