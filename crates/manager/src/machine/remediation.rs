//! When health checks must skip a Machine: through an outage, and while it waits for room.

use berth_api::{BerthMachine, ConditionType, Reason, capi::Machine, keys};
use berth_backends::has_data_disk;
use berth_fleet::{Decision, Exposure, Response, Sight};
use berth_model::{Vm, key_of};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use serde_json::json;

use super::{
    handles::Handles,
    progress::{MachineVm, Progress},
};
use crate::{error::Error, report::is_trouble, shared::caches::cluster_key};

/// Looks at a machine as an outage concerns it. One whose Machine is gone is taken to have had a healthy one.
pub(super) fn with_exposure<T>(
    handles: &Handles,
    machine: &BerthMachine,
    vm: Option<&Vm>,
    read: impl FnOnce(Exposure) -> T,
) -> T {
    let owner: std::sync::Arc<Machine> = handles.caches.owner_of(machine).unwrap_or_default();
    let cluster = cluster_key(machine).and_then(|cluster| handles.caches.clusters.by_key(&cluster));
    // The spec counts too, since a VM whose disks are being kept no longer lists them.
    let has_data = vm.is_some_and(Vm::has_data_disk) || has_data_disk(&machine.spec);
    let is_data_expendable =
        has_data && cluster.is_some_and(|cluster| handles.caches.snapshot().is_data_expendable(&cluster, &owner));
    read(Exposure { machine, owner: &owner, has_data, is_data_expendable })
}

/// What `sight` calls for.
pub(super) fn response(handles: &Handles, machine: &BerthMachine, vm: Option<&Vm>, sight: &Sight) -> Response {
    let patience = handles.options.node_startup_timeout;
    with_exposure(handles, machine, vm, |exposure| exposure.respond(sight, Timestamp::now(), patience))
}

/// Holds the Machine's remediation back if the response says so, and records the outage.
pub(super) async fn hold(handles: &Handles, response: &Response, progress: &mut Progress) -> Result<(), Error> {
    if response.hold.is_some() {
        progress.spare(handles).await?;
    }
    if progress.machine.annotations().get(keys::OUTAGE) != response.record.as_ref() {
        progress.update(handles, json!({"metadata": {"annotations": {keys::OUTAGE: response.record}}})).await?;
    }
    if let Some(delay) = response.look_again {
        handles.queues.machines.wake_within(&key_of(&*progress.machine), delay);
    }
    progress.conditions.set_or_remove(ConditionType::Remediable, false, response.hold.clone());
    Ok(())
}

impl MachineVm<'_> {
    /// Sees the machine through an outage of its host.
    pub(super) async fn outlast_outage(&self, decision: &Decision, progress: &mut Progress) -> Result<(), Error> {
        let response = {
            let can_follow = || self.tenant.can_follow(self.member, decision, self.vm);
            let sight = if self.tenant.sees_hosts() { Sight::Vm(self.vm, &can_follow) } else { Sight::NoHosts };
            response(self.handles, &progress.machine, Some(self.vm), &sight)
        };
        hold(self.handles, &response, progress).await?;
        if let Some(instance) = &response.restart {
            tracing::info!(vm = self.vm.id.name, "restarting a VM that an outage has stopped");
            self.link.backend.restart(self.vm, instance).await?;
        }
        Ok(())
    }
}

/// Whether checks must skip a Machine that no outage or restart has had spared. `None` leaves it as it is.
///
/// A check counts a Machine with no Node against its limit, so those that wait for room would block every repair, and
/// their successors would wait just the same.
pub(super) fn must_skip(ready: Reason, is_unplaced: bool, has_run: bool, has_joined: bool) -> Option<bool> {
    use Reason::*;
    let waits_for_room =
        is_unplaced || [VMUnschedulable, AddressPoolExhausted, AddressNotAllocated, AddressConflict].contains(&ready);
    match is_trouble(ready) {
        true => Some(waits_for_room && !has_run),
        false => has_joined.then_some(false),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_machine_is_skipped_from_its_wait_for_room_until_it_has_a_node_or_fails() {
        use Reason::*;
        for (ready, is_unplaced, has_run, has_joined, expected) in [
            (WaitingForPlan, false, false, false, None),
            (NeverFits, true, false, false, Some(true)),
            (AddressPoolExhausted, false, false, false, Some(true)),
            (VMUnschedulable, false, false, false, Some(true)),
            (VMUnschedulable, false, true, true, Some(false)),
            (VMStarting, false, false, false, None),
            (Ready, false, true, false, None),
            (Ready, false, true, true, Some(false)),
            (NodeStartupTimeout, false, true, false, Some(false)),
            (VMFailed, false, false, false, Some(false)),
        ] {
            assert_eq!(must_skip(ready, is_unplaced, has_run, has_joined), expected, "{ready}");
        }
    }
}
