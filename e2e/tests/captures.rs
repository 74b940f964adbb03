//! The KubeVirt stand-in, against Pods captured from the real virt-controller.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

use std::path::Path;

use berth_lab::{
    launcher::{self, amount},
    manifests::{self, Object, merged},
};
use serde_json::{Value, json};

fn capture(name: &str) -> Vec<Value> {
    manifests::read(&Path::new(&std::env::var("REFERENCE_DIR").unwrap()).join("kubevirt/captures").join(name)).unwrap()
}

fn amounts(requests: &Value) -> Vec<(&String, f64)> {
    requests.as_object().unwrap().iter().map(|(name, quantity)| (name, amount(quantity))).collect()
}

/// Undoes what kube-apiserver adds to a Pod.
fn as_submitted(mut spec: Value) -> Value {
    spec["tolerations"]
        .as_array_mut()
        .into_iter()
        .for_each(|list| list.retain(|toleration| toleration["tolerationSeconds"] != 300));
    for pointer in
        ["/topologySpreadConstraints/0", "/affinity/podAntiAffinity/requiredDuringSchedulingIgnoredDuringExecution/0"]
    {
        let rule = spec
            .pointer_mut(pointer)
            .filter(|rule| rule.get("matchLabelKeys").or(rule.get("mismatchLabelKeys")).is_some());
        rule.into_iter().for_each(|rule| manifests::merge(rule, json!({"labelSelector": {"matchExpressions": null}})));
    }
    spec
}

#[test]
#[ignore = "needs the reference data; see docs/testing.md"]
fn reference_launcher_pods_are_reproduced() {
    for file in
        ["01-plain.yaml", "02-affinity-spread.yaml", "03-arm64.yaml", "08-unschedulable.yaml", "10-datavolume.yaml"]
    {
        let objects = capture(file);
        let first = |kind: &str| objects.iter().find(|object| object["kind"] == kind).unwrap();
        let real = first("Pod");
        let instance = merged(
            launcher::instance(first("VirtualMachine"), None),
            json!({"metadata": {"uid": real.label("kubevirt.io/created-by")}}),
        );
        let ours = launcher::pod(&instance, "x");

        let labels = merged(real["metadata"]["labels"].clone(), json!({"kubevirt.io/nodeName": null}));
        assert_eq!(ours["metadata"]["labels"], labels, "{file}");
        let submitted = as_submitted(real["spec"].clone());
        for field in ["nodeSelector", "affinity", "topologySpreadConstraints", "hostname"] {
            assert_eq!(ours["spec"][field], submitted[field], "{file}: {field}");
        }
        assert_eq!(ours.list("/spec/tolerations"), submitted.list("/tolerations"), "{file}");
        let volumes = |pod: &Value| {
            pod.list("/spec/volumes")
                .iter()
                .map(|volume| (volume["name"].clone(), volume["persistentVolumeClaim"].clone()))
                .collect::<Vec<_>>()
        };
        assert_eq!(volumes(&ours), volumes(real), "{file}");
        for containers in ["containers", "initContainers"] {
            let [ours, real] = [&ours, real].map(|pod| amounts(&pod["spec"][containers][0]["resources"]["requests"]));
            assert_eq!(ours, real, "{file}: {containers}");
        }
    }
}

#[test]
#[ignore = "needs the reference data; see docs/testing.md"]
fn reference_launcher_requests_are_reproduced() {
    let cases = capture("11-resources.yaml").remove(0);
    assert!(!cases.list("/cases").is_empty());
    for case in cases.list("/cases") {
        let spec =
            json!({"domain": case["domain"], "architecture": if case["case"] == "arm64" { "arm64" } else { "amd64" }});
        let pod = launcher::pod(
            &launcher::instance(&json!({"metadata": {"name": "a"}, "spec": {"template": {"spec": spec}}}), None),
            "x",
        );
        let mut requests = amounts(&pod["spec"]["containers"][0]["resources"]["requests"]);
        requests.retain(|(name, _)| !name.starts_with("devices."));
        assert_eq!(requests, amounts(&case["computeRequests"]), "{}", case["case"]);
        assert_eq!(
            pod["spec"]["initContainers"][0]["resources"]["requests"], case["otherContainers"]["guest-console-log"],
            "{}",
            case["case"]
        );
    }
}
