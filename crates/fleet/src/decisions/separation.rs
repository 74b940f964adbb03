//! Whether a pool's machines are as far apart as they should be.

use berth_api::{Finding, Reason};
use berth_placement::{Input, Pool, admits};

use super::outcome::PoolOutcome;

pub(super) fn shared_host(pool: &PoolOutcome) -> Option<Finding> {
    // Only decided machines count: the control plane's provider, not the plan, picks the zones of the rest.
    let on_hosts = pool.count_by(|place| place.machine.as_ref().and(place.host.as_ref()));
    let (host, machines) =
        on_hosts.into_iter().rev().max_by_key(|(_, machines)| *machines).filter(|(_, machines)| *machines > 1)?;
    let host = &host.node;
    Some(Reason::ControlPlaneSharesHosts.because(format!("{machines} control-plane machines share host {host}")))
}

/// With a finding, if it is more than one.
pub(super) fn zone_skew(outcome: &PoolOutcome, input: &Input, pool: &Pool) -> Option<(u32, Option<Finding>)> {
    let shape = &pool.batches.first().filter(|_| outcome.is_spread)?.shape;
    let mut counts = outcome.count_by(|place| Some(place.zone.as_str()));
    let is_offered = |zone: &&str| pool.offered_zones.as_ref().is_none_or(|offered| offered.contains(*zone));
    let is_avoided = |zone: &str| {
        let mut apart = input
            .pools
            .iter()
            .filter(|other| pool.apart_from.contains(&other.id) || other.apart_from.contains(&pool.id));
        apart.any(|other| other.members.iter().any(|member| member.zone == zone))
    };
    let usable: Vec<&str> = match &input.hosts {
        Some(hosts) => hosts
            .iter()
            .filter(|host| !counts.contains_key(pool.zone_key.of(host)) && admits(shape, host))
            .map(|host| pool.zone_key.of(host))
            .filter(is_offered)
            .collect(),
        None => pool.offered_zones.iter().flatten().map(String::as_str).collect(),
    };
    for zone in usable {
        if !counts.contains_key(zone) && !is_avoided(zone) {
            counts.insert(zone, 0);
        }
    }
    let (fewest, most) = counts.values().min().zip(counts.values().max())?;
    let listed = counts.iter().map(|(zone, machines)| format!("{machines} in {zone}")).collect::<Vec<_>>().join(", ");
    let skew = most - fewest;
    Some((skew, (skew > 1).then(|| Reason::UnevenZones.because(format!("pool {} has {listed}", pool.id.name)))))
}
