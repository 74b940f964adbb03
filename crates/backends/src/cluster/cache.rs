//! A [`Store`] that a watch keeps fresh.
//!
//! kube's own reflector cannot take in Berth's own writes, nor say that a kind is forbidden. The planner needs
//! the first so that it never decides twice, and namespace-only roles need the second.

use std::{pin::pin, sync::Arc, time::Duration};

use futures::{Stream, StreamExt};
use kube::{Resource, runtime::watcher::Event};
use parking_lot::RwLock;
use tokio::time::Instant;

use super::{
    Cached, RequestError, Scope, Server, Store, Tasks,
    guarded::Guarded,
    key_of,
    store::reduce,
    watch::{Backoff, Doubt, Sighting, watch},
};

/// How often to ask again for an optional kind that is forbidden or not installed.
const RECHECK: Duration = Duration::from_secs(300);

/// Whether a cache can be relied on.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Access {
    /// The first list has not finished.
    Syncing,
    /// It has been listed. It may lag while a broken watch is retried.
    Ready,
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
        tasks.spawn(cache.clone().follow(scope.is_optional, move || watch(&server, &scope)));
        cache
    }

    fn new(on_change: OnChange<K>) -> Self {
        Self {
            state: RwLock::new(State { store: Store::default(), access: Access::Syncing, watched_to: 0 }),
            on_change,
        }
    }

    /// What it holds now.
    pub fn store(&self) -> Store<K> {
        self.state.read().store.clone()
    }

    /// The same, unless the kind is withheld.
    pub fn store_if_readable(&self) -> Option<Store<K>> {
        let state = self.state.read();
        (state.access == Access::Ready).then(|| state.store.clone())
    }

    /// One object, by `namespace/name`.
    pub fn get(&self, key: &str) -> Option<Arc<K>> {
        self.state.read().store.by_key(key).cloned()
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
        let old = state.store.by_key(&key_of(&object)).cloned();
        if old.as_deref().is_some_and(|old| version(old) > version(&object)) {
            return;
        }
        let is_same = old.as_deref().is_some_and(|old| differs_only_in_version(old, &mut object));
        let new = Arc::new(object);
        state.store.put(new.clone());
        drop(state);
        if !is_same {
            (self.on_change)(old.as_deref(), Some(&new));
        }
    }

    fn remove(&self, metadata: &impl Resource) {
        let mut state = self.state.write();
        let key = key_of(metadata);
        let is_succeeded = state.store.by_key(&key).is_some_and(|held| version(&**held) > version(metadata));
        let old = if is_succeeded { None } else { state.store.remove(&key) };
        drop(state);
        old.iter().for_each(|old| (self.on_change)(Some(old), None));
    }

    fn replace(&self, listed: Store<K>) {
        let mut state = self.state.write();
        state.watched_to = listed.iter().map(|object| version(&**object)).max().unwrap_or(0);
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

    fn set_access(&self, access: Access) {
        if std::mem::replace(&mut self.state.write().access, access.clone()) != access {
            (self.on_change)(None, None);
        }
    }

    async fn follow<S>(self: Arc<Self>, is_optional: bool, mut start_watch: impl FnMut() -> S)
    where
        S: Stream<Item = Sighting<Guarded<K>>>,
    {
        let (mut backoff, mut doubt) = (Backoff::default(), Doubt::default());
        loop {
            let mut events = pin!(start_watch());
            let (mut listed, mut has_listed, mut listed_at) = (Store::default(), false, None);
            while let Some(event) = events.next().await {
                match event {
                    Ok(Event::Init) => (listed, has_listed) = (Store::default(), false),
                    Ok(Event::InitApply(Guarded(object))) => {
                        object.into_iter().for_each(|object| listed.insert(object))
                    }
                    Ok(Event::InitDone) => {
                        (has_listed, listed_at) = (true, Some(Instant::now()));
                        self.replace(std::mem::take(&mut listed));
                        self.set_access(Access::Ready);
                    }
                    Ok(Event::Apply(object)) => {
                        self.state.write().watched_to = version(&object);
                        object.0.into_iter().for_each(|object| self.apply(object));
                    }
                    Ok(Event::Delete(object)) => {
                        self.state.write().watched_to = version(&object);
                        self.remove(&object);
                    }
                    Err(Some(error)) if is_optional && (error.is_forbidden() || error.is_not_found()) => {
                        doubt = doubt.after_refusal(listed_at.map(|at| at.elapsed()));
                        // Some kinds can be listed but not watched; listing again is then the only way to refresh.
                        if !has_listed && !doubt.remains() {
                            self.replace(Store::default());
                            self.set_access(Access::Withheld);
                        }
                        break;
                    }
                    Err(error) => {
                        error.inspect(|error| self.note_failure(error));
                        backoff.wait().await;
                    }
                }
            }
            tokio::time::sleep(if doubt.remains() { Doubt::PAUSE } else { RECHECK }).await;
        }
    }

    fn note_failure(&self, error: &RequestError) {
        tracing::warn!(%error, "a watch failed and will be retried");
        if self.access() != Access::Ready {
            self.set_access(Access::Failing(error.to_string()));
        }
    }
}

fn version(object: &impl Resource) -> u64 {
    object.meta().resource_version.as_deref().and_then(|version| version.parse().ok()).unwrap_or(0)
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

    /// Follows an optional kind for two minutes. Each attempt is refused, after a list and so many seconds of watching
    /// if it has a number. Later attempts work. Returns every access that the cache had, and the attempts made.
    async fn follow_through(attempts: &[Option<u64>]) -> (Vec<Access>, usize) {
        let cache = Arc::new(Cache::<Cluster>::new(Box::new(|_, _| {})));
        let mut made = 0;
        let start_watch = || {
            let attempt = attempts.get(made).copied().unwrap_or(Some(3600));
            made += 1;
            let list = attempt.into_iter().flat_map(|_| [Ok(Event::Init), Ok(Event::InitDone)]);
            stream::iter(list).chain(stream::once(async move {
                tokio::time::sleep(Duration::from_secs(attempt.unwrap_or(0))).await;
                let status = Status::failure("forbidden", "Forbidden").with_code(403);
                Err(Some(RequestError::new("watch".into(), &kube::Error::Api(status.boxed()))))
            }))
        };
        let mut accesses = Vec::new();
        let sample = async {
            for _ in 0..120 {
                tokio::time::sleep(Duration::from_secs(1)).await;
                accesses.push(cache.access());
            }
        };
        tokio::select! {
            () = cache.clone().follow(true, start_watch) => {}
            () = sample => {}
        }
        accesses.dedup();
        (accesses, made)
    }

    #[tokio::test(start_paused = true)]
    async fn a_refusal_is_doubted_for_a_while_only_after_a_watch_that_worked() {
        use Access::{Ready, Withheld};
        let revoked: Vec<_> = [Some(10)].into_iter().chain([None; 99]).collect();
        for (case, attempts, expected) in [
            ("never allowed", &[None][..], (vec![Withheld], 1)),
            ("may list but not watch", &[Some(0)], (vec![Ready], 1)),
            ("the API server restarts", &[Some(10), None, None], (vec![Ready], 4)),
            ("the right is taken away", &revoked, (vec![Ready, Withheld], 16)),
        ] {
            assert_eq!(follow_through(attempts).await, expected, "{case}");
        }
    }

    #[test]
    fn a_late_watch_event_does_not_undo_our_own_write() {
        let cache = Cache::new(Box::new(|_, _| {}));
        cache.remember(cluster(7, true));
        cache.apply(cluster(6, false));
        cache.remove(&cluster(5, false));
        assert!(cache.get("red/oak").unwrap().spec.paused);
    }

    #[test]
    fn a_late_answer_does_not_revive_a_deleted_object() {
        let cache = Cache::new(Box::new(|_, _| {}));
        cache.state.write().watched_to = 8;
        cache.remember(cluster(7, true));
        assert_eq!(cache.get("red/oak"), None);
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
        let Guarded(echo) = serde_json::from_str(text).unwrap();
        assert_eq!(wakes([answer, echo.unwrap()]), 1);
    }
}
