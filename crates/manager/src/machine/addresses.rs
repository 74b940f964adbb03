//! Claims a machine's addresses before its VM is made, holds them while that exists, and releases them after it.

use std::time::Duration;

use berth_api::{BerthMachine, ConditionType, Finding, Reason, SiteName, ipam::IPAddressClaim, keys};
use berth_fleet::{Decision, OUT_OF_SERVICE, Tenant, WantedAddress, held_address, is_claim_of, reclaim, why_not_held};
use berth_model::{StaticAddress, VmId, key_of, name_of, namespace_of};
use serde_json::json;

use super::{
    handles::Handles,
    progress::{MachineVm, Progress},
};
use crate::{addresses, error::Error, report::elapsed, shared::links::Link};

/// The VM that has an address may be of any Cluster, so its going wakes nobody who waits for it.
const CONFLICT_RETRY: Duration = Duration::from_secs(10);

fn uses_pools(machine: &BerthMachine) -> bool {
    machine.spec.address_pools().next().is_some()
}

/// Returns all of the machine's addresses, or why some are missing.
pub(super) async fn claim(
    handles: &Handles,
    link: &Link,
    id: &VmId,
    (tenant, machine): (&Tenant, &BerthMachine),
    decision: &Decision,
) -> Result<Result<Vec<StaticAddress>, Finding>, Error> {
    if !uses_pools(machine) {
        return Ok(Ok(Vec::new()));
    }
    let wanted = WantedAddress::all(machine, &decision.zone);
    let held = handles.caches.address_claims_of(&id.owner);
    let is_going = |claim: &IPAddressClaim| !is_claim_of(claim, machine) || claim.metadata.deletion_timestamp.is_some();
    if let Some(going) = held.iter().find(|claim| is_going(claim)) {
        if !is_claim_of(going, machine) {
            handles.queues.berth_clusters.wake(&link.berth_cluster);
        } else if !link.backend.exists(id).await? {
            addresses::release(&handles.server, &handles.caches, going).await?;
        }
        return Ok(Err(Reason::WaitingForAddress.because(format!(
            "the earlier IPAddressClaim {} must go first; if its VM is on a dead host, {OUT_OF_SERVICE}",
            name_of(&**going)
        ))));
    }
    // These were for a zone that the machine has left before it ever ran.
    for surplus in held.iter().filter(|claim| wanted.iter().all(|wanted| wanted.claim != name_of(&***claim))) {
        if !link.backend.exists(id).await? {
            addresses::release(&handles.server, &handles.caches, surplus).await?;
        }
    }

    let mut claims = Vec::new();
    for wanted in &wanted {
        claims.push(match held.iter().find(|claim| name_of(&***claim) == wanted.claim) {
            Some(claim) if SiteName::of(&**claim) == decision.site => (**claim).clone(),
            // Its release must ask the site that has the VM.
            Some(claim) => {
                let patch = json!({"metadata": {"annotations": {keys::SITE: decision.site}}});
                handles.server.update(&**claim, patch).await?
            }
            None => {
                let claim: IPAddressClaim = handles.server.create(&wanted.manifest(tenant, machine, decision)).await?;
                handles.caches.address_claims.remember(claim.clone());
                claim
            }
        });
    }
    let mut usable = Vec::new();
    for (wanted, claim) in wanted.iter().zip(&claims) {
        let Some(given) = addresses::given(&handles.server, claim).await? else {
            let age = elapsed(claim.metadata.creation_timestamp.as_ref());
            let limits = [WantedAddress::ANSWER_TIME, WantedAddress::PATIENCE];
            if let Some(left) = limits.into_iter().find_map(|limit| limit.checked_sub(age)) {
                handles.queues.machines.wake_within(&id.owner, left);
            }
            return Ok(Err(wanted.why_unanswered(claim, age, &handles.caches.address_pools.store())));
        };
        let address = match wanted.read(&given) {
            Ok(address) => address,
            Err(unusable) => return Ok(Err(unusable)),
        };
        if let Some(conflict) = conflict(handles, (tenant, machine), wanted, &address) {
            handles.queues.machines.wake_within(&id.owner, CONFLICT_RETRY);
            return Ok(Err(conflict));
        }
        addresses::hold(&handles.server, &handles.caches, claim, &given).await?;
        usable.push(address);
    }
    Ok(Ok(usable))
}

fn conflict(
    handles: &Handles,
    (tenant, machine): (&Tenant, &BerthMachine),
    wanted: &WantedAddress,
    given: &StaticAddress,
) -> Option<Finding> {
    let caches = &handles.caches;
    let cluster = key_of(&*tenant.cluster);
    let on_every_site = handles.links.get(&cluster).and_then(|links| caches.tenant(&cluster, &links));
    let tenant = on_every_site.as_ref().unwrap_or(tenant);
    wanted.conflict(
        tenant,
        machine,
        given.address.addr(),
        &caches.address_claims.store(),
        &caches.berth_machines.store(),
    )
}

impl MachineVm<'_> {
    /// Takes hold of claims that a restore or an earlier release has left loose, and reports those that cannot be held.
    pub(super) async fn keep_addresses(&self, decision: &Decision, progress: &mut Progress) -> Result<(), Error> {
        let Handles { server, caches, .. } = self.handles;
        let machine = progress.machine.clone();
        if !uses_pools(&machine) || self.member.is_deleting {
            return Ok(());
        }
        for claim in caches.address_claims_of(&self.vm.id.owner) {
            let claim = match reclaim(&claim, self.tenant, &machine, decision) {
                Some(patch) => server.update(&*claim, patch).await?,
                None if held_address(&claim).is_some() || claim.metadata.deletion_timestamp.is_some() => continue,
                None => (*claim).clone(),
            };
            caches.address_claims.remember(claim.clone());
            if let Some(given) = addresses::given(server, &claim).await? {
                addresses::hold(server, caches, &claim, &given).await?;
            }
        }
        let wanted = WantedAddress::all(&machine, &decision.zone);
        let problem = why_not_held(&wanted, &caches.address_claims_of(&self.vm.id.owner), self.vm);
        progress.conditions.set_or_remove(ConditionType::AddressesHeld, false, problem);
        Ok(())
    }
}

/// For a machine whose VM is known to be gone.
pub(super) async fn release(handles: &Handles, machine: &BerthMachine) -> Result<(), Error> {
    if !uses_pools(machine) {
        return Ok(());
    }
    let held = handles.caches.address_claims_of(&key_of(machine));
    for claim in held.iter().filter(|claim| is_claim_of(claim, machine)) {
        addresses::release(&handles.server, &handles.caches, claim).await?;
    }
    // A claim that was removed by force has left its address behind.
    let zone = Decision::of(machine).unwrap_or_default().zone;
    for wanted in WantedAddress::all(machine, &zone) {
        if held.iter().all(|claim| name_of(&**claim) != wanted.claim) {
            addresses::release_address(&handles.server, namespace_of(machine), &wanted.claim).await?;
        }
    }
    Ok(())
}
