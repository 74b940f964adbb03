//! Reconciles a BerthCluster: its links, zones, Service and endpoint.

mod addresses;
mod cloud_provider;
mod connect;
mod decide;
mod endpoint;
mod finalizers;
mod handles;
mod infrastructure;
mod site_records;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use berth_api::{
    BerthCluster, BerthClusterStatus, ConditionType, Finding, Initialization, Reason, SiteName, capi::Cluster, keys,
    names,
};
use berth_fleet::is_paused;
use berth_model::{ObjectKey, key_of, name_of};
use berth_runtime::Failure;
use decide::{Observed, SiteSight, Step, Steps, decide};
pub(crate) use handles::Handles;
use kube::ResourceExt;

use crate::{
    error::Error,
    guests::Reach,
    report::{Conditions, UNMOVABLE, publish, write_status},
    shared::{
        caches::cluster_key,
        links::{ClusterLinks, Link},
        secrets::{Reader, Secret},
    },
};

/// What the steps act through.
struct Reached {
    links: Arc<ClusterLinks>,
    in_use: BTreeSet<SiteName>,
    /// The kubeconfig Secrets that had to be read.
    secrets: BTreeMap<SiteName, Secret>,
}

/// The status that is being brought up to date.
struct Report {
    status: BerthClusterStatus,
    conditions: Conditions,
}

pub(crate) async fn reconcile(handles: Arc<Handles>, key: ObjectKey) -> Result<(), Error> {
    let berth_cluster = handles.caches.berth_clusters.by_key(&key).filter(|found| handles.options.selects(&**found));
    let Some((cluster_key, berth_cluster)) = berth_cluster.and_then(|found| Some((cluster_key(&*found)?, found)))
    else {
        connect::close(&handles, &key);
        return Ok(());
    };
    let cluster = handles.caches.clusters.by_key(&cluster_key);
    let rightful = decide::rightful(cluster.as_deref(), &handles.caches.berth_clusters_of(&cluster_key));
    if let Some(rightful) = rightful.filter(|rightful| *rightful != key.name) {
        connect::close(&handles, &key);
        return refuse(&handles, &cluster_key, &berth_cluster, &rightful).await;
    }
    let is_paused = is_paused(&*berth_cluster, cluster.as_deref());
    let old = berth_cluster.status.clone().unwrap_or_default();
    let mut report =
        Report { status: old.clone(), conditions: Conditions::new(&*berth_cluster, old.conditions.clone()) };
    match is_paused && berth_cluster.annotations().contains_key(keys::capi::BLOCK_MOVE) {
        true => report.conditions.set_to(ConditionType::Paused, true, Reason::Paused.because(UNMOVABLE)),
        false => report.conditions.set_paused(is_paused),
    }
    let pass = async {
        // A paused Cluster's machines still hold room, so its sites are watched.
        let mut reached = reach(&handles, &cluster_key, &berth_cluster).await?;
        if is_paused {
            return Ok(None);
        }
        let stranded;
        (reached.links, stranded) = site_records::keep(&handles, &cluster_key, &reached.links).await?;
        let seen = observe(&handles, &cluster_key, cluster, &reached).await?;
        describe_reach(&handles, &seen, &reached.links, stranded.clone(), &mut report.conditions);
        let ready = apply(&handles, decide(&seen), &cluster_key, &reached, &mut report).await?;
        Ok(if berth_cluster.manager().is_some() { stranded } else { ready })
    };
    let outcome: Result<_, Error> = pass.await;
    let ready = match &outcome {
        Ok(ready) => ready.clone(),
        Err(error) => (!error.is_conflict()).then(|| error.finding(Reason::ServiceNameTaken)),
    };
    if berth_cluster.manager().is_some() {
        // Its status is another controller's, so only an event can tell.
        if let Some(problem) = ready {
            publish(&handles.server, &*berth_cluster, &problem, true).await;
        }
        return outcome.map(drop);
    }
    let Report { mut status, mut conditions } = report;
    if let Some(ready) = ready {
        conditions.set_to(ConditionType::Ready, ready.reason == Reason::Ready, ready);
    }
    status.conditions = conditions.list();
    write_status(&handles.server, &handles.caches.berth_clusters, &berth_cluster, (&old, &status), conditions).await?;
    outcome.map(drop)
}

/// Connects to the Cluster's sites and to its own API.
async fn reach(handles: &Handles, cluster: &ObjectKey, berth_cluster: &Arc<BerthCluster>) -> Result<Reached, Error> {
    let mut in_use = berth_cluster.sites_in_use(handles.caches.machines_of(cluster).iter().map(|machine| &**machine));
    in_use.extend(addresses::claims_of(handles, cluster).iter().map(|claim| SiteName::of(&**claim)));
    let reader = Reader::Cluster(key_of(&**berth_cluster));
    let (links, secrets) = connect::to_sites(handles, cluster, berth_cluster, &in_use).await?;
    // Whatever stops this pass, the next must read again a Secret that still lacks its finalizer.
    let finalizer = names::secret_finalizer(name_of(&**berth_cluster));
    let is_managed = berth_cluster.manager().is_some();
    for secret in secrets.values().filter(|secret| !is_managed && !secret.finalizers().contains(&finalizer)) {
        handles.secrets.expire(&key_of(secret), &reader);
    }
    connect::to_guest(handles, cluster, &reader).await?;
    Ok(Reached { links, in_use, secrets })
}

async fn observe(
    handles: &Handles,
    key: &ObjectKey,
    cluster: Option<Arc<Cluster>>,
    Reached { links, in_use, .. }: &Reached,
) -> Result<Observed, Error> {
    let berth_cluster = links.berth_cluster.clone();
    let is_alias =
        |link: &Link| in_use.iter().filter_map(|other| links.link(other)).any(|other| other.is_same_place(link));
    let sight = |name: &SiteName| SiteSight {
        is_in_use: in_use.contains(name),
        is_linked: links.link(name).is_some(),
        is_alias: links.verified(name).is_some_and(is_alias),
        is_declared_gone: links.records.is_declared_gone(&berth_cluster, name),
        outage: links.outage(name),
    };
    let machines = handles.caches.machines_of(key);
    let held =
        machines.iter().find(|machine| machine.finalizers().iter().any(|finalizer| finalizer == keys::FINALIZER));
    Ok(Observed {
        key: key.clone(),
        sites: links.sites.keys().map(|name| (name.clone(), sight(name))).collect(),
        is_readable: !links.is_syncing() && !links.answering().is_empty(),
        held_machine: held.map(|machine| machine.name_any()),
        is_still_capks: endpoint::is_still_capks(handles, &berth_cluster).await?,
        berth_cluster,
        cluster,
    })
}

/// Sets the conditions that tell which servers answer.
fn describe_reach(
    handles: &Handles,
    seen: &Observed,
    links: &ClusterLinks,
    stranded: Option<Finding>,
    conditions: &mut Conditions,
) {
    // A site that does not answer may still have them.
    if stranded.is_some() || links.records.0.values().all(|record| record.given_up_at.is_none()) {
        conditions.set_or_remove(ConditionType::StrandedVMs, true, stranded);
    }
    let Some(cluster) = seen.cluster.as_ref().filter(|_| seen.berth_cluster.metadata.deletion_timestamp.is_none())
    else {
        return;
    };
    if cluster.status.initialization.control_plane_initialized {
        match handles.guests.reach(&seen.key) {
            Reach::Connecting => {}
            Reach::Watching => conditions.set(ConditionType::GuestReachable, None),
            Reach::Failing(finding) => conditions.set(ConditionType::GuestReachable, Some(finding)),
        }
    }
    infrastructure::check_availability(links, conditions);
}

/// Returns the Ready condition, or `None` to leave it as it is.
async fn apply(
    handles: &Handles,
    Steps { steps, mut ready }: Steps,
    cluster: &ObjectKey,
    Reached { links, in_use, secrets }: &Reached,
    Report { status, conditions }: &mut Report,
) -> Result<Option<Finding>, Error> {
    let mut berth_cluster = links.berth_cluster.clone();
    for step in steps {
        let mut wait = None;
        match step {
            Step::Hold => berth_cluster = finalizers::hold(handles, links, in_use, secrets).await?,
            Step::Describe => {
                // A site that has just stopped answering wakes the BerthCluster again.
                let Some(tenant) = handles.caches.tenant(cluster, links) else { return Ok(None) };
                status.failure_domains = infrastructure::failure_domains(handles, &tenant, &status.failure_domains);
                infrastructure::check(handles, &tenant, links, conditions);
            }
            Step::ReleaseAddresses => _ = addresses::release(handles, cluster, links).await?,
            Step::AwaitAddresses => wait = addresses::release(handles, cluster, links).await?,
            Step::LeaveSite { name, is_alias } => {
                if is_alias || finalizers::remove_load_balancers(handles, cluster, links, &name).await? {
                    berth_cluster = finalizers::leave_site(handles, &berth_cluster, &name, in_use).await?;
                } else if !links.records.is_declared_gone(&berth_cluster, &name) {
                    ready = ready
                        .map(|ready| links.outage(&name).filter(|_| ready.reason == Reason::Ready).unwrap_or(ready));
                }
            }
            Step::Serve(owner) => wait = endpoint::serve(handles, &berth_cluster, &owner, links).await?,
            Step::MarkProvisioned => {
                if status.initialization.replace(Initialization { provisioned: Some(true) }).is_none() {
                    let message = format!("provisioned, with {} failure domains", status.failure_domains.len());
                    conditions.announce(Reason::Ready.because(message));
                }
            }
            Step::RemoveCloudProvider => cloud_provider::remove(&handles.server, cluster).await?,
            Step::EmptySites => wait = finalizers::empty_sites(handles, cluster, links).await?,
            Step::Release => finalizers::release(handles, &berth_cluster).await?,
        }
        if wait.is_some() {
            return Ok(wait);
        }
    }
    Ok(ready)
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
