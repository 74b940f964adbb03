//! The objects that a VM names, and cannot start without.

use berth_model::{Blueprint, Reference};
use serde_json::Value;

use super::{Snapshot, admission::field, base, network_definitions::locate, objects::Matcher};

/// In a volume, the way to the name of an object of the VM's namespace, and its kind.
const OF_VOLUMES: [(&str, &str); 5] = [
    ("secret.secretName", "Secret"),
    ("configMap.name", "ConfigMap"),
    ("serviceAccount.serviceAccountName", "ServiceAccount"),
    ("sysprep.secret.name", "Secret"),
    ("sysprep.configMap.name", "ConfigMap"),
];

/// In a DataVolume's spec, the way to what it clones, with its group and kind.
const CLONE_SOURCES: [(&str, &str, &str); 3] = [
    ("sourceRef", "cdi.kubevirt.io", "DataSource"),
    ("source.pvc", "", "PersistentVolumeClaim"),
    ("source.snapshot", "snapshot.storage.k8s.io", "VolumeSnapshot"),
];

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn name(value: &Value) -> Option<&str> {
    value.as_str().filter(|name| !name.is_empty())
}

pub(super) fn unseen(snapshot: &Snapshot, blueprint: &Blueprint) -> Vec<Reference> {
    let namespace = &blueprint.id.namespace;
    let vm = base::vm(blueprint);
    let instance = &vm["spec"]["template"]["spec"];
    let mut found = of_guest(&base::passthrough(blueprint.spec)["spec"]["template"]["spec"], namespace);
    for template in list(&vm["spec"]["dataVolumeTemplates"]) {
        found.extend(of_disk(&template["spec"], namespace));
    }
    found.retain(|one| {
        one.kind != "PersistentVolumeClaim" || snapshot.storage.claim(&one.key.namespace, &one.key.name).is_none()
    });

    let networks = list(&instance["networks"]).filter_map(|network| name(&network["multus"]["networkName"]));
    for network in networks.filter(|network| snapshot.networks.get(namespace, network).is_none()) {
        let (namespace, network) = locate(namespace, network);
        found.push(Reference::new("k8s.cni.cncf.io", "NetworkAttachmentDefinition", namespace, network));
    }
    let preference: Matcher = serde_json::from_value(vm["spec"]["preference"].clone()).unwrap_or_default();
    if !preference.name.is_empty() && snapshot.preference(namespace, &preference).is_none() {
        let (kind, namespace) = match preference.is_namespaced() {
            true => ("VirtualMachinePreference", namespace.as_str()),
            false => ("VirtualMachineClusterPreference", ""),
        };
        found.push(Reference::new("instancetype.kubevirt.io", kind, namespace, &preference.name));
    }
    let priority_class = name(&instance["priorityClassName"]).filter(|class| snapshot.priority(class).is_none());
    found.extend(priority_class.map(|class| Reference::new("scheduling.k8s.io", "PriorityClass", "", class)));
    let kubevirt = snapshot.installation();
    let runtime = &kubevirt.settings().default_runtime_class;
    if !runtime.is_empty() && snapshot.runtime_classes.get("", runtime).is_none() {
        found.push(Reference::new("node.k8s.io", "RuntimeClass", "", runtime));
    }
    found
}

/// What the launcher mounts for the guest.
fn of_guest(instance: &Value, namespace: &str) -> Vec<Reference> {
    let mut named = vec![(&instance["serviceAccountName"], "ServiceAccount")];
    for volume in list(&instance["volumes"])
        .filter(|volume| volume["secret"]["optional"] != true && volume["configMap"]["optional"] != true)
    {
        named.extend(OF_VOLUMES.map(|(path, kind)| (field(volume, path), kind)));
        named.extend(
            ["cloudInitConfigDrive", "cloudInitNoCloud"]
                .map(|drive| (&volume[drive]["networkDataSecretRef"]["name"], "Secret")),
        );
    }
    for credential in list(&instance["accessCredentials"]) {
        named.extend(
            ["sshPublicKey", "userPassword"]
                .map(|sort| (field(&credential[sort], "source.secret.secretName"), "Secret")),
        );
    }
    // Every namespace has that account.
    named.retain(|(given, kind)| *kind != "ServiceAccount" || *given != "default");
    named.into_iter().filter_map(|(given, kind)| Some(Reference::new("", kind, namespace, name(given)?))).collect()
}

fn of_disk(disk: &Value, namespace: &str) -> Vec<Reference> {
    let cloned = CLONE_SOURCES.into_iter().filter_map(|(path, group, kind)| {
        let source = field(disk, path);
        Some(Reference::new(group, kind, name(&source["namespace"]).unwrap_or(namespace), name(&source["name"])?))
    });
    let imports = disk["source"].as_object().into_iter().flat_map(|sources| sources.values());
    let credentials =
        imports.flat_map(|import| [(&import["secretRef"], "Secret"), (&import["certConfigMap"], "ConfigMap")]);
    cloned
        .chain(credentials.filter_map(|(given, kind)| Some(Reference::new("", kind, namespace, name(given)?))))
        .collect()
}
