//! Keeps the platform's own group of a Cluster's workers, on a backend that has one.

use std::time::{Duration, Instant};

use berth_api::Reason;
use berth_fleet::ClusterOutcome;

use super::handles::Handles;
use crate::{error::Error, report::publish, shared::regions::RegionId};

/// A pool that cannot create its machines must not hold the others' batch for ever.
const LONGEST_GATHERING: Duration = Duration::from_secs(30);

pub(super) async fn keep(handles: &Handles, region: &RegionId, cluster: &ClusterOutcome) -> Result<(), Error> {
    let id = cluster.tenant.group_id();
    let link = handles.links.get(&id.owner).and_then(|links| links.working().next().cloned());
    let Some((mut membership, link)) = cluster.membership().zip(link) else {
        return Ok(());
    };
    // The wait starts again with each VM that joins, since Cluster API makes a large pool's Machines slowly.
    let waited = handles.regions.remember(region, |memory| {
        let size = membership.batch.len();
        let since = memory
            .gathering
            .remove(&id.owner)
            .filter(|(before, _)| *before >= size)
            .map_or_else(Instant::now, |(_, since)| since);
        if size > 0 {
            memory.gathering.insert(id.owner.clone(), (size, since));
        }
        since.elapsed()
    });
    let is_gathering = !membership.is_batch_whole && !membership.batch.is_empty();
    match LONGEST_GATHERING.checked_sub(waited) {
        Some(wait) if is_gathering => handles.queues.plan_within(region, wait),
        _ => membership.members.append(&mut membership.batch),
    }
    let kept = link.backend.keep_group(&id, &membership.members).await.map_err(Error::from);
    if let Some(error) = kept.as_ref().err().filter(|error| error.is_name_taken()) {
        publish(&handles.server, &*cluster.tenant.berth_cluster, &error.finding(Reason::VMNameTaken), true).await;
    }
    kept
}
