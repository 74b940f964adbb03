//! Evictions that may be no drain. A descheduler, a KubeVirt update and a drain that was called off all leave the same
//! mark on a VM. Berth cancels a doubtful one, and a real drain then repeats it within seconds.

use berth_api::{BerthMachine, Record, keys};
use berth_model::Vm;
use serde::{Deserialize, Serialize};

/// Where hosts cannot be read, a mark is believed once it has come back this often.
const RETURNS: u32 = 2;

/// Stored on the BerthMachine, where the hosts cannot be read or the mark cannot be cancelled.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Dismissals {
    /// The run of the VM that was evicted.
    instance: String,
    /// The host that it was evicted from.
    host: String,
    /// How many marks have been cancelled in a row.
    count: u32,
    /// When the last was seen, in Unix seconds.
    at: i64,
    /// What is known of the mark that stands.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Verdict>,
}

/// What is known of a mark that stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    /// It keeps coming back, so the host is being drained.
    Insistent,
    /// It may be old, so a cordon does not make it a drain.
    Uncancellable,
}

impl Record for Dismissals {
    const KEY: &'static str = keys::DISMISSALS;
}

impl Dismissals {
    /// A mark that comes later than this after the last starts a new count. Cluster API's drain repeats its own every 20.
    const MEMORY_SECONDS: i64 = 45;

    /// The record of this run of the VM on its present host.
    pub fn current(machine: &BerthMachine, vm: &Vm) -> Option<Self> {
        let stored = Self::of(machine)?;
        let fresh = Self::new(vm, stored.at);
        ((&stored.instance, &stored.host) == (&fresh.instance, &fresh.host)).then_some(stored)
    }

    /// An empty record.
    pub fn new(vm: &Vm, now: i64) -> Self {
        let instance = vm.mobility.as_ref().map(|mobility| mobility.instance.clone()).unwrap_or_default();
        Self { instance, host: vm.host.clone().unwrap_or_default(), count: 0, at: now, verdict: None }
    }

    /// How much longer it counts, in seconds.
    pub fn left(&self, now: i64) -> Option<u64> {
        u64::try_from(self.at.saturating_add(Self::MEMORY_SECONDS).saturating_sub(now)).ok().filter(|left| *left > 0)
    }

    /// The record once one more mark has been seen.
    pub fn with_another(self, now: i64) -> Self {
        let earlier = if self.left(now).is_some() && self.verdict.is_none() { self.count } else { 0 };
        Self { count: earlier + 1, at: now, verdict: (earlier >= RETURNS).then_some(Verdict::Insistent), ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_mark_that_keeps_coming_back_is_believed() {
        let verdict =
            |times: &[i64]| times.iter().fold(Dismissals::default(), |record, now| record.with_another(*now)).verdict;
        assert_eq!(verdict(&[100, 105]), None);
        assert_eq!(verdict(&[100, 105, 110]), Some(Verdict::Insistent));
        assert_eq!(verdict(&[100, 220, 340, 460]), None, "a descheduler's rounds");
        assert_eq!(verdict(&[100, 105, 300, 305]), None, "a drain that was called off");
    }
}
