//! Which hosts each batch could use, whatever room they have.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use crate::{
    Batch, Host, HostId, Input, Labels, Pool, UNNAMED_ZONE, Zoning,
    eligibility::{RuleSet, admits, blind_objections, rule_set},
    ledger::Ledger,
    zones,
};

/// The hosts that each batch in play admits. Batches with the same rules share one answer.
pub(crate) struct Admission {
    pub hosts_are_unknown: bool,
    pub some_yield: bool,
    /// The hosts on which room is reserved for a machine that must get that very one.
    pub awaited: BTreeSet<usize>,
    /// Only for batches that draw on a supply which the search does not see.
    pub caps: BTreeMap<(usize, usize), Cap>,
    by_batch: BTreeMap<(usize, usize), Rc<[bool]>>,
}

/// At most so many of a batch's machines get a place.
#[derive(Debug, Default)]
pub(crate) struct Cap {
    pub in_all: u32,
    pub by_zone: BTreeMap<String, u32>,
}

impl Admission {
    pub(crate) fn new(pools: &[&Pool], ledger: &Ledger, input: &Input) -> Self {
        let hosts_are_unknown = input.hosts.is_none();
        let mut known: BTreeMap<RuleSet, Rc<[bool]>> = BTreeMap::new();
        let mut by_batch = BTreeMap::new();
        for (at, pool) in pools.iter().enumerate() {
            for (index, batch) in
                pool.batches.iter().enumerate().filter(|(index, batch)| is_in_play(pool, *index, batch))
            {
                let shape = &batch.shape;
                let eligible = if hosts_are_unknown {
                    ledger.hosts.iter().map(|host| stands_for(pool, batch, host)).collect()
                } else {
                    let answer = || ledger.hosts.iter().map(|host| admits(shape, host)).collect();
                    known.entry(rule_set(shape)).or_insert_with(answer).clone()
                };
                by_batch.insert((at, index), eligible);
            }
        }
        let steered = input.reservations.iter().filter(|reserved| reserved.steered);
        let awaited = steered.filter_map(|reserved| ledger.find(Some(&reserved.host))).collect();
        Self {
            hosts_are_unknown,
            awaited,
            some_yield: pools.iter().any(|pool| pool.yields && pool.wanted() > 0),
            caps: BTreeMap::new(),
            by_batch,
        }
    }

    pub(crate) fn of(&self, batch: (usize, usize)) -> &Rc<[bool]> {
        &self.by_batch[&batch]
    }

    pub(crate) fn cap_in(&self, batch: (usize, usize), zone: &str) -> u32 {
        self.caps.get(&batch).map_or(u32::MAX, |cap| cap.in_all.min(*cap.by_zone.get(zone).unwrap_or(&u32::MAX)))
    }

    pub(crate) fn batches_of(&self, pool: usize) -> impl Iterator<Item = (usize, &Rc<[bool]>)> {
        self.by_batch.range((pool, 0)..(pool + 1, 0)).map(|((_, batch), eligible)| (*batch, eligible))
    }

    /// Where hosts cannot be read, each zone is planned as one host of unlimited size.
    pub(crate) fn stand_in_hosts(pools: &[&Pool]) -> Vec<Host> {
        let mut hosts = BTreeMap::new();
        for pool in pools {
            for zone in pool.batches.iter().flat_map(|batch| unseen_zones(pool, batch)) {
                let label = &pool.zone_key.label;
                let id = HostId::from(format!("stand-in for {label} {zone}").as_str());
                let labels = Labels::from([(label.clone(), zone.into())]).into();
                hosts.insert(id.clone(), Host { id, labels, ..Host::default() });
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
    host.labels.get(&pool.zone_key.label).is_some_and(|zone| {
        unseen_zones(pool, batch).contains(&zone.as_str())
            && blind_objections(&batch.shape, &pool.zone_key.label, zone).is_empty()
    })
}
