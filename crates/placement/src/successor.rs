//! Where a machine could start that takes over from one which is to go.

use crate::{
    eligibility::{Objection, admits},
    headroom::Headroom,
    host::Host,
    ids::HostId,
    input::{Batch, Member, Pool},
    refusal::Refusal,
    shortage::{no_eligible_host, no_room_or_volume},
    solver::host_limit,
};

impl<'a> Headroom<'a> {
    /// The host with the fewest peers that would take the one machine of the pool's one batch, in that batch's zone, or
    /// why none would. The pool's members are those that stay. A `planned` host comes first, if it would take it.
    pub fn successor_host(&self, pool: &Pool, planned: Option<&HostId>) -> Result<&'a Host, Refusal> {
        let mut batch = pool.batches[0].clone();
        if pool.control_plane {
            let eligible: Vec<_> = self.hosts().map(|host| admits(&batch.shape, host)).collect();
            batch.shape.max_per_host = host_limit(pool, &batch, &self.ledger, &eligible);
        }
        let zone = batch.zone.clone().unwrap_or_default();
        let newcomer = Member { revision: batch.revision.clone(), zone, ..Member::default() };
        let peers = pool.peers_by_host(&batch.revision);
        let targets = self.targets(pool, &newcomer, &batch.shape);
        let best = targets.min_by_key(|host| (Some(&host.id) != planned, self.rank(pool, &batch.shape, host, &peers)));
        best.ok_or_else(|| self.why_none(pool, &batch, &newcomer.zone))
    }

    fn why_none(&self, pool: &Pool, batch @ Batch { shape, .. }: &Batch, zone: &str) -> Refusal {
        let ledger = &self.ledger;
        let row = self.ledger.row(shape);
        let in_zone: Vec<_> =
            (0..ledger.hosts.len()).filter(|&at| pool.zone_key.of(ledger.hosts[at]) == zone).collect();
        let eligible: Vec<_> = in_zone.iter().copied().filter(|&at| admits(shape, ledger.hosts[at])).collect();
        let zone = Some(zone.to_owned());
        if eligible.is_empty() {
            return no_eligible_host(ledger, false, pool, batch, &in_zone, zone);
        }
        let with_room: Vec<_> = eligible.iter().filter(|&&at| self.space(at, shape, &row) > 0).collect();
        if with_room.is_empty() {
            return no_room_or_volume(ledger, pool, batch, &eligible, zone);
        }
        let peers = pool.peers_by_host(&batch.revision);
        let limit = shape.max_per_host.unwrap_or(u32::MAX);
        let is_below_limit = |&&at: &&usize| peers.get(&ledger.hosts[at].id).is_none_or(|peers| *peers < limit);
        let objection = match shape.hard_spread.first().filter(|_| with_room.iter().any(is_below_limit)) {
            Some(spread) => Objection::WouldSkew { key: spread.key.clone(), max_skew: spread.max_skew },
            None => Objection::AtLimit(limit),
        };
        Refusal::Constrained { objection, hosts: with_room.len(), zone }
    }
}
