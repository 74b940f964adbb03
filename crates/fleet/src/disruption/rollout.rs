//! Whether a pool's next rollout would finish.

use std::collections::BTreeMap;

use berth_api::{Finding, PoolKind, Reason};
use berth_placement::{Allowances, Headroom, Input, Pool, PoolId, Rollout};

use crate::{
    decisions::outcome::{ClusterOutcome, Outcome, PoolOutcome},
    planning::place::Place,
    pools::tenant::Tenant,
};

impl Outcome {
    /// What stands in the way of the next rollout of each pool that is chosen, where anything does.
    pub fn rollout_obstacles(&self, is_chosen: impl Fn(&PoolId) -> bool) -> BTreeMap<PoolId, Finding> {
        let headrooms = self.headrooms();
        let obstacle = |(cluster, pool): (&ClusterOutcome, &PoolOutcome)| {
            let found = outlook(&cluster.tenant, pool, &self.inputs[cluster.input], headrooms[cluster.input].as_ref())?;
            Some((pool.id.clone(), found))
        };
        self.pools().filter(|(_, pool)| is_chosen(&pool.id)).filter_map(obstacle).collect()
    }
}

impl PoolOutcome {
    /// For a pool in which nothing more happens.
    pub(crate) fn why_rollout_is_unfinished(&self) -> Option<Finding> {
        let old = self.places.iter().filter(|place| place.revision != self.spec.revision).count();
        match self.health() {
            stuck if stuck.reason != Reason::Placed => Some(stuck),
            _ => (old > 0).then(|| Reason::RolloutBlocked.because(format!("{old} of its old machines would stay"))),
        }
    }
}

/// `None` if nothing stands in its way.
pub(crate) fn outlook(
    tenant: &Tenant,
    outcome: &PoolOutcome,
    input: &Input,
    headroom: Option<&Headroom>,
) -> Option<Finding> {
    let spec = &outcome.spec;
    // One that may remove a machine first makes its own room.
    if !matches!(spec.kind, PoolKind::MachineDeployment | PoolKind::ControlPlane) || spec.unavailable > 0 {
        return None;
    }
    let advice = if spec.kind == PoolKind::ControlPlane { "maxSurge: 0" } else { "maxSurge: 0 and maxUnavailable: 1" };
    let blocked = |why: String, cure: &str| {
        Some(Reason::RolloutBlocked.because(format!("pool {}: {why}; {cure}roll with {advice}", spec.name)))
    };
    if outcome.places.iter().any(|place| place.revision != spec.revision) {
        let (_, finding) = outcome.waiting.iter().find(|(member, _)| member.revision == spec.revision)?;
        return blocked(format!("its rollout waits: {}", finding.message), "mend that, or ");
    }
    if !outcome.places.is_empty()
        && let Some(claim) = outcome.exclusive_claim.as_ref()
    {
        return blocked(format!("a new machine would wait for claim {claim}, which is not ReadWriteMany"), "");
    }
    let asked = &input.pools[outcome.position];
    let draws = asked.batches.first().map_or(&[][..], |batch| &batch.draws);
    let mut zones = outcome.places.iter().map(|place| &place.zone).filter(|_| !draws.is_empty());
    if let Some(lack) = zones.find_map(|zone| outcome.allowances_left.lack_of(&Allowances::drawn_by(draws, zone))) {
        return blocked(format!("a surge machine would wait: {lack}"), "enlarge that, or ");
    }
    let zoning = outcome
        .record
        .as_ref()
        .and_then(|record| record.zone.clone())
        .map_or(asked.zoning.clone(), berth_placement::Zoning::Settled);
    let pool = Pool { members: outcome.places.iter().map(Place::to_member).collect(), zoning, ..asked.clone() };
    let within = |zone: &str| if zone.is_empty() { String::new() } else { format!(" in {zone}") };
    let failure_domains = if pool.control_plane { tenant.failure_domains() } else { Vec::new() };
    match headroom?.rollout(&pool, &failure_domains) {
        Rollout::Finishes => None,
        Rollout::NoRoom { zone } => blocked(
            format!("no host{} has room for a surge machine", within(&zone.unwrap_or_default())),
            "add a host, or ",
        ),
        Rollout::CanJam { limit, full_hosts } => {
            let full = if full_hosts.is_empty() { "some hosts".into() } else { full_hosts.join(", ") };
            blocked(
                format!("at {limit} per host the last new machine may need {full}, with no room to spare"),
                "add a host, or ",
            )
        }
        Rollout::SharesHosts(zones) => {
            let zones = within(&Vec::from_iter(zones).join(", "));
            Some(Reason::RolloutSharesHosts.because(format!(
                "during a rollout two control-plane machines will share a host{zones}, for want of a spare one"
            )))
        }
    }
}
