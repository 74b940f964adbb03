//! Checks a plan against the supplies that belong to no one host.

use std::collections::BTreeMap;

use berth_placement::{AllowanceId, Batch, Input, Plan, Slot};

fn machines<'a>(input: &'a Input, plan: &'a Plan) -> impl Iterator<Item = (&'a Batch, &'a Slot)> {
    let batches = input.pools.iter().filter_map(|pool| Some(pool.batches.iter().zip(&plan.pool(&pool.id)?.batches)));
    batches.flatten().flat_map(|(batch, planned)| planned.slots.iter().map(move |slot| (batch, slot)))
}

pub(crate) fn overdrawn(input: &Input, plan: &Plan) -> impl Iterator<Item = AllowanceId> + use<> {
    let mut taken: BTreeMap<AllowanceId, i64> = BTreeMap::new();
    for (batch, slot) in machines(input, plan) {
        for draw in batch.draws.iter().filter(|draw| draw.zones.iter().all(|zones| zones.contains(&slot.zone))) {
            *taken.entry(draw.allowance.clone()).or_default() += draw.amount;
        }
    }
    taken.retain(|allowance, amount| input.allowances.get(allowance).is_some_and(|left| *amount > left.max(0)));
    taken.into_keys()
}

/// For classes whose segments do not overlap, and that have no free volumes.
pub(crate) fn overfilled_classes(input: &Input, plan: &Plan) -> impl Iterator<Item = String> + use<> {
    let mut overfilled = Vec::new();
    for room in &input.class_rooms {
        let mut left: Vec<_> = room.segments.iter().map(|segment| segment.free).collect();
        for (batch, slot) in machines(input, plan) {
            let Some(host) = input.hosts.iter().flatten().find(|host| slot.host.as_ref() == Some(&host.id)) else {
                continue;
            };
            let segment = room.segments.iter().position(|segment| segment.reach.matches(host));
            for claim in batch
                .shape
                .disks
                .iter()
                .filter_map(|disk| disk.unbound.as_ref())
                .filter(|claim| claim.class == room.class)
            {
                match segment.filter(|&at| claim.size <= left[at].min(room.segments[at].largest)) {
                    Some(at) => left[at] -= claim.size,
                    None => overfilled.push(room.class.clone()),
                }
            }
        }
    }
    overfilled.into_iter()
}
