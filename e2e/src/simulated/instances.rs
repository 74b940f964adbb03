//! virt-controller's part for an instance: its launcher Pod, and its phases up to Scheduled.

use std::sync::Arc;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{
    launcher,
    meta::{has_ended, now, seconds_since, set_condition, with_finalizer},
    multus,
    world::World,
};
use crate::manifests::{Object, merge, merged};

const FINALIZER: &str = "kubevirt.io/foregroundDeleteVirtualMachine";
pub(super) const TEMPORARY: &str = "kubevirt.io/ephemeral-provisioning";

pub(super) fn pods_of(world: &World, instance: &Value) -> Vec<Arc<Value>> {
    // The API server keeps 58 characters of a name that it completes for the real virt-controller.
    let prefix = format!("virt-launcher-{}-", instance.name());
    let mut pods = world.pods.starting_with(&format!("{}/{prefix:.58}", instance.namespace()));
    pods.retain(|pod| pod.label(launcher::CREATED_BY) == instance.uid());
    pods
}

/// The Pod in which an instance runs, or is about to. A migration's target is not that yet.
pub(super) fn launcher_of(world: &World, instance: &Value) -> Option<Arc<Value>> {
    let pods = pods_of(world, instance).into_iter();
    let candidates = pods.filter(|pod| pod.annotation(TEMPORARY) != "true" && is_current(instance, pod));
    // A guest that has come back to a host finds its earlier Pod there.
    candidates.min_by_key(|pod| (has_ended(pod), pod.is_deleting()))
}

/// Records when the instance entered its phase, as virt-api does.
pub(super) fn stamp_phase(instance: &mut Value) {
    let phase = instance["status"]["phase"].clone();
    if instance.list("/status/phaseTransitionTimestamps").last().map_or(&Value::Null, |last| &last["phase"]) != &phase {
        let entered = json!({"phase": phase, "phaseTransitionTimestamp": now()});
        launcher::push(&mut instance["status"]["phaseTransitionTimestamps"], entered);
    }
}

pub(super) async fn reconcile(world: Arc<World>, key: String) -> Result<()> {
    let (api, Some(instance)) = (&world.api, world.instances.get(&key)) else { return Ok(()) };
    let pods = pods_of(&world, &instance);
    if instance.is_deleting() {
        for pod in &pods {
            api.remove(pod, false).await?;
        }
        return api
            .update(
                &instance,
                &with_finalizer(
                    &instance,
                    FINALIZER,
                    !pods.is_empty() && !instance.list("/metadata/finalizers").is_empty(),
                ),
            )
            .await;
    }
    let mut next = with_finalizer(&instance, FINALIZER, true);
    let (temporary, launchers): (Vec<_>, Vec<_>) = pods.iter().partition(|pod| pod.annotation(TEMPORARY) == "true");
    let launcher = launcher_of(&world, &instance);
    let mut created = Ok(());
    match (instance.text("/status/phase"), launchers.first()) {
        ("", _) => next["status"]["phase"] = "Pending".into(),
        ("Pending", None) => {
            created = provide_pod(&world, &instance, &temporary).await;
            let refusal = created
                .as_ref()
                .err()
                .map(|error| json!({"status": "False", "reason": "FailedCreate", "message": format!("{error:#}")}));
            set_condition(&mut next, "Synchronized", refusal.into());
            copy_scheduling(&mut next, temporary.first().map(|pod| &***pod));
        }
        ("Pending" | "Scheduling", Some(pod)) if pod.text("/status/phase") == "Running" => {
            let host = pod.text("/spec/nodeName");
            merge(
                &mut next,
                json!({"metadata": {"labels": {"kubevirt.io/nodeName": host}}, "status": {"phase": "Scheduled", "nodeName": host}}),
            );
            copy_scheduling(&mut next, None);
        }
        ("Pending" | "Scheduling", Some(pod)) => {
            next["status"]["phase"] = "Scheduling".into();
            let waiting = pod.pointer("/status/containerStatuses/0/state/waiting").cloned();
            set_condition(&mut next, "Synchronized", waiting.map(|why| merged(why, json!({"status": "False"}))).into());
            copy_scheduling(&mut next, Some(pod));
        }
        ("Scheduling" | "Scheduled" | "Running", _)
            if launcher.as_ref().is_none_or(|pod| {
                has_ended(pod) || (pod.is_deleting() && !world.is_down(pod.text("/spec/nodeName")))
            }) && !world.is_powered(instance.uid()) =>
        {
            next["status"]["phase"] = "Failed".into();
        }
        _ => {}
    }
    let mut ready = readiness(&next, launcher.as_deref());
    let before = instance.condition("Ready");
    let is_same = ["status", "reason"].iter().all(|field| ready[field] == before[field]);
    ready["lastTransitionTime"] = if is_same { before["lastTransitionTime"].clone() } else { now() };
    set_condition(&mut next, "Ready", ready);
    let is_marked = !instance.text("/status/evacuationNodeName").is_empty();
    set_condition(&mut next, "EvictionRequested", is_marked.then(|| json!({"status": "True"})).into());
    stamp_phase(&mut next);
    api.update(&instance, &next).await?;
    // An error brings another look.
    ensure!(!is_switching(&next), "it is changing hosts");
    created
}

/// Around a migration's switch, the real one is not ready for several seconds.
fn is_switching(instance: &Value) -> bool {
    let ended = instance.text("/status/migrationState/endTimestamp");
    instance["status"]["migrationState"]["completed"] == true && seconds_since(ended) < 3
}

/// An instance that runs is as ready as its Pod.
fn readiness(instance: &Value, launcher: Option<&Value>) -> Value {
    let unready = |reason: &str, message: &str| json!({"status": "False", "reason": reason, "message": message});
    match launcher {
        None => unready("PodNotExists", "virt-launcher pod has not yet been scheduled"),
        Some(pod) if has_ended(pod) || pod.is_deleting() => {
            unready("PodTerminating", "virt-launcher pod is terminating")
        }
        _ if instance["status"]["phase"] != "Running" => {
            unready("GuestNotRunning", "Guest VM is not reported as running")
        }
        _ if instance.is("Paused") => unready("ReadinessGatesNotReady", "its readiness gate is False"),
        _ if is_switching(instance) => unready("PodTerminating", "virt-launcher pod is terminating"),
        Some(pod) if pod.is("Ready") => json!({"status": "True"}),
        Some(pod) => unready(pod.condition("Ready").text("/reason"), pod.condition("Ready").text("/message")),
    }
}

fn is_current(instance: &Value, pod: &Value) -> bool {
    instance["status"].get("nodeName").is_none_or(|host| pod["spec"]["nodeName"] == *host)
}

/// A disk that binds late gets its host from a temporary Pod, which is gone again while the disk is imported.
async fn provide_pod(world: &World, instance: &Value, temporary: &[&Arc<Value>]) -> Result<()> {
    let disks = instance.list("/spec/volumes").iter().filter(|volume| volume["dataVolume"]["hotpluggable"] != true);
    let disks = disks.filter_map(|volume| world.data_volumes.beside(instance, volume["dataVolume"]["name"].as_str()?));
    let phases: Vec<_> = disks.map(|disk| disk.text("/status/phase").to_owned()).collect();
    if phases.iter().any(|phase| phase == "WaitForFirstConsumer") {
        let mut pod = launcher::pod(instance, &format!("t{}", &instance.uid()[..4]));
        pod["metadata"]["annotations"][TEMPORARY] = "true".into();
        return world.api.create(&world.finish_pod(pod, instance)).await;
    }
    for pod in temporary {
        world.api.remove(pod, false).await?;
    }
    if temporary.is_empty() && phases.iter().all(|phase| phase == "Succeeded") {
        let pod = multus::with_resources(world, instance, launcher::pod(instance, &instance.uid()[..5])).await?;
        world.api.create(&world.finish_pod(pod, instance)).await?;
    }
    Ok(())
}

fn copy_scheduling(instance: &mut Value, pod: Option<&Value>) {
    let refusal = pod.map(|pod| pod.condition("PodScheduled")).filter(|condition| condition["status"] == "False");
    let copy =
        refusal.map(|refusal| json!({"status": "False", "reason": refusal["reason"], "message": refusal["message"]}));
    set_condition(instance, "PodScheduled", copy.into());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_condition_has_both_times_and_keeps_one_that_it_had() {
        let created = "2026-01-01T00:00:00Z";
        let probed = "2026-02-02T00:00:00Z";
        let old = json!({"type": "Paused", "lastProbeTime": probed, "lastTransitionTime": null});
        let mut instance = json!({"metadata": {"creationTimestamp": created}, "status": {"conditions": [old]}});
        set_condition(&mut instance, "Ready", json!({}));
        assert_eq!(
            instance["status"]["conditions"],
            json!([
                {"type": "Paused", "lastProbeTime": probed, "lastTransitionTime": created},
                {"type": "Ready", "lastProbeTime": created, "lastTransitionTime": created},
            ])
        );
    }
}
