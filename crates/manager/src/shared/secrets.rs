//! Secrets are read when needed and never cached. A watch on their metadata tells readers when to read again.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use berth_api::partial_resource;
use berth_model::{Cached, ObjectKey, Scope};
use berth_runtime::{MetadataEvent, RequestError, Server, Tasks, observe_metadata};
use k8s_openapi::ByteString;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::queues::Queues;

partial_resource! {
    pub(crate) struct Secret("", "v1", "secrets", NamespaceResourceScope) {
        data: Data,
    }
}

impl Cached for Secret {}

#[derive(Clone, Default, PartialEq, serde::Deserialize)]
pub(crate) struct Data(BTreeMap<String, ByteString>);

impl std::fmt::Debug for Data {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

impl Secret {
    pub(crate) fn value(&self, key: &str) -> Option<&[u8]> {
        self.data.0.get(key).map(|bytes| bytes.0.as_slice()).filter(|bytes| !bytes.is_empty())
    }
}

/// The BerthCluster or BerthMachine for which a Secret was read.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reader {
    Cluster(ObjectKey),
    Machine(ObjectKey),
}

pub(crate) struct Secrets {
    server: Server,
    /// For each Secret, those who have read it since it last changed, each with whether it may go by what it read.
    readers: Mutex<HashMap<ObjectKey, BTreeMap<Reader, bool>>>,
}

impl Secrets {
    /// Starts the watch, and returns when it is up.
    pub(crate) async fn watch(server: &Server, scope: Scope, tasks: &Tasks, queues: Arc<Queues>) -> Arc<Self> {
        let secrets = Arc::new(Self { server: server.clone(), readers: Mutex::default() });
        let has_listed = Arc::new(Notify::new());
        let shared = secrets.clone();
        let listed = has_listed.clone();
        tasks.spawn(observe_metadata::<Secret>(server.clone(), scope, move |event| {
            let readers: Vec<_> = match event {
                MetadataEvent::Present(secret) | MetadataEvent::Deleted(secret) => {
                    shared.readers.lock().remove(&secret.into()).into_iter().collect()
                }
                MetadataEvent::ListEnded => {
                    listed.notify_one();
                    shared.readers.lock().drain().map(|(_, readers)| readers).collect()
                }
            };
            for (reader, _) in readers.into_iter().flatten() {
                match reader {
                    Reader::Cluster(key) => queues.berth_clusters.wake(&key),
                    Reader::Machine(key) => queues.machines.wake(&key),
                }
            }
            true
        }));
        has_listed.notified().await;
        secrets
    }

    /// Reads a Secret, and wakes `reader` when it next changes or appears.
    pub(crate) async fn read(&self, secret: &ObjectKey, reader: &Reader) -> Result<Option<Secret>, RequestError> {
        self.readers.lock().entry(secret.clone()).or_default().insert(reader.clone(), true);
        self.server.get(&secret.namespace, &secret.name).await.inspect_err(|_| self.forget(reader))
    }

    /// Whether what `reader` last read, or failed to find, still holds.
    pub(crate) fn is_unchanged(&self, secret: &ObjectKey, reader: &Reader) -> bool {
        self.readers.lock().get(secret).is_some_and(|readers| readers.get(reader) == Some(&true))
    }

    /// Makes `reader` read one Secret again. It is still woken when that changes.
    pub(crate) fn expire(&self, secret: &ObjectKey, reader: &Reader) {
        if let Some(is_current) = self.readers.lock().get_mut(secret).and_then(|readers| readers.get_mut(reader)) {
            *is_current = false;
        }
    }

    pub(crate) fn forget(&self, reader: &Reader) {
        self.readers.lock().retain(|_, readers| {
            readers.remove(reader);
            !readers.is_empty()
        });
    }
}
