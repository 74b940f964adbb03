//! Plans all Clusters of one region, and stores the decisions.
//!
//! There is no ledger beside the objects: a machine's room, and a control plane's one permitted absence, are held
//! by decisions on BerthMachines. One run at a time for each site, and caches that show Berth's own writes, make
//! that enough.

mod group;
mod handles;
mod members;
mod orders;
mod storing;
mod templates;

pub(crate) use handles::Handles;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use berth_api::{Finding, Reason};
use berth_fleet::{
    Advice, ClusterOutcome, Health, Mode, PlaceState, Policy, PoolOutcome, Tenant, ZoneId, advise_on_room, assess,
    plan_region,
};
use berth_model::{ObjectKey, key_of};
use futures::future::join_all;
use group::Report;
use k8s_openapi::jiff::Timestamp;
use storing::Stored;

use crate::{
    error::Error,
    shared::{caches::cluster_key, links::ClusterLinks, queues::LAZY, sites::SiteId},
};

/// How long after start-up to wait for other Clusters' links, since their machines may hold room in this region.
const PATIENCE: Duration = Duration::from_secs(15);

pub(crate) async fn reconcile(handles: Arc<Handles>, site: SiteId) -> Result<(), Error> {
    let members = handles.links.sites_of(&site);
    let _turn = handles.sites.take_turn(&members).await;
    // Whoever has changed the region meanwhile has woken it again.
    if members != handles.links.sites_of(&site) {
        return Ok(());
    }
    let links = handles.links.on_sites(&members);
    if links.is_empty() {
        handles.sites.forget(&site);
        handles.metrics.planned(&site, &[], &[], &BTreeMap::new());
        return Ok(());
    }
    let (mut tenants, mut cut_off) = (Vec::new(), Vec::new());
    for (cluster, links) in &links {
        match handles.caches.tenant(cluster, links) {
            Some(tenant) => tenants.push(tenant),
            None => cut_off.extend(links.outages().into_iter().next().map(|why| (cluster, why))),
        }
    }
    let (unstable_zones, withdrawn_zones) = follow_topology(&handles, &site, &links, &tenants);
    if is_too_early(&handles, &site, &links) {
        handles.queues.sites.wake_within(&site, LAZY / 10);
        return Ok(());
    }
    let policy = Policy {
        chooses_zones: handles.options.chooses_zones(),
        unstable_zones,
        withdrawn_zones,
        keeps_held_room: true,
        now: Some(Timestamp::now()),
        zone_retry_interval: handles.options.zone_retry_interval,
        batch_timeout: handles.options.drs_timeout,
    };
    let (management, started) = (handles.caches.snapshot(), Instant::now());
    handles.sites.remember(&site, |memory| memory.pace.start_run(started));
    let groups = management.groups.clone();
    let decide = move || {
        let outcome = plan_region(&management, &tenants, Mode::Reconcile, &policy);
        let mut assessment = assess(&outcome);
        advise_on_room(&outcome, &mut assessment.advice);
        (assessment, outcome.capacity_as_planned(), outcome.clusters)
    };
    let (assessment, capacity, clusters) = tokio::task::spawn_blocking(decide).await?;
    let effort = started.elapsed();
    handles.metrics.planned(&site, &clusters, &assessment.health, &capacity);
    let group_of = |cluster: &ClusterOutcome| groups.by_key(&key_of(&*cluster.tenant.cluster)).cloned();

    let is_recorded = |cluster, pool: &PoolOutcome| {
        group_of(cluster).is_some_and(|group| {
            group.spec.pools.iter().any(|record| (record.kind, &record.name) == (pool.kind, &pool.id.name))
        })
    };
    let pools = || clusters.iter().flat_map(|cluster| cluster.pools.iter().map(move |pool| (cluster, pool)));
    let is_all = |pool: &PoolOutcome, state| pool.places.iter().all(|place| place.state == state);
    let newcomers = pools().filter(|(cluster, pool)| is_all(pool, PlaceState::Planned) && !is_recorded(cluster, pool));
    let held = handles.sites.remember(&site, |memory| {
        memory.is_settled =
            pools().all(|(_, pool)| pool.finding.reason == Reason::Placed && is_all(pool, PlaceState::Running));
        memory.pace.end_run(effort, pools().map(|(_, pool)| pool.places.len()).sum());
        memory.status_written.retain(|group, _| groups.by_key(group).is_some());
        memory.arrivals.hold(newcomers.map(|(_, pool)| pool.id.clone()), Instant::now())
    });
    if let Some(wait) = held.values().min() {
        handles.queues.sites.wake_within(&site, *wait);
    }
    if let Some(deadline) = pools().filter_map(|(_, pool)| pool.deadline).min() {
        handles
            .queues
            .sites
            .wake_within(&site, Timestamp::now().duration_until(deadline).try_into().unwrap_or_default());
    }

    let mut advice = assessment.advice;
    for (member, _) in pools().filter(|(_, pool)| held.contains_key(&pool.id)).flat_map(|(_, pool)| &pool.waiting) {
        advice.remove(&key_of(&*member.machine));
    }
    tell_machines(&handles, &site, advice);
    // Marks race with Cluster API, so they go out first.
    let (marked, ordered, mut stored) = tokio::join!(
        join_all(assessment.marks.iter().map(|(member, is_wanted)| orders::mark(&handles, member, *is_wanted))),
        join_all(assessment.orders.iter().map(|(member, order)| orders::evacuate(&handles, member, order))),
        join_all(clusters.iter().map(|cluster| storing::store(&handles, &site, cluster, group_of(cluster), &held))),
    );
    let written =
        assessment.marks.iter().map(|(member, _)| member).chain(assessment.orders.iter().map(|(member, _)| member));
    for (member, result) in written.zip(marked.into_iter().chain(ordered)) {
        let own = |cluster: &ClusterOutcome| cluster_key(&*member.owner) == Some(key_of(&*cluster.tenant.cluster));
        if let Err(error) = result {
            stored[clusters.iter().position(own).unwrap_or_default()].errors.push(error);
        }
    }
    tell_unstored(&handles, &site, stored.iter().flat_map(|stored| stored.unstored.clone()).collect());

    let report = async |((cluster, health), stored): ((&ClusterOutcome, &Health), &Stored)| {
        let Some(group) = &stored.group else { return Ok(()) };
        let failure = stored.errors.iter().find_map(storing::failure);
        if stored.is_paused {
            group::report(&handles, &site, group, None).await
        } else if failure.is_some() || cluster.pools.iter().all(|pool| !held.contains_key(&pool.id)) {
            let report = Report { cluster, health, capacity: &capacity, failure: failure.as_ref() };
            group::report(&handles, &site, group, Some(report)).await
        } else {
            Ok(())
        }
    };
    let reports: Vec<_> = clusters.iter().zip(&assessment.health).zip(&stored).map(report).collect();
    let reported = join_all(reports).await;
    let cut_off = cut_off.into_iter().filter_map(|(cluster, why)| Some((groups.by_key(cluster)?, why)));
    let outages = join_all(cut_off.map(|(group, why)| group::report_outage(&handles, group, why))).await;
    stored.into_iter().flat_map(|stored| stored.errors).map(Err).chain(reported).chain(outages).collect()
}

/// Passes a change of hosts on to the other workers, and returns the zones that are unstable and those that are withdrawn.
fn follow_topology(
    handles: &Handles,
    site: &SiteId,
    links: &[(ObjectKey, Arc<ClusterLinks>)],
    tenants: &[Tenant],
) -> (BTreeSet<ZoneId>, BTreeSet<ZoneId>) {
    let dead = dead_zones(tenants);
    let (has_changed, zones, next) = handles.sites.remember(site, |memory| {
        let before = (memory.damping.unstable(), memory.damping.withdrawn().clone());
        let next = memory.damping.observe(&dead, Instant::now(), handles.options.zone_damping);
        let after = (memory.damping.unstable(), memory.damping.withdrawn().clone());
        (std::mem::take(&mut memory.topology_changed) || before != after, after, next)
    });
    if let Some(wait) = next {
        handles.queues.sites.wake_within(site, wait);
    }
    if has_changed {
        for (cluster, links) in links {
            handles.queues.berth_clusters.wake(&key_of(&*links.berth_cluster));
            handles.queues.wake_machines_of(cluster);
        }
    }
    zones
}

fn dead_zones(tenants: &[Tenant]) -> BTreeSet<ZoneId> {
    let sites = tenants.iter().flat_map(|tenant| tenant.sites().iter().map(move |site| (tenant.zone_label(), site)));
    let mut with_hosts: Vec<_> = sites.filter(|(_, site)| site.inventory.sees_hosts()).collect();
    // The last one for each site and label counts.
    with_hosts.sort_by_key(|(_, site)| !site.inventory.lags());
    let views: BTreeMap<_, _> =
        with_hosts.into_iter().map(|(label, site)| ((&site.id, label), &site.inventory)).collect();
    let labelled = views.into_iter().flat_map(|((site, label), inventory)| {
        inventory.dead_zones(label).into_iter().map(|name| ZoneId { site: site.clone(), label: label.into(), name })
    });
    let with_whole_sites = tenants.iter().filter(|tenant| tenant.zone_key() != tenant.zone_label());
    let whole = with_whole_sites
        .flat_map(|tenant| tenant.dead_zones().into_iter().filter_map(|zone| ZoneId::of(tenant, &zone)));
    labelled.chain(whole).collect()
}

/// Whether some Cluster that may belong to this region is not known yet.
fn is_too_early(handles: &Handles, site: &SiteId, links: &[(ObjectKey, Arc<ClusterLinks>)]) -> bool {
    let berth_clusters = handles.caches.berth_clusters.store();
    let mut clusters = berth_clusters
        .iter()
        .filter(|found| handles.options.selects(&***found))
        .filter_map(|found| cluster_key(&**found));
    let is_incomplete = clusters.any(|cluster| handles.links.get(&cluster).is_none())
        || links.iter().any(|(_, links)| links.is_syncing());
    handles.sites.remember(site, |memory| {
        memory.is_settled = false;
        memory.incomplete_since = is_incomplete.then(|| memory.incomplete_since.unwrap_or_else(Instant::now));
        memory.incomplete_since.is_some_and(|since| since.elapsed() < PATIENCE)
    })
}

fn tell_machines(handles: &Handles, site: &SiteId, advice: BTreeMap<ObjectKey, Advice>) {
    handles.sites.remember(site, |memory| {
        let old = std::mem::replace(&mut memory.advice, advice);
        let changed =
            memory.advice.keys().chain(old.keys()).filter(|machine| memory.advice.get(*machine) != old.get(*machine));
        changed.for_each(|machine| handles.queues.machines.wake(machine));
    });
}

fn tell_unstored(handles: &Handles, site: &SiteId, unstored: BTreeMap<ObjectKey, Finding>) {
    handles.sites.remember(site, |memory| {
        let old = std::mem::replace(&mut memory.unstored, unstored);
        let all = memory.unstored.keys().chain(old.keys());
        let changed = all.filter(|machine| memory.unstored.get(*machine) != old.get(*machine));
        changed.for_each(|machine| handles.queues.machines.wake(machine));
    });
}
