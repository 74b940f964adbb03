//! Whether every machine would run again after a loss of hosts, and how many more hosts it would take.

mod loss;

use std::{cell::Cell, collections::BTreeMap};

pub use loss::Shortfall;

use crate::{
    eligibility::admits,
    host::{HOSTNAME, Host, Labels, UNNAMED_ZONE},
    ids::SiteId,
    input::{Input, PoolId},
    refusal::Refusal,
    solver::steps::Budget,
    zone_key::ZoneKey,
};

/// Every way to add one host fewer is tried, as long as there are at most this many.
const MAX_WAYS: usize = 300;
/// For each plan of a fleet with hosts added. One that needs more is too tight to be advised.
const TRIAL: Budget = Budget { steps: 1_000_000 };
/// The search for fewer hosts ends once this many of its trials have run out of that budget.
const MAX_HARD_TRIALS: u32 = 12;

/// What may be lost.
pub struct Threat<'a> {
    /// The hosts that have any one value of this label. With none, all machines need only have a place now.
    pub key: Option<&'a str>,
    /// The pools whose machines must run even if they have no place now.
    pub is_asked_about: &'a dyn Fn(&PoolId) -> bool,
}

/// Hosts that would make a fleet survive.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Addition {
    /// By zone and by the position of their kind, with no zeros.
    pub hosts: BTreeMap<(String, usize), u32>,
    /// Every way to do with one fewer was tried. If not, the search has ended before that.
    pub is_fewest: bool,
    /// What no number of such hosts would mend: the first loss for each pool. The hosts are for all else.
    pub beyond_help: Vec<Shortfall>,
}

impl Threat<'_> {
    /// The first loss, by the label's value, after which a machine would have no place.
    pub fn shortfall(&self, input: &Input) -> Option<Shortfall> {
        loss::first_shortfall(input, self.key, &|lost, pool| self.counts(lost, pool), Budget::default())
    }

    fn counts(&self, lost: Option<&str>, pool: &PoolId) -> bool {
        lost.is_some() || (self.is_asked_about)(pool)
    }

    /// The fewest empty copies of the `kinds` of host with which there is none that such hosts could mend.
    pub fn hosts_to_add(&self, input: &Input, kinds: &[&Host], zone_key: &ZoneKey) -> Addition {
        // A new host is on the site of its zone's first.
        let zones: BTreeMap<_, _> =
            input.hosts.iter().flatten().rev().map(|host| (zone_key.of(host), &host.id.site)).collect();
        let choices: Vec<_> = zones.iter().flat_map(|zone| (0..kinds.len()).map(move |kind| (zone, kind))).collect();
        let copies = |counts: &[u32]| {
            let wanted =
                choices.iter().zip(counts).flat_map(|(choice, &count)| std::iter::repeat_n(choice, count as usize));
            wanted
                .zip(0..)
                .map(|(((zone, site), kind), number)| self.copy(kinds[*kind], site, (&zone_key.label, zone), number))
                .collect::<Vec<_>>()
        };
        let shortfall_with = |counts: &[u32], excused: &Excused| {
            let mut input = input.clone();
            input.hosts.get_or_insert_default().extend(copies(counts));
            let counts = |lost: Option<&str>, pool: &PoolId| self.counts(lost, pool) && !excused.covers(lost, pool);
            loss::first_shortfall(&input, self.key, &counts, TRIAL)
        };

        // No machine needs more than a host to itself, and another for when that one is lost.
        let machines: u32 = input.pools.iter().map(|pool| pool.wanted() + pool.members.len() as u32).sum();
        let samples = copies(&vec![1; choices.len()]);
        let mut excused = Excused::default();
        let mut each = 1;
        while let Some(shortfall) = shortfall_with(&vec![each; choices.len()], &excused) {
            let mut asked = input.pools.iter().filter(|pool| pool.id == shortfall.pool).flat_map(|pool| &pool.batches);
            let could_run_there = asked
                .any(|batch| samples.iter().any(|host| admits(&batch.shape, host) && batch.shape.fits_empty(host)));
            if could_run_there && each <= machines && !matches!(shortfall.refusal, Refusal::Spent(_)) {
                each *= 2;
            } else {
                excused.add(shortfall, !could_run_there);
            }
        }

        let mut known = BTreeMap::new();
        let hard_trials = Cell::new(0);
        let mut suffices = |counts: &[u32]| {
            *known.entry(counts.to_vec()).or_insert_with(|| {
                let shortfall = shortfall_with(counts, &excused);
                let is_hard = matches!(shortfall, Some(Shortfall { refusal: Refusal::BudgetExhausted(_), .. }));
                hard_trials.set(hard_trials.get() + u32::from(is_hard));
                shortfall.is_none()
            })
        };
        let mut counts = vec![lowest(each, |each| suffices(&vec![each; choices.len()])); choices.len()];
        for zone in (0..counts.len()).rev() {
            counts[zone] = lowest(counts[zone], |count| suffices(&changed(&counts, zone, count)));
        }
        let is_fewest = loop {
            let Some(fewer) = counts.iter().sum::<u32>().checked_sub(1) else { break true };
            let all = ways_to_deal(fewer, counts.len());
            let is_exhaustive = all.is_some();
            let ways = all.unwrap_or_else(|| neighbours(&counts)).into_iter();
            match ways.take_while(|_| hard_trials.get() < MAX_HARD_TRIALS).find(|way| suffices(way)) {
                Some(way) => counts = way,
                None => break is_exhaustive && hard_trials.get() == 0,
            }
        };
        let hosts = choices.iter().zip(counts).filter(|(_, count)| *count > 0);
        let hosts = hosts.map(|(((zone, _), kind), count)| (((**zone).into(), *kind), count)).collect();
        Addition { hosts, is_fewest, beyond_help: excused.first_of_each_pool() }
    }

    /// Unless zones are what is lost, it is lost alone.
    fn copy(&self, like: &Host, site: &SiteId, (zone_key, zone): (&str, &str), number: u32) -> Host {
        // No Node can have this name.
        let name = format!("new host {number} in {zone}");
        let mut labels = Labels::clone(&like.labels);
        labels.extend(self.key.into_iter().chain([HOSTNAME]).map(|key| (key.into(), name.clone())));
        match zone {
            UNNAMED_ZONE => labels.remove(zone_key),
            zone => labels.insert(zone_key.into(), zone.into()),
        };
        // Kubernetes gives these to a host that is cordoned or ailing.
        let taints =
            like.taints.iter().filter(|taint| !taint.key.starts_with("node.kubernetes.io/")).cloned().collect();
        Host {
            id: site.host(&name),
            labels: labels.into(),
            taints,
            allocatable: like.allocatable.clone(),
            ..Host::default()
        }
    }
}

/// The shortfalls that added hosts are not asked to mend, each with whether that holds for all of its pool's.
#[derive(Default)]
struct Excused(Vec<(Shortfall, bool)>);

impl Excused {
    fn add(&mut self, shortfall: Shortfall, is_whole_pool: bool) {
        self.0.push((shortfall, is_whole_pool));
    }

    fn covers(&self, lost: Option<&str>, pool: &PoolId) -> bool {
        self.0
            .iter()
            .any(|(known, is_whole_pool)| known.pool == *pool && (*is_whole_pool || known.lost.as_deref() == lost))
    }

    fn first_of_each_pool(&self) -> Vec<Shortfall> {
        let by_pool: BTreeMap<_, _> = self.0.iter().rev().map(|(shortfall, _)| (&shortfall.pool, shortfall)).collect();
        by_pool.into_values().cloned().collect()
    }
}

/// The lowest number that suffices, given that `enough` does.
fn lowest(mut enough: u32, mut suffices: impl FnMut(u32) -> bool) -> u32 {
    let mut least = 0;
    while least < enough {
        let middle = least.midpoint(enough);
        if suffices(middle) { enough = middle } else { least = middle + 1 }
    }
    enough
}

fn changed(counts: &[u32], zone: usize, count: u32) -> Vec<u32> {
    let mut counts = counts.to_vec();
    counts[zone] = count;
    counts
}

/// `None` if there are too many.
fn ways_to_deal(hosts: u32, zones: usize) -> Option<Vec<Vec<u32>>> {
    if zones == 1 {
        return Some(vec![vec![hosts]]);
    }
    let mut ways = Vec::new();
    for first in (0..=hosts).rev() {
        ways.extend(ways_to_deal(hosts - first, zones - 1)?.into_iter().map(|rest| [vec![first], rest].concat()));
        if ways.len() > MAX_WAYS {
            return None;
        }
    }
    Some(ways)
}

/// Two hosts fewer in some zones, and one more in any.
fn neighbours(counts: &[u32]) -> Vec<Vec<u32>> {
    let zones = || 0..counts.len();
    let less = |counts: &[u32], zone: usize| Some(changed(counts, zone, counts[zone].checked_sub(1)?));
    let pairs = zones().flat_map(|first| (first..counts.len()).map(move |second| (first, second)));
    let two_fewer = pairs.filter_map(|(first, second)| less(&less(counts, first)?, second));
    let ways = two_fewer.flat_map(|fewer| zones().map(move |zone| changed(&fewer, zone, fewer[zone] + 1)));
    ways.take(MAX_WAYS).collect()
}
