//! A migration or a replacement, as `rebalance` reports it.

use berth_fleet::{Gain, HostNames, Member, Move};
use berth_placement::HostId;
use serde::Serialize;

use crate::terminal::{PLAIN, Row};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Entry {
    pub namespace: String,
    pub cluster: String,
    pub pool: String,
    pub machine: String,
    pub from: String,
    pub to: String,
    /// Only for a migration that has yet to be asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gain: Option<Gain>,
    pub applied: bool,
    /// The manager has been asked for it, and goes on with it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub under_way: bool,
}

impl Entry {
    pub(super) fn new(member: &Member, source: &HostId, target: &HostId, names: &HostNames) -> Self {
        let pool = member.pool_id();
        Self {
            namespace: pool.namespace,
            cluster: pool.cluster,
            pool: pool.name,
            machine: member.name.clone(),
            from: names.show(source).into(),
            to: names.show(target).into(),
            gain: None,
            applied: false,
            under_way: false,
        }
    }

    pub(super) fn of_migration(next: &Move, names: &HostNames, under_way: bool) -> Self {
        let gain = Some(next.gain).filter(|_| !under_way);
        Self { gain, under_way, ..Self::new(&next.member, &next.source, &next.target, names) }
    }

    /// `done` is the word for one that has been carried out.
    pub(super) fn row(&self, done: &str) -> Row {
        let state = match (self.applied, self.under_way) {
            (true, _) => done,
            (false, true) => "under way",
            (false, false) => "proposed",
        };
        let cluster = format!("{}/{}", self.namespace, self.cluster);
        [&cluster, &self.pool, &self.machine, &self.from, &self.to, state].map(|cell| (PLAIN, cell.to_owned())).into()
    }
}
