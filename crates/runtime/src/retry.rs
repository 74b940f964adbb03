//! When to try again.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio::time::Instant;

use crate::RequestError;

/// How many more refusals it takes to believe one. An API server that has just started refuses everyone until it has
/// read the roles and the CRDs.
#[derive(Default, Clone, Copy)]
pub(crate) struct Retries(u8);

impl Retries {
    pub(crate) const FULL: Self = Self(15);
    pub(crate) const PAUSE: Duration = Duration::from_secs(2);

    /// `since_list` is how long ago this attempt's list was granted, if it was.
    pub(crate) fn after_refusal(self, since_list: Option<Duration>) -> Self {
        Self(match since_list {
            // The watch was granted too, or the refusal would have come at once.
            Some(age) if age > Duration::from_secs(1) => Self::FULL.0,
            Some(_) => 0,
            None => self.0.saturating_sub(1),
        })
    }

    pub(crate) fn are_left(self) -> bool {
        self.0 > 0
    }
}

/// Pauses that double from `first` to `last`, and never end. Each is up to twice that at random, so that those who failed
/// together do not return together.
pub(crate) fn pauses(first: Duration, last: Duration) -> ExponentialBackoff {
    ExponentialBuilder::new().with_min_delay(first).with_max_delay(last).with_jitter().without_max_times().build()
}

/// Pauses grow while failures follow each other, and start small again after a quiet spell.
#[derive(Default)]
pub(crate) struct Backoff {
    /// With the time at which the last pause ended.
    pauses: Option<(ExponentialBackoff, Instant)>,
}

impl Backoff {
    const SHORTEST: Duration = Duration::from_millis(200);
    const LONGEST: Duration = Duration::from_secs(5);

    pub(crate) async fn wait_after(&mut self, error: &RequestError) {
        tracing::warn!(%error, "a watch failed and will be retried");
        self.wait().await;
    }

    async fn wait(&mut self) {
        let recent = self.pauses.take().filter(|(_, ended)| ended.elapsed() < Self::LONGEST);
        let mut pauses = recent.map_or_else(|| pauses(Self::SHORTEST, Self::LONGEST), |(pauses, _)| pauses);
        tokio::time::sleep(pauses.next().unwrap_or(Self::LONGEST)).await;
        self.pauses = Some((pauses, Instant::now()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn pauses_double_up_to_a_limit_and_an_old_outage_is_forgotten() {
        let mut backoff = Backoff::default();
        for (healthy_seconds, least) in
            [(0, 200), (0, 400), (0, 800), (0, 1600), (0, 3200), (0, 5000), (0, 5000), (60, 200)]
        {
            tokio::time::sleep(Duration::from_secs(healthy_seconds)).await;
            let before = Instant::now();
            backoff.wait().await;
            let pause = before.elapsed().as_millis();
            assert!((least..=2 * least + 1).contains(&pause), "{pause} is not from {least} to twice that");
        }
    }
}
