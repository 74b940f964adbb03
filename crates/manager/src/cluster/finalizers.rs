//! Holds a BerthCluster and each of its kubeconfig Secrets until the last VM behind it is gone, and then cleans up.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use berth_api::{BerthCluster, Finding, Reason, SiteName, keys, names};
use berth_model::{ObjectKey, name_of, namespace_of};
use futures::future::try_join_all;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{endpoint::service_id, handles::Handles};
use crate::{
    error::Error,
    report::{UNMOVABLE, finalizer_patch},
    shared::{
        links::{ClusterLinks, Link, SiteState},
        secrets::Secret,
    },
};

const OUTAGE_RETRY: Duration = Duration::from_secs(15);

/// Makes the BerthCluster and the Secrets of the sites `in_use` outlast the last VM, and makes those travel in a move.
pub(super) async fn hold(
    handles: &Handles,
    links: &ClusterLinks,
    in_use: &BTreeSet<SiteName>,
    secrets: &BTreeMap<SiteName, Secret>,
) -> Result<Arc<BerthCluster>, Error> {
    let berth_cluster = &links.berth_cluster;
    let linked = || in_use.iter().filter_map(|name| Some((name, links.link(name)?)));
    let mut patch = finalizer_patch(&**berth_cluster, keys::FINALIZER, true).unwrap_or_default();
    let mut held_sites = berth_cluster.held_sites();
    for (name, link) in linked() {
        let (key, value) = match berth_cluster.spec.infrastructure_of(name) {
            None if !berth_cluster.annotations().contains_key(keys::capi::BLOCK_MOVE) => {
                (keys::capi::BLOCK_MOVE, UNMOVABLE.into())
            }
            None => continue,
            Some(_) if berth_cluster.recorded_namespace(name).is_some() => continue,
            Some(_) if name.is_default() => (keys::VM_NAMESPACE, link.vm_namespace.as_str().into()),
            Some(_) => {
                held_sites.insert(name.clone(), link.vm_namespace.clone());
                (keys::SITES, stored(&held_sites))
            }
        };
        patch["metadata"]["annotations"][key] = value;
    }
    let held = if patch.is_null() { berth_cluster.clone() } else { handles.update(berth_cluster, patch).await? };
    let by_name: BTreeMap<_, _> =
        linked().filter_map(|(name, _)| secrets.get(name)).map(|secret| (name_of(secret), secret)).collect();
    for secret in by_name.into_values().filter(|secret| secret.metadata.deletion_timestamp.is_none()) {
        if let Some(mut patch) = finalizer_patch(secret, &names::secret_finalizer(name_of(&*held)), true) {
            patch["metadata"]["labels"][keys::capi::MOVE] = "".into();
            handles.server.update(secret, patch).await?;
        }
    }
    Ok(held)
}

/// The annotation that lists them.
fn stored(held_sites: &BTreeMap<SiteName, String>) -> Value {
    (!held_sites.is_empty()).then(|| json!(held_sites).to_string()).into()
}

/// Lets go of a site on which nothing is left, and of its Secret unless another site has that too.
pub(super) async fn leave_site(
    handles: &Handles,
    berth_cluster: &BerthCluster,
    name: &SiteName,
    in_use: &BTreeSet<SiteName>,
) -> Result<Arc<BerthCluster>, Error> {
    let berth_cluster = forget_namespaces(handles, berth_cluster, |site| site == name).await?;
    let mut held_sites = berth_cluster.held_sites();
    held_sites.remove(name);
    let secret = berth_cluster.spec.site_label(name);
    let mut others =
        in_use.iter().chain(held_sites.keys()).filter_map(|other| berth_cluster.spec.infrastructure_of(other));
    if others.all(|other| other.kubeconfig_secret_name != secret) {
        release_secret(handles, &berth_cluster, secret).await?;
    }
    handles.update(&berth_cluster, json!({"metadata": {"annotations": {keys::SITES: stored(&held_sites)}}})).await
}

/// For a site that is being left. Returns whether they are gone.
pub(super) async fn remove_load_balancers(
    handles: &Handles,
    cluster: &ObjectKey,
    links: &ClusterLinks,
    name: &SiteName,
) -> Result<bool, Error> {
    Ok(empty_site(handles, cluster, links, name, Scrap::LoadBalancers).await?.is_none())
}

/// Deletes the Cluster's Services on every site. Returns what that waits for.
pub(super) async fn empty_sites(
    handles: &Handles,
    cluster: &ObjectKey,
    links: &ClusterLinks,
) -> Result<Option<Finding>, Error> {
    let sites = links.sites.keys().map(|name| empty_site(handles, cluster, links, name, Scrap::AllServices));
    Ok(try_join_all(sites).await?.into_iter().flatten().next())
}

/// What is to be deleted on a site.
#[derive(Clone, Copy, PartialEq)]
enum Scrap {
    /// For a site that is being left. The control plane's Service is never on such a site.
    LoadBalancers,
    AllServices,
}

/// Deletes what a Cluster with no VMs has left on a site. Returns what that waits for.
async fn empty_site(
    handles: &Handles,
    cluster: &ObjectKey,
    links: &ClusterLinks,
    name: &SiteName,
    scrap: Scrap,
) -> Result<Option<Finding>, Error> {
    let berth_cluster = &links.berth_cluster;
    let is_external = berth_cluster.spec.infrastructure_of(name).is_some();
    let is_gone = matches!(links.state(name), SiteState::Gone(_));
    if is_gone || (is_external && berth_cluster.recorded_namespace(name).is_none()) {
        return Ok(None);
    }
    let outage = links.outage(name);
    let Some(link) = links.verified(name) else {
        let label = berth_cluster.spec.site_label(name);
        return Ok(outage.or(Some(Reason::Deleting.because(format!("waiting for site {label} to answer")))));
    };
    // It is tried even so, since a site that only lacks the backend's kinds must hold up no deletion.
    match remove_services(handles, cluster, berth_cluster, link, scrap).await {
        Err(_) if outage.is_some() => {
            handles.queues.berth_clusters.wake_within(&link.berth_cluster, OUTAGE_RETRY);
            Ok(outage)
        }
        removed => removed,
    }
}

async fn remove_services(
    handles: &Handles,
    cluster: &ObjectKey,
    berth_cluster: &BerthCluster,
    link: &Link,
    scrap: Scrap,
) -> Result<Option<Finding>, Error> {
    let id = service_id(cluster, berth_cluster, link);
    if handles.links.namesake(cluster, link).is_none() {
        link.backend.remove_load_balancers(&id, &cluster.name).await?;
    }
    if scrap == Scrap::LoadBalancers || link.backend.unexpose(&id).await? {
        return Ok(None);
    }
    Ok(Some(Reason::Deleting.because(format!("waiting for Service {}/{} to go", id.namespace, id.name))))
}

/// Records that nothing is left on some sites, so that a crash after the release of their Secrets strands nothing.
async fn forget_namespaces(
    handles: &Handles,
    berth_cluster: &BerthCluster,
    is_empty: impl Fn(&SiteName) -> bool,
) -> Result<Arc<BerthCluster>, Error> {
    let mut held_sites = berth_cluster.held_sites();
    held_sites.iter_mut().filter(|(name, _)| is_empty(name)).for_each(|(_, namespace)| namespace.clear());
    let mut annotations = json!({keys::SITES: stored(&held_sites)});
    if is_empty(&SiteName::default()) {
        annotations[keys::VM_NAMESPACE] = Value::Null;
    }
    handles.update(berth_cluster, json!({"metadata": {"annotations": annotations}})).await
}

async fn release_secret(handles: &Handles, berth_cluster: &BerthCluster, name: &str) -> Result<(), Error> {
    if let Some(secret) = handles.server.get::<Secret>(namespace_of(berth_cluster), name).await?
        && let Some(patch) = finalizer_patch(&secret, &names::secret_finalizer(name_of(berth_cluster)), false)
    {
        handles.server.update(&secret, patch).await?;
    }
    Ok(())
}

/// Lets go of the kubeconfig Secrets, and then of the BerthCluster.
pub(super) async fn release(handles: &Handles, berth_cluster: &BerthCluster) -> Result<(), Error> {
    if finalizer_patch(berth_cluster, keys::FINALIZER, false).is_none() {
        return Ok(());
    }
    let sites: Vec<_> = berth_cluster.held_sites().into_keys().chain([SiteName::default()]).collect();
    let external = sites.iter().filter_map(|name| berth_cluster.spec.infrastructure_of(name));
    let secrets: BTreeSet<_> = external.map(|external| &external.kubeconfig_secret_name).collect();
    let emptied = match secrets.is_empty() {
        true => Arc::new(berth_cluster.clone()),
        false => forget_namespaces(handles, berth_cluster, |_| true).await?,
    };
    for secret in secrets {
        release_secret(handles, &emptied, secret).await?;
    }
    let release = finalizer_patch(&*emptied, keys::FINALIZER, false).unwrap_or_default();
    handles.server.update(&*emptied, release).await?;
    Ok(())
}
