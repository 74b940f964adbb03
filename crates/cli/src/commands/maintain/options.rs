//! The flags of `berth maintain`.

use std::path::PathBuf;

use berth_fleet::MaxUnavailable;

use crate::{terminal::Format, world::site_and_path};

const EXAMPLES: &str = "\
Examples:
  berth maintain
  berth maintain topology.kubernetes.io/zone=east --by example.com/rack
  berth maintain --apply --run './patch.sh \"$BERTH_HOST\"'
  berth maintain --apply -o json
  berth maintain --abort";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Options {
    /// The hosts to patch, by name or by label [default: all that run VMs]
    #[arg(value_name = "HOST|KEY=VALUE")]
    pub(super) hosts: Vec<String>,
    /// How many of a zone's hosts one wave may have [default: 25%, and at least one]
    #[arg(long, value_name = "N|PERCENT")]
    pub(super) max_unavailable: Option<MaxUnavailable>,
    /// Keep the hosts that share a value of this label in one wave
    #[arg(long, value_name = "KEY")]
    pub(super) by: Option<String>,
    /// Take the waves, or go on with them. Without --run, stop once a wave is empty
    #[arg(long, conflicts_with_all = ["files", "sites"])]
    pub(super) apply: bool,
    /// A shell command that patches the empty host $BERTH_HOST of site $BERTH_SITE, and ends once that has rebooted
    #[arg(long, value_name = "COMMAND", requires = "apply", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub(super) run: Option<String>,
    /// Forget the job that is under way, and lift its cordons and taints
    #[arg(long, conflicts_with_all = ["files", "sites", "apply", "hosts"])]
    pub(super) abort: bool,
    /// How long to wait for a host to be empty, for one to be ready, and for the pools to be whole
    #[arg(long, value_name = "DURATION", default_value = "30m")]
    pub(super) timeout: kube::core::Duration,
    /// Go on although this pool is unhealthy. Its budget and quorum still hold. Repeatable
    #[arg(long, value_name = "NAMESPACE/CLUSTER/POOL", requires = "apply")]
    pub(super) despite: Vec<String>,
    /// Drain the hosts of the site with this Secret as the user of this kubeconfig, not as a tenant. Repeatable
    #[arg(long = "site-kubeconfig", value_name = "SECRET=FILE", value_parser = site_and_path)]
    pub(super) site_kubeconfigs: Vec<(String, PathBuf)>,
    /// How to print the waves
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    pub(super) output: Medium,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum Medium {
    Table,
    Json,
    Yaml,
    /// A page that steps through the waves
    Html,
}

impl Medium {
    /// `None` for the page.
    pub(super) fn format(self) -> Option<Format> {
        match self {
            Self::Table => Some(Format::Table),
            Self::Json => Some(Format::Json),
            Self::Yaml => Some(Format::Yaml),
            Self::Html => None,
        }
    }
}
