//! Instances that fail before their guest runs. No bootstrap data has been used yet, so they are safe to try again.

use std::time::Duration;

use berth_api::{Record, keys};
use berth_model::{RunStrategy, Vm};
use serde::{Deserialize, Serialize};

const ATTEMPTS: u32 = 5;
/// It doubles with each failure.
const FIRST_PAUSE: Duration = Duration::from_secs(10);

/// Stored on the BerthMachine, since KubeVirt soon shows no more than `CrashLoopBackOff`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FailedStarts {
    /// The latest instance that was in trouble.
    instance: String,
    /// When that was seen to have ended, in Unix seconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    ended_at: Option<i64>,
    /// How many have ended.
    count: u32,
    /// The platform's latest words.
    #[serde(skip_serializing_if = "Option::is_none")]
    cause: Option<String>,
}

/// When to try again.
#[derive(Debug, PartialEq, Eq)]
pub enum Retry {
    /// Once this pause is over.
    After(Duration),
    /// Remove this instance, so that the platform makes another.
    Now(String),
}

impl Record for FailedStarts {
    const KEY: &'static str = keys::FAILED_STARTS;
}

impl FailedStarts {
    /// What should be stored, given what is.
    pub fn updated(stored: Option<&Self>, vm: &Vm, now: i64) -> Option<Self> {
        let Some(instance) = &vm.instance else { return stored.cloned() };
        if instance.has_run {
            return None;
        }
        // Under `Once`, only a person deletes an instance that has not been counted.
        let is_cancelled = instance.is_deleting && vm.run_strategy == RunStrategy::Once;
        let has_failed = instance.has_ended && !is_cancelled;
        if !has_failed && instance.fault.is_none() {
            return stored.cloned();
        }
        let mut record = stored.cloned().unwrap_or_default();
        if record.instance != instance.uid {
            (record.instance, record.ended_at) = (instance.uid.clone(), None);
        }
        if has_failed && record.ended_at.is_none() {
            (record.count, record.ended_at) = (record.count.saturating_add(1), Some(now));
        }
        record.cause = instance.fault.clone().or(record.cause);
        Some(record)
    }

    /// Whether no attempt is left.
    pub fn is_exhausted(&self) -> bool {
        self.count >= ATTEMPTS
    }

    /// Under the other run strategies, the platform tries again by itself or is not meant to.
    pub fn retry(&self, vm: &Vm, now: i64) -> Option<Retry> {
        let is_kept = vm.instance.as_ref().is_some_and(|held| held.uid == self.instance && !held.is_deleting);
        if !is_kept || vm.run_strategy != RunStrategy::Once || self.is_exhausted() {
            return None;
        }
        let waited = Duration::from_secs(now.saturating_sub(self.ended_at?).try_into().unwrap_or(0));
        let left = (FIRST_PAUSE * (1 << self.count.saturating_sub(1))).saturating_sub(waited);
        Some(if left.is_zero() { Retry::Now(self.instance.clone()) } else { Retry::After(left) })
    }

    /// The cause, and how often it has struck.
    pub fn describe(&self) -> String {
        let cause =
            self.cause.as_deref().unwrap_or("its launcher ended before the guest ran; see the instance's events");
        match self.count {
            0 => cause.into(),
            count => format!("{count} of {ATTEMPTS} attempts failed: {cause}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use berth_model::Instance;

    use super::*;

    fn vm(uid: &str, has_ended: bool, fault: Option<&str>) -> Vm {
        let instance = Instance { uid: uid.into(), has_ended, fault: fault.map(Into::into), ..Instance::default() };
        Vm { instance: Some(instance), run_strategy: RunStrategy::Once, ..Vm::default() }
    }

    fn after(history: &[Vm]) -> Option<FailedStarts> {
        history.iter().fold(None, |stored, vm| FailedStarts::updated(stored.as_ref(), vm, 100))
    }

    #[test]
    fn the_cause_outlasts_the_platforms_words_and_each_instance_counts_once() {
        let history = [vm("a", false, Some("no tap")), vm("a", true, None), vm("a", true, None), Vm::default()];
        assert_eq!(after(&history[..1]).unwrap().describe(), "no tap");
        assert_eq!(after(&history).unwrap().describe(), "1 of 5 attempts failed: no tap");
    }

    #[test]
    fn pauses_double_until_the_attempts_are_spent() {
        let history = ["a", "b", "c", "d", "e"].map(|uid| vm(uid, true, None));
        let retry = |count: usize, now| after(&history[..count]).unwrap().retry(&history[count - 1], now);
        let pauses = [10, 20, 40, 80].map(|seconds| Some(Retry::After(Duration::from_secs(seconds))));
        assert_eq!([1, 2, 3, 4].map(|count| retry(count, 100)), pauses);
        assert_eq!(retry(2, 120), Some(Retry::Now("b".into())));
        assert_eq!((retry(5, 9999), after(&history).unwrap().is_exhausted()), (None, true));
    }

    #[test]
    fn an_instance_that_has_run_is_never_retried_and_clears_the_record() {
        let mut ran = vm("b", true, Some("out of memory"));
        ran.instance.as_mut().unwrap().has_run = true;
        assert_eq!(after(&[vm("a", true, None), ran]), None);
    }

    #[test]
    fn an_instance_that_the_platform_retries_is_left_to_it() {
        let always = Vm { run_strategy: RunStrategy::Always, ..vm("a", true, None) };
        assert_eq!(after(std::slice::from_ref(&always)).unwrap().retry(&always, 9999), None);
    }
}
