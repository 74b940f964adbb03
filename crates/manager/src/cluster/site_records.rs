//! Keeps the records of a Cluster's external sites, gives up those that are gone, and halts what they bring back.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use berth_api::{Contact, Finding, Reason, SiteName, SiteRecords, keys, records};
use berth_backends::Stranding;
use berth_model::{ObjectKey, key_of};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::{connect, endpoint::service_id, handles::Handles};
use crate::{
    error::Error,
    report::publish,
    shared::links::{ClusterLinks, Link, SiteState},
};

/// How long a site has to show that it answers, and how soon it is asked again.
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

/// Looks at each external site, and stores what that changes. Returns the links as they then are, and the report of any
/// stranded VMs.
pub(super) async fn keep(
    handles: &Handles,
    cluster: &ObjectKey,
    old: &ClusterLinks,
) -> Result<(Arc<ClusterLinks>, Option<Finding>), Error> {
    let berth_cluster = &*old.berth_cluster;
    let patience = handles.options.dead_host_timeout;
    let mut links = ClusterLinks { records: SiteRecords::default(), gone: [].into(), ..old.clone() };
    links.silent_since.retain(|name, _| old.sites.contains_key(name));
    let mut stranded = None;
    for name in old.sites.keys().filter(|name| berth_cluster.spec.infrastructure_of(name).is_some()) {
        let is_listed = berth_cluster.lists_as_gone(name);
        let contact = contact(handles, &mut links.silent_since, old, name).await;
        let mut record = old.records.get(name).after(is_listed, &contact);
        if record.is_gone(is_listed, &contact, patience) {
            links.gone.insert(name.clone());
            if !old.gone.contains(name) {
                record.given_up_at = Some(Timestamp::now().as_second());
            }
        }
        match (&contact, record.given_up_at, old.verified(name)) {
            (Contact::SilentFor(silence), ..) if is_listed && *silence < patience => {
                handles.queues.berth_clusters.wake_within(&key_of(berth_cluster), patience - *silence);
            }
            (Contact::Answers(_), Some(given_up_at), Some(link)) => {
                let report = halt_stranded(handles, cluster, old, (name, link), given_up_at).await?;
                // The VM of a machine that is being deleted may yet turn out to be stranded.
                let machines = handles.caches.machines_of(cluster);
                let is_settled = machines.iter().all(|machine| machine.metadata.deletion_timestamp.is_none());
                record.given_up_at = record.given_up_at.filter(|_| report.is_some() || !is_settled);
                stranded = stranded.or(report);
            }
            _ => {}
        }
        if record != Default::default() {
            links.records.0.insert(name.clone(), record);
        }
    }
    if !store(handles, cluster, &mut links, &old.records).await? {
        // Nothing is given up until that is on record.
        links = ClusterLinks { silent_since: links.silent_since, ..old.clone() };
    }
    Ok((connect::share(handles, cluster, links), stranded))
}

async fn contact(
    handles: &Handles,
    silent_since: &mut BTreeMap<SiteName, Instant>,
    links: &ClusterLinks,
    name: &SiteName,
) -> Contact {
    let link = links.link(name);
    let is_up = links.state(name).up().is_some();
    let is_changed = links.outage(name).is_some_and(|outage| outage.reason == Reason::SiteChanged);
    // A watch takes most of a minute to notice a cut, and five to notice a right that has been granted.
    let would_lapse = is_up && links.records.is_declared_gone(&links.berth_cluster, name);
    let is_unidentified = (is_up || is_changed) && link.and_then(Link::identity).is_none();
    if let Some(identity) = link.and_then(|link| link.backend.identity()).filter(|_| would_lapse || is_unidentified) {
        let has_answered = matches!(tokio::time::timeout(PROBE_TIMEOUT, identity.refresh()).await, Ok(Ok(())));
        if is_up && !has_answered {
            handles.queues.berth_clusters.wake_within(&key_of(&*links.berth_cluster), PROBE_TIMEOUT);
            return Contact::Unknown;
        }
    }
    match links.state(name) {
        SiteState::Syncing => Contact::Unknown,
        SiteState::Down(_) | SiteState::Gone(_) => {
            Contact::SilentFor(silent_since.entry(name.clone()).or_insert_with(Instant::now).elapsed())
        }
        SiteState::Up(_) => {
            silent_since.remove(name);
            Contact::Answers(link.and_then(Link::identity))
        }
    }
}

async fn halt_stranded(
    handles: &Handles,
    cluster: &ObjectKey,
    links: &ClusterLinks,
    (name, link): (&SiteName, &Link),
    given_up_at: i64,
) -> Result<Option<Finding>, Error> {
    let caches = &handles.caches;
    let has_machine =
        |key: &ObjectKey| caches.berth_machines.by_key(key).is_some() || caches.machines.by_key(key).is_some();
    let id = service_id(cluster, &links.berth_cluster, link);
    let halted = link.backend.halt_stranded(&id, &Stranding { given_up_at, has_machine: &has_machine }).await?;
    Ok((!halted.is_empty()).then(|| {
        Reason::ReplacedVMsHalted.because(format!(
            "site {} has returned with VMs whose machines were replaced. Berth has halted them and kept their disks; save \
             what you need, and delete them from namespace {}: {}",
            links.berth_cluster.spec.site_label(name),
            link.vm_namespace,
            halted.join(", ")
        ))
    }))
}

/// Writes the records if they have changed, and drops what cannot be read. Returns false if there is nowhere to write yet.
async fn store(
    handles: &Handles,
    cluster: &ObjectKey,
    links: &mut ClusterLinks,
    old: &SiteRecords,
) -> Result<bool, Error> {
    let berth_cluster = links.berth_cluster.clone();
    let group = handles.caches.groups.by_key(cluster);
    let is_managed = berth_cluster.manager().is_some();
    let mut unreadable = Vec::from_iter(SiteRecords::of(&berth_cluster, group.as_deref()).err());
    let mut annotations = Value::Null;
    if links.records != *old || !unreadable.is_empty() {
        annotations[keys::SITE_RECORDS] = json!(links.records).to_string().into();
    }
    if !is_managed && let Err(finding) = records::read::<BTreeMap<SiteName, String>>(&*berth_cluster, keys::SITES) {
        annotations[keys::SITES] = Value::Null;
        unreadable.push(finding);
    }
    if annotations.is_null() {
        return Ok(true);
    }
    let patch = json!({"metadata": {"annotations": annotations}});
    match group {
        _ if !is_managed => links.berth_cluster = handles.update(&berth_cluster, patch).await?,
        Some(group) => handles.caches.groups.remember(handles.server.update(&*group, patch).await?),
        None => return Ok(false),
    }
    for finding in &unreadable {
        publish(&handles.server, &*berth_cluster, finding, true).await;
    }
    Ok(true)
}
