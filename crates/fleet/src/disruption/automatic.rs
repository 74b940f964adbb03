//! The migrations that the manager makes unasked, with `--auto-rebalance`.

use std::time::Duration;

use berth_api::{Finding, Reason, Record, keys};
use berth_placement::HostId;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use super::{
    make_room::quick_rooms,
    moves::RunningMachine,
    rebalance::{Restraint, even_out},
    requested_move::{Gain, Move},
};
use crate::{
    decisions::outcome::Outcome,
    pools::{management::is_paused, member::Member},
    records::{evacuation::Evacuation, last_move::LastMove},
};

/// How far the manager may go.
#[derive(Debug, Clone, Copy)]
pub struct AutoRebalance {
    /// In one region.
    pub most_at_once: usize,
    /// How long a VM stays after a move, or after an attempt.
    pub cooldown: Duration,
    /// By how many percentage points two hosts' load must differ.
    pub least_gain: u32,
}

/// What to do for now.
#[derive(Default)]
pub struct AutoMoves {
    /// They can be made at once. Each has the Event that says why.
    pub moves: Vec<(Move, Finding)>,
    /// When the next cooldown ends.
    pub look_again: Option<Duration>,
}

impl AutoRebalance {
    /// `is_ours` tells the machines that this manager may change.
    pub fn next(&self, outcome: &Outcome, now: Timestamp, is_ours: impl Fn(&Member) -> bool) -> AutoMoves {
        if !is_calm(outcome) {
            return AutoMoves::default();
        }
        let cooling = |member: &Member| {
            let waited = now.as_second().saturating_sub(LastMove::of(&*member.machine)?.at);
            self.cooldown.checked_sub(Duration::from_secs(waited.unsigned_abs())).filter(|left| !left.is_zero())
        };
        let may_move =
            |member: &Member| is_ours(member) && !is_paused(&*member.machine, None) && cooling(member).is_none();
        let members = outcome.pools().flat_map(|(_, pool)| pool.running_machines());
        let look_again = members.filter_map(|running| cooling(running.member)).min();

        // Each of a room's moves may need the one before, and the next plan finds what is left to do.
        let rooms = quick_rooms(outcome, &may_move);
        let is_allowed = |next: &Move| !undoes(&next.member, &next.source, &next.target);
        let first = rooms.iter().find(|room| !room.moves.is_empty() && room.moves.iter().all(is_allowed));
        if let Some((room, next)) = first.and_then(|room| Some((room, room.moves.first()?))) {
            let why = format!("to make room on {} for a machine of pool {}", room.host.node, room.pool.name);
            return AutoMoves { moves: vec![explained(next.clone(), &why)], look_again };
        }
        let allows = |running: RunningMachine, target: &HostId| {
            may_move(running.member) && running.host.is_some_and(|source| !undoes(running.member, source, target))
        };
        let restraint = Restraint {
            least_gain: self.least_gain,
            most_moves: self.most_at_once,
            is_in_turn: false,
            allows: &allows,
        };
        let explain = |next: Move| {
            let why = match next.gain {
                Gain::Spread => format!("which has fewer machines of pool {}", next.pool.name),
                Gain::Load | Gain::Room => "which is less loaded".into(),
            };
            explained(next, &why)
        };
        AutoMoves { moves: even_out(outcome, |_| true, &restraint).into_iter().map(explain).collect(), look_again }
    }
}

fn explained(next: Move, why: &str) -> (Move, Finding) {
    let message = format!("migrating the VM from {} to {}, {why}", next.source.node, next.target.node);
    (next, Reason::Rebalancing.because(message))
}

fn undoes(member: &Member, source: &HostId, target: &HostId) -> bool {
    LastMove::origin(&member.machine, &source.node).as_deref() == Some(&target.node)
}

/// While VMs are on the move the hosts' load misleads, and while hosts are patched the empty ones are needed.
fn is_calm(outcome: &Outcome) -> bool {
    let mut hosts = outcome.inputs.iter().flat_map(|input| input.hosts.iter().flatten());
    let is_moving = |running: RunningMachine| {
        let machine = &*running.member.machine;
        running.is_migrating()
            || (machine.annotations().contains_key(keys::EVACUATION)
                && Evacuation::of(machine).is_some_and(|stored| !stored.has_failed()))
    };
    !hosts.any(|host| host.has_taint(keys::UNPATCHED))
        && !outcome.pools().flat_map(|(_, pool)| pool.running_machines()).any(is_moving)
}
