//! Reads a VM and its instance.

use std::collections::BTreeMap;

use berth_api::keys;
use berth_model::{AttachedDisk, Instance, Outage, Vm, VmId};
use berth_placement::Disk;
use kube::ResourceExt;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Snapshot,
    anchor::anchor,
    data_disks::own_disks,
    instance::Unplaced,
    mobility,
    objects::{ClaimSource, Placed, VirtualMachine, VirtualMachineInstance, VmSpec},
    state::{probe, state},
};
use crate::{hosts::Node, storage::ClaimSpec};

pub(super) fn vm(snapshot: &Snapshot, id: &VmId, vm: &VirtualMachine, instance: Option<&VirtualMachineInstance>) -> Vm {
    let template = &vm.spec.template.spec;
    let living = instance.filter(|instance| !instance.status.has_ended());
    let host = living.map(|instance| instance.status.node_name.clone()).filter(|host| !host.is_empty());
    let node = snapshot.nodes.as_ref().zip(instance).and_then(|(nodes, last)| nodes.get("", &last.status.node_name));
    let node = node.map(|node| &**node);
    let (state, switch) = state(snapshot, vm, living, node);
    let csi_annotations =
        [("csi.kubevirt.io/infra-vm-name", &id.name), ("csi.kubevirt.io/infra-vm-namespace", &id.namespace)];
    let running =
        living.filter(|instance| instance.status.phase == "Running" && instance.metadata.deletion_timestamp.is_none());
    Vm {
        id: id.clone(),
        uid: vm.uid().unwrap_or_default(),
        created: vm.creation_timestamp(),
        state,
        switch,
        outage: node.map_or_else(|| deleted_host(snapshot, instance), Node::outage),
        host_up_since: node.and_then(Node::up_since),
        run_strategy: vm.spec.run_strategy(),
        is_ephemeral: !template.has_persistent_boot_disk(),
        survives_restart: mobility::survives_restart(vm),
        instance: instance.map(of_instance),
        awaits_group: false,
        awaits_zone_since: None,
        anchor: instance.and_then(|instance| anchor(snapshot, vm, instance)),
        zone: vm.annotations().get(keys::ZONE).cloned(),
        planned_host: vm.annotations().get(keys::PLANNED_HOST).cloned(),
        architecture: living.map_or(template, |instance| &instance.spec).architecture.parse().ok(),
        cpu_model: living.map_or(template, |instance| &instance.spec).domain.cpu.model.clone(),
        hostname: if template.hostname.is_empty() { id.name.clone() } else { template.hostname.clone() },
        addresses: living.map(|instance| addresses(vm, instance)).unwrap_or_default(),
        node_addresses: living.map(|instance| node_addresses(vm, instance)).unwrap_or_default(),
        probe: running.map(|instance| probe(vm, &instance.status)).unwrap_or_default(),
        unrequested: snapshot.networks.unrequested(&id.namespace, template),
        unread_network: snapshot.networks.unread(&id.namespace, &template.networks),
        provider_id: format!("kubevirt://{}", id.name),
        node_annotations: csi_annotations.into_iter().map(|(key, value)| (key.into(), value.clone())).collect(),
        fence: template.fence.0.clone(),
        instance_fence: living.map(|instance| instance.spec.fence.0.clone()),
        disks: disks(snapshot, id, template, living),
        own_disks: own_disks(&vm.spec),
        awaits_claims: vm
            .spec
            .data_volume_templates
            .iter()
            .any(|made| snapshot.storage.lacks_claim(&id.namespace, &made.metadata.name)),
        mobility: running.map(|instance| mobility::observe(snapshot, id, vm, instance, node)),
        host,
    }
}

/// For an instance whose host is not among the Nodes.
fn deleted_host(snapshot: &Snapshot, instance: Option<&VirtualMachineInstance>) -> Option<Outage> {
    let host = &instance?.status.node_name;
    (snapshot.nodes.is_some() && !host.is_empty()).then(|| Outage { host: host.clone(), since: None, is_fenced: true })
}

fn of_instance(instance: &VirtualMachineInstance) -> Instance {
    let status = &instance.status;
    let fault = if status.node_name.is_empty() { None } else { status.condition("Synchronized", "False") };
    Instance {
        uid: instance.uid().unwrap_or_default(),
        host: Some(status.node_name.clone()).filter(|host| !host.is_empty()),
        created: instance.creation_timestamp(),
        has_pod: !matches!(status.phase.as_str(), "" | "Pending") && !status.has_ended(),
        refused_since: status
            .condition("PodScheduled", "False")
            .and_then(|refusal| refusal.last_transition_time.clone()),
        has_run: status.has_run(),
        started: status.start.time.clone(),
        has_ended: status.has_ended(),
        is_deleting: instance.metadata.deletion_timestamp.is_some(),
        fault: fault.map(|condition| condition.words()),
    }
}

/// What `manifest` would be once it ran on `host`. virt-handler's verdict on migration is worked out here.
pub(super) fn foreseen(snapshot: &Snapshot, id: &VmId, manifest: &Value, host: Option<&str>) -> Vm {
    let mut spec = VmSpec::<Unplaced>::deserialize(&manifest["spec"]).unwrap_or_default();
    // A missing instancetype has kept the machine from being placed.
    let _ = snapshot.fill_in(&id.namespace, &mut spec);
    let obstacle = mobility::foreseen_obstacle(snapshot, &id.namespace, &spec, ClaimSpec::is_shareable);
    let migratable = json!({"type": "LiveMigratable", "status": if obstacle.is_none() { "True" } else { "False" }, "reason": obstacle.unwrap_or_default()});
    let status = json!({"phase": "Running", "nodeName": host.unwrap_or_default(), "conditions": [migratable]});
    let instance =
        json!({"metadata": {"uid": id.machine}, "spec": manifest["spec"]["template"]["spec"], "status": status});
    let instance = VirtualMachineInstance::deserialize(instance).unwrap_or_default();
    vm(snapshot, id, &VirtualMachine::deserialize(manifest).unwrap_or_default(), Some(&instance))
}

/// A disk can be plugged into the instance alone. Where the two name different claims for one volume, it is being
/// migrated, and the VM's is the target.
fn disks(
    snapshot: &Snapshot,
    id: &VmId,
    template: &Placed,
    instance: Option<&VirtualMachineInstance>,
) -> Vec<AttachedDisk> {
    let attached: BTreeMap<_, _> = instance.into_iter().flat_map(|instance| mounted(&instance.spec)).collect();
    let wanted: BTreeMap<_, _> = attached.clone().into_iter().chain(mounted(template)).collect();
    let disk = |(volume, source): (&str, &ClaimSource)| {
        let disk = snapshot.storage.existing(&id.namespace, &source.claim_name).ok()?;
        let is_moving = attached.get(volume).is_some_and(|held| held.claim_name != source.claim_name)
            || instance.is_some_and(|instance| {
                instance.status.migrated_volumes.iter().any(|moved| moved.volume_name == volume)
            });
        Some(AttachedDisk { disk: Disk { hotplug: source.hotpluggable, ..disk }, is_moving })
    };
    wanted.into_iter().filter_map(disk).collect()
}

fn mounted(spec: &Placed) -> impl Iterator<Item = (&str, &ClaimSource)> {
    spec.volumes.iter().filter_map(|volume| Some((volume.name.as_str(), volume.mounted_claim()?)))
}

/// A guest agent also reports the guest's own bridges and tunnels, which have no name here.
fn addresses(vm: &VirtualMachine, instance: &VirtualMachineInstance) -> Vec<String> {
    let mut addresses: Vec<String> = vm.addresses_from_pools().map(Into::into).collect();
    let interfaces = instance.status.interfaces.iter().filter(|interface| !interface.name.is_empty());
    for address in interfaces.flat_map(|interface| [&interface.ip_address].into_iter().chain(&interface.ip_addresses)) {
        if !address.is_empty() && !address.starts_with("fe80:") && !addresses.contains(address) {
            addresses.push(address.clone());
        }
    }
    addresses
}

/// KubeVirt's cloud provider reads only what KubeVirt reports of the interface `default`. With no guest agent, that lacks a
/// static address. A Node has one address of each family.
fn node_addresses(vm: &VirtualMachine, instance: &VirtualMachineInstance) -> Vec<String> {
    let mut interfaces = instance.status.interfaces.iter();
    if interfaces.any(|interface| interface.name == "default" && !interface.ip_address.is_empty()) {
        return Vec::new();
    }
    let all = addresses(vm, instance);
    let Some(first) = all.first() else { return Vec::new() };
    let of_other_family = all.iter().find(|address| address.contains(':') != first.contains(':'));
    [first].into_iter().chain(of_other_family).cloned().collect()
}
