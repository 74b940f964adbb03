//! What the hosts could still take once a plan is carried out: a migration, or a rollout.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Batch, Host, Input, Member, Plan, Pool, Shape, Zoning, admits, ledger::Ledger, skew::Skew, zones};

/// The room that is left after a plan.
pub struct Headroom<'a> {
    ledger: Ledger<'a>,
}

/// Whether a rollout to machines of the same shape would finish, whichever machine goes first.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Rollout {
    /// It would.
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

impl<'a> Headroom<'a> {
    /// `None` if hosts cannot be read.
    pub fn after(input: &'a Input, plan: &Plan) -> Option<Self> {
        let mut headroom = Self { ledger: Ledger::new(input, input.hosts.as_ref()?) };
        for (pool, planned) in input.pools.iter().filter_map(|pool| Some((pool, plan.pool(&pool.id)?))) {
            for (batch, planned) in pool.batches.iter().zip(&planned.batches) {
                planned
                    .slots
                    .iter()
                    .filter_map(|slot| slot.host.as_deref())
                    .for_each(|host| headroom.take(host, &batch.shape));
            }
        }
        Some(headroom)
    }

    /// Every host, by name.
    pub fn hosts(&self) -> impl Iterator<Item = &'a Host> {
        self.ledger.hosts.iter().copied()
    }

    /// One host, by name.
    pub fn host(&self, name: &str) -> Option<&'a Host> {
        self.ledger.find(Some(name)).map(|host| self.ledger.hosts[host])
    }

    /// Sets aside room for one machine.
    pub fn take(&mut self, host: &str, shape: &Shape) {
        let row = self.ledger.row(&shape.request, &shape.disks);
        self.ledger.find(Some(host)).into_iter().for_each(|host| self.ledger.take(host, &row));
    }

    /// Gives back the room of a machine that has left.
    pub fn release(&mut self, host: &str, shape: &Shape) {
        let row: Vec<_> = self.ledger.row(&shape.request, &[]).into_iter().map(|amount| -amount).collect();
        self.ledger.find(Some(host)).into_iter().for_each(|host| self.ledger.take(host, &row));
    }

    fn space(&self, host: usize, shape: &Shape, row: &[i64]) -> u32 {
        let its = self.ledger.hosts[host];
        let by_column = self
            .ledger
            .free(host)
            .iter()
            .zip(row)
            .filter(|(_, needed)| **needed > 0)
            .map(|(free, needed)| free / needed);
        let space = by_column.min().unwrap_or(i64::MAX).min(u16::MAX.into()) as u32;
        // The ledger has columns only for what the pools' templates request, and an older machine may differ.
        let has_the_rest =
            || shape.request.iter().all(|(name, needed)| its.used.get(name) + needed <= its.allocatable.get(name));
        if space > 0 && admits(shape, its) && has_the_rest() { space } else { 0 }
    }

    /// The hosts in `mover`'s zone that the scheduler would let it move to, by name. Its own Pod still counts where
    /// it is. `pool.members` must say where all of its peers are.
    pub fn targets<'b>(
        &'b self,
        pool: &'b Pool,
        mover: &'b Member,
        shape: &'b Shape,
    ) -> impl Iterator<Item = &'a Host> + 'b {
        let row = self.ledger.row(&shape.request, &[]);
        let peers = shape.max_per_host.map(|_| peers_by_host(pool, &mover.revision)).unwrap_or_default();
        let mut is_skewed = BTreeSet::new();
        for spread in &shape.hard_spread {
            let batch = Batch { revision: mover.revision.clone(), shape: shape.clone(), ..Batch::default() };
            let everywhere: Vec<_> = (0..self.ledger.hosts.len()).collect();
            let skew = Skew::new(pool, &batch, spread, &self.ledger, Some(&mover.zone), &everywhere);
            is_skewed.extend(skew.admits(&skew.peers).enumerate().filter(|(_, admits)| !admits).map(|(host, _)| host));
        }
        let suits = move |(at, host): &(usize, &&Host)| {
            Some(&host.name) != mover.host.as_ref()
                && host.zone(&pool.zone_key) == mover.zone
                && shape.max_per_host.is_none_or(|limit| *peers.get(host.name.as_str()).unwrap_or(&0) < limit)
                && !is_skewed.contains(at)
                && self.space(*at, shape, &row) > 0
        };
        self.ledger.hosts.iter().enumerate().filter(suits).map(|(_, host)| *host)
    }

    /// For a pool that adds a machine before it removes one, and whose members are all of its present template.
    pub fn rollout(&self, pool: &Pool) -> Rollout {
        let Some(template) = pool.batches.first().filter(|_| !pool.members.is_empty()) else {
            return Rollout::Finishes;
        };
        if !pool.control_plane {
            return self.rollout_in(pool, template, pool.zoning.fixed().filter(|_| pool.zoning != Zoning::Spread));
        }
        // Its provider puts each new machine in the zone of one that goes.
        let mut shared = BTreeSet::new();
        for zone in pool.members.iter().map(|member| member.zone.as_str()).collect::<BTreeSet<_>>() {
            match self.rollout_in(pool, template, Some(zone)) {
                Rollout::Finishes => {}
                Rollout::SharesHosts(zones) => shared.extend(zones),
                blocked => return blocked,
            }
        }
        if shared.is_empty() { Rollout::Finishes } else { Rollout::SharesHosts(shared) }
    }

    fn rollout_in(&self, pool: &Pool, template: &Batch, zone: Option<&str>) -> Rollout {
        let shape = &template.shape;
        let (row, old) = (self.ledger.row(&shape.request, &shape.disks), peers_by_host(pool, &template.revision));
        let in_scope = self.ledger.hosts.iter().enumerate().filter(|(_, host)| {
            let its_zone = host.zone(&pool.zone_key);
            zones::is_offered(pool, its_zone) && zone.is_none_or(|zone| zone == its_zone)
        });
        // Each usable host, with the machines that it holds and the ones that it has room for.
        let mut hosts: Vec<(&Host, u32, u32)> = Vec::new();
        let has_limit = pool.control_plane || shape.max_per_host.is_some();
        for (at, host) in in_scope {
            let (held, space) = (*old.get(host.name.as_str()).unwrap_or(&0), self.space(at, shape, &row));
            if space > 0 && !has_limit {
                return Rollout::Finishes;
            }
            hosts.extend((space > 0 || (held > 0 && admits(shape, host))).then_some((*host, held, space)));
        }
        let free: u32 = hosts.iter().map(|(.., space)| space).sum();
        if free == 0 {
            return Rollout::NoRoom { zone: zone.map(Into::into) };
        }
        let machines =
            pool.members.iter().filter(|member| !pool.control_plane || zone == Some(&member.zone)).count() as u32;
        let limit = shape.max_per_host.unwrap_or(machines.div_ceil(hosts.len() as u32));
        // Old and new are the same size, so the free places stay as many. The rollout jams if they can all come
        // to lie on hosts that have reached the limit while a machine is still to be replaced.
        let mut beyond_limit: Vec<_> =
            hosts.iter().map(|(_, held, space)| (held + space).saturating_sub(limit)).collect();
        beyond_limit.sort_unstable();
        if beyond_limit.iter().rev().take(((machines - 1) / limit) as usize).sum::<u32>() >= free {
            let full = hosts.iter().filter(|(.., space)| *space == 0);
            return Rollout::CanJam { limit, full_hosts: full.map(|(host, ..)| host.name.clone()).collect() };
        }
        match pool.control_plane && hosts.iter().all(|(_, held, _)| *held > 0) {
            true => Rollout::SharesHosts(zone.into_iter().map(Into::into).collect()),
            false => Rollout::Finishes,
        }
    }
}

fn peers_by_host<'a>(pool: &'a Pool, revision: &str) -> BTreeMap<&'a str, u32> {
    let mut peers = BTreeMap::new();
    let hosts =
        pool.members.iter().filter(|member| member.revision == revision).filter_map(|member| member.host.as_deref());
    hosts.for_each(|host| *peers.entry(host).or_default() += 1);
    peers
}
