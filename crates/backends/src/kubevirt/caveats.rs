//! What could stop a VM, and is not among the needs that the planner is told.

use berth_api::{Warning, WarningCode, keys};
use berth_model::{Blueprint, RunStrategy, name_of, namespace_of, selects};
use berth_placement::Host;
use serde_json::Value;

use super::{
    Snapshot,
    admission::field,
    described::Described,
    fields::{self, is_set},
    known_fields::{DRA, NUMA, OTHER_SCHEDULER, STATE_CLAIM},
    needs,
    networks::{self, CONFIG_DRIVE},
    rules::topology_spread::{pod_labels, spread_selector},
    settings::KubeVirt,
    sidecars::HOOKS,
    tsc,
};
use crate::{
    hosts::{Pod, PodTerm},
    storage::NewDisk,
};

const BIND_AT_ONCE: &str = "cdi.kubevirt.io/storage.bind.immediate.requested";

pub(super) fn caveats(snapshot: &Snapshot, blueprint: &Blueprint, neighbours: &[Blueprint]) -> Vec<Warning> {
    // A spec that cannot be read is refused.
    let Ok(vm) = snapshot.describe(blueprint) else { return Vec::new() };
    let mut found = fields::uncounted(blueprint.spec);
    found.extend(uncounted_in_types(&vm));
    found.extend(unreadable(snapshot));
    if matches!(vm.read.run_strategy(), RunStrategy::Halted | RunStrategy::Manual) {
        found.push(WarningCode::NeverStarts.because("the run strategy under kubevirt leaves the VM off; remove it"));
    }
    if networks::amends_dhcp(blueprint.spec) && networks::has_own_drive(blueprint.spec, CONFIG_DRIVE) {
        found.push(WarningCode::DhcpSettingsLost.because(
            "from a config drive, netplan takes no rank, route or name server for an interface that uses DHCP; remove \
             that volume under kubevirt, or make it cloudInitNoCloud",
        ));
    }
    // The defaults that stand in for settings which were not given have no name.
    if let Some(kubevirt) = snapshot.installations.iter().find(|kubevirt| !name_of(&***kubevirt).is_empty()) {
        found.extend(not_enabled(kubevirt, &vm));
    }
    if snapshot.nodes.is_none() {
        return found;
    }
    if tsc::is_needed(&vm.read.template.spec.domain, blueprint.architecture) && snapshot.tsc_frequencies().is_empty() {
        found.push(
            WarningCode::FieldNotCounted
                .because("the VM needs a steady time stamp counter, and no host is labelled with its frequency"),
        );
    }
    found.extend(disks(snapshot, blueprint, &vm));
    found.extend(attach_limit(snapshot, blueprint, &vm));
    found.extend(repelled(snapshot, blueprint));
    found.extend(shared_spread(blueprint, &vm, neighbours));
    found
}

fn uncounted_in_types(vm: &Described) -> Vec<Warning> {
    let is_claimed =
        |list: &str| vm.instancetype[list].as_array().into_iter().flatten().any(|device| is_set(&device["claimName"]));
    let has = |spec: &Value, path: &str| is_set(field(spec, path));
    let uses = [
        (has(vm.instancetype, "schedulerName"), "instancetype's schedulerName", OTHER_SCHEDULER),
        (has(vm.instancetype, "cpu.numa.guestMappingPassthrough"), "instancetype's numa", NUMA),
        (is_claimed("gpus") || is_claimed("hostDevices"), "instancetype's claimName", DRA),
        (has(vm.preference, "devices.preferredTPM.persistent"), "preference's persistent TPM", STATE_CLAIM),
        (has(vm.preference, "firmware.preferredEfi.persistent"), "preference's persistent EFI", STATE_CLAIM),
    ];
    let used = uses.into_iter().filter(|(is_used, ..)| *is_used);
    used.map(|(_, what, why)| WarningCode::FieldNotCounted.because(format!("the {what} is not counted: {why}")))
        .collect()
}

fn unreadable(snapshot: &Snapshot) -> Option<Warning> {
    let has_hosts = snapshot.nodes.is_some();
    let kinds = [
        ("ResourceQuotas", snapshot.quotas.is_none()),
        ("LimitRanges", snapshot.limit_ranges.is_none()),
        ("Namespaces", has_hosts && snapshot.namespaces.is_none()),
        ("PriorityClasses", has_hosts && snapshot.priority_classes.is_none()),
    ];
    let kinds: Vec<_> = kinds
        .into_iter()
        .filter(|(_, is_unreadable)| *is_unreadable && !snapshot.is_whole)
        .map(|(kind, _)| kind)
        .collect();
    (!kinds.is_empty()).then(|| {
        WarningCode::KindUnreadable.because(format!("{} may not be listed, so they are not counted", kinds.join(", ")))
    })
}

/// Later versions may allow more, so these keep no VM from being tried.
fn not_enabled(kubevirt: &KubeVirt, vm: &Described) -> Vec<Warning> {
    let instance = &vm.read.template.spec;
    let devices = &instance.domain.devices;
    let written = &vm.written["spec"]["template"]["spec"];
    let has_volume =
        |sort: &str| written["volumes"].as_array().into_iter().flatten().any(|volume| !volume[sort].is_null());
    let gates = [
        ("HostDevices", !devices.host_devices.is_empty()),
        ("Sidecar", vm.read.template.metadata.annotations.contains_key(HOOKS)),
        ("HostDisk", has_volume("hostDisk")),
        ("VSOCK", devices.autoattach_vsock),
        ("DownwardMetrics", has_volume("downwardMetrics") || is_set(field(written, "domain.devices.downwardMetrics"))),
    ];
    let closed = gates.into_iter().filter(|(gate, is_needed)| *is_needed && !kubevirt.has_gate(gate));
    let mut lacking: Vec<_> = closed.map(|(gate, _)| format!("the feature gate {gate}")).collect();

    let passed = devices.gpus.iter().chain(&devices.host_devices).map(|device| &device.device_name);
    let forbidden = passed.filter(|name| !name.is_empty() && !kubevirt.permits_device(name));
    lacking.extend(forbidden.map(|name| format!("{name} among its permittedHostDevices")));
    let settings = &kubevirt.settings().network;
    let plugins = devices.interfaces.iter().map(|nic| &nic.binding.name);
    lacking.extend(
        plugins
            .filter(|name| !name.is_empty() && !settings.binding.contains_key(*name))
            .map(|name| format!("the network binding {name}")),
    );
    let pod_network = written["networks"].as_array().into_iter().flatten().find(|network| network["pod"].is_object());
    let mut interfaces = written["domain"]["devices"]["interfaces"].as_array().into_iter().flatten();
    let is_bridged = pod_network
        .is_some_and(|network| interfaces.any(|nic| nic["name"] == network["name"] && nic["bridge"].is_object()));
    if is_bridged && settings.permit_bridge_interface_on_pod_network == Some(false) {
        lacking.push("permitBridgeInterfaceOnPodNetwork".into());
    }
    lacking
        .into_iter()
        .map(|setting| {
            WarningCode::NotEnabled.because(format!("the VM needs {setting}, which KubeVirt's settings lack"))
        })
        .collect()
}

fn disks(snapshot: &Snapshot, blueprint: &Blueprint, vm: &Described) -> Vec<Warning> {
    let is_under_quota = snapshot.quotas_on(&blueprint.id.namespace).have_line("requests.storage");
    let written = vm.written["spec"]["dataVolumeTemplates"].as_array().into_iter().flatten();
    let doubts = vm.read.data_volume_templates.iter().zip(written).flat_map(|(template, written)| {
        let disk = NewDisk {
            name: vm.read.volume_name(template),
            claim: &template.spec.storage,
            binds_at_once: !written["metadata"]["annotations"][BIND_AT_ONCE].is_null(),
            is_under_quota,
        };
        snapshot.storage.doubts(&disk, snapshot.bare_hosts())
    });
    doubts.collect()
}

fn attach_limit(snapshot: &Snapshot, blueprint: &Blueprint, vm: &Described) -> Option<Warning> {
    let shape = needs::needs(snapshot, blueprint).ok()?.shape;
    let most_vms = |host: &Host| {
        let by_room = shape.request.iter().filter(|(_, amount)| *amount > 0);
        let by_room = by_room.map(|(resource, amount)| host.allocatable.get(resource) / amount);
        by_room.chain(shape.max_per_host.map(i64::from)).min().unwrap_or(0)
    };
    let claims: Vec<_> = vm.read.data_volume_templates.iter().map(|template| &template.spec.storage).collect();
    snapshot.bare_hosts().iter().find_map(|host| snapshot.storage.attach_limit(&claims, host, || most_vms(host)))
}

fn repelled(snapshot: &Snapshot, blueprint: &Blueprint) -> Option<Warning> {
    let namespace = &blueprint.id.namespace;
    let labels = pod_labels(blueprint);
    let selects_vm = |pod: &Pod, term: &PodTerm| {
        let is_near = match (&term.namespace_selector, term.namespaces.as_slice()) {
            (None, []) => namespace_of(pod) == namespace,
            (selector, listed) => {
                listed.contains(namespace)
                    || selector.as_ref().is_some_and(|selector| snapshot.may_select_namespace(selector, namespace))
            }
        };
        is_near && term.label_selector.as_ref().is_some_and(|selector| selects(selector, &labels))
    };
    let pod = snapshot.repelling_pods().iter().find(|pod| pod.spec.repels.iter().any(|term| selects_vm(pod, term)))?;
    let pod = berth_model::key_of(&**pod);
    Some(
        WarningCode::RepelledByPods
            .because(format!("the required anti-affinity of Pod {pod} selects its VMs, and is not counted")),
    )
}

fn shared_spread(blueprint: &Blueprint, vm: &Described, neighbours: &[Blueprint]) -> Option<Warning> {
    let own = blueprint.spec.placement.iter().flat_map(|placement| &placement.topology_spread_constraints);
    let mut hard = own
        .chain(&vm.read.template.spec.topology_spread_constraints)
        .filter(|spread| spread.when_unsatisfiable == "DoNotSchedule");
    let is_other = |other: &&Blueprint| other.labels.get(keys::POOL) != blueprint.labels.get(keys::POOL);
    let spread = hard.find(|spread| {
        let selector =
            spread_selector(spread, &pod_labels(blueprint)).filter(|selector| *selector != Default::default());
        selector.is_some_and(|selector| {
            neighbours.iter().filter(is_other).any(|other| selects(&selector, &pod_labels(other)))
        })
    })?;
    Some(WarningCode::SpreadCountsOtherPools.because(format!(
        "its spread constraint on {} also selects another pool's new VMs, which are not counted in it",
        spread.topology_key
    )))
}
