//! Which steps move a running CAPK cluster to Berth?
//!
//! No record is kept of how far a run has come. Each step is one write, and whether it is done is read off the
//! cluster, so a run can end anywhere and another goes on from there.

mod apply;
mod convert;
mod objections;
mod observed;
mod read;
mod report;
mod room;
mod steps;
#[cfg(test)]
mod tests;

use anyhow::Result;
use berth_runtime::Server;

use self::report::Report;
use super::{Answer, management::ManagementFlags};
use crate::terminal::{self, Format};

const EXAMPLES: &str = "\
Machines are replaced by ordinary rollouts, and the API keeps its endpoint. It is safe to interrupt
--apply and to run it again. Keep CAPK running until it has finished.

Examples:
  berth adopt oak -n tenant-a
  berth adopt oak -n tenant-a -o yaml     With the objects that it would create
  berth adopt oak -n tenant-a --apply";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Options {
    /// The name of the Cluster
    cluster: String,
    /// Take the steps
    #[arg(long)]
    apply: bool,
    /// With --apply, stop when a step has not advanced for this long
    #[arg(long, value_name = "DURATION", default_value = "30m")]
    timeout: kube::core::Duration,
    /// How to print the steps
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
    #[command(flatten)]
    management: ManagementFlags,
}

pub(crate) async fn run(options: &Options) -> Result<Answer> {
    let (config, key) = options.management.locate(&options.cluster).await?;
    let management = Server::new(config.clone())?;
    let mut report = Report::new(&key);
    if let Some((mut seen, infrastructure)) = read::read(&management, &key).await? {
        read::add_workloads(&management, &infrastructure, &mut seen).await?;
        report.blockers = objections::blockers(&seen);
        if report.blockers.is_empty() {
            let converted = convert::convert(&seen)?;
            report.describe(&seen, &converted, room::check(config, &seen, &converted).await?);
        }
        // A move that has begun goes on, since its rollouts have started and only wait for room.
        if options.apply && report.blockers.is_empty() && (report.has_room() || seen.has_begun()) {
            report.warnings.iter().for_each(|warning| terminal::warn(warning));
            match apply::carry_out(&management, &seen, options.timeout.into(), &mut report).await {
                Ok(()) => report.finish(),
                Err(failure) => report.blockers.push(format!("{failure:#}; run the command again to go on")),
            }
        }
    } else {
        report.finish();
    }
    terminal::report(options.output, &report, || report.text(options.apply))?;
    Ok(Answer::well_if(report.blockers.is_empty() && report.has_room()))
}
