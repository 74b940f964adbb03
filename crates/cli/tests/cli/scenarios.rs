//! Situations that operators meet, from files.

use serde_json::{Value, json};

use crate::harness::*;

fn three_zones() -> String {
    host("h1", "east", "64Gi") + &host("h2", "north", "48Gi") + &host("h3", "west", "40Gi") + &cluster("oak")
}

/// The first pool's plan, after checking the exit status.
#[track_caller]
fn planned(fleet: &str, status: i32) -> Value {
    let run = berth("plan -o json", fleet);
    assert_eq!(run.status, status, "{run:#?}");
    run.json()["pools"][0].clone()
}

/// A claim, bound to a volume that any one of the terms reaches.
fn bound_claim(name: &str, terms: &[(&str, &str)]) -> String {
    let term =
        |(key, value): &(&str, &str)| json!({"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]});
    let claim = json!({
        "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name},
        "spec": {"volumeName": format!("pv-{name}")},
    });
    let volume = json!({
        "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": format!("pv-{name}")},
        "spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": terms.iter().map(term).collect::<Vec<_>>()}}},
    });
    format!("---\n{claim}\n---\n{volume}\n")
}

#[test]
fn a_machine_past_the_host_limit_waits_until_a_host_is_added() {
    let hosts: String = ["h1", "h2", "h3"].map(|name| host(name, "east", "64Gi")).concat();
    let fleet = hosts + &cluster("oak") + &pool("oak", "db", 7, "8Gi", "placement: {maxPerHost: 2}");
    let db = planned(&fleet, 1);
    assert_eq!((&db["hosts"], &db["reason"]), (&json!({"h1": 2, "h2": 2, "h3": 2}), &json!("HostLimitReached")));
    assert_eq!(planned(&(fleet + &host("h4", "east", "64Gi")), 0)["placed"], 7);
}

#[test]
fn a_pool_goes_to_the_zone_that_holds_it_whole_not_to_the_emptiest_host() {
    let west: String = (1..=6).map(|n| host(&format!("w{n}"), "west", "18Gi")).collect();
    let fleet = host("e1", "east", "40Gi") + &west + &cluster("oak") + &pool("oak", "web", 5, "16Gi", "");
    assert_eq!(planned(&fleet, 0)["zones"], json!({"west": 5}));
}

#[test]
fn two_clusters_that_cannot_share_a_zone_both_run() {
    let clusters = ["elm", "oak"].map(|name| cluster(name) + &pool(name, name, 3, "16Gi", "")).concat();
    let run = berth("plan -o json", host("h1", "east", "64Gi") + &host("h2", "west", "64Gi") + &clusters);
    assert_eq!(run.status, 0, "{run:#?}");
    assert_ne!(run.json()["pools"][0]["zones"], run.json()["pools"][1]["zones"]);
}

#[test]
fn a_machine_too_big_for_any_host_gets_both_numbers() {
    let big = planned(&(host("h1", "east", "40Gi") + &cluster("oak") + &pool("oak", "big", 1, "64Gi", "")), 1);
    assert_eq!(big["message"], "needs 64.3Gi of memory; the only eligible host, h1, has 40Gi in all");
}

#[test]
fn an_architecture_that_no_host_has_is_the_reason() {
    let arm = planned(&(three_zones() + &pool("oak", "arm", 1, "8Gi", "architecture: arm64")), 1);
    assert_eq!(arm["reason"], "NoHostOfArchitecture");
}

#[test]
fn claims_on_two_hosts_make_no_vm_and_are_both_named() {
    let claims =
        bound_claim("a", &[("kubernetes.io/hostname", "h1")]) + &bound_claim("b", &[("kubernetes.io/hostname", "h2")]);
    let fleet = three_zones()
        + &claims
        + &pool("oak", "db", 1, "8Gi", "disks: [{name: a, claimName: a}, {name: b, claimName: b}]");
    let message = planned(&fleet, 1)["message"].to_string();
    assert!(message.contains("pv-a") && message.contains("pv-b"), "{message}");
    assert_eq!(berth("render -o json", fleet).json()["items"], json!([]));
}

#[test]
fn an_unbound_claim_keeps_its_pool_to_the_zones_of_its_class() {
    let storage = "---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: zonal}
provisioner: csi.example.com
volumeBindingMode: WaitForFirstConsumer
allowedTopologies: [{matchLabelExpressions: [{key: topology.kubernetes.io/zone, values: [north, west]}]}]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data}
spec: {storageClassName: zonal}
";
    let db =
        planned(&(three_zones() + storage + &pool("oak", "db", 1, "8Gi", "disks: [{name: data, claimName: data}]")), 0);
    assert!([json!({"north": 1}), json!({"west": 1})].contains(&db["zones"]), "{db}");
}

#[test]
fn seven_volumes_of_four_terms_make_a_small_selector() {
    let terms = ["h2", "h3", "h4", "h5"].map(|name| ("kubernetes.io/hostname", name));
    let claims: String = (1..=7).map(|n| bound_claim(&format!("d{n}"), &terms)).collect();
    let disks: String = (1..=7).map(|n| format!("{{name: d{n}, claimName: d{n}, hotplug: true}}, ")).collect();
    let run =
        berth("render -o json", three_zones() + &claims + &pool("oak", "db", 1, "8Gi", &format!("disks: [{disks}]")));
    let affinity = &run.json()["items"][0]["spec"]["template"]["spec"]["affinity"]["nodeAffinity"];
    let fence = &affinity["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"];
    assert!(fence.as_array().unwrap().len() <= 4 && fence.to_string().contains("h2"), "{fence}");
}
