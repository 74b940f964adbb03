//! Room that is spoken for.

use crate::{ids::HostId, resources::Resources, volume::Disk};

/// Room on one host that a machine will take, and that [`Host::used`](crate::Host::used) does not include.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Reservation {
    /// The machine's id. It is empty for one that does not exist yet.
    pub machine: String,
    /// Why the machine needs it.
    pub purpose: Purpose,
    /// Where.
    pub host: HostId,
    /// Its launcher's requests.
    pub request: Resources,
    /// Its disks, of which the unbound may take free volumes.
    pub disks: Vec<Disk>,
    /// No other host would do, so machines that follow must be led away from this one.
    pub steered: bool,
}

/// What room is reserved for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Purpose {
    /// A new machine, such as a rollout's surge.
    #[default]
    Start,
    /// A VM that runs there, and whose Pod cannot be seen.
    Run,
    /// A VM that is to migrate there.
    Migration,
    /// A VM that is off or about to be, and is to start there.
    Restart,
    /// The machine that will replace one which must leave its host.
    Successor,
    /// A machine that waits while other VMs migrate away.
    Clearing,
}
