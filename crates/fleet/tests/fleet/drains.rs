//! What a host drain may take, and what it waits for.

use berth_api::{Reason, keys};
use berth_fleet::{Action, Forecast, Mode, Order, Policy, ZoneId, assess, plan_region};
use serde_json::{Value, json};

use crate::objects::*;

/// One letter for each step: Migrate, restart (B, for boot), Replace, Start and Delete.
fn letters(forecast: &Forecast) -> String {
    let letter = |action| if action == Action::Restart { 'B' } else { format!("{action:?}").remove(0) };
    forecast.steps.iter().map(|step| letter(step.action)).collect()
}

fn obstacle(forecast: &Forecast) -> Option<Reason> {
    forecast.blocked.first().map(|blockage| blockage.finding.reason)
}

/// A pool of four that runs on h1 and h2, both of which are drained, and h3 for it to go to.
fn drained(persistent_addresses: bool, spec: Value, annotations: Value, h3: (&str, u32)) -> Forecast {
    let mut fleet = fleet(persistent_addresses, &[("a", 64), ("a", 64), h3], |objects| {
        objects.0.last_mut().unwrap()["spec"] = json!({"unschedulable": true});
        objects.pool("web", 4, spec)["metadata"]["annotations"] = annotations;
    });
    fleet.restore(named("h3"));
    fleet.drain(|host| &*host.id.node != "h3");
    fleet.finish()
}

fn disk(mode: &str) -> Value {
    json!({"rootDisk": {"size": "1Gi", "accessModes": [mode]}})
}

#[test]
fn a_pool_loses_as_many_machines_at_once_as_it_allows_and_migrations_do_not_count() {
    let most = |limit: &str| json!({keys::DRAIN_MAX_UNAVAILABLE: limit});
    for (persistent_addresses, spec, annotations, expected) in [
        (false, json!({}), json!({}), "RSRSRSRS"),
        (false, disk("ReadWriteMany"), json!({}), "RSRSRSRS"),
        (false, json!({}), most("3"), "RRRSSSRS"),
        (false, json!({}), most("50%"), "RRSSRRSS"),
        (true, disk("ReadWriteOnce"), json!({keys::DRAIN_REPLACE: "Never"}), "BBBB"),
        (true, disk("ReadWriteMany"), most("0"), "MMMM"),
        (true, json!({}), most("many"), "MMMM"),
    ] {
        let forecast = drained(persistent_addresses, spec, annotations, ("a", 64));
        assert_eq!((letters(&forecast).as_str(), obstacle(&forecast)), (expected, None));
        let waits = forecast.steps.iter().filter(|step| step.wait.is_some()).count();
        assert_eq!(
            waits,
            match expected {
                "MMMM" => 0,
                "RRRSSSRS" => 1,
                "RRSSRRSS" => 2,
                _ => 3,
            },
            "{expected}"
        );
    }
}

#[test]
fn a_drain_waits_rather_than_lose_a_machine_or_a_disk_and_names_what_would_allow_it() {
    use Reason::*;
    let data = json!({"disks": [{"name": "data", "size": "1Gi"}]});
    let plain = json!({});
    let none = json!({});
    let always = json!({keys::DRAIN_REPLACE: "Always"});
    let allow = "MachineDeployment web with berth.cluster.x-k8s.io/drain-replace=Always";
    let limit = json!({"placement": {"maxPerHost": 2}});
    for (spec, annotations, h3, steps, reason, words) in [
        (&data, &none, ("a", 64), "", DisksWouldBeLost, ["-data", allow]),
        (&plain, &none, ("a", 16), "RSRS", InsufficientCapacity, ["h3, has", allow]),
        (&limit, &none, ("a", 64), "RSRS", HostLimitReached, ["limit of 2", allow]),
        (&plain, &none, ("b", 64), "", NoEligibleHost, ["cordoned", allow]),
        (&plain, &always, ("b", 64), "R", NoEligibleHost, ["every host in a", "cordoned"]),
        (&plain, &json!({keys::DRAIN_REPLACE: "Never"}), ("a", 64), "", ReplacementForbidden, ["web", "Never"]),
        (
            &plain,
            &json!({keys::DRAIN_REPLACE: "never"}),
            ("a", 64),
            "",
            InvalidDrainSetting,
            ["web", "did you mean Never?"],
        ),
        (&plain, &json!({keys::DRAIN_MAX_UNAVAILABLE: "0"}), ("a", 64), "", WaitingForPool, ["0 of 4", "is 0"]),
    ] {
        let forecast = drained(false, spec.clone(), annotations.clone(), h3);
        let message = &forecast.blocked[0].finding.message;
        assert_eq!((letters(&forecast).as_str(), obstacle(&forecast)), (steps, Some(reason)), "{message}");
        assert!(words.iter().all(|word| message.contains(word)) && forecast.zone_changes.is_empty(), "{message}");
    }
    let allowed = drained(false, data, always, ("a", 64));
    assert_eq!((letters(&allowed).as_str(), allowed.steps[0].disks.len()), ("RSRSRSRS", 1));
}

#[test]
fn a_spread_pool_may_go_to_another_zone_unless_a_hard_spread_forbids_it() {
    let spread = json!({"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"});
    for (constraints, expected) in [(json!([]), ("RS", false)), (json!([spread]), ("", true))] {
        let placement = json!({"zonePolicy": "Spread", "topologySpreadConstraints": constraints});
        let hosts = [("a", 64), ("a", 1), ("b", 64)];
        let mut fleet = fleet(false, &hosts, |objects| _ = objects.pool("web", 2, json!({"placement": placement})));
        fleet.drain(named("h1"));
        let forecast = fleet.finish();
        assert_eq!((letters(&forecast).as_str(), obstacle(&forecast).is_some()), expected);
    }
}

#[test]
fn two_pools_do_not_count_on_the_same_room() {
    let mut fleet = fleet(false, &[("a", 64), ("a", 8)], |objects| {
        objects.0.last_mut().unwrap()["spec"] = json!({"unschedulable": true});
        ["db", "web"].into_iter().for_each(|name| _ = objects.pool(name, 1, json!({})));
    });
    fleet.restore(named("h2"));
    fleet.drain(named("h1"));
    let forecast = fleet.finish();
    assert_eq!((letters(&forecast).as_str(), obstacle(&forecast)), ("RS", Some(Reason::InsufficientCapacity)));
}

#[test]
fn two_drains_take_one_control_plane_machine_at_a_time() {
    let mut fleet = fleet(true, &[("a", 64), ("b", 64), ("c", 64)], |objects| {
        objects.control_plane(3, json!({}));
        objects.0.last_mut().unwrap()["metadata"]["annotations"] =
            json!({keys::DRAIN_REPLACE: "Always", keys::DRAIN_MAX_UNAVAILABLE: "3"});
    });
    fleet.drain(|host| &*host.id.node != "h3");
    assert!(matches!(assess(&fleet.outcome()).orders.as_slice(), [(_, Order::Begin(_))]));
    let blocked = fleet.finish().blocked.remove(0).finding;
    let expected = "the VM cannot migrate off h2, and without it 1 of 3 control-plane machines would be healthy, and quorum needs 2";
    assert_eq!((blocked.reason, blocked.message.as_str()), (Reason::QuorumAtRisk, expected));
}

#[test]
fn a_vm_that_is_left_to_kubevirt_and_cannot_migrate_blocks_the_drain() {
    let vm = json!({"spec": {"template": {"spec": {"evictionStrategy": "LiveMigrate"}}}});
    let forecast = drained(false, json!({"kubevirt": {"virtualMachineTemplate": vm}}), json!({}), ("a", 64));
    assert_eq!((letters(&forecast).as_str(), obstacle(&forecast)), ("", Some(Reason::NotLiveMigratable)));
}

#[test]
fn an_emptied_pool_keeps_its_zone_until_that_is_gone_or_the_pool_is_scaled_to_zero() {
    type Event = fn(&mut berth_fleet::Rehearsal);
    let cases: [(&str, Event, &str); 4] = [
        ("a repair", |fleet| fleet.lose(named("h1"), &Default::default()), "a"),
        (
            "a rollout with no surge",
            |fleet| {
                fleet.drain(named("h1"));
                fleet.roll(&id("web"))
            },
            "a",
        ),
        ("the zone's loss", |fleet| fleet.lose(|host| &*host.id.node != "h3", &Default::default()), "b"),
        (
            "scaling to zero and back",
            |fleet| {
                fleet.scale(&id("web"), 0);
                while fleet.advance(usize::MAX) {}
                fleet.drain(named("h1"));
                fleet.scale(&id("web"), 1);
            },
            "b",
        ),
    ];
    for (case, happen, zone) in cases {
        let mut fleet = fleet(false, &[("a", 64), ("a", 1), ("b", 32)], |objects| {
            objects.pool("web", 1, json!({}))["spec"]["rollout"] =
                json!({"strategy": {"rollingUpdate": {"maxSurge": 0}}});
        });
        happen(&mut fleet);
        let forecast = fleet.finish();
        let pool = &forecast.end.clusters[0].pools[0];
        let told = forecast.zone_changes.first();
        assert_eq!(pool.record.as_ref().unwrap().zone.as_deref(), Some(zone), "{case}");
        assert_eq!(
            (pool.places.len(), told.map(|change| change.to.as_str())),
            if zone == "a" { (0, None) } else { (1, Some("b")) },
            "{case}"
        );
    }
}

#[test]
fn a_zone_that_has_only_blinked_is_kept() {
    let mut objects = Objects::cluster(false);
    objects.host("h1", "a", 64);
    objects.host("h2", "b", 64);
    objects.pool("web", 1, json!({}));
    let record = json!({"kind": "MachineDeployment", "name": "web", "zone": "a", "inUse": true});
    objects.0.push(object("VirtualMachineGroup", "oak", json!({"pools": [record]})));
    let (management, tenants) = objects.load();
    let blinked = Policy {
        unstable_zones: [ZoneId { site: "local".into(), label: ZONE.into(), name: "a".into() }].into(),
        ..Policy::default()
    };
    let withdrawn = Policy { withdrawn_zones: blinked.unstable_zones.clone(), ..blinked.clone() };
    for (policy, expected) in [(blinked, ("a", true)), (withdrawn, ("b", false))] {
        let mut outcome = plan_region(&management, &tenants, Mode::Reconcile, &policy);
        let record = outcome.clusters[0].pools.remove(0).record.unwrap();
        assert_eq!((record.zone.unwrap().as_str(), record.is_in_use), expected);
    }
}
