//! One Cluster on its sites, and the zones that it has there.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use berth_api::{
    BerthCluster, Finding, PoolKind, Reason, SiteName, SiteRecords, Zone,
    capi::Cluster,
    keys, names,
    providers::{DomainChoice, KUBEADM},
};
use berth_model::{Inventory, SharedId, key_of, name_of, namespace_of};
use berth_placement::{UNNAMED_ZONE, ZoneKey};

use super::{control_planes::ControlPlanes, management::Management, site::Site};

/// A Cluster, with what its credentials can see of its sites.
#[derive(Clone)]
pub struct Tenant {
    /// Cluster API's object.
    pub cluster: Arc<Cluster>,
    /// Its infrastructure object.
    pub berth_cluster: Arc<BerthCluster>,
    /// See [`api_server_port`].
    pub api_server_port: u16,
    /// What Berth remembers of its sites.
    pub site_records: SiteRecords,
    /// Never empty.
    pub(crate) sites: Vec<Site>,
    /// The sites that do not answer, and why.
    pub(crate) unreachable: BTreeMap<SiteName, Finding>,
    /// The sites that a zone names and whose hosts have no zone label, each with the zone that is all of it, if one is.
    unlabelled: BTreeMap<SiteName, Option<String>>,
    zone_key: ZoneKey,
}

/// The port on which a Cluster's API servers listen. kubeadm takes no notice of `clusterNetwork.apiServerPort`.
pub fn api_server_port(cluster: &Cluster, control_planes: &ControlPlanes) -> u16 {
    let port = match cluster.spec.control_plane_ref.kind.as_str() {
        KUBEADM => control_planes.of(cluster).and_then(|found| found.spec.bind_port),
        _ => cluster.spec.cluster_network.api_server_port,
    };
    port.unwrap_or(keys::API_SERVER_PORT)
}

impl Tenant {
    /// `None` if no site answers.
    pub fn new(
        management: &Management,
        (cluster, berth_cluster): (Arc<Cluster>, Arc<BerthCluster>),
        sites: Vec<Site>,
        unreachable: BTreeMap<SiteName, Finding>,
    ) -> Option<Self> {
        let spec = &berth_cluster.spec;
        let mut unlabelled = BTreeMap::new();
        for site in &sites {
            let zones: Vec<_> = spec.zones_on(&site.name).collect();
            let is_named = !site.name.is_default() || zones.iter().any(|zone| zone.infrastructure.is_some());
            if is_named && site.inventory.hosts.as_ref().is_some_and(|hosts| !hosts.has_zones(&spec.zone_key)) {
                let is_alone =
                    zones.len() == 1 && sites.iter().filter(|other| other.id.name == site.id.name).count() == 1;
                unlabelled.insert(site.name.clone(), is_alone.then(|| zones[0].name.clone()));
            }
        }
        let mut tenant = Self {
            api_server_port: api_server_port(&cluster, &management.control_planes),
            site_records: management.site_records(&key_of(&*cluster), &berth_cluster).unwrap_or_default(),
            zone_key: spec.zone_key.as_str().into(),
            cluster,
            berth_cluster,
            sites,
            unreachable,
            unlabelled,
        };
        tenant.zone_key.whole_sites = tenant.whole_sites().map(|(site, zone)| (site.id.clone(), zone.into())).collect();
        (!tenant.sites.is_empty()).then_some(tenant)
    }

    /// The Cluster's namespace.
    pub fn namespace(&self) -> &str {
        namespace_of(&*self.cluster)
    }

    /// The Cluster's name.
    pub fn name(&self) -> &str {
        name_of(&*self.cluster)
    }

    /// The Node label that names its zones.
    pub fn zone_label(&self) -> &str {
        &self.berth_cluster.spec.zone_key
    }

    /// How it tells which zone a host is in.
    pub fn zone_key(&self) -> &ZoneKey {
        &self.zone_key
    }

    /// The sites that answer.
    pub fn sites(&self) -> &[Site] {
        &self.sites
    }

    /// One of them, or why it is not.
    pub fn site(&self, name: &SiteName) -> Result<&Site, Finding> {
        self.sites.iter().find(|site| site.name == *name).ok_or_else(|| {
            let unseen = Reason::InfrastructureUnavailable.because("it has not answered yet");
            self.berth_cluster.outage(name, self.unreachable.get(name).unwrap_or(&unseen))
        })
    }

    /// The site on which a zone takes new machines.
    pub fn site_of_zone(&self, zone: &str) -> Result<&Site, Finding> {
        self.site(&self.berth_cluster.spec.site_of_zone(zone))
    }

    /// For questions that all sites of one backend answer alike.
    pub fn backend(&self) -> &Inventory {
        &self.sites[0].inventory
    }

    /// Whether it may read the hosts of any site that answers.
    pub fn sees_hosts(&self) -> bool {
        self.sites.iter().any(|site| site.inventory.hosts.is_some())
    }

    pub(crate) fn is_unlabelled(&self, site: &Site) -> bool {
        self.unlabelled.contains_key(&site.name)
    }

    /// The sites that are one zone each, for want of labels.
    pub(crate) fn whole_sites(&self) -> impl Iterator<Item = (&Site, &str)> {
        self.sites.iter().filter_map(|site| Some((site, self.unlabelled.get(&site.name)?.as_deref()?)))
    }

    /// The zone of a Node, if that can be read.
    pub(crate) fn zone_of<'a>(&'a self, site: &'a Site, node: Option<&str>) -> Option<&'a str> {
        let labels = site.host_labels(node?)?;
        match self.unlabelled.get(&site.name) {
            Some(whole) => whole.as_deref(),
            None => Some(labels.get(self.zone_label()).map_or(UNNAMED_ZONE, String::as_str)),
        }
    }

    /// The declared zones, as far as the platform lists them; else those that it lists. `None` for any.
    pub(crate) fn offered_zones(&self, kind: PoolKind) -> Option<BTreeSet<String>> {
        let berth_cluster = &self.berth_cluster;
        let listed = self.backend().platform.listed_zones(&self.sites[0].vm_namespace);
        if berth_cluster.spec.zones.is_empty() {
            return listed;
        }
        let is_allowed = |zone: &&Zone| {
            (kind != PoolKind::ControlPlane || berth_cluster.takes_control_plane(zone, &self.cluster))
                && !self.site_records.is_declared_gone(berth_cluster, &berth_cluster.spec.site_of(zone))
                && listed.as_ref().is_none_or(|listed| listed.contains(&zone.name))
        };
        Some(berth_cluster.spec.zones.iter().filter(is_allowed).map(|zone| zone.name.clone()).collect())
    }

    /// The zones in which no host is ready.
    pub fn dead_zones(&self) -> BTreeSet<String> {
        let on_site = |site: &Site| {
            let mut zones =
                site.inventory.hosts.as_ref().map(|hosts| hosts.dead_zones(self.zone_label())).unwrap_or_default();
            zones.retain(|zone| self.berth_cluster.spec.site_of_zone(zone) == site.name);
            zones
        };
        let whole = self
            .whole_sites()
            .filter(|(site, _)| site.inventory.hosts.as_ref().is_some_and(|hosts| hosts.are_dead()))
            .map(|(_, zone)| zone.to_owned());
        self.sites.iter().flat_map(on_site).chain(whole).collect()
    }

    /// The zones among which the control plane's provider chooses. There are none if Berth takes no notice of its choice.
    pub(crate) fn failure_domains(&self) -> Vec<String> {
        if self.cluster.provider().zones == DomainChoice::Random { Vec::new() } else { self.control_plane_zones() }
    }

    /// The zones that take new control-plane machines.
    pub(crate) fn control_plane_zones(&self) -> Vec<String> {
        let discovered =
            || Some(self.site(&SiteName::default()).ok()?.inventory.hosts.as_ref()?.zones(self.zone_label()));
        let offered = self.offered_zones(PoolKind::ControlPlane).map(Vec::from_iter);
        let mut zones = offered.or_else(discovered).unwrap_or_default();
        let dead = self.dead_zones();
        zones.retain(|zone| !dead.contains(zone) && self.site_of_zone(zone).is_ok());
        self.berth_cluster.spec.spread_over_sites(zones)
    }

    /// Names the group that lists its workers, on a backend that has groups.
    pub fn group_id(&self) -> SharedId {
        let cluster = names::cluster_id(self.namespace(), self.name());
        SharedId {
            namespace: self.sites[0].vm_namespace.clone(),
            name: names::of_id(&cluster),
            cluster,
            owner: key_of(&*self.cluster),
        }
    }

    /// Why no machine will start, if another controller has the BerthCluster and has not finished with it.
    pub fn awaited_manager(&self) -> Option<Finding> {
        let manager =
            self.berth_cluster.manager().filter(|_| !self.cluster.status.initialization.infrastructure_provisioned)?;
        Some(Reason::ManagedElsewhere.because(format!(
            "BerthCluster {} is managed by {manager:?}, which has not set status.initialization.provisioned; for a hosted \
             control plane, remove the annotation {} and set controlPlaneService.type to None",
            name_of(&*self.berth_cluster),
            keys::capi::MANAGED_BY,
        )))
    }
}
