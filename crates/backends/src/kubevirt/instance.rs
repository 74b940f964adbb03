//! The fields that decide how large a new instance is and where it can go.

use std::collections::BTreeMap;

use berth_api::{Quantity, SpreadConstraint};
use berth_placement::{Labels, Toleration};
use serde::Deserialize;

use super::objects::{Affinity, DataVolumeTemplate, Named, Network, Present, VmSpec, Volume};
use crate::hosts::Requirements;

/// What decides where a new instance can go.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Unplaced {
    pub domain: Domain,
    /// Read here only so that a malformed one is refused by its path.
    pub affinity: Affinity,
    pub node_selector: Labels,
    pub priority_class_name: String,
    pub tolerations: Vec<Toleration>,
    pub topology_spread_constraints: Vec<SpreadConstraint>,
    pub volumes: Vec<Volume>,
    pub networks: Vec<Network>,
    pub liveness_probe: Probe,
    pub readiness_probe: Probe,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Probe {
    pub exec: Present,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Domain {
    pub cpu: Cpu,
    pub memory: Memory,
    pub resources: DomainResources,
    pub devices: Devices,
    pub machine: MachineType,
    pub io_threads: IoThreads,
    pub io_threads_policy: String,
    pub launch_security: Option<LaunchSecurity>,
    pub firmware: Firmware,
    pub features: Features,
}

impl Domain {
    pub(super) fn security(&self) -> LaunchSecurity {
        self.launch_security.clone().unwrap_or_default()
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Features {
    pub hyperv: BTreeMap<String, Switchable>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Firmware {
    pub kernel_boot: KernelBoot,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct KernelBoot {
    pub container: Present,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Cpu {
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
    pub numa: Numa,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Numa {
    pub guest_mapping_passthrough: Present,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Feature {
    pub name: String,
    pub policy: String,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Memory {
    pub guest: Option<Quantity>,
    pub hugepages: Option<Hugepages>,
    /// An instancetype's.
    pub overcommit_percent: u8,
    pub reserved_overhead: ReservedOverhead,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Hugepages {
    pub page_size: String,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ReservedOverhead {
    pub added_overhead: Option<Quantity>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct DomainResources {
    #[serde(flatten)]
    pub amounts: Requirements,
    pub overcommit_guest_overhead: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Devices {
    pub autoattach_graphics_device: Option<bool>,
    pub autoattach_pod_interface: Option<bool>,
    pub autoattach_serial_console: Option<bool>,
    #[serde(rename = "autoattachVSOCK")]
    pub autoattach_vsock: bool,
    pub log_serial_console: Option<bool>,
    pub gpus: Vec<Device>,
    pub host_devices: Vec<Device>,
    pub interfaces: Vec<Interface>,
    pub tpm: Option<Switchable>,
    pub disks: Vec<Disk>,
    pub filesystems: Vec<Named>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Disk {
    pub lun: Lun,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Lun {
    pub reservation: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Device {
    pub device_name: String,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Interface {
    pub model: String,
    pub sriov: Present,
    pub passt_binding: Present,
    pub binding: Named,
}

/// What is on by being there, unless it says otherwise.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Switchable {
    enabled: Option<bool>,
}

impl Switchable {
    pub(super) fn is_on(&self) -> bool {
        self.enabled != Some(false)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct MachineType {
    #[serde(alias = "machineType")]
    pub r#type: String,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct IoThreads {
    pub supplemental_pool_thread_count: u32,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct LaunchSecurity {
    pub sev: Option<Sev>,
    pub snp: Present,
    pub tdx: Present,
}

impl LaunchSecurity {
    pub(super) fn uses_sev(&self) -> bool {
        self.sev.is_some() || self.snp.0
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Sev {
    pub policy: SevPolicy,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct SevPolicy {
    pub encrypted_state: bool,
}

impl VmSpec<Unplaced> {
    /// The name under which the VM has a disk, which is the same for every replica.
    pub(super) fn volume_name<'a>(&'a self, template: &'a DataVolumeTemplate) -> &'a str {
        let is_its =
            |volume: &&Volume| volume.mounted_claim().is_some_and(|claim| claim.claim_name == template.metadata.name);
        self.template.spec.volumes.iter().find(is_its).map_or(&template.metadata.name, |volume| &volume.name)
    }
}
