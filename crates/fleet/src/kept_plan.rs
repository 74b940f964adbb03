//! What an earlier plan has settled for each tenant, so that the next need look only at those that have changed.

use std::collections::{BTreeMap, BTreeSet};

use berth_model::{ObjectKey, key_of};
use berth_placement::{Purpose, Reservation};

use crate::{
    decisions::outcome::{ClusterOutcome, Outcome, PoolOutcome},
    pipeline::{Others, plan_beside},
    planning::{debts::Debts, policy::Policy, region::Mode, vm_names::VmHomes},
    pools::{management::Management, tenant::Tenant},
};

/// By Cluster.
#[derive(Default)]
pub struct KeptPlan(BTreeMap<ObjectKey, Kept>);

struct Kept {
    homes: VmHomes,
    /// With the room for its machines that do not exist yet.
    reservations: Vec<Reservation>,
    debts: Debts,
    /// It lacks room, or would if another tenant's machine started on the wrong host.
    is_tight: bool,
}

impl KeptPlan {
    /// Keeps what `outcome` says of its tenants, in place of what was kept of them.
    pub fn keep(&mut self, outcome: &Outcome) {
        outcome.clusters.iter().for_each(|cluster| self.keep_cluster(cluster));
    }

    pub(crate) fn keep_cluster(&mut self, cluster: &ClusterOutcome) {
        let mut debts = Debts::default();
        cluster.pools.iter().for_each(|pool| debts.add_all(&pool.debts));
        let kept = Kept {
            debts,
            homes: VmHomes::of(&cluster.tenant),
            reservations: cluster.pools.iter().flat_map(|pool| pool.reservations.iter().cloned()).collect(),
            is_tight: cluster.pools.iter().any(is_tight),
        };
        self.0.insert(key_of(&*cluster.tenant.cluster), kept);
    }

    /// Plans `changed` around what is kept for the others.
    pub(crate) fn plan(&self, management: &Management, changed: &[Tenant], policy: &Policy) -> Outcome {
        let homes: Vec<_> = changed.iter().map(VmHomes::of).collect();
        let mut others = Others::default();
        for kept in self.others_than(changed) {
            others.bystanders.reservations.extend(kept.reservations.iter().cloned());
            others.bystanders.debts.add_all(&kept.debts);
            others.homes.extend(homes.iter().any(|own| own.meets(&kept.homes)).then(|| kept.homes.clone()));
        }
        plan_beside(management, changed, others, Mode::Reconcile, policy)
    }

    fn others_than(&self, changed: &[Tenant]) -> impl Iterator<Item = &Kept> {
        let changed: BTreeSet<_> = changed.iter().map(|tenant| key_of(&*tenant.cluster)).collect();
        self.0.iter().filter(move |(cluster, _)| !changed.contains(cluster)).map(|(_, kept)| kept)
    }

    /// Gives places to the new machines of `changed`, and keeps the result. `None` if that takes a plan of the whole region:
    /// where room is tight, a zone is to be chosen, or a claim can go to only one machine.
    pub fn place(&mut self, management: &Management, changed: &[Tenant], policy: &Policy) -> Option<Outcome> {
        let is_known = |tenant: &Tenant| self.0.contains_key(&key_of(&*tenant.cluster));
        if !changed.iter().all(is_known) || self.others_than(changed).any(|kept| kept.is_tight) {
            return None;
        }
        let outcome = self.plan(management, changed, policy);
        let keeps_its_zone = |pool: &PoolOutcome| {
            let group = management.groups.get(&pool.id.namespace, &pool.id.cluster);
            let recorded = group.and_then(|group| {
                group.spec.pools.iter().find(|old| old.kind == pool.kind && old.name == pool.id.name)
            });
            recorded.map(|recorded| &recorded.zone) == pool.record.as_ref().map(|record| &record.zone)
        };
        let is_plain = |pool: &PoolOutcome| !is_tight(pool) && keeps_its_zone(pool) && pool.exclusive_claim.is_none();
        if !outcome.pools().all(|(_, pool)| is_plain(pool)) {
            return None;
        }
        self.keep(&outcome);
        Some(outcome)
    }
}

fn is_tight(pool: &PoolOutcome) -> bool {
    // One that has been decided is led to its host, and so are all that follow it into its zone.
    let is_planned_with_care =
        |reserved: &Reservation| reserved.steered && reserved.purpose == Purpose::Start && reserved.machine.is_empty();
    pool.lacks_room || pool.reservations.iter().any(is_planned_with_care)
}
