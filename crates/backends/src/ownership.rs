//! What every backend does alike: proving that an object is Berth's before it is used, changed or deleted.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use berth_api::{keys, names, partial_resource};
use berth_model::{
    Blueprint, Cached, Holding, Manifests, ObjectKey, Scope, Vm, VmId, has_label, key_of, name_of, namespace_of,
};
use berth_placement::Labels;
use berth_runtime::{Access, Cache, MetadataEvent, Server, SharedCache, SharedWatch, Tasks, observe_metadata};
use k8s_openapi::ByteString;
use kube::{Resource, ResourceExt, api::DeleteParams};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{Change, Error, Listener, Unavailable, bootstrap_data};

partial_resource! {
    /// Without its data.
    pub(crate) struct Secret("", "v1", "secrets", NamespaceResourceScope) {}
}

partial_resource! {
    /// A Secret that is read for a moment, and never kept or shown.
    struct OpenSecret("", "v1", "secrets", NamespaceResourceScope) {
        data: BTreeMap<String, ByteString>,
    }
}

impl Cached for Secret {}

/// The metadata of an object that is made for one VM.
pub(crate) fn machines_own(blueprint: &Blueprint, name: &str) -> Value {
    let Blueprint { id, labels, .. } = blueprint;
    let labels = subset(labels, &[keys::CLUSTER, keys::MACHINE]);
    json!({"name": name, "namespace": id.namespace, "labels": labels, "annotations": {keys::OWNER: id.owner}})
}

/// The Secret for a VM's bootstrap data, without the data.
pub(crate) fn user_data(blueprint: &Blueprint) -> Value {
    let metadata = machines_own(blueprint, &names::user_data_name(&blueprint.id.name));
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata})
}

pub(crate) fn subset(labels: &Labels, keys: &[&str]) -> Labels {
    keys.iter().filter_map(|key| Some(((*key).into(), labels.get(*key)?.clone()))).collect()
}

/// Drops the metadata by which Berth does not find or judge an object.
pub(crate) fn keep_identity(object: &mut impl ResourceExt) {
    object.labels_mut().retain(|key, _| key == keys::MACHINE);
    object.annotations_mut().retain(|key, _| key.starts_with(keys::DOMAIN));
    (object.meta_mut().finalizers, object.meta_mut().owner_references) = (None, None);
}

pub(crate) fn owner(object: &impl Resource) -> Option<ObjectKey> {
    object.annotations().get(keys::OWNER).map(|owner| ObjectKey::parse(owner))
}

/// The VMs that name their owner, and the disks that have been kept.
pub(crate) fn holdings<'a, Vm: Cached, Disk: Cached>(
    vms: impl Iterator<Item = &'a Arc<Vm>>,
    disks: impl Iterator<Item = &'a Arc<Disk>>,
) -> Vec<Holding> {
    let vms = vms.filter_map(|vm| Some(Holding { object: describe(&**vm), owner: Some(owner(&**vm)?) }));
    let kept = disks.filter(|disk| disk.annotations().contains_key(keys::KEPT));
    vms.chain(kept.map(|disk| Holding { object: describe(&**disk), owner: None })).collect()
}

pub(crate) fn describe<K: Cached>(object: &K) -> String {
    format!("{} {}", K::kind(&()), key_of(object))
}

/// Whether caches with these accesses make a snapshot.
pub(crate) fn availability(accesses: &[Access]) -> Result<(), Unavailable> {
    for access in accesses {
        if let Access::Failing(why) | Access::Stale(why) = access {
            return Err(Unavailable::Failing(why.clone()));
        }
    }
    if accesses.contains(&Access::Syncing) { Err(Unavailable::Syncing) } else { Ok(()) }
}

/// One server, the watches on it, and requests that touch only what is Berth's. Dropping it ends them.
pub(crate) struct OwningClient {
    pub server: Server,
    pub listener: Listener,
    pub tasks: Tasks,
    /// Objects that something waits to see the end of, each with the waiter.
    awaited: Arc<Mutex<BTreeSet<String>>>,
}

impl OwningClient {
    pub(crate) fn new(server: Server, listener: Listener) -> Self {
        Self { server, listener, tasks: Tasks::default(), awaited: Arc::default() }
    }

    /// Tells the listener of a change in an object's own terms, and of any change of access.
    pub(crate) fn watch<K: Cached, I: IntoIterator<Item = Change>>(
        &self,
        scope: Scope,
        changes: impl Fn(&K) -> I + Send + Sync + 'static,
    ) -> Arc<Cache<K>> {
        let listener = self.listener.clone();
        Cache::start(&self.server, scope, &self.tasks, move |old, new| match new.or(old) {
            Some(object) => changes(object).into_iter().for_each(&*listener),
            None => listener(Change::Access),
        })
    }

    /// Watches a kind that is alike for all tenants of a site.
    pub(crate) fn share<K: Cached, I: IntoIterator<Item = Change>>(
        &self,
        scope: Scope,
        watch: &Arc<SharedWatch<K>>,
        changes: impl Fn(&K) -> I + Send + Sync + 'static,
    ) -> Arc<SharedCache<K>> {
        let listener = self.listener.clone();
        SharedCache::start(&self.server, scope, &self.tasks, watch, move |object| match object {
            Some(object) => changes(object).into_iter().for_each(&*listener),
            None => listener(Change::Access),
        })
    }

    /// Reports `change` once `object` is gone. Only Berth's own objects are watched otherwise.
    pub(crate) fn await_end<K: Cached>(&self, object: &K, change: Change) {
        let key = format!("{} {change:?}", describe(object));
        if !self.awaited.lock().insert(key.clone()) {
            return;
        }
        let server = self.server.clone();
        let listener = self.listener.clone();
        let awaited = self.awaited.clone();
        let scope = Scope::named(namespace_of(object), name_of(object));
        self.tasks.spawn(async move {
            let mut was_listed = false;
            observe_metadata::<K>(server, scope, |event| match event {
                MetadataEvent::ListEnded => std::mem::take(&mut was_listed),
                MetadataEvent::Deleted(_) => false,
                MetadataEvent::Present(_) => {
                    was_listed = true;
                    true
                }
            })
            .await;
            awaited.lock().remove(&key);
            listener(change);
        });
    }

    /// Passes `object` on if its `label` is `value`.
    pub(crate) fn claim<K: Cached>(&self, object: K, (label, value): (&str, &str), waiter: Change) -> Result<K, Error> {
        if has_label(&object, label, value) {
            return Ok(object);
        }
        self.await_end(&object, waiter);
        Err(Error::NameTaken {
            object: describe(&object),
            owner: owner(&object).map_or("someone else".into(), |owner| owner.to_string()),
        })
    }

    /// Reads an object whose name the machine wants. It is an error if that is someone else's.
    pub(crate) async fn claim_name<K: Cached>(&self, id: &VmId, name: &str) -> Result<Option<K>, Error> {
        let found = self.server.get::<K>(&id.namespace, name).await?;
        found
            .map(|object| self.claim(object, (keys::MACHINE, &id.machine), Change::Machine(id.owner.clone())))
            .transpose()
    }

    pub(crate) async fn get_if_ours<K: Cached>(&self, id: &VmId, name: &str) -> Result<Option<K>, Error> {
        Ok(self
            .server
            .get::<K>(&id.namespace, name)
            .await?
            .filter(|object| has_label(object, keys::MACHINE, &id.machine)))
    }

    /// The machine's VM or instance, by the server's word. The cache gives its name, since the one on record may be wrong.
    pub(crate) async fn find<K: Cached>(&self, cache: &Cache<K>, id: &VmId) -> Result<Option<K>, Error> {
        if let Some(found) = self.get_if_ours(id, &id.name).await? {
            return Ok(Some(found));
        }
        let cached = cache.store();
        let other = cached.labelled(&id.namespace, keys::MACHINE, &id.machine).find(|one| name_of(*one) != id.name);
        match other {
            Some(other) => self.get_if_ours(id, name_of(other)).await,
            None => Ok(None),
        }
    }

    /// It is an error if the disk is one that an earlier machine of the same name has left.
    pub(crate) fn refuse_kept<K: Cached>(&self, disk: &K, id: &VmId) -> Result<(), Error> {
        if !disk.annotations().contains_key(keys::KEPT) {
            return Ok(());
        }
        self.await_end(disk, Change::Machine(id.owner.clone()));
        Err(Error::NameTaken { object: describe(disk), owner: "an earlier machine, whose data it keeps".into() })
    }

    /// Deletes it in the foreground, so that it outlasts what it owns. Returns its description.
    pub(crate) async fn remove<K: Cached>(&self, object: &K) -> Result<String, Error> {
        if object.meta().deletion_timestamp.is_none() {
            self.server.delete(object, DeleteParams::foreground()).await?;
        }
        Ok(describe(object))
    }

    /// Creates the Secret with `data` under `key`, or refreshes the one that an earlier attempt left.
    pub(crate) async fn put_user_data(
        &self,
        id: &VmId,
        manifests: &Manifests,
        key: &str,
        data: &[u8],
    ) -> Result<(), Error> {
        let mut secret = manifests.user_data.clone();
        secret["data"] = json!({key: ByteString(data.into())});
        if let Some(network_data) = &manifests.network_data {
            secret["data"]["networkdata"] = json!(ByteString(network_data.clone().into()));
        }
        match self.server.create::<Secret>(&secret).await {
            Err(error) if error.is_conflict() => {
                let existing = self.claim_name::<Secret>(id, &names::user_data_name(&id.name)).await?.ok_or(error)?;
                self.server.update(&existing, json!({"data": secret["data"]})).await?
            }
            created => created?,
        };
        Ok(())
    }

    /// Cuts the data under `key` down to what later boots need. Returns false if that cannot be told, so all of it stays.
    pub(crate) async fn cut_user_data(&self, vm: &Vm, key: &str) -> Result<bool, Error> {
        let VmId { namespace, name, machine, .. } = &vm.id;
        let secret = self.server.get::<OpenSecret>(namespace, &names::user_data_name(name)).await?;
        let Some(secret) = secret.filter(|secret| has_label(secret, keys::MACHINE, machine)) else { return Ok(true) };
        let Some(ByteString(data)) = secret.data.get(key) else { return Ok(true) };
        let Some(left) = bootstrap_data::remainder(data, !vm.is_ephemeral) else { return Ok(false) };
        if left.as_bytes() != data {
            self.server.update(&secret, json!({"data": {key: ByteString(left.into())}})).await?;
        }
        Ok(true)
    }

    /// The Secret is found by its label, since the VM's name on record may be wrong.
    pub(crate) async fn delete_user_data(&self, id: &VmId) -> Result<(), Error> {
        let secrets = match self.get_if_ours::<Secret>(id, &names::user_data_name(&id.name)).await? {
            Some(secret) => vec![secret],
            None => self.server.list(&machines_scope(id)).await?,
        };
        for secret in &secrets {
            self.server.delete(secret, DeleteParams::background()).await?;
        }
        Ok(())
    }
}

/// Selects what has been made for one machine.
pub(crate) fn machines_scope(id: &VmId) -> Scope {
    Scope::of(Some(&id.namespace)).labelled(&format!("{}={}", keys::MACHINE, id.machine))
}
