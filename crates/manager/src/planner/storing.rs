//! Stores what a run has decided for one Cluster. A write that fails holds up only what depends on it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use berth_api::{Finding, PoolDecision, Reason, VirtualMachineGroup};
use berth_fleet::{ClusterOutcome, Policy, PoolOutcome, is_paused};
use berth_model::{ObjectKey, key_of};
use berth_placement::PoolId;
use futures::future::join_all;
use kube::core::ObjectMeta;

use super::{group, handles::Handles, members, orders, templates};
use crate::{error::Error, report::publish, shared::regions::RegionId};

/// Pools that have no decision yet, with how much longer each waits for others to arrive.
pub(super) type Held = BTreeMap<PoolId, Duration>;

/// What became of one Cluster's writes.
#[derive(Default)]
pub(super) struct Stored {
    /// `None` if there is none to report on.
    pub group: Option<Arc<VirtualMachineGroup>>,
    pub is_paused: bool,
    pub errors: Vec<Error>,
    /// By BerthMachine: why its decision is not stored.
    pub unstored: BTreeMap<ObjectKey, Finding>,
}

/// What the objects should say of a failed write, if anything.
pub(super) fn failure(error: &Error) -> Option<Finding> {
    (error.is_lasting() && !error.is_name_taken()).then(|| Reason::RequestFailed.because(error.to_string()))
}

/// Stores the pools' decisions first, and only then the machines' that follow from them. `policy` is published if given.
pub(super) async fn store(
    handles: &Handles,
    region: &RegionId,
    cluster: &ClusterOutcome,
    earlier: Option<Arc<VirtualMachineGroup>>,
    policy: Option<&Policy>,
    held: &Held,
) -> Stored {
    let owner = &*cluster.tenant.cluster;
    if owner.metadata.deletion_timestamp.is_some() {
        return Stored::default();
    }
    let is_paused = owner.spec.paused || earlier.as_ref().is_some_and(|group| is_paused(&**group, None));
    let mut stored = Stored { group: earlier.clone(), is_paused, ..Stored::default() };
    if is_paused {
        return stored;
    }
    let mut pools: Vec<_> = cluster.pools.iter().filter(|pool| !held.contains_key(&pool.id)).collect();
    let old_records = earlier.as_ref().map_or(&[][..], |group| &group.spec.pools);
    if let Err(error) = record(handles, cluster, &pools, policy, &mut stored.group).await {
        // After a conflict, even a record that looks unchanged may be out of date.
        let why = failure(&error);
        let is_unchanged =
            |pool: &PoolOutcome| pool.record.as_ref().is_none_or(|record| is_stored(record, old_records));
        for pool in pools.extract_if(.., |pool| why.is_none() || !is_unchanged(pool)) {
            let machines = pool.places.iter().filter(|place| place.is_new).filter_map(|place| place.machine.as_ref());
            stored.unstored.extend(machines.filter_map(|(member, _)| Some((key_of(&*member.machine), why.clone()?))));
        }
        stored.errors.push(error);
        if why.is_none() {
            return Stored { group: None, ..stored };
        }
    }

    let new_places = pools.iter().flat_map(|pool| &pool.places).filter(|place| place.is_new);
    let decisions: Vec<_> = new_places.filter_map(|place| place.machine.as_ref()).collect();
    let placed = join_all(decisions.iter().map(|(member, decision)| orders::place(handles, member, decision))).await;
    if let Some(group) = &stored.group {
        announce(handles, group, &pools, old_records, placed.iter().any(Result::is_ok)).await;
    }
    for ((member, _), error) in decisions.iter().zip(placed).filter_map(|(one, placed)| Some((one, placed.err()?))) {
        stored.unstored.extend(failure(&error).map(|why| (key_of(&*member.machine), why)));
        stored.errors.push(error);
    }
    stored.errors.extend(members::keep(handles, region, cluster).await.err());
    stored.errors.extend(templates::publish(handles, cluster).await.err());
    stored
}

/// Whether the records have all of this one that a new machine depends on. That a zone is in use only follows from
/// machines that have run there, so it can be written later.
fn is_stored(record: &PoolDecision, records: &[PoolDecision]) -> bool {
    records.iter().any(|old| *old == PoolDecision { is_in_use: old.is_in_use, ..record.clone() })
}

/// The status may have been written since the plan was made. That is no reason for a conflict.
fn with_latest_status(handles: &Handles, planned_from: Arc<VirtualMachineGroup>) -> Arc<VirtualMachineGroup> {
    let latest = handles.caches.groups.by_key(&key_of(&*planned_from));
    let is_same = |latest: &Arc<VirtualMachineGroup>| {
        let resource_version = planned_from.metadata.resource_version.clone();
        latest.spec == planned_from.spec
            && ObjectMeta { resource_version, ..latest.metadata.clone() } == planned_from.metadata
    };
    latest.filter(is_same).unwrap_or(planned_from)
}

/// Leaves the newest version of the group in `latest`, whichever write fails.
async fn record(
    handles: &Handles,
    cluster: &ClusterOutcome,
    pools: &[&PoolOutcome],
    policy: Option<&Policy>,
    latest: &mut Option<Arc<VirtualMachineGroup>>,
) -> Result<(), Error> {
    let published = policy.map(|policy| policy.for_preview_of(&cluster.tenant));
    let group = match latest.clone() {
        Some(group) => with_latest_status(handles, group),
        None => latest.insert(group::create(handles, &cluster.tenant, published.clone().flatten()).await?).clone(),
    };
    let group = latest.insert(group::record(handles, &cluster.tenant, group, pools.iter().copied()).await?).clone();
    if let Some(published) = published {
        *latest = Some(group::publish_policy(handles, group, published).await?);
    }
    Ok(())
}

/// Tells of the pools for which Berth has chosen another zone.
async fn announce(
    handles: &Handles,
    group: &VirtualMachineGroup,
    pools: &[&PoolOutcome],
    old_records: &[PoolDecision],
    has_placed: bool,
) {
    // A refusal that is recorded may not be seen again, so it is told even if every machine's write has conflicted.
    let has_new_refusal = |record: &PoolDecision| {
        let old = old_records.iter().find(|old| (old.kind, &old.name) == (record.kind, &record.name));
        record.refused_zones.iter().any(|zone| old.is_none_or(|old| !old.refused_zones.contains(zone)))
    };
    for (pool, news) in pools.iter().filter_map(|pool| Some((pool, pool.news.as_ref()?))) {
        if has_placed || pool.record.as_ref().is_some_and(has_new_refusal) {
            let message = format!("Berth chooses another zone for pool {}: {}", pool.id.name, news.message);
            publish(&handles.server, group, &news.reason.because(message), true).await;
        }
    }
}
