//! `capacity --grow`.

use serde_json::json;

use crate::harness::*;

/// Three machines of 8Gi fit a host, and each zone's one host has two.
fn fleet() -> String {
    let pinned = |name: &str, zone: &str| {
        pool("oak", name, 2, "8Gi", &format!("placement: {{nodeSelector: {{topology.kubernetes.io/zone: {zone}}}}}"))
    };
    host("e1", "east", "26Gi")
        + &host("w1", "west", "26Gi")
        + &host("big", "north", "99Gi")
        + &cluster("oak")
        + &pinned("web", "east")
        + &pinned("db", "west")
}

#[test]
fn it_finds_the_fewest_hosts_by_zone_and_kind() {
    for (arguments, status, add) in [
        ("--grow 30%", 0, json!({})),
        ("--grow 100% --like e1", 1, json!({"east": {"e1": 1}, "west": {"e1": 1}})),
        ("web --grow 300% --like e1", 1, json!({"east": {"e1": 2}})),
        ("web --grow 300% --like e1 --like big", 1, json!({"east": {"big": 1}})),
        ("web --grow 50% --like e1 --survive kubernetes.io/hostname", 1, json!({"east": {"e1": 1}, "west": {"e1": 1}})),
    ] {
        let run = berth(&format!("capacity {arguments} -o json"), fleet());
        let report = run.json();
        assert_eq!(
            (run.status, &report["fits"], &report["addByKind"]),
            (status, &json!(status == 0), &add),
            "{arguments}"
        );
    }
    let run = berth("capacity --grow 100% --like e1", fleet());
    assert!(
        run.stdout.contains("4 machines") && run.stdout.contains("Add 2 hosts like e1: 1 in east, 1 in west."),
        "{run:#?}"
    );
}

#[test]
fn a_quota_is_named_apart_from_hosts() {
    let quota = object("v1", "ResourceQuota", "all", "spec: {hard: {count/virtualmachines.kubevirt.io: 5}}");
    for (growth, add, needed) in [("50%", json!({}), "needs 6"), ("100%", json!({"east": 1, "west": 1}), "needs 8")] {
        let run = berth(&format!("capacity --grow {growth} --like e1 -o json"), fleet() + &quota);
        let report = run.json();
        assert_eq!(
            (run.status, &report["add"], &report["supplies"][0]["reason"]),
            (1, &add, &json!("QuotaExceeded")),
            "{report:#}"
        );
        assert!(report["supplies"][0]["message"].as_str().unwrap().contains(needed), "{report:#}");
    }
}

#[test]
fn a_growth_that_cannot_be_read_is_refused() {
    for growth in ["lots", "1.5%", "1001%"] {
        let run = berth(&format!("capacity --grow {growth}"), fleet());
        assert!(run.status == 2 && run.stderr.contains("such as 30%"), "{run:#?}");
    }
}
