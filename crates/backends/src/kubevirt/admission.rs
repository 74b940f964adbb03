//! Why KubeVirt would refuse a VM, or could not start it, whatever its settings and hosts.

use berth_api::{Architecture, Finding, Quantity, Reason, Rounding};
use berth_placement::Resources;
use serde_json::Value;

use super::{
    described::Described,
    fields::is_set,
    instance::Domain,
    launcher::{Launcher, bytes, vcpus},
};

/// A field of an instancetype, and those that a VM must not have beside it.
const CONFLICTS: [(&str, &[&str]); 16] = [
    (
        "cpu",
        &[
            "domain.cpu.cores",
            "domain.cpu.sockets",
            "domain.cpu.threads",
            "domain.resources.requests.cpu",
            "domain.resources.limits.cpu",
        ],
    ),
    ("memory", &["domain.memory.guest", "domain.resources.requests.memory", "domain.resources.limits.memory"]),
    ("cpu.model", &["domain.cpu.model"]),
    ("cpu.dedicatedCPUPlacement", &["domain.cpu.dedicatedCpuPlacement"]),
    ("cpu.isolateEmulatorThread", &["domain.cpu.isolateEmulatorThread"]),
    ("cpu.numa", &["domain.cpu.numa"]),
    ("cpu.realtime", &["domain.cpu.realtime"]),
    ("memory.hugepages", &["domain.memory.hugepages"]),
    ("memory.maxGuest", &["domain.memory.maxGuest"]),
    ("gpus", &["domain.devices.gpus"]),
    ("hostDevices", &["domain.devices.hostDevices"]),
    ("launchSecurity", &["domain.launchSecurity"]),
    ("ioThreadsPolicy", &["domain.ioThreadsPolicy"]),
    ("ioThreads.supplementalPoolThreadCount", &["domain.ioThreads.supplementalPoolThreadCount"]),
    ("schedulerName", &["schedulerName"]),
    ("nodeSelector", &["nodeSelector"]),
];

pub(super) fn field<'a>(value: &'a Value, path: &str) -> &'a Value {
    path.split('.').fold(value, |value, key| &value[key])
}

pub(super) struct Candidate<'a> {
    pub vm: &'a Described<'a>,
    pub launcher: &'a Launcher<'a>,
}

impl Candidate<'_> {
    pub(super) fn refusal(&self) -> Option<Finding> {
        let checks =
            [Self::conflict, Self::unmet_preference, Self::amounts, Self::hugepages, Self::features, Self::volumes];
        let problem = checks.into_iter().find_map(|check| check(self))?;
        Some(Reason::InvalidSpec.because(format!("KubeVirt would not start this VM: {problem}")))
    }

    fn instance(&self) -> &Value {
        &self.vm.written["spec"]["template"]["spec"]
    }

    fn domain(&self) -> &Domain {
        &self.vm.read.template.spec.domain
    }

    fn conflict(&self) -> Option<String> {
        let name = &self.vm.read.instancetype.as_ref()?.name;
        // Every instancetype has a size, so that conflicts even if the instancetype cannot be read.
        let has = |own: &str| match field(self.vm.instancetype, own) {
            Value::Array(items) => !items.is_empty(),
            given => !given.is_null() || matches!(own, "cpu" | "memory"),
        };
        let is_given = |path: &&&str| is_set(field(self.instance(), path)) && *field(self.instance(), path) != 0;
        let of_spec = CONFLICTS.iter().filter(|(own, _)| has(own)).find_map(|(_, paths)| paths.iter().find(is_given));
        let annotations = &self.vm.written["spec"]["template"]["metadata"]["annotations"];
        let differs = |(key, value): &(&String, &Value)| !annotations[key].is_null() && annotations[key] != **value;
        let of_annotations = || {
            Some(format!("the annotation {}", self.vm.instancetype["annotations"].as_object()?.iter().find(differs)?.0))
        };
        let twice = of_spec.map(|path| (*path).to_owned()).or_else(of_annotations)?;
        Some(format!("{twice} is given beside instancetype {name}, which decides it; remove it"))
    }

    fn unmet_preference(&self) -> Option<String> {
        let name = &self.vm.read.preference.as_ref().filter(|_| self.vm.has_known_size())?.name;
        let required = &self.vm.preference["requirements"];
        let cpu = &self.domain().cpu;
        let topology =
            field(self.vm.preference, "cpu.preferredCPUTopology").as_str().unwrap_or("sockets").to_lowercase();
        let (unit, count) = match topology.trim_start_matches("prefer") {
            _ if self.vm.read.instancetype.is_some() => ("CPUs", vcpus(self.domain())),
            "sockets" => ("sockets", cpu.sockets.max(1).into()),
            "cores" => ("cores", cpu.cores.max(1).into()),
            "threads" => ("threads", cpu.threads.max(1).into()),
            _ => ("CPUs", vcpus(self.domain())),
        };
        let memory = bytes(&serde_json::from_value(required["memory"]["guest"].clone()).unwrap_or_default());
        let demand = match (required["cpu"]["guest"].as_i64(), required["architecture"].as_str()) {
            (Some(least), _) if count < least => format!("{least} {unit}, and the VM has {count}"),
            (_, Some(only)) if only != self.launcher.architecture.as_str() => format!("the architecture {only}"),
            _ if bytes(&self.domain().memory.guest) < memory => {
                format!("{} of guest memory", Resources::display("memory", memory))
            }
            _ => return None,
        };
        Some(format!("preference {name} requires {demand}"))
    }

    fn amounts(&self) -> Option<String> {
        let amounts = &self.domain().resources.amounts;
        amounts.limits.iter().find_map(|(name, limit)| {
            let request = amounts.requests.get(name)?;
            let is_above = request.of(name, Rounding::Up).ok()? > limit.of(name, Rounding::Up).ok()?;
            is_above.then(|| format!("its request of {} for {name} is above its limit of {}", request.0, limit.0))
        })
    }

    fn hugepages(&self) -> Option<String> {
        let memory = &self.domain().memory;
        let page = &memory.hugepages.as_ref().filter(|_| self.vm.has_known_size())?.page_size;
        let paged = self.launcher.paged_memory();
        let amount = Resources::display("memory", paged);
        let is_left_to_kubevirt = self.domain().resources.amounts.requested().get("memory") == 0;
        match paged.checked_rem(bytes(&Some(Quantity(page.clone())))) {
            None => Some(format!("{page} is not a size of hugepages")),
            _ if is_left_to_kubevirt && paged < bytes(&memory.guest) => Some(format!(
                "up to 1.9.0, its memoryOvercommit leaves the guest only {amount} of hugepages; set domain.resources.requests.memory to the guest's memory"
            )),
            Some(0) => None,
            Some(_) => Some(format!("{amount} of memory is not a whole number of {page} pages")),
        }
    }

    fn features(&self) -> Option<String> {
        let Domain { cpu, memory, .. } = self.domain();
        let maps_numa = cpu.numa.guest_mapping_passthrough.0;
        let efi = field(self.instance(), "domain.firmware.bootloader.efi");
        let smm = [field(self.instance(), "domain.features.smm"), field(self.vm.preference, "features.preferredSmm")];
        let has_smm = smm.into_iter().find(|given| !given.is_null()).is_some_and(|given| given["enabled"] != false);
        let may_prefer_smm = self.vm.read.preference.is_some() && self.vm.preference.is_null();
        let boots_securely =
            efi.is_object() && efi["secureBoot"] != false && self.launcher.architecture == Architecture::Amd64;
        let unmet = [
            (
                cpu.isolate_emulator_thread && !cpu.dedicated_cpu_placement,
                "isolateEmulatorThread needs dedicatedCpuPlacement",
            ),
            (
                maps_numa && !(cpu.dedicated_cpu_placement && memory.hugepages.is_some()),
                "numa needs dedicatedCpuPlacement and hugepages",
            ),
            (cpu.realtime.0 && !maps_numa, "realtime needs numa.guestMappingPassthrough"),
            (cpu.dedicated_cpu_placement && cpu.threads > 2, "dedicatedCpuPlacement allows at most 2 threads"),
            (
                boots_securely && !has_smm && !may_prefer_smm,
                "EFI's secure boot needs features.smm; add that, or set secureBoot: false",
            ),
            (is_set(&self.instance()["utilityVolumes"]), "utilityVolumes can only be hotplugged"),
        ];
        unmet.into_iter().find_map(|(is_unmet, rule)| is_unmet.then(|| rule.to_owned()))
    }

    fn volumes(&self) -> Option<String> {
        let volumes = &self.vm.read.template.spec.volumes;
        let written = self.instance()["domain"]["devices"]["disks"].as_array().into_iter().flatten();
        // A CD-ROM drive may be empty.
        let mut disks = written.filter(|disk| disk["cdrom"].is_null()).filter_map(|disk| disk["name"].as_str());
        if let Some(bare) = disks.find(|disk| volumes.iter().all(|volume| volume.name != *disk)) {
            return Some(format!("disk {bare} has no volume of its name"));
        }
        let namespace = &self.vm.written["metadata"]["namespace"];
        let templates = self.vm.written["spec"]["dataVolumeTemplates"].as_array()?;
        templates.iter().zip(&self.vm.read.data_volume_templates).enumerate().find_map(|(at, (written, read))| {
            let own = &written["metadata"]["namespace"];
            let is_used = volumes.iter().filter_map(|volume| volume.mounted_claim()).any(|claim| claim.claim_name == read.metadata.name);
            match is_set(own) && own != namespace {
                true => Some(format!("dataVolumeTemplates[{at}] is in the namespace {own}, and the VM in {namespace}; remove its namespace")),
                false => (!is_used).then(|| format!("no volume uses dataVolumeTemplates[{at}]")),
            }
        })
    }
}
