//! The few migrations that let waiting machines start, where there is room enough but on no one host.

use std::{cmp::Reverse, collections::BTreeMap};

use berth_api::{PoolKind, SiteName};
use berth_model::{ObjectKey, key_of};
use berth_placement::{Batch, Headroom, Host, HostId, Input, PoolId, Refusal, Settled, admits};

use super::{
    assessment::Advice,
    clearing::{Clearing, Mover},
    moves::Moves,
    quorum::Quorum,
    requested_move::{Gain, Move},
};
use crate::{
    decisions::outcome::{ClusterOutcome, Outcome, PoolOutcome},
    pools::{member::Member, tenant::Tenant},
    records::decision::Decision,
};

/// The search's steps for one set of hosts: when a person asks, and on every run of the manager's planner.
const THOROUGH: usize = 20_000_000;
const QUICK: usize = 200_000;

/// A place that migrations would make for one machine.
pub struct Room {
    /// The machine's pool.
    pub pool: PoolId,
    /// `None` for one that does not exist yet.
    pub machine: Option<Member>,
    /// Where it would start.
    pub host: HostId,
    /// The site of that host.
    pub site: SiteName,
    /// In order. There are none if those for an earlier machine are enough.
    pub moves: Vec<Move>,
}

/// Room for as many of the chosen tenants' waiting machines as it can find, control planes first. Only their VMs move.
pub fn make_room(outcome: &Outcome, is_chosen: impl Fn(&Tenant) -> bool) -> Vec<Room> {
    (0..outcome.inputs.len()).flat_map(|input| rooms(outcome, input, &is_chosen, &|_| true, THOROUGH)).collect()
}

/// The same for every tenant, as far as a search gets that the manager can afford on each run.
pub(super) fn quick_rooms(outcome: &Outcome, may_move: &dyn Fn(&Member) -> bool) -> Vec<Room> {
    (0..outcome.inputs.len()).flat_map(|input| rooms(outcome, input, &|_| true, may_move, QUICK)).collect()
}

/// Tells each waiting machine for which room could be made that it could.
pub fn advise_on_room(outcome: &Outcome, advice: &mut BTreeMap<ObjectKey, Advice>) {
    for member in quick_rooms(outcome, &|_| true).into_iter().filter_map(|room| room.machine) {
        if let Some(finding) = advice.get_mut(&key_of(&*member.machine)).and_then(|advice| advice.unplaced.as_mut()) {
            finding.message += "; migrating other VMs would make room: run berth rebalance --make-room -A";
        }
    }
}

fn rooms(
    outcome: &Outcome,
    at: usize,
    is_chosen: &dyn Fn(&Tenant) -> bool,
    may_move: &dyn Fn(&Member) -> bool,
    steps: usize,
) -> Vec<Room> {
    let input = &outcome.inputs[at];
    let plan = &outcome.plans[at];
    let is_ours = |(cluster, _): &(&ClusterOutcome, _)| {
        cluster.input == at && is_chosen(&cluster.tenant) && !cluster.tenant.cluster.spec.paused
    };
    let pools: Vec<_> = outcome.pools().filter(is_ours).collect();
    let mut short = Vec::new();
    for (position, (_, pool)) in pools.iter().enumerate() {
        let batches = plan.pool(&pool.id).into_iter().flat_map(|planned| planned.batches.iter().enumerate());
        short.extend(
            batches
                .filter(|(_, batch)| batch.refusal.as_ref().is_some_and(Refusal::is_for_lack_of_room))
                .map(|(batch, _)| (position, batch)),
        );
    }
    short.sort_by_key(|&(position, _)| pools[position].1.kind != PoolKind::ControlPlane);
    if short.is_empty() {
        return Vec::new();
    }
    let Some(headroom) = Headroom::after(input, plan) else { return Vec::new() };
    let mut clearing = start(&pools, input, headroom, may_move, steps);
    let mut settled = Settled::new(input, plan);
    let mut found = Vec::new();
    for (position, batch) in short {
        let pool = pools[position].1;
        let batch = settled.pool(pool.position).batches[batch].clone();
        let is_its = |member: &&Member| {
            let zone = member.failure_domain.as_ref().filter(|zone| Some(*zone) != pool.spec.failure_domain.as_ref());
            member.revision == batch.revision && zone == batch.zone.as_ref() && Decision::of(&member.machine).is_none()
        };
        let mut members = pool.waiting.iter().map(|(member, _)| member).filter(is_its);
        for _ in 0..if clearing.on_host.is_empty() { 0 } else { batch.count } {
            let hosts = candidates(&clearing, &settled, pool, &batch);
            let member = clearing.pools[position].add_waiting(&batch.revision);
            clearing.movers.push(Mover { pool: position, at: member, shape: batch.shape.clone(), running: None });
            let before = clearing.done.len();
            if hosts.is_empty() || !clearing.place(clearing.movers.len() - 1, &hosts) {
                break;
            }
            let there = clearing.pools[position].member(member).clone();
            let migration = |&(mover, target): &(usize, &Host)| {
                let Mover { pool, running, .. } = &clearing.movers[mover];
                running.map(|running| Move::new(pools[*pool].1, running, &target.id, Gain::Room))
            };
            let moves = clearing.done[before..].iter().filter_map(migration).collect();
            found.push(Room {
                pool: pool.id.clone(),
                machine: members.next().cloned(),
                host: there.host.clone().unwrap_or_default(),
                site: pools[position].0.tenant.berth_cluster.spec.site_of_zone(&there.zone),
                moves,
            });
            settled.add(pool.position, there);
        }
    }
    found
}

fn start<'a>(
    pools: &[(&'a ClusterOutcome, &'a PoolOutcome)],
    input: &Input,
    headroom: Headroom<'a>,
    may_move: &dyn Fn(&Member) -> bool,
    steps_left: usize,
) -> Clearing<'a> {
    let (all, movers, on_host, done) = Default::default();
    let mut clearing = Clearing { headroom, pools: all, movers, on_host, done, steps_left };
    for (position, (cluster, pool)) in pools.iter().enumerate() {
        let mut moves = Moves::new(&cluster.tenant, pool, input).after_migrations(pool);
        let quorum = Quorum::of(pool, Some(&clearing.headroom));
        for running in pool.running_machines().filter(|running| running.is_at_rest() && may_move(running.member)) {
            let Some((host, shape)) = running.host.zip(moves.voluntary_shape(running, quorum.as_ref()).ok()) else {
                continue;
            };
            clearing.on_host.entry(host).or_default().push(clearing.movers.len());
            clearing.movers.push(Mover { pool: position, at: running.at, shape, running: Some(running) });
        }
        clearing.pools.push(moves);
    }
    for movers in clearing.on_host.values_mut() {
        movers.sort_by_key(|&mover| {
            Reverse(["memory", "cpu"].map(|resource| clearing.movers[mover].shape.request.get(resource)))
        });
    }
    clearing
}

/// The hosts that would do if they had room, in zones that have enough of it in all.
fn candidates<'a>(clearing: &Clearing<'a>, settled: &Settled, outcome: &PoolOutcome, batch: &Batch) -> Vec<&'a Host> {
    let pool = settled.pool(outcome.position);
    let shape = &batch.shape;
    let mut zones: BTreeMap<&str, Vec<&Host>> = BTreeMap::new();
    clearing.headroom.hosts().for_each(|host| zones.entry(pool.zone_key.of(host)).or_default().push(host));
    zones.retain(|zone, hosts| {
        settled.allows(outcome.position, batch, zone) && hosts.iter().any(|host| admits(shape, host))
    });

    let peers = || pool.members.iter().filter(|member| member.revision == batch.revision);
    let peers_in = |zone: &str| peers().filter(|member| member.zone == zone).count() as u32;
    let fewest = zones.keys().map(|zone| peers_in(zone)).min().unwrap_or(0);
    let max_skew = pool.zone_spread(batch).map(|spread| spread.max_skew);
    zones.retain(|zone, hosts| {
        let has_enough = |(resource, needed)| {
            hosts.iter().map(|host| i128::from(clearing.headroom.free(&host.id, resource))).sum::<i128>()
                >= i128::from(needed)
        };
        max_skew.is_none_or(|max_skew| peers_in(zone) + 1 - fewest <= max_skew) && shape.request.iter().all(has_enough)
    });
    let mut hosts: Vec<_> =
        zones.into_values().flatten().filter(|host| admits(shape, host) && shape.fits_empty(host)).collect();
    // A control plane shares a host only where every host has one of its machines.
    let is_apart = |host: &&Host| peers().all(|member| member.host.as_ref() != Some(&host.id));
    if pool.control_plane && hosts.iter().any(is_apart) {
        hosts.retain(is_apart);
    }
    hosts
}
