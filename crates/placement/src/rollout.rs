//! Whether a rollout that adds a machine before it removes one would finish.

use std::collections::BTreeSet;

use crate::{Batch, Headroom, Host, Pool, admits, zones};

/// Whether a rollout to machines of the same shape would finish, whichever machine goes first.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Rollout {
    /// It would, or the hosts that it needs cannot be read.
    Finishes,
    /// It would, but a new control-plane machine must start beside an outgoing one in these zones.
    SharesHosts(BTreeSet<String>),
    /// No host has room for a first new machine.
    NoRoom {
        /// Where, for a pool that is held to one zone.
        zone: Option<String>,
    },
    /// It starts, but the last old machines can end up on the only hosts that the limit still allows, and those are full.
    CanJam {
        /// The host limit.
        limit: u32,
        /// Hosts with no room for another machine.
        full_hosts: Vec<String>,
    },
}

/// The old and the new machines in a zone when one more is to start there.
type Moment = (u32, u32);

impl Headroom<'_> {
    /// For a pool whose members are all of its present template. A control plane's provider chooses among
    /// `failure_domains`; with none, the pool's hosts count as one.
    pub fn rollout(&self, pool: &Pool, failure_domains: &[String]) -> Rollout {
        let Some(template) = pool.batches.first().filter(|_| !pool.members.is_empty()) else {
            return Rollout::Finishes;
        };
        let machines = pool.members.len() as u32;
        if !pool.control_plane || failure_domains.is_empty() {
            // The last new machine has the fewest hosts left to it.
            return self.rollout_in(pool, template, pool.zoning.fixed(), &[(1, machines - 1)]);
        }
        let held = |zone: &String| pool.members.iter().filter(|member| member.zone == *zone).count() as u32;
        let moments = control_plane_moments(failure_domains.iter().map(held).collect(), machines);
        let mut shared = BTreeSet::new();
        for zone in failure_domains {
            let here: Vec<_> =
                moments.iter().filter(|(at_first, _)| *at_first == held(zone)).map(|(_, moment)| *moment).collect();
            match self.rollout_in(pool, template, Some(zone), &here) {
                Rollout::Finishes => {}
                Rollout::SharesHosts(zones) => shared.extend(zones),
                blocked => return blocked,
            }
        }
        if shared.is_empty() { Rollout::Finishes } else { Rollout::SharesHosts(shared) }
    }

    fn rollout_in(&self, pool: &Pool, template: &Batch, zone: Option<&str>, moments: &[Moment]) -> Rollout {
        if pool.may_go_unseen(zone) {
            return Rollout::Finishes;
        }
        let shape = &template.shape;
        let row = self.ledger.row(shape);
        let held = pool.peers_by_host(&template.revision);
        let is_usable = |(_, host): &(usize, &&Host)| {
            let its_zone = pool.zone_key.of(host);
            zones::is_offered(pool, its_zone)
                && zone.is_none_or(|zone| zone == its_zone)
                && shape.fits_empty(host)
                && admits(shape, host)
        };
        // Each host with its places: those that the pool holds, and those that are free.
        let mut places = Vec::new();
        let mut full_hosts = Vec::new();
        for (at, host) in self.ledger.hosts.iter().enumerate().filter(is_usable) {
            let space = self.space(at, shape, &row);
            if space > 0 && !pool.control_plane && shape.max_per_host.is_none() {
                return Rollout::Finishes;
            }
            places.push(held.get(&host.id).unwrap_or(&0) + space);
            if space == 0 {
                full_hosts.push(host.id.node.to_string());
            }
        }
        places.sort_unstable();
        let mut verdict = Rollout::Finishes;
        for &(old, new) in moments {
            let free = places.iter().sum::<u32>().saturating_sub(old + new);
            if free == 0 {
                return Rollout::NoRoom { zone: zone.map(Into::into) };
            }
            // It jams if every free place can come to lie on a host that has reached the limit.
            let limit = shape.max_per_host.unwrap_or((new + 1).div_ceil(places.len() as u32));
            if places.iter().rev().take((new / limit) as usize).map(|places| places.saturating_sub(limit)).sum::<u32>()
                >= free
            {
                return Rollout::CanJam { limit, full_hosts };
            }
            if pool.control_plane && places.iter().filter(|places| **places > 0).count() as u32 <= old + new {
                verdict = Rollout::SharesHosts(zone.into_iter().map(Into::into).collect());
            }
        }
        verdict
    }
}

/// Every moment that can arise, keyed by how many machines the zone held at first. The kubeadm control plane adds
/// to the zone with the fewest new machines, then the fewest in all, and removes from the fullest. Ties go any way.
fn control_plane_moments(held: Vec<u32>, machines: u32) -> BTreeSet<(u32, Moment)> {
    let mut moments = BTreeSet::new();
    let mut seen = BTreeSet::new();
    let mut open = vec![held.into_iter().map(|held| (held, held, 0)).collect::<Vec<_>>()];
    while let Some(mut zones) = open.pop() {
        zones.sort_unstable();
        let (old, new) = zones.iter().fold((0, 0), |(all_old, all_new), (_, old, new)| (all_old + old, all_new + new));
        if new == machines || !seen.insert(zones.clone()) {
            continue;
        }
        let adds = old + new <= machines;
        let rank = |&(_, old, new): &(u32, u32, u32)| {
            if adds { Some((new, old + new)) } else { (old > 0).then(|| (0, u32::MAX - old - new)) }
        };
        let best = zones.iter().filter_map(rank).min();
        for at in (0..zones.len()).filter(|&at| rank(&zones[at]) == best) {
            let mut next = zones.clone();
            let (at_first, old, new) = zones[at];
            if adds {
                moments.insert((at_first, (old, new)));
            }
            next[at] = if adds { (at_first, old, new + 1) } else { (at_first, old - 1, new) };
            open.push(next);
        }
    }
    moments
}
