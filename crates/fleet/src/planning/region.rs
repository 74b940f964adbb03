//! What all pools share that are planned together: the hosts of one site, or of several that Clusters join.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use berth_api::{Architecture, SiteName};
use berth_model::{Hosts, Inventory, VmId};
use berth_placement::{ClassRoom, FreeVolume, Host, SiteId};

use super::{
    host_names::HostNames,
    known_needs::KnownNeeds,
    policy::{Policy, ZoneId},
};
use crate::pools::{management::is_paused, member::Member, site::Site, tenant::Tenant};

/// Kubernetes supports no more Nodes than this in a cluster.
const MOST_NODES: u32 = 5000;

/// Which machines get a decision.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// Those that could start now. The rest only hold their room.
    Reconcile,
    /// Every wanted replica, with made-up names for those that do not exist yet.
    Preview,
}

impl Mode {
    /// Whether a machine gets its decision now.
    pub(crate) fn starts(self, tenant: &Tenant, member: &Member) -> bool {
        self == Self::Preview
            || (member.bootstrap_secret.is_some()
                && tenant.cluster.status.initialization.infrastructure_provisioned
                && !is_paused(&*member.machine, Some(&tenant.cluster)))
    }
}

/// The sites of some tenants. Either each of those may read the hosts of some site, or none may.
pub(crate) struct Region<'a> {
    /// For each site whose hosts can be read, the best view that any of the tenants has.
    inventories: BTreeMap<&'a SiteId, &'a Inventory>,
    /// Sorted by id. `None` if no site's can be read.
    pub hosts: Option<Vec<Host>>,
    pub names: Arc<HostNames>,
    pub mode: Mode,
    pub policy: &'a Policy,
    /// Those that some host has.
    pub architectures: Vec<Architecture>,
    pub needs: KnownNeeds,
    /// More machines than any pool could ever get here.
    pub most_machines: u32,
}

impl<'a> Region<'a> {
    pub(crate) fn new(tenants: &[&'a Tenant], mode: Mode, policy: &'a Policy) -> Self {
        let mut sites: Vec<_> =
            tenants.iter().flat_map(|tenant| tenant.sites()).filter(|site| !site.id.is_unseen).collect();
        sites.sort_by_cached_key(|site| (site.inventory.platform.lags(), site.inventory.platform.unreadable().len()));
        let inventories: BTreeMap<_, _> = sites.into_iter().rev().map(|site| (&site.id, &site.inventory)).collect();

        let listed = inventories.iter().filter_map(|(id, inventory)| Some(inventory.hosts.as_ref()?.list(id)));
        let mut hosts: Vec<_> = listed.flatten().collect();
        hosts.sort_by(|one, other| one.id.cmp(&other.id));
        for ZoneId { site, label, name } in &policy.unstable_zones {
            hosts.iter_mut().for_each(|host| host.down |= host.id.site == *site && host.zone(label) == name);
        }
        let labels: BTreeSet<_> = hosts.iter().filter_map(|host| host.labels.get("kubernetes.io/arch")).collect();
        let architectures: BTreeSet<_> = labels.into_iter().filter_map(|label| label.parse().ok()).collect();
        let pods = hosts.iter().fold(1, |sum: i64, host| sum.saturating_add(host.allocatable.get("pods")));
        Self {
            most_machines: u32::try_from(pods).unwrap_or(u32::MAX).max(MOST_NODES),
            architectures: architectures.into_iter().collect(),
            names: HostNames::of(&hosts).into(),
            hosts: (!inventories.is_empty()).then_some(hosts),
            needs: KnownNeeds::default(),
            inventories,
            mode,
            policy,
        }
    }

    pub(crate) fn hosts(&self) -> &[Host] {
        self.hosts.as_deref().unwrap_or_default()
    }

    /// The host that one of a tenant's records names.
    pub(crate) fn host(&self, tenant: &Tenant, site: &SiteName, node: &str) -> Option<&Host> {
        let id = tenant.site(site).ok()?.id.host(node);
        self.hosts().binary_search_by(|host| host.id.cmp(&id)).ok().map(|at| &self.hosts()[at])
    }

    fn views(&self) -> impl Iterator<Item = (&'a SiteId, &'a dyn Hosts)> {
        self.inventories.iter().filter_map(|(id, inventory)| Some((*id, inventory.hosts.as_deref()?)))
    }

    /// The Node whose load includes the machine.
    pub(crate) fn counted_on(&self, site: &Site, vm: &VmId) -> Option<&'a str> {
        self.inventories.get(&site.id)?.hosts.as_ref()?.counted_on(vm)
    }

    /// Whether any two hosts of one site differ in their CPU.
    pub(crate) fn cpus_differ(&self) -> bool {
        self.views().any(|(_, hosts)| hosts.cpus_differ())
    }

    pub(crate) fn free_volumes(&self) -> Vec<FreeVolume> {
        self.views().flat_map(|(id, hosts)| hosts.free_volumes(id)).collect()
    }

    pub(crate) fn class_rooms(&self) -> Vec<ClassRoom> {
        self.views().flat_map(|(id, hosts)| hosts.class_rooms(id)).collect()
    }

    /// The sites on which a pin can be lifted. A pin to a host whose load is unknown would be a guess.
    pub(crate) fn sites_that_pin(&self) -> BTreeSet<SiteId> {
        let can_pin = |Inventory { platform, .. }: &Inventory| {
            platform.updates_live() && !platform.unreadable().contains(&"Pods")
        };
        self.inventories.iter().filter(|(_, inventory)| can_pin(inventory)).map(|(id, _)| (*id).clone()).collect()
    }

    /// Whether no host of the zone is up, for more than a moment. A cordon, a lack of room or a site that does not
    /// answer or show its hosts is no such thing.
    pub(crate) fn has_lost_zone(&self, tenant: &Tenant, zone: &str) -> bool {
        let Some(id) = ZoneId::of(tenant, zone) else { return false };
        let is_seen = tenant.site_of_zone(zone).is_ok_and(|site| !site.id.is_unseen);
        let is_brief = self.policy.unstable_zones.contains(&id) && !self.policy.withdrawn_zones.contains(&id);
        let is_up = |host: &Host| host.id.site == id.site && tenant.zone_key().of(host) == zone && !host.down;
        is_seen && !is_brief && !self.hosts().iter().any(is_up)
    }
}
