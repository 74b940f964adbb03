//! Single situations, each with its right answer.

use berth_api::Reason;
use berth_fleet::{Mode, Policy, Rehearsal, ZoneId, assess, plan_region, rebalance};
use serde_json::{Value, json};

use crate::objects::*;

#[test]
fn the_margin_of_a_control_plane_is_reported() {
    for (zones, expected) in [(["a", "b", "c"], (true, true)), (["a", "a", "b"], (true, false))] {
        let fleet = fleet(false, &zones.map(|zone| (zone, 64)), |objects| objects.control_plane(3, json!({})));
        let health = assess(&fleet.outcome()).health.remove(0);
        assert_eq!((health.host_loss.is_none(), health.zone_loss.is_none()), expected, "{zones:?}");
    }
}

#[test]
fn a_control_plane_cannot_grow_past_a_failure_domain_that_has_no_host_for_it() {
    for (third_zone_gib, cordoned, expected) in
        [(8, "", (0, Reason::InsufficientCapacity)), (64, "h3", (0, Reason::NoEligibleHost))]
    {
        let mut fleet =
            fleet(false, &[("a", 64), ("b", 64), ("c", third_zone_gib)], |objects| objects.control_plane(3, json!({})));
        fleet.drain(named(cordoned));
        let more = fleet.outcome().capacity(|_| true).remove(&id("cp")).unwrap();
        assert_eq!((more.count.unwrap(), more.obstacle.reason), expected);
    }
}

#[test]
fn a_spread_pool_shrinks_evenly_unless_it_is_autoscaled() {
    for (is_autoscaled, marks) in [(false, 3), (true, 0)] {
        let mut fleet = fleet(false, &[("a", 64), ("b", 64), ("c", 64)], |objects| {
            let sizes = ["min", "max"]
                .map(|bound| (format!("cluster.x-k8s.io/cluster-api-autoscaler-node-group-{bound}-size"), json!("1")));
            let pool = objects.pool("web", 6, json!({"placement": {"zonePolicy": "Spread"}}));
            pool["metadata"]["annotations"] = Value::Object(sizes.into_iter().filter(|_| is_autoscaled).collect());
        });
        assert!(berth_fleet::marks(&fleet.outcome()).is_empty());
        fleet.scale(&id("web"), 3);
        let outcome = fleet.outcome();
        let zone_of = |name: &String| {
            outcome.clusters[0].pools[0].places.iter().find(|place| place.id.ends_with(name)).unwrap().zone.clone()
        };
        let zones: std::collections::BTreeSet<_> =
            berth_fleet::marks(&outcome).iter().map(|(member, _)| zone_of(&member.name)).collect();
        assert_eq!(zones.len(), marks);
    }
}

#[test]
fn a_pool_decides_nothing_while_its_set_has_machines_to_shed() {
    let new = (false, false);
    let dropped = (true, false);
    let draining = (true, true);
    for (case, policy, wanted, machines, decided) in [
        ("as many as it wants", "Spread", Some(2), &[new, new][..], 2),
        ("one too many", "Spread", Some(2), &[new, new, new], 0),
        ("the surplus is not gone yet", "Spread", Some(2), &[new, new, dropped], 0),
        ("a drain is not waited for", "Spread", Some(2), &[new, new, draining], 2),
        ("the set is not known", "Spread", None, &[new, new, new], 3),
        ("in one zone, the surplus would take others' room", "SingleZone", Some(2), &[new, new, new], 0),
    ] {
        let mut objects = Objects::cluster(false);
        objects.host("h1", "a", 64);
        objects.host("h2", "b", 64);
        objects.pool("web", 2, json!({"placement": {"zonePolicy": policy}}));
        objects.0.extend(wanted.map(|wanted| object("MachineSet", "web-1", json!({"replicas": wanted}))));
        for (number, &(is_deleting, has_node)) in machines.iter().enumerate() {
            let [_, owner] = objects.machine("web", &format!("m{number}"));
            owner["metadata"]["ownerReferences"] = owned_by_set("web-1");
            owner["metadata"]["deletionTimestamp"] = json!(is_deleting.then_some("2026-01-01T00:00:00Z"));
            owner["spec"]["bootstrap"] = json!({"dataSecretName": "data"});
            owner["status"] = json!({"nodeRef": has_node.then(|| json!({"name": "n"}))});
        }
        let (management, tenants) = objects.load();
        let outcome = plan_region(&management, &tenants, Mode::Reconcile, &Policy::default());
        assert_eq!(outcome.clusters[0].pools[0].places.iter().filter(|place| place.is_new).count(), decided, "{case}");
    }
}

#[test]
fn rebalancing_makes_the_fewest_moves_that_fit() {
    for (third_host_gib, expected) in [(64, 2), (8, 1), (1, 0)] {
        let mut fleet = fleet(true, &[("a", 64), ("a", 64), ("a", third_host_gib)], |objects| {
            _ = objects.pool("web", 6, json!({}))
        });
        fleet.drain(named("h3"));
        while fleet.advance(usize::MAX) {}
        fleet.restore(named("h3"));
        let moves = rebalance(&fleet.outcome(), |_| true, 10);
        assert_eq!(moves.iter().map(|next| &*next.target.node).collect::<Vec<_>>(), vec!["h3"; expected]);
    }
}

#[test]
fn a_pool_on_unlike_hosts_gets_the_cpu_model_that_they_share_unless_it_names_one() {
    let own = json!({"kubevirt": {"virtualMachineTemplate": {"spec": {"template": {"spec": {"domain": {"cpu": {"model": "host-passthrough"}}}}}}}});
    for (spec, expected) in [(json!({}), Some("Skylake-Server")), (own, None)] {
        let mut objects = Objects::cluster(true);
        for (name, models) in [("old", &["Skylake-Server"][..]), ("new", &["Icelake-Server", "Skylake-Server"])] {
            let labels = &mut objects.host(name, "a", 64)["metadata"]["labels"];
            labels[format!("host-model-cpu.node.kubevirt.io/{}", models[0])] = "true".into();
            models.iter().for_each(|model| labels[format!("cpu-model.node.kubevirt.io/{model}")] = "true".into());
        }
        objects.pool("web", 2, spec);
        let (management, tenants) = objects.load();
        let outcome = Rehearsal::new(&management, &tenants).outcome();
        assert_eq!(outcome.clusters[0].pools[0].record.as_ref().unwrap().cpu_model.as_deref(), expected);
        assert!(
            assess(&outcome).advice.values().all(|advice| advice.migration.as_ref().unwrap().reason == Reason::Ready)
        );
    }
}

#[test]
fn an_unstable_zone_gets_no_pool_and_with_the_gate_off_no_zone_is_chosen() {
    let mut objects = Objects::cluster(false);
    objects.host("h1", "a", 64);
    objects.host("h2", "b", 64);
    objects.pool("web", 1, json!({}));
    let (management, tenants) = objects.load();
    let avoiding = Policy {
        unstable_zones: [ZoneId { site: "local".into(), label: ZONE.into(), name: "a".into() }].into(),
        ..Policy::default()
    };
    for (policy, expected) in [
        (Policy::default(), Some("a")),
        (avoiding, Some("b")),
        (Policy { chooses_zones: false, ..Policy::default() }, None),
    ] {
        let pool = plan_region(&management, &tenants, Mode::Preview, &policy).clusters.remove(0).pools.remove(0);
        let (member, decision) = pool.places[0].machine.as_ref().unwrap();
        let is_fenced =
            tenants[0].manifests(member, decision, Default::default()).unwrap().vm.to_string().contains(ZONE);
        assert_eq!((pool.record.unwrap().zone.as_deref(), is_fenced), (expected, expected.is_some()));
    }
}

#[test]
fn a_machine_that_the_scheduler_has_yet_to_place_holds_a_place_that_it_could_get() {
    let mut objects = Objects::cluster(false);
    objects.host("h1", "a", 64);
    objects.host("h2", "a", 64);
    objects.pool("web", 3, json!({"placement": {"maxPerHost": 1}}));
    // The scheduler has put the first on the host that was planned for the second.
    for (name, planned, actual) in [("first", "h2", Some("h1")), ("second", "h1", None)] {
        let [machine, _] = objects.machine("web", name);
        let decision = json!({"vm": name, "host": planned}).to_string();
        machine["metadata"]["annotations"] =
            json!({"berth.cluster.x-k8s.io/zone": "a", "berth.cluster.x-k8s.io/decision": decision});
        (machine["spec"]["architecture"], machine["status"]) = (json!("amd64"), json!({"host": actual}));
    }
    let (management, tenants) = objects.load();
    let pool =
        plan_region(&management, &tenants, Mode::Reconcile, &Policy::default()).clusters.remove(0).pools.remove(0);
    assert_eq!((pool.places.len(), pool.finding.reason), (2, Reason::HostLimitReached));
}

#[test]
fn an_absurd_pool_costs_no_more_than_a_large_one() {
    for (has_hosts, placed) in [(true, 8), (false, 5000)] {
        let mut objects = Objects::cluster(false);
        objects.pool("huge", i32::MAX as u32, json!({}))["spec"]["rollout"] =
            json!({"strategy": {"rollingUpdate": {"maxSurge": i32::MAX / 100}}});
        objects.control_plane(if has_hosts { 0 } else { i32::MAX as u32 }, json!({}));
        if has_hosts {
            objects.host("h1", "a", 64);
        }
        let (management, tenants) = objects.load();
        for mode in [berth_fleet::Mode::Reconcile, berth_fleet::Mode::Preview] {
            let outcome = berth_fleet::plan_region(&management, &tenants, mode, &Default::default());
            assess(&outcome);
            let pool = outcome.clusters[0].pools.last().unwrap();
            assert!(pool.places.len() <= placed && pool.finding.reason != Reason::Placed, "{}", pool.places.len());
        }
    }
}
