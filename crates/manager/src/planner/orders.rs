//! Stores what the planner has decided for single machines.

use berth_api::{Record, keys};
use berth_fleet::{Decision, Evacuation, Member, Order, is_paused, owner_named};
use berth_model::key_of;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::handles::Handles;
use crate::{
    error::Error,
    report::{elapsed, publish},
    shared::caches::cluster_key,
};

pub(super) fn is_ours_to_change(handles: &Handles, member: &Member) -> bool {
    let machine = &*member.machine;
    let cluster = cluster_key(machine).and_then(|cluster| handles.caches.clusters.by_key(&cluster));
    handles.options.selects(machine)
        && owner_named(machine, "Machine").is_some()
        && !is_paused(machine, cluster.as_deref())
        && !member.is_deleting
}

pub(super) async fn store(handles: &Handles, member: &Member, patch: Value) -> Result<(), Error> {
    handles.caches.berth_machines.remember(handles.server.update(&*member.machine, patch).await?);
    Ok(())
}

pub(super) async fn place(handles: &Handles, member: &Member, decision: &Decision) -> Result<(), Error> {
    if is_ours_to_change(handles, member) {
        store(handles, member, decision.patch(&member.machine)).await?;
        if let Some(correction) = decision.corrects(&member.machine) {
            publish(&handles.server, &*member.machine, &correction, true).await;
        } else if Decision::of(&member.machine).is_none() {
            handles.metrics.placed(elapsed(member.owner.metadata.creation_timestamp.as_ref()));
        }
        let Decision { zone, assignment, .. } = decision;
        tracing::info!(machine = %key_of(&*member.machine), zone, host = assignment.host, steering = ?assignment.steering, "decided");
    }
    Ok(())
}

pub(super) async fn evacuate(handles: &Handles, member: &Member, order: &Order) -> Result<(), Error> {
    if is_ours_to_change(handles, member) {
        let stored = match order {
            Order::Begin(evacuation) => Some(Evacuation { since: Timestamp::now().as_second(), ..evacuation.clone() }),
            Order::Amend(evacuation) => Some(evacuation.clone()),
            Order::Cancel => None,
            Order::Confirm(_) | Order::Wait(_) | Order::Dismiss => return Ok(()),
        };
        store(handles, member, Evacuation::patch(stored.as_ref())).await?;
        let evacuation = stored.map_or("cancelled".into(), |stored| json!(stored).to_string());
        tracing::info!(machine = %key_of(&*member.machine), evacuation, "decided");
    }
    Ok(())
}

pub(super) async fn mark(handles: &Handles, member: &Member, is_wanted: bool) -> Result<(), Error> {
    if is_ours_to_change(handles, member) {
        let patch =
            json!({"metadata": {"annotations": {keys::capi::DELETE_MACHINE: is_wanted.then_some(keys::OWN_MARK)}}});
        match handles.server.update(&*member.owner, patch).await {
            Err(error) if error.is_not_found() => {}
            updated => handles.caches.machines.remember(updated?),
        }
    }
    Ok(())
}
