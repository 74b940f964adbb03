//! The manager as a process: whether it is ready, and may write.

use std::{sync::Arc, time::Duration};

use berth_runtime::{Election, Phase, RequestError, RequestHooks, Server};
use kube::Config;
use tokio::sync::watch;

use crate::metrics::Metrics;

pub(crate) struct Process {
    pub phase: watch::Sender<Phase>,
    pub election: Option<Election>,
    pub metrics: Arc<Metrics>,
}

impl RequestHooks for Process {
    fn may_write(&self) -> bool {
        self.election.as_ref().is_none_or(Election::is_leading)
    }

    fn record(&self, method: &str, resource: &str, code: Option<u16>, took: Duration) {
        self.metrics.requested(method, resource, code, took);
    }
}

impl Process {
    pub(crate) fn new(election: Option<Election>) -> Arc<Self> {
        Arc::new(Self { phase: watch::Sender::new(Phase::Syncing), election, metrics: Arc::new(Metrics::new()) })
    }

    /// A client whose requests are counted, and whose writes end with the lease.
    pub(crate) fn server(self: &Arc<Self>, config: Config) -> Result<Server, RequestError> {
        Ok(Server::new(config)?.with_hooks(self.clone()))
    }
}
