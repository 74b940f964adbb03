//! Writes the status of a region's groups. That takes a request for each Cluster, so it has a worker of its own, and no new
//! machine waits for it.

use std::sync::Arc;

use berth_model::key_of;
use futures::future::join_all;

use super::{
    group::{self, Report},
    handles::Handles,
};
use crate::{
    error::Error,
    shared::{
        findings::{Findings, News},
        regions::RegionId,
    },
};

pub(crate) async fn report(handles: Arc<Handles>, region: RegionId) -> Result<(), Error> {
    let Some(findings) = handles.regions.recall(&region, |memory| memory.findings.take()).flatten() else {
        return Ok(());
    };
    let written = write(&handles, &region, &findings).await;
    if written.is_err() {
        // They are tried again, unless newer ones have come.
        handles.regions.recall(&region, |memory| _ = memory.findings.get_or_insert(findings));
    }
    written
}

async fn write(handles: &Handles, region: &RegionId, findings: &Findings) -> Result<(), Error> {
    let groups = handles.caches.groups.store();
    let mut reports = Vec::new();
    for ((cluster, health), news) in findings.outcome.clusters.iter().zip(&findings.health).zip(&findings.news) {
        let Some(group) = groups.by_key(&key_of(&*cluster.tenant.cluster)) else { continue };
        let seen = match news {
            News::Nothing => continue,
            News::Paused => None,
            News::Planned { failure } => {
                Some(Report { cluster, health, capacity: &findings.capacity, failure: failure.as_ref() })
            }
        };
        reports.push(group::report(handles, region, group, seen));
    }
    let cut_off = findings.cut_off.iter().filter_map(|(cluster, why)| Some((groups.by_key(cluster)?, why)));
    let outages: Vec<_> = cut_off.map(|(group, why)| group::report_outage(handles, group, why.clone())).collect();
    let (reported, outages) = tokio::join!(join_all(reports), join_all(outages));
    reported.into_iter().chain(outages).collect()
}
