//! VM Operator and leftovers, from files alone.

use crate::harness::*;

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
