//! Releases the addresses of machines that are gone. A guest on a host that is only cut off may still use its own, so
//! each is kept for as long as its VM exists.

use std::sync::Arc;

use berth_api::{BerthMachine, Finding, Reason, SiteName, ipam::IPAddressClaim, keys, names};
use berth_fleet::{OUT_OF_SERVICE, is_claim_of};
use berth_model::{ObjectKey, VmId, name_of};
use kube::ResourceExt;

use super::handles::Handles;
use crate::{
    addresses,
    error::Error,
    shared::{
        caches::claimant,
        links::{ClusterLinks, SiteState},
    },
};

pub(super) fn claims_of(handles: &Handles, cluster: &ObjectKey) -> Vec<Arc<IPAddressClaim>> {
    handles.caches.address_claims.store().of_cluster(cluster).cloned().collect()
}

/// Returns what is not released yet.
pub(super) async fn release(
    handles: &Handles,
    cluster: &ObjectKey,
    links: &ClusterLinks,
) -> Result<Option<Finding>, Error> {
    let mut left = None;
    for claim in claims_of(handles, cluster).iter().map(|claim| &**claim) {
        let Some((owner, vm)) = claimant(claim).zip(claim.annotations().get(keys::VM)) else { continue };
        if handles.caches.berth_machines.by_key(&owner).is_some_and(|machine| is_in_use(claim, &machine)) {
            continue;
        }
        let name = SiteName::of(claim);
        let mut wait = Reason::Deleting.because(format!("waiting for IPAddressClaim {} to go", name_of(claim)));
        match (links.state(&name), links.link(&name)) {
            (SiteState::Gone(_), _) => addresses::release(&handles.server, &handles.caches, claim).await?,
            (SiteState::Up(site), Some(link)) => {
                let id = VmId {
                    namespace: site.vm_namespace.clone(),
                    name: vm.clone(),
                    machine: names::machine_id(&owner.namespace, &owner.name),
                    cluster: names::cluster_id(&cluster.namespace, &cluster.name),
                    owner,
                };
                if site.inventory.vms.vm(&id).is_some() || link.backend.exists(&id).await? {
                    wait.message += &format!(" after VM {}; if its host is down, {OUT_OF_SERVICE}", id.key());
                } else {
                    addresses::release(&handles.server, &handles.caches, claim).await?;
                }
            }
            _ => wait = links.outage(&name).unwrap_or(wait),
        }
        left = Some(wait);
    }
    Ok(left)
}

/// After a deletion in the foreground, a machine that Berth has let go stays until its claims are gone.
fn is_in_use(claim: &IPAddressClaim, machine: &BerthMachine) -> bool {
    let is_let_go = machine.metadata.deletion_timestamp.is_some()
        && machine.finalizers().iter().all(|finalizer| finalizer != keys::FINALIZER);
    is_claim_of(claim, machine) && !is_let_go
}
