//! What Berth expects a launcher Pod to request.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

use berth_api::{Architecture, Quantity, Rounding};
use berth_backends::{Blueprint, Inventory, VmId, kubevirt::Snapshot};
use berth_placement::Resources;
use serde_json::{Value, json};

fn request(domain: &Value, architecture: Architecture) -> Resources {
    let spec = json!({"kubevirt": {"virtualMachineTemplate": {"spec": {"template": {"spec": {"domain": domain}}}}}});
    let (spec, labels) = (&serde_json::from_value(spec).unwrap(), Default::default());
    let blueprint =
        Blueprint { id: VmId::default(), spec, architecture, labels, persistent_addresses: false, cpu_model: None };
    Snapshot::default().needs(&blueprint).unwrap().shape.request
}

#[test]
fn devices_and_features_add_to_the_request() {
    let small = json!({"cpu": {"cores": 2}, "memory": {"guest": "4Gi"}});
    let plain = request(&small, Architecture::Amd64);
    assert_eq!((plain.get("cpu"), plain.get("memory")), (205, (4372 << 20) + 35_000_000));
    for (devices, resource, more) in [
        (json!({"gpus": [{"deviceName": "example.com/gpu"}, {"deviceName": "example.com/gpu"}]}), "example.com/gpu", 2),
        (json!({"hostDevices": [{"deviceName": "example.com/nic"}]}), "memory", 1 << 30),
        (json!({"tpm": {}}), "memory", 53 << 20),
        (json!({"logSerialConsole": false}), "memory", -35_000_000),
        (json!({"autoattachVSOCK": true}), "devices.kubevirt.io/vhost-vsock", 1),
        (json!({"autoattachPodInterface": false}), "devices.kubevirt.io/tun", -1),
    ] {
        let mut domain = small.clone();
        domain["devices"] = devices;
        assert_eq!(request(&domain, Architecture::Amd64).get(resource) - plain.get(resource), more, "{domain}");
    }
}

#[test]
#[ignore = "needs the reference data; see docs/testing.md"]
fn reference_requests_equal_those_of_the_real_virt_controller() {
    let path = std::env::var("REFERENCE_DIR").unwrap() + "/kubevirt/captures/11-resources.yaml";
    let capture: Value = serde_saphyr::from_str(&std::fs::read_to_string(path).unwrap()).unwrap();
    let cases = capture["cases"].as_array().unwrap();
    assert!(!cases.is_empty());
    for case in cases {
        let mut real = Resources::default();
        for (name, amount) in [&case["computeRequests"], &case["otherContainers"]["guest-console-log"]]
            .into_iter()
            .flat_map(|list| list.as_object().unwrap())
        {
            real.add(name, Quantity::from(amount.as_str().unwrap()).of(name, Rounding::Up).unwrap());
        }
        let ours =
            request(&case["domain"], if case["case"] == "arm64" { Architecture::Arm64 } else { Architecture::Amd64 });
        let captured = ours.iter().filter(|(name, _)| *name != "pods" && !name.starts_with("devices."));
        assert_eq!(captured.collect::<Resources>(), real, "{}", case["case"]);
    }
}
