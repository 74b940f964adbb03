//! A [`Store`] that a watch keeps fresh.
//!
//! kube's own reflector cannot take in Berth's own writes, nor say that a kind is forbidden. The planner needs
//! the first so that it never decides twice, and namespace-only roles need the second.

use std::{
    borrow::Cow,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::StreamExt;
use kube::{
    Api, Resource,
    core::{DynamicResourceScope, ObjectMeta, PartialObjectMeta},
    runtime::watcher::{self, Event, watcher},
};
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Deserializer, de};
use serde_json::value::RawValue;
use tokio::task::JoinSet;

use super::{Cached, RequestError, Server, Store, key_of, server::PAGE_SIZE};

/// How often to ask again for an optional kind that is forbidden or not installed.
const RECHECK: Duration = Duration::from_secs(300);
const LONGEST_BACKOFF: Duration = Duration::from_secs(10);

/// Which objects of a kind to read.
#[derive(Debug, Clone, Default)]
pub struct Scope {
    /// `None` for all.
    pub namespace: Option<String>,
    /// A label selector.
    pub labels: Option<String>,
    /// A field selector.
    pub fields: Option<String>,
    /// Berth can do without the kind.
    pub is_optional: bool,
}

impl Scope {
    /// One namespace, or all.
    pub fn of(namespace: Option<&str>) -> Self {
        Self { namespace: namespace.map(Into::into), ..Self::default() }
    }

    /// One object.
    pub fn named(namespace: &str, name: &str) -> Self {
        Self { fields: Some(format!("metadata.name={name}")), ..Self::of(Some(namespace)) }
    }

    /// Only objects that have this label.
    pub fn labelled(self, label: &str) -> Self {
        Self { labels: Some(label.into()), ..self }
    }

    /// Berth can do without the kind.
    pub fn optional(self) -> Self {
        Self { is_optional: true, ..self }
    }
}

/// Somewhere to read objects from once, such as files.
pub trait Source {
    /// What can go wrong.
    type Error;

    /// `None` if an optional kind cannot be had.
    fn load<K: Cached>(&self, scope: Scope) -> impl Future<Output = Result<Option<Store<K>>, Self::Error>>;
}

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

/// Background tasks that end when this is dropped.
#[derive(Default)]
pub struct Tasks(Mutex<JoinSet<()>>);

impl Tasks {
    /// Starts one.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let mut tasks = self.0.lock();
        while tasks.try_join_next().is_some() {}
        tasks.spawn(task);
    }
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
        tasks.spawn(cache.clone().run(api(server, &scope), scope));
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
        object.trim();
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

    async fn run(self: Arc<Self>, api: Api<Guarded<K>>, scope: Scope) {
        let (mut backoff, mut doubt) = (Backoff::default(), Doubt::default());
        loop {
            let mut events = pin!(watcher(api.clone(), watcher_config(&scope)));
            let (mut listed, mut has_listed, mut listed_at) = (Store::default(), false, None);
            while let Some(event) = events.next().await {
                match event.map_err(|error| describe::<K>(&error)) {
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
                        backoff = Backoff::default();
                        self.state.write().watched_to = version(&object);
                        object.0.into_iter().for_each(|object| self.apply(object));
                    }
                    Ok(Event::Delete(object)) => {
                        self.state.write().watched_to = version(&object);
                        self.remove(&object);
                    }
                    Err(Some(error)) if scope.is_optional && (error.is_forbidden() || error.is_not_found()) => {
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

/// Tells `on_event` of the objects in `scope` and keeps none of them, until it returns false. It is given `None`
/// after each full list, since deletions may have been missed before.
pub async fn observe_metadata<K: Cached>(
    server: Server,
    scope: Scope,
    mut on_event: impl FnMut(Option<Event<&ObjectMeta>>) -> bool,
) {
    let api: Api<PartialObjectMeta<Guarded<K>>> = api(&server, &scope);
    let mut events = pin!(watcher(api, watcher_config(&scope)));
    let mut backoff = Backoff::default();
    while let Some(event) = events.next().await {
        let goes_on = match event {
            Ok(Event::Init) => true,
            Ok(Event::InitDone) => on_event(None),
            Ok(Event::InitApply(object) | Event::Apply(object)) => on_event(Some(Event::Apply(&object.metadata))),
            Ok(Event::Delete(object)) => on_event(Some(Event::Delete(&object.metadata))),
            Err(error) => {
                describe::<K>(&error).inspect(|error| tracing::warn!(%error, "a watch failed and will be retried"));
                backoff.wait().await;
                true
            }
        };
        if !goes_on {
            return;
        }
    }
}

/// How many more refusals it takes to believe one. An API server that has just started refuses everyone until it has
/// read the roles and the CRDs.
#[derive(Default, Clone, Copy)]
struct Doubt(u8);

impl Doubt {
    const PAUSE: Duration = Duration::from_secs(2);

    /// `since_list` is how long ago this attempt's list was granted, if it was.
    fn after_refusal(self, since_list: Option<Duration>) -> Self {
        Self(match since_list {
            // The watch was granted too, or the refusal would have come at once.
            Some(age) if age > Duration::from_secs(1) => 15,
            Some(_) => 0,
            None => self.0.saturating_sub(1),
        })
    }

    fn remains(self) -> bool {
        self.0 > 0
    }
}

#[derive(Default)]
struct Backoff(Duration);

impl Backoff {
    async fn wait(&mut self) {
        self.0 = (self.0 * 2).clamp(Duration::from_millis(200), LONGEST_BACKOFF);
        tokio::time::sleep(self.0).await;
    }
}

/// `None` for a watch that has merely expired.
fn describe<K: Cached>(error: &watcher::Error) -> Option<RequestError> {
    let action = format!("watch {}", K::plural(&()));
    match error {
        watcher::Error::InitialListFailed(error)
        | watcher::Error::WatchStartFailed(error)
        | watcher::Error::WatchFailed(error) => Some(RequestError::new(action, error)),
        watcher::Error::WatchError(status) if status.code != 410 => {
            Some(RequestError::new(action, &kube::Error::Api(status.clone())))
        }
        _ => None,
    }
}

fn api<K: Resource<DynamicType = (), Scope = DynamicResourceScope>>(server: &Server, scope: &Scope) -> Api<K> {
    match &scope.namespace {
        Some(namespace) => Api::namespaced_with(server.client().clone(), namespace, &()),
        None => Api::all(server.client().clone()),
    }
}

fn watcher_config(scope: &Scope) -> watcher::Config {
    let (label_selector, field_selector) = (scope.labels.clone(), scope.fields.clone());
    watcher::Config { label_selector, field_selector, ..watcher::Config::default() }.page_size(PAGE_SIZE)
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

/// An object, or the metadata of one that cannot be read, which would otherwise fail its whole list.
#[derive(Debug, Clone)]
struct Guarded<K>(Result<K, Box<ObjectMeta>>);

impl<'de, K: Cached> Deserialize<'de> for Guarded<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Named {
            metadata: Box<ObjectMeta>,
        }

        let raw = Box::<RawValue>::deserialize(deserializer)?;
        Ok(Self(match serde_json::from_str(raw.get()) {
            Ok(object) => Ok(object),
            Err(error) => {
                let Named { metadata } = serde_json::from_str(raw.get()).map_err(de::Error::custom)?;
                tracing::error!(kind = %K::kind(&()), namespace = metadata.namespace, name = metadata.name, %error, "ignoring an unreadable object");
                Err(metadata)
            }
        }))
    }
}

impl<K: Cached> Resource for Guarded<K> {
    type DynamicType = ();
    type Scope = DynamicResourceScope;

    fn kind(kind: &()) -> Cow<'_, str> {
        K::kind(kind)
    }

    fn group(kind: &()) -> Cow<'_, str> {
        K::group(kind)
    }

    fn version(kind: &()) -> Cow<'_, str> {
        K::version(kind)
    }

    fn plural(kind: &()) -> Cow<'_, str> {
        K::plural(kind)
    }

    fn meta(&self) -> &ObjectMeta {
        self.0.as_ref().map_or_else(|metadata| metadata, K::meta)
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        self.0.as_mut().map_or_else(|metadata| metadata, K::meta_mut)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use berth_api::capi::Cluster;
    use serde_json::json;

    use super::*;

    fn cluster(version: u32, paused: bool) -> Cluster {
        let metadata = json!({"namespace": "red", "name": "oak", "resourceVersion": version.to_string()});
        serde_json::from_value(json!({"metadata": metadata, "spec": {"paused": paused}})).unwrap()
    }

    #[test]
    fn a_refusal_is_doubted_for_a_while_only_after_a_watch_that_worked() {
        assert!(!Doubt::default().after_refusal(None).remains());
        let doubt = Doubt::default().after_refusal(Some(Duration::from_secs(10)));
        assert!(doubt.after_refusal(None).remains());
        assert!(!doubt.after_refusal(Some(Duration::from_millis(5))).remains());
        assert!(!(0..15).fold(doubt, |doubt, _| doubt.after_refusal(None)).remains());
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

    #[test]
    fn a_change_in_unread_fields_wakes_nobody() {
        let calls = Arc::new(AtomicUsize::new(0));
        let counter = calls.clone();
        let cache = Cache::new(Box::new(move |_, _| _ = counter.fetch_add(1, Ordering::Relaxed)));
        [cluster(1, false), cluster(2, false), cluster(3, true)].into_iter().for_each(|object| cache.apply(object));
        assert_eq!(calls.load(Ordering::Relaxed), 2);
    }

    #[test]
    fn one_unreadable_object_does_not_fail_its_list() {
        let list = r#"[{"metadata": {"name": "bad"}, "spec": {"paused": 3}}, {"metadata": {"name": "good"}}]"#;
        let objects: Vec<Guarded<Cluster>> = serde_json::from_str(list).unwrap();
        assert_eq!(
            objects.iter().map(|object| (key_of(object), object.0.is_ok())).collect::<Vec<_>>(),
            [("/bad".into(), false), ("/good".into(), true)]
        );
    }
}
