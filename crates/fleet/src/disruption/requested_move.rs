//! A migration that no drain forces, and the record that asks the manager for it.

use berth_api::Record;
use berth_model::Vm;
use berth_placement::{HostId, PoolId};

use super::moves::RunningMachine;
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
    /// What it is for.
    pub gain: Gain,
}

/// What a migration is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
pub enum Gain {
    /// Its pool has fewer machines on the target.
    Spread,
    /// The target is less loaded.
    Load,
    /// A machine waits for the room.
    Room,
}

impl Move {
    pub(crate) fn new(pool: &PoolOutcome, running: RunningMachine, target: &HostId, gain: Gain) -> Self {
        Self {
            pool: pool.id.clone(),
            member: running.member.clone(),
            vm: running.vm.clone(),
            source: running.host.cloned().unwrap_or_default(),
            target: target.clone(),
            gain,
        }
    }

    /// The record that asks the manager for it. Both times are in Unix seconds.
    pub fn request(&self, now: i64, until: i64) -> Evacuation {
        let way = Way::Migrate { target: Some(self.target.node.to_string()), attempt: 1, failed: false };
        Evacuation { since: now, request: Some(Request { until, refusal: None }), ..Evacuation::new(&self.vm, way) }
    }
}

/// The moves of the chosen tenants that have been asked for, and that have not ended.
pub fn moves_under_way(outcome: &Outcome, is_chosen: impl Fn(&Tenant) -> bool) -> Vec<Move> {
    let mut found = Vec::new();
    for (_, pool) in outcome.pools().filter(|(cluster, _)| is_chosen(&cluster.tenant)) {
        for running in pool.running_machines() {
            // The record stays after the VM has arrived, until its room on the host that it has left is free.
            let Some(Evacuation { request: Some(_), way, host, .. }) = Evacuation::of(&*running.member.machine) else {
                continue;
            };
            if let (Way::Migrate { target: Some(target), .. }, Some(HostId { site, .. })) = (way, running.host) {
                let next = Move::new(pool, running, &site.host(&target), Gain::Spread);
                found.push(Move { source: site.host(&host), ..next });
            }
        }
    }
    found
}
