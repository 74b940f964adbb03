//! One module for each command.

pub(crate) mod adopt;
pub(crate) mod capacity;
mod doubts;
pub(crate) mod explain;
mod gauges;
mod growth;
mod host_choice;
pub(crate) mod import;
pub(crate) mod maintain;
mod management;
mod migration;
mod moves;
pub(crate) mod orphans;
mod page;
mod picture;
pub(crate) mod plan;
mod problems;
pub(crate) mod rebalance;
pub(crate) mod render;
mod rezoning;
pub(crate) mod status;
mod steps;
mod survive;
pub(crate) mod tenant;
mod waiting;
pub(crate) mod what_if;

/// How a command that had good input ends.
pub(crate) enum Answer {
    AllIsWell,
    DoesNotFit,
}

impl Answer {
    fn well_if(fits: bool) -> Self {
        if fits { Self::AllIsWell } else { Self::DoesNotFit }
    }
}
