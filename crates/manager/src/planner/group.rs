//! Keeps a Cluster's VirtualMachineGroup: its records and its status.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use berth_api::{
    ConditionType, Finding, PoolDecision, PoolStatus, Reason, Record, VirtualMachineGroup, VirtualMachineGroupStatus,
    keys,
};
use berth_fleet::{ClusterOutcome, Health, PoolOutcome, PublishedPolicy, Tenant};
use berth_model::{Scope, key_of};
use berth_placement::PoolId;
use kube::{Resource, ResourceExt};
use serde_json::json;

use super::handles::Handles;
use crate::{
    error::Error,
    report::{Conditions, UNMOVABLE, publish, write_status},
    shared::regions::RegionId,
};

/// A group's counts change with every machine, so they are written at most this often.
const STATUS_INTERVAL: Duration = Duration::from_secs(2);
/// Its pools' capacity changes with every other Cluster's machines too.
const CAPACITY_INTERVAL: Duration = Duration::from_secs(10);

/// What a group's status is made from.
#[derive(Clone, Copy)]
pub(super) struct Report<'a> {
    pub cluster: &'a ClusterOutcome,
    pub health: &'a Health,
    pub capacity: &'a BTreeMap<PoolId, u32>,
    /// A write that this run could not make for the Cluster.
    pub failure: Option<&'a Finding>,
}

pub(super) async fn create(
    handles: &Handles,
    tenant: &Tenant,
    policy: Option<PublishedPolicy>,
) -> Result<Arc<VirtualMachineGroup>, Error> {
    let mut group = VirtualMachineGroup::new(tenant.name(), Default::default());
    group.metadata.namespace = Some(tenant.namespace().into());
    group.metadata.owner_references = tenant.cluster.controller_owner_ref(&()).map(|owner| vec![owner]);
    group.labels_mut().insert(keys::capi::CLUSTER_NAME.into(), tenant.name().into());
    let filter = tenant.berth_cluster.labels().get_key_value(keys::capi::WATCH_FILTER);
    group.labels_mut().extend(filter.map(|(key, value)| (key.clone(), value.clone())));
    group.annotations_mut().extend(policy.map(|policy| (PublishedPolicy::KEY.into(), json!(policy).to_string())));
    let group: VirtualMachineGroup = handles.server.create(&json!(group)).await?;
    handles.caches.groups.remember(group.clone());
    Ok(Arc::new(group))
}

/// Tells previews what the manager's flags and memory add to this Cluster's plan.
pub(super) async fn publish_policy(
    handles: &Handles,
    group: Arc<VirtualMachineGroup>,
    policy: Option<PublishedPolicy>,
) -> Result<Arc<VirtualMachineGroup>, Error> {
    if PublishedPolicy::of(&*group) == policy && PublishedPolicy::fault(&*group).is_none() {
        return Ok(group);
    }
    let updated = handles.server.update(&*group, PublishedPolicy::patch(policy.as_ref())).await?;
    handles.caches.groups.remember(updated.clone());
    Ok(Arc::new(updated))
}

pub(super) async fn record(
    handles: &Handles,
    tenant: &Tenant,
    group: Arc<VirtualMachineGroup>,
    pools: impl Iterator<Item = &PoolOutcome>,
) -> Result<Arc<VirtualMachineGroup>, Error> {
    let mut records: Vec<_> = pools.filter_map(|pool| pool.record.clone()).collect();
    // These are for pools that are still CAPK's.
    if tenant.berth_cluster.annotations().contains_key(keys::ADOPTING) {
        let is_renewed = |old: &PoolDecision| records.iter().any(|new| (new.kind, &new.name) == (old.kind, &old.name));
        let awaiting: Vec<_> = group.spec.pools.iter().filter(|old| !is_renewed(old)).cloned().collect();
        records.extend(awaiting);
    }
    // A group that the user wrote, or that was restored, must still go and move with its Cluster.
    let is_owned =
        group.owner_references().iter().any(|owner| Some(&owner.uid) == tenant.cluster.metadata.uid.as_ref());
    // Berth writes nothing to a BerthCluster that someone else manages, so its group must hold a move back.
    let is_managed = tenant.berth_cluster.manager().is_some();
    let lacks_block = is_managed
        && tenant.sites().iter().any(|site| tenant.berth_cluster.spec.infrastructure_of(&site.name).is_none())
        && !group.annotations().contains_key(keys::capi::BLOCK_MOVE);
    if is_owned
        && !lacks_block
        && records.len() == group.spec.pools.len()
        && records.iter().all(|record| group.spec.pools.contains(record))
    {
        return Ok(group);
    }
    // For a moment after a CRD changes, an open watch still prunes by the old schema. So the cache may lack fields of
    // a later release, even at the current version.
    let stored: Vec<VirtualMachineGroup> =
        handles.server.list(&Scope::named(tenant.namespace(), tenant.name())).await?;
    stored.iter().for_each(|stored| keep_unknown_fields(&stored.spec.pools, &mut records));
    let mut patch = json!({"spec": {"pools": records}});
    if !is_owned {
        let others = group.owner_references().iter().filter(|owner| owner.kind != "Cluster").cloned();
        patch["metadata"]["ownerReferences"] =
            json!(others.chain(tenant.cluster.controller_owner_ref(&())).collect::<Vec<_>>());
    }
    if lacks_block {
        patch["metadata"]["annotations"][keys::capi::BLOCK_MOVE] = UNMOVABLE.into();
    }
    let updated = handles.server.update(&*group, patch).await?;
    handles.caches.groups.remember(updated.clone());
    let was_in = |record: &PoolDecision| {
        group.spec.pools.iter().any(|old| (old.kind, &old.name, &old.zone) == (record.kind, &record.name, &record.zone))
    };
    let chosen: Vec<_> = records
        .iter()
        .filter(|record| !was_in(record))
        .filter_map(|record| Some(format!("{} is in {}", record.name, record.zone.as_ref()?)))
        .collect();
    if !chosen.is_empty() {
        publish(&handles.server, &updated, &Reason::Placed.because(chosen.join("; ")), false).await;
    }
    Ok(Arc::new(updated))
}

fn keep_unknown_fields(stored: &[PoolDecision], records: &mut [PoolDecision]) {
    for old in stored.iter().filter(|old| !old.unknown.is_empty()) {
        let same_pool = records.iter_mut().filter(|record| (record.kind, &record.name) == (old.kind, &old.name));
        same_pool.for_each(|record| record.unknown = old.unknown.clone());
    }
}

/// `seen` is `None` for a paused group, of which only the Paused condition is kept up.
pub(super) async fn report(
    handles: &Handles,
    region: &RegionId,
    group: &VirtualMachineGroup,
    seen: Option<Report<'_>>,
) -> Result<(), Error> {
    let old = group.status.clone().unwrap_or_default();
    let mut pools = old.pools.clone();
    let mut conditions = Conditions::new(group, old.conditions.clone());
    conditions.set_paused(seen.is_none());
    if let Some(Report { cluster, health, capacity, failure }) = seen {
        pools = cluster.pools.iter().map(|pool| pool.status(capacity.get(&pool.id).copied())).collect();
        describe(cluster, health, failure, &mut conditions);
        zone_changes(&old.pools, &pools).for_each(|change| conditions.announce(change));
    }
    let new = VirtualMachineGroupStatus { pools, conditions: conditions.list() };
    if new == old {
        return Ok(());
    }
    let own_counts = |status: &VirtualMachineGroupStatus| -> Vec<_> {
        status.pools.iter().map(|pool| PoolStatus { more: None, ..pool.clone() }).collect()
    };
    let interval = if own_counts(&new) == own_counts(&old) { CAPACITY_INTERVAL } else { STATUS_INTERVAL };
    let written = handles.regions.remember(region, |memory| memory.status_written.get(&key_of(group)).copied());
    match written.and_then(|written| interval.checked_sub(written.elapsed())) {
        Some(wait) if new.conditions == old.conditions => handles.queues.replan_region(region, wait),
        _ => {
            handles.regions.remember(region, |memory| memory.status_written.insert(key_of(group), Instant::now()));
            write_status(&handles.server, &handles.caches.groups, group, (&old, &new), conditions).await?;
        }
    }
    Ok(())
}

/// Read off the status, so that a change which the user makes in the record is told too.
fn zone_changes(old: &[PoolStatus], new: &[PoolStatus]) -> impl Iterator<Item = Finding> {
    let zones: BTreeMap<_, _> =
        old.iter().filter_map(|pool| Some(((pool.kind, &pool.name), pool.zone.as_ref()?))).collect();
    new.iter().filter_map(move |pool| {
        let from = *zones.get(&(pool.kind, &pool.name))?;
        let to = pool.zone.as_ref()?;
        let message = || format!("the new machines of pool {} go to zone {to}, no longer to {from}", pool.name);
        (from != to).then(|| Reason::ZoneChanged.because(message()))
    })
}

/// What the group says of its pools is no longer kept up.
pub(super) async fn report_outage(handles: &Handles, group: &VirtualMachineGroup, why: Finding) -> Result<(), Error> {
    let old = group.status.clone().unwrap_or_default();
    let mut conditions = Conditions::new(group, old.conditions.clone());
    conditions.set(ConditionType::Ready, Some(why));
    let new = VirtualMachineGroupStatus { conditions: conditions.list(), ..old.clone() };
    write_status(&handles.server, &handles.caches.groups, group, (&old, &new), conditions).await
}

fn describe(cluster: &ClusterOutcome, health: &Health, failure: Option<&Finding>, conditions: &mut Conditions) {
    let ailing =
        cluster.pools.iter().map(|pool| (pool, pool.health())).find(|(_, health)| health.reason != Reason::Placed);
    let ailing =
        ailing.map(|(pool, health)| health.reason.because(format!("pool {}: {}", pool.id.name, health.message)));
    let ailing = failure.cloned().or(ailing).or_else(|| cluster.tenant.awaited_manager());
    conditions.set_to(ConditionType::Ready, ailing.is_none(), ailing.unwrap_or(Reason::Placed.because("")));
    conditions.set(ConditionType::Spread, cluster.pools.iter().find_map(|pool| pool.crowding.clone()));
    match cluster.evacuation() {
        Some(evacuation) => conditions.set_to(ConditionType::Evacuating, true, evacuation),
        None => conditions.remove(ConditionType::Evacuating),
    }
    let rollout = health.rollout.clone().unwrap_or(Reason::Ready.because(""));
    conditions.set_to(ConditionType::RolloutPossible, rollout.reason != Reason::RolloutBlocked, rollout);
    for (kind, exposure, applies) in [
        (ConditionType::SurvivesHostLoss, &health.host_loss, true),
        (ConditionType::SurvivesZoneLoss, &health.zone_loss, true),
        (ConditionType::SurvivesSiteLoss, &health.site_loss, health.has_sites),
    ] {
        match health.has_control_plane && applies {
            true => conditions.set(kind, exposure.clone()),
            false => conditions.remove(kind),
        }
    }
}
