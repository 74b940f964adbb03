//! VM Operator's part for one VM: its prerequisites, its place, and its guest's address.

use std::sync::Arc;

use anyhow::{Result, bail};
use serde_json::{Value, json};

use super::{Spot, condition, members};
use crate::{
    manifests::{Object, merged},
    objects::ZONE,
    simulated::{World, vms::with_finalizer},
};

const FINALIZER: &str = "vmoperator.vmware.com/virtualmachine";
const PLACEMENT: &str = "VirtualMachineConditionPlacementReady";

/// The condition that is false, and its message.
type Obstacle = (&'static str, String);

pub(super) async fn reconcile(world: Arc<World>, key: String) -> Result<()> {
    let (api, Some(vm)) = (&world.api, world.supervisor.vms.get(&key)) else { return Ok(()) };
    if vm.is_deleting() {
        world.supervisor.spots.lock().get_mut(vm.namespace()).map(|spots| spots.remove(vm.uid()));
        return api.update(&vm, &with_finalizer(&vm, FINALIZER, false)).await;
    }
    let group = world.supervisor.groups.beside(&vm, vm.text("/spec/groupName"));
    let group = group.filter(|group| !group.is_deleting() && members(group).any(|name| name == vm.name()));
    let completed = with_own_metadata(&vm, group.as_deref());
    if completed != *vm {
        return api.update(&vm, &completed).await;
    }
    if !vm.text("/status/uniqueID").is_empty() {
        return Ok(());
    }
    let spot = match prerequisite(&world, &vm).await?.map_or_else(|| place(&world, &vm, group.as_deref()), Err) {
        Ok(spot) => spot,
        Err((kind, message)) => {
            api.update_status(&vm, &json!({"conditions": [condition(kind, false, "NotReady", &message)]})).await?;
            // A change of the group wakes its members. Anything else is tried again.
            return if message.to_lowercase().contains("group") { Ok(()) } else { bail!(message) };
        }
    };
    let conditions = ["VirtualMachineCreated", PLACEMENT].map(|kind| condition(kind, true, "True", ""));
    let status = json!({
        "conditions": conditions,
        "uniqueID": format!("vm-{}", vm.uid()),
        "biosUUID": vm.uid().chars().rev().collect::<String>(),
        "powerState": "PoweredOn",
        "network": {"primaryIP4": world.new_address()},
        "zone": spot.zone,
        "nodeName": spot.host,
    });
    api.update_status(&vm, &status).await
}

/// A finalizer, the zone that it is in, and its group as an owner.
fn with_own_metadata(vm: &Value, group: Option<&Value>) -> Value {
    let mut completed = with_finalizer(vm, FINALIZER, true);
    if let Some(zone) = vm["status"].get("zone") {
        completed["metadata"]["labels"][ZONE] = zone.clone();
    }
    let owners = vm.list("/metadata/ownerReferences");
    if let Some(group) = group.filter(|group| owners.iter().all(|owner| owner["uid"] != group.uid())) {
        let reference = merged(group.as_owner()[0].take(), json!({"controller": null, "blockOwnerDeletion": null}));
        completed["metadata"]["ownerReferences"] = owners.iter().cloned().chain([reference]).collect();
    }
    completed
}

async fn prerequisite(world: &World, vm: &Value) -> Result<Option<Obstacle>> {
    let (supervisor, policy) = (&world.supervisor, vm.text("/spec/reserved/resourcePolicyName"));
    let mut claims = vm.list("/spec/volumes").iter().map(|volume| volume.text("/persistentVolumeClaim/claimName"));
    let secret = format!("{}/{}", vm.namespace(), vm.text("/spec/bootstrap/cloudInit/rawCloudConfig/name"));
    let missing = if supervisor.classes.beside(vm, vm.text("/spec/className")).is_none() {
        "VirtualMachineClassReady"
    } else if !policy.is_empty() && supervisor.policies.beside(vm, policy).is_none() {
        "VirtualMachineConditionVMSetResourcePolicyReady"
    } else if claims.any(|claim| world.claims.beside(vm, claim).is_none()) {
        "VirtualMachineStorageReady"
    } else if vm["spec"].get("bootstrap").is_some() && world.api.find("Secret", &secret).await?.is_none() {
        "VirtualMachineBootstrapReady"
    } else {
        return Ok(None);
    };
    Ok(Some((missing, "what it names was not found".into())))
}

/// `group` is the VM's own, if that lists it.
fn place(world: &World, vm: &Value, group: Option<&Value>) -> Result<Spot, Obstacle> {
    let refuse = |why: &str| (PLACEMENT, why.to_owned());
    let wanted = match (vm.label(ZONE), group) {
        (_, None) if vm["spec"].get("groupName").is_some() => return Err(refuse("VM is not linked to its group")),
        ("", Some(group)) => {
            let member = group.list("/status/members").iter().find(|member| member["uid"] == vm.uid());
            member
                .and_then(|member| member["placement"]["zoneID"].as_str())
                .ok_or(refuse("VM Group placement is not ready"))?
        }
        (zone, _) => zone,
    };
    let mut spots = world.supervisor.spots.lock();
    let spots = spots.entry(vm.namespace().into()).or_default();
    if let Some(spot) = spots.get(vm.uid()) {
        return Ok(spot.clone());
    }
    let mut room = world.supervisor.room(vm.namespace(), spots).into_iter();
    let (zone, _) = room
        .find(|(zone, room)| *room > 0 && (wanted.is_empty() || zone == wanted))
        .ok_or(refuse("no placement recommendations available"))?;
    // Only a cluster module spreads hosts. Affinity terms on hosts have no effect.
    let module = vm.annotation("vsphere-cluster-module-group");
    let peers = |host: &String| {
        spots.values().filter(|spot| !module.is_empty() && spot.module == module && spot.host == *host).count()
    };
    let host = (1..=3).map(|number| format!("{zone}-esx{number}")).min_by_key(peers).unwrap_or_default();
    Ok(spots.entry(vm.uid().into()).or_insert(Spot { zone, host, module: module.into() }).clone())
}
