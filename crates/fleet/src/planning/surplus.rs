//! A MachineSet whose controller's cache is behind makes too many Machines, and then deletes some with no regard to
//! their places. Placed, they would take other pools' room, and a Spread pool's survivors could share one zone. So
//! the set's new machines wait, and the pool holds room for only as many as it wants.

use std::collections::{BTreeMap, BTreeSet};

use berth_model::ObjectKey;

use super::pool::{PoolState, Unplaced};
use crate::pools::{
    management::{Management, owner_named},
    member::Member,
};

/// The MachineSets of one Cluster that have more Machines than they want.
pub(crate) struct OverfullSets<'a>(BTreeSet<&'a str>);

impl<'a> OverfullSets<'a> {
    pub(crate) fn find(management: &'a Management, cluster: &ObjectKey) -> Self {
        // A Machine that is leaving still weighs on its zone, so it counts. A healthy one does not, since its drain
        // may need the very machine that would wait for it.
        let counted = management
            .machines
            .of_cluster(cluster)
            .filter(|machine| machine.metadata.deletion_timestamp.is_none() || machine.status.is_unhealthy);
        let mut sizes: BTreeMap<&str, u32> = BTreeMap::new();
        for set in counted.filter_map(|machine| owner_named(&**machine, "MachineSet")) {
            *sizes.entry(set).or_default() += 1;
        }
        let wanted = |set: &str| management.sets.get(&cluster.namespace, set)?.spec.replicas;
        sizes.retain(|set, size| wanted(set).is_some_and(|wanted| *size > wanted));
        Self(sizes.into_keys().collect())
    }

    pub(crate) fn defer(&self, pool: &mut PoolState, unplaced: &mut Vec<Unplaced>) {
        let deferred = unplaced.extract_if(.., |(member, _)| self.include(member)).count() as u32;
        if deferred > 0 {
            let present = (pool.placed.len() + unplaced.len() + pool.waiting.len()) as u32;
            pool.spec.future = (pool.spec.future + deferred).min(pool.spec.replicas.saturating_sub(present));
        }
    }

    fn include(&self, member: &Member) -> bool {
        owner_named(&*member.owner, "MachineSet").is_some_and(|set| self.0.contains(set))
    }
}
