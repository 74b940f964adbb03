//! The VM that a BerthMachine describes, before it has a place: the passthrough with Berth's own fields merged in.

use std::collections::BTreeMap;

use berth_api::{CloneSource, CloneSourceKind, Quantity, Storage, keys, names};
use berth_model::{Blueprint, VmId};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    edit::{append, at, items, set_entries},
    networks::{self, CONFIG_DRIVE, NO_CLOUD},
    objects::{Placed, VmSpec},
};

/// Its presence is what counts, so it must never be written as "false".
pub(super) const ALLOW_BRIDGE_MIGRATION: &str = "kubevirt.io/allow-pod-bridge-network-live-migration";

/// systemd gives its units 90 seconds to stop, and what is left as long again. KubeVirt's default is 30.
const SHUTDOWN_SECONDS: u32 = 180;

pub(super) fn passthrough(spec: &berth_api::BerthMachineSpec) -> &Value {
    spec.kubevirt.as_ref().map_or(&Value::Null, |options| &options.virtual_machine_template)
}

pub(super) fn vm(blueprint: &Blueprint) -> Value {
    let Blueprint { id, spec, .. } = blueprint;
    let mut vm = json!({"apiVersion": "kubevirt.io/v1", "kind": "VirtualMachine"});
    for part in ["metadata", "spec"] {
        vm[part] = passthrough(spec)[part].clone();
    }
    *at(&mut vm, "metadata.name") = id.name.clone().into();
    *at(&mut vm, "metadata.namespace") = id.namespace.clone().into();
    for metadata in ["metadata", "spec.template.metadata"] {
        set_entries(&mut vm, &format!("{metadata}.labels"), &blueprint.labels);
        set_entries(&mut vm, &format!("{metadata}.annotations"), [(keys::OWNER, id.owner.to_string())]);
    }
    set_entries(
        &mut vm,
        "spec.template.metadata.annotations",
        blueprint.persistent_addresses.then_some((ALLOW_BRIDGE_MIGRATION, "true")),
    );
    make_disk_names_unique(&mut vm, id);
    add_disks(&mut vm, blueprint);
    for template in items(&mut vm, "/spec/dataVolumeTemplates") {
        let identity =
            blueprint.labels.iter().filter(|(key, _)| [keys::CLUSTER, keys::MACHINE].contains(&key.as_str()));
        set_entries(template, "metadata.labels", identity);
    }

    let instance = at(&mut vm, "spec.template.spec");
    *at(instance, "architecture") = blueprint.architecture.as_str().into();
    if let Some(cpus) = &spec.cpus {
        *at(instance, "domain.cpu.cores") = json!(cpus);
    }
    if let Some(memory) = &spec.memory {
        *at(instance, "domain.memory.guest") = json!(memory);
    }
    if instance["domain"]["cpu"]["model"].is_null()
        && let Some(model) = blueprint.cpu_model
    {
        *at(instance, "domain.cpu.model") = model.into();
    }
    // KubeVirt then only marks a VM that is evicted, and Berth decides how it leaves.
    if instance["evictionStrategy"].is_null() {
        instance["evictionStrategy"] = "External".into();
    }
    if instance["terminationGracePeriodSeconds"].is_null() {
        instance["terminationGracePeriodSeconds"] = SHUTDOWN_SECONDS.into();
    }
    add_drive(instance, blueprint);
    networks::add(instance, blueprint);
    set_run_strategy(&mut vm, blueprint.persistent_addresses);
    vm
}

/// A guest that came back with another address would not be the Node that it was. One that came back on a blank disk
/// would run its bootstrap data again, and that can ruin a live cluster, so not even the passthrough gets that.
fn set_run_strategy(vm: &mut Value, persistent_addresses: bool) {
    let spec = VmSpec::<Placed>::deserialize(&vm["spec"]).unwrap_or_default();
    let keeps_disk = spec.template.spec.has_persistent_boot_disk();
    let is_given = !vm["spec"]["runStrategy"].is_null() || !vm["spec"]["running"].is_null();
    if !is_given || (spec.run_strategy().restarts() && !keeps_disk) {
        vm["spec"].as_object_mut().map(|spec| spec.remove("running"));
        vm["spec"]["runStrategy"] = if persistent_addresses && keeps_disk { "Always" } else { "Once" }.into();
    }
}

/// Every replica gets the same passthrough, and KubeVirt takes these names literally.
fn make_disk_names_unique(vm: &mut Value, id: &VmId) {
    let mut renamed = BTreeMap::new();
    for name in items(vm, "/spec/dataVolumeTemplates").map(|template| at(template, "metadata.name")) {
        let old = name.as_str().unwrap_or_default().to_owned();
        *name = names::disk_name(&id.name, &old).into();
        renamed.insert(old, name.clone());
    }
    for volume in items(vm, "/spec/template/spec/volumes") {
        for pointer in ["/dataVolume/name", "/persistentVolumeClaim/claimName"] {
            if let Some((new, name)) =
                volume.pointer_mut(pointer).and_then(|name| Some((renamed.get(name.as_str()?)?, name)))
            {
                *name = new.clone();
            }
        }
    }
}

fn add_disks(vm: &mut Value, Blueprint { id, spec, .. }: &Blueprint) {
    let mut made = |disk: &str, size: Option<&Quantity>, storage: &Storage, mut data_volume: Value| {
        let name = names::disk_name(&id.name, disk);
        data_volume["storage"] = json!(storage);
        if let Some(size) = size {
            data_volume["storage"]["resources"] = json!({"requests": {"storage": size}});
        }
        append(vm, "spec.dataVolumeTemplates", [json!({"metadata": {"name": name}, "spec": data_volume})]);
        ("dataVolume", json!({"name": name}))
    };
    let root = match (&spec.root_disk, &spec.image) {
        (Some(root), image) => {
            let cloned = root.clone_from.as_ref().map(|source| clone_source(source, &id.namespace));
            let source = cloned.or(image.as_ref().map(|image| json!({"source": image_source(image)})));
            source.map(|source| made("root", root.size.as_ref(), &root.storage, source))
        }
        (None, image) => image.as_ref().map(|image| ("containerDisk", json!({"image": image}))),
    };
    let source = |disk: &berth_api::Disk| match &disk.size {
        Some(size) => made(&disk.name, Some(size), &disk.storage, json!({"source": {"blank": {}}})),
        None => ("persistentVolumeClaim", json!({"claimName": disk.claim_name})),
    };
    let sources: Vec<_> = spec.disks.iter().map(source).collect();

    let instance = at(vm, "spec.template.spec");
    if let Some((kind, source)) = root {
        attach(instance, json!({"name": "root", kind: source}), json!({"disk": {"bus": "virtio"}}));
        // Firmware boots from the first disk.
        if let Value::Array(disks) = at(instance, "domain.devices.disks") {
            disks.sort_by_key(|disk| disk["name"] != "root");
        }
    }
    for (disk, (kind, mut source)) in spec.disks.iter().zip(sources) {
        if disk.hotplug {
            source["hotpluggable"] = true.into();
        }
        let bus = if disk.hotplug { "scsi" } else { "virtio" };
        attach(instance, json!({"name": disk.name, kind: source}), json!({"serial": disk.name, "disk": {"bus": bus}}));
    }
}

fn clone_source(CloneSource { kind, namespace, name }: &CloneSource, vm_namespace: &str) -> Value {
    let namespace = namespace.as_deref().unwrap_or(vm_namespace);
    match kind {
        CloneSourceKind::DataSource => json!({"sourceRef": {"kind": kind, "namespace": namespace, "name": name}}),
        CloneSourceKind::PersistentVolumeClaim => json!({"source": {"pvc": {"namespace": namespace, "name": name}}}),
    }
}

fn image_source(image: &str) -> Value {
    match image.split_once("://") {
        Some(("http" | "https", _)) => json!({"http": {"url": image}}),
        Some(_) => json!({"registry": {"url": image}}),
        // Pulled by the host, as a container disk would be, so that the same registry settings apply.
        None => json!({"registry": {"url": format!("docker://{image}"), "pullMethod": "node"}}),
    }
}

/// A disk of the same name in the passthrough is kept, so that users can tune it.
fn attach(instance: &mut Value, volume: Value, mut disk: Value) {
    disk["name"] = volume["name"].clone();
    if !items(instance, "/domain/devices/disks").any(|given| given["name"] == disk["name"]) {
        append(instance, "domain.devices.disks", [disk]);
    }
    append(instance, "volumes", [volume]);
}

/// Cloud-init and Ignition both read a config drive. The user's own cloud-init volume is used if there is one.
fn add_drive(instance: &mut Value, Blueprint { id, spec, .. }: &Blueprint) {
    let secret = json!({"name": names::user_data_name(&id.name)});
    let fill = |drive: &mut Value| {
        *at(drive, "secretRef") = secret.clone();
        if networks::needs_network_data(spec) {
            drive["networkDataSecretRef"] = secret.clone();
        }
    };
    for volume in items(instance, "/volumes") {
        if let Some(kind) = [CONFIG_DRIVE, NO_CLOUD].into_iter().find(|kind| volume.get(kind).is_some()) {
            return fill(&mut volume[kind]);
        }
    }
    let mut volume = json!({"name": "cloudinit"});
    fill(&mut volume[CONFIG_DRIVE]);
    attach(instance, volume, json!({"disk": {"bus": "virtio"}}));
}
