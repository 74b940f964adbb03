//! Which site a machine's VM is on, and what becomes of the machine when it leaves that site or the site is gone.

use berth_api::{BerthMachine, Finding, Reason, SiteName, keys, names};
use berth_fleet::{Decision, find_vm, vm_id};
use berth_model::{Vm, VmId, name_of};
use berth_placement::Assignment;
use kube::{ResourceExt, api::DeleteParams};
use serde_json::json;

use super::{handles::Handles, progress::Progress};
use crate::{
    error::Error,
    shared::links::{ClusterLinks, Link, SiteState},
};

pub(super) struct Whereabouts {
    pub link: Option<Link>,
    /// An outage is in the words for a condition.
    pub site: SiteState,
    pub id: VmId,
    /// The stored decision, corrected if the VM is not where that says.
    pub decision: Option<Decision>,
}

impl Whereabouts {
    pub(super) fn vm(&self) -> Option<Vm> {
        self.site.up()?.inventory.vms.vm(&self.id)
    }
}

/// The site that the machine must deal with next.
pub(super) fn locate(links: &ClusterLinks, machine: &BerthMachine) -> Whereabouts {
    let decision = Decision::of(machine);
    let on = |name: &SiteName, vm: &str| {
        let link = links.link(name).cloned();
        let site = match links.state(name) {
            SiteState::Down(why) => SiteState::Down(links.berth_cluster.outage(name, &why)),
            other => other,
        };
        let id = vm_id(machine, link.as_ref().map_or("", |link| &link.vm_namespace), vm);
        Whereabouts { link, site, id, decision: decision.clone() }
    };
    let has_run = machine.spec.provider_id.is_some();
    let default_name = names::vm_name(name_of(machine));
    // Without its record, a machine that has run may be on any site that does not answer.
    let rank = |place: &Whereabouts| match place.site {
        SiteState::Up(_) if place.vm().is_some() => 0,
        SiteState::Syncing | SiteState::Down(_) if has_run => 1,
        SiteState::Up(_) => 2,
        _ => 3,
    };
    let expected = match &decision {
        Some(decision) => on(decision.left_site.as_ref().unwrap_or(&decision.site), &decision.vm),
        None => {
            let candidates = links.sites.keys().map(|site| on(site, &default_name));
            candidates.min_by_key(rank).unwrap_or_else(|| on(&SiteName::default(), &default_name))
        }
    };
    if !has_run || expected.vm().is_some() {
        return expected;
    }
    let answering = links.answering();
    let Some((site, vm)) = find_vm(&answering, machine) else { return expected };
    Whereabouts {
        decision: expected.decision.map(|stored| stored.for_vm(&site.name, &vm)),
        ..on(&site.name, &vm.id.name)
    }
}

/// Deletes what the machine has on the site that refused it. Returns what that waits for.
pub(super) async fn leave(
    handles: &Handles,
    link: &Link,
    id: &VmId,
    progress: &mut Progress,
) -> Result<Option<Finding>, Error> {
    match link.backend.delete(id).await? {
        Some(left) => Ok(Some(Reason::WaitingForPlan.because(format!("{left} must first be gone from its last site")))),
        None => forget_left(handles, progress).await.map(|()| None),
    }
}

pub(super) async fn forget_left(handles: &Handles, progress: &mut Progress) -> Result<(), Error> {
    progress.update(handles, json!({"metadata": {"annotations": {keys::LEFT_SITE: null}}})).await
}

/// The VM has found a host after all, so the decision follows it.
pub(super) async fn go_back(handles: &Handles, vm: &Vm, progress: &mut Progress) -> Result<(), Error> {
    let Some(mut decision) = Decision::of(&progress.machine) else { return Ok(()) };
    decision.site = decision.left_site.take().unwrap_or(decision.site);
    (decision.zone, decision.assignment) = (vm.zone.clone().unwrap_or_default(), Assignment::default());
    progress.update(handles, decision.patch(&progress.machine)).await
}

/// Deletes the Machine of a VM whose site is gone, if a controller would make another. Returns the Ready condition.
pub(super) async fn replace(handles: &Handles, machine: &BerthMachine, why: Finding) -> Result<Finding, Error> {
    let owner = handles.caches.owner_of(machine);
    let Some(owner) = owner.filter(|owner| owner.owner_references().iter().any(|owner| owner.controller == Some(true)))
    else {
        return Ok(why.reason.because(format!("{}, and nothing would replace the Machine; delete it", why.message)));
    };
    if owner.metadata.deletion_timestamp.is_none() {
        handles.server.delete(&*owner, DeleteParams::background()).await?;
    }
    Ok(why.reason.because(format!("{}, so the Machine is being replaced", why.message)))
}
