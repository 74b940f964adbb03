//! Keeps the planner to a small share of a core. A run looks at every machine of its site, so without this the
//! cost of each new machine would grow with the fleet. Changes that arrive during a rest are planned together.

use std::time::{Duration, Instant};

/// Once its burst is spent, the planner rests this many times as long as it works.
const REST_RATIO: u32 = 50;
/// This much work is done at once after a quiet spell.
const BURST: Duration = Duration::from_millis(400);
/// A hard search must not delay a small fleet, so a rest is at most a second, and this for each machine.
const REST_PER_MACHINE: Duration = Duration::from_millis(1);

#[derive(Default)]
pub(crate) struct Pace {
    /// When all work so far will have been made up for.
    repaid_at: Option<Instant>,
}

impl Pace {
    pub(crate) fn spend(&mut self, effort: Duration, machines: usize, now: Instant) {
        let longest = Duration::from_secs(1) + REST_PER_MACHINE.saturating_mul(machines as u32);
        let repaid_at = self.repaid_at.map_or(now, |at| at.max(now)) + effort * REST_RATIO;
        self.repaid_at = Some(repaid_at.min(now + BURST * REST_RATIO + longest));
    }

    pub(crate) fn rest(&self, now: Instant) -> Duration {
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
            pace.rest(now).as_millis()
        };
        assert_eq!(
            [rest_after(400, 0), rest_after(10, 0), rest_after(900, 0), rest_after(900, 3000)],
            [0, 500, 1000, 4000]
        );
        assert_eq!(pace.rest(now + Duration::from_secs(4)), Duration::ZERO);
    }
}
