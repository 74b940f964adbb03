//! What follows from a plan for machines that already run: drains, and what could go wrong next.

use std::{
    cell::{OnceCell, RefCell},
    collections::BTreeMap,
};

use berth_api::{Finding, PoolKind, Reason, keys};
use berth_model::{ObjectKey, key_of};
use berth_placement::{Allowances, Headroom, Settled};
use kube::ResourceExt;

use super::{
    drain::PoolDrain,
    moves::{Moves, RunningMachine},
    order::Order,
    quorum::Quorum,
    rollout,
    stops::order_stops,
};
use crate::{
    decisions::outcome::{ClusterOutcome, Outcome},
    planning::place::Place,
    pools::{member::Member, tenant::Tenant},
    records::evacuation::Evacuation,
};

/// The day-to-day decisions for one region.
#[derive(Default)]
pub struct Assessment {
    /// By BerthMachine.
    pub advice: BTreeMap<ObjectKey, Advice>,
    /// Evacuations to store or remove.
    pub orders: Vec<(Member, Order)>,
    /// In the order of the outcome's clusters.
    pub health: Vec<Health>,
}

/// What a machine's conditions should say that only the whole fleet shows.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Advice {
    /// Why it has no place.
    pub unplaced: Option<Finding>,
    /// For a VM that can live-migrate: `Ready`, or why it has no target.
    pub migration: Option<Finding>,
    /// Why its evacuation has not begun.
    pub evacuation: Option<Finding>,
    /// Its eviction is to be cancelled.
    pub dismisses: bool,
    /// The [purpose](Evacuation::purpose) of the evacuation that the hosts and the pool's settings call for now. No other is
    /// carried out, whatever is stored.
    pub confirmed: Option<Evacuation>,
}

/// What could go wrong for a Cluster.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Health {
    /// The first obstacle to a rollout, else a caveat.
    pub rollout: Option<Finding>,
    /// Whether the control plane has Machines. If not, the losses say nothing.
    pub has_control_plane: bool,
    /// Why losing a host could cost quorum.
    pub host_loss: Option<Finding>,
    /// Why losing a zone could.
    pub zone_loss: Option<Finding>,
    /// Why losing a site could.
    pub site_loss: Option<Finding>,
    /// Whether it has several sites. If not, that loss says nothing.
    pub has_sites: bool,
}

/// Assesses every Cluster of an outcome.
pub fn assess(outcome: &Outcome) -> Assessment {
    let mut assessment = direct(outcome);
    let headrooms = outcome.headrooms();
    for cluster in &outcome.clusters {
        let input = &outcome.inputs[cluster.input];
        let headroom = headrooms[cluster.input].as_ref();
        let outlooks = cluster.pools.iter().filter_map(|pool| rollout::outlook(&cluster.tenant, pool, input, headroom));
        let control_plane = cluster.pools.iter().find(|pool| pool.kind == PoolKind::ControlPlane && pool.replicas > 0);
        let quorum = control_plane.and_then(|pool| Quorum::of(pool, headroom));
        assessment.health.push(Health {
            rollout: outlooks.min_by_key(|finding| finding.reason != Reason::RolloutBlocked),
            has_control_plane: quorum.is_some(),
            host_loss: quorum
                .as_ref()
                .and_then(|quorum| quorum.exposure("host", |place| place.host.as_ref(), |host| &host.node)),
            zone_loss: quorum
                .as_ref()
                .and_then(|quorum| quorum.exposure("zone", |place| Some(place.zone.as_str()), |zone| zone)),
            site_loss: quorum
                .as_ref()
                .and_then(|quorum| quorum.exposure("site", |place| site_label(&cluster.tenant, place), |site| site)),
            has_sites: cluster.tenant.sites().len() + cluster.tenant.unreachable.len() > 1,
        });
        for pool in &cluster.pools {
            let mut moves = Moves::new(&cluster.tenant, pool, input);
            for running in pool.running_machines().filter(|running| running.mobility.obstacle.is_none()) {
                assessment.advise(running.member).migration = Some(migration(running, &mut moves, headroom));
            }
            for (member, finding) in &pool.waiting {
                assessment.advise(member).unplaced = Some(finding.clone());
            }
        }
    }
    assessment
}

/// Two Secrets that lead to the same hosts are one site.
fn site_label<'a>(tenant: &'a Tenant, place: &Place) -> Option<&'a str> {
    let own = tenant.site(&place.machine.as_ref()?.1.site).ok()?;
    Some(tenant.berth_cluster.spec.site_label(&tenant.sites().iter().find(|site| site.id.name == own.id.name)?.name))
}

/// The part of an assessment that has something done: its orders, and the advice on evacuations.
pub(crate) fn direct(outcome: &Outcome) -> Assessment {
    let mut assessment = Assessment::default();
    let is_concerned = |place: &Place| {
        place.vm.iter().flat_map(|vm| &vm.mobility).any(|mobility| mobility.eviction.is_some())
            || place.machine.iter().any(|(member, _)| member.machine.annotations().contains_key(keys::EVACUATION))
    };
    let concerned: Vec<_> = outcome.pools().filter(|(_, pool)| pool.places.iter().any(is_concerned)).collect();
    if concerned.is_empty() {
        return assessment;
    }
    let settled: Vec<_> = outcome.inputs.iter().map(|_| OnceCell::new()).collect();
    let mut headrooms = outcome.headrooms();
    let promised = RefCell::default();
    let mut drains = Vec::new();
    let mut orders = Vec::new();
    for (ClusterOutcome { tenant, input, .. }, pool) in concerned {
        let settled = settled[*input].get_or_init(|| Settled::new(&outcome.inputs[*input], &outcome.plans[*input]));
        let drain = drains.push_mut(PoolDrain::new(tenant, pool, &outcome.inputs[*input], settled, &promised));
        orders.extend(drain.orders(headrooms[*input].as_mut()));
    }
    orders.extend(order_stops(outcome, &mut drains));
    for (member, order) in orders {
        if let Order::Begin(evacuation) | Order::Confirm(evacuation) | Order::Amend(evacuation) = &order {
            assessment.advise(member).confirmed = Some(evacuation.purpose());
        }
        match order {
            Order::Confirm(_) => {}
            Order::Wait(finding) => assessment.advise(member).evacuation = Some(finding),
            Order::Dismiss => assessment.advise(member).dismisses = true,
            order => assessment.orders.push((member.clone(), order)),
        }
    }
    assessment
}

impl Assessment {
    fn advise(&mut self, member: &Member) -> &mut Advice {
        self.advice.entry(key_of(&*member.machine)).or_default()
    }
}

fn migration<'a>(running: RunningMachine<'a>, moves: &mut Moves<'a>, headroom: Option<&Headroom>) -> Finding {
    let shape = moves.migrating_shape(running);
    let shape = shape.and_then(|shape| moves.afford_migration(running, &Allowances::default()).map(|_| shape));
    match (shape, headroom.filter(|_| running.sees_hosts())) {
        (Err(finding), _) => finding,
        (Ok(_), None) => Reason::Ready.because("hosts cannot be read, so no target was looked for"),
        (Ok(shape), Some(headroom)) if moves.targets(headroom, running.at, &shape).next().is_some() => {
            Reason::Ready.because("")
        }
        (Ok(_), Some(_)) => Reason::NoMigrationTarget.because(
            "no other host in its zone passes its rules, has room, reaches its disks and has a compatible CPU",
        ),
    }
}
