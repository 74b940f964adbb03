//! In which waves can these hosts be emptied and patched?

mod apply;
mod command;
mod drain;
mod lock;
mod nodes;
mod options;
mod planned_moves;
mod planning;
mod record;
mod report;
mod wave;

use anyhow::{Result, ensure};
use berth_fleet::{BlockedHost, Concern, HostNames, Job, Mode, Schedule, Topic};
pub(crate) use options::Options;
use record::{JobRecord, StoredHost};
use report::Report;

use super::{Answer, doubts, host_choice::host_names, page::Page, picture::Picture, problems};
use crate::{
    terminal::{self, announce, counted},
    world::{Region, Selection, World},
};

pub(crate) async fn run(selection: &Selection, options: &Options) -> Result<Answer> {
    ensure!(!options.apply || options.output.format().is_some(), "a page shows only a plan; remove --apply or -o html");
    let world = World::load(selection).await?;
    if options.apply || options.abort {
        return apply::run(selection, &world, options).await;
    }
    let regions = world.plan(Mode::Reconcile);
    let mut hosts = planning::hosts(&regions, &options.hosts, options.by.as_deref())?;
    if let Some(job) = job_under_way(&world, options).await {
        announce(&format!(
            "A job is under way that has patched {}. This is what is left.",
            counted(job.done.len(), "host")
        ));
        hosts.retain(|host| job.pending.contains(&StoredHost(host.clone())));
    }
    let max_unavailable = options.max_unavailable.unwrap_or_default();
    let job = Job { hosts, max_unavailable, by: options.by.clone(), announced: Vec::new() };
    let mut schedule = planning::schedule(&world, job).await?;
    let names = host_names(&regions);
    planning::check(&schedule, options.max_unavailable.is_some(), &names, &world.warnings)?;
    let starting = planning::pools_with_successors(&schedule);
    doubts::warn(&world, &regions, |pool| starting.contains(pool)).await;
    let fleet: Vec<_> = schedule.fleet.drain(..).map(|outcome| world.region(outcome)).collect();
    let report = Report::new(&schedule, &names, world.warnings.list(), None);
    match options.output.format() {
        Some(format) => terminal::report(format, &report, || report.text())?,
        None => terminal::print(&page(&schedule, &fleet, &names, report.summary())?)?,
    }
    Ok(Answer::well_if(schedule.blocked.is_empty()))
}

/// Someone who may only look need not be able to read the record.
async fn job_under_way(world: &World, options: &Options) -> Option<JobRecord> {
    let job = JobRecord::load(world.server.as_ref()?).await.ok()??;
    (job.subjects == options.hosts.iter().cloned().collect()).then_some(job)
}

fn page(schedule: &Schedule, fleet: &[Region], names: &HostNames, headline: String) -> Result<String> {
    let concern = |BlockedHost { host, machine, finding }: &BlockedHost| {
        let host = names.show(host);
        match machine {
            Some((_, machine)) => Concern::new(Topic::Drain, format!("{machine} on {host}"), finding.clone()),
            None => Concern::new(Topic::Host, host.into(), finding.clone()),
        }
    };
    let problems = problems::gather(schedule.blocked.iter().map(concern));
    Page::new(headline, &Picture::of(fleet), &problems, fleet).with_waves(schedule).html()
}
