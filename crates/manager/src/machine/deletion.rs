//! Deletes a machine's VM, and lets the machine go without it when its host is long dead.

use std::time::Duration;

use berth_api::{BerthMachine, Finding, Reason};
use berth_fleet::OUT_OF_SERVICE;
use berth_model::{Vm, VmId, name_of};

use super::{addresses, handles::Handles, remediation::with_exposure};
use crate::{
    error::Error,
    report::{elapsed, publish},
    shared::links::Link,
};

#[derive(Debug, PartialEq)]
enum Step {
    Wait {
        hint: String,
        look_again: Option<Duration>,
    },
    /// The VM goes by itself when its host returns or is declared out of service.
    Abandon,
}

/// What a deletion that is under way depends on.
struct Holdup<'a> {
    vm: &'a Vm,
    sees_hosts: bool,
    /// What a successor would share with a guest that may only be cut off.
    held: Option<String>,
    /// How long its host has been down.
    down_for: Duration,
}

fn decide(holdup: &Holdup, timeout: Duration) -> Step {
    let wait = |hint: String| Step::Wait { hint, look_again: None };
    let host = holdup.vm.instance.as_ref().and_then(|instance| instance.host.as_deref()).unwrap_or_default();
    match (&holdup.vm.outage, &holdup.held) {
        (None, _) if holdup.sees_hosts || host.is_empty() => wait(String::new()),
        (None, _) => wait(format!("; if this lasts, host {host} may be down: {OUT_OF_SERVICE}")),
        (Some(_), Some(held)) => {
            wait(format!("; it may still use {held} on host {host}, which is down: {OUT_OF_SERVICE}"))
        }
        (Some(_), None) if holdup.down_for >= timeout => Step::Abandon,
        (Some(_), None) => Step::Wait {
            hint: format!("; host {host} is down, so the Machine will go without it after --dead-host-timeout"),
            look_again: Some(timeout - holdup.down_for),
        },
    }
}

/// Returns why the machine must stay.
pub(super) async fn advance(
    handles: &Handles,
    link: &Link,
    id: &VmId,
    machine: &BerthMachine,
    vm: Option<&Vm>,
) -> Result<Option<Finding>, Error> {
    if with_exposure(handles, machine, vm, |exposure| exposure.keeps_data(vm)) {
        let kept = link.backend.keep_data_disks(id).await?;
        if !kept.is_empty() {
            let message = format!(
                "an outage or a health check may be why the machine is deleted, so these disks stay in namespace {}, and \
                 `berth orphans` lists them: {}",
                id.namespace,
                kept.join(", ")
            );
            publish(&handles.server, machine, &Reason::DisksKept.because(message), true).await;
        }
    }
    let Some(left) = link.backend.delete(id).await? else {
        return addresses::release(handles, machine).await.map(|()| None);
    };
    let waiting = format!("waiting for {left} to go");
    let Some((vm, inventory)) = vm.zip(link.backend.inventory().ok()) else {
        return Ok(Some(Reason::Deleting.because(waiting)));
    };
    let since = vm.outage.as_ref().and_then(|outage| outage.since.as_ref());
    // Berth cannot hold a BerthCluster that another controller manages, so nothing might be left to release an address.
    let unreleasable_address = || {
        handles.caches.berth_clusters.by_key(&link.berth_cluster)?.manager()?;
        handles.caches.address_claims_of(&id.owner).first().map(|claim| format!("IPAddressClaim {}", name_of(&**claim)))
    };
    let holdup = Holdup {
        vm,
        sees_hosts: inventory.hosts.is_some(),
        held: inventory
            .renderer
            .named_claim(&machine.spec)
            .map(|claim| format!("claim {claim}"))
            .or_else(unreleasable_address),
        down_for: elapsed(since.or(machine.metadata.deletion_timestamp.as_ref())),
    };
    match decide(&holdup, handles.options.dead_host_timeout) {
        Step::Wait { hint, look_again } => {
            if let Some(pause) = look_again {
                handles.queues.machines.wake_within(&id.owner, pause);
            }
            let reason = if vm.outage.is_some() { Reason::HostDown } else { Reason::Deleting };
            Ok(Some(reason.because(waiting + &hint)))
        }
        Step::Abandon => {
            tracing::info!(vm = id.name, "letting the machine go before its VM, whose host is down");
            link.backend.abandon(id).await?;
            Ok(None)
        }
    }
}
