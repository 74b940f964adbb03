//! What each command prints.

use insta::assert_snapshot;
use serde_json::json;

use crate::harness::*;

/// One machine of `web` runs on h1 and another is planned, `big` fits nowhere, and h2 is down.
fn troubled_fleet() -> String {
    let running = r#"---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Machine
metadata: {name: web-x, labels: {cluster.x-k8s.io/deployment-name: web}}
spec: {clusterName: oak, infrastructureRef: {kind: BerthMachine, name: web-x}}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: BerthMachine
metadata:
  name: web-x
  annotations: {berth.cluster.x-k8s.io/zone: east, berth.cluster.x-k8s.io/decision: '{"vm":"web-x"}'}
spec: {cpus: 2, memory: 8Gi, image: "example.invalid/node:v1", architecture: amd64, providerID: "kubevirt://web-x"}
status: {host: h1}
"#;
    let down = host("h2", "west", "128Gi") + "  conditions: [{type: Ready, status: Unknown}]\n";
    small_fleet() + running + &down + &pool("oak", "big", 1, "64Gi", "")
}

#[test]
fn each_command_prints_what_it_did_before() {
    let one_machine = small_fleet().replace("replicas: 2", "replicas: 1");
    for (name, arguments, input, status) in [
        ("plan", "plan", EXAMPLE, 0),
        ("plan_troubled", "plan", &troubled_fleet(), 1),
        ("explain", "explain db", EXAMPLE, 0),
        ("explain_troubled", "explain big", &troubled_fleet(), 1),
        ("render", "render", &one_machine, 0),
        ("status", "status", EXAMPLE, 0),
        ("status_troubled", "status", &troubled_fleet(), 1),
        ("status_svg", "status -o svg", &troubled_fleet(), 1),
    ] {
        let run = berth(arguments, input);
        assert_eq!((run.status, run.stderr.as_str()), (status, ""), "{name}");
        assert!(name == "status_svg" || run.stdout.lines().all(|line| line.chars().count() <= 100), "{name}");
        assert_snapshot!(name, run.stdout);
    }
}

#[test]
fn json_has_the_documented_shapes() {
    let pool = json!({
        "namespace": "default", "cluster": "oak", "kind": "MachineDeployment", "name": "web", "replicas": 2, "placed": 2,
        "zones": {"east": 2}, "hosts": {"h1": 2}, "reason": "Placed", "message": "",
    });
    assert_eq!(berth("plan -o json", small_fleet()).json(), json!({"pools": [pool], "warnings": []}));
    let verdicts = json!({"pool": "web", "hosts": [{"name": "h1", "eligible": true, "reasons": []}]});
    assert_eq!(berth("explain web -o json", small_fleet()).json(), verdicts);
    let machines = json!([{"pool": 1, "running": true}, {"pool": 1, "running": false}]);
    assert_eq!(berth("status -o json", troubled_fleet()).json()["zones"][0]["hosts"][0]["machines"], machines);
}

#[test]
fn render_prints_what_has_a_place_and_no_secret_data() {
    let secret = "---\n{apiVersion: v1, kind: Secret, metadata: {name: web}, stringData: {value: hunter2}}\n";
    let run = berth("render -o json", small_fleet().replace("replicas: 2", "replicas: 4") + secret);
    assert_eq!((run.status, run.json()["items"].as_array().unwrap().len()), (1, 6));
    assert!(run.stderr.contains("no place for 1 of 4") && !run.stdout.contains("hunter2"), "{run:#?}");
}

#[test]
fn names_cannot_drive_the_terminal_or_break_out_of_the_svg() {
    let fleet = small_fleet().replace("  name: h1", r#"  name: "<b>&\e[2J\x9b""#);
    for arguments in
        ["plan", "plan -o json", "plan -o yaml", "explain web", "status", "status -o svg", "status -o html"]
    {
        let stdout = berth(arguments, &fleet).stdout;
        assert!(stdout.contains("[2J") && !stdout.contains(['\x1b', '\u{9b}']), "{arguments}: {stdout:?}");
    }
    assert!(berth("status -o svg", &fleet).stdout.contains("&lt;b&gt;&amp;"));
}

#[test]
fn a_closed_pipe_is_no_error() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let run = run(command("render -f -").stdout(writer), EXAMPLE.as_bytes());
    assert_eq!((run.status, run.stderr.as_str()), (0, ""));
}

#[test]
fn completions_know_the_flags() {
    assert!(run(&mut command("completions bash"), b"").stdout.contains("--all-hosts"));
}

#[test]
fn what_is_not_checked_is_said() {
    let topology = cluster("oak").replace("spec: {infra", "spec: {topology: {version: v1.34.3}, infra");
    for (input, warning) in
        [(cluster("oak") + &pool("oak", "web", 2, "8Gi", ""), "capacity not checked"), (topology, "not expanded")]
    {
        let run = berth("plan", input);
        assert!(run.status == 0 && run.stderr.contains(warning), "{run:#?}");
    }
}

#[test]
fn a_cluster_that_is_not_shown_still_holds_its_room() {
    let neighbour =
        (cluster("elm") + &pool("elm", "web", 2, "12Gi", "")).replace("metadata: {", "metadata: {namespace: blue, ");
    let fleet = small_fleet().replace("metadata: {", "metadata: {namespace: red, ") + &neighbour;
    let all = berth("plan -o json", &fleet).json();
    assert_eq!(all["pools"][0]["placed"].as_u64().unwrap() + all["pools"][1]["placed"].as_u64().unwrap(), 3);
    assert_eq!(berth("plan -o json -n blue", &fleet).json()["pools"], json!([all["pools"][0]]));
    assert_eq!(berth("plan -o json --cluster oak", &fleet).json()["pools"], json!([all["pools"][1]]));
    let ambiguous = berth("explain web", &fleet);
    assert!(ambiguous.status == 2 && ambiguous.stderr.contains("-n blue --cluster elm"), "{ambiguous:#?}");
}
