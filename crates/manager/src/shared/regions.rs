//! What is remembered of each region between two plans.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Instant,
};

use berth_api::{BackendKind, Finding};
use berth_fleet::{Advice, KeptPlan};
use berth_model::ObjectKey;
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

use super::{agenda::Agenda, damping::Damping, findings::Findings, quiet::Arrivals};

/// An infrastructure cluster and the backend that drives it.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct SiteAddress {
    pub backend: BackendKind,
    pub server: Arc<str>,
}

/// The sites that are planned together, named by the lowest of them.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct RegionId(pub SiteAddress);

impl std::fmt::Display for RegionId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?} at {}", self.0.backend, self.0.server)
    }
}

type Turn = tokio::sync::Mutex<()>;

/// All of it can be lost.
#[derive(Default)]
pub(crate) struct RegionMemory {
    /// By BerthMachine.
    pub advice: BTreeMap<ObjectKey, Advice>,
    /// By BerthMachine: why its decision could not be stored.
    pub unstored: BTreeMap<ObjectKey, Finding>,
    /// Nothing wants room, so other tenants' Pods coming and going can only change conditions.
    pub is_settled: bool,
    pub topology_changed: bool,
    pub damping: Damping,
    pub agenda: Agenda,
    /// With the sites that the region had when it was last planned whole.
    pub kept: Option<(Vec<SiteAddress>, KeptPlan)>,
    /// The latest that have yet to be reported.
    pub findings: Option<Findings>,
    pub incomplete_since: Option<Instant>,
    pub arrivals: Arrivals,
    /// By group.
    pub status_written: HashMap<ObjectKey, Instant>,
    /// By Cluster: how many VMs its batch has, and since when.
    pub gathering: HashMap<ObjectKey, (usize, Instant)>,
}

#[derive(Default)]
pub(crate) struct Regions {
    by_region: Mutex<HashMap<RegionId, RegionMemory>>,
    turns: Mutex<HashMap<SiteAddress, Arc<Turn>>>,
}

impl Regions {
    /// Waits until no planner is at work on these sites, which must be in order. One that began before two regions were
    /// joined may still be.
    pub(crate) async fn take_turn(&self, sites: &[SiteAddress]) -> Vec<OwnedMutexGuard<()>> {
        self.turns.lock().retain(|_, turn| Arc::strong_count(turn) > 1);
        let mut held = Vec::new();
        for site in sites {
            let turn = self.turns.lock().entry(site.clone()).or_default().clone();
            held.push(turn.lock_owned().await);
        }
        held
    }

    /// Starts remembering the region if need be.
    pub(crate) fn remember<T>(&self, region: &RegionId, change: impl FnOnce(&mut RegionMemory) -> T) -> T {
        change(self.by_region.lock().entry(region.clone()).or_default())
    }

    /// `None` if nothing is remembered of the region.
    pub(crate) fn recall<T>(&self, region: &RegionId, read: impl FnOnce(&mut RegionMemory) -> T) -> Option<T> {
        self.by_region.lock().get_mut(region).map(read)
    }

    pub(crate) fn forget(&self, region: &RegionId) {
        self.by_region.lock().remove(region);
    }

    /// What the planner last said of a machine.
    pub(crate) fn advice(&self, region: &RegionId, machine: &ObjectKey) -> Advice {
        let recall = |memory: &mut RegionMemory| {
            let advice = memory.advice.get(machine).cloned().unwrap_or_default();
            Advice { unplaced: memory.unstored.get(machine).cloned().or(advice.unplaced), ..advice }
        };
        self.recall(region, recall).unwrap_or_default()
    }
}
