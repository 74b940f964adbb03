//! The `berth` command line. It reads files or a cluster, asks the manager's own planner, and shows the answer.

mod commands;
mod input;
mod pools;
mod terminal;
mod world;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use crate::{
    commands::{Answer, adopt, capacity, explain, maintain, orphans, plan, rebalance, render, status, tenant, what_if},
    world::{Selection, World},
};

/// The system's allocator takes a quarter of a large rehearsal's time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const EXAMPLES: &str = "\
Examples:
  berth plan -f hosts.yaml -f cluster.yaml    Plan from files alone
  berth plan -f cluster.yaml --context prod   Lay a file over a live cluster
  berth explain web                           Ask about a pool of the current context
  berth status -A -o html > fleet.html        Draw every namespace
  berth import -f capk.yaml > berth.yaml      Convert another provider's manifests

Exit status: 0 all is well, 1 something does not fit or would break, 2 bad input or usage.";

/// Previews and explains where Berth puts machines
#[derive(Parser)]
#[command(name = "berth", version, after_help = EXAMPLES)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show where every machine will go
    Plan(Reading<plan::Options>),
    /// Show why a pool goes where it does, or nowhere, host by host
    Explain(Reading<explain::Options>),
    /// Print the objects that will be created
    Render(Reading<render::Options>),
    /// Show what needs attention, and draw the zones, hosts and pools
    Status(Reading<status::Options>),
    /// Show how many more machines would start, or whether all would run again after a loss
    Capacity(Reading<capacity::Options>),
    /// Rehearse a rollout, a drain or a loss, and name the step that blocks
    WhatIf(Reading<what_if::Options>),
    /// Plan, or carry out, the waves in which hosts are emptied and patched
    Maintain(Reading<maintain::Options>),
    /// Propose, or carry out, the fewest migrations that even out the hosts or make room
    Rebalance(Reading<rebalance::Options>),
    /// List the VMs, disks and Secrets that have outlived their owner
    Orphans(Reading<orphans::Options>),
    /// Rewrite CAPK or Kubermatic manifests as Berth's
    Import(commands::import::Options),
    /// Show, or take, the steps that move a running CAPK cluster to Berth
    Adopt(adopt::Options),
    /// Show, or make, a tenant's account in an infrastructure cluster and the Secret that leads there
    Tenant(tenant::Options),
    /// Print a shell's completion script
    #[command(after_help = "Examples:\n  source <(berth completions bash)")]
    Completions {
        /// The shell to complete in
        shell: clap_complete::Shell,
    },
}

// The arguments of a command that reads files or a cluster.
#[derive(clap::Args)]
struct Reading<Options: clap::Args> {
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    selection: Selection,
}

impl<Options: clap::Args> Reading<Options> {
    async fn then(self, command: impl AsyncFnOnce(&World, &Options) -> Result<Answer>) -> Result<Answer> {
        command(&World::load(&self.selection).await?, &self.options).await
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let answer = match Arguments::parse().command {
        Command::Plan(reading) => plan::run(&reading.selection, &reading.options).await,
        Command::Explain(reading) => reading.then(explain::run).await,
        Command::Render(reading) => reading.then(async |world, options| render::run(world, options)).await,
        Command::Status(reading) => status::run(&reading.selection.tolerating_silence(), &reading.options).await,
        Command::Capacity(reading) => reading.then(capacity::run).await,
        Command::WhatIf(reading) => reading.then(what_if::run).await,
        Command::Maintain(reading) => maintain::run(&reading.selection.across_namespaces(), &reading.options).await,
        Command::Rebalance(reading) => {
            async {
                rebalance::run(&reading.selection, &World::load(&reading.selection).await?, &reading.options).await
            }
            .await
        }
        Command::Orphans(reading) => orphans::run(&reading.selection, &reading.options).await,
        Command::Import(options) => commands::import::run(&options),
        Command::Adopt(options) => adopt::run(&options).await,
        Command::Tenant(options) => tenant::run(&options).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "berth", &mut script);
            terminal::print(&String::from_utf8_lossy(&script)).map(|()| Answer::AllIsWell)
        }
    };
    match answer {
        Ok(Answer::AllIsWell) => ExitCode::SUCCESS,
        Ok(Answer::DoesNotFit) => ExitCode::from(1),
        Err(error) => {
            terminal::fail(&error);
            ExitCode::from(2)
        }
    }
}
