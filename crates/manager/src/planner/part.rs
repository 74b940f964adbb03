//! Plans only the Clusters that have changed, and stores their new machines' places and their marks.

use std::{collections::BTreeSet, time::Instant};

use berth_fleet::{Outcome, Tenant, marks};
use berth_model::{ObjectKey, key_of};
use futures::future::join_all;

use super::{handles::Handles, orders, storing, topology};
use crate::{
    error::Error,
    shared::{agenda::Urgency, regions::RegionId},
};

pub(super) async fn run(
    handles: &Handles,
    region: &RegionId,
    clusters: BTreeSet<ObjectKey>,
    urgency: Urgency,
) -> Result<(), Error> {
    let started = Instant::now();
    let tenants: Option<Vec<_>> = clusters.iter().map(|cluster| tenant(handles, cluster)).collect();
    let management = handles.caches.snapshot();
    let policy = topology::policy(handles, region);
    let Some((sites, mut kept)) = handles.regions.remember(region, |memory| memory.kept.take()) else { return Ok(()) };
    let groups = management.groups.clone();
    let place = move || (tenants.and_then(|tenants| kept.place(&management, &tenants, &policy)), kept);
    let (outcome, kept) = tokio::task::spawn_blocking(place).await?;
    handles.regions.remember(region, |memory| {
        memory.kept = Some((sites, kept));
        memory.agenda.end_part(started.elapsed(), Instant::now());
    });
    let Some(outcome) = outcome else {
        handles.queues.edit_agenda(region, |agenda| agenda.escalate(clusters, urgency, Instant::now()));
        return Ok(());
    };

    forget_refusals(handles, region, &outcome);
    let marks = marks(&outcome);
    let nothing_held = storing::Held::new();
    let with_news = outcome.clusters.iter().filter(|cluster| cluster.new_machines().next().is_some());
    let storing = with_news.map(|cluster| {
        let group = groups.by_key(&key_of(&*cluster.tenant.cluster)).cloned();
        storing::store(handles, region, cluster, group, None, &nothing_held)
    });
    let marking = marks.iter().map(|(member, is_wanted)| orders::mark(handles, member, *is_wanted));
    let (marked, stored) = tokio::join!(join_all(marking), join_all(storing));
    let outcome = stored.into_iter().flat_map(|stored| stored.errors).map(Err).chain(marked).collect::<Result<(), _>>();
    if outcome.is_err() {
        // What is kept may count on a decision that was not stored.
        handles.queues.edit_agenda(region, |agenda| clusters.iter().for_each(|cluster| agenda.note_change(cluster)));
    }
    outcome
}

/// `None` unless all that it has on its sites is known.
fn tenant(handles: &Handles, cluster: &ObjectKey) -> Option<Tenant> {
    let links = handles.links.get(cluster).filter(|links| !links.is_syncing())?;
    handles.caches.tenant(cluster, &links)
}

/// The last whole plan may have told these machines that they have no place.
fn forget_refusals(handles: &Handles, region: &RegionId, outcome: &Outcome) {
    handles.regions.remember(region, |memory| {
        for (member, _) in outcome.clusters.iter().flat_map(|cluster| cluster.new_machines()) {
            let machine = key_of(&*member.machine);
            memory.unstored.remove(&machine);
            memory.advice.entry(machine).or_default().unplaced = None;
        }
    });
}
