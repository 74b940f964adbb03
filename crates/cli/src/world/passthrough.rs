//! Refuses a file whose passthrough has a field that KubeVirt would drop.

use anyhow::{Result, bail};
use berth_fleet::{Management, Tenant};
use berth_model::key_of;

use crate::input::Files;

/// A live object's mistake is no bad input. It shows as its pool's reason.
pub(super) fn check<'a>(
    management: &Management,
    tenants: impl Iterator<Item = &'a Tenant>,
    files: &Files,
) -> Result<()> {
    let mut by_namespace = std::collections::BTreeMap::<_, Vec<_>>::new();
    tenants.for_each(|tenant| {
        by_namespace.entry(tenant.namespace()).or_default().extend(tenant.sites().iter().map(|site| &site.inventory))
    });
    let templates = management.templates.iter();
    let templates =
        templates.map(|one| ("BerthMachineTemplate", key_of(&**one), "spec.template.spec", &one.spec.template.spec));
    let machines = management.berth_machines.iter().map(|one| ("BerthMachine", key_of(&**one), "spec", &one.spec));
    for (kind, key, start, spec) in templates.chain(machines).filter(|(.., spec)| spec.kubevirt.is_some()) {
        let Some((object, inventories)) = files.get(kind, &key).zip(by_namespace.get(key.namespace.as_str())) else {
            continue;
        };
        // A template does not say which Cluster uses it, and their KubeVirts may differ.
        let verdicts: Option<Vec<_>> =
            inventories.iter().map(|inventory| inventory.renderer.unknown_field(spec)).collect();
        if let Some(field) = verdicts.and_then(|mut verdicts| verdicts.pop()) {
            let path = format!("{}/{}", start.replace('.', "/"), field.path.join("/"));
            bail!("{}: {kind} {}: {start}.{}", object.place(&path), key.name, field.message);
        }
    }
    Ok(())
}
