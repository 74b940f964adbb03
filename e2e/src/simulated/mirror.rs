//! Watched objects.

use std::{
    collections::{BTreeMap, HashMap},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use futures::StreamExt;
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

use crate::{Api, api::known, manifests::Object};

/// The keys that a change of an object wakes.
pub(super) type Keys = fn(&Value) -> Vec<String>;

/// One key of one loop.
#[derive(Clone)]
pub(super) struct Reader {
    pub queue: mpsc::UnboundedSender<String>,
    pub key: String,
}

impl PartialEq for Reader {
    fn eq(&self, other: &Self) -> bool {
        self.key == other.key && self.queue.same_channel(&other.queue)
    }
}

tokio::task_local! {
    pub(super) static READER: Reader;
}

#[derive(Default)]
pub(super) struct Shared {
    objects: BTreeMap<String, Arc<Value>>,
    pub subscribers: Vec<(Keys, mpsc::UnboundedSender<String>)>,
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
#[derive(Clone, Default)]
pub(super) struct Mirror(pub Arc<Mutex<Shared>>);

impl Mirror {
    pub(super) async fn start(api: &Api, kind: &'static str, tasks: &mut JoinSet<Result<()>>) -> Result<Self> {
        let shared = Arc::<Mutex<Shared>>::default();
        let api = api.all(kind);
        let mirror = Self(shared.clone());
        let (listed, has_listed) = oneshot::channel();
        tasks.spawn(async move {
            let resource = known(kind);
            let plain = |mut object: kube::api::DynamicObject| {
                object.metadata.managed_fields = None;
                let mut object = json!(object);
                (object["kind"], object["apiVersion"]) = (json!(resource.kind), json!(resource.api_version));
                Arc::new(object)
            };
            let mut events = pin!(watcher(api, Config::default()).default_backoff());
            let mut unlisted = BTreeMap::new();
            let mut listed = Some(listed);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loop_is_woken_once_by_what_it_looked_for() {
        let mirror = Mirror::default();
        let (queue, mut woken) = mpsc::unbounded_channel();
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
