//! Berth's controller manager.
//!
//! Three kinds of worker share one set of caches. Each observes, decides and applies:
//!
//! - `cluster`, for each BerthCluster: the way into its infrastructure, its zones and its endpoint;
//! - `planner`, for each infrastructure cluster, or several that Clusters join: the zone of every pool and the place of every machine;
//! - `machine`, for each BerthMachine: its VM and its guest Node.

mod addresses;
mod cluster;
mod diagnostics;
mod error;
mod guests;
mod machine;
mod metrics;
mod options;
mod planner;
mod process;
mod report;
mod shared;
mod watches;
mod workers;

use std::{ffi::OsString, pin::pin, process::ExitCode, time::Duration};

use anyhow::{Context as _, bail};
use berth_runtime::{Phase, Server};
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    options::{Logging, Options},
    process::Process,
};

/// glibc's allocator took a fifth of the manager's time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Shorter than a Pod's grace period, so that the lease is given up.
const DRAIN: Duration = Duration::from_secs(20);

fn main() -> ExitCode {
    let arguments: Vec<OsString> = std::env::args_os().collect();
    let options = match Options::read(&arguments) {
        Ok(options) => options,
        Err(error) => return refuse(&error, &arguments),
    };
    options.logging.start();
    match run(options) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            Logging::fatal(&format!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn refuse(error: &clap::Error, arguments: &[OsString]) -> ExitCode {
    let Some(logging) = Logging::json_asked_in(arguments).filter(|_| error.use_stderr()) else { error.exit() };
    logging.start();
    Logging::fatal(error.to_string().trim_start_matches("error: ").lines().next().unwrap_or_default());
    ExitCode::from(2)
}

#[tokio::main(flavor = "current_thread")]
async fn run(options: Options) -> anyhow::Result<()> {
    let config = options.client_config().await.context("cannot find the management cluster; pass --kubeconfig")?;
    let voter = options.election.leader_elect.then(|| Server::new(config.clone())).transpose()?;
    let election =
        voter.map(|server| options.election.stand(server, &config.default_namespace, &options.usual_lease()));
    let process = Process::new(election);
    diagnostics::serve(&process, &options.addresses, &config).await?;

    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut work = pin!(workers::run(options, config, process.clone()));
    let mut leading = pin!(lead(&process));
    tokio::select! {
        result = &mut work => return result,
        result = &mut leading => return result,
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    if process.phase.send_replace(Phase::Draining) == Phase::Working {
        tracing::info!("finishing what is under way");
        tokio::select! {
            result = leading => return result,
            _ = tokio::time::timeout(DRAIN, work) => {}
        }
        if let Some(election) = &process.election {
            election.release().await;
        }
    }
    Ok(())
}

/// Lets the workers start once the caches are full and the lease is had. Returns only if it is lost.
async fn lead(process: &Process) -> anyhow::Result<()> {
    process.phase.subscribe().wait_for(|phase| *phase == Phase::Standby).await?;
    let Some(election) = &process.election else {
        process.phase.send_replace(Phase::Working);
        return std::future::pending().await;
    };
    election.acquire().await;
    process.phase.send_replace(Phase::Working);
    election.hold().await;
    bail!("the lease was lost, so this manager has stopped; a restart makes it a standby")
}
