//! What `plan` counts, what it warns of, and what `--strict` makes of that.

use serde_json::json;

use crate::harness::*;

fn with_passthrough(replicas: u32, instance: &str) -> String {
    let extra = format!("kubevirt: {{virtualMachineTemplate: {{spec: {{template: {{spec: {instance}}}}}}}}}");
    pool("oak", "web", replicas, "8Gi", &extra) + &cluster("oak") + &host("h1", "east", "32Gi")
}

fn with_network_data(data: &str) -> String {
    with_passthrough(2, &format!("{{volumes: [{{name: ci, cloudInitNoCloud: {data}}}]}}"))
}

/// The small fleet has room for one more machine.
fn with_control_plane(kind: &str, spec: &str) -> String {
    let reference = format!("spec: {{controlPlaneRef: {{kind: {kind}, name: cp}}, infrastructureRef");
    let object = format!(
        "{{apiVersion: controlplane.cluster.x-k8s.io/v1beta1, kind: {kind}, metadata: {{name: cp}}, spec: {spec}}}"
    );
    let object = object.replace("TEMPLATE", "{kind: BerthMachineTemplate, name: web}");
    format!("{}---\n{object}\n", small_fleet().replace("spec: {infrastructureRef", &reference))
}

#[test]
fn what_is_not_checked_or_counted_is_a_warning_and_fails_a_strict_plan() {
    let other = || pool("oak", "other", 0, "1Gi", "");
    let mac = "{domain: {devices: {interfaces: [{name: a, macAddress: '02:00:00:00:00:01'}]}}}";
    let annotated = "MachineDeployment\nmetadata: {annotations: {berth.cluster.x-k8s.io/drain-max-unavailable: half}, ";
    for (input, words) in [
        (pool("oak", "web", 2, "8Gi", "") + &cluster("oak"), "capacity not checked"),
        (small_fleet() + &other().replace("MachineDeployment", "MachinePool"), "does not serve MachinePools"),
        (small_fleet() + &other().replace("{kind: BerthM", "{kind: DockerM"), "the kind DockerMachineTemplate"),
        (small_fleet() + &other().replace("Template, name: other", "Template, name: lost"), "lost does not exist"),
        (small_fleet() + &cluster("elm").replace("{kind: BerthC", "{kind: KubevirtC"), "the kind KubevirtCluster"),
        (small_fleet() + "---\nsetting: 1\n", "skipped a document"),
        (small_fleet().replace("MachineDeployment\nmetadata: {", annotated), "a number or a percentage"),
        (small_fleet() + &pool("oak", "db", 1, "1Gi", "rootDisk: {size: 9Gi}"), "its disks are not checked"),
        (with_control_plane("K3sControlPlane", "{replicas: 9}"), "cannot read the control plane K3sControlPlane"),
        (
            with_control_plane("TalosControlPlane", "{}").replace("metadata: {name: cp}", "metadata: {name: x}"),
            "found no Talos",
        ),
        (with_control_plane("TalosControlPlane", "{infrastructureTemplate: {kind: M, name: m}}"), "the kind M,"),
        (
            small_fleet() + &pool("oak", "db", 1, "1Gi", "networks: [{name: a, multus: vlan}]"),
            "NetworkAttachmentDefinition default/vlan",
        ),
        (
            small_fleet().replace(
                "BerthCluster\nmetadata: {",
                "BerthCluster\nmetadata: {annotations: {cluster.x-k8s.io/managed-by: x}, ",
            ),
            "is managed by \"x\"",
        ),
        (with_passthrough(2, mac), "the same MAC address 02:00:00:00:00:01"),
        (with_passthrough(2, "{hostname: node}"), "the same hostname node"),
        (
            with_network_data("{networkData: 'ethernets: {a: {addresses: [127.0.5.1/24]}}'}"),
            "the same address 127.0.5.1/24",
        ),
        (
            with_network_data("{networkData: 'config: [{subnets: [{type: static, address: 127.0.5.2}]}]'}"),
            "address 127.0.5.2",
        ),
        // {"networks":[{"ip_address":"127.0.5.3"}]}
        (
            with_network_data("{networkDataBase64: eyJuZXR3b3JrcyI6W3siaXBfYWRkcmVzcyI6IjEyNy4wLjUuMyJ9XX0=}"),
            "address 127.0.5.3",
        ),
        (
            with_network_data("{networkDataSecretRef: {name: net}}") + &object("v1", "Secret", "net", "data: {}"),
            "Secret net, which is not checked",
        ),
    ] {
        let lenient = berth("plan -o json", &input);
        let strict = berth("plan --strict", &input);
        assert_eq!((lenient.status, strict.status), (0, 1), "{words}: {lenient:#?}");
        let warnings = lenient.json()["warnings"].take();
        assert!(warnings[0].as_str().unwrap().contains(words) && warnings.get(1).is_none(), "{words}: {warnings}");
        assert_eq!(strict.stderr, format!("warning: {}\n", warnings[0].as_str().unwrap()));
    }
}

#[test]
fn a_plan_with_nothing_to_doubt_passes_strictly() {
    for input in [
        small_fleet(),
        with_control_plane("KamajiControlPlane", "{replicas: 9}"),
        with_passthrough(1, "{hostname: node}"),
        with_network_data("{networkData: 'ethernets: {a: {dhcp4: true, nameservers: {addresses: [127.0.0.53]}}}'}"),
        with_network_data("{networkData: 'config: [{type: nameserver, address: 127.0.0.53}]'}"),
    ] {
        let run = berth("plan --strict -o json", input);
        assert_eq!((run.status, &run.json()["warnings"]), (0, &json!([])), "{run:#?}");
    }
}

#[test]
fn each_providers_control_plane_is_counted_wherever_it_keeps_its_template() {
    for (kind, place) in [
        ("TalosControlPlane", "infrastructureTemplate: TEMPLATE"),
        ("KThreesControlPlane", "machineTemplate: {infrastructureRef: TEMPLATE}"),
        ("RKE2ControlPlane", "machineTemplate: {spec: {infrastructureRef: TEMPLATE}}"),
        ("RKE2ControlPlane", "machineTemplate: {infrastructureRef: {}}, infrastructureRef: TEMPLATE"),
        ("K0sControlPlane", "updateStrategy: Recreate, machineTemplate: {infrastructureRef: TEMPLATE}"),
    ] {
        for (replicas, wanted, status) in [("", 1, 0), ("replicas: 3,", 3, 1)] {
            let run = berth("plan --strict -o json", with_control_plane(kind, &format!("{{{replicas} {place}}}")));
            let first = run.json()["pools"][0].take();
            assert_eq!(
                (run.status, &first["kind"], &first["placed"]),
                (status, &json!("ControlPlane"), &json!(wanted)),
                "{run:#?}"
            );
        }
    }
}

#[test]
fn a_field_that_kubevirt_lacks_is_bad_input_unless_its_definition_has_it() {
    let input = with_passthrough(1, "{domain: {devices: {gpu: []}}}");
    let run = berth("plan", &input);
    let words = ":11: BerthMachineTemplate web: spec.template.spec.kubevirt.virtualMachineTemplate.spec.template.spec.\
                 domain.devices.gpu is not a field of KubeVirt; did you mean gpus?";
    assert!(run.status == 2 && run.stderr.contains(words), "{run:#?}");

    let spec = json!({"type": "object", "properties": {"template": {"x-kubernetes-preserve-unknown-fields": true}}});
    let definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "virtualmachines.kubevirt.io"},
        "spec": {"versions": [{"name": "v1", "schema": {"openAPIV3Schema": {"properties": {"spec": spec}}}}]},
    });
    assert_eq!(berth("plan", format!("{input}---\n{definition}")).status, 0);
}

#[test]
#[ignore = "needs the reference data; set REFERENCE_DIR"]
fn reference_findings_get_their_right_answers() {
    let folder = format!("{}/findings", std::env::var("REFERENCE_DIR").unwrap());
    for (arguments, status, words) in [
        ("what-if drain a-gpu -f hosts.yaml -f drain.yaml", 1, "Step 1 blocks"),
        ("plan --strict -f hosts.yaml -f machinepool.yaml", 1, "does not serve MachinePools"),
        (
            "plan -f hosts.yaml -f passthrough-typo.yaml",
            2,
            "devices.gpu is not a field of KubeVirt; did you mean gpus?",
        ),
        ("plan --strict -f hosts.yaml -f static-ip.yaml", 1, "the same address"),
        ("plan --strict -f hosts.yaml -f static-ip.yaml", 1, "the same MAC"),
        ("plan -f talos-cp.yaml", 1, "Placed 3 of 4"),
    ] {
        let run = run(command(arguments).current_dir(&folder), b"");
        assert!(run.status == status && (run.stdout.clone() + &run.stderr).contains(words), "{run:#?}");
    }
}
