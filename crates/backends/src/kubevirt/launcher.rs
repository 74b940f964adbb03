//! What the launcher Pod of a VM will request, by KubeVirt's arithmetic.

use berth_api::{Architecture, Quantity, Rounding};
use berth_placement::{Labels, Resources};

use super::{
    instance::{Domain, Switchable, Unplaced},
    objects::RuntimeClass,
    settings::{EVEN_PARITY, KubeVirt},
};
use crate::{
    hosts::resources,
    pod_size::{Container, PodSize},
};

const MI: i64 = 1 << 20;
pub(super) const MEGA: i64 = 1_000_000;
/// What a container is given of its host's disk.
pub(super) const SCRATCH_SPACE: i64 = 50 * MEGA;
const DEFAULT_CPU_RATIO: u32 = 10;

/// All that goes into one launcher Pod.
pub(super) struct Launcher<'a> {
    /// With its instancetype and preference applied.
    pub instance: &'a Unplaced,
    pub annotations: &'a Labels,
    pub architecture: Architecture,
    pub kubevirt: &'a KubeVirt,
    pub runtime_class: Option<&'a RuntimeClass>,
    /// The device that each of its Multus networks needs, such as a virtual function.
    pub network_devices: Vec<&'a str>,
    pub automatic_limits: AutomaticLimits,
}

/// The limits that KubeVirt sets where the VM has none, because of its namespace.
#[derive(Debug, Clone, Copy)]
pub(super) struct AutomaticLimits {
    pub on_cpu: bool,
    /// Of the limit to the request.
    pub memory_ratio: Option<f64>,
}

impl Launcher<'_> {
    /// Before any LimitRange has had its say.
    pub(super) fn pod(&self) -> PodSize {
        let requests = self.requests();
        let compute = Container { name: "compute", limits: self.limits(&requests), requests, is_init: false };
        PodSize {
            containers: [compute].into_iter().chain(self.sidecars()).collect(),
            overhead: self
                .runtime_class
                .map(|class| resources(&class.overhead.pod_fixed, Rounding::Up))
                .unwrap_or_default(),
        }
    }

    fn requests(&self) -> Resources {
        let domain = &self.instance.domain;
        let given = domain.resources.amounts.requested();
        let mut request: Resources = given.iter().filter(|(name, _)| !matches!(*name, "cpu" | "memory")).collect();
        request.add("ephemeral-storage", SCRATCH_SPACE);
        request.add("cpu", self.cpu(given.get("cpu")));

        let paged = self.paged_memory();
        if let Some(pages) = &domain.memory.hugepages {
            request.add(&format!("hugepages-{}", pages.page_size), paged);
        }
        request.add("memory", self.memory() - paged);
        if !domain.resources.overcommit_guest_overhead || paged > 0 {
            request.add("memory", self.whole_overhead());
        }
        // A VM's own figure replaces KubeVirt's.
        self.devices().filter(|device| given.get(device) == 0).for_each(|device| request.add(device, 1));
        request
    }

    fn limits(&self, requests: &Resources) -> Resources {
        let domain = &self.instance.domain;
        let given = resources(&domain.resources.amounts.limits, Rounding::Up);
        let is_pinned = domain.cpu.dedicated_cpu_placement;
        let cpu = match given.get("cpu") {
            _ if is_pinned => requests.get("cpu"),
            0 if self.automatic_limits.on_cpu => self.threads().saturating_mul(1000),
            limit => limit,
        };
        let memory = match (given.get("memory"), self.automatic_limits.memory_ratio) {
            _ if is_pinned => requests.get("memory"),
            (0, ratio) => (requests.get("memory") as f64 * ratio.unwrap_or(0.0)) as i64,
            (limit, _) => (limit - self.paged_memory()).max(0).saturating_add(self.whole_overhead()),
        };
        let scratch = Some(given.get("ephemeral-storage"))
            .filter(|limit| *limit > 0)
            .map_or(0, |limit| limit.saturating_add(SCRATCH_SPACE));
        // Devices and hugepages cannot be overcommitted.
        let exact = requests.iter().filter(|(name, _)| !matches!(*name, "cpu" | "memory" | "ephemeral-storage"));
        exact.chain([("cpu", cpu), ("memory", memory), ("ephemeral-storage", scratch)]).collect()
    }

    /// The bytes that it takes as hugepages.
    pub(super) fn paged_memory(&self) -> i64 {
        let memory = &self.instance.domain.memory;
        match bytes(&memory.guest) {
            _ if memory.hugepages.is_none() => 0,
            0 => self.memory(),
            guest => guest.min(self.memory()),
        }
    }

    fn threads(&self) -> i64 {
        let domain = &self.instance.domain;
        vcpus(domain).saturating_add(domain.io_threads.supplemental_pool_thread_count.into())
    }

    fn whole_overhead(&self) -> i64 {
        self.overhead().saturating_add(self.network_overhead())
    }

    fn memory(&self) -> i64 {
        let domain = &self.instance.domain;
        let one_page = domain.memory.hugepages.as_ref().map(|pages| Quantity(pages.page_size.clone()));
        let guest = bytes(&domain.memory.guest.clone().or(one_page));
        let overcommit = self.kubevirt.settings().developer_configuration.memory_overcommit;
        match (domain.resources.amounts.requested().get("memory"), overcommit) {
            (0, 0) => guest,
            (0, _) if domain.memory.hugepages.is_some() && !self.kubevirt.overcommits_hugepages() => guest,
            (0, percent) => guest.saturating_mul(100) / i64::from(percent),
            (given, _) => given,
        }
    }

    fn cpu(&self, given_millis: i64) -> i64 {
        let domain = &self.instance.domain;
        let io_threads = i64::from(domain.io_threads.supplemental_pool_thread_count);
        let threads = self.threads();
        if domain.cpu.dedicated_cpu_placement {
            // For the parity, KubeVirt counts a supplemental pool a second time.
            let counted =
                threads.saturating_add(if domain.io_threads_policy == "supplementalPool" { io_threads } else { 0 });
            let keeps_parity = self.annotations.contains_key(EVEN_PARITY) || self.kubevirt.wants_even_parity();
            let emulator = if keeps_parity && counted % 2 == 0 { 2 } else { 1 };
            let emulator = if domain.cpu.isolate_emulator_thread { emulator } else { 0 };
            return threads.saturating_add(emulator).saturating_mul(1000);
        }
        let ratio = self.kubevirt.settings().developer_configuration.cpu_allocation_ratio;
        let ratio = if ratio > 0 { ratio } else { DEFAULT_CPU_RATIO };
        let shared = threads.saturating_mul(1000).unsigned_abs().div_ceil(ratio.into()) as i64;
        Some(given_millis).filter(|given| *given > 0).or(self.kubevirt.cpu_request()).unwrap_or(shared)
    }

    pub(super) fn is_guaranteed(&self) -> bool {
        let domain = &self.instance.domain;
        let amounts = &domain.resources.amounts;
        let requests = amounts.requested();
        let limits = resources(&amounts.limits, Rounding::Up);
        domain.cpu.dedicated_cpu_placement
            || ["cpu", "memory"].iter().all(|name| limits.get(name) > 0 && limits.get(name) == requests.get(name))
    }

    fn overhead(&self) -> i64 {
        let instance = self.instance;
        let domain = &self.instance.domain;
        let devices = &domain.devices;
        let exec_probes = i64::from(instance.liveness_probe.exec.0) + i64::from(instance.readiness_probe.exec.0);
        let passes_devices = !devices.gpus.is_empty()
            || !devices.host_devices.is_empty()
            || devices.interfaces.iter().any(|nic| nic.sriov.0);
        let mebibytes = [
            (228, true),
            (vcpus(domain).saturating_mul(8), true),
            (32, devices.autoattach_graphics_device != Some(false)),
            (128, self.architecture == Architecture::Arm64),
            (1024, passes_devices),
            (1, instance.volumes.iter().any(|volume| volume.downward_metrics.0)),
            (100 + 10 * exec_probes, exec_probes > 0),
            (256, domain.security().uses_sev()),
            (53, devices.tpm.as_ref().is_some_and(Switchable::is_on)),
            (100, self.is_guaranteed()),
        ];
        let fixed = mebibytes
            .into_iter()
            .filter(|(_, applies)| *applies)
            .fold(0, |sum: i64, (size, _)| sum.saturating_add(size.saturating_mul(MI)));
        let requested = match self.kubevirt.defaults_memory_request() {
            true => self.memory(),
            false => domain.resources.amounts.requested().get("memory"),
        };
        // KubeVirt first rounds the request up to whole kilobytes.
        let page_tables = requested.unsigned_abs().next_multiple_of(1000) / 512;
        let reserved = bytes(&domain.memory.reserved_overhead.added_overhead);
        let overhead = fixed.saturating_add(page_tables as i64).saturating_add(reserved);
        let ratio: f64 = self.kubevirt.settings().additional_guest_memory_overhead_ratio.parse().unwrap_or(1.0);
        let extra_kilobytes = (overhead.unsigned_abs().div_ceil(1000) as f64 * (ratio - 1.0)) as i64;
        overhead.saturating_add(extra_kilobytes.saturating_mul(1000))
    }

    fn network_overhead(&self) -> i64 {
        let has_passt = self.instance.domain.devices.interfaces.iter().any(|nic| nic.passt_binding.0);
        let of_plugins = self
            .binding_plugins()
            .map(|plugin| bytes(&plugin.compute_resource_overhead.requests.get("memory").cloned()));
        of_plugins.fold(if has_passt { 250 * MI } else { 0 }, i64::saturating_add)
    }

    fn devices(&self) -> impl Iterator<Item = &str> {
        let devices = &self.instance.domain.devices;
        let security = self.instance.domain.security();
        let is_emulated = self.kubevirt.settings().developer_configuration.use_emulation;
        let has_pod_network = self.instance.networks.iter().any(|network| network.pod.0);
        let has_virtio_network = devices.interfaces.iter().any(|nic| matches!(nic.model.as_str(), "" | "virtio"));
        let built_in = [
            (self.kubevirt.hypervisor_device(), !is_emulated),
            (
                "devices.kubevirt.io/tun",
                has_pod_network || !devices.interfaces.is_empty() || devices.autoattach_pod_interface != Some(false),
            ),
            ("devices.kubevirt.io/vhost-net", has_virtio_network && !is_emulated),
            ("devices.kubevirt.io/vhost-vsock", devices.autoattach_vsock),
            ("devices.kubevirt.io/sev", security.uses_sev()),
            ("devices.kubevirt.io/tdx", security.tdx.0),
            ("devices.kubevirt.io/pr-helper", devices.disks.iter().any(|disk| disk.lun.reservation)),
            ("devices.kubevirt.io/iommufd", self.kubevirt.has_gate("IOMMUFD")),
        ];
        let passed = devices.gpus.iter().chain(&devices.host_devices).map(|device| device.device_name.as_str());
        let built_in = built_in.into_iter().filter(|(_, is_used)| *is_used).map(|(name, _)| name);
        built_in.chain(passed.filter(|name| !name.is_empty())).chain(self.network_devices.iter().copied())
    }
}

pub(super) fn bytes(amount: &Option<Quantity>) -> i64 {
    amount.as_ref().and_then(|amount| amount.units(Rounding::Up).ok()).unwrap_or(0)
}

/// Without a topology, KubeVirt takes the count from the CPU limit or request.
pub(super) fn vcpus(domain: &Domain) -> i64 {
    let topology = [domain.cpu.cores, domain.cpu.sockets, domain.cpu.threads].map(i64::from);
    let amounts = &domain.resources.amounts;
    match topology.into_iter().filter(|&count| count > 0).reduce(i64::saturating_mul) {
        Some(count) => count,
        None => bytes(&amounts.limits.get("cpu").or(amounts.requests.get("cpu")).cloned()).max(1),
    }
}
