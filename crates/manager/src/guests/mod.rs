//! The connections to the workload clusters.

mod drain;
mod drain_rules;
mod guest;
mod node;
mod volumes;

use std::{collections::HashMap, sync::Arc};

use berth_api::{Finding, Reason};
use berth_model::ObjectKey;
use berth_runtime::Access;
pub(crate) use drain_rules::DrainRules;
pub(crate) use guest::Guest;
use parking_lot::Mutex;

/// How the watch on a guest cluster is doing.
pub(crate) enum Reach {
    Connecting,
    Watching,
    Failing(Finding),
}

/// By Cluster: the connection, or why there is none.
#[derive(Default)]
pub(crate) struct Guests(Mutex<HashMap<ObjectKey, Result<Arc<Guest>, Finding>>>);

impl Guests {
    pub(crate) fn get(&self, cluster: &ObjectKey) -> Option<Arc<Guest>> {
        self.0.lock().get(cluster)?.clone().ok()
    }

    pub(crate) fn reach(&self, cluster: &ObjectKey) -> Reach {
        match self.0.lock().get(cluster) {
            None => Reach::Connecting,
            Some(Err(finding)) => Reach::Failing(finding.clone()),
            Some(Ok(guest)) => match guest.nodes.access() {
                Access::Ready => Reach::Watching,
                Access::Syncing | Access::Lagging | Access::Withheld => Reach::Connecting,
                Access::Stale(why) | Access::Failing(why) => Reach::Failing(Reason::GuestUnreachable.because(why)),
            },
        }
    }

    pub(crate) fn set(&self, cluster: &ObjectKey, guest: Result<Arc<Guest>, Finding>) {
        self.0.lock().insert(cluster.clone(), guest);
    }

    pub(crate) fn remove(&self, cluster: &ObjectKey) {
        self.0.lock().remove(cluster);
    }

    pub(crate) fn forget_machine(&self, machine: &ObjectKey) {
        self.0.lock().values().flatten().for_each(|guest| guest.forget_machine(machine));
    }
}
