//! Whether the machine that Cluster API would make in another's stead has a place.

use std::collections::BTreeMap;

use berth_api::{Finding, PoolKind};
use berth_placement::{Allowances, Batch, Headroom, Host, Pool, Refusal, Settled, Shape, admits};

use super::moves::{Moves, RunningMachine};
use crate::{
    decisions::{
        findings::{of_lack, of_refusal},
        outcome::PoolOutcome,
    },
    pools::tenant::Tenant,
};

/// A place for a successor.
pub(super) struct Successor<'h> {
    pub host: &'h Host,
    pub shape: Shape,
}

/// The pool of the machine that is to go.
pub(super) struct Succession<'a, 'b> {
    pub tenant: &'a Tenant,
    pub pool: &'a PoolOutcome,
    pub settled: &'a Settled,
    pub moves: &'b Moves<'a>,
}

impl Succession<'_, '_> {
    /// `None` if its place would be on a site whose hosts cannot be read.
    pub(super) fn find<'h>(
        &self,
        leaver: RunningMachine,
        headroom: &Headroom<'h>,
    ) -> Result<Option<Successor<'h>>, Finding> {
        let asked = self.settled.pool(self.pool.position);
        let batch = self.batch(leaver, None)?;
        let stays = |&at: &usize| at != leaver.at && !self.pool.places[at].is_leaving();
        let members = (0..self.pool.places.len()).filter(stays).map(|at| self.moves.member(at).clone()).collect();
        let pool =
            Pool { members, control_plane: asked.control_plane, zone_key: asked.zone_key.clone(), ..Pool::default() };
        let planned = self.moves.planned_host(headroom, leaver).and_then(|host| headroom.host(&host));
        let place_in = |zone: &str| {
            // It takes over the share of the machine before it, which is not enough if a supply has been cut since.
            let drawn = Allowances::drawn_by(asked.batches.first().map_or(&[], |batch| &batch.draws), zone);
            let mut left = self.pool.allowances_left.limits_on(&drawn);
            left.take(&drawn, -1);
            left.lack_of(&drawn).map_or(Ok(()), |lack| Err(of_lack(&lack)))?;
            if asked.may_go_unseen(Some(zone)) {
                return Ok(None);
            }
            let mut pool = Pool { batches: vec![self.batch(leaver, Some(zone))?], ..pool.clone() };
            let host =
                headroom.successor_host(&pool, planned.map(|host| &host.id)).map_err(|refusal| of_refusal(&refusal))?;
            Ok(Some(Successor { host, shape: pool.batches.remove(0).shape }))
        };
        let domains = if pool.control_plane { self.tenant.failure_domains() } else { Vec::new() };
        let own_zone = &self.pool.places[leaver.at].zone;
        if leaver.member.failure_domain.is_some() && !domains.is_empty() {
            // The provider draws lots among the failure domains that have fewest, so each of them needs room.
            let counts = peers_by_zone(&pool, &batch, domains.iter().map(String::as_str));
            let fewest = counts.values().min();
            let mut candidates =
                counts.iter().filter(|(_, count)| Some(*count) == fewest).map(|(zone, _)| place_in(zone));
            let first = candidates.next().unwrap_or_else(|| place_in(own_zone));
            return candidates.find(Result::is_err).unwrap_or(first);
        }
        let mut zones = self.open_zones(&pool, &batch, headroom);
        zones.sort_by_key(|zone| planned.is_none_or(|host| pool.zone_key.of(host) != zone));
        let mut answers = zones.into_iter().map(|zone| place_in(&zone));
        let first = answers.next().unwrap_or_else(|| {
            let zone = batch.zone.as_deref().or(asked.zoning.fixed()).unwrap_or(own_zone);
            Err(place_in(zone).err().unwrap_or_else(|| of_refusal(&Refusal::UnknownZone { zone: zone.into() })))
        });
        first.or_else(|lack| {
            answers
                .find(Result::is_ok)
                .or(asked.may_go_unseen(batch.zone.as_deref()).then_some(Ok(None)))
                .unwrap_or(Err(lack))
        })
    }

    /// The successor, in `zone` if that is given. Its disks are new.
    fn batch(
        &self,
        RunningMachine { member, decision, .. }: RunningMachine,
        zone: Option<&str>,
    ) -> Result<Batch, Finding> {
        let zone = zone.or(member.failure_domain.as_deref().filter(|_| member.kind != PoolKind::ControlPlane));
        let settled = zone.or(self.settled.pool(self.pool.position).zoning.fixed());
        let spec = &self.pool.spec;
        let needs =
            self.tenant.needs_anywhere(settled, |site| self.tenant.needs_of_successor(site, spec, member, decision))?;
        Ok(Batch {
            count: 1,
            revision: spec.revision_after(member).into(),
            zone: zone.map(Into::into),
            shape: needs.shape,
            draws: Vec::new(),
        })
    }

    /// The zones that the planner could give it, the emptiest first.
    fn open_zones(&self, pool: &Pool, batch: &Batch, headroom: &Headroom) -> Vec<String> {
        let mut allowed: BTreeMap<&str, bool> = BTreeMap::new();
        let eligible = headroom.hosts().filter(|host| {
            let zone = pool.zone_key.of(host);
            *allowed.entry(zone).or_insert_with(|| self.settled.allows(self.pool.position, batch, zone))
                && admits(&batch.shape, host)
        });
        let mut zones = Vec::from_iter(peers_by_zone(pool, batch, eligible.map(|host| pool.zone_key.of(host))));
        zones.sort_by_key(|(_, peers)| *peers);
        let fewest = zones.first().map_or(0, |(_, peers)| *peers);
        let max_skew = pool.zone_spread(batch).map_or(u32::MAX, |spread| spread.max_skew);
        zones.into_iter().filter(|(_, peers)| peers - fewest < max_skew).map(|(zone, _)| zone.into()).collect()
    }
}

fn peers_by_zone<'z>(pool: &Pool, batch: &Batch, zones: impl Iterator<Item = &'z str>) -> BTreeMap<&'z str, u32> {
    let mut counts: BTreeMap<_, _> = zones.map(|zone| (zone, 0)).collect();
    for peer in pool.members.iter().filter(|member| member.revision == batch.revision) {
        if let Some(count) = counts.get_mut(peer.zone.as_str()) {
            *count += 1;
        }
    }
    counts
}
