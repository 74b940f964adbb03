//! Would every machine run again after a loss, and if not, how many more hosts would it take?

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use berth_api::{Finding, PoolKind, Reason, did_you_mean};
use berth_fleet::of_refusal;
use berth_placement::{Addition, Host, PoolId, Shortfall, Threat};
use serde::Serialize;

use super::Answer;
use crate::{
    pools::zone_name,
    terminal::{self, BAD, Format, GOOD, PLAIN, counted, paragraph, progress, warn},
    world::{Region, World},
};

/// What may be lost, and which kinds of host may be added.
#[derive(Clone, Copy)]
pub(super) struct Question<'a> {
    pub key: Option<&'a str>,
    pub likes: &'a [String],
}

#[derive(Serialize)]
struct Report {
    survives: bool,
    #[serde(flatten)]
    verdict: Verdict,
}

/// What hosts would have to be added.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Verdict {
    /// By zone.
    add: BTreeMap<String, u32>,
    /// By zone, and then by the host that they are like.
    add_by_kind: BTreeMap<String, BTreeMap<String, u32>>,
    /// The first loss that is not survived, in each region.
    shortfalls: Vec<Entry>,
    /// With `--like`, what no number of such hosts would mend. Those under `add` are for all else.
    beyond_help: Vec<Entry>,
}

#[derive(PartialEq, Serialize)]
struct Entry {
    lost: Option<String>,
    namespace: String,
    cluster: String,
    pool: String,
    reason: Reason,
    message: String,
}

impl Entry {
    fn new(lost: Option<String>, pool: PoolId, Finding { reason, message }: Finding) -> Self {
        Self { lost, namespace: pool.namespace, cluster: pool.cluster, pool: pool.name, reason, message }
    }
}

pub(super) fn run(world: &World, regions: &[Region], question: Question, format: Format) -> Result<Answer> {
    let verdict = judge(world, regions, question, false)?;
    let report = Report { survives: verdict.is_enough(), verdict };
    let well = || format!("Every machine would run again after losing any one {}.", question.key.unwrap_or_default());
    terminal::report(format, &report, || match report.survives {
        true => paragraph(GOOD, &well(), 2),
        false => report.verdict.text(question, "Even now"),
    })?;
    Ok(Answer::well_if(report.survives))
}

/// With `is_of_hosts_only`, quotas and address pools have no say.
pub(super) fn judge(world: &World, regions: &[Region], question: Question, is_of_hosts_only: bool) -> Result<Verdict> {
    let Question { key, likes } = question;
    let kinds = kinds(regions, question)?;
    let _progress = progress("trying each case");
    let threat = Threat { key, is_asked_about: &|id| world.view.shows(&id.namespace, &id.cluster) };
    let mut verdict = Verdict::default();
    let mut additions = Vec::new();
    let is_counted =
        |reason: Reason| !is_of_hosts_only || ![Reason::QuotaExceeded, Reason::AddressPoolExhausted].contains(&reason);
    for region in regions {
        key.into_iter().for_each(|key| warn_of_quorum(region, key));
        let (Some(input), Some(cluster)) =
            (region.outcome.inputs.iter().find(|input| input.hosts.is_some()), region.clusters().next())
        else {
            continue;
        };
        let input = if is_of_hosts_only { &input.without_allowances() } else { input };
        if let Some(Shortfall { lost, pool, refusal }) = threat.shortfall(input) {
            verdict.shortfalls.push(Entry::new(lost, pool, of_refusal(&refusal)));
            additions
                .extend((!kinds.is_empty()).then(|| threat.hosts_to_add(input, &kinds, cluster.tenant.zone_key())));
        } else if let Some(pool) =
            region.pools().find(|pool| pool.finding.reason != Reason::Placed && is_counted(pool.finding.reason))
        {
            // Room is not what it waits for.
            let entry = || Entry::new(None, pool.id.clone(), pool.finding.clone());
            verdict.shortfalls.push(entry());
            verdict.beyond_help.extend((!kinds.is_empty()).then(entry));
        }
    }
    if additions.iter().any(|addition| !addition.is_fewest) {
        warn("these hosts are enough, but there were too many ways to try to be sure that no fewer would do");
    }
    for Addition { hosts, beyond_help, .. } in additions {
        let entry = |Shortfall { lost, pool, refusal }| Entry::new(lost, pool, of_refusal(&refusal));
        verdict.beyond_help.extend(beyond_help.into_iter().map(entry));
        for ((zone, kind), count) in hosts {
            *verdict.add.entry(zone.clone()).or_default() += count;
            *verdict.add_by_kind.entry(zone).or_default().entry(likes[kind].clone()).or_default() += count;
        }
    }
    Ok(verdict)
}

/// Checks the question against the hosts, and returns those that new ones are to be like.
fn kinds<'a>(regions: &'a [Region], Question { key, likes }: Question) -> Result<Vec<&'a Host>> {
    let hosts = || regions.iter().flat_map(Region::hosts);
    ensure!(hosts().next().is_some(), "no Nodes were given or could be read, so no room can be judged");
    if let Some(key) = key {
        let keys = || hosts().flat_map(|host| host.labels.keys()).map(String::as_str).collect::<BTreeSet<_>>();
        ensure!(
            hosts().any(|host| host.label(key).is_some()),
            "no host has the label {key}{}",
            did_you_mean(key, keys())
        );
    }
    let named: BTreeMap<_, _> = regions.iter().rev().flat_map(Region::named_hosts).collect();
    let find = |name: &String| {
        let unknown = || format!("there is no host {name}{}", did_you_mean(name, named.keys().map(|name| &**name)));
        named.get(name.as_str()).copied().with_context(unknown)
    };
    likes.iter().map(find).collect()
}

/// Room is no help to a control plane that has lost its majority.
fn warn_of_quorum(region: &Region, key: &str) {
    let values: BTreeMap<_, _> = region.hosts().filter_map(|host| Some((&host.id, host.label(key)?))).collect();
    for pool in region.pools().filter(|pool| pool.kind == PoolKind::ControlPlane) {
        let counts = pool.count_by(|place| values.get(place.host.as_ref()?).copied());
        if let Some((value, _)) = counts.iter().find(|(_, count)| **count * 2 >= pool.replicas) {
            warn(&format!(
                "without {key}={value}, the control plane of {}/{} loses quorum",
                pool.id.namespace, pool.id.cluster
            ));
        }
    }
}

impl Verdict {
    pub(super) fn is_enough(&self) -> bool {
        self.shortfalls.is_empty()
    }

    /// For one that is not enough. `as_it_is` begins a sentence on a machine that has no place before any loss.
    pub(super) fn text(&self, Question { key, likes }: Question, as_it_is: &str) -> String {
        let line = |Entry { lost, cluster, pool, message, .. }: &Entry| {
            let when = key.zip(lost.as_ref()).map_or(as_it_is.into(), |(key, value)| format!("Without {key}={value}"));
            paragraph(BAD, &format!("{when}, a machine of {cluster}/{pool} has no place: {message}"), 2)
        };
        let of_kind = |like: &String| {
            let zones = self.add_by_kind.iter().filter_map(|(zone, kinds)| Some((zone_name(zone), *kinds.get(like)?)));
            let listed: Vec<_> = zones.clone().map(|(zone, count)| format!("{count} in {zone}")).collect();
            let hosts = counted(zones.map(|(_, count)| count as usize).sum(), "host");
            (!listed.is_empty()).then(|| format!("Add {hosts} like {like}: {}.", listed.join(", ")))
        };
        let advice = match likes {
            [] => vec!["Add --like HOST to learn how many more hosts it would take.".into()],
            _ if self.add.is_empty() => {
                vec![format!("No number of hosts like {} would change that.", likes.join(" or "))]
            }
            _ => BTreeSet::from_iter(likes).into_iter().filter_map(of_kind).collect(),
        };
        let advice: String = advice.iter().map(|advice| paragraph(PLAIN, advice, 2)).collect();
        let is_told = |entry: &&Entry| self.add.is_empty() && self.shortfalls.contains(entry);
        let hopeless: String = self.beyond_help.iter().filter(|entry| !is_told(entry)).map(line).collect();
        let heading =
            if hopeless.is_empty() { String::new() } else { paragraph(PLAIN, "Such hosts cannot mend this:", 2) };
        let mendable = self.shortfalls.iter().filter(|entry| self.add.is_empty() || !self.beyond_help.contains(entry));
        mendable.map(line).collect::<String>() + &advice + &heading + &hopeless
    }
}
