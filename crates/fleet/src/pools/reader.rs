//! Sorts a Cluster's Machines into its pools.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use berth_api::{PoolKind, capi::Cluster, keys::capi, providers::DomainChoice};
use berth_model::key_of;
use kube::ResourceExt;

use super::{
    management::Management,
    member::{Member, OUTGOING, pool_of},
    spec::{PoolSpec, declared, missing},
};

/// A Cluster's pools: the control plane first, then by kind and name.
pub(crate) fn read_pools(management: &Management, cluster: &Cluster) -> Vec<PoolSpec> {
    let key = key_of(cluster);
    let namespace = key.namespace.as_str();
    let deployments: Vec<_> = management.deployments.of_cluster(&key).map(Arc::as_ref).collect();
    let mut sets: Vec<_> = management.sets.of_cluster(&key).map(Arc::as_ref).collect();
    let mut machines: Vec<_> = management.machines.of_cluster(&key).collect();
    let declared = declared(management, cluster, &deployments, &sets);
    let mut pools: BTreeMap<_, _> = declared.map(|pool| ((pool.kind, pool.name.clone()), pool)).collect();

    sets.sort_by_key(|set| set.annotations().get(capi::REVISION).and_then(|revision| revision.parse::<u64>().ok()));
    let mut has_sets = BTreeSet::new();
    for (deployment, hash) in
        sets.iter().filter_map(|set| set.labels().get(capi::DEPLOYMENT_NAME).zip(set.labels().get(capi::TEMPLATE_HASH)))
    {
        if let Some(pool) = pools.get_mut(&(PoolKind::MachineDeployment, deployment.clone())) {
            pool.revision = hash.clone();
        }
        has_sets.insert(deployment.as_str());
    }

    machines.sort_by_key(|machine| &machine.metadata.creation_timestamp);
    let mut undeclared = BTreeSet::new();
    for owner in machines {
        let Some(reference) = owner.spec.infrastructure_ref.to("BerthMachine") else { continue };
        let machine = management.berth_machines.get(namespace, reference);
        let (kind, pool) = pool_of(cluster, owner);
        let pool = pools.entry((kind, pool.into())).or_insert_with(|| {
            undeclared.insert((kind, pool));
            PoolSpec {
                surge: (kind == PoolKind::ControlPlane).into(),
                ..PoolSpec::new(kind, pool, Err(missing("BerthMachine", reference)))
            }
        });
        let is_staying = owner.metadata.deletion_timestamp.is_none();
        // A lone Machine, or a control plane of a provider that Berth cannot read, is what its Machines say.
        if undeclared.contains(&(kind, pool.name.as_str())) {
            pool.replicas += u32::from(is_staying);
            pool.future += u32::from(is_staying && machine.is_none() && kind == PoolKind::Machine);
            pool.failure_domain = owner.spec.failure_domain().filter(|_| kind == PoolKind::Machine).map(Into::into);
            if let Some(machine) = &machine {
                pool.template = Ok(machine.spec.clone());
            }
        } else if is_staying && machine.is_some() {
            // The BerthMachines' watch can lag. Until then a Machine must hold its room as a future one.
            pool.future = pool.future.saturating_sub(1);
        }
        let Some(machine) = machine else { continue };
        let member = Member::new(cluster, owner, machine.clone());
        if kind != PoolKind::ControlPlane && !has_sets.contains(pool.name.as_str()) {
            pool.revision = member.revision.clone();
        }
        pool.members.push(member);
    }
    if cluster.provider().zones == DomainChoice::Random {
        pools.values_mut().filter(|pool| pool.kind == PoolKind::ControlPlane).for_each(mark_surplus);
    }
    pools.into_values().collect()
}

/// Such a provider does not say which Machines are outdated, and removes the oldest. Counting that one as outgoing sends
/// the new one to its zone, so that a rollout ends as even as it began.
fn mark_surplus(pool: &mut PoolSpec) {
    let mut staying: Vec<_> = pool.members.iter_mut().filter(|member| member.revision != OUTGOING).collect();
    let surplus = staying.len().saturating_sub(pool.replicas as usize);
    staying.sort_by_key(|member| !member.owner.annotations().contains_key(capi::DELETE_MACHINE));
    for member in staying.into_iter().take(surplus) {
        member.revision = OUTGOING.into();
    }
}
