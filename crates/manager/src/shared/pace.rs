//! Limits how often a whole region is planned, so that the planner takes a small share of a core. Changes that arrive
//! during a rest are planned together.

use std::time::{Duration, Instant};

/// The rest after a run is this many times as long as the run.
const REST_RATIO: u32 = 400;
/// A hard search must not delay a small fleet, so a rest is at most a second, and this for each machine.
const REST_PER_MACHINE: Duration = Duration::from_millis(1);
/// This much rest may be put off before a run waits, so that changes after a quiet spell are planned at once.
const CREDIT: Duration = Duration::from_secs(10);

/// Urgent runs have an account of their own, so that a machine which can start does not wait out routine ones.
#[derive(Default)]
pub(crate) struct Pace {
    of_all: Debt,
    of_urgent: Debt,
    is_urgent: bool,
    /// The rest that the next run must be followed by.
    price: Duration,
}

impl Pace {
    /// How long a run that is wanted now must wait.
    pub(crate) fn ask(&mut self, is_urgent: bool, now: Instant) -> Duration {
        self.is_urgent |= is_urgent;
        if is_urgent { &self.of_urgent } else { &self.of_all }.rest(now)
    }

    /// A run is charged as it starts, at the last one's price. Otherwise a change that arrived while it ran would
    /// find nothing owed, and start another at once.
    pub(crate) fn start_run(&mut self, now: Instant) {
        self.of_all.add(self.price, now);
        if std::mem::take(&mut self.is_urgent) {
            self.of_urgent.add(self.price, now);
        }
    }

    pub(crate) fn end_run(&mut self, effort: Duration, machines: usize) {
        let longest = Duration::from_secs(1) + REST_PER_MACHINE.saturating_mul(machines as u32);
        self.price = (effort * REST_RATIO).min(longest);
    }
}

#[derive(Default)]
struct Debt {
    repaid_at: Option<Instant>,
}

impl Debt {
    /// Runs that did not wait their turn cannot put off the next by more than one rest.
    fn add(&mut self, rest: Duration, now: Instant) {
        self.repaid_at = Some(self.repaid_at.map_or(now, |at| at.clamp(now, now + CREDIT)) + rest);
    }

    fn rest(&self, now: Instant) -> Duration {
        self.repaid_at.map_or(Duration::ZERO, |at| at.saturating_duration_since(now + CREDIT))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HARD: Duration = Duration::from_secs(1);

    /// Nothing is owed, and runs are known to be hard.
    fn rested(machines: usize) -> Pace {
        let mut pace = Pace::default();
        pace.end_run(HARD, machines);
        pace
    }

    #[test]
    fn a_burst_is_free_and_what_follows_is_paid_for_up_to_a_limit() {
        let mut pace = rested(0);
        let now = Instant::now();
        (0..9).for_each(|_| pace.start_run(now));
        let mut rest_after = |millis, machines| {
            pace.end_run(Duration::from_millis(millis), machines);
            pace.start_run(now);
            pace.ask(false, now).as_millis()
        };
        assert_eq!(
            [rest_after(900, 0), rest_after(2, 0), rest_after(900, 0), rest_after(900, 3000)],
            [0, 800, 1000, 4000]
        );
        assert_eq!(pace.ask(false, now + Duration::from_secs(4)), Duration::ZERO);
    }

    #[test]
    fn an_urgent_run_waits_only_for_other_urgent_ones() {
        let mut pace = rested(0);
        let now = Instant::now();
        (0..20).for_each(|_| pace.start_run(now));
        for _ in 0..11 {
            assert_eq!(pace.ask(true, now), Duration::ZERO);
            pace.start_run(now);
        }
        assert_eq!(pace.ask(true, now), Duration::from_secs(1));
    }

    #[test]
    fn in_a_stream_a_change_during_a_run_waits_a_whole_rest() {
        for is_urgent in [true, false] {
            let mut pace = rested(3000);
            let mut now = Instant::now();
            let waits = [(); 7].map(|()| {
                now += pace.ask(is_urgent, now);
                pace.start_run(now);
                let during_the_run = pace.ask(is_urgent, now);
                pace.end_run(HARD, 3000);
                during_the_run.as_secs()
            });
            assert_eq!(waits, [0, 0, 2, 4, 4, 4, 4], "urgent: {is_urgent}");
        }
    }

    #[test]
    fn a_large_fleet_that_gains_a_machine_every_few_seconds_never_waits() {
        let mut pace = rested(3000);
        let start = Instant::now();
        for now in (0..100).map(|step| start + Duration::from_secs(4 * step)) {
            assert_eq!(pace.ask(true, now), Duration::ZERO);
            pace.start_run(now);
        }
    }
}
