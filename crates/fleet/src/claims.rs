//! Existing claims that several machines name and only one can use.

use std::collections::BTreeMap;

use berth_api::Reason;

use crate::demand::Demand;

/// A claim that is not ReadWriteMany goes to one machine: the one that has it, else the first that wants it.
pub(crate) fn share_out(demands: &mut [Demand]) {
    let wants_some = |demand: &Demand| {
        demand.cohorts.iter().any(|cohort| {
            cohort.wanted() > 0 && cohort.needs.as_ref().is_ok_and(|needs| !needs.exclusive_claims.is_empty())
        })
    };
    if !demands.iter().any(wants_some) {
        return;
    }
    let mut holders: BTreeMap<(String, String), String> = BTreeMap::new();
    for demand in demands.iter() {
        let tenant = demand.tenant;
        for (member, decision) in demand.seated.iter().filter_map(|seated| seated.seat.machine.as_ref()) {
            let claims =
                tenant.inventory.needs(&tenant.blueprint_of(member, decision)).map(|needs| needs.exclusive_claims);
            let holder = || format!("machine {}", member.name);
            holders.extend(claims.into_iter().flatten().map(|claim| ((tenant.vm_namespace.clone(), claim), holder())));
        }
    }
    for demand in demands {
        for cohort in demand.cohorts.iter_mut().filter(|cohort| cohort.wanted() > 0) {
            let claims = cohort.needs.iter().flat_map(|needs| &needs.exclusive_claims);
            let keys: Vec<_> = claims.map(|claim| (demand.tenant.vm_namespace.clone(), claim.clone())).collect();
            let taken = keys.iter().find(|key| holders.contains_key(key));
            let Some(key) = taken.or(keys.first()) else { continue };
            let first = cohort.members.first().map_or_else(
                || format!("pool {}", demand.roster.name),
                |(member, _)| format!("machine {}", member.name),
            );
            let message =
                format!("claim {} is not ReadWriteMany, and {} holds it", key.1, holders.get(key).unwrap_or(&first));
            cohort.cap = Some((taken.is_none().into(), Reason::ClaimInUse.because(message)));
            if taken.is_none() {
                holders.extend(keys.into_iter().map(|key| (key, first.clone())));
            }
        }
    }
}
