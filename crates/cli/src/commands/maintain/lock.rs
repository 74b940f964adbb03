//! Keeps two runs from overlapping, by a Lease in the management cluster.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use berth_runtime::{Election, LeaseTimes, Server};

use super::record::{NAME, NAMESPACE};
use crate::terminal::{progress, warn};

const TIMES: LeaseTimes =
    LeaseTimes { lease: Duration::from_secs(15), tenure: Duration::from_secs(10), retry: Duration::from_secs(1) };

/// `work` must be safe to cut short, since it begins again if the Lease lapses and nobody else has taken it.
pub(super) async fn holding<T>(server: &Server, mut work: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let user = std::env::var("USER").unwrap_or_default();
    let identity = format!("{user}-{}-{:08x}", std::process::id(), fastrand::u32(..));
    let election = Election::new(server.clone(), NAMESPACE.into(), NAME.into(), identity, TIMES);
    let outcome = loop {
        let waiting = progress("waiting for the lock");
        if let Some(holder) = election.acquire_unless_held().await.context("cannot take the lock")? {
            bail!("another berth maintain is running as {holder}; wait for it, or stop it");
        }
        drop(waiting);
        tokio::select! {
            outcome = work() => break outcome,
            _ = tokio::signal::ctrl_c() => break Err(anyhow::anyhow!("interrupted")),
            () = election.hold() => warn("the lock could not be renewed, so it is taken again"),
        }
    };
    election.release().await;
    outcome
}
