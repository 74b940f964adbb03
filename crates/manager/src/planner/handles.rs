//! What the planner works with.

use std::sync::Arc;

use berth_runtime::Server;

use crate::{
    metrics::Metrics,
    options::Options,
    shared::{caches::Caches, links::Links, queues::Queues, regions::Regions},
};

pub(crate) struct Handles {
    pub options: Arc<Options>,
    /// The management cluster.
    pub server: Server,
    pub caches: Arc<Caches>,
    pub queues: Arc<Queues>,
    pub links: Arc<Links>,
    pub regions: Arc<Regions>,
    pub metrics: Arc<Metrics>,
}
