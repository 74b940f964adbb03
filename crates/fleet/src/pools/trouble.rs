//! Why a machine that has its place does not run.

use berth_api::{BerthMachine, Finding, Reason, Record};
use berth_model::{RunStrategy, Vm, VmState};

use super::member::Member;
use crate::records::evacuation::Evacuation;

/// What frees the VMs of a dead host.
pub const OUT_OF_SERVICE: &str =
    "once you are sure that it is off, taint it node.kubernetes.io/out-of-service:NoExecute";

/// Whether a machine that is not ready for this reason needs someone's attention. The others only need time.
pub(crate) fn is_stuck(reason: Reason) -> bool {
    use Reason::*;
    let of_vm = [VMUnschedulable, VMFailed, VMStopped, VMPaused, VMLost, HostDown, NodeStartupTimeout, ProbeFailing];
    let before_vm =
        [InvalidBootstrapData, InvalidSpec, VMNameTaken, AddressPoolExhausted, AddressNotAllocated, AddressConflict];
    let of_site = [InfrastructureUnavailable, InvalidKubeconfig, SiteChanged, SiteGone];
    of_vm.contains(&reason) || before_vm.contains(&reason) || of_site.contains(&reason)
}

/// Why a VM that exists is not ready. `unplaced` is why the planner has no other place for it.
pub fn problem(vm: &Vm, has_run: bool, unplaced: Option<&Finding>) -> Option<Finding> {
    let say = |reason: Reason, what: &str, detail: &str| {
        let colon = if detail.is_empty() { "" } else { ": " };
        Some(reason.because(format!("VM {}/{} {what}{colon}{detail}", vm.id.namespace, vm.id.name)))
    };
    match &vm.state {
        VmState::Running => None,
        VmState::Starting(detail) => say(Reason::VMStarting, "is starting", detail),
        VmState::Waiting(reason, detail) => say(*reason, "waits", detail),
        VmState::Unschedulable(detail) => {
            unplaced.cloned().or_else(|| say(Reason::VMUnschedulable, "has no host", detail))
        }
        VmState::Failed(detail) => say(Reason::VMFailed, "cannot start", detail),
        VmState::Paused(detail) => say(Reason::VMPaused, "is paused", detail),
        VmState::HostDown(host) => {
            say(Reason::HostDown, &format!("is on host {host}, which is down; bring it back or, {OUT_OF_SERVICE}"), "")
        }
        VmState::Stopped(_) if has_run && vm.is_ephemeral => {
            say(Reason::VMStopped, "has stopped, and its root disk went with it; delete the Machine", "")
        }
        VmState::Stopped(_) if has_run && is_restarting(vm) => say(Reason::VMStarting, "is restarting", ""),
        VmState::Stopped(_) if has_run => say(Reason::VMStopped, "has stopped; start it, or delete the Machine", ""),
        // A new VM shows as stopped until its instance exists.
        VmState::Stopped(_) => say(Reason::VMStarting, "is starting", ""),
        VmState::Deleting if has_run => say(Reason::VMLost, "is being deleted by someone else; delete the Machine", ""),
        VmState::Deleting => say(Reason::VMStarting, "is being replaced", ""),
    }
}

/// Set while the VM is off because a drain has stopped it. That is no fault, whatever its own state says.
pub fn awaited_host(machine: &BerthMachine, vm: &Vm) -> Option<Finding> {
    if vm.run_strategy != RunStrategy::Halted || vm.state == VmState::Deleting {
        return None;
    }
    let host = Evacuation::of(machine).filter(Evacuation::has_halted)?.host;
    Some(Reason::WaitingForHost.because(format!("the VM is stopped until host {host} is back and uncordoned")))
}

/// Whether another instance of a VM that shows as stopped is about to be made, or has just been.
pub(crate) fn is_restarting(vm: &Vm) -> bool {
    let is_removed = vm.instance.as_ref().is_none_or(|instance| instance.is_deleting);
    let is_new = vm.instance.as_ref().is_some_and(|instance| !instance.has_run && !instance.has_ended);
    match vm.run_strategy {
        RunStrategy::Always => true,
        RunStrategy::Once => is_removed || is_new,
        RunStrategy::RerunOnFailure | RunStrategy::Manual => is_new,
        RunStrategy::Halted => false,
    }
}

/// The machine's own condition knows more than its VM does, such as a cause that the platform has dropped.
pub(crate) fn of_machine(member: &Member, vm: Option<&Vm>) -> Option<Finding> {
    let reported = reported(member, "Ready", "False");
    let seen = vm
        .filter(|_| !member.is_deleting)
        .and_then(|vm| awaited_host(&member.machine, vm).or_else(|| problem(vm, member.has_run(), None)));
    [reported, seen].into_iter().flatten().min_by_key(|finding| !is_stuck(finding.reason))
}

/// What the machine's condition of this type says, if it has this status.
pub(crate) fn reported(member: &Member, kind: &str, status: &str) -> Option<Finding> {
    let mut conditions = member.machine.status.iter().flat_map(|status| &status.conditions);
    let condition = conditions.find(|condition| condition.type_ == kind && condition.status == status)?;
    let (reason, _) = Reason::ALL.iter().find(|(reason, _)| reason.to_string() == condition.reason)?;
    Some(reason.because(&condition.message))
}
