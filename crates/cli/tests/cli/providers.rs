//! ClusterClasses, VM Operator and leftovers, from files alone.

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

fn vms(run: &Run) -> Vec<Value> {
    run.json()["items"].as_array().unwrap().iter().filter(|item| item["kind"] == "VirtualMachine").cloned().collect()
}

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
        ("{template: '{{ .builtin.cluster.name }}'}", "builtin variables are not previewed"),
        ("{variable: builtin.cluster.name}", "builtin variables are not previewed"),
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

fn supervisor() -> String {
    let zones = ["a", "b"].map(|name| {
        format!("---\n{{apiVersion: topology.tanzu.vmware.com/v1alpha1, kind: Zone, metadata: {{name: {name}}}}}\n")
    });
    let pools = ["db", "web"].map(|name| {
        pool("oak", name, 2, "1Gi", "vmOperator: {className: small}").replace("cpus: 2", "").replace("memory: 1Gi", "")
    });
    cluster("oak").replace("spec: {}", "spec: {backend: VMOperator}") + &zones.concat() + &pools.concat()
}

#[test]
fn every_preview_works_for_vm_operator_and_says_that_capacity_was_not_checked() {
    for command in ["plan", "explain web", "render", "status"] {
        let run = berth(command, supervisor());
        assert!(run.status == 0 && run.stderr.contains("capacity not checked"), "{run:#?}");
    }
    let rendered = berth("render -o json", supervisor());
    let zones: Vec<_> =
        vms(&rendered).iter().map(|vm| vm["metadata"]["labels"]["topology.kubernetes.io/zone"].clone()).collect();
    assert_eq!(zones, ["a", "a", "b", "b"]);
    let group = rendered.json()["items"].as_array_mut().unwrap().pop().unwrap();
    assert_eq!(group["spec"]["bootOrder"][0]["members"].as_array().map(Vec::len), Some(4));

    // Its VMs and group share their kinds' names with KubeVirt's and Berth's own.
    assert_eq!(berth("plan", format!("{}---\n{}", supervisor(), rendered.stdout)).status, 0);
}

#[test]
fn a_rule_about_hosts_is_refused_by_name_on_vm_operator() {
    let run = berth("plan", supervisor().replace("vmOperator: {", "placement: {maxPerHost: 1}\n      vmOperator: {"));
    assert!(run.status == 2 && run.stderr.contains("placement.maxPerHost cannot be used with vmOperator"), "{run:#?}");
}

#[test]
fn leftovers_are_those_whose_owner_is_not_in_the_dump() {
    let rendered = berth("render", supervisor()).stdout;
    let kinds = |input: String| {
        let run = berth("orphans -o json", input);
        let mut kinds: Vec<_> =
            run.json()["orphans"].as_array().unwrap().iter().map(|orphan| orphan["ownerKind"].to_string()).collect();
        kinds.sort();
        kinds.dedup();
        (run.status, kinds.len())
    };
    assert_eq!(
        [kinds(rendered.clone()), kinds(rendered + &cluster("oak")), kinds(supervisor())],
        [(1, 2), (1, 1), (0, 0)]
    );
}
