//! Quotas, addresses, storage of limited size, and priorities.

use berth_placement::*;

use crate::builders::*;

fn drawing(pool: Pool, allowance: &AllowanceId, amount: i64, zone: Option<&str>) -> Pool {
    let zones = zone.map(|zone| [zone.to_owned()].into());
    edit(pool, |pool| pool.batches[0].draws.push(Draw { allowance: allowance.clone(), amount, zones }))
}

fn hosts_of(plan: &Plan, pool: &str) -> Vec<String> {
    slots(plan, pool).iter().map(|slot| slot.host.as_ref().unwrap().node.to_string()).collect()
}

fn words(plan: &Plan, pool: &str) -> String {
    plan.pool(&id(pool)).unwrap().batches[0].refusal.as_ref().unwrap().to_string()
}

fn more(input: &Input) -> (u32, String) {
    let plan = checked(input);
    let (count, refusal) = Capacity::after(input, &plan).unwrap().more(0).unwrap();
    (count, refusal.to_string())
}

#[test]
fn a_quota_goes_to_the_control_plane_first_and_never_to_a_machine_that_has_no_host() {
    let pools = [("a-giant", 2, 99), ("b-web", 3, 4), ("c-control", 1, 4)].map(|(name, count, gib)| {
        drawing(edit(pool(name, count, gib), |pool| pool.control_plane = name == "c-control"), &quota(), 4 * GI, None)
    });
    let mut input = input([host("h1", "a", 64)], pools);
    input.allowances.add(&quota(), 13 * GI);
    let plan = checked(&input);
    assert_eq!(["a-giant", "b-web", "c-control"].map(|pool| slots(&plan, pool).len()), [0, 2, 1]);
    assert_eq!(words(&plan, "b-web"), "needs 4Gi of requests.memory, and ResourceQuota shop/all has 1Gi left");
    assert!(words(&plan, "a-giant").contains("has 64Gi in all"));
}

#[test]
fn a_pool_goes_to_the_zone_that_has_addresses_for_it() {
    let [east, west] = ["east", "west"].map(|zone| AllowanceId::Addresses(zone.into()));
    let addressed = |name| drawing(drawing(pool(name, 3, 1), &east, 1, Some("a")), &west, 1, Some("b"));
    let mut input = input([host("h1", "a", 640), host("h2", "b", 16)], [addressed("web")]);
    input.allowances = [(east.clone(), 2), (west.clone(), 7)].into_iter().collect();
    assert_eq!(hosts_of(&checked(&input), "web"), ["h2"; 3]);
    assert_eq!(more(&input), (4, "west has no free address left".into()));

    input.pools.push(edit(addressed("worker"), |pool| pool.id.cluster = "other".into()));
    input.allowances = [(east.clone(), 3), (west.clone(), 3)].into_iter().collect();
    assert!(checked(&input).pools.iter().all(|pool| pool.batches[0].slots.len() == 3));
}

#[test]
fn storage_that_a_zone_shares_is_counted_once() {
    let hosts = [host("a1", "a", 640), host("a2", "a", 640), host("b1", "b", 16), host("b2", "b", 16)];
    let mut input = input(hosts, [shaped(pool("db", 3, 1), |shape| shape.disks.push(new_disk("san", 10 * GI)))]);
    let segment = |zone, gib| Segment { reach: Selector::label_in(ZONE, [zone]), free: gib * GI, largest: gib * GI };
    input.class_rooms = vec![ClassRoom {
        class: "san".into(),
        segments: vec![segment("a", 25), segment("b", 55)],
        ..ClassRoom::default()
    }];
    assert_eq!(checked(&input).pools[0].zone.as_deref(), Some("b"));
    let (count, why) = more(&input);
    assert!(count == 2 && why.contains("of storage class san"), "{count}: {why}");
}

#[test]
fn a_machine_preempts_only_where_there_is_no_other_room_and_outranks_planned_ones_too() {
    let busy = |name| {
        edit(host(name, "a", 16), |host| {
            host.used.add("memory", 14 * GI);
            host.used_by_priority.insert(10, host.used.clone());
        })
    };
    let ranked =
        |count, value, preempts| shaped(pool("vip", count, 12), |shape| shape.priority = Priority { value, preempts });
    for (count, value, preempts, placed, preempted) in [
        (1, 1000, true, 1, 0),
        (2, 1000, true, 2, 1),
        (4, 1000, true, 3, 2),
        (2, 10, true, 1, 0),
        (2, 1000, false, 1, 0),
    ] {
        let hosts = [busy("h1"), busy("h2"), host("h3", "a", 16)];
        let plan = checked(&input(hosts, [ranked(count, value, preempts), pool("small", 2, 8)]));
        let vip = &plan.pool(&id("vip")).unwrap().batches[0];
        assert_eq!((vip.slots.len(), vip.preempts_on.len()), (placed, preempted), "{count} of priority {value}");
        assert_eq!(slots(&plan, "small").len(), 0);
    }
}

#[test]
fn the_hosts_that_have_a_device_are_named_with_what_rules_them_out() {
    let with_gpu = |name| {
        edit(host(name, "a", 16), |host| {
            host.allocatable.add("example.com/gpu", 2);
            host.taints.push(Taint { key: "gpu".into(), effect: "NoSchedule".into(), ..Taint::default() });
        })
    };
    let train = shaped(pool("train", 1, 4), |shape| shape.request.add("example.com/gpu", 1));
    assert_eq!(
        words(&checked(&input([host("h1", "a", 16), with_gpu("g1"), with_gpu("g2")], [train])), "train"),
        "needs 1 of example.com/gpu, and the hosts that have it are ruled out: each of g1 and g2 has the taint gpu:NoSchedule"
    );
}
