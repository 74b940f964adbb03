//! A Cluster's sites: the infrastructure clusters that its zones are in.

use std::collections::{BTreeMap, BTreeSet};

use kube::{Resource, ResourceExt};
use serde::{Deserialize, Serialize};

use crate::{
    BerthCluster, BerthClusterSpec, BerthMachine, Finding, Infrastructure, Reason, Zone, capi::Cluster,
    control_plane::HOSTED_KINDS, keys,
};

/// Names a site among one Cluster's. It is written `secret` or `secret/namespace`, as a zone gives it, which is enough
/// to reach the site after that zone has been removed. The default is that of `spec.infrastructure`, and is empty.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct SiteName(Option<Infrastructure>);

impl SiteName {
    /// The one in an object's annotation `key`.
    pub fn stored(object: &impl Resource, key: &str) -> Option<Self> {
        object.annotations().get(key).cloned().map(Self::from)
    }

    /// Where the VM of a BerthMachine or an IPAddressClaim is.
    pub fn of(object: &impl Resource) -> Self {
        Self::stored(object, keys::SITE).unwrap_or_default()
    }

    /// Whether it is that of `spec.infrastructure`.
    pub fn is_default(&self) -> bool {
        self.0.is_none()
    }
}

impl From<String> for SiteName {
    fn from(text: String) -> Self {
        let (secret, namespace) = text.split_once('/').map_or((&*text, None), |(secret, rest)| (secret, Some(rest)));
        let named = || Infrastructure { kubeconfig_secret_name: secret.into(), namespace: namespace.map(Into::into) };
        Self((!secret.is_empty()).then(named))
    }
}

impl From<SiteName> for String {
    fn from(name: SiteName) -> Self {
        match name.0 {
            None => Self::new(),
            Some(Infrastructure { kubeconfig_secret_name, namespace: None }) => kubeconfig_secret_name,
            Some(Infrastructure { kubeconfig_secret_name: secret, namespace: Some(namespace) }) => {
                format!("{secret}/{namespace}")
            }
        }
    }
}

impl BerthClusterSpec {
    /// The site of a declared zone.
    pub fn site_of(&self, zone: &Zone) -> SiteName {
        SiteName(zone.infrastructure.clone().filter(|own| Some(own) != self.infrastructure.as_ref()))
    }

    /// The site on which a zone of this name takes new machines.
    pub fn site_of_zone(&self, name: &str) -> SiteName {
        self.zones.iter().find(|zone| zone.name == name).map(|zone| self.site_of(zone)).unwrap_or_default()
    }

    /// The declared zones of a site.
    pub fn zones_on<'a>(&'a self, site: &SiteName) -> impl Iterator<Item = &'a Zone> {
        self.zones.iter().filter(move |zone| self.site_of(zone) == *site)
    }

    /// The sites that have zones.
    pub fn declared_sites(&self) -> BTreeSet<SiteName> {
        let undeclared = self.zones.is_empty().then(SiteName::default);
        self.zones.iter().map(|zone| self.site_of(zone)).chain(undeclared).collect()
    }

    /// The way to a site. `None` for the management cluster.
    pub fn infrastructure_of<'a>(&'a self, site: &'a SiteName) -> Option<&'a Infrastructure> {
        site.0.as_ref().or(self.infrastructure.as_ref())
    }

    /// What people call a site: the name of its kubeconfig Secret.
    pub fn site_label<'a>(&'a self, site: &'a SiteName) -> &'a str {
        self.infrastructure_of(site).map_or("local", |external| &external.kubeconfig_secret_name)
    }

    /// Of the zones that are `open` to a control plane, those that its provider is offered. It knows nothing of sites,
    /// so where there are enough of them to outlast the loss of one, it gets only the first zone of each.
    pub fn spread_over_sites(&self, open: Vec<String>) -> Vec<String> {
        let mut seen = BTreeSet::new();
        let is_first =
            |zone: &&Zone| open.contains(&zone.name) && seen.insert(self.site_label(&self.site_of(zone)).to_owned());
        let firsts: Vec<_> = self.zones.iter().filter(is_first).map(|zone| zone.name.clone()).collect();
        if firsts.len() >= 3 { firsts } else { open }
    }
}

impl BerthCluster {
    /// The sites that have zones, the Service or one of these machines.
    pub fn sites_in_use<'a>(&self, machines: impl IntoIterator<Item = &'a BerthMachine>) -> BTreeSet<SiteName> {
        let mut sites = self.spec.declared_sites();
        // Berth blocks a move once it has used the management cluster.
        if self.spec.infrastructure.is_some() || self.annotations().contains_key(keys::capi::BLOCK_MOVE) {
            sites.insert(SiteName::default());
        }
        sites.extend(SiteName::stored(self, keys::SERVICE_SITE));
        for machine in machines.into_iter().filter(|machine| machine.annotations().contains_key(keys::DECISION)) {
            sites.insert(SiteName::of(machine));
            sites.extend(SiteName::stored(machine, keys::LEFT_SITE));
        }
        sites
    }

    /// The sites but the default whose Secret Berth holds, each with the namespace of its VMs. That is empty once
    /// nothing is left there.
    pub fn held_sites(&self) -> BTreeMap<SiteName, String> {
        self.annotations().get(keys::SITES).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    /// The namespace of an external site's VMs, for as long as Berth may have objects there.
    pub fn recorded_namespace(&self, site: &SiteName) -> Option<String> {
        match site.is_default() {
            true => self.annotations().get(keys::VM_NAMESPACE).cloned(),
            false => self.held_sites().remove(site).filter(|namespace| !namespace.is_empty()),
        }
    }

    /// Whether the user has listed a site as gone for good. The management cluster cannot be.
    pub fn lists_as_gone(&self, site: &SiteName) -> bool {
        let external = self.spec.infrastructure_of(site);
        external.is_some_and(|external| self.lists(keys::GONE_SITES, &external.kubeconfig_secret_name))
    }

    /// Whether one of the user's annotations has `item` among its comma-separated ones.
    pub(crate) fn lists(&self, key: &str, item: &str) -> bool {
        self.annotations().get(key).is_some_and(|list| list.split(',').any(|listed| listed.trim() == item))
    }

    /// Says which site `why` is about, and what follows from it, unless that is the only site.
    pub fn outage(&self, site: &SiteName, why: &Finding) -> Finding {
        let label = self.spec.site_label(site);
        let is_only_site = site.is_default() && self.spec.declared_sites().iter().all(SiteName::is_default);
        if is_only_site || [Reason::SiteGone, Reason::SiteChanged].contains(&why.reason) {
            return why.clone();
        }
        let advice = match self.lists_as_gone(site) {
            true => {
                "it is listed as gone, which counts once its silence has lasted, unless it has answered since".into()
            }
            false => format!("if it will not return, list it in the BerthCluster's annotation {}", keys::GONE_SITES),
        };
        why.reason.because(format!("site {label}: {}; {advice}", why.message))
    }

    /// What is said of a site that counts as gone.
    pub fn gone(&self, site: &SiteName) -> Finding {
        Reason::SiteGone.because(format!("site {} is declared gone", self.spec.site_label(site)))
    }

    /// Where the Service is, or would be made.
    pub fn service_site(&self) -> SiteName {
        if let Some(recorded) = SiteName::stored(self, keys::SERVICE_SITE) {
            return recorded;
        }
        let is_made =
            [keys::OWN_ENDPOINT, keys::ADOPTED_SERVICE].iter().any(|key| self.annotations().contains_key(*key));
        let sites = self.spec.zones.iter().map(|zone| (!zone.control_plane, self.spec.site_of(zone)));
        sites.min().filter(|_| !is_made).map(|(_, site)| site).unwrap_or_default()
    }

    /// Whether control-plane machines may run in a zone, and the endpoint would lead to them.
    pub fn takes_control_plane(&self, zone: &Zone, cluster: &Cluster) -> bool {
        let is_hosted = HOSTED_KINDS.contains(&cluster.spec.control_plane_ref.kind.as_str());
        zone.control_plane
            && (is_hosted || !self.has_service(cluster) || self.spec.site_of(zone) == self.service_site())
    }

    /// Why the Service cannot front the control plane that the zones ask for.
    pub fn service_conflict(&self, cluster: &Cluster) -> Option<Finding> {
        let stray =
            self.spec.zones.iter().find(|zone| zone.control_plane && !self.takes_control_plane(zone, cluster))?;
        Some(Reason::ControlPlaneSpansSites.because(format!(
            "the Service on site {} cannot reach control-plane VMs in zone {}; give controlPlaneEndpoint and no \
             Service, use a hosted control plane, or set controlPlane: false on that zone",
            self.spec.site_label(&self.service_site()),
            stray.name
        )))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Each zone is on the site that its first letter names.
    fn on_sites(zones: &[&str]) -> BerthCluster {
        let zone = |name: &&str| json!({"name": name, "infrastructure": {"kubeconfigSecretName": name[..1]}});
        let spec = json!({"zones": Value::from_iter(zones.iter().map(zone))});
        BerthCluster::new("oak", serde_json::from_value(spec).unwrap())
    }

    #[test]
    fn a_name_survives_its_written_form() {
        for text in ["", "dc2", "dc2/tenant-a"] {
            assert_eq!(String::from(SiteName::from(text.to_owned())), text);
        }
    }

    #[test]
    fn a_control_plane_gets_one_zone_a_site_only_where_that_outlasts_a_loss() {
        let cluster = on_sites(&["a1", "a2", "b1", "c1"]);
        let offered = |open: &[&str]| cluster.spec.spread_over_sites(open.iter().map(|zone| (*zone).into()).collect());
        assert_eq!(offered(&["a1", "a2", "b1", "c1"]), ["a1", "b1", "c1"]);
        assert_eq!(offered(&["a2", "b1", "c1"]), ["a2", "b1", "c1"]);
        assert_eq!(offered(&["a1", "a2", "b1"]), ["a1", "a2", "b1"]);
    }

    #[test]
    fn a_service_stays_on_its_site_whatever_the_zones_come_to_say() {
        let mut berth_cluster = on_sites(&["b1", "b2"]);
        let cluster = Cluster::default();
        assert_eq!(berth_cluster.service_conflict(&cluster), None);
        berth_cluster.annotations_mut().insert(keys::SERVICE_SITE.into(), "b".into());
        berth_cluster.spec = on_sites(&["a1", "b1"]).spec;
        assert!(berth_cluster.service_conflict(&cluster).unwrap().message.contains("site b cannot reach"));
        berth_cluster.spec.control_plane_endpoint = Some(Default::default());
        assert_eq!(berth_cluster.service_conflict(&cluster), None);
    }
}
