//! What every command starts from: the management cluster's objects, and the tenants of each region.

mod holdings;
mod live;
mod lookup;
mod passthrough;
mod references;
mod regions;
mod route;
mod selection;
mod silence;
mod topology;
mod uncounted;

use std::borrow::Cow;

use anyhow::Result;
use berth_api::{WarningCode, capi::MachineHealthCheck};
use berth_fleet::{ClusterOutcome, Debts, Management, Mode, Outcome, Policy, PoolOutcome, Tenant, plan_region};
use berth_model::{ObjectKey, Scope, Source, Store};
use berth_placement::{Host, Input, Pool, PoolId};
use berth_runtime::{RequestError, Server, server_identity};
pub(crate) use holdings::Holdings;
use k8s_openapi::jiff::Timestamp;
use kube::Config;
pub(crate) use selection::{Selection, View, live_config, site_and_path};
use serde_json::Value;

use self::{
    live::Live,
    lookup::Lookup,
    regions::{CutOff, LiveSites, Regions},
};
use crate::{
    input::{Files, Object},
    terminal::{Warnings, progress},
};

pub(crate) struct World {
    pub management: Management,
    pub health_checks: Store<MachineHealthCheck>,
    /// The tenants of each region, shown or not.
    pub regions: Regions,
    pub lookup: Lookup,
    /// The Clusters that are shown and have no site which answers, if the selection tolerates those.
    pub cut_off: CutOff,
    pub view: View,
    /// The management cluster, if it is live.
    pub server: Option<Server>,
    /// Set if only this namespace of the management cluster can be read.
    pub readable: Option<String>,
    pub warnings: Warnings,
}

impl World {
    pub(crate) async fn load(selection: &Selection) -> Result<Self> {
        Self::load_with(selection, Warnings::default()).await
    }

    /// For a command that follows a live cluster.
    pub(crate) async fn reload(selection: &Selection) -> Result<Self> {
        Self::load_with(selection, Warnings::quiet()).await
    }

    async fn load_with(selection: &Selection, warnings: Warnings) -> Result<Self> {
        let (config, namespace, mut files) = selection.open(&warnings).await?;
        topology::expand(&mut files, config.clone().map(Server::new).transpose()?.as_ref(), &namespace, &warnings)
            .await?;
        let world = match config {
            Some(config) => Self::from_cluster(selection, config, &namespace, &files, warnings).await?,
            None => Self::from_files(selection, &namespace, &files, warnings).await?,
        };
        world.checked(&files)
    }

    /// A live cluster as it would be with `objects` applied. Only `cluster` is shown.
    pub(crate) async fn with_objects(config: Config, cluster: &ObjectKey, objects: &Value) -> Result<Self> {
        let warnings = Warnings::default();
        let mut files = Files::default();
        files.derive("converted", objects, &warnings)?;
        Self::from_cluster(&Selection::of(cluster), config, &cluster.namespace, &files, warnings).await?.checked(&files)
    }

    fn checked(self, files: &Files) -> Result<Self> {
        passthrough::check(&self.management, self.tenants(), files)?;
        for tenant in self.tenants() {
            for site in tenant.sites() {
                let label = tenant.berth_cluster.spec.site_label(&site.name);
                let place = if tenant.sites().len() > 1 { format!("site {label}: ") } else { String::new() };
                if let Some(outdated) = site.inventory.platform.unsupported_version() {
                    self.warnings.add(WarningCode::UnsupportedVersion.because(format!("{place}{}", outdated.message)));
                }
                if site.inventory.hosts.is_none() {
                    let has_hosts = site.inventory.platform.abilities().has_hosts;
                    let why =
                        if has_hosts { "no Nodes were given or could be read" } else { "this backend shows no hosts" };
                    self.warnings
                        .add(WarningCode::CapacityNotChecked.because(format!("capacity not checked: {place}{why}")));
                }
            }
        }
        Ok(self)
    }

    async fn from_files(selection: &Selection, namespace: &str, files: &Files, warnings: Warnings) -> Result<Self> {
        let management = Management::load(files, None).await?;
        let view = selection.view(None);
        let machine_pools = files.load(Scope::default()).await?.unwrap_or_default();
        uncounted::warn(&management, &machine_pools, files, &view, &warnings);
        let pairs = references::berth_clusters(&management, files, &view)?;
        let own = selection.site_files(&management, namespace, &warnings)?;
        let (regions, lookup) = regions::from_files(&management, pairs, files, &own).await?;
        let health_checks = files.load(Scope::default()).await?.unwrap_or_default();
        let cut_off = CutOff::new();
        Ok(Self { regions, lookup, cut_off, management, health_checks, view, server: None, readable: None, warnings })
    }

    async fn from_cluster(
        selection: &Selection,
        config: Config,
        namespace: &str,
        files: &Files,
        warnings: Warnings,
    ) -> Result<Self> {
        let named = files.all().filter_map(Object::namespace).chain([namespace]);
        let view = selection.view(Some(named.map(String::from).collect()));
        let identity = server_identity(&config);
        let live = Live { server: Server::new(config)?, files };
        let (management, readable) = read_management(&live, &view, namespace).await?;
        let machine_pools = live.load(Scope::of(readable).optional()).await?.unwrap_or_default();
        uncounted::warn(&management, &machine_pools, files, &view, &warnings);

        let pairs = references::berth_clusters(&management, files, &view)?;
        let own = &selection.site_files(&management, namespace, &warnings)?;
        let sites = LiveSites {
            management: &management,
            live: &live,
            own,
            identity,
            readable,
            view: &view,
            warnings: &warnings,
            tolerates_silence: selection.tolerates_silence,
        };
        let (regions, lookup, cut_off) = sites.read(pairs).await?;
        let health_checks = live.load(Scope::of(readable).optional()).await?.unwrap_or_default();
        let readable = readable.map(Into::into);
        Ok(Self {
            management,
            health_checks,
            regions,
            lookup,
            cut_off,
            view,
            server: Some(live.server),
            readable,
            warnings,
        })
    }

    /// The tenants that are shown.
    pub(crate) fn tenants(&self) -> impl Iterator<Item = &Tenant> {
        self.regions.iter().flatten().filter(|tenant| self.view.shows(tenant.namespace(), tenant.name()))
    }

    /// The live management cluster without the files. `None` if there is no live one.
    pub(crate) async fn unedited(&self) -> Result<Option<Management>> {
        let Some(server) = self.server.clone() else { return Ok(None) };
        Ok(Some(Management::load(&Live { server, files: &Files::default() }, self.readable.as_deref()).await?))
    }

    /// Plans each region.
    pub(crate) fn plan(&self, mode: Mode) -> Vec<Region<'_>> {
        self.plan_under(mode, |policy| policy)
    }

    /// Plans each region under the manager's policy, as `adjust` changes that.
    pub(crate) fn plan_under(&self, mode: Mode, adjust: impl Fn(Policy) -> Policy) -> Vec<Region<'_>> {
        self.plan_for(&self.management, mode, adjust)
    }

    /// The same files give the same answer on any day, so only a live cluster has a present.
    pub(crate) fn now(&self) -> Option<Timestamp> {
        self.server.is_some().then(Timestamp::now)
    }

    /// A plan that was made elsewhere, seen as this world's are.
    pub(crate) fn region(&self, outcome: Outcome) -> Region<'_> {
        Region { outcome, view: &self.view }
    }

    /// Plans each region with other objects in the management cluster.
    pub(crate) fn plan_for(
        &self,
        management: &Management,
        mode: Mode,
        adjust: impl Fn(Policy) -> Policy,
    ) -> Vec<Region<'_>> {
        let _progress = progress("planning");
        let now = self.now();
        // Regions share no hosts, but they may share an address pool.
        let mut debts = Debts::default();
        let plan = |tenants: &Vec<Tenant>| {
            let policy =
                adjust(Policy { now, debts_elsewhere: debts.clone(), ..Policy::published(management, tenants) });
            let outcome = plan_region(management, tenants, mode, &policy);
            outcome.pools().for_each(|(_, pool)| debts.add_all(&pool.debts));
            self.region(outcome)
        };
        self.regions.iter().map(plan).collect()
    }
}

/// Reads every namespace, or else only `namespace`, which is then returned too.
async fn read_management<'a>(
    live: &Live<'_>,
    view: &View,
    namespace: &'a str,
) -> Result<(Management, Option<&'a str>)> {
    let is_forbidden = |error: &anyhow::Error| error.downcast_ref().is_some_and(RequestError::is_forbidden);
    match Management::load(live, None).await {
        Err(error) if is_forbidden(&error) && view.namespaces.is_some() => {
            Ok((Management::load(live, Some(namespace)).await?, Some(namespace)))
        }
        everything => Ok((everything?, None)),
    }
}

/// The plan for one region.
pub(crate) struct Region<'a> {
    pub outcome: Outcome,
    view: &'a View,
}

impl Region<'_> {
    /// The Clusters that are shown.
    pub(crate) fn clusters(&self) -> impl Iterator<Item = &ClusterOutcome> {
        self.outcome
            .clusters
            .iter()
            .filter(|cluster| self.view.shows(cluster.tenant.namespace(), cluster.tenant.name()))
    }

    /// Those Clusters' pools, each with its Cluster.
    pub(crate) fn pools_by_cluster(&self) -> impl Iterator<Item = (&ClusterOutcome, &PoolOutcome)> {
        self.clusters().flat_map(|cluster| cluster.pools.iter().map(move |pool| (cluster, pool)))
    }

    /// The pools that are shown.
    pub(crate) fn pools(&self) -> impl Iterator<Item = &PoolOutcome> {
        self.clusters().flat_map(|cluster| &cluster.pools)
    }

    pub(crate) fn hosts(&self) -> impl Iterator<Item = &Host> {
        self.outcome.inputs.iter().flat_map(|input| input.hosts.iter().flatten())
    }

    /// Each host, with what people call it.
    pub(crate) fn named_hosts(&self) -> impl Iterator<Item = (Cow<'_, str>, &Host)> {
        self.hosts().map(|host| (self.outcome.host_names.show(&host.id), host))
    }

    /// What the planner was asked about a pool.
    pub(crate) fn question(&self, id: &PoolId) -> Option<(&Input, &Pool)> {
        self.outcome.inputs.iter().find_map(|input| Some((input, input.pools.iter().find(|pool| pool.id == *id)?)))
    }
}
