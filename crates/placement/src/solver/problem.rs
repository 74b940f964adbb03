//! Pools and hosts, restated as zones to fill and choices to make.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use super::{
    Admission,
    choices::{Choice, Group, Spread},
    fullness::Fullness,
    job::{Job, Shared},
    packing::{Load, Packing, Zone},
};
use crate::{
    Pool, Zoning,
    ledger::Ledger,
    skew::Skew,
    zones::{self, Links},
};

pub(super) struct Problem<'a> {
    pub pools: &'a [&'a Pool],
    pub links: &'a Links,
    pub jobs: Vec<Job>,
    /// Sorted by name.
    pub zones: Vec<Zone>,
    /// How many machines of each job each zone could hold with no competition, up to its count.
    pub capacity: Vec<Vec<u32>>,
    pub groups: Vec<Group>,
    pub spreads: Vec<Spread>,
    /// In the order that the search makes them.
    pub choices: Vec<Choice>,
    pub fullness: Fullness,
    /// The zones that each pool's members are in.
    pub occupied: BTreeSet<(usize, usize)>,
}

impl<'a> Problem<'a> {
    pub(super) fn new(
        pools: &'a [&'a Pool],
        chosen: &[usize],
        links: &'a Links,
        ledger: &Ledger,
        admission: &Admission,
    ) -> Self {
        let mut tallies = BTreeMap::new();
        let mut jobs = Vec::new();
        let mut shared = Shared::default();
        for &pool in chosen.iter().filter(|pool| !links.blocked.contains_key(pool)) {
            for (batch, _) in admission.batches_of(pool) {
                let tally = *tallies.entry((pool, &pools[pool].batches[batch].revision)).or_insert(jobs.len());
                jobs.push(Job::new(pools, (pool, batch), tally, ledger, admission, &mut shared));
            }
        }
        let zones = zones_of(pools, chosen, &jobs, ledger, admission);
        let (groups, spreads, choices) = Default::default();
        let fullness = Fullness::new(&zones);
        let mut problem = Self {
            fullness,
            pools,
            links,
            jobs,
            zones,
            capacity: Vec::new(),
            groups,
            spreads,
            choices,
            occupied: [].into(),
        };
        for &pool in chosen {
            let zones: Vec<_> =
                pools[pool].members.iter().filter_map(|member| problem.zone_named(&member.zone)).collect();
            problem.occupied.extend(zones.into_iter().map(|zone| (pool, zone)));
        }
        problem.measure_jobs(admission);
        problem.list_choices(chosen);
        problem
    }

    pub(super) fn zone_named(&self, name: &str) -> Option<usize> {
        self.zones.binary_search_by(|zone| zone.name.as_str().cmp(name)).ok()
    }

    pub(super) fn clusters(&self) -> usize {
        self.groups.iter().map(|group| group.cluster + 1).max().unwrap_or(0)
    }

    pub(super) fn empty(&self, zone: usize) -> Packing<'_> {
        Packing::new(&self.jobs, &self.zones[zone])
    }

    /// Whether the job's own rules leave it a host in `zone`, full or not.
    pub(super) fn is_open_to(&self, job: usize, zone: usize) -> bool {
        let job = &self.jobs[job];
        let Zone { name, hosts, .. } = &self.zones[zone];
        let pool = self.pools[job.pool];
        zones::allows(pool, &pool.batches[job.batch], name)
            && self.links.apart[job.pool].iter().all(|&other| !self.occupied.contains(&(other, zone)))
            && hosts.iter().any(|&host| job.eligible[host])
    }

    /// The machines that a group sends to `zone`.
    pub(super) fn load(&self, group: &Group, zone: usize) -> Load {
        group.jobs.iter().map(|&job| (job, self.jobs[job].count.min(self.capacity[job][zone]))).collect()
    }

    /// The weight of the group's machines that `zone` could not hold even if it had no others.
    pub(super) fn weight_left_out(&self, group: &Group, zone: Option<usize>) -> u64 {
        let left_out = |&job: &usize| {
            let held = zone.map_or(0, |zone| self.capacity[job][zone]);
            u64::from(self.jobs[job].count.saturating_sub(held)) * self.jobs[job].weight
        };
        group.jobs.iter().map(left_out).sum()
    }

    /// What some machines request in all, by column.
    pub(super) fn volume(&self, load: &[(usize, u32)]) -> Vec<i128> {
        let amount = |&(job, count): &(usize, u32), column: usize| {
            i128::from(count) * i128::from(self.jobs[job].request[column])
        };
        let columns = self.zones.first().map_or(0, |zone| zone.columns);
        (0..columns).map(|column| load.iter().map(|machines| amount(machines, column)).sum()).collect()
    }

    fn measure_jobs(&mut self, admission: &Admission) {
        let empty: Vec<_> = (0..self.zones.len()).map(|zone| self.empty(zone)).collect();
        let capacity = |job: usize, zone: usize| match self.is_open_to(job, zone) {
            true => {
                let Job { pool, batch, count, .. } = self.jobs[job];
                empty[zone].upper_bound(job, count.max(1)).min(admission.cap_in((pool, batch), &self.zones[zone].name))
            }
            false => 0,
        };
        self.capacity =
            (0..self.jobs.len()).map(|job| (0..empty.len()).map(|zone| capacity(job, zone)).collect()).collect();

        let columns = self.jobs.first().map_or(0, |job| job.request.len());
        let supply: Vec<i128> =
            (0..columns).map(|column| self.zones.iter().map(|zone| zone.supply(column)).sum()).collect();
        for job in &mut self.jobs {
            let shares =
                job.request.iter().zip(&supply).map(|(&needed, supply)| (i128::from(needed) << 32) / supply.max(&1));
            job.size = shares.max().unwrap_or(0).min(1 << 32) as u64;
        }
    }

    fn list_choices(&mut self, chosen: &[usize]) {
        let mut tied: BTreeMap<usize, (Vec<usize>, Vec<usize>)> = BTreeMap::new();
        for &pool in chosen.iter().filter(|&&pool| self.pools[pool].zoning != Zoning::Spread) {
            tied.entry(self.links.leader(pool)).or_default().0.push(pool);
        }
        for job in 0..self.jobs.len() {
            let Job { pool, batch, .. } = self.jobs[job];
            if self.pools[pool].batches[batch].zone.is_some() {
                self.groups.push(Group::new(self, vec![pool], vec![job], false));
            } else if self.pools[pool].zoning == Zoning::Spread {
                self.spreads.push(Spread::new(self, job));
            } else {
                tied.entry(self.links.leader(pool)).or_default().1.push(job);
            }
        }
        for (pools, jobs) in tied.into_values() {
            self.groups.push(Group::new(self, pools, jobs, true));
        }

        let mut clusters = BTreeMap::new();
        for group in &mut self.groups {
            let next = clusters.len();
            group.cluster = *clusters.entry(self.pools[group.pools[0]].id.cluster_key()).or_insert(next);
            for &job in &group.jobs {
                let most = group.options.iter().map(|&zone| self.capacity[job][zone]).max();
                self.jobs[job].count = self.jobs[job].count.min(most.unwrap_or(0));
            }
        }
        for spread in &self.spreads {
            let job = spread.job;
            self.jobs[job].count =
                spread.deal(&spread.present, 0, self.jobs[job].count, &self.capacity[job], |_| ()).iter().sum();
        }

        // Control planes first, then what has least freedom, then the largest.
        let volume =
            |jobs: &[usize]| jobs.iter().map(|&job| self.jobs[job].size * u64::from(self.jobs[job].count)).sum::<u64>();
        let mut ranked = Vec::new();
        for (at, group) in self.groups.iter().enumerate() {
            let is_worker = group.jobs.iter().all(|&job| !self.jobs[job].control_plane);
            let freedom = if group.options.len() <= 1 { 0 } else { 1 + u8::from(group.recorded.is_empty()) };
            ranked.push(((is_worker, freedom, Reverse(volume(&group.jobs))), Choice::Zone { group: at }));
        }
        for (at, spread) in self.spreads.iter().enumerate() {
            let rank = (!self.jobs[spread.job].control_plane, 3, Reverse(volume(&[spread.job])));
            ranked.extend((0..spread.zones.len()).map(|position| (rank, Choice::Share { spread: at, position })));
        }
        ranked.sort_by_key(|(rank, _)| *rank);
        self.choices = ranked.into_iter().map(|(_, choice)| choice).collect();
    }
}

fn zones_of(pools: &[&Pool], chosen: &[usize], jobs: &[Job], ledger: &Ledger, admission: &Admission) -> Vec<Zone> {
    let key = &pools[chosen[0]].zone_key;
    let mut hosts: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
    hosts.extend(chosen.iter().filter_map(|&pool| pools[pool].zoning.fixed()).map(|zone| (zone, Vec::new())));
    let distinct: BTreeMap<_, _> = jobs.iter().map(|job| (job.eligible.as_ptr(), &job.eligible)).collect();
    for host in (0..ledger.hosts.len()).filter(|&host| distinct.values().any(|eligible| eligible[host])) {
        hosts.entry(key.of(ledger.hosts[host])).or_default().push(host);
    }

    let zone = |(name, hosts): (&str, Vec<usize>)| {
        let skews = |job: &Job| {
            let pool = pools[job.pool];
            let batch = &pools[job.pool].batches[job.batch];
            let spreads = batch.shape.hard_spread.iter().filter(|_| !admission.hosts_are_unknown);
            spreads.map(|spread| Skew::new(pool, batch, spread, ledger, Some(name), &hosts)).collect()
        };
        Zone {
            name: name.into(),
            columns: ledger.columns.len(),
            free: hosts.iter().flat_map(|&host| ledger.free(host)).collect(),
            scored: hosts.iter().flat_map(|&host| ledger.scored(host)).collect(),
            skews: jobs.iter().map(skews).collect(),
            awaits_steered: hosts.iter().any(|host| admission.awaited.contains(host)),
            hosts,
        }
    };
    hosts.into_iter().map(zone).collect()
}
