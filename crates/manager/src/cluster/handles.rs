//! What the BerthCluster reconciler works with.

use std::sync::Arc;

use berth_api::BerthCluster;
use berth_runtime::Server;
use serde_json::Value;

use crate::{
    error::Error,
    guests::Guests,
    options::Options,
    process::Process,
    shared::{caches::Caches, links::Links, queues::Queues, regions::Regions, secrets::Secrets},
};

pub(crate) struct Handles {
    pub options: Arc<Options>,
    /// The management cluster.
    pub server: Server,
    /// Names it, for the Clusters that have their VMs there.
    pub local_server: Arc<str>,
    /// Makes the clients of other clusters.
    pub process: Arc<Process>,
    pub caches: Arc<Caches>,
    pub queues: Arc<Queues>,
    pub links: Arc<Links>,
    pub regions: Arc<Regions>,
    pub secrets: Arc<Secrets>,
    pub guests: Arc<Guests>,
}

impl Handles {
    pub(super) async fn update(&self, berth_cluster: &BerthCluster, patch: Value) -> Result<Arc<BerthCluster>, Error> {
        let updated = self.server.update(berth_cluster, patch).await?;
        self.caches.berth_clusters.remember(updated.clone());
        Ok(Arc::new(updated))
    }
}
