//! Runs the lab. The Makefile's targets call it.

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use berth_lab::{Attached, Isolation, Lab, Settings, bench, demo, manifests};
use clap::{Parser, ValueEnum};
use tokio::signal::unix::{SignalKind, signal};

/// A local Kubernetes with simulated hosts, running Cluster API and Berth.
#[derive(Parser)]
enum Command {
    /// Run in the foreground until SIGINT or SIGTERM
    Up {
        /// The folder for the kubeconfig, the audit log and the logs
        dir: PathBuf,
        /// A file of Nodes, with their status. Its other objects are applied too
        #[arg(long)]
        hosts: Option<PathBuf>,
        /// What KubeVirt's VMs run
        #[arg(long, value_enum, default_value = "simulated")]
        guests: Guests,
    },
    /// Run a command with LAB_DIR set, and end with its status
    Run {
        /// The lab's folder
        dir: PathBuf,
        /// Start with the demo's hosts, not with none
        #[arg(long)]
        demo_hosts: bool,
        /// The command and its arguments
        #[arg(last = true, required = true)]
        command: Vec<String>,
    },
    /// Install the providers and KubeVirt's stand-in into a new kind cluster, and run a command as `run` does
    Attach {
        /// The lab's folder
        dir: PathBuf,
        /// That cluster, whose API server must be in this network namespace
        kubeconfig: PathBuf,
        /// The command and its arguments
        #[arg(last = true, required = true)]
        command: Vec<String>,
    },
    /// Measure the manager, and end
    Bench {
        /// The labs' folder
        dir: PathBuf,
        /// Only the runs that have this in their name
        #[arg(default_value = "")]
        only: String,
    },
    /// Create a cluster, upgrade one of its pools, and end
    Demo {
        /// The lab's folder
        dir: PathBuf,
    },
}

#[derive(Clone, Copy, ValueEnum)]
enum Guests {
    /// Nothing: the lab registers a Node for each
    Simulated,
    /// A system container that boots from the VM's user data; needs root
    Real,
}

fn main() -> Result<ExitCode> {
    let command = Command::parse();
    let mut settings = Settings::from_environment()?;
    if let Command::Up { guests: Guests::Real, .. } = command {
        settings.isolation = Some(Arc::new(Isolation::enter()?));
    }
    tokio::runtime::Runtime::new()?.block_on(run_until_interrupted(command, settings))
}

async fn run_until_interrupted(command: Command, settings: Settings) -> Result<ExitCode> {
    let is_open_ended = matches!(command, Command::Up { .. });
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hang_up = signal(SignalKind::hangup())?;
    // Whichever comes first drops the lab, and that ends its processes.
    tokio::select! {
        biased;
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
        _ = hang_up.recv() => {}
        () = parent_gone() => {}
        result = run(command, settings) => return result,
    }
    Ok(if is_open_ended { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn parent_gone() {
    let parent = std::os::unix::process::parent_id();
    while std::os::unix::process::parent_id() == parent {
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

/// The guests' addresses exist only in the lab's network namespace.
fn how_to_reach_guests(settings: &Settings, dir: &Path) -> String {
    let tools = settings.cache.join("bin");
    let dir = dir.display();
    let lab = std::process::id();
    let tools = tools.display();
    let version = env!("CARGO_PKG_VERSION");
    format!(
        "Guests are real. To make a cluster, get its kubeconfig and use it:
    export PATH={tools}:$PATH CLUSTERCTL_DISABLE_VERSIONCHECK=true BERTH_NODE_IMAGE=lab.example.com/node
    clusterctl generate cluster oak --config {dir}/clusterctl/config.yaml --infrastructure berth:v{version} \\
      --kubernetes-version v1.34.3 --worker-machine-count 1 | kubectl apply --filename -
    clusterctl get kubeconfig oak >oak.kubeconfig
    nsenter --net=/proc/{lab}/ns/net kubectl --kubeconfig oak.kubeconfig get nodes"
    )
}

async fn run_beside(lab: &Path, command: &[String]) -> Result<ExitCode> {
    let mut child = tokio::process::Command::new(&command[0]);
    child.args(&command[1..]).env("LAB_DIR", lab.canonicalize()?).kill_on_drop(true);
    let has_passed = child.status().await.context("cannot run the command")?.success();
    Ok(if has_passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn run(command: Command, settings: Settings) -> Result<ExitCode> {
    let progress = |stage: &str| eprintln!("==> {stage}");
    match command {
        Command::Up { dir, hosts, .. } => {
            let objects = hosts.as_deref().map_or_else(demo::hosts, manifests::read)?;
            let mut lab = Lab::start(&settings, &dir, &objects, progress).await?;
            progress(&format!("Ready: export KUBECONFIG={}", lab.kubeconfig().display()));
            if settings.isolation.is_some() {
                progress(&how_to_reach_guests(&settings, &dir.canonicalize()?));
            }
            Err(lab.failure().await)
        }
        Command::Run { dir, demo_hosts, command } => {
            let hosts = if demo_hosts { demo::hosts()? } else { Vec::new() };
            let mut lab = Lab::start(&Settings { elects_leader: false, ..settings }, &dir, &hosts, progress).await?;
            let status = tokio::select! {
                status = run_beside(&dir, &command) => status?,
                error = lab.failure() => return Err(error),
            };
            let refused = lab.refused_requests()?;
            anyhow::ensure!(refused.is_empty(), "the manager's roles lack a right: {refused:?}");
            Ok(status)
        }
        Command::Attach { dir, kubeconfig, command } => {
            let mut attached = Attached::start(&settings, &dir, &kubeconfig, progress).await?;
            tokio::select! {
                status = run_beside(&dir, &command) => status,
                error = attached.failure() => Err(error),
            }
        }
        Command::Bench { dir, only } => bench::run(&settings, &dir, &only).await.map(|()| ExitCode::SUCCESS),
        Command::Demo { dir } => demo::run(&settings, &dir).await.map(|()| ExitCode::SUCCESS),
    }
}
