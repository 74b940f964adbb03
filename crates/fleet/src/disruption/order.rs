//! What the planner tells the manager about a machine that may have to leave its host.

use berth_api::Finding;

use crate::records::evacuation::Evacuation;

/// What to do about a machine whose host is drained.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Order {
    /// Store this.
    Begin(Evacuation),
    /// What is stored still holds.
    Confirm(Evacuation),
    /// It goes on as this, with the time at which it began.
    Amend(Evacuation),
    /// Remove what is stored: its reason has gone, or it is no longer safe.
    Cancel,
    /// Nothing yet, for this reason.
    Wait(Finding),
    /// Cancel its eviction, which is not known to be a drain.
    Dismiss,
}
