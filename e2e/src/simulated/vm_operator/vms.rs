//! VM Operator's part for one VM: its prerequisites, its place, its creation and its power.

use std::sync::Arc;

use anyhow::{Result, bail};
use serde_json::{Value, json};

use super::{
    reports::{Conditions, warn},
    supervisor::{Spot, members},
};
use crate::{
    manifests::{Object, merged},
    objects::ZONE,
    simulated::{meta::with_finalizer, world::World},
};

const FINALIZER: &str = "vmoperator.vmware.com/virtualmachine";
const PLACEMENT: &str = "VirtualMachineConditionPlacementReady";
const IMAGE_CACHE: &str = "VirtualMachineConditionImageCacheReady";
const CREATED: &str = "VirtualMachineCreated";
/// The size of every image's disk.
const IMAGE_GIB: u64 = 10;
const OUTAGE: &str = "Post \"https://vcenter.invalid/sdk\": connection refused";

/// Why a reconcile ended early.
enum Stop {
    /// It goes on by itself, and tells nobody.
    Quietly,
    /// A change of the group wakes it.
    ForGroup,
    /// An event with this reason has the message.
    Failed(&'static str, String),
}

/// One reconcile, and the status that it builds.
struct Attempt<'a> {
    world: &'a World,
    vm: &'a Value,
    /// The VM's own, if that lists it.
    group: Option<&'a Value>,
    conditions: Conditions,
    status: Value,
}

pub(super) async fn reconcile(world: Arc<World>, key: String) -> Result<()> {
    let (api, Some(vm)) = (&world.api, world.supervisor.vms.get(&key)) else { return Ok(()) };
    if vm.is_deleting() {
        world.supervisor.spots.lock().get_mut(vm.namespace()).map(|spots| spots.remove(vm.uid()));
        return api.update(&vm, &with_finalizer(&vm, FINALIZER, false)).await;
    }
    let group = world.supervisor.groups.beside(&vm, vm.text("/spec/groupName"));
    let group = group.filter(|group| !group.is_deleting() && members(group).any(|name| name == vm.name()));
    let completed = completed(&world, &vm, group.as_deref());
    if completed != *vm {
        return api.update(&vm, &completed).await;
    }
    if vm["status"]["powerState"] == "PoweredOn" {
        return Ok(());
    }
    let conditions = Conditions(vm.list("/status/conditions").to_vec());
    let mut attempt =
        Attempt { world: &world, vm: &vm, group: group.as_deref(), conditions, status: vm["status"].clone() };
    let missing = missing_prerequisite(&world, &vm).await?;
    let outcome = attempt.create(missing).and_then(|()| attempt.power_on());
    attempt.status["conditions"] = attempt.conditions.0.into();
    api.update_status(&vm, &attempt.status).await?;
    match outcome {
        Ok(()) | Err(Stop::ForGroup) => Ok(()),
        Err(Stop::Quietly) => bail!("it waits"),
        Err(Stop::Failed(reason, message)) => {
            warn(&world, &vm, reason, &message).await?;
            bail!(message)
        }
    }
}

/// A finalizer, the zone that it is in, its group as an owner, and the default network that the webhook would add.
fn completed(world: &World, vm: &Value, group: Option<&Value>) -> Value {
    let mut completed = with_finalizer(vm, FINALIZER, true);
    if let Some(zone) = vm["status"].get("zone") {
        completed["metadata"]["labels"][ZONE] = zone.clone();
    }
    let owners = vm.list("/metadata/ownerReferences");
    if let Some(group) = group.filter(|group| owners.iter().all(|owner| owner["uid"] != group.uid())) {
        let reference = merged(group.as_owner()[0].take(), json!({"controller": null, "blockOwnerDeletion": null}));
        completed["metadata"]["ownerReferences"] = owners.iter().cloned().chain([reference]).collect();
    }
    if vm.list("/spec/network/interfaces").is_empty() {
        let kind = if world.supervisor.setting(vm, "vpc").is_empty() { "Network" } else { "SubnetSet" };
        completed["spec"]["network"]["interfaces"] = json!([{"name": "eth0", "network": {"kind": kind, "name": ""}}]);
    }
    completed
}

fn claim_names(vm: &Value) -> impl Iterator<Item = &str> {
    vm.list("/spec/volumes").iter().map(|volume| volume.text("/persistentVolumeClaim/claimName"))
}

/// The condition that is false because something that the VM names was not found.
async fn missing_prerequisite(world: &World, vm: &Value) -> Result<Option<&'static str>> {
    let supervisor = &world.supervisor;
    let policy = vm.text("/spec/reserved/resourcePolicyName");
    let secret = format!("{}/{}", vm.namespace(), vm.text("/spec/bootstrap/cloudInit/rawCloudConfig/name"));
    Ok(if supervisor.classes.beside(vm, vm.text("/spec/className")).is_none() {
        Some("VirtualMachineClassReady")
    } else if !policy.is_empty() && supervisor.policies.beside(vm, policy).is_none() {
        Some("VirtualMachineConditionVMSetResourcePolicyReady")
    } else if claim_names(vm).any(|claim| world.claims.beside(vm, claim).is_none()) {
        Some("VirtualMachineStorageReady")
    } else if vm["spec"].get("bootstrap").is_some() && world.api.find("Secret", &secret).await?.is_none() {
        Some("VirtualMachineBootstrapReady")
    } else {
        None
    })
}

impl Attempt<'_> {
    fn create(&mut self, missing: Option<&str>) -> Result<(), Stop> {
        let supervisor = &self.world.supervisor;
        let vm = self.vm;
        if !vm.text("/status/uniqueID").is_empty() {
            return Ok(());
        }
        self.conditions.0.retain(|held| held["reason"] != "NotFound" || held["type"].as_str() == missing);
        if let Some(kind) = missing {
            self.conditions.set(kind, "False", "NotFound", "what it names was not found");
            return Err(Stop::Quietly);
        }
        let zone = self.place().map_err(|(message, stop)| {
            if supervisor.setting(vm, "release") == "v1.10.0" || !self.conditions.is(PLACEMENT, "False") {
                self.conditions.set(PLACEMENT, "False", "NotReady", &message);
            }
            stop
        })?;
        self.conditions.set_true(PLACEMENT);
        if supervisor.is_waiting(vm, "image") {
            self.conditions.set(IMAGE_CACHE, "False", "NotReady", "cached files not ready");
            return Err(Stop::Quietly);
        }
        self.conditions.set_true(IMAGE_CACHE);
        if self.is_refused_at("creation", &zone) {
            let message = "failed to wait for create task: Insufficient disk space on datastore 'vsanDatastore'.";
            self.conditions.set(CREATED, "False", "Error", message);
            return Err(Stop::Failed("CreateFailure", message.into()));
        }
        self.conditions.set_true(CREATED);
        let bios_uuid: String = vm.uid().chars().rev().collect();
        let created = json!({"uniqueID": format!("vm-{}", vm.uid()), "biosUUID": bios_uuid, "powerState": "PoweredOff", "zone": zone});
        self.status = merged(self.status.take(), created);
        Ok(())
    }

    /// Returns the zone, or the words for the condition.
    fn place(&self) -> Result<String, (String, Stop)> {
        let supervisor = &self.world.supervisor;
        let vm = self.vm;
        let failure = |message: String| (message.clone(), Stop::Failed("CreateFailure", message));
        if let Some(wait) = supervisor.policy_wait(vm) {
            return Err((format!("failed to reconcile vSphere policies for placement: {wait}"), Stop::Quietly));
        }
        let zone = match (vm.label(ZONE), self.group) {
            (_, None) if vm["spec"].get("groupName").is_some() => {
                return Err(failure("VM is not linked to its group".into()));
            }
            ("", Some(group)) => {
                let member = group.list("/status/members").iter().find(|member| member["uid"] == vm.uid());
                let zone = member.and_then(|member| member["placement"]["zoneID"].as_str());
                return zone.map(Into::into).ok_or(("VM Group placement is not ready".into(), Stop::ForGroup));
            }
            (zone, _) => zone,
        };
        if let Some(claim) = claim_names(vm).find(|claim| self.is_unbound(claim)) {
            return Err(failure(format!("PVC {claim} is not bound")));
        }
        if supervisor.holds(vm, "vcenter") {
            return Err(failure(format!("PlaceVmsXCluster failed: {OUTAGE}")));
        }
        if self.is_refused_at("candidates", zone) {
            return Err(failure("no placement candidates".into()));
        }
        if self.is_refused_at("", zone) {
            let fault = "ResourcePool resgroup-42 faults: No host has enough unreserved memory.";
            return Err(failure(format!("PlaceVmsXCluster failed: faults: [{fault}]")));
        }
        Ok(zone.into())
    }

    /// A claim of a class that the lab does not have stands for one that binds once its VM exists.
    fn is_unbound(&self, name: &str) -> bool {
        let Some(claim) = self.world.claims.beside(self.vm, name) else { return false };
        let class = self.world.classes.get(&format!("/{}", claim.text("/spec/storageClassName")));
        class.is_some_and(|class| class["volumeBindingMode"] == "Immediate")
            && (self.world.supervisor.is_waiting(self.vm, "claims") || claim["status"]["phase"] != "Bound")
    }

    /// Takes room in the zone, if this is the step at which it shows that there is none.
    fn is_refused_at(&self, step: &str, zone: &str) -> bool {
        let supervisor = &self.world.supervisor;
        let vm = self.vm;
        let object = supervisor.zones.beside(vm, zone).unwrap_or_default();
        object.annotation("lab.example.com/refuses-at") == step && self.take_spot(zone).is_none()
    }

    fn take_spot(&self, wanted: &str) -> Option<Spot> {
        let supervisor = &self.world.supervisor;
        let vm = self.vm;
        let mut spots = supervisor.spots.lock();
        let spots = spots.entry(vm.namespace().into()).or_default();
        if let Some(spot) = spots.get(vm.uid()) {
            return Some(spot.clone());
        }
        let mut room = supervisor.room(vm.namespace(), spots).into_iter();
        let (zone, _) = room.find(|(zone, room)| *room > 0 && (wanted.is_empty() || zone == wanted))?;
        // Only a cluster module spreads hosts. Affinity terms on hosts have no effect.
        let module = vm.annotation("vsphere-cluster-module-group");
        let peers = |host: &String| {
            spots.values().filter(|spot| !module.is_empty() && spot.module == module && spot.host == *host).count()
        };
        let host = (1..=3).map(|number| format!("{zone}-esx{number}")).min_by_key(peers).unwrap_or_default();
        Some(spots.entry(vm.uid().into()).or_insert(Spot { zone, host, module: module.into() }).clone())
    }

    fn power_on(&mut self) -> Result<(), Stop> {
        let supervisor = &self.world.supervisor;
        let vm = self.vm;
        let fail = |step: &str, why: &str| Stop::Failed("UpdateFailure", format!("failed to reconcile {step}: {why}"));
        let root_gib = vm.text("/spec/advanced/bootDiskCapacity").strip_suffix("Gi").and_then(|gib| gib.parse().ok());
        if let Some(gib) = root_gib.filter(|gib: &u64| *gib < IMAGE_GIB) {
            let sizes = format!("from {} bytes to {} bytes", IMAGE_GIB << 30, gib << 30);
            return Err(fail("config", &format!("cannot shrink boot disk {sizes}")));
        }
        if !vm.list("/spec/volumes").is_empty() {
            let is_attached = !supervisor.is_waiting(vm, "volumes");
            let status = |volume: &Value| json!({"name": volume["name"], "type": "Managed", "attached": is_attached});
            self.status["volumes"] = vm.list("/spec/volumes").iter().map(status).collect();
            if !is_attached {
                return Err(fail("config", "one or more persistent volumes is pending"));
            }
        }
        let Some(spot) = self.take_spot(self.status.text("/zone")) else {
            let fault = "The host does not have sufficient memory resources to satisfy the reservation.";
            return Err(fail("power state", &format!("hard set power state to poweredOn failed {fault}")));
        };
        let address = self.world.new_address().map_err(|error| fail("network", &error.to_string()))?;
        let network = json!({"primaryIP4": address});
        let running = json!({"powerState": "PoweredOn", "network": network, "zone": spot.zone, "nodeName": spot.host});
        self.status = merged(self.status.take(), running);
        Ok(())
    }
}
