//! How many more machines of a pool's template one zone takes.

use std::collections::BTreeMap;

use crate::{input::Pool, ledger::Ledger, skew::Skew};

#[derive(Clone)]
pub(super) struct HostRoom {
    /// In the ledger.
    pub at: usize,
    /// By its resources alone, and within the host limit too.
    pub space: u32,
    pub room: u32,
}

#[derive(Clone)]
pub(super) struct ZoneRoom<'a> {
    pub zone: &'a str,
    /// Those that pass the rules.
    pub hosts: Vec<HostRoom>,
    pub limit: Option<u32>,
    /// The pool's machines that are there and will stay.
    pub present: u32,
    pub more: u32,
}

impl<'a> ZoneRoom<'a> {
    /// `spaces` has `None` for a host that fails the rules. So has the answer, if all of the zone's are such.
    pub(super) fn new(
        pool: &Pool,
        ledger: &Ledger,
        zone: &'a str,
        all: &[usize],
        spaces: &[Option<u32>],
    ) -> Option<Self> {
        let batch = &pool.batches[0];
        let mut hosts: Vec<_> =
            all.iter().filter_map(|&at| spaces[at].map(|space| HostRoom { at, space, room: space })).collect();
        if hosts.is_empty() {
            return None;
        }
        let peers = pool.peers_by_host(&batch.revision).into_iter();
        let peers: BTreeMap<_, _> = peers.filter_map(|(host, count)| Some((ledger.find(Some(host))?, count))).collect();
        let peers_on = |host: &HostRoom| *peers.get(&host.at).unwrap_or(&0);
        // A control plane's default limit rises only once every host has reached it.
        let is_large_enough = |host: &&HostRoom| host.space > 0 || batch.shape.fits_empty(ledger.hosts[host.at]);
        let highest = || hosts.iter().filter(is_large_enough).map(|host| peers_on(host) + host.space + 1).min();
        let limit =
            if pool.control_plane { batch.shape.max_per_host.or_else(highest) } else { batch.shape.max_per_host };
        if let Some(limit) = limit {
            hosts.iter_mut().for_each(|host| host.room = host.space.min(limit.saturating_sub(peers_on(host))));
        }
        let positions: Vec<_> = hosts.iter().map(|host| host.at).collect();
        let skew = |spread| Skew::new(pool, batch, spread, ledger, Some(zone), &positions);
        let more = match &batch.shape.hard_spread.iter().map(skew).collect::<Vec<_>>()[..] {
            [] => hosts.iter().map(|host| host.room).sum(),
            [only] => only.room(&only.peers, |host| hosts[host].room),
            several => fill_within(several, hosts.iter().map(|host| host.room).collect()),
        };
        let present = pool.members.iter().filter(|member| member.revision == batch.revision && member.zone == zone);
        Some(Self { zone, hosts, limit, present: present.count() as u32, more })
    }
}

/// Goes round the hosts, giving each a machine where every constraint allows it. Another order might fit more.
fn fill_within(skews: &[Skew], mut rooms: Vec<u32>) -> u32 {
    let mut counts: Vec<_> = skews.iter().map(|skew| skew.peers.clone()).collect();
    let mut placed = 0;
    loop {
        let ceilings: Vec<_> = skews.iter().zip(&counts).map(|(skew, counts)| skew.ceiling(counts)).collect();
        let before = placed;
        for (host, room) in rooms.iter_mut().enumerate().filter(|(_, room)| **room > 0) {
            let domains: Vec<_> = skews.iter().map_while(|skew| skew.domain_of[host]).enumerate().collect();
            let is_allowed = |&(at, domain): &(usize, usize)| counts[at][domain] + skews[at].own <= ceilings[at];
            if domains.len() == skews.len() && domains.iter().all(is_allowed) {
                domains.into_iter().for_each(|(at, domain)| counts[at][domain] += skews[at].own);
                (*room, placed) = (*room - 1, placed + 1);
            }
        }
        if placed == before {
            return placed;
        }
    }
}
