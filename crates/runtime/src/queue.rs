//! Runs a reconciler for each key that is woken: never twice at once for one key, and again with backoff on failure.
//!
//! kube's `Controller` is tied to one watched kind. Berth also reconciles whole infrastructure clusters, and its
//! sources of events come and go with them.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    fmt::Display,
    hash::Hash,
    sync::Arc,
    time::Duration,
};

use backon::ExponentialBackoff;
use tokio::{
    sync::{
        Semaphore,
        mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel},
        watch,
    },
    task::{Id, JoinError, JoinSet},
    time::{Instant, error::Elapsed, sleep_until, timeout},
};
use tracing::Instrument;

use crate::retry::pauses;

const DEADLINE: Duration = Duration::from_secs(120);
const LANE_WIDTH: usize = 16;
const FIRST_RETRY: Duration = Duration::from_millis(70);
const LONGEST_RETRY: Duration = Duration::from_secs(40);

/// Where a process is in its life.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// Its caches are filling.
    Syncing,
    /// It could work, and waits for the lease.
    Standby,
    /// It reconciles.
    Working,
    /// It finishes what is under way, and starts nothing.
    Draining,
}

/// A reconciler's error. A panic and a missed deadline are errors too.
pub trait Failure: Display + From<JoinError> + From<Elapsed> + Send + 'static {
    /// Whether someone else wrote first, which is routine.
    fn is_conflict(&self) -> bool;
    /// False if something else will wake the key.
    fn needs_retry(&self) -> bool;
}

/// Counts one worker's work.
pub trait Meter: Send + Sync {
    /// Told how many keys wait for a reconcile or are in one.
    fn set_depth(&self, keys: usize);
    /// `result` is `ok`, `conflict` or `error`.
    fn record(&self, result: &str, took: Duration);
}

/// Wakes the keys of one worker.
#[derive(Clone)]
pub struct Queue<Key>(UnboundedSender<(Key, Instant)>);

/// The receiving end of a [`Queue`].
pub struct Worker<Key> {
    name: &'static str,
    wakes: UnboundedReceiver<(Key, Instant)>,
    due: HashMap<Key, Instant>,
    by_time: BTreeSet<(Instant, Key)>,
    running: HashMap<Id, Key>,
    busy: HashSet<Key>,
    woken_while_busy: HashSet<Key>,
    failures: HashMap<Key, ExponentialBackoff>,
}

/// Makes both ends. `name` is for the log and the metrics.
pub fn queue<Key>(name: &'static str) -> (Queue<Key>, Worker<Key>) {
    let (sender, wakes) = unbounded_channel();
    let (due, by_time, running, busy, woken_while_busy, failures) = Default::default();
    (Queue(sender), Worker { name, wakes, due, by_time, running, busy, woken_while_busy, failures })
}

impl<Key: Clone> Queue<Key> {
    /// Asks for a run now.
    pub fn wake(&self, key: &Key) {
        self.wake_within(key, Duration::ZERO);
    }

    /// Wakes that fall within the delay are served by one run.
    pub fn wake_within(&self, key: &Key, delay: Duration) {
        // The worker is gone only at shutdown.
        let _ = self.0.send((key.clone(), Instant::now() + delay));
    }
}

impl<Key: Clone + Ord + Hash + Display + Send + 'static> Worker<Key> {
    /// Works while the process does, and returns once it has drained. Keys of one lane share a limit on
    /// concurrency, so that a Cluster whose servers hang takes no turn from another.
    pub async fn run<Lane: Eq + Hash, E: Failure, F: Future<Output = Result<(), E>> + Send + 'static>(
        mut self,
        mut phases: watch::Receiver<Phase>,
        meter_for: impl FnOnce(&'static str) -> Arc<dyn Meter>,
        lane_of: impl Fn(&Key) -> Lane,
        reconcile: impl Fn(Key) -> F + Send + Sync + 'static,
    ) {
        let meter = meter_for(self.name);
        let reconcile = Arc::new(reconcile);
        let mut tasks = JoinSet::new();
        let mut lanes = Lanes(HashMap::new());
        loop {
            meter.set_depth(self.due.len() + self.busy.len());
            let phase = *phases.borrow_and_update();
            if phase == Phase::Draining && tasks.is_empty() {
                return;
            }
            let next = if phase == Phase::Working { self.by_time.first().map(|(time, _)| *time) } else { None };
            tokio::select! {
                biased;
                Some((key, time)) = self.wakes.recv() => self.schedule(key, time),
                Some(ended) = tasks.join_next_with_id() => match ended {
                    Ok((id, result)) => self.finish(id, result),
                    Err(panic) => self.finish(panic.id(), Err(E::from(panic))),
                },
                _ = phases.changed() => {}
                () = reach(next) => {
                    let Some((_, key)) = self.by_time.pop_first() else { continue };
                    self.due.remove(&key);
                    if !self.busy.insert(key.clone()) {
                        self.woken_while_busy.insert(key);
                        continue;
                    }
                    let reconcile = reconcile.clone();
                    let own = key.clone();
                    let span = tracing::info_span!("reconcile", kind = self.name, object = %key);
                    let work = take_turn(phases.clone(), meter.clone(), lanes.get(lane_of(&key)), move || reconcile(own));
                    self.running.insert(tasks.spawn(work.instrument(span)).id(), key);
                }
            }
        }
    }

    fn schedule(&mut self, key: Key, time: Instant) {
        if self.due.get(&key).is_none_or(|due| time < *due) {
            if let Some(old) = self.due.insert(key.clone(), time) {
                self.by_time.remove(&(old, key.clone()));
            }
            self.by_time.insert((time, key));
        }
    }

    fn finish(&mut self, id: Id, result: Result<(), impl Failure>) {
        let Some(key) = self.running.remove(&id) else { return };
        self.busy.remove(&key);
        if self.woken_while_busy.remove(&key) {
            self.schedule(key.clone(), Instant::now());
        }
        match result {
            Err(error) if error.needs_retry() => {
                let pauses = self.failures.entry(key.clone()).or_insert_with(|| pauses(FIRST_RETRY, LONGEST_RETRY));
                let delay = pauses.next().unwrap_or(LONGEST_RETRY);
                match error.is_conflict() {
                    true => tracing::debug!(kind = self.name, object = %key, %error, "retrying"),
                    false => tracing::warn!(kind = self.name, object = %key, %error, ?delay, "retrying"),
                }
                self.schedule(key, Instant::now() + delay);
            }
            _ => _ = self.failures.remove(&key),
        }
    }
}

/// A timer rounds up to the next millisecond, which would cost every wake that is due now a sleep in the kernel.
async fn reach(time: Option<Instant>) {
    match time {
        Some(time) if time <= Instant::now() => {}
        Some(time) => sleep_until(time).await,
        None => std::future::pending().await,
    }
}

struct Lanes<Lane>(HashMap<Lane, Arc<Semaphore>>);

impl<Lane: Eq + Hash> Lanes<Lane> {
    fn get(&mut self, name: Lane) -> Arc<Semaphore> {
        self.0.retain(|_, lane| Arc::strong_count(lane) > 1);
        self.0.entry(name).or_insert_with(|| Arc::new(Semaphore::new(LANE_WIDTH))).clone()
    }
}

async fn take_turn<E: Failure, F: Future<Output = Result<(), E>>>(
    phases: watch::Receiver<Phase>,
    meter: Arc<dyn Meter>,
    lane: Arc<Semaphore>,
    reconcile: impl FnOnce() -> F,
) -> Result<(), E> {
    let _turn = lane.acquire().await;
    if *phases.borrow() != Phase::Working {
        return Ok(());
    }
    let started = Instant::now();
    // Boxed, so that a task that waits for its turn is small.
    let result = timeout(DEADLINE, Box::pin(reconcile())).await.unwrap_or_else(|late| Err(late.into()));
    let word = match &result {
        Ok(()) => "ok",
        Err(error) if error.is_conflict() => "conflict",
        Err(_) => "error",
    };
    meter.record(word, started.elapsed());
    result
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;

    use super::*;

    #[derive(Debug, thiserror::Error)]
    #[error("it failed")]
    enum Error {
        Panic(#[from] JoinError),
        Deadline(#[from] Elapsed),
        Other,
    }

    impl Failure for Error {
        fn is_conflict(&self) -> bool {
            false
        }

        fn needs_retry(&self) -> bool {
            true
        }
    }

    impl Meter for () {
        fn set_depth(&self, _: usize) {}
        fn record(&self, _: &str, _: Duration) {}
    }

    /// When each run started, in milliseconds of a paused clock. A run takes 100, and the first `failures` fail.
    async fn starts(
        failures: usize,
        drive: impl AsyncFnOnce(&Queue<String>, &watch::Sender<Phase>),
    ) -> Vec<(String, u128)> {
        let (queue, worker) = queue("test");
        let begun = Instant::now();
        let log = Arc::new(Mutex::new(Vec::new()));
        let shared = log.clone();
        let phases = watch::Sender::new(Phase::Working);
        let work = worker.run(
            phases.subscribe(),
            |_| Arc::new(()),
            |key: &String| key[..1].to_owned(),
            move |key| {
                shared.lock().push((key, begun.elapsed().as_millis()));
                let fails = shared.lock().len() <= failures;
                async move {
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    if fails { Err(Error::Other) } else { Ok(()) }
                }
            },
        );
        tokio::join!(work, async {
            drive(&queue, &phases).await;
            tokio::time::sleep(Duration::from_secs(600)).await;
            phases.send_replace(Phase::Draining);
        });
        log.lock().clone()
    }

    #[tokio::test(start_paused = true)]
    async fn wakes_during_a_run_cause_one_more_and_hold_up_no_other_key() {
        let starts = starts(0, async |queue, _| {
            ["a", "a"].into_iter().for_each(|key| queue.wake(&key.to_owned()));
            tokio::time::sleep(Duration::from_millis(10)).await;
            ["a", "b", "a"].into_iter().for_each(|key| queue.wake(&key.to_owned()));
        });
        assert_eq!(starts.await, [("a".into(), 0), ("b".into(), 10), ("a".into(), 100)]);
    }

    #[tokio::test(start_paused = true)]
    async fn an_urgent_wake_overtakes_a_lazy_one() {
        let starts = starts(0, async |queue, _| {
            [900, 20, 500].into_iter().for_each(|ms| queue.wake_within(&"a".into(), Duration::from_millis(ms)))
        });
        assert_eq!(starts.await, [("a".into(), 20)]);
    }

    #[tokio::test(start_paused = true)]
    async fn what_is_due_does_not_wait_for_the_timers_next_tick() {
        tokio::time::advance(Duration::from_micros(500)).await;
        let now = Instant::now();
        reach(Some(now)).await;
        assert_eq!(Instant::now(), now);
    }

    #[tokio::test(start_paused = true)]
    async fn a_full_lane_holds_up_no_other() {
        let keys = || (0..=LANE_WIDTH).map(|number| format!("a{number:02}")).chain(["b".into()]);
        let starts = starts(0, async |queue, _| keys().for_each(|key| queue.wake(&key.to_owned()))).await;
        assert_eq!(starts[LANE_WIDTH..], [("b".into(), 0), ("a16".into(), 100)]);
    }

    #[tokio::test(start_paused = true)]
    async fn nothing_starts_on_standby_or_during_a_drain() {
        let starts = starts(0, async |queue, phases| {
            for (phase, key) in [(Phase::Standby, "a"), (Phase::Working, "b"), (Phase::Draining, "c")] {
                phases.send_replace(phase);
                queue.wake(&key.to_owned());
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        });
        assert_eq!(starts.await, [("a".into(), 10), ("b".into(), 10)]);
    }

    #[tokio::test(start_paused = true)]
    async fn failures_are_retried_ever_more_slowly_until_one_succeeds() {
        let starts = starts(5, async |queue, _| queue.wake(&"a".to_owned())).await;
        let gaps: Vec<_> = starts.windows(2).map(|pair| pair[1].1 - pair[0].1).collect();
        assert!(gaps.len() == 5 && gaps.is_sorted(), "{gaps:?}");
    }
}
