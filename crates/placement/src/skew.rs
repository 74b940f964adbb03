//! A hard spread constraint, as the scheduler would evaluate it for a VM.

use std::collections::BTreeMap;

use crate::{Batch, HardSpread, Pool, eligibility::spread_domain, ledger::Ledger};

pub(crate) struct Skew {
    /// For each of the hosts asked about.
    pub domain_of: Vec<Option<usize>>,
    /// The peers already in each domain.
    pub peers: Vec<u32>,
    /// What one new machine adds to its domain: one, unless the selector excludes it.
    pub own: u32,
    max_skew: u32,
    has_enough_domains: bool,
}

impl Skew {
    /// For a VM that is fenced to `zone`, so that other hosts form no domain.
    pub(crate) fn new(
        pool: &Pool,
        batch: &Batch,
        spread: &HardSpread,
        ledger: &Ledger,
        zone: Option<&str>,
        hosts: &[usize],
    ) -> Self {
        let on_host = match &spread.peers {
            Some(peers) => peers.iter().map(|(host, count)| (host, *count)).collect(),
            None => pool.peers_by_host(&batch.revision),
        };
        let mut domains: BTreeMap<&str, usize> = BTreeMap::new();
        let mut peers = Vec::new();
        let mut domain_by_host = vec![None; ledger.hosts.len()];
        for (at, host) in ledger.hosts.iter().enumerate() {
            let is_inside = spread.ignore_affinity || zone.is_none_or(|zone| pool.zone_key.of(host) == zone);
            let Some(name) = spread_domain(&batch.shape, spread, host).filter(|_| is_inside) else { continue };
            let domain = *domains.entry(name).or_insert(peers.len());
            peers.resize(domains.len(), 0);
            peers[domain] += on_host.get(&host.id).unwrap_or(&0);
            domain_by_host[at] = Some(domain);
        }
        Self {
            domain_of: hosts.iter().map(|&host| domain_by_host[host]).collect(),
            has_enough_domains: peers.len() >= spread.min_domains as usize,
            peers,
            own: u32::from(!spread.excludes_self),
            max_skew: spread.max_skew,
        }
    }

    /// The most that a domain may hold, when the domains hold `counts`.
    pub(crate) fn ceiling(&self, counts: &[u32]) -> u32 {
        let lowest = if self.has_enough_domains { counts.iter().min() } else { None };
        lowest.unwrap_or(&0).saturating_add(self.max_skew)
    }

    /// How many more machines it lets in, given the room of each host.
    pub(crate) fn room(&self, counts: &[u32], room: impl Fn(usize) -> u32) -> u32 {
        let mut most = counts.to_vec();
        for (host, domain) in self.domain_of.iter().enumerate() {
            if let Some(domain) = *domain {
                most[domain] = most[domain].saturating_add(room(host));
            }
        }
        let ceiling = self.ceiling(if self.own == 0 { counts } else { &most });
        let gain = |(&now, &most): (&u32, &u32)| match self.own {
            0 if now <= ceiling => most - now,
            _ => most.min(ceiling).saturating_sub(now),
        };
        counts.iter().zip(&most).map(gain).fold(0, u32::saturating_add)
    }

    /// For each host, whether it may take one more machine.
    pub(crate) fn admits(&self, counts: &[u32]) -> impl Iterator<Item = bool> {
        let ceiling = self.ceiling(counts);
        self.domain_of.iter().map(move |domain| domain.is_some_and(|domain| counts[domain] + self.own <= ceiling))
    }
}
