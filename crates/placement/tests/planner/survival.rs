//! Whether a fleet survives a loss, and which hosts would make it.

use std::collections::BTreeSet;

use berth_placement::*;
use fastrand::Rng;

use crate::{builders::*, random};

/// The planned machines run, and no others are wanted.
fn running(mut input: Input) -> Input {
    input.pools.iter_mut().for_each(|pool| pool.apart_from.clear());
    let plan = checked(&input);
    let settled = Settled::new(&input, &plan);
    input.reservations = plan.reservations(&input).map(|(_, room)| Reservation { steered: false, ..room }).collect();
    input.pools =
        (0..input.pools.len()).map(|at| edit(settled.pool(at).clone(), |pool| pool.batches[0].count = 0)).collect();
    input
}

/// Tries every zone for each pool or machine that may change zone, and every host.
fn survives(input: &Input, added: &[Host], key: &str) -> bool {
    let values: BTreeSet<_> = input.hosts.iter().flatten().map(|host| &host.labels[key]).collect();
    values.into_iter().all(|value| {
        let mut hosts: Vec<_> =
            input.hosts.iter().flatten().chain(added).filter(|host| host.labels[key] != *value).cloned().collect();
        let live: BTreeSet<_> = hosts.iter().map(|host| host.zone(ZONE).to_owned()).collect();
        let mut ways: Vec<Vec<(&Pool, &str)>> = vec![Vec::new()];
        for pool in &input.pools {
            let mut lost = 0;
            for member in &pool.members {
                let Some(host) = hosts.iter_mut().find(|host| Some(&host.id) == member.host.as_ref()) else {
                    lost += 1;
                    continue;
                };
                host.used.add_all(&pool.batches[0].shape.request);
                host.used.add(&pool.id.name, 1);
            }
            let zones: Vec<&str> = match &pool.zoning {
                Zoning::Pinned(zone) => vec![zone],
                Zoning::Settled(zone) if live.contains(zone) => vec![zone],
                _ => live.iter().map(String::as_str).collect(),
            };
            for together in if pool.zoning == Zoning::Spread { vec![1; lost] } else { vec![lost; lost.min(1)] } {
                let with = |way: &Vec<_>, zone| [way.clone(), vec![(pool, zone); together]].concat();
                ways = ways.iter().flat_map(|way| zones.iter().map(|zone| with(way, *zone))).collect();
            }
        }
        ways.iter().any(|machines| any_placement(&mut hosts, machines, &mut |_| true))
    })
}

#[test]
fn it_equals_exhaustive_search() {
    let mut survived = 0;
    let mut cured = 0;
    let mut hopeless = 0;
    for seed in 0..400 {
        let input = running(random::plain(&mut Rng::with_seed(seed), 5, 2, 3));
        let key = [HOSTNAME, "rack", ZONE][seed as usize % 3];
        let threat = Threat { key, is_asked_about: &|_| true };
        let like = &input.hosts.as_ref().unwrap()[0];
        assert_eq!(threat.shortfall(&input).is_none(), survives(&input, &[], key), "seed {seed}");

        let zones = Vec::from_iter(BTreeSet::from_iter(input.hosts.iter().flatten().map(|host| host.zone(ZONE))));
        let copies = |zones: &[&str]| -> Vec<_> {
            let copy = |(at, zone): (usize, &&str)| {
                let name = format!("new{at}");
                let named =
                    labelled(labelled(Host { id: name.as_str().into(), ..like.clone() }, HOSTNAME, &name), key, &name);
                labelled(named, ZONE, zone)
            };
            zones.iter().enumerate().map(copy).collect()
        };
        let addition = threat.hosts_to_add(&input, like, &ZONE.into());
        if !addition.beyond_help.is_empty() {
            assert!(!survives(&input, &copies(&zones.repeat(2)), key), "seed {seed}: hosts would help");
            hopeless += 1;
            continue;
        }
        let added: Vec<_> =
            addition.hosts.iter().flat_map(|(zone, count)| vec![zone.as_str(); *count as usize]).collect();
        assert!(addition.is_fewest && survives(&input, &copies(&added), key), "seed {seed}: {addition:?}");
        let mut fewer = if added.is_empty() { Vec::new() } else { vec![Vec::new()] };
        for _ in 1..added.len() {
            let longer = fewer.iter().flat_map(|way| zones.iter().map(move |zone| [way.clone(), vec![*zone]].concat()));
            fewer = longer.filter(|way| way.is_sorted()).collect();
        }
        assert!(
            fewer.iter().all(|way| !survives(&input, &copies(way), key)),
            "seed {seed}: fewer than {addition:?} would do"
        );
        *if added.is_empty() { &mut survived } else { &mut cured } += 1;
    }
    assert!(survived > 40 && cured > 40 && hopeless > 40, "{survived}, {cured} and {hopeless}");
}

#[test]
fn a_control_planes_successor_needs_room_in_its_own_zone() {
    let hosts = [host("a1", "a", 9), host("a2", "a", 1), host("b1", "b", 9), host("b2", "b", 9)];
    let input = running(input(hosts, [Pool { control_plane: true, ..zoned(pool("cp", 2, 4), Zoning::Spread) }]));
    let threat = Threat { key: HOSTNAME, is_asked_about: &|_| true };
    assert_eq!(threat.shortfall(&input).unwrap().lost.as_deref(), Some("a1"));
    assert_eq!(threat.hosts_to_add(&input, &host("like", "b", 9), &ZONE.into()).hosts, [("a".into(), 1)].into());
}
