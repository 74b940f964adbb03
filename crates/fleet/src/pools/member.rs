//! A Machine and its BerthMachine, and the pool that they belong to.

use std::sync::Arc;

use berth_api::{
    BerthMachine, PoolKind,
    capi::{Cluster, Machine},
    keys::capi,
    providers::DomainChoice,
};
use berth_model::{name_of, namespace_of};
use berth_placement::PoolId;
use kube::ResourceExt;

use super::management::owner_named;

/// A control plane has no revision label, so those that a rollout will replace get this one.
pub(super) const OUTGOING: &str = "outgoing";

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
    /// The zone that the user or the control plane asks for. One that was picked at random is none.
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
        let namespace = namespace_of(&*self.owner).into();
        let cluster = self.owner.spec.cluster_name.clone();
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
        let is_zone_random = kind == PoolKind::ControlPlane && cluster.provider().zones == DomainChoice::Random;
        Self {
            name: name_of(&**owner).into(),
            owner: owner.clone(),
            pool: pool.into(),
            failure_domain: owner.spec.failure_domain().filter(|_| !is_zone_random).map(Into::into),
            bootstrap_secret: owner.spec.bootstrap.data_secret_name.clone().filter(|name| !name.is_empty()),
            machine,
            kind,
            revision,
            is_deleting,
        }
    }
}

pub(crate) fn pool_of<'a>(cluster: &'a Cluster, machine: &'a Machine) -> (PoolKind, &'a str) {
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
