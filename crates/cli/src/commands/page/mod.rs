//! The fleet as one HTML file that needs no server and no network. Its data is JSON, which a small script draws as text.

use std::collections::BTreeMap;

use anyhow::Result;
use berth_fleet::{Action, Schedule};
use berth_model::{ObjectKey, key_of};
use berth_placement::{HostId, PoolId};
use serde::Serialize;

use super::{picture::Picture, problems::Problem};
use crate::{pools::zone_name, world::Region};

type Amounts<'a> = BTreeMap<&'a str, i64>;

/// `page.js` declares the same types.
#[derive(Default, Serialize)]
pub(super) struct Page<'a> {
    headline: String,
    problems: Vec<Card<'a>>,
    zones: Vec<Zone<'a>>,
    hosts: Vec<Host<'a>>,
    pools: Vec<Pool<'a>>,
    machines: Vec<Machine<'a>>,
    waves: Vec<Wave>,
    #[serde(skip)]
    host_at: BTreeMap<&'a HostId, usize>,
    #[serde(skip)]
    machine_at: BTreeMap<ObjectKey, usize>,
}

#[derive(Serialize)]
struct Card<'a> {
    heading: String,
    cause: &'a str,
    #[serde(flatten)]
    problem: &'a Problem,
}

#[derive(Serialize)]
struct Zone<'a> {
    site: &'a str,
    name: &'a str,
}

#[derive(Serialize)]
struct Host<'a> {
    name: &'a str,
    zone: usize,
    state: &'a str,
    room: Amounts<'a>,
    /// With its machines.
    taken: Amounts<'a>,
}

#[derive(Serialize)]
struct Pool<'a> {
    cluster: String,
    name: &'a str,
    replicas: u32,
    running: usize,
    /// How many more would start.
    more: Option<u32>,
    reason: String,
    size: Amounts<'a>,
}

#[derive(Serialize)]
struct Machine<'a> {
    name: &'a str,
    pool: usize,
    host: usize,
    running: bool,
}

#[derive(Serialize)]
struct Wave {
    hosts: Vec<usize>,
    moves: Vec<Move>,
}

#[derive(Serialize)]
struct Move {
    machine: usize,
    action: Action,
    /// The host that it is on afterwards.
    host: Option<usize>,
}

impl<'a> Page<'a> {
    pub(super) fn new(headline: String, picture: &'a Picture<'a>, problems: &'a [Problem], regions: &[Region]) -> Self {
        let card = |problem: &'a Problem| Card { heading: problem.heading(), cause: problem.cause(), problem };
        let mut page = Self { headline, problems: problems.iter().map(card).collect(), ..Self::default() };
        let capacity: BTreeMap<_, _> = regions.iter().flat_map(|region| region.outcome.capacity_as_planned()).collect();
        for pool in &picture.pools {
            let summary = &pool.summary;
            let [namespace, cluster, name, kind] =
                [summary.namespace, summary.cluster, summary.name, summary.kind].map(String::from);
            page.pools.push(Pool {
                cluster: summary.cluster_key(),
                name: summary.name,
                replicas: summary.replicas,
                running: pool.running,
                more: capacity.get(&PoolId { namespace, cluster, name, kind }).copied(),
                reason: summary.reason.to_string(),
                size: pool.size.iter().collect(),
            });
        }
        for zone in &picture.zones {
            zone.hosts.iter().for_each(|host| page.add_host(host));
            page.zones.push(Zone { site: zone.site_name.unwrap_or_default(), name: zone_name(zone.name) });
        }
        page
    }

    /// To the zone that is added next.
    fn add_host(&mut self, host: &'a super::picture::Host<'a>) {
        let at = self.hosts.len();
        let gauges = || host.room.0.iter();
        self.hosts.push(Host {
            name: host.label(),
            zone: self.zones.len(),
            state: host.trouble().unwrap_or_default(),
            room: gauges().map(|(resource, gauge)| (*resource, gauge.allocatable)).collect(),
            taken: gauges().map(|(resource, gauge)| (*resource, gauge.taken())).collect(),
        });
        self.host_at.extend(host.id.map(|id| (id, at)));
        for mark in &host.machines {
            self.machine_at.extend(mark.member.map(|member| (key_of(&*member.machine), self.machines.len())));
            let name = mark.member.map_or("(not made yet)", |member| &member.name);
            self.machines.push(Machine { name, pool: mark.pool, host: at, running: mark.running });
        }
    }

    /// The picture must be of the schedule's own fleet.
    pub(super) fn with_waves(mut self, schedule: &Schedule) -> Self {
        for wave in &schedule.waves {
            let leavings = wave.steps.iter().filter(|step| step.action != Action::Start);
            let moves = leavings.zip(&wave.planned).filter_map(|(step, (machine, planned))| {
                let target =
                    step.host.as_ref().zip(planned.target.as_ref()).map(|(source, room)| source.site.host(&room.host));
                let host = target.and_then(|target| self.host_at.get(&target).copied());
                Some(Move { machine: *self.machine_at.get(machine)?, action: step.action, host })
            });
            let hosts = wave.hosts.iter().filter_map(|host| self.host_at.get(host).copied());
            self.waves.push(Wave { hosts: hosts.collect(), moves: moves.collect() });
        }
        for blocked in &schedule.blocked {
            self.host_at.get(&blocked.host).into_iter().for_each(|&at| self.hosts[at].state = "blocked");
        }
        self
    }

    pub(super) fn html(&self) -> Result<String> {
        // With no `<` in it, no name can end the element. Control characters stay off a terminal too.
        let mut data = String::new();
        for character in serde_json::to_string(self)?.chars() {
            match character {
                '<' | '\u{7f}'..='\u{9f}' => data += &format!("\\u{:04x}", u32::from(character)),
                _ => data.push(character),
            }
        }
        let [body, style, script] = [include_str!("page.html"), include_str!("page.css"), include_str!("page.js")];
        Ok(format!(
            "{body}<style>\n{style}</style>\n<script type=\"application/json\" id=\"data\">{data}</script>\n\
             <script type=\"module\">\n{script}</script>\n"
        ))
    }
}
