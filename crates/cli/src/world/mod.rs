//! What every command starts from: the management cluster's objects, and the tenants of each infrastructure cluster.

mod live;
mod references;
mod selection;

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context, Result, ensure};
use berth_api::{BerthCluster, keys, names};
use berth_backends::{
    Inventory,
    cluster::{RequestError, Server, Tenancy, key_of, name_of, namespace_of, server_identity},
    kubevirt::Snapshot,
};
use berth_fleet::{ClusterOutcome, Management, Mode, Outcome, Policy, PoolOutcome, Tenant, survey};
use berth_placement::{Input, Pool, PoolId};
use kube::{Config, ResourceExt};
pub(crate) use selection::{Selection, View};

use self::{live::Live, references::Pair};
use crate::{
    input::{Files, Object},
    terminal::{progress, warn},
};

pub(crate) struct World {
    pub management: Management,
    /// The tenants of each infrastructure cluster, shown or not.
    pub sites: Vec<Vec<Tenant>>,
    pub view: View,
    /// Where each live Cluster's VMs are, by its `namespace/name`.
    pub servers: BTreeMap<String, Server>,
}

impl World {
    pub(crate) async fn load(selection: &Selection) -> Result<Self> {
        let config = selection.live_config().await?;
        let usual = config.as_ref().map_or("default", |config| &config.default_namespace);
        let namespace = selection.namespace.as_deref().unwrap_or(usual).to_owned();
        let files = Files::read(&selection.files, &namespace)?;
        let world = match config {
            Some(config) => Self::from_cluster(selection, config, &namespace, &files).await?,
            None => Self::from_files(selection, &files).await?,
        };
        let mut shown =
            world.sites.iter().flatten().filter(|tenant| world.view.shows(tenant.namespace(), tenant.name()));
        if shown.any(|tenant| tenant.inventory.unreadable().contains(&"Nodes")) {
            warn("capacity not checked: no Nodes were given or could be read");
        }
        Ok(world)
    }

    async fn from_files(selection: &Selection, files: &Files) -> Result<Self> {
        let (management, view) = (Management::load(files, None).await?, selection.view(None));
        let inventory: Arc<dyn Inventory> = Arc::new(Snapshot::load(files, None).await?.with_defaults());
        let pairs = references::berth_clusters(&management, files, &view)?;
        let tenants = pairs.into_iter().map(|pair| tenant(vm_namespace(&pair.1, None), pair, inventory.clone()));
        Ok(Self { sites: vec![tenants.collect()], management, view, servers: BTreeMap::new() })
    }

    async fn from_cluster(selection: &Selection, config: Config, namespace: &str, files: &Files) -> Result<Self> {
        let named = files.all().filter_map(Object::namespace).chain([namespace]);
        let view = selection.view(Some(named.map(String::from).collect()));
        let local_site = server_identity(&config);
        let live = Live { server: Server::new(config)?, files };
        let is_forbidden = |error: &anyhow::Error| error.downcast_ref().is_some_and(RequestError::is_forbidden);
        let (management, readable) = match Management::load(&live, None).await {
            Err(error) if is_forbidden(&error) && view.namespaces.is_some() => {
                (Management::load(&live, Some(namespace)).await?, Some(namespace))
            }
            everything => (everything?, None),
        };

        let is_shown = |(cluster, _): &Pair| view.shows(namespace_of(&**cluster), name_of(&**cluster));
        let mut routes: BTreeMap<String, Vec<(Pair, Route)>> = BTreeMap::new();
        for pair in references::berth_clusters(&management, files, &view)? {
            match Route::to(&pair.1, &live).await {
                Ok(route) => {
                    let site =
                        route.external.as_ref().map_or(local_site.clone(), |(_, config)| server_identity(config));
                    routes.entry(site).or_default().push((pair, route));
                }
                Err(error) if is_shown(&pair) => return Err(error.context(format!("Cluster {}", key_of(&*pair.0)))),
                Err(_) => {}
            }
        }

        let (mut sites, mut servers) = (Vec::new(), BTreeMap::new());
        let mut inventories: BTreeMap<_, (Server, Arc<dyn Inventory>)> = BTreeMap::new();
        for routes in routes.into_values().filter(|routes| routes.iter().any(|(pair, _)| is_shown(pair))) {
            let mut tenants = Vec::new();
            for (pair, route) in routes {
                let access =
                    route.external.as_ref().map(|(kubeconfig, _)| (kubeconfig.clone(), route.vm_namespace.clone()));
                if !inventories.contains_key(&access) {
                    match route.snapshot(&live, readable).await.with_context(|| format!("Cluster {}", key_of(&*pair.0)))
                    {
                        Ok((server, snapshot)) => {
                            drop(inventories.insert(access.clone(), (server, Arc::new(snapshot))))
                        }
                        Err(error) if is_shown(&pair) => return Err(error),
                        Err(error) => warn(&format!("{error:#}; its planned machines are not counted")),
                    }
                }
                if let Some((server, inventory)) = inventories.get(&access) {
                    servers.insert(key_of(&*pair.0), server.clone());
                    tenants.push(tenant(route.vm_namespace, pair, inventory.clone()));
                }
            }
            sites.push(tenants);
        }
        let withheld =
            inventories.values().flat_map(|(_, inventory)| inventory.unreadable()).filter(|kind| *kind != "Nodes");
        let withheld = Vec::from_iter(withheld.collect::<std::collections::BTreeSet<_>>());
        if !withheld.is_empty() {
            warn(&format!("may not read {}, so the plan takes no account of them", withheld.join(", ")));
        }
        Ok(Self { management, sites, view, servers })
    }

    /// Plans each site.
    pub(crate) fn survey(&self, mode: Mode) -> Vec<Site<'_>> {
        let _progress = progress("planning");
        self.sites
            .iter()
            .map(|tenants| Site {
                outcome: survey(&self.management, tenants, mode, &Policy::default()),
                view: &self.view,
            })
            .collect()
    }
}

/// The plan for one infrastructure cluster.
pub(crate) struct Site<'a> {
    pub outcome: Outcome,
    view: &'a View,
}

impl Site<'_> {
    /// The Clusters that are shown.
    pub(crate) fn clusters(&self) -> impl Iterator<Item = &ClusterOutcome> {
        self.outcome
            .clusters
            .iter()
            .filter(|cluster| self.view.shows(cluster.tenant.namespace(), cluster.tenant.name()))
    }

    /// The pools that are shown.
    pub(crate) fn pools(&self) -> impl Iterator<Item = &PoolOutcome> {
        self.clusters().flat_map(|cluster| &cluster.pools)
    }

    /// What the planner was asked about a pool.
    pub(crate) fn question(&self, id: &PoolId) -> Option<(&Input, &Pool)> {
        self.outcome.inputs.iter().find_map(|input| Some((input, input.pools.iter().find(|pool| pool.id == *id)?)))
    }
}

/// How a live Cluster's infrastructure is reached.
struct Route {
    /// Its kubeconfig, as stored and as parsed. `None` for the management cluster.
    external: Option<(Vec<u8>, Config)>,
    vm_namespace: String,
}

impl Route {
    async fn to(berth_cluster: &BerthCluster, live: &Live<'_>) -> Result<Self> {
        let Some(infrastructure) = &berth_cluster.spec.infrastructure else {
            return Ok(Self { external: None, vm_namespace: vm_namespace(berth_cluster, None) });
        };
        let (namespace, name) = (namespace_of(berth_cluster), &infrastructure.kubeconfig_secret_name);
        let secret = || format!("Secret {namespace}/{name}");
        let kubeconfig = live.kubeconfig(namespace, name).await.with_context(secret)?;
        let tenancy = Tenancy::parse(&kubeconfig).await.with_context(secret)?;
        let vm_namespace = vm_namespace(berth_cluster, tenancy.namespace);
        ensure!(
            names::vm_name(&vm_namespace) == vm_namespace,
            "{}: its context's namespace is not a valid name",
            secret()
        );
        Ok(Self { external: Some((kubeconfig, tenancy.config)), vm_namespace })
    }

    async fn snapshot(&self, local: &Live<'_>, readable: Option<&str>) -> Result<(Server, Snapshot)> {
        let (server, namespace) = match &self.external {
            Some((_, config)) => (Server::new(config.clone())?, Some(self.vm_namespace.as_str())),
            None => (local.server.clone(), readable),
        };
        Ok((server.clone(), Snapshot::load(&Live { server, files: local.files }, namespace).await?))
    }
}

fn vm_namespace(berth_cluster: &BerthCluster, of_kubeconfig: Option<String>) -> String {
    let recorded = || berth_cluster.annotations().get(keys::VM_NAMESPACE).cloned();
    let external = berth_cluster.spec.infrastructure.as_ref();
    let chosen = external.and_then(|external| external.namespace.clone().or_else(recorded).or(of_kubeconfig));
    chosen.unwrap_or_else(|| namespace_of(berth_cluster).into())
}

fn tenant(vm_namespace: String, (cluster, berth_cluster): Pair, inventory: Arc<dyn Inventory>) -> Tenant {
    Tenant { cluster, berth_cluster, vm_namespace, inventory }
}
