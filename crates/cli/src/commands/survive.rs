//! Would every machine run again after a loss, and if not, how many more hosts would it take?

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use berth_api::{Finding, PoolKind, Reason, did_you_mean};
use berth_fleet::of_refusal;
use berth_placement::{PoolId, Shortfall, Threat};
use serde::Serialize;

use super::Answer;
use crate::{
    pools::zone_name,
    terminal::{self, BAD, Format, GOOD, PLAIN, counted, paragraph, progress, warn},
    world::{Region, World},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    survives: bool,
    add: BTreeMap<String, u32>,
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

pub(super) fn run(world: &World, regions: &[Region], key: &str, like: Option<&str>, format: Format) -> Result<Answer> {
    let hosts = || regions.iter().flat_map(Region::hosts);
    ensure!(hosts().next().is_some(), "no Nodes were given or could be read, so no loss can be judged");
    let keys = || hosts().flat_map(|host| host.labels.keys()).map(String::as_str).collect::<BTreeSet<_>>();
    ensure!(hosts().any(|host| host.label(key).is_some()), "no host has the label {key}{}", did_you_mean(key, keys()));
    let find = |name: &str| {
        let named: BTreeMap<_, _> = regions.iter().rev().flat_map(Region::named_hosts).collect();
        let unknown = || format!("there is no host {name}{}", did_you_mean(name, named.keys().map(|name| &**name)));
        named.get(name).copied().with_context(unknown)
    };
    let model = like.map(find).transpose()?;

    let searching = progress("trying each loss");
    let threat = Threat { key, is_asked_about: &|id| world.view.shows(&id.namespace, &id.cluster) };
    let mut shortfalls = Vec::new();
    let mut additions = Vec::new();
    let mut beyond_help = Vec::new();
    for region in regions {
        warn_of_quorum(region, key);
        let (Some(input), Some(cluster)) =
            (region.outcome.inputs.iter().find(|input| input.hosts.is_some()), region.clusters().next())
        else {
            continue;
        };
        if let Some(Shortfall { lost, pool, refusal }) = threat.shortfall(input) {
            shortfalls.push(Entry::new(lost, pool, of_refusal(&refusal)));
            additions.extend(model.map(|model| threat.hosts_to_add(input, model, cluster.tenant.zone_key())));
        } else if let Some(pool) = region.pools().find(|pool| pool.finding.reason != Reason::Placed) {
            // Room is not what it waits for.
            shortfalls.push(Entry::new(None, pool.id.clone(), pool.finding.clone()));
            beyond_help.extend(model.map(|_| Entry::new(None, pool.id.clone(), pool.finding.clone())));
        }
    }
    drop(searching);
    let hopeless = additions.iter_mut().flat_map(|addition| std::mem::take(&mut addition.beyond_help));
    beyond_help.extend(hopeless.map(|Shortfall { lost, pool, refusal }| Entry::new(lost, pool, of_refusal(&refusal))));
    if additions.iter().any(|addition| !addition.is_fewest) {
        warn("these hosts are enough, but there were too many ways to try to be sure that no fewer would do");
    }
    let mut report = Report { survives: shortfalls.is_empty(), add: BTreeMap::new(), shortfalls, beyond_help };
    for (zone, count) in additions.into_iter().flat_map(|addition| addition.hosts) {
        *report.add.entry(zone).or_default() += count;
    }
    terminal::report(format, &report, || text(&report, key, like))?;
    Ok(Answer::well_if(report.survives))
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

fn text(report: &Report, key: &str, like: Option<&str>) -> String {
    if report.survives {
        return paragraph(GOOD, &format!("Every machine would run again after losing any one {key}."), 2);
    }
    let line = |Entry { lost, cluster, pool, message, .. }: &Entry| {
        let when = lost.as_ref().map_or("Even now".into(), |value| format!("Without {key}={value}"));
        paragraph(BAD, &format!("{when}, a machine of {cluster}/{pool} has no place: {message}"), 2)
    };
    let by_zone: Vec<_> = report.add.iter().map(|(zone, count)| format!("{count} in {}", zone_name(zone))).collect();
    let advice = match like {
        None => "Add --like HOST to learn how many more hosts it would take.".into(),
        Some(like) if by_zone.is_empty() => format!("No number of hosts like {like} would change that."),
        Some(like) => {
            let hosts = counted(report.add.values().sum::<u32>() as usize, "host");
            format!("Add {hosts} like {like}: {}.", by_zone.join(", "))
        }
    };
    let is_told = |entry: &&Entry| by_zone.is_empty() && report.shortfalls.contains(entry);
    let hopeless: String = report.beyond_help.iter().filter(|entry| !is_told(entry)).map(line).collect();
    let heading = if hopeless.is_empty() { String::new() } else { paragraph(PLAIN, "Such hosts cannot mend this:", 2) };
    let mendable = report.shortfalls.iter().filter(|entry| by_zone.is_empty() || !report.beyond_help.contains(entry));
    mendable.map(line).collect::<String>() + &paragraph(PLAIN, &advice, 2) + &heading + &hopeless
}
