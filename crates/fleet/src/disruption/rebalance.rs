//! The fewest migrations, each within its zone, that even out every pool's hosts.

use std::cmp::Reverse;

use berth_api::Record;
use berth_model::Vm;
use berth_placement::{HostId, PoolId};

use super::{
    moves::{Moves, RunningMachine},
    quorum::Quorum,
};
use crate::{
    decisions::outcome::{Outcome, PoolOutcome},
    pools::{member::Member, tenant::Tenant},
    records::evacuation::{Evacuation, Request, Way},
};

/// One migration.
#[derive(Clone)]
pub struct Move {
    /// The machine's pool.
    pub pool: PoolId,
    /// The machine.
    pub member: Member,
    /// Its VM, on the host that it leaves.
    pub vm: Vm,
    /// That host.
    pub source: HostId,
    /// The host that it goes to.
    pub target: HostId,
}

impl Move {
    pub(crate) fn new(pool: &PoolOutcome, running: RunningMachine, target: &HostId) -> Self {
        Self {
            pool: pool.id.clone(),
            member: running.member.clone(),
            vm: running.vm.clone(),
            source: running.host.cloned().unwrap_or_default(),
            target: target.clone(),
        }
    }

    /// The record that asks the manager for it. Both times are in Unix seconds.
    pub fn request(&self, now: i64, until: i64) -> Evacuation {
        let way = Way::Migrate { target: Some(self.target.node.to_string()), attempt: 1, failed: false };
        Evacuation { since: now, request: Some(Request { until, refusal: None }), ..Evacuation::new(&self.vm, way) }
    }
}

/// The moves of the chosen tenants that a person has asked for, and that have not ended.
pub fn moves_under_way(outcome: &Outcome, is_chosen: impl Fn(&Tenant) -> bool) -> Vec<Move> {
    let mut found = Vec::new();
    for (_, pool) in outcome.pools().filter(|(cluster, _)| is_chosen(&cluster.tenant)) {
        for running in pool.running_machines() {
            // The record stays after the VM has arrived, until its room on the host that it has left is free.
            let Some(Evacuation { request: Some(_), way, host, .. }) = Evacuation::of(&*running.member.machine) else {
                continue;
            };
            if let (Way::Migrate { target: Some(target), .. }, Some(HostId { site, .. })) = (way, running.host) {
                found.push(Move { source: site.host(&host), ..Move::new(pool, running, &site.host(&target)) });
            }
        }
    }
    found
}

/// Each move takes a machine from a fullest host to an emptiest one that has at least two fewer, so none can be
/// spared. They must be made in order, as one may use the room that an earlier one frees.
pub fn rebalance(outcome: &Outcome, is_chosen: impl Fn(&Tenant) -> bool) -> Vec<Move> {
    let mut headrooms = outcome.headrooms();
    let mut pools = Vec::new();
    for (cluster, pool) in
        outcome.pools().filter(|(cluster, _)| is_chosen(&cluster.tenant) && !cluster.tenant.cluster.spec.paused)
    {
        let moves = Moves::new(&cluster.tenant, pool, &outcome.inputs[cluster.input]).after_migrations(pool);
        pools.push((cluster, pool, moves, Quorum::of(pool, headrooms[cluster.input].as_ref())));
    }
    let mut found: Vec<Move> = Vec::new();
    // Room that one pool frees can let an earlier pool move, and a second run must find nothing left.
    loop {
        let before = found.len();
        for (cluster, pool, moves, quorum) in &mut pools {
            let Some(headroom) = &mut headrooms[cluster.input] else { continue };
            let is_at_rest = |running: &RunningMachine| {
                running.is_at_rest()
                    && running.member.revision == pool.spec.revision
                    && moves.member(running.at).host.as_ref() == running.host
            };
            let peers = |host: &HostId| moves.peers_on(host, &pool.spec.revision);
            let mut running_machines: Vec<_> = pool
                .running_machines()
                .filter(is_at_rest)
                .filter_map(|running| Some((peers(running.host?), running)))
                .collect();
            running_machines.sort_by_key(|(peers, running)| (Reverse(*peers), &running.member.name));
            let next = running_machines.into_iter().take_while(|(peers, _)| *peers > 1).find_map(|(peers, running)| {
                let shape = moves.voluntary_shape(running, quorum.as_ref()).ok()?;
                let target = moves.best_target(headroom, running.at, &shape)?;
                (moves.peers_on(&target, &pool.spec.revision) + 2 <= peers).then_some((running, shape, target))
            });
            if let Some((running, shape, target)) = next {
                if let Some(host) = running.host {
                    headroom.release(host, &shape.request, &[]);
                }
                moves.commit(headroom, running.at, &shape, &target);
                found.push(Move::new(pool, running, &target));
            }
        }
        if found.len() == before {
            return found;
        }
    }
}
