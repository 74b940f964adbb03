//! A fleet whose worker pools have grown.

use berth_api::{PoolKind, capi::ReplicatedSpec};

use crate::{decisions::outcome::PoolOutcome, pools::management::Management};

impl Management {
    /// Gives a worker pool this many percent more replicas, rounded up. Returns how many that is, if it is such a pool.
    pub fn grow(&mut self, pool: &PoolOutcome, percent: u32) -> Option<u32> {
        let more = u32::try_from((u64::from(pool.replicas) * u64::from(percent)).div_ceil(100)).unwrap_or(u32::MAX);
        let grow = |spec: &mut ReplicatedSpec| spec.replicas = Some(pool.replicas.saturating_add(more));
        match pool.kind {
            PoolKind::MachineDeployment => {
                let mut deployment = (**self.deployments.get(&pool.id.namespace, &pool.id.name)?).clone();
                grow(&mut deployment.spec);
                self.deployments.insert(deployment);
            }
            PoolKind::MachineSet => {
                let mut set = (**self.sets.get(&pool.id.namespace, &pool.id.name)?).clone();
                grow(&mut set.spec);
                self.sets.insert(set);
            }
            _ => return None,
        }
        Some(more)
    }
}
