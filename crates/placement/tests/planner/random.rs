//! Seeded inputs.

use berth_placement::*;
use fastrand::Rng;

use crate::builders::*;

const ZONES: [&str; 3] = ["a", "b", "c"];

fn one_in(rng: &mut Rng, chances: u8) -> bool {
    rng.u8(..chances) == 0
}

/// Hosts, sizes, limits, selectors and zoning: what `exhaustive` can score.
pub(crate) fn plain(rng: &mut Rng, most_hosts: usize, most_pools: usize, most_replicas: u32) -> Input {
    let hosts: Vec<_> = (0..rng.usize(1..=most_hosts))
        .map(|at| {
            let host = host(&format!("h{at}"), ZONES[rng.usize(..3)], rng.i64(2..16));
            edit(labelled(host, "rack", &rng.u8(..2).to_string()), |host| {
                host.allocatable =
                    Resources::from([("memory", host.allocatable.get("memory")), ("cpu", rng.i64(2..9) * 1000)]);
            })
        })
        .collect();
    let pools = (0..rng.usize(1..=most_pools)).map(|at| {
        let mut pool = pool(&format!("p{at}"), rng.u32(1..=most_replicas), rng.i64(1..6));
        pool.surge = rng.u32(..2);
        pool.zoning = match rng.u8(..8) {
            0 => Zoning::Pinned(ZONES[rng.usize(..3)].into()),
            1 | 2 => Zoning::Spread,
            _ => Zoning::Open,
        };
        pool.apart_from.extend((at > 0 && one_in(rng, 6)).then(|| id(&format!("p{}", rng.usize(..at)))));
        shaped(pool, |shape| {
            shape.request.add("cpu", rng.i64(0..3) * 1000);
            shape.max_per_host = one_in(rng, 4).then(|| rng.u32(1..3));
            let selector = Selector::label_in("rack", ["1"]);
            shape.rules.extend(one_in(rng, 6).then(|| Rule { kind: RuleKind::User("rack".into()), selector }));
            let hosts = Selector::label_in(HOSTNAME, [format!("h{}", rng.usize(..most_hosts))]);
            shape.preferred.extend(one_in(rng, 6).then_some((10, hosts)));
        })
    });
    input(hosts, pools.collect::<Vec<_>>())
}

/// Every kind of rule at once.
pub(crate) fn intricate(rng: &mut Rng) -> Input {
    let mut input = plain(rng, 9, 6, 6);
    let hosts = input.hosts.as_mut().unwrap();
    let local = |size: i64| VolumeRequest { class: "local".into(), size, ..VolumeRequest::default() };
    for host in hosts.iter_mut() {
        (host.down, host.cordoned) = (one_in(rng, 15), one_in(rng, 15));
        host.taints.extend(one_in(rng, 8).then(|| Taint {
            key: "gpu".into(),
            effect: "NoSchedule".into(),
            ..Taint::default()
        }));
        host.used.add("memory", rng.i64(0..3) * GI);
        let reach = Selector::label_in(HOSTNAME, [&*host.id.node]);
        input.free_volumes.extend((0..rng.u8(..4)).map(|_| FreeVolume {
            offer: local(rng.i64(1..4)),
            reach: reach.clone(),
            site: SiteId::default(),
        }));
    }
    let count = input.pools.len();
    for pool in &mut input.pools {
        pool.id.cluster = if one_in(rng, 8) { "elm".into() } else { "oak".into() };
        pool.zone_key = if pool.id.cluster == "elm" { "rack".into() } else { ZONE.into() };
        pool.apart_from.retain(|_| pool.id.cluster == "oak");
        pool.same_zone_as
            .extend((one_in(rng, 5) && pool.id.cluster == "oak").then(|| id(&format!("p{}", rng.usize(..count)))));
        pool.offered_zones = one_in(rng, 8).then(|| ["a".into(), "b".into()].into());
        if pool.zoning == Zoning::Open && one_in(rng, 3) {
            pool.zoning = Zoning::Recorded(ZONES[rng.usize(..3)].into());
        }
        let batch = &mut pool.batches[0];
        batch.count *= u32::from(!one_in(rng, 10));
        let shape = &mut batch.shape;
        shape.tolerations.extend(rng.bool().then(|| Toleration { operator: "Exists".into(), ..Toleration::default() }));
        for _ in 0..rng.u8(..8).saturating_sub(5) {
            shape.disks.push(Disk {
                reach: Selector::nowhere(),
                unbound: Some(local(rng.i64(1..4))),
                ..Disk::default()
            });
        }
        for key in [HOSTNAME, "rack", ZONE].into_iter().filter(|_| one_in(rng, 7)).collect::<Vec<_>>() {
            let max_skew = rng.u32(1..3);
            let min_domains = rng.u32(..4);
            let honor_taints = rng.bool();
            shape.hard_spread.push(HardSpread {
                key: key.into(),
                max_skew,
                min_domains,
                honor_taints,
                ..HardSpread::default()
            });
        }
        if pool.zoning == Zoning::Spread && one_in(rng, 3) {
            pool.control_plane = true;
            pool.batches[0].shape.hard_spread.clear();
            pool.batches.push(Batch { count: 1, zone: Some(ZONES[rng.usize(..3)].into()), ..pool.batches[0].clone() });
        }
        for at in 0..rng.usize(..3) * usize::from(one_in(rng, 3)) {
            let host = &hosts[rng.usize(..hosts.len())];
            let member = member(&format!("m{at}"), ["", "old"][rng.usize(..2)], pool.zone_key.of(host), &host.id.node);
            input.reservations.extend(rng.bool().then(|| reserved(&member, 1)));
            if matches!(pool.zoning, Zoning::Open | Zoning::Recorded(_)) {
                pool.zoning = Zoning::Settled(member.zone.clone());
            }
            pool.members.push(member);
        }
    }
    input
}
