//! Random histories, with the invariants checked after every round and convergence at the end.

use std::collections::{BTreeMap, BTreeSet};

use berth_api::{PoolKind, Reason};
use berth_fleet::{Outcome, Place, PlaceState, PoolOutcome, Rehearsal, assess};
use berth_placement::{Disk, HOSTNAME, Host, Selector};
use fastrand::Rng;
use serde_json::json;

use crate::objects::*;

const ZONES: [&str; 3] = ["a", "b", "c"];
const POOLS: [&str; 2] = ["p0", "p1"];
const MOST_REPLICAS: u32 = 4;

struct History {
    seed: u64,
    rng: Rng,
    fleet: Rehearsal,
    hosts: Vec<String>,
    /// The hosts can hold every pool at its largest, and a surge.
    is_roomy: bool,
    limits: BTreeMap<&'static str, usize>,
    spread: BTreeSet<&'static str>,
    /// Each machine's zone, from the first time that it ran.
    zones: BTreeMap<String, String>,
    has_lost_hosts: bool,
    /// The outcome after the last round, unless something has been disturbed since.
    latest: Option<Outcome>,
}

fn pools(outcome: &Outcome) -> &[PoolOutcome] {
    &outcome.clusters[0].pools
}

fn running(pool: &PoolOutcome) -> impl Iterator<Item = &Place> {
    pool.places.iter().filter(|place| place.state == PlaceState::Running)
}

impl History {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut objects = Objects::cluster(rng.bool());
        let is_roomy = rng.bool();
        let mut hosts = Vec::new();
        for zone in &ZONES[..rng.usize(1..=3)] {
            for number in 0..if is_roomy { 4 } else { rng.u8(1..4) } {
                objects.host(
                    hosts.push_mut(format!("{zone}{number}")),
                    zone,
                    if is_roomy { 64 } else { 8 * rng.u32(1..5) },
                );
            }
        }
        let disk = |rng: &mut Rng| {
            rng.choice([None, Some("ReadWriteOnce"), Some("ReadWriteMany")])
                .flatten()
                .map(|mode| json!({"size": "1Gi", "accessModes": [mode]}))
        };
        objects.control_plane(3, json!({"rootDisk": disk(&mut rng)}));
        let mut limits = BTreeMap::new();
        let mut spread = BTreeSet::new();
        for name in POOLS {
            limits.extend(rng.choice([None, Some(1), Some(2)]).flatten().map(|limit| (name, limit)));
            spread.extend(rng.bool().then_some(name));
            let placement = json!({"maxPerHost": limits.get(name), "zonePolicy": if spread.contains(name) { "Spread" } else { "SingleZone" }});
            let pool = objects.pool(
                name,
                rng.u32(..=MOST_REPLICAS),
                json!({"placement": placement, "rootDisk": disk(&mut rng)}),
            );
            pool["spec"]["deletion"] = json!({"order": rng.choice(["Random", "Oldest", "Newest"])});
            pool["spec"]["rollout"]["strategy"]["rollingUpdate"] =
                json!({"maxSurge": rng.u8(..3), "maxUnavailable": rng.u8(..2)});
        }
        let (management, tenants) = objects.load();
        let fleet = Rehearsal::new(&management, &tenants);
        Self {
            seed,
            rng,
            fleet,
            hosts,
            is_roomy,
            limits,
            spread,
            zones: BTreeMap::new(),
            has_lost_hosts: false,
            latest: None,
        }
    }

    fn disturb(&mut self) {
        self.latest = None;
        let pool = id(POOLS[self.rng.usize(..POOLS.len())]);
        let name = self.hosts[self.rng.usize(..self.hosts.len())].clone();
        let is_it = |host: &Host| *host.id.node == *name;
        match self.rng.u8(..9) {
            0 | 1 => self.fleet.scale(&pool, self.rng.u32(..=MOST_REPLICAS)),
            2 => self.fleet.roll(&pool),
            3 => self.fleet.roll(&id("cp")),
            4 | 5 => self.fleet.drain(is_it),
            6 => self.fleet.restore(is_it),
            7 => {
                self.has_lost_hosts = true;
                self.fleet.lose(is_it, &Default::default());
            }
            _ => {
                let outcome = self.fleet.outcome();
                let Some(vm) = self.rng.choice(
                    pools(&outcome).iter().flat_map(running).filter_map(|place| place.vm.as_ref()).collect::<Vec<_>>(),
                ) else {
                    return;
                };
                let reach = Selector::label_in(HOSTNAME, vm.host.iter().chain([&name]));
                self.fleet.plug(&vm.id.owner, Disk { reach, hotplug: true, ..Disk::default() });
            }
        }
    }

    /// Plays one round, sometimes as a manager that is killed partway. Returns whether anything happened.
    fn advance(&mut self) -> bool {
        let before = self.latest.take().unwrap_or_else(|| self.fleet.outcome());
        let has_changed = self.fleet.advance(if self.rng.u8(..4) == 0 { self.rng.usize(..2) } else { usize::MAX });
        let now = self.fleet.outcome();
        self.check(&before, &now);
        self.latest = Some(now);
        has_changed
    }

    fn check(&mut self, before: &Outcome, now: &Outcome) {
        let seed = self.seed;
        let hosts: BTreeMap<_, _> = now.inputs[0].hosts.iter().flatten().map(|host| (&host.id, host)).collect();
        let was_on: BTreeMap<_, _> =
            pools(before).iter().flat_map(running).map(|place| (&place.id, &place.host)).collect();
        let mut load: BTreeMap<_, i64> = BTreeMap::new();
        for pool in pools(now) {
            let mut peers: BTreeMap<_, usize> = BTreeMap::new();
            for place in running(pool) {
                let host = hosts[place.host.as_ref().unwrap()];
                *load.entry(&host.id).or_default() += 8 << 30;
                *peers.entry((&host.id, &place.revision)).or_default() += 1;
                assert_eq!(
                    self.zones.entry(place.id.clone()).or_insert(place.zone.clone()),
                    host.zone(ZONE),
                    "seed {seed}: a VM changed its zone"
                );
                assert!(
                    place.vm.iter().flat_map(|vm| &vm.disks).all(|held| held.disk.is_usable_from(host)),
                    "seed {seed}: a VM left its disk"
                );
                assert!(
                    was_on.get(&place.id) == Some(&&place.host) || !(host.cordoned || host.down),
                    "seed {seed}: a VM went to a closed host"
                );
                let asked = place.machine.as_ref().and_then(|(member, _)| member.failure_domain.as_ref());
                let recorded = pool.record.as_ref().and_then(|record| record.zone.as_ref());
                assert!(
                    asked.or(recorded).is_none_or(|zone| *zone == place.zone),
                    "seed {seed}: a VM is outside its pool's zone"
                );
            }
            let limit = self.limits.get(pool.id.name.as_str());
            assert!(
                limit.is_none_or(|limit| peers.values().all(|count| count <= limit)),
                "seed {seed}: a host is over the limit"
            );
        }
        assert!(
            load.iter().all(|(host, bytes)| *bytes <= hosts[host].allocatable.get("memory")),
            "seed {seed}: a host is overcommitted"
        );
        for (old, new) in pools(before).iter().zip(pools(now)) {
            let [old, new] = [old, new].map(|pool| pool.record.as_ref().filter(|_| pool.replicas > 0));
            if let Some((zone, new)) = old.filter(|old| old.is_in_use).and_then(|old| old.zone.as_ref()).zip(new) {
                let is_alive = hosts.values().any(|host| host.zone(ZONE) == zone && !host.down);
                assert!(!is_alive || new.zone.as_ref() == Some(zone), "seed {seed}: a pool left a zone that it uses");
            }
        }
        let [had, has] = [before, now].map(|outcome| running(&pools(outcome)[0]).count());
        assert!(has >= had.min(2), "seed {seed}: the control plane went from {had} to {has}");
    }

    fn settle(&mut self) {
        assert!((0..400).any(|_| !self.advance()), "seed {}: it never comes to rest", self.seed);
    }

    fn play(mut self) -> bool {
        let seed = self.seed;
        for _ in 0..self.rng.u8(2..7) {
            self.disturb();
            for _ in 0..self.rng.u8(..6) {
                self.advance();
            }
        }
        self.fleet.restore(|_| true);
        self.latest = None;
        self.settle();

        let outcome = self.fleet.outcome();
        let assessment = assess(&outcome);
        assert!(
            berth_fleet::marks(&outcome).is_empty() && assessment.orders.is_empty(),
            "seed {seed}: something is left to do"
        );
        let mut is_whole = true;
        for pool in pools(&outcome) {
            let is_complete = running(pool).count() == pool.replicas as usize
                && pool.waiting.is_empty()
                && pool.places.iter().all(|place| place.revision == pool.places[0].revision);
            let is_cut_off = pool.kind == PoolKind::ControlPlane && self.has_lost_hosts;
            let is_restarting = pool.places.iter().any(|place| place.state == PlaceState::Pending);
            assert!(
                is_complete || !self.is_roomy || is_cut_off || is_restarting && pool.places.iter().any(is_plugged),
                "seed {seed}: {} did not converge",
                pool.id.name
            );
            assert!(
                is_complete || is_cut_off || is_restarting || pool.finding.reason != Reason::Placed,
                "seed {seed}: {} waits with no reason",
                pool.id.name
            );
            is_whole &= is_complete;
        }
        if is_whole {
            self.roll_whatever_is_said_to_be_possible();
        }
        is_whole
    }

    fn roll_whatever_is_said_to_be_possible(mut self) {
        let seed = self.seed;
        let name = ["cp", "p0", "p1"][self.rng.usize(..3)];
        let verdict = self.fleet.outcome().rollout_obstacles(|_| true).remove(&id(name));
        self.fleet.roll(&id(name));
        self.latest = None;
        self.settle();
        let forecast = self.fleet.finish();
        let was_promised = verdict.is_none_or(|finding| finding.reason != Reason::RolloutBlocked);
        assert!(forecast.blocked.is_empty() || !was_promised, "seed {seed}: {:?}", forecast.blocked);
        let pool = pools(&forecast.end).iter().find(|pool| pool.id.name == name).unwrap();
        assert!(!self.is_roomy || pool.crowding.is_none(), "seed {seed}: {:?}", pool.crowding);
        let on_hosts = pool.count_by(|place| place.host.as_ref().map(|host| &*host.node));
        assert!(
            !self.is_roomy || self.spread.contains(name) || on_hosts.values().all(|count| *count == 1),
            "seed {seed}: {on_hosts:?}"
        );
    }
}

fn is_plugged(place: &Place) -> bool {
    place.vm.iter().flat_map(|vm| &vm.disks).any(|held| held.disk.hotplug)
}

fn play(seeds: std::ops::Range<u64>) {
    let whole = seeds.clone().filter(|&seed| History::new(seed).play()).count();
    assert!(whole * 2 > seeds.count(), "only {whole} histories ended whole");
}

#[test]
fn a_thousand_histories_keep_the_invariants() {
    play(0..1000);
}

#[test]
fn so_do_a_thousand_more() {
    play(1000..2000);
}
