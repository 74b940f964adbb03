//! One cluster on several sites, each given in a file of its own.

use serde_json::{Value, json};

use crate::harness::{Run, berth, cluster, host, pool};

/// The zones `east` and `west`, on the sites dc1 and dc2.
fn oak() -> String {
    let zones = "{name: east, infrastructure: {kubeconfigSecretName: dc1}}, \
        {name: west, controlPlane: false, infrastructure: {kubeconfigSecretName: dc2}}";
    cluster("oak").replace("spec: {}", &format!("spec: {{zones: [{zones}]}}"))
}

fn on_sites(arguments: &str, input: &str, sites: [String; 2]) -> Run {
    let dir = tempfile::tempdir().unwrap();
    let mut arguments = arguments.to_owned();
    for (name, objects) in ["dc1", "dc2"].into_iter().zip(sites) {
        std::fs::write(dir.path().join(name), objects).unwrap();
        arguments += &format!(" --site {name}={}", dir.path().join(name).display());
    }
    berth(&arguments, input)
}

/// Only the second has room for two machines of 12Gi.
fn namesakes() -> [String; 2] {
    [host("h1", "east", "16Gi"), host("h1", "west", "40Gi")]
}

fn placed(run: &Run) -> Value {
    run.json()["pools"].as_array().unwrap().iter().map(|pool| json!([pool["zones"], pool["hosts"]])).collect()
}

#[test]
fn hosts_of_one_name_have_their_own_room() {
    let input = oak() + &pool("oak", "db", 1, "12Gi", "") + &pool("oak", "web", 2, "12Gi", "");
    let run = on_sites("plan -o json", &input, namesakes());
    assert_eq!(placed(&run), json!([[{"east": 1}, {"dc1/h1": 1}], [{"west": 2}, {"dc2/h1": 2}]]));
    let more = on_sites("capacity -o json", &input, namesakes()).json();
    assert_eq!([&more["pools"][0]["more"], &more["pools"][1]["more"]], [0, 1]);
    let zones = on_sites("status -o json", &input, namesakes()).json()["zones"].take();
    assert_eq!([&zones[0]["siteName"], &zones[1]["siteName"]], ["dc1", "dc2"]);
}

#[test]
fn a_label_counts_only_on_its_zones_site() {
    let sites = [host("h1", "east", "16Gi"), host("h2", "west", "16Gi") + &host("h3", "east", "64Gi")];
    let run = on_sites("plan -o json", &(oak() + &pool("oak", "web", 1, "32Gi", "")), sites);
    assert_eq!((run.status, placed(&run)), (1, json!([[{}, {}]])));
}

#[test]
fn a_site_with_no_zone_labels_is_one_zone_and_its_vms_ask_for_no_label() {
    let sites = || [host("h1", "east", "8Gi"), host("h2", "x", "40Gi").replace("topology.kubernetes.io/zone", "rack")];
    let input = oak() + &pool("oak", "web", 1, "12Gi", "");
    assert_eq!(placed(&on_sites("plan -o json", &input, sites())), json!([[{"west": 1}, {"h2": 1}]]));
    let vm = on_sites("render -o json", &input, sites()).stdout;
    assert!(vm.contains("VirtualMachine") && !vm.contains(r#""key": "topology.kubernetes.io/zone""#), "{vm}");
}

#[test]
fn a_claim_is_looked_for_on_each_site() {
    let claim = "---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data}
spec: {accessModes: [ReadWriteOnce], volumeName: data}
status: {phase: Bound}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: data}
spec: {accessModes: [ReadWriteOnce]}
";
    let input = oak() + &pool("oak", "db", 1, "4Gi", "disks: [{name: data, claimName: data}]");
    for (at, zone) in ["east", "west"].into_iter().enumerate() {
        let mut sites = namesakes();
        sites[at] += claim;
        assert_eq!(placed(&on_sites("plan -o json", &input, sites))[0][0], json!({zone: 1}));
    }
}

#[test]
fn nothing_migrates_to_another_site() {
    let spread = pool("oak", "web", 1, "4Gi", "placement: {zonePolicy: Spread}");
    let input = oak().replace("{zones:", "{network: {persistentAddresses: true}, zones:") + &spread;
    let actions = |sites: [String; 2]| {
        let run = on_sites("what-if drain topology.kubernetes.io/zone=east -o json", &input, sites);
        Value::from_iter(run.json()["steps"].as_array().unwrap().iter().map(|step| step["action"].clone()))
    };
    assert_eq!(actions([host("h1", "east", "64Gi"), host("h1", "west", "16Gi")]), json!(["Replace", "Start"]));
}

#[test]
fn a_lost_site_sends_its_pool_to_another() {
    let input = oak() + &pool("oak", "web", 1, "4Gi", "");
    for (site, zone) in [("dc1", "west"), ("dc2", "east")] {
        let run = on_sites(&format!("what-if lose berth.cluster.x-k8s.io/site={site} -o json"), &input, namesakes());
        assert_eq!((run.status, &placed(&run)[0][0]), (0, &json!({zone: 1})));
    }
}

#[test]
fn an_ambiguous_host_and_an_unknown_site_are_refused() {
    let input = oak() + &pool("oak", "web", 1, "4Gi", "");
    for (arguments, words) in [
        ("what-if drain h1", "several sites have a host h1; write dc1/h1 or dc2/h1"),
        ("plan --site dc3=none", "no BerthCluster has a site with the kubeconfig Secret dc3"),
        ("plan --site dc1", "write it as SECRET=FILE"),
    ] {
        let run = on_sites(arguments, &input, namesakes());
        assert!(run.status == 2 && run.stderr.contains(words), "{run:#?}");
    }
}

#[test]
fn a_site_whose_hosts_cannot_be_read_turns_off_no_check_on_another() {
    let in_zone = |name: &str, zone: &str| {
        let spec = format!("      failureDomain: {zone}\n      infrastructureRef");
        pool("oak", name, 2, "12Gi", "").replace("      infrastructureRef", &spec)
    };
    let input = oak() + &in_zone("db", "east") + &in_zone("web", "west");
    let unseen = "{apiVersion: v1, kind: Namespace, metadata: {name: default}}".to_owned();
    let run = on_sites("plan -o json", &input, [host("h1", "east", "16Gi"), unseen]);
    assert_eq!(placed(&run), json!([[{"east": 1}, {"h1": 1}], [{"west": 2}, {}]]));
    assert_eq!((run.status, &run.json()["pools"][0]["reason"]), (1, &json!("InsufficientCapacity")));
}

#[test]
fn each_site_counts_a_machine_by_its_own_settings() {
    let kubevirt = "---
apiVersion: kubevirt.io/v1
kind: KubeVirt
metadata: {name: kubevirt, namespace: kubevirt}
spec: {configuration: {developerConfiguration: {cpuAllocationRatio: 1}}}
";
    let four_cores = |zone| host("h1", zone, "64Gi").replace("cpu: 64", "cpu: 4500m");
    let input = oak() + &pool("oak", "web", 8, "4Gi", "placement: {zonePolicy: Spread}");
    let run = on_sites("plan -o json", &input, [four_cores("east") + kubevirt, four_cores("west")]);
    assert_eq!(placed(&run)[0][0], json!({"east": 2, "west": 6}));
}
