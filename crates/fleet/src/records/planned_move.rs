//! Where `berth maintain` has planned a VM to go, so that all of a wave's machines find room. It moves nothing by itself:
//! the manager follows it in a drain of that host, and only if the target passes the checks of any other.

use berth_api::{Record, keys};
use serde::{Deserialize, Serialize};

use super::evacuation::RoomOn;

/// Stored on the BerthMachine for the length of one wave.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlannedMove {
    /// The host that the VM is to leave.
    pub host: String,
    /// Where it or its successor is to go. With none, it is to be stopped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target: Option<RoomOn>,
}

impl Record for PlannedMove {
    const KEY: &'static str = keys::PLANNED_MOVE;
}
