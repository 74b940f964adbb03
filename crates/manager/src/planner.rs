//! Plans all Clusters of one infrastructure cluster, and stores the decisions.
//!
//! There is no ledger beside the objects: a machine's room is held by the decision on its BerthMachine. One run at
//! a time for each site, and caches that show Berth's own writes, make that enough.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use berth_api::{ConditionType, Finding, Reason, VirtualMachineGroup, VirtualMachineGroupStatus, keys};
use berth_backends::cluster::key_of;
use berth_fleet::{ClusterOutcome, Mode, PoolOutcome, SeatState, Tenant, is_paused, owner_named, survey};
use berth_placement::PoolId;
use futures::future::join_all;
use kube::{Resource, ResourceExt};
use serde_json::json;

use crate::{
    context::{Context, LAZY, cluster_key},
    error::Error,
    quiet::Arrivals,
    report::{Conditions, publish, write_status},
};

/// A group's counts change with every machine, so they are written at most this often.
const STATUS_INTERVAL: Duration = Duration::from_secs(2);
/// How long after start-up to wait for other Clusters' links, since their machines may hold room on this site.
const PATIENCE: Duration = Duration::from_secs(15);

/// What the planner remembers of a site. All of it can be lost.
#[derive(Default)]
pub(crate) struct SiteMemory {
    /// Why each BerthMachine, by `namespace/name`, has no place.
    pub verdicts: HashMap<String, Finding>,
    /// Nothing wants room, so other tenants' Pods coming and going need no new plan.
    pub is_sated: bool,
    pub topology_changed: bool,
    incomplete_since: Option<Instant>,
    arrivals: Arrivals,
    status_written: HashMap<String, Instant>,
}

pub(crate) async fn reconcile(context: Arc<Context>, site: String) -> Result<(), Error> {
    let Some(tenants) = tenants(&context, &site) else { return Ok(()) };
    let (management, started) = (context.caches.snapshot(), Instant::now());
    let groups = management.groups.clone();
    let outcome = tokio::task::spawn_blocking(move || survey(&management, &tenants, Mode::Reconcile).clusters).await?;
    let effort = started.elapsed();
    let group_of = |cluster: &ClusterOutcome| groups.by_key(&key_of(&*cluster.tenant.cluster)).cloned();

    let is_recorded = |cluster, pool: &PoolOutcome| {
        group_of(cluster).is_some_and(|group| {
            group.spec.pools.iter().any(|record| (record.kind, &record.name) == (pool.kind, &pool.id.name))
        })
    };
    let all_pools = || outcome.iter().flat_map(|cluster| cluster.pools.iter().map(move |pool| (cluster, pool)));
    let is_untouched = |pool: &PoolOutcome| pool.seats.iter().all(|seat| seat.state == SeatState::Planned);
    let newcomers = all_pools()
        .filter(|(cluster, pool)| is_untouched(pool) && !is_recorded(cluster, pool))
        .map(|(_, pool)| pool.id.clone());
    let held = remember(&context, &site, |memory| {
        memory.is_sated = all_pools().all(|(_, pool)| {
            pool.finding.reason == Reason::Placed && pool.seats.iter().all(|seat| seat.state == SeatState::Running)
        });
        memory.status_written.retain(|group, _| groups.by_key(group).is_some());
        memory.arrivals.hold(newcomers, Instant::now())
    });
    held.values().min().iter().for_each(|wait| context.sites.wake_within(&site, **wait));

    let waiting = all_pools().flat_map(|(_, pool)| pool.waiting.iter().filter(|_| !held.contains_key(&pool.id)));
    tell_machines(
        &context,
        &site,
        waiting.map(|(member, finding)| (key_of(&*member.machine), finding.clone())).collect(),
    );
    let results =
        join_all(outcome.iter().map(|cluster| apply(&context, &site, cluster, group_of(cluster), &held))).await;
    drop((outcome, groups));
    // A fleet that is hard to plan must not take a whole core for it.
    tokio::time::sleep(effort.min(LAZY)).await;
    results.into_iter().collect()
}

fn remember<T>(context: &Context, site: &str, change: impl FnOnce(&mut SiteMemory) -> T) -> T {
    change(context.memory.lock().entry(site.into()).or_default())
}

/// The Clusters to plan, or `None` if it is too early to know them all.
fn tenants(context: &Context, site: &str) -> Option<Vec<Tenant>> {
    let links = context.links.on_site(site);
    if links.is_empty() {
        context.memory.lock().remove(site);
        return None;
    }
    if remember(context, site, |memory| std::mem::take(&mut memory.topology_changed)) {
        for (cluster, link) in &links {
            context.clusters.wake(&link.berth_cluster);
            context.wake_machines_of(cluster);
        }
    }
    let berth_clusters = context.caches.berth_clusters.store();
    let mut others = berth_clusters
        .iter()
        .filter(|found| context.options.selects(&***found))
        .filter_map(|found| cluster_key(&**found));
    let is_incomplete = others.any(|cluster| context.links.get(&cluster).is_none())
        || links.iter().any(|(_, link)| matches!(link.inventory(), Err(None)));
    let must_wait = remember(context, site, |memory| {
        memory.is_sated = false;
        memory.incomplete_since = is_incomplete.then(|| memory.incomplete_since.unwrap_or_else(Instant::now));
        memory.incomplete_since.is_some_and(|since| since.elapsed() < PATIENCE)
    });
    if must_wait {
        context.sites.wake_within(site, LAZY / 10);
        return None;
    }
    let tenant = |(cluster, link): (String, crate::links::Link)| {
        let (cluster, berth_cluster) =
            (context.caches.clusters.get(&cluster)?, berth_clusters.by_key(&link.berth_cluster)?.clone());
        Some(Tenant { cluster, berth_cluster, inventory: link.inventory().ok()?, vm_namespace: link.vm_namespace })
    };
    Some(links.into_iter().filter_map(tenant).collect())
}

fn tell_machines(context: &Context, site: &str, verdicts: HashMap<String, Finding>) {
    let old = remember(context, site, |memory| std::mem::replace(&mut memory.verdicts, verdicts.clone()));
    let changed = verdicts.keys().chain(old.keys()).filter(|machine| verdicts.get(*machine) != old.get(*machine));
    changed.for_each(|machine| context.machines.wake(machine));
}

/// Stores the pools' decisions first, and only then the machines' that follow from them.
async fn apply(
    context: &Context,
    site: &str,
    cluster: &ClusterOutcome,
    group: Option<Arc<VirtualMachineGroup>>,
    held: &BTreeMap<PoolId, Duration>,
) -> Result<(), Error> {
    let owner = &*cluster.tenant.cluster;
    let is_paused = owner.spec.paused || group.as_ref().is_some_and(|group| is_paused(&**group, None));
    let group = match group {
        _ if owner.metadata.deletion_timestamp.is_some() => return Ok(()),
        Some(group) if is_paused => return report(context, site, cluster, &group, None).await,
        None if is_paused => return Ok(()),
        Some(group) => group,
        None => create_group(context, &cluster.tenant).await?,
    };
    let pools = || cluster.pools.iter().filter(|pool| !held.contains_key(&pool.id));
    let group = record(context, &cluster.tenant, group, pools()).await?;

    let decisions =
        pools().flat_map(|pool| &pool.seats).filter(|seat| seat.is_new).filter_map(|seat| seat.machine.as_ref());
    let decisions = decisions.filter(|(member, _)| {
        let machine = &*member.machine;
        context.options.selects(machine)
            && owner_named(machine, "Machine").is_some()
            && !berth_fleet::is_paused(machine, None)
            && !member.is_deleting
    });
    let stored = join_all(decisions.map(async |(member, decision)| {
        context.caches.berth_machines.remember(context.server.update(&*member.machine, decision.patch(&member.machine)).await?);
        tracing::info!(machine = key_of(&*member.machine), zone = decision.zone, host = decision.assignment.host, steering = ?decision.assignment.steering, "decided");
        Ok::<_, Error>(())
    }));
    let stored = stored.await;
    report(context, site, cluster, &group, Some(held)).await?;
    stored.into_iter().collect()
}

async fn create_group(context: &Context, tenant: &Tenant) -> Result<Arc<VirtualMachineGroup>, Error> {
    let mut group = VirtualMachineGroup::new(tenant.name(), Default::default());
    group.metadata.namespace = Some(tenant.namespace().into());
    group.metadata.owner_references = tenant.cluster.controller_owner_ref(&()).map(|owner| vec![owner]);
    group.labels_mut().insert(keys::capi::CLUSTER_NAME.into(), tenant.name().into());
    let filter = tenant.berth_cluster.labels().get_key_value(keys::capi::WATCH_FILTER);
    group.labels_mut().extend(filter.map(|(key, value)| (key.clone(), value.clone())));
    let group: VirtualMachineGroup = context.server.create(&json!(group)).await?;
    context.caches.groups.remember(group.clone());
    Ok(Arc::new(group))
}

async fn record(
    context: &Context,
    tenant: &Tenant,
    group: Arc<VirtualMachineGroup>,
    pools: impl Iterator<Item = &PoolOutcome>,
) -> Result<Arc<VirtualMachineGroup>, Error> {
    let records: Vec<_> = pools.filter_map(|pool| pool.record.clone()).collect();
    // A group that the user wrote, or that was restored, must still go and move with its Cluster.
    let is_owned =
        group.owner_references().iter().any(|owner| Some(&owner.uid) == tenant.cluster.metadata.uid.as_ref());
    if is_owned
        && records.len() == group.spec.pools.len()
        && records.iter().all(|record| group.spec.pools.contains(record))
    {
        return Ok(group);
    }
    let mut patch = json!({"spec": {"pools": records}});
    if !is_owned {
        let others = group.owner_references().iter().filter(|owner| owner.kind != "Cluster").cloned();
        patch["metadata"]["ownerReferences"] =
            json!(others.chain(tenant.cluster.controller_owner_ref(&())).collect::<Vec<_>>());
    }
    let updated = context.server.update(&*group, patch).await?;
    context.caches.groups.remember(updated.clone());
    let was_in = |record: &berth_api::PoolDecision| {
        group.spec.pools.iter().any(|old| (old.kind, &old.name, &old.zone) == (record.kind, &record.name, &record.zone))
    };
    let chosen: Vec<_> = records
        .iter()
        .filter(|record| !was_in(record))
        .filter_map(|record| Some(format!("{} is in {}", record.name, record.zone.as_ref()?)))
        .collect();
    if !chosen.is_empty() {
        publish(context, &updated, &Reason::Placed.because(chosen.join("; ")), false).await;
    }
    Ok(Arc::new(updated))
}

/// `held` is `None` for a paused group, of which only the Paused condition is kept up.
async fn report(
    context: &Context,
    site: &str,
    cluster: &ClusterOutcome,
    group: &VirtualMachineGroup,
    held: Option<&BTreeMap<PoolId, Duration>>,
) -> Result<(), Error> {
    let old = group.status.clone().unwrap_or_default();
    let (mut pools, mut conditions) = (old.pools.clone(), Conditions::new(group, old.conditions.clone()));
    conditions.set_paused(held.is_none());
    if let Some(held) = held {
        if cluster.pools.iter().any(|pool| held.contains_key(&pool.id)) {
            return Ok(());
        }
        pools = cluster.pools.iter().map(PoolOutcome::status).collect();
        match cluster.pools.iter().find(|pool| pool.finding.reason != Reason::Placed) {
            Some(pool) => conditions.set(
                ConditionType::Ready,
                Some(pool.finding.reason.because(format!("pool {}: {}", pool.id.name, pool.finding.message))),
            ),
            None => conditions.set_to(ConditionType::Ready, true, Reason::Placed.because("")),
        }
        conditions.set(ConditionType::Spread, cluster.pools.iter().find_map(|pool| pool.crowding.clone()));
    }
    let new = VirtualMachineGroupStatus { pools, conditions: conditions.list() };
    if new == old {
        return Ok(());
    }
    let wait = remember(context, site, |memory| {
        let wait = memory
            .status_written
            .get(&key_of(group))
            .and_then(|written| STATUS_INTERVAL.checked_sub(written.elapsed()));
        wait.filter(|_| new.conditions == old.conditions)
            .or_else(|| memory.status_written.insert(key_of(group), Instant::now()).and(None))
    });
    match wait {
        Some(wait) => context.sites.wake_within(site, wait),
        None => write_status(context, &context.caches.groups, group, (&old, &new), conditions).await?,
    }
    Ok(())
}
