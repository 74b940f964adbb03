//! Each Cluster's ways into its sites. Clusters with the same credentials share one set of watches.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{Arc, Weak},
    time::Instant,
};

use berth_api::{BerthCluster, Finding, Reason, SiteName, SiteRecords};
use berth_backends::{Backend, SiteCaches, SiteIdentity, Unavailable};
use berth_fleet::{Site, region_leaders};
use berth_model::{ObjectKey, key_of};
use parking_lot::Mutex;

use super::regions::{RegionId, SiteAddress};

/// One Cluster's way into one site.
#[derive(Clone)]
pub(crate) struct Link {
    pub backend: Arc<dyn Backend>,
    pub site: SiteAddress,
    pub credentials: Credentials,
    pub vm_namespace: String,
    pub berth_cluster: ObjectKey,
}

impl Link {
    /// `None` for the management cluster, and for a site whose identity cannot be read.
    pub(crate) fn identity(&self) -> Option<String> {
        self.backend.identity()?.get()
    }

    /// Whether both lead to the same namespace of the same cluster, perhaps by different addresses.
    pub(crate) fn is_same_place(&self, other: &Self) -> bool {
        let has_same_address = self.site == other.site && self.vm_namespace == other.vm_namespace;
        has_same_address || self.identity().is_some_and(|identity| other.identity() == Some(identity))
    }
}

/// A site as it is now.
#[derive(Clone)]
pub(crate) enum SiteState {
    /// It has yet to be linked or listed, which is too brief to report.
    Syncing,
    /// It does not answer, or not as itself.
    Down(Finding),
    /// It is down, and its machines may go without their VMs.
    Gone(Finding),
    Up(Site),
}

impl SiteState {
    pub(crate) fn up(&self) -> Option<&Site> {
        match self {
            Self::Up(site) => Some(site),
            Self::Syncing | Self::Down(_) | Self::Gone(_) => None,
        }
    }

    /// Why it does not answer.
    pub(crate) fn failure(&self) -> Option<&Finding> {
        match self {
            Self::Down(why) | Self::Gone(why) => Some(why),
            Self::Syncing | Self::Up(_) => None,
        }
    }
}

/// All of one Cluster's links.
#[derive(Clone)]
pub(crate) struct ClusterLinks {
    /// As it was when they were last looked at.
    pub berth_cluster: Arc<BerthCluster>,
    /// Each site's link, or the reason for having none.
    pub sites: BTreeMap<SiteName, Result<Link, Finding>>,
    pub records: SiteRecords,
    /// When each site that is down was first seen to be. Losing this only makes a wait longer.
    pub silent_since: BTreeMap<SiteName, Instant>,
    /// The sites that are declared gone and have been silent for long enough.
    pub gone: BTreeSet<SiteName>,
}

impl ClusterLinks {
    pub(crate) fn working(&self) -> impl Iterator<Item = &Link> {
        self.sites.values().flatten()
    }

    pub(crate) fn link(&self, name: &SiteName) -> Option<&Link> {
        self.sites.get(name)?.as_ref().ok()
    }

    /// A site's link, if that is known to lead to the site on record.
    pub(crate) fn verified(&self, name: &SiteName) -> Option<&Link> {
        let link = self.link(name)?;
        let is_pending = link.backend.identity().is_some_and(SiteIdentity::is_pending);
        (!is_pending && self.records.check(&self.berth_cluster, name, link.identity().as_deref()).is_ok())
            .then_some(link)
    }

    pub(crate) fn state(&self, name: &SiteName) -> SiteState {
        let down = |why: Finding| match self.gone.contains(name) {
            true => SiteState::Gone(self.berth_cluster.gone(name)),
            false => SiteState::Down(why),
        };
        let link = match self.sites.get(name) {
            None => return SiteState::Syncing,
            Some(Err(why)) => return down(why.clone()),
            Some(Ok(link)) => link,
        };
        let inventory = match link.backend.inventory() {
            Err(Unavailable::Failing(why)) => return down(Reason::InfrastructureUnavailable.because(why)),
            Ok(inventory) if !link.backend.identity().is_some_and(SiteIdentity::is_pending) => inventory,
            Ok(_) | Err(Unavailable::Syncing) => return SiteState::Syncing,
        };
        if let Err(changed) = self.records.check(&self.berth_cluster, name, link.identity().as_deref()) {
            return down(changed);
        }
        SiteState::Up(Site::new(name.clone(), &link.site.server, link.vm_namespace.clone(), inventory))
    }

    /// The sites that answer.
    pub(crate) fn answering(&self) -> Vec<Site> {
        self.sites.keys().filter_map(|name| self.state(name).up().cloned()).collect()
    }

    /// Why a site does not answer, in the words for a condition.
    pub(crate) fn outage(&self, name: &SiteName) -> Option<Finding> {
        self.state(name).failure().map(|why| self.berth_cluster.outage(name, why))
    }

    /// The outage of each site that has one, those that are gone last.
    pub(crate) fn outages(&self) -> Vec<Finding> {
        let mut outages: Vec<_> = self.sites.keys().filter_map(|name| self.outage(name)).collect();
        outages.sort_by_key(|outage| outage.reason == Reason::SiteGone);
        outages
    }

    pub(crate) fn is_syncing(&self) -> bool {
        self.sites.keys().any(|name| matches!(self.state(name), SiteState::Syncing))
    }
}

/// A hash of the kubeconfig and namespace, or `None` for the manager's own account.
pub(crate) type Credentials = Option<Arc<str>>;

/// The connections to one site.
#[derive(Default)]
struct Connections {
    caches: SiteCaches,
    backends: HashMap<Credentials, Weak<dyn Backend>>,
}

#[derive(Default)]
pub(crate) struct Links {
    by_cluster: Mutex<BTreeMap<ObjectKey, Arc<ClusterLinks>>>,
    /// Each site's region, by the site that stands for it.
    leaders: Mutex<BTreeMap<SiteAddress, SiteAddress>>,
    connections: Mutex<HashMap<SiteAddress, Connections>>,
}

impl Links {
    /// `None` until the Cluster's BerthCluster has been looked at.
    pub(crate) fn get(&self, cluster: &ObjectKey) -> Option<Arc<ClusterLinks>> {
        self.by_cluster.lock().get(cluster).cloned()
    }

    /// The Cluster's links, unless they are those of a BerthCluster which has turned out not to be its own.
    pub(crate) fn held_by(&self, cluster: &ObjectKey, berth_cluster: &ObjectKey) -> Option<Arc<ClusterLinks>> {
        self.get(cluster).filter(|links| key_of(&*links.berth_cluster) == *berth_cluster)
    }

    pub(crate) fn set(&self, cluster: &ObjectKey, links: Arc<ClusterLinks>) {
        self.by_cluster.lock().insert(cluster.clone(), links);
    }

    /// Drops the links of a BerthCluster, and returns them by Cluster.
    pub(crate) fn remove(&self, berth_cluster: &ObjectKey) -> Vec<(ObjectKey, Arc<ClusterLinks>)> {
        self.by_cluster.lock().extract_if(.., |_, links| key_of(&*links.berth_cluster) == *berth_cluster).collect()
    }

    /// To be called once a Cluster has gained or lost a site. Returns the regions that there were, and those that there are.
    pub(crate) fn regroup(&self) -> Vec<RegionId> {
        let sites = |links: &Arc<ClusterLinks>| links.working().map(|link| link.site.clone()).collect();
        let new = region_leaders(self.by_cluster.lock().values().map(sites));
        let old = std::mem::replace(&mut *self.leaders.lock(), new.clone());
        let changed = old.keys().chain(new.keys()).filter(|site| old.get(site) != new.get(site));
        changed.flat_map(|site| [old.get(site), new.get(site)]).flatten().cloned().map(RegionId).collect()
    }

    pub(crate) fn region_of(&self, site: &SiteAddress) -> RegionId {
        RegionId(self.leaders.lock().get(site).unwrap_or(site).clone())
    }

    /// `None` while the Cluster has no link.
    pub(crate) fn region_of_cluster(&self, cluster: &ObjectKey) -> Option<RegionId> {
        Some(self.region_of(&self.get(cluster)?.working().next()?.site))
    }

    /// The sites of a region, in order.
    pub(crate) fn sites_of(&self, region: &RegionId) -> Vec<SiteAddress> {
        self.leaders.lock().iter().filter(|(_, leader)| **leader == region.0).map(|(site, _)| site.clone()).collect()
    }

    /// The Clusters that are on any of these sites.
    pub(crate) fn on_sites(&self, sites: &[SiteAddress]) -> Vec<(ObjectKey, Arc<ClusterLinks>)> {
        self.matching(|link| sites.contains(&link.site))
    }

    /// The Clusters that reach a site with these credentials.
    pub(crate) fn using(&self, site: &SiteAddress, credentials: &Credentials) -> Vec<(ObjectKey, Arc<ClusterLinks>)> {
        self.matching(|link| link.credentials == *credentials && link.site == *site)
    }

    /// The Clusters that have VMs in the same namespace as `link`.
    pub(crate) fn beside(&self, link: &Link) -> Vec<(ObjectKey, Arc<ClusterLinks>)> {
        self.matching(|other| other.vm_namespace == link.vm_namespace && other.site == link.site)
    }

    fn matching(&self, is_chosen: impl Fn(&Link) -> bool) -> Vec<(ObjectKey, Arc<ClusterLinks>)> {
        let all = self.by_cluster.lock();
        let chosen = all.iter().filter(|(_, links)| links.working().any(&is_chosen));
        chosen.map(|(cluster, links)| (cluster.clone(), links.clone())).collect()
    }

    /// Another Cluster of this name that has its VMs in the same namespace.
    pub(crate) fn namesake(&self, cluster: &ObjectKey, link: &Link) -> Option<ObjectKey> {
        let mut others = self.beside(link).into_iter().map(|(other, _)| other);
        others.find(|other| other != cluster && other.name == cluster.name)
    }

    /// The connection that another Cluster already has with these credentials, or else a new one.
    pub(crate) fn backend(
        &self,
        site: &SiteAddress,
        credentials: Credentials,
        connect: impl FnOnce(&SiteCaches) -> Result<Arc<dyn Backend>, Finding>,
    ) -> Result<Arc<dyn Backend>, Finding> {
        let mut all = self.connections.lock();
        all.retain(|_, site| {
            site.backends.retain(|_, backend| backend.strong_count() > 0);
            !site.backends.is_empty()
        });
        let Connections { caches, backends } = all.entry(site.clone()).or_default();
        if let Some(backend) = backends.get(&credentials).and_then(Weak::upgrade) {
            return Ok(backend);
        }
        let backend = connect(caches)?;
        backends.insert(credentials, Arc::downgrade(&backend));
        Ok(backend)
    }
}
