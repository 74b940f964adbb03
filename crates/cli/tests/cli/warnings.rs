//! Whatever could stop a VM is counted, refused or a warning.

use std::fs;

use crate::harness::*;

fn settings(configuration: &str) -> String {
    object("kubevirt.io/v1", "KubeVirt", "kubevirt", &format!("spec: {{configuration: {{{configuration}}}}}"))
}

/// Of a pool whose size comes from an instancetype that also has `fields`.
fn typed(vm: &str, placement: &str, fields: &str) -> String {
    let spec = format!("spec: {{cpu: {{guest: 2}}, memory: {{guest: 4Gi}}, {fields}}}");
    let passthrough = format!(
        "kubevirt: {{virtualMachineTemplate: {{spec: {{instancetype: {{name: small}}, template: {{spec: {{{vm}}}}}}}}}}}"
    );
    let extra = format!("{passthrough}\n      placement: {{{placement}}}");
    let instancetype = object("instancetype.kubevirt.io/v1beta1", "VirtualMachineClusterInstancetype", "small", &spec);
    two_zones(&extra, &instancetype).replace("      cpus: 2\n      memory: 8Gi\n", "")
}

#[test]
fn what_is_not_counted_or_not_found_has_its_code() {
    let other_pods = "affinity: {podAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: a}]}}";
    let term = "{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {kubevirt.io: virt-launcher}}}";
    let repelling = format!(
        "spec: {{nodeName: e1, affinity: {{podAntiAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: [{term}]}}}}}}"
    );
    let network = instance(
        "networks: [{name: a, multus: {networkName: nets/core}}], domain: {devices: {interfaces: [{name: a, sriov: {}}]}}",
    );
    let mounted = instance("volumes: [{name: a, configMap: {name: certs}}]");
    let cloned = "rootDisk: {cloneFrom: {kind: DataSource, name: node}, storageClassName: fast}";
    let class = object("storage.k8s.io/v1", "StorageClass", "fast", "provisioner: example.com");
    let source = object("cdi.kubevirt.io/v1beta1", "DataSource", "node", "spec: {}");
    let vlan = object("k8s.cni.cncf.io/v1", "NetworkAttachmentDefinition", "vlan", "spec: {}");
    let from_pool = |kind: &str| {
        format!(
            "networks: [{{name: a, multus: vlan, addressesFromPools: [{{apiGroup: ipam.cluster.x-k8s.io, kind: {kind}, name: p}}]}}]"
        )
    };
    let spread = "placement: {topologySpreadConstraints: [{maxSkew: 9, topologyKey: kubernetes.io/hostname, \
                  whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {cluster.x-k8s.io/cluster-name: oak}}}]}";
    for (extra, more, codes) in [
        (instance("resourceClaims: [{name: gpu, resourceClaimTemplateName: gpu}]"), String::new(), "FieldNotCounted"),
        (instance("schedulerName: other"), String::new(), "FieldNotCounted"),
        (instance(other_pods), String::new(), "FieldNotCounted"),
        (instance("domain: {devices: {tpm: {persistent: true}}}"), String::new(), "FieldNotCounted"),
        (instance("domain: {devices: {tpm: {}, rng: {}}}, dnsPolicy: None"), String::new(), ""),
        ("kubevirt: {virtualMachineTemplate: {spec: {runStrategy: Halted}}}".into(), String::new(), "NeverStarts"),
        (String::new(), settings("network: {permitBridgeInterfaceOnPodNetwork: false}"), "NotEnabled"),
        (String::new(), object("v1", "Pod", "shy", &repelling), "RepelledByPods"),
        (spread.into(), pool("oak", "www", 1, "1Gi", ""), "SpreadCountsOtherPools"),
        (network, String::new(), "ReferenceNotFound"),
        (instance("priorityClassName: vms"), String::new(), "ReferenceNotFound"),
        (mounted.clone(), String::new(), "ReferenceNotFound"),
        (mounted, object("v1", "ConfigMap", "certs", "data: {}"), ""),
        (cloned.into(), class.clone(), "ReferenceNotFound"),
        (cloned.into(), class + &source, ""),
        (from_pool("InClusterIPPool"), vlan.clone(), "ReferenceNotFound"),
        (from_pool("InfobloxIPPool"), vlan, "AddressesNotCounted"),
    ] {
        let mut input = two_zones(&extra, &more);
        if extra == cloned {
            input = input.replace("      image: example.invalid/node:v1\n", "");
        }
        let found = verdict(&input);
        assert!(
            found.starts_with(if codes.is_empty() { "0" } else { "1" })
                && found.ends_with(&format!("Placed [{codes}]")),
            "{extra}: {found}"
        );
    }
}

#[test]
fn what_kubevirt_would_refuse_is_refused_with_its_cause() {
    let paged = instance("domain: {memory: {hugepages: {pageSize: 1Gi}}}");
    let preference = object(
        "instancetype.kubevirt.io/v1beta1",
        "VirtualMachineClusterPreference",
        "big",
        "spec: {requirements: {memory: {guest: 9Gi}}}",
    );
    for (input, cause) in [
        (
            typed("domain: {resources: {limits: {cpu: 2}}}", "", ""),
            "domain.resources.limits.cpu is given beside instancetype small",
        ),
        (typed("nodeSelector: {a: b}", "", "nodeSelector: {c: d}"), "nodeSelector is given beside"),
        (two_zones(&paged, &settings("developerConfiguration: {memoryOvercommit: 150}")), "only 5.3Gi of hugepages"),
        (two_zones(&paged, "").replace("memory: 8Gi", "memory: 1500Mi"), "not a whole number of 1Gi pages"),
        (two_zones(&instance("domain: {cpu: {isolateEmulatorThread: true}}"), ""), "needs dedicatedCpuPlacement"),
        (two_zones(&instance("domain: {firmware: {bootloader: {efi: {}}}}"), ""), "secure boot needs features.smm"),
        (two_zones(&instance("domain: {resources: {requests: {cpu: 2}, limits: {cpu: 1}}}"), ""), "above its limit"),
        (two_zones(&instance("domain: {devices: {disks: [{name: lost}]}}"), ""), "disk lost has no volume"),
        (
            two_zones("kubevirt: {virtualMachineTemplate: {spec: {preference: {name: big}}}}", &preference),
            "requires 9Gi",
        ),
    ] {
        let run = berth("plan -o json", input);
        let pool = &run.json()["pools"][0];
        assert!(
            run.status == 1 && pool["reason"] == "InvalidSpec" && pool["message"].to_string().contains(cause),
            "{run:#?}"
        );
    }
}

#[test]
fn a_later_kubevirt_takes_a_guests_whole_memory_as_hugepages() {
    let later = settings("developerConfiguration: {memoryOvercommit: 150}")
        .replace("}\n", ", status: {observedKubeVirtVersion: v1.9.1}}\n");
    let input = two_zones(&instance("domain: {memory: {hugepages: {pageSize: 1Gi}}}"), &later);
    assert_eq!(
        verdict(&input.replace("memory: 64Gi", "memory: 64Gi\n    hugepages-1Gi: 23Gi")),
        "1 {west:2} InsufficientCapacity []"
    );
}

#[test]
fn beside_an_instancetypes_node_selector_the_machines_own_goes_into_the_fence() {
    let input = typed("", "nodeSelector: {kubernetes.io/hostname: w1}", "nodeSelector: {kubernetes.io/arch: amd64}");
    assert_eq!(verdict(&input), "0 {west:3} Placed []");
    let rendered = berth("render -o json", input).json();
    let vm = rendered["items"].as_array().unwrap().iter().find(|item| item["kind"] == "VirtualMachine").unwrap();
    let instance = &vm["spec"]["template"]["spec"];
    let fence = &instance["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    assert!(instance["nodeSelector"].is_null() && fence.to_string().contains("\"w1\""), "{instance:#}");
}

#[test]
fn a_guest_that_needs_a_steady_counter_goes_where_the_lowest_frequency_is_offered() {
    for (in_east, is_scalable, zone) in
        [(3_000_000_000_u64, false, "west"), (3_000_000_000, true, "east"), (2_000_400_000, false, "east")]
    {
        let counter = |hertz: u64, is_scalable: bool| {
            format!(
                "\n    cpu-timer.node.kubevirt.io/tsc-frequency: '{hertz}'\n    cpu-timer.node.kubevirt.io/tsc-scalable: '{is_scalable}'"
            )
        };
        let input = two_zones(&instance("domain: {features: {hyperv: {reenlightenment: {}}}}"), "")
            .replace("zone: east", &format!("zone: east{}", counter(in_east, is_scalable)))
            .replace("zone: west", &format!("zone: west{}", counter(2_000_000_000, false)));
        assert_eq!(verdict(&input), format!("0 {{{zone}:3}} Placed []"));
    }
}

#[test]
fn an_empty_pool_is_checked_for_what_no_host_has_and_not_for_room() {
    let gpu = instance("domain: {devices: {gpus: [{name: a, deviceName: example.com/typo}]}}");
    let empty = |extra: &str, more: &str| verdict(&two_zones(extra, more).replace("replicas: 3", "replicas: 0"));
    assert_eq!(empty(&gpu, ""), "1 {} Placed [CannotGrow]");
    assert_eq!(empty("", &object("v1", "ResourceQuota", "tenant", "spec: {hard: {pods: 0}}")), "0 {} Placed []");
}

#[test]
fn a_code_can_be_allowed_and_other_commands_warn_too() {
    let input = two_zones(&instance("schedulerName: other, priorityClassName: vms"), "");
    for (flags, status) in [
        ("", 0),
        (" --strict --allow FieldNotCounted", 1),
        (" --strict --allow FieldNotCounted --allow ReferenceNotFound", 0),
        (" --strict --allow FieldNotCounted,ReferenceNotFound", 0),
    ] {
        assert_eq!(berth(&format!("plan{flags}"), &input).status, status, "{flags}");
    }
    let misspelt = berth("plan --allow FieldNotCountd", &input);
    assert!(misspelt.status == 2 && misspelt.stderr.contains("did you mean FieldNotCounted?"), "{misspelt:#?}");
    for command in ["capacity", "explain web", "what-if rollout web"] {
        assert!(berth(command, &input).stderr.contains("[FieldNotCounted]"), "{command}");
    }
}

#[test]
fn a_subdirectory_with_manifests_is_a_warning_unless_it_is_read() {
    let root = tempfile::tempdir().unwrap();
    for (path, text) in [
        ("fleet.yaml", small_fleet()),
        ("a/b/db.yaml", pool("oak", "db", 1, "1Gi", "")),
        ("notes/read.me", String::new()),
        (".git/x.json", "{".into()),
    ] {
        fs::create_dir_all(root.path().join(path).parent().unwrap()).unwrap();
        fs::write(root.path().join(path), text).unwrap();
    }
    let plan = |flags: &str| run(command(&format!("plan --strict {flags}")).arg(root.path()), b"");
    let skipped = plan("-f");
    assert!(
        skipped.status == 1
            && skipped.stderr.lines().count() == 1
            && skipped.stderr.contains("a is not read; add -R [SkippedDirectory]"),
        "{skipped:#?}"
    );
    let whole = plan("-R -f");
    assert!(whole.status == 0 && whole.stdout.contains("Placed 3 of 3"), "{whole:#?}");
}

#[test]
fn a_refusal_names_the_rule_that_keeps_a_vm_from_the_hosts_that_have_its_device() {
    let gpu = instance("domain: {devices: {gpus: [{name: a, deviceName: example.com/gpu}]}}");
    let with_gpu = host("g1", "east", "64Gi") + "    example.com/gpu: 3\n";
    let tainted =
        berth("plan", two_zones(&gpu, &(with_gpu.clone() + "spec: {taints: [{key: gpu, effect: NoSchedule}]}\n")));
    assert!(tainted.stdout.contains("NoEligibleHost") && tainted.stdout.contains("gpu:NoSchedule"), "{tainted:#?}");

    let input = [cluster("oak"), pool("oak", "web", 3, "50Gi", ""), pool("oak", "ml", 1, "1Gi", &gpu)].concat();
    let hosts = [host("h1", "east", "64Gi"), host("h2", "east", "64Gi"), with_gpu].concat();
    let survival = berth("capacity --survive kubernetes.io/hostname --like h1 -o json", input + &hosts).json();
    let hopeless = &survival["beyondHelp"][0];
    assert_eq!(format!("{} {} {}", survival["add"], hopeless["pool"], hopeless["lost"]), r#"{"east":1} "ml" "g1""#);
}
