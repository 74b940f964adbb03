//! The pools as they stand once a plan is carried out. Questions about more machines start from here.

use std::collections::BTreeMap;

use crate::{
    input::{Batch, Input, Member, Pool, Zoning},
    output::Plan,
    refusal::Refusal,
    zones::{self, Links},
};

/// In the order of the input's pools. Planned machines have become members, and batches count only those left over.
pub struct Settled {
    pub(crate) pools: Vec<Pool>,
    links: Links,
    /// By the leader of the pools that share a zone.
    held_in: BTreeMap<usize, String>,
}

impl Settled {
    /// `plan` must be that of `input`.
    pub fn new(input: &Input, plan: &Plan) -> Self {
        let pools: Vec<_> = input.pools.iter().map(|pool| settle(pool, plan)).collect();
        let links = Links::new(&pools.iter().collect::<Vec<_>>());
        let fixed =
            pools.iter().enumerate().filter_map(|(at, pool)| Some((links.leader(at), pool.zoning.fixed()?.into())));
        Self { held_in: fixed.collect(), pools, links }
    }

    /// One pool, by its position in the input.
    pub fn pool(&self, at: usize) -> &Pool {
        &self.pools[at]
    }

    /// The one zone that is left to a batch, if it has no choice.
    pub(crate) fn zone_of<'a>(&'a self, at: usize, batch: &'a Batch) -> Option<&'a str> {
        batch.zone.as_deref().or(self.held_in.get(&self.links.leader(at)).map(String::as_str))
    }

    /// Whether the pool's zone, its cluster's zones, `sameZoneAs` and `apartFrom` let another machine into `zone`.
    pub fn allows(&self, at: usize, batch: &Batch, zone: &str) -> bool {
        let is_there = |&other: &usize| self.pools[other].members.iter().any(|member| member.zone == zone);
        !self.links.blocked.contains_key(&at)
            && !self.links.is_torn(at)
            && zones::is_offered(&self.pools[at], zone)
            && self.zone_of(at, batch).is_none_or(|own| own == zone)
            && !self.links.apart[at].iter().any(is_there)
    }

    /// Why no zone is open to the pool, if its links are the cause.
    pub(crate) fn conflict(&self, at: usize) -> Option<Refusal> {
        let pools: Vec<_> = self.links.apart[at].iter().map(|&other| self.pools[other].id.name.clone()).collect();
        self.links.blocked.get(&at).cloned().or((!pools.is_empty()).then_some(Refusal::CannotAvoid { pools }))
    }

    /// Counts one more machine of the pool.
    pub fn add(&mut self, at: usize, member: Member) {
        if self.pools[at].zoning != Zoning::Spread {
            self.held_in.entry(self.links.leader(at)).or_insert(member.zone.clone());
        }
        self.pools[at].members.push(member);
    }
}

fn settle(pool: &Pool, plan: &Plan) -> Pool {
    let mut pool = pool.clone();
    let Some(planned) = plan.pool(&pool.id) else { return pool };
    for (batch, planned) in pool.batches.iter_mut().zip(&planned.batches) {
        batch.count -= planned.slots.len() as u32;
        pool.members.extend(planned.slots.iter().map(|slot| Member {
            id: String::new(),
            revision: batch.revision.clone(),
            zone: slot.zone.clone(),
            host: slot.host.clone(),
        }));
    }
    if pool.zoning.fixed().is_none()
        && !pool.members.is_empty()
        && let Some(zone) = &planned.zone
    {
        pool.zoning = Zoning::Settled(zone.clone());
    }
    pool
}
