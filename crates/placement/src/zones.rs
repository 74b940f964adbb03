//! Which pools must share a zone, and which may not.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Batch, Pool, PoolId, Refusal, Zoning, partition::Partition};

/// `sameZoneAs` and `apartFrom`, resolved to positions in a list of pools.
pub(crate) struct Links {
    /// Pools with the same leader share a zone.
    leaders: Partition,
    torn: BTreeSet<usize>,
    /// Symmetric.
    pub apart: Vec<BTreeSet<usize>>,
    /// Pools whose own `sameZoneAs` cannot hold. They get no new machines, and bind nobody else.
    pub blocked: BTreeMap<usize, Refusal>,
}

impl Links {
    pub(crate) fn new(pools: &[&Pool]) -> Self {
        let position: BTreeMap<&PoolId, usize> = pools.iter().enumerate().map(|(at, pool)| (&pool.id, at)).collect();
        let find = |ids: &[PoolId]| ids.iter().filter_map(|id| position.get(id).copied()).collect::<BTreeSet<_>>();
        let mut links = Self {
            leaders: Partition::new(pools.len()),
            apart: vec![BTreeSet::new(); pools.len()],
            blocked: [].into(),
            torn: [].into(),
        };
        let mut held_in: Vec<_> = pools.iter().map(|pool| pool.zoning.fixed()).collect();
        for (at, pool) in pools.iter().enumerate() {
            for other in find(&pool.apart_from).into_iter().filter(|&other| other != at) {
                links.apart[at].insert(other);
                links.apart[other].insert(at);
            }
            for other in find(&pool.same_zone_as) {
                let ours = held_in[links.leader(at)];
                let theirs = held_in[links.leader(other)];
                let spans = pool.zoning == Zoning::Spread || pools[other].zoning == Zoning::Spread;
                if spans || ours.zip(theirs).is_some_and(|(ours, theirs)| ours != theirs) {
                    links.blocked.insert(at, Refusal::CannotJoin { pool: pools[other].id.name.clone() });
                } else {
                    held_in[links.leaders.join(at, other)] = ours.or(theirs);
                }
            }
        }
        let is_torn = |&at: &usize| links.apart[at].iter().any(|&other| links.leader(other) == links.leader(at));
        links.torn = (0..pools.len()).filter(is_torn).map(|at| links.leader(at)).collect();
        links
    }

    /// Whether it is one of some pools that must share a zone, two of which must not.
    pub(crate) fn is_torn(&self, pool: usize) -> bool {
        self.torn.contains(&self.leader(pool))
    }

    pub(crate) fn leader(&self, pool: usize) -> usize {
        self.leaders.root(pool)
    }
}

/// Whether machines of `batch` may go to `zone`, by their pool's own settings.
pub(crate) fn allows(pool: &Pool, batch: &Batch, zone: &str) -> bool {
    is_offered(pool, zone) && demanded(pool, batch).is_none_or(|demanded| demanded == zone)
}

pub(crate) fn is_offered(pool: &Pool, zone: &str) -> bool {
    pool.offered_zones.as_ref().is_none_or(|offered| offered.contains(zone))
}

pub(crate) fn demanded<'a>(pool: &'a Pool, batch: &'a Batch) -> Option<&'a str> {
    batch.zone.as_deref().or(pool.zoning.fixed())
}
