//! Reduces a region and a job to the numbers that the search for waves takes.

use std::collections::{BTreeMap, BTreeSet};

use berth_api::{Finding, Reason};
use berth_placement::{
    Headroom, Host, HostId, Resources, Settled, Shape, SiteId, ZoneKey,
    waves::{Class, Question, Resident, Stopping},
};

use super::{
    exits::{Admissions, Exit, PoolExits},
    job::{Job, runs_vms},
    limits::{Limits, position},
};
use crate::{
    decisions::outcome::Outcome,
    disruption::{
        availability::Availability,
        moves::{Moves, RunningMachine},
        permissions::Permissions,
        quorum::Quorum,
    },
    pools::management::Management,
    rehearsal::forecast::Action,
    requests::notable_requests,
};

/// A move that takes a machine down counts as this many migrations.
const COST_OF_OUTAGE: u32 = 10;

/// A question, and what its positions stand for.
pub(super) struct Survey<'a> {
    pub question: Question,
    pub hosts: Vec<&'a Host>,
    pub machines: Vec<Surveyed<'a>>,
    /// Hosts of the job that are in no group, since they are down.
    pub down: Vec<&'a Host>,
}

pub(super) struct Surveyed<'a> {
    pub permissions: Permissions<'a>,
    pub running: RunningMachine<'a>,
    pub exit: Exit,
    /// What it requests of the host that it is on.
    pub request: Resources,
    pub host: usize,
    pool: usize,
    limits: Vec<usize>,
}

impl<'a> Survey<'a> {
    /// `None` if the region shows no hosts.
    pub(super) fn of(management: &'a Management, outcome: &'a Outcome, job: &Job) -> Option<Self> {
        let at = outcome.inputs.iter().position(|input| input.hosts.is_some())?;
        let input = &outcome.inputs[at];
        let headroom = Headroom::after(input, &outcome.plans[at])?;
        let settled = Settled::new(input, &outcome.plans[at]);
        let hosts: Vec<_> = headroom.hosts().collect();
        let mut admissions = Admissions::new(hosts.clone());
        let mut limits = Limits::new(&hosts);
        let mut question = Question::default();
        let mut machines = Vec::new();
        for (cluster, pool) in outcome.pools().filter(|(cluster, _)| cluster.input == at) {
            let permissions = Permissions { tenant: &cluster.tenant, pool };
            let mut exits = PoolExits {
                permissions,
                moves: Moves::new(&cluster.tenant, pool, input),
                quorum: Quorum::of(pool, Some(&headroom)),
                availability: Availability::of(pool),
                settled: &settled,
                management,
                successors: BTreeMap::new(),
            };
            for running in pool.running_machines() {
                let Some(host) = running.host.and_then(|host| position(&hosts, host)) else { continue };
                let mut exit = exits.of(running, &hosts[host].id.site, &mut admissions);
                if hosts[host].cordoned && exit.stopping.is_ok() {
                    let why = "it would stay stopped, since its host is cordoned already; uncordon that first";
                    exit.stopping = Err(Reason::WaitingForHost.because(why));
                }
                let own = exits.moves.shape(running.member, running.decision, running.vm).unwrap_or_default();
                let pool = question.stop_budgets.len();
                let limits = limits.of(pool, running, &exit, &exits);
                machines.push(Surveyed { permissions, running, exit, request: own.request, host, pool, limits });
            }
            question.stop_budgets.push(exits.stop_budget());
        }
        question.limits = limits.all;
        let zone_key = outcome.clusters.iter().find(|cluster| cluster.input == at)?.tenant.zone_key();
        let mut survey = Self { question, hosts, machines, down: Vec::new() };
        survey.count_room(&headroom);
        survey.divide_into_zones(zone_key, job);
        survey.form_groups(job);
        Some(survey)
    }

    /// Fills in what each host has free, and what each machine takes.
    fn count_room(&mut self, headroom: &Headroom) {
        let requests = self.machines.iter().flat_map(|machine| machine.exit.shape.request.iter());
        let names: BTreeSet<_> = requests.map(|(name, _)| name).collect();
        let row = |amount: &dyn Fn(&str) -> i64, storage: Vec<i64>| -> Vec<i64> {
            names.iter().map(|name| amount(name)).chain(storage).collect()
        };
        let free = |host: &&Host| row(&|name| headroom.free(&host.id, name), headroom.free_storage(&host.id));
        self.question.free = self.hosts.iter().map(free).collect();

        let mut known = BTreeMap::new();
        for Surveyed { exit, request, host, pool, limits, .. } in &self.machines {
            let site = &self.hosts[*host].id.site;
            let needs = &exit.shape.request;
            let new_disks = if exit.action == Ok(Action::Replace) { &exit.shape.disks[..] } else { &[] };
            let class = Class {
                pool: *pool,
                takes: row(&|name| needs.get(name), headroom.storage_for(site, new_disks)),
                frees: row(&|name| needs.get(name).min(request.get(name)), headroom.storage_for(site, &[])),
                targets: exit.targets.clone(),
                limits: limits.clone(),
                stopping: exit.stopping.clone().unwrap_or(Stopping::Never),
                cost: if exit.action == Ok(Action::Migrate) { 1 } else { COST_OF_OUTAGE },
            };
            let rows = (class.takes.clone(), class.frees.clone());
            let likeness = (*pool, rows, exit.targets.as_ptr(), limits, class.stopping, class.cost);
            let class = *known.entry(likeness).or_insert_with(|| {
                self.question.classes.push(class);
                self.question.classes.len() - 1
            });
            self.question.machines.push(Resident { class, host: *host });
        }
    }

    /// A zone's size is that of its hosts that run VMs, chosen or not.
    fn divide_into_zones(&mut self, key: &ZoneKey, job: &Job) {
        let mut zones: BTreeMap<(&SiteId, &str), usize> = BTreeMap::new();
        let mut sizes = Vec::new();
        for host in &self.hosts {
            let zone = *zones.entry((&host.id.site, key.of(host))).or_insert(sizes.len());
            sizes.resize(zones.len(), 0);
            sizes[zone] += usize::from(runs_vms(host) || job.hosts.contains(&host.id));
            self.question.zone_of.push(zone);
        }
        self.question.zone_limits = sizes.into_iter().map(|size| job.max_unavailable.of(size)).collect();
    }

    fn form_groups(&mut self, job: &Job) {
        let mut by_value: BTreeMap<(&SiteId, &str), usize> = BTreeMap::new();
        let mut group_of = BTreeMap::new();
        let groups = &mut self.question.groups;
        for (at, host) in self.hosts.iter().enumerate().filter(|(_, host)| job.hosts.contains(&host.id)) {
            if host.down {
                self.down.push(host);
                continue;
            }
            let value = job.by.as_deref().and_then(|key| host.label(key));
            let group =
                value.map_or(groups.len(), |value| *by_value.entry((&host.id.site, value)).or_insert(groups.len()));
            groups.resize(groups.len().max(group + 1), Vec::new());
            groups[group].push(at);
            group_of.insert(&host.id, group);
        }
        let of_wave = |hosts: &Vec<HostId>| hosts.iter().filter_map(|host| group_of.get(host).copied()).collect();
        self.question.announced = job.announced.iter().map(of_wave).collect();
    }

    /// Why the machine at `at` has nowhere to go, in words that hold for any host.
    pub(super) fn lack(&self, at: usize, is_barred: bool) -> Finding {
        let Exit { action, shape, .. } = &self.machines[at].exit;
        let subject = if *action == Ok(Action::Replace) { "its successor" } else { "it" };
        match action {
            Err(why) => why.clone(),
            Ok(_) if is_barred => Reason::NoEligibleHost.because(format!(
                "no other host in its zone would take {subject}, by its rules, disks and limits; add or uncordon one"
            )),
            Ok(_) => Reason::InsufficientCapacity.because(format!(
                "no other host in its zone has room for {subject} ({}); add a host, or scale a pool down",
                demands(shape)
            )),
        }
    }
}

/// What a machine takes of a host, in words.
fn demands(shape: &Shape) -> String {
    let notable = notable_requests(shape);
    let mut demands: Vec<_> =
        notable.map(|(name, amount)| format!("{} of {name}", Resources::display(name, amount))).collect();
    if shape.disks.iter().any(|disk| disk.unbound.is_some()) {
        demands.push("its new disks".into());
    }
    demands.join(", ")
}
