//! Reconciles a BerthCluster: its links, zones, Service and endpoint.

mod addresses;
mod cloud_provider;
mod connect;
mod endpoint;
mod finalizers;
mod handles;
mod infrastructure;
mod site_records;

pub(crate) use handles::Handles;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use berth_api::{
    BerthCluster, BerthClusterStatus, ConditionType, Finding, Initialization, Reason, SiteName, capi::Cluster, keys,
    names,
};
use berth_fleet::{is_paused, owner_named};
use berth_model::{ObjectKey, key_of, name_of};
use berth_runtime::Failure;
use kube::ResourceExt;

use crate::{
    error::Error,
    guests::Reach,
    report::{Conditions, UNMOVABLE, finalizer_patch, publish, write_status},
    shared::{
        caches::cluster_key,
        links::ClusterLinks,
        secrets::{Reader, Secret},
    },
};

struct Observed {
    berth_cluster: Arc<BerthCluster>,
    /// The Cluster's. The Cluster itself may be gone.
    key: ObjectKey,
    cluster: Option<Arc<Cluster>>,
    in_use: BTreeSet<SiteName>,
    is_paused: bool,
}

pub(crate) async fn reconcile(handles: Arc<Handles>, key: ObjectKey) -> Result<(), Error> {
    let berth_cluster = handles.caches.berth_clusters.by_key(&key).filter(|found| handles.options.selects(&**found));
    let Some((cluster_key, berth_cluster)) = berth_cluster.and_then(|found| Some((cluster_key(&*found)?, found)))
    else {
        connect::close(&handles, &key);
        return Ok(());
    };
    if let Some(rightful) = rival(&handles, &cluster_key, &berth_cluster) {
        connect::close(&handles, &key);
        return refuse(&handles, &cluster_key, &berth_cluster, &rightful).await;
    }
    let cluster = handles.caches.clusters.by_key(&cluster_key);
    let mut in_use =
        berth_cluster.sites_in_use(handles.caches.machines_of(&cluster_key).iter().map(|machine| &**machine));
    in_use.extend(addresses::claims_of(&handles, &cluster_key).iter().map(|claim| SiteName::of(&**claim)));
    let is_paused = is_paused(&*berth_cluster, cluster.as_deref());
    let seen = Observed { berth_cluster, key: cluster_key, cluster, in_use, is_paused };

    let old = seen.berth_cluster.status.clone().unwrap_or_default();
    let mut status = old.clone();
    let mut conditions = Conditions::new(&*seen.berth_cluster, old.conditions.clone());
    match is_paused && seen.berth_cluster.annotations().contains_key(keys::capi::BLOCK_MOVE) {
        true => conditions.set_to(ConditionType::Paused, true, Reason::Paused.because(UNMOVABLE)),
        false => conditions.set_paused(is_paused),
    }
    let outcome = tend(&handles, &seen, &mut status, &mut conditions).await;
    let ready = match &outcome {
        Ok(ready) => ready.clone(),
        Err(error) => (!error.is_conflict()).then(|| error.finding(Reason::ServiceNameTaken)),
    };
    if seen.berth_cluster.manager().is_some() {
        // Its status is another controller's, so only an event can tell.
        if let Some(problem) = ready {
            publish(&handles.server, &*seen.berth_cluster, &problem, true).await;
        }
        return outcome.map(drop);
    }
    if let Some(ready) = ready {
        conditions.set_to(ConditionType::Ready, ready.reason == Reason::Ready, ready);
    }
    status.conditions = conditions.list();
    write_status(&handles.server, &handles.caches.berth_clusters, &seen.berth_cluster, (&old, &status), conditions)
        .await?;
    outcome.map(drop)
}

/// Returns the Ready condition, or `None` to leave it as it is.
async fn tend(
    handles: &Handles,
    seen: &Observed,
    status: &mut BerthClusterStatus,
    conditions: &mut Conditions,
) -> Result<Option<Finding>, Error> {
    let reader = Reader::Cluster(key_of(&*seen.berth_cluster));
    let (links, secrets) = connect::to_sites(handles, &seen.key, &seen.berth_cluster, &seen.in_use).await?;
    // Whatever stops this pass, the next must read again a Secret that still lacks its finalizer.
    let finalizer = names::secret_finalizer(name_of(&*seen.berth_cluster));
    let is_managed = seen.berth_cluster.manager().is_some();
    for secret in secrets.values().filter(|secret| !is_managed && !secret.finalizers().contains(&finalizer)) {
        handles.secrets.forget_one(&key_of(secret), &reader);
    }
    connect::to_guest(handles, &seen.key, &reader).await?;
    if seen.is_paused {
        return Ok(None);
    }
    let (links, stranded) = site_records::keep(handles, &seen.key, &links).await?;
    if is_managed {
        return addresses::release(handles, &seen.key, &links).await.map(|_| stranded);
    }
    // A site that does not answer may still have them.
    if stranded.is_some() || links.records.0.values().all(|record| record.given_up_at.is_none()) {
        conditions.set_or_remove(ConditionType::StrandedVMs, true, stranded);
    }
    match seen.berth_cluster.metadata.deletion_timestamp {
        Some(_) => finalizers::dismantle(handles, &seen.key, &links).await,
        None => provision(handles, seen, (&links, &secrets), status, conditions).await,
    }
}

/// The Cluster's own BerthCluster, if that is another: the one that it names, else the one that has been at work.
fn rival(handles: &Handles, cluster: &ObjectKey, berth_cluster: &BerthCluster) -> Option<String> {
    let named = handles.caches.clusters.by_key(cluster);
    let named = named.and_then(|cluster| cluster.spec.infrastructure_ref.to("BerthCluster").map(String::from));
    let rank = |found: &Arc<BerthCluster>| {
        let is_idle = finalizer_patch(&**found, keys::FINALIZER, true).is_some();
        (owner_named(&**found, "Cluster").is_none(), is_idle, found.creation_timestamp())
    };
    let at_work =
        || handles.caches.berth_clusters_of(cluster).into_iter().min_by_key(rank).map(|found| found.name_any());
    named.or_else(at_work).filter(|rightful| rightful != name_of(berth_cluster))
}

/// The Service and the VMs are the other's, so its deletion takes nothing along.
async fn refuse(
    handles: &Handles,
    cluster: &ObjectKey,
    berth_cluster: &BerthCluster,
    rightful: &str,
) -> Result<(), Error> {
    if berth_cluster.metadata.deletion_timestamp.is_some() {
        return finalizers::release(handles, berth_cluster).await;
    }
    if berth_cluster.manager().is_some() {
        return Ok(());
    }
    let old = berth_cluster.status.clone().unwrap_or_default();
    let mut conditions = Conditions::new(berth_cluster, old.conditions.clone());
    let message = format!("Cluster {cluster} has the BerthCluster {rightful}; delete this one");
    conditions.set(ConditionType::Ready, Some(Reason::DuplicateBerthCluster.because(message)));
    let status = BerthClusterStatus { conditions: conditions.list(), ..old.clone() };
    write_status(&handles.server, &handles.caches.berth_clusters, berth_cluster, (&old, &status), conditions).await
}

/// Returns the Ready condition, or `None` to leave it as it is.
async fn provision(
    handles: &Handles,
    seen: &Observed,
    (links, secrets): (&ClusterLinks, &BTreeMap<SiteName, Secret>),
    status: &mut BerthClusterStatus,
    conditions: &mut Conditions,
) -> Result<Option<Finding>, Error> {
    let Some(cluster) = &seen.cluster else {
        return Ok(Some(Reason::WaitingForCluster.because(format!("Cluster {} does not exist", seen.key))));
    };
    if cluster.status.initialization.control_plane_initialized {
        match handles.guests.reach(&seen.key) {
            Reach::Connecting => {}
            Reach::Watching => conditions.set(ConditionType::GuestReachable, None),
            Reach::Failing(finding) => conditions.set(ConditionType::GuestReachable, Some(finding)),
        }
    }
    let outage = links.outages().into_iter().next();
    infrastructure::check_availability(links, conditions);
    if links.working().next().is_none() {
        return Ok(outage);
    }
    let berth_cluster = finalizers::hold(handles, links, &seen.in_use, secrets).await?;
    let Some(tenant) = handles.caches.tenant(&seen.key, links).filter(|_| !links.is_syncing()) else {
        return Ok(outage);
    };
    status.failure_domains = infrastructure::failure_domains(handles, &tenant, &status.failure_domains);
    infrastructure::check(handles, &tenant, links, conditions);

    addresses::release(handles, &seen.key, links).await?;
    let berth_cluster = finalizers::leave_unused_sites(handles, &seen.key, berth_cluster, links, &seen.in_use).await?;
    let conflict = berth_cluster.service_conflict(cluster);
    if conflict.is_some() && status.initialization.is_none() {
        return Ok(conflict);
    }
    if let Some(unserved) = endpoint::serve(handles, &berth_cluster, cluster, links).await? {
        return Ok(Some(unserved));
    }
    if status.initialization.replace(Initialization { provisioned: Some(true) }).is_none() {
        conditions.announce(
            Reason::Ready.because(format!("provisioned, with {} failure domains", status.failure_domains.len())),
        );
    }
    let held = berth_cluster.held_sites();
    let is_needed = |name: &&SiteName| {
        (seen.in_use.contains(name) || held.contains_key(name)) && !links.records.is_declared_gone(&berth_cluster, name)
    };
    let problem = conflict.or_else(|| links.sites.keys().filter(is_needed).find_map(|name| links.outage(name)));
    Ok(Some(problem.unwrap_or(Reason::Ready.because(""))))
}
