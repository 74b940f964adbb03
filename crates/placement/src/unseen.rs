//! The zones of sites whose hosts cannot be read, among others whose hosts can.

use std::collections::BTreeMap;

use crate::{
    eligibility::zone_objections,
    host::{HOSTNAME, Host, Labels},
    ids::SiteId,
    input::{Batch, Pool},
    resources::Resources,
    zones,
};

/// A stand-in looks all but one of so many parts full, so that a zone whose room is known is preferred.
const PARTS: i64 = 16;

/// The zones that `batch` may enter on sites whose hosts cannot be read.
fn unseen_zones<'a>(pool: &'a Pool, batch: &'a Batch) -> impl Iterator<Item = (&'a SiteId, &'a str)> {
    let unseen = batch.shape.each_site().filter_map(|(site, shape)| Some((site.filter(|site| site.is_unseen)?, shape)));
    unseen.flat_map(move |(site, shape)| {
        let offered = pool.offered_zones.iter().flatten().map(String::as_str);
        let is_open = move |zone: &&str| {
            zones::allows(pool, batch, zone) && zone_objections(shape, &pool.zone_key.label, zone).next().is_none()
        };
        offered.filter(is_open).map(move |zone| (site, zone))
    })
}

impl Pool {
    /// Whether a machine of its template may start in `zone`, or with `None` in any zone, where room cannot be checked.
    pub fn may_go_unseen(&self, zone: Option<&str>) -> bool {
        let mut unseen = self.batches.iter().take(1).flat_map(|template| unseen_zones(self, template));
        unseen.any(|(_, unseen)| zone.is_none_or(|zone| zone == unseen))
    }
}

/// Made-up hosts that hold whatever the pools could send to those zones.
pub(crate) fn stand_ins(pools: &[&Pool]) -> Vec<Host> {
    let mut zones: BTreeMap<(&SiteId, &str, &str), (u32, Resources)> = BTreeMap::new();
    for pool in pools {
        for batch in &pool.batches {
            let machines = batch.count + pool.surge + 1;
            let keeps_apart =
                pool.control_plane || batch.shape.max_per_host.is_some() || !batch.shape.hard_spread.is_empty();
            for (site, zone) in unseen_zones(pool, batch) {
                let (hosts, room) = zones.entry((site, &pool.zone_key.label, zone)).or_default();
                *hosts = (*hosts).max(if keeps_apart { machines } else { 1 });
                let on_each = if keeps_apart { 1 } else { i64::from(machines) };
                let request = batch.shape.on(site).into_iter().flat_map(|shape| shape.request.iter());
                request.for_each(|(name, amount)| room.add(name, amount.saturating_mul(on_each)));
            }
        }
    }
    let mut hosts = Vec::new();
    for ((site, label, zone), (count, room)) in zones {
        let times = |factor: i64| room.iter().map(|(name, amount)| (name, amount.saturating_mul(factor))).collect();
        for number in 0..count {
            let node = format!("stand-in {number} for {label} {zone}");
            let labels = Labels::from([(label.into(), zone.into()), (HOSTNAME.into(), node.clone())]);
            hosts.push(Host {
                id: site.host(&node),
                labels: labels.into(),
                allocatable: times(PARTS),
                used: times(PARTS - 1),
                ..Host::default()
            });
        }
    }
    hosts
}
