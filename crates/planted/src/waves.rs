//! Fleets to patch, and a replay of their schedules that shares no code with the search.

use std::{collections::BTreeSet, ops::Range, sync::Arc};

use berth_placement::waves::{Class, Limit, Question, Resident, Schedule, Stopping};
use fastrand::Rng;

/// A host's thousandths of a CPU, and its MiB.
const HOSTS: [[i64; 2]; 2] = [[96_000, 512 << 10], [48_000, 256 << 10]];
/// A VM's GiB. It has one CPU for every four to eight of them.
const SIZES: [i64; 6] = [4, 8, 8, 16, 32, 64];
/// The MiB that a launcher takes beside its guest's.
const OVERHEAD: i64 = 300;

/// A fleet whose machines all migrate, and the fewest waves that its room allows.
pub struct Generated {
    /// Every host is to be patched, with no limit on a wave.
    pub question: Question,
    /// No schedule is shorter, since hosts that are empty together are at most as large as all that is free in their zone.
    pub bound: usize,
}

/// One to three zones of one or two sizes of host, each filled to `percent` of its scarcer resource by pools that are dealt
/// at random. One pool in five may have only one machine on a host.
pub fn generate(rng: &mut Rng, hosts: usize, percent: i64) -> Generated {
    let zones = rng.usize(1..=3);
    let kinds = rng.usize(1..=HOSTS.len());
    let mut question = Question {
        free: (0..hosts).map(|_| HOSTS[rng.usize(..kinds)].to_vec()).collect(),
        zone_of: (0..hosts).map(|host| host * zones / hosts).collect(),
        zone_limits: vec![hosts; zones],
        groups: (0..hosts).map(|host| vec![host]).collect(),
        ..Question::default()
    };
    let mut bound = 0;
    for zone in 0..zones {
        let own = question.zone_of.partition_point(|of| *of < zone)..question.zone_of.partition_point(|of| *of <= zone);
        let total = |question: &Question| [0, 1].map(|at| own.clone().map(|host| question.free[host][at]).sum::<i64>());
        let size = total(&question);
        let large = own.clone().filter(|&host| question.free[host] == HOSTS[0]).count();
        let load = |question: &Question| {
            let free = total(question);
            (0..2).map(|at| 100 * (size[at] - free[at]) / size[at]).max().unwrap_or(0)
        };
        while load(&question) < percent {
            add_pool(rng, &mut question, own.clone(), |question| load(question) < percent);
        }
        // A large host is two small ones, and no host can be emptied in part.
        let small_hosts = |room: [i64; 2]| (room[0] / HOSTS[1][0]).min(room[1] / HOSTS[1][1]) as usize;
        let spare = small_hosts(total(&question));
        bound = bound.max(small_hosts(size).div_ceil(spare)).max(large.div_ceil(spare / 2));
    }
    Generated { question, bound }
}

fn add_pool(rng: &mut Rng, question: &mut Question, hosts: Range<usize>, wants_more: impl Fn(&Question) -> bool) {
    let gib = SIZES[rng.usize(..SIZES.len())];
    let takes = vec![gib * 1000 / rng.i64(4..=8), (gib << 10) + OVERHEAD];
    let is_limited = rng.usize(..5) == 0;
    let limits = Vec::from_iter(is_limited.then_some(question.limits.len()));
    if is_limited {
        question.limits.push(Limit { domain_of: (0..question.free.len()).collect(), most: 1, others: Vec::new() });
    }
    let class = question.classes.len();
    let alike = question.classes.last().map(|other| other.targets.clone()).filter(|targets| targets[0] == hosts.start);
    let targets = alike.unwrap_or_else(|| Arc::from_iter(hosts.clone()));
    let frees = takes.clone();
    question.classes.push(Class {
        pool: class,
        takes: takes.clone(),
        frees,
        targets,
        limits,
        cost: 1,
        ..Class::default()
    });
    question.stop_budgets.push(1);
    let mut used = BTreeSet::new();
    for _ in 0..rng.usize(3..=if is_limited { 3 } else { 12 }) {
        let host = rng.usize(hosts.clone());
        let has_room = takes.iter().zip(&question.free[host]).all(|(needed, free)| needed <= free);
        if has_room && wants_more(question) && (used.insert(host) || !is_limited) {
            question.free[host].iter_mut().zip(&takes).for_each(|(free, taken)| *free -= taken);
            question.machines.push(Resident { class, host });
        }
    }
}

/// Carries out every move of a schedule, one at a time, and says what is first found wrong.
pub fn replay(question: &Question, schedule: &Schedule) -> Result<(), String> {
    let require = |holds: bool, fault: &str| if holds { Ok(()) } else { Err(fault.to_owned()) };
    let mut free = question.free.clone();
    let mut machines = question.machines.clone();
    let mut left: BTreeSet<_> = (0..question.groups.len()).collect();
    for wave in &schedule.waves {
        require(!wave.groups.is_empty() && wave.groups.iter().all(|group| left.remove(group)), "a group goes twice")?;
        let closed: BTreeSet<_> = wave.groups.iter().flat_map(|&group| question.groups[group].clone()).collect();
        for (zone, limit) in question.zone_limits.iter().enumerate() {
            let is_there = |host: &&usize| question.zone_of[**host] == zone;
            let groups = wave.groups.iter().filter(|&&group| question.groups[group].iter().any(|host| is_there(&host)));
            require(closed.iter().filter(is_there).count() <= *limit || groups.count() == 1, "a zone loses too many")?;
        }
        for &(machine, target) in &wave.moves {
            let Resident { class, host } = machines[machine];
            let Class { takes, frees, targets, limits, .. } = &question.classes[class];
            require(closed.contains(&host), "a machine moves for nothing")?;
            require(!closed.contains(&target) && targets.contains(&target), "a machine goes where it may not")?;
            for &at in limits {
                let Limit { domain_of, most, others } = &question.limits[at];
                let counted = machines.iter().filter(|other| question.classes[other.class].limits.contains(&at));
                let hosts = counted.map(|other| other.host).chain(others.iter().copied());
                let there = hosts.filter(|&other| domain_of[other] == domain_of[target]).count();
                require(domain_of[host] == domain_of[target] || there < *most as usize, "a limit is passed")?;
            }
            for column in 0..takes.len() {
                free[target][column] -= takes[column];
                free[host][column] += frees[column];
                require(takes[column] == 0 || free[target][column] >= 0, "a host is overcommitted")?;
            }
            machines[machine].host = target;
        }
        let staying: Vec<_> = (0..machines.len()).filter(|&machine| closed.contains(&machines[machine].host)).collect();
        require(staying == wave.stops, "a host is not empty")?;
        let mut budgets = question.stop_budgets.clone();
        for class in staying.iter().map(|&machine| &question.classes[machines[machine].class]) {
            require(class.stopping != Stopping::Never && budgets[class.pool] > 0, "a machine may not be stopped")?;
            budgets[class.pool] -= 1;
        }
    }
    let is_explained = |&group: &usize| schedule.stuck.iter().any(|stuck| question.groups[group].contains(&stuck.host));
    require(left.iter().all(is_explained), "a group is left out in silence")
}
