//! A VM with an ephemeral boot disk may run only once. A second instance would boot a blank disk with the old bootstrap
//! data, and might run `kubeadm init` inside a live cluster.

use berth_api::{BerthMachine, keys};
use berth_model::{Instance, RunStrategy, Vm, VmState};
use kube::ResourceExt;

/// The instance to record as the one, if it has run and none is recorded.
pub(super) fn first_instance<'a>(machine: &BerthMachine, vm: &'a Vm) -> Option<&'a str> {
    // One that is about to be ready is recorded with its providerID, in one write.
    let can_wait = matches!(vm.state, VmState::Starting(_)) && machine.spec.provider_id.is_none();
    let is_due = vm.is_ephemeral && !machine.annotations().contains_key(keys::INSTANCE);
    let instance =
        vm.instance.as_ref().filter(|instance| is_due && instance.has_run && (instance.is_deleting || !can_wait))?;
    Some(&instance.uid)
}

/// An instance that is running, though the record names another as the one.
pub(super) fn unrecorded_instance<'a>(machine: &BerthMachine, vm: &'a Vm) -> Option<&'a Instance> {
    let recorded = machine.annotations().get(keys::INSTANCE).filter(|_| vm.is_ephemeral)?;
    vm.instance.as_ref().filter(|instance| instance.uid != *recorded && instance.has_run && !instance.is_deleting)
}

/// Whether its one instance has been deleted. One that has only ended is kept for its logs.
pub(super) fn is_over(machine: &BerthMachine, vm: &Vm) -> bool {
    let is_current = |first: &String| vm.instance.as_ref().is_some_and(|held| held.uid == *first && !held.is_deleting);
    let has_none = machine.spec.provider_id.is_some() && vm.instance.is_none();
    vm.is_ephemeral && machine.annotations().get(keys::INSTANCE).map_or(has_none, |first| !is_current(first))
}

/// The run strategy that the VM must be given.
pub(super) fn correction(machine: &BerthMachine, vm: &Vm) -> Option<RunStrategy> {
    match vm.run_strategy {
        _ if vm.state == VmState::Deleting => None,
        RunStrategy::Halted => None,
        _ if is_over(machine, vm) => Some(RunStrategy::Halted),
        strategy => (vm.is_ephemeral && strategy.restarts()).then_some(RunStrategy::Once),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ephemeral_vm_is_never_left_to_boot_again() {
        use RunStrategy::{Always, Halted, Once};
        let mut machine = BerthMachine::default();
        machine.annotations_mut().insert(keys::INSTANCE.into(), "first".into());
        let run = |uid: &str, is_deleting| Some(Instance { uid: uid.into(), is_deleting, ..Instance::default() });
        let vm = |run_strategy, instance| Vm { run_strategy, instance, is_ephemeral: true, ..Vm::default() };
        for (case, vm, expected) in [
            ("as it should be", vm(Once, run("first", false)), None),
            ("made by 0.1.0", vm(Always, run("first", false)), Some(Once)),
            ("its instance is being deleted", vm(Once, run("first", true)), Some(Halted)),
            ("its instance is gone", vm(Once, None), Some(Halted)),
            ("stopped and started", vm(Always, run("second", false)), Some(Halted)),
            ("halted", vm(Halted, None), None),
            ("it keeps its disk", Vm { is_ephemeral: false, ..vm(Always, run("second", false)) }, None),
        ] {
            assert_eq!(correction(&machine, &vm), expected, "{case}");
        }
    }
}
