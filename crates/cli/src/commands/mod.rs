//! One module for each command.

pub(crate) mod explain;
pub(crate) mod plan;
pub(crate) mod render;
pub(crate) mod status;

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
