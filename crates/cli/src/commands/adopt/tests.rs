use berth_api::{PoolKind, keys};
use berth_model::ObjectKey;
use serde_json::{Value, json};

use super::{
    convert::convert,
    objections::{blockers, warnings},
    observed::{CAPK_TEMPLATE, Launcher, Observed, Pool, spreads},
    steps::{State, Write, steps},
};

fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"kind": kind, "metadata": {"name": name, "namespace": "red", "uid": "u"}, "spec": spec})
}

/// A pool `web` whose VMs run in these zones.
fn running_in(zones: &[&str]) -> Observed {
    let instance = json!({"domain": {"cpu": {"cores": 2}, "memory": {"guest": "4Gi"}}, "volumes": [{"name": "os", "containerDisk": {"image": "node"}}]});
    let machine = json!({"virtualMachineTemplate": {"spec": {"template": {"spec": instance}}}});
    let endpoint = json!({"host": "127.0.7.1", "port": 6443});
    let mut cluster = object("Cluster", "oak", json!({"controlPlaneEndpoint": endpoint}));
    cluster["spec"]["infrastructureRef"] = json!({"kind": "KubevirtCluster", "name": "oak"});
    cluster["status"]["initialization"]["controlPlaneInitialized"] = true.into();
    let template = json!({"spec": {"infrastructureRef": {"kind": CAPK_TEMPLATE, "name": "small"}}});
    let mut pool = Pool {
        kind: PoolKind::MachineDeployment,
        object: object("MachineDeployment", "web", json!({"template": template})),
        machines: Vec::new(),
    };
    let mut seen = Observed {
        key: ObjectKey::new("red", "oak"),
        cluster,
        kubevirt_cluster: object("KubevirtCluster", "oak", json!({"controlPlaneEndpoint": endpoint})),
        kubevirt_templates: [("small".into(), object(CAPK_TEMPLATE, "small", json!({"template": {"spec": machine}})))]
            .into(),
        usual_namespace: "red".into(),
        service: object("Service", "oak-lb", json!({"type": "ClusterIP", "clusterIP": "127.0.7.1"})),
        ..Observed::default()
    };
    for (number, zone) in zones.iter().enumerate() {
        let name = format!("web-{number}");
        let machine = object("Machine", &name, json!({"infrastructureRef": {"kind": "KubevirtMachine"}}));
        pool.machines.push(serde_json::from_value(machine).unwrap());
        seen.launchers
            .insert(name, Launcher { pod: ObjectKey::default(), host: "h".into(), zone: Some((*zone).into()) });
    }
    seen.pools.push(pool);
    seen
}

#[test]
fn a_pool_keeps_the_zones_that_it_runs_in() {
    let record = json!([{"kind": "MachineDeployment", "name": "web", "zone": "west", "inUse": true}]);
    for (zones, records, policy) in
        [(["west", "west"], record, Value::Null), (["east", "west"], json!([]), json!("Spread"))]
    {
        let converted = convert(&running_in(&zones)).unwrap();
        assert_eq!(converted.group["spec"]["pools"], records);
        assert_eq!(converted.templates["small"]["spec"]["template"]["spec"]["placement"]["zonePolicy"], policy);
        assert!(converted.warnings.iter().all(|warning| !warning.contains("one zone")));
    }
}

#[test]
fn a_failure_domain_that_capk_ignored_is_a_warning_and_no_record() {
    let mut seen = running_in(&["west"]);
    seen.pools[0].object["spec"]["template"]["spec"]["failureDomain"] = "east".into();
    assert_eq!(warnings(&seen), ["MachineDeployment web moves to its failureDomain east, which CAPK ignored"]);
    assert_eq!(convert(&seen).unwrap().group["spec"]["pools"], json!([]));
}

#[test]
fn only_an_endpoint_that_is_the_services_is_held_to_it() {
    let mut seen = running_in(&["west"]);
    let annotations = |seen: &Observed| convert(seen).unwrap().berth_cluster["metadata"]["annotations"].take();
    assert_eq!(
        annotations(&seen),
        json!({keys::ADOPTING: "", keys::ADOPTED_SERVICE: "oak-lb", keys::OWN_ENDPOINT: ""})
    );
    seen.cluster["spec"]["controlPlaneEndpoint"]["host"] = "api.example.com".into();
    assert_eq!(annotations(&seen), json!({keys::ADOPTING: "", keys::ADOPTED_SERVICE: "oak-lb"}));
}

#[test]
fn the_live_service_outranks_its_template_and_helm_keeps_its_objects() {
    let mut seen = running_in(&["west"]);
    let stale = json!({"metadata": {"annotations": {"pool": "old", "removed": "since"}}, "spec": {"type": "NodePort"}});
    seen.kubevirt_cluster["spec"]["controlPlaneServiceTemplate"] = stale;
    seen.kubevirt_cluster["metadata"]["annotations"] = json!({"meta.helm.sh/release-name": "oak"});
    seen.service["metadata"]["annotations"] = json!({"pool": "new", "another": "writer's"});
    let made = convert(&seen).unwrap().berth_cluster;
    assert_eq!(made["spec"]["controlPlaneService"], json!({"type": "ClusterIP", "annotations": {"pool": "new"}}));
    assert_eq!(made["metadata"]["annotations"]["meta.helm.sh/release-name"], "oak");
}

#[test]
fn a_hosted_control_plane_has_no_service_to_hand_over() {
    let mut seen = Observed { service: Value::Null, ..running_in(&["west"]) };
    seen.kubevirt_cluster["metadata"]["annotations"][keys::capi::MANAGED_BY] = "kamaji".into();
    let converted = convert(&seen).unwrap();
    assert_eq!(blockers(&seen), [""; 0]);
    assert_eq!(converted.berth_cluster["spec"]["controlPlaneService"], json!({"type": "None"}));
    assert_eq!(converted.berth_cluster["metadata"]["annotations"], json!({keys::ADOPTING: ""}));
    assert!(converted.warnings.iter().any(|warning| warning.contains("--dynamic-infrastructure-clusters")));
    assert!(steps(&seen, &converted).iter().all(|step| !step.what.contains("Service")));
}

#[test]
fn each_providers_control_plane_is_switched_where_it_names_its_template() {
    let old = json!({"kind": CAPK_TEMPLATE, "name": "small"});
    let new = json!({"kind": "BerthMachineTemplate"});
    let shapes: [fn(&Value) -> Value; 3] = [
        |reference| json!({"machineTemplate": {"spec": {"infrastructureRef": reference}}}),
        |reference| json!({"machineTemplate": {"infrastructureRef": reference}}),
        |reference| json!({"infrastructureTemplate": reference}),
    ];
    for shape in shapes {
        let mut seen = running_in(&[]);
        seen.pools = vec![Pool {
            kind: PoolKind::ControlPlane,
            object: object("Plane", "cp", shape(&old)),
            machines: Vec::new(),
        }];
        let step =
            steps(&seen, &convert(&seen).unwrap()).into_iter().find(|step| step.what.ends_with("Plane cp")).unwrap();
        assert!(matches!(step.state, State::Due(Write::Update(_, patch)) if patch == json!({"spec": shape(&new)})));
    }
}

#[test]
fn what_no_rollout_can_carry_over_stops_the_move() {
    fn machine(seen: &mut Observed) -> &mut Value {
        &mut seen.kubevirt_templates.get_mut("small").unwrap()["spec"]["template"]["spec"]
    }
    type Change = fn(&mut Observed);
    let cases: [(Change, &str); 13] = [
        (
            |seen| {
                seen.kubevirt_cluster["spec"]["infraClusterSecretRef"] = json!({"name": "infra"});
                machine(seen)["infraClusterSecretRef"] = json!({"name": "other"});
            },
            "another infrastructure cluster",
        ),
        (|seen| seen.cluster["spec"]["topology"] = json!({}), "ClusterClass"),
        (|seen| seen.cluster["spec"]["paused"] = true.into(), "it is paused"),
        (|seen| seen.cluster["status"] = json!({}), "has not come up"),
        (|seen| seen.berth_cluster = object("BerthCluster", "oak", json!({})), "exists already"),
        (|seen| seen.kubevirt_cluster = Value::Null, "KubevirtCluster oak does not exist"),
        (|seen| seen.service = Value::Null, "Service oak-lb does not exist"),
        (|seen| seen.strays.push("bastion".into()), "Machine bastion"),
        (|seen| seen.pools[0].object["spec"]["paused"] = true.into(), "MachineDeployment web is paused"),
        (|seen| seen.kubevirt_templates.clear(), "small does not exist"),
        (
            |seen| {
                seen.kubevirt_cluster["spec"]["infraClusterSecretRef"] = json!({"namespace": "ops", "name": "infra"})
            },
            "Secret ops/infra",
        ),
        (
            |seen| machine(seen)["infraClusterSecretRef"] = json!({"name": "other"}),
            "give that the same infraClusterSecretRef",
        ),
        (
            |seen| machine(seen)["virtualMachineTemplate"]["metadata"] = json!({"namespace": "vms"}),
            "kubeconfig for VMs in vms",
        ),
    ];
    assert_eq!(blockers(&running_in(&["west"])), [""; 0]);
    for (change, words) in cases {
        let mut seen = running_in(&["west"]);
        change(&mut seen);
        let found = blockers(&seen);
        assert!(found.first().is_some_and(|blocker| blocker.contains(words)), "{words}: {found:?}");
    }
}

#[test]
fn a_pool_in_one_zone_is_not_spread_for_sharing_a_template() {
    let mut seen = running_in(&["east", "west", "west"]);
    let mut db = Pool { machines: seen.pools[0].machines.split_off(2), ..seen.pools[0].clone() };
    db.object["metadata"]["name"] = "db".into();
    seen.pools.push(db);
    let converted = convert(&seen).unwrap();
    assert_eq!(["small", "small-spread"].map(|name| spreads(&converted.templates[name])), [false, true]);
    assert_eq!(
        converted.group["spec"]["pools"],
        json!([{"kind": "MachineDeployment", "name": "db", "zone": "west", "inUse": true}])
    );
    let names = |seen: &Observed| Vec::from_iter(seen.pools.iter().map(|pool| seen.target(pool)));
    assert_eq!(names(&seen), ["small-spread", "small"]);

    // A run that is interrupted after either pool's switch goes on in the same way.
    seen.berth_templates = converted.templates;
    for first in 0..2 {
        let mut later = seen.clone();
        json_patch::merge(&mut later.pools[first].object, &seen.switch(&seen.pools[first]));
        later.pools[first].machines.clear();
        assert_eq!(names(&later), ["small-spread", "small"]);
        assert!(convert(&later).unwrap().templates.is_empty());
    }
}

#[test]
fn a_data_disk_stops_the_move_unless_its_pool_gives_it_up() {
    let mut seen = running_in(&["west"]);
    let volumes =
        json!([{"name": "os", "dataVolume": {"name": "boot"}}, {"name": "data", "dataVolume": {"name": "ledger"}}]);
    let with_disks = |names: &[&str]| {
        let disks = Value::from_iter(names.iter().map(|name| json!({"metadata": {"name": name}})));
        let vm = json!({"dataVolumeTemplates": disks, "template": {"spec": {"volumes": volumes}}});
        object("KubevirtMachine", "", json!({"virtualMachineTemplate": {"spec": vm}}))
    };
    seen.kubevirt_machines.insert(String::new(), with_disks(&["boot"]));
    assert_eq!(blockers(&seen), [""; 0]);
    seen.kubevirt_machines.insert(String::new(), with_disks(&["boot", "ledger"]));
    assert!(blockers(&seen)[0].contains("data disk ledger."));
    seen.pools[0].object["metadata"]["annotations"][keys::DRAIN_REPLACE] = "Always".into();
    assert_eq!(blockers(&seen), [""; 0]);
}
