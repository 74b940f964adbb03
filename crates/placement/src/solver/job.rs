//! A batch of machines, reduced to numbers.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use super::Admission;
use crate::{
    Batch, Pool, Shape, host::Host, ledger::Ledger, resources::Resources, selector::Selector, zone_key::ZoneKey, zones,
};

/// No worker can run without its control plane, so one of its machines outweighs any number of workers.
const CONTROL_PLANE_WEIGHT: u64 = 1 << 24;
/// Where some pools yield, a machine of any other outweighs this many of theirs.
const PRECEDENCE: u64 = 1 << 16;

pub(super) struct Job {
    pub pool: usize,
    pub batch: usize,
    /// Jobs of one pool and revision count together for limits and spread.
    pub tally: usize,
    /// Lowered to what would fit with no competition, so that any further loss is the search's to avoid.
    pub count: u32,
    pub weight: u64,
    pub surge: u32,
    pub request: Vec<i64>,
    pub limit: Option<u32>,
    pub control_plane: bool,
    pub has_preferences: bool,
    /// By position in the ledger, as are the rest of these.
    pub eligible: Rc<[bool]>,
    /// How far each host falls short of the one that preferences and soft taints favour most. Empty if there are none.
    pub regrets: Rc<[u32]>,
    pub peers: BTreeMap<usize, u32>,
    pub outgoing: BTreeMap<usize, u32>,
    /// Its largest share of any resource, in arbitrary units. Large machines are placed first.
    pub size: u64,
}

/// What jobs of one shape have in common. Each entry takes a look at every host.
#[derive(Default)]
pub(super) struct Shared<'a> {
    regrets: BTreeMap<Preferences<'a>, Rc<[u32]>>,
    usable_hosts: BTreeMap<UsableHosts<'a>, u32>,
}

/// The eligible hosts, and the preferred terms.
type Preferences<'a> = (*const bool, &'a [(u32, Selector)]);
/// The eligible hosts, the request, the zone key, and the zones offered and demanded.
type UsableHosts<'a> = (*const bool, Vec<&'a Resources>, &'a ZoneKey, &'a Option<BTreeSet<String>>, Option<&'a str>);

impl Job {
    pub(super) fn new<'a>(
        pools: &[&'a Pool],
        at: (usize, usize),
        tally: usize,
        ledger: &Ledger,
        admission: &Admission,
        shared: &mut Shared<'a>,
    ) -> Self {
        let pool = pools[at.0];
        let batch = &pool.batches[at.1];
        let eligible = admission.of(at).clone();
        let mut peers = BTreeMap::new();
        let mut outgoing = BTreeMap::new();
        for member in &pool.members {
            let counts = if member.revision == batch.revision { &mut peers } else { &mut outgoing };
            if let Some(host) = ledger.find(member.host.as_ref()) {
                *counts.entry(host).or_default() += 1;
            }
        }
        let shape = &batch.shape;
        let rules = eligible.as_ptr();
        let regrets = shared.regrets.entry((rules, &shape.preferred));
        let regrets = regrets.or_insert_with(|| regrets_of(shape, ledger, &eligible)).clone();
        let requests = shape.each_site().map(|(_, own)| &own.request).collect();
        let key = (rules, requests, &pool.zone_key, &pool.offered_zones, zones::demanded(pool, batch));
        let usable = || *shared.usable_hosts.entry(key).or_insert_with(|| usable_hosts(pool, batch, ledger, &eligible));
        Self {
            regrets,
            pool: at.0,
            batch: at.1,
            tally,
            count: admission.caps.get(&at).map_or(batch.count, |cap| cap.in_all),
            weight: weight(pool, admission.some_yield),
            surge: if at.1 == 0 { pool.surge } else { 0 },
            request: ledger.row(&batch.shape),
            limit: if admission.hosts_are_unknown { None } else { limit_among(pool, batch, usable) },
            control_plane: pool.control_plane,
            has_preferences: batch.shape.has_preferences,
            eligible,
            peers,
            outgoing,
            size: 0,
        }
    }
}

fn weight(pool: &Pool, some_yield: bool) -> u64 {
    match (pool.yields, pool.control_plane) {
        (true, is_control_plane) => 1 + u64::from(is_control_plane),
        (false, true) if some_yield => PRECEDENCE * CONTROL_PLANE_WEIGHT,
        (false, false) if some_yield => PRECEDENCE,
        (false, true) => CONTROL_PLANE_WEIGHT,
        (false, false) => 1,
    }
}

/// The user's limit or, for a control plane, the lowest that its hosts allow.
pub(crate) fn host_limit(pool: &Pool, batch: &Batch, ledger: &Ledger, eligible: &[bool]) -> Option<u32> {
    limit_among(pool, batch, || usable_hosts(pool, batch, ledger, eligible))
}

fn usable_hosts(pool: &Pool, batch: &Batch, ledger: &Ledger, eligible: &[bool]) -> u32 {
    let usable = ledger.hosts.iter().zip(eligible).filter(|(host, eligible)| {
        **eligible && batch.shape.fits_empty(host) && zones::allows(pool, batch, pool.zone_key.of(host))
    });
    usable.count() as u32
}

fn limit_among(pool: &Pool, batch: &Batch, usable_hosts: impl FnOnce() -> u32) -> Option<u32> {
    if !pool.control_plane || batch.shape.max_per_host.is_some() {
        return batch.shape.max_per_host;
    }
    let competes = |zone: Option<&str>| batch.zone.is_none() || batch.zone.as_deref() == zone;
    let staying =
        pool.members.iter().filter(|member| member.revision == batch.revision && competes(Some(&member.zone)));
    let coming =
        pool.batches.iter().filter(|other| other.revision == batch.revision && competes(other.zone.as_deref()));
    let machines = staying.count() as u32 + coming.map(|other| other.count).sum::<u32>();
    Some(machines.div_ceil(usable_hosts().max(1)).max(1))
}

/// The scheduler gives a `PreferNoSchedule` taint more weight than all preferred terms together.
fn regrets_of(shape: &Shape, ledger: &Ledger, eligible: &[bool]) -> Rc<[u32]> {
    // More than any difference in liking, and more than one, which the search for comfort takes for none.
    let per_taint = 2 + shape.preferred.iter().map(|(weight, _)| i64::from(*weight)).sum::<i64>();
    let score = |host: &&Host| i64::from(shape.liking(host)) - per_taint * i64::from(shape.discouragements(host));
    let scores: Vec<i64> = ledger.hosts.iter().map(score).collect();
    if shape.preferred.is_empty() && scores.iter().all(|score| *score == 0) {
        return Rc::default();
    }
    let best = scores.iter().zip(eligible).filter(|(_, eligible)| **eligible).map(|(score, _)| *score).max();
    scores.iter().map(|score| (best.unwrap_or(0) - score).max(0) as u32).collect()
}
