//! Machines that are decided and that the scheduler has not placed. Their planned host may no longer be true.

use std::collections::BTreeMap;

use berth_placement::{Host, HostId, Resources, Shape, admits};

use super::{place::Placed, refusals::may_move, sorted::SortedPool};

/// What pending machines will take from each host, and each pool's machines of one revision there.
#[derive(Default)]
struct Promises {
    resources: BTreeMap<HostId, Resources>,
    peers: BTreeMap<(usize, String, HostId), u32>,
}

impl Promises {
    fn add(&mut self, pool: usize, placed: &Placed) {
        for reservation in placed.reservations() {
            self.resources.entry(reservation.host).or_default().add_all(&reservation.request);
        }
        let Some(host) = &placed.place.host else { return };
        *self.peers.entry((pool, placed.place.revision.clone(), host.clone())).or_default() += 1;
    }

    fn can_take(&self, host: &Host, pool: usize, revision: &str, shape: &Shape) -> bool {
        let promised = |resource| self.resources.get(&host.id).map_or(0, |promised| promised.get(resource));
        let peers = || *self.peers.get(&(pool, revision.into(), host.id.clone())).unwrap_or(&0);
        shape.request.iter().all(|(resource, needed)| {
            host.held_against(shape.priority_on(host), resource) + promised(resource) + needed
                <= host.allocatable.get(resource)
        }) && shape.max_per_host.is_none_or(|limit| peers() < limit)
            && admits(shape, host)
    }
}

/// The disks that were made with it have gone where its planned host cannot reach them.
fn is_parted_from_its_disks(placed: &Placed, hosts: &BTreeMap<&HostId, &Host>) -> bool {
    let host = placed.place.host.as_ref().and_then(|id| hosts.get(id));
    let Some((vm, host)) = placed.place.vm.as_ref().zip(host) else { return false };
    !vm.own_disks.is_empty() && vm.disks.iter().any(|attached| !attached.disk.is_usable_from(host))
}

/// Deals with each pending machine whose planned host can no longer take it.
///
/// If it was left to the scheduler, that host was only a guess, so it is counted on another: counted where it cannot
/// be, it would make room appear elsewhere. If the scheduler has refused it, it is planned again. One that is refused
/// for a reason that a new plan would not see keeps its place, and is left to the search for a zone.
pub(crate) fn review(hosts: &[Host], pools: &mut [&mut SortedPool]) {
    if hosts.is_empty() || !pools.iter().flat_map(|sorted| &sorted.state.placed).any(|placed| placed.is_pending) {
        return;
    }
    let mut promises = Promises::default();
    for (pool, sorted) in pools.iter().enumerate() {
        sorted.state.placed.iter().filter(|placed| !placed.is_pending).for_each(|placed| promises.add(pool, placed));
    }
    let by_name: BTreeMap<_, _> = hosts.iter().map(|host| (&host.id, host)).collect();
    let mut displaced = Vec::new();
    for is_steered in [true, false] {
        for (pool, sorted) in pools.iter().enumerate() {
            for (at, placed) in sorted.state.placed.iter().enumerate().filter(|(_, placed)| {
                placed.is_pending && !placed.is_provisional() && placed.is_steered() == is_steered
            }) {
                let host = placed.place.host.as_ref().and_then(|name| by_name.get(name));
                match host.zip(placed.shape.as_ref()) {
                    Some((host, shape)) if promises.can_take(host, pool, &placed.place.revision, shape) => {
                        promises.add(pool, placed)
                    }
                    _ => displaced.push((pool, at)),
                }
            }
        }
    }
    // From the back, so that removing one shifts none that is still to come.
    displaced.sort_unstable();
    let mut movable = BTreeMap::new();
    for (pool, at) in displaced.into_iter().rev() {
        let sorted = &mut *pools[pool];
        let may_follow_disks = *movable.entry(pool).or_insert_with(|| may_move(&sorted.state));
        let placed = &mut sorted.state.placed[at];
        let Some(shape) = &placed.shape else { continue };
        let mut in_zone = hosts
            .iter()
            .filter(|host| !placed.is_steered() && sorted.state.tenant.zone_key().of(host) == placed.place.zone);
        match in_zone.find(|host| promises.can_take(host, pool, &placed.place.revision, shape)) {
            Some(host) => placed.place.host = Some(host.id.clone()),
            None if placed.anchor().is_some() => {}
            None if may_follow_disks && is_parted_from_its_disks(placed, &by_name) => {}
            None if placed.is_refused => {
                sorted.unplaced.extend(
                    sorted.state.placed.remove(at).place.machine.map(|(member, decision)| (member, decision.vm)),
                );
                continue;
            }
            None => {}
        }
        promises.add(pool, &sorted.state.placed[at]);
    }
}
