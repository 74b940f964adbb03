//! What could stop a pool's machines although the plan has a place for them.

use std::collections::{BTreeMap, BTreeSet};

use berth_api::{Rounding, Warning, WarningCode};
use berth_model::{Blueprint, FILE_SYSTEM_PERCENT, Reference};
use berth_placement::{AllowanceId, Allowances, PoolId, SiteId, unit_of_quota};

use super::outcome::{ClusterOutcome, Outcome, PoolOutcome};
use crate::{
    planning::place::PlaceState,
    pools::{
        address_pools::{AddressPools, title},
        management::Management,
        site::Site,
    },
};

/// Those of one pool.
pub struct Doubts<'a> {
    /// Whose.
    pub pool: &'a PoolOutcome,
    /// What is certain to be unchecked.
    pub warnings: BTreeSet<Warning>,
    /// What its VMs name on each site, and the plan has not seen.
    pub references: Vec<(&'a Site, Reference)>,
}

impl Outcome {
    /// For each pool that is chosen.
    pub fn doubts(&self, management: &Management, is_chosen: impl Fn(&PoolId) -> bool) -> Vec<Doubts<'_>> {
        let mut starting: BTreeMap<(&SiteId, &str), Vec<Blueprint>> = BTreeMap::new();
        for (cluster, pool) in self.pools().filter(|(_, pool)| pool.has_planned_machines()) {
            for (site, blueprint) in blueprints(cluster, pool) {
                starting.entry((&site.id, &site.vm_namespace)).or_default().push(blueprint);
            }
        }
        let mut all = Vec::new();
        for (cluster, pool) in self.pools().filter(|(_, pool)| is_chosen(&pool.id)) {
            let mut warnings: BTreeSet<_> = of_addresses(management, pool).chain(of_preemption(pool)).collect();
            warnings.extend(self.of_storage_quota(cluster, pool));
            let mut references = Vec::new();
            for (site, blueprint) in blueprints(cluster, pool) {
                let neighbours = starting.get(&(&site.id, site.vm_namespace.as_str())).map_or(&[][..], Vec::as_slice);
                warnings.extend(site.inventory.renderer.caveats(&blueprint, neighbours));
                references
                    .extend(site.inventory.renderer.unseen_references(&blueprint).into_iter().map(|one| (site, one)));
            }
            all.push(Doubts { pool, warnings, references });
        }
        all
    }

    /// A quota that the disks just fit may not hold their claims.
    fn of_storage_quota(&self, cluster: &ClusterOutcome, pool: &PoolOutcome) -> Option<Warning> {
        let batch = self.inputs[cluster.input].pools[pool.position].batches.first()?;
        let planned = pool.places.iter().filter(|place| place.state == PlaceState::Planned);
        let mut drawn = Allowances::default();
        planned.for_each(|place| drawn.add_all(&Allowances::drawn_by(&batch.draws, &place.zone), 1));
        let imported = pool.template().ok()?.root_disk.as_ref().filter(|root| root.clone_from.is_none());
        let scratch = imported.and_then(|root| root.size.as_ref()?.units(Rounding::Up).ok()).unwrap_or(0);
        let is_close = |(allowance, bytes): &(&AllowanceId, i64)| {
            let margin = (bytes / 100 * FILE_SYSTEM_PERCENT).saturating_add(scratch);
            matches!(allowance, AllowanceId::Quota { resource, .. } if unit_of_quota(resource) == "storage")
                && pool.allowances_left.get(allowance).is_some_and(|left| left < margin)
        };
        let (AllowanceId::Quota { quota, .. }, _) = drawn.iter().find(is_close)? else { return None };
        Some(WarningCode::DiskSizeUncertain.because(format!(
            "CDI adds about {FILE_SYSTEM_PERCENT}% to a disk with a file system, and may need scratch space to import one; \
             {quota} does not have that much left"
        )))
    }
}

impl PoolOutcome {
    fn has_planned_machines(&self) -> bool {
        self.places.iter().any(|place| place.state == PlaceState::Planned)
    }
}

/// The pool's next VM, on each site that it is on or could go to.
fn blueprints<'a>(
    cluster: &'a ClusterOutcome,
    pool: &'a PoolOutcome,
) -> impl Iterator<Item = (&'a Site, Blueprint<'a>)> {
    let tenant = &cluster.tenant;
    let own = pool
        .record
        .as_ref()
        .and_then(|record| record.zone.as_ref())
        .map(|zone| tenant.berth_cluster.spec.site_of_zone(zone));
    let sites = tenant.sites().iter().filter(move |site| own.as_ref().is_none_or(|own| *own == site.name));
    sites.filter_map(|site| {
        let spec = pool.template().ok()?;
        Some((site, tenant.blueprint(site, (pool.kind, &pool.id.name), &pool.spec.revision, spec, pool.architecture)))
    })
}

fn of_addresses(management: &Management, pool: &PoolOutcome) -> impl Iterator<Item = Warning> {
    let namespace = &pool.id.namespace;
    pool.template().into_iter().flat_map(|spec| spec.address_pools()).filter_map(move |named| {
        let name = title(namespace, named);
        match management.address_pools.find(namespace, named) {
            Some((size, _)) if size.0.is_some() => None,
            None if AddressPools::reads(named) => {
                Some(WarningCode::ReferenceNotFound.because(format!("{name} was not found")))
            }
            _ => Some(
                WarningCode::AddressesNotCounted.because(format!("the free addresses of {name} cannot be counted")),
            ),
        }
    })
}

fn of_preemption(pool: &PoolOutcome) -> Option<Warning> {
    let hosts: Vec<_> = pool.preempts_on.iter().map(|host| pool.host_names.show(host)).collect();
    (!hosts.is_empty()).then(|| {
        WarningCode::Preemption
            .because(format!("its VMs will preempt Pods of a lower priority on {}", hosts.join(", ")))
    })
}
