//! Reads a VM and its instance.

use std::collections::BTreeSet;

use berth_api::keys;
use berth_placement::{Disk, Selector};
use kube::ResourceExt;

use super::objects::{Placed, VirtualMachine, VirtualMachineInstance};
use crate::{Vm, VmId, VmState, hosts::Condition, storage::Storage};

pub(super) fn vm(id: &VmId, vm: &VirtualMachine, instance: Option<&VirtualMachineInstance>, storage: &Storage) -> Vm {
    let template = &vm.spec.template.spec;
    let living = instance.filter(|instance| !matches!(instance.status.phase.as_str(), "Succeeded" | "Failed"));
    let csi_annotations =
        [("csi.kubevirt.io/infra-vm-name", &id.name), ("csi.kubevirt.io/infra-vm-namespace", &id.namespace)];
    Vm {
        id: id.clone(),
        uid: vm.uid().unwrap_or_default(),
        state: state(vm, living),
        host: living.map(|instance| instance.status.node_name.clone()).filter(|host| !host.is_empty()),
        zone: vm.annotations().get(keys::ZONE).cloned(),
        planned_host: vm.annotations().get(keys::PLANNED_HOST).cloned(),
        architecture: living.map_or(template, |instance| &instance.spec).architecture.parse().ok(),
        hostname: if template.hostname.is_empty() { id.name.clone() } else { template.hostname.clone() },
        addresses: living.map(addresses).unwrap_or_default(),
        provider_id: format!("kubevirt://{}", id.name),
        node_annotations: csi_annotations.into_iter().map(|(key, value)| (key.into(), value.clone())).collect(),
        fence: fence(template),
        instance_fence: living.map(|instance| fence(&instance.spec)),
        hotplugged: (hotplugged_claims(template)
            .chain(living.into_iter().flat_map(|instance| hotplugged_claims(&instance.spec))))
        .collect::<BTreeSet<_>>()
        .into_iter()
        .filter_map(|claim| storage.existing(&id.namespace, claim).ok())
        .map(|disk| Disk { hotplug: true, ..disk })
        .collect(),
    }
}

pub(super) fn hotplugged_claims(spec: &Placed) -> impl Iterator<Item = &str> {
    let sources = spec.volumes.iter().filter_map(|volume| volume.persistent_volume_claim.as_ref());
    sources.filter(|source| source.hotpluggable).map(|source| source.claim_name.as_str())
}

fn fence(spec: &Placed) -> Selector {
    let parse = |terms: &crate::storage::Terms| {
        Selector::parse(&terms.node_selector_terms).unwrap_or_else(|_| Selector::nowhere())
    };
    spec.affinity.node_affinity.required.as_ref().map_or_else(Selector::anywhere, parse)
}

/// A guest agent also reports the guest's own bridges and tunnels, which have no name here.
fn addresses(instance: &VirtualMachineInstance) -> Vec<String> {
    let mut addresses = Vec::new();
    let interfaces = instance.status.interfaces.iter().filter(|interface| !interface.name.is_empty());
    for address in interfaces.flat_map(|interface| [&interface.ip_address].into_iter().chain(&interface.ip_addresses)) {
        if !address.is_empty() && !address.starts_with("fe80:") && !addresses.contains(address) {
            addresses.push(address.clone());
        }
    }
    addresses
}

fn state(vm: &VirtualMachine, instance: Option<&VirtualMachineInstance>) -> VmState {
    let conditions =
        || instance.into_iter().flat_map(|instance| &instance.status.conditions).chain(&vm.status.conditions);
    let find = |kind: &str, status: &str| {
        conditions().find(|condition| condition.r#type == kind && condition.status == status)
    };
    let words = |condition: &Condition| {
        if condition.message.is_empty() { condition.reason.clone() } else { condition.message.clone() }
    };
    let shown = vm.status.printable_status.as_str();
    if vm.metadata.deletion_timestamp.is_some() {
        return VmState::Deleting;
    }
    if let Some(instance) = instance.filter(|instance| instance.status.phase == "Running") {
        let unready = instance
            .status
            .conditions
            .iter()
            .find(|condition| condition.r#type == "Ready" && condition.status == "False");
        return unready.map_or(VmState::Running, |condition| VmState::Starting(words(condition)));
    }
    // A refused Pod shows as Starting and a refused instance as Stopped, so conditions come first.
    if let Some(failure) = find("Failure", "True").or(find("Synchronized", "False")) {
        return VmState::Failed(words(failure));
    }
    let has_no_host = instance.is_some_and(|instance| instance.status.node_name.is_empty());
    match (find("PodScheduled", "False").filter(|condition| has_no_host && condition.reason == "Unschedulable"), shown)
    {
        (Some(unschedulable), _) => VmState::Unschedulable(words(unschedulable)),
        (_, "CrashLoopBackOff" | "DataVolumeError" | "ErrImagePull" | "ImagePullBackOff" | "ErrorPvcNotFound") => {
            VmState::Failed(shown.into())
        }
        (_, "Stopped" | "Stopping") => VmState::Stopped(shown.into()),
        (_, "Provisioning" | "WaitingForVolumeBinding") => VmState::Starting("its disks are being provisioned".into()),
        _ => VmState::Starting(String::new()),
    }
}
