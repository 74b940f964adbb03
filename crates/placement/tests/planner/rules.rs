use berth_placement::*;

use crate::builders::*;

fn slot(host: &str, steering: Steering) -> Slot {
    Slot { zone: "a".into(), host: Some(host.into()), steering }
}

fn fence<'a>(user: &'a [Selector], disks: &'a [Disk]) -> Fence<'a> {
    Fence { zone_key: ZONE, zone: Some("a"), architecture: "arm64", user, disks, pin: None }
}

#[test]
fn a_control_plane_machine_names_the_peers_that_it_can_keep_away_from() {
    let members = [member("old-1", "out", "a", "h1"), member("new-2", "", "a", "h2")];
    for (case, host, limit, expected) in [
        ("a free host: all of them", "h3", 1, &["new-2", "old-1"][..]),
        ("beside an outgoing one: those that stay", "h1", 1, &["new-2"]),
        ("too few hosts: none", "h2", 2, &[]),
    ] {
        let assignment = Assignment::for_control_plane(&slot(host, Steering::Free), "", Some(limit), &members);
        assert_eq!(assignment.separate_from.iter().collect::<Vec<_>>(), expected, "{case}");
    }
}

#[test]
fn a_worker_avoids_outgoing_revisions_only_where_the_plan_does() {
    let members = [member("old-1", "r1", "a", "h1")];
    assert_eq!(
        Assignment::for_worker(&slot("h2", Steering::Free), "r2", &members).avoid_revisions,
        ["r1".into()].into()
    );
    assert!(Assignment::for_worker(&slot("h1", Steering::Free), "r2", &members).avoid_revisions.is_empty());
}

#[test]
fn the_even_spread_gives_way_to_the_user_and_to_a_preferred_host() {
    for (steering, limit, user_spreads, expected) in [
        (Steering::Free, None, false, vec![HostSpread::Even]),
        (Steering::Pin, Some(2), false, vec![HostSpread::AtMost(2), HostSpread::Even]),
        (Steering::Free, None, true, vec![]),
        (Steering::Prefer, Some(2), false, vec![HostSpread::AtMost(2)]),
    ] {
        let assignment = Assignment::for_worker(&slot("h1", steering), "", &[]);
        assert_eq!(Rules::for_worker(Selector::anywhere(), &assignment, limit, user_spreads).spread, expected);
    }
}

#[test]
fn the_fence_reaches_every_term_of_the_user() {
    let user = [Selector::union([
        Selector::label_in("kubernetes.io/arch", ["amd64", "arm64"]),
        Selector::label_in("rack", ["1"]),
    ])];
    let selector = fence(&user, &[]).selector(Vec::new).unwrap();
    let candidate = |zone, arch| labelled(labelled(host("h", zone, 1), "rack", "1"), "kubernetes.io/arch", arch);
    let verdicts =
        [("a", "arm64"), ("a", "amd64"), ("b", "arm64")].map(|(zone, arch)| selector.matches(&candidate(zone, arch)));
    assert_eq!(verdicts, [true, false, false]);
}

#[test]
fn only_hotplugged_disks_are_fenced() {
    let disk = |hotplug| [Disk { reach: Selector::label_in(ZONE, ["b"]), hotplug, ..Disk::default() }];
    assert!(fence(&[], &disk(true)).selector(Vec::new).unwrap().is_nowhere());
    assert!(!fence(&[], &disk(false)).selector(Vec::new).unwrap().is_nowhere());
}

#[test]
fn seven_volumes_of_four_terms_give_a_small_selector() {
    let host_with = |name: &str, value: &str| {
        let labels = (0..7).flat_map(|disk| [format!("rack{disk}"), format!("row{disk}")]);
        labels
            .fold(labelled(host(name, "a", 1), "kubernetes.io/arch", "arm64"), |host, key| labelled(host, &key, value))
    };
    let hosts = || vec![host_with("near", "0"), host_with("far", "9")];
    for (case, keys) in [
        ("one key", (|_| vec!["rack0".into()]) as fn(u8) -> Vec<String>),
        ("a key each", |disk| vec![format!("rack{disk}")]),
        ("two keys each", |disk| vec![format!("rack{disk}"), format!("row{disk}")]),
    ] {
        let term =
            |disk, value: u8| Selector::labels(&keys(disk).into_iter().map(|key| (key, value.to_string())).collect());
        let reach = |disk| Selector::union((0..4).map(|value| term(disk, value)));
        let disks: Vec<_> = (0..7).map(|disk| Disk { reach: reach(disk), hotplug: true, ..Disk::default() }).collect();
        let selector = fence(&[], &disks).selector(hosts).unwrap();
        assert_eq!(selector.to_terms().unwrap().len(), 1, "{case}");
        assert_eq!(hosts().iter().map(|host| selector.matches(host)).collect::<Vec<_>>(), [true, false], "{case}");
    }
}

#[test]
fn legacy_zone_labels_limit_a_volume() {
    let ga = "topology.kubernetes.io/zone";
    let beta = "failure-domain.beta.kubernetes.io/zone";
    for (on_volume, on_host, expected) in [
        ((ga, "a__b"), Some((ga, "b")), true),
        ((ga, "a__b"), Some((ga, "c")), false),
        ((ga, "a____b"), Some((ga, "c")), true),
        ((beta, "a"), Some((ga, "a")), true),
        ((ga, "a"), Some((beta, "a")), false),
        ((ga, "a"), Some(("topology.kubernetes.io/region", "r")), false),
        ((ga, "a"), None, true),
    ] {
        let reach = volume_reach(None, &[(on_volume.0.into(), on_volume.1.into())].into());
        let host = on_host.into_iter().fold(Host::default(), |host, (key, value)| labelled(host, key, value));
        assert_eq!(reach.matches(&host), expected, "{on_volume:?} on {on_host:?}");
    }
}
