//! Where every machine is, apart from how that is drawn.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
};

use berth_fleet::{Member, Place, PlaceState, Tenant};
use berth_placement::{HostId, Resources, SiteId};
use serde::Serialize;

use super::gauges::Room;
use crate::{
    pools::{Summary, zone_name},
    terminal::counted,
    world::Region,
};

#[derive(Serialize)]
pub(super) struct Picture<'a> {
    pub zones: Vec<Zone<'a>>,
    pub pools: Vec<Legend<'a>>,
}

#[derive(Serialize)]
pub(super) struct Legend<'a> {
    pub key: String,
    #[serde(flatten)]
    pub summary: Summary<'a>,
    pub running: usize,
    /// What one machine of its template requests.
    #[serde(skip)]
    pub size: Resources,
}

#[derive(Serialize)]
pub(super) struct Zone<'a> {
    /// Counts infrastructure clusters from 1.
    pub site: usize,
    /// The name of its kubeconfig Secret, if several sites are shown.
    #[serde(rename = "siteName", skip_serializing_if = "Option::is_none")]
    pub site_name: Option<&'a str>,
    pub name: &'a str,
    pub hosts: Vec<Host<'a>>,
}

#[derive(Default, Serialize)]
pub(super) struct Host<'a> {
    /// `None` gathers the machines whose host is not known.
    pub name: Option<Cow<'a, str>>,
    ready: bool,
    cordoned: bool,
    #[serde(skip)]
    pub id: Option<&'a HostId>,
    #[serde(flatten)]
    pub room: Room<'a>,
    pub machines: Vec<Mark<'a>>,
}

#[derive(Serialize)]
pub(super) struct Mark<'a> {
    /// An index into the pools.
    pub pool: usize,
    pub running: bool,
    #[serde(skip)]
    pub member: Option<&'a Member>,
}

impl<'a> Picture<'a> {
    pub(super) fn of(regions: &'a [Region]) -> Self {
        let mut picture = Self { zones: Vec::new(), pools: Vec::new() };
        let sites =
            regions.iter().flat_map(|region| &region.outcome.clusters).flat_map(|cluster| cluster.tenant.sites());
        let has_several_sites = sites.map(|site| &site.id.name).collect::<BTreeSet<_>>().len() > 1;
        regions.iter().for_each(|region| picture.add(region, has_several_sites));
        picture
    }

    fn add(&mut self, region: &'a Region, has_several_sites: bool) {
        let tenants = || region.clusters().map(|cluster| &cluster.tenant);
        let names = &region.outcome.host_names;
        let site_name = |site: &'a SiteId| has_several_sites.then_some(&*site.name);
        let mut zone_keys = BTreeMap::new();
        let mut hosts = BTreeMap::new();
        for (name, host) in region.named_hosts() {
            let is_there = |tenant: &&Tenant| tenant.sites().iter().any(|site| site.id.name == host.id.site.name);
            let zone_key =
                zone_keys.entry(&host.id.site).or_insert_with(|| tenants().find(is_there).map(Tenant::zone_key));
            let Some(zone_key) = *zone_key else { continue };
            let drawn = Host {
                name: Some(name),
                id: Some(&host.id),
                ready: !host.down,
                cordoned: host.cordoned,
                room: Room::of(host),
                machines: Vec::new(),
            };
            hosts.insert(&host.id, ((site_name(&host.id.site), zone_key.of(host)), drawn));
        }
        for reserved in region.outcome.pools().flat_map(|(_, pool)| &pool.reservations) {
            hosts.get_mut(&reserved.host).into_iter().for_each(|(_, host)| host.room.reserve(reserved));
        }
        let asked = region.outcome.inputs.iter().flat_map(|input| &input.pools);
        let sizes: BTreeMap<_, _> =
            asked.filter_map(|pool| Some((&pool.id, &pool.batches.first()?.shape.request))).collect();
        let mut unseen: BTreeMap<_, Host> = BTreeMap::new();
        for (tenant, outcome) in
            region.clusters().flat_map(|cluster| cluster.pools.iter().map(|pool| (&cluster.tenant, pool)))
        {
            let pool = self.pools.len();
            let summary = Summary::as_it_runs(outcome);
            let size = sizes.get(&outcome.id).map(|size| (*size).clone()).unwrap_or_default();
            let mut legend = Legend { key: key(pool), running: 0, summary, size };
            for place in &outcome.places {
                let host = match place.host.as_ref().and_then(|host| hosts.get_mut(host)) {
                    Some((_, host)) => host,
                    None => unseen
                        .entry(((site_of(tenant, place, has_several_sites), place.zone.as_str()), place.host.as_ref()))
                        .or_insert_with(|| Host {
                            name: place.host.as_ref().map(|host| names.show(host)),
                            ready: place.host.is_some(),
                            ..Host::default()
                        }),
                };
                let member = place.machine.as_ref().map(|(member, _)| member);
                // The platform goes on calling a VM running while its host is silent, and nobody knows that it is.
                let is_host_down = host.id.is_some() && !host.ready;
                let running = place.state == PlaceState::Running && !is_host_down;
                legend.running += usize::from(running && !place.is_leaving());
                host.machines.push(Mark { pool, running, member });
            }
            self.pools.push(legend);
        }
        let mut zones: BTreeMap<_, Vec<_>> = BTreeMap::new();
        hosts
            .into_values()
            .chain(unseen.into_iter().map(|((zone, _), host)| (zone, host)))
            .for_each(|(zone, host)| zones.entry(zone).or_default().push(host));
        let earlier = self.zones.len();
        for ((site_name, name), hosts) in zones {
            let is_next = self.zones[earlier..].last().is_none_or(|last| last.site_name != site_name);
            let site = self.zones.last().map_or(0, |last| last.site) + usize::from(is_next);
            self.zones.push(Zone { site, site_name, name, hosts });
        }
    }

    pub(super) fn headline(&self) -> String {
        let hosts = counted(self.zones.iter().map(Zone::host_count).sum(), "host");
        let running: usize = self.pools.iter().map(|pool| pool.running).sum();
        let wanted = counted(self.pools.iter().map(|pool| pool.summary.replicas as usize).sum(), "machine");
        let homeless: u32 =
            self.pools.iter().map(|pool| pool.summary.replicas.saturating_sub(pool.summary.placed)).sum();
        let trouble = if homeless > 0 { format!(", {homeless} with no place") } else { String::new() };
        format!("{}, {hosts}, {running} of {wanted} running{trouble}", counted(self.zones.len(), "zone"))
    }

    pub(super) fn title(&self, zone: &Zone) -> String {
        let site = zone.site_name.map_or(zone.site.to_string(), Into::into);
        match self.zones.iter().any(|other| other.site != zone.site) {
            true => format!("{} (site {site})", zone_name(zone.name)),
            false => zone_name(zone.name).into(),
        }
    }

    /// Whether its hosts and pools would fill more than a screen.
    pub(super) fn is_large(&self) -> bool {
        self.zones.iter().map(|zone| zone.hosts.len() + 2).sum::<usize>() + self.pools.len() > 50
    }

    /// Leaves out the other hosts, and the zones that then have none.
    pub(super) fn keep_hosts(&mut self, is_kept: impl Fn(&Host) -> bool) {
        self.zones.iter_mut().for_each(|zone| zone.hosts.retain(&is_kept));
        self.zones.retain(|zone| !zone.hosts.is_empty());
    }

    /// Each Cluster's pools.
    pub(super) fn clusters(&self) -> impl Iterator<Item = &[Legend<'a>]> {
        self.pools.chunk_by(|one, next| {
            (one.summary.namespace, one.summary.cluster) == (next.summary.namespace, next.summary.cluster)
        })
    }
}

/// For a machine whose host is not drawn. The only site of a region needs no name, unless it does not answer.
fn site_of<'a>(tenant: &'a Tenant, place: &'a Place, has_several_sites: bool) -> Option<&'a str> {
    let planned = || tenant.site_of_zone(&place.zone).ok().map(|site| &site.name);
    let name = place.machine.as_ref().map(|(_, decision)| &decision.site).or_else(planned)?;
    match tenant.site(name) {
        Ok(site) => has_several_sites.then_some(&site.id.name),
        Err(_) => Some(tenant.berth_cluster.spec.site_label(name)),
    }
}

/// A to Z, then AA, as a spreadsheet names its columns.
fn key(index: usize) -> String {
    let prefix = if index < 26 { String::new() } else { key(index / 26 - 1) };
    format!("{prefix}{}", char::from(b'A' + (index % 26) as u8))
}

impl<'a> Zone<'a> {
    fn host_count(&self) -> usize {
        self.hosts.iter().filter(|host| host.name.is_some()).count()
    }

    pub(super) fn room(&self) -> Room<'a> {
        Room::sum(self.hosts.iter().map(|host| &host.room))
    }

    pub(super) fn caption(&self) -> String {
        let machines = counted(self.hosts.iter().map(|host| host.machines.len()).sum(), "machine");
        let hosts = counted(self.host_count(), "host");
        match self.hosts.iter().filter(|host| host.trouble().is_some()).count() {
            _ if self.host_count() == 0 => machines,
            0 => format!("{machines} on {hosts}"),
            troubled => format!("{machines} on {hosts}, {troubled} out of service"),
        }
    }
}

impl Host<'_> {
    pub(super) fn label(&self) -> &str {
        self.name.as_deref().unwrap_or("(host unknown)")
    }

    pub(super) fn trouble(&self) -> Option<&'static str> {
        self.name.as_ref().and(if self.ready { self.cordoned.then_some("cordoned") } else { Some("not ready") })
    }
}
