//! virt-controller's part for a VirtualMachine: its disks, its instance, live updates and its status.

use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{
    clones,
    launcher::{self, claim_of},
    meta::{has_ended, is_migrating, set_condition, with_finalizer},
    world::World,
};
use crate::manifests::{Object, merged};

const FINALIZER: &str = "kubevirt.io/virtualMachineControllerFinalize";
const LIVE_FIELDS: [&str; 3] = ["affinity", "nodeSelector", "tolerations"];

fn has_run(instance: &Value) -> bool {
    instance.list("/status/phaseTransitionTimestamps").iter().any(|entered| entered["phase"] == "Running")
}

pub(super) async fn reconcile(world: Arc<World>, key: String) -> Result<()> {
    let (api, Some(vm)) = (&world.api, world.vms.get(&key)) else { return Ok(()) };
    let instance = world.instances.get(&key);
    if vm.is_deleting() {
        return match instance {
            Some(instance) => api.remove(&instance, false).await,
            None => api.update(&vm, &with_finalizer(&vm, FINALIZER, false)).await,
        };
    }
    let held = with_finalizer(&vm, FINALIZER, true);
    if held != *vm {
        return api.update(&vm, &held).await;
    }

    let mut phases = Vec::new();
    let mut started = Ok(());
    for template in vm.list("/spec/dataVolumeTemplates") {
        let disk = world.data_volumes.beside(&vm, template.name());
        if disk.is_none()
            && let Err(refusal) = clones::authorize(&world, vm.namespace(), template).await
        {
            started = Err(refusal.context("Error encountered while creating DataVolumes"));
        } else if disk.is_none() {
            let metadata = json!({"namespace": vm.namespace(), "ownerReferences": vm.as_owner()});
            api.create(&merged(
                template.clone(),
                json!({"apiVersion": "cdi.kubevirt.io/v1beta1", "kind": "DataVolume", "metadata": metadata}),
            ))
            .await?;
        } else if let Some(orphan) = disk.as_deref().filter(|disk| disk.list("/metadata/ownerReferences").is_empty()) {
            // A disk that has no owner is adopted for as long as a template names it.
            let adopted = merged(orphan.clone(), json!({"metadata": {"ownerReferences": vm.as_owner()}}));
            api.update(orphan, &adopted).await?;
        }
        phases.push(disk.map(|disk| disk.text("/status/phase").to_owned()).unwrap_or_default());
    }
    let has_disks = phases.iter().all(|phase| phase == "Succeeded" || phase == "WaitForFirstConsumer");

    let strategy = if vm["spec"]["running"] == true { "Always" } else { vm.text("/spec/runStrategy") };
    let mut conditions =
        instance.as_ref().map(|instance| instance.list("/status/conditions").to_vec()).unwrap_or_default();
    let condition = |kind: &str, reason: &str, message: &str| json!({"type": kind, "status": "True", "reason": reason, "message": message});
    match (&instance, strategy) {
        (Some(instance), "Halted") => api.remove(instance, false).await?,
        (Some(instance), "Always") if has_ended(instance) => api.remove(instance, false).await?,
        (Some(instance), "RerunOnFailure") if instance.text("/status/phase") == "Failed" => {
            api.remove(instance, false).await?
        }
        (Some(instance), _) if has_ended(instance) || instance.is_deleting() => {}
        (Some(instance), _) if needs_restart(&world, &vm, instance) => {
            conditions.push(condition(
                "RestartRequired",
                "",
                "a non-live-updatable field was changed in the template spec",
            ));
        }
        (Some(instance), _) if is_migrating(instance) => {
            if vm["spec"]["template"]["spec"]["affinity"] != instance["spec"]["affinity"] {
                conditions.push(condition("Failure", "AffinityChangeError", "the VMI is migrating"));
            }
        }
        (Some(instance), _) => api.update(instance, &updated_live(&vm, instance)).await?,
        (None, "Always" | "RerunOnFailure" | "Once") if has_disks => started = start(&world, &vm).await,
        (None, _) => {}
    }
    conditions.extend(started.as_ref().err().map(|error| condition("Failure", "FailedCreate", &format!("{error:#}"))));
    if instance.is_none() {
        conditions.push(
            json!({"type": "Ready", "status": "False", "reason": "VMINotExists", "message": "VMI does not exist"}),
        );
    }

    let shown = match instance.as_deref() {
        Some(instance) if instance.text("/status/phase") == "Running" => "Running",
        _ if phases.iter().any(|phase| phase == "WaitForFirstConsumer") => "WaitingForVolumeBinding",
        _ if phases.iter().any(|phase| phase != "Succeeded") => "Provisioning",
        Some(instance) if instance.condition("PodScheduled")["reason"] == "Unschedulable" => "ErrorUnschedulable",
        Some(instance) if !has_ended(instance) => "Starting",
        Some(instance) if !has_run(instance) => "CrashLoopBackOff",
        _ => "Stopped",
    };
    let is_ready = instance.as_ref().is_some_and(|instance| instance.is("Ready"));
    api.update_status(
        &vm,
        &json!({"printableStatus": shown, "created": instance.is_some(), "ready": is_ready, "conditions": conditions}),
    )
    .await?;
    started
}

async fn start(world: &World, vm: &Value) -> Result<()> {
    let sizes = match vm["spec"].get("instancetype") {
        None => None,
        Some(matcher) => Some(
            world.api.instancetype(vm.namespace(), matcher).await.context("cannot find the instancetype")?["spec"]
                .take(),
        ),
    };
    world.api.create(&launcher::instance(vm, sizes.as_ref())).await
}

fn needs_restart(world: &World, vm: &Value, instance: &Value) -> bool {
    let differs = |field: &str| vm["spec"]["template"]["spec"][field] != instance["spec"][field];
    let is_staged = world.kubevirt().text("/spec/configuration/vmRolloutStrategy") == "Stage";
    let swaps_a_fixed_disk =
        !migrates_volumes(vm) && swapped(vm, instance).iter().any(|(_, is_hotplugged)| !is_hotplugged);
    differs("topologySpreadConstraints") || swaps_a_fixed_disk || (is_staged && LIVE_FIELDS.into_iter().any(differs))
}

fn migrates_volumes(vm: &Value) -> bool {
    vm["spec"]["updateVolumesStrategy"] == "Migration"
}

/// The volumes to which `vm` gives another claim, as in `status.migratedVolumes`, and whether each is hotplugged.
fn swapped(vm: &Value, instance: &Value) -> Vec<(Value, bool)> {
    let swap = |volume: &Value| {
        let old = instance.list("/spec/volumes").iter().find(|old| old["name"] == volume["name"])?;
        let (from, _) = claim_of(old)?;
        let (to, is_hotplugged) = claim_of(volume)?;
        let entry = json!({"volumeName": volume["name"], "sourcePVCInfo": {"claimName": from}, "destinationPVCInfo": {"claimName": to}});
        (from != to).then_some((entry, is_hotplugged))
    };
    vm.list("/spec/template/spec/volumes").iter().filter_map(swap).collect()
}

/// The Pod is not touched, so the new rules bind only the next migration or start.
fn updated_live(vm: &Value, instance: &Value) -> Value {
    let wanted = &vm["spec"]["template"]["spec"];
    let mut updated = instance.clone();
    for field in LIVE_FIELDS.into_iter().chain(["volumes"]).filter(|field| wanted[field] != instance["spec"][field]) {
        updated["spec"][field] = wanted[field].clone();
    }
    if wanted["volumes"] != instance["spec"]["volumes"] {
        updated["spec"]["domain"]["devices"]["disks"] = wanted["domain"]["devices"]["disks"].clone();
    }
    let swaps = swapped(vm, instance);
    if migrates_volumes(vm) && !swaps.is_empty() {
        updated["status"]["migratedVolumes"] = swaps.into_iter().map(|(entry, _)| entry).collect();
        set_condition(&mut updated, "VolumesChange", json!({"status": "True"}));
    }
    updated
}
