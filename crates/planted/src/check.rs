//! Checks a plan against its input. It shares no code with the solver beyond selector and taint matching,
//! so that the two do not make the same mistake.

use std::collections::{BTreeMap, BTreeSet};

use berth_placement::{
    AllowanceId, Batch, BatchPlan, Disk, HOSTNAME, HardSpread, Host, HostId, Input, Plan, Pool, PoolId, PoolPlan,
    Priority, Resources, Zoning,
};

use crate::{left_out, supplies};

/// A way in which a plan breaks its input's rules.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the fields name the pool or host at fault")]
pub enum Violation {
    /// The plan lacks the pool, has too many machines for it, or leaves some out without a reason.
    Miscounted { pool: PoolId },
    /// A machine is outside the zone that its pool, batch or cluster allows.
    WrongZone { pool: PoolId, zone: String },
    /// A machine is on a host that its selectors, tolerations or disks rule out.
    Ineligible { pool: PoolId, host: HostId },
    /// A host is given more than it has.
    Overcommitted { host: HostId, resource: String },
    /// A host has too few free volumes for its new claims.
    TooFewVolumes { host: HostId },
    /// The hosts that share some storage are given more of it than there is.
    TooLittleStorage { class: String },
    /// More is taken of a quota or an address pool than is left.
    Overdrawn { allowance: AllowanceId },
    /// A machine has no place, although this host would take it.
    LeftOut { pool: PoolId, host: HostId },
    /// A host has more of the pool's machines than its limit.
    OverLimit { pool: PoolId, host: HostId },
    /// A hard spread constraint is broken.
    Skewed { pool: PoolId, key: String },
    /// `sameZoneAs` is broken.
    NotTogether { pool: PoolId, other: PoolId },
    /// `apartFrom` is broken.
    NotApart { pool: PoolId, other: PoolId },
}

/// Every hard rule that `plan` breaks or, if there is none, every machine that it leaves out needlessly.
pub fn check(input: &Input, plan: &Plan) -> Vec<Violation> {
    let broken = broken_rules(input, plan);
    if !broken.is_empty() {
        return broken;
    }
    let needless = left_out::places(input, plan, &|trial| broken_rules(input, trial).is_empty());
    needless.into_iter().map(|(pool, host)| Violation::LeftOut { pool, host }).collect()
}

/// What the input already broke is not held against the plan.
fn broken_rules(input: &Input, plan: &Plan) -> Vec<Violation> {
    let hosts: BTreeMap<&HostId, &Host> = input.hosts.iter().flatten().map(|host| (&host.id, host)).collect();
    let mut violations = Vec::new();
    for pool in &input.pools {
        let Some(planned) = plan.pool(&pool.id).filter(|planned| is_accounted_for(pool, planned)) else {
            violations.push(Violation::Miscounted { pool: pool.id.clone() });
            continue;
        };
        for (batch, batch_plan) in pool.batches.iter().zip(&planned.batches) {
            check_slots(input, &hosts, pool, planned, batch, batch_plan, &mut violations);
            if input.hosts.is_some() {
                check_sharing(&hosts, pool, planned, batch, batch_plan, &mut violations);
            }
        }
        check_links(input, plan, pool, planned, &mut violations);
    }
    check_capacity(input, plan, &hosts, &mut violations);
    violations.extend(supplies::overdrawn(input, plan).map(|allowance| Violation::Overdrawn { allowance }));
    violations.extend(supplies::overfilled_classes(input, plan).map(|class| Violation::TooLittleStorage { class }));
    violations
}

fn is_accounted_for(pool: &Pool, planned: &PoolPlan) -> bool {
    let adds_up = |(batch, plan): (&Batch, &BatchPlan)| {
        let missing = (batch.count as usize).checked_sub(plan.slots.len());
        missing.is_some_and(|missing| (missing > 0) == plan.refusal.is_some())
    };
    pool.batches.len() == planned.batches.len() && pool.batches.iter().zip(&planned.batches).all(adds_up)
}

fn check_slots(
    input: &Input,
    hosts: &BTreeMap<&HostId, &Host>,
    pool: &Pool,
    planned: &PoolPlan,
    batch: &Batch,
    batch_plan: &BatchPlan,
    violations: &mut Vec<Violation>,
) {
    for slot in &batch_plan.slots {
        let host = slot.host.as_ref().and_then(|name| hosts.get(name));
        let is_right_zone = match (&batch.zone, &pool.zoning) {
            (Some(zone), _) | (None, Zoning::Pinned(zone) | Zoning::Settled(zone)) => slot.zone == *zone,
            (None, Zoning::Spread) => true,
            (None, _) => planned.zone.as_ref() == Some(&slot.zone),
        };
        let is_offered = pool.offered_zones.as_ref().is_none_or(|offered| offered.contains(&slot.zone));
        if !is_right_zone || !is_offered || host.is_some_and(|host| pool.zone_key.of(host) != slot.zone) {
            violations.push(Violation::WrongZone { pool: pool.id.clone(), zone: slot.zone.clone() });
        }
        if input.hosts.is_some() && !host.is_some_and(|host| suits(batch, host)) {
            violations
                .push(Violation::Ineligible { pool: pool.id.clone(), host: slot.host.clone().unwrap_or_default() });
        }
    }
}

fn suits(batch: &Batch, host: &Host) -> bool {
    let Some(shape) = batch.shape.on(&host.id.site) else { return false };
    !host.down
        && !host.is_cordoned_for(&shape.tolerations)
        && host.untolerated(&shape.tolerations).next().is_none()
        && shape.rules.iter().all(|rule| rule.selector.matches(host))
        && shape.disks.iter().all(|disk| disk.unbound.is_some() || disk.reach.matches(host))
        && has_keys(batch, host)
}

fn has_keys(batch: &Batch, host: &Host) -> bool {
    batch.shape.hard_spread.iter().all(|spread| host.labels.contains_key(&spread.key))
        && (batch.shape.max_per_host.is_none() || host.labels.contains_key(HOSTNAME))
}

/// Host limits and hard spread, in the end state.
fn check_sharing(
    hosts: &BTreeMap<&HostId, &Host>,
    pool: &Pool,
    planned: &PoolPlan,
    batch: &Batch,
    batch_plan: &BatchPlan,
    violations: &mut Vec<Violation>,
) {
    let same_revision = pool.batches.iter().zip(&planned.batches).filter(|(other, _)| other.revision == batch.revision);
    let added = tally(same_revision.flat_map(|(_, plan)| &plan.slots).map(|slot| &slot.host));
    let before =
        tally(pool.members.iter().filter(|member| member.revision == batch.revision).map(|member| &member.host));
    let on = |counts: &BTreeMap<&HostId, u32>, host: &HostId| counts.get(host).copied().unwrap_or(0);
    let used: Vec<_> =
        tally(batch_plan.slots.iter().map(|slot| &slot.host)).into_keys().filter_map(|name| hosts.get(name)).collect();

    for host in &used {
        // Batches of one revision can differ in their limit, and the looser one may come second.
        let own = batch_plan.slots.iter().filter(|slot| slot.host.as_ref() == Some(&host.id)).count() as u32;
        let limit = batch.shape.max_per_host.or(batch_plan.max_per_host);
        let loosest = planned
            .batches
            .iter()
            .filter(|plan| !plan.slots.is_empty())
            .map(|plan| plan.max_per_host.unwrap_or(u32::MAX))
            .max();
        let held = on(&before, &host.id);
        if limit.is_some_and(|limit| held + own > limit)
            || loosest.is_some_and(|limit| held + on(&added, &host.id) > limit)
        {
            violations.push(Violation::OverLimit { pool: pool.id.clone(), host: host.id.clone() });
        }
    }
    for spread in &batch.shape.hard_spread {
        let peers = |host: &Host| {
            let present =
                spread.peers.as_ref().map_or(on(&before, &host.id), |peers| *peers.get(&host.id).unwrap_or(&0));
            present + if spread.excludes_self { 0 } else { on(&added, &host.id) }
        };
        let is_skewed = used.iter().any(|used| {
            let mut domains: BTreeMap<&String, u32> = BTreeMap::new();
            let is_near = |host: &Host| spread.ignore_affinity || pool.zone_key.of(host) == pool.zone_key.of(used);
            for host in hosts.values().filter(|host| is_near(host) && forms_domain(batch, spread, host)) {
                *domains.entry(&host.labels[&spread.key]).or_default() += peers(host);
            }
            let lowest = domains.values().min().filter(|_| domains.len() >= spread.min_domains as usize).unwrap_or(&0);
            used.labels
                .get(&spread.key)
                .and_then(|domain| domains.get(domain))
                .is_none_or(|own| own - lowest > spread.max_skew)
        });
        if is_skewed {
            violations.push(Violation::Skewed { pool: pool.id.clone(), key: spread.key.clone() });
        }
    }
}

fn forms_domain(batch: &Batch, spread: &HardSpread, host: &Host) -> bool {
    let Some(shape) = batch.shape.on(&host.id.site) else { return false };
    let is_selected = shape.rules.iter().all(|rule| rule.selector.matches(host))
        && shape.disks.iter().all(|disk| !disk.hotplug || disk.unbound.is_some() || disk.reach.matches(host));
    has_keys(batch, host)
        && (spread.ignore_affinity || is_selected)
        && (!spread.honor_taints || host.untolerated(&shape.tolerations).next().is_none())
}

fn tally<'a>(hosts: impl Iterator<Item = &'a Option<HostId>>) -> BTreeMap<&'a HostId, u32> {
    let mut counts = BTreeMap::new();
    hosts.flatten().for_each(|host| *counts.entry(host).or_default() += 1);
    counts
}

fn check_links(input: &Input, plan: &Plan, pool: &Pool, planned: &PoolPlan, violations: &mut Vec<Violation>) {
    let find = |id: &PoolId| input.pools.iter().find(|other| other.id == *id && other.id != pool.id).zip(plan.pool(id));
    let entered = planned.zones_entered();
    for (other, other_plan) in pool.same_zone_as.iter().filter_map(find) {
        let theirs = other.zoning.fixed().or(other_plan.zones_entered().first().copied());
        if entered.iter().any(|zone| other.zoning == Zoning::Spread || theirs.is_some_and(|theirs| theirs != *zone)) {
            violations.push(Violation::NotTogether { pool: pool.id.clone(), other: other.id.clone() });
        }
    }
    for (other, other_plan) in pool.apart_from.iter().filter_map(find) {
        let meets =
            |entered: &BTreeSet<&str>, held: &Pool| held.members.iter().any(|member| entered.contains(&*member.zone));
        let theirs = other_plan.zones_entered();
        if !entered.is_disjoint(&theirs) || meets(&entered, other) || meets(&theirs, pool) {
            violations.push(Violation::NotApart { pool: pool.id.clone(), other: other.id.clone() });
        }
    }
}

fn check_capacity(input: &Input, plan: &Plan, hosts: &BTreeMap<&HostId, &Host>, violations: &mut Vec<Violation>) {
    let mut reserved: BTreeMap<&HostId, Resources> = BTreeMap::new();
    let mut added: BTreeMap<&HostId, (Resources, Vec<&Disk>)> = BTreeMap::new();
    let mut ranked: BTreeMap<&HostId, Vec<(Priority, &Resources)>> = BTreeMap::new();
    for reservation in &input.reservations {
        reserved.entry(&reservation.host).or_default().add_all(&reservation.request);
    }
    for pool in &input.pools {
        for (batch, batch_plan) in
            pool.batches.iter().zip(plan.pool(&pool.id).into_iter().flat_map(|plan| &plan.batches))
        {
            for host in batch_plan.slots.iter().filter_map(|slot| slot.host.as_ref()) {
                let (resources, disks) = added.entry(host).or_default();
                let shape = batch.shape.on(&host.site).unwrap_or(&batch.shape);
                resources.add_all(&shape.request);
                disks.extend(&shape.disks);
                ranked.entry(host).or_default().push((shape.priority, &shape.request));
            }
        }
    }
    for (host, (resources, disks)) in added.iter().filter_map(|(name, added)| hosts.get(name).zip(Some(added))) {
        for (resource, _) in resources.iter() {
            let promised = reserved.get(&host.id).map_or(0, |reserved| reserved.get(resource));
            let takers = || ranked[&host.id].iter().filter(|(_, request)| request.get(resource) > 0);
            // Each machine must fit beside all that it does not outrank, and beside the Pods that it may not preempt.
            let fits = |rank: Priority| {
                let machines =
                    takers().filter(|(other, _)| other.value >= rank.value).map(|(_, request)| request.get(resource));
                host.held_against(rank, resource) + promised + machines.sum::<i64>() <= host.allocatable.get(resource)
            };
            if !takers().map(|(rank, _)| *rank).collect::<BTreeSet<_>>().into_iter().all(fits) {
                violations.push(Violation::Overcommitted { host: host.id.clone(), resource: resource.into() });
            }
        }
        if !has_volumes_for(input, host, disks) {
            violations.push(Violation::TooFewVolumes { host: host.id.clone() });
        }
    }
}

/// Gives each claim that cannot be provisioned on `host` the smallest free volume that fits, largest claim first.
fn has_volumes_for(input: &Input, host: &Host, disks: &[&Disk]) -> bool {
    let mut claims: Vec<_> =
        disks.iter().filter(|disk| !disk.reach.matches(host)).filter_map(|disk| disk.unbound.as_ref()).collect();
    claims.sort_by_key(|claim| std::cmp::Reverse(claim.size));
    let mut volumes: Vec<_> = input
        .free_volumes
        .iter()
        .filter(|volume| !claims.is_empty() && volume.site == host.id.site && volume.reach.matches(host))
        .collect();
    volumes.sort_by_key(|volume| volume.offer.size);
    claims.into_iter().all(|claim| {
        let smallest = volumes.iter().position(|volume| volume.offer.covers(claim));
        smallest.map(|at| volumes.remove(at)).is_some()
    })
}
