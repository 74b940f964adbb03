//! The fourth stage: settles how pools bear on each other, and writes the planner's input.

use std::{collections::BTreeSet, sync::Arc};

use berth_api::names;
use berth_placement::{Input, Pool, Reservation, SiteId, Zoning};

use super::{
    batched::BatchedPool,
    claims,
    host_names::HostNames,
    region::{Mode, Region},
    relations,
    zone_search::GroupPlacement,
};

pub(crate) struct PlanRequest<'a> {
    /// In the order of the input's.
    pub pools: Vec<BatchedPool<'a>>,
    pub input: Input,
    pub mode: Mode,
    /// Whether a CPU model must be chosen for some new machine.
    pub cpus_differ: bool,
    pub names: Arc<HostNames>,
    pub sites_that_pin: BTreeSet<SiteId>,
}

/// `others` are the reservations of the region's tenants that are not planned this time.
pub(crate) fn request<'a>(region: Region, mut pools: Vec<BatchedPool<'a>>, others: &[Reservation]) -> PlanRequest<'a> {
    claims::share_out(&mut pools);
    let sites_that_pin = region.sites_that_pin();
    let takes_cpu_model =
        |pool: &BatchedPool| pool.asked_batches().any(|(_, batch, needs)| needs.takes_cpu_model && batch.wanted() > 0);
    let cpus_differ = pools.iter().any(takes_cpu_model) && region.cpus_differ();
    let input = Input {
        reservations: pools.iter().flat_map(BatchedPool::reservations).chain(others.iter().cloned()).collect(),
        pools: relations::link_pools(&mut pools, region.policy),
        free_volumes: region.free_volumes(),
        hosts: region.hosts,
        can_pin: !sites_that_pin.is_empty(),
    };
    PlanRequest { pools, input, mode: region.mode, cpus_differ, names: region.names, sites_that_pin }
}

/// On a backend with groups, a pool that keeps to one zone names the others that do, pinned ones included.
pub(crate) fn zone_rivals(request: &PlanRequest) -> Vec<Option<Vec<String>>> {
    /// The list is stored with each machine and written on its VM.
    const MOST: usize = 32;
    let has_one_zone = |(batched, pool): &(&BatchedPool, &Pool)| {
        batched.state.tenant.backend().platform.abilities().has_groups
            && !pool.control_plane
            && (pool.zoning != Zoning::Spread || batched.zones.group_placement != GroupPlacement::Outside)
    };
    let pools = || request.pools.iter().zip(&request.input.pools);
    let zoned: Vec<_> = pools().filter(has_one_zone).collect();
    let rivals_of = |pool: &Pool| {
        let rivals = zoned.iter().filter(|(_, other)| {
            (&other.id.namespace, &other.id.cluster) == (&pool.id.namespace, &pool.id.cluster)
                && other.id != pool.id
                && !pool.same_zone_as.contains(&other.id)
                && !other.same_zone_as.contains(&pool.id)
        });
        let ids = rivals.map(|(batched, Pool { id, .. })| {
            names::pool_id(&id.namespace, &id.cluster, batched.state.spec.kind, &id.name)
        });
        ids.take(MOST).collect()
    };
    pools().map(|pair| has_one_zone(&pair).then(|| rivals_of(pair.1))).collect()
}
