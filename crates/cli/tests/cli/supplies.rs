//! Quotas, addresses, storage and priorities, from files.

use serde_json::json;

use crate::harness::*;

fn quota(hard: &str) -> String {
    object("v1", "ResourceQuota", "tenant", &format!("spec: {{hard: {{{hard}}}}}"))
}

fn range(limit: &str) -> String {
    object("v1", "LimitRange", "tenant", &format!("spec: {{limits: [{{{limit}}}]}}"))
}

fn class(fields: &str) -> String {
    object("storage.k8s.io/v1", "StorageClass", "fast", &format!("provisioner: example.com, {fields}"))
}

fn capacity(zone: &str, amount: &str) -> String {
    let topology = format!("nodeTopology: {{matchLabels: {{topology.kubernetes.io/zone: {zone}}}}}");
    object(
        "storage.k8s.io/v1",
        "CSIStorageCapacity",
        zone,
        &format!("storageClassName: fast, capacity: {amount}, {topology}"),
    )
}

/// The claim `golden`, whose volume is in west.
fn golden(mode: &str) -> String {
    let term = "{matchExpressions: [{key: topology.kubernetes.io/zone, operator: In, values: [west]}]}";
    object(
        "v1",
        "PersistentVolume",
        "v",
        &format!("spec: {{nodeAffinity: {{required: {{nodeSelectorTerms: [{term}]}}}}}}"),
    ) + &object("v1", "PersistentVolumeClaim", "golden", &format!("spec: {{volumeName: v, accessModes: [{mode}]}}"))
}

const LATE: &str = "volumeBindingMode: WaitForFirstConsumer";
const ROOT: &str = "rootDisk: {size: 20Gi, storageClassName: fast}";
const ON_VLAN: &str = "networks: [{name: default, multus: vlan, addressesFromPools: \
                       [{apiGroup: ipam.cluster.x-k8s.io, kind: InClusterIPPool, name: few}]}]";

fn addresses(range: &str) -> String {
    object(
        "ipam.cluster.x-k8s.io/v1alpha2",
        "InClusterIPPool",
        "few",
        &format!("spec: {{addresses: [{range}], prefix: 24}}"),
    ) + &object("k8s.cni.cncf.io/v1", "NetworkAttachmentDefinition", "vlan", "spec: {}")
}

#[test]
fn a_namespace_admits_only_what_its_quotas_and_limit_ranges_allow() {
    let limited = instance("domain: {resources: {limits: {memory: 8Gi}}}");
    let in_use = object("v1", "ResourceQuota", "tenant", "spec: {hard: {pods: 5}}, status: {used: {pods: 4}}");
    let scoped = object("v1", "ResourceQuota", "tenant", "spec: {hard: {pods: 0}, scopes: [BestEffort]}");
    for (extra, more, expected) in [
        ("", quota("requests.memory: 24Gi"), "1 {east:2} QuotaExceeded []"),
        ("", quota("requests.memory: 25Gi"), "0 {east:3} Placed []"),
        ("", quota("limits.memory: 48Gi"), "1 {east:2} QuotaExceeded []"),
        (&limited, quota("limits.memory: 26Gi"), "0 {east:3} Placed []"),
        ("", quota("limits.cpu: 6"), "1 {east:2} QuotaExceeded []"),
        ("", quota("count/virtualmachines.kubevirt.io: 1"), "1 {east:1} QuotaExceeded []"),
        (
            ROOT,
            class(LATE) + &quota("fast.storageclass.storage.k8s.io/requests.storage: 50Gi"),
            "1 {east:2} QuotaExceeded [DiskSizeUncertain]",
        ),
        (ROOT, class(LATE) + &quota("requests.storage: 60Gi"), "1 {east:3} Placed [DiskSizeUncertain]"),
        (ROOT, class(LATE) + &quota("requests.storage: 90Gi"), "0 {east:3} Placed []"),
        ("", in_use, "1 {east:1} QuotaExceeded []"),
        ("", scoped, "0 {east:3} Placed []"),
        ("", range("type: Container, default: {memory: 1Gi}"), "1 {} RefusedByLimitRange []"),
        (&limited, range("type: Container, default: {memory: 1Gi}"), "0 {east:3} Placed []"),
        ("", range("type: Pod, min: {memory: 1Gi}"), "1 {} RefusedByLimitRange []"),
        (&limited, range("type: Pod, min: {memory: 1Gi}"), "0 {east:3} Placed []"),
        (
            ROOT,
            class(LATE) + &range("type: PersistentVolumeClaim, max: {storage: 10Gi}"),
            "1 {} RefusedByLimitRange []",
        ),
    ] {
        assert_eq!(verdict(&two_zones(extra, &more)), expected, "{extra} {more}");
    }
}

#[test]
fn growth_and_surges_stay_within_quotas_and_addresses() {
    for (extra, more, count, reason) in [
        ("", quota("pods: 3"), 0, "QuotaExceeded"),
        ("", quota("pods: 5"), 2, "QuotaExceeded"),
        (ON_VLAN, addresses("192.0.2.10-192.0.2.12"), 0, "AddressPoolExhausted"),
        (ON_VLAN, addresses("192.0.2.10-192.0.2.13"), 1, "AddressPoolExhausted"),
        (ROOT, class(LATE) + &capacity("east", "70Gi"), 0, "InsufficientStorage"),
        (ROOT, class(LATE) + &capacity("east", "80Gi"), 1, "InsufficientStorage"),
    ] {
        let input = two_zones(extra, &more);
        let pool = berth("capacity -o json", &input).json()["pools"][0].take();
        assert_eq!([&pool["more"], &pool["reason"]], [&json!(count), &json!(reason)], "{more}");
        let rollout = berth("what-if rollout web -o json", &input).json();
        assert_eq!(rollout["blocked"]["reason"], json!((count == 0).then_some(reason)), "{more}");
    }
}

#[test]
fn clusters_share_a_quota() {
    let input = two_zones("", &quota("pods: 4")) + &cluster("elm") + &pool("elm", "db", 3, "1Gi", "");
    assert!(berth("plan", input).stdout.contains("Placed 4 of 6"));
}

#[test]
fn migrations_take_turns_within_a_quota_and_wait_if_it_has_no_room() {
    let drain = |pods: u32| {
        let input = two_zones("", &(quota(&format!("pods: {pods}")) + &host("e2", "east", "64Gi")));
        berth("what-if drain e1 -o json", input.replace("spec: {}", "spec: {network: {persistentAddresses: true}}"))
            .json()
    };
    assert_eq!([&drain(3)["blocked"]["reason"], &drain(3)["steps"]], [&json!("QuotaExceeded"), &json!([])]);
    let steps = drain(4)["steps"].take();
    let told = steps.as_array().unwrap().iter().map(|step| json!([step["action"], step["wait"]["reason"]]));
    assert_eq!(Vec::from_iter(told), [json!(["Migrate", null]), json!(["Migrate", "QuotaExceeded"])]);
}

#[test]
fn disks_and_namespaces_decide_the_zone() {
    let volume = |source: &str| instance(&format!("volumes: [{{name: base, {source}}}]"));
    let read_only = volume("persistentVolumeClaim: {claimName: golden, readOnly: true}");
    let zonal = class(
        "allowedTopologies: [{matchLabelExpressions: [{key: topology.kubernetes.io/zone, values: [east, west]}]}]",
    );
    let selector = "scheduler.alpha.kubernetes.io/node-selector: topology.kubernetes.io/zone=west";
    let held =
        format!("---\n{{apiVersion: v1, kind: Namespace, metadata: {{name: default, annotations: {{{selector}}}}}}}\n");
    for (extra, more, expected) in [
        (
            volume("ephemeral: {persistentVolumeClaim: {claimName: golden}}"),
            golden("ReadOnlyMany"),
            "0 {west:3} Placed []",
        ),
        (read_only.clone(), golden("ReadOnlyMany"), "0 {west:3} Placed []"),
        (read_only, golden("ReadWriteOnce"), "1 {west:1} ClaimInUse []"),
        (ROOT.into(), class(LATE) + &capacity("east", "10Gi") + &capacity("west", "60Gi"), "0 {west:3} Placed []"),
        (ROOT.into(), class(LATE) + &capacity("east", "50Gi"), "1 {east:2} InsufficientStorage []"),
        (ROOT.into(), zonal, "1 {east:3} Placed [DiskZoneNotChosen]"),
        (String::new(), held, "0 {west:3} Placed []"),
    ] {
        assert_eq!(verdict(&two_zones(&extra, &more)), expected, "{extra} {more}");
    }
}

#[test]
fn a_vm_takes_the_room_of_pods_that_it_outranks_and_only_if_it_must() {
    let load = |host: &str, memory: &str| {
        let container = format!("containers: [{{resources: {{requests: {{memory: {memory}}}}}}}]");
        object("v1", "Pod", host, &format!("spec: {{nodeName: {host}, priority: 10, {container}}}"))
    };
    for (class, in_west, expected) in [
        ("value: 11", "60Gi", "1 {east:3} Placed [Preemption]"),
        ("value: 11", "1Gi", "0 {west:3} Placed []"),
        ("value: 10", "60Gi", "1 {} InsufficientCapacity []"),
        ("value: 11, preemptionPolicy: Never", "60Gi", "1 {} InsufficientCapacity []"),
    ] {
        let more =
            object("scheduling.k8s.io/v1", "PriorityClass", "vms", class) + &load("e1", "125Gi") + &load("w1", in_west);
        assert_eq!(verdict(&two_zones(&instance("priorityClassName: vms"), &more)), expected, "{class}");
    }
}

#[test]
fn a_drivers_limit_on_disks_is_a_warning_only_where_a_host_could_reach_it() {
    let limit = |count: u32| {
        let driver = format!("spec: {{drivers: [{{name: example.com, allocatable: {{count: {count}}}}}]}}");
        class(LATE) + &object("storage.k8s.io/v1", "CSINode", "e1", &driver)
    };
    assert_eq!(verdict(&two_zones(ROOT, &limit(14))), "1 {east:3} Placed [AttachLimitNotCounted]");
    assert_eq!(verdict(&two_zones(ROOT, &limit(15))), "0 {east:3} Placed []");
}
