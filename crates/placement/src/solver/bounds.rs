//! Quick arguments by volume that spare the search most of its tree.

use super::{choices::Choice, problem::Problem};

/// Lists of sums are dropped once they grow past this; the bound then takes any amount as reachable.
const MAX_SUMS: usize = 1 << 14;

/// One resource that is scarce enough to rule choices out.
pub(super) struct Volume {
    pub column: usize,
    /// By zone.
    supply: Vec<i128>,
    /// What the groups from each depth of the search on request in all.
    remaining: Vec<i128>,
    /// Every total that some of those groups add up to, sorted.
    sums: Vec<Option<Vec<i128>>>,
    /// At least this many machines must go without.
    pub least_lost: u64,
}

impl Volume {
    pub(super) fn scarce(problem: &Problem) -> Vec<Self> {
        let columns = problem.zones.first().map_or(0, |zone| zone.columns);
        (0..columns).filter_map(|column| Self::new(problem, column)).collect()
    }

    fn new(problem: &Problem, column: usize) -> Option<Self> {
        let volume = |job: usize| i128::from(problem.jobs[job].count) * i128::from(problem.jobs[job].request[column]);
        let demand: i128 = (0..problem.jobs.len()).map(volume).sum();
        let supply: Vec<_> = problem.zones.iter().map(|zone| zone.supply(column)).collect();
        if demand * 2 <= supply.iter().sum() {
            return None;
        }
        let supply: Vec<_> = (0..supply.len()).map(|zone| usable(problem, zone, column)).collect();
        let largest_zone = supply.iter().copied().max().unwrap_or(0);

        let mut remaining = vec![0];
        let mut sums = vec![Some(vec![0])];
        for (choice, at) in problem.choices.iter().rev().zip(0..) {
            let amount = match choice {
                Choice::Zone { group } => problem.groups[*group].jobs.iter().map(|&job| volume(job)).sum(),
                Choice::Share { .. } => 0,
            };
            remaining.push(remaining[at] + amount);
            sums.push(sums[at].as_deref().and_then(|sums| with_or_without(sums, amount, largest_zone)));
        }
        remaining.reverse();
        sums.reverse();
        let least_lost = fewest_to_drop(problem, column, demand - supply.iter().sum::<i128>());
        Some(Self { column, supply, remaining, sums, least_lost })
    }

    /// Whether the groups from `depth` on could all still fit, when the zones already hold `used`.
    pub(super) fn can_hold_rest(&self, depth: usize, used: &[i128]) -> bool {
        let mut fillable = 0;
        for (supply, used) in self.supply.iter().zip(used) {
            let left = supply - used;
            if left < 0 {
                return false;
            }
            fillable +=
                self.sums[depth].as_ref().map_or(left, |sums| sums[sums.partition_point(|&sum| sum <= left) - 1]);
        }
        self.least_lost == 0 && fillable >= self.remaining[depth]
    }
}

fn with_or_without(sums: &[i128], amount: i128, most: i128) -> Option<Vec<i128>> {
    let mut more: Vec<_> =
        sums.iter().copied().chain(sums.iter().map(|sum| sum + amount)).filter(|&sum| sum <= most).collect();
    more.sort();
    more.dedup();
    Some(more).filter(|more| more.len() <= MAX_SUMS)
}

/// A zone's supply, less the slivers that no mix of machines can fill.
fn usable(problem: &Problem, zone: usize, column: usize) -> i128 {
    let zone = &problem.zones[zone];
    let free = || zone.free.iter().skip(column).step_by(zone.columns).map(|&free| i128::from(free));
    let largest_host = free().max().unwrap_or(0);
    let mut sizes = std::collections::BTreeMap::new();
    for job in problem.jobs.iter().filter(|job| job.request[column] > 0) {
        *sizes.entry(i128::from(job.request[column])).or_insert(0) += i128::from(job.count);
    }
    let mut machines =
        sizes.into_iter().flat_map(|(size, count)| (0..count.min(largest_host / size)).map(move |_| size));
    match machines.try_fold(vec![0], |sums, size| with_or_without(&sums, size, largest_host)) {
        Some(sums) => free().map(|free| sums[sums.partition_point(|&sum| sum <= free) - 1]).sum(),
        None => free().sum(),
    }
}

fn fewest_to_drop(problem: &Problem, column: usize, mut excess: i128) -> u64 {
    let mut sizes: Vec<_> = problem.jobs.iter().map(|job| (job.request[column], job.count)).collect();
    sizes.sort_unstable();
    let largest_first = sizes.into_iter().rev().flat_map(|(size, count)| (0..count).map(move |_| size));
    let dropped = largest_first.take_while(|&size| {
        let is_needed = excess > 0;
        excess -= i128::from(size);
        is_needed
    });
    dropped.count() as u64
}
