//! New machines on the hosts of one zone.

use std::{cmp::Reverse, collections::BinaryHeap};

use super::{job::Job, steps::Steps};
use crate::skew::Skew;

/// Room beyond any real count, yet safe to add up.
const UNLIMITED: u32 = 1 << 24;

/// Like the scheduler, the planner does not rank every host of a large zone. It stops when it has found this many
/// suitable ones more than it has machines.
const ENOUGH_CHOICE: usize = 61;

/// Machines of jobs, as (job, count).
pub(super) type Load = Vec<(usize, u32)>;

pub(super) struct Zone {
    pub name: String,
    /// Positions in the ledger. Elsewhere in the solver, a host is a position in this list.
    pub hosts: Vec<usize>,
    pub columns: usize,
    /// A row for each host.
    pub free: Vec<i64>,
    /// The same rows when the hosts are empty, for the resources that the scheduler scores by; zero for the rest.
    pub scored: Vec<i64>,
    /// By job.
    pub skews: Vec<Vec<Skew>>,
    /// A machine that was steered here has not arrived yet, so the scheduler sees its room as free.
    pub awaits_steered: bool,
}

impl Zone {
    pub(super) fn supply(&self, column: usize) -> i128 {
        self.free.iter().skip(column).step_by(self.columns).map(|&free| i128::from(free)).sum()
    }
}

#[derive(Clone)]
pub(super) struct Packing<'a> {
    pub jobs: &'a [Job],
    pub zone: &'a Zone,
    free: Vec<i64>,
    loads: Vec<Load>,
    placed: Vec<u32>,
    volume: Vec<i128>,
}

impl<'a> Packing<'a> {
    pub(super) fn new(jobs: &'a [Job], zone: &'a Zone) -> Self {
        Self {
            jobs,
            zone,
            free: zone.free.clone(),
            loads: vec![Load::new(); zone.hosts.len()],
            placed: vec![0; jobs.len()],
            volume: vec![0; zone.columns],
        }
    }

    pub(super) fn emptied(&self) -> Self {
        Self::new(self.jobs, self.zone)
    }

    pub(super) fn hosts(&self) -> std::ops::Range<usize> {
        0..self.loads.len()
    }

    pub(super) fn free(&self, host: usize) -> &[i64] {
        &self.free[host * self.zone.columns..][..self.zone.columns]
    }

    pub(super) fn load(&self, host: usize) -> &Load {
        &self.loads[host]
    }

    pub(super) fn placed(&self, job: usize) -> u32 {
        self.placed[job]
    }

    /// What its machines request in all, by column.
    pub(super) fn volume(&self) -> &[i128] {
        &self.volume
    }

    /// Every host. In a large zone each job starts at another, so that those which stop early use them all.
    pub(super) fn hosts_for(&self, job: usize) -> impl Iterator<Item = usize> + use<> {
        let hosts = self.loads.len();
        let first = if hosts > ENOUGH_CHOICE { job * ENOUGH_CHOICE % hosts } else { 0 };
        (first..hosts).chain(0..first)
    }

    /// Each machine, as (host, job).
    pub(super) fn machines(&self) -> impl Iterator<Item = (usize, usize)> {
        let on = |host| self.load(host).iter().flat_map(move |&(job, count)| (0..count).map(move |_| (host, job)));
        self.hosts().flat_map(on)
    }

    /// The weight of the machines in `wanted` that have no host.
    pub(super) fn lost(&self, wanted: &Load) -> u64 {
        wanted.iter().map(|&(job, count)| u64::from(count - self.placed[job]) * self.jobs[job].weight).sum()
    }

    pub(super) fn put(&mut self, host: usize, job: usize) {
        self.draw(host, job, -1);
        self.placed[job] += 1;
        match self.loads[host].iter_mut().find(|(held, _)| *held == job) {
            Some((_, count)) => *count += 1,
            None => self.loads[host].push((job, 1)),
        }
    }

    pub(super) fn lift(&mut self, host: usize, job: usize) {
        self.draw(host, job, 1);
        self.placed[job] -= 1;
        self.loads[host].retain_mut(|(held, count)| {
            *count -= u32::from(*held == job);
            *count > 0
        });
    }

    fn draw(&mut self, host: usize, job: usize, sign: i64) {
        for (free, needed) in self.free[host * self.zone.columns..].iter_mut().zip(&self.jobs[job].request) {
            *free += sign * needed;
        }
        for (volume, needed) in self.volume.iter_mut().zip(&self.jobs[job].request) {
            *volume -= i128::from(sign * needed);
        }
    }

    /// The machines on `host` that count towards the job's limit and spread.
    pub(super) fn peers(&self, host: usize, job: usize) -> u32 {
        self.jobs[job].peers.get(&self.zone.hosts[host]).unwrap_or(&0) + self.new_peers(host, job)
    }

    fn new_peers(&self, host: usize, job: usize) -> u32 {
        let tally = self.jobs[job].tally;
        self.loads[host].iter().filter(|(other, _)| self.jobs[*other].tally == tally).map(|(_, count)| count).sum()
    }

    pub(super) fn outgoing(&self, host: usize, job: usize) -> u32 {
        *self.jobs[job].outgoing.get(&self.zone.hosts[host]).unwrap_or(&0)
    }

    pub(super) fn regret(&self, host: usize, job: usize) -> u32 {
        *self.jobs[job].regrets.get(self.zone.hosts[host]).unwrap_or(&0)
    }

    /// The regret of `count` more machines on the best hosts that have room.
    pub(super) fn least_regret(&self, job: usize, count: u32, steps: &mut Steps) -> u64 {
        if self.jobs[job].regrets.is_empty() {
            return 0;
        }
        steps.take(self.loads.len());
        let mut rooms: Vec<_> = self.hosts().map(|host| (self.regret(host, job), self.room(host, job))).collect();
        rooms.sort_unstable();
        let places = rooms.into_iter().flat_map(|(regret, room)| (0..room).map(move |_| u64::from(regret)));
        places.take(count as usize).sum()
    }

    /// How many more machines of `job` fit in the host's resources.
    pub(super) fn space(&self, host: usize, job: usize) -> u32 {
        if !self.jobs[job].eligible[self.zone.hosts[host]] {
            return 0;
        }
        let amounts = self.free(host).iter().zip(&self.jobs[job].request);
        // Dividing is slow, and few columns are the binding one.
        amounts.fold(
            i64::from(UNLIMITED),
            |most, (&free, &needed)| {
                if needed.saturating_mul(most) > free { free / needed } else { most }
            },
        ) as u32
    }

    /// How many more machines of `job` fit in the host's resources and within the job's host limit.
    pub(super) fn room(&self, host: usize, job: usize) -> u32 {
        self.space(host, job).min(self.below_limit(host, job))
    }

    pub(super) fn below_limit(&self, host: usize, job: usize) -> u32 {
        self.jobs[job].limit.map_or(UNLIMITED, |limit| limit.saturating_sub(self.peers(host, job)))
    }

    /// At most this many more machines of `job` fit, counting no further than `enough`.
    pub(super) fn upper_bound(&self, job: usize, enough: u32) -> u32 {
        let mut room = 0;
        for host in self.hosts() {
            room += self.room(host, job);
            if room >= enough {
                break;
            }
        }
        let within = |skew: &Skew| skew.room(&self.domain_counts(skew, job), |host| self.room(host, job));
        self.zone.skews[job].iter().map(within).fold(room.min(enough), u32::min)
    }

    fn domain_counts(&self, skew: &Skew, job: usize) -> Vec<u32> {
        let mut counts = skew.peers.clone();
        for (host, domain) in skew.domain_of.iter().enumerate() {
            if let Some(domain) = *domain {
                counts[domain] += skew.own * self.new_peers(host, job);
            }
        }
        counts
    }

    /// Whether the job's machines respect its hard spread constraints. Limits need no such test, since `room`
    /// keeps to them.
    pub(super) fn respects_skews(&self, job: usize) -> bool {
        self.zone.skews[job].iter().all(|skew| {
            let counts = self.domain_counts(skew, job);
            let ceiling = skew.ceiling(&counts);
            let mut used = self.hosts().filter(|&host| self.loads[host].iter().any(|(held, _)| *held == job));
            used.all(|host| skew.domain_of[host].is_some_and(|domain| counts[domain] <= ceiling))
        })
    }

    /// Adds up to `count` machines, each on the preferred host with the fewest peers, and returns their hosts.
    pub(super) fn spread(&mut self, job: usize, count: u32, steps: &mut Steps) -> Vec<usize> {
        let rank = |packing: &Self, host: usize| {
            let space = packing.space(host, job);
            let fits = space > 0 && packing.below_limit(host, job) > 0;
            fits.then(|| {
                Reverse((
                    packing.regret(host, job),
                    packing.peers(host, job),
                    packing.outgoing(host, job),
                    Reverse(space),
                    host,
                ))
            })
        };
        let mut candidates = Vec::new();
        let mut unspoilt = 0;
        for host in self.hosts_for(job) {
            steps.take(1);
            let Some(ranked) = rank(self, host) else { continue };
            unspoilt += usize::from(matches!(ranked, Reverse((0, 0, 0, ..))));
            candidates.push(ranked);
            if unspoilt >= count as usize + ENOUGH_CHOICE && self.zone.skews[job].is_empty() {
                break;
            }
        }
        let mut best = BinaryHeap::from(candidates);
        steps.take(count as usize);
        let mut used = Vec::new();
        while used.len() < count as usize {
            let refused = self.refused_by_skews(job, steps);
            let mut passed_over = Vec::new();
            while best.peek().is_some_and(|Reverse((.., host))| refused.get(*host) == Some(&true)) {
                passed_over.extend(best.pop());
            }
            let Some(Reverse((.., host))) = best.pop() else { break };
            self.put(host, job);
            used.push(host);
            best.extend(passed_over.into_iter().chain(rank(self, host)));
        }
        used
    }

    /// Empty for a job without hard spread constraints.
    fn refused_by_skews(&self, job: usize, steps: &mut Steps) -> Vec<bool> {
        let mut refused = Vec::new();
        for skew in &self.zone.skews[job] {
            steps.take(self.loads.len());
            refused.resize(self.loads.len(), false);
            let counts = self.domain_counts(skew, job);
            refused.iter_mut().zip(skew.admits(&counts)).for_each(|(refused, admits)| *refused |= !admits);
        }
        refused
    }

    /// Adds up to `count` machines, filling the fullest hosts first.
    pub(super) fn cram(&mut self, job: usize, count: u32, steps: &mut Steps) {
        if !self.zone.skews[job].is_empty() {
            self.spread(job, count, steps);
            return;
        }
        let mut rooms: Vec<_> = self.hosts().map(|host| (self.room(host, job), host)).collect();
        rooms.sort_unstable();
        steps.take(rooms.len() + count as usize);
        let places = rooms.into_iter().flat_map(|(room, host)| (0..room).map(move |_| host));
        places.take(count as usize).for_each(|host| self.put(host, job));
    }
}
