//! What a plan says, and its table.

use std::collections::BTreeSet;

use berth_api::WarningCode;
use serde::Serialize;

use super::changes::Change;
use crate::{
    pools::{self, Summary},
    terminal::{self, BAD, PLAIN, Row, counted, paragraph},
};

pub(super) const HEADINGS: [&str; 6] = ["CLUSTER", "POOL", "PLACED", "ZONES", "HOSTS", "REASON"];

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Report<'a> {
    pub pools: Vec<Summary<'a>>,
    /// Only for files that are laid over a live cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changes: Option<Vec<Change>>,
    pub warnings: Vec<String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub warning_codes: BTreeSet<WarningCode>,
}

impl Report<'_> {
    pub(super) fn rows(&self) -> impl Iterator<Item = Row> {
        self.pools.iter().map(|pool| {
            let placed = format!("{}/{}", pool.placed, pool.replicas);
            let hosts = pools::in_brief(&pool.hosts, "hosts");
            let cells = [pool.cluster_key(), pool.name.into(), placed, pool.zones_in_brief(), hosts];
            cells.into_iter().map(|cell| (PLAIN, cell)).chain([pool.reason_cell()]).collect()
        })
    }

    pub(super) fn total(&self) -> String {
        let placed: u32 = self.pools.iter().map(|pool| pool.placed.min(pool.replicas)).sum();
        format!(
            "Placed {placed} of {}.",
            counted(self.pools.iter().map(|pool| pool.replicas as usize).sum(), "machine")
        )
    }

    pub(super) fn blocked_rollouts(&self) -> impl Iterator<Item = String> {
        self.changes.iter().flatten().filter_map(Change::remark)
    }
}

pub(super) fn table(report: &Report) -> String {
    let changes = match report.changes.as_deref() {
        None => String::new(),
        Some([]) => "\nThe files change no pool.\n".into(),
        Some(changes) => format!("\n{}", terminal::table(&Change::HEADINGS, changes.iter().map(Change::row))),
    };
    let blocked: String = report.blocked_rollouts().map(|remark| paragraph(BAD, &remark, 2)).collect();
    let is_whole = report.pools.iter().all(Summary::is_placed);
    let next_step = if is_whole { "" } else { " `berth explain POOL` gives each host's reasons." };
    let table = terminal::table(&HEADINGS, report.rows());
    let remarks = pools::remarks(&report.pools);
    format!("{table}{remarks}{changes}{blocked}\n{}{next_step}\n", report.total())
}
