//! The joint search for zones and hosts.
//!
//! `search` tries a zone for each pool. Zones share no hosts, so each is then a bin-packing problem of its own:
//! `fit` finds how many machines it holds, `arrange` spreads them, and `tightness` asks whether the scheduler
//! would get there unaided. If machines are left over, `repair` moves and swaps them.

mod admission;
mod arrange;
mod bounds;
mod choices;
mod filling;
mod fit;
mod fullness;
mod job;
mod options;
mod packing;
mod problem;
mod repair;
mod score;
mod search;
mod state;
pub(crate) mod steps;
mod tightness;

use std::collections::BTreeMap;

pub(crate) use admission::{Admission, Cap};
pub(crate) use job::host_limit;
use problem::Problem;
pub use steps::Budget;

use crate::{Pool, ledger::Ledger, zones::Links};

/// The answer for pools that compete with each other, by position in the list of all pools.
#[derive(Default)]
pub(crate) struct Solution {
    pub zones: BTreeMap<usize, String>,
    pub batches: BTreeMap<(usize, usize), Placed>,
}

#[derive(Default)]
pub(crate) struct Placed {
    /// A position in the ledger for each machine, and whether the scheduler must be led there.
    pub hosts: Vec<(usize, bool)>,
    /// The host limit that applied.
    pub limit: Option<u32>,
    /// More would have fitted with no competition.
    pub is_crowded_out: bool,
    /// More might have fitted, had the search gone on.
    pub cut_short: bool,
}

/// Places the `chosen` pools, which have one zone key.
pub(crate) fn solve(
    pools: &[&Pool],
    chosen: &[usize],
    links: &Links,
    ledger: &Ledger,
    admission: &Admission,
    budget: Budget,
) -> Solution {
    let problem = Problem::new(pools, chosen, links, ledger, admission);
    let (best, cut_short) = search::run(&problem, budget);
    let mut solution = Solution::default();
    for (group, zone) in problem.groups.iter().zip(&best.zones).filter(|(group, _)| group.is_whole_pools) {
        let named = zone.iter().flat_map(|&zone| group.pools.iter().map(move |&pool| (pool, zone)));
        solution.zones.extend(named.map(|(pool, zone)| (pool, problem.zones[zone].name.clone())));
    }
    for packing in &best.packings {
        let tight = tightness::needs_steering(packing);
        for (host, job) in packing.machines() {
            let job = &problem.jobs[job];
            solution.batches.entry((job.pool, job.batch)).or_default().hosts.push((packing.zone.hosts[host], tight));
        }
    }
    for job in &problem.jobs {
        let placed = solution.batches.entry((job.pool, job.batch)).or_default();
        placed.limit = job.limit;
        placed.is_crowded_out = placed.hosts.len() < job.count as usize;
        placed.cut_short = cut_short && placed.is_crowded_out;
    }
    solution
}
