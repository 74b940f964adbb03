//! The objects of a VM, and the group that lists it.

use std::collections::BTreeSet;

use berth_api::{Disk, keys, names};
use berth_model::{Manifests, SharedId, VmRequest};
use berth_placement::HOSTNAME;
use serde_json::{Value, json};

use crate::{
    ownership::{machines_own, subset, user_data},
    storage::REQUESTED_ZONES,
};

pub(super) const USER_DATA_KEY: &str = "user-data";
const VERSION: &str = "vmoperator.vmware.com/v1alpha5";
const MODULE: &str = "vsphere-cluster-module-group";
/// With it VM Operator treats a VM as a cluster's node: it copies no bootstrap data into vCenter for backups, and
/// always places a VM that has a zone label inside that zone.
const NODE_ROLE: &str = "capv.vmware.com/cluster.role";

pub(super) fn manifests(request: &VmRequest) -> Manifests {
    let blueprint = &request.blueprint;
    let id = &blueprint.id;
    let spec = blueprint.spec;
    let options = blueprint.spec.vm_operator.clone().unwrap_or_default();
    let label = |key: &str| blueprint.labels.get(key).map_or("", String::as_str);
    let pool = label(keys::POOL);
    let is_worker = label(keys::capi::ROLE) == "worker";
    let policy = names::of_id(pool);

    let mut labels = blueprint.labels.clone();
    labels.insert(NODE_ROLE.into(), if is_worker { "node" } else { "controlplane" }.into());
    if !request.zone.is_empty() {
        labels.insert(keys::ZONE_LABEL.into(), request.zone.into());
    }
    let annotations = json!({keys::OWNER: id.owner, MODULE: policy});

    let root_class = spec.root_disk.as_ref().and_then(|root| root.storage.storage_class_name.clone());
    let storage_class = options.storage_class.or(root_class);
    let claim_name = |disk: &Disk| disk.claim_name.clone().unwrap_or_else(|| names::disk_name(&id.name, &disk.name));
    let volumes = spec
        .disks
        .iter()
        .map(|disk| json!({"name": disk.name, "persistentVolumeClaim": {"claimName": claim_name(disk)}}));
    let interfaces = options
        .networks
        .iter()
        .enumerate()
        .map(|(at, network)| json!({"name": format!("eth{at}"), "network": network}));
    let vm_spec = present(json!({
        "className": options.class_name,
        "imageName": spec.image,
        "storageClass": storage_class,
        "minHardwareVersion": options.min_hardware_version,
        "powerState": "PoweredOn",
        "reserved": {"resourcePolicyName": policy},
        "bootstrap": {"cloudInit": {"rawCloudConfig": {"name": names::user_data_name(&id.name), "key": USER_DATA_KEY}}},
        "advanced": spec.root_disk.as_ref().map(|root| json!({"bootDiskCapacity": root.size})),
        "volumes": (!spec.disks.is_empty()).then(|| Value::from_iter(volumes)),
        "network": (!options.networks.is_empty()).then(|| json!({"interfaces": Value::from_iter(interfaces)})),
        "groupName": is_worker.then(|| names::of_id(label(keys::CLUSTER))),
        "affinity": is_worker.then(|| affinity(pool, request.zone_rivals)),
        "readinessProbe": request.joins_control_plane.then(|| json!({"tcpSocket": {"port": request.api_server_port}})),
    }));
    let metadata = json!({"name": id.name, "namespace": id.namespace, "labels": labels, "annotations": annotations});

    // A policy's modules are fixed, so each pool has a policy of its own. None has a resource pool or a folder,
    // which lets the VMs of several pools be placed in one batch.
    let policy = json!({
        "apiVersion": VERSION,
        "kind": "VirtualMachineSetResourcePolicy",
        "metadata": {"name": policy, "namespace": id.namespace, "labels": subset(&labels, &[keys::CLUSTER, keys::POOL])},
        "spec": {"clusterModuleGroups": [policy]},
    });
    let new_disks = spec.disks.iter().filter(|disk| disk.size.is_some());
    let claims = new_disks.map(|disk| claim(request, disk, &claim_name(disk), storage_class.as_ref()));
    Manifests {
        vm: json!({"apiVersion": VERSION, "kind": "VirtualMachine", "metadata": metadata, "spec": vm_spec}),
        user_data: user_data(blueprint),
        network_data: None,
        companions: [policy].into_iter().chain(claims).collect(),
    }
}

fn present(mut fields: Value) -> Value {
    if let Some(fields) = fields.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    fields
}

/// Each label of a selector becomes a rule of its own, so every term selects on the pool's id alone.
fn affinity(pool: &str, zone_rivals: Option<&[String]>) -> Value {
    let own_pool = |key: &str| json!({"labelSelector": {"matchLabels": {keys::POOL: pool}}, "topologyKey": key});
    let rivals = zone_rivals.filter(|rivals| !rivals.is_empty()).map(|rivals| {
        let others = json!({"key": keys::POOL, "operator": "In", "values": rivals});
        json!({"labelSelector": {"matchExpressions": [others]}, "topologyKey": keys::ZONE_LABEL})
    });
    let apart = Value::from_iter([own_pool(HOSTNAME)].into_iter().chain(rivals));
    present(json!({
        "vmAffinity": zone_rivals.map(|_| json!({"requiredDuringSchedulingPreferredDuringExecution": [own_pool(keys::ZONE_LABEL)]})),
        "vmAntiAffinity": {"preferredDuringSchedulingPreferredDuringExecution": apart},
    }))
}

fn claim(request: &VmRequest, disk: &Disk, name: &str, default_class: Option<&String>) -> Value {
    let mut metadata = machines_own(&request.blueprint, name);
    if !request.zone.is_empty() {
        metadata["annotations"][REQUESTED_ZONES] = json!([{keys::ZONE_LABEL: request.zone}]).to_string().into();
    }
    let modes = (!disk.storage.access_modes.is_empty()).then_some(json!(disk.storage.access_modes));
    let spec = present(json!({
        "accessModes": modes.unwrap_or(json!(["ReadWriteOnce"])),
        "resources": {"requests": {"storage": disk.size}},
        "storageClassName": disk.storage.storage_class_name.as_ref().or(default_class),
        "volumeMode": disk.storage.volume_mode,
    }));
    json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec})
}

/// It has no power state, or it would drive its members'.
pub(super) fn group_spec(members: &BTreeSet<String>) -> Value {
    let members = members.iter().map(|name| json!({"kind": "VirtualMachine", "name": name}));
    // Assigned, since `json!` would copy the list.
    let mut spec = json!({"bootOrder": [{}]});
    spec["bootOrder"][0]["members"] = members.collect();
    spec
}

pub(super) fn group(id: &SharedId, members: &BTreeSet<String>) -> Value {
    let labels = json!({keys::CLUSTER: id.cluster});
    let annotations = json!({keys::OWNER: id.owner});
    let metadata = json!({"name": id.name, "namespace": id.namespace, "labels": labels, "annotations": annotations});
    json!({"apiVersion": VERSION, "kind": "VirtualMachineGroup", "metadata": metadata, "spec": group_spec(members)})
}
