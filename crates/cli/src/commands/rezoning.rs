//! Which Spread pools are uneven over their zones, and which replacements would mend that?

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result, anyhow};
use berth_fleet::{HostNames, Mode, Replacement, UnevenPool, uneven_pools};
use berth_runtime::Server;
use serde::Serialize;

use super::{Answer, host_choice::host_names, migration, moves::Entry, waiting::until_whole};
use crate::{
    terminal::{self, Format, WARNING, announce, counted, paragraph},
    world::{Selection, World},
};

#[derive(Serialize)]
struct Report {
    replacements: Vec<Entry>,
    uneven: Vec<Uneven>,
}

#[derive(Serialize)]
pub(super) struct Uneven {
    namespace: String,
    cluster: String,
    pool: String,
    message: String,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    sites: BTreeMap<String, u32>,
    /// Why no replacement would help.
    obstacle: Option<String>,
}

impl Uneven {
    pub(super) fn of(UnevenPool { pool, message, sites, obstacle, .. }: &UnevenPool) -> Self {
        Self {
            namespace: pool.namespace.clone(),
            cluster: pool.cluster.clone(),
            pool: pool.name.clone(),
            message: message.clone(),
            sites: sites.clone(),
            obstacle: obstacle.as_ref().map(|obstacle| obstacle.message.clone()),
        }
    }

    /// `remedy` is for a pool that replacements would mend.
    pub(super) fn text(&self, remedy: &str) -> String {
        let Self { namespace, cluster, message, sites, obstacle, .. } = self;
        let sites: Vec<_> = sites.iter().map(|(site, count)| format!("{count} on {site}")).collect();
        let sites = if sites.is_empty() { String::new() } else { format!(" ({})", sites.join(", ")) };
        let next = obstacle.as_ref().map_or(remedy.into(), |why| format!("No replacement would help: {why}."));
        paragraph(WARNING, &format!("In {namespace}/{cluster}, {message}{sites}. {next}"), 2)
    }
}

struct Survey {
    pools: Vec<UnevenPool>,
    names: HostNames,
}

impl Survey {
    fn of(world: &World) -> Self {
        let regions = world.plan(Mode::Reconcile);
        let of_regions = regions.iter().flat_map(|region| {
            uneven_pools(&region.outcome, |tenant| world.view.shows(tenant.namespace(), tenant.name()))
        });
        Self { pools: of_regions.collect(), names: host_names(&regions) }
    }

    fn replacements(&self) -> impl Iterator<Item = &Replacement> {
        self.pools.iter().flat_map(|pool| &pool.replacements)
    }
}

/// With `limits`, the manager is asked for up to so many replacements, each of which may take so long.
pub(super) async fn run(
    selection: &Selection,
    world: &World,
    limits: Option<(usize, Duration)>,
    format: Format,
) -> Result<Answer> {
    let mut survey = Survey::of(world);
    let mut replacements = Vec::new();
    let mut outcome = Ok(());
    if let Some((server, limits)) = world.server.as_ref().zip(limits) {
        outcome = tokio::select! {
            outcome = apply(selection, server, limits, &mut survey, &mut replacements) => outcome,
            _ = tokio::signal::ctrl_c() => Err(anyhow!("interrupted; run the command again to go on")),
        };
    }
    replacements
        .extend(survey.replacements().map(|next| Entry::new(&next.member, &next.source, &next.target, &survey.names)));
    let report = Report { replacements, uneven: survey.pools.iter().map(Uneven::of).collect() };
    terminal::report(format, &report, || report.text())?;
    if let Err(failure) = &outcome {
        terminal::fail(failure);
    }
    Ok(Answer::well_if(outcome.is_ok() && report.uneven.iter().all(|pool| pool.obstacle.is_none())))
}

/// Replaces one machine at a time, and plans again once its pool is whole.
async fn apply(
    selection: &Selection,
    server: &Server,
    (most, timeout): (usize, Duration),
    survey: &mut Survey,
    done: &mut Vec<Entry>,
) -> Result<()> {
    while done.len() < most {
        let Some(next) = survey.replacements().next() else { break };
        let member = &next.member;
        announce(&format!("Replacing {}", member.name));
        let replace = async {
            migration::request(server, member, timeout, |now, until| next.request(now, until)).await?;
            migration::follow_replacement(server, member, timeout).await
        };
        replace.await.with_context(|| format!("{} was not replaced", member.name))?;
        done.push(Entry { applied: true, ..Entry::new(member, &next.source, &next.target, &survey.names) });
        let pool = member.pool_id();
        survey.pools.iter_mut().for_each(|pool| pool.replacements.clear());
        *survey = Survey::of(&until_whole(selection, timeout, false, |other| other.id == pool).await?);
    }
    Ok(())
}

impl Report {
    fn text(&self) -> String {
        let rows = self.replacements.iter().map(|entry| entry.row("replaced"));
        let mut text = match self.replacements.is_empty() {
            true => String::new(),
            false => terminal::table(&["CLUSTER", "POOL", "MACHINE", "FROM", "SUCCESSOR", "STATE"], rows) + "\n",
        };
        text.extend(self.uneven.iter().map(|pool| pool.text("")));
        match self.replacements.iter().filter(|entry| !entry.applied).count() {
            0 if self.uneven.is_empty() => text + "Every Spread pool is even over its zones.\n",
            0 => text,
            count => {
                format!("{text}{} would mend that. Add --apply to carry that out.\n", counted(count, "replacement"))
            }
        }
    }
}
