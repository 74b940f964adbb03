//! Whether a guest may have written to its disks. Berth can miss a boot, as when the manager is down.

use berth_model::{Anchor, namespace_of};
use kube::ResourceExt;

use super::{
    Snapshot,
    objects::{VirtualMachine, VirtualMachineInstance},
    state::claims,
};

/// KubeVirt makes a VM's first instance as soon as its disks are ready, or sooner. It takes longer than this to start a
/// launcher, boot its guest, end both and make another instance.
const FIRST_INSTANCE_WITHIN_SECONDS: i64 = 15;

pub(super) fn anchor(snapshot: &Snapshot, vm: &VirtualMachine, instance: &VirtualMachineInstance) -> Option<Anchor> {
    let disks = &vm.spec.data_volume_templates;
    let claim = &disks.first()?.metadata.name;
    let is_hotplugged =
        |name: &str| claims(&vm.spec.template.spec).any(|(_, source)| source.hotpluggable && source.claim_name == name);
    let may_follow_another = || {
        let mut could_start = vm.creation_timestamp()?.0;
        // A guest can boot while a hotplugged disk is not ready.
        let needed = disks.iter().map(|disk| &disk.metadata.name).filter(|name| !is_hotplugged(name));
        for disk in needed.filter_map(|name| snapshot.data_volumes.get(namespace_of(vm), name)) {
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
