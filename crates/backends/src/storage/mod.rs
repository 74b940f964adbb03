//! Claims, volumes and classes, turned into the hosts that a disk can be used from.

mod capacity;
mod doubts;

use std::collections::BTreeSet;

use berth_api::{Finding, LabelSelector, Reason, Rounding, keys, partial_resource};
use berth_model::{Cached, ObjectKey, Store, name_of, namespace_of, selects};
use berth_placement::{
    Disk, FreeVolume, Labels, Requirement, Selector, SelectorTerm, SiteId, VolumeRequest, volume_reach,
};
pub(crate) use capacity::{CSIDriver, CSIStorageCapacity};
pub(crate) use doubts::{CSINode, NewDisk};
use kube::ResourceExt;
use serde::Deserialize;

use crate::hosts::{Amounts, Requirements};

const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
/// vSphere's CSI driver says on the claim where a volume is, and is told there where to make one.
pub(crate) const ACCESSIBLE_ZONES: &str = "csi.vsphere.volume-accessible-topology";
pub(crate) const REQUESTED_ZONES: &str = "csi.vsphere.volume-requested-topology";
/// In order of precedence for a VM's disks.
const DEFAULT_CLASS_MARKS: [&str; 2] =
    ["storageclass.kubevirt.io/is-default-virt-class", "storageclass.kubernetes.io/is-default-class"];

partial_resource! {
    pub(crate) struct PersistentVolumeClaim("", "v1", "persistentvolumeclaims", NamespaceResourceScope) {
        spec: ClaimSpec,
    }
}

partial_resource! {
    pub(crate) struct PersistentVolume("", "v1", "persistentvolumes", ClusterResourceScope) {
        spec: VolumeSpec,
    }
}

partial_resource! {
    pub(crate) struct StorageClass("storage.k8s.io", "v1", "storageclasses", ClusterResourceScope) {
        provisioner: String,
        reclaim_policy: String,
        volume_binding_mode: String,
        allowed_topologies: Vec<Topology>,
    }
}

impl Cached for StorageClass {}

impl Cached for PersistentVolume {
    fn trim(&mut self) {
        self.metadata.annotations = None;
    }
}

impl Cached for PersistentVolumeClaim {
    fn trim(&mut self) {
        self.annotations_mut()
            .retain(|key, _| [SELECTED_NODE, ACCESSIBLE_ZONES, REQUESTED_ZONES, keys::KEPT].contains(&key.as_str()));
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ClaimSpec {
    access_modes: BTreeSet<String>,
    resources: Requirements,
    selector: Option<LabelSelector>,
    storage_class_name: Option<String>,
    volume_mode: String,
    pub volume_name: String,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct VolumeSpec {
    access_modes: BTreeSet<String>,
    capacity: Amounts,
    claim_ref: Option<ClaimRef>,
    node_affinity: VolumeAffinity,
    storage_class_name: String,
    volume_mode: String,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
struct ClaimRef {
    namespace: String,
    name: String,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
struct VolumeAffinity {
    required: Option<Terms>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Terms {
    pub node_selector_terms: Vec<SelectorTerm>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Topology {
    match_label_expressions: Vec<Requirement>,
}

impl ClaimSpec {
    /// With no access mode given, CDI picks the best that the class has.
    pub(crate) fn may_be_shareable(&self) -> bool {
        self.access_modes.is_empty() || self.is_shareable()
    }

    pub(crate) fn is_shareable(&self) -> bool {
        self.access_modes.contains("ReadWriteMany")
    }

    /// Whether any number of VMs can have it at once. A claim that could also be written serves many only if they do not.
    pub(crate) fn serves_many(&self, is_read_only: bool) -> bool {
        self.is_shareable()
            || (self.access_modes.contains("ReadOnlyMany") && (is_read_only || self.access_modes.len() == 1))
    }

    pub(crate) fn class(&self) -> Option<&str> {
        self.storage_class_name.as_deref().filter(|class| !class.is_empty())
    }

    /// Zero if it does not say.
    pub(crate) fn size(&self) -> i64 {
        size(&self.resources.requests, Rounding::Up)
    }

    fn request_in(&self, class: &StorageClass) -> VolumeRequest {
        VolumeRequest {
            class: name_of(class).into(),
            size: self.size(),
            access_modes: self.access_modes.clone(),
            block: self.volume_mode == "Block",
        }
    }
}

impl PersistentVolume {
    /// The claim that it is bound to or kept for.
    pub(crate) fn claim_key(&self) -> Option<ObjectKey> {
        self.spec.claim_ref.as_ref().map(|claim| ObjectKey::new(&claim.namespace, &claim.name))
    }

    fn reach(&self) -> Selector {
        volume_reach(self.spec.node_affinity.required.as_ref().map(|terms| &*terms.node_selector_terms), self.labels())
    }

    fn is_free(&self) -> bool {
        self.spec.claim_ref.is_none() && self.metadata.deletion_timestamp.is_none()
    }

    fn offer(&self) -> VolumeRequest {
        VolumeRequest {
            class: self.spec.storage_class_name.clone(),
            size: size(&self.spec.capacity, Rounding::Down),
            access_modes: self.spec.access_modes.clone(),
            block: self.spec.volume_mode == "Block",
        }
    }
}

impl StorageClass {
    fn binds_late(&self) -> bool {
        self.volume_binding_mode == "WaitForFirstConsumer"
    }

    fn provisions_on(&self) -> Selector {
        if self.provisioner == "kubernetes.io/no-provisioner" {
            return Selector::nowhere();
        }
        if self.allowed_topologies.is_empty() {
            return Selector::anywhere();
        }
        let as_in = |item: &Requirement| Requirement { operator: "In".into(), ..item.clone() };
        let term = |entry: &Topology| SelectorTerm {
            match_expressions: entry.match_label_expressions.iter().map(as_in).collect(),
            match_fields: Vec::new(),
        };
        volume_reach(Some(&self.allowed_topologies.iter().map(term).collect::<Vec<_>>()), &Labels::new())
    }
}

fn size(amounts: &Amounts, rounding: Rounding) -> i64 {
    amounts.get("storage").and_then(|size| size.units(rounding).ok()).unwrap_or(0)
}

/// A kind that cannot be read is `None`, and then puts no limit on a disk.
#[derive(Clone, Default)]
pub(crate) struct Storage {
    pub claims: Option<Store<PersistentVolumeClaim>>,
    pub volumes: Option<Store<PersistentVolume>>,
    pub classes: Option<Store<StorageClass>>,
    pub drivers: Store<CSIDriver>,
    pub capacities: Option<Store<CSIStorageCapacity>>,
    /// Only previews read these.
    pub driver_nodes: Store<CSINode>,
}

impl Storage {
    pub(crate) fn claim(&self, namespace: &str, name: &str) -> Option<&PersistentVolumeClaim> {
        self.claims.as_ref()?.get(namespace, name).map(|claim| &**claim)
    }

    /// Whether the claim is known not to exist.
    pub(crate) fn lacks_claim(&self, namespace: &str, name: &str) -> bool {
        self.claims.is_some() && self.claim(namespace, name).is_none()
    }

    pub(crate) fn free_volumes(&self, site: &SiteId) -> Vec<FreeVolume> {
        self.all_volumes()
            .filter(|volume| volume.is_free())
            .map(|volume| FreeVolume { site: site.clone(), offer: volume.offer(), reach: volume.reach() })
            .collect()
    }

    fn all_volumes(&self) -> impl Iterator<Item = &PersistentVolume> {
        self.volumes.iter().flat_map(Store::iter).map(|volume| &**volume)
    }

    /// A disk on a claim that should exist already.
    pub(crate) fn existing(&self, namespace: &str, name: &str) -> Result<Disk, Finding> {
        let not_ready = |why: String| Reason::ClaimNotReady.because(format!("claim {namespace}/{name} {why}"));
        let anywhere = Disk { name: format!("claim {name}"), ..Disk::default() };
        let claim = match self.claim(namespace, name) {
            Some(claim) => claim,
            None if self.claims.is_none() => return Ok(anywhere),
            None => return Err(not_ready("does not exist; create it".into())),
        };
        let on = |volume: &PersistentVolume| Disk {
            name: format!("volume {} of claim {name}", name_of(volume)),
            reach: volume.reach(),
            ..Disk::default()
        };
        if !claim.spec.volume_name.is_empty() {
            let Some(volumes) = &self.volumes else { return Ok(anywhere) };
            let missing = || not_ready(format!("is bound to volume {}, which does not exist", claim.spec.volume_name));
            return volumes.get("", &claim.spec.volume_name).map(|volume| on(volume)).ok_or_else(missing);
        }
        let Some(classes) = &self.classes else { return Ok(anywhere) };
        let class = claim.spec.storage_class_name.as_ref().and_then(|class| classes.get("", class));
        let class = class
            .filter(|class| class.binds_late())
            .ok_or_else(|| not_ready("is not bound yet; check its provisioner".into()))?;
        let is_reserved = |to: &ClaimRef| to.namespace == namespace_of(claim) && to.name == name;
        if let Some(volume) = self.all_volumes().find(|volume| volume.spec.claim_ref.as_ref().is_some_and(is_reserved))
        {
            return Ok(on(volume));
        }
        if let Some(host) = claim.annotations().get(SELECTED_NODE) {
            let reach = class.provisions_on().and(&Selector::host_named(host)).unwrap_or_else(|_| Selector::nowhere());
            return Ok(Disk {
                name: format!("claim {name}, which is being provisioned on {host}"),
                reach,
                ..Disk::default()
            });
        }
        Ok(self.unbound(anywhere.name, &claim.spec, class, claim.spec.is_shareable()))
    }

    /// A disk that is made with its VM.
    pub(crate) fn planned(&self, name: &str, claim: &ClaimSpec) -> Result<Disk, Finding> {
        let anywhere = Disk { name: format!("disk {name}"), ..Disk::default() };
        let class = self.class_of(claim);
        if let Some(named) = claim.class().filter(|_| class.is_none() && self.classes.is_some()) {
            return Err(
                Reason::ReferenceNotFound.because(format!("storage class {named} of disk {name} does not exist"))
            );
        }
        Ok(class.map_or(anywhere.clone(), |class| self.unbound(anywhere.name, claim, class, false)))
    }

    /// The class that a disk which is made with its VM will get.
    pub(crate) fn class_of(&self, claim: &ClaimSpec) -> Option<&StorageClass> {
        let classes = self.classes.as_ref()?;
        let default = || {
            DEFAULT_CLASS_MARKS.iter().find_map(|mark| {
                let marked =
                    classes.iter().filter(|class| class.annotations().get(*mark).is_some_and(|value| value == "true"));
                marked.max_by_key(|class| class.creation_timestamp())
            })
        };
        claim.storage_class_name.as_ref().map_or_else(default, |name| classes.get("", name)).map(|class| &**class)
    }

    fn unbound(&self, name: String, claim: &ClaimSpec, class: &StorageClass, is_shared: bool) -> Disk {
        let name = format!("{name} of class {}", name_of(class));
        let request = claim.request_in(class);
        let provisioned = class.provisions_on();
        if self.volumes.is_none() && provisioned.is_nowhere() {
            return Disk { name, ..Disk::default() };
        }
        let fits = |volume: &&PersistentVolume| {
            volume.is_free()
                && volume.offer().covers(&request)
                && claim.selector.as_ref().is_none_or(|selector| selects(selector, volume.labels()))
        };
        let mut candidates = self.all_volumes().filter(fits).peekable();
        // The planner counts volumes out one for each machine, by class and size. That would be wrong for a claim
        // that all replicas share or that picks volumes by label, and is needless when provisioning is the only way and
        // has no known limit.
        let is_unlimited = candidates.peek().is_none() && !provisioned.is_nowhere() && !self.tells_room(class);
        if is_shared || claim.selector.is_some() || is_unlimited {
            let reach = Selector::union(candidates.map(PersistentVolume::reach).chain([provisioned]));
            return Disk { name, reach, ..Disk::default() };
        }
        Disk { name, reach: provisioned, unbound: Some(request), hotplug: false }
    }
}
