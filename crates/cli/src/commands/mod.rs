//! One module for each command.

pub(crate) mod adopt;
pub(crate) mod capacity;
mod doubts;
pub(crate) mod explain;
pub(crate) mod import;
mod management;
mod migration;
pub(crate) mod orphans;
pub(crate) mod plan;
pub(crate) mod rebalance;
pub(crate) mod render;
pub(crate) mod status;
mod survive;
pub(crate) mod tenant;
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
