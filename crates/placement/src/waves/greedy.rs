//! Builds a schedule one wave at a time, each as large as one order of the groups allows.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    board::Board,
    packing::{Alone, Packer},
    question::Question,
    roster::Roster,
    schedule::{Schedule, Wave},
};
use crate::partition::Partition;

/// Which groups get the first chance of a wave, after those whose pools need many waves to stop their machines.
#[derive(PartialEq, Eq)]
pub(super) enum Order {
    /// Those whose machines cost least to move, since the first wave's must move again.
    Lightest,
    /// Those that need most room elsewhere.
    Largest,
    /// Those that had the latest of these turns.
    LatestOf(Vec<usize>),
    /// Only those that were announced for the wave, while some are left.
    Announced,
}

pub(super) struct Strategy<'a> {
    pub order: &'a Order,
    /// Keeps each wave as small as it can be for all to be done in this many.
    pub pace: Option<usize>,
}

/// A group that could be emptied now if it were alone.
struct Candidate {
    group: usize,
    /// The hosts of one island take no machines of another.
    island: usize,
    alone: Alone,
}

/// By host: its island, given as the first host of that.
fn islands(question: &Question) -> Vec<usize> {
    let mut partition = Partition::new(question.free.len());
    let mut seen = BTreeSet::new();
    let targets = question.classes.iter().filter(|class| seen.insert(Arc::as_ptr(&class.targets)));
    for hosts in targets.map(|class| &*class.targets).chain(question.groups.iter().map(Vec::as_slice)) {
        hosts.iter().for_each(|&host| _ = partition.join(hosts[0], host));
    }
    for machine in &question.machines {
        question.classes[machine.class].targets.iter().take(1).for_each(|&host| _ = partition.join(machine.host, host));
    }
    (0..question.free.len()).map(|host| partition.root(host)).collect()
}

impl Strategy<'_> {
    pub(super) fn run(&self, mut board: Board) -> Schedule {
        let question = board.question;
        let islands = islands(question);
        let mut announced = question.announced.iter().filter(|_| *self.order == Order::Announced);
        let mut waves = Vec::new();
        loop {
            let only = announced.next();
            let mut groups = board.pending_groups();
            groups.retain(|group| only.is_none_or(|only| only.contains(group)));
            let candidate = |group: usize| Candidate {
                group,
                island: islands[question.groups[group][0]],
                alone: board.try_alone(group),
            };
            let mut candidates: Vec<_> = groups.into_iter().map(candidate).collect();
            candidates.retain(|candidate| candidate.alone.stuck.is_empty());
            if candidates.is_empty() && only.is_none() {
                return Schedule { waves, stuck: board.stuck() };
            }
            self.sort(&board, &mut candidates);
            let waves_left = self.pace.map_or(1, |pace| pace.saturating_sub(waves.len()).max(1));
            let wave = next_wave(&mut board, &islands, &candidates, waves_left);
            match wave.groups.is_empty() {
                true if only.is_none() => return Schedule { waves, stuck: board.stuck() },
                true => {}
                false => waves.push(wave),
            }
        }
    }

    fn sort(&self, board: &Board, candidates: &mut [Candidate]) {
        let question = board.question;
        let mut to_stop = vec![0_u32; question.stop_budgets.len()];
        let stops = candidates.iter().flat_map(|candidate| &candidate.alone.stops);
        stops.for_each(|&machine| to_stop[question.class_of(machine).pool] += 1);
        let waves_needed = |machine: &usize| {
            let pool = question.class_of(*machine).pool;
            to_stop[pool].div_ceil(question.stop_budgets[pool].max(1))
        };
        let size = |machine: usize| board.volume(&question.class_of(machine).takes);
        candidates.sort_by_cached_key(|Candidate { group, alone, .. }| {
            let unused: f64 = question.groups[*group].iter().map(|&host| board.volume(&board.free[host])).sum();
            let room = unused + board.machines_in(*group).map(size).sum::<f64>();
            let cost = |&machine: &usize| size(machine) * f64::from(question.class_of(machine).cost);
            let burden = alone.movers.iter().map(cost).sum::<f64>() / room.max(f64::MIN_POSITIVE);
            let urgency = match self.order {
                Order::Lightest | Order::Announced => 0,
                Order::Largest => in_millionths(room),
                Order::LatestOf(turns) => turns[*group] as i64,
            };
            let chain = alone.stops.iter().map(waves_needed).filter(|waves| *waves > 1).max();
            (Reverse(chain), Reverse(urgency), in_millionths(burden), *group)
        });
    }
}

fn in_millionths(share: f64) -> i64 {
    (share * 1e6) as i64
}

fn next_wave(board: &mut Board, islands: &[usize], candidates: &[Candidate], waves_left: usize) -> Wave {
    let mut most: BTreeMap<usize, usize> = BTreeMap::new();
    candidates.iter().for_each(|candidate| *most.entry(candidate.island).or_default() += 1);
    most.values_mut().for_each(|groups| *groups = groups.div_ceil(waves_left));

    let mut roster = Roster::new(board.question);
    let mut chosen = shortlist(board, islands, candidates, &most);
    for listed in chosen.values_mut() {
        listed.truncate(longest_prefix(board, listed));
        board.set_closed(&groups_of(listed), true);
        if !board.pack_gently(&movers_of(listed)) {
            board.set_closed(&groups_of(listed), false);
            listed.clear();
        }
        listed.iter().for_each(|candidate| roster.add(candidate.group, &candidate.alone.stops));
    }
    let listed = roster.groups.len();
    for candidate in candidates {
        let with_it = chosen.entry(candidate.island).or_default();
        if with_it.len() < most[&candidate.island]
            && !roster.groups.contains(&candidate.group)
            && roster.allows(candidate.group, &candidate.alone.stops)
            && squeeze_in(board, candidate)
        {
            with_it.push(candidate);
            roster.add(candidate.group, &candidate.alone.stops);
        }
    }
    // Targets that follow from the wave's hosts alone come out the same when the job is planned again.
    if roster.groups.len() > listed {
        for all in chosen.values() {
            let mark = board.mark();
            let movers = movers_of(all);
            movers.iter().for_each(|&machine| board.send_back(machine));
            if !board.pack_gently(&movers) {
                board.undo(mark);
            }
        }
    }
    board.commit(roster.groups, roster.stops)
}

fn movers_of(candidates: &[&Candidate]) -> Vec<usize> {
    candidates.iter().flat_map(|candidate| candidate.alone.movers.iter().copied()).collect()
}

fn groups_of(candidates: &[&Candidate]) -> Vec<usize> {
    candidates.iter().map(|candidate| candidate.group).collect()
}

/// By island: the candidates for which there would be room if it were all in one piece.
fn shortlist<'c>(
    board: &Board,
    islands: &[usize],
    candidates: &'c [Candidate],
    most: &BTreeMap<usize, usize>,
) -> BTreeMap<usize, Vec<&'c Candidate>> {
    let question = board.question;
    let add = |sum: &mut Vec<i64>, row: &[i64], times: i64| {
        sum.resize(row.len(), 0);
        sum.iter_mut().zip(row).for_each(|(sum, amount)| *sum += (*amount).max(0) * times);
    };
    let mut room: BTreeMap<usize, Vec<i64>> = BTreeMap::new();
    islands.iter().zip(&board.free).for_each(|(island, free)| add(room.entry(*island).or_default(), free, 1));

    let mut roster = Roster::new(question);
    let mut listed: BTreeMap<usize, Vec<&Candidate>> = BTreeMap::new();
    for candidate @ Candidate { group, island, alone } in candidates {
        let mut left = room[island].clone();
        question.groups[*group].iter().for_each(|&host| add(&mut left, &board.free[host], -1));
        alone.movers.iter().for_each(|&machine| add(&mut left, &question.class_of(machine).takes, -1));
        let with_it = listed.entry(*island).or_default();
        if with_it.len() < most[island] && left.iter().all(|left| *left >= 0) && roster.allows(*group, &alone.stops) {
            roster.add(*group, &alone.stops);
            room.insert(*island, left);
            with_it.push(candidate);
        }
    }
    listed
}

/// How many of the first candidates can be emptied together.
fn longest_prefix(board: &mut Board, listed: &[&Candidate]) -> usize {
    let mut fits = |count: usize| {
        let groups = groups_of(&listed[..count]);
        board.set_closed(&groups, true);
        let is_packed = board.can_pack(&movers_of(&listed[..count]));
        board.set_closed(&groups, false);
        is_packed
    };
    // A packer can fail where a longer prefix fits, so only a count that was tried is returned.
    let mut known = 0;
    let mut too_many = listed.len() + 1;
    let mut next = listed.len();
    while known + 1 < too_many {
        if fits(next) {
            known = next;
        } else {
            too_many = next;
        }
        next = known.midpoint(too_many);
    }
    known
}

/// Adds a group to a wave whose machines have their targets, if its own and those that were sent to it find others.
fn squeeze_in(board: &mut Board, candidate: &Candidate) -> bool {
    let mark = board.mark();
    let mut movers: Vec<_> = board.machines_in(candidate.group).collect();
    movers.retain(|machine| !candidate.alone.stops.contains(machine));
    movers.iter().for_each(|&machine| board.send_back(machine));
    board.set_closed(&[candidate.group], true);
    let is_packed = board.pack(&movers, Packer::Tight) || board.pack(&movers, Packer::Even);
    if !is_packed {
        board.set_closed(&[candidate.group], false);
        board.undo(mark);
    }
    is_packed
}
