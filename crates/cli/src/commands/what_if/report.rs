//! A rehearsal's steps, waits and losses, for people and for scripts.

use std::collections::BTreeSet;

use berth_api::Reason;
use berth_fleet::{Forecast, HostNames};
use berth_model::ObjectKey;
use berth_placement::PoolId;
use serde::Serialize;

use crate::{
    commands::steps::{Entry, entries, lost_disks},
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
struct Moved<'a> {
    namespace: &'a str,
    cluster: &'a str,
    pool: &'a str,
    from: &'a str,
    to: &'a str,
}

impl<'a> Report<'a> {
    pub(super) fn new(world: &World, forecasts: &'a [Forecast], names: &HostNames, mut warnings: Vec<String>) -> Self {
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
            steps: entries(steps, names),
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
            let wait = step.wait.as_ref().map(|wait| format!("for step {} ({})", wait.until_step, wait.reason));
            let action = format!("{:?}", step.action);
            let cluster = format!("{}/{}", step.namespace, step.cluster);
            let cells =
                [number.to_string(), action, cluster, step.machine.into(), step.route(), wait.unwrap_or_default()];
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
