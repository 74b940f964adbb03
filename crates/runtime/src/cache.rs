//! A [`Store`] that a watch keeps fresh.
//!
//! kube's own reflector cannot take in Berth's own writes, nor say that a kind is forbidden. The planner needs
//! the first so that it never decides twice, and namespace-only roles need the second.

use std::{sync::Arc, time::Duration};

use berth_model::{Cached, ObjectKey, Scope, Store, key_of, name_of, namespace_of, reduce};
use futures::StreamExt;
use kube::{Resource, core::ObjectMeta};
use parking_lot::RwLock;
use tokio::time::Instant;

use crate::{
    RequestError, Server, Tasks,
    retry::{Backoff, Retries},
    unparsed::Unparsed,
    watch::{Detail, Event, Events, watch},
};

/// A watch that has failed for less than this is not reported, since an API server restarts in that time.
const BLIP: Duration = Duration::from_secs(15);
/// How often to ask again for an optional kind that is forbidden or not installed.
pub(crate) const RECHECK: Duration = Duration::from_secs(300);

/// Whether a cache can be relied on.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Access {
    /// The first list has not finished.
    Syncing,
    /// It has been listed, and is watched.
    Ready,
    /// It has been listed, and its watch has just failed.
    Lagging,
    /// It has been listed, and its watch keeps failing for this reason.
    Stale(String),
    /// The kind is optional, and forbidden or not installed.
    Withheld,
    /// It has never been listed, for this reason.
    Failing(String),
}

/// Told of an object as it was and as it is. With neither, the cache's [`Access`] has changed.
type OnChange<K> = Box<dyn Fn(Option<&K>, Option<&K>) + Send + Sync>;

/// The objects of one kind, kept fresh.
pub struct Cache<K> {
    state: RwLock<State<K>>,
    on_change: OnChange<K>,
}

struct State<K> {
    store: Store<K>,
    /// The part of a list that has arrived.
    listed: Store<K>,
    /// The newest resource version that the store had when that list began.
    known_before_list: u64,
    access: Access,
    /// The newest resource version that the watch has delivered.
    watched_to: u64,
}

impl<K: Cached> Cache<K> {
    /// Starts watching. `on_change` is told of an object as it was and as it is, only if something that Berth
    /// reads differs. It is called with neither when the cache's [`Access`] changes.
    pub fn start(
        server: &Server,
        scope: Scope,
        tasks: &Tasks,
        on_change: impl Fn(Option<&K>, Option<&K>) + Send + Sync + 'static,
    ) -> Arc<Self> {
        let cache = Arc::new(Self::new(Box::new(on_change)));
        let server = server.clone();
        let is_optional = scope.is_optional;
        let start_watch = move || watch::<K>(&server, &scope, Detail::Whole);
        tasks.spawn(follow(cache.clone(), is_optional, Box::new(start_watch)));
        cache
    }

    fn new(on_change: OnChange<K>) -> Self {
        Self {
            state: RwLock::new(State {
                store: Store::default(),
                listed: Store::default(),
                known_before_list: 0,
                access: Access::Syncing,
                watched_to: 0,
            }),
            on_change,
        }
    }

    /// What it holds now.
    pub fn store(&self) -> Store<K> {
        self.state.read().store.clone()
    }

    /// What it holds now, unless the kind is withheld.
    pub fn store_if_readable(&self) -> Option<Store<K>> {
        let state = self.state.read();
        matches!(state.access, Access::Ready | Access::Lagging | Access::Stale(_)).then(|| state.store.clone())
    }

    /// One object.
    pub fn get(&self, namespace: &str, name: &str) -> Option<Arc<K>> {
        self.state.read().store.get(namespace, name).cloned()
    }

    /// One object, by its key.
    pub fn by_key(&self, key: &ObjectKey) -> Option<Arc<K>> {
        self.get(&key.namespace, &key.name)
    }

    /// Whether it can be relied on.
    pub fn access(&self) -> Access {
        self.state.read().access.clone()
    }

    /// Takes in a server's answer ahead of the watch, so that the next reader sees Berth's own write.
    pub fn remember(&self, object: K) {
        // Past this point the watch has already told of the object, and perhaps of its deletion.
        if version(&object) > self.state.read().watched_to {
            self.apply(object);
        }
    }

    fn apply(&self, mut object: K) {
        reduce(&mut object);
        let mut state = self.state.write();
        let old = state.store.get(namespace_of(&object), name_of(&object)).cloned();
        if old.as_deref().is_some_and(|old| version(old) > version(&object)) {
            return;
        }
        let is_same = old.as_deref().is_some_and(|old| differs_only_in_version(old, &mut object));
        let new = Arc::new(object);
        state.store.insert_reduced(new.clone());
        drop(state);
        if !is_same {
            (self.on_change)(old.as_deref(), Some(&new));
        }
    }

    fn remove(&self, metadata: &ObjectMeta) {
        let mut state = self.state.write();
        let key = ObjectKey::from(metadata);
        let is_succeeded = state.store.by_key(&key).is_some_and(|held| version(&**held) > version_in(metadata));
        let old = if is_succeeded { None } else { state.store.remove(&key) };
        drop(state);
        if let Some(old) = old {
            (self.on_change)(Some(&old), None);
        }
    }

    fn begin_list(&self) {
        let mut state = self.state.write();
        state.listed = Store::default();
        state.known_before_list = state.store.iter().map(|object| version(&**object)).max().unwrap_or(0);
    }

    /// What Berth has written since the list was taken is kept. Anything older gives way even to a lower version, since a
    /// restore takes versions back.
    fn end_list(&self, taken_at: u64) {
        let mut state = self.state.write();
        let mut listed = std::mem::take(&mut state.listed);
        let newer = state.store.iter().filter(|object| version(&***object) > taken_at.max(state.known_before_list));
        newer.for_each(|written| listed.insert_reduced(written.clone()));
        state.watched_to = taken_at;
        let old = std::mem::replace(&mut state.store, listed.clone());
        drop(state);
        for gone in old.iter().filter(|object| listed.by_key(&key_of(&***object)).is_none()) {
            (self.on_change)(Some(gone), None);
        }
        for (new, old) in listed.iter().map(|new| (new, old.by_key(&key_of(&**new)))) {
            if old.is_none_or(|old| version(&**old) != version(&**new)) {
                (self.on_change)(old.map(|old| &**old), Some(new));
            }
        }
    }
}

/// A cache of any kind, as its watch sees it. The loop that feeds it is then compiled once.
trait Sink: Send + Sync {
    fn take(&self, event: Event);
    fn access(&self) -> Access;
    fn set_access(&self, access: Access);
}

impl<K: Cached> Sink for Cache<K> {
    fn take(&self, event: Event) {
        let note_version = |object: &Unparsed| self.state.write().watched_to = version_in(&object.metadata);
        match event {
            Event::ListBegun => self.begin_list(),
            Event::Listed(object) => {
                if let Some(object) = object.parse() {
                    self.state.write().listed.insert(object);
                }
            }
            Event::ListEnded(version) => self.end_list(version.parse().unwrap_or(0)),
            Event::Watching => {}
            Event::Changed(object) => {
                note_version(&object);
                if let Some(object) = object.parse() {
                    self.apply(object);
                }
            }
            Event::Deleted(object) => {
                note_version(&object);
                self.remove(&object.metadata);
            }
        }
    }

    fn access(&self) -> Access {
        Cache::access(self)
    }

    fn set_access(&self, access: Access) {
        if std::mem::replace(&mut self.state.write().access, access.clone()) != access {
            (self.on_change)(None, None);
        }
    }
}

async fn follow(cache: Arc<dyn Sink>, is_optional: bool, mut start_watch: Box<dyn FnMut() -> Events + Send>) {
    let mut backoff = Backoff::default();
    let mut retries = Retries::default();
    let mut failing_since = None;
    loop {
        let mut events = start_watch();
        let mut has_listed = false;
        let mut listed_at = None;
        while let Some(event) = events.next().await {
            match event {
                Ok(event) => {
                    let is_current = matches!(event, Event::ListEnded(_) | Event::Watching);
                    match event {
                        Event::ListBegun => has_listed = false,
                        Event::ListEnded(_) => (has_listed, listed_at) = (true, Some(Instant::now())),
                        _ => {}
                    }
                    cache.take(event);
                    if is_current {
                        failing_since = None;
                        cache.set_access(Access::Ready);
                    }
                }
                Err(error) if is_optional && (error.is_forbidden() || error.is_not_found()) => {
                    retries = retries.after_refusal(listed_at.map(|at| at.elapsed()));
                    // Some kinds can be listed but not watched; listing again is then the only way to refresh.
                    if !has_listed && !retries.are_left() {
                        cache.take(Event::ListBegun);
                        cache.take(Event::ListEnded(String::new()));
                        cache.set_access(Access::Withheld);
                    } else if retries.are_left() {
                        cache.set_access(Access::Lagging);
                    }
                    break;
                }
                Err(error) => {
                    let failing_for = failing_since.get_or_insert_with(Instant::now).elapsed();
                    cache.set_access(after_failure(cache.access(), &error, failing_for));
                    backoff.wait_after(&error).await;
                }
            }
        }
        tokio::time::sleep(if retries.are_left() { Retries::PAUSE } else { RECHECK }).await;
    }
}

/// A stale cache keeps its first reason, so that a condition is not written again for each new one.
fn after_failure(access: Access, error: &RequestError, failing_for: Duration) -> Access {
    match access {
        Access::Ready | Access::Lagging if failing_for >= BLIP => Access::Stale(error.to_string()),
        Access::Ready | Access::Lagging => Access::Lagging,
        Access::Stale(_) => access,
        Access::Syncing | Access::Withheld | Access::Failing(_) => Access::Failing(error.to_string()),
    }
}

fn version(object: &impl Resource) -> u64 {
    version_in(object.meta())
}

fn version_in(metadata: &ObjectMeta) -> u64 {
    metadata.resource_version.as_deref().and_then(|version| version.parse().ok()).unwrap_or(0)
}

fn differs_only_in_version<K: Cached>(old: &K, new: &mut K) -> bool {
    let version = std::mem::replace(&mut new.meta_mut().resource_version, old.meta().resource_version.clone());
    let is_same = old == new;
    new.meta_mut().resource_version = version;
    is_same
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use berth_api::capi::Cluster;
    use futures::stream;
    use kube::core::Status;
    use serde_json::json;

    use super::*;

    fn cluster(version: u32, paused: bool) -> Cluster {
        let metadata =
            json!({"namespace": "red", "name": "oak", "resourceVersion": version.to_string(), "generation": version});
        serde_json::from_value(json!({"metadata": metadata, "spec": {"paused": paused}})).unwrap()
    }

    /// Every access that a cache has in its first two minutes.
    async fn accesses(is_optional: bool, start_watch: impl FnMut() -> Events + Send + 'static) -> Vec<Access> {
        let cache = Arc::new(Cache::<Cluster>::new(Box::new(|_, _| {})));
        let mut accesses = Vec::new();
        let sample = async {
            for _ in 0..120 {
                tokio::time::sleep(Duration::from_secs(1)).await;
                accesses.push(cache.access());
            }
        };
        tokio::select! {
            () = follow(cache.clone(), is_optional, Box::new(start_watch)) => {}
            () = sample => {}
        }
        accesses.dedup();
        accesses
    }

    /// Follows an optional kind. Each attempt is refused, after a list and so many seconds of watching if it has a
    /// number. Later attempts work. Returns every access that the cache had, and the attempts made.
    async fn follow_through(attempts: &[Option<u64>]) -> (Vec<Access>, usize) {
        let made = Arc::new(AtomicUsize::new(0));
        let attempts = attempts.to_vec();
        let counter = made.clone();
        let start_watch = move || {
            let attempt = attempts.get(counter.fetch_add(1, Ordering::Relaxed)).copied().unwrap_or(Some(3600));
            let list = attempt.into_iter().flat_map(|_| [Ok(Event::ListBegun), Ok(Event::ListEnded(String::new()))]);
            let refusal = async move {
                tokio::time::sleep(Duration::from_secs(attempt.unwrap_or(0))).await;
                let status = Status::failure("forbidden", "Forbidden").with_code(403);
                Err(RequestError::new("watch".into(), &kube::Error::Api(status.boxed())))
            };
            stream::iter(list).chain(stream::once(refusal)).boxed()
        };
        (accesses(true, start_watch).await, made.load(Ordering::Relaxed))
    }

    #[tokio::test(start_paused = true)]
    async fn a_cache_is_stale_from_when_failures_outlast_a_blip_until_its_watch_resumes() {
        use Access::{Lagging, Ready, Stale};
        let stale = Stale("cannot watch: down".into());
        for (failures, expected) in [(5, vec![Lagging, Ready]), (10, vec![Lagging, stale, Ready])] {
            let start_watch = move || {
                let outage = (0..failures).map(|_| Err(RequestError::unanswered("watch", "down")));
                let events = [Ok(Event::ListBegun), Ok(Event::ListEnded(String::new()))].into_iter().chain(outage);
                stream::iter(events.chain([Ok(Event::Watching)])).chain(stream::pending()).boxed()
            };
            assert_eq!(accesses(false, start_watch).await, expected, "{failures} failures");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_refusal_is_retried_for_a_while_only_after_a_watch_that_worked() {
        use Access::{Lagging, Ready, Withheld};
        let revoked: Vec<_> = [Some(10)].into_iter().chain([None; 99]).collect();
        for (case, attempts, expected) in [
            ("never allowed", &[None][..], (vec![Withheld], 1)),
            ("may list but not watch", &[Some(0)], (vec![Ready], 1)),
            ("the API server restarts", &[Some(10), None, None], (vec![Ready, Lagging, Ready], 4)),
            ("the right is taken away", &revoked, (vec![Ready, Lagging, Withheld], 16)),
        ] {
            assert_eq!(follow_through(attempts).await, expected, "{case}");
        }
    }

    #[test]
    fn a_late_watch_event_does_not_undo_our_own_write() {
        let cache = Cache::new(Box::new(|_, _| {}));
        cache.remember(cluster(7, true));
        cache.apply(cluster(6, false));
        cache.remove(&cluster(5, false).metadata);
        assert!(cache.get("red", "oak").unwrap().spec.paused);
    }

    #[test]
    fn a_late_answer_does_not_revive_a_deleted_object() {
        let cache = Cache::new(Box::new(|_, _| {}));
        list(&cache, 8, None, || ());
        cache.remember(cluster(7, true));
        assert_eq!(cache.get("red", "oak"), None);
    }

    /// Takes in a list of at most one object, during which `meanwhile` happens.
    fn list(cache: &Cache<Cluster>, version: u32, object: Option<Cluster>, meanwhile: impl FnOnce()) {
        cache.take(Event::ListBegun);
        object.into_iter().for_each(|object| cache.state.write().listed.insert(object));
        meanwhile();
        cache.take(Event::ListEnded(version.to_string()));
    }

    #[test]
    fn a_slow_list_does_not_undo_our_own_write() {
        let cache = Cache::new(Box::new(|_, _| {}));
        list(&cache, 6, Some(cluster(5, false)), || cache.remember(cluster(7, true)));
        assert!(cache.get("red", "oak").unwrap().spec.paused);
    }

    #[test]
    fn a_list_after_a_restore_replaces_what_had_a_higher_version() {
        let cache = Cache::new(Box::new(|_, _| {}));
        cache.remember(cluster(70, true));
        list(&cache, 6, Some(cluster(5, false)), || ());
        assert!(!cache.get("red", "oak").unwrap().spec.paused);
    }

    fn wakes<K: Cached>(objects: impl IntoIterator<Item = K>) -> usize {
        let calls = Arc::new(AtomicUsize::new(0));
        let counter = calls.clone();
        let cache = Cache::new(Box::new(move |_, _| _ = counter.fetch_add(1, Ordering::Relaxed)));
        objects.into_iter().for_each(|object| cache.apply(object));
        calls.load(Ordering::Relaxed)
    }

    #[test]
    fn a_change_in_unread_fields_wakes_nobody() {
        assert_eq!(wakes([cluster(1, false), cluster(2, false), cluster(3, true)]), 2);
    }

    #[test]
    fn the_watchs_echo_of_our_own_write_wakes_nobody() {
        let text = r#"{"spec": {}, "metadata": {"name": "m-1", "generateName": "m-", "generation": 2,
            "deletionGracePeriodSeconds": 0, "managedFields": [{"manager": "kubectl"}],
            "annotations": {"kubectl.kubernetes.io/last-applied-configuration": "{}"}}}"#;
        let answer: berth_api::BerthMachine = serde_json::from_str(text).unwrap();
        let echo = serde_json::from_str::<Unparsed>(text).unwrap().parse();
        assert_eq!(wakes([answer, echo.unwrap()]), 1);
    }
}
