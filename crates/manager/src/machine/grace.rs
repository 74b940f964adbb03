//! A new machine passes through several ordinary waits. Each would cost a write, so those that end soon are not told.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use berth_api::{ConditionType, Reason};
use berth_model::ObjectKey;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use parking_lot::Mutex;

use crate::report::is_trouble;

const GRACE: Duration = Duration::from_secs(4);
/// For the waits that need nothing from anyone, and that every machine of a burst would report.
const START_GRACE: Duration = Duration::from_secs(20);
/// Every machine passes through these, however well all goes.
const STAGES: [Reason; 3] = [Reason::WaitingForBootstrapData, Reason::WaitingForPlan, Reason::VMStarting];

/// What a pass would report of a machine.
pub(super) struct News<'a> {
    /// The conditions that it has now.
    pub told: &'a [Condition],
    /// The reason for Ready, or `None` to leave that as it is.
    pub reason: Option<Reason>,
    pub is_paused: bool,
    pub has_run: bool,
    pub age: Duration,
    /// How long it has had that reason.
    pub lasted: Duration,
}

impl News<'_> {
    /// How much longer the status stays as it is, if it does.
    pub(super) fn delay(&self) -> Option<Duration> {
        use Reason::{WaitingForAddress, WaitingForImage, WaitingForPlacement, WaitingForVolumes};
        match self.reason {
            Some(reason) if STAGES.contains(&reason) && (self.told.is_empty() || self.has_told_only_a_stage()) => {
                START_GRACE.checked_sub(self.lasted)
            }
            _ if !self.told.is_empty() => None,
            Some(reason) if reason == Reason::Ready || is_trouble(reason) => None,
            Some(WaitingForAddress | WaitingForPlacement | WaitingForImage | WaitingForVolumes) => {
                START_GRACE.checked_sub(self.age)
            }
            None if !self.is_paused => START_GRACE.checked_sub(self.age),
            _ => GRACE.checked_sub(self.age),
        }
    }

    fn has_told_only_a_stage(&self) -> bool {
        let has = |kind: ConditionType, reason: Reason| {
            self.told.iter().any(|told| told.type_ == kind.to_string() && told.reason == reason.to_string())
        };
        !self.has_run
            && has(ConditionType::Paused, Reason::NotPaused)
            && STAGES.into_iter().any(|stage| has(ConditionType::Ready, stage))
    }
}

/// Since when each BerthMachine has been in its stage. Losing this only delays a report.
#[derive(Default)]
pub(crate) struct Stages(Mutex<HashMap<ObjectKey, (Reason, Instant)>>);

impl Stages {
    /// Returns how long the machine has had this reason, if that is a stage.
    pub(super) fn note(&self, machine: &ObjectKey, reason: Reason) -> Duration {
        let mut all = self.0.lock();
        let known = all.remove(machine).filter(|(known, _)| *known == reason);
        let since = known.map_or_else(Instant::now, |(_, since)| since);
        if STAGES.contains(&reason) {
            all.insert(machine.clone(), (reason, since));
        }
        since.elapsed()
    }

    pub(super) fn forget(&self, machine: &ObjectKey) {
        self.0.lock().remove(machine);
    }
}

#[cfg(test)]
mod tests {
    use berth_api::BerthMachine;

    use super::*;
    use crate::report::Conditions;

    #[test]
    fn only_a_stage_that_lasts_is_told_and_trouble_at_once() {
        use Reason::*;
        for (case, told, reason, lasted, expected) in [
            ("a new stage of an old machine", None, VMStarting, 1, Some(19)),
            ("one that lasts", None, VMStarting, 21, None),
            ("the next after one that was told", Some(WaitingForBootstrapData), VMStarting, 1, Some(19)),
            ("the end of trouble", Some(InsufficientCapacity), VMStarting, 0, None),
            ("trouble", Some(VMStarting), VMUnschedulable, 0, None),
            ("it runs", None, Ready, 0, None),
        ] {
            let mut conditions = Conditions::new(&BerthMachine::default(), Vec::new());
            if let Some(told) = told {
                conditions.set(ConditionType::Ready, Some(told.because("")));
                conditions.set_paused(false);
            }
            let news = News {
                told: &conditions.list(),
                reason: Some(reason),
                is_paused: false,
                has_run: false,
                age: Duration::from_secs(60),
                lasted: Duration::from_secs(lasted),
            };
            assert_eq!(news.delay().map(|delay| delay.as_secs()), expected, "{case}");
        }
    }
}
