//! How pools are named and summed up, the same in every command.

use std::{borrow::Cow, collections::BTreeMap};

use anyhow::{Result, bail};
use berth_api::{Finding, Reason, did_you_mean};
use berth_fleet::PoolOutcome;
use berth_placement::UNNAMED_ZONE;
use serde::Serialize;

use crate::{
    terminal::{BAD, GOOD, WARNING, paragraph},
    world::Region,
};

#[derive(Serialize)]
pub(crate) struct Summary<'a> {
    pub namespace: &'a str,
    pub cluster: &'a str,
    pub kind: &'a str,
    pub name: &'a str,
    pub replicas: u32,
    pub placed: u32,
    pub zones: BTreeMap<&'a str, u32>,
    pub hosts: BTreeMap<Cow<'a, str>, u32>,
    pub reason: Reason,
    pub message: String,
    /// Every machine has a place, and the reason is why one does not run there.
    #[serde(skip)]
    is_stuck: bool,
    #[serde(skip)]
    crowding: Option<&'a Finding>,
    /// One of its machines that is to leave a drained host, and what that waits for.
    #[serde(skip)]
    evacuation: Option<Finding>,
}

impl<'a> Summary<'a> {
    pub(crate) fn of(pool: &'a PoolOutcome) -> Self {
        let zones = pool.count_by(|place| Some(place.zone.as_str()));
        Self {
            namespace: &pool.id.namespace,
            cluster: &pool.id.cluster,
            kind: &pool.id.kind,
            name: &pool.id.name,
            replicas: pool.replicas,
            placed: zones.values().sum(),
            hosts: pool.count_by(|place| Some(pool.host_names.show(place.host.as_ref()?))),
            reason: pool.finding.reason,
            message: pool.finding.message.clone(),
            is_stuck: false,
            crowding: pool.crowding.as_ref(),
            evacuation: None,
            zones,
        }
    }

    /// A summary that also tells of the machines that have their place and are stuck or leaving.
    pub(crate) fn as_it_runs(pool: &'a PoolOutcome) -> Self {
        let Finding { reason, message } = pool.health();
        Self {
            is_stuck: reason != pool.finding.reason,
            reason,
            message,
            evacuation: pool.evacuation(),
            ..Self::of(pool)
        }
    }

    pub(crate) fn is_placed(&self) -> bool {
        self.reason == Reason::Placed
    }

    pub(crate) fn cluster_key(&self) -> String {
        format!("{}/{}", self.namespace, self.cluster)
    }

    pub(crate) fn reason_cell(&self) -> (anstyle::Style, String) {
        (if self.is_placed() { GOOD } else { BAD }, self.reason.to_string())
    }

    pub(crate) fn zones_in_brief(&self) -> String {
        match self.zones.first_key_value() {
            Some((zone, _)) if self.zones.len() == 1 => zone_name(zone).into(),
            _ => in_brief(&self.zones, "zones"),
        }
    }

    /// What is wrong with the pool, and whether that keeps machines from running.
    pub(crate) fn remarks(&self) -> impl Iterator<Item = (bool, String)> {
        let missing = self.replicas.saturating_sub(self.placed);
        let lack = if self.is_stuck { String::new() } else { format!("no place for {missing} of {}: ", self.replicas) };
        let shortfall = format!("{}/{}: {lack}{}", self.cluster, self.name, self.message);
        let notes = self
            .crowding
            .into_iter()
            .chain(&self.evacuation)
            .map(|finding| format!("{}/{}: {}", self.cluster, self.name, finding.message));
        (!self.is_placed()).then_some((true, shortfall)).into_iter().chain(notes.map(|remark| (false, remark)))
    }
}

/// Every pool's remarks after an empty line, or nothing.
pub(crate) fn remarks<'a>(pools: impl IntoIterator<Item = &'a Summary<'a>>) -> String {
    let remarks = pools.into_iter().flat_map(Summary::remarks);
    let text: String =
        remarks.map(|(is_fatal, remark)| paragraph(if is_fatal { BAD } else { WARNING }, &remark, 2)).collect();
    if text.is_empty() { text } else { format!("\n{text}") }
}

pub(crate) fn zone_name(zone: &str) -> &str {
    if zone == UNNAMED_ZONE { "(no zone)" } else { zone }
}

/// Such as `h1×2 h2`, or just how many there are if the list would not fit in a column.
pub(crate) fn in_brief(counts: &BTreeMap<impl AsRef<str>, u32>, plural: &str) -> String {
    let entry = |(name, count): (&str, u32)| match count {
        1 => zone_name(name).to_owned(),
        _ => format!("{}×{count}", zone_name(name)),
    };
    let listed = counts.iter().map(|(name, count)| entry((name.as_ref(), *count))).collect::<Vec<_>>().join(" ");
    match counts.len() {
        0 => "-".into(),
        many if many > 1 && listed.chars().count() > 32 => format!("{many} {plural}"),
        _ => listed,
    }
}

/// The one shown pool that `wanted` names: `NAME` or `KIND/NAME`, where a name in a ClusterClass topology will do.
pub(crate) fn find<'a>(regions: &'a [Region<'a>], wanted: &str) -> Result<(&'a Region<'a>, &'a PoolOutcome)> {
    let (kind, name) = wanted.split_once('/').map_or((None, wanted), |(kind, name)| (Some(kind), name));
    let all = || regions.iter().flat_map(|region| region.pools().map(move |pool| (region, pool)));
    let is_named = |pool: &PoolOutcome| {
        (pool.id.name == name || pool.alias.as_deref() == Some(name))
            && kind.is_none_or(|kind| kind.eq_ignore_ascii_case(&pool.id.kind))
    };
    match all().filter(|(_, pool)| is_named(pool)).collect::<Vec<_>>().as_slice() {
        [only] => Ok(*only),
        [] => {
            let names: Vec<_> = all().map(|(_, pool)| pool.id.name.as_str()).collect();
            let guess = Some(did_you_mean(name, names)).filter(|guess| !guess.is_empty());
            bail!("there is no pool {wanted}{}", guess.as_deref().unwrap_or("; `berth plan` lists them"))
        }
        several => {
            let choice = |(_, PoolOutcome { id, .. }): &(_, &PoolOutcome)| {
                format!("`{}/{} -n {} --cluster {}`", id.kind, id.name, id.namespace, id.cluster)
            };
            let choices: Vec<_> = several.iter().take(10).map(choice).collect();
            bail!("{} pools are named {wanted}; choose with {}", several.len(), choices.join(" or "))
        }
    }
}
