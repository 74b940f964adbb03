//! Finds a job's hosts, and plans it in every region.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use berth_api::{WarningCode, did_you_mean};
use berth_fleet::{Action, HostNames, Job, Schedule, Tenant, plan_maintenance, runs_vms};
use berth_placement::PoolId;

use crate::{
    commands::host_choice::{Choice, chosen},
    terminal::{Warnings, progress},
    world::{Region, World},
};

/// With no subjects, all that run VMs.
pub(super) fn hosts(regions: &[Region], subjects: &[String], by: Option<&str>) -> Result<Choice> {
    let all = || regions.iter().flat_map(Region::hosts);
    let hosts = match subjects {
        [] => all().filter(|host| runs_vms(host)).map(|host| host.id.clone()).collect(),
        _ => chosen(regions, subjects)?,
    };
    ensure!(
        !hosts.is_empty(),
        "found no host that runs VMs; give the Nodes and a Cluster that uses them, or grant the host inventory role"
    );
    if let Some(key) = by {
        let chosen = || all().filter(|host| hosts.contains(&host.id));
        let keys: BTreeSet<_> = chosen().flat_map(|host| host.labels.keys()).map(String::as_str).collect();
        ensure!(
            chosen().any(|host| host.label(key).is_some()),
            "--by: none of the hosts has the label {key}{}",
            did_you_mean(key, keys)
        );
    }
    Ok(hosts)
}

/// It plans on another thread, so that this one can keep the lock.
pub(super) async fn schedule(world: &World, job: Job) -> Result<Schedule> {
    let _progress = progress("planning the waves");
    let is_concerned = |tenants: &&Vec<Tenant>| {
        let sites: BTreeSet<_> = tenants.iter().flat_map(Tenant::sites).map(|site| &site.id).collect();
        job.hosts.iter().any(|host| sites.contains(&host.site))
    };
    let regions: Vec<_> = world.regions.iter().filter(is_concerned).cloned().collect();
    let management = world.management.clone();
    let plan = move || {
        let mut all = Schedule::default();
        regions.iter().for_each(|tenants| all.merge(plan_maintenance(&management, tenants, &job)));
        all
    };
    Ok(tokio::task::spawn_blocking(plan).await?)
}

/// Tells what the schedule does not count, and refuses one that passes a limit which the user has given.
pub(super) fn check(schedule: &Schedule, has_own_limit: bool, names: &HostNames, warnings: &Warnings) -> Result<()> {
    if let Some((host, count, limit)) = schedule.large_groups.first() {
        let excess = format!(
            "--by keeps {count} hosts of one zone together with {}, and --max-unavailable allows {limit}",
            names.show(host)
        );
        ensure!(!has_own_limit, "{excess}; raise it");
        warnings.add(WarningCode::LargeGroup.because(format!("{excess}; each such group has its zone to itself")));
    }
    schedule.warnings.iter().for_each(|warning| warnings.add(warning.clone()));
    Ok(())
}

pub(super) fn pools_with_successors(schedule: &Schedule) -> BTreeSet<&PoolId> {
    let steps = schedule.waves.iter().flat_map(|wave| &wave.steps);
    steps.filter(|step| step.action == Action::Replace).map(|step| &step.pool).collect()
}
