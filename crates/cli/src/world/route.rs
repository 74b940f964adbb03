//! Which sites a Cluster has, and how a live one is reached.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use berth_api::{BackendKind, BerthCluster, SiteName, SiteRecords, keys, names};
use berth_backends::{load, load_identity};
use berth_fleet::{Management, owner_named, vm_namespace};
use berth_model::{Inventory, ObjectKey, name_of, namespace_of};
use berth_runtime::{Server, Tenancy};
use kube::ResourceExt;

use super::live::Live;
use crate::input::Files;

/// By the name of the site's Secret.
pub(super) type SiteFiles = BTreeMap<String, Files>;

/// Those that have zones, and those on which Berth may still have objects.
pub(super) fn sites_of(management: &Management, berth_cluster: &BerthCluster) -> BTreeSet<SiteName> {
    let cluster = cluster_name(berth_cluster);
    let machines = management.berth_machines.of_cluster(&ObjectKey::new(namespace_of(berth_cluster), cluster));
    let mut sites = berth_cluster.sites_in_use(machines.map(|machine| &**machine));
    sites.extend(berth_cluster.held_sites().into_keys());
    sites.extend(records_of(management, berth_cluster).awaited(berth_cluster));
    sites
}

fn cluster_name(berth_cluster: &BerthCluster) -> &str {
    let labelled = || berth_cluster.labels().get(keys::capi::CLUSTER_NAME).map(String::as_str);
    owner_named(berth_cluster, "Cluster").or_else(labelled).unwrap_or(name_of(berth_cluster))
}

/// What the manager remembers of a Cluster's sites. It is the manager that reports a record which cannot be read.
pub(super) fn records_of(management: &Management, berth_cluster: &BerthCluster) -> SiteRecords {
    let cluster = ObjectKey::new(namespace_of(berth_cluster), cluster_name(berth_cluster));
    management.site_records(&cluster, berth_cluster).unwrap_or_default()
}

pub(super) struct Route {
    pub backend: BackendKind,
    /// `None` for the management cluster.
    pub external: Option<Tenancy>,
    pub vm_namespace: String,
}

impl Route {
    pub(super) async fn to(berth_cluster: &BerthCluster, site: &SiteName, live: &Live<'_>) -> Result<Self> {
        let backend = berth_cluster.spec.backend;
        let Some(infrastructure) = berth_cluster.spec.infrastructure_of(site) else {
            return Ok(Self { backend, external: None, vm_namespace: vm_namespace(berth_cluster, site, None) });
        };
        let namespace = namespace_of(berth_cluster);
        let name = &infrastructure.kubeconfig_secret_name;
        let secret = || format!("Secret {namespace}/{name}");
        let tenancy = live.tenancy(namespace, name).await.with_context(secret)?;
        let vm_namespace = vm_namespace(berth_cluster, site, tenancy.namespace.clone());
        ensure!(
            names::vm_name(&vm_namespace) == vm_namespace,
            "{}: its context's namespace is not a valid name",
            secret()
        );
        Ok(Self { backend, external: Some(tenancy), vm_namespace })
    }

    /// Equal for routes that see the same objects.
    pub(super) fn credentials(&self) -> Option<(String, String)> {
        self.external.as_ref().map(|tenancy| (tenancy.digest.clone(), self.vm_namespace.clone()))
    }

    pub(super) async fn snapshot(&self, local: &Server, files: &Files, readable: Option<&str>) -> Result<Snapshot> {
        let (server, namespace) = match &self.external {
            Some(tenancy) => (Server::new(tenancy.config.clone())?, Some(self.vm_namespace.as_str())),
            None => (local.clone(), readable),
        };
        let live = Live { server, files };
        let inventory = load(self.backend, &live, namespace, false).await?;
        let identity = match self.external {
            Some(_) => load_identity(&live, &self.vm_namespace).await?,
            None => None,
        };
        Ok(Snapshot { inventory, identity, server: live.server })
    }
}

/// A live site, as one set of credentials sees it.
#[derive(Clone)]
pub(super) struct Snapshot {
    pub inventory: Inventory,
    pub identity: Option<String>,
    pub server: Server,
}
