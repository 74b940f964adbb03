//! Tries every set of hosts and every target, for a fleet that is small enough.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{
    board::Board,
    question::Resident,
    roster::Roster,
    schedule::{Schedule, Wave},
};

const MOST_GROUPS: usize = 10;
const MOST_MACHINES: usize = 40;
/// About one for each machine that is given a target.
const STEPS: usize = 400_000;

struct Search {
    best: Schedule,
    /// The waves that lead to the board in hand.
    trail: Vec<Wave>,
    /// For each arrangement of pending hosts and machines, the fewest waves in which it has been reached.
    reached: BTreeMap<(Vec<bool>, Vec<Resident>), usize>,
    steps_left: usize,
}

/// A schedule that patches more hosts than `known` or has fewer waves, or else `known`.
pub(super) fn improve(start: &Board, known: Schedule) -> Schedule {
    if start.question.groups.len() > MOST_GROUPS || start.question.machines.len() > MOST_MACHINES {
        return known;
    }
    let mut search = Search { best: known, trail: Vec::new(), reached: BTreeMap::new(), steps_left: STEPS };
    search.go_on(start.clone());
    search.best
}

impl Search {
    /// How many more waves a better schedule can have.
    fn waves_to_spare(&self, board: &Board) -> usize {
        match self.best.length(board.question) {
            (0, waves) => waves.saturating_sub(self.trail.len() + 1),
            _ => usize::MAX,
        }
    }

    fn go_on(&mut self, mut board: Board) {
        let question = board.question;
        let left_out = board.is_pending.iter().filter(|is_pending| **is_pending).count();
        if (left_out, self.trail.len()) < self.best.length(question) {
            // A schedule ends only where no group is left that could go.
            if board.pending_groups().into_iter().all(|group| !board.try_alone(group).stuck.is_empty()) {
                self.best = Schedule { waves: self.trail.clone(), stuck: board.stuck() };
            }
        }
        if self.waves_to_spare(&board) == 0 || !self.is_new(&board) {
            return;
        }
        let pending = board.pending_groups();
        let stops: Vec<_> = pending.iter().map(|&group| board.try_alone(group).stops).collect();
        let mut sets = Vec::from_iter(1_usize..1 << pending.len());
        sets.sort_by_key(|set| Reverse(set.count_ones()));
        // The last wave must have all that are left.
        sets.truncate(if self.waves_to_spare(&board) == 1 { 1 } else { usize::MAX });
        for set in sets {
            let mut roster = Roster::new(question);
            for at in (0..pending.len()).filter(|at| set >> at & 1 == 1) {
                if roster.allows(pending[at], &stops[at]) {
                    roster.add(pending[at], &stops[at]);
                }
            }
            if roster.groups.len() < set.count_ones() as usize {
                continue;
            }
            let mut movers: Vec<_> = roster.groups.iter().flat_map(|&group| board.machines_in(group)).collect();
            movers.retain(|machine| !roster.stops.contains(machine));
            movers.sort_by_key(|&machine| (question.machines[machine].class, board.origin[machine]));
            board.set_closed(&roster.groups, true);
            if has_room_in_all(&board, &movers) {
                self.assign(&mut board, &roster, &movers, 0);
            }
            board.set_closed(&roster.groups, false);
        }
    }

    fn is_new(&mut self, board: &Board) -> bool {
        let places = board.question.machines.iter().zip(&board.host_of);
        let mut places: Vec<_> = places.map(|(machine, &host)| Resident { host, ..*machine }).collect();
        places.sort_unstable();
        let fewest = self.reached.entry((board.is_pending.clone(), places)).or_insert(usize::MAX);
        let is_new = self.trail.len() < *fewest;
        *fewest = self.trail.len().min(*fewest);
        is_new
    }

    /// The first of the movers takes none of its first `passed` targets, since one like it has been tried there.
    fn assign(&mut self, board: &mut Board, roster: &Roster, movers: &[usize], passed: usize) {
        if self.steps_left == 0 || self.waves_to_spare(board) == 0 {
            return;
        }
        self.steps_left -= 1;
        let [machine, rest @ ..] = movers else {
            let mut next = board.clone();
            self.trail.push(next.commit(roster.groups.clone(), roster.stops.clone()));
            self.go_on(next);
            self.trail.pop();
            return;
        };
        let likeness = |machine: &usize| (board.question.machines[*machine].class, board.origin[*machine]);
        let is_followed_by_its_like = rest.first().map(likeness) == Some(likeness(machine));
        let mut targets = board.question.class_of(*machine).targets.to_vec();
        targets.sort_by_key(|&host| board.is_pending[host]);
        for (at, host) in targets.into_iter().enumerate().skip(passed) {
            if board.takes(host, *machine) {
                let mark = board.mark();
                board.put(*machine, host);
                self.assign(board, roster, rest, if is_followed_by_its_like { at } else { 0 });
                board.undo(mark);
            }
        }
    }
}

fn has_room_in_all(board: &Board, movers: &[usize]) -> bool {
    (0..board.free[0].len()).all(|column| {
        let open = board.free.iter().zip(&board.is_closed).filter(|(_, is_closed)| !**is_closed);
        let needed: i64 = movers.iter().map(|&machine| board.question.class_of(machine).takes[column]).sum();
        needed <= open.map(|(free, _)| free[column].max(0)).sum()
    })
}
