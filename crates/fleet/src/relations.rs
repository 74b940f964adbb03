//! Which pools share a zone, and which keep apart.

use std::collections::BTreeMap;

use berth_api::{PoolKind, Reason, names};
use berth_backends::cluster::namespace_of;
use berth_placement::{Pool, PoolId, Zoning};

use crate::{demand::Demand, trials};

/// Resolves the names in `sameZoneAs` and `apartFrom`, and gives each demand's view for the planner.
pub(crate) fn link_pools(demands: &mut [Demand]) -> Vec<Pool> {
    let mut named: BTreeMap<[String; 3], PoolId> = BTreeMap::new();
    let key = |demand: &Demand, name: &str| {
        [namespace_of(&*demand.tenant.cluster), demand.tenant.name(), name].map(String::from)
    };
    // Later entries win: a name in the topology over an object's, and a MachineDeployment over its namesakes.
    let mut by_rank: Vec<_> = demands.iter().collect();
    by_rank.sort_by_key(|demand| demand.roster.kind == PoolKind::MachineDeployment);
    named.extend(by_rank.iter().map(|demand| (key(demand, &demand.roster.name), demand.id())));
    named.extend(demands.iter().filter_map(|demand| Some((key(demand, demand.roster.alias.as_ref()?), demand.id()))));

    let link = |demand: &mut Demand| {
        let placement = demand.placement().cloned().unwrap_or_default();
        let find = |name: &String| named.get(&key(demand, name)).cloned();
        let (same_zone_as, apart_from) = (
            placement.same_zone_as.iter().filter_map(find).collect(),
            placement.apart_from.iter().filter_map(find).collect(),
        );
        // Choosing a zone before the other pool exists could make the rule impossible to keep.
        if let Some(absent) =
            placement.same_zone_as.iter().find(|name| find(name).is_none()).filter(|_| demand.zoning() == Zoning::Open)
        {
            let finding = Reason::ReferenceNotFound
                .because(format!("sameZoneAs names {absent}, which is not a pool of this cluster"));
            demand.cohorts.iter_mut().for_each(|cohort| cohort.needs = Err(finding.clone()));
        }
        Pool { same_zone_as, apart_from, ..demand.to_pool() }
    };
    demands.iter_mut().map(link).collect()
}

/// On a backend with groups, a pool that keeps to one zone names the others that do, pinned ones included.
pub(crate) fn name_zone_rivals(demands: &mut [Demand], pools: &[Pool]) {
    /// The list is stored with each machine and written on its VM.
    const MOST: usize = 32;
    let has_one_zone = |demand: &Demand, pool: &Pool| {
        demand.tenant.inventory.abilities().has_groups
            && !pool.control_plane
            && (pool.zoning != Zoning::Spread || demand.batch != trials::Batch::Outside)
    };
    let zoned: Vec<_> = (0..pools.len())
        .filter(|&at| has_one_zone(&demands[at], &pools[at]))
        .map(|at| (at, demands[at].roster.kind))
        .collect();
    for &(at, _) in &zoned {
        let pool = &pools[at];
        let rivals = zoned.iter().map(|&(other, kind)| (&pools[other], kind)).filter(|(other, _)| {
            (&other.id.namespace, &other.id.cluster) == (&pool.id.namespace, &pool.id.cluster)
                && other.id != pool.id
                && !pool.same_zone_as.contains(&other.id)
                && !other.same_zone_as.contains(&pool.id)
        });
        let ids = rivals.map(|(Pool { id, .. }, kind)| names::pool_id(&id.namespace, &id.cluster, kind, &id.name));
        demands[at].zone_rivals = Some(ids.take(MOST).collect());
    }
}
