//! Reports and files from elsewhere on which an earlier release went wrong, each with its right answer.

use crate::harness::*;

fn on_findings(arguments: &str, input: &str) -> Run {
    let directory = std::env::var("REFERENCE_DIR").unwrap() + "/findings/0.2.0";
    run(command(arguments).current_dir(directory), input.as_bytes())
}

#[test]
#[ignore = "needs the reference data; see docs/testing.md"]
fn reference_each_plan_gives_its_right_answer() {
    for (file, status, words) in [
        ("ephemeral-claim", 0, "3/3 west"),
        ("hugepages-overcommit", 1, "0/2 - - InvalidSpec"),
        ("instancetype-conflict", 1, "0/2 - - InvalidSpec"),
        ("instancetype-selector", 0, "2/2"),
        ("windows-tsc", 0, "3/3 west"),
        (
            "missing-references",
            1,
            "t/typo was not found [ReferenceNotFound] warning: MachineDeployment t/w: DataSource images/typo",
        ),
        ("passthrough-network", 1, "NetworkAttachmentDefinition nets/core was not found"),
        ("empty-pool-typo", 1, "nvidia.com/A100"),
        ("quota", 1, "2/3 east e1×2 QuotaExceeded"),
        ("quota-capacity", 1, "0/6"),
        ("limit-range", 1, "0/3 - - RefusedByLimitRange"),
        ("storage-capacity", 0, "3/3 west"),
        ("immediate-binding", 1, "[DiskZoneNotChosen]"),
        ("read-only-many", 0, "3/3 west"),
        ("preemption", 0, "2/2"),
        ("gpu-no-toleration", 1, "each of g1 and g2 has the taint"),
        ("pool-on-pod-network", 1, "is the pod network, whose plugin routes no address from a pool"),
        ("talos-zones", 0, "3/3 a b c h1 h2 h3"),
        ("spread-with-room", 1, "Placed 180 of 188"),
    ] {
        says(&on_findings(&format!("plan -A --strict --allow Preemption -f {file}.yaml"), ""), status, words);
    }
}

#[test]
#[ignore = "needs the reference data; see docs/testing.md"]
fn reference_each_other_command_gives_its_right_answer() {
    let lose_site = "what-if lose berth.cluster.x-k8s.io/site=dc2 -f lose-site.yaml --site dc1=lose-site-dc1.yaml --site dc2=lose-site-dc2.yaml";
    for (arguments, status, words) in [
        ("capacity -f quota-capacity.yaml", 1, "6 0 RefusedByLimitRange"),
        ("what-if rollout elm-control-plane -f class-max-surge.yaml", 0, "It finishes"),
        ("what-if lose topology.kubernetes.io/zone=east -f class-health-check.yaml", 1, "RemediationLimited"),
        (
            "capacity --survive kubernetes.io/hostname --like h1 -f survive-hides-gpu.yaml",
            1,
            "Add 1 host like h1: 1 in a. Such hosts cannot mend this: Without kubernetes.io/hostname=z-gpu",
        ),
        (lose_site, 1, "Lose b/b"),
    ] {
        says(&on_findings(arguments, ""), status, words);
    }
    for (file, words) in [("import-anti-affinity", "3/3 west w1 w2 w3"), ("import-disk-namespace", "1/1")] {
        says(&on_findings("plan -A -f -", &on_findings(&format!("import -f {file}.yaml"), "").stdout), 0, words);
    }
}

#[test]
#[ignore = "needs the reference data; see docs/testing.md"]
fn reference_each_vm_is_rendered_right() {
    let instances = |file: &str| {
        let rendered = vms(&on_findings(&format!("render -o json -f {file}.yaml"), ""));
        Vec::from_iter(rendered.into_iter().map(|mut vm| vm["spec"]["template"]["spec"].take()))
    };
    let worker = |file: &str| instances(file).pop().unwrap();
    assert_eq!(worker("network-resource")["domain"]["resources"]["requests"]["bridge.network.kubevirt.io/br7"], "1");
    let interfaces = worker("pod-network-mac")["domain"]["devices"]["interfaces"].take();
    assert_eq!([0, 1].map(|at| interfaces[at]["macAddress"].is_string()), [false, true]);
    assert_eq!(
        Vec::from_iter(instances("probe-on-binding").iter().map(|one| one["readinessProbe"].is_null())),
        [true; 4]
    );
}

fn says(run: &Run, status: i32, words: &str) {
    let text = Vec::from_iter(run.stderr.split_whitespace().chain(run.stdout.split_whitespace())).join(" ");
    assert!(run.status == status && text.contains(words), "expected {words} in {run:#?}");
}
