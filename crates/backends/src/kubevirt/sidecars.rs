//! The small containers beside a VM's own in its launcher Pod.

use std::collections::BTreeSet;

use berth_api::Rounding;
use berth_placement::Resources;
use serde::de::IgnoredAny;

use super::launcher::{Launcher, MEGA};
use crate::hosts::resources;

const HOOKS: &str = "hooks.kubevirt.io/hookSidecars";

/// Amounts are millicores and bytes.
struct Sidecar {
    /// Its name in `supportContainerResources`.
    kind: &'static str,
    requests: [i64; 2],
    /// What it requests in a guaranteed Pod.
    limits: [i64; 2],
}

const CONSOLE_LOG: Sidecar = Sidecar { kind: "guest-console-log", requests: [5, 35 * MEGA], limits: [15, 60 * MEGA] };
const CONTAINER_DISK: Sidecar = Sidecar { kind: "container-disk", requests: [1, MEGA], limits: [10, 40 * MEGA] };
const FILE_SYSTEM: Sidecar = Sidecar { kind: "virtiofs", requests: [10, MEGA], limits: [100, 80 * MEGA] };
const HOOK: Sidecar = Sidecar { kind: "sidecar", requests: [0, 0], limits: [200, 64 * MEGA] };

impl Launcher<'_> {
    /// What they all request together.
    pub(super) fn sidecars(&self) -> Resources {
        let instance = self.instance;
        let settings = self.kubevirt.settings();
        let devices = &instance.domain.devices;
        let logs_by_default = !settings.virtual_machine_options.disable_serial_console_log.0;
        let logs =
            devices.autoattach_serial_console != Some(false) && devices.log_serial_console.unwrap_or(logs_by_default);
        let images = instance.volumes.iter().filter(|volume| volume.container_disk.0).count()
            + usize::from(instance.domain.firmware.kernel_boot.container.0);
        let images = if self.kubevirt.has_image_volumes() { 0 } else { images };
        let is_served =
            |name: &String| instance.volumes.iter().any(|volume| volume.name == *name && !volume.container_path.0);
        let file_systems = devices.filesystems.iter().filter(|shared| is_served(&shared.name)).count();
        let hooks = self.annotations.get(HOOKS).and_then(|list| serde_json::from_str::<Vec<IgnoredAny>>(list).ok());
        let plugins = self.binding_plugins().filter(|plugin| !plugin.sidecar_image.is_empty()).count();

        let mut total = Resources::default();
        for (sidecar, count) in [
            (CONSOLE_LOG, logs.into()),
            (CONTAINER_DISK, images),
            (FILE_SYSTEM, file_systems),
            (HOOK, hooks.map_or(0, |hooks| hooks.len()) + plugins),
        ] {
            (0..count).for_each(|_| total.add_all(&self.sidecar(&sidecar)));
        }
        total.add("ephemeral-storage", 50 * MEGA * images as i64);
        total
    }

    fn sidecar(&self, sidecar: &Sidecar) -> Resources {
        let all = &self.kubevirt.settings().support_container_resources;
        let configured = all.iter().find(|found| found.r#type == sidecar.kind).map(|found| &found.resources);
        let (defaults, given) = match (self.is_guaranteed(), configured) {
            (true, _) => (sidecar.limits, configured.map(|given| resources(&given.limits, Rounding::Up))),
            // With no request of KubeVirt's own, the API server takes the limit for one.
            (false, Some(given)) if sidecar.requests == [0, 0] => (sidecar.requests, Some(given.requested())),
            (false, _) => (sidecar.requests, configured.map(|given| resources(&given.requests, Rounding::Up))),
        };
        let given = given.unwrap_or_default();
        let amount = |(name, default)| (name, if given.get(name) > 0 { given.get(name) } else { default });
        ["cpu", "memory"].into_iter().zip(defaults).map(amount).collect()
    }

    /// Each once, however many interfaces use it.
    pub(super) fn binding_plugins(&self) -> impl Iterator<Item = &super::settings::BindingPlugin> {
        let names: BTreeSet<_> = self.instance.domain.devices.interfaces.iter().map(|nic| &nic.binding.name).collect();
        names.into_iter().filter_map(|name| self.kubevirt.settings().network.binding.get(name))
    }
}
