//! Finding a zone where the platform has the last word. A pool that is refused tries one zone after another. On a backend
//! that shows no hosts, Berth can also hand over the first pools as one batch.
//!
//! A refused VM can come up at any moment until it is gone. So a pool leaves a zone in two steps: its machines get
//! provisional decisions, under which the old VMs are deleted, and the new ones are made only when none is left.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use berth_api::{Finding, PoolKind, Reason};
use berth_model::{Anchor, VmState};
use berth_placement::{Host, Steering};
use k8s_openapi::jiff::Timestamp;

use super::{place::Placed, policy::Policy, pool::PoolState, refusals::Refusals, region::Region, sorted::SortedPool};

/// A VM that waits for the platform longer than this needs someone's attention.
const LONG_WAIT: Duration = Duration::from_secs(600);

/// The scheduler refuses many a Pod for a moment, as while the one before it ends.
const LONGEST_HESITATION: Duration = Duration::from_secs(30);

/// How far a pool is in its search for a zone.
#[derive(Debug, Default)]
pub(crate) struct ZoneSearch {
    /// The zones that it may use; `None` for all.
    pub offered: Option<BTreeSet<String>>,
    /// Berth chooses none, and leaves that to the scheduler or to the platform's group.
    pub is_for_any_zone: bool,
    pub group_placement: GroupPlacement,
    pub refusals: Refusals,
    /// Machines that are planned anew and may still have a VM, by name, each with that VM's zone.
    pub leaving: BTreeMap<String, String>,
    /// Why they are, if they have only just begun to leave.
    pub news: Option<Finding>,
    /// Why none of the pool's machines may get a new place yet.
    pub hold: Option<Finding>,
    /// Machines whose VM has waited for long, by name.
    pub overdue: BTreeSet<String>,
    /// When the next wait runs out.
    pub deadline: Option<Timestamp>,
}

impl ZoneSearch {
    /// Whether a wait that began at `since` has run out. If not, its end is noted.
    fn has_run_out(&mut self, since: Option<Timestamp>, length: Duration, policy: &Policy) -> bool {
        let end = since.and_then(|since| since.checked_add(length).ok());
        let Some((end, now)) = end.zip(policy.now) else { return false };
        if end > now {
            self.deadline = Some(self.deadline.map_or(end, |earliest| earliest.min(end)));
        }
        end <= now
    }

    /// Whether a machine's place in `zone` must wait for a VM elsewhere to go.
    pub(crate) fn is_provisional(&self, machine: &str, zone: &str, is_spread: bool) -> bool {
        match is_spread {
            true => self.leaving.get(machine).is_some_and(|left| left != zone),
            false => self.leaving.values().any(|left| left != zone),
        }
    }
}

/// A pool's part in the batch whose zones the platform chooses.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum GroupPlacement {
    /// None, or none any more.
    #[default]
    Outside,
    /// Its VMs are made with no zone, and kept out of the group until the batch is whole.
    Gathering,
    /// The platform has the batch. More machines must wait for the answer, or they could land elsewhere.
    Submitted,
}

/// Reviews the pools of one Cluster.
pub(crate) fn review(pools: &mut [SortedPool], region: &Region) -> Vec<ZoneSearch> {
    let policy = region.policy;
    let start = |sorted @ SortedPool { state: pool, .. }: &SortedPool| {
        let has_zone = pool.spec.failure_domain.is_some() || pool.recorded.is_some_and(|record| record.zone.is_some());
        let offered = open_zones(sorted);
        let is_for_any_zone = !policy.chooses_zones && !has_zone;
        ZoneSearch { offered, is_for_any_zone, ..ZoneSearch::default() }
    };
    let mut searches: Vec<_> = pools.iter().map(start).collect();
    if pools.iter().any(|pool| pool.state.tenant.backend().platform.abilities().has_hosts) {
        pools.iter_mut().zip(&mut searches).for_each(|(pool, search)| heed_scheduler(pool, search, region));
        return searches;
    }
    for (pool, search) in pools.iter_mut().zip(&mut searches) {
        time_waits(&mut pool.state, search, policy);
    }
    let (open, stage) = group_placement(pools, policy);
    for (at, (pool, search)) in pools.iter_mut().zip(&mut searches).enumerate() {
        if open.contains(&at) && stage != GroupPlacement::Outside {
            (search.group_placement, search.is_for_any_zone) = (stage, true);
        }
        heed_refusals(pool, search, policy);
        if search.group_placement == GroupPlacement::Submitted {
            search.hold =
                Some(Reason::WaitingForPlan.because("DRS is choosing the zones of the cluster's first pools"));
        }
    }
    searches
}

fn heed_refusals(pool: &mut SortedPool, search: &mut ZoneSearch, policy: &Policy) {
    search.refusals = Refusals::of(pool, &search.offered.clone().unwrap_or_default(), policy);
    let since = search.refusals.since.as_ref().map(|since| since.0);
    search.has_run_out(since, policy.zone_retry_interval, policy);
    leave(pool, search);
}

/// For the refusals that Berth cannot account for. The others have had their machines planned again.
fn heed_scheduler(pool: &mut SortedPool, search: &mut ZoneSearch, region: &Region) {
    let state = &mut pool.state;
    let has_record = state.recorded.is_some_and(|record| !record.refused_zones.is_empty());
    if !has_record && !state.placed.iter().any(|placed| placed.is_refused || placed.is_provisional()) {
        return;
    }
    for placed in state.placed.iter_mut().filter(|placed| placed.is_refused && !placed.is_provisional()) {
        let instance = placed.place.vm.as_ref().and_then(|vm| vm.instance.as_ref());
        let since = instance.and_then(|instance| instance.refused_since.as_ref().or(instance.created.as_ref()));
        let patience = match is_preempting(placed, region.hosts()) {
            true => LONG_WAIT,
            false => LONGEST_HESITATION.min(region.policy.zone_retry_interval / 2),
        };
        let has_lasted =
            region.policy.now.is_none() || search.has_run_out(since.map(|since| since.0), patience, region.policy);
        placed.is_refused = has_lasted && !unpin(placed);
    }
    let tenant = state.tenant;
    let all_zones = || {
        tenant
            .sites()
            .iter()
            .flat_map(|site| &site.inventory.hosts)
            .flat_map(|hosts| hosts.zones(tenant.zone_label()))
            .collect()
    };
    let usual = search.offered.clone();
    search.offered.get_or_insert_with(all_zones);
    heed_refusals(pool, search, region.policy);
    if search.refusals.zones.is_empty() {
        search.offered = usual;
    }
}

/// Whether it is refused only until Pods of a lower priority have left its host.
fn is_preempting(placed: &Placed, hosts: &[Host]) -> bool {
    let host = hosts.iter().find(|host| Some(&host.id) == placed.place.host.as_ref());
    host.zip(placed.shape.as_ref()).is_some_and(|(host, shape)| {
        let is_short =
            shape.request.iter().any(|(name, needed)| host.used.get(name) + needed > host.allocatable.get(name));
        is_short && host.preemptible(shape.priority_on(host)).next().is_some()
    })
}

/// The fault may be that host's alone, so the scheduler first gets the whole zone. Returns whether there was a pin.
fn unpin(placed: &mut Placed) -> bool {
    let Some((_, decision)) = &mut placed.place.machine else { return false };
    let is_pinned = decision.assignment.steering == Steering::Pin;
    if is_pinned {
        decision.assignment.steering = Steering::Free;
        placed.place.is_new = true;
    }
    // The VM that still has the pin says nothing of the zone.
    is_pinned || placed.place.vm.as_ref().is_some_and(|vm| decision.supersedes(vm))
}

/// The pool's zones, less those on sites that do not answer.
fn open_zones(SortedPool { state: pool, unplaced }: &SortedPool) -> Option<BTreeSet<String>> {
    let tenant = pool.tenant;
    let mut zones = pool.offered_zones()?;
    zones.retain(|zone| tenant.site_of_zone(zone).is_ok());
    if pool.spec.kind == PoolKind::ControlPlane && tenant.sites().len() > 1 {
        let asked = unplaced.iter().filter_map(|(member, _)| member.failure_domain.clone());
        zones = &zones & &tenant.control_plane_zones().into_iter().chain(asked).collect();
    }
    Some(zones)
}

/// The platform keeps silent when it refuses a batch, so a silence that lasts counts as a refusal.
fn time_waits(pool: &mut PoolState, search: &mut ZoneSearch, policy: &Policy) {
    for placed in pool.placed.iter_mut().filter(|placed| !placed.has_run() && !placed.place.is_leaving()) {
        let Some(((member, _), vm)) = placed.place.machine.as_ref().zip(placed.place.vm.as_ref()) else { continue };
        let asked = vm.awaits_zone_since.as_ref().map(|since| since.0);
        placed.is_refused |= search.has_run_out(asked, policy.batch_timeout, policy);
        let waiting = vm.created.as_ref().filter(|_| matches!(vm.state, VmState::Waiting(..))).map(|since| since.0);
        if search.has_run_out(waiting, LONG_WAIT, policy) {
            search.overdue.insert(member.name.clone());
        }
    }
}

/// Takes their places from the machines that can leave a zone that was given up, or a batch that has ended.
fn leave(SortedPool { state: pool, unplaced }: &mut SortedPool, search: &mut ZoneSearch) {
    let refused = search.refusals.zones.clone();
    let is_in_batch = search.is_for_any_zone;
    let should_leave = |placed: &Placed| match placed.is_zoneless() {
        true => !is_in_batch && !placed.has_run(),
        false => refused.contains(&placed.place.zone),
    };
    let is_leaving = |placed: &mut Placed| (should_leave(placed) || placed.is_provisional()) && can_leave(placed);
    for placed in pool.placed.extract_if(.., is_leaving) {
        let news = why_it_leaves(&placed);
        let may_have_vm = placed.place.vm.is_some() || !placed.is_provisional();
        let Some((member, decision)) = placed.place.machine else { continue };
        if may_have_vm {
            search.leaving.insert(member.name.clone(), placed.place.zone);
        }
        if !decision.is_provisional {
            search.news = search.news.take().or(news);
        }
        unplaced.push((member, decision.vm));
    }
    pool.placed.iter_mut().filter(|placed| placed.is_provisional()).for_each(stay);

    let left_behind = pool.placed.iter().find(|placed| should_leave(placed) && !pool.is_spread());
    search.hold = left_behind.map(why_it_holds);
    let held_to = left_behind.map(|placed| placed.place.zone.clone());
    if let Some(offered) = &mut search.offered {
        offered.retain(|zone| !refused.contains(zone) || Some(zone) == held_to.as_ref());
    }
}

fn can_leave(placed: &Placed) -> bool {
    if placed.has_run() || placed.place.is_leaving() {
        return false;
    }
    match &placed.place.vm {
        None => true,
        Some(vm) if vm.state == VmState::Deleting => true,
        Some(vm) => vm.anchor.is_none() && (placed.is_refused || vm.awaits_group),
    }
}

/// The platform has taken the VM on after all, so its decision follows it.
fn stay(placed: &mut Placed) {
    let place = &mut placed.place;
    if let Some((_, decision)) = place.machine.as_mut().filter(|(member, _)| !member.is_deleting) {
        (decision.zone, decision.is_for_any_zone) = (place.zone.clone(), place.zone.is_empty());
        (decision.is_provisional, place.is_new) = (false, true);
        decision.assignment.host = None;
        decision.assignment.steering = Steering::Free;
    }
}

fn why_it_leaves(placed: &Placed) -> Option<Finding> {
    let vm = placed.place.vm.as_ref().filter(|_| placed.is_refused)?;
    let zone = &placed.place.zone;
    Some(match &vm.state {
        VmState::Unschedulable(words) if !zone.is_empty() => {
            Reason::ZoneRefused.because(format!("zone {zone} refuses VM {}: {words}", vm.id.name))
        }
        _ => Reason::PlacementTimedOut
            .because(format!("DRS has chosen no zone for VM {}; VM Operator's log says why", vm.id.name)),
    })
}

fn why_it_holds(placed: &Placed) -> Finding {
    let machine = placed.place.machine.as_ref().map_or("", |(member, _)| &member.name);
    let refusal = why_it_leaves(placed).map(|finding| finding.message);
    let kept = match placed.anchor() {
        Some(Anchor::Disk(claim)) => format!("its disk {claim}"),
        _ => "it".into(),
    };
    match refusal {
        Some(refusal) => Reason::VMUnschedulable.because(format!(
            "{refusal}. The pool stays, since {kept} exists there; make room, or delete the pool's Machines to try \
             another zone"
        )),
        None => Reason::WaitingForPlan.because(format!("the pool's zone depends on what becomes of machine {machine}")),
    }
}

fn is_listed(placed: &Placed) -> bool {
    placed.place.vm.as_ref().is_some_and(|vm| !vm.awaits_group)
}

/// The positions of the pools whose zones the platform is yet to choose, and how far it is.
fn group_placement(pools: &[SortedPool], policy: &Policy) -> (Vec<usize>, GroupPlacement) {
    let mut bound = BTreeSet::new();
    for spec in pools.iter().map(|pool| &pool.state.spec) {
        let placements = spec.template.iter().flat_map(|template| &template.placement);
        let others = placements.flat_map(|placement| placement.same_zone_as.iter().chain(&placement.apart_from));
        bound.extend(others.flat_map(|other| [other, &spec.name]));
    }
    // A batch honours neither disks' zones nor hard rules between pools.
    let qualifies = |pool: &PoolState| {
        let spec = &pool.spec;
        policy.chooses_zones
            && pool.tenant.berth_cluster.spec.leaves_first_zones_to_platform()
            && spec.template.as_ref().is_ok_and(|template| template.disks.is_empty())
            && !pool.is_spread()
            && spec.kind != PoolKind::ControlPlane
            && spec.failure_domain.is_none()
            && spec.alias.iter().chain([&spec.name]).all(|name| !bound.contains(name))
    };
    let is_past_it =
        |placed: &Placed| !placed.is_zoneless() || placed.is_provisional() || placed.is_refused || placed.has_run();
    let is_settled = |pool: &PoolState| {
        pool.recorded.is_some_and(|record| record.zone.is_some()) || pool.placed.iter().any(is_past_it)
    };
    let (settled, open): (Vec<_>, Vec<_>) =
        (0..pools.len()).filter(|&at| qualifies(&pools[at].state)).partition(|&at| is_settled(&pools[at].state));
    let stage = match open.iter().flat_map(|&at| &pools[at].state.placed).any(is_listed) {
        true => GroupPlacement::Submitted,
        false if settled.is_empty() => GroupPlacement::Gathering,
        false => GroupPlacement::Outside,
    };
    (open, stage)
}
