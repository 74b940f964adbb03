//! Whether a VM can move, and how far its migrations have got.

use berth_api::keys;
use berth_model::{Eviction, Migration, MigrationState, Mobility, RunStrategy, VmId, has_label, name_of, namespace_of};
use berth_placement::{HOSTNAME, Labels};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{
    Snapshot,
    base::ALLOW_BRIDGE_MIGRATION,
    instance::Unplaced,
    objects::{ClaimSource, VirtualMachine, VirtualMachineInstance, VirtualMachineInstanceMigration, VmSpec},
};
use crate::{
    hosts::{MIGRATION_UID, Node},
    storage::ClaimSpec,
};

const OVER_QUOTA: &str = "migrationRejectedByResourceQuota";

fn keeps_address(vm: &VirtualMachine) -> bool {
    vm.spec.template.metadata.annotations.contains_key(ALLOW_BRIDGE_MIGRATION)
}

pub(super) fn survives_restart(vm: &VirtualMachine) -> bool {
    // Under the other run strategies, a VM whose instance is deleted stays off.
    let starts_again = matches!(vm.spec.run_strategy(), RunStrategy::Always | RunStrategy::Once);
    starts_again && keeps_address(vm) && vm.spec.template.spec.has_persistent_boot_disk()
}

/// Why virt-handler will say that this VM cannot migrate. `is_shareable` judges the claims that are made with it.
pub(super) fn foreseen_obstacle(
    snapshot: &Snapshot,
    namespace: &str,
    vm: &VmSpec<Unplaced>,
    is_shareable: fn(&ClaimSpec) -> bool,
) -> Option<&'static str> {
    let can_move = |source: &ClaimSource| {
        let made = vm.data_volume_templates.iter().find(|made| made.metadata.name == source.claim_name);
        match (made, snapshot.storage.claim(namespace, &source.claim_name)) {
            (Some(made), _) => is_shareable(&made.spec.storage),
            (None, claim) => is_shareable(claim.map_or(&ClaimSpec::default(), |claim| &claim.spec)),
        }
    };
    let instance = &vm.template.spec;
    let domain = &vm.template.spec.domain;
    let mut claims = instance.volumes.iter().filter_map(|volume| volume.persistent_volume_claim.as_ref());
    [
        ("DisksNotLiveMigratable", !claims.all(can_move)),
        ("HostDeviceNotLiveMigratable", !domain.devices.gpus.is_empty() || !domain.devices.host_devices.is_empty()),
        ("SEVNotLiveMigratable", domain.security().uses_sev()),
        ("TDXNotLiveMigratable", domain.security().tdx.0),
        ("PersistentReservationNotLiveMigratable", domain.devices.disks.iter().any(|disk| disk.lun.reservation)),
    ]
    .into_iter()
    .find_map(|(reason, applies)| applies.then_some(reason))
}

pub(super) fn observe(
    snapshot: &Snapshot,
    id: &VmId,
    vm: &VirtualMachine,
    instance: &VirtualMachineInstance,
    host: Option<&Node>,
) -> Mobility {
    let status = &instance.status;
    let is_marked = !status.node_name.is_empty() && status.evacuation_node_name == status.node_name;
    let is_tainted = host.is_some_and(|host| host.has_taint(keys::DRAIN_TAINT));
    let eviction = is_tainted.then_some(Eviction::Drained).or(is_marked.then_some(Eviction::Marked));
    let migratable = status.conditions.iter().find(|condition| condition.r#type == "LiveMigratable");
    let is_left_to_platform = instance.spec.eviction_strategy != "External";
    Mobility {
        is_left_to_platform,
        instance: instance.metadata.uid.clone().unwrap_or_default(),
        eviction: if is_left_to_platform { None } else { eviction },
        obstacle: match migratable {
            _ if !keeps_address(vm) => Some("its address would change; see network.persistentAddresses".into()),
            _ if host.is_some_and(Node::is_down) => Some("its host is down".into()),
            Some(condition) if condition.status == "True" => None,
            Some(condition) => Some(condition.words()),
            None => Some("KubeVirt has not said yet that it can".into()),
        },
        migrations: snapshot.migrations_of(id).iter().map(|migration| of_migration(snapshot, migration)).collect(),
    }
}

fn of_migration(snapshot: &Snapshot, migration: &VirtualMachineInstanceMigration) -> Migration {
    let status = &migration.status;
    let changes = status.phase_transition_timestamps.iter().map(|change| change.phase_transition_timestamp.clone());
    let mut since = changes.max().flatten().or(migration.creation_timestamp());
    let state = match status.phase.as_str() {
        "Succeeded" => MigrationState::Succeeded,
        "Failed" => MigrationState::Failed,
        _ if migration.metadata.deletion_timestamp.is_some() => MigrationState::Cancelling,
        "" | "Pending" if status.conditions.iter().any(|one| one.r#type == OVER_QUOTA && one.status == "True") => {
            MigrationState::OverQuota
        }
        // A condition tells why it has no Pod. One that only waits for a slot has no state.
        "" | "Pending" if !status.conditions.is_empty() => MigrationState::SeekingTarget,
        "" | "Pending" if !status.migration_state.0 => MigrationState::Queued,
        phase @ ("" | "Pending" | "Scheduling") => {
            // Only Pods that have a host are watched.
            let uid = migration.uid().unwrap_or_default();
            let pods = snapshot.pods.iter().flat_map(|pods| pods.in_namespace(namespace_of(migration)));
            let targets: Vec<_> =
                pods.filter(|pod| has_label(&***pod, MIGRATION_UID, &uid) && pod.host().is_some()).collect();
            match targets.as_slice() {
                [] if snapshot.pods.is_some() => MigrationState::SeekingTarget,
                // It stays Pending while the Pod of its hotplugged disks has no host.
                [launcher] if phase != "Scheduling" && launcher.status.running_since.is_some() => {
                    since = since.max(launcher.status.running_since.clone());
                    MigrationState::SeekingTarget
                }
                _ => MigrationState::Preparing,
            }
        }
        _ => MigrationState::Moving,
    };
    Migration { name: name_of(migration).into(), state, since }
}

pub(super) fn migration(id: &VmId, name: &str, target: Option<&Labels>) -> Value {
    let mut migration = json!({
        "apiVersion": "kubevirt.io/v1",
        "kind": "VirtualMachineInstanceMigration",
        "metadata": {"name": name, "namespace": id.namespace, "labels": {keys::MACHINE: id.machine}},
        "spec": {"vmiName": id.name},
    });
    if let Some(hostname) = target.and_then(|labels| labels.get(HOSTNAME)) {
        migration["spec"]["addedNodeSelector"] = json!({HOSTNAME: hostname});
    }
    migration
}
