//! What the manager's flags and memory add to the objects, and how it tells a preview of that.

use std::{collections::BTreeSet, time::Duration};

use berth_api::{Record, keys};
use berth_model::key_of;
use berth_placement::{Allowances, SiteId};
use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::debts::Debts;
use crate::pools::{management::Management, tenant::Tenant};

/// A zone of one site.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ZoneId {
    /// Its site, whether or not the hosts can be read.
    pub site: SiteId,
    /// The Node label.
    pub label: String,
    /// Its value.
    pub name: String,
}

impl ZoneId {
    /// One of a tenant's zones. `None` if its site does not answer.
    pub fn of(tenant: &Tenant, name: &str) -> Option<Self> {
        Some(Self {
            site: SiteId::from(&*tenant.site_of_zone(name).ok()?.id.name),
            label: tenant.zone_label().into(),
            name: name.into(),
        })
    }
}

/// What the manager's flags and memory add to the objects.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Policy {
    /// The feature gate NodeAutoPlacement.
    pub chooses_zones: bool,
    /// Zones that were dead too recently to be trusted with new machines.
    pub unstable_zones: BTreeSet<ZoneId>,
    /// Those of them whose trouble has lasted, so that they count as gone.
    pub withdrawn_zones: BTreeSet<ZoneId>,
    /// Whether room that is being cleared for a machine is kept from the others.
    pub keeps_held_room: bool,
    /// The present. With none, no wait runs out.
    pub now: Option<Timestamp>,
    /// How long a pool waits before it tries again the zones that have refused it.
    pub zone_retry_interval: Duration,
    /// How long the platform may take to choose the zones of a batch.
    pub batch_timeout: Duration,
    /// What the machines of other regions take of the address pools.
    pub debts_elsewhere: Debts,
    /// What would be left with none of the region's machines. A rehearsal gives this, since no figure follows its changes.
    pub allowances_without_machines: Allowances,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            chooses_zones: true,
            unstable_zones: BTreeSet::new(),
            withdrawn_zones: BTreeSet::new(),
            keeps_held_room: true,
            now: None,
            zone_retry_interval: Duration::from_secs(300),
            batch_timeout: Duration::from_secs(120),
            debts_elsewhere: Debts::default(),
            allowances_without_machines: Allowances::default(),
        }
    }
}

/// The part of the manager's policy that concerns one Cluster and is not the default. It is stored on its group.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PublishedPolicy {
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    leaves_zones_to_platform: bool,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    unstable_zones: BTreeSet<String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    withdrawn_zones: BTreeSet<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    zone_retry_seconds: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    batch_seconds: Option<u64>,
}

impl Record for PublishedPolicy {
    const KEY: &'static str = keys::POLICY;
}

impl Policy {
    /// `None` if the default would give `tenant` the same plan.
    pub fn for_preview_of(&self, tenant: &Tenant) -> Option<PublishedPolicy> {
        let usual = Self::default();
        let declared = &tenant.berth_cluster.spec.zones;
        let is_its = |zone: &&ZoneId| {
            ZoneId::of(tenant, &zone.name).as_ref() == Some(zone)
                && (declared.is_empty() || declared.iter().any(|own| own.name == zone.name))
        };
        let names = |zones: &BTreeSet<ZoneId>| {
            zones.iter().filter(|_| tenant.sees_hosts()).filter(is_its).map(|zone| zone.name.clone()).collect()
        };
        let has_groups = tenant.backend().platform.abilities().has_groups;
        let seconds = |own: Duration, usual: Duration| (own != usual).then_some(own.as_secs());
        let published = PublishedPolicy {
            leaves_zones_to_platform: !self.chooses_zones,
            unstable_zones: names(&self.unstable_zones),
            withdrawn_zones: names(&self.withdrawn_zones),
            zone_retry_seconds: seconds(self.zone_retry_interval, usual.zone_retry_interval),
            batch_seconds: seconds(self.batch_timeout, usual.batch_timeout).filter(|_| has_groups),
        };
        (published != PublishedPolicy::default()).then_some(published)
    }

    /// The manager's, as far as the groups of `tenants` tell of it.
    pub fn published(management: &Management, tenants: &[Tenant]) -> Self {
        let mut policy = Self::default();
        for tenant in tenants {
            let group = management.groups.by_key(&key_of(&*tenant.cluster));
            let Some(published) = group.and_then(|group| PublishedPolicy::of(&**group)) else { continue };
            let id = |zone: &String| ZoneId::of(tenant, zone);
            policy.chooses_zones &= !published.leaves_zones_to_platform;
            policy.unstable_zones.extend(published.unstable_zones.iter().filter_map(id));
            policy.withdrawn_zones.extend(published.withdrawn_zones.iter().filter_map(id));
            policy.zone_retry_interval =
                published.zone_retry_seconds.map_or(policy.zone_retry_interval, Duration::from_secs);
            policy.batch_timeout = published.batch_seconds.map_or(policy.batch_timeout, Duration::from_secs);
        }
        policy
    }
}
