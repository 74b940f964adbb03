//! Which of a pool's VMs leave their drained hosts now, by which way, and what the others wait for.

use std::cell::RefCell;

use berth_api::{Finding, Reason};
use berth_model::{Eviction, RunStrategy};
use berth_placement::{Allowances, HardSpread, Headroom, Host, HostId, Input, Settled, Shape, Steering, admits};

use super::{
    availability::Availability,
    moves::{Moves, RunningMachine},
    order::Order,
    permissions::{Permissions, cannot_leave},
    quorum::Quorum,
    requests,
    successor::{Succession, Successor},
};
use crate::{
    decisions::outcome::PoolOutcome,
    pools::{drain_policy::Replace, member::Member, tenant::Tenant},
    records::{
        dismissals::{Dismissals, Verdict},
        evacuation::{Evacuation, Pin, RoomOn, Stage, Way},
    },
};

/// After this many failed migrations the VM leaves another way, so that the drain ends.
const MIGRATION_ATTEMPTS: u32 = 3;

/// A way off the host that takes the machine down. Each has the room that it will use, where that is known.
pub(super) enum Outage<'h> {
    Restart(Option<(HostId, Shape)>),
    Replace(Option<Successor<'h>>),
}

/// One pool that has machines on drained hosts.
pub(crate) struct PoolDrain<'a> {
    pub(super) tenant: &'a Tenant,
    pub(super) pool: &'a PoolOutcome,
    settled: &'a Settled,
    pub(super) moves: Moves<'a>,
    pub(super) availability: Availability<'a>,
    pub(super) permissions: Permissions<'a>,
    pub(super) quorum: Option<Quorum<'a>>,
    /// The machines that can only be stopped. That is decided for whole hosts, once every pool has had its turn.
    pub(super) to_stop: Vec<RunningMachine<'a>>,
    /// What the migrations that this run has ordered will take of the quotas.
    promised: &'a RefCell<Allowances>,
}

impl<'a> PoolDrain<'a> {
    pub(crate) fn new(
        tenant: &'a Tenant,
        pool: &'a PoolOutcome,
        input: &Input,
        settled: &'a Settled,
        promised: &'a RefCell<Allowances>,
    ) -> Self {
        Self {
            tenant,
            pool,
            settled,
            promised,
            moves: Moves::new(tenant, pool, input),
            availability: Availability::of(pool),
            permissions: Permissions { tenant, pool },
            quorum: None,
            to_stop: Vec::new(),
        }
    }

    pub(crate) fn orders(&mut self, mut headroom: Option<&mut Headroom>) -> Vec<(&'a Member, Order)> {
        let pool = self.pool;
        let quorum = Quorum::of(pool, headroom.as_deref());
        let mut orders = self.orders_for_halted(headroom.as_deref_mut());
        for running in pool.running_machines().filter(|running| running.vm.run_strategy != RunStrategy::Halted) {
            let headroom = headroom.as_deref_mut().filter(|_| running.sees_hosts());
            let Some(mut order) = self.order(running, quorum.as_ref(), headroom) else { continue };
            if order == Order::Cancel {
                // The halt may have been sent already, and only the record would bring the VM back from that.
                match running.evacuation().filter(Evacuation::has_halted) {
                    Some(stored) if stored.stage == Stage::Starting => continue,
                    Some(stored) => order = Order::Begin(Evacuation { stage: Stage::Starting, ..stored }),
                    None => self.availability.spare(&pool.places[running.at]),
                }
            }
            orders.push((running.member, order));
        }
        self.quorum = quorum;
        orders
    }

    fn order(
        &mut self,
        running: RunningMachine<'a>,
        quorum: Option<&Quorum>,
        mut headroom: Option<&mut Headroom>,
    ) -> Option<Order> {
        let own = &self.pool.places[running.at];
        let risk = quorum
            .and_then(|quorum| quorum.without(|place| place.id == own.id || self.availability.is_going_down(place)));
        let is_evicted = running.mobility.eviction.is_some();
        let is_drained = is_drained(running, running.host.and_then(|host| headroom.as_ref()?.host(host)));
        let planned = headroom.as_ref().and_then(|headroom| running.planned_move(headroom));
        let is_to_stop = is_drained && running.vm.survives_restart && planned.is_some_and(|plan| plan.target.is_none());
        Some(match running.evacuation() {
            Some(stored) if stored.request.is_some() && !is_evicted && stored.way == Way::Replace => {
                return self.judge_replacement(running, stored, headroom);
            }
            Some(stored) if stored.request.is_some() && !is_evicted => {
                return requests::judge(&mut self.moves, running, stored, quorum, headroom);
            }
            Some(_) if !is_evicted => Order::Cancel,
            Some(Evacuation { way: Way::Migrate { .. }, .. }) if running.mobility.obstacle.is_some() => Order::Cancel,
            Some(stored) if stored.takes_it_down() && (!is_drained || risk.is_some()) => Order::Cancel,
            Some(stored) if stored.takes_it_down() && !self.still_allows(running, &stored.way) => Order::Cancel,
            Some(stored) if !stored.has_failed() => self.keep_room(running, stored, headroom),
            _ if !is_evicted => return None,
            _ if running.is_migrating() => Order::Wait(Reason::Migrating.because("a migration is under way")),
            _ if is_to_stop => return self.stop_later(running),
            failed => match self.migrate(running, failed, headroom.as_deref_mut()) {
                Some(Order::Wait(why)) if why.reason == Reason::QuotaExceeded && !is_drained => Order::Dismiss,
                Some(order) => order,
                None if !is_drained => Order::Dismiss,
                None => return self.take_down(running, risk, headroom).unwrap_or_else(|why| Some(Order::Wait(why))),
            },
        })
    }

    /// A guest's drain can take long, and other tenants' Pods respect no reservation.
    fn keep_room(&mut self, running: RunningMachine<'a>, stored: Evacuation, headroom: Option<&mut Headroom>) -> Order {
        let Some(headroom) = headroom else { return Order::Confirm(stored) };
        let outage = match stored.way {
            Way::Restart => {
                let Ok(shape) = self.moves.shape(running.member, running.decision, running.vm) else {
                    return Order::Cancel;
                };
                let kept = self.moves.withdraw(headroom, running.at);
                let kept = kept.filter(|host| self.moves.is_target(headroom, running.at, &shape, host));
                let Some(target) = kept.or_else(|| self.moves.drain_target(headroom, running, &shape)) else {
                    return Order::Cancel;
                };
                Outage::Restart(Some((target, shape)))
            }
            Way::Replace if self.pool.places[running.at].destination.is_none() => {
                let when = self.pool.spec.drain.as_ref().map_or(Replace::Never, |policy| policy.replace);
                let Ok(outage) = self.replace(running, when, Some(headroom)) else { return Order::Cancel };
                outage
            }
            Way::Replace | Way::Migrate { .. } | Way::Stop { .. } => return Order::Confirm(stored),
        };
        let room = self.reserve(running, &outage, headroom);
        if room == stored.room { Order::Confirm(stored) } else { Order::Amend(Evacuation { room, ..stored }) }
    }

    /// Whether today's settings allow what was decided earlier.
    fn still_allows(&self, running: RunningMachine, way: &Way) -> bool {
        let Ok(policy) = &self.pool.spec.drain else { return false };
        let is_possible = match way {
            Way::Replace => self.permissions.may_replace(running, policy.replace).is_ok(),
            _ => running.vm.survives_restart,
        };
        is_possible && self.availability.going_down() <= policy.max_unavailable as usize
    }

    /// `None` if the VM cannot leave that way. A migration takes nothing down, so no limit of the pool applies.
    fn migrate(
        &mut self,
        running: RunningMachine<'a>,
        failed: Option<Evacuation>,
        headroom: Option<&mut Headroom>,
    ) -> Option<Order> {
        let attempt =
            if let Some(Way::Migrate { attempt, .. }) = failed.map(|failed| failed.way) { attempt + 1 } else { 1 };
        // The instance still has a pin or an older fence, and will be able to go further in a moment.
        if running.mobility.obstacle.is_none()
            && running.vm.planned_host.is_some()
            && running.decision.assignment.steering == Steering::Pin
        {
            return Some(Order::Wait(Reason::Migrating.because("its pin is being lifted")));
        }
        let shape = self.moves.migrating_shape(running).ok().filter(|_| attempt <= MIGRATION_ATTEMPTS)?;
        let target = match &headroom {
            Some(headroom) => Some(self.moves.drain_target(headroom, running, &shape)?),
            None => None,
        };
        // A quota is soon raised, so it is no reason to take down a VM that could migrate.
        let mut promised = self.promised.borrow_mut();
        match self.moves.afford_migration(running, &promised) {
            Ok(drawn) => promised.add_all(&drawn, 1),
            Err(lack) => return Some(Order::Wait(lack)),
        }
        let Some((headroom, target)) = headroom.zip(target) else {
            return Some(begin(running, Way::Migrate { target: None, attempt, failed: false }, None));
        };
        self.moves.commit(headroom, running.at, &shape, &target);
        // The first failure may come from a rule that Berth does not see, so the scheduler then gets the choice.
        let room = RoomOn { host: target.node.to_string(), site: running.decision.site.clone() };
        Some(match attempt {
            1 => begin(running, Way::Migrate { target: Some(room.host), attempt, failed: false }, None),
            _ => begin(running, Way::Migrate { target: None, attempt, failed: false }, Some(room)),
        })
    }

    /// What needs someone's attention is reported before a wait for the machine's turn. `None` if it is to be stopped.
    fn take_down(
        &mut self,
        running: RunningMachine<'a>,
        risk: Option<String>,
        headroom: Option<&mut Headroom>,
    ) -> Result<Option<Order>, Finding> {
        let own = &self.pool.places[running.at];
        let host = running.vm.host.as_deref().unwrap_or_default();
        if let Some(risk) = risk {
            return Err(
                Reason::QuorumAtRisk.because(format!("the VM cannot migrate off {host}, and without it {risk}"))
            );
        }
        let policy = self.pool.spec.drain.clone().map_err(|fault| {
            let owner = self.permissions.owner();
            fault.reason.because(format!("the VM cannot migrate off {host}; on {owner}, {}", fault.message))
        })?;
        let outage = match self.restart(running, headroom.as_deref()) {
            Some(Ok(restart)) => Ok(restart),
            Some(Err(no_room)) if policy.replace != Replace::Always => Err(no_room),
            _ => self.replace(running, policy.replace, headroom.as_deref()),
        };
        if outage.is_err() && headroom.as_deref().is_some_and(|headroom| self.is_tied(running, headroom)) {
            return Ok(self.stop_later(running));
        }
        let outage = outage?;
        if let Some(wait) = self.availability.obstacle(&[own], policy.max_unavailable) {
            return Err(wait);
        }
        self.availability.take_down(own);
        let pin = headroom.as_deref().and_then(|headroom| self.pin(running, &outage, headroom));
        let room = headroom.and_then(|headroom| self.reserve(running, &outage, headroom));
        let way = if matches!(outage, Outage::Restart(_)) { Way::Restart } else { Way::Replace };
        Ok(Some(Order::Begin(Evacuation { room, pin, ..Evacuation::new(running.vm, way) })))
    }

    /// The scheduler would take any host with room, and in a wave that room may be planned for another machine.
    fn pin(&self, running: RunningMachine, outage: &Outage, headroom: &Headroom) -> Option<Pin> {
        let Outage::Restart(Some((target, shape))) = outage else { return None };
        let is_planned = self.moves.planned_host(headroom, running).as_ref() == Some(target);
        (is_planned && shape.hard_spread.iter().all(HardSpread::survives_pin)).then_some(Pin::Held)
    }

    /// `None` if the VM could not restart elsewhere even with room.
    fn restart<'h>(
        &mut self,
        running: RunningMachine<'a>,
        headroom: Option<&Headroom>,
    ) -> Option<Result<Outage<'h>, Finding>> {
        if !running.vm.survives_restart {
            return None;
        }
        let Some(headroom) = headroom else { return Some(Ok(Outage::Restart(None))) };
        let shape = self.moves.shape(running.member, running.decision, running.vm).ok()?;
        if let Some(target) = self.moves.drain_target(headroom, running, &shape) {
            return Some(Ok(Outage::Restart(Some((target, shape)))));
        }
        let host = running.vm.host.as_deref().unwrap_or_default();
        let zone = &self.moves.member(running.at).zone;
        let suits = |other: &Host| {
            Some(&other.id) != running.host && self.moves.zone_key().of(other) == zone && admits(&shape, other)
        };
        headroom.hosts().any(suits).then(|| {
            Err(Reason::InsufficientCapacity.because(format!(
                "the VM must restart to leave {host}, and no other host in its zone has room for it. Make room, or {}",
                self.permissions.how_to_allow()
            )))
        })
    }

    fn replace<'h>(
        &self,
        running: RunningMachine<'a>,
        when: Replace,
        headroom: Option<&Headroom<'h>>,
    ) -> Result<Outage<'h>, Finding> {
        let host = running.vm.host.as_deref().unwrap_or_default();
        self.permissions.may_replace(running, when).map_err(|why| cannot_leave(host, &why))?;
        match headroom.map(|headroom| self.successor(running, headroom)).transpose() {
            Err(lack) if when == Replace::WhenSafe => {
                let why = format!(
                    "its successor would have no place: {}. Mend that, or {}",
                    lack.message,
                    self.permissions.how_to_allow()
                );
                Err(cannot_leave(host, &lack.reason.because(why)))
            }
            found => Ok(Outage::Replace(found.ok().flatten().flatten())),
        }
    }

    pub(super) fn successor<'h>(
        &self,
        running: RunningMachine,
        headroom: &Headroom<'h>,
    ) -> Result<Option<Successor<'h>>, Finding> {
        let Self { tenant, pool, settled, moves, .. } = self;
        Succession { tenant, pool, settled, moves }.find(running, headroom)
    }

    /// Takes the room from what is left for the other evacuations of this run, and returns what the record must say of it.
    pub(super) fn reserve(
        &mut self,
        running: RunningMachine,
        outage: &Outage,
        headroom: &mut Headroom,
    ) -> Option<RoomOn> {
        match outage {
            Outage::Restart(Some((target, shape))) => {
                self.moves.commit(headroom, running.at, shape, target);
                Some(RoomOn { host: target.node.to_string(), site: running.decision.site.clone() })
            }
            Outage::Replace(Some(Successor { host, shape })) => {
                let shape = shape.on(&host.id.site)?;
                headroom.take(&host.id, &shape.request, &shape.disks);
                let zone = self.tenant.zone_key().of(host);
                let member = self.moves.member_mut(running.at);
                member.host = Some(host.id.clone());
                member.zone = zone.into();
                Some(RoomOn { host: host.id.node.to_string(), site: self.tenant.berth_cluster.spec.site_of_zone(zone) })
            }
            Outage::Restart(None) | Outage::Replace(None) => None,
        }
    }
}

fn begin(running: RunningMachine, way: Way, room: Option<RoomOn>) -> Order {
    Order::Begin(Evacuation { room, ..Evacuation::new(running.vm, way) })
}

/// An eviction alone, such as a descheduler's or one from a drain that was called off, takes no VM down.
fn is_drained(running: RunningMachine, host: Option<&Host>) -> bool {
    let verdict = Dismissals::current(&running.member.machine, running.vm).and_then(|record| record.verdict);
    match (running.mobility.eviction, verdict, host) {
        (Some(Eviction::Drained), ..) => true,
        (_, Some(Verdict::Uncancellable), _) => false,
        (_, _, Some(host)) => host.cordoned,
        (_, verdict, None) => verdict == Some(Verdict::Insistent),
    }
}
