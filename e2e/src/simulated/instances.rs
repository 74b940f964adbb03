//! virt-controller's part for an instance: its launcher Pod, and its phases up to Scheduled.

use std::sync::Arc;

use anyhow::Result;
use serde_json::{Value, json};

use super::{
    World, launcher,
    vms::{has_ended, with_finalizer},
};
use crate::manifests::{Object, merge};

const FINALIZER: &str = "kubevirt.io/foregroundDeleteVirtualMachine";
pub(super) const TEMPORARY: &str = "kubevirt.io/ephemeral-provisioning";

pub(super) fn pods_of(world: &World, instance: &Value) -> Vec<Arc<Value>> {
    // The API server keeps 58 characters of a name that it completes for the real virt-controller.
    let prefix = format!("virt-launcher-{}-", instance.name());
    let mut pods = world.pods.starting_with(&format!("{}/{prefix:.58}", instance.namespace()));
    pods.retain(|pod| pod.label("kubevirt.io/created-by") == instance.uid());
    pods
}

/// Sets a condition, or with a null removes it.
pub(super) fn set_condition(object: &mut Value, kind: &str, mut condition: Value) {
    let mut conditions: Vec<_> =
        object.list("/status/conditions").iter().filter(|other| other["type"] != kind).cloned().collect();
    if !condition.is_null() {
        condition["type"] = kind.into();
        conditions.push(condition);
    }
    // The real virt-controller's patches expect both times. It would accept nulls, but a merge patch drops those.
    for condition in &mut conditions {
        for time in ["lastProbeTime", "lastTransitionTime"] {
            if condition[time].is_null() {
                condition[time] = object["metadata"]["creationTimestamp"].clone();
            }
        }
    }
    conditions.sort_by_key(|condition| condition.text("/type").to_owned());
    object["status"]["conditions"] = conditions.into();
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
            set_condition(&mut next, "Synchronized", Value::Null);
            copy_scheduling(&mut next, Some(pod));
        }
        ("Scheduling" | "Scheduled" | "Running", _)
            if launchers
                .iter()
                .filter(|pod| is_current(&instance, pod))
                .all(|pod| pod.is_deleting() || has_ended(pod)) =>
        {
            next["status"]["phase"] = "Failed".into();
        }
        _ => {}
    }
    let not_running =
        json!({"status": "False", "reason": "GuestNotRunning", "message": "Guest VM is not reported as running"});
    let ready = if next.text("/status/phase") == "Running" { json!({"status": "True"}) } else { not_running };
    set_condition(&mut next, "Ready", ready);
    let is_marked = !instance.text("/status/evacuationNodeName").is_empty();
    set_condition(&mut next, "EvictionRequested", is_marked.then(|| json!({"status": "True"})).into());
    api.update(&instance, &next).await?;
    created
}

/// A migration's target does not keep a guest alive.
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
        return world.api.create(&pod).await;
    }
    for pod in temporary {
        world.api.remove(pod, false).await?;
    }
    if temporary.is_empty() && phases.iter().all(|phase| phase == "Succeeded") {
        world.api.create(&launcher::pod(instance, &instance.uid()[..5])).await?;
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
        let (created, probed) = ("2026-01-01T00:00:00Z", "2026-02-02T00:00:00Z");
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
