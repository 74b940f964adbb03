//! What the search for waves answers.

use super::question::Question;

/// The waves, and why the other groups are in none.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Schedule {
    /// In order.
    pub waves: Vec<Wave>,
    /// The machines that keep a group from being emptied.
    pub stuck: Vec<Stuck>,
}

/// Hosts that are empty together.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Wave {
    /// Their groups.
    pub groups: Vec<usize>,
    /// Each machine that leaves, with its target. Any order will do.
    pub moves: Vec<(usize, usize)>,
    /// The machines that stay, stopped.
    pub stops: Vec<usize>,
}

/// A machine that can neither leave nor stay.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stuck {
    /// Which.
    pub machine: usize,
    /// Where it is after the last wave.
    pub host: usize,
    /// Why.
    pub cause: Cause,
}

/// Why a machine is stuck.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// No host outside its group would take it, whatever room that had.
    Barred,
    /// Some would, with more room.
    NoRoom,
    /// This many of its pool would have to be stopped at once, which is over the budget.
    TooManyStops(u32),
}

impl Schedule {
    /// The hosts that it leaves out, and its waves.
    pub(super) fn length(&self, question: &Question) -> (usize, usize) {
        let all: usize = question.groups.iter().map(Vec::len).sum();
        let groups = self.waves.iter().flat_map(|wave| &wave.groups);
        (all - groups.map(|&group| question.groups[group].len()).sum::<usize>(), self.waves.len())
    }

    /// Lower is better.
    pub(super) fn rank(&self, question: &Question) -> ((usize, usize), u64) {
        let moves = self.waves.iter().flat_map(|wave| &wave.moves);
        (self.length(question), moves.map(|&(machine, _)| u64::from(question.class_of(machine).cost)).sum())
    }

    /// By group: its wave, or one past the last.
    pub(super) fn turns(&self, question: &Question) -> Vec<usize> {
        let mut turns = vec![self.waves.len(); question.groups.len()];
        for (turn, wave) in self.waves.iter().enumerate() {
            wave.groups.iter().for_each(|&group| turns[group] = turn);
        }
        turns
    }
}
