//! Where will every machine go, and what does an edit change?

mod changes;
mod dry_run;
mod identity;
mod markdown;
mod report;
mod unchecked;

use anyhow::Result;
use berth_api::{WarningCode, did_you_mean};
use berth_fleet::{Mode, edits};
use changes::Change;
use report::Report;

use super::{Answer, doubts};
use crate::{
    pools::Summary,
    terminal::{self, Format, progress},
    world::{Region, Selection, World},
};

const EXAMPLES: &str = "\
Examples:
  berth plan -f examples/fleet.yaml
  kubectl get nodes,pods -A -o json | berth plan -f - -f cluster.yaml
  berth plan -f bigger-pool.yaml --context prod --strict -o markdown
  berth plan -R -f clusters/ --strict --allow Preemption";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Options {
    /// How to print the plan
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Output,
    /// Exit with 1 if there is any warning
    #[arg(long)]
    strict: bool,
    /// Let warnings with this code pass. Repeatable, or a list with commas
    #[arg(long, value_name = "CODE", value_delimiter = ',', value_parser = warning_code)]
    allow: Vec<WarningCode>,
}

fn warning_code(text: &str) -> Result<WarningCode, String> {
    let codes: Vec<_> = WarningCode::ALL.iter().map(|(code, _)| (*code, code.to_string())).collect();
    let found = codes.iter().find(|(_, name)| name.eq_ignore_ascii_case(text)).map(|(code, _)| *code);
    found.ok_or_else(|| {
        format!("no warning has this code{}", did_you_mean(text, codes.iter().map(|(_, name)| name.as_str())))
    })
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Output {
    Table,
    Json,
    Yaml,
    /// For a pull request
    Markdown,
}

pub(crate) async fn run(selection: &Selection, options: &Options) -> Result<Answer> {
    let world = World::load(selection).await?;
    let before = if selection.files.is_empty() { None } else { world.unedited().await? };
    let regions = world.plan(Mode::Reconcile);
    unchecked::warn(&world, &regions, before.as_ref());
    doubts::warn(&world, &regions, |id| world.view.shows(&id.namespace, &id.cluster)).await;
    dry_run::warn(&world, &regions).await;
    let changes = before.map(|before| {
        let _progress = progress("rehearsing");
        let all = regions.iter().flat_map(|region| edits(&before, &world.management, &region.outcome));
        all.filter(|edit| world.view.shows(&edit.pool.namespace, &edit.pool.cluster)).map(Change::from).collect()
    });
    let mut pools: Vec<_> = regions.iter().flat_map(Region::pools).map(Summary::of).collect();
    pools.sort_by_key(|pool| (pool.namespace, pool.cluster));
    let report = Report { pools, changes, warnings: world.warnings.list(), warning_codes: world.warnings.codes() };
    let fails_it =
        |code: &WarningCode| (options.strict || *code == WarningCode::DryRunRefused) && !options.allow.contains(code);
    let passes = report.pools.iter().all(Summary::is_placed)
        && report.blocked_rollouts().next().is_none()
        && !report.warning_codes.iter().any(fails_it);
    match options.output {
        Output::Table => terminal::print(&report::table(&report))?,
        Output::Markdown => terminal::print(&markdown::page(&report, passes))?,
        Output::Json => terminal::report(Format::Json, &report, String::new)?,
        Output::Yaml => terminal::report(Format::Yaml, &report, String::new)?,
    }
    Ok(Answer::well_if(passes))
}
