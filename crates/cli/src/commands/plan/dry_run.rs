//! Asks each live site whether it would admit the VMs that are about to be made.

use berth_api::WarningCode;
use berth_fleet::{Mode, PlaceState};
use kube::core::{ApiResource, GroupVersionKind};

use crate::{
    commands::doubts::subject,
    terminal::progress,
    world::{Region, World},
};

/// Sends one VM for each spec and site.
pub(super) async fn warn(world: &World, regions: &[Region<'_>]) {
    let mut places = regions.iter().flat_map(Region::pools).flat_map(|pool| &pool.places);
    if world.server.is_none() || !places.any(|place| place.state == PlaceState::Planned) {
        return;
    }
    let previews = world.plan(Mode::Preview);
    let _progress = progress("sending dry runs");
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("kubevirt.io", "v1", "VirtualMachine"));
    let mut sent = Vec::new();
    for (cluster, pool) in previews.iter().flat_map(Region::pools_by_cluster) {
        let planned = pool.places.iter().filter(|place| place.state == PlaceState::Planned);
        for (member, decision) in planned.filter_map(|place| place.machine.as_ref()) {
            let Ok(site) = cluster.tenant.site(&decision.site) else { continue };
            let shape = (&site.id, &site.vm_namespace, decision.architecture, &member.machine.spec);
            // A VM of VM Operator is admitted only once its group and its claims exist.
            if sent.contains(&shape) || site.inventory.platform.abilities().has_groups {
                continue;
            }
            sent.push(shape);
            let Some((server, manifests)) =
                world.lookup.server(site).zip(cluster.tenant.manifests(member, decision, Default::default()).ok())
            else {
                continue;
            };
            let code = match server.try_creating(&resource, &manifests.vm).await {
                // The reader may not create VMs, the namespace is yet to be made, or the name was the only fault.
                Err(error) if error.is_unauthorized() || error.is_not_found() || error.is_conflict() => None,
                Err(error) if error.is_invalid() || error.is_forbidden() => Some((WarningCode::DryRunRefused, error)),
                answer => answer.err().map(|error| (WarningCode::DryRunFailed, error)),
            };
            code.into_iter()
                .for_each(|(code, error)| world.warnings.add(code.because(error.to_string()).about(subject(&pool.id))));
        }
    }
}
