//! Berth's controller manager.
//!
//! Three kinds of worker share one set of caches. Each observes, decides and applies:
//!
//! - `cluster`, for each BerthCluster: the way into its infrastructure, its zones and its endpoint;
//! - `planner`, for each infrastructure cluster: the zone of every pool and the place of every machine;
//! - `machine`, for each BerthMachine: its VM and its guest Node.

mod cluster;
mod context;
mod error;
mod guests;
mod links;
mod machine;
mod options;
mod planner;
mod queue;

mod report;
mod secrets;
mod wiring;

use anyhow::Context as _;
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let options = options::Options::parse();
    options.start_logging()?;
    let config = options.client_config().await.context("cannot find the management cluster; pass --kubeconfig")?;
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        result = wiring::run(options, config) => result,
        _ = terminate.recv() => Ok(()),
        _ = tokio::signal::ctrl_c() => Ok(()),
    }
}
