//! Reads each Cluster's sites, and sorts the Clusters into the regions that are planned together.

use std::collections::{BTreeMap, BTreeSet, btree_map::Entry};

use anyhow::{Error, Result};
use berth_api::{BackendKind, Finding, Reason, SiteName, WarningCode, names};
use berth_backends::load;
use berth_fleet::{Management, Site, Tenant, region_leaders, vm_namespace};
use berth_model::{ObjectKey, key_of, name_of, namespace_of};
use berth_runtime::server_identity;

use super::{
    live::Live,
    lookup::Lookup,
    references::Pair,
    route::{Route, SiteFiles, Snapshot, records_of, sites_of},
    selection::View,
    silence::RollCall,
};
use crate::{input::Files, terminal::Warnings};

/// The id of the hosts that `-f` gives.
const FROM_FILES: &str = "local";

/// The tenants of each region.
pub(super) type Regions = Vec<Vec<Tenant>>;

/// Each Cluster with why its sites do not answer.
pub(crate) type CutOff = Vec<(ObjectKey, Finding)>;

pub(super) async fn from_files(
    management: &Management,
    pairs: Vec<Pair>,
    files: &Files,
    own: &SiteFiles,
) -> Result<(Regions, Lookup)> {
    let mut lookup = Lookup::default();
    let mut inventories = BTreeMap::new();
    let mut tenants = Vec::new();
    for pair in pairs {
        let spec = &pair.1.spec;
        let records = records_of(management, &pair.1);
        let mut sites = Vec::new();
        for name in sites_of(management, &pair.1).into_iter().filter(|name| !records.is_declared_gone(&pair.1, name)) {
            let given = own.get_key_value(spec.site_label(&name));
            let (id, own_files) = given.map_or((FROM_FILES, files), |(secret, files)| (secret, files));
            let inventory = match inventories.entry((spec.backend, id)) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(load(spec.backend, own_files, None, true).await?),
            };
            let vm_namespace = vm_namespace(&pair.1, &name, None);
            lookup.add(sites.push_mut(Site::new(name, id, vm_namespace, inventory.clone())), [files, own_files], None);
        }
        tenants.extend(Tenant::new(management, pair, sites, BTreeMap::new()));
    }
    let regions = by_region(tenants, |tenant| {
        tenant.sites().iter().map(|site| (tenant.berth_cluster.spec.backend, site.id.name.clone())).collect()
    });
    Ok((regions, lookup))
}

fn by_region<T, Id: Ord + Clone>(clusters: Vec<T>, sites: impl Fn(&T) -> Vec<Id>) -> Vec<Vec<T>> {
    let leaders = region_leaders(clusters.iter().map(&sites));
    let mut regions = BTreeMap::<_, Vec<_>>::new();
    for cluster in clusters {
        regions.entry(sites(&cluster).first().map(|site| &leaders[site])).or_default().push(cluster);
    }
    regions.into_values().collect()
}

/// A Cluster, with each site's route and server, or why it has none.
type Routed = (Pair, Vec<(SiteName, Result<(Route, String)>)>);
type Credentials = (BackendKind, Option<(String, String)>);

/// Reads the sites of the regions that have a Cluster which is shown.
pub(super) struct LiveSites<'a> {
    pub management: &'a Management,
    pub live: &'a Live<'a>,
    pub own: &'a SiteFiles,
    /// The management cluster's.
    pub identity: String,
    pub readable: Option<&'a str>,
    pub view: &'a View,
    pub warnings: &'a Warnings,
    pub tolerates_silence: bool,
}

/// What has been read so far.
#[derive(Default)]
struct Read {
    /// Errors are kept too, so that a site that does not answer is waited for once.
    snapshots: BTreeMap<Credentials, Result<Snapshot, String>>,
    /// Each server's id.
    ids: BTreeMap<String, String>,
    lookup: Lookup,
    /// The servers that have not answered a first request in time.
    silent: BTreeSet<String>,
    cut_off: CutOff,
}

impl LiveSites<'_> {
    pub(super) async fn read(&self, pairs: Vec<Pair>) -> Result<(Regions, Lookup, CutOff)> {
        let mut routed: Vec<Routed> = Vec::new();
        for pair in pairs {
            let mut routes = Vec::new();
            for name in sites_of(self.management, &pair.1) {
                let route = Route::to(&pair.1, &name, self.live).await.map(|route| {
                    let server = route
                        .external
                        .as_ref()
                        .map_or(self.identity.clone(), |tenancy| server_identity(&tenancy.config));
                    (route, server)
                });
                routes.push((name, route));
            }
            routed.push((pair, routes));
        }
        let servers = |(_, routes): &Routed| {
            let working = routes.iter().filter_map(|(_, route)| route.as_ref().ok());
            working.map(|(route, server)| (server.clone(), route.backend)).collect()
        };
        let mut regions = Vec::new();
        let mut needed = by_region(routed, servers);
        needed.retain(|region| region.iter().any(|(pair, _)| self.shows(pair)));
        let mut roll_call = RollCall::default();
        for (pair, routes) in needed.iter().flatten() {
            let working = routes.iter().filter_map(|(_, route)| route.as_ref().ok());
            working.for_each(|(route, server)| roll_call.add(server, route, self.shows(pair)));
        }
        let mut read = Read { silent: roll_call.silent().await, ..Read::default() };
        for mut region in needed {
            // A site is called what the Clusters that are shown call it.
            region.sort_by_key(|(pair, _)| !self.shows(pair));
            let mut tenants = Vec::new();
            for cluster in region {
                tenants.extend(self.tenant(cluster, &mut read).await?);
            }
            tenants.sort_by_key(|tenant| key_of(&*tenant.cluster));
            regions.push(tenants);
        }
        // What a neighbour's credentials withhold says nothing of the Clusters that are shown.
        let is_shown = |tenant: &&Tenant| self.view.shows(namespace_of(&*tenant.cluster), name_of(&*tenant.cluster));
        let sites = regions.iter().flatten().filter(is_shown).flat_map(Tenant::sites);
        let withheld = sites.flat_map(|site| site.inventory.platform.unreadable());
        let withheld = Vec::from_iter(withheld.filter(|kind| *kind != "Nodes").collect::<BTreeSet<_>>());
        if !withheld.is_empty() {
            self.warnings.add(
                WarningCode::KindUnreadable
                    .because(format!("may not read {}, so the plan takes no account of them", withheld.join(", "))),
            );
        }
        Ok((regions, read.lookup, read.cut_off))
    }

    fn shows(&self, (cluster, _): &Pair) -> bool {
        self.view.shows(namespace_of(&**cluster), name_of(&**cluster))
    }

    /// It is an error if a Cluster that is shown has no site that answers.
    async fn tenant(&self, (pair, routes): Routed, read: &mut Read) -> Result<Option<Tenant>> {
        let key = key_of(&*pair.0);
        let mut sites = Vec::new();
        let mut unreachable = BTreeMap::new();
        let has_route = routes.iter().any(|(_, route)| route.is_ok());
        let records = records_of(self.management, &pair.1);
        for (name, route) in routes {
            let label = pair.1.spec.site_label(&name);
            let found = match route {
                Ok((_, server)) if read.silent.contains(&server) => Err("the server did not answer in time".into()),
                Ok((route, server)) => self.snapshot(&route, label, read).await.map(|found| (route, server, found)),
                Err(error) => Err(format!("{error:#}")),
            };
            let found = found
                .map_err(|why| Reason::InfrastructureUnavailable.because(why))
                .and_then(|found| records.check(&pair.1, &name, found.2.identity.as_deref()).map(|()| found));
            match found {
                Ok((route, address, Snapshot { inventory, server, .. })) => {
                    let id = read.id_of(address.clone(), label);
                    read.lookup
                        .fingerprints
                        .extend(route.external.is_some().then(|| (id.clone(), names::hash(&address, 16))));
                    let files = [self.live.files, self.own.get(label).unwrap_or(self.live.files)];
                    read.lookup.add(
                        sites.push_mut(Site::new(name.clone(), &id, route.vm_namespace, inventory)),
                        files,
                        Some(server),
                    );
                }
                Err(_) if records.is_declared_gone(&pair.1, &name) => {
                    _ = unreachable.insert(name.clone(), pair.1.gone(&name))
                }
                Err(why) => _ = unreachable.insert(name, why),
            }
        }
        for (name, why) in &unreachable {
            match (self.shows(&pair), sites.is_empty()) {
                (true, true) if self.tolerates_silence => read.cut_off.push((key.clone(), pair.1.outage(name, why))),
                (true, true) => return Err(Error::msg(why.message.clone()).context(format!("Cluster {key}"))),
                (true, false) => self.warnings.add(
                    WarningCode::SiteUnavailable
                        .because(format!("Cluster {key}: {}", pair.1.outage(name, why).message)),
                ),
                (false, true) if has_route => self.warnings.add(
                    WarningCode::SiteUnavailable
                        .because(format!("Cluster {key}: {}; its planned machines are not counted", why.message)),
                ),
                (false, _) => {}
            }
        }
        Ok(Tenant::new(self.management, pair, sites, unreachable))
    }

    async fn snapshot(&self, route: &Route, label: &str, read: &mut Read) -> Result<Snapshot, String> {
        let files = self.own.get(label).unwrap_or(self.live.files);
        match read.snapshots.entry((route.backend, route.credentials())) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) => {
                let snapshot = route.snapshot(&self.live.server, files, self.readable).await;
                new.insert(snapshot.map_err(|error| format!("{error:#}"))).clone()
            }
        }
    }
}

impl Read {
    /// The first label that a server was given, with a number if another server has that.
    fn id_of(&mut self, identity: String, label: &str) -> String {
        let is_taken = self.ids.values().any(|id| id == label);
        let id = if is_taken { format!("{label}#{}", self.ids.len() + 1) } else { label.into() };
        self.ids.entry(identity).or_insert(id).clone()
    }
}
