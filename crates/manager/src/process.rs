//! The manager as a process: whether it is ready and may write, and how it tells the outside.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context as _;
use axum::{Router, extract::State, http::StatusCode, routing::get};
use berth_runtime::{Election, Phase, RequestError, RequestHooks, Server};
use kube::Config;
use tokio::{net::TcpListener, sync::watch};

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

    /// Serves the probes and the metrics in the background.
    pub(crate) async fn serve_diagnostics(self: &Arc<Self>, address: SocketAddr) -> anyhow::Result<()> {
        let listener = TcpListener::bind(address).await;
        let listener =
            listener.with_context(|| format!("cannot listen on {address}; choose another --diagnostics-port"))?;
        let readiness = async |State(process): State<Arc<Self>>| match *process.phase.borrow() {
            Phase::Standby | Phase::Working => (StatusCode::OK, "ok\n"),
            Phase::Syncing => (StatusCode::SERVICE_UNAVAILABLE, "the caches are filling\n"),
            Phase::Draining => (StatusCode::SERVICE_UNAVAILABLE, "stopping\n"),
        };
        let metrics = async |State(process): State<Arc<Self>>| {
            let format = [("content-type", "application/openmetrics-text; version=1.0.0; charset=utf-8")];
            (format, process.metrics.encode(process.may_write()))
        };
        let routes = Router::new().route("/healthz", get(async || "ok\n")).route("/readyz", get(readiness));
        let routes = routes.route("/metrics", get(metrics)).with_state(self.clone());
        tokio::spawn(axum::serve(listener, routes).into_future());
        Ok(())
    }
}
