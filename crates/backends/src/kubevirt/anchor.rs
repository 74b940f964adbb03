//! Whether a guest may have written to its disks. Berth can miss a boot, as when the manager is down.

use berth_model::{Anchor, namespace_of};
use kube::ResourceExt;

use super::{
    Snapshot,
    objects::{VirtualMachine, VirtualMachineInstance},
};

/// KubeVirt makes a VM's first instance as soon as its disks are ready, or sooner. One that came later may not be the first.
const FIRST_INSTANCE_WITHIN_SECONDS: i64 = 30;

pub(super) fn anchor(snapshot: &Snapshot, vm: &VirtualMachine, instance: &VirtualMachineInstance) -> Option<Anchor> {
    let disks = &vm.spec.data_volume_templates;
    let claim = &disks.first()?.metadata.name;
    let may_follow_another = || {
        let mut could_start = vm.creation_timestamp()?.0;
        for disk in disks.iter().filter_map(|disk| snapshot.data_volumes.get(namespace_of(vm), &disk.metadata.name)) {
            if disk.status.phase != "Succeeded" {
                return Some(false);
            }
            let ready = disk.status.conditions.iter().find(|condition| condition.r#type == "Ready");
            let since = ready.and_then(|ready| ready.last_transition_time.as_ref());
            could_start = since.map_or(could_start, |since| since.0.max(could_start));
        }
        Some(instance.creation_timestamp()?.0.as_second() - could_start.as_second() > FIRST_INSTANCE_WITHIN_SECONDS)
    };
    (instance.status.has_run() || may_follow_another() == Some(true)).then(|| Anchor::Disk(claim.clone()))
}
