//! The fourth stage: settles how pools bear on each other, and writes the planner's input.

use std::{collections::BTreeSet, sync::Arc};

use berth_api::names;
use berth_placement::{Input, Pool, Reservation, SiteId, Zoning};

use super::{
    batched::BatchedPool,
    claims,
    debts::Debts,
    host_names::HostNames,
    region::{Mode, Region},
    relations,
    supplies::Balances,
    zone_search::GroupPlacement,
};
use crate::pools::management::Management;

pub(crate) struct PlanRequest<'a> {
    /// In the order of the input's.
    pub pools: Vec<BatchedPool<'a>>,
    pub input: Input,
    /// Those of each pool's machines that have a place, in the same order.
    pub debts: Vec<Debts>,
    pub mode: Mode,
    /// Whether a CPU model must be chosen for some new machine.
    pub cpus_differ: bool,
    pub names: Arc<HostNames>,
    pub sites_that_pin: BTreeSet<SiteId>,
}

/// What a plan must know of the machines that it leaves out.
#[derive(Default)]
pub(crate) struct Bystanders {
    pub reservations: Vec<Reservation>,
    pub debts: Debts,
}

pub(crate) fn request<'a>(
    region: Region,
    management: &Management,
    mut pools: Vec<BatchedPool<'a>>,
    others: &Bystanders,
) -> PlanRequest<'a> {
    claims::share_out(&mut pools);
    let sites_that_pin = region.sites_that_pin();
    let takes_cpu_model =
        |pool: &BatchedPool| pool.asked_batches().any(|(_, batch, needs)| needs.takes_cpu_model && batch.wanted() > 0);
    let cpus_differ = pools.iter().any(takes_cpu_model) && region.cpus_differ();
    let balances = Balances::read(management, &pools);
    let debts_of =
        |pool: &BatchedPool| if balances.is_empty() { Debts::default() } else { pool.debts(&region, management) };
    let debts: Vec<_> = pools.iter().map(debts_of).collect();
    let mut all_debts = region.policy.debts_elsewhere.clone();
    debts.iter().chain([&others.debts]).for_each(|debts| all_debts.add_all(debts));
    let input = Input {
        allowances: balances.less(&all_debts, &region.policy.allowances_without_machines),
        class_rooms: region.class_rooms(),
        reservations: pools
            .iter()
            .flat_map(BatchedPool::reservations)
            .chain(others.reservations.iter().cloned())
            .collect(),
        pools: relations::link_pools(&mut pools, region.policy),
        free_volumes: region.free_volumes(),
        hosts: region.hosts,
        can_pin: !sites_that_pin.is_empty(),
    };
    PlanRequest { pools, input, debts, mode: region.mode, cpus_differ, names: region.names, sites_that_pin }
}

/// On a backend with groups, a pool that keeps to one zone names the others that do, pinned ones included.
pub(crate) fn zone_rivals(request: &PlanRequest) -> Vec<Option<Vec<String>>> {
    /// The list is stored with each machine and written on its VM.
    const MOST: usize = 32;
    let has_one_zone = |(batched, pool): &(&BatchedPool, &Pool)| {
        batched.state.tenant.backend().platform.abilities().has_groups
            && !pool.control_plane
            && (pool.zoning != Zoning::Spread || batched.zones.group_placement != GroupPlacement::Outside)
    };
    let pools = || request.pools.iter().zip(&request.input.pools);
    let zoned: Vec<_> = pools().filter(has_one_zone).collect();
    let rivals_of = |pool: &Pool| {
        let rivals = zoned.iter().filter(|(_, other)| {
            (&other.id.namespace, &other.id.cluster) == (&pool.id.namespace, &pool.id.cluster)
                && other.id != pool.id
                && !pool.same_zone_as.contains(&other.id)
                && !other.same_zone_as.contains(&pool.id)
        });
        let ids = rivals.map(|(batched, Pool { id, .. })| {
            names::pool_id(&id.namespace, &id.cluster, batched.state.spec.kind, &id.name)
        });
        ids.take(MOST).collect()
    };
    pools().map(|pair| has_one_zone(&pair).then(|| rivals_of(pair.1))).collect()
}
