//! The objects of a KubeVirt cluster at one time.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{Arc, OnceLock},
};

use berth_api::{LabelSelector, keys};
use berth_model::{ObjectKey, Scope, Source, Store, VmId, has_label, namespace_of, selects};
use berth_placement::{Host, Labels, Priority, SiteId};
use kube::ResourceExt;
use parking_lot::Mutex;

use super::{
    fields::{self, CustomResourceDefinition, Fields},
    instancetype::{
        Instancetype, Preference, Spec, VirtualMachineClusterInstancetype, VirtualMachineClusterPreference,
        VirtualMachineInstancetype, VirtualMachinePreference,
    },
    labelling::Labelling,
    network_definitions::Definitions,
    objects::*,
    settings::KubeVirt,
    tsc,
};
use crate::{
    hosts::{Namespace, Node, Pod, hosts},
    limit_ranges::LimitRange,
    priorities::{PriorityClass, priority_of},
    quotas::ResourceQuota,
    storage::Storage,
};

type Zones = Arc<BTreeMap<String, bool>>;

/// What takes a look at every host. It is worked out once for all snapshots that have the same Nodes.
#[derive(Default)]
pub(super) struct HostSurvey {
    labelling: OnceLock<Labelling>,
    tsc_frequencies: OnceLock<BTreeSet<i64>>,
    bare_hosts: OnceLock<Vec<Host>>,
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
    pub(super) namespaces: Option<Store<Namespace>>,
    pub(super) quotas: Option<Store<ResourceQuota>>,
    pub(super) limit_ranges: Option<Store<LimitRange>>,
    pub(super) priority_classes: Option<Store<PriorityClass>>,
    /// It is from files, so a kind that it lacks was not forbidden.
    pub(super) is_whole: bool,
    pub(super) vms: Store<VirtualMachine>,
    pub(super) instances: Store<VirtualMachineInstance>,
    pub(super) migrations: Store<VirtualMachineInstanceMigration>,
    pub(super) installations: Store<KubeVirt>,
    pub(super) instancetypes: Store<VirtualMachineInstancetype>,
    pub(super) cluster_instancetypes: Store<VirtualMachineClusterInstancetype>,
    pub(super) preferences: Store<VirtualMachinePreference>,
    pub(super) cluster_preferences: Store<VirtualMachineClusterPreference>,
    pub(super) data_volumes: Store<DataVolume>,
    pub(super) networks: Definitions,
    pub(super) runtime_classes: Store<RuntimeClass>,
    /// What a VM's spec may hold. With `None`, that is left to the API server, which refuses the rest when a VM is made.
    pub(super) vm_fields: Option<Arc<Fields>>,
    pub(super) lags: bool,
    pub(super) survey: Arc<HostSurvey>,
    /// By the id of their machine: the launcher Pods that have a host.
    pub(super) launcher_index: OnceLock<HashMap<String, Vec<Arc<Pod>>>>,
    /// The Pods of others that have a required anti-affinity.
    pub(super) repelling_index: OnceLock<Vec<Arc<Pod>>>,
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
                drivers: source.load(everywhere()).await?.unwrap_or_default(),
                capacities: source.load(everywhere()).await?,
                driver_nodes: source.load(everywhere()).await?.unwrap_or_default(),
            },
            namespaces: source.load(everywhere()).await?,
            quotas: source.load(here()).await?,
            limit_ranges: source.load(here()).await?,
            priority_classes: source.load(everywhere()).await?,
            vms: source.load(here().labelled(keys::MACHINE)).await?.unwrap_or_default(),
            instances: source.load(here().labelled(keys::MACHINE)).await?.unwrap_or_default(),
            migrations: source.load(here()).await?.unwrap_or_default(),
            installations: source.load(everywhere()).await?.unwrap_or_default(),
            instancetypes: source.load(here()).await?.unwrap_or_default(),
            cluster_instancetypes: source.load(everywhere()).await?.unwrap_or_default(),
            preferences: source.load(here()).await?.unwrap_or_default(),
            cluster_preferences: source.load(everywhere()).await?.unwrap_or_default(),
            data_volumes: source.load(here().labelled(keys::MACHINE)).await?.unwrap_or_default(),
            networks: Definitions { own: source.load(here()).await?, all: source.load(everywhere()).await? },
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
        self.is_whole = true;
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

    pub(super) fn instancetype(&self, namespace: &str, matcher: &Matcher) -> Option<&Spec<Instancetype>> {
        match matcher.is_namespaced() {
            true => self.instancetypes.get(namespace, &matcher.name).map(|found| &found.spec),
            false => self.cluster_instancetypes.get("", &matcher.name).map(|found| &found.spec),
        }
    }

    pub(super) fn preference(&self, namespace: &str, matcher: &Matcher) -> Option<&Spec<Preference>> {
        match matcher.is_namespaced() {
            true => self.preferences.get(namespace, &matcher.name).map(|found| &found.spec),
            false => self.cluster_preferences.get("", &matcher.name).map(|found| &found.spec),
        }
    }

    pub(super) fn namespace(&self, name: &str) -> Option<&Namespace> {
        self.namespaces.as_ref()?.get("", name).map(|found| &**found)
    }

    /// A namespace whose labels are not known may be selected.
    pub(super) fn may_select_namespace(&self, selector: &LabelSelector, name: &str) -> bool {
        self.namespace(name).is_none_or(|namespace| selects(selector, namespace.labels()))
    }

    /// The class and the rank of a VM that names `class`, or none. `None` if that is not known.
    pub(super) fn priority<'a>(&'a self, class: &'a str) -> Option<(&'a str, Priority)> {
        // A default class that may not be read could have any value.
        let is_known = !class.is_empty() || self.priority_classes.is_some() || self.is_whole;
        priority_of(self.priority_classes.as_ref(), class).filter(|_| is_known)
    }

    pub(super) fn repelling_pods(&self) -> &[Arc<Pod>] {
        self.repelling_index.get_or_init(|| {
            let pods = self
                .pods
                .iter()
                .flat_map(Store::iter)
                .filter(|pod| !pod.spec.repels.is_empty() && pod.host().is_some());
            pods.filter(|pod| !pod.labels().contains_key(keys::MACHINE)).cloned().collect()
        })
    }

    pub(super) fn tsc_frequencies(&self) -> &BTreeSet<i64> {
        self.survey.tsc_frequencies.get_or_init(|| tsc::frequencies(self.vm_hosts().map(|node| &*node.labels)))
    }

    /// The hosts, without their loads.
    pub(super) fn bare_hosts(&self) -> &[Host] {
        let list = || self.nodes.iter().flat_map(|nodes| hosts(&SiteId::default(), nodes, None, None)).collect();
        self.survey.bare_hosts.get_or_init(list)
    }

    pub(super) fn all_labels(&self) -> impl Iterator<Item = &Labels> {
        self.nodes.iter().flat_map(Store::iter).map(|node| &*node.labels)
    }

    pub(super) fn labelling(&self) -> Labelling {
        *self.survey.labelling.get_or_init(|| Labelling::of(self.all_labels()))
    }
}
