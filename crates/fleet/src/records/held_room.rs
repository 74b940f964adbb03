//! Room that `berth rebalance --make-room` is clearing for one machine. It counts as the machine's while the migrations
//! run, so that no other is planned into it.

use std::time::Duration;

use berth_api::{Record, SiteName, keys};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

/// A hold that claims to last longer than this is ignored.
const LONGEST: SignedDuration = SignedDuration::from_hours(2);

/// Stored on the BerthMachine until it gets a place.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeldRoom {
    /// The Node's name.
    pub host: String,
    /// Its site.
    #[serde(default, skip_serializing_if = "SiteName::is_default")]
    pub site: SiteName,
    /// When it lapses, in Unix seconds.
    pub until: i64,
}

impl Record for HeldRoom {
    const KEY: &'static str = keys::HELD_ROOM;
}

impl HeldRoom {
    /// For room on `host` that will take up to `time` to clear.
    pub fn new(site: &SiteName, host: &str, now: Timestamp, time: Duration) -> Self {
        let seconds = time.as_secs().min(LONGEST.as_secs() as u64 / 2) as i64;
        Self { host: host.into(), site: site.clone(), until: now.as_second() + seconds + 120 }
    }

    /// When it lapses, if it still counts.
    pub(crate) fn end(&self, now: Timestamp) -> Option<Timestamp> {
        Timestamp::from_second(self.until).ok().filter(|until| now < *until && now.duration_until(*until) <= LONGEST)
    }
}
