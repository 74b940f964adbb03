//! The fields of KubeVirt's kinds that Berth reads.

use std::collections::BTreeMap;

use berth_api::{Quantity, SpreadConstraint, keys, partial_resource};
use berth_placement::{Labels, Toleration};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use serde::{Deserialize, de::IgnoredAny};

use crate::{
    cluster::Cached,
    hosts::{Condition, Requirements},
    storage::{ClaimSpec, Terms},
};

partial_resource! {
    pub(super) struct VirtualMachine("kubevirt.io", "v1", "virtualmachines", NamespaceResourceScope) {
        spec: VmSpec<Placed>,
        status: VmStatus,
    }
}

partial_resource! {
    pub(super) struct VirtualMachineInstance("kubevirt.io", "v1", "virtualmachineinstances", NamespaceResourceScope) {
        spec: Placed,
        status: InstanceStatus,
    }
}

partial_resource! {
    pub(super) struct KubeVirt("kubevirt.io", "v1", "kubevirts", NamespaceResourceScope) {
        spec: KubeVirtSpec,
    }
}

partial_resource! {
    pub(super) struct VirtualMachineInstancetype("instancetype.kubevirt.io", "v1beta1", "virtualmachineinstancetypes", NamespaceResourceScope) {
        spec: Instancetype,
    }
}

partial_resource! {
    pub(super) struct VirtualMachineClusterInstancetype("instancetype.kubevirt.io", "v1beta1", "virtualmachineclusterinstancetypes", ClusterResourceScope) {
        spec: Instancetype,
    }
}

partial_resource! {
    pub(super) struct DataVolume("cdi.kubevirt.io", "v1beta1", "datavolumes", NamespaceResourceScope) {}
}

partial_resource! {
    /// Its data is never read back.
    pub(super) struct Secret("", "v1", "secrets", NamespaceResourceScope) {}
}

partial_resource! {
    pub(super) struct VirtualMachineInstanceMigration("kubevirt.io", "v1", "virtualmachineinstancemigrations", NamespaceResourceScope) {
        spec: MigrationSpec,
        status: MigrationStatus,
    }
}

/// A VM is found by its name and machine label, and the rest of its metadata is only weight.
fn keep_identity(object: &mut impl ResourceExt) {
    object.labels_mut().retain(|key, _| key == keys::MACHINE);
    object.annotations_mut().retain(|key, _| key.starts_with(keys::DOMAIN));
    (object.meta_mut().finalizers, object.meta_mut().owner_references) = (None, None);
}

impl Cached for VirtualMachine {
    fn trim(&mut self) {
        keep_identity(self);
        self.spec.data_volume_templates = Vec::new();
        self.spec.template.metadata.annotations.retain(|key, _| key.starts_with("kubevirt.io/allow"));
    }
}

impl Cached for VirtualMachineInstance {
    fn trim(&mut self) {
        keep_identity(self);
    }
}

impl Cached for VirtualMachineInstanceMigration {
    fn trim(&mut self) {
        keep_identity(self);
    }
}

impl Cached for KubeVirt {}
impl Cached for VirtualMachineInstancetype {}
impl Cached for VirtualMachineClusterInstancetype {}
impl Cached for DataVolume {}
impl Cached for Secret {}

/// A field of which only the presence matters.
#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(from = "Option<IgnoredAny>")]
pub(super) struct Present(pub bool);

impl From<Option<IgnoredAny>> for Present {
    fn from(field: Option<IgnoredAny>) -> Self {
        Self(field.is_some())
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct VmSpec<I: Default> {
    pub template: Template<I>,
    pub run_strategy: String,
    pub instancetype: Option<Matcher>,
    pub data_volume_templates: Vec<DataVolumeTemplate>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct Template<I: Default> {
    pub metadata: Annotated,
    pub spec: I,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct Annotated {
    pub annotations: Labels,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct Matcher {
    pub kind: String,
    pub name: String,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct DataVolumeTemplate {
    pub metadata: Named,
    pub spec: DataVolumeSpec,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct Named {
    pub name: String,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct DataVolumeSpec {
    #[serde(alias = "pvc")]
    pub storage: ClaimSpec,
}

/// What Berth follows of an instance that exists.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Placed {
    pub architecture: String,
    pub hostname: String,
    pub eviction_strategy: String,
    pub domain: PlacedDomain,
    pub affinity: Affinity,
    pub volumes: Vec<Volume>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct PlacedDomain {
    pub cpu: CpuModel,
    pub devices: Drives,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct CpuModel {
    pub model: String,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct Drives {
    disks: Vec<Drive>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Drive {
    name: String,
    boot_order: Option<u32>,
}

impl Drives {
    pub(super) fn boot_disk(&self) -> &str {
        self.disks.iter().min_by_key(|disk| disk.boot_order.unwrap_or(u32::MAX)).map_or("", |disk| &disk.name)
    }
}

/// What decides where a new instance can go.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Unplaced {
    pub domain: Domain,
    pub affinity: Affinity,
    pub node_selector: Labels,
    pub tolerations: Vec<Toleration>,
    pub topology_spread_constraints: Vec<SpreadConstraint>,
    pub volumes: Vec<Volume>,
    pub networks: Vec<Network>,
    pub liveness_probe: Probe,
    pub readiness_probe: Probe,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Affinity {
    pub node_affinity: NodeAffinity,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct NodeAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    pub required: Option<Terms>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Volume {
    pub name: String,
    #[serde(alias = "dataVolume")]
    pub persistent_volume_claim: Option<ClaimSource>,
    pub downward_metrics: Present,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ClaimSource {
    /// A DataVolume's claim has the DataVolume's name.
    #[serde(alias = "name")]
    pub claim_name: String,
    pub hotpluggable: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct Network {
    pub pod: Present,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct Probe {
    pub exec: Present,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Domain {
    pub cpu: Cpu,
    pub memory: Memory,
    pub resources: DomainResources,
    pub devices: Devices,
    pub machine: MachineType,
    pub io_threads: IoThreads,
    pub launch_security: LaunchSecurity,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Cpu {
    pub cores: u32,
    pub sockets: u32,
    pub threads: u32,
    /// An instancetype's count.
    pub guest: u32,
    pub model: String,
    pub features: Vec<Feature>,
    #[serde(alias = "dedicatedCPUPlacement")]
    pub dedicated_cpu_placement: bool,
    pub isolate_emulator_thread: bool,
    pub realtime: Present,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct Feature {
    pub name: String,
    pub policy: String,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Memory {
    pub guest: Option<Quantity>,
    pub hugepages: Option<Hugepages>,
    /// An instancetype's.
    pub overcommit_percent: u8,
    pub reserved_overhead: ReservedOverhead,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Hugepages {
    pub page_size: String,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ReservedOverhead {
    pub added_overhead: Option<Quantity>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct DomainResources {
    #[serde(flatten)]
    pub amounts: Requirements,
    pub overcommit_guest_overhead: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Devices {
    pub autoattach_graphics_device: Option<bool>,
    pub autoattach_pod_interface: Option<bool>,
    pub autoattach_serial_console: Option<bool>,
    #[serde(rename = "autoattachVSOCK")]
    pub autoattach_vsock: bool,
    pub log_serial_console: Option<bool>,
    pub gpus: Vec<Device>,
    pub host_devices: Vec<Device>,
    pub interfaces: Vec<Interface>,
    pub tpm: Option<Tpm>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Device {
    pub device_name: String,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct Interface {
    pub model: String,
    pub sriov: Present,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct Tpm {
    pub enabled: Option<bool>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct MachineType {
    #[serde(alias = "machineType")]
    pub r#type: String,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct IoThreads {
    pub supplemental_pool_thread_count: u32,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct LaunchSecurity {
    pub sev: Present,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Instancetype {
    pub cpu: Cpu,
    pub memory: Memory,
    pub gpus: Vec<Device>,
    pub host_devices: Vec<Device>,
    pub launch_security: LaunchSecurity,
    pub node_selector: Labels,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct VmStatus {
    pub printable_status: String,
    pub conditions: Vec<Condition>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct InstanceStatus {
    pub phase: String,
    pub node_name: String,
    pub evacuation_node_name: String,
    pub migrated_volumes: Vec<MigratedVolume>,
    pub interfaces: Vec<InterfaceStatus>,
    pub conditions: Vec<Condition>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct MigratedVolume {
    pub volume_name: String,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct MigrationSpec {
    pub vmi_name: String,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct MigrationStatus {
    pub phase: String,
    pub migration_state: Present,
    pub conditions: Vec<Condition>,
    pub phase_transition_timestamps: Vec<PhaseChange>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct PhaseChange {
    pub phase_transition_timestamp: Option<Time>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct InterfaceStatus {
    pub name: String,
    pub ip_address: String,
    pub ip_addresses: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct KubeVirtSpec {
    pub configuration: Settings,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Settings {
    pub vm_rollout_strategy: String,
    pub additional_guest_memory_overhead_ratio: String,
    pub cpu_model: String,
    pub architecture_configuration: BTreeMap<String, serde_json::Value>,
    pub developer_configuration: DeveloperSettings,
    pub virtual_machine_options: VmOptions,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct DeveloperSettings {
    pub cpu_allocation_ratio: u32,
    pub memory_overcommit: u32,
    pub node_selectors: Labels,
    pub use_emulation: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct VmOptions {
    pub disable_serial_console_log: Present,
}
