//! How many more machines of each pool would start.

use std::collections::BTreeMap;

use berth_api::{Finding, Reason};
use berth_placement::{Capacity, PoolId, admits};

use super::{
    findings,
    outcome::{ClusterOutcome, Outcome, PoolOutcome},
};

/// One pool's answer.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct More {
    /// `None` if hosts cannot be read.
    pub count: Option<u32>,
    /// What stops the next.
    pub obstacle: Finding,
}

impl Outcome {
    /// For each pool that is chosen. Machines that have not started may change hosts to make room.
    pub fn capacity(&self, is_chosen: impl Fn(&PoolId) -> bool) -> BTreeMap<PoolId, More> {
        let mut capacities = self.capacities();
        let more = |(cluster, pool): (&ClusterOutcome, &PoolOutcome)| {
            let cap = self.cap(cluster, pool);
            let capacity = capacities[cluster.input]
                .as_mut()
                .filter(|_| !matches!(cap, Some((0, _))) && self.can_count(cluster, pool));
            let room = capacity.and_then(|capacity| capacity.more(pool.position));
            let (count, obstacle) = match (cap, room) {
                (Some((most, obstacle)), Some((count, _))) if most <= count => (Some(most), obstacle),
                (_, Some((count, refusal))) => (Some(count), findings::of_refusal(&refusal)),
                (Some((0, obstacle)), None) => (Some(0), obstacle),
                (_, None) => (None, Reason::CapacityNotChecked.because("the hosts cannot be read")),
            };
            (pool.id.clone(), More { count, obstacle })
        };
        self.pools().filter(|(_, pool)| is_chosen(&pool.id)).map(more).collect()
    }

    /// The counts alone, with every machine on its planned host. They are the same once no machine waits to be decided,
    /// and cheap enough for every run of the planner.
    pub fn capacity_as_planned(&self) -> BTreeMap<PoolId, u32> {
        let mut capacities = self.capacities();
        let count = |(cluster, pool): (&ClusterOutcome, &PoolOutcome)| {
            let count =
                capacities[cluster.input].as_mut().filter(|_| self.can_count(cluster, pool))?.count(pool.position);
            Some((pool.id.clone(), self.cap(cluster, pool).map_or(count, |(most, _)| most.min(count))))
        };
        self.pools().filter_map(count).collect()
    }

    /// Whether all hosts can be read on which the pool could grow.
    fn can_count(&self, cluster: &ClusterOutcome, pool: &PoolOutcome) -> bool {
        let zone = pool.record.as_ref().and_then(|record| record.zone.as_deref());
        !self.inputs[cluster.input].pools[pool.position].may_go_unseen(zone)
    }

    /// The most that a pool can grow by whatever room there is, and why.
    fn cap(&self, cluster: &ClusterOutcome, pool: &PoolOutcome) -> Option<(u32, Finding)> {
        pool.cap().or_else(|| self.closed_failure_domain(cluster, pool))
    }

    /// A control plane's provider sends a machine to a failure domain that has fewest, even if no host there suits it.
    fn closed_failure_domain(&self, cluster: &ClusterOutcome, pool: &PoolOutcome) -> Option<(u32, Finding)> {
        let input = &self.inputs[cluster.input];
        let asked = Some(&input.pools[pool.position]).filter(|asked| asked.control_plane)?;
        let hosts = input.hosts.as_ref()?;
        let shape = &asked.batches.first()?.shape;
        let domains = cluster.tenant.failure_domains();
        let counts = pool.count_by(|place| Some(place.zone.as_str()));
        let held = |zone: &String| counts.get(zone.as_str()).copied().unwrap_or(0);
        let is_closed =
            |zone: &&String| !hosts.iter().any(|host| asked.zone_key.of(host) == *zone && admits(shape, host));
        let closed = domains.iter().filter(is_closed).min_by_key(|zone| held(zone))?;
        let most = domains.iter().map(|zone| held(closed).saturating_sub(held(zone))).sum();
        let why = format!("its provider may choose the failure domain {closed}, in which no host is eligible");
        Some((most, Reason::NoEligibleHost.because(why)))
    }

    fn capacities(&self) -> Vec<Option<Capacity<'_>>> {
        self.inputs.iter().zip(&self.plans).map(|(input, plan)| Capacity::after(input, plan)).collect()
    }
}

impl PoolOutcome {
    /// The limit that comes from the pool itself.
    fn cap(&self) -> Option<(u32, Finding)> {
        if self.finding.reason != Reason::Placed {
            return Some((0, self.finding.clone()));
        }
        if let Some(fault) = &self.template_fault {
            return Some((0, fault.clone()));
        }
        let message =
            format!("claim {} is not ReadWriteMany, so only one machine can use it", self.exclusive_claim.as_ref()?);
        Some((self.places.is_empty().into(), Reason::ClaimInUse.because(message)))
    }
}
