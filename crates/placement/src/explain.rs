//! Each host's verdict on one more machine of a pool.

use crate::{
    Allowances, Batch, HostId, Input, Objection, Pool, PoolId, Zoning, eligibility, ledger::Ledger, skew::Skew,
    solver::host_limit, zones,
};

/// Whether one host could take one more machine.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Verdict {
    /// Which.
    pub host: HostId,
    /// Empty if it is eligible.
    pub objections: Vec<Objection>,
}

/// Judges every host, by id, for one more machine of the pool's template, before any zone is chosen and before
/// any other machine is planned. It is empty if the pool is unknown or hosts cannot be read.
pub fn explain(input: &Input, id: &PoolId) -> Vec<Verdict> {
    let pool = input.pools.iter().find(|pool| pool.id == *id);
    let Some((hosts, (pool, batch))) =
        input.hosts.as_ref().zip(pool.and_then(|pool| Some((pool, pool.batches.first()?))))
    else {
        return Vec::new();
    };
    let ledger = Ledger::new(input, hosts);
    let pinned = batch.zone.as_deref().or(match &pool.zoning {
        Zoning::Pinned(zone) => Some(zone),
        _ => None,
    });
    let eligible: Vec<_> = ledger.hosts.iter().map(|host| eligibility::admits(&batch.shape, host)).collect();
    let crowding =
        crowding(pool, batch, &ledger, &input.allowances, pinned, host_limit(pool, batch, &ledger, &eligible));
    let verdict = |(host, crowding): (&&crate::Host, Vec<Objection>)| {
        let zone = pool.zone_key.of(host);
        let is_outside = !zones::is_offered(pool, zone) || pinned.is_some_and(|pinned| pinned != zone);
        let objections = eligibility::objections(&batch.shape, host).chain(is_outside.then_some(Objection::WrongZone));
        Verdict { host: host.id.clone(), objections: objections.chain(crowding).collect() }
    };
    ledger
        .hosts
        .iter()
        .zip(crowding)
        .filter(|(host, _)| !eligibility::is_foreign(&batch.shape, host))
        .map(verdict)
        .collect()
}

/// For each host of the ledger, the objections that come from what else is there.
pub(crate) fn crowding(
    pool: &Pool,
    batch: &Batch,
    ledger: &Ledger,
    allowances: &Allowances,
    zone: Option<&str>,
    limit: Option<u32>,
) -> Vec<Vec<Objection>> {
    let row = ledger.row(&batch.shape);
    let hosts: Vec<_> = (0..ledger.hosts.len()).collect();
    let of_host = |(at, host): (usize, &&crate::Host)| {
        let mut objections = ledger.shortages(at, &row, batch.shape.priority_on(host));
        objections.extend(
            allowances.lack_of(&Allowances::drawn_by(&batch.draws, pool.zone_key.of(host))).map(Objection::Lacks),
        );
        objections
    };
    let mut objections: Vec<_> = ledger.hosts.iter().enumerate().map(of_host).collect();
    for (name, count) in pool.peers_by_host(&batch.revision) {
        let Some(host) = ledger.find(Some(name)) else { continue };
        objections[host].extend(limit.filter(|&limit| count >= limit).map(Objection::AtLimit));
    }
    for spread in &batch.shape.hard_spread {
        let skew = Skew::new(pool, batch, spread, ledger, zone, &hosts);
        // A host in no domain is ruled out by something else already.
        for (host, _) in
            skew.admits(&skew.peers).enumerate().filter(|&(host, admits)| !admits && skew.domain_of[host].is_some())
        {
            objections[host].push(Objection::WouldSkew { key: spread.key.clone(), max_skew: spread.max_skew });
        }
    }
    objections
}
