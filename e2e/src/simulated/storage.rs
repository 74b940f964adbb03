//! A provisioner for every storage class, and CDI's importer.

use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{clones, meta::now, world::World};
use crate::manifests::{Object, merged};

const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";

/// Provisioners for which CDI cannot pick an access mode.
const UNKNOWN_TO_CDI: [&str; 2] = ["rancher.io/local-path", "openebs.io/local"];

fn class_of(world: &World, claim: &Value) -> Option<Arc<Value>> {
    world.classes.get(&format!("/{}", claim.text("/spec/storageClassName")))
}

fn binds_late(class: Option<&Arc<Value>>) -> bool {
    class.is_some_and(|class| class["volumeBindingMode"] == "WaitForFirstConsumer")
}

/// A volume is reachable wherever the labels in its class's `allowedTopologies`, and the one in its parameter
/// `topologyKey`, have the values of the host that it was made for.
pub(super) async fn provision(world: Arc<World>, key: String) -> Result<()> {
    let Some(claim) =
        world.claims.get(&key).filter(|claim| claim.text("/spec/volumeName").is_empty() && !claim.is_deleting())
    else {
        return Ok(());
    };
    let class = class_of(&world, &claim);
    let host = world.nodes.get(&format!("/{}", claim.annotation("volume.kubernetes.io/selected-node")));
    // A disk of no class stands for one of a default class that every host reaches.
    let is_ours = match &class {
        Some(class) => class["provisioner"] != "kubernetes.io/no-provisioner",
        None => {
            claim.text("/spec/storageClassName").is_empty()
                && claim.text("/metadata/ownerReferences/0/kind") == "DataVolume"
        }
    };
    if !is_ours || (binds_late(class.as_ref()) && host.is_none()) {
        return Ok(());
    }
    let class = class.unwrap_or_default();
    let allowed = class
        .list("/allowedTopologies/0/matchLabelExpressions")
        .iter()
        .map(|item| (item.text("/key"), item.text("/values/0")));
    let keys = allowed.chain(class["parameters"]["topologyKey"].as_str().map(|key| (key, "")));
    let values = keys
        .map(|(key, first)| (key, host.as_ref().map_or(first, |host| host.label(key))))
        .filter(|(_, value)| !value.is_empty());
    let expressions: Vec<_> =
        values.map(|(key, value)| json!({"key": key, "operator": "In", "values": [value]})).collect();
    let name = format!("pvc-{}", claim.uid());
    let volume = json!({
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": name, "annotations": {PROVISIONED_BY: "lab.example.com"}},
        "spec": {
            "capacity": claim["spec"]["resources"]["requests"],
            "accessModes": claim["spec"]["accessModes"],
            "volumeMode": claim["spec"]["volumeMode"],
            "storageClassName": claim["spec"]["storageClassName"],
            "persistentVolumeReclaimPolicy": "Delete",
            "claimRef": {"namespace": claim.namespace(), "name": claim.name(), "uid": claim.uid()},
            "csi": {"driver": "lab.example.com", "volumeHandle": name},
            "nodeAffinity": (!expressions.is_empty()).then(|| json!({"required": {"nodeSelectorTerms": [{"matchExpressions": expressions}]}})),
        },
    });
    world.api.create(&volume).await
}

pub(super) async fn reclaim(world: Arc<World>, key: String) -> Result<()> {
    let is_spent = |volume: &Arc<Value>| {
        volume.annotation(PROVISIONED_BY) == "lab.example.com" && volume.text("/status/phase") == "Released"
    };
    match world.volumes.get(&key).filter(is_spent) {
        Some(volume) => world.api.remove(&volume, false).await,
        None => Ok(()),
    }
}

/// A DataVolume gets a claim with its name and labels, and is filled the moment that the claim binds.
pub(super) async fn import(world: Arc<World>, key: String) -> Result<()> {
    let Some(disk) = world.data_volumes.get(&key).filter(|disk| !disk.is_deleting()) else { return Ok(()) };
    let Some(claim) = world.claims.get(&key) else {
        let wanted =
            disk["spec"].get("storage").or(disk["spec"].get("pvc")).context("the DataVolume asks for no storage")?;
        let class = world.classes.get(&format!("/{}", wanted.text("/storageClassName")));
        let is_unknown = class.is_some_and(|class| UNKNOWN_TO_CDI.contains(&class.text("/provisioner")));
        if is_unknown && wanted.list("/accessModes").is_empty() {
            let message = "no accessMode defined in the DataVolume nor on the class's StorageProfile";
            return refuse(&world, &disk, "ErrClaimNotValid", message).await;
        }
        let mut spec = json!({"accessModes": ["ReadWriteOnce"]});
        if let Some(source) = clones::source(&world, disk.namespace(), &disk).await? {
            let Some(original) = world.claims.get(&source) else {
                let name = source.rsplit('/').next().unwrap_or_default();
                return refuse(&world, &disk, "CloneWithoutSource", &format!("The source pvc {name} doesn't exist"))
                    .await;
            };
            spec["resources"] = original["spec"]["resources"].clone();
        }
        let metadata = json!({
            "name": disk.name(),
            "namespace": disk.namespace(),
            "labels": disk["metadata"]["labels"],
            "ownerReferences": disk.as_owner(),
        });
        let spec = merged(spec, wanted.clone());
        return world
            .api
            .create(&json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec}))
            .await;
    };
    let phase = match claim.text("/status/phase") {
        "Bound" => "Succeeded",
        _ if binds_late(class_of(&world, &claim).as_ref()) => "WaitForFirstConsumer",
        _ => "Pending",
    };
    let since = disk.condition("Ready").get("lastTransitionTime").cloned().unwrap_or_else(now);
    let conditions =
        (phase == "Succeeded").then(|| [json!({"type": "Ready", "status": "True", "lastTransitionTime": since})]);
    let status = json!({"phase": phase, "conditions": conditions});
    world.api.update(&disk, &merged((*disk).clone(), json!({"status": status}))).await
}

async fn refuse(world: &World, disk: &Value, reason: &str, message: &str) -> Result<()> {
    let unbound = json!({"type": "Bound", "status": "False", "reason": reason, "message": message});
    world.api.update(disk, &merged(disk.clone(), json!({"status": {"conditions": [unbound]}}))).await
}
