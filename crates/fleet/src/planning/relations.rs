//! Which pools share a zone, and which keep apart.

use std::collections::BTreeMap;

use berth_api::{PoolKind, Reason};
use berth_model::{ObjectKey, key_of};
use berth_placement::{Pool, PoolId, Zoning};

use super::{batched::BatchedPool, policy::Policy};

/// Resolves the names in `sameZoneAs` and `apartFrom`, and gives each pool's view for the planner.
pub(crate) fn link_pools(pools: &mut [BatchedPool], policy: &Policy) -> Vec<Pool> {
    let mut named: BTreeMap<(ObjectKey, String), PoolId> = BTreeMap::new();
    let key = |pool: &BatchedPool, name: &str| (key_of(&*pool.state.tenant.cluster), name.to_owned());
    // Later entries win: a name in the topology over an object's, and a MachineDeployment over its namesakes.
    let mut by_rank: Vec<_> = pools.iter().collect();
    by_rank.sort_by_key(|pool| pool.state.spec.kind == PoolKind::MachineDeployment);
    named.extend(by_rank.iter().map(|pool| (key(pool, &pool.state.spec.name), pool.state.id())));
    named.extend(pools.iter().filter_map(|pool| Some((key(pool, pool.state.spec.alias.as_ref()?), pool.state.id()))));

    let link = |pool: &mut BatchedPool| {
        let placement = pool.placement().cloned().unwrap_or_default();
        let find = |name: &String| named.get(&key(pool, name)).cloned();
        let same_zone_as = placement.same_zone_as.iter().filter_map(find).collect();
        let apart_from = placement.apart_from.iter().filter_map(find).collect();
        // Choosing a zone before the other pool exists could make the rule impossible to keep.
        if let Some(absent) = placement.same_zone_as.iter().find(|name| find(name).is_none())
            && pool.zoning(policy) == Zoning::Open
        {
            let finding = Reason::ReferenceNotFound
                .because(format!("sameZoneAs names {absent}, which is not a pool of this cluster"));
            pool.batches.iter_mut().for_each(|batch| batch.needs = Err(finding.clone()));
        }
        Pool { same_zone_as, apart_from, ..pool.to_pool(policy) }
    };
    pools.iter_mut().map(link).collect()
}
