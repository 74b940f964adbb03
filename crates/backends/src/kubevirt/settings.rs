//! KubeVirt's cluster-wide settings, and its version.

use std::collections::BTreeMap;

use berth_api::{Architecture, Finding, LabelSelector, Quantity, Reason, partial_resource};
use berth_model::Cached;
use berth_placement::Labels;
use kube::ResourceExt;
use serde::Deserialize;

use super::objects::{Named, Present};
use crate::hosts::Requirements;

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct KubeVirtSpec {
    pub configuration: Settings,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct KubeVirtStatus {
    observed_kube_virt_version: String,
    default_architecture: String,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Settings {
    vm_rollout_strategy: String,
    pub additional_guest_memory_overhead_ratio: String,
    pub cpu_model: String,
    cpu_request: Option<Quantity>,
    machine_type: String,
    architecture_configuration: BTreeMap<String, serde_json::Value>,
    pub default_runtime_class: String,
    hypervisors: Vec<Named>,
    pub network: NetworkSettings,
    pub developer_configuration: DeveloperSettings,
    pub virtual_machine_options: VmOptions,
    pub support_container_resources: Vec<SupportContainer>,
    #[serde(rename = "autoCPULimitNamespaceLabelSelector")]
    pub auto_cpu_limit_namespaces: Option<LabelSelector>,
    /// Lists of devices, by their sort.
    permitted_host_devices: Option<BTreeMap<String, Vec<PermittedDevice>>>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PermittedDevice {
    resource_name: String,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct DeveloperSettings {
    pub cpu_allocation_ratio: u32,
    pub memory_overcommit: u32,
    pub node_selectors: Labels,
    pub use_emulation: bool,
    #[serde(rename = "minimumClusterTSCFrequency")]
    pub minimum_tsc_frequency: Option<i64>,
    feature_gates: Vec<String>,
    disabled_feature_gates: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct VmOptions {
    pub disable_serial_console_log: Present,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct SupportContainer {
    pub r#type: String,
    pub resources: Requirements,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct NetworkSettings {
    pub permit_bridge_interface_on_pod_network: Option<bool>,
    pub binding: BTreeMap<String, BindingPlugin>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct BindingPlugin {
    pub sidecar_image: String,
    pub compute_resource_overhead: Requirements,
}

/// With this annotation, dedicated CPUs are taken in whole cores of two threads.
pub(super) const EVEN_PARITY: &str = "alpha.kubevirt.io/EmulatorThreadCompleteToEvenParity";

/// A release of KubeVirt, as its major and minor number.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Version(pub u32, pub u32);

impl Version {
    /// Assumed where none is reported.
    const NEWEST_KNOWN: Self = Self(1, 9);
    const OLDEST_SUPPORTED: Self = Self(1, 5);

    fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.trim_start_matches('v').split('.').map(str::parse);
        Some(Self(numbers.next()?.ok()?, numbers.next()?.ok()?))
    }
}

impl KubeVirt {
    pub(super) fn settings(&self) -> &Settings {
        &self.spec.configuration
    }

    pub(super) fn reported_version(&self) -> Option<Version> {
        Version::parse(&self.status.observed_kube_virt_version)
    }

    pub(super) fn version(&self) -> Version {
        self.reported_version().unwrap_or(Version::NEWEST_KNOWN)
    }

    pub(super) fn unsupported_version(&self) -> Option<Finding> {
        let Version(major, minor) = self.version();
        let Version(oldest_major, oldest_minor) = Version::OLDEST_SUPPORTED;
        let message =
            format!("KubeVirt is {major}.{minor}, and Berth supports {oldest_major}.{oldest_minor} and later");
        (self.version() < Version::OLDEST_SUPPORTED).then(|| Reason::UnsupportedVersion.because(message))
    }

    pub(super) fn has_gate(&self, gate: &str) -> bool {
        self.settings().developer_configuration.feature_gates.iter().any(|enabled| enabled == gate)
    }

    /// Whether the kubelet mounts container disks, so that they need no sidecar. From 1.9, beta gates are on unless
    /// they are turned off.
    pub(super) fn has_image_volumes(&self) -> bool {
        let disabled = &self.settings().developer_configuration.disabled_feature_gates;
        self.has_gate("ImageVolume")
            || (self.version() >= Version(1, 9) && disabled.iter().all(|gate| gate != "ImageVolume"))
    }

    pub(super) fn updates_live(&self) -> bool {
        match self.settings().vm_rollout_strategy.as_str() {
            "" => self.version() >= Version(1, 6),
            strategy => strategy != "Stage",
        }
    }

    pub(super) fn can_steer_migrations(&self) -> bool {
        self.version() >= Version(1, 6)
    }

    /// Whether an instance is given a memory request before its overhead is worked out. Some later patches of 1.6 give
    /// none, and are counted a little too large.
    pub(super) fn defaults_memory_request(&self) -> bool {
        self.version() < Version(1, 7)
    }

    /// Up to 1.9.0, the cluster's memory overcommit also shrinks a request for hugepages.
    pub(super) fn overcommits_hugepages(&self) -> bool {
        let patch = self.status.observed_kube_virt_version.split(['.', '-', '+']).nth(2).unwrap_or("0");
        self.version() < Version(1, 9) || (self.version() == Version(1, 9) && patch == "0")
    }

    /// With no list, every device is permitted.
    pub(super) fn permits_device(&self, resource: &str) -> bool {
        let lists = self.settings().permitted_host_devices.as_ref();
        lists.is_none_or(|lists| lists.values().flatten().any(|device| device.resource_name == resource))
    }

    pub(super) fn wants_even_parity(&self) -> bool {
        self.has_gate("AlignCPUs") && self.annotations().contains_key(EVEN_PARITY)
    }

    /// Why it would refuse a VM of this architecture.
    pub(super) fn refuses(&self, architecture: Architecture) -> Option<Finding> {
        let own = &self.status.default_architecture;
        let is_foreign = !own.is_empty() && own != architecture.as_str();
        (is_foreign && self.version() < Version(1, 8) && !self.has_gate("MultiArchitecture")).then(|| {
            Reason::NoHostOfArchitecture.because(format!(
                "KubeVirt runs on {own}, and before 1.8 it needs its feature gate MultiArchitecture for {architecture}"
            ))
        })
    }

    pub(super) fn machine_type(&self, architecture: Architecture) -> &str {
        let settings = self.settings();
        let of_architecture = settings.architecture_configuration.get(architecture.as_str());
        let configured =
            [Some(settings.machine_type.as_str()), of_architecture.and_then(|of| of["machineType"].as_str())];
        configured.into_iter().flatten().find(|name| !name.is_empty()).unwrap_or(match architecture {
            Architecture::Arm64 => "virt",
            Architecture::S390x => "s390-ccw-virtio",
            _ => "q35",
        })
    }

    /// The millicores that every VM requests unless it says otherwise. KubeVirt takes 100m to mean no such setting.
    pub(super) fn cpu_request(&self) -> Option<i64> {
        let millis = self.settings().cpu_request.as_ref()?.of("cpu", berth_api::Rounding::Up).ok()?;
        (millis != 100).then_some(millis)
    }

    pub(super) fn hypervisor_device(&self) -> &'static str {
        let chosen = if self.has_gate("ConfigurableHypervisor") { self.settings().hypervisors.first() } else { None };
        match chosen.is_some_and(|hypervisor| hypervisor.name == "hyperv-direct") {
            true => "devices.kubevirt.io/mshv",
            false => "devices.kubevirt.io/kvm",
        }
    }
}

partial_resource! {
    pub(crate) struct KubeVirt("kubevirt.io", "v1", "kubevirts", NamespaceResourceScope) {
        spec: KubeVirtSpec,
        status: KubeVirtStatus,
    }
}

impl Cached for KubeVirt {}
