//! What a backend tells its caller: changes, outages and failures.

use std::sync::Arc;

use berth_model::ObjectKey;
use berth_runtime::RequestError;

/// Why a backend has no snapshot.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Unavailable {
    /// It is still listing for the first time.
    Syncing,
    /// The server is down, refuses Berth, or lacks a kind.
    Failing(String),
}

/// Something in the infrastructure cluster that Berth cares about has changed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Change {
    /// The VM of this BerthMachine, or something in its way.
    Machine(ObjectKey),
    /// The Service of this Cluster, or something in its way.
    Service(ObjectKey),
    /// Room, volumes or sizes.
    Capacity,
    /// Hosts, zones, networks or the platform's settings.
    Topology,
    /// What these credentials may read, whether there is a snapshot at all, or the site's identity.
    Access,
}

/// Told of each [`Change`].
pub type Listener = Arc<dyn Fn(Change) + Send + Sync>;

/// A failed operation.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An object that is not Berth's has a name that Berth wants.
    #[error("{object} exists and belongs to {owner}; remove it, or choose another name")]
    NameTaken {
        /// Its kind and name.
        object: String,
        /// Whose it is.
        owner: String,
    },
    /// An earlier object of Berth's own must go first.
    #[error("waiting for {0} to go")]
    Leftover(String),
    /// The backend's [`Abilities`] do not include it.
    #[error("this backend cannot {0}")]
    Unable(&'static str),
    /// The server did not do as asked.
    #[error(transparent)]
    Request(#[from] RequestError),
}
