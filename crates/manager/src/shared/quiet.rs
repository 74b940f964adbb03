//! Pools of one `kubectl apply` arrive one by one. A first decision waits for the rest, so that they are planned together.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use berth_placement::PoolId;

const QUIET: Duration = Duration::from_secs(2);
/// A steady trickle of new pools must not hold the first one for ever.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

/// When each pool that has no decision was first seen.
#[derive(Default)]
pub(crate) struct Arrivals(BTreeMap<PoolId, Instant>);

impl Arrivals {
    /// Takes the pools that have no decision now, and returns how much longer each must wait.
    pub(crate) fn hold(
        &mut self,
        undecided: impl IntoIterator<Item = PoolId>,
        now: Instant,
    ) -> BTreeMap<PoolId, Duration> {
        self.0 = undecided
            .into_iter()
            .map(|pool| (self.0.get(&pool).copied().unwrap_or(now), pool))
            .map(|(seen, pool)| (pool, seen))
            .collect();
        let quiet_at = self.0.values().max().map_or(now, |latest| *latest + QUIET);
        let waits = self
            .0
            .iter()
            .map(|(pool, seen)| (pool.clone(), quiet_at.min(*seen + LONGEST_WAIT).saturating_duration_since(now)));
        waits.filter(|(_, wait)| !wait.is_zero()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_arrival_extends_the_wait_but_not_for_ever() {
        let mut arrivals = Arrivals::default();
        let start = Instant::now();
        let pool = |number: u64| PoolId { name: number.to_string(), ..PoolId::default() };
        let mut wait_of_first = |second: u64, pools: u64| {
            arrivals
                .hold((0..pools).map(pool), start + Duration::from_secs(second))
                .get(&pool(0))
                .map(Duration::as_secs)
        };
        assert_eq!(
            [wait_of_first(0, 1), wait_of_first(1, 1), wait_of_first(1, 2), wait_of_first(3, 2)],
            [Some(2), Some(1), Some(2), None]
        );
        assert_eq!([wait_of_first(9, 3), wait_of_first(10, 4)], [Some(1), None]);
    }
}
