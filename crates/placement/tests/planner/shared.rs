//! Hosts that many clusters share.

use berth_placement::*;
use fastrand::Rng;

use crate::builders::*;

fn of_cluster(cluster: usize, pool: Pool) -> Pool {
    edit(pool, |pool| pool.id.cluster = format!("c{cluster}"))
}

#[test]
fn zones_fill_in_proportion_to_their_size() {
    for (sizes, zoning, replicas) in
        [([9, 6, 5, 4], Zoning::Open, 3), ([1, 2, 2, 7], Zoning::Open, 2), ([9, 6, 5, 4], Zoning::Spread, 1)]
    {
        let racks = sizes.into_iter().enumerate();
        let hosts = racks
            .flat_map(|(rack, size)| (0..size).map(move |at| host(&format!("{rack}-{at}"), &rack.to_string(), 256)));
        let pools = (0..24).map(|cluster| of_cluster(cluster, zoned(pool("web", replicas, 16), zoning.clone())));
        let plan = checked(&input(hosts, pools));
        for (rack, size) in sizes.into_iter().enumerate() {
            let held = slots(&plan, "web").iter().filter(|slot| slot.zone == rack.to_string()).count() as u32;
            let share = 24 * replicas * size / sizes.iter().sum::<u32>();
            assert!(held.abs_diff(share) <= replicas, "{sizes:?}: rack {rack} has {held}, not {share}");
        }
    }
}

#[test]
fn what_others_run_counts_towards_a_zones_fullness() {
    let busy = edit(host("h1", "a", 64), |host| host.used.add("memory", 20 * GI));
    assert_eq!(zone_of(&checked(&input([busy, host("h2", "b", 48)], [pool("web", 1, 4)])), "web"), Some("b"));
}

#[test]
fn a_preferred_host_outranks_an_emptier_zone_but_not_separate_zones() {
    let web = shaped(pool("web", 1, 4), |shape| shape.preferred = vec![(1, Selector::label_in(HOSTNAME, ["h3"]))]);
    let hosts = || [host("h1", "a", 99), host("h2", "b", 20), host("h3", "b", 9)];
    assert_eq!(slots(&checked(&input(hosts(), [web.clone()])), "web")[0].host, Some("h3".into()));
    let db = zoned(pool("db", 1, 1), Zoning::Pinned("b".into()));
    assert_eq!(zone_of(&checked(&input(hosts(), [web, db])), "web"), Some("a"));
}

/// Hosts are cut to the measure of a hidden placement, in CPU and in memory.
fn planted(rng: &mut Rng, clusters: usize, spare_percent: i64) -> Input {
    let mut pools = Vec::new();
    let mut hidden = [const { Vec::new() }; 3];
    for cluster in 0..clusters {
        (0..3).for_each(|zone| hidden[zone].push(pools.len()));
        pools.push(of_cluster(cluster, Pool { control_plane: true, ..zoned(pool("cp", 3, 4), Zoning::Spread) }));
        let zones = [(); 3].map(|()| rng.usize(..3));
        for (at, zone) in zones.into_iter().enumerate() {
            let mut pool = of_cluster(cluster, pool(&format!("p{at}"), rng.u32(2..9), rng.i64(3..50)));
            pool.batches[0].shape.request.add("cpu", rng.i64(0..8) * 1000);
            pool.batches[0].shape.max_per_host = (rng.u8(..4) == 0).then_some(1);
            if at > 0 && rng.u8(..4) == 0 {
                let links = if zones[at - 1] == zone { &mut pool.same_zone_as } else { &mut pool.apart_from };
                links.push(PoolId { name: format!("p{}", at - 1), ..pool.id.clone() });
            }
            hidden[zone].extend(vec![pools.len(); pool.batches[0].count as usize]);
            pools.push(pool);
        }
    }
    let mut hosts = Vec::new();
    for (zone, mut machines) in hidden.into_iter().enumerate() {
        rng.shuffle(&mut machines);
        while !machines.is_empty() {
            let most = rng.usize(5..11);
            let mut held = Vec::new();
            machines.retain(|pool| {
                let stays = held.len() == most || held.contains(pool);
                held.extend((!stays).then_some(*pool));
                stays
            });
            let room = |name| {
                let needed: i64 = held.iter().map(|&pool| pools[pool].batches[0].shape.request.get(name)).sum();
                (name, needed * (100 + spare_percent) / 100)
            };
            let allocatable = ["cpu", "memory"].map(room).into();
            hosts.push(Host { allocatable, ..host(&format!("h{}", hosts.len()), &zone.to_string(), 0) });
        }
    }
    input(hosts, pools)
}

#[test]
fn tight_shared_fleets_are_placed_whole_in_any_order() {
    for (seed, (clusters, spare_percent)) in (0..12).zip([(12, 10), (30, 5), (60, 3)].into_iter().cycle()) {
        let rng = &mut Rng::with_seed(seed);
        let mut input = planted(rng, clusters, spare_percent);
        let plan = checked(&input);
        let wanted: u32 = input.pools.iter().map(|pool| pool.batches[0].count).sum();
        assert_eq!(placed(&plan), wanted as usize, "seed {seed}");
        rng.shuffle(input.hosts.as_mut().unwrap());
        rng.shuffle(&mut input.pools);
        assert_eq!(checked(&input), plan, "seed {seed}");
    }
}
