//! ClusterClasses, whose patches must still find their fields.

use serde_json::{Value, json};

use super::{Imported, import, passed, small_instance, template};

const SPEC: &str = "/spec/template/spec";
const INSTANCE: &str = "virtualMachineTemplate/spec/template/spec";

/// A class with the workers `a` and `b`, and one patch for everything of `kind`.
fn class(kind: &str, operation: &Value) -> String {
    let version = "infrastructure.cluster.x-k8s.io/v1alpha1";
    let reference =
        |kind: &str, name: &str| json!({"templateRef": {"apiVersion": version, "kind": kind, "name": name}});
    let worker = |name: &str| json!({"class": name, "infrastructure": reference("KubevirtMachineTemplate", name)});
    let resources = json!({"infrastructureCluster": true, "machineDeploymentClass": {"names": ["*"]}});
    let selector = json!({"apiVersion": version, "kind": kind, "matchResources": resources});
    let class = json!({"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "ClusterClass", "metadata": {"name": "c"}, "spec": {
        "infrastructure": reference("KubevirtClusterTemplate", "c"),
        "workers": {"machineDeployments": [worker("a"), worker("b")]},
        "patches": [{"name": "p", "definitions": [{"selector": selector, "jsonPatches": [operation]}]}],
    }});
    let cluster = json!({"apiVersion": version, "kind": "KubevirtClusterTemplate", "metadata": {"name": "c"}});
    format!("---\n{class}\n---\n{cluster}\n")
}

fn patch_machines(path: &str, second: &Value) -> Imported {
    let operation = json!({"op": "add", "path": format!("{SPEC}/{path}"), "valueFrom": {"variable": "v"}});
    import(&(class("KubevirtMachineTemplate", &operation) + &template("a", &small_instance()) + &template("b", second)))
}

/// The new paths, each checked to have its parent in every template of `kind`.
fn paths(imported: &Imported, kind: &str) -> Vec<String> {
    let definition = &imported.first("ClusterClass")["spec"]["patches"][0]["definitions"][0];
    assert_eq!(definition["selector"]["kind"], kind);
    let paths = definition["jsonPatches"].as_array().unwrap().iter().map(|operation| {
        let path = operation["path"].as_str().unwrap();
        for template in imported.objects().iter().filter(|object| object["kind"] == kind) {
            assert!(template.pointer(path.rsplit_once('/').unwrap().0).is_some(), "{path} in {template}");
        }
        path[SPEC.len() + 1..].to_owned()
    });
    paths.collect()
}

#[test]
fn a_patch_follows_its_field() {
    for (old, new) in [
        ("domain/cpu/cores", "cpus".to_owned()),
        ("domain/memory/guest", "memory".to_owned()),
        ("volumes/0/containerDisk/image", "image".to_owned()),
        ("domain/cpu/model", format!("kubevirt/{INSTANCE}/domain/cpu/model")),
    ] {
        let imported = patch_machines(&format!("{INSTANCE}/{old}"), &small_instance());
        assert_eq!(paths(&imported, "BerthMachineTemplate"), [new]);
        assert_eq!(imported.machine()["cpus"], 2);
        assert!(!imported.yaml.contains("Kubevirt"));
    }
}

#[test]
fn a_field_stays_put_when_its_patch_could_not_follow() {
    let mut two_sockets = small_instance();
    two_sockets["domain"]["cpu"]["sockets"] = 2.into();
    for (path, second, field) in [
        ("domain/cpu", small_instance(), "cpus"),
        ("domain/cpu/sockets", small_instance(), "cpus"),
        ("domain/cpu/cores", two_sockets, "cpus"),
        ("volumes/-", small_instance(), "image"),
    ] {
        let imported = patch_machines(&format!("{INSTANCE}/{path}"), &second);
        assert_eq!(paths(&imported, "BerthMachineTemplate"), [format!("kubevirt/{INSTANCE}/{path}")]);
        let machine = imported.machine();
        assert_eq!((machine.get(field), &machine["memory"]), (None, &json!("4Gi")), "{path}");
        assert!(passed(&machine).is_object());
    }
}

#[test]
fn a_patch_of_a_dropped_field_goes_with_it() {
    for path in ["virtualMachineBootstrapCheck/checkStrategy", "virtualMachineTemplate/metadata/namespace"] {
        let imported = patch_machines(path, &small_instance());
        assert_eq!(imported.first("ClusterClass")["spec"].get("patches"), None);
        imported.warns("spec.patches[0].definitions[0].jsonPatches[0]: dropped");
    }
}

#[test]
fn a_patch_carries_no_headers_over() {
    let path = format!("{SPEC}/virtualMachineTemplate/spec/dataVolumeTemplates/0/spec/source/http");
    for (field, value) in [
        ("value", json!({"url": "https://a.invalid", "extraHeaders": ["Authorization: hush"]})),
        ("valueFrom", json!({"template": "{url: {{ .url }}, extraHeaders: ['Authorization: hush']}"})),
    ] {
        let imported = import(&class("KubevirtMachineTemplate", &json!({"op": "add", "path": path, field: value})));
        assert!(!imported.yaml.contains("hush") && !imported.warnings.contains("hush"), "{}", imported.yaml);
        imported.warns("extraHeaders");
    }
}

#[test]
fn a_class_without_its_templates_is_a_guess() {
    let operation = json!({"op": "replace", "path": format!("{SPEC}/{INSTANCE}/domain/cpu/cores"), "value": 4});
    let imported = import(&class("KubevirtMachineTemplate", &operation));
    assert_eq!(paths(&imported, "BerthMachineTemplate"), ["cpus"]);
    imported.warns("import them together");
}

#[test]
fn cluster_patches_are_split_among_berths_fields() {
    let service = json!({"metadata": {"labels": {"a": "b"}}, "spec": {"type": "NodePort"}});
    for (path, value, expected) in [
        ("controlPlaneServiceTemplate/spec/type", json!("NodePort"), &["controlPlaneService/type"][..]),
        ("controlPlaneServiceTemplate", service, &["controlPlaneService/labels", "controlPlaneService/type"]),
        ("infraClusterSecretRef", json!({"name": "infra"}), &["infrastructure"]),
    ] {
        let operation = json!({"op": "add", "path": format!("{SPEC}/{path}"), "value": value});
        assert_eq!(paths(&import(&class("KubevirtClusterTemplate", &operation)), "BerthClusterTemplate"), expected);
    }
    let operation =
        json!({"op": "add", "path": format!("{SPEC}/infraClusterSecretRef"), "valueFrom": {"variable": "v"}});
    import(&class("KubevirtClusterTemplate", &operation)).warns("rewrite it by hand");
}
