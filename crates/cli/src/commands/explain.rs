//! Why there, or why nowhere, host by host?

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use berth_api::Reason;
use berth_fleet::{Mode, PoolOutcome, notable_requests};
use berth_placement::{Input, Pool, PoolId, Resources, Zoning, explain};
use serde::Serialize;

use super::{Answer, doubts};
use crate::{
    pools::{self, Summary, zone_name},
    terminal::{self, BAD, BOLD, Format, GOOD, PLAIN, counted, paragraph},
    world::{Region, World},
};

const EXAMPLES: &str = "\
A host is eligible if it passes the pool's own rules and has room for one more machine,
before any zone is chosen and any other machine is planned.

Examples:
  berth explain db -f examples/fleet.yaml
  berth explain MachineDeployment/web -n shop --cluster oak -o json";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Options {
    /// The pool, as NAME or KIND/NAME
    pool: String,
    /// How to print the verdicts
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
}

#[derive(Serialize)]
struct Report<'a> {
    pool: &'a str,
    hosts: Vec<HostVerdict<'a>>,
}

#[derive(Serialize)]
struct HostVerdict<'a> {
    name: String,
    eligible: bool,
    reasons: Vec<String>,
    #[serde(skip)]
    zone: &'a str,
}

pub(crate) async fn run(world: &World, options: &Options) -> Result<Answer> {
    let regions = world.plan(Mode::Reconcile);
    let (region, outcome) = pools::find(&regions, &options.pool)?;
    let (input, pool) = region.question(&outcome.id).context("the pool was not planned")?;
    doubts::warn(world, &regions, |id| *id == outcome.id).await;
    let summary = Summary::as_it_runs(outcome);
    let zones: BTreeMap<_, _> = input.hosts.iter().flatten().map(|host| (&host.id, pool.zone_key.of(host))).collect();
    let mut hosts: Vec<_> = explain(input, &pool.id)
        .into_iter()
        .map(|verdict| HostVerdict {
            zone: zones.get(&verdict.host).copied().unwrap_or_default(),
            name: outcome.host_names.show(&verdict.host).into(),
            eligible: verdict.objections.is_empty(),
            reasons: verdict.objections.iter().map(ToString::to_string).collect(),
        })
        .collect();
    if hosts.is_empty() && outcome.finding.reason != Reason::Placed {
        // The machine cannot even be sized, which rules out every host alike.
        let ruled_out = |(host, zone)| HostVerdict {
            name: outcome.host_names.show(host).into(),
            eligible: false,
            reasons: vec![summary.message.clone()],
            zone,
        };
        hosts.extend(zones.into_iter().map(ruled_out));
    }
    let report = Report { pool: summary.name, hosts };
    terminal::report(options.output, &report, || {
        let mut text = introduction(input, pool, outcome, &summary) + &pools::remarks([&summary]);
        if !report.hosts.is_empty() {
            text +=
                &format!("\n{}\n{}", zone_table(region, &summary, &report.hosts), host_table(&summary, &report.hosts));
        }
        text
    })?;
    Ok(Answer::well_if(summary.is_placed()))
}

fn introduction(input: &Input, pool: &Pool, outcome: &PoolOutcome, summary: &Summary) -> String {
    let Summary { kind, name, placed, replicas, .. } = summary;
    let mut text =
        paragraph(BOLD, &format!("{kind} {name} of {}: {placed} of {replicas} placed", summary.cluster_key()), 0);
    if let Some(batch) = pool.batches.first().filter(|batch| batch.shape.request.iter().next().is_some()) {
        let requests = notable_requests(&batch.shape);
        let requests: Vec<_> =
            requests.map(|(name, amount)| format!("{name} {}", Resources::display(name, amount))).collect();
        text += &paragraph(PLAIN, &format!("Each machine requests {}, overhead included.", requests.join(", ")), 0);
    }
    text + &paragraph(PLAIN, &why_this_zone(input, pool, outcome, summary), 0)
}

fn why_this_zone(input: &Input, pool: &Pool, outcome: &PoolOutcome, summary: &Summary) -> String {
    let zones = summary.zones_in_brief();
    let mut why = match &pool.zoning {
        Zoning::Pinned(zone) => format!("Its zone is {}, because its failureDomain says so.", zone_name(zone)),
        Zoning::Settled(zone) => {
            format!("Its zone is {}, which was settled when its machines were placed.", zone_name(zone))
        }
        Zoning::Spread if outcome.is_left_to_platform => "Its zone is left to the platform's scheduler.".into(),
        Zoning::Spread if pool.control_plane => {
            "A control plane has no one zone: it spreads over the failure domains.".into()
        }
        Zoning::Spread => "It has no one zone, because its zonePolicy is Spread.".into(),
        Zoning::Recorded(zone) if summary.zones.keys().all(|used| used == zone) => {
            format!("Its zone is {}, as recorded in its VirtualMachineGroup.", zone_name(zone))
        }
        Zoning::Recorded(zone) => {
            format!("It moves from {} to {zones}: it has no VM yet, and more machines run that way.", zone_name(zone))
        }
        Zoning::Open if summary.replicas == 0 => "It wants no machines, so it takes no room in any zone.".into(),
        Zoning::Open if summary.placed == 0 => "It has no zone, because none can take any of its machines.".into(),
        Zoning::Open if input.hosts.is_none() => format!("Its zone is {zones}, chosen with no knowledge of the hosts."),
        Zoning::Open => format!(
            "Berth chose {zones}, planning {} at once: first so that the most machines run, then so that pools have \
             different zones, then for preferred hosts, room to roll out and equally full zones.",
            counted(input.pools.len(), "pool"),
        ),
    };
    for (rule, others) in
        [("must share a zone with", &pool.same_zone_as), ("must not share a zone with", &pool.apart_from)]
    {
        if !others.is_empty() {
            why += &format!(
                " It {rule} {}.",
                others.iter().map(|PoolId { name, .. }| name.as_str()).collect::<Vec<_>>().join(", ")
            );
        }
    }
    why
}

fn zone_table(region: &Region, summary: &Summary, hosts: &[HostVerdict]) -> String {
    let mut zones: BTreeMap<&str, (usize, usize)> = BTreeMap::new();
    for host in hosts {
        let (eligible, all) = zones.entry(host.zone).or_default();
        (*eligible, *all) = (*eligible + usize::from(host.eligible), *all + 1);
    }
    let identity = |pool: &Summary| (pool.cluster_key(), pool.kind.to_owned(), pool.name.to_owned());
    let others: Vec<_> = region.pools().map(Summary::of).filter(|other| identity(other) != identity(summary)).collect();
    let rows = zones.into_iter().map(|(zone, (eligible, all))| {
        let mut neighbours = BTreeMap::new();
        for (other, count) in others.iter().filter_map(|other| Some((other, other.zones.get(zone)?))) {
            *neighbours.entry(other.name).or_default() += count;
        }
        let own = summary.zones.get(zone).map_or("-".into(), u32::to_string);
        [zone_name(zone).into(), format!("{eligible}/{all}"), own, pools::in_brief(&neighbours, "pools")]
            .map(|cell| (PLAIN, cell))
            .into()
    });
    terminal::table(&["ZONE", "ELIGIBLE HOSTS", "MACHINES", "OTHER POOLS"], rows)
}

fn host_table(summary: &Summary, hosts: &[HostVerdict]) -> String {
    let rows = hosts.iter().map(|host| {
        let machines = summary.hosts.get(host.name.as_str()).map_or("-".into(), u32::to_string);
        let verdict = if host.eligible { (GOOD, "eligible".into()) } else { (BAD, host.reasons.join("; ")) };
        vec![(PLAIN, host.name.clone()), (PLAIN, zone_name(host.zone).into()), (PLAIN, machines), verdict]
    });
    terminal::table(&["HOST", "ZONE", "MACHINES", "VERDICT"], rows)
}
