//! How many more machines of a pool would start, and what would stop the next.

mod replan;
mod zone_room;

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use zone_room::ZoneRoom;

use crate::{
    allowance::Allowances,
    eligibility::{Objection, RuleSet, admits, rule_set},
    headroom::Headroom,
    host::{Host, Priority},
    input::{Batch, HardSpread, Input, Pool, Zoning},
    ledger::Ledger,
    output::Plan,
    refusal::Refusal,
    settled::Settled,
    shortage::{no_eligible_host, no_room, no_room_or_volume},
    zone_key::ZoneKey,
};

/// Answers for the pools of one plan. Each answer takes it that no other pool grows.
pub struct Capacity<'a> {
    input: &'a Input,
    plan: &'a Plan,
    settled: Settled,
    ledger: Ledger<'a>,
    allowances: Allowances,
    /// By zone key, then zone: positions in the ledger.
    zones: BTreeMap<&'a ZoneKey, BTreeMap<&'a str, Vec<usize>>>,
    spaces: BTreeMap<Likeness<'a>, Rc<[Option<u32>]>>,
    shortages: BTreeMap<Filling, Refusal>,
}

/// Shapes that agree in these have the same space on every host.
type Likeness<'a> = (Vec<i64>, RuleSet<'a>, Priority);

/// Pools that agree in these lack the same: a machine's row, its zone, and how many go to each host.
type Filling = (Vec<i64>, Option<String>, Vec<(usize, u32)>);

impl<'a> Capacity<'a> {
    /// `None` if hosts cannot be read.
    pub fn after(input: &'a Input, plan: &'a Plan) -> Option<Self> {
        let ledger = Headroom::after(input, plan)?.ledger;
        let mut zones: BTreeMap<_, BTreeMap<_, Vec<_>>> = BTreeMap::new();
        for key in input.pools.iter().map(|pool| &pool.zone_key).collect::<BTreeSet<_>>() {
            let by_zone = zones.entry(key).or_default();
            ledger.hosts.iter().enumerate().for_each(|(at, host)| by_zone.entry(key.of(host)).or_default().push(at));
        }
        Some(Self {
            input,
            plan,
            settled: Settled::new(input, plan),
            ledger,
            allowances: plan.allowances_left(input),
            zones,
            spaces: BTreeMap::new(),
            shortages: BTreeMap::new(),
        })
    }

    /// For the pool at this position of the input, with every planned machine staying on its planned host.
    pub fn count(&mut self, at: usize) -> u32 {
        self.rooms(at).map_or(0, |rooms| self.within_supplies(at, &rooms).0)
    }

    /// How many more fit if planned machines may change hosts. Also says what stops the next machine. `None`
    /// for a pool with no template.
    pub fn more(&mut self, at: usize) -> Option<(u32, Refusal)> {
        let rooms = self.rooms(at)?;
        let (count, shortage) = self.within_supplies(at, &rooms);
        let (count, refusal) = replan::raise(self.input, self.plan, &self.settled, at, count);
        Some((count, refusal.or(shortage).unwrap_or_else(|| self.obstacle(at, &rooms))))
    }

    /// How many more the hosts and the supplies allow, with a refusal if an allowance runs out first.
    fn within_supplies(&self, at: usize, rooms: &[ZoneRoom]) -> (u32, Option<Refusal>) {
        let pool = self.settled.pool(at);
        let batch = &pool.batches[0];
        let allowances = self.allowances.bearing_on(&batch.draws);
        let row = self.ledger.row(&batch.shape);
        let on_hosts = total(pool, rooms);
        if allowances.is_empty() && !self.ledger.draws_on_shared_storage(&row) {
            return (on_hosts, None);
        }
        let stored = |rooms: &[ZoneRoom]| {
            let hosts: Vec<_> = rooms.iter().flat_map(|room| &room.hosts).map(|host| (host.at, host.room)).collect();
            self.ledger.within_shared_storage(&hosts, &row)
        };
        let drawn = |room: &ZoneRoom| Allowances::drawn_by(&batch.draws, room.zone);
        let alone =
            |room: &ZoneRoom| room.more.min(allowances.room_for(&drawn(room))).min(stored(std::slice::from_ref(room)));
        let mut capped: Vec<_> = rooms.iter().map(|room| ZoneRoom { more: alone(room), ..room.clone() }).collect();
        if pool.zoning != Zoning::Spread {
            capped = Vec::from_iter(capped.into_iter().rev().max_by_key(|room| room.more));
        }
        let most = total(pool, &capped).min(stored(&capped));

        // Zones can draw on one allowance, so they take turns.
        let mut left = allowances.clone();
        let mut count = 0;
        for room in &capped {
            let taken = room.more.min(left.room_for(&drawn(room))).min(most - count);
            left.take(&drawn(room), taken.into());
            count += taken;
        }
        let lack = capped.iter().find_map(|room| left.lack_of(&drawn(room)));
        (count, lack.filter(|_| count < on_hosts).map(Refusal::Spent))
    }

    /// For each zone that the pool may use and in which a host passes its rules.
    fn rooms(&mut self, at: usize) -> Option<Vec<ZoneRoom<'a>>> {
        let asked = &self.input.pools[at];
        let pool = self.settled.pool(at);
        let batch @ Batch { shape, .. } = asked.batches.first()?;
        let ledger = &self.ledger;
        let row = ledger.row(shape);
        let spaces = self.spaces.entry((row.clone(), rule_set(shape), shape.priority)).or_insert_with(|| {
            let space = |(at, host): (usize, &&Host)| {
                admits(shape, host).then(|| ledger.space(at, &row, shape.priority_on(host)))
            };
            ledger.hosts.iter().enumerate().map(space).collect()
        });
        let open = self.zones[&asked.zone_key].iter().filter(|(zone, _)| self.settled.allows(at, batch, zone));
        Some(open.filter_map(|(zone, hosts)| ZoneRoom::new(pool, ledger, zone, hosts, spaces)).collect())
    }

    fn obstacle(&mut self, at: usize, rooms: &[ZoneRoom]) -> Refusal {
        let pool = self.settled.pool(at);
        let batch @ Batch { shape, .. } = &pool.batches[0];
        let is_spread = pool.zoning == Zoning::Spread;
        let on_zones = zone_skew(pool).filter(|_| total(pool, rooms) < rooms.iter().map(|room| room.more).sum());
        let binding: Vec<_> = match rooms {
            [] => return self.why_nowhere(at),
            _ if pool.control_plane => rooms.iter().min_by_key(|room| room.present + room.more).into_iter().collect(),
            _ if is_spread || total(pool, rooms) == 0 => rooms.iter().collect(),
            _ => rooms.iter().rev().max_by_key(|room| room.more).into_iter().collect(),
        };
        let zone = if let [only] = binding[..] { Some(only.zone.to_owned()) } else { None };
        let row = self.ledger.row(shape);
        let hosts: Vec<_> = binding.iter().flat_map(|room| &room.hosts).collect();
        let constrained = |objection, hosts| Refusal::Constrained { objection, hosts, zone: zone.clone() };

        let is_skewed = binding.iter().any(|room| room.more < room.hosts.iter().map(|host| host.room).sum());
        if let Some(spread) = on_zones.or(if is_skewed { shape.hard_spread.first() } else { None }) {
            let with_room = hosts.iter().filter(|host| host.room > 0).count();
            return constrained(Objection::WouldSkew { key: spread.key.clone(), max_skew: spread.max_skew }, with_room);
        }
        let at_limit = hosts.iter().filter(|host| host.room < host.space).count();
        if let Some(limit) = binding[0].limit
            && at_limit > 0
        {
            return constrained(Objection::AtLimit(limit), at_limit);
        }
        let filling = (row, zone, hosts.iter().map(|host| (host.at, host.room)).collect());
        let once_full = |(row, zone, counts): &Filling| {
            let mut ledger = self.ledger.clone();
            for &(host, count) in counts {
                ledger.take(host, &row.iter().map(|amount| amount * i64::from(count)).collect::<Vec<_>>());
            }
            no_room_or_volume(
                &ledger,
                pool,
                batch,
                &counts.iter().map(|(host, _)| *host).collect::<Vec<_>>(),
                zone.clone(),
            )
        };
        self.shortages.entry(filling).or_insert_with_key(once_full).clone()
    }

    fn why_nowhere(&self, at: usize) -> Refusal {
        let pool = self.settled.pool(at);
        let batch = &pool.batches[0];
        let zones = &self.zones[&pool.zone_key];
        let zone = self.settled.zone_of(at, batch).map(String::from);
        let open = zones.iter().filter(|(zone, _)| self.settled.allows(at, batch, zone));
        let hosts: Vec<_> = open.flat_map(|(_, hosts)| hosts).copied().collect();
        let eligible: Vec<_> =
            hosts.iter().copied().filter(|&host| admits(&batch.shape, self.ledger.hosts[host])).collect();
        match (self.settled.conflict(at), zone) {
            (Some(conflict), _) if hosts.is_empty() => conflict,
            (_, Some(zone)) if hosts.is_empty() => Refusal::UnknownZone { zone },
            (_, zone) if eligible.is_empty() => no_eligible_host(&self.ledger, false, pool, batch, &hosts, zone),
            (_, zone) => no_room(&self.ledger, pool, batch, &eligible, zone),
        }
    }
}

/// A Spread pool's tightest hard constraint on its zones.
fn zone_skew(pool: &Pool) -> Option<&HardSpread> {
    pool.zone_spread(&pool.batches[0]).filter(|_| pool.zoning == Zoning::Spread)
}

fn total(pool: &Pool, rooms: &[ZoneRoom]) -> u32 {
    if pool.zoning != Zoning::Spread {
        return rooms.iter().map(|room| room.more).max().unwrap_or(0);
    }
    // A control plane's provider sends each machine to a zone that has fewest, whether or not that has room.
    let max_skew = if pool.control_plane { Some(0) } else { zone_skew(pool).map(|spread| spread.max_skew) };
    let lowest = rooms.iter().map(|room| room.present + room.more).min().unwrap_or(0);
    let ceiling = max_skew.map_or(u32::MAX, |max_skew| lowest.saturating_add(max_skew));
    rooms.iter().map(|room| room.more.min(ceiling.saturating_sub(room.present))).sum()
}
