//! What `status` puts first, and how it sums up a large fleet.

use insta::assert_snapshot;
use serde_json::json;

use crate::harness::*;

/// The words by which each of the faults of [`forty_tenants`] is told.
pub(crate) const FAULTS: [&str; 3] = ["(HostDown)", "(DisksWouldBeLost)", "(NeverFits)"];

/// A machine of the first pool of `cluster` that has run on `host`, and has this condition.
fn machine(cluster: &str, name: &str, host: &str, condition: &str) -> String {
    format!(
        r#"---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Machine
metadata: {{name: {name}, labels: {{cluster.x-k8s.io/deployment-name: {cluster}-web}}}}
spec: {{clusterName: {cluster}, infrastructureRef: {{kind: BerthMachine, name: {name}}}}}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: BerthMachine
metadata:
  name: {name}
  annotations: {{berth.cluster.x-k8s.io/zone: z0, berth.cluster.x-k8s.io/decision: '{{"vm":"{name}"}}'}}
spec: {{cpus: 2, memory: 8Gi, image: "example.invalid/node:v1", architecture: amd64, providerID: "kubevirt://{name}"}}
status: {{host: {host}, conditions: [{{{condition}, lastTransitionTime: "2026-03-01T02:15:00Z"}}]}}
"#
    )
}

fn blocked_drain() -> String {
    let condition =
        "type: Evacuating, status: 'True', reason: DisksWouldBeLost, message: to replace it would delete ledger-data";
    machine("t17", "ledger", "h3", condition)
}

fn tenants(count: u32) -> String {
    let hosts = (0..60).map(|number| host(&format!("h{number}"), &format!("z{}", number % 3), "128Gi"));
    let tenant = |number: u32| {
        let name = format!("t{number}");
        cluster(&name)
            + &pool(&name, &format!("{name}-web"), 8, "8Gi", "")
            + &pool(&name, &format!("{name}-db"), 3, "16Gi", "")
    };
    hosts.chain((0..count).map(tenant)).collect()
}

/// With a dead host under two machines, a blocked drain, and a pool that no host could hold.
pub(crate) fn forty_tenants() -> String {
    let down = "type: Ready, status: 'False', reason: HostDown, message: 'its VM is on host h0, which is down'";
    let dead = machine("t38", "one", "h0", down) + &machine("t39", "two", "h0", down);
    tenants(40) + &dead + &blocked_drain() + &pool("t25", "vast", 1, "900Gi", "")
}

#[test]
fn a_large_fleet_fits_sixty_lines_and_opens_with_its_faults() {
    let run = berth("status", forty_tenants());
    let first_screen = Vec::from_iter(run.stdout.lines().take(20)).join("\n");
    assert!(run.status == 1 && FAULTS.iter().all(|fault| first_screen.contains(fault)), "{run:#?}");
    assert!(run.stdout.lines().count() <= 60 && run.stdout.lines().all(|line| line.chars().count() <= 100));
    assert_snapshot!(run.stdout);
    assert!(berth("status", tenants(200)).stdout.lines().count() <= 60);
    assert!(berth("status -o svg", forty_tenants()).stdout.lines().count() < 100);
}

#[test]
fn the_detail_opens_by_cluster_by_host_or_whole() {
    let lines = |flags: &str| berth(&format!("status {flags}"), forty_tenants()).stdout;
    assert!(lines("--all-hosts").lines().count() > 140);
    let own = lines("--cluster t17");
    assert!(
        own.contains("t17-db") && own.contains("─ h3 ") && own.lines().count() < 40 && !own.contains("t38"),
        "{own}"
    );
    let host = lines("--host h0");
    assert!(host.contains("default/t38  t38-web  one") && !host.contains("─ h3 "), "{host}");
    assert!(berth("status --host h99", forty_tenants()).stderr.contains("there is no host h99"));
}

#[test]
fn only_what_needs_a_person_makes_it_exit_one() {
    let under_way = blocked_drain().replace("DisksWouldBeLost", "Migrating");
    assert_eq!(berth("status", tenants(18) + &under_way).status, 0);
    let run = berth("status -o json", tenants(18) + &blocked_drain());
    let case = json!({"object": "default/t17/ledger", "since": "2026-03-01T02:15:00Z", "message": "to replace it would delete ledger-data"});
    let problem = &run.json()["problems"][0];
    assert_eq!((run.status, &problem["topic"], &problem["cases"]), (1, &json!("Drain"), &json!([case])));
}

#[test]
fn a_bar_shows_the_scarcest_resource() {
    let gpus = instance("domain: {devices: {gpus: [{name: gpu, deviceName: example.com/gpu}]}}");
    let with_gpus = host("h1", "east", "512Gi").replace("  allocatable:\n", "  allocatable:\n    example.com/gpu: 2\n");
    let run = berth("status", with_gpus + &cluster("oak") + &pool("oak", "trainer", 2, "8Gi", &gpus));
    assert!(run.stdout.contains("100% of 2 gpu"), "{run:#?}");
}

#[test]
fn a_machine_on_a_host_that_is_down_does_not_count_as_running() {
    let ready = "type: Ready, status: 'True', reason: Ready, message: ''";
    for (status, expected) in [("True", 1), ("Unknown", 0)] {
        let conditions = format!("status:\n  conditions: [{{type: Ready, status: '{status}'}}]\n");
        let fleet = host("h1", "z0", "64Gi").replace("status:\n", &conditions)
            + &cluster("oak")
            + &pool("oak", "oak-web", 1, "8Gi", "")
            + &machine("oak", "one", "h1", ready);
        let report = berth("status -o json", fleet).json();
        assert_eq!(report["pools"][0]["running"], expected, "{status}");
        assert_eq!(report["zones"][0]["hosts"][0]["machines"], json!([{"pool": 0, "running": expected == 1}]));
    }
}
