//! Rehearses a move's rollouts on the live hosts.

use std::iter::once;

use anyhow::Result;
use berth_api::Reason;
use berth_fleet::adoption_obstacle;
use berth_model::key_of;
use kube::Config;
use serde::Serialize;
use serde_json::{Value, json};

use super::{convert::Converted, observed::Observed};
use crate::{terminal::progress, world::World};

#[derive(Default, Serialize)]
pub(super) struct Room {
    /// `None` if the hosts cannot be read.
    pub fits: Option<bool>,
    pub reason: Option<Reason>,
    pub message: String,
}

pub(super) async fn check(config: Config, seen: &Observed, converted: &Converted) -> Result<Room> {
    let world = World::with_objects(config, &seen.key, &as_switched(seen, converted)).await?;
    let region = world.regions.iter().find(|region| region.iter().any(|tenant| key_of(&*tenant.cluster) == seen.key));
    let Some(tenants) = region.filter(|_| world.tenants().all(|tenant| tenant.sees_hosts())) else {
        return Ok(Room::default());
    };
    let _progress = progress("rehearsing");
    let hosts = seen.launchers.iter().map(|(machine, launcher)| (machine.clone(), launcher.host.clone())).collect();
    Ok(match adoption_obstacle(&world.management, tenants, &seen.key, &hosts) {
        Some((pool, finding)) => Room {
            fits: Some(false),
            reason: Some(finding.reason),
            message: format!("the rollout of {} would not finish: {}", pool.name, finding.message),
        },
        None => Room { fits: Some(true), ..Room::default() },
    })
}

/// Every reference leads to Berth. CAPK's Pods are on no host, since the rehearsal counts their VMs until it removes them.
fn as_switched(seen: &Observed, converted: &Converted) -> Value {
    let patched = |object: &Value, patch: Value| {
        let metadata = json!({"name": object["metadata"]["name"], "namespace": seen.key.namespace});
        let mut object = json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "metadata": metadata, "spec": object["spec"]});
        json_patch::merge(&mut object, &patch);
        object
    };
    let cluster = patched(&seen.cluster, json!({"spec": {"infrastructureRef": {"kind": "BerthCluster"}}}));
    let pools = seen.pools.iter().map(|pool| patched(&pool.object, seen.switch(pool)));
    let pods = seen.launchers.values().map(|launcher| {
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": launcher.pod.name, "namespace": launcher.pod.namespace}})
    });
    once(cluster).chain(pools).chain(pods).chain(converted.objects().cloned()).collect()
}
