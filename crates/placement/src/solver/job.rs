//! A batch of machines, reduced to numbers.

use std::{collections::BTreeMap, rc::Rc};

use crate::{
    Batch, Disk, Host, Pool, Rule, Toleration, UNNAMED_ZONE, Zoning,
    eligibility::{admits, topology_keys, zone_objections},
    ledger::Ledger,
    zones,
};

/// No worker can run without its control plane, so one of its machines outweighs any number of workers.
const CONTROL_PLANE_WEIGHT: u64 = 1 << 24;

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
    /// By position in the ledger, as are the keys of the two maps.
    pub eligible: Rc<[bool]>,
    pub peers: BTreeMap<usize, u32>,
    pub outgoing: BTreeMap<usize, u32>,
    /// Its largest share of any resource, in arbitrary units. Large machines are placed first.
    pub size: u64,
}

impl Job {
    pub(super) fn new(
        pools: &[&Pool],
        at: (usize, usize),
        tally: usize,
        ledger: &Ledger,
        admission: &Admission,
    ) -> Self {
        let pool = pools[at.0];
        let batch = &pool.batches[at.1];
        let eligible = admission.of(at).clone();
        let (mut peers, mut outgoing) = (BTreeMap::new(), BTreeMap::new());
        for member in &pool.members {
            let counts = if member.revision == batch.revision { &mut peers } else { &mut outgoing };
            ledger.find(member.host.as_deref()).into_iter().for_each(|host| *counts.entry(host).or_default() += 1);
        }
        Self {
            pool: at.0,
            batch: at.1,
            tally,
            count: batch.count,
            weight: if pool.control_plane { CONTROL_PLANE_WEIGHT } else { 1 },
            surge: if at.1 == 0 { pool.surge } else { 0 },
            request: ledger.row(&batch.shape.request, &batch.shape.disks),
            limit: if admission.blind { None } else { host_limit(pool, batch, ledger, &eligible) },
            control_plane: pool.control_plane,
            has_preferences: batch.shape.has_preferences,
            eligible,
            peers,
            outgoing,
            size: 0,
        }
    }
}

/// The user's limit or, for a control plane, the lowest that its hosts allow.
pub(crate) fn host_limit(pool: &Pool, batch: &Batch, ledger: &Ledger, eligible: &[bool]) -> Option<u32> {
    if !pool.control_plane || batch.shape.max_per_host.is_some() {
        return batch.shape.max_per_host;
    }

    let usable = ledger.hosts.iter().zip(eligible).filter(|(host, eligible)| {
        **eligible && host.is_large_enough(&batch.shape) && zones::allows(pool, batch, host.zone(&pool.zone_key))
    });
    let competes = |zone: Option<&str>| batch.zone.is_none() || batch.zone.as_deref() == zone;
    let staying =
        pool.members.iter().filter(|member| member.revision == batch.revision && competes(Some(&member.zone)));
    let coming =
        pool.batches.iter().filter(|other| other.revision == batch.revision && competes(other.zone.as_deref()));
    let machines = staying.count() as u32 + coming.map(|other| other.count).sum::<u32>();
    Some(machines.div_ceil(usable.count().max(1) as u32).max(1))
}

/// The hosts that each batch in play admits. Batches with the same rules share one answer.
pub(crate) struct Admission {
    pub blind: bool,
    by_batch: BTreeMap<(usize, usize), Rc<[bool]>>,
}

type RuleSet<'a> = (&'a [Rule], &'a [Toleration], Vec<&'a Disk>, Vec<&'a str>);

impl Admission {
    pub(crate) fn new(pools: &[&Pool], ledger: &Ledger, blind: bool) -> Self {
        let mut known: BTreeMap<RuleSet, Rc<[bool]>> = BTreeMap::new();
        let mut by_batch = BTreeMap::new();
        for (at, pool) in pools.iter().enumerate() {
            for (index, batch) in
                pool.batches.iter().enumerate().filter(|(index, batch)| is_in_play(pool, *index, batch))
            {
                let shape = &batch.shape;
                let eligible = if blind {
                    ledger.hosts.iter().map(|host| stands_for(pool, batch, host)).collect()
                } else {
                    let bound = shape.disks.iter().filter(|disk| disk.unbound.is_none()).collect();
                    let rules = (&*shape.rules, &*shape.tolerations, bound, topology_keys(shape).collect());
                    let answer = || ledger.hosts.iter().map(|host| admits(shape, host)).collect();
                    known.entry(rules).or_insert_with(answer).clone()
                };
                by_batch.insert((at, index), eligible);
            }
        }
        Self { blind, by_batch }
    }

    pub(crate) fn of(&self, batch: (usize, usize)) -> &Rc<[bool]> {
        &self.by_batch[&batch]
    }

    pub(crate) fn batches_of(&self, pool: usize) -> impl Iterator<Item = (usize, &Rc<[bool]>)> {
        self.by_batch.range((pool, 0)..(pool + 1, 0)).map(|((_, batch), eligible)| (*batch, eligible))
    }

    /// Where hosts cannot be read, each zone is planned as one host of unlimited size.
    pub(crate) fn stand_in_hosts(pools: &[&Pool]) -> Vec<Host> {
        let mut hosts = BTreeMap::new();
        for pool in pools {
            for zone in pool.batches.iter().flat_map(|batch| unseen_zones(pool, batch)) {
                let (name, labels) = (format!("{}={zone}", pool.zone_key), [(pool.zone_key.clone(), zone.into())]);
                hosts
                    .insert(name.clone(), Host { name, labels: crate::Labels::from(labels).into(), ..Host::default() });
            }
        }
        hosts.into_values().collect()
    }
}

/// A batch is in play if it wants machines, or if an empty pool's zone is to be chosen by it.
fn is_in_play(pool: &Pool, index: usize, batch: &Batch) -> bool {
    batch.count > 0 || (index == 0 && pool.wanted() == 0 && matches!(pool.zoning, Zoning::Open | Zoning::Recorded(_)))
}

fn unseen_zones<'a>(pool: &'a Pool, batch: &'a Batch) -> Vec<&'a str> {
    match (&pool.offered_zones, zones::demanded(pool, batch), &pool.zoning) {
        (Some(offered), ..) => offered.iter().map(String::as_str).collect(),
        (None, Some(zone), _) => vec![zone],
        (None, None, Zoning::Recorded(zone)) => vec![zone],
        (None, None, _) => vec![UNNAMED_ZONE],
    }
}

fn stands_for(pool: &Pool, batch: &Batch, host: &Host) -> bool {
    host.labels.get(&pool.zone_key).is_some_and(|zone| {
        unseen_zones(pool, batch).contains(&zone.as_str())
            && zone_objections(&batch.shape, &pool.zone_key, zone).next().is_none()
    })
}
