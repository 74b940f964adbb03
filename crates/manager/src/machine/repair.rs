//! Mends a machine that does not become a Node, or has stopped being one: by another start, or by asking Cluster API
//! to remediate it. Cluster API's own startup timeout cannot serve, since it also counts a wait for room.

use berth_api::{Finding, PoolKind, Reason, Record, keys};
use berth_fleet::{FailedStarts, Member, Retry, Tenant};
use berth_model::{RunStrategy, Vm, VmState};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use super::{
    progress::{MachineVm, Progress},
    single_run,
};
use crate::error::Error;

fn remedy(tenant: &Tenant, member: &Member) -> &'static str {
    match member.kind == PoolKind::ControlPlane && !tenant.cluster.provider().remediates {
        true => "Its control plane's provider remediates nothing, so delete the Machine",
        false => "Berth has asked for the Machine's remediation; with no MachineHealthCheck, delete the Machine",
    }
}

/// What is known of a machine's Node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Node {
    /// Or it is meant to have none.
    Registered,
    Missing,
    /// The guest cluster cannot be seen, or the VM has had no chance. This time does not count.
    Unknown,
}

fn node(tenant: &Tenant, member: &Member, vm: &Vm, in_guest: Option<bool>) -> Node {
    if member.owner.status.has_node || member.owner.is_nodeless() || in_guest == Some(true) {
        return Node::Registered;
    }
    // The first control-plane machine is itself what would answer. After a move or a restore, a live cluster can look
    // the same, but its VMs are then older than their BerthMachines.
    let is_first = member.kind == PoolKind::ControlPlane
        && !tenant.cluster.status.initialization.control_plane_initialized
        && vm.created >= member.machine.metadata.creation_timestamp;
    let is_up = vm.state == VmState::Running || (vm.mobility.is_some() && matches!(vm.state, VmState::Starting(_)));
    if is_up && (is_first || in_guest == Some(false)) { Node::Missing } else { Node::Unknown }
}

/// Whether the guest has run, and can never again be the Node that it was.
fn has_stopped_for_good(vm: &Vm) -> bool {
    let has_ended =
        vm.instance.as_ref().is_some_and(|instance| instance.has_ended && !instance.is_deleting && instance.has_run);
    has_ended && vm.run_strategy == RunStrategy::Once && !vm.survives_restart
}

impl MachineVm<'_> {
    /// Returns the Ready condition, if this knows better than the VM's own state.
    pub(super) async fn repair(&self, progress: &mut Progress) -> Result<Option<Finding>, Error> {
        let Self { vm, member, .. } = self;
        if member.is_deleting || vm.state == VmState::Deleting {
            return Ok(None);
        }
        let say =
            |reason: Reason, what: String| reason.because(format!("VM {}/{} {what}", vm.id.namespace, vm.id.name));
        let failures = self.retry_start(progress).await?;
        let node = node(self.tenant, member, vm, self.guest.and_then(|guest| guest.has_node(vm)));
        let is_overdue = self.is_overdue(node);

        let remedy = remedy(self.tenant, member);
        let beyond_repair = match &failures {
            Some(failures) if failures.is_exhausted() => {
                Some(say(Reason::VMFailed, format!("cannot start. {remedy}. {}", failures.describe())))
            }
            _ if single_run::is_over(&progress.machine, vm) || has_stopped_for_good(vm) => {
                Some(say(Reason::VMStopped, format!("has stopped and cannot come back as the same Node. {remedy}")))
            }
            _ if is_overdue => Some(say(Reason::NodeStartupTimeout, format!("has registered no Node. {remedy}"))),
            _ => None,
        };
        if beyond_repair.is_some() {
            progress.mark_owner(self.handles, keys::capi::REMEDIATE_MACHINE, true).await?;
            return Ok(beyond_repair);
        }
        if vm.state == VmState::Running && node == Node::Registered {
            progress.mark_owner(self.handles, keys::capi::REMEDIATE_MACHINE, false).await?;
        }
        if matches!(vm.state, VmState::Unschedulable(_)) {
            return Ok(None);
        }
        Ok(failures.map(|failures| say(Reason::VMFailed, format!("cannot start: {}", failures.describe()))))
    }

    /// A failure is stored before its instance is removed, so that it is counted once and its cause is kept.
    async fn retry_start(&self, progress: &mut Progress) -> Result<Option<FailedStarts>, Error> {
        let stored = FailedStarts::of(&*progress.machine);
        let now = Timestamp::now().as_second();
        let failures = FailedStarts::updated(stored.as_ref(), self.vm, now);
        if failures != stored {
            progress.store(self.handles, failures.as_ref()).await?;
        }
        match failures.as_ref().and_then(|failures| failures.retry(self.vm, now)) {
            Some(Retry::After(pause)) => self.look_again_in(pause),
            Some(Retry::Now(instance)) => self.link.backend.restart(self.vm, &instance).await?,
            None => {}
        }
        Ok(failures)
    }

    fn is_overdue(&self, node: Node) -> bool {
        let machine = &self.vm.id.owner;
        let timeout = self.handles.options.node_startup_timeout;
        if node != Node::Missing || timeout.is_zero() {
            self.handles.node_waits.forget(machine);
            return false;
        }
        // An earlier manager has waited already.
        if self.member.owner.annotations().get(keys::capi::REMEDIATE_MACHINE).map(String::as_str)
            == Some(keys::OWN_MARK)
        {
            return true;
        }
        let left = timeout.saturating_sub(self.handles.node_waits.waited(machine));
        if !left.is_zero() {
            self.handles.queues.machines.wake_within(machine, left);
        }
        left.is_zero()
    }
}

#[cfg(test)]
mod tests {
    use berth_model::Instance;

    use super::*;

    #[test]
    fn only_a_guest_that_has_run_and_cannot_return_has_stopped_for_good() {
        use RunStrategy::{Always, Halted, Once};
        let ended = Instance { has_run: true, has_ended: true, ..Instance::default() };
        let vm = |run_strategy, instance| Vm { run_strategy, instance, ..Vm::default() };
        for (case, vm, expected) in [
            ("it shut down", vm(Once, Some(ended.clone())), true),
            ("it never ran", vm(Once, Some(Instance { has_run: false, ..ended.clone() })), false),
            ("it is being restarted", vm(Once, Some(Instance { is_deleting: true, ..ended.clone() })), false),
            ("it keeps disk and address", Vm { survives_restart: true, ..vm(Once, Some(ended.clone())) }, false),
            ("the platform starts it again", vm(Always, Some(ended.clone())), false),
            ("it was halted, with its disk", vm(Halted, None), false),
        ] {
            assert_eq!(has_stopped_for_good(&vm), expected, "{case}");
        }
    }
}
