//! What every stage knows of a pool.

use std::collections::BTreeSet;

use berth_api::{Architecture, BerthMachineSpec, Finding, PoolDecision, ZonePolicy};
use berth_placement::PoolId;

use super::place::Placed;
use crate::pools::{member::Member, spec::PoolSpec, tenant::Tenant};

/// A pool, and those of its machines that need no new place.
pub(crate) struct PoolState<'a> {
    pub tenant: &'a Tenant,
    pub spec: PoolSpec,
    pub recorded: Option<&'a PoolDecision>,
    pub placed: Vec<Placed>,
    /// Machines that cannot be planned, and why.
    pub waiting: Vec<(Member, Finding)>,
    /// Machines that have been decided and do not run, by name, and why.
    pub unready: Vec<(String, Finding)>,
}

/// A machine that needs a place, with the name of its VM.
pub(crate) type Unplaced = (Member, String);

impl<'a> PoolState<'a> {
    pub(crate) fn id(&self) -> PoolId {
        let namespace = self.tenant.namespace().into();
        let cluster = self.tenant.name().into();
        PoolId { namespace, cluster, name: self.spec.name.clone(), kind: self.spec.kind.to_string() }
    }

    /// Whether its template deals its machines over zones.
    pub(crate) fn is_spread(&self) -> bool {
        let placement = self.spec.template.as_ref().ok().and_then(|spec| spec.placement.as_ref());
        placement.is_some_and(|placement| placement.zone_policy == Some(ZonePolicy::Spread))
    }

    /// The Cluster's zones, as far as its machines would get addresses there. `None` for any.
    pub(crate) fn offered_zones(&self) -> Option<BTreeSet<String>> {
        let addressed = self.spec.template.as_ref().ok().and_then(BerthMachineSpec::zones_with_addresses);
        self.tenant
            .offered_zones(self.spec.kind)
            .into_iter()
            .chain(addressed)
            .reduce(|offered, addressed| &offered & &addressed)
    }

    /// The zone in which its machines have run, while it wants some and may still use that zone.
    pub(crate) fn zone_in_use(&self) -> Option<&'a str> {
        let zone = self.recorded.filter(|record| record.is_in_use && self.spec.replicas > 0)?.zone.as_deref()?;
        self.offered_zones().is_none_or(|offered| offered.contains(zone)).then_some(zone)
    }

    /// The record binds only while the pool has VMs that depend on it.
    pub(crate) fn recorded_cpu_model(&self, architecture: Architecture) -> Option<&'a str> {
        let record =
            self.recorded.filter(|record| !self.placed.is_empty() && record.architecture == Some(architecture));
        record?.cpu_model.as_deref()
    }
}
