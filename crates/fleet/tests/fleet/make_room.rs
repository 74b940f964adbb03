//! Migrations that let a waiting machine start, and the hold on the room that they free.

use std::time::Duration;

use berth_api::keys;
use berth_fleet::{HeldRoom, Mode, Outcome, Policy, Rehearsal, advise_on_room, assess, make_room, plan_region};
use fastrand::Rng;
use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use crate::objects::*;

/// It is empty, and has no surge for which room would be kept.
fn add_big_pool(objects: &mut Objects, gib: u32) {
    let strategy = json!({"strategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}});
    objects.pool("big", 0, json!({"memory": format!("{gib}Gi")}))["spec"]["rollout"] = strategy;
}

/// A fleet reduced to memory and limits.
#[derive(Clone)]
struct Model {
    /// Each host's name, zone and free memory.
    hosts: Vec<(String, String, i64)>,
    vms: Vec<Vm>,
    wanted: i64,
}

#[derive(Clone)]
struct Vm {
    name: String,
    pool: String,
    host: usize,
    size: i64,
    limit: Option<u32>,
    has_moved: bool,
}

impl Model {
    fn of(outcome: &Outcome) -> Self {
        let input = &outcome.inputs[0];
        let hosts = input.hosts.iter().flatten();
        let hosts = hosts.map(|host| {
            (host.id.node.to_string(), host.zone(ZONE).into(), host.allocatable.get("memory") - host.used.get("memory"))
        });
        let mut model = Self { hosts: hosts.collect(), vms: Vec::new(), wanted: 0 };
        for (asked, (_, pool)) in input.pools.iter().zip(outcome.pools()) {
            let size = asked.batches[0].shape.request.get("memory");
            let limit = asked.batches[0].shape.max_per_host;
            if pool.id.name == "big" {
                model.wanted = size;
            }
            for place in &pool.places {
                let name = place.machine.as_ref().unwrap().0.name.clone();
                let host = model.host(&place.host.as_ref().unwrap().node);
                model.vms.push(Vm { name, pool: pool.id.name.clone(), host, size, limit, has_moved: false });
            }
        }
        model
    }

    fn host(&self, name: &str) -> usize {
        self.hosts.iter().position(|host| host.0 == name).unwrap()
    }

    /// `None` if the move is not allowed.
    fn moved(&self, at: usize, to: usize) -> Option<Self> {
        let vm = &self.vms[at];
        let mut next = self.clone();
        let peers = self.vms.iter().filter(|peer| peer.host == to && peer.pool == vm.pool).count() as u32;
        (next.hosts[vm.host].2, next.hosts[to].2) = (self.hosts[vm.host].2 + vm.size, self.hosts[to].2 - vm.size);
        (next.vms[at].host, next.vms[at].has_moved) = (to, true);
        let is_allowed = !vm.has_moved && to != vm.host && self.hosts[to].1 == self.hosts[vm.host].1;
        (is_allowed && next.hosts[to].2 >= 0 && vm.limit.is_none_or(|limit| peers < limit)).then_some(next)
    }

    fn has_room_within(&self, moves: usize) -> bool {
        let mut all = (0..self.vms.len()).flat_map(|at| (0..self.hosts.len()).map(move |to| (at, to)));
        self.hosts.iter().any(|host| host.2 >= self.wanted)
            || (moves > 0 && all.any(|(at, to)| self.moved(at, to).is_some_and(|next| next.has_room_within(moves - 1))))
    }
}

#[test]
fn it_takes_as_few_migrations_as_exhaustive_search() {
    let mut by_length = [0; 4];
    for seed in 0..2000 {
        let rng = &mut Rng::with_seed(seed);
        let mut objects = Objects::cluster(true);
        for host in 0..rng.usize(2..5) {
            objects.host(&format!("h{host}"), if host == 3 { "b" } else { "a" }, rng.u32(13..19));
        }
        for pool in 0..rng.usize(3..7) {
            let placement = json!({"maxPerHost": (rng.u8(..4) == 0).then(|| rng.u32(1..3))});
            objects.pool(
                &format!("p{pool}"),
                rng.u32(1..3),
                json!({"memory": format!("{}Gi", rng.u32(1..7)), "placement": placement}),
            );
        }
        add_big_pool(&mut objects, rng.u32(9..15));
        let (management, tenants) = objects.load();
        let mut fleet = Rehearsal::new(&management, &tenants);
        fleet.scale(&id("big"), 1);
        let outcome = fleet.outcome();
        if outcome
            .pools()
            .any(|(_, pool)| pool.places.len() != if pool.id.name == "big" { 0 } else { pool.replicas as usize })
        {
            continue;
        }
        let mut model = Model::of(&outcome);
        let rooms = make_room(&outcome, |_| true);
        let fewest = (0..4).find(|&moves| model.has_room_within(moves));
        assert_eq!(rooms.first().map(|room| room.moves.len()).filter(|moves| *moves < 4), fewest, "seed {seed}");
        by_length[fewest.unwrap_or(0)] += 1;
        for room in rooms {
            for next in room.moves {
                let at = model.vms.iter().position(|vm| vm.name == next.member.name).unwrap();
                model = model
                    .moved(at, model.host(&next.target.node))
                    .unwrap_or_else(|| panic!("seed {seed}: a move breaks a rule"));
            }
            assert!(model.hosts[model.host(&room.host.node)].2 >= model.wanted, "seed {seed}");
        }
    }
    assert!(by_length.iter().all(|cases| *cases >= 5), "{by_length:?}");
}

#[test]
fn a_machine_is_told_only_of_room_that_safe_migrations_could_make() {
    for (case, can_migrate, is_control_plane, expected) in [
        ("workers can move", true, false, true),
        ("their addresses would change", false, false, false),
        ("either machine is needed for quorum", true, true, false),
    ] {
        let mut objects = Objects::cluster(can_migrate);
        objects.host("h1", "a", 17);
        objects.host("h2", "a", 17);
        if is_control_plane {
            objects.control_plane(2, json!({}))
        } else {
            _ = objects.pool("web", 2, json!({}))
        }
        add_big_pool(&mut objects, 15);
        let (management, tenants) = objects.load();
        let mut fleet = Rehearsal::new(&management, &tenants);
        fleet.scale(&id("big"), 1);
        fleet.advance(usize::MAX);
        let outcome = fleet.outcome();
        let mut advice = assess(&outcome).advice;
        advise_on_room(&outcome, &mut advice);
        let told: Vec<_> = advice
            .values()
            .flat_map(|advice| &advice.unplaced)
            .map(|why| why.message.contains("--make-room"))
            .collect();
        assert_eq!(told, [expected], "{case}");
    }
}

#[test]
fn held_room_goes_to_no_other_machine_until_the_hold_lapses() {
    let now = Timestamp::from_second(1_800_000_000).unwrap();
    for (case, used_gib, minutes_later, expected) in [
        ("half cleared", 8, 1, vec![]),
        ("cleared", 0, 1, vec!["large"]),
        ("lapsed", 0, 60, vec!["s1", "s2"]),
        ("it claims to last for days", 0, -9000, vec!["s1", "s2"]),
    ] {
        let mut objects = Objects::cluster(true);
        objects.host("h1", "a", 16);
        let container = json!({"resources": {"requests": {"memory": format!("{used_gib}Gi")}}});
        objects.0.push(object("Pod", "other", json!({"nodeName": "h1", "containers": [container]})));
        objects.pool("big", 1, json!({"memory": "15Gi"}));
        objects.pool("small", 2, json!({}));
        for (pool, name) in [("big", "large"), ("small", "s1"), ("small", "s2")] {
            let [machine, owner] = objects.machine(pool, name);
            owner["spec"]["bootstrap"] = json!({"dataSecretName": "data"});
            if pool == "big" {
                let held = json!(HeldRoom::new(&Default::default(), "h1", now, Duration::from_secs(900)));
                machine["metadata"]["annotations"] = json!({keys::HELD_ROOM: held.to_string()});
            }
        }
        let (management, tenants) = objects.load();
        let policy =
            Policy { now: Timestamp::from_second(now.as_second() + minutes_later * 60).ok(), ..Policy::default() };
        let outcome = plan_region(&management, &tenants, Mode::Reconcile, &policy);
        let decided = outcome.pools().flat_map(|(_, pool)| &pool.places).flat_map(|place| &place.machine);
        assert_eq!(decided.map(|(member, _)| member.name.as_str()).collect::<Vec<_>>(), expected, "{case}");
    }
}
