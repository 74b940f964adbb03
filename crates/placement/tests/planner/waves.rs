use std::collections::BTreeSet;

use berth_placement::waves::*;
use berth_planted::waves::{Generated, generate, replay};
use fastrand::Rng;

#[track_caller]
fn replayed(question: &Question) -> Schedule {
    let found = schedule(question);
    assert_eq!(replay(question, &found), Ok(()), "{question:?}\n{found:?}");
    found
}

fn moves_each(question: &Question, found: &Schedule) -> f64 {
    found.waves.iter().map(|wave| wave.moves.len()).sum::<usize>() as f64 / question.machines.len() as f64
}

/// With `--nocapture` it prints the table of `docs/performance.md`.
#[test]
fn generated_fleets_are_within_one_wave_of_their_bound_and_few_machines_move_twice() {
    let seeds = std::env::var("SEEDS").map_or(2, |seeds| seeds.parse().unwrap());
    for hosts in [30, 100, 600] {
        for percent in [50, 65, 80] {
            let mut worst = (0, 0, 0.0_f64);
            for seed in 0..seeds {
                let Generated { question, bound } = generate(&mut Rng::with_seed(seed), hosts, percent);
                let found = schedule(&question);
                let case = format!("{hosts} hosts at {percent}%, seed {seed}");
                assert_eq!((replay(&question, &found), found.stuck.len()), (Ok(()), 0), "{case}");
                let moves = moves_each(&question, &found);
                assert!(
                    found.waves.len() <= bound + 1,
                    "{case}: {} waves, and the bound is {bound}",
                    found.waves.len()
                );
                assert!(moves <= 1.5, "{case}: {moves} moves each");
                worst = (worst.0.max(bound), worst.1.max(found.waves.len()), worst.2.max(moves));
            }
            let Generated { question, .. } = generate(&mut Rng::with_seed(0), hosts, percent);
            let singly = one_host_at_a_time(&question);
            println!("| {hosts} | {percent}% | {} | {} | {:.2} | {hosts} | {singly:.2} |", worst.0, worst.1, worst.2);
        }
    }
}

/// Moves for each machine if hosts are drained in order, and each VM goes to the emptiest host, as a scheduler sends it.
fn one_host_at_a_time(question: &Question) -> f64 {
    let mut free = question.free.clone();
    let mut machines = question.machines.clone();
    let mut moves = 0;
    for host in 0..free.len() {
        for at in (0..machines.len()).filter(|&at| machines[at].host == host).collect::<Vec<_>>() {
            let Class { takes, targets, limits, .. } = &question.classes[machines[at].class];
            let has_peer = |other: usize| machines.contains(&Resident { host: other, ..machines[at] });
            let open =
                targets.iter().copied().filter(|&other| other != host && (limits.is_empty() || !has_peer(other)));
            let fitting = open.filter(|&other| free[other].iter().zip(takes).all(|(free, needed)| free >= needed));
            let Some(target) = fitting.max_by_key(|&other| free[other][1]) else { continue };
            for (column, amount) in takes.iter().enumerate() {
                free[host][column] += amount;
                free[target][column] -= amount;
            }
            machines[at].host = target;
            moves += 1;
        }
    }
    f64::from(moves) / machines.len() as f64
}

/// Three to five hosts with up to seven machines, some fenced, some limited, and some tied to their host.
fn small(rng: &mut Rng) -> Question {
    let hosts = rng.usize(3..=5);
    let mut question = Question {
        free: (0..hosts).map(|_| vec![rng.i64(3..=8)]).collect(),
        zone_of: vec![0; hosts],
        zone_limits: vec![rng.usize(1..=hosts)],
        groups: (0..hosts).map(|host| vec![host]).collect(),
        stop_budgets: vec![rng.u32(1..=2); 3],
        limits: vec![Limit { domain_of: (0..hosts).collect(), most: 1, others: Vec::new() }],
        ..Question::default()
    };
    if rng.usize(..4) == 0 {
        let last = question.groups.pop().unwrap();
        question.groups[0].extend(last);
    }
    for pool in 0..3 {
        let size = rng.i64(1..=4);
        let is_tied = rng.usize(..5) == 0;
        let fence = rng.usize(..hosts * 3);
        question.classes.push(Class {
            pool,
            takes: vec![size],
            frees: vec![size],
            targets: (0..hosts).filter(|host| !is_tied && *host != fence).collect(),
            limits: Vec::from_iter((pool == 0 && rng.bool()).then_some(0)),
            stopping: if is_tied { Stopping::IfBarred } else { Stopping::Never },
            cost: 1,
        });
    }
    for _ in 0..rng.usize(4..=7) {
        let machine = Resident { class: rng.usize(..3), host: rng.usize(..hosts) };
        let class = &question.classes[machine.class];
        if class.takes[0] <= question.free[machine.host][0]
            && (class.limits.is_empty() || !question.machines.contains(&machine))
        {
            question.free[machine.host][0] -= class.takes[0];
            question.machines.push(machine);
        }
    }
    question
}

/// The fewest hosts left out, and then the fewest waves, over every set of groups and every target that the replay accepts.
fn exhaustive(question: &Question) -> (usize, usize) {
    let left_out = |now: &Question| now.groups.iter().map(Vec::len).sum::<usize>();
    let mut best = (left_out(question), 0);
    let mut seen = BTreeSet::new();
    let mut frontier = vec![question.clone()];
    for depth in 1..=question.groups.len() {
        frontier = frontier.iter().flat_map(after_any_wave).collect();
        frontier.retain(|next| seen.insert((next.groups.clone(), next.machines.clone())));
        best = frontier.iter().map(|next| (left_out(next), depth)).fold(best, Ord::min);
        if best.0 == 0 {
            break;
        }
    }
    best
}

fn after_any_wave(now: &Question) -> Vec<Question> {
    let mut found = Vec::new();
    for set in 1..1_usize << now.groups.len() {
        let (chosen, rest): (Vec<_>, Vec<_>) = (0..now.groups.len()).partition(|group| set >> group & 1 == 1);
        let groups = |of: &[usize]| Vec::from_iter(of.iter().map(|&group| now.groups[group].clone()));
        let only = Question { groups: groups(&chosen), ..now.clone() };
        let closed = only.groups.concat();
        let open: Vec<_> = (0..now.free.len()).filter(|host| !closed.contains(host)).collect();
        let there = (0..now.machines.len()).filter(|&machine| closed.contains(&now.machines[machine].host));
        let (stops, movers): (Vec<_>, Vec<_>) =
            there.partition(|&machine| now.classes[now.machines[machine].class].stopping != Stopping::Never);
        for choice in 0..open.len().pow(movers.len() as u32) {
            let target = |at: usize| open[choice / open.len().pow(at as u32) % open.len()];
            let moves: Vec<_> = movers.iter().enumerate().map(|(at, &machine)| (machine, target(at))).collect();
            let wave = Wave { groups: (0..chosen.len()).collect(), moves: moves.clone(), stops: stops.clone() };
            if replay(&only, &Schedule { waves: vec![wave], stuck: Vec::new() }).is_ok() {
                let next = found.push_mut(Question { groups: groups(&rest), ..now.clone() });
                make_moves(next, &moves);
            }
        }
    }
    found
}

fn make_moves(question: &mut Question, moves: &[(usize, usize)]) {
    for &(machine, target) in moves {
        let Resident { class, host } = question.machines[machine];
        for (column, amount) in question.classes[class].takes.iter().enumerate() {
            question.free[host][column] += amount;
            question.free[target][column] -= amount;
        }
        question.machines[machine].host = target;
    }
}

#[test]
fn small_fleets_equal_exhaustive_search() {
    let mut kinds = BTreeSet::new();
    for seed in 0..1000 {
        let question = small(&mut Rng::with_seed(seed));
        let found = replayed(&question);
        let patched: usize =
            found.waves.iter().flat_map(|wave| &wave.groups).map(|&group| question.groups[group].len()).sum();
        assert_eq!(
            (question.free.len() - patched, found.waves.len()),
            exhaustive(&question),
            "seed {seed}: {question:?}"
        );
        kinds.extend(found.stuck.iter().map(|stuck| format!("{:?}", stuck.cause)));
        kinds.extend(found.waves.iter().any(|wave| !wave.stops.is_empty()).then(|| "stop".into()));
    }
    for kind in ["Barred", "NoRoom", "TooManyStops(2)", "stop"] {
        assert!(kinds.contains(kind), "no seed has {kind}");
    }
}

#[test]
fn a_job_that_is_planned_again_keeps_its_waves() {
    for seed in 0..10 {
        let Generated { mut question, .. } = generate(&mut Rng::with_seed(seed), 40, 60);
        question.zone_limits.fill(3);
        let hosts = |question: &Question, wave: &Wave| {
            Vec::from_iter(wave.groups.iter().map(|&group| question.groups[group][0]))
        };
        let first = replayed(&question);
        let all: Vec<_> = first.waves.iter().map(|wave| hosts(&question, wave)).collect();
        for turn in 1..all.len() {
            make_moves(&mut question, &first.waves[turn - 1].moves);
            question.groups.retain(|group| !all[turn - 1].contains(&group[0]));
            let position = |host: &usize| question.groups.iter().position(|group| group[0] == *host).unwrap();
            question.announced = all[turn..].iter().map(|wave| wave.iter().map(position).collect()).collect();
            let next = replayed(&question).waves.remove(0);
            assert_eq!((hosts(&question, &next), next.moves), (all[turn].clone(), first.waves[turn].moves.clone()));
        }
    }
}

#[test]
fn a_machine_is_not_stopped_to_save_a_wave() {
    let class = Class {
        takes: vec![1],
        frees: vec![1],
        targets: (0..4).collect(),
        limits: vec![0],
        stopping: Stopping::IfBarred,
        ..Class::default()
    };
    let question = Question {
        free: vec![vec![9]; 4],
        zone_of: vec![0; 4],
        zone_limits: vec![4],
        groups: (0..4).map(|host| vec![host]).collect(),
        classes: vec![class],
        machines: (0..3).map(|host| Resident { class: 0, host }).collect(),
        limits: vec![Limit { domain_of: (0..4).collect(), most: 1, others: Vec::new() }],
        stop_budgets: vec![3],
        announced: Vec::new(),
    };
    let stops: Vec<_> = replayed(&question).waves.iter().map(|wave| wave.stops.len()).collect();
    assert_eq!(stops, [0; 4]);
}
