//! Keeps a plan within the supplies that the search does not see: allowances, and storage that several hosts share.
//!
//! Each batch is first held to what it could have alone. If the search then gives out more than there is, the batches that
//! come last are held to less, and it runs again. So no supply is set aside for a machine that has no host.

use std::collections::BTreeMap;

use crate::{
    allowance::Allowances,
    host::Priority,
    input::Pool,
    ledger::Ledger,
    solver::{Admission, Cap, Solution},
};

type Caps = BTreeMap<(usize, usize), Cap>;

pub(super) fn caps_alone(pools: &[&Pool], ledger: &Ledger, admission: &Admission, allowances: &Allowances) -> Caps {
    let mut caps = Caps::new();
    for (at, pool) in pools.iter().enumerate() {
        for (index, eligible) in admission.batches_of(at) {
            let batch = &pool.batches[index];
            let row = ledger.row(&batch.shape);
            let allowances = allowances.bearing_on(&batch.draws);
            if batch.count == 0 || (allowances.is_empty() && !ledger.draws_on_shared_storage(&row)) {
                continue;
            }
            let mut rooms: BTreeMap<&str, Vec<(usize, u32)>> = BTreeMap::new();
            for host in (0..ledger.hosts.len()).filter(|&host| eligible[host]) {
                let room = ledger.space(host, &row, Priority::default());
                rooms.entry(pool.zone_key.of(ledger.hosts[host])).or_default().push((host, room));
            }
            let in_zone = |(zone, rooms): (&str, Vec<(usize, u32)>)| {
                let allowed = allowances.room_for(&Allowances::drawn_by(&batch.draws, zone));
                (zone.to_owned(), allowed.min(ledger.within_shared_storage(&rooms, &row)))
            };
            let everywhere = batch.draws.iter().filter(|draw| draw.zones.is_none()).cloned().collect::<Vec<_>>();
            let in_all = batch.count.min(allowances.room_for(&Allowances::drawn_by(&everywhere, "")));
            caps.insert((at, index), Cap { in_all, by_zone: rooms.into_iter().map(in_zone).collect() });
        }
    }
    caps
}

/// Gives each machine of `solution` what it draws, and returns what is left. If some go without, it lowers their batches'
/// caps instead. `ledger` is from before the search.
pub(super) fn share_out(
    pools: &[&Pool],
    solution: &Solution,
    mut ledger: Ledger,
    allowances: &Allowances,
    caps: &mut Caps,
) -> Option<Allowances> {
    let mut left = allowances.clone();
    let mut is_enough = true;
    let mut in_order: Vec<_> = caps.iter_mut().collect();
    in_order.sort_by_key(|((pool, _), _)| (pools[*pool].yields, !pools[*pool].control_plane));
    for (at @ &(pool, index), cap) in in_order {
        let batch = &pools[pool].batches[index];
        let row = ledger.row(&batch.shape);
        let mut served: BTreeMap<&str, u32> = BTreeMap::new();
        let mut short_zones = Vec::new();
        let mut is_short_everywhere = false;
        for &(host, _) in solution.batches.get(at).iter().flat_map(|placed| &placed.hosts) {
            let zone = pools[pool].zone_key.of(ledger.hosts[host]);
            let drawn = Allowances::drawn_by(&batch.draws, zone);
            match left.lack_of(&drawn) {
                Some(lack)
                    if batch.draws.iter().any(|draw| draw.allowance == lack.allowance && draw.zones.is_none()) =>
                {
                    is_short_everywhere = true;
                }
                None if ledger.has_shared_storage_for(host, &row) => {
                    left.take(&drawn, 1);
                    ledger.take(host, &row);
                    *served.entry(zone).or_default() += 1;
                }
                _ => short_zones.push(zone),
            }
        }
        is_enough &= !is_short_everywhere && short_zones.is_empty();
        if is_short_everywhere {
            cap.in_all = served.values().sum();
        }
        cap.by_zone.extend(short_zones.into_iter().map(|zone| (zone.to_owned(), *served.get(zone).unwrap_or(&0))));
    }
    is_enough.then_some(left)
}
