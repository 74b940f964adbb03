//! Finds the one reason that best says why a batch was left short.

use std::collections::BTreeSet;

use crate::{
    Allowances, Member, Objection, Pool, PoolPlan, Refusal, Zoning, explain,
    ledger::Ledger,
    shortage::{commonest, no_eligible_host, no_room},
    solver::{Admission, Solution},
    zones::{self, Links},
};

/// The fleet as it will be once the plan is carried out.
pub(crate) struct Aftermath<'a> {
    pub pools: &'a [&'a Pool],
    pub plans: &'a [PoolPlan],
    pub ledger: &'a Ledger<'a>,
    pub allowances: &'a Allowances,
    pub links: &'a Links,
    pub solution: &'a Solution,
    pub admission: &'a Admission,
}

impl Aftermath<'_> {
    pub(crate) fn refusal(&self, at: usize, index: usize) -> Refusal {
        if let Some(refusal) = self.links.blocked.get(&at) {
            return refusal.clone();
        }
        let refusal = self.shortfall(at, index);
        match self.solution.batches.get(&(at, index)) {
            _ if matches!(refusal, Refusal::Spent(_)) => refusal,
            Some(placed) if placed.cut_short => Refusal::BudgetExhausted(Box::new(refusal)),
            _ => refusal,
        }
    }

    fn shortfall(&self, at: usize, index: usize) -> Refusal {
        let pool = self.pools[at];
        let batch = &self.pools[at].batches[index];
        let zone = zones::demanded(pool, batch).or_else(|| self.zone_bound_to(at));
        let zone_of = |host: usize| pool.zone_key.of(self.ledger.hosts[host]);
        let in_scope: Vec<_> = (0..self.ledger.hosts.len())
            .filter(|&host| zones::is_offered(pool, zone_of(host)) && zone.is_none_or(|zone| zone == zone_of(host)))
            .collect();
        if in_scope.is_empty()
            && let Some(zone) = zone
        {
            return Refusal::UnknownZone { zone: zone.into() };
        }
        let eligible: Vec<_> = in_scope.iter().copied().filter(|&host| self.admission.of((at, index))[host]).collect();
        if eligible.is_empty() {
            return no_eligible_host(
                self.ledger,
                self.admission.hosts_are_unknown,
                pool,
                batch,
                &in_scope,
                zone.map(Into::into),
            );
        }

        let avoided = self.avoided_zones(at);
        let (barred, open): (Vec<_>, Vec<_>) = eligible.iter().partition(|&&host| avoided.contains(zone_of(host)));
        let limit = self.plans[at].batches[index].max_per_host;
        let crowding = explain::crowding(&self.grown(at), batch, self.ledger, self.allowances, zone, limit);
        let lack_on = |&host: &usize| {
            crowding[host].iter().find_map(|objection| match objection {
                Objection::Lacks(lack) => Some(lack),
                _ => None,
            })
        };
        let is_large_enough =
            |host: &&usize| self.admission.hosts_are_unknown || batch.shape.fits_empty(self.ledger.hosts[**host]);
        // More room would be no help.
        let lacks: Option<Vec<_>> = open.iter().filter(is_large_enough).map(lack_on).collect();
        if let Some(&lack) = lacks.iter().flatten().next() {
            return Refusal::Spent(lack.clone());
        }
        let has_room =
            |host: &usize| !crowding[*host].iter().any(|objection| matches!(objection, Objection::Short { .. }));
        let with_room: Vec<_> = open.iter().copied().filter(has_room).collect();
        let cannot_avoid = || {
            let apart = self.links.apart[at].iter().map(|&other| self.pools[other].id.name.clone());
            Refusal::CannotAvoid { pools: apart.collect() }
        };
        if with_room.is_empty() && (open.is_empty() || barred.iter().any(has_room)) {
            return cannot_avoid();
        }
        if with_room.is_empty() {
            return no_room(self.ledger, pool, batch, &open, zone.map(Into::into));
        }
        let on_zones = pool.zone_spread(batch);
        let on_zones =
            on_zones.map(|spread| Objection::WouldSkew { key: spread.key.clone(), max_skew: spread.max_skew });
        match commonest(with_room.iter().flat_map(|&host| crowding[host].iter().cloned())).into_iter().next() {
            Some((Objection::Lacks(lack), _)) => Refusal::Spent(lack),
            Some((objection, hosts)) => Refusal::Constrained { objection, hosts, zone: zone.map(Into::into) },
            None if on_zones.is_none() && !self.links.apart[at].is_empty() => cannot_avoid(),
            // What is left is a spread constraint that binds only within each zone.
            None => {
                let spread = batch.shape.hard_spread.first();
                let within =
                    spread.map(|spread| Objection::WouldSkew { key: spread.key.clone(), max_skew: spread.max_skew });
                let objection = on_zones.or(within).unwrap_or(Objection::WrongZone);
                Refusal::Constrained { objection, hosts: with_room.len(), zone: zone.map(Into::into) }
            }
        }
    }

    /// The zone that the pool's other machines, or those of a pool that it must stay with, are sent to.
    fn zone_bound_to(&self, at: usize) -> Option<&str> {
        let is_tied = |other: &usize| self.links.leader(*other) == self.links.leader(at);
        let mut tied =
            (0..self.pools.len()).filter(is_tied).filter(|&other| self.pools[other].zoning != Zoning::Spread);
        tied.find_map(|other| self.pools[other].zoning.fixed().or(self.plans[other].zones_entered().first().copied()))
    }

    fn avoided_zones(&self, at: usize) -> BTreeSet<&str> {
        let zones_of = |&other: &usize| {
            let members = self.pools[other].members.iter().map(|member| member.zone.as_str());
            let planned = self.plans[other].zones_entered().into_iter().chain(self.plans[other].zone.as_deref());
            members.chain(planned)
        };
        self.links.apart[at].iter().flat_map(zones_of).collect()
    }

    /// The pool with its planned machines as members.
    fn grown(&self, at: usize) -> Pool {
        let mut pool = self.pools[at].clone();
        for (batch, plan) in self.pools[at].batches.iter().zip(&self.plans[at].batches) {
            pool.members.extend(plan.slots.iter().map(|slot| Member {
                revision: batch.revision.clone(),
                zone: slot.zone.clone(),
                host: slot.host.clone(),
                ..Member::default()
            }));
        }
        pool
    }
}
