//! What the hosts could still take once a plan is carried out: a migration, or a rollout.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    Batch, Disk, Host, HostId, Input, Member, Plan, Pool, Resources, Shape, SiteId, admits,
    ledger::{Column, Ledger},
    skew::Skew,
};

/// The room that is left after a plan.
pub struct Headroom<'a> {
    pub(crate) ledger: Ledger<'a>,
}

impl<'a> Headroom<'a> {
    /// `None` if hosts cannot be read.
    pub fn after(input: &'a Input, plan: &Plan) -> Option<Self> {
        let mut headroom = Self { ledger: Ledger::new(input, input.hosts.as_ref()?) };
        plan.reservations(input)
            .for_each(|(_, reserved)| headroom.take(&reserved.host, &reserved.request, &reserved.disks));
        Some(headroom)
    }

    /// Every host, by id.
    pub fn hosts(&self) -> impl Iterator<Item = &'a Host> {
        self.ledger.hosts.iter().copied()
    }

    /// One host.
    pub fn host(&self, id: &HostId) -> Option<&'a Host> {
        self.ledger.find(Some(id)).map(|host| self.ledger.hosts[host])
    }

    /// Sets aside room for one machine, and free volumes for those of `disks` that are unbound.
    pub fn take(&mut self, host: &HostId, request: &Resources, disks: &[Disk]) {
        if let Some(at) = self.ledger.find(Some(host)) {
            self.ledger.take(at, &self.ledger.row_on(&host.site, request, disks));
        }
    }

    /// Gives back what was set aside, or what a machine had that has left.
    pub fn release(&mut self, host: &HostId, request: &Resources, disks: &[Disk]) {
        if let Some(at) = self.ledger.find(Some(host)) {
            self.ledger.give_back(at, &self.ledger.row_on(&host.site, request, disks));
        }
    }

    /// How much of a resource is left on a host.
    pub fn free(&self, host: &HostId, resource: &str) -> i64 {
        let Some(at) = self.ledger.find(Some(host)) else { return 0 };
        let host = self.ledger.hosts[at];
        self.ledger.free_of(at, resource).unwrap_or_else(|| host.allocatable.get(resource) - host.used.get(resource))
    }

    /// Whether a machine that fits on `host` would have Pods removed there.
    pub fn must_preempt(&self, host: &Host, shape: &Shape) -> bool {
        let request = &shape.on(&host.id.site).unwrap_or(shape).request;
        host.preemptible(shape.priority_on(host)).next().is_some()
            && request.iter().any(|(resource, needed)| self.free(&host.id, resource) < needed)
    }

    /// Lower for a better target. It costs no Pod its place, keeps a control plane apart, follows soft taints, and spreads.
    pub fn rank(
        &self,
        pool: &Pool,
        shape: &Shape,
        host: &Host,
        peers: &BTreeMap<&HostId, u32>,
    ) -> (bool, bool, u32, u32) {
        let peers = peers.get(&host.id).copied().unwrap_or(0);
        (self.must_preempt(host, shape), pool.control_plane && peers > 0, shape.discouragements(host), peers)
    }

    /// What a host has left of free volumes and of storage classes, in the same order for every host.
    pub fn free_storage(&self, host: &HostId) -> Vec<i64> {
        self.of_storage(self.ledger.find(Some(host)).into_iter().flat_map(|at| self.ledger.free(at)))
    }

    /// What a new machine on `site` takes of those, with these disks.
    pub fn storage_for(&self, site: &SiteId, disks: &[Disk]) -> Vec<i64> {
        self.of_storage(self.ledger.row_on(site, &Resources::default(), disks).into_iter())
    }

    fn of_storage(&self, row: impl Iterator<Item = i64>) -> Vec<i64> {
        let is_storage = |column: &Column| matches!(column, Column::Volumes { .. } | Column::Storage { .. });
        self.ledger.columns.iter().zip(row).filter(|(column, _)| is_storage(column)).map(|(_, amount)| amount).collect()
    }

    pub(crate) fn space(&self, at: usize, shape: &Shape, row: &[i64]) -> u32 {
        let host = self.ledger.hosts[at];
        let priority = shape.priority_on(host);
        let space = self.ledger.space(at, row, priority);
        // The ledger has columns only for what the pools' templates request, and an older machine may differ.
        let has_the_rest = || {
            let mut rest =
                shape.request.iter().filter(|(name, _)| !self.ledger.columns.contains(&Column::Resource(name)));
            rest.all(|(name, needed)| host.held_against(priority, name) + needed <= host.allocatable.get(name))
        };
        if space > 0 && admits(shape, host) && has_the_rest() { space } else { 0 }
    }

    /// The hosts in `mover`'s zone that the scheduler would let it move to, by id. Its own Pod still counts where
    /// it is. `pool.members` must say where all of its peers are.
    pub fn targets<'b>(
        &'b self,
        pool: &'b Pool,
        mover: &'b Member,
        shape: &'b Shape,
    ) -> impl Iterator<Item = &'a Host> + 'b {
        let suits = self.suits(pool, mover, shape);
        (0..self.ledger.hosts.len()).filter(move |&at| suits(at)).map(|at| self.ledger.hosts[at])
    }

    /// Whether `host` is one of those.
    pub fn is_target(&self, pool: &Pool, mover: &Member, shape: &Shape, host: &HostId) -> bool {
        self.ledger.find(Some(host)).is_some_and(self.suits(pool, mover, shape))
    }

    fn suits<'b>(&'b self, pool: &'b Pool, mover: &'b Member, shape: &'b Shape) -> impl Fn(usize) -> bool + 'b {
        // A VM that runs has its disks already.
        let row = match &mover.host {
            Some(host) => self.ledger.row_on(&host.site, &shape.request, &[]),
            None => self.ledger.row(shape),
        };
        let peers = shape.max_per_host.map(|_| pool.peers_by_host(&mover.revision)).unwrap_or_default();
        let mut is_skewed = BTreeSet::new();
        for spread in &shape.hard_spread {
            let batch = Batch { revision: mover.revision.clone(), shape: shape.clone(), ..Batch::default() };
            let everywhere: Vec<_> = (0..self.ledger.hosts.len()).collect();
            let skew = Skew::new(pool, &batch, spread, &self.ledger, Some(&mover.zone), &everywhere);
            is_skewed.extend(skew.admits(&skew.peers).enumerate().filter(|(_, admits)| !admits).map(|(host, _)| host));
        }
        move |at: usize| {
            let host = self.ledger.hosts[at];
            Some(&host.id) != mover.host.as_ref()
                && pool.zone_key.of(host) == mover.zone
                && shape.max_per_host.is_none_or(|limit| *peers.get(&host.id).unwrap_or(&0) < limit)
                && !is_skewed.contains(&at)
                && self.space(at, shape, &row) > 0
        }
    }
}
