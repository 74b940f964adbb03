//! Says what some hosts lack: any that passes the rules, or any with room.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use crate::{
    eligibility::{self, Objection},
    host::Host,
    input::{Batch, Pool, RuleKind},
    ledger::Ledger,
    refusal::Refusal,
    zones,
};

/// A refusal lists no more objections than this; `explain` has them all.
const MAX_OBJECTIONS: usize = 6;

pub(crate) fn no_eligible_host(
    ledger: &Ledger,
    hosts_are_unknown: bool,
    pool: &Pool,
    batch: &Batch,
    in_scope: &[usize],
    zone: Option<String>,
) -> Refusal {
    let objections_of = |host: &Host| -> Vec<Objection> {
        match hosts_are_unknown {
            true => eligibility::blind_objections(&batch.shape, &pool.zone_key.label, pool.zone_key.of(host)),
            false => eligibility::objections(&batch.shape, host).collect(),
        }
    };
    let by_host: Vec<_> = in_scope
        .iter()
        .map(|&host| ledger.hosts[host])
        .filter(|host| hosts_are_unknown || !eligibility::is_foreign(&batch.shape, host))
        .map(objections_of)
        .collect();
    let failing_only = |is_sole_cause: fn(&Objection) -> bool| {
        by_host.iter().filter(move |objections| objections.iter().all(is_sole_cause)).flatten()
    };
    let disks: BTreeSet<_> = failing_only(|objection| matches!(objection, Objection::CannotReach { .. }))
        .filter_map(|objection| match objection {
            Objection::CannotReach { disk } => Some(disk.clone()),
            _ => None,
        })
        .collect();
    if !disks.is_empty() {
        return Refusal::DisksOutOfReach { disks: disks.into_iter().collect(), zone };
    }
    match failing_only(|objection| matches!(objection, Objection::FailsRule(RuleKind::Architecture(_)))).next() {
        Some(Objection::FailsRule(RuleKind::Architecture(architecture))) => {
            Refusal::NoHostOfArchitecture { architecture: architecture.clone(), zone }
        }
        _ => Refusal::NoEligibleHost { objections: commonest(by_host.into_iter().flatten()), zone },
    }
}

/// Hosts that lack only a volume are closer than any that lacks room.
pub(crate) fn no_room_or_volume(
    ledger: &Ledger,
    pool: &Pool,
    batch: &Batch,
    hosts: &[usize],
    zone: Option<String>,
) -> Refusal {
    let row = ledger.row(&batch.shape);
    let shortages = hosts.iter().map(|&host| ledger.shortages(host, &row, batch.shape.priority_on(ledger.hosts[host])));
    let of_volumes = shortages.filter(|all| all.iter().all(Objection::is_of_storage));
    match commonest(of_volumes.flatten()).into_iter().next() {
        Some((objection, hosts)) => Refusal::Constrained { objection, hosts, zone },
        None => no_room(ledger, pool, batch, hosts, zone),
    }
}

/// Describes the host that comes closest, by the resource that it lacks most.
pub(crate) fn no_room(ledger: &Ledger, pool: &Pool, batch: &Batch, hosts: &[usize], zone: Option<String>) -> Refusal {
    let closest = |amount: &dyn Fn(usize, &str) -> i64| {
        let share =
            |host: usize, (name, needed): (&str, i64)| (i128::from(amount(host, name)) << 20) / i128::from(needed);
        let worst = |host: usize| {
            let request = &batch.shape.on(&ledger.hosts[host].id.site)?.request;
            request.iter().min_by_key(|&need| share(host, need)).map(|need| (host, need))
        };
        let best =
            hosts.iter().filter_map(|&host| worst(host)).max_by_key(|&(host, need)| (share(host, need), Reverse(host)));
        let (host, (resource, needed)) = best.unwrap_or((hosts[0], ("memory", 0)));
        (ledger.hosts[host].id.node.to_string(), resource.to_owned(), needed, amount(host, resource))
    };
    let (largest, resource, needed, allocatable) = closest(&|host, name| ledger.hosts[host].allocatable.get(name));
    if needed > allocatable {
        let ruled_out = large_but_ruled_out(ledger, pool, batch, zone.as_deref(), allocatable == 0);
        if !ruled_out.is_empty() {
            return Refusal::OnlyIneligibleFit { resource, needed, ruled_out };
        }
        return Refusal::NeverFits { resource, needed, hosts: hosts.len(), largest, allocatable };
    }
    let (emptiest, resource, needed, free) = closest(&|host, name| ledger.free_of(host, name).unwrap_or(0));
    Refusal::Full { resource, needed, hosts: hosts.len(), emptiest, free, zone }
}

/// The hosts that are large enough, by what rules them out. A selector is taken to mean what it says, unless the machine
/// `lacks_a_kind` of resource on every host that it selects.
fn large_but_ruled_out(
    ledger: &Ledger,
    pool: &Pool,
    batch: &Batch,
    zone: Option<&str>,
    lacks_a_kind: bool,
) -> Vec<(Objection, Vec<String>)> {
    let is_in_scope = |host: &&&Host| {
        let its_zone = pool.zone_key.of(host);
        zones::is_offered(pool, its_zone)
            && zone.is_none_or(|zone| zone == its_zone)
            && !eligibility::is_foreign(&batch.shape, host)
    };
    let mut by_objection: BTreeMap<Objection, Vec<String>> = BTreeMap::new();
    for host in ledger.hosts.iter().filter(|host| batch.shape.fits_empty(host)).filter(is_in_scope) {
        let objections: Vec<_> = eligibility::objections(&batch.shape, host).collect();
        let is_selected = objections.iter().all(Objection::keeps_away);
        if is_selected || lacks_a_kind {
            objections
                .into_iter()
                .for_each(|objection| by_objection.entry(objection).or_default().push(host.id.node.to_string()));
        }
    }
    by_objection.into_iter().take(MAX_OBJECTIONS).collect()
}

pub(crate) fn commonest(objections: impl Iterator<Item = Objection>) -> Vec<(Objection, usize)> {
    let mut counts: BTreeMap<Objection, usize> = BTreeMap::new();
    objections.for_each(|objection| *counts.entry(objection).or_default() += 1);
    let mut counts: Vec<_> = counts.into_iter().collect();
    counts.sort_by_key(|(_, count)| Reverse(*count));
    counts.truncate(MAX_OBJECTIONS);
    counts
}
