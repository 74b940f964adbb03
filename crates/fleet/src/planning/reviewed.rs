//! The second stage: takes back the places that no longer hold, and settles which zones are open to each pool.

use super::{
    pending,
    pool::{PoolState, Unplaced},
    region::Region,
    sorted::SortedPool,
    zone_search::{self, ZoneSearch},
};

pub(crate) struct ReviewedPool<'a> {
    pub state: PoolState<'a>,
    pub unplaced: Vec<Unplaced>,
    pub zones: ZoneSearch,
}

/// Takes each tenant's pools.
pub(crate) fn review<'a>(region: &Region, mut tenants: Vec<Vec<SortedPool<'a>>>) -> Vec<ReviewedPool<'a>> {
    pending::review(region.hosts(), &mut Vec::from_iter(tenants.iter_mut().flatten()));
    let of_tenant = |mut pools: Vec<SortedPool<'a>>| {
        let searches = if pools.is_empty() { Vec::new() } else { zone_search::review(&mut pools, region) };
        pools.into_iter().zip(searches).map(|(SortedPool { state, unplaced }, zones)| ReviewedPool {
            state,
            unplaced,
            zones,
        })
    };
    tenants.into_iter().flat_map(of_tenant).collect()
}
