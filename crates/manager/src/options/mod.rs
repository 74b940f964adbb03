//! The command line.

mod addresses;
mod election;
mod logging;
mod rebalancing;
mod refused;
#[cfg(test)]
mod tests;
mod values;

use std::{ffi::OsString, path::PathBuf, time::Duration};

use berth_api::{keys, names};
use berth_model::has_label;
use berth_runtime::{config_of, default_config};
use clap::{CommandFactory, Parser, error::ErrorKind};
use kube::{
    Config, Resource,
    config::{KubeConfigOptions, Kubeconfig},
};

pub(crate) use self::{addresses::Addresses, logging::Logging};
use self::{
    election::ElectionOptions,
    rebalancing::RebalancingOptions,
    values::{duration, period},
};

/// Berth's controller manager: a Cluster API infrastructure provider that places VMs.
// The Cluster API Operator adds its flags after the Deployment's own, so the last of a name counts.
#[derive(Debug, Parser)]
#[command(version, args_override_self = true)]
pub(crate) struct Options {
    /// The management cluster [default: $KUBECONFIG, ~/.kube/config, or the Pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Reconcile only this namespace [default: all]
    #[arg(long)]
    namespace: Option<String>,
    /// Reconcile only objects labelled cluster.x-k8s.io/watch-filter=VALUE
    #[arg(long, value_name = "VALUE")]
    watch_filter: Option<String>,
    /// NodeAutoPlacement=false leaves the zone of a pool with no failureDomain to the scheduler [default: true]
    #[arg(long, value_name = "GATE=BOOL", value_delimiter = ',', value_parser = node_auto_placement)]
    feature_gates: Vec<bool>,
    /// How long a host drain waits for a guest's Pods and volumes before it overrides their budgets; 0s for no limit
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = duration)]
    pub guest_drain_timeout: Duration,
    /// How long a running guest may go without a Node before its Machine's remediation is asked for; 0s for no limit
    #[arg(long, value_name = "DURATION", default_value = "20m", value_parser = duration)]
    pub node_startup_timeout: Duration,
    /// How long a control-plane guest's API server may take to answer the kubelet's probe
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = duration)]
    pub probe_timeout: Duration,
    /// How long a host must be down before a deleted Machine goes without waiting for its VM
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = duration)]
    pub dead_host_timeout: Duration,
    /// How long a migration may look for a usable host before it is cancelled
    #[arg(long, value_name = "DURATION", default_value = "3m", value_parser = duration)]
    pub migration_timeout: Duration,
    /// How long a zone must be dead to stop being a failure domain, and up again to get new machines
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = duration)]
    pub zone_damping: Duration,
    /// How long a pool that no zone takes waits before it tries again those that have refused it
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = duration)]
    pub zone_retry_interval: Duration,
    /// How long DRS may take to choose the zones of a cluster's first pools before Berth does
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = duration)]
    pub drs_timeout: Duration,
    /// Reconcile every object this often, beside whenever it changes [default: never]
    #[arg(long, value_name = "DURATION", value_parser = period)]
    pub sync_period: Option<Duration>,

    #[command(flatten)]
    pub rebalancing: RebalancingOptions,
    #[command(flatten)]
    pub election: ElectionOptions,
    #[command(flatten)]
    pub addresses: Addresses,
    #[command(flatten)]
    pub logging: Logging,
}

fn node_auto_placement(gate: &str) -> Result<bool, String> {
    match gate.trim().split_once('=') {
        Some(("NodeAutoPlacement", value)) => value.parse().map_err(|_| format!("{value} is neither true nor false")),
        _ => Err("the only gate is NodeAutoPlacement=true|false".into()),
    }
}

impl Options {
    /// The first argument is the program's name.
    pub(crate) fn read(arguments: &[OsString]) -> Result<Self, clap::Error> {
        let refusal = |message: String| Self::command().error(ErrorKind::ValueValidation, message);
        refused::check(arguments).map_err(refusal)?;
        let options = Self::try_parse_from(arguments)?;
        options.election.check().map_err(refusal)?;
        Ok(options)
    }

    pub(crate) fn chooses_zones(&self) -> bool {
        self.feature_gates.last().copied().unwrap_or(true)
    }

    /// clusterctl passes an empty value to mean all.
    pub(crate) fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref().filter(|namespace| !namespace.is_empty())
    }

    fn watch_filter(&self) -> Option<&str> {
        self.watch_filter.as_deref().filter(|value| !value.is_empty())
    }

    pub(crate) fn selects(&self, object: &impl Resource) -> bool {
        self.watch_filter().is_none_or(|value| has_label(object, keys::capi::WATCH_FILTER, value))
    }

    /// Managers of different shares must not wait for each other.
    pub(crate) fn usual_lease(&self) -> String {
        match [self.namespace(), self.watch_filter()].map(Option::unwrap_or_default) {
            ["", ""] => "berth-manager".into(),
            share => format!("berth-manager-{}", names::hash(&share.join("/"), 16)),
        }
    }

    pub(crate) async fn client_config(&self) -> anyhow::Result<Config> {
        Ok(match &self.kubeconfig {
            Some(path) => config_of(Kubeconfig::read_from(path)?, &KubeConfigOptions::default()).await?,
            None => default_config().await?,
        })
    }
}
