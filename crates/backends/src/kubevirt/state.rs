//! What a VM is doing, from its own status, its instance's, its disks' and its host's.

use berth_api::keys;
use berth_model::{Probe, Switch, VmState, name_of, namespace_of};
use kube::ResourceExt;

use super::{
    Snapshot,
    objects::{ClaimSource, DataVolume, InstanceStatus, Placed, VirtualMachine, VirtualMachineInstance},
};
use crate::hosts::{Condition, Node};

/// `instance` has not ended.
pub(super) fn state(
    snapshot: &Snapshot,
    vm: &VirtualMachine,
    instance: Option<&VirtualMachineInstance>,
    host: Option<&Node>,
) -> (VmState, Option<Switch>) {
    match (instance, host) {
        _ if vm.metadata.deletion_timestamp.is_some() => (VmState::Deleting, None),
        (Some(_), Some(host)) if host.is_down() => (VmState::HostDown(name_of(host).into()), None),
        (Some(instance), _) if instance.status.phase == "Running" => of_running(vm, &instance.status, host.is_some()),
        _ => (before_running(snapshot, vm, instance), None),
    }
}

fn of_running(vm: &VirtualMachine, status: &InstanceStatus, is_host_seen: bool) -> (VmState, Option<Switch>) {
    let pause = status.condition("Paused", "True").filter(|pause| pause.reason != "PausedByMigrationMonitor");
    if let Some(pause) = pause {
        return (VmState::Paused(pause.words()), None);
    }
    let Some(unready) = status.condition("Ready", "False") else { return (VmState::Running, None) };
    let state = match unready.reason.as_str() {
        // Berth's own probe only steers the Service. The guest runs, and its Node needs a providerID meanwhile.
        "ContainersNotReady" if vm.annotations().contains_key(keys::OWN_PROBE) => VmState::Running,
        _ if let Some(switch) = switch(status, unready) => return (VmState::Running, Some(switch)),
        // No kubelet gives these reasons. They are the control plane's, for the Pods of a silent host.
        "" | "NodeNotReady" if !is_host_seen => VmState::HostDown(status.node_name.clone()),
        "PodTerminating" => VmState::Stopped(format!("its launcher on host {} is ending", status.node_name)),
        _ => VmState::Starting(unready.words()),
    };
    (state, None)
}

/// For an instance that runs.
pub(super) fn probe(vm: &VirtualMachine, status: &InstanceStatus) -> Probe {
    match status.condition("Ready", "False") {
        _ if !vm.annotations().contains_key(keys::OWN_PROBE) => Probe::Absent,
        Some(unready) => Probe::Failing(unready.last_transition_time.clone().max(status.start.time.clone())),
        None => Probe::Passing,
    }
}

/// The migration that explains why the instance is not ready, if one does.
fn switch(status: &InstanceStatus, unready: &Condition) -> Option<Switch> {
    let migration = &status.migration_state;
    let after_end = migration.end_timestamp.as_ref().zip(unready.last_transition_time.as_ref());
    let began_later = after_end
        .is_some_and(|(end, since)| since.0.as_second() - end.0.as_second() > Switch::LONGEST.as_secs() as i64);
    (migration.start_timestamp.is_some() && !migration.failed && !began_later)
        .then(|| Switch { ended: migration.end_timestamp.clone(), symptom: unready.words() })
}

fn before_running(snapshot: &Snapshot, vm: &VirtualMachine, instance: Option<&VirtualMachineInstance>) -> VmState {
    let conditions =
        || instance.into_iter().flat_map(|instance| &instance.status.conditions).chain(&vm.status.conditions);
    let find = |kind: &str, status: &str| {
        conditions().find(|condition| condition.r#type == kind && condition.status == status)
    };
    let disks = claims(&vm.spec.template.spec)
        .filter_map(|(_, source)| snapshot.data_volumes.get(namespace_of(vm), &source.claim_name));
    let of_disk = disks.into_iter().find_map(|disk| disk_failure(disk));
    // A refused Pod shows as Starting and a refused instance as Stopped, so conditions come first.
    if let Some(failure) = of_disk.or(find("Failure", "True").or(find("Synchronized", "False")).map(Condition::words)) {
        return VmState::Failed(with_remedy(failure));
    }
    let has_no_host = instance.is_some_and(|instance| instance.status.node_name.is_empty());
    let refusal = find("PodScheduled", "False").filter(|condition| has_no_host && condition.reason == "Unschedulable");
    match (refusal, vm.status.printable_status.as_str()) {
        (Some(refusal), _) => VmState::Unschedulable(refusal.words()),
        (
            _,
            shown @ ("CrashLoopBackOff" | "DataVolumeError" | "ErrImagePull" | "ImagePullBackOff" | "ErrorPvcNotFound"),
        ) => VmState::Failed(shown.into()),
        (_, shown @ ("Stopped" | "Stopping")) => VmState::Stopped(shown.into()),
        (_, "Provisioning" | "WaitingForVolumeBinding") => VmState::Starting("its disks are being provisioned".into()),
        _ => VmState::Starting(String::new()),
    }
}

/// KubeVirt asks in the name of an account that the user has never heard of, and does not say for what.
fn with_remedy(failure: String) -> String {
    match failure.contains("insufficient permissions in clone source namespace") {
        true => {
            format!("{failure}; give that account a Role there that may create datavolumes/source of cdi.kubevirt.io")
        }
        false => failure,
    }
}

/// Its VM says only `Provisioning`.
fn disk_failure(disk: &DataVolume) -> Option<String> {
    let is_error = |condition: &&Condition| {
        condition.status != "True"
            && ["Err", "Failed", "BackOff", "WithoutSource"].iter().any(|word| condition.reason.contains(word))
    };
    let cause = match disk.status.conditions.iter().find(is_error) {
        _ if disk.status.phase == "Succeeded" => return None,
        Some(error) if error.reason == "ErrClaimNotValid" => {
            format!("{}; give the disk accessModes, or the class a StorageProfile", error.words())
        }
        Some(error) => error.words(),
        None if disk.status.phase == "Failed" => "it has failed".into(),
        None => return None,
    };
    Some(format!("DataVolume {}: {cause}", name_of(disk)))
}

pub(super) fn claims(spec: &Placed) -> impl Iterator<Item = (&str, &ClaimSource)> {
    spec.volumes.iter().filter_map(|volume| Some((volume.name.as_str(), volume.persistent_volume_claim.as_ref()?)))
}
