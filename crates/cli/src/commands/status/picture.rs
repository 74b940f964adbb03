//! What `status` shows, apart from how it is drawn.

use std::{
    borrow::Cow,
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use berth_fleet::{Place, PlaceState, Tenant};
use berth_placement::{Purpose, Resources, SiteId};
use serde::Serialize;

use crate::{
    pools::{Summary, zone_name},
    terminal::counted,
    world::Region,
};

/// A fleet with more hosts than this shows only some of each zone.
const MOST_HOSTS: usize = 60;
const FEWEST_HOSTS_PER_ZONE: usize = 2;
const MOST_HOSTS_PER_ZONE: usize = 8;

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
}

#[derive(Serialize)]
pub(super) struct Zone<'a> {
    /// Counts infrastructure clusters from 1.
    site: usize,
    /// The name of its kubeconfig Secret, if a Cluster has several sites.
    #[serde(rename = "siteName", skip_serializing_if = "Option::is_none")]
    site_name: Option<&'a str>,
    name: &'a str,
    hosts: Vec<Host<'a>>,
}

#[derive(Default, Serialize)]
pub(super) struct Host<'a> {
    /// `None` gathers the machines whose host is not known.
    pub name: Option<Cow<'a, str>>,
    ready: bool,
    cordoned: bool,
    pub memory: Memory,
    pub machines: Vec<Mark>,
}

/// In bytes.
#[derive(Default, Clone, Copy, Serialize)]
pub(super) struct Memory {
    allocatable: i64,
    used: i64,
    planned: i64,
}

#[derive(Serialize)]
pub(super) struct Mark {
    /// An index into the pools.
    pub pool: usize,
    pub running: bool,
}

impl<'a> Picture<'a> {
    pub(super) fn of(regions: &'a [Region]) -> Self {
        let mut picture = Self { zones: Vec::new(), pools: Vec::new() };
        regions.iter().for_each(|region| picture.add(region));
        picture
    }

    fn add(&mut self, region: &'a Region) {
        let tenants = || region.clusters().map(|cluster| &cluster.tenant);
        let names = &region.outcome.host_names;
        let sites = region.outcome.clusters.iter().flat_map(|cluster| cluster.tenant.sites());
        let has_several_sites = sites.map(|site| &site.id.name).collect::<BTreeSet<_>>().len() > 1;
        let site_name = |site: &'a SiteId| has_several_sites.then_some(&*site.name);
        let mut zone_keys = BTreeMap::new();
        let mut hosts = BTreeMap::new();
        for (name, host) in region.named_hosts() {
            let is_there = |tenant: &&Tenant| tenant.sites().iter().any(|site| site.id.name == host.id.site.name);
            let zone_key =
                zone_keys.entry(&host.id.site).or_insert_with(|| tenants().find(is_there).map(Tenant::zone_key));
            let Some(zone_key) = *zone_key else { continue };
            let memory =
                Memory { allocatable: host.allocatable.get("memory"), used: host.used.get("memory"), planned: 0 };
            let drawn =
                Host { name: Some(name), ready: !host.down, cordoned: host.cordoned, memory, machines: Vec::new() };
            hosts.insert(&host.id, ((site_name(&host.id.site), zone_key.of(host)), drawn));
        }
        for reserved in region.outcome.pools().flat_map(|(_, pool)| &pool.reservations) {
            if let Some((_, Host { memory, .. })) = hosts.get_mut(&reserved.host) {
                let share = if reserved.purpose == Purpose::Run { &mut memory.used } else { &mut memory.planned };
                *share = share.saturating_add(reserved.request.get("memory"));
            }
        }
        let mut unseen: BTreeMap<_, Host> = BTreeMap::new();
        for (tenant, outcome) in
            region.clusters().flat_map(|cluster| cluster.pools.iter().map(|pool| (&cluster.tenant, pool)))
        {
            let pool = self.pools.len();
            let summary = Summary::as_it_runs(outcome);
            self.pools.push(Legend { key: key(pool), running: summary.running, summary });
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
                host.machines.push(Mark { pool, running: place.state == PlaceState::Running });
            }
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

    /// The hosts to draw, and a line for the rest. Those in trouble come first, then the fullest.
    pub(super) fn excerpt<'z>(&self, zone: &'z Zone<'a>, all_hosts: bool) -> (Vec<&'z Host<'a>>, Option<String>) {
        let mut hosts: Vec<_> = zone.hosts.iter().collect();
        let room = (MOST_HOSTS / self.zones.len().max(1)).clamp(FEWEST_HOSTS_PER_ZONE, MOST_HOSTS_PER_ZONE);
        if all_hosts || hosts.len() <= room || self.zones.iter().map(Zone::host_count).sum::<usize>() <= MOST_HOSTS {
            return (hosts, None);
        }
        hosts.sort_by_key(|host| (host.name.is_some(), host.trouble().is_none(), Reverse(host.memory.split(1000).1)));
        let rest = hosts.split_off(room);
        let machines = counted(rest.iter().map(|host| host.machines.len()).sum(), "machine");
        (hosts, Some(format!("and {} with {machines}; --all-hosts shows them", counted(rest.len(), "more host"))))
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

impl Zone<'_> {
    fn host_count(&self) -> usize {
        self.hosts.iter().filter(|host| host.name.is_some()).count()
    }

    pub(super) fn memory(&self) -> Memory {
        self.hosts.iter().map(|host| host.memory).fold(Memory::default(), |sum, host| Memory {
            allocatable: sum.allocatable.saturating_add(host.allocatable),
            used: sum.used.saturating_add(host.used),
            planned: sum.planned.saturating_add(host.planned),
        })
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

impl Memory {
    /// Where the used part of a bar ends, and where the planned part does.
    pub(super) fn split(self, width: usize) -> (usize, usize) {
        let scale =
            |bytes: i64| ((bytes as f64 / self.allocatable.max(1) as f64).min(1.0) * width as f64).round() as usize;
        (scale(self.used), scale(self.used.saturating_add(self.planned)).max(scale(self.used)))
    }

    pub(super) fn caption(self) -> Option<String> {
        let percent = self.used.saturating_add(self.planned) as f64 * 100.0 / self.allocatable as f64;
        (self.allocatable > 0).then(|| format!("{percent:3.0}% of {}", Resources::display("memory", self.allocatable)))
    }
}
