//! What a plan cannot vouch for in the pools that it does count.

use berth_fleet::{Management, PoolOutcome, Tenant};
use berth_model::key_of;

use super::identity;
use crate::world::{Region, World};

/// `before` is the live cluster, if files are laid over one.
pub(super) fn warn(world: &World, regions: &[Region], before: Option<&Management>) {
    for region in regions {
        for cluster in region.clusters() {
            if let Some(wait) = cluster.tenant.awaited_manager() {
                world.warnings.add(wait.message);
            }
            if let Some(conflict) = cluster.tenant.berth_cluster.service_conflict(&cluster.tenant.cluster) {
                world.warnings.add(format!("Cluster {}: {}", key_of(&*cluster.tenant.cluster), conflict.message));
            }
            for pool in &cluster.pools {
                let owner = format!("{} {}/{}", pool.id.kind, pool.id.namespace, pool.id.name);
                caveats(&cluster.tenant, pool)
                    .iter()
                    .for_each(|caveat| world.warnings.add(format!("{owner}: {caveat}")));
            }
        }
    }
    for old in before.iter().flat_map(|before| before.templates.iter()) {
        let key = key_of(&**old);
        if world.management.templates.by_key(&key).is_some_and(|new| new.spec.template.spec != old.spec.template.spec) {
            world.warnings.add(format!(
                "BerthMachineTemplate {key}: a template cannot be edited, so applying this would fail; give it a new \
                 name, and point its pools at that"
            ));
        }
    }
}

fn caveats(tenant: &Tenant, pool: &PoolOutcome) -> Vec<String> {
    let mut caveats = Vec::from_iter(pool.drain_fault().map(|fault| fault.message.clone()));
    let spec = match pool.template() {
        Ok(spec) => spec,
        Err(missing) => return [caveats, vec![format!("its machines are not checked: {}", missing.message)]].concat(),
    };
    let passthrough = spec.kubevirt.as_ref().map(|options| &options.virtual_machine_template["spec"]);
    if pool.replicas > 1 {
        caveats.extend(passthrough.into_iter().flat_map(identity::shared));
    }
    let seen = || tenant.sites().iter().filter(|site| site.inventory.hosts.is_some());
    let networks = spec.networks.iter().filter_map(|network| network.multus.as_ref());
    for unseen in
        networks.filter(|name| seen().any(|site| !site.inventory.platform.has_network(&site.vm_namespace, name)))
    {
        caveats.push(format!(
            "NetworkAttachmentDefinition {unseen} was not given or could not be read, so hosts are not checked for its resource"
        ));
    }
    let has_new_disks = spec.root_disk.is_some()
        || spec.disks.iter().any(|disk| disk.size.is_some())
        || passthrough.is_some_and(|vm| vm["dataVolumeTemplates"].get(0).is_some());
    if has_new_disks && seen().any(|site| site.inventory.platform.unreadable().contains(&"StorageClasses")) {
        caveats.push("its disks are not checked, since no StorageClass was given or could be read".into());
    }
    caveats
}
