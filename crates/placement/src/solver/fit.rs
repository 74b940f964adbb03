//! Fits as many machines into one zone as it can hold.

use std::{cmp::Reverse, collections::HashSet};

use super::{
    packing::{Load, Packing},
    steps::Steps,
};

/// The exact search recurses once for each host.
const MAX_EXACT_HOSTS: usize = 400;

#[derive(Clone)]
pub(super) struct Fit<'a> {
    pub packing: Packing<'a>,
    /// No packing loses less than this. It equals the packing's own loss if that is the best.
    pub least_lost: u64,
}

/// The best packing of `wanted` that can be found. Packings that lose more than `tolerated` are not looked for.
pub(super) fn fit<'a>(empty: &Packing<'a>, wanted: &Load, tolerated: u64, steps: &mut Steps) -> Fit<'a> {
    let mut order = wanted.clone();
    order.sort_by_key(|&(job, _)| (Reverse(empty.jobs[job].weight), Reverse(empty.jobs[job].size), job));
    let mut best = cram_all(empty, &order, steps);
    if best.lost(wanted) > 0 && tolerated > 0 {
        order.sort_by_key(|&(job, _)| (Reverse(empty.jobs[job].weight), empty.jobs[job].size, job));
        best = std::cmp::min_by_key(best, cram_all(empty, &order, steps), |packing| packing.lost(wanted));
    }
    let to_beat = best.lost(wanted).min(tolerated.saturating_add(1));
    if to_beat == 0 || empty.hosts().len() > MAX_EXACT_HOSTS {
        return Fit { packing: best, least_lost: 0 };
    }
    let mut exact = Exact::new(empty, wanted, to_beat, steps);
    exact.fill_from(0);
    let least_lost = if exact.cut_short { 0 } else { exact.to_beat };
    Fit { packing: exact.best.unwrap_or(best), least_lost }
}

fn cram_all<'a>(empty: &Packing<'a>, order: &Load, steps: &mut Steps) -> Packing<'a> {
    let mut packing = empty.clone();
    order.iter().for_each(|&(job, count)| packing.cram(job, count, steps));
    packing
}

/// Fills one host after another with each worthwhile mix of machines, fullest mix first.
struct Exact<'a, 's> {
    packing: Packing<'a>,
    wanted: &'s Load,
    /// Jobs that no host can tell apart are searched as one kind. Largest first.
    kinds: Vec<Load>,
    left: Vec<u32>,
    /// Smallest first: they have the fewest mixes.
    hosts: Vec<usize>,
    /// What the hosts from each position on can take, by column and by kind.
    supply: Vec<Vec<i128>>,
    room: Vec<Vec<u32>>,
    /// With hard spread, a host's load bears on later hosts, and leaving room unused can pay.
    has_skews: bool,
    seen: HashSet<(usize, Vec<u32>)>,
    to_beat: u64,
    best: Option<Packing<'a>>,
    cut_short: bool,
    steps: &'s mut Steps,
}

impl<'a, 's> Exact<'a, 's> {
    fn new(empty: &Packing<'a>, wanted: &'s Load, to_beat: u64, steps: &'s mut Steps) -> Self {
        let kinds = kinds(empty, wanted);
        let mut hosts: Vec<_> = empty.hosts().collect();
        hosts.sort_by_cached_key(|&host| kinds.iter().map(|kind| empty.space(host, kind[0].0)).collect::<Vec<_>>());
        let mut exact = Self {
            packing: empty.clone(),
            left: kinds.iter().map(|kind| kind.iter().map(|(_, count)| count).sum()).collect(),
            supply: vec![vec![0; empty.zone.columns]; hosts.len() + 1],
            room: vec![vec![0; kinds.len()]; hosts.len() + 1],
            has_skews: wanted.iter().any(|&(job, _)| !empty.zone.skews[job].is_empty()),
            seen: HashSet::new(),
            best: None,
            cut_short: false,
            wanted,
            kinds,
            hosts,
            to_beat,
            steps,
        };
        for position in (0..exact.hosts.len()).rev() {
            let mixes = exact.mixes(exact.hosts[position]);
            for column in 0..empty.zone.columns {
                let most = mixes.iter().map(|mix| exact.volume(mix, column)).max().unwrap_or(0);
                exact.supply[position][column] = exact.supply[position + 1][column] + most;
            }
            for kind in 0..exact.kinds.len() {
                let most = mixes.iter().map(|mix| mix[kind]).max().unwrap_or(0);
                exact.room[position][kind] = exact.room[position + 1][kind] + most;
            }
        }
        exact
    }

    fn job(&self, kind: usize) -> &'a super::job::Job {
        &self.packing.jobs[self.kinds[kind][0].0]
    }

    fn volume(&self, counts: &[u32], column: usize) -> i128 {
        counts
            .iter()
            .enumerate()
            .map(|(kind, &count)| i128::from(count) * i128::from(self.job(kind).request[column]))
            .sum()
    }

    fn least_lost_from(&self, position: usize) -> u64 {
        let kinds = 0..self.kinds.len();
        let without_room = |kind: usize| self.left[kind].saturating_sub(self.room[position][kind]);
        let by_room = kinds.clone().map(|kind| u64::from(without_room(kind)) * self.job(kind).weight).sum();
        let lightest = kinds.clone().map(|kind| self.job(kind).weight).min().unwrap_or(1);
        let by_volume = self.supply[position].iter().enumerate().map(|(column, supply)| {
            let excess = (self.volume(&self.left, column) - supply).max(0) as u128;
            let largest =
                kinds.clone().filter(|&kind| self.left[kind] > 0).map(|kind| self.job(kind).request[column]).max();
            (excess.div_ceil(largest.unwrap_or(1).max(1) as u128) as u64).saturating_mul(lightest)
        });
        by_volume.fold(by_room, u64::max)
    }

    fn fill_from(&mut self, position: usize) {
        self.steps.take(self.kinds.len() + self.packing.zone.columns);
        self.cut_short |= self.steps.left() == 0;
        if self.cut_short || self.least_lost_from(position) >= self.to_beat {
            return;
        }
        if position == self.hosts.len() {
            if self.wanted.iter().all(|&(job, _)| self.packing.respects_skews(job)) {
                self.to_beat = self.packing.lost(self.wanted);
                self.best = Some(self.packing.clone());
            }
            return;
        }
        if !self.has_skews && !self.seen.insert((position, self.left.clone())) {
            return;
        }
        let host = self.hosts[position];
        for mix in self.mixes(host) {
            let jobs: Vec<_> = (0..mix.len()).flat_map(|kind| (0..mix[kind]).map(move |_| kind)).collect();
            let placed: Vec<_> = jobs.into_iter().map(|kind| (kind, self.put(host, kind))).collect();
            self.fill_from(position + 1);
            placed.into_iter().for_each(|(kind, job)| self.lift(host, kind, job));
            if self.cut_short || self.least_lost_from(position) >= self.to_beat {
                return;
            }
        }
    }

    /// Takes from the job with the most machines left, which mixes pools on a host.
    fn put(&mut self, host: usize, kind: usize) -> usize {
        let most_left = self.kinds[kind].iter().max_by_key(|&&(job, count)| count - self.packing.placed(job));
        let job = most_left.unwrap_or(&self.kinds[kind][0]).0;
        self.packing.put(host, job);
        self.left[kind] -= 1;
        job
    }

    fn lift(&mut self, host: usize, kind: usize, job: usize) {
        self.packing.lift(host, job);
        self.left[kind] += 1;
    }

    fn mixes(&mut self, host: usize) -> Vec<Vec<u32>> {
        let mut mixes = Vec::new();
        self.extend_mix(host, &mut Vec::new(), &mut mixes);
        let worth = |mix: &Vec<u32>| -> u128 {
            let each = |kind: usize| u128::from(self.job(kind).size) * u128::from(self.job(kind).weight);
            mix.iter().enumerate().map(|(kind, &count)| u128::from(count) * each(kind)).sum()
        };
        mixes.sort_by_cached_key(|mix| Reverse(worth(mix)));
        mixes
    }

    fn extend_mix(&mut self, host: usize, mix: &mut Vec<u32>, mixes: &mut Vec<Vec<u32>>) {
        let most = |this: &Self, kind: usize| this.packing.room(host, this.kinds[kind][0].0).min(this.left[kind]);
        let kind = mix.len();
        self.steps.take(self.kinds.len());
        self.cut_short |= self.steps.left() == 0;
        if self.cut_short {
            return;
        }
        if kind == self.kinds.len() {
            if self.has_skews || (0..kind).all(|kind| most(self, kind) == 0) {
                mixes.push(mix.clone());
            }
            return;
        }
        let mut placed: Vec<_> = (0..most(self, kind)).map(|_| self.put(host, kind)).collect();
        // With fewer of the last kind than fit, the mix would leave room unused.
        let tries_fewer = self.has_skews || kind + 1 < self.kinds.len();
        loop {
            mix.push(placed.len() as u32);
            self.extend_mix(host, mix, mixes);
            mix.pop();
            match placed.pop_if(|_| tries_fewer) {
                Some(job) => self.lift(host, kind, job),
                None => break,
            }
        }
        placed.into_iter().for_each(|job| self.lift(host, kind, job));
    }
}

fn kinds(empty: &Packing, wanted: &Load) -> Vec<Load> {
    let is_plain = |job: usize| empty.jobs[job].limit.is_none() && empty.zone.skews[job].is_empty();
    let are_alike = |first: usize, second: usize| {
        let ours = &empty.jobs[first];
        let theirs = &empty.jobs[second];
        is_plain(first)
            && is_plain(second)
            && (&ours.request, ours.weight) == (&theirs.request, theirs.weight)
            && empty.zone.hosts.iter().all(|&host| ours.eligible[host] == theirs.eligible[host])
    };
    let mut kinds: Vec<Load> = Vec::new();
    for &(job, count) in wanted.iter().filter(|(_, count)| *count > 0) {
        match kinds.iter_mut().find(|kind| are_alike(kind[0].0, job)) {
            Some(kind) => kind.push((job, count)),
            None => kinds.push(vec![(job, count)]),
        }
    }
    kinds.sort_by_key(|kind| Reverse(empty.jobs[kind[0].0].size));
    kinds
}
