//! The flags of `--auto-rebalance`.

use std::time::Duration;

use berth_fleet::AutoRebalance;
use clap::{ArgAction, value_parser};

use super::values::duration;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Rebalancing")]
pub(crate) struct RebalancingOptions {
    /// Live-migrate VMs unasked, to make room for machines that wait, and to even out pools and hosts
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_value = "false",
        default_missing_value = "true", action = ArgAction::Set)]
    auto_rebalance: bool,
    /// How many such migrations may run at once on one set of hosts
    #[arg(long, value_name = "COUNT", default_value = "2", value_parser = value_parser!(u16).range(1..))]
    rebalance_max_moves: u16,
    /// How long a VM is left alone after such a migration, or an attempt
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = duration)]
    rebalance_cooldown: Duration,
    /// By how many percentage points two hosts' load must differ before a VM moves between them
    #[arg(long, value_name = "POINTS", default_value = "20", value_parser = value_parser!(u32).range(1..=100))]
    rebalance_min_gain: u32,
}

impl RebalancingOptions {
    /// `None` while it is off.
    pub(crate) fn settings(&self) -> Option<AutoRebalance> {
        self.auto_rebalance.then_some(AutoRebalance {
            most_at_once: self.rebalance_max_moves.into(),
            cooldown: self.rebalance_cooldown,
            least_gain: self.rebalance_min_gain,
        })
    }
}
