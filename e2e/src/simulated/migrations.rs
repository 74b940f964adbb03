//! virt-controller's part for migrations: the target Pod, the phases, timeouts and cancelling.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::{
    attachment,
    hotplug::is_running,
    instances::pods_of,
    meta::{has_ended, now, seconds_since, set_condition, suffix, with_finalizer},
    multus, target,
    world::World,
};
use crate::manifests::{Object, merged};

const FINALIZER: &str = "kubevirt.io/migrationJobFinalize";
const OVER_QUOTA: &str = "migrationRejectedByResourceQuota";
const OUTBOUND_PER_HOST: usize = 2;

/// The migrations of the instance with this key, finished or not.
pub(super) fn of_instance(world: &World, key: &str) -> Vec<Arc<Value>> {
    let (namespace, name) = key.split_once('/').unwrap_or_default();
    let mut migrations = world.migrations.starting_with(&format!("{namespace}/"));
    migrations.retain(|migration| migration.text("/spec/vmiName") == name);
    migrations
}

fn target_key(migration: &Value) -> String {
    format!("{}/virt-launcher-{}-{}", migration.namespace(), migration.text("/spec/vmiName"), suffix(migration.uid()))
}

/// `key` names the instance.
pub(super) async fn reconcile(world: Arc<World>, key: String) -> Result<()> {
    let mut outcome = Ok(());
    for migration in of_instance(&world, &key) {
        let step = match world.instances.get(&key) {
            Some(instance) if !instance.is_deleting() => advance(&world, &migration, &instance).await,
            None if world.api.find("VirtualMachineInstance", &key).await?.is_some() => Ok(()),
            _ if migration.is_deleting() => release(&world, &migration).await,
            _ => world.api.remove(&migration, false).await,
        };
        outcome = outcome.and(step);
    }
    outcome
}

/// virt-api gives a new migration this finalizer. Without it the real virt-controller leaves a cancelled one's Pod.
pub(super) async fn hold(world: Arc<World>, key: String) -> Result<()> {
    match world.migrations.get(&key).filter(|migration| !migration.is_deleting() && !has_ended(migration)) {
        Some(migration) => world.api.update(&migration, &with_finalizer(&migration, FINALIZER, true)).await,
        None => Ok(()),
    }
}

async fn release(world: &World, migration: &Value) -> Result<()> {
    world.api.update(migration, &with_finalizer(migration, FINALIZER, false)).await
}

async fn advance(world: &World, migration: &Value, instance: &Value) -> Result<()> {
    let phase = migration.text("/status/phase");
    // Once virt-handler has been told, the move takes no time here, so it is too late to cancel.
    let is_cancelled = migration.is_deleting() && matches!(phase, "" | "Pending" | "Scheduling");
    if is_cancelled || has_ended(migration) {
        if phase != "Succeeded" && !migration.list("/metadata/finalizers").is_empty() {
            world.api.delete("Pod", &target_key(migration)).await?;
        }
        let since = migration.text("/metadata/deletionTimestamp");
        ensure!(has_ended(migration) || seconds_since(since) > 2, "its target is being cleaned up");
        return release(world, migration).await;
    }
    if phase.is_empty() {
        let label = json!({"metadata": {"labels": {"kubevirt.io/vmi-name": instance.name()}}});
        let held = merged(with_finalizer(migration, FINALIZER, true), label);
        if held != *migration {
            return world.api.update(migration, &held).await;
        }
    }
    let state = &instance["status"]["migrationState"];
    let is_handed_over = state["migrationUid"] == migration.uid();
    let next = match phase {
        _ if has_ended(instance) => "Failed",
        "" => "Pending",
        "Pending" | "Scheduling" => return schedule(world, migration, instance).await,
        "Scheduled" if !is_handed_over => return hand_over(world, migration, instance).await,
        "Scheduled" => "PreparingTarget",
        "PreparingTarget" if state["targetNodeAddress"].is_string() => "TargetReady",
        "TargetReady" if state["startTimestamp"].is_string() => "Running",
        "Running" if state["completed"] == true => {
            let source = world.pods.beside(instance, state.text("/sourcePod"));
            ensure!(source.is_none_or(|pod| has_ended(&pod)), "the source Pod still runs");
            let label = json!({"metadata": {"labels": {"kubevirt.io/nodeName": state["targetNode"]}}});
            if world.pods.get(&target_key(migration)).is_some() {
                world.api.patch("Pod", &target_key(migration), label).await?;
            }
            "Succeeded"
        }
        _ => return Ok(()),
    };
    enter(world, migration, next, if is_handed_over { state.clone() } else { Value::Null }).await
}

async fn enter(world: &World, migration: &Value, phase: &str, state: Value) -> Result<()> {
    let mut status = json!({"phase": phase});
    if !state.is_null() {
        status["migrationState"] = state;
    }
    if migration["status"]["phase"] != phase {
        let entered = json!({"phase": phase, "phaseTransitionTimestamp": now()});
        status["phaseTransitionTimestamps"] =
            migration.list("/status/phaseTransitionTimestamps").iter().cloned().chain([entered]).collect();
    }
    world.api.update_status(migration, &merged(migration["status"].clone(), status)).await
}

async fn schedule(world: &World, migration: &Value, instance: &Value) -> Result<()> {
    let host = instance.text("/status/nodeName");
    let source = pods_of(world, instance).into_iter().find(|pod| is_running(pod) && pod["spec"]["nodeName"] == host);
    let Some(source) = source.filter(|_| instance.text("/status/phase") == "Running") else { return Ok(()) };
    let state = json!({"sourcePod": source.name()});
    let Some(pod) = world.pods.get(&target_key(migration)) else {
        if migration["status"]["phase"] == "Scheduling" {
            return enter(world, migration, "Failed", state).await;
        }
        ensure!(has_slot(world, migration, host), "its host has no migration slot free");
        let host = world.nodes.get(&format!("/{host}")).context("its host is gone")?;
        let pod = world.finish_pod(target::pod(instance, migration, &source, &host), instance);
        let created = world.api.create(&multus::with_resources(world, instance, pod).await?).await;
        let is_over_quota = created.as_ref().is_err_and(|error| format!("{error:#}").contains("exceeded quota"));
        if is_over_quota || migration.is(OVER_QUOTA) {
            let mut next = migration.clone();
            set_condition(&mut next, OVER_QUOTA, is_over_quota.then(|| json!({"status": "True"})).into());
            world.api.update_status(migration, &next["status"]).await?;
        }
        return created;
    };

    // No timeout covers an attachment Pod that cannot follow: the migration stays Pending until it is deleted.
    let has_disks = attachment::pod(instance, &pod)
        .is_none_or(|wanted| world.pods.get(&wanted.key()).is_some_and(|pod| is_running(&pod)));
    let phase = match migration.text("/status/phase") {
        // With a hotplugged disk it is still Pending, so it gets another Pod, and so on for ever.
        "Pending" if !has_disks && has_timed_out(migration, &pod) => return world.api.remove(&pod, false).await,
        _ if has_timed_out(migration, &pod) => "Failed",
        "Scheduling" if is_running(&pod) => "Scheduled",
        "Pending" if has_disks => "Scheduling",
        phase => phase,
    };
    enter(world, migration, phase, state).await?;
    if !is_running(&pod) && phase != "Failed" {
        // An error brings another look, and so the timeout.
        bail!("its target Pod does not run yet");
    }
    Ok(())
}

/// A stuck migration keeps its slot.
fn has_slot(world: &World, migration: &Value, host: &str) -> bool {
    let order = |migration: &Value| (migration.text("/metadata/creationTimestamp").to_owned(), migration.key());
    let is_ahead = |other: &&Arc<Value>| {
        let instance = world.instances.beside(other, other.text("/spec/vmiName"));
        !has_ended(other)
            && instance.is_some_and(|instance| instance["status"]["nodeName"] == host)
            && (order(other) < order(migration) || world.pods.get(&target_key(other)).is_some())
    };
    world.migrations.starting_with("").iter().filter(is_ahead).count() < OUTBOUND_PER_HOST
}

fn has_timed_out(migration: &Value, pod: &Value) -> bool {
    let is_past = |annotation: &str, default: i64| {
        seconds_since(pod.text("/metadata/creationTimestamp"))
            >= migration.annotation(annotation).parse().unwrap_or(default)
    };
    let is_unschedulable = pod.condition("PodScheduled")["reason"] == "Unschedulable";
    pod.text("/status/phase") == "Pending"
        && (is_past("kubevirt.io/migrationPendingPodTimeoutSeconds", 900)
            || (is_unschedulable && is_past("kubevirt.io/migrationUnschedulablePodTimeoutSeconds", 300)))
}

async fn hand_over(world: &World, migration: &Value, instance: &Value) -> Result<()> {
    let Some(pod) = world.pods.get(&target_key(migration)).filter(|pod| is_running(pod)) else {
        return enter(world, migration, "Failed", Value::Null).await;
    };
    let mut next = instance.clone();
    next["status"]["migrationState"] = json!({
        "migrationUid": migration.uid(),
        "sourceNode": instance["status"]["nodeName"],
        "sourcePod": migration["status"]["migrationState"]["sourcePod"],
        "targetNode": pod["spec"]["nodeName"],
        "targetPod": pod.name(),
    });
    world.api.update(instance, &next).await
}
