//! Publishes the size of each template that a pool uses.

use std::collections::BTreeMap;

use berth_api::BerthMachineTemplateStatus;
use berth_fleet::{ClusterOutcome, is_paused, owner_named};
use serde_json::json;

use super::handles::Handles;
use crate::error::Error;

pub(super) async fn publish(handles: &Handles, cluster: &ClusterOutcome) -> Result<(), Error> {
    // Pools and Clusters can share a template and disagree, so one of them speaks for all.
    let wanted = cluster.pools.iter().rev().filter_map(|pool| pool.template_size.as_ref());
    let wanted: BTreeMap<&String, &BerthMachineTemplateStatus> = wanted.map(|(name, status)| (name, status)).collect();
    let tenant = &cluster.tenant;
    let cache = &handles.caches.templates;
    for (name, status) in wanted {
        let Some(template) = cache.get(tenant.namespace(), name) else { continue };
        let old = template.status.clone().unwrap_or_default();
        let is_ours = old.capacity.is_empty() || owner_named(&*template, "Cluster") == Some(tenant.name());
        if old != *status && is_ours && !is_paused(&*template, None) {
            let mut patch = json!(status);
            for gone in old.capacity.keys().filter(|resource| !status.capacity.contains_key(*resource)) {
                patch["capacity"][gone] = json!(null);
            }
            match handles.server.merge_status(&*template, patch).await {
                Err(error) if error.is_not_found() => {}
                updated => cache.remember(updated?),
            }
        }
    }
    Ok(())
}
