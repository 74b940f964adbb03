//! Whole jobs, planned and then carried out by the manager's own decisions.

use std::collections::{BTreeMap, BTreeSet};

use berth_api::{Reason, Record, keys};
use berth_fleet::{Action, Job, MaxUnavailable, PlannedMove, Schedule, Wave, plan_maintenance};
use berth_placement::{HostId, SiteId};
use serde_json::{Value, json};

use crate::{objects::*, slow_world::*};

fn plan(objects: &Objects, job: &Job) -> Schedule {
    let (management, tenants) = objects.load();
    plan_maintenance(&management, &tenants, job)
}

fn all_hosts(objects: &Objects, percent: u32) -> Job {
    let hosts = objects.names("Node").iter().map(|node| SiteId::from("local").host(node)).collect();
    Job { hosts, max_unavailable: MaxUnavailable::Percent(percent), ..Job::default() }
}

/// Takes a wave as `berth maintain` does. The world itself fails the test if a pool passes its budget.
fn take(world: &mut World, wave: &Wave, case: &str) {
    let mut expected = world.census();
    let mut foretold = BTreeSet::new();
    for step in &wave.steps {
        let mut add = |host: &Option<HostId>, count: i32| {
            host.iter()
                .for_each(|host| *expected.entry((host.node.to_string(), step.pool.name.clone())).or_default() += count)
        };
        match step.action {
            Action::Start => add(&step.host, 1),
            Action::Stop => {}
            _ => _ = (add(&step.host, -1), add(&step.target, 1)),
        }
        foretold.extend((step.action != Action::Start).then(|| format!("{:?} {}", step.action, step.machine)));
    }
    expected.retain(|_, count| *count != 0);

    for (machine, planned) in &wave.planned {
        world.objects.patch("BerthMachine", &machine.name, PlannedMove::patch(Some(planned)));
    }
    let taint =
        json!({"spec": {"unschedulable": true, "taints": [{"key": keys::UNPATCHED, "effect": "PreferNoSchedule"}]}});
    wave.hosts.iter().for_each(|host| world.objects.patch("Node", &host.node, taint.clone()));
    wave.hosts.iter().for_each(|host| world.drain(host.node.to_string()));
    assert_eq!(world.settle(), BTreeMap::new(), "{case}");
    assert!(world.census().keys().all(|(host, _)| !world.drained.contains(host)), "{case}: a host is not empty");
    wave.hosts.iter().for_each(|host| world.uncordon(&host.node));
    world.settle();

    let taken = std::mem::take(&mut world.steps).into_values().flatten();
    let taken: BTreeSet<_> = taken.map(|(action, machine)| format!("{action:?} {machine}")).collect();
    assert_eq!((taken, world.census()), (foretold, expected), "{case}");
}

#[test]
fn the_manager_empties_each_wave_by_its_planned_steps() {
    let mut seen = BTreeSet::new();
    for seed in 0..80 {
        let mut world = World::new(seed);
        world.settle();
        let mut job = all_hosts(&world.objects, [25, 100][seed as usize % 2]);
        let first = plan(&world.objects, &job);
        loop {
            let Schedule { waves, blocked, .. } = plan(&world.objects, &job);
            let [wave, later @ ..] = &waves[..] else {
                assert_eq!(BTreeSet::from_iter(blocked.iter().map(|one| one.host.clone())), job.hosts, "seed {seed}");
                assert_eq!(blocked.is_empty(), first.blocked.is_empty(), "seed {seed}");
                seen.extend(blocked.iter().map(|one| one.finding.reason.to_string()));
                break;
            };
            take(&mut world, wave, &format!("seed {seed}"));
            seen.extend(wave.steps.iter().map(|step| format!("{:?}", step.action)));
            job.hosts.retain(|host| !wave.hosts.contains(host));
            job.announced = later.iter().map(|wave| wave.hosts.clone()).collect();
        }
    }
    for kind in "Migrate Restart Replace Stop InsufficientCapacity DisksWouldBeLost ReplacementForbidden".split(' ') {
        assert!(seen.contains(kind), "no seed has {kind}");
    }
}

/// Hosts h1 and on in one zone, in racks of two.
fn racks(hosts: usize) -> Objects {
    let mut objects = Objects::cluster(true);
    for number in 1..=hosts {
        objects.host(&format!("h{number}"), "a", 64)["metadata"]["labels"]["rack"] =
            number.div_ceil(2).to_string().into();
    }
    objects
}

fn on(host: &str) -> Value {
    json!({"rootDisk": {"size": "1Gi"}, "placement": {"nodeSelector": {"kubernetes.io/hostname": host}}})
}

fn waves(schedule: &Schedule) -> BTreeSet<String> {
    let names = |wave: &Wave| Vec::from_iter(wave.hosts.iter().map(|host| &*host.node)).join(" ");
    schedule.waves.iter().map(names).collect()
}

#[test]
fn a_wave_has_a_share_of_its_zone_and_whole_racks() {
    let mut objects = racks(8);
    objects.pool("web", 8, json!({}));
    let sizes = |job: &Job| Vec::from_iter(plan(&objects, job).waves.iter().map(|wave| wave.hosts.len()));
    assert_eq!(sizes(&all_hosts(&objects, 25)), [2; 4]);
    assert_eq!(sizes(&all_hosts(&objects, 1)), [1; 8]);
    assert_eq!(sizes(&all_hosts(&objects, 100)).len(), 2);
    let by_rack = plan(&objects, &Job { by: Some("rack".into()), ..all_hosts(&objects, 40) });
    assert_eq!(waves(&by_rack), ["h1 h2", "h3 h4", "h5 h6", "h7 h8"].map(String::from).into());
}

#[test]
fn every_blocked_host_is_named_with_its_remedy_and_holds_up_no_other() {
    let mut objects = racks(6);
    objects.pool("twins", 2, on("h1"));
    objects.pool("ephemeral", 1, json!({"placement": on("h2")["placement"]}));
    objects.pool("single", 1, on("h3"));
    objects.get("Node", "h4")["status"]["conditions"] = json!([{"type": "Ready", "status": "Unknown"}]);
    let schedule = plan(&objects, &all_hosts(&objects, 100));
    let blocked: BTreeMap<_, _> = schedule.blocked.iter().map(|one| (&*one.host.node, &one.finding)).collect();
    for (host, reason, remedy) in [
        ("h1", Reason::StopsOverBudget, "drain-max-unavailable=2"),
        ("h2", Reason::NoEligibleHost, "needs a rootDisk"),
        ("h4", Reason::HostDown, "bring it back"),
    ] {
        assert!(blocked[host].reason == reason && blocked[host].message.contains(remedy), "{:?}", blocked[host]);
    }
    assert_eq!(waves(&schedule), ["h3 h5 h6".into()].into());
}

#[test]
fn a_host_that_is_blocked_for_lack_of_a_device_names_the_device() {
    let mut objects = racks(2);
    for host in ["h1", "h2"] {
        objects.get("Node", host)["status"]["allocatable"]["example.com/gpu"] = 1.into();
    }
    let devices = json!({"domain": {"devices": {"gpus": [{"name": "gpu", "deviceName": "example.com/gpu"}]}}});
    objects.pool("gpu", 2, json!({"kubevirt": {"virtualMachineTemplate": {"spec": {"template": {"spec": devices}}}}}));
    let blocked = plan(&objects, &all_hosts(&objects, 100)).blocked;
    assert_eq!(blocked.len(), 2);
    for message in blocked.iter().map(|one| &one.finding.message) {
        assert!(message.contains("1 of example.com/gpu") && message.contains("needs a rootDisk"), "{message}");
    }
}

#[test]
fn a_control_plane_that_is_tied_to_its_hosts_loses_one_machine_a_wave() {
    for (replicas, expected_waves, expected_blocked) in [(3, 3, None), (1, 0, Some(Reason::QuorumAtRisk))] {
        let mut objects = racks(replicas);
        objects.control_plane(replicas as u32, json!({"rootDisk": {"size": "1Gi"}}));
        objects.get("KubeadmControlPlane", "cp")["metadata"]["annotations"] = json!({keys::DRAIN_MAX_UNAVAILABLE: "3"});
        let schedule = plan(&objects, &all_hosts(&objects, 100));
        let steps: Vec<_> =
            schedule.waves.iter().map(|wave| Vec::from_iter(wave.steps.iter().map(|step| step.action))).collect();
        assert_eq!(steps, vec![[Action::Stop]; expected_waves]);
        assert_eq!(schedule.blocked.first().map(|one| one.finding.reason), expected_blocked);
    }
}

#[test]
fn a_paused_cluster_blocks_its_hosts() {
    let mut objects = racks(2);
    objects.pool("web", 1, json!({}));
    objects.get("Cluster", "oak")["spec"]["paused"] = true.into();
    let schedule = plan(&objects, &all_hosts(&objects, 100));
    assert_eq!((schedule.waves.len(), schedule.blocked[0].finding.reason), (1, Reason::Paused));
}
