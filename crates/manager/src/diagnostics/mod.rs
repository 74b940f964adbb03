//! Serves the probes and the metrics.

mod readers;

use std::{
    net::{SocketAddr, TcpListener},
    sync::Arc,
};

use anyhow::{Context as _, Result};
use axum::{Router, extract::State, http::StatusCode, middleware, response::IntoResponse, routing::get};
use axum_server::tls_rustls::RustlsConfig;
use berth_runtime::{Phase, RequestHooks, Server};
use kube::Config;

use self::readers::Readers;
use crate::{options::Addresses, process::Process};

/// Starts serving in the background. `config` leads to the cluster that says who may read the metrics.
pub(crate) async fn serve(process: &Arc<Process>, addresses: &Addresses, config: &Config) -> Result<()> {
    let probes = Router::new().route("/healthz", get(async || "ok\n")).route("/readyz", get(readiness));
    let probes = probes.with_state(process.clone());
    let metrics = Router::new().route("/metrics", get(metrics)).with_state(process.clone());

    let open = addresses.open_metrics();
    for address in &open {
        serve_plainly(*address, probes.clone().merge(metrics.clone()))?;
    }
    if let Some(address) = addresses.probes().filter(|address| !open.contains(address)) {
        serve_plainly(address, probes)?;
    }
    if let Some(address) = addresses.guarded_metrics() {
        // It has a client of its own, so that its requests take no turn from a reconcile's, and a standby may send them.
        let readers = Arc::new(Readers::new(Server::new(config.clone())?));
        let guarded = metrics.route_layer(middleware::from_fn_with_state(readers, readers::guard));
        let server = axum_server::from_tcp_rustls(listen(address)?, self_signed().await?)?;
        tokio::spawn(server.serve(guarded.into_make_service()));
    }
    Ok(())
}

fn serve_plainly(address: SocketAddr, routes: Router) -> Result<()> {
    tokio::spawn(axum_server::from_tcp(listen(address)?)?.serve(routes.into_make_service()));
    Ok(())
}

fn listen(address: SocketAddr) -> Result<TcpListener> {
    let listener =
        TcpListener::bind(address).with_context(|| format!("cannot listen on {address}; choose another port"))?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

/// It keeps a reader's token off the wire, as the certificates of Cluster API's own metrics do.
async fn self_signed() -> Result<RustlsConfig> {
    let pair = rcgen::generate_simple_self_signed(["berth-manager".into()])?;
    Ok(RustlsConfig::from_der(vec![pair.cert.der().to_vec()], pair.signing_key.serialize_der()).await?)
}

async fn readiness(State(process): State<Arc<Process>>) -> (StatusCode, &'static str) {
    match *process.phase.borrow() {
        Phase::Standby | Phase::Working => (StatusCode::OK, "ok\n"),
        Phase::Syncing => (StatusCode::SERVICE_UNAVAILABLE, "the caches are filling\n"),
        Phase::Draining => (StatusCode::SERVICE_UNAVAILABLE, "stopping\n"),
    }
}

async fn metrics(State(process): State<Arc<Process>>) -> impl IntoResponse {
    let format = [("content-type", "application/openmetrics-text; version=1.0.0; charset=utf-8")];
    (format, process.metrics.encode(process.may_write()))
}
