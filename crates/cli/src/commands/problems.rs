//! What needs attention, with equal causes counted together.

use std::{cmp::Reverse, collections::BTreeMap};

use berth_api::Reason;
use berth_fleet::{Concern, Topic, concerns};
use k8s_openapi::jiff::Timestamp;
use serde::Serialize;

use crate::{
    terminal::counted,
    world::{Region, World},
};

/// How many objects a heading names.
const NAMED: usize = 2;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Problem {
    topic: Topic,
    reason: Reason,
    pub needs_person: bool,
    /// The next move.
    pub next: String,
    /// The oldest first.
    pub cases: Vec<Case>,
}

#[derive(Serialize)]
pub(super) struct Case {
    pub object: String,
    since: Option<Timestamp>,
    pub message: String,
}

/// Those that need a person come first.
pub(super) fn find(world: &World, regions: &[Region]) -> Vec<Problem> {
    let of_region = |region: &Region| {
        concerns(&world.management, &region.outcome, world.now(), |tenant| {
            world.view.shows(tenant.namespace(), tenant.name())
        })
    };
    let cut_off =
        world.cut_off.iter().map(|(cluster, why)| Concern::new(Topic::Site, cluster.to_string(), why.clone()));
    gather(cut_off.chain(regions.iter().flat_map(of_region)))
}

pub(super) fn gather(concerns: impl Iterator<Item = Concern>) -> Vec<Problem> {
    let mut alike: BTreeMap<_, Vec<Case>> = BTreeMap::new();
    for Concern { topic, object, since, finding, needs_person } in concerns {
        let case = Case { object, since, message: finding.message };
        alike.entry((Reverse(needs_person), topic, finding.reason)).or_default().push(case);
    }
    let problem = |((Reverse(needs_person), topic, reason), mut cases): ((_, _, _), Vec<Case>)| {
        cases.sort_by_key(|case| (case.since.is_none(), case.since));
        Problem { topic, reason, needs_person, next: next_move(reason), cases }
    };
    alike.into_iter().map(problem).collect()
}

/// The manual's entry for a reason says first what it means, and then what to do.
fn next_move(reason: Reason) -> String {
    // Its entry is about a new machine that can wait, and this may be a drain that cannot.
    if reason == Reason::InsufficientCapacity {
        return "Add a host, scale a pool down, or see whether berth rebalance --make-room helps.".into();
    }
    let entry = Reason::ALL.iter().find(|(other, _)| *other == reason).map_or("", |(_, entry)| entry.trim());
    entry.split_once(". ").map_or(entry, |(_, advice)| advice).replace('`', "")
}

impl Problem {
    /// The reason, how many it concerns, since when, and which.
    pub(super) fn heading(&self) -> String {
        let (noun, state) = match self.topic {
            Topic::Site => ("cluster", "with a silent site"),
            Topic::Machine => ("machine", "stuck"),
            Topic::Drain if self.needs_person => ("machine", "blocking a drain"),
            Topic::Drain => ("machine", "in a drain"),
            Topic::Pool => ("pool", "short of places"),
            Topic::Repair => ("machine", "held from repair"),
            Topic::Quorum => ("control plane", "at risk"),
            Topic::Host => ("host", "out of service"),
            Topic::Spread => ("pool", "badly spread"),
            Topic::Leftover => ("object", "left over"),
        };
        let oldest = self.cases.first().and_then(|case| case.since);
        let since = oldest.map_or(String::new(), |since| since.strftime(" since %F %R UTC").to_string());
        let named = Vec::from_iter(self.cases.iter().take(NAMED).map(|case| case.object.as_str())).join(", ");
        let more = if self.cases.len() > NAMED { ", ..." } else { "" };
        format!("{} {state} ({}){since}: {named}{more}", counted(self.cases.len(), noun), self.reason)
    }

    /// That of its oldest case.
    pub(super) fn cause(&self) -> &str {
        self.cases.first().map_or("", |case| &case.message)
    }
}
