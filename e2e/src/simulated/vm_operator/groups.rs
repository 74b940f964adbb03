//! VM Operator's part for a group: linking its members, and placing those with no zone in one batch.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::Result;
use serde_json::{Value, json};

use super::{GROUP, VM, condition, members};
use crate::{manifests::Object, objects::ZONE, simulated::World};

pub(super) async fn reconcile(world: Arc<World>, key: String) -> Result<()> {
    // A burst of members is answered once.
    tokio::time::sleep(Duration::from_millis(200)).await;
    let Some(group) = world.supervisor.groups.get(&key).filter(|group| !group.is_deleting()) else { return Ok(()) };
    let mut listed = Vec::new();
    for name in members(&group) {
        let vm = world.supervisor.vms.beside(&group, name);
        if vm.is_none() {
            note_if_absent(&world, &group, name).await?;
        }
        listed.push((name, vm));
    }
    let is_linked = |vm: &Option<Arc<Value>>| vm.as_ref().is_some_and(|vm| vm["spec"]["groupName"] == group.name());
    let earlier: BTreeMap<_, _> =
        group.list("/status/members").iter().map(|member| (member.text("/uid"), member)).collect();
    let earlier_zone = |vm: &Value| earlier.get(vm.uid())?["placement"]["zoneID"].as_str();
    let unplaced = listed.iter().filter_map(|(_, vm)| vm.as_deref());
    let unplaced: Vec<_> = unplaced.filter(|vm| vm.label(ZONE).is_empty() && earlier_zone(vm).is_none()).collect();
    // One member that is not linked stops them all.
    let answer = listed.iter().all(|(_, vm)| is_linked(vm)).then(|| place(&world, group.namespace(), &unplaced));

    let status = |(name, vm): &(&str, Option<Arc<Value>>)| {
        let mut status = json!({"kind": "VirtualMachine", "name": name});
        let Some(vm) = vm.as_ref().filter(|_| is_linked(vm)) else {
            status["conditions"] =
                json!([condition("GroupLinked", false, if vm.is_some() { "NotMember" } else { "NotFound" }, "")]);
            return status;
        };
        let zone = earlier_zone(vm).or_else(|| answer.as_ref()?.as_ref()?.get(vm.uid()).map(String::as_str));
        zone.iter().for_each(|zone| status["placement"] = json!({"zoneID": zone}));
        let placed = match (zone, &answer) {
            (Some(_), _) => condition("PlacementReady", true, "True", ""),
            _ if !vm.text("/status/uniqueID").is_empty() => {
                condition("PlacementReady", true, "AlreadyPlaced", vm.text("/status/zone"))
            }
            (_, Some(None)) if vm.label(ZONE).is_empty() => {
                condition("PlacementReady", false, "Error", "no placement recommendations available")
            }
            _ => condition("PlacementReady", false, "PendingPlacement", ""),
        };
        (status["uid"], status["conditions"]) =
            (vm.uid().into(), json!([condition("GroupLinked", true, "True", ""), placed]));
        status
    };
    world.api.update_status(&group, &json!({"members": Value::from_iter(listed.iter().map(status))})).await
}

/// Leaves a mark on the namespace for scenarios to find, once the server confirms that the name has no VM.
async fn note_if_absent(world: &World, group: &Value, name: &str) -> Result<()> {
    let is_absent = world.api.find(VM, &format!("{}/{name}", group.namespace())).await?.is_none();
    let now = world.api.find(GROUP, &group.key()).await?.unwrap_or_default();
    if is_absent && now["metadata"]["generation"] == group["metadata"]["generation"] && now.uid() == group.uid() {
        let mark = json!({"metadata": {"annotations": {"lab.example.com/listed-with-no-vm": name}}});
        world.api.patch("Namespace", group.namespace(), mark).await?;
    }
    Ok(())
}

/// A zone for each VM's uid, or none for any. VMs that require each other share one, and others keep apart.
fn place(world: &World, namespace: &str, vms: &[&Value]) -> Option<BTreeMap<String, String>> {
    let mut together: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    for vm in vms {
        let term = vm.pointer("/spec/affinity/vmAffinity/requiredDuringSchedulingPreferredDuringExecution/0");
        together.entry(term.map_or(vm.uid().into(), Value::to_string)).or_default().push(vm.uid());
    }
    let mut room = world.supervisor.room(namespace, world.supervisor.spots.lock().entry(namespace.into()).or_default());
    let mut zones: BTreeMap<String, String> = BTreeMap::new();
    for uids in together.into_values() {
        // From the last name, so that its choice differs from Berth's own.
        let fitting = room.iter_mut().rev().filter(|(_, room)| **room >= uids.len());
        let (zone, room) = fitting.min_by_key(|(zone, _)| zones.values().any(|used| used == *zone))?;
        *room -= uids.len();
        zones.extend(uids.into_iter().map(|uid| (uid.into(), zone.clone())));
    }
    Some(zones)
}
