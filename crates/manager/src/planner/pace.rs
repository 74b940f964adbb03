//! Keeps the planner to a small share of a core. A run looks at every machine of its site, so without this the
//! cost of each new machine would grow with the fleet. Changes that arrive during a rest are planned together.

use std::time::{Duration, Instant};

/// Once its burst is spent, the planner rests this many times as long as it works.
const REST_RATIO: u32 = 50;
/// This much work is done at once after a quiet spell.
const BURST: Duration = Duration::from_millis(400);
/// A hard search must not delay a small fleet, so a rest is at most a second, and this for each machine.
const REST_PER_MACHINE: Duration = Duration::from_millis(1);

/// Urgent runs have an account of their own, so that a machine which can start does not wait out routine ones.
#[derive(Default)]
pub(crate) struct Pace {
    of_all: Debt,
    of_urgent: Debt,
    is_urgent: bool,
}

impl Pace {
    /// How long a run that is wanted now must wait.
    pub(crate) fn ask(&mut self, is_urgent: bool, now: Instant) -> Duration {
        self.is_urgent |= is_urgent;
        if is_urgent { &self.of_urgent } else { &self.of_all }.rest(now)
    }

    pub(crate) fn spend(&mut self, effort: Duration, machines: usize, now: Instant) {
        self.of_all.add(effort, machines, now);
        if std::mem::take(&mut self.is_urgent) {
            self.of_urgent.add(effort, machines, now);
        }
    }
}

#[derive(Default)]
struct Debt {
    repaid_at: Option<Instant>,
}

impl Debt {
    fn add(&mut self, effort: Duration, machines: usize, now: Instant) {
        let longest = Duration::from_secs(1) + REST_PER_MACHINE.saturating_mul(machines as u32);
        let repaid_at = self.repaid_at.map_or(now, |at| at.max(now)) + effort * REST_RATIO;
        self.repaid_at = Some(repaid_at.min(now + BURST * REST_RATIO + longest));
    }

    fn rest(&self, now: Instant) -> Duration {
        self.repaid_at.map_or(Duration::ZERO, |at| at.saturating_duration_since(now + BURST * REST_RATIO))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_free_and_what_follows_is_paid_for_up_to_a_limit() {
        let (mut pace, now) = (Pace::default(), Instant::now());
        let mut rest_after = |millis, machines| {
            pace.spend(Duration::from_millis(millis), machines, now);
            pace.ask(false, now).as_millis()
        };
        assert_eq!(
            [rest_after(400, 0), rest_after(10, 0), rest_after(900, 0), rest_after(900, 3000)],
            [0, 500, 1000, 4000]
        );
        assert_eq!(pace.ask(false, now + Duration::from_secs(4)), Duration::ZERO);
    }

    #[test]
    fn an_urgent_run_waits_only_for_other_urgent_ones() {
        let (mut pace, now, long) = (Pace::default(), Instant::now(), Duration::from_secs(1));
        pace.spend(long, 0, now);
        assert_eq!(pace.ask(true, now), Duration::ZERO);
        pace.spend(long, 0, now);
        assert_eq!(pace.ask(true, now), long);
    }
}
