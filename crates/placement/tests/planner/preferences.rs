use berth_placement::*;

use crate::builders::*;

fn three_zones(gib: [i64; 3]) -> [Host; 3] {
    [host("h1", "east", gib[0]), host("h2", "north", gib[1]), host("h3", "west", gib[2])]
}

#[test]
fn a_spread_pool_is_as_even_as_capacity_allows() {
    for (case, room, replicas, expected) in [
        ("even split", [9, 9, 9], 6, [2, 2, 2]),
        ("ties go to the first zone by name", [9, 9, 9], 4, [2, 1, 1]),
        ("a full zone spills into the others", [1, 9, 9], 7, [1, 3, 3]),
        ("a shortfall never overcommits", [1, 1, 0], 3, [1, 1, 0]),
    ] {
        let plan = checked(&input(three_zones(room), [zoned(pool("web", replicas, 1), Zoning::Spread)]));
        assert_eq!(per_host(&plan, "web", ["h1", "h2", "h3"]), expected, "{case}");
    }
}

#[test]
fn a_hard_spread_over_zones_does_not_spill() {
    let spread = HardSpread { key: ZONE.into(), max_skew: 1, ..HardSpread::default() };
    let web = shaped(zoned(pool("web", 7, 1), Zoning::Spread), |shape| shape.hard_spread = vec![spread]);
    assert_eq!(per_host(&checked(&input(three_zones([1, 9, 9]), [web])), "web", ["h1", "h2", "h3"]), [1, 2, 2]);
}

#[test]
fn the_first_slots_of_a_spread_pool_are_in_different_zones() {
    let plan = checked(&input(three_zones([9, 9, 9]), [zoned(pool("web", 6, 1), Zoning::Spread)]));
    let zones: Vec<_> = slots(&plan, "web").iter().map(|slot| slot.zone.as_str()).collect();
    assert_eq!(zones, ["east", "north", "west", "east", "north", "west"]);
}

#[test]
fn hosts_are_even_however_empty_one_is() {
    let plan = checked(&input([host("h1", "a", 500), host("h2", "a", 40), host("h3", "a", 40)], [pool("web", 6, 4)]));
    assert_eq!(per_host(&plan, "web", ["h1", "h2", "h3"]), [2, 2, 2]);
    assert!(slots(&plan, "web").iter().all(|slot| slot.steering == Steering::Free));
}

#[test]
fn a_soft_taint_is_followed_until_the_other_hosts_are_full() {
    let taint = Taint { key: "unpatched".into(), effect: "PreferNoSchedule".into(), ..Taint::default() };
    let hosts = || [edit(host("h1", "a", 64), |host| host.taints.push(taint.clone())), host("h2", "a", 16)];
    let tolerant =
        |shape: &mut Shape| shape.tolerations.push(Toleration { operator: "Exists".into(), ..Toleration::default() });
    let fond = |shape: &mut Shape| shape.preferred.push((100, Selector::label_in(HOSTNAME, ["h1"])));
    for (case, web, expected) in [
        ("room elsewhere", pool("web", 2, 4), [0, 2]),
        ("too little", pool("web", 5, 4), [1, 4]),
        ("tolerated", shaped(pool("web", 2, 4), tolerant), [1, 1]),
        ("it outweighs a preference", shaped(pool("web", 2, 4), fond), [0, 2]),
    ] {
        assert_eq!(per_host(&checked(&input(hosts(), [web])), "web", ["h1", "h2"]), expected, "{case}");
    }
}

#[test]
fn the_scheduler_is_led_where_lopsided_load_would_outvote_its_spread() {
    for (case, replicas, has_preferences, expected) in [
        ("two on each host", 6, false, Steering::Pin),
        ("one on each host", 3, false, Steering::Free),
        ("the user has preferences", 6, true, Steering::Free),
    ] {
        let busy = |name| edit(host(name, "a", 64), |host| host.used.add("memory", 40 * GI));
        let web = shaped(pool("web", replicas, 4), |shape| shape.has_preferences = has_preferences);
        let plan = checked(&input([host("h1", "a", 512), busy("h2"), busy("h3")], [web]));
        assert!(slots(&plan, "web").iter().all(|slot| slot.steering == expected), "{case}");
    }
}

#[test]
fn pools_keep_apart_and_pinned_ones_count() {
    let pools = [pool("a", 1, 1), zoned(pool("b", 1, 1), Zoning::Pinned("east".into())), pool("c", 0, 1)];
    let plan = checked(&input(three_zones([9, 9, 9]), pools));
    assert_eq!(["a", "b", "c"].map(|pool| zone_of(&plan, pool)), [Some("north"), Some("east"), Some("west")]);
}

#[test]
fn an_empty_pool_gets_a_zone_where_a_machine_would_fit() {
    let plan = checked(&input(three_zones([2, 2, 9]), [pool("big", 0, 4), pool("huge", 0, 99)]));
    assert_eq!([zone_of(&plan, "big"), zone_of(&plan, "huge")], [Some("west"), None]);
}

#[test]
fn room_for_a_surge_breaks_a_tie() {
    let plan = checked(&input(three_zones([4, 4, 6]), [Pool { surge: 1, ..pool("web", 2, 2) }]));
    assert_eq!(zone_of(&plan, "web"), Some("west"));
}

#[test]
fn a_recorded_zone_gives_way_only_to_running_more_machines() {
    for (case, recorded, rival_gib, expected) in [
        ("kept though another pool must share it", "west", 1, "west"),
        ("given up to a pool that fits nowhere else", "west", 9, "east"),
        ("gone", "south", 1, "east"),
        ("too small now", "north", 1, "east"),
    ] {
        let rival = zoned(pool("rival", 1, rival_gib), Zoning::Pinned("west".into()));
        let plan = checked(&input(
            three_zones([4, 3, 9]),
            [zoned(pool("web", 2, 2), Zoning::Recorded(recorded.into())), rival],
        ));
        assert_eq!((zone_of(&plan, "web"), placed(&plan)), (Some(expected), 3), "{case}");
    }
}

#[test]
fn tied_pools_go_where_both_fit() {
    let web = edit(pool("web", 1, 4), |pool| pool.same_zone_as = vec![id("cache")]);
    let plan = checked(&input(three_zones([5, 8, 5]), [web, pool("cache", 1, 4)]));
    assert_eq!([zone_of(&plan, "web"), zone_of(&plan, "cache")], [Some("north"); 2]);
}

#[test]
fn a_control_plane_outranks_more_numerous_workers() {
    let control_plane = Pool { control_plane: true, ..zoned(pool("cp", 1, 8), Zoning::Spread) };
    let plan = checked(&input([host("h1", "a", 8)], [pool("web", 8, 1), control_plane]));
    assert_eq!((slots(&plan, "cp").len(), slots(&plan, "web").len()), (1, 0));
}

#[test]
fn a_control_plane_shares_hosts_only_when_there_are_too_few() {
    for (hosts, limit, expected) in [(3, 1, [1, 1, 1]), (2, 2, [2, 1, 0]), (1, 3, [3, 0, 0])] {
        let hosts = (1..=hosts).map(|at| host(&format!("h{at}"), "a", 100 / at));
        let plan = checked(&input(hosts, [Pool { control_plane: true, ..zoned(pool("cp", 3, 1), Zoning::Spread) }]));
        assert_eq!(per_host(&plan, "cp", ["h1", "h2", "h3"]), expected);
        assert_eq!(plan.pools[0].batches[0].max_per_host, Some(limit));
    }
}

#[test]
fn outgoing_machines_are_avoided_but_do_not_count_towards_a_limit() {
    for (hosts, expected) in [(2, "h1"), (3, "h3")] {
        let mut web =
            shaped(zoned(pool("web", 1, 1), Zoning::Settled("a".into())), |shape| shape.max_per_host = Some(1));
        web.members = vec![member("m1", "old", "a", "h1"), member("m2", "", "a", "h2")];
        let plan = checked(&input((1..=hosts).map(|at| host(&format!("h{at}"), "a", 100 / at)), [web]));
        assert_eq!(slots(&plan, "web")[0].host, Some(expected.into()));
    }
}

#[test]
fn a_decided_machine_keeps_its_room() {
    let mut first = zoned(pool("first", 0, 8), Zoning::Settled("east".into()));
    first.id.cluster = "elm".into();
    first.members = vec![member("m", "", "east", "h1")];
    let reservations = vec![reserved(&first.members[0], 8)];
    let input = Input { reservations, ..input(three_zones([9, 9, 0]), [first, pool("web", 1, 8)]) };
    assert_eq!(zone_of(&checked(&input), "web"), Some("north"));
}

#[test]
fn a_tight_zone_is_steered_as_firmly_as_the_platform_allows() {
    for (can_pin, expected) in [(true, Steering::Pin), (false, Steering::Prefer)] {
        let tight = input([host("h1", "a", 8), host("h2", "a", 4)], [pool("big", 1, 8), pool("small", 2, 2)]);
        let plan = checked(&Input { can_pin, ..tight });
        assert_eq!(slots(&plan, "small").iter().map(|slot| slot.steering).collect::<Vec<_>>(), [expected; 2]);
    }
}

#[test]
fn local_volumes_are_handed_out_once() {
    let local = |size| VolumeRequest { class: "local".into(), size, ..VolumeRequest::default() };
    let volume = |host: &str, size| FreeVolume {
        offer: local(size),
        reach: Selector::label_in(HOSTNAME, [host]),
        site: SiteId::default(),
    };
    let disk = |size| Disk { reach: Selector::nowhere(), unbound: Some(local(size)), ..Disk::default() };
    let db = shaped(pool("db", 3, 1), |shape| shape.disks = vec![disk(10), disk(100)]);
    let mut input = input([host("h1", "a", 9), host("h2", "a", 9), host("h3", "a", 9)], [db]);
    input.free_volumes =
        vec![volume("h1", 100), volume("h2", 10), volume("h2", 100), volume("h3", 10), volume("h3", 10)];
    assert_eq!(per_host(&checked(&input), "db", ["h1", "h2", "h3"]), [0, 1, 0]);
}

#[test]
fn declared_zones_are_chosen_without_seeing_hosts() {
    let offered = |pool| Pool { offered_zones: Some(["east".into(), "west".into()].into()), ..pool };
    let disk = Disk { reach: Selector::label_in(ZONE, ["west"]), ..Disk::default() };
    let pools = [
        shaped(pool("a", 9, 999), |shape| shape.disks = vec![disk]),
        pool("b", 1, 1),
        zoned(pool("c", 4, 1), Zoning::Spread),
    ];
    let plan = checked(&Input { pools: pools.map(offered).into(), ..Input::default() });
    assert_eq!([zone_of(&plan, "a"), zone_of(&plan, "b")], [Some("west"), Some("east")]);
    assert_eq!(slots(&plan, "c").iter().filter(|slot| slot.zone == "east" && slot.host.is_none()).count(), 2);
}
