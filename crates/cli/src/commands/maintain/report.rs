//! A job's waves and blocked hosts, for people and for scripts.

use std::borrow::Cow;

use berth_api::Reason;
use berth_fleet::{Action, BlockedHost, HostNames, Schedule};
use serde::Serialize;

use crate::{
    commands::steps::{Entry, entries, lost_disks},
    terminal::{self, BAD, GOOD, PLAIN, WARNING, counted, paragraph},
};

#[derive(Serialize)]
pub(super) struct Report<'a> {
    finishes: bool,
    waves: Vec<Wave<'a>>,
    blocked: Vec<Blocked<'a>>,
    warnings: Vec<String>,
    #[serde(flatten)]
    standing: Option<Standing>,
    /// They are among the warnings too.
    #[serde(skip)]
    lost_data: Vec<String>,
}

/// Where a job stands after a run with `--apply`.
#[derive(Clone, Default, Serialize)]
pub(super) struct Standing {
    /// The hosts that wait for someone to patch them.
    pub empty: Vec<String>,
    /// All that the job has patched, in this run or before.
    pub done: Vec<String>,
    /// No wave is left.
    pub finished: bool,
}

impl Standing {
    /// Whether the run has come to its report.
    pub(super) fn is_told(&self) -> bool {
        self.finished || !self.empty.is_empty()
    }
}

#[derive(Serialize)]
struct Wave<'a> {
    hosts: Vec<Cow<'a, str>>,
    steps: Vec<Entry<'a>>,
}

#[derive(Serialize)]
struct Blocked<'a> {
    host: Cow<'a, str>,
    namespace: &'a str,
    cluster: &'a str,
    machine: &'a str,
    reason: Reason,
    message: &'a str,
}

impl<'a> Report<'a> {
    pub(super) fn new(
        schedule: &'a Schedule,
        names: &HostNames,
        warnings: Vec<String>,
        standing: Option<Standing>,
    ) -> Self {
        let wave = |wave: &'a berth_fleet::Wave| Wave {
            hosts: wave.hosts.iter().map(|host| names.show(host)).collect(),
            steps: entries(&wave.steps, names),
        };
        let blocked = |BlockedHost { host, machine, finding }: &'a BlockedHost| {
            let [namespace, cluster, machine] =
                machine.as_ref().map_or([""; 3], |(pool, machine)| [&pool.namespace, &pool.cluster, machine]);
            Blocked {
                host: names.show(host),
                namespace,
                cluster,
                machine,
                reason: finding.reason,
                message: &finding.message,
            }
        };
        let steps = schedule.waves.iter().flat_map(|wave| &wave.steps);
        let with_data = steps.filter(|step| step.disks.iter().any(|disk| !disk.is_boot));
        let lost_data: Vec<_> =
            with_data.filter_map(|step| lost_disks(&step.pool, &step.machine, &step.disks, "deletes")).collect();
        Self {
            finishes: schedule.blocked.is_empty(),
            waves: schedule.waves.iter().map(wave).collect(),
            blocked: schedule.blocked.iter().map(blocked).collect(),
            warnings: [lost_data.clone(), warnings].concat(),
            lost_data,
            standing,
        }
    }

    pub(super) fn text(&self) -> String {
        let mut parts = Vec::new();
        if self.standing.is_none() {
            parts.push(self.waves.iter().zip(1..).map(|(wave, number)| wave.text(number)).collect());
            parts.push(self.outages());
            parts.push(self.lost_data.iter().map(|warning| paragraph(WARNING, warning, 2)).collect());
        }
        let alike = self.blocked.chunk_by(|one, next| one.cause() == next.cause());
        parts.push(alike.map(|blocked| paragraph(BAD, &Blocked::text(blocked), 2)).collect());
        parts.push(paragraph(if self.finishes { GOOD } else { WARNING }, &self.summary(), 2));
        parts.retain(|part: &String| !part.is_empty());
        parts.join("\n")
    }

    /// Every machine that goes down.
    fn outages(&self) -> String {
        let steps =
            self.waves.iter().zip(1..).flat_map(|(wave, number)| wave.steps.iter().map(move |step| (number, step)));
        let row = |(number, step): (usize, &Entry)| {
            let cluster = format!("{}/{}", step.namespace, step.cluster);
            let cells = [number.to_string(), format!("{:?}", step.action), cluster, step.machine.into(), step.route()];
            cells.map(|cell| (PLAIN, cell)).into()
        };
        let rows: Vec<_> =
            steps.filter(|(_, step)| !matches!(step.action, Action::Migrate | Action::Start)).map(row).collect();
        if rows.is_empty() {
            String::new()
        } else {
            terminal::table(&["WAVE", "ACTION", "CLUSTER", "MACHINE", "HOST"], rows)
        }
    }

    pub(super) fn summary(&self) -> String {
        let mut blocked: Vec<_> = self.blocked.iter().map(|blocked| &blocked.host).collect();
        blocked.dedup();
        let left = counted(blocked.len(), "host");
        let Some(Standing { empty, done, finished }) = &self.standing else {
            let hosts = counted(self.waves.iter().map(|wave| wave.hosts.len()).sum(), "host");
            let plan = format!("{hosts} can be patched in {}", counted(self.waves.len(), "wave"));
            return if self.finishes {
                format!("{plan}. Add --apply to begin.")
            } else {
                format!("{plan}, and {left} cannot.")
            };
        };
        let patched = format!("Patched {}", counted(done.len(), "host"));
        match finished {
            _ if !empty.is_empty() => format!("Empty now: {}. Patch them, and then run this again.", empty.join(", ")),
            true if self.finishes => format!("{patched}. Run berth rebalance -A to fill the last wave's again."),
            true => format!("{patched}. Mend what blocks {left} and run this again, or end the job with --abort."),
            false => format!("{patched} so far. Run this again to go on, or end the job with --abort."),
        }
    }
}

impl Wave<'_> {
    fn text(&self, number: usize) -> String {
        let kinds = [
            (Action::Migrate, "migration"),
            (Action::Restart, "restart"),
            (Action::Replace, "replacement"),
            (Action::Stop, "stop"),
        ];
        let counts = kinds.map(|(action, noun)| (self.steps.iter().filter(|step| step.action == action).count(), noun));
        let work: Vec<_> =
            counts.iter().filter(|(count, _)| *count > 0).map(|(count, noun)| counted(*count, noun)).collect();
        let work = if work.is_empty() { "empty already".into() } else { work.join(", ") };
        paragraph(PLAIN, &format!("Wave {number}: {} ({work})", self.hosts.join(", ")), 2)
    }
}

impl Blocked<'_> {
    fn cause(&self) -> [&str; 4] {
        [&self.host, self.namespace, self.cluster, self.message]
    }

    /// They all have one cause.
    fn text(alike: &[Self]) -> String {
        let Self { host, namespace, cluster, machine, reason, message } = &alike[0];
        let machines = Vec::from_iter(alike.iter().map(|one| one.machine)).join(", ");
        let subject = if machine.is_empty() { String::new() } else { format!("{machines} of {namespace}/{cluster}: ") };
        format!("Host {host} cannot be emptied: {subject}{reason}: {message}")
    }
}
