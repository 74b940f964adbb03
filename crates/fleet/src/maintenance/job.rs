//! What a person asks of maintenance.

use std::{collections::BTreeSet, fmt, str::FromStr};

use berth_placement::{Host, HostId};

/// KubeVirt puts this label on each Node that has its agent, and sets it to `true` while that is ready.
pub const RUNS_VMS: &str = "kubevirt.io/schedulable";

/// Whether a Node is a host for VMs at all.
pub fn runs_vms(host: &Host) -> bool {
    host.labels.contains_key(RUNS_VMS)
}

/// The hosts to patch, and how many at once.
#[derive(Debug, Clone, Default)]
pub struct Job {
    /// Those that have yet to be patched.
    pub hosts: BTreeSet<HostId>,
    /// Of each zone.
    pub max_unavailable: MaxUnavailable,
    /// Hosts that share a value of this label go together.
    pub by: Option<String>,
    /// The hosts of each wave of an earlier plan, which is kept unless another is shorter.
    pub announced: Vec<Vec<HostId>>,
}

/// How many of a zone's hosts may be out of service at once.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MaxUnavailable {
    /// This many.
    Hosts(u32),
    /// This share, rounded down, and at least one.
    Percent(u32),
}

impl MaxUnavailable {
    pub(super) fn of(self, hosts: usize) -> usize {
        match self {
            Self::Hosts(count) => count as usize,
            Self::Percent(percent) => (hosts * percent as usize / 100).max(1),
        }
    }
}

impl Default for MaxUnavailable {
    fn default() -> Self {
        Self::Percent(25)
    }
}

impl FromStr for MaxUnavailable {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let limit = match text.strip_suffix('%') {
            Some(percent) => percent.parse().ok().filter(|percent| (1..=100).contains(percent)).map(Self::Percent),
            None => text.parse().ok().filter(|count| *count > 0).map(Self::Hosts),
        };
        limit.ok_or("write a number of hosts from 1, or a percentage from 1% to 100%")
    }
}

impl fmt::Display for MaxUnavailable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Hosts(count) => write!(f, "{count}"),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}
