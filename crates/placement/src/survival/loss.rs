//! Loses each set of hosts in turn, and looks for places for the machines that were on them.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    allowance::Allowances,
    headroom::Headroom,
    host::Host,
    input::{Batch, Input, Pool, PoolId, Zoning},
    output::Plan,
    plan::plan_within,
    refusal::Refusal,
    reservation::Reservation,
    settled::Settled,
    solver::steps::Budget,
    zones,
};

/// Machines that would have no place.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Shortfall {
    /// The label's value on the hosts that are lost. `None` if they have no place even now.
    pub lost: Option<String>,
    /// Their pool.
    pub pool: PoolId,
    /// Why.
    pub refusal: Refusal,
}

/// A lost machine, as its pool's position and its zone.
type Displaced<'a> = (usize, &'a str);

/// `counts` says whether a pool matters after the loss of a value, or before any.
pub(super) fn first_shortfall(
    input: &Input,
    key: Option<&str>,
    counts: &dyn Fn(Option<&str>, &PoolId) -> bool,
    budget: Budget,
) -> Option<Shortfall> {
    let first = plan_within(input, budget);
    if let Some(shortfall) = shortfall_in(&first, None, counts) {
        return Some(shortfall);
    }
    let key = key?;
    let mut headroom = Headroom::after(input, &first)?;
    let mut pools = Settled::new(input, &first).pools;
    pools.iter_mut().flat_map(|pool| &mut pool.batches).for_each(|batch| batch.count = 0);
    let mut losses: BTreeMap<&str, Vec<Displaced>> = BTreeMap::new();
    for (at, pool) in pools.iter().enumerate().filter(|(_, pool)| !pool.batches.is_empty()) {
        for member in &pool.members {
            if let Some(value) = member.host.as_ref().and_then(|host| headroom.host(host)?.label(key)) {
                losses.entry(value).or_default().push((at, &member.zone));
            }
        }
    }
    losses.into_iter().find_map(|(value, mut displaced)| {
        displaced.retain(|&(at, _)| counts(Some(value), &pools[at].id));
        let is_lost = |host: &Host| host.label(key) == Some(value);
        if plainly_fit(&mut headroom, &pools, &displaced, &is_lost) {
            return None;
        }
        shortfall_in(&plan_within(&after_loss(input, &first, &pools, &is_lost), budget), Some(value), counts)
    })
}

fn shortfall_in(plan: &Plan, lost: Option<&str>, counts: &dyn Fn(Option<&str>, &PoolId) -> bool) -> Option<Shortfall> {
    plan.pools.iter().filter(|pool| counts(lost, &pool.id)).find_map(|pool| {
        let refusal = pool.batches.iter().find_map(|batch| batch.refusal.clone())?;
        Some(Shortfall { lost: lost.map(Into::into), pool: pool.id.clone(), refusal })
    })
}

/// Whether each machine finds a host in its own zone at the first try. That spares most losses a whole plan.
fn plainly_fit(
    headroom: &mut Headroom,
    pools: &[Pool],
    displaced: &[Displaced],
    is_lost: &dyn Fn(&Host) -> bool,
) -> bool {
    let mut taken: Vec<(usize, usize, Vec<i64>)> = Vec::new();
    let all_fit = displaced.iter().all(|&(at, zone)| {
        let pool = &pools[at];
        let Batch { shape, revision, .. } = &pools[at].batches[0];
        let row = headroom.ledger.row(shape);
        let limit = shape.max_per_host.or(pool.control_plane.then_some(1));
        let peers = limit.map(|_| pool.peers_by_host(revision)).unwrap_or_default();
        let suits = |&position: &usize| {
            let host = headroom.ledger.hosts[position];
            let added = || taken.iter().filter(|(pool, host, _)| (*pool, *host) == (at, position)).count() as u32;
            pool.zone_key.of(host) == zone
                && !is_lost(host)
                && headroom.space(position, shape, &row) > 0
                && limit.is_none_or(|limit| peers.get(&host.id).unwrap_or(&0) + added() < limit)
        };
        if !shape.hard_spread.is_empty()
            || pool.zoning.fixed().is_some_and(|own| own != zone)
            || !zones::is_offered(pool, zone)
        {
            return false;
        }
        let Some(host) = (0..headroom.ledger.hosts.len()).find(suits) else { return false };
        headroom.ledger.take(host, &row);
        taken.push((at, host, row));
        true
    });
    taken.into_iter().for_each(|(_, host, row)| headroom.ledger.give_back(host, &row));
    all_fit
}

/// Each lost machine is wanted again, from its pool's template.
fn after_loss(input: &Input, plan: &Plan, pools: &[Pool], is_lost: &dyn Fn(&Host) -> bool) -> Input {
    let mut hosts = input.hosts.clone().unwrap_or_default();
    hosts.iter_mut().filter(|host| is_lost(host)).for_each(|host| host.down = true);
    let lost: BTreeSet<_> = hosts.iter().filter(|host| is_lost(host)).map(|host| &host.id).collect();
    let keys: BTreeSet<_> = pools.iter().map(|pool| &pool.zone_key).collect();
    let up = || hosts.iter().filter(|host| !host.down);
    let live: BTreeSet<_> = keys.into_iter().flat_map(|key| up().map(move |host| (key, key.of(host)))).collect();
    let replace = |before: &Pool| {
        let mut pool = before.clone();
        let is_live = |zone: &str| live.contains(&(&before.zone_key, zone));
        let Some(template) = before.batches.first() else { return pool };
        for member in pool.members.extract_if(.., |member| member.host.as_ref().is_some_and(|host| lost.contains(host)))
        {
            // A control plane's provider fills the failure domain that has lost a machine.
            let zone = (pool.control_plane && is_live(&member.zone)).then_some(member.zone);
            match pool.batches.iter_mut().find(|batch| (&batch.revision, &batch.zone) == (&template.revision, &zone)) {
                Some(batch) => batch.count += 1,
                None => pool.batches.push(Batch { count: 1, zone, ..template.clone() }),
            }
        }
        if matches!(&pool.zoning, Zoning::Settled(zone) if !is_live(zone)) {
            pool.zoning = Zoning::Open;
        }
        pool
    };
    let pools = pools.iter().map(replace).collect();
    let planned = plan.reservations(input).map(|(_, reserved)| Reservation { steered: false, ..reserved });
    let reservations = input.reservations.iter().cloned().chain(planned).collect();
    Input {
        hosts: Some(hosts),
        pools,
        reservations,
        free_volumes: input.free_volumes.clone(),
        class_rooms: input.class_rooms.clone(),
        // A lost machine gives back all that its successor takes.
        allowances: Allowances::default(),
        can_pin: input.can_pin,
    }
}
