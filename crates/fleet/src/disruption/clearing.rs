//! Searches for the fewest migrations after which one host has room for one machine. A VM's target may have to be
//! cleared in its turn, and no VM moves twice.

use std::collections::BTreeMap;

use berth_placement::{Headroom, Host, HostId, Shape, admits};

use super::moves::{Moves, RunningMachine};

const MOST_MIGRATIONS: usize = 32;
/// How many targets are tried for one VM: of those that have room, and again of those that must be cleared first.
const TARGETS_TRIED: usize = 6;

/// A machine that could go to another host, or to its first.
pub(super) struct Mover<'a> {
    /// Its pool, and its position there.
    pub pool: usize,
    pub at: usize,
    pub shape: Shape,
    /// `None` for the machine that waits.
    pub running: Option<RunningMachine<'a>>,
}

/// A mover that is to go to a host.
#[derive(Clone, Copy)]
struct Goal<'a> {
    mover: usize,
    host: &'a Host,
    /// The host's VMs before this one have been considered. The order in which they leave makes no difference.
    next_to_leave: usize,
}

pub(super) struct Clearing<'a> {
    pub headroom: Headroom<'a>,
    pub pools: Vec<Moves<'a>>,
    pub movers: Vec<Mover<'a>>,
    /// By host: the movers that may still leave it, largest first.
    pub on_host: BTreeMap<&'a HostId, Vec<usize>>,
    /// Each mover that has gone somewhere, in order.
    pub done: Vec<(usize, &'a Host)>,
    /// About one for each look at a host.
    pub steps_left: usize,
}

impl<'a> Clearing<'a> {
    /// Gives the mover one of `hosts`. If that succeeds, its own entry in `done` is the last.
    pub(super) fn place(&mut self, mover: usize, hosts: &[&'a Host]) -> bool {
        // Where a limit or a spread constraint is in the way, room is no help.
        let mut sizeless = Shape { request: Default::default(), ..self.movers[mover].shape.clone() };
        sizeless.sites.values_mut().flatten().for_each(|own| own.request = Default::default());
        let mut hosts = hosts.to_vec();
        hosts.retain(|host| {
            self.aim(mover, host);
            let Mover { pool, at, .. } = self.movers[mover];
            self.pools[pool].is_target(&self.headroom, at, &sizeless, &host.id)
        });
        // A hard question must leave steps for the longer answers, and for the machines that follow.
        let allowance = self.steps_left / 8;
        for migrations in 0..=MOST_MIGRATIONS.min(self.movers.len()) {
            let rest = self.steps_left.saturating_sub(allowance >> (migrations / 4));
            self.steps_left -= rest;
            let is_placed = hosts.iter().any(|&host| {
                self.aim(mover, host);
                self.reach(&mut vec![Goal { mover, host, next_to_leave: 0 }], migrations)
            });
            self.steps_left += rest;
            if is_placed {
                return true;
            }
        }
        false
    }

    /// A machine that waits has no zone of its own yet.
    fn aim(&mut self, mover: usize, host: &Host) {
        let moves = &mut self.pools[self.movers[mover].pool];
        moves.member_mut(self.movers[mover].at).zone = moves.zone_key().of(host).into();
    }

    /// Meets the goals, the last first, with at most `migrations` that are not among them.
    fn reach(&mut self, goals: &mut Vec<Goal<'a>>, migrations: usize) -> bool {
        let Some(goal) = goals.pop() else { return true };
        let is_reached = match self.steps_left.checked_sub(1) {
            None => false,
            Some(left) => {
                self.steps_left = left;
                if self.takes(goal.mover, goal.host) {
                    self.go(goal, goals, migrations)
                } else {
                    self.clear(goal, goals, migrations)
                }
            }
        };
        goals.push(goal);
        is_reached
    }

    fn go(&mut self, Goal { mover, host, .. }: Goal<'a>, goals: &mut Vec<Goal<'a>>, migrations: usize) -> bool {
        let origin = self.shift(mover, Some(host.id.clone()));
        self.done.push((mover, host));
        let is_reached = self.reach(goals, migrations);
        if !is_reached {
            self.done.pop();
            self.shift(mover, origin);
        }
        is_reached
    }

    fn clear(&mut self, goal: Goal<'a>, goals: &mut Vec<Goal<'a>>, migrations: usize) -> bool {
        let is_free = |mover: &usize| {
            *mover != goal.mover
                && goals.iter().all(|goal| goal.mover != *mover)
                && self.done.iter().all(|(done, _)| done != mover)
        };
        let there = self.on_host.get(&goal.host.id).into_iter().flatten().copied().enumerate();
        let there: Vec<_> = there.skip(goal.next_to_leave).filter(|(_, mover)| is_free(mover)).collect();
        if migrations == 0 || !self.could_free(goal, &there, migrations) {
            return false;
        }
        there.into_iter().any(|(position, mover)| {
            self.targets(mover, migrations > 1).into_iter().any(|host| {
                goals.extend([Goal { next_to_leave: position + 1, ..goal }, Goal { mover, host, next_to_leave: 0 }]);
                let is_reached = self.reach(goals, migrations - 1);
                goals.truncate(goals.len() - 2);
                is_reached
            })
        })
    }

    /// Whether so few of the VMs are large enough, in each resource.
    fn could_free(&self, goal: Goal, there: &[(usize, usize)], migrations: usize) -> bool {
        self.movers[goal.mover].shape.request.iter().all(|(resource, needed)| {
            let mut sizes: Vec<_> =
                there.iter().map(|&(_, mover)| self.movers[mover].shape.request.get(resource)).collect();
            sizes.sort_unstable();
            self.headroom.free(&goal.host.id, resource) + sizes.iter().rev().take(migrations).sum::<i64>() >= needed
        })
    }

    fn targets(&mut self, mover: usize, may_clear: bool) -> Vec<&'a Host> {
        let Mover { pool, at, shape, .. } = &self.movers[mover];
        let moves = &self.pools[*pool];
        let mut looked_at = 0;
        let mut open = Vec::new();
        let mut full = Vec::new();
        let is_beside = |host: &&Host| {
            moves.zone_key().of(host) == moves.member(*at).zone && Some(&host.id) != moves.member(*at).host.as_ref()
        };
        for host in self.headroom.hosts().take(self.steps_left).inspect(|_| looked_at += 1).filter(is_beside) {
            if self.takes(mover, host) {
                open.push(host);
            } else if may_clear
                && full.len() < TARGETS_TRIED
                && self.on_host.contains_key(&host.id)
                && admits(shape, host)
            {
                full.push(host);
            }
            if open.len() == TARGETS_TRIED {
                break;
            }
        }
        self.steps_left -= looked_at;
        open.sort_by_key(|host| moves.peers_on(&host.id, &moves.member(*at).revision));
        [open, full].concat()
    }

    fn takes(&self, mover: usize, host: &Host) -> bool {
        let Mover { pool, at, shape, .. } = &self.movers[mover];
        self.pools[*pool].is_target(&self.headroom, *at, shape, &host.id)
    }

    /// Returns the host that the mover was on.
    fn shift(&mut self, mover: usize, to: Option<HostId>) -> Option<HostId> {
        let Mover { pool, at, shape, running } = &self.movers[mover];
        let load_on = |host: &HostId| {
            let shape = shape.on(&host.site).unwrap_or(shape);
            (&shape.request, if running.is_some() { &[][..] } else { &shape.disks })
        };
        if let Some(host) = &to {
            let (request, disks) = load_on(host);
            self.headroom.take(host, request, disks);
        }
        let origin = std::mem::replace(&mut self.pools[*pool].member_mut(*at).host, to);
        if let Some(host) = &origin {
            let (request, disks) = load_on(host);
            self.headroom.release(host, request, disks);
        }
        origin
    }
}
