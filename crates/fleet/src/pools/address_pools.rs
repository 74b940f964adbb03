//! The address pools whose free addresses Berth can count.

use berth_api::{AddressPool, GlobalInClusterIPPool, InClusterIPPool, PoolSize, PoolUse};
use berth_model::{ObjectKey, Store};
use berth_placement::AllowanceId;
use kube::Resource;

/// Those of Cluster API's in-cluster provider. The IPAM contract itself says nothing of a pool's size.
#[derive(Clone, Default)]
pub struct AddressPools {
    /// Those of one namespace.
    pub local: Store<InClusterIPPool>,
    /// Those of all.
    pub global: Store<GlobalInClusterIPPool>,
}

fn is_of_kind<K: Resource<DynamicType = ()>>(pool: &AddressPool) -> bool {
    pool.api_group == K::group(&()) && pool.kind == K::kind(&())
}

impl AddressPools {
    /// Whether Berth can read a pool of this kind.
    pub fn reads(pool: &AddressPool) -> bool {
        is_of_kind::<InClusterIPPool>(pool) || is_of_kind::<GlobalInClusterIPPool>(pool)
    }

    /// Whether its provider reports that the pool has no free address.
    pub fn is_full(&self, namespace: &str, pool: &AddressPool) -> bool {
        matches!(self.find(namespace, pool), Some((PoolSize(Some(size)), PoolUse(Some(used)))) if used >= size)
    }

    /// The pool that a machine in `namespace` means.
    pub(crate) fn find(&self, namespace: &str, pool: &AddressPool) -> Option<(PoolSize, PoolUse)> {
        let local = || self.local.get(namespace, &pool.name).map(|found| (found.spec, found.status));
        let global = || self.global.get("", &pool.name).map(|found| (found.spec, found.status));
        Self::reads(pool).then(|| if is_of_kind::<InClusterIPPool>(pool) { local() } else { global() })?
    }
}

pub(crate) fn title(namespace: &str, pool: &AddressPool) -> String {
    match pool.kind.starts_with("Global") {
        true => format!("{} {}", pool.kind, pool.name),
        false => format!("{} {}", pool.kind, ObjectKey::new(namespace, &pool.name)),
    }
}

pub(crate) fn allowance(namespace: &str, pool: &AddressPool) -> AllowanceId {
    AllowanceId::Addresses(title(namespace, pool).into())
}
