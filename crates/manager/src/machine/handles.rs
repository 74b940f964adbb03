//! What the BerthMachine reconciler works with.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use berth_model::ObjectKey;
use berth_runtime::Server;
use parking_lot::Mutex;

use super::grace::Stages;
use crate::{
    guests::Guests,
    options::Options,
    shared::{caches::Caches, links::Links, queues::Queues, regions::Regions, secrets::Secrets},
};

pub(crate) struct Handles {
    pub options: Arc<Options>,
    /// The management cluster.
    pub server: Server,
    pub caches: Arc<Caches>,
    pub queues: Arc<Queues>,
    pub links: Arc<Links>,
    pub regions: Arc<Regions>,
    pub secrets: Arc<Secrets>,
    pub guests: Arc<Guests>,
    pub node_waits: NodeWaits,
    pub stages: Stages,
}

/// Since when each BerthMachine has been seen to run without a Node. Losing this only makes a wait longer.
#[derive(Default)]
pub(crate) struct NodeWaits(Mutex<HashMap<ObjectKey, Instant>>);

impl NodeWaits {
    pub(super) fn waited(&self, machine: &ObjectKey) -> Duration {
        self.0.lock().entry(machine.clone()).or_insert_with(Instant::now).elapsed()
    }

    pub(super) fn forget(&self, machine: &ObjectKey) {
        self.0.lock().remove(machine);
    }
}
