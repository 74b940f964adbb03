//! Wakes the reconcilers.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use berth_backends::Change;
use berth_model::{ObjectKey, key_of};
use berth_runtime::Queue;

use super::{
    agenda::{Agenda, Urgency},
    caches::{Caches, cluster_key},
    links::{Credentials, Link, Links},
    regions::{RegionId, Regions, SiteAddress},
};

/// How soon a change reaches the planner. Changes that come within the delay are planned together.
pub(crate) const URGENT: Duration = Duration::from_millis(20);
pub(crate) const LAZY: Duration = Duration::from_secs(1);

/// The queues, and what it takes to find the keys that a change concerns.
pub(crate) struct Queues {
    pub berth_clusters: Queue<ObjectKey>,
    pub machines: Queue<ObjectKey>,
    pub regions: Queue<RegionId>,
    pub reports: Queue<RegionId>,
    pub caches: Arc<Caches>,
    pub links: Arc<Links>,
    pub memory: Arc<Regions>,
}

impl Queues {
    pub(crate) fn wake_machines_of(&self, cluster: &ObjectKey) {
        for machine in self.caches.machines_of(cluster) {
            self.machines.wake(&key_of(&*machine));
        }
    }

    pub(crate) fn wake_berth_clusters_of(&self, cluster: &ObjectKey) {
        for berth_cluster in self.caches.berth_clusters_of(cluster) {
            self.berth_clusters.wake(&key_of(&*berth_cluster));
        }
    }

    pub(crate) async fn wake_all_every(self: Arc<Self>, period: Duration) {
        loop {
            tokio::time::sleep(period).await;
            for berth_cluster in self.caches.berth_clusters.store().iter() {
                self.berth_clusters.wake(&key_of(&**berth_cluster));
            }
            for machine in self.caches.berth_machines.store().iter() {
                self.machines.wake(&key_of(&**machine));
            }
            for cluster in self.caches.clusters.store().iter() {
                self.replan(&key_of(&**cluster), LAZY);
            }
        }
    }

    /// Their `NameUnique` condition depends on who else is there.
    pub(crate) fn wake_neighbours(&self, link: &Link) {
        self.links.beside(link).iter().for_each(|(_, other)| self.berth_clusters.wake(&key_of(&*other.berth_cluster)));
    }

    /// Plans after `delay`. Unless that is [`URGENT`], it is later if the planner has been busy.
    pub(crate) fn replan(&self, cluster: &ObjectKey, delay: Duration) {
        self.replan_with(cluster, if delay <= URGENT { Urgency::Start } else { Urgency::Routine }, delay);
    }

    pub(crate) fn replan_with(&self, cluster: &ObjectKey, urgency: Urgency, delay: Duration) {
        if let Some(region) = self.links.region_of_cluster(cluster) {
            self.edit_agenda(&region, |agenda| {
                agenda.note_change(cluster);
                agenda.ask(urgency, delay, Instant::now());
            });
        }
    }

    /// Plans a whole region after `delay`, or later if the planner has been busy.
    pub(crate) fn replan_region(&self, region: &RegionId, delay: Duration) {
        self.edit_agenda(region, |agenda| agenda.ask(Urgency::Routine, delay, Instant::now()));
    }

    /// Plans a whole region within `delay`, however busy the planner has been.
    pub(crate) fn plan_within(&self, region: &RegionId, delay: Duration) {
        self.edit_agenda(region, |agenda| agenda.insist(Instant::now() + delay));
    }

    /// Wakes the planner for whatever is next due on the agenda as it then is.
    pub(crate) fn edit_agenda<T>(&self, region: &RegionId, edit: impl FnOnce(&mut Agenda) -> T) -> T {
        let (result, next) = self.memory.remember(region, |memory| (edit(&mut memory.agenda), memory.agenda.next()));
        if let Some(next) = next {
            self.regions.wake_within(region, next.saturating_duration_since(Instant::now()));
        }
        result
    }

    /// `credentials` are those by which the change was seen.
    pub(crate) fn on_infrastructure(&self, site: &SiteAddress, credentials: &Credentials, change: Change) {
        let region = &self.links.region_of(site);
        match change {
            Change::Machine(key) => {
                // A VM that starts changes several times in a row.
                self.machines.wake_within(&key, LAZY / 4);
                match self.caches.berth_machines.by_key(&key).and_then(|machine| cluster_key(&*machine)) {
                    Some(cluster) => self.replan(&cluster, LAZY),
                    None => self.replan_region(region, LAZY),
                }
            }
            Change::Service(cluster) => self.wake_berth_clusters_of(&cluster),
            Change::Capacity => {
                let is_settled = self.memory.recall(region, |memory| memory.is_settled) == Some(true);
                self.replan_region(region, if is_settled { LAZY * 3 } else { LAZY / 4 });
            }
            Change::Topology => {
                self.memory.remember(region, |memory| memory.topology_changed = true);
                self.plan_within(region, LAZY / 10);
            }
            Change::Access => {
                for (cluster, links) in self.links.using(site, credentials) {
                    self.berth_clusters.wake_within(&key_of(&*links.berth_cluster), LAZY / 10);
                    self.wake_machines_of(&cluster);
                    self.replan_with(&cluster, Urgency::Start, LAZY / 10);
                }
            }
        }
    }
}
