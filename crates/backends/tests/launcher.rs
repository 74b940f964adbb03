//! What Berth expects a launcher Pod to request and to select.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

use std::convert::Infallible;

use berth_api::{Architecture, BackendKind, Quantity, Rounding};
use berth_model::{Blueprint, Cached, Inventory, Needs, Scope, Source, Store, VmId};
use berth_placement::{Resources, RuleKind};
use serde_json::{Value, json};

fn request(domain: &Value, architecture: Architecture) -> Resources {
    let spec = json!({"kubevirt": {"virtualMachineTemplate": {"spec": {"template": {"spec": {"domain": domain}}}}}});
    let spec = &serde_json::from_value(spec).unwrap();
    let labels = Default::default();
    let blueprint =
        Blueprint { id: VmId::default(), spec, architecture, labels, persistent_addresses: false, cpu_model: None };
    snapshot(&[]).renderer.needs(&blueprint).unwrap().shape.request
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

struct Objects(Vec<Value>);

impl Source for Objects {
    type Error = Infallible;

    async fn load<K: Cached>(&self, _: Scope) -> Result<Option<Store<K>>, Infallible> {
        let of_kind = self.0.iter().filter(|object| object["kind"] == *K::kind(&()));
        let is_forbidden = self.0.iter().any(|object| object["forbidden"] == *K::kind(&()));
        Ok((!is_forbidden).then(|| of_kind.map(|object| K::deserialize(object).unwrap()).collect()))
    }
}

fn object(kind: &str, name: &str, mut rest: Value) -> Value {
    (rest["kind"], rest["metadata"]["name"]) = (kind.into(), name.into());
    rest
}

fn kubevirt(version: &str, configuration: Value) -> Value {
    let status = json!({"observedKubeVirtVersion": version, "defaultArchitecture": "amd64"});
    object("KubeVirt", "kubevirt", json!({"spec": {"configuration": configuration}, "status": status}))
}

fn gate(name: &str) -> Value {
    kubevirt("v1.9.0", json!({"developerConfiguration": {"featureGates": [name]}}))
}

fn snapshot(objects: &[Value]) -> Inventory {
    let objects = Objects(objects.into());
    let Ok(snapshot) = futures::executor::block_on(berth_backends::load(BackendKind::KubeVirt, &objects, None, false));
    snapshot
}

/// Of a VM with this spec, and with 2 CPUs and 4Gi unless it has an instancetype.
fn needs(vm: &Value, objects: &[Value]) -> Needs {
    let mut spec = json!({"image": "node", "kubevirt": {"virtualMachineTemplate": {"spec": vm}}});
    if vm["instancetype"].is_null() {
        (spec["cpus"], spec["memory"]) = (json!(2), json!("4Gi"));
    }
    let architecture = vm["template"]["spec"]["architecture"].as_str().unwrap_or("amd64").parse().unwrap();
    let spec = &serde_json::from_value(spec).unwrap();
    let labels = Default::default();
    let blueprint =
        Blueprint { id: VmId::default(), spec, architecture, labels, persistent_addresses: true, cpu_model: None };
    snapshot(objects).renderer.needs(&blueprint).unwrap()
}

fn domain(domain: Value) -> Value {
    json!({"template": {"spec": {"domain": domain}}})
}

#[test]
fn all_else_that_kubevirt_adds_is_counted() {
    let configured = |configuration| kubevirt("v1.9.0", configuration);
    let pinned = domain(json!({"cpu": {"dedicatedCpuPlacement": true, "isolateEmulatorThread": true}}));
    let mut parity = gate("AlignCPUs");
    parity["metadata"]["annotations"] = json!({"alpha.kubevirt.io/EmulatorThreadCompleteToEvenParity": ""});
    let typed = |mut vm: Value| {
        vm["instancetype"] = json!({"name": "small"});
        vm
    };
    let small = |mut spec: Value| {
        (spec["cpu"]["guest"], spec["memory"]["guest"]) = (json!(2), json!("4Gi"));
        object("VirtualMachineClusterInstancetype", "small", json!({"spec": spec}))
    };
    let preferring = json!({"preference": {"name": "tpm"}});
    let tpm = object("VirtualMachineClusterPreference", "tpm", json!({"spec": {"devices": {"preferredTPM": {}}}}));
    let plugin = json!({"sidecarImage": "hook", "computeResourceOverhead": {"requests": {"memory": "500Mi"}}});
    let plugged = domain(json!({"devices": {"interfaces": [{"binding": {"name": "p"}}, {"binding": {"name": "p"}}]}}));
    let hooked = json!({"template": {"metadata": {"annotations": {"hooks.kubevirt.io/hookSidecars": "[{}, {}]"}}}});
    let hooks = json!({"supportContainerResources": [{"type": "sidecar", "resources": {"limits": {"cpu": "50m"}}}]});
    let shares = json!({"template": {"spec": {"volumes": [{"name": "a"}], "domain": {"devices": {"filesystems": [{"name": "a"}]}}}}});
    let networked = json!({"template": {"spec": {"networks": [{"multus": {"networkName": "fast"}}]}}});
    let function = json!({"metadata": {"annotations": {"k8s.v1.cni.cncf.io/resourceName": "example.com/vf"}}});
    let runtime = object("RuntimeClass", "heavy", json!({"overhead": {"podFixed": {"cpu": "250m"}}}));
    let reserving = domain(json!({"devices": {"disks": [{"lun": {"reservation": true}}]}}));
    let none = || json!({});

    let plain = needs(&none(), &[]).shape.request;
    for (case, vm, objects, resource, more) in [
        ("an emulator thread", pinned.clone(), vec![], "cpu", 2810),
        ("even parity", pinned.clone(), vec![parity], "cpu", 3810),
        ("the VM's pinning under an instancetype", typed(pinned), vec![small(none())], "cpu", 2810),
        (
            "its hugepages",
            typed(domain(json!({"memory": {"hugepages": {"pageSize": "1Gi"}}}))),
            vec![small(none())],
            "hugepages-1Gi",
            4 << 30,
        ),
        (
            "an instancetype's IO threads",
            typed(none()),
            vec![small(json!({"ioThreads": {"supplementalPoolThreadCount": 2}}))],
            "cpu",
            200,
        ),
        ("a preference", preferring, vec![tpm], "memory", 53 << 20),
        ("a cluster-wide CPU request", none(), vec![configured(json!({"cpuRequest": "1"}))], "cpu", 800),
        (
            "page tables up to 1.6, and the sidecar",
            none(),
            vec![kubevirt("v1.6.0", none())],
            "memory",
            8_388_609 + 1_000_000,
        ),
        ("the sidecar alone", none(), vec![kubevirt("v1.8.1", none())], "memory", 1_000_000),
        (
            "a binding plugin, once",
            plugged,
            vec![configured(json!({"network": {"binding": {"p": plugin}}}))],
            "memory",
            500 << 20,
        ),
        ("passt", domain(json!({"devices": {"interfaces": [{"passtBinding": {}}]}})), vec![], "memory", 250 << 20),
        ("hooks", hooked, vec![configured(hooks)], "cpu", 100),
        (
            "the Pod of hotplugged disks",
            json!({"template": {"spec": {"volumes": [{"name": "a", "dataVolume": {"name": "a", "hotpluggable": true}}]}}}),
            vec![],
            "pods",
            1,
        ),
        ("a shared file system", shares, vec![], "cpu", 10),
        (
            "a network's device",
            networked,
            vec![object("NetworkAttachmentDefinition", "fast", function)],
            "example.com/vf",
            1,
        ),
        ("a runtime class", none(), vec![configured(json!({"defaultRuntimeClass": "heavy"})), runtime], "cpu", 250),
        ("a reservation", reserving, vec![], "devices.kubevirt.io/pr-helper", 1),
        ("SEV-SNP", domain(json!({"launchSecurity": {"snp": {}}})), vec![], "memory", 256 << 20),
        ("TDX", domain(json!({"launchSecurity": {"tdx": {}}})), vec![], "devices.kubevirt.io/tdx", 1),
        ("IOMMUFD", none(), vec![gate("IOMMUFD")], "devices.kubevirt.io/iommufd", 1),
    ] {
        assert_eq!(needs(&vm, &objects).shape.request.get(resource) - plain.get(resource), more, "{case}");
    }
}

#[test]
fn the_labels_that_kubevirt_asks_for_follow_its_version_and_gates() {
    let pinned = domain(json!({"cpu": {"dedicatedCpuPlacement": true}}));
    let old_host = object("Node", "h1", json!({"metadata": {"labels": {"cpumanager": "true"}}}));
    let hyperv = domain(json!({"features": {"hyperv": {"synic": {}}}}));
    for (vm, objects, label) in [
        (&pinned, vec![], "kubevirt.io/cpumanager"),
        (&pinned, vec![kubevirt("v1.7.4", json!({}))], "cpumanager"),
        (&pinned, vec![old_host.clone()], "cpumanager"),
        (&pinned, vec![old_host, kubevirt("v1.8.0", json!({}))], "kubevirt.io/cpumanager"),
        (&hyperv, vec![gate("HypervStrictCheck")], "hyperv.node.kubevirt.io/synic"),
        (
            &domain(json!({"launchSecurity": {"sev": {"policy": {"encryptedState": true}}}})),
            vec![],
            "kubevirt.io/sev-es",
        ),
        (&domain(json!({"launchSecurity": {"snp": {}}})), vec![], "kubevirt.io/sev-snp"),
    ] {
        let wanted = RuleKind::Platform(format!("the label {label}=true"));
        assert!(needs(vm, &objects).shape.rules.iter().any(|rule| rule.kind == wanted), "{label}");
    }
}

#[test]
fn older_versions_have_their_own_limits() {
    let of = |version| [kubevirt(version, json!({}))];
    assert_eq!(["v1.5.3", "v1.6.0"].map(|version| snapshot(&of(version)).platform.updates_live()), [false, true]);
    assert_eq!(
        ["v1.4.1", "v1.5.0", "v2.0.0"].map(|version| snapshot(&of(version)).platform.unsupported_version().is_some()),
        [true, false, false]
    );
    let arm = json!({"template": {"spec": {"architecture": "arm64"}}});
    assert_eq!(["v1.7.4", "v1.8.0"].map(|version| needs(&arm, &of(version)).obstacle.is_some()), [true, false]);
}

#[test]
fn a_gpu_among_the_host_devices_is_the_guests_and_keeps_it_from_a_cpu_model() {
    let cards =
        ["nvidia.com/GP106_VIDEO", "nvidia.com/mlnx_sriov", "example.com/nic"].map(|name| json!({"deviceName": name}));
    let with_cards = needs(&domain(json!({"devices": {"hostDevices": cards}})), &[]);
    assert_eq!((with_cards.guest.get("nvidia.com/gpu"), with_cards.guest.get("example.com/gpu")), (1, 0));
    assert_eq!((with_cards.takes_cpu_model, needs(&json!({}), &[]).takes_cpu_model), (false, true));
}

#[test]
fn a_cards_audio_function_is_no_second_gpu() {
    let functions = ["nvidia.com/TU104_VIDEO", "nvidia.com/TU104_HD_AUDIO"].map(|name| json!({"deviceName": name}));
    let card = needs(&domain(json!({"devices": {"gpus": functions}})), &[]);
    assert_eq!((card.guest.get("nvidia.com/gpu"), card.shape.request.get("nvidia.com/TU104_HD_AUDIO")), (1, 1));
}

#[test]
fn nothing_is_refused_or_charged_on_a_guess() {
    let forbidden = |kind: &str| json!({"forbidden": kind});
    let quota = |spec: Value| object("ResourceQuota", "tenant", json!({"spec": spec}));
    let charged =
        |objects: &[Value]| needs(&json!({}), objects).charges.iter().map(|charge| charge.amount).sum::<i64>();

    let limits = quota(json!({"hard": {"limits.memory": "1Ti"}}));
    assert_eq!(charged(std::slice::from_ref(&limits)) - charged(&[limits, forbidden("Namespace")]), 4372 << 20);
    let scope = json!({"scopeName": "PriorityClass", "operator": "NotIn", "values": ["usual"]});
    let scoped = quota(json!({"hard": {"pods": "0"}, "scopeSelector": {"matchExpressions": [scope]}}));
    assert_eq!([charged(std::slice::from_ref(&scoped)), charged(&[scoped, forbidden("PriorityClass")])], [1, 0]);

    let demanding = json!({"spec": {"requirements": {"memory": {"guest": "8Gi"}}}});
    let demanding = object("VirtualMachineClusterPreference", "large", demanding);
    let mut vm = json!({"preference": {"name": "large"}});
    assert!(needs(&vm, std::slice::from_ref(&demanding)).obstacle.is_some());
    vm["instancetype"] = json!({"name": "unread"});
    assert_eq!(needs(&vm, &[demanding, forbidden("Node")]).obstacle, None);

    let mut vm = domain(json!({"firmware": {"bootloader": {"efi": {}}}}));
    assert!(needs(&vm, &[]).obstacle.is_some());
    vm["preference"] = json!({"name": "unread"});
    assert_eq!(needs(&vm, &[]).obstacle, None);
}

#[test]
fn a_refused_vm_is_disposable_only_if_no_guest_can_have_written_to_its_disks() {
    let at = |minute: u8| format!("2026-01-01T00:{minute:02}:00Z");
    let id = VmId { name: "a".into(), machine: "a".into(), ..VmId::default() };
    let made = |kind: &str, minute: u8, mut rest: Value| {
        rest["metadata"] = json!({"creationTimestamp": at(minute), "labels": {berth_api::keys::MACHINE: "a"}});
        object(kind, "a", rest)
    };
    let disk = |phase: &str, minute: u8| {
        let ready = json!({"type": "Ready", "lastTransitionTime": at(minute)});
        made("DataVolume", 0, json!({"status": {"phase": phase, "conditions": [ready]}}))
    };
    let volumes = json!([{"name": "plugged", "dataVolume": {"name": "b", "hotpluggable": true}}]);
    let templates = ["a", "b"].map(|name| json!({"metadata": {"name": name}}));
    let spec = json!({"dataVolumeTemplates": templates, "template": {"spec": {"volumes": volumes}}});
    let vm = made("VirtualMachine", 0, json!({"spec": spec}));
    let unready_hotplug = object("DataVolume", "b", json!({"status": {"phase": "WaitForFirstConsumer"}}));
    let refusal = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable"});
    for (case, disk, instance_minute, is_disposable) in [
        ("a disk that binds late", disk("WaitForFirstConsumer", 0), 9, true),
        ("one that was filled after the instance was made", disk("Succeeded", 5), 0, true),
        ("the first instance after a long import", disk("Succeeded", 5), 5, true),
        ("a later instance", disk("Succeeded", 5), 6, false),
        ("a later instance, and no DataVolume to tell", json!({}), 6, false),
    ] {
        let instance = made("VirtualMachineInstance", instance_minute, json!({"status": {"conditions": [refusal]}}));
        let seen = snapshot(&[vm.clone(), instance, disk, unready_hotplug.clone()]).vms.vm(&id).unwrap();
        assert_eq!(seen.is_disposable(), is_disposable, "{case}");
    }
}
