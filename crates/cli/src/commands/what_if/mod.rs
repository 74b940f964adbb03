//! Would it finish, and who loses quorum?

mod report;

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use berth_api::PoolKind;
use berth_fleet::{Forecast, Mode, Rehearsal};
use report::Report;

use super::{
    Answer, doubts,
    host_choice::{Choice, chosen, host_names},
};
use crate::{
    pools,
    terminal::{self, Format, progress},
    world::{Region, World},
};

const EXAMPLES: &str = "\
Examples:
  berth what-if rollout web
  berth what-if rollout web -f bigger-web.yaml --context prod
  berth what-if drain east-1 east-2
  berth what-if drain example.com/rack=r7
  berth what-if lose topology.kubernetes.io/zone=west -o json
  berth what-if lose berth.cluster.x-k8s.io/site=dc2";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Options {
    /// What happens
    event: Event,
    /// A POOL to roll, HOSTs to drain, or the label KEY=VALUE of the hosts to drain or lose
    #[arg(required = true)]
    subjects: Vec<String>,
    /// How to print the rehearsal
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Event {
    /// Replace a pool's machines by its rollout strategy
    Rollout,
    /// Cordon hosts and evict their VMs
    Drain,
    /// Lose hosts at once, with their VMs
    Lose,
}

pub(crate) async fn run(world: &World, options: &Options) -> Result<Answer> {
    let regions = world.plan(Mode::Reconcile);
    let mut warnings = Vec::new();
    let rehearsing = progress("rehearsing");
    let forecasts = match options.event {
        Event::Rollout => vec![roll(world, &regions, &options.subjects, &mut warnings)?],
        Event::Drain => on_hosts(world, &regions, chosen(&regions, &options.subjects)?, |rehearsal, hosts| {
            rehearsal.drain(|host| hosts.contains(&host.id))
        }),
        Event::Lose => on_hosts(world, &regions, lost(&regions, &options.subjects)?, |rehearsal, hosts| {
            rehearsal.lose(|host| hosts.contains(&host.id), &world.health_checks)
        }),
    };
    drop(rehearsing);
    let stepping: BTreeSet<_> = forecasts.iter().flat_map(|forecast| &forecast.steps).map(|step| &step.pool).collect();
    doubts::warn(world, &regions, |id| stepping.contains(id) && world.view.shows(&id.namespace, &id.cluster)).await;
    let report = Report::new(world, &forecasts, &host_names(&regions), warnings);
    terminal::report(options.output, &report, || report.table())?;
    Ok(Answer::well_if(report.is_well()))
}

fn roll(world: &World, regions: &[Region], subjects: &[String], warnings: &mut Vec<String>) -> Result<Forecast> {
    let [name] = subjects else { bail!("name one pool to roll") };
    let (region, pool) = pools::find(regions, name)?;
    ensure!(
        matches!(pool.kind, PoolKind::MachineDeployment | PoolKind::ControlPlane),
        "{name} is a {}, and those have no rollout",
        pool.kind
    );
    let tenants: Vec<_> = region.outcome.clusters.iter().map(|cluster| cluster.tenant.clone()).collect();
    let mut rehearsal = Rehearsal::new(&world.management, &tenants);
    // The rehearsal follows one order of deletion. This verdict holds for all of them.
    warnings.extend(rehearsal.rollout_obstacle(&pool.id).map(|finding| finding.message));
    rehearsal.roll(&pool.id);
    Ok(rehearsal.finish())
}

fn lost(regions: &[Region], labels: &[String]) -> Result<Choice> {
    if let Some(label) = labels.iter().find(|label| !label.contains('=')) {
        bail!("write {label} as KEY=VALUE, such as kubernetes.io/hostname={label}");
    }
    chosen(regions, labels)
}

fn on_hosts(
    world: &World,
    regions: &[Region],
    hosts: Choice,
    happen: impl Fn(&mut Rehearsal, &Choice),
) -> Vec<Forecast> {
    let affected =
        regions.iter().zip(&world.regions).filter(|(region, _)| region.hosts().any(|host| hosts.contains(&host.id)));
    let rehearse = |(_, tenants): (_, &Vec<_>)| {
        let mut rehearsal = Rehearsal::new(&world.management, tenants);
        happen(&mut rehearsal, &hosts);
        rehearsal.finish()
    };
    affected.map(rehearse).collect()
}
