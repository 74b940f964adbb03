//! What the planner's worker does when it is woken. No I/O happens here.

use std::{collections::BTreeSet, time::Duration};

use berth_model::ObjectKey;

use crate::shared::agenda::{Due, Urgency};

/// How long to wait for other Clusters' links, since their machines may hold room in this region.
const PATIENCE: Duration = Duration::from_secs(15);

pub(super) struct Observed {
    pub has_sites: bool,
    /// Its sites changed while the worker waited for its turn.
    pub was_regrouped: bool,
    pub due: Due,
    /// Whether a whole plan of these very sites is remembered.
    pub has_kept_plan: bool,
    /// For how long some Cluster that may belong to the region has not been known.
    pub incomplete_for: Option<Duration>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Step {
    Rest,
    /// Drop what is remembered of a region that no longer exists.
    Forget,
    AwaitLinks,
    /// Ask for a whole plan in place of a partial one.
    Escalate(BTreeSet<ObjectKey>, Urgency),
    PlanPart(BTreeSet<ObjectKey>, Urgency),
    PlanWhole,
}

pub(super) fn decide(seen: Observed) -> Step {
    match seen.due {
        _ if seen.was_regrouped => Step::AwaitLinks,
        _ if !seen.has_sites => Step::Forget,
        Due::Nothing => Step::Rest,
        Due::Part(clusters, urgency) if seen.has_kept_plan => Step::PlanPart(clusters, urgency),
        Due::Part(clusters, urgency) => Step::Escalate(clusters, urgency),
        Due::Whole if seen.incomplete_for.is_some_and(|time| time < PATIENCE) => Step::AwaitLinks,
        Due::Whole => Step::PlanWhole,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_situation_has_one_step() {
        let oak = || BTreeSet::from([ObjectKey::new("red", "oak")]);
        let usual =
            |due| Observed { has_sites: true, was_regrouped: false, due, has_kept_plan: true, incomplete_for: None };
        let part = || usual(Due::Part(oak(), Urgency::Start));
        let incomplete = |seconds| Observed { incomplete_for: Some(Duration::from_secs(seconds)), ..usual(Due::Whole) };
        for (case, seen, expected) in [
            ("woken early", usual(Due::Nothing), Step::Rest),
            ("its turn has come", usual(Due::Whole), Step::PlanWhole),
            ("a machine cannot wait", part(), Step::PlanPart(oak(), Urgency::Start)),
            ("and nothing is kept", Observed { has_kept_plan: false, ..part() }, Step::Escalate(oak(), Urgency::Start)),
            ("an unknown Cluster may hold room", incomplete(1), Step::AwaitLinks),
            ("but not for ever", incomplete(15), Step::PlanWhole),
            ("it holds the wrong sites' turns", Observed { was_regrouped: true, ..part() }, Step::AwaitLinks),
            ("its last Cluster has gone", Observed { has_sites: false, ..usual(Due::Whole) }, Step::Forget),
        ] {
            assert_eq!(decide(seen), expected, "{case}");
        }
    }
}
