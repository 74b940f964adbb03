//! Where every machine is while a wave is put together. Each change can be taken back.

use super::{question::Question, schedule::Wave};

#[derive(Clone)]
pub(super) struct Board<'a> {
    pub question: &'a Question,
    /// By machine: its host when this wave began.
    pub origin: Vec<usize>,
    pub host_of: Vec<usize>,
    /// By host, as are the next three.
    pub machines_on: Vec<Vec<usize>>,
    pub free: Vec<Vec<i64>>,
    pub is_pending: Vec<bool>,
    /// It is in this wave, and so takes no machine.
    pub is_closed: Vec<bool>,
    /// By pool, then by host.
    peers: Vec<Vec<u16>>,
    /// By limit, then by domain. A machine that is on its way counts at both ends, so that moves need no order.
    counts: Vec<Vec<u16>>,
    /// By resource: what one unit of it is worth. A scarce one is worth more.
    weights: Vec<f64>,
    /// This wave's changes: each machine, with the host that it had before.
    log: Vec<(usize, usize)>,
}

impl<'a> Board<'a> {
    pub(super) fn new(question: &'a Question) -> Self {
        let hosts = question.free.len();
        let origin: Vec<_> = question.machines.iter().map(|machine| machine.host).collect();
        let mut board = Self {
            question,
            host_of: origin.clone(),
            origin,
            machines_on: vec![Vec::new(); hosts],
            free: question.free.clone(),
            is_pending: vec![false; hosts],
            is_closed: vec![false; hosts],
            peers: vec![vec![0; hosts]; question.stop_budgets.len()],
            counts: vec![vec![0; hosts]; question.limits.len()],
            weights: weights(question),
            log: Vec::new(),
        };
        question.groups.iter().flatten().for_each(|&host| board.is_pending[host] = true);
        for (limit, counts) in question.limits.iter().zip(&mut board.counts) {
            limit.others.iter().for_each(|&host| counts[limit.domain_of[host]] += 1);
        }
        for (machine, resident) in question.machines.iter().enumerate() {
            let class = question.class_of(machine);
            board.machines_on[resident.host].push(machine);
            board.peers[class.pool][resident.host] += 1;
            for &limit in &class.limits {
                board.counts[limit][question.limits[limit].domain_of[resident.host]] += 1;
            }
        }
        board
    }

    /// One number for a row of resources.
    pub(super) fn volume(&self, row: &[i64]) -> f64 {
        row.iter().zip(&self.weights).map(|(amount, weight)| (*amount).max(0) as f64 * weight).sum()
    }

    pub(super) fn pending_groups(&self) -> Vec<usize> {
        let groups = &self.question.groups;
        (0..groups.len()).filter(|&group| groups[group].iter().any(|&host| self.is_pending[host])).collect()
    }

    pub(super) fn machines_in(&self, group: usize) -> impl Iterator<Item = usize> {
        self.question.groups[group].iter().flat_map(|&host| self.machines_on[host].iter().copied())
    }

    pub(super) fn set_closed(&mut self, groups: &[usize], is_closed: bool) {
        for &host in groups.iter().flat_map(|&group| &self.question.groups[group]) {
            self.is_closed[host] = is_closed;
        }
    }

    pub(super) fn peers_on(&self, host: usize, machine: usize) -> u16 {
        self.peers[self.question.class_of(machine).pool][host]
    }

    pub(super) fn has_room(&self, host: usize, row: &[i64]) -> bool {
        row.iter().zip(&self.free[host]).all(|(needed, free)| *needed == 0 || needed <= free)
    }

    /// Whether one of its targets would take a machine that has not moved in this wave, if it had room.
    pub(super) fn is_open_to(&self, host: usize, machine: usize) -> bool {
        let allows = |&at: &usize| {
            let limit = &self.question.limits[at];
            let domain = limit.domain_of[host];
            domain == limit.domain_of[self.origin[machine]] || u32::from(self.counts[at][domain]) < limit.most
        };
        !self.is_closed[host] && self.question.class_of(machine).limits.iter().all(allows)
    }

    pub(super) fn takes(&self, host: usize, machine: usize) -> bool {
        self.has_room(host, &self.question.class_of(machine).takes) && self.is_open_to(host, machine)
    }

    pub(super) fn put(&mut self, machine: usize, host: usize) {
        self.log.push((machine, self.host_of[machine]));
        self.shift(machine, host);
    }

    /// Calls off a machine's move.
    pub(super) fn send_back(&mut self, machine: usize) {
        self.put(machine, self.origin[machine]);
    }

    /// The point to which [`Self::undo`] goes back.
    pub(super) fn mark(&self) -> usize {
        self.log.len()
    }

    pub(super) fn undo(&mut self, mark: usize) {
        for (machine, host) in self.log.split_off(mark).into_iter().rev() {
            self.shift(machine, host);
        }
    }

    fn shift(&mut self, machine: usize, to: usize) {
        let from = std::mem::replace(&mut self.host_of[machine], to);
        self.machines_on[from].retain(|other| *other != machine);
        self.machines_on[to].push(machine);
        self.count(machine, from, -1);
        self.count(machine, to, 1);
    }

    fn count(&mut self, machine: usize, host: usize, times: i16) {
        let class = self.question.class_of(machine);
        let origin = self.origin[machine];
        let held = if host == origin { &class.frees } else { &class.takes };
        self.free[host].iter_mut().zip(held).for_each(|(free, held)| *free -= held * i64::from(times));
        let peers = &mut self.peers[class.pool][host];
        *peers = peers.saturating_add_signed(times);
        for &limit in &class.limits {
            let domain_of = &self.question.limits[limit].domain_of;
            if domain_of[host] != domain_of[origin] {
                let count = &mut self.counts[limit][domain_of[host]];
                *count = count.saturating_add_signed(times);
            }
        }
    }

    /// Each machine that has moved in this wave, with its target.
    pub(super) fn moves(&self) -> Vec<(usize, usize)> {
        let mut moved: Vec<_> = self.log.iter().map(|&(machine, _)| (machine, self.host_of[machine])).collect();
        moved.retain(|&(machine, host)| host != self.origin[machine]);
        moved.sort_unstable();
        moved.dedup();
        moved
    }

    /// Ends the wave: its moves are made, and its hosts are back.
    pub(super) fn commit(&mut self, mut groups: Vec<usize>, mut stops: Vec<usize>) -> Wave {
        let moves = self.moves();
        for &(machine, host) in &moves {
            let left = std::mem::replace(&mut self.origin[machine], host);
            for &limit in &self.question.class_of(machine).limits {
                let domain_of = &self.question.limits[limit].domain_of;
                self.counts[limit][domain_of[left]] -= u16::from(domain_of[left] != domain_of[host]);
            }
        }
        self.log.clear();
        self.set_closed(&groups, false);
        groups.iter().flat_map(|&group| &self.question.groups[group]).for_each(|&host| self.is_pending[host] = false);
        groups.sort_unstable();
        stops.sort_unstable();
        Wave { groups, moves, stops }
    }
}

fn weights(question: &Question) -> Vec<f64> {
    let weight = |column: usize| {
        let used: f64 =
            (0..question.machines.len()).map(|machine| question.class_of(machine).frees[column] as f64).sum();
        let all = used + question.free.iter().map(|free| free[column].max(0) as f64).sum::<f64>();
        if used == 0.0 { 0.0 } else { (used / all) * (used / all) / all }
    };
    (0..question.free.first().map_or(0, Vec::len)).map(weight).collect()
}
