//! Topologies and their ClusterClasses, from files alone.

use serde_json::{Value, json};

use crate::harness::*;

const CLASS: &str = include_str!("../../../../config/templates/clusterclass-berth.yaml");
const TOPOLOGY: &str = "---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata: {name: oak}
spec:
  topology:
    classRef: {name: berth}
    controlPlane: {replicas: 1}
    variables: [{name: image, value: example.invalid/node}, {name: worker, value: {memory: 8Gi}}]
    workers:
      machineDeployments:
        - {class: worker, name: web, replicas: 2, failureDomain: west}
        - {class: worker, name: wide, replicas: 2, variables: {overrides: [{name: worker, value: {zonePolicy: Spread}}]}}
";

#[test]
fn a_topology_is_expanded_with_its_defaults_and_overrides() {
    let input = [CLASS, TOPOLOGY, &host("h1", "east", "64Gi"), &host("h2", "west", "64Gi")].concat();
    let plan = berth("plan -o json", &input);
    let rendered = berth("render -o json", &input);
    assert_eq!((plan.status, plan.stderr.as_str()), (0, ""));
    assert_eq!(
        [1, 2].map(|pool| plan.json()["pools"][pool]["zones"].take()),
        [json!({"west": 2}), json!({"east": 1, "west": 1})]
    );
    let memory: Vec<_> =
        vms(&rendered).iter().map(|vm| vm["spec"]["template"]["spec"]["domain"]["memory"]["guest"].clone()).collect();
    assert_eq!(memory, ["4Gi", "8Gi", "8Gi", "4Gi", "4Gi"]);
    assert_eq!(berth("explain wide", &input).status, 0);
}

#[test]
fn a_patch_selects_worker_classes_by_the_start_or_end_of_their_name() {
    for (pattern, is_patched) in [("*", true), ("work*", true), ("*ker", true), ("*work", false), ("w*r", false)] {
        let class = CLASS.replace("names: [worker]", &format!("names: ['{pattern}']"));
        let run = berth("render -o json", [&class, TOPOLOGY, &host("h1", "west", "64Gi")].concat());
        let memory = &vms(&run)[1]["spec"]["template"]["spec"]["domain"]["memory"]["guest"];
        assert_eq!(memory == "8Gi", is_patched, "{pattern}");
    }
}

#[test]
fn a_patch_with_a_condition_or_a_template_is_previewed() {
    let overrides = "{name: goldenImage, value: {kind: DataSource, name: node}}, {name: disks, value: [{name: d, size: 1Gi}]}, \
                     {name: gpus, value: [{name: g, deviceName: example.com/gpu}]}, {name: placement, value: {maxPerHost: 1}}";
    let topology = TOPOLOGY.replace("overrides: [", &format!("overrides: [{overrides}, "));
    let run = berth("render -o json", [CLASS, &topology].concat());
    assert!(!run.stderr.contains("patch"), "{run:#?}");
    let vms = vms(&run);
    let has = |vm: &Value| {
        ["example.invalid/node", "DataSource", "example.com/gpu", "1Gi"].map(|word| vm.to_string().contains(word))
    };
    assert_eq!([has(&vms[1]), has(&vms[3])], [[true, false, false, false], [false, true, true, true]]);

    let imageless = TOPOLOGY.replace("{name: image, value: example.invalid/node}, ", "");
    let run = berth("plan", [CLASS, &imageless].concat());
    assert!(run.status == 2 && run.stderr.contains("set image or rootDisk.cloneFrom"), "{run:#?}");
}

#[test]
fn the_manuals_example_is_expanded_whole() {
    let page = include_str!("../../../../docs/clusterclass.md");
    let example = page.split("```yaml").nth(1).unwrap().split("```").next().unwrap();
    let run = berth("render -o json", [CLASS, "---", example].concat());
    assert!(run.status == 0 && !run.stderr.contains("patch"), "{run:#?}");
    assert_eq!(vms(&run).len(), 8);
}

#[test]
fn a_patch_that_cannot_be_previewed_is_named_and_a_bad_variable_is_refused() {
    for (source, cause) in [
        ("{template: '{{ .builtin.cluster.uid }}'}", "uid is not previewed"),
        ("{variable: worker.other}", "the variable worker.other is not set"),
        ("{template: '{{ randNumeric 1 }}Gi'}", "randNumeric"),
    ] {
        let run = berth("plan", CLASS.replace("{variable: worker.memory}", source) + TOPOLOGY);
        assert!(run.stderr.contains("patch \"worker\" is not fully applied") && run.stderr.contains(cause), "{run:#?}");
    }
    let run = berth("plan", CLASS.to_owned() + &TOPOLOGY.replace("8Gi", "8GB"));
    assert!(
        run.status == 2 && run.stderr.contains("the topology of Cluster default/oak") && run.stderr.contains("memory"),
        "{run:#?}"
    );
}

#[test]
fn a_patch_sees_the_builtins_and_only_templates_of_its_own_version() {
    let memory = |class: String| {
        let run = berth("render -o json", class + TOPOLOGY);
        vms(&run)[1]["spec"]["template"]["spec"]["domain"]["memory"]["guest"].take()
    };
    let by_builtins = "{template: '{{ add .builtin.machineDeployment.replicas (len .builtin.cluster.name) }}Gi'}";
    assert_eq!(memory(CLASS.replace("{variable: worker.memory}", by_builtins)), "5Gi");
    let selected = "apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1\n            kind: BerthMachineTemplate";
    assert!(CLASS.contains(selected));
    assert_eq!(memory(CLASS.replace(selected, &selected.replace("v1alpha1", "v1alpha2"))), "4Gi");
}

#[test]
fn a_control_plane_rolls_as_its_template_says() {
    let hosts = host("h1", "west", "6Gi");
    let topology = TOPOLOGY.replace("{replicas: 1}", "{replicas: 3}").replace("replicas: 2", "replicas: 0");
    let roll = |class: &str| {
        let input = [class, &topology, &hosts, &hosts.replace("h1", "h2"), &hosts.replace("h1", "h3")].concat();
        berth("what-if rollout oak-control-plane", input).status
    };
    let settings = "      kubeadmConfigSpec:";
    let without_surge = format!("      rollout: {{strategy: {{rollingUpdate: {{maxSurge: 0}}}}}}\n{settings}");
    assert_eq!([roll(CLASS), roll(&CLASS.replacen(settings, &without_surge, 1))], [1, 0]);
}

#[test]
fn a_pool_has_the_health_check_of_its_class_unless_the_topology_replaces_it() {
    for (own, reason, is_checked) in [
        ("", json!("RemediationLimited"), true),
        (", healthCheck: {remediation: {triggerIf: {unhealthyLessThanOrEqualTo: 100%}}}", Value::Null, true),
        (", machineHealthCheck: {maxUnhealthy: 2}", Value::Null, true),
        (", healthCheck: {enabled: false}", Value::Null, false),
    ] {
        let topology = TOPOLOGY.replace("failureDomain: west", &format!("failureDomain: west{own}"));
        let topology =
            topology.replace("wide, replicas: 2", "wide, replicas: 0").replace("{replicas: 1}", "{replicas: 0}");
        let hosts = host("h1", "west", "64Gi") + &host("h2", "west", "64Gi");
        let loss = berth("what-if lose kubernetes.io/hostname=h1 -o json", [CLASS, &topology, &hosts].concat()).json();
        assert_eq!(
            (&loss["blocked"]["reason"], !loss["warnings"].to_string().contains("No MachineHealthCheck")),
            (&reason, is_checked),
            "{own}"
        );
    }
}
