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
        let threat = Threat { key: Some(key), is_asked_about: &|_| true };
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
        let addition = threat.hosts_to_add(&input, &[like], &ZONE.into());
        if !addition.beyond_help.is_empty() {
            assert!(!survives(&input, &copies(&zones.repeat(2)), key), "seed {seed}: hosts would help");
            hopeless += 1;
            continue;
        }
        let added: Vec<_> =
            addition.hosts.iter().flat_map(|((zone, _), count)| vec![zone.as_str(); *count as usize]).collect();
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
    let threat = Threat { key: Some(HOSTNAME), is_asked_about: &|_| true };
    assert_eq!(threat.shortfall(&input).unwrap().lost.as_deref(), Some("a1"));
    assert_eq!(
        threat.hosts_to_add(&input, &[&host("like", "b", 9)], &ZONE.into()).hosts,
        [(("a".into(), 0), 1)].into()
    );
}

/// Tries every zone for each pool, or for each machine of a Spread pool, and every host.
fn all_fit(pools: &[Pool], mut hosts: Vec<Host>) -> bool {
    let zones = BTreeSet::from_iter(hosts.iter().map(|host| host.zone(ZONE).to_owned()));
    let mut ways: Vec<Vec<(&Pool, &str)>> = vec![Vec::new()];
    for pool in pools {
        let count = pool.batches[0].count as usize;
        let open: Vec<_> = zones.iter().filter(|zone| pool.zoning.fixed().is_none_or(|own| own == *zone)).collect();
        for together in if pool.zoning == Zoning::Spread { vec![1; count] } else { vec![count] } {
            let with = |way: &Vec<_>, zone| [way.clone(), vec![(pool, zone); together]].concat();
            ways = ways.iter().flat_map(|way| open.iter().map(|zone| with(way, zone.as_str()))).collect();
        }
    }
    ways.iter().any(|machines| any_placement(&mut hosts, machines, &mut |_| true))
}

#[test]
fn the_hosts_of_two_kinds_that_growth_needs_equal_exhaustive_search() {
    let mut seen = BTreeSet::new();
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let hosts = [host("a1", "a", rng.i64(2..9)), host("b1", "b", rng.i64(2..9))];
        let zonings = [Zoning::Open, Zoning::Spread, Zoning::Pinned("b".into())];
        let mut grown = |name| zoned(pool(name, rng.u32(1..=3), rng.i64(2..=5)), rng.choice(zonings.clone()).unwrap());
        let pools = [grown("web"), shaped(grown("db"), |shape| shape.max_per_host = Some(2))];
        let input = input(hosts.clone(), pools);
        let gpu = |host: Host| edit(host, |host| host.allocatable.add("gpu", 2));
        let kinds = [host("plain", "a", 10), gpu(host("special", "a", 5))];
        let needs_gpu = seed % 2 == 0;
        let input = edit(input, |input| input.pools[1].batches[0].shape.request.add("gpu", needs_gpu.into()));

        let with = |added: &[(&str, usize)]| {
            let copy = |(at, (zone, kind)): (usize, &(&str, usize))| Host {
                allocatable: kinds[*kind].allocatable.clone(),
                ..host(&format!("new{at}"), zone, 0)
            };
            all_fit(&input.pools, hosts.iter().cloned().chain(added.iter().enumerate().map(copy)).collect())
        };
        let threat = Threat { key: None, is_asked_about: &|_| true };
        let addition = threat.hosts_to_add(&input, &[&kinds[0], &kinds[1]], &ZONE.into());
        let added: Vec<_> = addition
            .hosts
            .iter()
            .flat_map(|((zone, kind), count)| vec![(zone.as_str(), *kind); *count as usize])
            .collect();
        assert!(addition.beyond_help.is_empty() && addition.is_fewest && with(&added), "seed {seed}: {addition:?}");
        assert_eq!(threat.shortfall(&input).is_none(), with(&[]), "seed {seed}");

        let choices = [("a", 0), ("a", 1), ("b", 0), ("b", 1)];
        let mut fewer = if added.is_empty() { Vec::new() } else { vec![Vec::new()] };
        for _ in 1..added.len() {
            let longer = fewer.iter().flat_map(|way| choices.map(|choice| [way.clone(), vec![choice]].concat()));
            fewer = longer.filter(|way| way.is_sorted()).collect();
        }
        assert!(fewer.iter().all(|way| !with(way)), "seed {seed}: fewer than {addition:?} would do");
        seen.insert(BTreeSet::from_iter(added.iter().map(|(_, kind)| *kind)).len());
    }
    assert_eq!(seen, [0, 1, 2].into());
}
