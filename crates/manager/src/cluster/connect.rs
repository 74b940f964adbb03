//! Opens and closes a Cluster's connections: to its sites, and to its own API.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use berth_api::{BerthCluster, Finding, Reason, SiteName, SiteRecords, names};
use berth_backends::{Backend, Extent, SiteCaches};
use berth_model::{ObjectKey, key_of, namespace_of};
use berth_runtime::{Server, Tenancy, server_identity};

use super::handles::Handles;
use crate::{
    error::Error,
    guests::Guest,
    shared::{
        links::{ClusterLinks, Credentials, Link},
        queues::{LAZY, URGENT},
        regions::SiteAddress,
        secrets::{Reader, Secret},
    },
};

/// Makes or refreshes a Cluster's links to the sites `in_use`, to those that it has yet to leave, and to those that it has
/// given up and still looks for. Also returns the kubeconfig Secrets that had to be read.
pub(super) async fn to_sites(
    handles: &Handles,
    cluster: &ObjectKey,
    berth_cluster: &Arc<BerthCluster>,
    in_use: &BTreeSet<SiteName>,
) -> Result<(Arc<ClusterLinks>, BTreeMap<SiteName, Secret>), Error> {
    let key = key_of(&**berth_cluster);
    let reader = Reader::Cluster(key.clone());
    let known = handles.links.held_by(cluster, &key);
    // What was last read still holds while the stored records cannot be.
    let records = SiteRecords::of(berth_cluster, handles.caches.groups.by_key(cluster).as_deref());
    let records = records.unwrap_or_else(|_| known.as_ref().map(|known| known.records.clone()).unwrap_or_default());
    let secret_of = |name: &SiteName| {
        Some(ObjectKey::new(&key.namespace, &berth_cluster.spec.infrastructure_of(name)?.kubeconfig_secret_name))
    };
    // Settled before any is read, since two sites can have one Secret.
    let still_good = |name: SiteName| {
        let is_unchanged = secret_of(&name).is_none_or(|secret| handles.secrets.is_unchanged(&secret, &reader));
        let link = known.as_ref().and_then(|known| known.sites.get(&name)).filter(|_| is_unchanged).cloned();
        (name, link)
    };
    let names =
        in_use.iter().cloned().chain(berth_cluster.held_sites().into_keys()).chain(records.awaited(berth_cluster));
    let wanted: BTreeMap<_, _> = names.map(still_good).collect();

    let mut sites = BTreeMap::new();
    let mut secrets = BTreeMap::new();
    for (name, link) in wanted {
        let link = match (link, secret_of(&name)) {
            (Some(link), _) => link,
            (None, None) => local_link(handles, berth_cluster),
            (None, Some(secret_key)) => {
                let secret = handles.secrets.read(&secret_key, &reader).await?;
                let link = external_link(handles, berth_cluster, &name, &secret_key, secret.as_ref()).await;
                secrets.extend(secret.map(|secret| (name.clone(), secret)));
                link
            }
        };
        sites.insert(name, link);
    }
    let silent_since = known.as_ref().map(|known| known.silent_since.clone()).unwrap_or_default();
    let mut gone = known.map(|known| known.gone.clone()).unwrap_or_default();
    gone.retain(|name| records.is_declared_gone(berth_cluster, name));
    let links = ClusterLinks { berth_cluster: berth_cluster.clone(), sites, records, silent_since, gone };
    Ok((share(handles, cluster, links), secrets))
}

/// Gives the other reconcilers a Cluster's links, and wakes them if that changes anything for them.
pub(super) fn share(handles: &Handles, cluster: &ObjectKey, links: ClusterLinks) -> Arc<ClusterLinks> {
    let known = handles.links.held_by(cluster, &key_of(&*links.berth_cluster));
    let links = Arc::new(links);
    handles.links.set(cluster, links.clone());
    if known.is_none_or(|known| essence(&known) != essence(&links)) {
        handles.links.regroup().iter().for_each(|region| handles.queues.plan_within(region, URGENT));
        handles.queues.wake_machines_of(cluster);
        handles.queues.replan(cluster, URGENT);
        links.working().for_each(|link| handles.queues.wake_neighbours(link));
    }
    links
}

/// What the Cluster's machines must hear of when it changes.
fn essence(links: &ClusterLinks) -> impl PartialEq + use<> {
    let of_site = |(name, link): (&SiteName, &Result<Link, Finding>)| {
        let connection = link.clone().map(|link| Arc::as_ptr(&link.backend).addr());
        (name.clone(), connection, links.outage(name), links.records.is_declared_gone(&links.berth_cluster, name))
    };
    links.sites.iter().map(of_site).collect::<Vec<_>>()
}

fn local_link(handles: &Handles, berth_cluster: &BerthCluster) -> Result<Link, Finding> {
    let site = SiteAddress { backend: berth_cluster.spec.backend, server: handles.local_server.clone() };
    let backend = handles.links.backend(&site, None, |caches| {
        Ok(start_backend(
            handles,
            (&site, None),
            caches,
            handles.server.clone(),
            Extent::Local(handles.options.namespace()),
        ))
    })?;
    Ok(Link {
        backend,
        site,
        credentials: None,
        vm_namespace: namespace_of(berth_cluster).into(),
        berth_cluster: key_of(berth_cluster),
    })
}

async fn external_link(
    handles: &Handles,
    berth_cluster: &BerthCluster,
    name: &SiteName,
    key: &ObjectKey,
    secret: Option<&Secret>,
) -> Result<Link, Finding> {
    let invalid =
        |problem: &dyn std::fmt::Display| Reason::InvalidKubeconfig.because(format!("Secret {key}: {problem}"));
    let secret = secret.ok_or_else(|| invalid(&"it does not exist; create it with the infrastructure kubeconfig"))?;
    let tenancy = Tenancy::of_secret(|key| secret.value(key)).await.map_err(|error| invalid(&error))?;

    let vm_namespace = berth_fleet::vm_namespace(berth_cluster, name, tenancy.namespace);
    if names::vm_name(&vm_namespace) != vm_namespace {
        return Err(invalid(&"its context's namespace is not a valid name"));
    }
    let site = SiteAddress { backend: berth_cluster.spec.backend, server: server_identity(&tenancy.config).into() };
    let credentials: Credentials = Some(format!("{vm_namespace} {}", tenancy.digest).into());
    let backend = handles.links.backend(&site, credentials.clone(), |caches| {
        let server = handles.process.server(tenancy.config).map_err(|error| invalid(&error))?;
        Ok(start_backend(handles, (&site, credentials.clone()), caches, server, Extent::External(&vm_namespace)))
    })?;
    Ok(Link { backend, site, credentials, vm_namespace, berth_cluster: key_of(berth_cluster) })
}

fn start_backend(
    handles: &Handles,
    (site, credentials): (&SiteAddress, Credentials),
    caches: &SiteCaches,
    server: Server,
    extent: Extent,
) -> Arc<dyn Backend> {
    // The queues hold the links, which hold the backend.
    let queues = Arc::downgrade(&handles.queues);
    let own_site = site.clone();
    let listener = Arc::new(move |change| {
        if let Some(queues) = queues.upgrade() {
            queues.on_infrastructure(&own_site, &credentials, change);
        }
    });
    berth_backends::connect(site.backend, server, caches, extent, listener)
}

/// Watches the Cluster's Nodes through the kubeconfig that Cluster API keeps for it, once there is one.
pub(super) async fn to_guest(handles: &Handles, cluster: &ObjectKey, reader: &Reader) -> Result<(), Error> {
    let key = ObjectKey::new(&cluster.namespace, &format!("{}-kubeconfig", cluster.name));
    if handles.secrets.is_unchanged(&key, reader) {
        return Ok(());
    }
    let secret = handles.secrets.read(&key, reader).await?;
    match guest_server(handles, secret.as_ref()).await {
        Ok(server) => {
            handles.guests.set(cluster, Ok(Guest::watch(cluster, server, &handles.queues)));
            handles.queues.wake_machines_of(cluster);
        }
        Err(problem) => {
            handles.guests.set(cluster, Err(Reason::InvalidKubeconfig.because(format!("Secret {key}: {problem}"))))
        }
    }
    Ok(())
}

async fn guest_server(handles: &Handles, secret: Option<&Secret>) -> Result<Server, String> {
    let secret = secret.ok_or("it does not exist; the control plane's provider should make it")?;
    let bytes = secret.value("value").ok_or("store the kubeconfig under the key value")?;
    let tenancy = Tenancy::parse(bytes).await.map_err(|error| error.to_string())?;
    handles.process.server(tenancy.config).map_err(|error| error.to_string())
}

pub(super) fn close(handles: &Handles, berth_cluster: &ObjectKey) {
    handles.secrets.forget(&Reader::Cluster(berth_cluster.clone()));
    for (cluster, links) in handles.links.remove(berth_cluster) {
        handles.links.regroup().iter().for_each(|region| handles.queues.plan_within(region, LAZY));
        handles.guests.remove(&cluster);
        handles.queues.wake_machines_of(&cluster);
        handles.queues.wake_berth_clusters_of(&cluster);
        for link in links.working() {
            handles.queues.wake_neighbours(link);
            handles.queues.plan_within(&handles.links.region_of(&link.site), LAZY);
        }
    }
}
