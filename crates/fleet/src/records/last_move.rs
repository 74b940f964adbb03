//! The last migration that the manager has asked for by itself, so that it neither hurries the next nor undoes this one.

use berth_api::{BerthMachine, Record, keys};
use serde::{Deserialize, Serialize};

/// Stored on the BerthMachine together with the request, whether or not that succeeds.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LastMove {
    /// The host that the VM was to leave.
    pub from: String,
    /// The host that it was to go to.
    pub to: String,
    /// The host that an earlier such move took it from, to `from`. That still counts if this one fails.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub before: Option<String>,
    /// When, in Unix seconds.
    pub at: i64,
}

impl Record for LastMove {
    const KEY: &'static str = keys::LAST_MOVE;
}

impl LastMove {
    /// For a move of the machine that is asked for `at` this time.
    pub fn new(machine: &BerthMachine, from: &str, to: &str, at: i64) -> Self {
        Self { from: from.into(), to: to.into(), before: Self::origin(machine, from), at }
    }

    /// The host from which the manager has brought the machine's VM to `host`.
    pub(crate) fn origin(machine: &BerthMachine, host: &str) -> Option<String> {
        let last = Self::of(machine)?;
        if last.to == host { Some(last.from) } else { last.before.filter(|_| last.from == host) }
    }
}
