//! What is remembered of each region between two plans.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Instant,
};

use berth_api::{BackendKind, Finding};
use berth_fleet::Advice;
use berth_model::ObjectKey;
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

use super::{damping::Damping, pace::Pace, quiet::Arrivals};

/// An infrastructure cluster and the backend that drives it. The lowest of a region stands for it.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct SiteId {
    pub backend: BackendKind,
    pub server: Arc<str>,
}

impl std::fmt::Display for SiteId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?} at {}", self.backend, self.server)
    }
}

type Turn = tokio::sync::Mutex<()>;

/// All of it can be lost.
#[derive(Default)]
pub(crate) struct SiteMemory {
    /// By BerthMachine.
    pub advice: BTreeMap<ObjectKey, Advice>,
    /// By BerthMachine: why its decision could not be stored.
    pub unstored: BTreeMap<ObjectKey, Finding>,
    /// Nothing wants room, so other tenants' Pods coming and going can only change conditions.
    pub is_settled: bool,
    pub topology_changed: bool,
    pub damping: Damping,
    pub pace: Pace,
    pub incomplete_since: Option<Instant>,
    pub arrivals: Arrivals,
    /// By group.
    pub status_written: HashMap<ObjectKey, Instant>,
    /// By Cluster: how many VMs its batch has, and since when.
    pub gathering: HashMap<ObjectKey, (usize, Instant)>,
}

#[derive(Default)]
pub(crate) struct Sites {
    by_region: Mutex<HashMap<SiteId, SiteMemory>>,
    turns: Mutex<HashMap<SiteId, Arc<Turn>>>,
}

impl Sites {
    /// Waits until no planner is at work on these sites, which must be in order. One that began before two regions were
    /// joined may still be.
    pub(crate) async fn take_turn(&self, sites: &[SiteId]) -> Vec<OwnedMutexGuard<()>> {
        self.turns.lock().retain(|_, turn| Arc::strong_count(turn) > 1);
        let mut held = Vec::new();
        for site in sites {
            let turn = self.turns.lock().entry(site.clone()).or_default().clone();
            held.push(turn.lock_owned().await);
        }
        held
    }

    /// Starts remembering the region if need be.
    pub(crate) fn remember<T>(&self, site: &SiteId, change: impl FnOnce(&mut SiteMemory) -> T) -> T {
        change(self.by_region.lock().entry(site.clone()).or_default())
    }

    /// `None` if nothing is remembered of the region.
    pub(crate) fn recall<T>(&self, site: &SiteId, read: impl FnOnce(&mut SiteMemory) -> T) -> Option<T> {
        self.by_region.lock().get_mut(site).map(read)
    }

    pub(crate) fn forget(&self, site: &SiteId) {
        self.by_region.lock().remove(site);
    }

    /// What the planner last said of a machine.
    pub(crate) fn advice(&self, site: &SiteId, machine: &ObjectKey) -> Advice {
        let recall = |memory: &mut SiteMemory| {
            let advice = memory.advice.get(machine).cloned().unwrap_or_default();
            Advice { unplaced: memory.unstored.get(machine).cloned().or(advice.unplaced), ..advice }
        };
        self.recall(site, recall).unwrap_or_default()
    }
}
