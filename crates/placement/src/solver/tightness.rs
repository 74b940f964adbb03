//! Whether the scheduler, placing one machine at a time as it likes, could do worse than the plan.

use std::collections::{BTreeMap, BTreeSet};

use super::packing::Packing;

/// All of a zone's machines are steered or none is, since one left free could take the room of one that is not.
pub(super) fn needs_steering(packing: &Packing) -> bool {
    let jobs = || (0..packing.jobs.len()).filter(|&job| packing.placed(job) > 0);
    // Under a limit, the host that a rollout's new machine takes decides whether a later one finds any.
    let is_limited_rollout = |job: usize| packing.jobs[job].limit.is_some() && !packing.jobs[job].outgoing.is_empty();
    let respects_preferences = || jobs().all(|job| !packing.jobs[job].has_preferences);
    is_tight(packing)
        || jobs().any(is_limited_rollout)
        || (respects_preferences() && crowded(packing).any(|(job, peers)| could_end_uneven(packing, job, peers)))
}

/// The jobs here that have several peers on some host, each with the most on one.
fn crowded(packing: &Packing) -> impl Iterator<Item = (usize, u32)> {
    let mut most: BTreeMap<usize, u32> = BTreeMap::new();
    for (host, job) in packing.machines() {
        let this = &packing.jobs[job];
        let is_here = |host: &usize| this.eligible[*host] && packing.zone.hosts.binary_search(host).is_ok();
        let earlier = || this.peers.iter().filter(|(host, _)| is_here(host)).map(|(_, peers)| *peers).fold(0, u32::max);
        let most = most.entry(job).or_insert_with(earlier);
        *most = packing.peers(host, job).max(*most);
    }
    most.into_iter().filter(|(_, peers)| *peers > 1)
}

/// It may say yes needlessly, which costs a pin. It must never say no wrongly.
fn is_tight(packing: &Packing) -> bool {
    let jobs: Vec<_> = (0..packing.jobs.len()).filter(|&job| packing.placed(job) > 0).collect();
    let machines: u64 = jobs.iter().map(|&job| u64::from(packing.placed(job))).sum();
    let largest: Vec<i64> = (0..packing.zone.columns)
        .map(|column| jobs.iter().map(|&job| packing.jobs[job].request[column]).max().unwrap_or(0))
        .collect();
    let empty = packing.emptied();
    let mut jobs_by_tally = vec![0; packing.jobs.len()];
    jobs.iter().for_each(|&job| jobs_by_tally[packing.jobs[job].tally] += 1);
    let is_intricate = |job: usize| {
        let this = &packing.jobs[job];
        let shares_tally = jobs_by_tally[this.tally] > 1;
        match (packing.zone.skews[job].len(), this.limit) {
            // A control plane's rule can only forbid hosts, so a higher limit rests on the plan alone.
            (0, Some(limit)) => shares_tally || (this.control_plane && limit > 1),
            (0, None) => false,
            (constraints, _) => constraints > 1 || jobs.len() > 1,
        }
    };
    let mut seen = BTreeSet::new();
    let mut can_be_stranded = |job: usize| {
        let this = &packing.jobs[job];
        let own = u64::from(packing.placed(job));
        let likeness =
            (this.eligible.as_ptr(), &this.request, this.limit, this.control_plane, &this.peers, &this.outgoing, own);
        seen.insert(likeness) && assured_room(&empty, job, &largest, machines - own, machines) < own
    };
    packing.zone.awaits_steered || jobs.iter().any(|&job| is_intricate(job) || can_be_stranded(job))
}

/// Whether the scheduler's own spreading could end less even than the plan.
///
/// Its reward for the host with fewer peers shrinks as the counts grow, while its reward for the emptier host does
/// not. From the second machine on a host, a large enough difference in load outvotes the spread.
fn could_end_uneven(packing: &Packing, job: usize, peers: u32) -> bool {
    const PERCENT_TIMES_PEERS: i128 = 50;
    let this = &packing.jobs[job];

    let hosts = || packing.hosts().filter(|&host| this.eligible[packing.zone.hosts[host]]);
    let percent_free = |host: usize| {
        let amounts = packing.free(host).iter().zip(&packing.zone.scored[host * packing.zone.columns..]);
        amounts.filter(|(_, all)| **all > 0).map(|(&free, &all)| i128::from(free) * 100 / i128::from(all)).min()
    };
    let gap = hosts().filter_map(percent_free).max().zip(hosts().filter_map(percent_free).min());
    gap.is_some_and(|(most, least)| (most - least) * i128::from(peers) > PERCENT_TIMES_PEERS)
}

/// The room that `job` keeps even if `rivals` machines, each as large as the largest, land where they hurt most.
fn assured_room(empty: &Packing, job: usize, largest: &[i64], rivals: u64, enough: u64) -> u64 {
    let this = &empty.jobs[job];
    // For each host: the machines that it takes before `job` no longer fits, and how many may be the job's own.
    let mut hosts: Vec<(u64, u64)> = Vec::new();
    let mut own_total = 0;
    for host in empty.hosts().filter(|&host| empty.room(host, job) > 0) {
        if this.control_plane && empty.outgoing(host, job) > 0 && rivals > 0 {
            continue;
        }
        let amounts = empty.free(host).iter().zip(&this.request).zip(largest).filter(|((_, needed), _)| **needed > 0);
        let slots =
            amounts.map(|((free, needed), largest)| ((free - needed) / largest + 1) as u64).fold(enough, u64::min);
        let own = slots.min(empty.below_limit(host, job).into());
        hosts.push((slots, own));
        own_total += own;
        // A rival takes at most one place away.
        if own_total >= enough {
            return own_total - rivals;
        }
    }
    hosts.sort_by(|(slots, own), (other_slots, other_own)| (slots * other_own).cmp(&(other_slots * own)));
    let mut rivals = rivals;
    for (slots, own) in hosts {
        let landed = rivals.min(slots);
        own_total -= own * landed / slots;
        rivals -= landed;
    }
    own_total
}
