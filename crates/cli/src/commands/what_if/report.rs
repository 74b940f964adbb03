//! A rehearsal's steps, waits and losses, for people and for scripts.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
};

use berth_api::Reason;
use berth_fleet::{Action, Forecast, HostNames, Step};
use berth_model::{ObjectKey, OwnDisk};
use berth_placement::PoolId;
use serde::Serialize;

use crate::{
    pools::Summary,
    terminal::{self, BAD, GOOD, PLAIN, WARNING, counted, paragraph},
    world::World,
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Report<'a> {
    finishes: bool,
    blocked: Option<Blocked<'a>>,
    steps: Vec<Entry<'a>>,
    pools: Vec<Summary<'a>>,
    quorum_lost: Vec<&'a ObjectKey>,
    zone_changes: Vec<Moved<'a>>,
    warnings: Vec<String>,
    /// How many of them are the rehearsal's own. The rest are about the input, and have been told already.
    #[serde(skip)]
    own_warnings: usize,
}

#[derive(Serialize)]
struct Blocked<'a> {
    step: usize,
    namespace: &'a str,
    cluster: &'a str,
    machine: &'a str,
    reason: Reason,
    message: &'a str,
}

#[derive(Serialize)]
struct Entry<'a> {
    action: Action,
    namespace: &'a str,
    cluster: &'a str,
    pool: &'a str,
    machine: &'a str,
    host: Option<Cow<'a, str>>,
    target: Option<Cow<'a, str>>,
    wait: Option<Wait<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Wait<'a> {
    /// The number of the step that ends it.
    until_step: usize,
    reason: Reason,
    message: &'a str,
}

#[derive(Serialize)]
struct Moved<'a> {
    namespace: &'a str,
    cluster: &'a str,
    pool: &'a str,
    from: &'a str,
    to: &'a str,
}

impl<'a> Report<'a> {
    pub(super) fn new(world: &World, forecasts: &'a [Forecast], mut warnings: Vec<String>) -> Self {
        // Hosts are shared, so every Cluster that is affected is reported, whichever namespace was asked for.
        let steps: Vec<_> = forecasts.iter().flat_map(|forecast| &forecast.steps).collect();
        let blockages = || forecasts.iter().flat_map(|forecast| &forecast.blocked);
        let affected: BTreeSet<_> =
            steps.iter().map(|step| &step.pool).chain(blockages().map(|one| &one.pool)).collect();
        let pools = forecasts.iter().flat_map(|forecast| &forecast.end.clusters).flat_map(|cluster| &cluster.pools);
        let pools =
            pools.filter(|pool| affected.contains(&pool.id) || world.view.shows(&pool.id.namespace, &pool.id.cluster));
        let blocked = blockages().next().map(|blockage| Blocked {
            step: steps.len() + 1,
            namespace: &blockage.pool.namespace,
            cluster: &blockage.pool.cluster,
            machine: &blockage.machine,
            reason: blockage.finding.reason,
            message: &blockage.finding.message,
        });
        let zone_changes = forecasts.iter().flat_map(|forecast| &forecast.zone_changes).map(|change| {
            let PoolId { namespace, cluster, name: pool, .. } = &change.pool;
            Moved { namespace, cluster, pool, from: &change.from, to: &change.to }
        });
        let zone_changes: Vec<_> = zone_changes.collect();

        let unchecked: usize = forecasts.iter().map(|forecast| forecast.unchecked).sum();
        if unchecked > 0 {
            let lost = counted(unchecked, "lost Machine");
            warnings.push(format!("No MachineHealthCheck covers {lost}, so this assumes deletion by hand."));
        }
        warnings.extend(steps.iter().filter_map(|step| lost_disks(&step.pool, &step.machine, &step.disks, "deletes")));
        warnings.extend(blockages().filter_map(|one| lost_disks(&one.pool, &one.machine, &one.disks, "would delete")));
        warnings.extend(zone_changes.iter().map(|Moved { namespace, cluster, pool, from, to }| {
            format!("Pool {pool} of {namespace}/{cluster} moves from zone {from} to {to}, without its guests' volumes.")
        }));
        let is_paused = |pool: &&&PoolId| {
            world.management.clusters.get(&pool.namespace, &pool.cluster).is_some_and(|cluster| cluster.spec.paused)
        };
        let paused = BTreeSet::from_iter(
            affected.iter().filter(is_paused).map(|pool| ObjectKey::new(&pool.namespace, &pool.cluster)),
        );
        warnings
            .extend(paused.iter().map(|key| format!("Cluster {key} is paused, and its steps wait until it is not.")));
        Self {
            finishes: blocked.is_none(),
            steps: entries(forecasts),
            pools: pools.map(Summary::of).collect(),
            quorum_lost: forecasts.iter().flat_map(|forecast| &forecast.quorum_lost).collect(),
            own_warnings: warnings.len(),
            warnings: [warnings, world.warnings.list()].concat(),
            zone_changes,
            blocked,
        }
    }

    pub(super) fn is_well(&self) -> bool {
        self.finishes && self.quorum_lost.is_empty()
    }

    pub(super) fn table(&self) -> String {
        let rows = self.steps.iter().zip(1..).map(|(step, number): (_, usize)| {
            let hosts =
                [step.host.as_deref(), step.target.as_deref()].into_iter().flatten().collect::<Vec<_>>().join(" -> ");
            let wait = step.wait.as_ref().map(|wait| format!("for step {} ({})", wait.until_step, wait.reason));
            let action = format!("{:?}", step.action);
            let cluster = format!("{}/{}", step.namespace, step.cluster);
            let cells = [number.to_string(), action, cluster, step.machine.into(), hosts, wait.unwrap_or_default()];
            cells.map(|cell| (PLAIN, cell)).into()
        });
        let waits = if self.steps.iter().any(|step| step.wait.is_some()) { "WAITS" } else { "" };
        let mut text = match self.steps.is_empty() {
            true => String::new(),
            false => terminal::table(&["STEP", "ACTION", "CLUSTER", "MACHINE", "HOST", waits], rows) + "\n",
        };
        text.extend(self.warnings[..self.own_warnings].iter().map(|warning| paragraph(WARNING, warning, 2)));
        let losses = self.quorum_lost.iter().map(|cluster| format!("The control plane of {cluster} loses quorum."));
        text.extend(losses.map(|loss| paragraph(BAD, &loss, 2)));
        text + &match &self.blocked {
            Some(Blocked { step, namespace, cluster, machine, reason, message }) => paragraph(
                BAD,
                &format!("Step {step} blocks: {machine} of {namespace}/{cluster}: {reason}: {message}"),
                2,
            ),
            None if self.is_well() => {
                paragraph(GOOD, &format!("It finishes in {}.", counted(self.steps.len(), "step")), 2)
            }
            None => String::new(),
        }
    }
}

fn lost_disks(pool: &PoolId, machine: &str, disks: &[OwnDisk], verb: &str) -> Option<String> {
    let named = disks.iter().map(|disk| format!("{} disk {}", if disk.is_boot { "root" } else { "data" }, disk.claim));
    let named = named.reduce(|all, next| format!("{all}, {next}"))?;
    Some(format!("Replacing {machine} of {}/{} {verb}: {named}.", pool.namespace, pool.cluster))
}

/// A wait ends with the last step of the same pool or, where there is none, with the step before.
fn entries<'a>(forecasts: &'a [Forecast]) -> Vec<Entry<'a>> {
    let mut last_of_pool = BTreeMap::new();
    let entry = |((step, names), number): ((&'a Step, &HostNames), usize)| {
        let until_step = last_of_pool.get(&step.pool).copied().unwrap_or(number - 1);
        if step.action != Action::Replace {
            last_of_pool.insert(&step.pool, number);
        }
        Entry {
            action: step.action,
            namespace: &step.pool.namespace,
            cluster: &step.pool.cluster,
            pool: &step.pool.name,
            machine: &step.machine,
            host: step.host.as_ref().map(|host| names.show(host)),
            target: step.target.as_ref().map(|host| names.show(host)),
            wait: step.wait.as_ref().map(|wait| Wait { until_step, reason: wait.reason, message: &wait.message }),
        }
    };
    let steps =
        forecasts.iter().flat_map(|forecast| forecast.steps.iter().map(|step| (step, &*forecast.end.host_names)));
    steps.zip(1..).map(entry).collect()
}
