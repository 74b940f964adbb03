use std::collections::BTreeSet;

use berth_placement::*;
use fastrand::Rng;

use crate::builders::*;

/// A settled pool of 1Gi machines, on hosts given as (machines held, places in all).
fn settled(hosts: &[(u32, u32)], limit: Option<u32>) -> Input {
    let mut web = shaped(zoned(pool("web", 0, 1), Zoning::Settled("a".into())), |shape| shape.max_per_host = limit);
    let mut fleet = Vec::new();
    for (at, &(held, places)) in hosts.iter().enumerate() {
        let name = format!("h{at}");
        fleet.push(edit(host(&name, "a", places.into()), |host| host.used.add("memory", i64::from(held) * GI)));
        web.members.extend((0..held).map(|number| member(&format!("{name}-{number}"), "", "a", &name)));
    }
    input(fleet, [web])
}

fn rollout(input: &Input) -> Rollout {
    Headroom::after(input, &plan(input)).unwrap().rollout(&input.pools[0], &["a".into()])
}

/// Whether some choice of hosts and of victims leaves a surge rollout stuck. Hosts are (old, new, places).
fn can_jam(hosts: Vec<(u32, u32, u32)>, limit: u32, seen: &mut BTreeSet<Vec<(u32, u32, u32)>>) -> bool {
    if hosts.iter().all(|(old, ..)| *old == 0) || !seen.insert(hosts.clone()) {
        return false;
    }
    let open: Vec<_> =
        (0..hosts.len()).filter(|&at| hosts[at].1 < limit && hosts[at].0 + hosts[at].1 < hosts[at].2).collect();
    let steps =
        open.iter().flat_map(|&to| (0..hosts.len()).filter(|&from| hosts[from].0 > 0).map(move |from| (to, from)));
    let after = |(to, from): (usize, usize)| {
        edit(hosts.clone(), |hosts| {
            hosts[to].1 += 1;
            hosts[from].0 -= 1;
        })
    };
    open.is_empty() || steps.map(after).collect::<Vec<_>>().into_iter().any(|hosts| can_jam(hosts, limit, seen))
}

#[test]
fn a_rollout_is_called_possible_exactly_when_no_order_can_jam_it() {
    let mut jams = 0;
    for seed in 0..3000 {
        let rng = &mut Rng::with_seed(seed);
        let limit = rng.u32(1..4);
        let hosts: Vec<_> = (0..rng.u8(1..5))
            .map(|_| rng.u32(..=limit))
            .collect::<Vec<_>>()
            .into_iter()
            .map(|held| (held, held + rng.u32(..3)))
            .collect();
        let expected =
            can_jam(hosts.iter().map(|&(held, places)| (held, 0, places)).collect(), limit, &mut BTreeSet::new());
        assert_eq!(rollout(&settled(&hosts, Some(limit))) != Rollout::Finishes, expected, "{hosts:?} at limit {limit}");
        jams += usize::from(expected);
    }
    assert!(jams > 300);
}

#[test]
fn the_verdict_on_a_rollout_says_why() {
    assert_eq!(rollout(&settled(&[(1, 1), (1, 1)], None)), Rollout::NoRoom { zone: Some("a".into()) });
    assert_eq!(
        rollout(&settled(&[(1, 2), (1, 2), (1, 1)], Some(1))),
        Rollout::CanJam { limit: 1, full_hosts: vec!["h2".into()] }
    );
    let control_plane = |hosts| rollout(&edit(settled(hosts, None), |input| input.pools[0].control_plane = true));
    assert_eq!(control_plane(&[(1, 2), (1, 2), (1, 2)]), Rollout::SharesHosts(["a".into()].into()));
    assert_eq!(control_plane(&[(1, 1), (1, 1), (1, 1), (0, 1)]), Rollout::Finishes);
}

#[test]
fn a_target_is_another_host_in_the_zone_with_room_and_below_the_limit() {
    let mut input = settled(&[(1, 9), (1, 9), (0, 0), (0, 9)], Some(1));
    input.hosts.as_mut().unwrap().push(host("elsewhere", "b", 9));
    let headroom = Headroom::after(&input, &plan(&input)).unwrap();
    let web = &input.pools[0];
    let targets: Vec<_> =
        headroom.targets(web, &web.members[0], &web.batches[0].shape).map(|host| &*host.id.node).collect();
    assert_eq!(targets, ["h3"]);
}
