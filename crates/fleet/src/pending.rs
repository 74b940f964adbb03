//! Machines that are decided and that the scheduler has not placed. Their planned host may no longer be true.

use std::collections::BTreeMap;

use berth_placement::{Host, Resources, Shape, admits};

use crate::demand::{Demand, Seated};

/// What pending machines will take from each host, and each pool's machines of one revision there.
#[derive(Default)]
struct Promises {
    resources: BTreeMap<String, Resources>,
    peers: BTreeMap<(usize, String, String), u32>,
}

impl Promises {
    fn add(&mut self, pool: usize, seated: &Seated) {
        let Some(host) = &seated.seat.host else { return };
        seated.shape.iter().for_each(|shape| self.resources.entry(host.clone()).or_default().add_all(&shape.request));
        *self.peers.entry((pool, seated.seat.revision.clone(), host.clone())).or_default() += 1;
    }

    fn can_take(&self, host: &Host, pool: usize, revision: &str, shape: &Shape) -> bool {
        let promised = |resource| self.resources.get(&host.name).map_or(0, |promised| promised.get(resource));
        let peers = || *self.peers.get(&(pool, revision.into(), host.name.clone())).unwrap_or(&0);
        shape.request.iter().all(|(resource, needed)| {
            host.used.get(resource) + promised(resource) + needed <= host.allocatable.get(resource)
        }) && shape.max_per_host.is_none_or(|limit| peers() < limit)
            && admits(shape, host)
    }
}

/// Deals with each pending machine whose planned host can no longer take it.
///
/// If it was left to the scheduler, that host was only a guess, so it is counted on another: counted where it cannot
/// be, it would make room appear elsewhere. If the scheduler has refused it, it is planned again. One that is refused
/// for a reason that Berth cannot see keeps its place, or it would be replaced for ever.
pub(crate) fn review(hosts: &[Host], demands: &mut [Demand]) {
    if hosts.is_empty() || !demands.iter().flat_map(|demand| &demand.seated).any(|seated| seated.is_pending) {
        return;
    }
    let mut promises = Promises::default();
    for (pool, demand) in demands.iter().enumerate() {
        demand.seated.iter().filter(|seated| !seated.is_pending).for_each(|seated| promises.add(pool, seated));
    }
    let by_name: BTreeMap<_, _> = hosts.iter().map(|host| (&host.name, host)).collect();
    let mut displaced = Vec::new();
    for is_steered in [true, false] {
        for (pool, demand) in demands.iter().enumerate() {
            for (at, seated) in demand
                .seated
                .iter()
                .enumerate()
                .filter(|(_, seated)| seated.is_pending && seated.is_steered() == is_steered)
            {
                let host = seated.seat.host.as_ref().and_then(|name| by_name.get(name));
                match host
                    .zip(seated.shape.as_ref())
                    .is_some_and(|(host, shape)| promises.can_take(host, pool, &seated.seat.revision, shape))
                {
                    true => promises.add(pool, seated),
                    false => displaced.push((pool, at)),
                }
            }
        }
    }
    // From the back, so that removing one shifts none that is still to come.
    displaced.sort_unstable();
    for (pool, at) in displaced.into_iter().rev() {
        let demand = &mut demands[pool];
        let seated = &mut demand.seated[at];
        let Some(shape) = &seated.shape else { continue };
        let mut in_zone =
            hosts.iter().filter(|host| !seated.is_steered() && host.zone(demand.tenant.zone_key()) == seated.seat.zone);
        match in_zone.find(|host| promises.can_take(host, pool, &seated.seat.revision, shape)) {
            Some(host) => seated.seat.host = Some(host.name.clone()),
            None if seated.is_refused => {
                demand
                    .unseated
                    .extend(demand.seated.remove(at).seat.machine.map(|(member, decision)| (member, decision.vm)));
                continue;
            }
            None => {}
        }
        promises.add(pool, &demand.seated[at]);
    }
}
