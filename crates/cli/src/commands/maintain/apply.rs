//! Takes a job's waves, from wherever the last run has stopped.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Error, Result, ensure};
use berth_api::{Reason, keys};
use berth_fleet::{BlockedHost, HostNames, Job, Mode, PoolOutcome, Schedule, Wave};
use berth_placement::{Host, HostId};
use berth_runtime::Server;
use k8s_openapi::jiff::Timestamp;

use super::{
    lock,
    nodes::Nodes,
    options::Options,
    planned_moves, planning,
    record::{JobRecord, Stage, StoredHost},
    report::{Report, Standing},
    wave::{Ending, MEND_THE_POOL, Operator},
};
use crate::{
    commands::{
        Answer,
        host_choice::host_names,
        waiting::{pool_path, until_whole},
    },
    terminal::{self, Format, announce, counted, warn},
    world::{Region, Selection, World},
};

/// Between waves nothing of the job's disturbs a pool, so one that is unhealthy then is not waited for long.
const PATIENCE_BETWEEN_WAVES: Duration = Duration::from_secs(60);

struct Run<'a> {
    operator: Operator<'a>,
    /// As it was when this run began.
    world: &'a World,
    /// The waves that this run has begun, and the hosts that its last plan has left out.
    taken: Schedule,
    /// The hosts that did not become empty. The next run tries them again.
    given_up: Vec<BlockedHost>,
    standing: Standing,
}

pub(super) async fn run(selection: &Selection, world: &World, options: &Options) -> Result<Answer> {
    let server = world.server.as_ref().context("this needs a live management cluster")?;
    ensure!(world.readable.is_none(), "hosts are shared, so this needs the right to read every namespace's machines");
    let regions = world.plan(Mode::Reconcile);
    let nodes = Nodes::new(world, &regions, &options.site_kubeconfigs).await?;
    if options.abort {
        lock::holding(server, async || abort(server, &nodes, world, &regions).await).await?;
        return Ok(Answer::AllIsWell);
    }
    let hosts = planning::hosts(&regions, &options.hosts, options.by.as_deref())?;
    let names = host_names(&regions);
    let operator = Operator { selection, options, server, nodes: &nodes, names: &names };
    let mut run =
        Run { operator, world, taken: Schedule::default(), given_up: Vec::new(), standing: Standing::default() };
    // If the lock lapses after the report, another pass would take the hosts that it names for patched.
    let work = async || if run.standing.is_told() { Ok(()) } else { run.go_on(&hosts).await };
    let outcome = lock::holding(server, work).await;
    if let Err(failure) = &outcome {
        if !run.standing.is_told() {
            run.report()?;
        }
        terminal::fail(failure);
    }
    let is_blocked = run.standing.finished && !run.taken.blocked.is_empty();
    // A script may read only the hosts that are empty, and then nobody would learn that the job is not whole.
    if is_blocked && options.output.format() != Some(Format::Table) {
        let left_out: BTreeSet<_> = run.taken.blocked.iter().map(|blocked| &blocked.host).collect();
        let left_out = shown(&names, left_out).join(", ");
        warn(&format!("the job has ended without {left_out}; the report says why, under blocked"));
    }
    Ok(Answer::well_if(outcome.is_ok() && !is_blocked))
}

impl Run<'_> {
    /// The report comes before the last write, so that a run which is killed between the two loses no news.
    async fn go_on(&mut self, hosts: &BTreeSet<HostId>) -> Result<()> {
        let Operator { server, nodes, names, .. } = self.operator;
        let mut job = self.open(hosts).await?;
        loop {
            self.standing.done = shown(names, job.done.iter().map(|host| &host.0));
            if job.wave.is_none() && !self.begin_wave(&mut job).await? {
                break;
            }
            let ending = self.operator.take_wave(&mut job, &mut self.given_up).await;
            self.standing.done = shown(names, job.done.iter().map(|host| &host.0));
            if let Ending::Empty(hosts) = ending? {
                self.standing.empty = shown(names, &hosts);
                self.report()?;
                hosts.iter().for_each(|host| job.set_stage(host, Some(Stage::Patched)));
                return job.save(server).await;
            }
        }
        for StoredHost(host) in &job.pending {
            if let Err(error) = nodes.mark_unpatched(host, false).await {
                warn(&format!("host {} may keep its taint until the next run: {error:#}", names.show(host)));
            }
        }
        self.standing.finished = true;
        self.report()?;
        // The record stays for hosts that are blocked, so that a later run does not patch the others again.
        job.ended = Some(Timestamp::now().as_second());
        if job.pending.is_empty() { JobRecord::delete(server).await } else { job.save(server).await }
    }

    fn report(&mut self) -> Result<()> {
        self.taken.blocked.append(&mut self.given_up);
        let standing = Some(self.standing.clone());
        let report = Report::new(&self.taken, self.operator.names, self.world.warnings.list(), standing);
        terminal::report(self.operator.options.output.format().unwrap_or(Format::Table), &report, || report.text())
    }

    /// The job that is under way, or a new one. A flag that is left out keeps its earlier value.
    async fn open(&self, hosts: &BTreeSet<HostId>) -> Result<JobRecord> {
        let options = self.operator.options;
        let subjects = BTreeSet::from_iter(options.hosts.iter().cloned());
        let pending = hosts.iter().cloned().map(StoredHost).collect();
        let new = JobRecord {
            sites: self.world.lookup.fingerprints.clone(),
            id: fastrand::u64(..),
            subjects: subjects.clone(),
            pending,
            ..JobRecord::default()
        };
        let mut job = JobRecord::load(self.operator.server).await?.unwrap_or(new);
        let earlier = Vec::from_iter(job.subjects.iter().map(String::as_str)).join(" ");
        ensure!(
            job.subjects == subjects,
            "a job for {} is under way; name the same hosts to go on with it, or end it with --abort",
            if earlier.is_empty() { "all hosts" } else { &earlier }
        );
        job.check_sites(&self.world.lookup.fingerprints)?;
        if !job.done.is_empty() {
            announce(&format!("Going on with a job that has patched {}.", counted(job.done.len(), "host")));
        }
        job.ended = None;
        job.max_unavailable = options.max_unavailable.map(|limit| limit.to_string()).or(job.max_unavailable);
        job.by = options.by.clone().or(job.by);
        Ok(job)
    }

    /// Plans what is left, and records the first wave of that. Returns false if there is none.
    async fn begin_wave(&mut self, job: &mut JobRecord) -> Result<bool> {
        let Operator { selection, options, server, nodes, names } = self.operator;
        if job.pending.is_empty() {
            self.taken.blocked.clear();
            return Ok(false);
        }
        let is_of_job =
            |host: &HostId| [&job.pending, &job.done].iter().any(|all| all.contains(&StoredHost(host.clone())));
        let is_concerned = |pool: &PoolOutcome| {
            pool.places.iter().flat_map(|place| &place.host).any(is_of_job)
                && !options.despite.contains(&pool_path(&pool.id))
        };
        let patience = PATIENCE_BETWEEN_WAVES.min(options.timeout.into());
        let world = until_whole(selection, patience, false, is_concerned).await.context(MEND_THE_POOL)?;

        job.check_sites(&world.lookup.fingerprints)?;
        let mut schedule = self.plan(&world, job).await?;
        planning::check(&schedule, job.max_unavailable.is_some(), names, &self.world.warnings)?;
        self.taken.blocked = std::mem::take(&mut schedule.blocked);
        job.announced =
            schedule.waves.iter().map(|wave| wave.hosts.iter().cloned().map(StoredHost).collect()).collect();
        let Some(wave) = schedule.waves.into_iter().next() else { return Ok(false) };
        // The record comes before any change, so that a run which goes on from here has the same hosts and waves.
        job.save(server).await?;
        for StoredHost(host) in job.announced.iter().flatten() {
            nodes.mark_unpatched(host, true).await?;
        }
        for (machine, planned) in &wave.planned {
            planned_moves::store(server, machine, Some(planned)).await?;
        }
        job.begin(&wave, Timestamp::now());
        job.save(server).await?;
        announce(&headline(job, &wave, names));
        self.taken.waves.push(wave);
        Ok(true)
    }

    async fn plan(&self, world: &World, job: &JobRecord) -> Result<Schedule> {
        let ids = |hosts: &Vec<StoredHost>| hosts.iter().map(|host| host.0.clone()).collect();
        let mut hosts: BTreeSet<_> = job.pending.iter().map(|host| host.0.clone()).collect();
        hosts.retain(|host| self.given_up.iter().all(|blocked| blocked.host != *host));
        let max_unavailable = job.max_unavailable.as_deref().map(str::parse).transpose().map_err(Error::msg)?;
        let question = Job {
            hosts: hosts.clone(),
            max_unavailable: max_unavailable.unwrap_or_default(),
            by: job.by.clone(),
            announced: job.announced.iter().map(ids).collect(),
        };
        let mut schedule = planning::schedule(world, question).await?;
        let known =
            schedule.waves.iter().flat_map(|wave| &wave.hosts).chain(schedule.blocked.iter().map(|one| &one.host));
        known.for_each(|host| _ = hosts.remove(host));
        let finding = Reason::HostDown.because("its Node is gone, or its site does not answer");
        schedule.blocked.extend(hosts.into_iter().map(|host| BlockedHost {
            host,
            machine: None,
            finding: finding.clone(),
        }));
        Ok(schedule)
    }
}

fn shown<'h>(names: &HostNames, hosts: impl IntoIterator<Item = &'h HostId>) -> Vec<String> {
    hosts.into_iter().map(|host| names.show(host).into()).collect()
}

fn headline(job: &JobRecord, wave: &Wave, names: &HostNames) -> String {
    let number = job.seconds.len() + 1;
    let hosts = shown(names, &wave.hosts).join(", ");
    let minutes = job.time_left().map(|time| counted(time.as_secs().div_ceil(60) as usize, "minute"));
    let time = minutes.map_or(String::new(), |minutes| format!(", about {minutes} left"));
    let all = job.done.len() + job.pending.len();
    format!("Wave {number} of {}: {hosts} ({} of {all} hosts done{time})", number + job.announced.len(), job.done.len())
}

/// It ends whatever it finds, so that it also serves where the record is lost.
async fn abort(server: &Server, nodes: &Nodes, world: &World, regions: &[Region<'_>]) -> Result<()> {
    let is_marked = |host: &&Host| host.cordoned || host.has_taint(keys::UNPATCHED);
    for host in regions.iter().flat_map(Region::hosts).filter(is_marked) {
        nodes.release(&host.id, false).await?;
    }
    planned_moves::forget_all(server, world).await?;
    JobRecord::delete(server).await?;
    announce("No job is under way now.");
    Ok(())
}
