//! The objects of a KubeVirt cluster at one time.

use std::{
    borrow::Cow,
    collections::{BTreeMap, HashMap},
    sync::{Arc, OnceLock},
};

use berth_api::keys;
use berth_model::{ObjectKey, Scope, Source, Store, VmId, has_label, namespace_of};
use berth_placement::Labels;
use kube::ResourceExt;
use parking_lot::Mutex;

use super::{
    fields::{self, CustomResourceDefinition, Fields},
    instancetype::{
        Instancetype, Preference, VirtualMachineClusterInstancetype, VirtualMachineClusterPreference,
        VirtualMachineInstancetype, VirtualMachinePreference,
    },
    labelling::Labelling,
    objects::*,
    settings::KubeVirt,
};
use crate::{
    hosts::{Node, Pod},
    storage::Storage,
};

type Zones = Arc<BTreeMap<String, bool>>;

/// What takes a look at every host. It is worked out once for all snapshots that have the same Nodes.
#[derive(Default)]
pub(super) struct HostSurvey {
    labelling: OnceLock<Labelling>,
    /// By the label that names them: each zone, and whether all its hosts are down.
    zones: Mutex<HashMap<String, Zones>>,
}

/// The survey of the Nodes that a site's tenants have last seen.
#[derive(Default)]
pub(super) struct LastSurvey(Mutex<(Store<Node>, Arc<HostSurvey>)>);

impl LastSurvey {
    pub(super) fn of(&self, nodes: &Store<Node>) -> Arc<HostSurvey> {
        let mut last = self.0.lock();
        if !last.0.is_clone_of(nodes) {
            *last = (nodes.clone(), Arc::default());
        }
        last.1.clone()
    }
}

/// A kind that cannot be read is `None`.
#[derive(Clone, Default)]
pub(crate) struct Snapshot {
    pub(super) nodes: Option<Store<Node>>,
    pub(super) pods: Option<Store<Pod>>,
    pub(super) storage: Storage,
    pub(super) vms: Store<VirtualMachine>,
    pub(super) instances: Store<VirtualMachineInstance>,
    pub(super) migrations: Store<VirtualMachineInstanceMigration>,
    pub(super) installations: Store<KubeVirt>,
    pub(super) instancetypes: Store<VirtualMachineInstancetype>,
    pub(super) cluster_instancetypes: Store<VirtualMachineClusterInstancetype>,
    pub(super) preferences: Store<VirtualMachinePreference>,
    pub(super) cluster_preferences: Store<VirtualMachineClusterPreference>,
    pub(super) data_volumes: Store<DataVolume>,
    pub(super) networks: Store<NetworkAttachmentDefinition>,
    pub(super) runtime_classes: Store<RuntimeClass>,
    /// What a VM's spec may hold. With `None`, that is left to the API server, which refuses the rest when a VM is made.
    pub(super) vm_fields: Option<Arc<Fields>>,
    pub(super) lags: bool,
    pub(super) survey: Arc<HostSurvey>,
    /// By the id of their machine: the launcher Pods that have a host.
    pub(super) launcher_index: OnceLock<HashMap<String, Vec<Arc<Pod>>>>,
    /// By the instance.
    pub(super) migration_index: OnceLock<BTreeMap<ObjectKey, Vec<Arc<VirtualMachineInstanceMigration>>>>,
}

impl Snapshot {
    /// Reads the cluster once, for VMs in `namespace`, or in all.
    pub(crate) async fn load<S: Source>(source: &S, namespace: Option<&str>) -> Result<Self, S::Error> {
        let everywhere = || Scope::default().optional();
        let here = || Scope::of(namespace).optional();
        Ok(Self {
            nodes: source.load(everywhere()).await?,
            pods: source.load(Pod::scope()).await?,
            storage: Storage {
                claims: source.load(here()).await?,
                volumes: source.load(everywhere()).await?,
                classes: source.load(everywhere()).await?,
            },
            vms: source.load(here().labelled(keys::MACHINE)).await?.unwrap_or_default(),
            instances: source.load(here().labelled(keys::MACHINE)).await?.unwrap_or_default(),
            migrations: source.load(here()).await?.unwrap_or_default(),
            installations: source.load(everywhere()).await?.unwrap_or_default(),
            instancetypes: source.load(here()).await?.unwrap_or_default(),
            cluster_instancetypes: source.load(everywhere()).await?.unwrap_or_default(),
            preferences: source.load(here()).await?.unwrap_or_default(),
            cluster_preferences: source.load(everywhere()).await?.unwrap_or_default(),
            data_volumes: source.load(here().labelled(keys::MACHINE)).await?.unwrap_or_default(),
            networks: source.load(here()).await?.unwrap_or_default(),
            runtime_classes: source.load(everywhere()).await?.unwrap_or_default(),
            vm_fields: Some(fields::of_vms(source.load(CustomResourceDefinition::scope()).await?.as_ref())),
            ..Self::default()
        })
    }

    /// Fills what files leave out: KubeVirt's default settings, and that claims and Pods not given do not exist.
    pub(crate) fn with_defaults(mut self) -> Self {
        if self.installations.is_empty() {
            self.installations.insert(KubeVirt::default());
        }
        self.storage.claims.get_or_insert_default();
        self.pods.get_or_insert_default();
        // Whoever gives storage classes means disks to be checked.
        if self.storage.classes.is_some() {
            self.storage.volumes.get_or_insert_default();
        }
        self
    }

    pub(super) fn zones_by(&self, key: &str) -> Zones {
        let survey = || {
            let mut is_dead: BTreeMap<&String, bool> = BTreeMap::new();
            for node in self.vm_hosts() {
                if let Some(zone) = node.labels.get(key) {
                    *is_dead.entry(zone).or_insert(true) &= node.is_down();
                }
            }
            Arc::new(is_dead.into_iter().map(|(zone, is_dead)| (zone.clone(), is_dead)).collect())
        };
        self.survey.zones.lock().entry(key.into()).or_insert_with(survey).clone()
    }

    pub(super) fn launcher_of(&self, vm: &VmId) -> Option<&Pod> {
        self.launchers_of(vm).last()
    }

    /// A VM has two while it migrates.
    pub(super) fn launchers_of<'a, 'v>(&'a self, vm: &'v VmId) -> impl Iterator<Item = &'a Pod> + use<'a, 'v> {
        let index = self.launcher_index.get_or_init(|| {
            let mut index: HashMap<_, Vec<_>> = HashMap::new();
            for pod in self.pods.iter().flat_map(Store::iter).filter(|pod| pod.host().is_some()) {
                let machine =
                    pod.labels().get(keys::MACHINE).filter(|_| has_label(&**pod, "kubevirt.io", "virt-launcher"));
                if let Some(machine) = machine {
                    index.entry(machine.clone()).or_default().push(pod.clone());
                }
            }
            index
        });
        index.get(&vm.machine).into_iter().flatten().map(Arc::as_ref).filter(|pod| namespace_of(*pod) == vm.namespace)
    }

    pub(super) fn migrations_of(&self, vm: &VmId) -> &[Arc<VirtualMachineInstanceMigration>] {
        let index = self.migration_index.get_or_init(|| {
            let mut index: BTreeMap<_, Vec<_>> = BTreeMap::new();
            for migration in self.migrations.iter() {
                index
                    .entry(ObjectKey::new(namespace_of(&**migration), &migration.spec.vmi_name))
                    .or_default()
                    .push(migration.clone());
            }
            index
        });
        index.get(&vm.key()).map_or(&[], Vec::as_slice)
    }

    /// With default settings, if it cannot be read.
    pub(super) fn installation(&self) -> Cow<'_, KubeVirt> {
        self.installations.iter().next().map_or_else(Cow::default, |kubevirt| Cow::Borrowed(&**kubevirt))
    }

    pub(super) fn instancetype(&self, namespace: &str, matcher: &Matcher) -> Option<&Instancetype> {
        match matcher.kind.to_ascii_lowercase().starts_with("virtualmachineinstancetype") {
            true => self.instancetypes.get(namespace, &matcher.name).map(|found| &found.spec),
            false => self.cluster_instancetypes.get("", &matcher.name).map(|found| &found.spec),
        }
    }

    pub(super) fn preference(&self, namespace: &str, matcher: &Matcher) -> Option<&Preference> {
        match matcher.kind.to_ascii_lowercase().starts_with("virtualmachinepreference") {
            true => self.preferences.get(namespace, &matcher.name).map(|found| &found.spec),
            false => self.cluster_preferences.get("", &matcher.name).map(|found| &found.spec),
        }
    }

    /// `name` may start with another namespace.
    pub(super) fn network(&self, namespace: &str, name: &str) -> Option<&NetworkAttachmentDefinition> {
        let (namespace, name) = name.split_once('/').unwrap_or((namespace, name));
        self.networks.get(namespace, name).map(|found| &**found)
    }

    pub(super) fn all_labels(&self) -> impl Iterator<Item = &Labels> {
        self.nodes.iter().flat_map(Store::iter).map(|node| &*node.labels)
    }

    pub(super) fn labelling(&self) -> Labelling {
        *self.survey.labelling.get_or_init(|| Labelling::of(self.all_labels()))
    }
}
