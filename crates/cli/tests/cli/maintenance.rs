//! `maintain`, from files.

use insta::assert_snapshot;
use serde_json::json;

use crate::harness::*;

/// Four hosts in two racks, with a pool that migrates and `more`.
pub(crate) fn racks(more: &str) -> String {
    let racked = |number: u32| {
        host(&format!("h{number}"), "east", "32Gi")
            .replace("  labels:\n", &format!("  labels:\n    rack: r{}\n", number % 2))
    };
    let persistent = object(
        "infrastructure.cluster.x-k8s.io/v1alpha1",
        "BerthCluster",
        "oak",
        "spec: {network: {persistentAddresses: true}}",
    );
    let documents = cluster("oak");
    let others = documents.split_inclusive("---\n").filter(|document| !document.contains("\nkind: BerthCluster"));
    (1..=4).map(racked).collect::<String>()
        + &String::from_iter(others)
        + &persistent
        + &pool("oak", "web", 4, "4Gi", "")
        + more
}

pub(crate) fn tied(name: &str, host: &str, disk: &str) -> String {
    pool(
        "oak",
        name,
        1,
        "4Gi",
        &format!("{disk}\n      placement: {{nodeSelector: {{kubernetes.io/hostname: {host}}}}}"),
    )
}

#[test]
fn the_waves_name_each_machine_that_goes_down_and_each_host_that_is_blocked() {
    let input = racks(&(tied("db", "h1", "rootDisk: {size: 9Gi}") + &tied("cache", "h2", "")));
    let run = berth("maintain --max-unavailable 50%", &input);
    assert_eq!(run.status, 1, "{run:#?}");
    assert_snapshot!(run.stdout);

    let report = berth("maintain h1 h2 -o json", &input).json();
    assert_eq!((&report["finishes"], &report["waves"][0]["hosts"]), (&json!(false), &json!(["h1"])));
    assert_eq!(report["waves"][0]["steps"].as_array().unwrap().last().unwrap()["action"], "Stop");
    assert_eq!(
        (&report["blocked"][0]["host"], &report["blocked"][0]["reason"]),
        (&json!("h2"), &json!("NoEligibleHost"))
    );
}

#[test]
fn a_rack_may_pass_the_default_limit_with_a_warning_and_never_one_that_is_given() {
    let run = berth("maintain --by rack -o json", racks(""));
    assert_eq!((run.status, run.json()["waves"].as_array().unwrap().len()), (0, 2));
    assert!(run.stderr.contains("[LargeGroup]"), "{run:#?}");
    assert!(!berth("maintain --by rack --max-unavailable 2", racks("")).stderr.contains("LargeGroup"));
}

#[test]
fn bad_arguments_are_refused_with_the_next_move() {
    for (arguments, words) in [
        ("--by rack --max-unavailable 1", "allows 1; raise it"),
        ("--by rak", "did you mean rack"),
        ("h9", "there is no host h9"),
        ("--max-unavailable 0", "from 1"),
        ("--max-unavailable 101%", "to 100%"),
        ("--apply", "cannot be used with"),
    ] {
        let run = berth(&format!("maintain {arguments}"), racks(""));
        assert!(run.status == 2 && run.stderr.contains(words), "{arguments}: {run:#?}");
    }
    assert!(berth("maintain", cluster("oak")).stderr.contains("found no host that runs VMs"));
}

#[test]
fn a_machine_that_does_not_exist_yet_is_tied_to_the_local_volume_that_it_would_get() {
    let class = "provisioner: kubernetes.io/no-provisioner, volumeBindingMode: WaitForFirstConsumer";
    let reach = "{required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [h3]}]}]}}";
    let volume = format!(
        "spec: {{storageClassName: local, capacity: {{storage: 20Gi}}, accessModes: [ReadWriteOnce], nodeAffinity: {reach}}}"
    );
    let disks = "rootDisk: {size: 9Gi, storageClassName: local, accessModes: [ReadWriteOnce]}";
    let storage =
        object("storage.k8s.io/v1", "StorageClass", "local", class) + &object("v1", "PersistentVolume", "pv", &volume);
    let input = racks(&(storage + &pool("oak", "db", 1, "4Gi", disks)));
    for (command, steps) in [("maintain h3", "/waves/0/steps"), ("what-if drain h3", "/steps")] {
        let report = berth(&format!("{command} -o json"), &input).json();
        let last = report.pointer(steps).unwrap().as_array().unwrap().last().unwrap();
        assert_eq!((&last["action"], &last["pool"]), (&json!("Stop"), &json!("db")), "{report:#}");
    }
}
