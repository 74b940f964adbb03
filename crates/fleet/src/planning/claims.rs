//! Existing claims that several machines name and only one can use.

use std::collections::BTreeMap;

use berth_api::Reason;
use berth_model::ObjectKey;

use super::batched::BatchedPool;
use crate::pools::site::Site;

/// A site's id, and a claim there.
type Claim<'a> = (&'a str, ObjectKey);

fn claim_on<'a>(site: &'a Site, name: &str) -> Claim<'a> {
    (&site.id.name, ObjectKey::new(&site.vm_namespace, name))
}

/// A claim that is not ReadWriteMany goes to one machine: the one that has it, else the first that wants it.
pub(crate) fn share_out(pools: &mut [BatchedPool]) {
    let wants_some = |pool: &BatchedPool| {
        pool.batches.iter().any(|batch| {
            batch.wanted() > 0 && batch.needs.as_ref().is_ok_and(|needs| !needs.exclusive_claims.is_empty())
        })
    };
    if !pools.iter().any(wants_some) {
        return;
    }
    let mut holders: BTreeMap<Claim, String> = BTreeMap::new();
    for pool in pools.iter() {
        let tenant = pool.state.tenant;
        for (member, decision) in pool.state.placed.iter().filter_map(|placed| placed.place.machine.as_ref()) {
            let Ok(site) = tenant.site(&decision.site) else { continue };
            let claims = tenant.needs_of(member, decision).map(|needs| needs.exclusive_claims);
            let holder = || format!("machine {}", member.name);
            holders.extend(claims.into_iter().flatten().map(|claim| (claim_on(site, &claim), holder())));
        }
    }
    for pool in pools {
        for batch in pool.batches.iter_mut().filter(|batch| batch.wanted() > 0) {
            let claims = batch.needs.iter().flat_map(|needs| &needs.exclusive_claims);
            let tenant = pool.state.tenant;
            let own = batch.settled_zone.as_ref().map(|zone| tenant.berth_cluster.spec.site_of_zone(zone));
            let sites = || tenant.sites().iter().filter(|site| own.as_ref().is_none_or(|own| *own == site.name));
            let keys: Vec<_> = claims.flat_map(|claim| sites().map(|site| claim_on(site, claim))).collect();
            let taken = keys.iter().find(|key| holders.contains_key(key));
            let Some(key) = taken.or(keys.first()) else { continue };
            let first = batch.members.first().map_or_else(
                || format!("pool {}", pool.state.spec.name),
                |(member, _)| format!("machine {}", member.name),
            );
            let message = format!(
                "claim {} is not ReadWriteMany, and {} holds it",
                key.1.name,
                holders.get(key).unwrap_or(&first)
            );
            batch.limit.get_or_insert((taken.is_none().into(), Reason::ClaimInUse.because(message)));
            if taken.is_none() {
                holders.extend(keys.into_iter().map(|key| (key, first.clone())));
            }
        }
    }
}
