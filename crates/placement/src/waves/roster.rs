//! The groups of one wave, within the zones' limits and the pools' budgets.

use super::question::Question;

pub(super) struct Roster<'a> {
    question: &'a Question,
    pub groups: Vec<usize>,
    pub stops: Vec<usize>,
    /// By zone.
    hosts: Vec<usize>,
    /// By pool.
    stopped: Vec<u32>,
}

impl<'a> Roster<'a> {
    pub(super) fn new(question: &'a Question) -> Self {
        let hosts = vec![0; question.zone_limits.len()];
        let stopped = vec![0; question.stop_budgets.len()];
        Self { question, groups: Vec::new(), stops: Vec::new(), hosts, stopped }
    }

    /// Whether the wave can have one more group, whose machines `stops` would stay.
    pub(super) fn allows(&self, group: usize, stops: &[usize]) -> bool {
        let Question { groups, zone_of, zone_limits, stop_budgets, .. } = self.question;
        let is_within_limit = |&host: &usize| {
            let zone = zone_of[host];
            let added = groups[group].iter().filter(|&&other| zone_of[other] == zone).count();
            self.hosts[zone] == 0 || self.hosts[zone] + added <= zone_limits[zone]
        };
        let pool_of = |machine: &usize| self.question.class_of(*machine).pool;
        let is_within_budget = |pool: usize| {
            let added = stops.iter().filter(|other| pool_of(other) == pool).count() as u32;
            self.stopped[pool] + added <= stop_budgets[pool]
        };
        groups[group].iter().all(is_within_limit) && stops.iter().map(pool_of).all(is_within_budget)
    }

    pub(super) fn add(&mut self, group: usize, stops: &[usize]) {
        let question = self.question;
        question.groups[group].iter().for_each(|&host| self.hosts[question.zone_of[host]] += 1);
        stops.iter().for_each(|&machine| self.stopped[question.class_of(machine).pool] += 1);
        self.groups.push(group);
        self.stops.extend(stops);
    }
}
