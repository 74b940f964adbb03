//! What the search for waves is asked.

use std::sync::Arc;

/// Hosts, the machines on them, and which of the hosts are to be patched.
#[derive(Debug, Clone, Default)]
pub struct Question {
    /// By host: what is free of each resource.
    pub free: Vec<Vec<i64>>,
    /// By host: its zone.
    pub zone_of: Vec<usize>,
    /// By zone: how many of its hosts may be in one wave. A larger group has its zone to itself.
    pub zone_limits: Vec<usize>,
    /// The hosts to patch. Those of one group go together.
    pub groups: Vec<Vec<usize>>,
    /// The kinds of machine.
    pub classes: Vec<Class>,
    /// Every machine that runs.
    pub machines: Vec<Resident>,
    /// What the classes refer to.
    pub limits: Vec<Limit>,
    /// By pool: how many of its machines may be stopped at once.
    pub stop_budgets: Vec<u32>,
    /// The groups of each wave that people have been told of. They are kept unless another schedule is shorter.
    pub announced: Vec<Vec<usize>>,
}

/// One machine.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Resident {
    /// Its kind.
    pub class: usize,
    /// Where it runs.
    pub host: usize,
}

/// Machines of one pool that move alike.
#[derive(Debug, Clone, Default)]
pub struct Class {
    /// Machines of one pool are kept apart where that is possible.
    pub pool: usize,
    /// What one takes of the host that it goes to.
    pub takes: Vec<i64>,
    /// What comes free on the host that it leaves. Storage does not.
    pub frees: Vec<i64>,
    /// The hosts that would take it if they had room.
    pub targets: Arc<[usize]>,
    /// The limits that it counts against.
    pub limits: Vec<usize>,
    /// When it may stay on its host, stopped.
    pub stopping: Stopping,
    /// How much a move hurts.
    pub cost: u32,
}

/// When a machine may be stopped. It is never stopped only so that its wave can be larger.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stopping {
    /// It would not come back.
    #[default]
    Never,
    /// No host would take it, whatever room that had.
    IfBarred,
    /// No host takes it.
    IfNoRoom,
}

/// How many machines may share a domain. A move within one domain is always allowed.
#[derive(Debug, Clone, Default)]
pub struct Limit {
    /// By host: its domain, given as one host of that domain.
    pub domain_of: Arc<[usize]>,
    /// A domain that has this many takes no more.
    pub most: u32,
    /// The host of each Pod that counts, and is none of the machines.
    pub others: Vec<usize>,
}

impl Question {
    pub(super) fn class_of(&self, machine: usize) -> &Class {
        &self.classes[self.machines[machine].class]
    }

    /// What the zones' limits alone demand.
    pub(super) fn fewest_waves(&self) -> usize {
        let mut hosts = vec![0_usize; self.zone_limits.len()];
        self.groups.iter().flatten().for_each(|&host| hosts[self.zone_of[host]] += 1);
        let largest = self.groups.iter().map(Vec::len).max().unwrap_or(1);
        hosts.iter().zip(&self.zone_limits).map(|(hosts, limit)| hosts.div_ceil(largest.max(*limit))).max().unwrap_or(0)
    }
}
