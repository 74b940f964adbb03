//! The waves of a job, in the words of machines and hosts.

use std::collections::BTreeMap;

use berth_api::{Finding, Reason, Warning, WarningCode};
use berth_model::{ObjectKey, key_of};
use berth_placement::{
    HostId, PoolId, Resources,
    waves::{self, Cause},
};

use super::question::{Survey, Surveyed};
use crate::{
    decisions::outcome::Outcome,
    records::{evacuation::RoomOn, planned_move::PlannedMove},
    rehearsal::forecast::{Action, Step},
};

/// A host's own agents take some memory. Beyond this share of it, other Pods are worth a warning.
const USUAL_AGENTS_PERCENT: i64 = 10;

/// How a job would go.
#[derive(Default)]
pub struct Schedule {
    /// In order.
    pub waves: Vec<Wave>,
    /// Every reason for which a host is in none of them.
    pub blocked: Vec<BlockedHost>,
    /// The groups that have more hosts in one zone than may be unavailable: one of those hosts, their number and the limit.
    pub large_groups: Vec<(HostId, usize, usize)>,
    /// What it does not count.
    pub warnings: Vec<Warning>,
    /// Each region as it is before the first wave.
    pub fleet: Vec<Outcome>,
}

/// Hosts that are empty together.
#[derive(Default)]
pub struct Wave {
    /// By id.
    pub hosts: Vec<HostId>,
    /// What becomes of their machines.
    pub steps: Vec<Step>,
    /// The same for the manager, by BerthMachine.
    pub planned: Vec<(ObjectKey, PlannedMove)>,
    /// The ids of the machines that are stopped.
    pub stopped: Vec<String>,
}

/// One reason why a host cannot be emptied.
#[derive(Debug, Clone)]
pub struct BlockedHost {
    /// Which.
    pub host: HostId,
    /// The machine that cannot leave, with its pool, if that is the reason.
    pub machine: Option<(PoolId, String)>,
    /// Why, and what would allow it.
    pub finding: Finding,
}

/// Follows each machine through the waves.
struct Narrator<'a> {
    survey: &'a Survey<'a>,
    /// By machine: where it is by now, and what it or its successor is called.
    places: Vec<(usize, String)>,
}

impl Schedule {
    pub(super) fn new(survey: &Survey, found: &waves::Schedule) -> Self {
        let places = survey.machines.iter().map(|machine| (machine.host, machine.running.member.name.clone()));
        let mut narrator = Narrator { survey, places: places.collect() };
        let waves = found.waves.iter().map(|wave| narrator.tell(wave)).collect();
        let down = survey.down.iter().map(|host| BlockedHost {
            host: host.id.clone(),
            machine: None,
            finding: Reason::HostDown.because("the host is not ready; bring it back"),
        });
        Self {
            waves,
            fleet: Vec::new(),
            blocked: down.chain(narrator.blocked(&found.stuck)).collect(),
            large_groups: large_groups(survey),
            warnings: other_pods(survey).into_iter().collect(),
        }
    }

    /// Adds the schedule of another region, whose waves run beside these.
    pub fn merge(&mut self, other: Self) {
        self.waves.resize_with(self.waves.len().max(other.waves.len()), Wave::default);
        for (own, other) in self.waves.iter_mut().zip(other.waves) {
            own.hosts.extend(other.hosts);
            own.steps.extend(other.steps);
            own.planned.extend(other.planned);
            own.stopped.extend(other.stopped);
        }
        self.blocked.extend(other.blocked);
        self.large_groups.extend(other.large_groups);
        self.warnings.extend(other.warnings);
        self.fleet.extend(other.fleet);
    }
}

impl Narrator<'_> {
    fn tell(&mut self, found: &waves::Wave) -> Wave {
        let survey = self.survey;
        let hosts = found.groups.iter().flat_map(|&group| &survey.question.groups[group]);
        let mut wave = Wave { hosts: hosts.map(|&host| survey.hosts[host].id.clone()).collect(), ..Wave::default() };
        wave.hosts.sort();
        let mut moves = found.moves.clone();
        moves.sort_by_key(|&(machine, _)| survey.machines[machine].exit.action != Ok(Action::Migrate));
        for (machine, target) in moves {
            self.leave(&mut wave, machine, Some(target));
        }
        for &machine in &found.stops {
            self.leave(&mut wave, machine, None);
            wave.stopped.push(survey.machines[machine].running.vm.id.machine.clone());
        }
        wave
    }

    /// With no target, the machine is stopped.
    fn leave(&mut self, wave: &mut Wave, machine: usize, target: Option<usize>) {
        let Surveyed { permissions, running, exit, .. } = &self.survey.machines[machine];
        let (at, name) = &mut self.places[machine];
        let source = &self.survey.hosts[*at].id;
        *at = target.unwrap_or(*at);
        let target = target.map(|target| self.survey.hosts[target].id.clone());
        let room = |host: &HostId| RoomOn { host: host.node.to_string(), site: running.decision.site.clone() };
        let planned = PlannedMove { host: source.node.to_string(), target: target.as_ref().map(room) };
        wave.planned.push((key_of(&*running.member.machine), planned));

        let action = exit.action.clone().ok().filter(|_| target.is_some()).unwrap_or(Action::Stop);
        let pool = permissions.pool.id.clone();
        let step = Step {
            action,
            pool,
            machine: name.clone(),
            host: Some(source.clone()),
            target,
            wait: None,
            disks: Vec::new(),
        };
        if action != Action::Replace {
            return wave.steps.push(step);
        }
        *name += "-new";
        let start = Step {
            action: Action::Start,
            machine: name.clone(),
            host: step.target.clone(),
            target: None,
            ..step.clone()
        };
        wave.steps.extend([Step { target: None, disks: running.vm.own_disks.clone(), ..step }, start]);
    }

    fn blocked(&self, stuck: &[waves::Stuck]) -> Vec<BlockedHost> {
        let Survey { hosts, machines, question, .. } = self.survey;
        let mut by_host: BTreeMap<usize, Vec<BlockedHost>> = BTreeMap::new();
        for &waves::Stuck { machine, host, cause } in stuck {
            let Surveyed { permissions, exit, .. } = &machines[machine];
            let finding = match cause {
                Cause::TooManyStops(count) => permissions.too_many_stops(count as usize, &hosts[host].id.node),
                Cause::Barred | Cause::NoRoom => {
                    let lack = self.survey.lack(machine, cause == Cause::Barred);
                    // A VM that can migrate waits for room, and is not stopped for the lack of it.
                    let would_stop = cause == Cause::Barred || exit.action != Ok(Action::Migrate);
                    match &exit.stopping {
                        Err(why) if would_stop && *why != lack => {
                            lack.reason.because(format!("{}. Nor can it be stopped: {}", lack.message, why.message))
                        }
                        _ => lack,
                    }
                }
            };
            let machine = Some((permissions.pool.id.clone(), self.places[machine].1.clone()));
            by_host.entry(host).or_default().push(BlockedHost { host: hosts[host].id.clone(), machine, finding });
        }
        for group in &question.groups {
            let Some(first) = group.iter().find_map(|host| by_host.get(host)?.first()).cloned() else { continue };
            let why = format!("--by keeps it together with {}, which cannot be emptied", first.host.node);
            for &host in group {
                let held = BlockedHost {
                    host: hosts[host].id.clone(),
                    machine: None,
                    finding: first.finding.reason.because(&why),
                };
                by_host.entry(host).or_insert_with(|| vec![held]);
            }
        }
        by_host.into_values().flatten().collect()
    }
}

fn large_groups(Survey { question, hosts, .. }: &Survey) -> Vec<(HostId, usize, usize)> {
    let excess = |group: &Vec<usize>| {
        group.iter().find_map(|&host| {
            let zone = question.zone_of[host];
            let count = group.iter().filter(|&&other| question.zone_of[other] == zone).count();
            (count > question.zone_limits[zone]).then(|| (hosts[host].id.clone(), count, question.zone_limits[zone]))
        })
    };
    question.groups.iter().filter_map(excess).collect()
}

fn other_pods(Survey { question, hosts, machines, .. }: &Survey) -> Option<Warning> {
    let mut others: Vec<_> = hosts.iter().map(|host| host.used.get("memory")).collect();
    machines.iter().for_each(|machine| others[machine.host] -= machine.request.get("memory"));
    let is_much = |host: &&usize| others[**host] > hosts[**host].allocatable.get("memory") / 100 * USUAL_AGENTS_PERCENT;
    let loaded: Vec<_> = question.groups.iter().flatten().filter(is_much).collect();
    let &&worst = loaded.iter().max_by_key(|host| others[***host])?;
    Some(WarningCode::PodsNotCounted.because(format!(
        "Pods that are not Berth's take much memory on {} of the hosts, such as {} on {}; the waves keep no room for those \
         that a drain evicts",
        loaded.len(),
        Resources::display("memory", others[worst]),
        hosts[worst].id.node
    )))
}
