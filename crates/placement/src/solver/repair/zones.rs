//! Chooses zones by volume alone, so that none is much tighter than the others.

use std::collections::BTreeMap;

use crate::solver::{
    choices::{Group, Spread},
    packing::Load,
    problem::Problem,
    score::{Leaf, pairs},
    steps::Steps,
};

/// What a choice of zones costs. Lower is better, in the order of the fields.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Cost {
    /// The weight of the machines that their zone could not hold even alone.
    left_out: u64,
    /// Groups in a zone that they are to leave.
    barred: usize,
    /// By how much zones exceed their quota.
    excess: i128,
    moved: u64,
    sharing: u64,
    regret: u64,
}

pub(super) struct Balance<'a> {
    problem: &'a Problem<'a>,
    /// By group.
    pub zones: Vec<Option<usize>>,
    /// The groups that may change zone.
    movable: Vec<usize>,
    /// By group, then zone: what it would request there, and its regret.
    offers: Vec<Vec<(Vec<i128>, u64)>>,
    /// By zone: the machines of spread pools, and the pools that they belong to.
    dealt: Vec<Load>,
    group_of: BTreeMap<usize, Vec<usize>>,
    /// By zone, then column.
    used: Vec<Vec<i128>>,
    quota: Vec<Vec<i128>>,
    /// By column, over all zones: what is free, and what would be left of that.
    supply: Vec<i128>,
    slack: Vec<i128>,
    /// By cluster, then zone.
    pools_in: Vec<Vec<u64>>,
    /// As (group, zone).
    barred: Vec<(usize, usize)>,
    /// Kept up to date, but for `barred` and `excess`.
    cost: Cost,
}

impl<'a> Balance<'a> {
    pub(super) fn new(problem: &'a Problem, first: &Leaf) -> Self {
        let zones = 0..problem.zones.len();
        let nothing = problem.volume(&[]);
        let empty: Vec<_> = zones.clone().map(|zone| problem.empty(zone)).collect();
        let offer = |group: &Group, zone: usize| {
            let load = problem.load(group, zone);
            let regrets = load.iter().map(|&(job, count)| empty[zone].least_regret(job, count, &mut Steps::default()));
            (problem.volume(&load), regrets.sum())
        };
        let can_move =
            |group: &Group| group.options.len() > 1 && !group.jobs.iter().any(|&job| has_skews(problem, job));
        let mut balance = Self {
            problem,
            zones: vec![None; problem.groups.len()],
            movable: (0..problem.groups.len()).filter(|&at| can_move(&problem.groups[at])).collect(),
            offers: problem.groups.iter().map(|group| zones.clone().map(|zone| offer(group, zone)).collect()).collect(),
            dealt: vec![Load::new(); zones.len()],
            group_of: BTreeMap::new(),
            used: vec![nothing.clone(); zones.len()],
            quota: Vec::new(),
            supply: (0..nothing.len())
                .map(|column| problem.zones.iter().map(|zone| zone.supply(column)).sum())
                .collect(),
            slack: Vec::new(),
            pools_in: vec![vec![0; zones.len()]; problem.clusters()],
            barred: Vec::new(),
            cost: Cost::default(),
        };
        for (at, group) in problem.groups.iter().enumerate() {
            group.pools.iter().for_each(|&pool| balance.group_of.entry(pool).or_default().push(at));
            balance.count(at, first.zones[at], 1);
            balance.zones[at] = first.zones[at];
        }
        problem.spreads.iter().for_each(|spread| balance.deal(spread, first));
        balance.set_quotas();
        balance
    }

    /// As evenly as the zones' sizes allow, since a control plane's provider will not deal its machines any other way.
    fn deal(&mut self, spread: &Spread, first: &Leaf) {
        let problem = self.problem;
        let job = spread.job;
        let counts = match has_skews(problem, job) || !problem.links.apart[problem.jobs[job].pool].is_empty() {
            true => spread.zones.iter().map(|&zone| first.packings[zone].placed(job)).collect(),
            false => {
                let one = problem.volume(&[(job, 1)]);
                let rise = |zone: usize| problem.fullness.rise(zone, &self.used[zone], &one);
                spread.deal(&spread.present, 0, problem.jobs[job].count, &problem.capacity[job], rise)
            }
        };
        for (&zone, count) in spread.zones.iter().zip(counts).filter(|(_, count)| *count > 0) {
            self.dealt[zone].push((job, count));
            self.used[zone].iter_mut().zip(problem.volume(&[(job, count)])).for_each(|(used, more)| *used += more);
        }
    }

    /// Each zone may use half of its share of the slack.
    fn set_quotas(&mut self) {
        let columns = 0..self.supply.len();
        let demand = |column: usize| self.used.iter().map(|used| used[column]).sum::<i128>();
        self.slack = columns.clone().map(|column| (self.supply[column] - demand(column)).max(0)).collect();
        let quota = |zone: usize, column: usize| {
            self.problem.zones[zone].supply(column) - self.share_of_slack(zone, column) / 2
        };
        self.quota =
            (0..self.used.len()).map(|zone| columns.clone().map(|column| quota(zone, column)).collect()).collect();
    }

    fn share_of_slack(&self, zone: usize, column: usize) -> i128 {
        let share = (self.problem.zones[zone].supply(column) << 20) / self.supply[column].max(1);
        (self.slack[column] * share) >> 20
    }

    pub(super) fn has_choices(&self) -> bool {
        !self.movable.is_empty()
    }

    /// Each of the `short` zones must take less of what it is shortest of, and give up a group: another in each round.
    pub(super) fn relieve(&mut self, short: &[usize], round: usize) {
        // Quotas that only ever fall would soon leave no choice.
        if round % 4 == 3 {
            self.set_quotas();
        }
        self.barred.clear();
        for &zone in short {
            let share_used =
                |&column: &usize| (self.used[zone][column] << 20) / self.problem.zones[zone].supply(column).max(1);
            if let Some(column) = (0..self.supply.len()).max_by_key(share_used) {
                let less = self.used[zone][column] - self.share_of_slack(zone, column) / 4 - 1;
                self.quota[zone][column] = self.quota[zone][column].min(less);
            }
            let there: Vec<_> = self.movable.iter().filter(|&&group| self.zones[group] == Some(zone)).collect();
            self.barred.extend(there.get(round % there.len().max(1)).map(|&&group| (group, zone)));
        }
    }

    /// By zone.
    pub(super) fn loads(&self) -> Vec<Load> {
        let mut loads = self.dealt.clone();
        for (group, zone) in self.problem.groups.iter().zip(&self.zones) {
            if let Some(zone) = *zone {
                loads[zone].extend(self.problem.load(group, zone));
            }
        }
        loads
    }

    /// Gives each group in turn its best move or swap, until none helps.
    pub(super) fn even_out(&mut self, steps: &mut Steps) {
        let movable = self.movable.clone();
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for &group in &movable {
                let from = self.zones[group];
                let options = &self.problem.groups[group].options;
                let moves = options.iter().map(|&zone| vec![(group, Some(zone))]);
                let swaps = movable.iter().map(|&other| vec![(group, self.zones[other]), (other, from)]);
                let is_open = |&(group, zone): &(usize, Option<usize>)| {
                    zone != self.zones[group]
                        && zone.is_some_and(|zone| self.problem.groups[group].options.contains(&zone))
                };
                let changes: Vec<_> = moves.chain(swaps).filter(|change| change.iter().all(is_open)).collect();
                steps.take((changes.len() + 1) * (self.used.len() + 8) * self.supply.len());
                let now = self.cost();
                let costed = changes.into_iter().filter_map(|change| Some((self.cost_after(&change)?, change)));
                if let Some((_, change)) = costed.min().filter(|(cost, _)| *cost < now) {
                    change.into_iter().for_each(|(group, zone)| _ = self.send(group, zone));
                    has_changed = true;
                }
                if steps.left() == 0 {
                    return;
                }
            }
        }
    }

    /// `None` if the change would break an `apartFrom`.
    fn cost_after(&mut self, change: &[(usize, Option<usize>)]) -> Option<Cost> {
        let before: Vec<_> = change.iter().map(|&(group, zone)| (group, self.send(group, zone))).collect();
        let cost = change.iter().all(|&(group, _)| self.keeps_apart(group)).then(|| self.cost());
        before.into_iter().for_each(|(group, zone)| _ = self.send(group, zone));
        cost
    }

    fn keeps_apart(&self, group: usize) -> bool {
        let (problem, Some(zone)) = (self.problem, self.zones[group]) else { return true };
        let is_there = |pool: &usize| {
            self.group_of.get(pool).into_iter().flatten().any(|&other| self.zones[other] == Some(zone))
                || self.dealt[zone].iter().any(|&(job, _)| problem.jobs[job].pool == *pool)
        };
        !problem.groups[group].pools.iter().flat_map(|&pool| &problem.links.apart[pool]).any(is_there)
    }

    fn cost(&self) -> Cost {
        let over = |used: &Vec<i128>, quota: &Vec<i128>| -> i128 {
            let amounts = used.iter().zip(quota).zip(&self.supply).filter(|((used, quota), _)| used > quota);
            amounts
                .map(|((used, quota), supply)| (((used - quota) << 30) / supply.max(&1)).min(1 << 50).pow(2) + 1)
                .sum()
        };
        let barred = self.barred.iter().filter(|&&(group, zone)| self.zones[group] == Some(zone)).count();
        Cost {
            barred,
            excess: self.used.iter().zip(&self.quota).map(|(used, quota)| over(used, quota)).sum(),
            ..self.cost
        }
    }

    /// Returns the zone that the group was in.
    fn send(&mut self, group: usize, zone: Option<usize>) -> Option<usize> {
        let from = std::mem::replace(&mut self.zones[group], zone);
        self.count(group, from, -1);
        self.count(group, zone, 1);
        from
    }

    fn count(&mut self, at: usize, zone: Option<usize>, sign: i64) {
        let group = &self.problem.groups[at];
        let add = |total: &mut u64, amount: u64| *total = if sign > 0 { *total + amount } else { *total - amount };
        add(&mut self.cost.left_out, self.problem.weight_left_out(group, zone));
        add(&mut self.cost.moved, group.moved(zone));
        let Some(zone) = zone else { return };
        let (volume, regret) = &self.offers[at][zone];
        let pools = &mut self.pools_in[group.cluster][zone];
        self.used[zone].iter_mut().zip(volume).for_each(|(used, amount)| *used += i128::from(sign) * amount);
        add(&mut self.cost.regret, *regret);
        self.cost.sharing -= pairs(*pools);
        add(pools, group.counted_pools());
        self.cost.sharing += pairs(*pools);
    }
}

fn has_skews(problem: &Problem, job: usize) -> bool {
    problem.zones.iter().any(|zone| !zone.skews[job].is_empty())
}
