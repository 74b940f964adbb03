//! Follows which zones are dead, and makes the policy for a plan from that.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Instant,
};

use berth_fleet::{Policy, Tenant, ZoneId};
use k8s_openapi::jiff::Timestamp;

use super::handles::Handles;
use crate::shared::regions::RegionId;

pub(super) fn policy(handles: &Handles, region: &RegionId) -> Policy {
    handles.regions.remember(region, |memory| Policy {
        chooses_zones: handles.options.chooses_zones(),
        unstable_zones: memory.damping.unstable(),
        withdrawn_zones: memory.damping.withdrawn().clone(),
        keeps_held_room: true,
        now: Some(Timestamp::now()),
        zone_retry_interval: handles.options.zone_retry_interval,
        batch_timeout: handles.options.drs_timeout,
        ..Policy::default()
    })
}

/// Takes note of the zones that are dead. Returns whether the other workers must hear of a change of hosts.
pub(super) fn follow(handles: &Handles, region: &RegionId, tenants: &[Tenant]) -> bool {
    let dead = dead_zones(tenants);
    let (has_changed, next) = handles.regions.remember(region, |memory| {
        let before = (memory.damping.unstable(), memory.damping.withdrawn().clone());
        let next = memory.damping.observe(&dead, Instant::now(), handles.options.zone_damping);
        let after = (memory.damping.unstable(), memory.damping.withdrawn().clone());
        (std::mem::take(&mut memory.topology_changed) || before != after, next)
    });
    if let Some(wait) = next {
        handles.queues.plan_within(region, wait);
    }
    has_changed
}

fn dead_zones(tenants: &[Tenant]) -> BTreeSet<ZoneId> {
    let sites = tenants.iter().flat_map(|tenant| tenant.sites().iter().map(move |site| (tenant.zone_label(), site)));
    let mut sites: Vec<_> = sites.collect();
    // The last one for each site and label counts.
    sites.sort_by_key(|(_, site)| !site.inventory.platform.lags());
    let with_hosts =
        sites.into_iter().filter_map(|(label, site)| Some(((&site.id, label), site.inventory.hosts.as_ref()?)));
    let labelled = BTreeMap::from_iter(with_hosts).into_iter().flat_map(|((site, label), hosts)| {
        hosts.dead_zones(label).into_iter().map(|name| ZoneId { site: site.clone(), label: label.into(), name })
    });
    let with_whole_sites = tenants.iter().filter(|tenant| !tenant.zone_key().whole_sites.is_empty());
    let whole = with_whole_sites
        .flat_map(|tenant| tenant.dead_zones().into_iter().filter_map(|zone| ZoneId::of(tenant, &zone)));
    labelled.chain(whole).collect()
}
