//! Evens a Spread pool over its zones. No VM leaves its zone, so a machine of the fullest is replaced.

use std::{cell::RefCell, collections::BTreeMap};

use berth_api::{Finding, Reason};
use berth_placement::{Headroom, HostId, PoolId, Settled};

use super::{
    drain::{Outage, PoolDrain},
    moves::RunningMachine,
    order::Order,
};
use crate::{
    decisions::outcome::Outcome,
    pools::{member::Member, tenant::Tenant},
    records::evacuation::{Evacuation, Request, Way},
};

/// A Spread pool whose zones differ by more than one machine.
pub struct UnevenPool {
    /// Which.
    pub pool: PoolId,
    /// Its machines in each zone.
    pub message: String,
    /// Its machines on each site, if its Cluster has several.
    pub sites: BTreeMap<String, u32>,
    /// In order.
    pub replacements: Vec<Replacement>,
    /// Why there are none.
    pub obstacle: Option<Finding>,
}

/// A machine whose successor would be in an emptier zone.
pub struct Replacement {
    /// The machine.
    pub member: Member,
    /// Its host.
    pub source: HostId,
    /// Its successor's.
    pub target: HostId,
    record: Evacuation,
}

impl Replacement {
    /// The record that asks the manager for it. Both times are in Unix seconds.
    pub fn request(&self, now: i64, until: i64) -> Evacuation {
        Evacuation { since: now, request: Some(Request { until, refusal: None }), ..self.record.clone() }
    }
}

/// Those of the chosen tenants, each with the replacements that would even it.
pub fn uneven_pools(outcome: &Outcome, is_chosen: impl Fn(&Tenant) -> bool) -> Vec<UnevenPool> {
    let mut headrooms = outcome.headrooms();
    let mut found = Vec::new();
    for (cluster, pool) in outcome.pools().filter(|(cluster, _)| is_chosen(&cluster.tenant)) {
        let Some(crowding) = pool.crowding.as_ref().filter(|finding| finding.reason == Reason::UnevenZones) else {
            continue;
        };
        let input = &outcome.inputs[cluster.input];
        let settled = Settled::new(input, &outcome.plans[cluster.input]);
        let promised = RefCell::default();
        let mut drain = PoolDrain::new(&cluster.tenant, pool, input, &settled, &promised);
        let (replacements, obstacle) = match &mut headrooms[cluster.input] {
            Some(headroom) => drain.replacements(headroom),
            None => (Vec::new(), Some(hosts_unread())),
        };
        let spec = &cluster.tenant.berth_cluster.spec;
        let labels = cluster.tenant.sites().iter().map(|site| (spec.site_label(&site.name).to_owned(), 0));
        let mut sites: BTreeMap<_, _> = labels.collect();
        sites.extend(pool.count_by(|place| Some(spec.site_label(&spec.site_of_zone(&place.zone)).to_owned())));
        found.push(UnevenPool {
            pool: pool.id.clone(),
            message: crowding.message.clone(),
            sites: if sites.len() > 1 { sites } else { BTreeMap::new() },
            obstacle: obstacle.filter(|_| replacements.is_empty()),
            replacements,
        });
    }
    found
}

fn hosts_unread() -> Finding {
    Reason::HostsForbidden.because("the hosts cannot be read, so no successor is sure of a place")
}

impl<'a> PoolDrain<'a> {
    /// Also returns why there are no more.
    fn replacements(&mut self, headroom: &mut Headroom) -> (Vec<Replacement>, Option<Finding>) {
        let mut left: Vec<_> = self.pool.running_machines().filter(RunningMachine::is_at_rest).collect();
        let mut found = Vec::new();
        loop {
            let crowding = |running: &RunningMachine| {
                let on_host = running.host.map(|host| self.moves.peers_on(host, &running.member.revision));
                std::cmp::Reverse((self.peers_in(&self.pool.places[running.at].zone, running.at), on_host))
            };
            left.sort_by_cached_key(crowding);
            let mut first_refusal = None;
            let next = left.iter().enumerate().find_map(|(position, running)| {
                let answer = self.rezone(*running, headroom);
                Some((position, answer.map_err(|why| _ = first_refusal.get_or_insert(why)).ok()?))
            });
            let Some((position, (target, record))) = next else { return (found, first_refusal) };
            let running = left.remove(position);
            let source = running.host.cloned().unwrap_or_default();
            found.push(Replacement { member: running.member.clone(), source, target, record });
        }
    }

    /// The pool's machines in `zone` but the one at `without`, as they will be.
    fn peers_in(&self, zone: &str, without: usize) -> usize {
        let stays = |&at: &usize| at != without && !self.pool.places[at].is_leaving();
        (0..self.pool.places.len()).filter(stays).filter(|&at| self.moves.member(at).zone == zone).count()
    }

    /// Reserves room for a successor that evens the pool. No setting lets this delete a data disk.
    fn rezone(&mut self, running: RunningMachine, headroom: &mut Headroom) -> Result<(HostId, Evacuation), Finding> {
        let policy = self.pool.spec.drain.clone()?;
        if running.vm.has_data_disk() {
            return Err(Reason::DisksWouldBeLost.because("its machines have data disks, which a replacement deletes"));
        }
        self.permissions.may_replace(running, policy.replace)?;
        let successor = self.successor(running, headroom)?.ok_or_else(hosts_unread)?;
        let own = self.peers_in(&self.pool.places[running.at].zone, running.at);
        if !self.pool.is_spread || self.peers_in(self.tenant.zone_key().of(successor.host), running.at) >= own {
            return Err(Reason::InsufficientCapacity.because("no zone with fewer of its machines has room for one"));
        }
        let target = successor.host.id.clone();
        let room = self.reserve(running, &Outage::Replace(Some(successor)), headroom);
        Ok((target, Evacuation { room, ..Evacuation::new(running.vm, Way::Replace) }))
    }

    /// Checks a request for a replacement. `None` for one that has failed, which only waits to be read.
    pub(super) fn judge_replacement(
        &mut self,
        running: RunningMachine<'a>,
        stored: Evacuation,
        headroom: Option<&mut Headroom>,
    ) -> Option<Order> {
        if stored.has_failed() {
            return None;
        }
        let own = &self.pool.places[running.at];
        self.availability.spare(own);
        let check = || {
            let headroom = headroom.ok_or_else(hosts_unread)?;
            self.moves.withdraw(headroom, running.at);
            let most = self.pool.spec.drain.clone()?.max_unavailable;
            self.availability.obstacle(&[own], most).map_or(Ok(()), Err)?;
            self.rezone(running, headroom)
        };
        Some(match check() {
            Ok((_, Evacuation { room, .. })) => {
                self.availability.take_down(own);
                if room == stored.room { Order::Confirm(stored) } else { Order::Amend(Evacuation { room, ..stored }) }
            }
            Err(why) => Order::Amend(stored.failed(&why.message)),
        })
    }
}
