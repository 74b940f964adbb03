//! The fewest migrations, each within its zone, that even out every pool's hosts, and then the hosts' load.

use std::{cmp::Reverse, collections::BTreeMap};

use berth_placement::{Headroom, Host, HostId, Shape, admits};

use super::{
    load::Loads,
    moves::{Moves, RunningMachine},
    quorum::Quorum,
    requested_move::{Gain, Move},
};
use crate::{
    decisions::outcome::{Outcome, PoolOutcome},
    pools::tenant::Tenant,
};

/// Which migrations are worth making.
pub(super) struct Restraint<'a> {
    /// By how many percentage points two hosts' load must differ.
    pub least_gain: u32,
    pub most_moves: usize,
    /// They are made one after another, so that one may use the room that an earlier one frees.
    pub is_in_turn: bool,
    /// Whether a machine may go to a host.
    pub allows: &'a dyn Fn(RunningMachine, &HostId) -> bool,
}

/// One pool, as it will be after the moves found so far.
struct Balance<'a> {
    pool: &'a PoolOutcome,
    moves: Moves<'a>,
    quorum: Option<Quorum<'a>>,
    /// No more of its machines may move.
    is_closed: bool,
}

/// The search on one set of hosts.
struct Evening<'a> {
    headroom: Headroom<'a>,
    pools: Vec<Balance<'a>>,
    restraint: &'a Restraint<'a>,
    loads: Loads<'a>,
    found: Vec<Move>,
}

/// The moves must be made in order, as one may use the room that an earlier one frees. Hosts whose load differs by less
/// than `least_gain` percentage points are left as they are.
pub fn rebalance(outcome: &Outcome, is_chosen: impl Fn(&Tenant) -> bool, least_gain: u32) -> Vec<Move> {
    even_out(
        outcome,
        is_chosen,
        &Restraint { least_gain, most_moves: usize::MAX, is_in_turn: true, allows: &|_, _| true },
    )
}

pub(super) fn even_out(outcome: &Outcome, is_chosen: impl Fn(&Tenant) -> bool, restraint: &Restraint) -> Vec<Move> {
    let mut all = Vec::new();
    for (input, headroom) in outcome.headrooms().into_iter().enumerate() {
        let Some(headroom) = headroom else { continue };
        let mut pools = Vec::new();
        for (cluster, pool) in outcome.pools().filter(|(cluster, _)| cluster.input == input) {
            if is_chosen(&cluster.tenant) && !cluster.tenant.cluster.spec.paused {
                let moves = Moves::new(&cluster.tenant, pool, &outcome.inputs[input]).after_migrations(pool);
                pools.push(Balance { pool, moves, quorum: Quorum::of(pool, Some(&headroom)), is_closed: false });
            }
        }
        let mut evening = Evening { loads: Loads::of(&headroom), headroom, pools, restraint, found: all };
        // Room that one move frees can allow another, and a second run must find nothing left.
        while evening.spread_pools() || evening.even_load() {}
        all = evening.found;
    }
    all
}

impl<'a> Balance<'a> {
    /// The machines that are of the pool's present revision, and that nothing has moved or is moving.
    fn at_rest(&self) -> impl Iterator<Item = RunningMachine<'a>> {
        self.pool.running_machines().filter(|running| {
            !self.is_closed
                && running.is_at_rest()
                && running.member.revision == self.pool.spec.revision
                && self.moves.member(running.at).host.as_ref() == running.host
        })
    }
}

impl<'a> Evening<'a> {
    fn has_enough(&self) -> bool {
        self.found.len() >= self.restraint.most_moves
    }

    /// Finds at most one move for each pool, and returns whether there was any. Each takes a machine from a fullest host to
    /// an emptiest one that has at least two fewer, so none can be spared.
    fn spread_pools(&mut self) -> bool {
        let before = self.found.len();
        for at in 0..self.pools.len() {
            if !self.has_enough()
                && let Some((running, shape, target)) = self.spreading_move(at)
            {
                self.make(at, running, &shape, &target, Gain::Spread);
            }
        }
        self.found.len() > before
    }

    fn spreading_move(&mut self, at: usize) -> Option<(RunningMachine<'a>, Shape, HostId)> {
        let balance = &mut self.pools[at];
        let revision = &balance.pool.spec.revision;
        let with_peers = |running: RunningMachine<'a>| Some((balance.moves.peers_on(running.host?, revision), running));
        let mut crowded: Vec<_> = balance.at_rest().filter_map(with_peers).filter(|(peers, _)| *peers > 1).collect();
        crowded.sort_by_key(|(peers, running)| (Reverse(*peers), &running.member.name));
        crowded.into_iter().find_map(|(peers, running)| {
            let shape = balance.moves.voluntary_shape(running, balance.quorum.as_ref()).ok()?;
            let target = balance.moves.best_target(&self.headroom, running.at, &shape)?;
            let taints = |host: &HostId| self.headroom.host(host).map(|host| shape.discouragements(host));
            let is_gain =
                balance.moves.peers_on(&target, revision) + 2 <= peers && taints(&target) <= taints(running.host?);
            (is_gain && (self.restraint.allows)(running, &target)).then_some((running, shape, target))
        })
    }

    /// Unloads each host, the fullest first, for as long as that gains enough. Returns whether anything moved.
    fn even_load(&mut self) -> bool {
        let before = self.found.len();
        let mut residents: BTreeMap<&HostId, Vec<(usize, RunningMachine)>> = BTreeMap::new();
        for (at, balance) in self.pools.iter().enumerate() {
            for running in balance.at_rest().filter(|running| running.mobility.obstacle.is_none()) {
                running.host.into_iter().for_each(|host| residents.entry(host).or_default().push((at, running)));
            }
        }
        while !self.has_enough() {
            let by_load = self.loads.emptiest_first();
            let Some(&source) = by_load.iter().rev().find(|host| residents.contains_key(&host.id)) else { break };
            let mut there = residents.remove(&source.id).unwrap_or_default();
            let options = there.iter().enumerate().filter_map(|(position, &(pool, running))| {
                let (peak, shape, target) = self.unloading_move(pool, running, source, &by_load)?;
                Some((peak, position, shape, target))
            });
            if let Some((_, position, shape, target)) = options.min_by_key(|(peak, position, ..)| (*peak, *position)) {
                let (pool, running) = there.remove(position);
                self.make(pool, running, &shape, &target.id, Gain::Load);
                residents.insert(&source.id, there);
            }
        }
        self.found.len() > before
    }

    /// The emptiest target that costs the machine nothing in spread or preferences, with the higher load of the two hosts
    /// afterwards.
    fn unloading_move(
        &mut self,
        pool: usize,
        running: RunningMachine<'a>,
        source: &Host,
        by_load: &[&'a Host],
    ) -> Option<(i64, Shape, &'a Host)> {
        let Balance { moves, quorum, is_closed: false, .. } = &mut self.pools[pool] else { return None };
        let zone_key = moves.zone_key().clone();
        let is_emptier = |host: &&&Host| self.loads.differ_by(source, host, self.restraint.least_gain);
        let is_near = |host: &&&Host| host.id.site == source.id.site && zone_key.of(host) == zone_key.of(source);
        let mut emptier = by_load.iter().take_while(is_emptier).filter(is_near).peekable();
        emptier.peek()?;
        let shape = moves.voluntary_shape(running, quorum.as_ref()).ok()?;
        let peers = |host: &Host| moves.peers_on(&host.id, &running.member.revision);
        let (peak, target) = emptier.find_map(|&target| {
            let peak = self.loads.lowered_peak(source, target, &shape.request)?;
            let is_good = admits(&shape, target)
                && shape.liking(target) >= shape.liking(source)
                && shape.discouragements(target) <= shape.discouragements(source)
                && peers(target) < peers(source)
                && (self.restraint.allows)(running, &target.id)
                && moves.is_target(&self.headroom, running.at, &shape, &target.id);
            is_good.then_some((peak, target))
        })?;
        Some((peak, shape, target))
    }

    fn make(&mut self, pool: usize, running: RunningMachine, shape: &Shape, target: &HostId, gain: Gain) {
        let next = Move::new(self.pools[pool].pool, running, target, gain);
        if self.restraint.is_in_turn {
            self.headroom.release(&next.source, &shape.request, &[]);
        } else {
            // Quorum has been checked against the failure of one migration, and not of two at once.
            self.pools[pool].is_closed = self.pools[pool].quorum.is_some();
        }
        self.pools[pool].moves.commit(&mut self.headroom, running.at, shape, target);
        self.loads.shift(&next.source, target, &shape.request);
        self.found.push(next);
    }
}
