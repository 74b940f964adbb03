//! What each release stored, dumped from the lab: every later release must read it whole and change no VM.
//! A release adds a file. None is ever edited.

use berth_api::{
    BerthCluster, BerthClusterTemplate, BerthMachine, BerthMachineTemplate, Record, SiteRecords, VirtualMachineGroup,
    keys, records,
};
use berth_backends::load;
use berth_fleet::{
    Decision, Dismissals, Evacuation, FailedStarts, HeldRoom, LastMove, Management, Mode, Pin, PlaceState, PlannedMove,
    Policy, PublishedPolicy, assess, plan_region, refence,
};
use futures::executor::block_on;
use kube::{ResourceExt, api::DynamicObject};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::objects::{Objects, tenant};

/// Defaults of a KubeVirt instance that only new VMs get.
const ADDED_SINCE_V0_1: [&str; 2] = ["readinessProbe", "terminationGracePeriodSeconds"];

fn releases() -> impl Iterator<Item = Objects> {
    [include_str!("frozen/v0.1.0.jsonl"), include_str!("frozen/v0.2.0.jsonl"), include_str!("frozen/v0.3.0.jsonl")]
        .into_iter()
        .map(objects_of)
}

fn objects_of(dump: &str) -> Objects {
    Objects(dump.lines().map(|line| serde_json::from_str(line).unwrap()).collect())
}

fn opens_whole<K: kube::Resource<DynamicType = ()> + Serialize + DeserializeOwned>(objects: &Objects) {
    let stored: Vec<_> = objects
        .0
        .iter()
        .filter(|object| object["apiVersion"] == *K::api_version(&()) && object["kind"] == *K::kind(&()))
        .collect();
    assert!(!stored.is_empty(), "no {} is frozen", K::kind(&()));
    stored.into_iter().for_each(|object| assert_eq!(&json!(K::deserialize(object).unwrap()), object));
}

#[test]
fn every_kind_opens_whole() {
    for objects in releases() {
        opens_whole::<BerthCluster>(&objects);
        opens_whole::<BerthClusterTemplate>(&objects);
        opens_whole::<BerthMachine>(&objects);
        opens_whole::<BerthMachineTemplate>(&objects);
        opens_whole::<VirtualMachineGroup>(&objects);
    }
}

/// Returns how many of the objects have the annotation `key`.
fn annotation_opens_whole<T: Serialize + DeserializeOwned>(objects: &Objects, key: &str) -> usize {
    let mut count = 0;
    for object in objects.0.iter().map(|object| DynamicObject::deserialize(object).unwrap()) {
        let Some(text) = object.annotations().get(key) else { continue };
        assert_eq!(json!(records::read::<T>(&object, key).unwrap()), serde_json::from_str::<Value>(text).unwrap());
        count += 1;
    }
    count
}

fn record_opens_whole<R: Record>(objects: &Objects) -> usize {
    annotation_opens_whole::<R>(objects, R::KEY)
}

#[test]
fn the_records_of_machines_that_were_caught_in_the_middle_of_something_open_whole() {
    let objects = objects_of(include_str!("frozen/v0.2.0-records.jsonl"));
    opens_whole::<BerthMachine>(&objects);
    let counts = [
        record_opens_whole::<Evacuation>(&objects),
        record_opens_whole::<FailedStarts>(&objects),
        record_opens_whole::<Dismissals>(&objects),
        record_opens_whole::<HeldRoom>(&objects),
    ];
    assert_eq!(counts, [7, 2, 2, 1]);
}

#[test]
fn every_kind_of_record_of_v0_3_opens_whole() {
    let objects = objects_of(include_str!("frozen/v0.3.0-records.jsonl"));
    opens_whole::<BerthCluster>(&objects);
    opens_whole::<BerthMachine>(&objects);
    opens_whole::<VirtualMachineGroup>(&objects);
    let counts = [
        annotation_opens_whole::<Decision>(&objects, keys::DECISION),
        annotation_opens_whole::<SiteRecords>(&objects, keys::SITE_RECORDS),
        record_opens_whole::<Evacuation>(&objects),
        record_opens_whole::<FailedStarts>(&objects),
        record_opens_whole::<Dismissals>(&objects),
        record_opens_whole::<HeldRoom>(&objects),
        record_opens_whole::<PlannedMove>(&objects),
        record_opens_whole::<LastMove>(&objects),
        record_opens_whole::<PublishedPolicy>(&objects),
    ];
    assert!(!counts.contains(&0), "some kind of record is not frozen: {counts:?}");
}

#[test]
fn the_plain_marks_of_v0_3_keep_their_keys() {
    let dumps = [include_str!("frozen/v0.3.0.jsonl"), include_str!("frozen/v0.3.0-records.jsonl")];
    let on_machines = [keys::ZONE, keys::SITE, keys::LEFT_SITE, keys::INSTANCE, keys::OUTAGE];
    let on_clusters = [keys::SITES, keys::SERVICE_SITE, keys::VM_NAMESPACE, keys::OWN_ENDPOINT, keys::ADOPTED_SERVICE];
    let on_vms = [keys::OWNER, keys::ADDRESSES, keys::OWN_PROBE, keys::PLANNED_HOST, keys::STRANDED];
    let on_others = [keys::KEPT, keys::VM, keys::FIRST_ADDRESS, keys::CORDONED, keys::MAINTENANCE_CORDON];
    let objects = objects_of(&dumps.concat());
    for key in [on_machines, on_clusters, on_vms, on_others].concat() {
        assert!(objects.0.iter().any(|object| object["metadata"]["annotations"][key].is_string()), "no {key}");
    }
}

#[test]
fn records_of_v0_3_that_name_another_site_or_a_refusal_keep_their_meaning() {
    let objects = objects_of(include_str!("frozen/v0.3.0-records.jsonl"));
    let machines = objects.0.iter().filter(|object| object["kind"] == "BerthMachine");
    let machines: Vec<_> = machines.map(|object| BerthMachine::deserialize(object).unwrap()).collect();
    let evacuations: Vec<_> = machines.iter().filter_map(Evacuation::of).collect();
    let mut left_sites = machines.iter().filter_map(|machine| Decision::of(machine)?.left_site);
    let mut targets = machines.iter().filter_map(|machine| PlannedMove::of(machine)?.target);
    assert!(left_sites.any(|site| !site.is_default()));
    assert!(targets.any(|target| !target.site.is_default()));
    assert!(evacuations.iter().flat_map(|evacuation| &evacuation.room).any(|room| !room.site.is_default()));
    assert!(evacuations.iter().any(|evacuation| matches!(evacuation.pin, Some(Pin::RefusedBy(_)))));
}

/// Returns how many machines were looked at.
fn changes_nothing(objects: &Objects) -> usize {
    let Ok(management) = block_on(Management::load(objects, None));
    let mut machines = 0;
    let stored = |kind: &str, name: &str| {
        objects.0.iter().find(|object| object["kind"] == kind && object["metadata"]["name"] == name).unwrap()
    };
    for (cluster, berth_cluster) in management.clusters.iter().cloned().zip(management.berth_clusters.iter().cloned()) {
        let Ok(inventory) = block_on(load(berth_cluster.spec.backend, objects, None, true));
        let tenant = tenant(&management, (cluster, berth_cluster), "default", inventory);
        let outcome = plan_region(&management, std::slice::from_ref(&tenant), Mode::Reconcile, &Policy::default());
        let assessment = assess(&outcome);
        let cluster = &outcome.clusters[0];
        assert!(assessment.orders.is_empty() && berth_fleet::marks(&outcome).is_empty());
        let records: Vec<_> = cluster.pools.iter().filter_map(|pool| pool.record.clone()).collect();
        // A record gains only the note that machines have run in its zone.
        let mut expected = management.groups.get("default", tenant.name()).unwrap().spec.pools.clone();
        expected.iter_mut().for_each(|record| record.is_in_use = record.zone.is_some());
        assert_eq!(records, expected);
        if let Some(membership) = cluster.membership() {
            let group = tenant.backend().renderer.render_group(&tenant.group_id(), &membership.members).unwrap();
            assert_eq!(group["spec"], stored("VirtualMachineGroup", &tenant.group_id().name)["spec"]);
        }
        for place in cluster.pools.iter().flat_map(|pool| &pool.places) {
            let (member, decision) = place.machine.as_ref().unwrap();
            let vm = place.vm.as_ref().unwrap();
            assert_eq!((place.state, place.is_new), (PlaceState::Running, false), "{}", member.name);
            assert_eq!(
                refence(&tenant, tenant.site(&decision.site).unwrap(), member, decision, vm).change,
                None,
                "{}",
                member.name
            );
            // A VM made today differs from this one at most by a pin that has been lifted, and by new defaults.
            let mut unpinned = decision.clone();
            unpinned.assignment.host = None;
            let mut today = tenant.manifests(member, &unpinned, Default::default()).unwrap().vm;
            let then = stored("VirtualMachine", &decision.vm);
            for field in ADDED_SINCE_V0_1.iter().filter(|field| then["spec"]["template"]["spec"][field].is_null()) {
                today.pointer_mut("/spec/template/spec").map(|spec| spec.as_object_mut().unwrap().remove(*field));
            }
            // The manager corrects this one, which restarts nothing.
            if vm.is_ephemeral && vm.run_strategy.restarts() {
                assert_eq!(today["spec"]["runStrategy"], "Once");
                today["spec"]["runStrategy"] = then["spec"]["runStrategy"].clone();
            }
            assert_eq!(today["spec"], then["spec"]);
            machines += 1;
        }
    }
    machines
}

#[test]
fn no_decision_or_vm_is_changed() {
    for objects in releases() {
        assert_eq!(
            changes_nothing(&objects),
            objects.0.iter().filter(|object| object["kind"] == "BerthMachine").count()
        );
    }
}

#[test]
fn fields_of_a_later_release_change_nothing_and_are_kept() {
    for mut objects in releases() {
        for object in
            objects.0.iter_mut().filter(|object| object["apiVersion"].as_str().unwrap().starts_with("infrastructure"))
        {
            (object["spec"]["later"], object["status"]["later"]) = (json!({"a": 1}), json!(true));
            let records = object["spec"].get_mut("pools").and_then(Value::as_array_mut);
            records.into_iter().flatten().for_each(|record| record["later"] = json!([1]));
        }
        assert!(changes_nothing(&objects) > 0);
    }
}
