//! Networks, from files alone.

use serde_json::{Value, json};

use crate::harness::*;

const DEFINITION: &str = "---\n{apiVersion: k8s.cni.cncf.io/v1, kind: NetworkAttachmentDefinition, \
    metadata: {name: vlan, annotations: {k8s.v1.cni.cncf.io/resourceName: example.com/vf}}}\n";

fn fleet(extra: &str) -> String {
    let host = host("h1", "east", "64Gi") + "    example.com/vf: 8\n";
    [pool("oak", "web", 1, "4Gi", extra), cluster("oak"), host, DEFINITION.into()].concat()
}

fn rendered(extra: &str) -> Value {
    vms(&berth("render -o json", fleet(extra))).remove(0)["spec"]["template"]["spec"].take()
}

#[test]
fn a_vm_asks_for_as_many_of_a_networks_resource_as_it_takes() {
    let two = "networks: [{name: a, multus: vlan}, {name: b, multus: default/vlan}]";
    let with = |fields: &str| format!("{two}\n      {}", instance(fields));
    for (extra, expected) in [
        (two.to_owned(), json!("2")),
        (with("domain: {devices: {hostDevices: [{name: c, deviceName: example.com/vf}]}}"), json!("3")),
        (with("domain: {resources: {requests: {example.com/vf: '4'}, limits: {example.com/vf: '4'}}}"), json!("4")),
        (
            instance(
                "networks: [{name: a, multus: {networkName: vlan}}], domain: {devices: {interfaces: [{name: a, sriov: {}}]}}",
            ),
            json!("1"),
        ),
        ("networks: [{name: default}]".into(), Value::Null),
    ] {
        let resources = rendered(&extra)["domain"]["resources"].take();
        assert_eq!(
            [&resources["requests"]["example.com/vf"], &resources["limits"]["example.com/vf"]],
            [&expected; 2],
            "{extra}"
        );
    }
}

#[test]
fn the_pod_network_gets_a_mac_address_only_where_its_plugin_never_sees_that() {
    let networks = "networks: [{name: default}, {name: vlan, multus: vlan}]";
    for (binding, has_own) in [("bridge: {}", false), ("binding: {name: l2bridge}", false), ("masquerade: {}", true)] {
        let tuned = instance(&format!("domain: {{devices: {{interfaces: [{{name: default, {binding}}}]}}}}"));
        let interfaces = rendered(&format!("{networks}\n      {tuned}"))["domain"]["devices"]["interfaces"].take();
        assert_eq!([0, 1].map(|at| interfaces[at]["macAddress"].is_string()), [has_own, true], "{binding}");
    }
}

#[test]
fn a_network_that_cannot_work_is_refused_with_the_cause() {
    let route = |to: &str, via: &str| format!("routes: [{{to: '{to}', via: '{via}'}}]");
    for (settings, cause) in [
        ("addressesFromPools: [{apiGroup: example.com, kind: Pool, name: a}]".into(), "default is the pod network"),
        (route("198.51.100.0/24", "2001:db8::1"), "of the other family"),
        (route("198.51.100.7/24", "192.0.2.1"), "write 198.51.100.0/24"),
        (route("0.0.0.0/0", "192.0.2.1"), "is a default route"),
        (route("198.51.100.0/33", "192.0.2.1"), "is not a network"),
        ("multus: vlan, interfaceName: eth0".into(), "found by its MAC address"),
    ] {
        let run = berth("plan -o json", fleet(&format!("networks: [{{name: default, {settings}}}]")));
        let pool = &run.json()["pools"][0];
        assert!(
            run.status == 1 && pool["reason"] == "InvalidSpec" && pool["message"].to_string().contains(cause),
            "{run:#?}"
        );
    }
}

#[test]
fn a_config_drive_of_the_users_own_is_kept_with_a_warning() {
    let drive = instance("volumes: [{name: data, cloudInitConfigDrive: {}}]");
    let extra = format!("networks: [{{name: default, nameservers: [192.0.2.53]}}]\n      {drive}");
    assert!(rendered(&extra)["volumes"][0]["cloudInitConfigDrive"].is_object());
    assert_eq!(verdict(&fleet(&extra)), "1 {east:1} Placed [DhcpSettingsLost]");
}
