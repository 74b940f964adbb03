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

/// Those rules, with quotas, address pools by zone, storage of limited size, and priorities.
pub(crate) fn rationed(rng: &mut Rng) -> Input {
    let mut input = if rng.bool() { intricate(rng) } else { plain(rng, 9, 6, 6) };
    let pool_in = |zone: &str| AllowanceId::Addresses(zone.into());
    let limits = ZONES.map(|zone| (pool_in(zone), rng.i64(0..8)));
    input.allowances = limits.into_iter().chain([(quota(), rng.i64(0..30) * GI)]).collect();

    let key = [HOSTNAME, "rack", ZONE][rng.usize(..3)];
    let hosts = input.hosts.as_mut().unwrap();
    let values: std::collections::BTreeSet<_> = hosts.iter().map(|host| host.labels[key].clone()).collect();
    let segment = |value: String| Segment {
        reach: Selector::label_in(key, [value]),
        free: rng.i64(0..12),
        largest: rng.i64(2..5),
    };
    input.class_rooms = vec![ClassRoom {
        class: "lvm".into(),
        segments: values.into_iter().map(segment).collect(),
        ..ClassRoom::default()
    }];

    let has_ranks = one_in(rng, 3);
    for host in hosts.iter_mut().filter(|_| has_ranks) {
        let batch_job = Resources::from([("memory", rng.i64(0..=host.allocatable.get("memory") / GI) * GI)]);
        host.used.add_all(&batch_job);
        host.used_by_priority.insert(rng.i32(-1..2), batch_job);
    }
    for pool in &mut input.pools {
        let [has_quota, has_addresses, has_disk] = [(); 3].map(|()| rng.bool());
        let priority = Priority { value: if has_ranks { rng.i32(0..3) } else { 0 }, preempts: !one_in(rng, 5) };
        let size = rng.i64(1..4);
        for batch in &mut pool.batches {
            batch.shape.priority = priority;
            let amount = batch.shape.request.get("memory");
            batch.draws.extend(has_quota.then(|| Draw { allowance: quota(), amount, zones: None }));
            let address = |zone: &str| Draw { allowance: pool_in(zone), amount: 1, zones: Some([zone.into()].into()) };
            batch.draws.extend(ZONES.into_iter().filter(|_| has_addresses).map(address));
            batch.shape.disks.extend(has_disk.then(|| new_disk("lvm", size)));
        }
    }
    input
}
