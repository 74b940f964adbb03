//! What the hosts' labels tell of the KubeVirt that gave them.

use berth_placement::Labels;

pub(super) const MACHINE_TYPE: &str = "machine-type.node.kubevirt.io/";

pub(super) const CPU_MANAGER: &str = "kubevirt.io/cpumanager";

/// Its name before 1.8.
pub(super) const OLD_CPU_MANAGER: &str = "cpumanager";

/// What the hosts' labels tell of the KubeVirt that gave them.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Labelling {
    pub has_machine_types: bool,
    pub has_only_old_cpu_manager: bool,
}

impl Labelling {
    pub(super) fn of<'a>(hosts: impl Iterator<Item = &'a Labels>) -> Self {
        let mut has_machine_types = false;
        let mut has_old = false;
        let mut has_new = false;
        for labels in hosts {
            has_machine_types = has_machine_types
                || labels.range(MACHINE_TYPE.to_owned()..).next().is_some_and(|(key, _)| key.starts_with(MACHINE_TYPE));
            has_old |= labels.contains_key(OLD_CPU_MANAGER);
            has_new |= labels.contains_key(CPU_MANAGER);
        }
        Self { has_machine_types, has_only_old_cpu_manager: has_old && !has_new }
    }
}
