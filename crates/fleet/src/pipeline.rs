//! Plans every Cluster of one region together.

use berth_model::key_of;

use crate::{
    decisions::{outcome::Outcome, report},
    planning::{
        batched,
        policy::Policy,
        region::{Mode, Region},
        request::{self, Bystanders},
        reviewed, sorted,
        vm_names::{VmHomes, VmNames},
        yielding,
    },
    pools::{management::Management, tenant::Tenant},
};

/// What a plan must know of the region's tenants that it leaves out.
#[derive(Default)]
pub(crate) struct Others {
    pub homes: Vec<VmHomes>,
    pub bystanders: Bystanders,
}

/// Plans the `tenants`, which must be all that have machines on their sites.
pub fn plan_region(management: &Management, tenants: &[Tenant], mode: Mode, policy: &Policy) -> Outcome {
    plan_beside(management, tenants, Others::default(), mode, policy)
}

pub(crate) fn plan_beside(
    management: &Management,
    tenants: &[Tenant],
    mut others: Others,
    mode: Mode,
    policy: &Policy,
) -> Outcome {
    others.homes.extend(tenants.iter().map(VmHomes::of));
    let mut vm_names = VmNames::new(management, &others.homes);
    let mut outcome = Outcome::default();
    // A tenant that may read no hosts is planned without them, and so learns nothing of them.
    let (with_hosts, without): (Vec<_>, Vec<_>) = tenants.iter().partition(|tenant| tenant.sees_hosts());
    for tenants in [with_hosts, without].into_iter().filter(|tenants| !tenants.is_empty()) {
        let region = Region::new(&tenants, mode, policy);
        let sorted = tenants.iter().map(|tenant| sorted::sort(&region, management, tenant, &mut vm_names)).collect();
        let reviewed = reviewed::review(&region, sorted);
        let batched = reviewed.into_iter().map(|pool| batched::batch(&region, pool)).collect();
        let request = request::request(region, management, batched, &others.bystanders);
        let planned = yielding::plan_fairly(request);
        let earlier = outcome.clusters.len();
        report::add_outcomes(&mut outcome, &tenants, planned);
        outcome.clusters[earlier..]
            .iter()
            .flat_map(|cluster| &cluster.pools)
            .for_each(|pool| others.bystanders.debts.add_all(&pool.debts));
    }
    outcome.clusters.sort_by_cached_key(|cluster| key_of(&*cluster.tenant.cluster));
    outcome
}
