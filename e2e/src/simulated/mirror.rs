//! Watched objects, and the loops that act on their changes.

use std::{
    collections::{BTreeMap, HashMap, HashSet, VecDeque},
    io::Write,
    pin::pin,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use futures::{StreamExt, stream::FuturesUnordered};
use kube::runtime::{
    WatchStreamExt,
    watcher::{Config, Event, watcher},
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinSet,
};

use super::World;
use crate::{Api, api::known, manifests::Object};

const CONCURRENCY: usize = 16;

/// The keys that a change of an object wakes.
type Keys = fn(&Value) -> Vec<String>;

/// One key of one loop.
#[derive(Clone)]
struct Reader {
    queue: mpsc::UnboundedSender<String>,
    key: String,
}

impl PartialEq for Reader {
    fn eq(&self, other: &Self) -> bool {
        self.key == other.key && self.queue.same_channel(&other.queue)
    }
}

tokio::task_local! {
    static READER: Reader;
}

#[derive(Default)]
struct Shared {
    objects: BTreeMap<String, Arc<Value>>,
    subscribers: Vec<(Keys, mpsc::UnboundedSender<String>)>,
    /// Who has looked for each object since it last changed.
    readers: HashMap<String, Vec<Reader>>,
}

impl Shared {
    fn record(&mut self, object: Arc<Value>, exists: bool) {
        for (keys, sender) in &self.subscribers {
            keys(&object).into_iter().for_each(|key| _ = sender.send(key));
        }
        for reader in self.readers.remove(&object.key()).unwrap_or_default() {
            _ = reader.queue.send(reader.key);
        }
        if exists {
            self.objects.insert(object.key(), object)
        } else {
            self.objects.remove(&object.key())
        };
    }
}

/// Every object of one kind, by `namespace/name`.
#[derive(Default)]
pub(super) struct Mirror(Arc<Mutex<Shared>>);

impl Mirror {
    pub(super) async fn start(api: &Api, kind: &'static str, tasks: &mut JoinSet<Result<()>>) -> Result<Self> {
        let (shared, api) = (Arc::<Mutex<Shared>>::default(), api.all(kind));
        let (mirror, (listed, has_listed)) = (Self(shared.clone()), oneshot::channel());
        tasks.spawn(async move {
            let resource = known(kind);
            let plain = |mut object: kube::api::DynamicObject| {
                object.metadata.managed_fields = None;
                let mut object = json!(object);
                (object["kind"], object["apiVersion"]) = (json!(resource.kind), json!(resource.api_version));
                Arc::new(object)
            };
            let mut events = pin!(watcher(api, Config::default()).default_backoff());
            let (mut unlisted, mut listed) = (BTreeMap::new(), Some(listed));
            while let Some(event) = events.next().await {
                let mut shared = shared.lock();
                match event {
                    Ok(Event::Init) => unlisted = shared.objects.clone(),
                    Ok(Event::InitApply(object) | Event::Apply(object)) => {
                        let object = plain(object);
                        unlisted.remove(&object.key());
                        shared.record(object, true);
                    }
                    Ok(Event::InitDone) => {
                        std::mem::take(&mut unlisted).into_values().for_each(|gone| shared.record(gone, false));
                        listed.take().map(|listed| listed.send(()));
                    }
                    Ok(Event::Delete(object)) => shared.record(plain(object), false),
                    Err(_) => {}
                }
            }
            Ok(())
        });
        tokio::time::timeout(Duration::from_secs(120), has_listed)
            .await
            .with_context(|| format!("cannot list {kind}"))??;
        Ok(mirror)
    }

    /// A loop that calls this is woken when the object next changes, since one kind's watch can lag another's.
    pub(super) fn get(&self, key: &str) -> Option<Arc<Value>> {
        let mut shared = self.0.lock();
        if let Ok(reader) = READER.try_with(Reader::clone) {
            let readers = shared.readers.entry(key.into()).or_default();
            readers.extend((!readers.contains(&reader)).then_some(reader));
        }
        shared.objects.get(key).cloned()
    }

    /// The object of this name in the namespace of `other`.
    pub(super) fn beside(&self, other: &Value, name: &str) -> Option<Arc<Value>> {
        self.get(&format!("{}/{name}", other.namespace()))
    }

    pub(super) fn starting_with(&self, prefix: &str) -> Vec<Arc<Value>> {
        let shared = self.0.lock();
        shared
            .objects
            .range(prefix.to_owned()..)
            .take_while(|(key, _)| key.starts_with(prefix))
            .map(|(_, object)| object.clone())
            .collect()
    }
}

pub(super) struct Work<'a> {
    pub world: &'a Arc<World>,
    pub tasks: &'a mut JoinSet<Result<()>>,
}

impl Work<'_> {
    /// Calls `act` for each key that the triggers give, one call at a time for a key, and again after a failure.
    pub(super) fn on<F>(&mut self, triggers: &[(&Mirror, Keys)], act: fn(Arc<World>, String) -> F)
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let (sender, mut woken) = mpsc::unbounded_channel();
        triggers.iter().for_each(|(mirror, keys)| mirror.0.lock().subscribers.push((*keys, sender.clone())));
        let world = self.world.clone();
        self.tasks.spawn(async move {
            let mut log = std::fs::File::options()
                .create(true)
                .append(true)
                .open(world.programs.dir.join("logs/simulated.log"))?;
            let (mut waiting, mut busy, mut running) =
                (VecDeque::<String>::new(), HashSet::new(), FuturesUnordered::new());
            let mut is_waiting = HashSet::new();
            let mut last_errors = HashMap::new();
            loop {
                while let Some(at) =
                    waiting.iter().position(|key| !busy.contains(key)).filter(|_| running.len() < CONCURRENCY)
                {
                    let key = waiting.remove(at).unwrap_or_default();
                    is_waiting.remove(&key);
                    busy.insert(key.clone());
                    let reader = Reader { queue: sender.clone(), key: key.clone() };
                    let work = READER.scope(reader, act(world.clone(), key.clone()));
                    running.push(async { (key, work.await) });
                }
                tokio::select! {
                    Some(key) = woken.recv() => waiting.extend(is_waiting.insert(key.clone()).then_some(key)),
                    Some((key, result)) = running.next() => {
                        busy.remove(&key);
                        let Err(error) = result.map_err(|error| format!("{error:#}")) else { continue };
                        if last_errors.insert(key.clone(), error.clone()).as_ref() != Some(&error) {
                            writeln!(log, "{key}: {error}")?;
                        }
                        let sender = sender.clone();
                        tokio::spawn(async move {
                            tokio::time::sleep(Duration::from_millis(500)).await;
                            sender.send(key)
                        });
                    }
                }
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loop_is_woken_once_by_what_it_looked_for() {
        let (mirror, (queue, mut woken)) = (Mirror::default(), mpsc::unbounded_channel());
        let change =
            |name| mirror.0.lock().record(json!({"metadata": {"namespace": "oak", "name": name}}).into(), true);
        READER.sync_scope(Reader { queue, key: "oak/vm".into() }, || {
            assert_eq!([mirror.get("oak/claim"), mirror.get("oak/claim")], [None, None]);
        });
        change("other");
        assert!(woken.is_empty());
        change("claim");
        change("claim");
        assert_eq!(std::iter::from_fn(|| woken.try_recv().ok()).collect::<Vec<_>>(), ["oak/vm"]);
    }
}
