//! When a drain stops a VM, and when that starts again.

use berth_api::{Reason, keys};
use berth_fleet::{Action, Forecast, Rehearsal};
use serde_json::{Value, json};

use crate::objects::*;

/// A machine that only h1 can run, and that keeps its disk.
fn tied() -> Value {
    json!({"rootDisk": {"size": "1Gi"}, "placement": {"nodeSelector": {"kubernetes.io/hostname": "h1"}}})
}

fn drained(persistent_addresses: bool, add_pools: impl FnOnce(&mut Objects)) -> Rehearsal {
    let mut fleet = fleet(persistent_addresses, &[("a", 16), ("a", 8)], add_pools);
    fleet.drain(named("h1"));
    while fleet.advance(usize::MAX) {}
    fleet
}

fn outline(forecast: &Forecast) -> (Vec<Action>, Option<Reason>) {
    (forecast.steps.iter().map(|step| step.action).collect(), forecast.blocked.first().map(|one| one.finding.reason))
}

#[test]
fn a_vm_is_stopped_only_if_it_comes_back_and_that_empties_its_host() {
    use Action::Stop;
    use Reason::{NoEligibleHost, StopsOverBudget};
    type Pools = fn(&mut Objects);
    let beside_a_blocked_one: Pools = |objects| {
        objects.pool("db", 1, tied());
        objects.pool("web", 1, json!({"placement": tied()["placement"]}));
    };
    let within_budget: Pools =
        |objects| objects.pool("db", 2, tied())["metadata"]["annotations"] = json!({keys::DRAIN_MAX_UNAVAILABLE: "2"});
    let cases: [(_, _, Pools, &[Action], _); 5] = [
        ("it keeps disk and address", true, |objects| _ = objects.pool("db", 1, tied()), &[Stop], None),
        ("its address would change", false, |objects| _ = objects.pool("db", 1, tied()), &[], Some(NoEligibleHost)),
        (
            "two are more than its pool allows",
            true,
            |objects| _ = objects.pool("db", 2, tied()),
            &[],
            Some(StopsOverBudget),
        ),
        ("unless that says so", true, within_budget, &[Stop, Stop], None),
        ("another VM cannot leave", true, beside_a_blocked_one, &[], Some(NoEligibleHost)),
    ];
    for (case, persistent_addresses, pools, steps, obstacle) in cases {
        assert_eq!(outline(&drained(persistent_addresses, pools).finish()), (steps.to_vec(), obstacle), "{case}");
    }
}

#[test]
fn a_stopped_vm_keeps_its_room_and_starts_when_its_host_is_back() {
    let mut fleet = drained(true, |objects| {
        objects.pool("db", 1, tied());
        objects.pool("batch", 0, tied());
    });
    let outcome = fleet.outcome();
    let (_, db) = outcome.pools().find(|(_, pool)| pool.id == id("db")).unwrap();
    assert_eq!((db.health().reason, db.unready[0].1.reason), (Reason::Placed, Reason::WaitingForHost));
    fleet.scale(&id("batch"), 2);
    while fleet.advance(usize::MAX) {}
    fleet.restore(named("h1"));
    let started: Vec<_> = fleet.finish().steps.into_iter().map(|step| (step.action, step.pool.name)).collect();
    let count = |action: Action, pool: &str| started.iter().filter(|step| **step == (action, pool.into())).count();
    assert_eq!([count(Action::Stop, "db"), count(Action::Start, "db"), count(Action::Start, "batch")], [1, 1, 1]);
}
