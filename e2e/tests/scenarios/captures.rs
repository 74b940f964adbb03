//! The KubeVirt stand-in, against Pods captured from the real virt-controller.

use std::path::Path;

use berth_lab::{
    admission::{Eviction, eviction},
    attachment,
    launcher::{self, amount},
    manifests::{self, Object, merged},
    target,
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

fn of_kind<'a>(objects: &'a [Value], kind: &str) -> Vec<&'a Value> {
    objects.iter().filter(|object| object["kind"] == kind).collect()
}

/// The capture's VM as it ran in the Pod `launcher`, on the host that the Pod's label names.
fn running(objects: &[Value], launcher: &Value) -> Value {
    let host = launcher.label("kubevirt.io/nodeName");
    let metadata = json!({"uid": launcher.label("kubevirt.io/created-by"), "labels": {"kubevirt.io/nodeName": host}});
    let status = json!({"nodeName": host, "machine": {"type": "pc-q35-rhel9.8.0"}});
    let instance = launcher::instance(of_kind(objects, "VirtualMachine")[0], None);
    merged(instance, json!({"metadata": metadata, "status": status}))
}

#[test]
#[ignore = "needs the reference data; see docs/testing.md"]
fn reference_target_pods_are_reproduced() {
    let hosts = capture("00-nodes.yaml");
    for (file, fields) in
        [("07-migration.yaml", &["nodeSelector", "affinity"][..]), ("06-hotplug-migration.yaml", &["nodeSelector"])]
    {
        let objects = capture(file);
        let job = |pod: &Value| pod.label("kubevirt.io/migrationJobUID").to_owned();
        let real = of_kind(&objects, "Pod").into_iter().find(|pod| !job(pod).is_empty()).unwrap();
        let instance = running(&objects, real);
        let migration = of_kind(&objects, "VirtualMachineInstanceMigration")[0].clone();
        let migration = merged(migration, json!({"metadata": {"uid": job(real)}}));
        let host = hosts.iter().find(|host| instance["status"]["nodeName"] == host.name()).unwrap();
        let ours = target::pod(&instance, &migration, &launcher::pod(&instance, "x"), host);
        assert_eq!(ours["metadata"]["labels"], real["metadata"]["labels"], "{file}");
        for field in fields {
            assert_eq!(ours["spec"][field], real["spec"][field], "{file}: {field}");
        }

        // Moving on from a host of another model, the guest still asks for the one that it booted on.
        let newer = json!({"metadata": {"labels": {"host-model-cpu.node.kubevirt.io/New": "true", "cpu-vendor.node.kubevirt.io/Intel": "true"}}});
        assert_eq!(
            target::pod(&instance, &migration, &ours, &newer)["spec"]["nodeSelector"],
            real["spec"]["nodeSelector"]
        );
    }
}

#[test]
#[ignore = "needs the reference data; see docs/testing.md"]
fn reference_attachment_pods_are_reproduced() {
    for (file, count) in [("05-hotplug.yaml", 2), ("06-hotplug-migration.yaml", 1)] {
        let objects = capture(file);
        let pods = of_kind(&objects, "Pod");
        let (launcher, attachments) = pods.split_first().unwrap();
        assert_eq!(attachments.len(), count, "{file}");
        let mut instance = running(&objects, launcher);
        assert_eq!(attachment::pod(&merged(instance.clone(), json!({"spec": {"volumes": null}})), launcher), None);

        let mut plugged = instance.list("/spec/volumes").to_vec();
        let mut requests = objects.iter().filter(|object| object["volumeSource"].is_object());
        for real in attachments {
            plugged
                .extend(requests.next().map(|add| merged(add["volumeSource"].clone(), json!({"name": add["name"]}))));
            instance["spec"]["volumes"] = json!(plugged);
            let ours = attachment::pod(&instance, launcher).unwrap();
            for pointer in [
                "/metadata/labels",
                "/metadata/ownerReferences/0/name",
                "/spec/affinity",
                "/spec/volumes",
                "/spec/containers/0/resources",
            ] {
                assert_eq!(ours.pointer(pointer), real.pointer(pointer), "{file}: {pointer}");
            }
            assert_eq!(ours["spec"]["tolerations"], as_submitted(real["spec"].clone())["tolerations"], "{file}");
        }
    }
}

#[test]
#[ignore = "needs the reference data; see docs/testing.md"]
fn reference_evictions_are_answered_alike() {
    let table = capture("12-eviction.yaml").remove(0);
    assert_eq!(table.list("/cases").len(), 8);
    for case in table.list("/cases") {
        let strategy = case.text("/evictionStrategy");
        let can_move = case["liveMigratable"] == true;
        let migratable = json!({"type": "LiveMigratable", "status": if can_move { "True" } else { "False" }});
        let mut instance = json!({
            "metadata": {"namespace": "evict", "name": format!("{}-{}", strategy.to_lowercase(), u8::from(can_move))},
            "spec": {"evictionStrategy": Some(strategy).filter(|strategy| !strategy.starts_with("unset"))},
            "status": {"nodeName": "a1", "conditions": [migratable]},
        });
        for real in ["firstEviction", "secondEviction"].into_iter().filter_map(|attempt| case[attempt].as_str()) {
            let ours = match eviction(&instance, &json!({"spec": {"nodeName": "a1"}})) {
                Eviction::Accepted => "accepted".into(),
                Eviction::Refused(message) => message,
                Eviction::Marked(message) => {
                    instance["status"]["evacuationNodeName"] = "a1".into();
                    message
                }
            };
            assert_eq!(ours, real.split_once("denied the request: ").map_or(real, |(_, message)| message), "{case}");
        }
        assert_eq!(case["evacuationNodeNameSet"], instance["status"]["evacuationNodeName"].is_string(), "{case}");
    }
}
