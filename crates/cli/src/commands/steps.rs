//! The steps of a rehearsal or a wave, as reports show them.

use std::{borrow::Cow, collections::BTreeMap};

use berth_api::Reason;
use berth_fleet::{Action, HostNames, Step};
use berth_model::OwnDisk;
use berth_placement::PoolId;
use serde::Serialize;

#[derive(Serialize)]
pub(super) struct Entry<'a> {
    pub action: Action,
    pub namespace: &'a str,
    pub cluster: &'a str,
    pub pool: &'a str,
    pub machine: &'a str,
    pub host: Option<Cow<'a, str>>,
    pub target: Option<Cow<'a, str>>,
    pub wait: Option<Wait<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Wait<'a> {
    /// The number of the step that ends it.
    pub until_step: usize,
    pub reason: Reason,
    pub message: &'a str,
}

pub(super) fn lost_disks(pool: &PoolId, machine: &str, disks: &[OwnDisk], verb: &str) -> Option<String> {
    let named = disks.iter().map(|disk| format!("{} disk {}", if disk.is_boot { "root" } else { "data" }, disk.claim));
    let named = named.reduce(|all, next| format!("{all}, {next}"))?;
    Some(format!("Replacing {machine} of {}/{} {verb}: {named}.", pool.namespace, pool.cluster))
}

/// A wait ends with the last step of the same pool or, where there is none, with the step before.
pub(super) fn entries<'a>(steps: impl IntoIterator<Item = &'a Step>, names: &HostNames) -> Vec<Entry<'a>> {
    let mut last_of_pool = BTreeMap::new();
    let entry = |(step, number): (&'a Step, usize)| {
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
    steps.into_iter().zip(1..).map(entry).collect()
}

impl Entry<'_> {
    /// Its host, and its target if it has one.
    pub(super) fn route(&self) -> String {
        [self.host.as_deref(), self.target.as_deref()].into_iter().flatten().collect::<Vec<_>>().join(" -> ")
    }
}
