//! One pool's part of a plan, with what it takes to turn that into decisions.

use std::collections::BTreeSet;

use berth_placement::{Host, Input, Pool, PoolPlan, Reservation, SiteId};

use crate::planning::{batched::BatchRequest, pool::PoolState, region::Mode};

pub(super) struct Answer<'a> {
    pub input: &'a Input,
    /// As the planner was asked.
    pub pool: &'a Pool,
    pub plan: &'a PoolPlan,
    pub mode: Mode,
    pub cpus_differ: bool,
    pub sites_that_pin: &'a BTreeSet<SiteId>,
    pub zone_rivals: Option<Vec<String>>,
}

impl Answer<'_> {
    /// Whether its host now has all that is reserved there, of the resources that `held` requests.
    pub(super) fn is_cleared(&self, held: &Reservation) -> bool {
        let Some(host) = self.input.hosts.iter().flatten().find(|host| host.id == held.host) else { return false };
        let mut wanted = host.used.clone();
        let there = self.input.reservations.iter().filter(|reserved| reserved.host == held.host);
        there.for_each(|reserved| wanted.add_all(&reserved.request));
        held.request.iter().all(|(resource, _)| wanted.get(resource) <= host.allocatable.get(resource))
    }

    /// A new choice is made among the hosts that the plan could use anyway, so it cannot undo the plan.
    pub(super) fn cpu_model(&self, state: &PoolState, batch: &BatchRequest) -> Option<String> {
        let needs = batch.needs.as_ref().ok().filter(|needs| needs.takes_cpu_model)?;
        let pool = self.pool;
        let recorded = state.recorded_cpu_model(batch.architecture);
        let hosts = match &self.input.hosts {
            Some(hosts) if self.cpus_differ && batch.wanted() > 0 => hosts,
            _ => return recorded.map(Into::into),
        };
        let is_in_scope = |host: &&Host| {
            let zone = pool.zone_key.of(host);
            self.plan.zone.as_ref().is_none_or(|chosen| chosen == zone)
                && pool.offered_zones.as_ref().is_none_or(|offered| offered.contains(zone))
        };
        // A host that is down or cordoned now will be a target again.
        let suits = |host: &&Host| {
            needs
                .shape
                .on(&host.id.site)
                .is_some_and(|shape| shape.rules.iter().all(|rule| rule.selector.matches(host)))
        };
        let chooser = state.tenant.sites().iter().find_map(|site| site.inventory.hosts.as_ref())?;
        chooser.cpu_model(&hosts.iter().filter(is_in_scope).filter(suits).collect::<Vec<_>>(), recorded)
    }
}
