//! Plans the Clusters of one region, and stores the decisions.
//!
//! There is no ledger beside the objects: a machine's room, and a control plane's one permitted absence, are held
//! by records on BerthMachines. One run at a time for each site, and caches that show Berth's own writes, make
//! that enough.

mod decide;
mod group;
mod handles;
mod members;
mod orders;
mod part;
mod rebalancing;
mod reporting;
mod storing;
mod templates;
mod topology;
mod whole;

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use decide::{Observed, Step, decide};
pub(crate) use handles::Handles;
pub(crate) use reporting::report;

use crate::{
    error::Error,
    shared::{
        agenda::Due,
        caches::cluster_key,
        queues::LAZY,
        regions::{RegionId, SiteAddress},
    },
};

pub(crate) async fn reconcile(handles: Arc<Handles>, region: RegionId) -> Result<(), Error> {
    let sites = handles.links.sites_of(&region);
    let _turn = handles.regions.take_turn(&sites).await;
    match decide(observe(&handles, &region, &sites)) {
        Step::Rest => {}
        Step::Forget => {
            handles.regions.forget(&region);
            handles.metrics.planned(&region, &[], &[], &BTreeMap::new());
            handles.metrics.surveyed(&region, &[], &BTreeMap::new());
        }
        Step::AwaitLinks => {
            handles.regions.remember(&region, |memory| memory.kept = None);
            handles.queues.plan_within(&region, LAZY / 10);
        }
        Step::Escalate(clusters, urgency) => {
            handles.queues.edit_agenda(&region, |agenda| agenda.escalate(clusters, urgency, Instant::now()));
        }
        Step::PlanPart(clusters, urgency) => part::run(&handles, &region, clusters, urgency).await?,
        Step::PlanWhole => whole::run(&handles, &region, sites).await?,
    }
    handles.regions.recall(&region, |memory| memory.agenda.finish());
    Ok(())
}

fn observe(handles: &Handles, region: &RegionId, sites: &[SiteAddress]) -> Observed {
    let due = handles.queues.edit_agenda(region, |agenda| agenda.take(Instant::now()));
    let has_kept_plan =
        handles.regions.remember(region, |memory| memory.kept.as_ref().is_some_and(|(of, _)| of == sites));
    Observed {
        has_sites: !sites.is_empty(),
        was_regrouped: sites != handles.links.sites_of(region),
        incomplete_for: if due == Due::Whole { incomplete_for(handles, region, sites) } else { None },
        has_kept_plan,
        due,
    }
}

/// For how long some Cluster that may belong to this region has not been known.
fn incomplete_for(handles: &Handles, region: &RegionId, sites: &[SiteAddress]) -> Option<Duration> {
    let berth_clusters = handles.caches.berth_clusters.store();
    let mut clusters = berth_clusters
        .iter()
        .filter(|found| handles.options.selects(&***found))
        .filter_map(|found| cluster_key(&**found));
    let is_incomplete = clusters.any(|cluster| handles.links.get(&cluster).is_none())
        || handles.links.on_sites(sites).iter().any(|(_, links)| links.is_syncing());
    handles.regions.remember(region, |memory| {
        memory.is_settled = false;
        memory.incomplete_since = is_incomplete.then(|| memory.incomplete_since.unwrap_or_else(Instant::now));
        memory.incomplete_since.map(|since| since.elapsed())
    })
}
