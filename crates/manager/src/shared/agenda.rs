//! What a region's planner has been asked for. New machines and scale-downs cannot wait for the pace of whole plans, so
//! in between they are planned around what the last one has settled.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use berth_model::ObjectKey;

use super::pace::Pace;

/// The rest after a partial plan is this many times as long as that took.
const REST_RATIO: u32 = 40;
const LONGEST_REST: Duration = Duration::from_millis(400);

/// How soon a change must be planned.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Urgency {
    /// It can wait for the next whole plan.
    Routine,
    /// A machine may be able to start.
    Start,
    /// Cluster API is about to choose which machines go.
    Race,
}

/// What the planner is to do now.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Due {
    Nothing,
    /// Plan these Clusters, which are all that have changed.
    Part(BTreeSet<ObjectKey>, Urgency),
    Whole,
}

#[derive(Default)]
pub(crate) struct Agenda {
    pace: Pace,
    /// The Clusters that have changed since they were last planned.
    changed: BTreeSet<ObjectKey>,
    whole_at: Option<Instant>,
    part_at: Option<(Instant, Urgency)>,
    rests_until: Option<Instant>,
    /// The last run has not ended well, so the queue will retry it.
    is_unfinished: bool,
}

impl Agenda {
    pub(crate) fn note_change(&mut self, cluster: &ObjectKey) {
        self.changed.insert(cluster.clone());
    }

    /// Asks for a whole plan by `time`, whatever the pace.
    pub(crate) fn insist(&mut self, time: Instant) {
        self.whole_at = Some(self.whole_at.map_or(time, |earlier| earlier.min(time)));
    }

    /// Asks for a plan after `delay`. If the pace allows no whole one by then, what is urgent gets a partial one.
    pub(crate) fn ask(&mut self, urgency: Urgency, delay: Duration, now: Instant) {
        let rest = self.pace.ask(false, now);
        self.insist(now + delay.max(rest));
        let time = match urgency {
            Urgency::Routine => return,
            Urgency::Start => self.rests_until.unwrap_or(now).max(now + delay),
            Urgency::Race => now + delay,
        };
        self.part_at =
            Some(self.part_at.map_or((time, urgency), |(earlier, other)| (earlier.min(time), other.max(urgency))));
    }

    /// A partial plan would not do for what was asked with `urgency`.
    pub(crate) fn escalate(&mut self, clusters: BTreeSet<ObjectKey>, urgency: Urgency, now: Instant) {
        self.changed.extend(clusters);
        let rest = self.pace.ask(true, now);
        self.insist(if urgency == Urgency::Race { now } else { now + rest });
    }

    /// When something is next due.
    pub(crate) fn next(&self) -> Option<Instant> {
        self.whole_at.into_iter().chain(self.part_at.map(|(time, _)| time)).min()
    }

    /// Takes what is due off the agenda. A retry is a whole plan, unless one is coming anyway.
    pub(crate) fn take(&mut self, now: Instant) -> Due {
        let is_retry = std::mem::replace(&mut self.is_unfinished, true);
        if self.whole_at.map_or(is_retry, |time| time <= now) {
            self.whole_at = None;
            self.part_at = None;
            self.changed.clear();
            return Due::Whole;
        }
        match self.part_at.take_if(|(time, _)| *time <= now) {
            Some((_, urgency)) => Due::Part(std::mem::take(&mut self.changed), urgency),
            None => Due::Nothing,
        }
    }

    pub(crate) fn finish(&mut self) {
        self.is_unfinished = false;
    }

    pub(crate) fn start_whole(&mut self, now: Instant) {
        self.pace.start_run(now);
    }

    pub(crate) fn end_whole(&mut self, effort: Duration, machines: usize) {
        self.pace.end_run(effort, machines);
    }

    pub(crate) fn end_part(&mut self, effort: Duration, now: Instant) {
        self.rests_until = Some(now + (effort * REST_RATIO).min(LONGEST_REST));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DELAY: Duration = Duration::from_millis(20);

    fn oak() -> BTreeSet<ObjectKey> {
        [ObjectKey::new("red", "oak")].into()
    }

    /// A change of `oak` has just been asked for, after `runs` whole plans of a large fleet.
    fn asked(runs: usize, urgency: Urgency, now: Instant) -> Agenda {
        let mut agenda = Agenda::default();
        agenda.end_whole(Duration::from_secs(1), 10_000);
        (0..runs).for_each(|_| agenda.start_whole(now));
        oak().iter().for_each(|cluster| agenda.note_change(cluster));
        agenda.ask(urgency, DELAY, now);
        agenda
    }

    #[test]
    fn only_what_is_urgent_is_planned_during_a_rest() {
        let now = Instant::now();
        for (case, runs, urgency, expected) in [
            ("after a quiet spell", 0, Urgency::Routine, Due::Whole),
            ("a whole plan serves a start too", 0, Urgency::Start, Due::Whole),
            ("a routine change waits", 2, Urgency::Routine, Due::Nothing),
            ("a start does not", 2, Urgency::Start, Due::Part(oak(), Urgency::Start)),
            ("nor does a scale-down", 2, Urgency::Race, Due::Part(oak(), Urgency::Race)),
        ] {
            assert_eq!(asked(runs, urgency, now).take(now + DELAY), expected, "{case}");
        }
    }

    #[test]
    fn a_partial_plan_is_followed_by_a_whole_one_when_the_rest_is_over() {
        let now = Instant::now();
        let mut agenda = asked(2, Urgency::Start, now);
        agenda.take(now + DELAY);
        let next = agenda.next().unwrap();
        assert_eq!(next - now, Duration::from_secs(11));
        assert_eq!(agenda.take(next), Due::Whole);
    }

    #[test]
    fn a_run_that_has_failed_is_repeated_and_no_other() {
        let now = Instant::now();
        let mut agenda = asked(0, Urgency::Routine, now);
        assert_eq!([(); 2].map(|()| agenda.take(now + DELAY)), [Due::Whole, Due::Whole]);
        agenda.finish();
        assert_eq!(agenda.take(now + DELAY), Due::Nothing);
    }

    #[test]
    fn what_a_partial_plan_cannot_settle_is_planned_whole_without_that_rest() {
        let now = Instant::now();
        let mut agenda = asked(2, Urgency::Start, now);
        agenda.take(now + DELAY);
        agenda.escalate(oak(), Urgency::Start, now + DELAY);
        assert_eq!(agenda.take(now + DELAY), Due::Whole);
    }
}
