//! Limits per host, hard spreads and a control plane's separation, each as a count that a domain must not pass.

use std::{collections::BTreeMap, sync::Arc};

use berth_api::PoolKind;
use berth_placement::{HOSTNAME, Host, HostId, waves::Limit};

use super::exits::{Exit, PoolExits};
use crate::{disruption::moves::RunningMachine, rehearsal::forecast::Action};

/// Tells one of a pool's limits from the others.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Rule {
    /// With a revision.
    PerHost(String),
    /// With a revision, and its position among the constraints.
    Spread(String, usize),
    /// Two machines of a control plane.
    Apart(usize, usize),
    /// The successors of a control plane in one zone.
    Successors(String),
}

/// Every limit that has been met so far.
pub(super) struct Limits<'a> {
    hosts: &'a [&'a Host],
    pub all: Vec<Limit>,
    known: BTreeMap<(usize, Rule), usize>,
    /// By label: each host's domain.
    domains: BTreeMap<String, Arc<[usize]>>,
}

pub(super) fn position(hosts: &[&Host], id: &HostId) -> Option<usize> {
    hosts.binary_search_by(|host| host.id.cmp(id)).ok()
}

impl<'a> Limits<'a> {
    pub(super) fn new(hosts: &'a [&'a Host]) -> Self {
        Self { hosts, all: Vec::new(), known: BTreeMap::new(), domains: BTreeMap::new() }
    }

    /// Those that a machine counts against.
    pub(super) fn of(&mut self, pool: usize, running: RunningMachine, exit: &Exit, exits: &PoolExits) -> Vec<usize> {
        let places = &exits.permissions.pool.places;
        let revision = &running.member.revision;
        let mut limits = Vec::new();
        if let Some(most) = exit.shape.max_per_host {
            limits.push(self.find(pool, Rule::PerHost(revision.clone()), HOSTNAME, most, Vec::new));
        }
        // A wave leaves a domain empty, and then no other may have more than the skew.
        for (at, spread) in exit.shape.hard_spread.iter().enumerate() {
            let hosts = self.hosts;
            let others = || {
                let counted = spread.peers.iter().flatten().filter_map(|(host, count)| {
                    let own = exits.moves.peers_on(host, revision);
                    Some(vec![position(hosts, host)?; (*count as usize).saturating_sub(own)])
                });
                counted.flatten().collect()
            };
            limits.push(self.find(pool, Rule::Spread(revision.clone(), at), &spread.key, spread.max_skew, others));
        }
        if running.member.kind == PoolKind::ControlPlane && exit.action == Ok(Action::Replace) {
            let zone = &places[running.at].zone;
            let machines = places.iter().filter(|place| place.zone == *zone).count();
            let most = machines.div_ceil(exit.targets.len().saturating_sub(1).max(1)) as u32;
            limits.push(self.find(pool, Rule::Successors(zone.clone()), HOSTNAME, most, Vec::new));
            return limits;
        }
        for peer in exits.moves.separated_from(running.at) {
            let pair = Rule::Apart(peer.min(running.at), peer.max(running.at));
            limits.push(self.find(pool, pair, HOSTNAME, 1, Vec::new));
        }
        limits
    }

    fn find(&mut self, pool: usize, rule: Rule, key: &str, most: u32, others: impl FnOnce() -> Vec<usize>) -> usize {
        *self.known.entry((pool, rule)).or_insert_with(|| {
            let domain_of = self.domains.entry(key.into()).or_insert_with(|| domains(self.hosts, key)).clone();
            self.all.push(Limit { domain_of, most, others: others() });
            self.all.len() - 1
        })
    }
}

fn domains(hosts: &[&Host], key: &str) -> Arc<[usize]> {
    let mut first = BTreeMap::new();
    let domain = |(at, host): (usize, &&Host)| {
        host.label(key).map_or(at, |value| *first.entry((host.id.site.clone(), value.to_owned())).or_insert(at))
    };
    hosts.iter().enumerate().map(domain).collect()
}
