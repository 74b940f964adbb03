//! The fields of KubeVirt's kinds that Berth reads.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use berth_api::{keys, partial_resource};
use berth_model::{Cached, RunStrategy};
use berth_placement::{Labels, Selector, Toleration};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use parking_lot::Mutex;
use serde::{Deserialize, de::IgnoredAny};

use crate::{
    hosts::{Amounts, Condition},
    ownership::keep_identity,
    storage::{ClaimSpec, Terms},
};

partial_resource! {
    pub(crate) struct VirtualMachine("kubevirt.io", "v1", "virtualmachines", NamespaceResourceScope) {
        spec: VmSpec<Placed>,
        status: VmStatus,
    }
}

partial_resource! {
    pub(crate) struct VirtualMachineInstance("kubevirt.io", "v1", "virtualmachineinstances", NamespaceResourceScope) {
        spec: Placed,
        status: InstanceStatus,
    }
}

partial_resource! {
    pub(crate) struct DataVolume("cdi.kubevirt.io", "v1beta1", "datavolumes", NamespaceResourceScope) {
        status: DataVolumeStatus,
    }
}

partial_resource! {
    pub(crate) struct NetworkAttachmentDefinition("k8s.cni.cncf.io", "v1", "network-attachment-definitions", NamespaceResourceScope) {}
}

partial_resource! {
    pub(crate) struct RuntimeClass("node.k8s.io", "v1", "runtimeclasses", ClusterResourceScope) {
        overhead: RuntimeOverhead,
        scheduling: RuntimeScheduling,
    }
}

partial_resource! {
    pub(crate) struct VirtualMachineInstanceMigration("kubevirt.io", "v1", "virtualmachineinstancemigrations", NamespaceResourceScope) {
        spec: MigrationSpec,
        status: MigrationStatus,
    }
}

impl VirtualMachine {
    pub(super) fn addresses_from_pools(&self) -> impl Iterator<Item = &str> {
        self.annotations().get(keys::ADDRESSES).into_iter().flat_map(|listed| listed.split(','))
    }
}

impl Cached for VirtualMachine {
    fn trim(&mut self) {
        keep_identity(self);
        let is_on_multus = self.spec.template.spec.networks.iter().any(|network| !network.pod.0);
        if !is_on_multus && self.addresses_from_pools().next().is_none() {
            self.spec.template.spec.networks = Vec::new();
        }
        self.spec.data_volume_templates.iter_mut().for_each(|template| template.spec = DataVolumeSpec::default());
        self.spec.template.metadata.annotations.retain(|key, _| key.starts_with("kubevirt.io/allow"));
    }
}

impl Cached for VirtualMachineInstance {
    fn trim(&mut self) {
        keep_identity(self);
        self.spec.networks = Vec::new();
    }
}

impl Cached for VirtualMachineInstanceMigration {
    fn trim(&mut self) {
        keep_identity(self);
    }
}

impl Cached for NetworkAttachmentDefinition {}
impl Cached for RuntimeClass {}

impl Cached for DataVolume {
    fn trim(&mut self) {
        self.annotations_mut().retain(|key, _| key.starts_with(keys::DOMAIN));
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct DataVolumeStatus {
    pub phase: String,
    pub conditions: Vec<Condition>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct RuntimeOverhead {
    pub pod_fixed: Amounts,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct RuntimeScheduling {
    pub node_selector: Labels,
    pub tolerations: Vec<Toleration>,
}

/// A field of which only the presence matters.
#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(from = "Option<IgnoredAny>")]
pub(crate) struct Present(pub bool);

impl From<Option<IgnoredAny>> for Present {
    fn from(field: Option<IgnoredAny>) -> Self {
        Self(field.is_some())
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct VmSpec<I: Default> {
    pub template: Template<I>,
    run_strategy: Option<RunStrategy>,
    running: bool,
    pub instancetype: Option<Matcher>,
    pub preference: Option<Matcher>,
    pub data_volume_templates: Vec<DataVolumeTemplate>,
}

impl<I: Default> VmSpec<I> {
    /// `running` is the older way to say it.
    pub(super) fn run_strategy(&self) -> RunStrategy {
        self.run_strategy.unwrap_or(if self.running { RunStrategy::Always } else { RunStrategy::Halted })
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Template<I: Default> {
    pub metadata: Annotated,
    pub spec: I,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Annotated {
    pub annotations: Labels,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Matcher {
    kind: String,
    pub name: String,
}

impl Matcher {
    /// KubeVirt takes a kind in any case, singular or plural, and the cluster-wide one if none is given.
    pub(super) fn is_namespaced(&self) -> bool {
        !self.kind.is_empty() && !self.kind.to_ascii_lowercase().starts_with("virtualmachinecluster")
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct DataVolumeTemplate {
    pub metadata: Named,
    pub spec: DataVolumeSpec,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Named {
    pub name: String,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct DataVolumeSpec {
    #[serde(alias = "pvc")]
    pub storage: ClaimSpec,
}

/// The required node affinity, parsed once for all who look at it.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(from = "Affinity")]
pub(crate) struct Fence(pub Arc<Selector>);

impl From<Affinity> for Fence {
    fn from(affinity: Affinity) -> Self {
        let parse = |terms: Terms| Selector::parse(&terms.node_selector_terms).unwrap_or_else(|_| Selector::nowhere());
        Self(shared(affinity.node_affinity.required.map_or_else(Selector::anywhere, parse)))
    }
}

/// Most VMs of a zone have the same fence, and each copy would take 2 KB.
fn shared(fence: Selector) -> Arc<Selector> {
    static IN_USE: Mutex<BTreeSet<Arc<Selector>>> = Mutex::new(BTreeSet::new());
    let mut in_use = IN_USE.lock();
    if let Some(same) = in_use.get(&fence) {
        return same.clone();
    }
    let fence = Arc::new(fence);
    in_use.retain(|other| Arc::strong_count(other) > 1);
    in_use.insert(fence.clone());
    fence
}

/// What Berth follows of an instance that exists.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Placed {
    pub architecture: String,
    pub hostname: String,
    pub eviction_strategy: String,
    pub domain: PlacedDomain,
    #[serde(rename = "affinity")]
    pub fence: Fence,
    pub volumes: Vec<Volume>,
    /// Kept only for a VM that has a Multus network, or addresses from pools.
    pub networks: Vec<Network>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Network {
    pub pod: Present,
    pub multus: Multus,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Multus {
    pub network_name: String,
}

impl Placed {
    pub(super) fn boot_claim(&self) -> Option<&str> {
        let named = self.volumes.iter().find(|volume| volume.name == self.domain.devices.boot_disk());
        Some(&named.or(self.volumes.first())?.persistent_volume_claim.as_ref()?.claim_name)
    }

    pub(super) fn has_persistent_boot_disk(&self) -> bool {
        self.boot_claim().is_some()
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct PlacedDomain {
    pub cpu: CpuModel,
    pub devices: Drives,
    pub resources: Limited,
}

/// The resources on which a VM has a limit, as it must on each device that it asks for.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Limited {
    pub limits: BTreeMap<String, Present>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct CpuModel {
    pub model: String,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Drives {
    disks: Vec<Drive>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Drive {
    name: String,
    boot_order: Option<u32>,
}

impl Drives {
    fn boot_disk(&self) -> &str {
        self.disks.iter().min_by_key(|disk| disk.boot_order.unwrap_or(u32::MAX)).map_or("", |disk| &disk.name)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Affinity {
    pub node_affinity: NodeAffinity,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct NodeAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    pub required: Option<Terms>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Volume {
    pub name: String,
    #[serde(alias = "dataVolume")]
    pub persistent_volume_claim: Option<ClaimSource>,
    pub ephemeral: Option<Box<Ephemeral>>,
    pub container_disk: Present,
    pub container_path: Present,
    pub downward_metrics: Present,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ClaimSource {
    /// A DataVolume's claim has the DataVolume's name.
    #[serde(alias = "name")]
    pub claim_name: String,
    pub hotpluggable: bool,
    pub read_only: bool,
}

/// A claim that the VM only reads, under a layer that takes its writes.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Ephemeral {
    persistent_volume_claim: ClaimSource,
}

impl Volume {
    /// The claim that the launcher mounts for it.
    pub(super) fn mounted_claim(&self) -> Option<&ClaimSource> {
        self.persistent_volume_claim
            .as_ref()
            .or(self.ephemeral.as_ref().map(|layered| &layered.persistent_volume_claim))
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct VmStatus {
    pub printable_status: String,
    pub conditions: Vec<Condition>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct InstanceStatus {
    pub phase: String,
    pub node_name: String,
    pub evacuation_node_name: String,
    pub migrated_volumes: Vec<MigratedVolume>,
    pub migration_state: LastMigration,
    pub interfaces: Vec<InterfaceStatus>,
    pub conditions: Vec<Condition>,
    #[serde(rename = "phaseTransitionTimestamps")]
    pub start: Start,
}

impl InstanceStatus {
    pub(super) fn has_run(&self) -> bool {
        self.start.has_happened || self.phase == "Running"
    }

    pub(super) fn has_ended(&self) -> bool {
        matches!(self.phase.as_str(), "Succeeded" | "Failed")
    }

    pub(super) fn condition(&self, kind: &str, status: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.r#type == kind && condition.status == status)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct LastMigration {
    pub start_timestamp: Option<Time>,
    pub end_timestamp: Option<Time>,
    pub failed: bool,
}

/// Whether Running is among an instance's phases so far, which is KubeVirt's own test of a failed start, and since when.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(from = "Vec<PhaseChange>")]
pub(crate) struct Start {
    has_happened: bool,
    pub time: Option<Time>,
}

impl From<Vec<PhaseChange>> for Start {
    fn from(changes: Vec<PhaseChange>) -> Self {
        let running = changes.into_iter().find(|change| change.phase == "Running");
        Self { has_happened: running.is_some(), time: running.and_then(|change| change.phase_transition_timestamp) }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct MigratedVolume {
    pub volume_name: String,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct MigrationSpec {
    pub vmi_name: String,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct MigrationStatus {
    pub phase: String,
    pub migration_state: Present,
    pub conditions: Vec<Condition>,
    pub phase_transition_timestamps: Vec<PhaseChange>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct PhaseChange {
    pub phase: String,
    pub phase_transition_timestamp: Option<Time>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct InterfaceStatus {
    pub name: String,
    pub ip_address: String,
    pub ip_addresses: Vec<String>,
}
