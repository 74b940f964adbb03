//! `what-if` and `rebalance`, from files.

use insta::assert_snapshot;
use serde_json::json;

use crate::harness::*;

/// Three machines at one a host, on hosts of these sizes. Two machines need 17Gi.
fn one_a_host(sizes: [&str; 3]) -> String {
    let hosts: String = sizes.iter().zip(1..).map(|(size, number)| host(&format!("h{number}"), "east", size)).collect();
    hosts + &cluster("oak") + &pool("oak", "web", 3, "8Gi", "placement: {maxPerHost: 1}")
}

#[test]
fn a_rollout_is_shown_step_by_step() {
    let run = berth("what-if rollout web", one_a_host(["17Gi"; 3]));
    assert_eq!(run.status, 0, "{run:#?}");
    assert_snapshot!(run.stdout);
}

#[test]
fn the_step_that_blocks_is_named() {
    let run = berth("what-if rollout web -o json", one_a_host(["9Gi"; 3]));
    let report = run.json();
    assert_eq!((run.status, &report["finishes"], &report["blocked"]["step"]), (1, &json!(false), &json!(1)));
    assert_eq!(report["blocked"]["reason"], "InsufficientCapacity");
    assert!(report["warnings"][0].as_str().unwrap().contains("maxSurge: 0"));
}

#[test]
fn a_drain_and_a_loss_need_room_for_the_replacements() {
    let spare = host("h4", "east", "9Gi");
    for (event, first_action) in [("drain h1", "Replace"), ("lose kubernetes.io/hostname=h1", "Lose")] {
        let run = berth(&format!("what-if {event} -o json"), one_a_host(["17Gi"; 3]) + &spare);
        let report = run.json();
        assert_eq!((run.status, &report["steps"][0]["action"]), (0, &json!(first_action)), "{run:#?}");
        assert_eq!(report["pools"][0]["hosts"], json!({"h2": 1, "h3": 1, "h4": 1}));
        assert_eq!(
            berth(&format!("what-if {event} -o json"), one_a_host(["17Gi"; 3])).json()["blocked"]["reason"],
            "HostLimitReached"
        );
    }
}

#[test]
fn a_wrong_subject_is_bad_usage_with_a_way_forward() {
    for (arguments, words) in [
        ("what-if drain h11", "did you mean h1"),
        ("what-if lose east", "KEY=VALUE"),
        ("what-if lose topology.kubernetes.io/zone=eats", "did you mean east"),
        ("what-if rollout web db", "one pool"),
        ("rebalance --apply", "cannot be used with"),
    ] {
        let run = berth(arguments, one_a_host(["17Gi"; 3]));
        assert!(run.status == 2 && run.stderr.contains(words), "{arguments}: {run:#?}");
    }
}

#[test]
fn with_nothing_running_there_is_nothing_to_rebalance() {
    assert_eq!(berth("rebalance -o json", one_a_host(["17Gi"; 3])).json(), json!({"moves": []}));
}
