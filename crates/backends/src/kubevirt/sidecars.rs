//! The small containers beside a VM's own in its launcher Pod.

use std::collections::BTreeSet;

use berth_api::Rounding;
use berth_placement::Resources;
use serde::de::IgnoredAny;

use super::launcher::{Launcher, MEGA, SCRATCH_SPACE};
use crate::{
    hosts::resources,
    pod_size::{Container, PodSize},
};

pub(super) const HOOKS: &str = "hooks.kubevirt.io/hookSidecars";

/// Amounts are millicores and bytes.
struct Sidecar {
    /// Its name in `supportContainerResources`.
    kind: &'static str,
    requests: [i64; 2],
    /// Also what it requests in a guaranteed Pod.
    limits: [i64; 2],
}

const CONSOLE_LOG: Sidecar = Sidecar { kind: "guest-console-log", requests: [5, 35 * MEGA], limits: [15, 60 * MEGA] };
const CONTAINER_DISK: Sidecar = Sidecar { kind: "container-disk", requests: [1, MEGA], limits: [10, 40 * MEGA] };
const FILE_SYSTEM: Sidecar = Sidecar { kind: "virtiofs", requests: [10, MEGA], limits: [100, 80 * MEGA] };
const HOOK: Sidecar = Sidecar { kind: "sidecar", requests: [0, 0], limits: [200, 64 * MEGA] };
const IMAGE_LOADER: Sidecar = Sidecar { kind: "container-disk", requests: [10, MEGA], limits: [100, 40 * MEGA] };
const HOTPLUG: Sidecar = Sidecar { kind: "hotplug-disk", requests: [10, 2 * MEGA], limits: [100, 80 * MEGA] };

impl Launcher<'_> {
    pub(super) fn sidecars(&self) -> Vec<Container> {
        let instance = self.instance;
        let settings = self.kubevirt.settings();
        let devices = &instance.domain.devices;
        let logs_by_default = !settings.virtual_machine_options.disable_serial_console_log.0;
        let logs =
            devices.autoattach_serial_console != Some(false) && devices.log_serial_console.unwrap_or(logs_by_default);
        let images = instance.volumes.iter().filter(|volume| volume.container_disk.0).count()
            + usize::from(instance.domain.firmware.kernel_boot.container.0);
        let are_mounted = self.kubevirt.has_image_volumes();
        let is_served =
            |name: &String| instance.volumes.iter().any(|volume| volume.name == *name && !volume.container_path.0);
        let file_systems = devices.filesystems.iter().filter(|shared| is_served(&shared.name)).count();
        let hooks = self.annotations.get(HOOKS).and_then(|list| serde_json::from_str::<Vec<IgnoredAny>>(list).ok());
        let plugins = self.binding_plugins().filter(|plugin| !plugin.sidecar_image.is_empty()).count();

        let mut disk = self.sidecar(&CONTAINER_DISK);
        disk.requests.add("ephemeral-storage", SCRATCH_SPACE);
        let loader =
            Container { is_init: true, ..self.sidecar(if are_mounted { &CONTAINER_DISK } else { &IMAGE_LOADER }) };
        let counted = [
            (self.sidecar(&CONSOLE_LOG), logs.into()),
            (loader, images.min(1)),
            (disk, if are_mounted { 0 } else { images }),
            (self.sidecar(&FILE_SYSTEM), file_systems),
            (self.sidecar(&HOOK), hooks.map_or(0, |hooks| hooks.len()) + plugins),
        ];
        counted.into_iter().flat_map(|(container, count)| std::iter::repeat_n(container, count)).collect()
    }

    /// The second Pod, which holds its hotplugged disks.
    pub(super) fn attachment_pod(&self) -> Option<PodSize> {
        let mut claims = self.instance.volumes.iter().filter_map(|volume| volume.persistent_volume_claim.as_ref());
        let containers = || vec![self.sized(&HOTPLUG, false)];
        claims.any(|claim| claim.hotpluggable).then(|| PodSize { containers: containers(), ..PodSize::default() })
    }

    fn sidecar(&self, sidecar: &Sidecar) -> Container {
        self.sized(sidecar, self.is_guaranteed())
    }

    fn sized(&self, sidecar: &Sidecar, is_guaranteed: bool) -> Container {
        let all = &self.kubevirt.settings().support_container_resources;
        let configured = all
            .iter()
            .find(|found| found.r#type == sidecar.kind)
            .map(|found| found.resources.clone())
            .unwrap_or_default();
        let or_else = |given: Resources, defaults: [i64; 2]| -> Resources {
            let amount = |(name, default)| (name, if given.get(name) > 0 { given.get(name) } else { default });
            ["cpu", "memory"].into_iter().zip(defaults).map(amount).collect()
        };
        let is_left_open = sidecar.requests == [0, 0] && !is_guaranteed;
        let limits =
            or_else(resources(&configured.limits, Rounding::Up), if is_left_open { [0, 0] } else { sidecar.limits });
        let requests = match (is_guaranteed, is_left_open) {
            (true, _) => limits.clone(),
            // With no request of KubeVirt's own, the API server takes the limit for one.
            (_, true) => configured.requested(),
            _ => or_else(resources(&configured.requests, Rounding::Up), sidecar.requests),
        };
        Container { name: sidecar.kind, requests, limits, is_init: false }
    }

    /// Each once, however many interfaces use it.
    pub(super) fn binding_plugins(&self) -> impl Iterator<Item = &super::settings::BindingPlugin> {
        let names: BTreeSet<_> = self.instance.domain.devices.interfaces.iter().map(|nic| &nic.binding.name).collect();
        names.into_iter().filter_map(|name| self.kubevirt.settings().network.binding.get(name))
    }
}
