//! What an instancetype and a preference add to a VM, as KubeVirt applies them when it starts the instance.

use std::collections::BTreeMap;

use berth_api::{Quantity, partial_resource};
use berth_model::Cached;
use berth_placement::Labels;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::{
    instance::{Cpu, Device, Feature, IoThreads, LaunchSecurity, Memory, Switchable, Unplaced},
    launcher::bytes,
    objects::Template,
};

/// A spec as Berth reads it, and as it is written, since KubeVirt tells a field that is absent from one that is false.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(try_from = "Value", bound = "T: DeserializeOwned")]
pub(crate) struct Spec<T> {
    pub read: T,
    pub written: Value,
}

impl<T: DeserializeOwned> TryFrom<Value> for Spec<T> {
    type Error = serde_json::Error;

    fn try_from(written: Value) -> Result<Self, Self::Error> {
        Ok(Self { read: T::deserialize(&written)?, written })
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Instancetype {
    cpu: Cpu,
    memory: Memory,
    gpus: Vec<Device>,
    host_devices: Vec<Device>,
    io_threads: IoThreads,
    io_threads_policy: String,
    launch_security: Option<LaunchSecurity>,
    node_selector: Labels,
    annotations: Labels,
}

impl Instancetype {
    /// What it leaves out stays as the VM has it.
    pub(super) fn apply(&self, template: &mut Template<Unplaced>) {
        template.metadata.annotations.extend(self.annotations.clone());
        template.spec.node_selector.extend(self.node_selector.clone());
        let domain = &mut template.spec.domain;

        let cpu = &mut domain.cpu;
        (cpu.sockets, cpu.cores, cpu.threads) = (self.cpu.guest, 1, 1);
        replace_if_named(&mut cpu.model, &self.cpu.model);
        cpu.dedicated_cpu_placement |= self.cpu.dedicated_cpu_placement;
        cpu.isolate_emulator_thread |= self.cpu.isolate_emulator_thread;
        cpu.realtime.0 |= self.cpu.realtime.0;
        cpu.numa.guest_mapping_passthrough.0 |= self.cpu.numa.guest_mapping_passthrough.0;

        domain.memory.guest = self.memory.guest.clone();
        domain.memory.hugepages = self.memory.hugepages.clone().or(domain.memory.hugepages.take());
        if self.memory.overcommit_percent > 0 {
            // KubeVirt's own arithmetic is this coarse.
            let request = bytes(&self.memory.guest) as f32 * (1.0 - f32::from(self.memory.overcommit_percent) / 100.0);
            domain.resources.amounts.requests.insert("memory".into(), Quantity((request as i64).to_string()));
        }

        domain.devices.gpus.extend(self.gpus.clone());
        domain.devices.host_devices.extend(self.host_devices.clone());
        let threads = &mut domain.io_threads.supplemental_pool_thread_count;
        *threads = self.io_threads.supplemental_pool_thread_count.max(*threads);
        replace_if_named(&mut domain.io_threads_policy, &self.io_threads_policy);
        domain.launch_security = self.launch_security.clone().or(domain.launch_security.take());
    }
}

fn replace_if_named(field: &mut String, name: &str) {
    if !name.is_empty() {
        *field = name.into();
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Preference {
    cpu: CpuPreference,
    devices: DevicePreference,
    features: FeaturePreference,
    machine: MachinePreference,
    preferred_launch_security: Option<LaunchSecurity>,
    annotations: Labels,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
struct CpuPreference {
    #[serde(rename = "preferredCPUFeatures")]
    features: Vec<Feature>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DevicePreference {
    preferred_autoattach_graphics_device: Option<bool>,
    preferred_autoattach_serial_console: Option<bool>,
    preferred_interface_model: String,
    #[serde(rename = "preferredTPM")]
    preferred_tpm: Option<Switchable>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct FeaturePreference {
    preferred_hyperv: BTreeMap<String, Switchable>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct MachinePreference {
    preferred_machine_type: String,
}

impl Preference {
    /// It fills in only what the VM leaves open.
    pub(super) fn apply(&self, template: &mut Template<Unplaced>) {
        template.metadata.annotations.extend(self.annotations.clone());
        let domain = &mut template.spec.domain;
        let own = domain.cpu.features.clone();
        let is_open = |feature: &&Feature| own.iter().all(|own| own.name != feature.name);
        domain.cpu.features.extend(self.cpu.features.iter().filter(is_open).cloned());
        let own = std::mem::replace(&mut domain.features.hyperv, self.features.preferred_hyperv.clone());
        domain.features.hyperv.extend(own);
        if domain.machine.r#type.is_empty() {
            domain.machine.r#type.clone_from(&self.machine.preferred_machine_type);
        }
        domain.launch_security = domain.launch_security.take().or(self.preferred_launch_security.clone());

        let devices = &mut domain.devices;
        let preferred = &self.devices;
        devices.autoattach_graphics_device =
            devices.autoattach_graphics_device.or(preferred.preferred_autoattach_graphics_device);
        devices.autoattach_serial_console =
            devices.autoattach_serial_console.or(preferred.preferred_autoattach_serial_console);
        devices.tpm = devices.tpm.take().or(preferred.preferred_tpm.clone());
        for interface in devices.interfaces.iter_mut().filter(|interface| interface.model.is_empty()) {
            interface.model.clone_from(&preferred.preferred_interface_model);
        }
    }
}

partial_resource! {
    pub(crate) struct VirtualMachineInstancetype("instancetype.kubevirt.io", "v1beta1", "virtualmachineinstancetypes", NamespaceResourceScope) {
        spec: Spec<Instancetype>,
    }
}

partial_resource! {
    pub(crate) struct VirtualMachineClusterInstancetype(
        "instancetype.kubevirt.io", "v1beta1", "virtualmachineclusterinstancetypes", ClusterResourceScope
    ) {
        spec: Spec<Instancetype>,
    }
}

partial_resource! {
    pub(crate) struct VirtualMachinePreference("instancetype.kubevirt.io", "v1beta1", "virtualmachinepreferences", NamespaceResourceScope) {
        spec: Spec<Preference>,
    }
}

partial_resource! {
    pub(crate) struct VirtualMachineClusterPreference(
        "instancetype.kubevirt.io", "v1beta1", "virtualmachineclusterpreferences", ClusterResourceScope
    ) {
        spec: Spec<Preference>,
    }
}

impl Cached for VirtualMachineInstancetype {}

impl Cached for VirtualMachineClusterInstancetype {}

impl Cached for VirtualMachinePreference {}

impl Cached for VirtualMachineClusterPreference {}
