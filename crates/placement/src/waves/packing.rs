//! Finds targets for the machines of closed hosts. Hosts that are done always come before those that are not.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    board::Board,
    question::Stopping,
    schedule::{Cause, Stuck},
};

/// How many machines that are in the way are tried elsewhere, for one that has no room.
const EXCHANGES: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Packer {
    /// To the host with fewest peers, and then most room.
    Even,
    /// To the host with least room.
    Tight,
    /// All of a host's machines to one other, since they are known to fit together.
    HostForHost,
}

/// What becomes of a group's machines if it is alone in its wave.
#[derive(Default)]
pub(super) struct Alone {
    pub movers: Vec<usize>,
    pub stops: Vec<usize>,
    pub stuck: Vec<Stuck>,
}

impl Packer {
    /// The gentlest first.
    pub(super) const ALL: [Self; 3] = [Self::Even, Self::HostForHost, Self::Tight];
}

impl Board<'_> {
    fn sort_largest_first(&self, machines: &mut [usize]) {
        let size = |machine: usize| self.volume(&self.question.class_of(machine).takes);
        let choices = |machine: usize| self.question.class_of(machine).targets.len();
        machines.sort_by(|&one, &other| {
            let by_size = || size(other).total_cmp(&size(one));
            choices(one).cmp(&choices(other)).then_with(by_size).then(one.cmp(&other))
        });
    }

    fn best_target(&self, machine: usize, packer: Packer) -> Option<usize> {
        let rank = |host: usize| {
            let room = self.volume(&self.free[host]);
            match packer {
                Packer::Even => (self.is_pending[host], self.peers_on(host, machine), -room),
                Packer::Tight | Packer::HostForHost => (self.is_pending[host], 0, room),
            }
        };
        let targets = self.question.class_of(machine).targets.iter().filter(|&&host| self.takes(host, machine));
        let ranked = targets.map(|&host| (rank(host), host));
        ranked.reduce(|best, next| if next.0 < best.0 { next } else { best }).map(|(_, host)| host)
    }

    fn place(&mut self, machine: usize, packer: Packer) -> bool {
        match self.best_target(machine, packer) {
            Some(host) => self.put(machine, host),
            None => return self.exchange(machine),
        }
        true
    }

    /// Gives the machine the place of one that has moved in this wave, if that finds another.
    fn exchange(&mut self, machine: usize) -> bool {
        let question = self.question;
        let mut tries = 0;
        for &host in question.class_of(machine).targets.iter() {
            let has_arrived = |other: &usize| self.origin[*other] != host;
            let arrivals: BTreeSet<_> = self.machines_on[host].iter().copied().filter(has_arrived).collect();
            for other in arrivals {
                if question.machines[other].class == question.machines[machine].class {
                    continue;
                }
                let mark = self.mark();
                self.send_back(other);
                if self.takes(host, machine) {
                    self.put(machine, host);
                    if let Some(target) = self.best_target(other, Packer::Tight) {
                        self.put(other, target);
                        return true;
                    }
                    tries += 1;
                }
                self.undo(mark);
                if tries == EXCHANGES {
                    return false;
                }
            }
        }
        false
    }

    /// Moves machines that share a host to one that is done, and returns whether there is one that takes them all.
    fn place_together(&mut self, machines: &[usize]) -> bool {
        let question = self.question;
        let mut all = vec![0; question.class_of(machines[0]).takes.len()];
        for &machine in machines {
            all.iter_mut().zip(&question.class_of(machine).takes).for_each(|(all, own)| *all += own);
        }
        let mut hosts = question.class_of(machines[0]).targets.to_vec();
        hosts.retain(|&host| !self.is_pending[host] && self.has_room(host, &all));
        hosts.sort_by(|&one, &other| self.volume(&self.free[one]).total_cmp(&self.volume(&self.free[other])));
        hosts.into_iter().any(|host| {
            let mark = self.mark();
            for &machine in machines {
                if !self.takes(host, machine) || !question.class_of(machine).targets.contains(&host) {
                    self.undo(mark);
                    return false;
                }
                self.put(machine, host);
            }
            true
        })
    }

    /// Places all of the machines, or none.
    pub(super) fn pack(&mut self, machines: &[usize], packer: Packer) -> bool {
        let mark = self.mark();
        let mut machines = machines.to_vec();
        self.sort_largest_first(&mut machines);
        if packer == Packer::HostForHost {
            let mut by_host: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
            machines.iter().for_each(|&machine| by_host.entry(self.origin[machine]).or_default().push(machine));
            let mut sets = Vec::from_iter(by_host.into_values());
            let size = |set: &[usize]| -> f64 {
                set.iter().map(|&machine| self.volume(&self.question.class_of(machine).takes)).sum()
            };
            sets.sort_by(|one, other| size(other).total_cmp(&size(one)));
            if sets.iter().filter(|set| self.place_together(set)).count() == 0 {
                return machines.is_empty();
            }
            machines.retain(|&machine| self.host_of[machine] == self.origin[machine]);
        }
        let is_packed = machines.into_iter().all(|machine| self.place(machine, packer));
        if !is_packed {
            self.undo(mark);
        }
        is_packed
    }

    /// Whether some packer places all of the machines. Nothing is changed.
    pub(super) fn can_pack(&mut self, machines: &[usize]) -> bool {
        let mark = self.mark();
        let is_packed = Packer::ALL.into_iter().any(|packer| self.pack(machines, packer));
        self.undo(mark);
        is_packed
    }

    /// Places the machines so that as few as possible must move again, or places none.
    pub(super) fn pack_gently(&mut self, machines: &[usize]) -> bool {
        let mark = self.mark();
        let mut best = None;
        for packer in Packer::ALL {
            if self.pack(machines, packer) {
                let again = machines.iter().filter(|&&machine| self.is_pending[self.host_of[machine]]);
                let cost: u32 = again.map(|&machine| self.question.class_of(machine).cost).sum();
                if cost == 0 {
                    return true;
                }
                best = best.filter(|(least, _)| *least <= cost).or(Some((cost, packer)));
                self.undo(mark);
            }
        }
        best.is_some_and(|(_, packer)| self.pack(machines, packer))
    }

    /// For a board on which no wave has begun. Nothing is changed.
    pub(super) fn try_alone(&mut self, group: usize) -> Alone {
        self.set_closed(&[group], true);
        let mut alone = self.empty(group, Packer::Even);
        if !alone.stuck.is_empty() || !alone.stops.is_empty() {
            let tight = self.empty(group, Packer::Tight);
            if (tight.stuck.len(), tight.stops.len()) < (alone.stuck.len(), alone.stops.len()) {
                alone = tight;
            }
        }
        self.set_closed(&[group], false);
        alone
    }

    fn empty(&mut self, group: usize, packer: Packer) -> Alone {
        let question = self.question;
        let mut machines: Vec<_> = self.machines_in(group).collect();
        self.sort_largest_first(&mut machines);
        machines.sort_by_key(|&machine| question.class_of(machine).stopping == Stopping::IfNoRoom);
        let mut alone = Alone::default();
        let mut stopped: BTreeMap<usize, u32> = BTreeMap::new();
        for machine in machines {
            if self.place(machine, packer) {
                alone.movers.push(machine);
                continue;
            }
            let class = question.class_of(machine);
            let is_barred = !class.targets.iter().any(|&host| self.is_open_to(host, machine));
            if class.stopping == Stopping::IfNoRoom || (class.stopping == Stopping::IfBarred && is_barred) {
                alone.stops.push(machine);
                *stopped.entry(class.pool).or_default() += 1;
            } else {
                let cause = if is_barred { Cause::Barred } else { Cause::NoRoom };
                alone.stuck.push(Stuck { machine, host: self.origin[machine], cause });
            }
        }
        for &machine in &alone.stops {
            let pool = question.class_of(machine).pool;
            if stopped[&pool] > question.stop_budgets[pool] {
                let cause = Cause::TooManyStops(stopped[&pool]);
                alone.stuck.push(Stuck { machine, host: self.origin[machine], cause });
            }
        }
        self.undo(0);
        alone
    }

    /// What keeps each group that is left from being emptied.
    pub(super) fn stuck(&mut self) -> Vec<Stuck> {
        self.pending_groups().into_iter().flat_map(|group| self.try_alone(group).stuck).collect()
    }
}
