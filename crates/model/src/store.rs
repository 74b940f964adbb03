//! Objects of one kind, by namespace and name.

use std::{fmt::Debug, sync::Arc};

use imbl::OrdMap;
use kube::Resource;
use serde::de::DeserializeOwned;

use crate::{
    key::{ObjectKey, name_of, namespace_of},
    labels::has_label,
};

/// A kind that can be kept in a [`Store`].
pub trait Cached:
    Resource<DynamicType = ()> + DeserializeOwned + Clone + PartialEq + Debug + Send + Sync + 'static
{
    /// Drops what Berth never reads. That saves memory, and a change in it then wakes nothing.
    fn trim(&mut self) {
        self.meta_mut().managed_fields = None;
    }

    /// The name of its Cluster, for a kind that is looked up by that.
    fn cluster_name(&self) -> Option<&str> {
        None
    }
}

fn labelled_cluster(object: &impl Resource) -> Option<&str> {
    object.meta().labels.as_ref()?.get(berth_api::keys::capi::CLUSTER_NAME).map(String::as_str)
}

impl Cached for berth_api::BerthCluster {}
impl Cached for berth_api::BerthMachineTemplate {}
impl Cached for berth_api::GlobalInClusterIPPool {}
impl Cached for berth_api::InClusterIPPool {}
impl Cached for berth_api::VirtualMachineGroup {}
impl Cached for berth_api::capi::Cluster {}
impl Cached for berth_api::capi::MachineHealthCheck {}
impl Cached for berth_api::capi::MachinePool {}
impl Cached for berth_api::control_plane::ControlPlane {}

impl Cached for berth_api::BerthMachine {
    fn cluster_name(&self) -> Option<&str> {
        labelled_cluster(self)
    }
}

impl Cached for berth_api::ipam::IPAddressClaim {
    fn cluster_name(&self) -> Option<&str> {
        labelled_cluster(self)
    }
}

impl Cached for berth_api::capi::Machine {
    fn cluster_name(&self) -> Option<&str> {
        Some(&self.spec.cluster_name)
    }
}

impl Cached for berth_api::capi::MachineDeployment {
    fn cluster_name(&self) -> Option<&str> {
        Some(&self.spec.cluster_name)
    }
}

impl Cached for berth_api::capi::MachineSet {
    fn cluster_name(&self) -> Option<&str> {
        Some(&self.spec.cluster_name)
    }
}

/// Trims an object, and makes its metadata the same whether it came from a watch, an answer or a file.
pub fn reduce<K: Cached>(object: &mut K) {
    let metadata = object.meta_mut();
    (metadata.generate_name, metadata.deletion_grace_period_seconds) = (None, None);
    if let Some(annotations) = &mut metadata.annotations {
        annotations.remove(berth_api::keys::LAST_APPLIED);
    }
    // Only Berth's own conditions cite a generation. Another kind's rises with fields that Berth does not read.
    if K::group(&()) != berth_api::BerthMachine::group(&()) {
        metadata.generation = None;
    }
    object.trim();
}

/// A snapshot of one kind. Clones share their structure, so neither a clone nor a change copies it.
#[derive(Debug)]
pub struct Store<K> {
    by_namespace: OrdMap<Arc<str>, ByName<K>>,
    by_cluster: OrdMap<ObjectKey, ByName<K>>,
}

type ByName<K> = OrdMap<Arc<str>, Arc<K>>;

impl<K> Clone for Store<K> {
    fn clone(&self) -> Self {
        Self { by_namespace: self.by_namespace.clone(), by_cluster: self.by_cluster.clone() }
    }
}

impl<K> Default for Store<K> {
    fn default() -> Self {
        Self { by_namespace: OrdMap::new(), by_cluster: OrdMap::new() }
    }
}

impl<K: Cached> Store<K> {
    /// One object. Cluster-scoped kinds have an empty namespace.
    pub fn get(&self, namespace: &str, name: &str) -> Option<&Arc<K>> {
        self.by_namespace.get(namespace)?.get(name)
    }

    /// One object, by its key.
    pub fn by_key(&self, key: &ObjectKey) -> Option<&Arc<K>> {
        self.get(&key.namespace, &key.name)
    }

    /// Every object, in order.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<K>> {
        self.by_namespace.values().flat_map(OrdMap::values)
    }

    /// The objects of one namespace, by name.
    pub fn in_namespace(&self, namespace: &str) -> impl Iterator<Item = &Arc<K>> + use<'_, K> {
        self.by_namespace.get(namespace).into_iter().flat_map(OrdMap::values)
    }

    /// The objects whose [`Cached::cluster_name`] is that of `cluster`, by name.
    pub fn of_cluster(&self, cluster: &ObjectKey) -> impl Iterator<Item = &Arc<K>> + use<'_, K> {
        self.by_cluster.get(cluster).into_iter().flat_map(OrdMap::values)
    }

    /// The objects of one namespace whose label `key` is `value`.
    pub fn labelled<'a>(
        &'a self,
        namespace: &str,
        key: &'a str,
        value: &'a str,
    ) -> impl Iterator<Item = &'a K> + use<'a, K> {
        self.in_namespace(namespace).map(|object| &**object).filter(move |object| has_label(*object, key, value))
    }

    /// The objects of one namespace whose names start with `prefix`.
    pub fn starting_with(&self, namespace: &str, prefix: &str) -> impl Iterator<Item = &Arc<K>> + use<'_, K> {
        let prefix = Arc::<str>::from(prefix);
        let later = self.by_namespace.get(namespace).map(|by_name| by_name.range::<_, Arc<str>>(prefix.clone()..));
        later.into_iter().flatten().take_while(move |(name, _)| name.starts_with(&*prefix)).map(|(_, object)| object)
    }

    /// Whether it holds nothing.
    pub fn is_empty(&self) -> bool {
        self.by_namespace.is_empty()
    }

    /// Whether both are clones of one snapshot. Stores that are only equal may not be.
    pub fn is_clone_of(&self, other: &Self) -> bool {
        self.by_namespace.ptr_eq(&other.by_namespace)
    }

    /// Adds or replaces an object.
    pub fn insert(&mut self, mut object: K) {
        reduce(&mut object);
        self.insert_reduced(Arc::new(object));
    }

    /// Adds or replaces an object that has been through [`reduce`].
    pub fn insert_reduced(&mut self, object: Arc<K>) {
        let name = Arc::<str>::from(name_of(&*object));
        let by_name = self.by_namespace.entry(namespace_of(&*object).into()).or_default();
        let old = by_name.insert(name.clone(), object.clone());
        if let Some(old) = old.filter(|old| old.cluster_name() != object.cluster_name()) {
            self.unindex(&old);
        }
        if let Some(cluster) = cluster_of(&*object) {
            self.by_cluster.entry(cluster).or_default().insert(name, object);
        }
    }

    /// Removes an object.
    pub fn remove(&mut self, key: &ObjectKey) -> Option<Arc<K>> {
        let by_name = self.by_namespace.get_mut(key.namespace.as_str())?;
        let removed = by_name.remove(key.name.as_str())?;
        if by_name.is_empty() {
            self.by_namespace.remove(key.namespace.as_str());
        }
        self.unindex(&removed);
        Some(removed)
    }

    fn unindex(&mut self, object: &K) {
        let Some(cluster) = cluster_of(object) else { return };
        let Some(by_name) = self.by_cluster.get_mut(&cluster) else { return };
        by_name.remove(name_of(object));
        if by_name.is_empty() {
            self.by_cluster.remove(&cluster);
        }
    }
}

fn cluster_of(object: &impl Cached) -> Option<ObjectKey> {
    Some(ObjectKey::new(namespace_of(object), object.cluster_name()?))
}

impl<K: Cached> FromIterator<K> for Store<K> {
    fn from_iter<I: IntoIterator<Item = K>>(objects: I) -> Self {
        let mut store = Self::default();
        objects.into_iter().for_each(|object| store.insert(object));
        store
    }
}
