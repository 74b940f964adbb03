//! Watches the in-cluster provider's address pools from when a machine or template first names one. The provider is often
//! not installed, and its kinds would else be asked for again and again.

use std::sync::{Arc, OnceLock};

use berth_api::{BerthMachineSpec, GlobalInClusterIPPool, InClusterIPPool};
use berth_fleet::AddressPools;
use berth_runtime::{Cache, Tasks};

type Both = (Arc<Cache<InClusterIPPool>>, Arc<Cache<GlobalInClusterIPPool>>);
type Start = Box<dyn Fn(&Tasks) -> Both + Send + Sync>;

pub(crate) struct AddressPoolCaches {
    caches: OnceLock<Both>,
    start: Start,
    tasks: Tasks,
}

impl AddressPoolCaches {
    pub(crate) fn new(start: Start) -> Self {
        Self { caches: OnceLock::new(), start, tasks: Tasks::default() }
    }

    pub(crate) fn follow(&self, spec: &BerthMachineSpec) {
        if spec.address_pools().any(AddressPools::reads) {
            self.caches.get_or_init(|| (self.start)(&self.tasks));
        }
    }

    /// A pool that is not seen sets no limit, and its provider has the last word.
    pub(crate) fn store(&self) -> AddressPools {
        self.caches
            .get()
            .map(|(local, global)| AddressPools { local: local.store(), global: global.store() })
            .unwrap_or_default()
    }
}
