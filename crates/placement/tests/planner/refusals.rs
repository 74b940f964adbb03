use berth_placement::*;

use crate::builders::*;

#[test]
fn every_refusal_gives_names_and_numbers() {
    let busy = |name, gib| edit(host(name, "a", 128), |host| host.used.add("memory", gib * GI));
    let hosts = || [labelled(busy("h1", 100), "arch", "amd64"), labelled(busy("h2", 88), "arch", "amd64")];
    let on = |host: &str| Disk {
        name: format!("volume on-{host}"),
        reach: Selector::label_in(HOSTNAME, [host]),
        ..Disk::default()
    };
    let rule = |kind, key, value| vec![Rule { kind, selector: Selector::label_in(key, [value]) }];
    let web = |count, gib| pool("web", count, gib);
    let held = |zone: &str| {
        edit(zoned(pool("db", 0, 1), Zoning::Settled(zone.into())), |db| db.members = vec![member("m", "", zone, "h1")])
    };
    for (pools, expected) in [
        (vec![web(1, 64)], "needs 64Gi of memory; the emptiest of 2 eligible hosts, h2, has 40Gi left"),
        (vec![web(3, 24)], "needs 24Gi of memory; the emptiest of 2 eligible hosts in a, h2, has 16Gi left"),
        (vec![web(1, 200)], "needs 200Gi of memory; the largest of 2 eligible hosts, h1, has 128Gi in all"),
        (
            vec![shaped(web(1, 1), |shape| shape.request.add("nvidia.com/gpu", 1))],
            "needs 1 of nvidia.com/gpu; the largest of 2 eligible hosts, h1, has 0 in all",
        ),
        (
            vec![shaped(web(5, 1), |shape| shape.max_per_host = Some(2))],
            "each of 2 eligible hosts with room in a is at the limit of 2 per host",
        ),
        (
            vec![shaped(web(1, 1), |shape| shape.disks = vec![on("h1"), on("h2")])],
            "no eligible host reaches volume on-h1 and volume on-h2",
        ),
        (
            vec![shaped(web(1, 1), |shape| {
                shape.rules = rule(RuleKind::Architecture("arm64".into()), "arch", "arm64")
            })],
            "no eligible host is arm64; add one, or change the architecture",
        ),
        (
            vec![shaped(web(1, 1), |shape| shape.rules = rule(RuleKind::User("nodeSelector".into()), "disk", "ssd"))],
            "every host is ruled out: does not match nodeSelector (2)",
        ),
        (
            vec![zoned(web(1, 1), Zoning::Pinned("moon".into()))],
            "zone moon has no hosts, or is not one of the cluster's zones",
        ),
        (
            vec![edit(web(1, 1), |web| web.apart_from = vec![id("db")]), held("a")],
            "apartFrom leaves no zone with room: the others hold db",
        ),
        (
            vec![
                edit(zoned(web(1, 1), Zoning::Pinned("a".into())), |web| web.same_zone_as = vec![id("db")]),
                held("b"),
            ],
            "sameZoneAs names db, which is held in another zone or spans several",
        ),
    ] {
        let plan = checked(&input(hosts(), pools));
        assert_eq!(plan.pool(&id("web")).unwrap().batches[0].refusal.as_ref().unwrap().to_string(), expected);
    }
}

#[test]
fn a_pool_that_cannot_be_placed_holds_up_no_other() {
    let plan = checked(&input([host("h1", "a", 8)], [pool("huge", 3, 99), pool("web", 2, 4)]));
    assert_eq!((zone_of(&plan, "huge"), slots(&plan, "web").len()), (None, 2));
}

#[test]
fn a_fleet_that_is_plainly_overfull_is_not_blamed_on_the_budget() {
    let hosts = (0..30).map(|at| host(&format!("h{at}"), ["a", "b", "c"][at % 3], 64));
    let plan = checked(&input(hosts, (0..30).map(|at| pool(&format!("p{at}"), 9, 5 + at % 7))));
    let refusals: Vec<_> = plan.pools.iter().filter_map(|pool| pool.batches[0].refusal.as_ref()).collect();
    assert!(
        !refusals.is_empty() && refusals.iter().all(|refusal| matches!(refusal, Refusal::Full { .. })),
        "{refusals:?}"
    );
}

#[test]
fn explain_lists_every_objection_of_each_host() {
    let tainted = edit(host("h2", "a", 2), |host| {
        host.cordoned = true;
        host.taints = vec![Taint { key: "gpu".into(), value: "yes".into(), effect: "NoSchedule".into() }];
    });
    let input = input(
        [host("h3", "b", 8), tainted, host("h1", "a", 8)],
        [zoned(pool("web", 9, 4), Zoning::Pinned("a".into()))],
    );
    let verdicts: Vec<Vec<_>> = explain(&input, &id("web"))
        .iter()
        .map(|verdict| verdict.objections.iter().map(ToString::to_string).collect())
        .collect();
    let second = vec!["is cordoned", "has the taint gpu=yes:NoSchedule", "has 2Gi of memory free, of 4Gi needed"];
    assert_eq!(verdicts, [vec![], second, vec!["is outside the pool's zones"]]);
}
