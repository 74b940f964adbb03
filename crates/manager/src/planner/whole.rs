//! Plans every Cluster of a region. New machines get their places first, and what that means for the rest follows.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use berth_api::{Finding, Reason, VirtualMachineGroup};
use berth_fleet::{
    Assessment, ClusterOutcome, KeptPlan, Management, Mode, Outcome, PlaceState, PoolOutcome, Tenant, advise_on_room,
    assess, leftovers, marks, plan_region,
};
use berth_model::{ObjectKey, Store, key_of};
use berth_placement::PoolId;
use futures::future::join_all;
use k8s_openapi::jiff::Timestamp;
use tokio::task::spawn_blocking;

use super::{
    handles::Handles,
    orders, rebalancing,
    storing::{self, Held, Stored},
    topology,
};
use crate::{
    error::Error,
    shared::{
        caches::cluster_key,
        findings::{Findings, News},
        links::SiteState,
        regions::{RegionId, RegionMemory, SiteAddress},
    },
};

/// A leftover has no machine, so its deletion wakes nothing.
const LEFTOVERS_RECHECK: Duration = Duration::from_secs(60);

type Groups = Store<VirtualMachineGroup>;

pub(super) async fn run(handles: &Handles, region: &RegionId, sites: Vec<SiteAddress>) -> Result<(), Error> {
    let started = Instant::now();
    let (tenants, cut_off) = read_tenants(handles, region, &sites);
    let policy = topology::policy(handles, region);
    let management = handles.caches.snapshot();
    let groups = management.groups.clone();
    survey(handles, region, &sites, &management, &tenants);
    handles.regions.remember(region, |memory| {
        memory.kept = None;
        memory.agenda.start_whole(started);
    });
    let plan = move || (Arc::new(plan_region(&management, &tenants, Mode::Reconcile, &policy)), policy);
    let (outcome, policy) = spawn_blocking(plan).await?;
    let planning = started.elapsed();
    let held = remember_plan(handles, region, sites, &outcome, &groups);

    let marks = marks(&outcome);
    let marking = marks.iter().map(|(member, is_wanted)| orders::mark(handles, member, *is_wanted));
    let storing = outcome.clusters.iter().map(|cluster| {
        let group = groups.by_key(&key_of(&*cluster.tenant.cluster)).cloned();
        storing::store(handles, region, cluster, group, Some(&policy), &held)
    });
    // Marks race with Cluster API, so they go out first.
    let (marked, mut stored, assessed) = tokio::join!(join_all(marking), join_all(storing), assess_aside(&outcome));
    let (mut assessment, capacity, assessing) = assessed?;
    let machines = outcome.pools().map(|(_, pool)| pool.places.len()).sum();
    handles.regions.remember(region, |memory| memory.agenda.end_whole(planning + assessing, machines));
    handles.metrics.planned(region, &outcome.clusters, &assessment.health, &capacity);

    for (member, _) in
        outcome.pools().filter(|(_, pool)| held.contains_key(&pool.id)).flat_map(|(_, pool)| &pool.waiting)
    {
        assessment.advice.remove(&key_of(&*member.machine));
    }
    tell_machines(handles, region, |memory| &mut memory.advice, assessment.advice);
    let unstored = stored.iter().flat_map(|stored| stored.unstored.clone()).collect();
    tell_machines(handles, region, |memory| &mut memory.unstored, unstored);

    let ordered =
        join_all(assessment.orders.iter().map(|(member, order)| orders::evacuate(handles, member, order))).await;
    let written = marks.iter().map(|(member, _)| member).chain(assessment.orders.iter().map(|(member, _)| member));
    for (member, result) in written.zip(marked.into_iter().chain(ordered)) {
        let Some(cluster) = cluster_key(&*member.owner) else { continue };
        // The room that an order reserves is not in the kept plan, and the watch may not have told of it yet.
        handles.regions.remember(region, |memory| memory.agenda.note_change(&cluster));
        if let Err(error) = result {
            let own = outcome.clusters.iter().position(|other| key_of(&*other.tenant.cluster) == cluster);
            stored[own.unwrap_or_default()].errors.push(error);
        }
    }

    // What this run has stored is not in its outcome, so moves wait for one that has stored nothing.
    let is_unchanged =
        assessment.orders.is_empty() && outcome.clusters.iter().all(|cluster| cluster.new_machines().next().is_none());
    let rebalanced = if is_unchanged { rebalancing::run(handles, region, &outcome).await } else { Ok(()) };

    let news = outcome.clusters.iter().zip(&stored).map(|(cluster, stored)| news(cluster, stored, &held)).collect();
    let findings = Findings { outcome, health: assessment.health, capacity, news, cut_off };
    handles.regions.remember(region, |memory| memory.findings = Some(findings));
    handles.queues.reports.wake(region);
    stored.into_iter().flat_map(|stored| stored.errors).try_for_each(Err).and(rebalanced)
}

/// Returns the tenants, and the Clusters that have no site which answers. Passes a change of hosts on to the other workers.
fn read_tenants(
    handles: &Handles,
    region: &RegionId,
    sites: &[SiteAddress],
) -> (Vec<Tenant>, Vec<(ObjectKey, Finding)>) {
    let all = handles.links.on_sites(sites);
    let mut tenants = Vec::new();
    let mut cut_off = Vec::new();
    for (cluster, links) in &all {
        match handles.caches.tenant(cluster, links) {
            Some(tenant) => tenants.push(tenant),
            None => cut_off.extend(links.outages().into_iter().next().map(|why| (cluster.clone(), why))),
        }
    }
    if topology::follow(handles, region, &tenants) {
        for (cluster, links) in &all {
            handles.queues.berth_clusters.wake(&key_of(&*links.berth_cluster));
            handles.queues.wake_machines_of(cluster);
        }
    }
    (tenants, cut_off)
}

/// Updates the metrics of the region's sites.
fn survey(handles: &Handles, region: &RegionId, sites: &[SiteAddress], management: &Management, tenants: &[Tenant]) {
    let mut silent = Vec::new();
    for (cluster, links) in handles.links.on_sites(sites) {
        let down = links.sites.keys().filter(|site| matches!(links.state(site), SiteState::Down(_)));
        silent.extend(down.map(|site| (cluster.clone(), links.berth_cluster.spec.site_label(site).to_owned())));
    }
    let leftovers = leftovers(management, tenants.iter());
    if !leftovers.is_empty() {
        handles.queues.plan_within(region, LEFTOVERS_RECHECK);
    }
    handles.metrics.surveyed(region, &silent, &leftovers);
}

/// Keeps the plan, and asks for the next when one of its waits runs out. Returns the pools that wait for others to arrive.
fn remember_plan(
    handles: &Handles,
    region: &RegionId,
    sites: Vec<SiteAddress>,
    outcome: &Outcome,
    groups: &Groups,
) -> Held {
    let is_all = |pool: &PoolOutcome, state| pool.places.iter().all(|place| place.state == state);
    let is_newcomer = |(cluster, pool): &(&ClusterOutcome, &PoolOutcome)| {
        let mut records =
            groups.by_key(&key_of(&*cluster.tenant.cluster)).into_iter().flat_map(|group| &group.spec.pools);
        is_all(pool, PlaceState::Planned)
            && !records.any(|record| (record.kind, &record.name) == (pool.kind, &pool.id.name))
    };
    let mut kept = KeptPlan::default();
    kept.keep(outcome);
    let held = handles.regions.remember(region, |memory| {
        memory.kept = Some((sites, kept));
        memory.is_settled =
            outcome.pools().all(|(_, pool)| pool.finding.reason == Reason::Placed && is_all(pool, PlaceState::Running));
        memory.status_written.retain(|group, _| groups.by_key(group).is_some());
        memory.arrivals.hold(outcome.pools().filter(is_newcomer).map(|(_, pool)| pool.id.clone()), Instant::now())
    });
    let deadlines = outcome.pools().filter_map(|(_, pool)| pool.deadline);
    let waits = deadlines.map(|deadline| Timestamp::now().duration_until(deadline).try_into().unwrap_or_default());
    if let Some(wait) = waits.chain(held.values().copied()).min() {
        handles.queues.plan_within(region, wait);
    }
    held
}

/// Assesses on another thread. Also returns each pool's capacity, and how long all that took.
async fn assess_aside(outcome: &Arc<Outcome>) -> Result<(Assessment, BTreeMap<PoolId, u32>, Duration), Error> {
    let outcome = outcome.clone();
    let assess = move || {
        let started = Instant::now();
        let mut assessment = assess(&outcome);
        advise_on_room(&outcome, &mut assessment.advice);
        (assessment, outcome.capacity_as_planned(), started.elapsed())
    };
    Ok(spawn_blocking(assess).await?)
}

/// Replaces one of the maps that machines read, and wakes those for which it has changed.
fn tell_machines<T: PartialEq>(
    handles: &Handles,
    region: &RegionId,
    map: fn(&mut RegionMemory) -> &mut BTreeMap<ObjectKey, T>,
    news: BTreeMap<ObjectKey, T>,
) {
    handles.regions.remember(region, |memory| {
        let old = std::mem::replace(map(memory), news);
        let new = map(memory);
        let changed = new.keys().chain(old.keys()).filter(|machine| new.get(*machine) != old.get(*machine));
        changed.for_each(|machine| handles.queues.machines.wake(machine));
    });
}

/// A group says nothing of its pools while some wait for others to arrive.
fn news(cluster: &ClusterOutcome, stored: &Stored, held: &Held) -> News {
    let failure = stored.errors.iter().find_map(storing::failure);
    let is_gathering = failure.is_none() && cluster.pools.iter().any(|pool| held.contains_key(&pool.id));
    match stored.group {
        Some(_) if stored.is_paused => News::Paused,
        Some(_) if !is_gathering => News::Planned { failure },
        _ => News::Nothing,
    }
}
