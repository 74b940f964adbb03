//! What a BerthCluster says of its sites: the failure domains, and what Berth cannot do there.

use berth_api::{ConditionType, FailureDomain, Finding, Reason, SiteName, Zone, keys};
use berth_fleet::{Site, Tenant, ZoneId};
use berth_model::{Inventory, key_of};

use super::handles::Handles;
use crate::{report::Conditions, shared::links::ClusterLinks};

/// Cluster API accepts no more failure domains than this.
const MAX_FAILURE_DOMAINS: usize = 100;

/// The declared or discovered zones, less those that are lost. A zone that is in trouble stays until it is
/// withdrawn, but does not come back while the trouble lasts, which also holds across a restart.
pub(super) fn failure_domains(handles: &Handles, tenant: &Tenant, published: &[FailureDomain]) -> Vec<FailureDomain> {
    let berth_cluster = &tenant.berth_cluster;
    let spec = &tenant.berth_cluster.spec;
    let default = tenant.site(&SiteName::default()).ok();
    let listed = default.and_then(|site| site.inventory.platform.listed_zones(&site.vm_namespace));
    let mut all = spec.zones.clone();
    if all.is_empty() {
        let Some(site) = default else { return published.into() };
        let discovered = listed
            .clone()
            .map(Vec::from_iter)
            .or_else(|| Some(site.inventory.hosts.as_ref()?.zones(tenant.zone_label())));
        all.extend(discovered.into_iter().flatten().map(|name| Zone {
            name,
            control_plane: true,
            infrastructure: None,
        }));
    }
    all.retain(|zone| listed.as_ref().is_none_or(|listed| listed.contains(&zone.name)));

    let dead = tenant.dead_zones();
    let region = handles.links.region_of_cluster(&key_of(&*tenant.cluster));
    let damping = region.and_then(|region| {
        handles.regions.recall(&region, |memory| (memory.damping.unstable(), memory.damping.withdrawn().clone()))
    });
    let (unstable, withdrawn) = damping.unwrap_or_default();
    let is_lost = |zone: &Zone| match ZoneId::of(tenant, &zone.name) {
        None => true,
        Some(_) if tenant.site_records.is_declared_gone(berth_cluster, &spec.site_of(zone)) => true,
        Some(id) if published.iter().any(|published| published.name == zone.name) => withdrawn.contains(&id),
        Some(id) => dead.contains(&zone.name) || unstable.contains(&id),
    };
    // With none at all, a control plane would stop naming zones for good.
    if !all.iter().all(is_lost) {
        all.retain(|zone| !is_lost(zone));
    }
    let open = all.iter().filter(|zone| berth_cluster.takes_control_plane(zone, &tenant.cluster));
    let for_control_plane = spec.spread_over_sites(open.map(|zone| zone.name.clone()).collect());
    let domain = |Zone { name, .. }| FailureDomain { control_plane: for_control_plane.contains(&name), name };
    all.into_iter().map(domain).take(MAX_FAILURE_DOMAINS).collect()
}

/// Sets `SitesAvailable`, where it says more than `Ready` does, and `SitesIdentified`.
pub(super) fn check_availability(links: &ClusterLinks, conditions: &mut Conditions) {
    let berth_cluster = &links.berth_cluster;
    let spec = &berth_cluster.spec;
    let lapsed = links.sites.keys().find(|name| links.records.get(name).has_lapsed).map(|name| {
        let label = spec.site_label(name);
        Reason::DeclarationLapsed.because(format!(
            "site {label} has answered since it was declared gone, so it is used as ever; remove it from the annotation {}",
            keys::GONE_SITES
        ))
    });
    match links.sites.len() > 1 || links.sites.keys().any(|name| berth_cluster.lists_as_gone(name)) {
        true => conditions.set(ConditionType::SitesAvailable, links.outages().into_iter().next().or(lapsed)),
        false => conditions.remove(ConditionType::SitesAvailable),
    }

    let external: Vec<_> = links.sites.keys().filter(|name| spec.infrastructure_of(name).is_some()).collect();
    let unknown: Vec<_> = external.iter().filter(|name| links.records.get(name).identity.is_none()).collect();
    match unknown.iter().find(|name| links.state(name).up().is_some()) {
        _ if external.is_empty() => conditions.remove(ConditionType::SitesIdentified),
        Some(name) => {
            let unreadable = Reason::IdentityUnreadable.because(format!(
                "site {} does not show its ServiceAccount default, so Berth would not notice if the Secret came to lead \
                 elsewhere; apply the tenant role there again",
                spec.site_label(name)
            ));
            conditions.set(ConditionType::SitesIdentified, Some(unreadable));
        }
        None if unknown.is_empty() => conditions.set(ConditionType::SitesIdentified, None),
        None => {}
    }
}

/// Each condition tells of the first site on which it does not hold.
pub(super) fn check(handles: &Handles, tenant: &Tenant, links: &ClusterLinks, conditions: &mut Conditions) {
    if !tenant.backend().platform.abilities().has_hosts {
        let unchecked = Reason::CapacityNotChecked
            .because("this backend shows no hosts, so zones are chosen with no check of room");
        return conditions.set(ConditionType::HostsVisible, Some(unchecked));
    }
    let first = |problem: &dyn Fn(&Site) -> Option<Finding>| {
        let (site, found) = tenant.sites().iter().find_map(|site| Some((site, problem(site)?)))?;
        let label = tenant.berth_cluster.spec.site_label(&site.name);
        Some(if links.sites.len() > 1 {
            found.reason.because(format!("site {label}: {}", found.message))
        } else {
            found
        })
    };
    conditions.set(ConditionType::HostsVisible, first(&|site| forbidden(&site.inventory)));

    let staged = Reason::LiveUpdateUnavailable
        .because("running VMs are not known to be updated live, so tight plans prefer hosts instead of pinning");
    conditions.set(
        ConditionType::HostPinning,
        first(&|site| (!site.inventory.platform.updates_live()).then(|| staged.clone())),
    );

    conditions.set(ConditionType::VersionSupported, first(&|site| site.inventory.platform.unsupported_version()));

    let shared = |site: &Site| {
        let other = handles.links.namesake(&key_of(&*tenant.cluster), links.link(&site.name)?)?;
        Some(Reason::ClusterNameShared.because(format!(
            "Cluster {other} also has its VMs in {}; the KubeVirt cloud provider cannot tell the two apart",
            site.vm_namespace
        )))
    };
    conditions.set(ConditionType::NameUnique, first(&shared));
}

fn forbidden(inventory: &Inventory) -> Option<Finding> {
    let unreadable = inventory.platform.unreadable();
    let checks = match *unreadable.first()? {
        "Nodes" => "zones are not discovered, and room, taints, selectors and disks are not checked",
        "Pods" => "other tenants' use of the hosts is not counted",
        _ => "the reach of disks is not checked",
    };
    Some(Reason::HostsForbidden.because(format!("Berth may not list {}, so {checks}", unreadable.join(", "))))
}
