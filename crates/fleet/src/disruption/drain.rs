//! Which of a pool's VMs leave their drained hosts now, by which way, and what the others wait for.

use berth_api::{Finding, PoolKind, Reason, keys};
use berth_model::{Eviction, Migration};
use berth_placement::{Headroom, Host, Input, Settled, Shape, Steering, admits, node_name};
use kube::ResourceExt;

use super::{
    availability::Availability,
    dismissals::{Dismissals, Verdict},
    evacuation::{Evacuation, Stage, Way},
    moves::{Moves, RunningMachine},
    quorum::Quorum,
    successor::{Succession, Successor},
};
use crate::{
    decisions::outcome::PoolOutcome,
    pools::{drain_policy::Replace, tenant::Tenant},
};

/// After this many failed migrations the VM leaves another way, so that the drain ends.
const MIGRATION_ATTEMPTS: u32 = 3;

/// What to do about a machine whose host is drained.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Order {
    /// Store this.
    Begin(Evacuation),
    /// What is stored still holds.
    Confirm(Evacuation),
    /// Remove what is stored: its reason has gone, or it is no longer safe.
    Cancel,
    /// Nothing yet, for this reason.
    Wait(Finding),
    /// Cancel its eviction, which is not known to be a drain.
    Dismiss,
}

/// A way off the host that takes the machine down. Each has the room that it will use, where that is known.
enum Outage<'h> {
    Restart(Option<(String, Shape)>),
    Replace(Option<Successor<'h>>),
}

/// One pool that has machines on drained hosts.
pub(crate) struct PoolDrain<'a> {
    tenant: &'a Tenant,
    pool: &'a PoolOutcome,
    settled: &'a Settled,
    moves: Moves<'a>,
    availability: Availability<'a>,
}

impl<'a> PoolDrain<'a> {
    pub(crate) fn new(tenant: &'a Tenant, pool: &'a PoolOutcome, input: &Input, settled: &'a Settled) -> Self {
        Self { tenant, pool, settled, moves: Moves::new(tenant, pool, input), availability: Availability::of(pool) }
    }

    /// Holds the room of the evacuations that are under way. This comes first for every pool, and `orders` after.
    pub(crate) fn hold_room(&mut self, headroom: &mut Headroom) {
        for running in self.pool.running_machines() {
            let Some(stored) = current(running) else { continue };
            let Ok(shape) = self.moves.shape(running.member, running.decision, running.vm) else { continue };
            match stored.way {
                Way::Migrate { target: Some(target), failed: false, .. } => {
                    let Ok(site) = self.tenant.site(&running.decision.site) else { continue };
                    self.moves.commit(headroom, running.at, &shape, &self.pool.host_names.of(&site.id, &target));
                }
                Way::Migrate { .. } => {}
                Way::Restart => {
                    let room = self.moves.best_target(headroom, running.at, &shape).map(|target| (target, shape));
                    self.hold(running, &Outage::Restart(room), headroom);
                }
                // Once its Machine is being deleted, the plan holds that room.
                Way::Replace => self.hold(running, &Outage::Replace(self.successor(running, headroom).ok()), headroom),
            }
        }
        // A VM that is stopping for its restart, or waits for the scheduler, counts on no other host yet.
        for (at, place) in self.pool.places.iter().enumerate().filter(|(_, place)| !place.is_leaving()) {
            if let Some(((member, decision), vm)) = place.machine.as_ref().zip(place.vm.as_ref())
                && let Some(Evacuation { way: Way::Restart, host, .. }) = Evacuation::of(&member.machine)
                && vm.mobility.is_none()
                && place.host.as_ref().is_none_or(|present| node_name(present) == host)
                && let Ok(shape) = self.moves.shape(member, decision, vm)
                && let Some(target) = self.moves.best_target(headroom, at, &shape)
            {
                self.moves.commit(headroom, at, &shape, &target);
            }
        }
    }

    pub(crate) fn orders(&mut self, mut headroom: Option<&mut Headroom>) -> Vec<(RunningMachine<'a>, Order)> {
        let pool = self.pool;
        let quorum = (pool.kind == PoolKind::ControlPlane).then(|| Quorum::of(pool, headroom.as_deref()));
        let mut orders = Vec::new();
        for running in pool.running_machines() {
            let own = &pool.places[running.at];
            let risk = quorum.as_ref().and_then(|quorum| {
                quorum.without(|place| place.id == own.id || self.availability.is_going_down(place))
            });
            let host = running.host.and_then(|host| headroom.as_ref()?.host(host));
            let (is_evicted, is_drained) = (running.mobility.eviction.is_some(), is_drained(running, host));
            let has_no_target = headroom.is_some() && self.moves.member(running.at).host.as_ref() == running.host;
            let order = match current(running) {
                Some(_) if !is_evicted => Order::Cancel,
                Some(Evacuation { way: Way::Restart, .. }) if has_no_target => Order::Cancel,
                Some(Evacuation { way: Way::Migrate { .. }, .. }) if running.mobility.obstacle.is_some() => {
                    Order::Cancel
                }
                Some(stored) if stored.takes_it_down() && (!is_drained || risk.is_some()) => Order::Cancel,
                Some(stored) if stored.takes_it_down() && !self.still_allows(running, &stored.way) => Order::Cancel,
                Some(
                    stored @ Evacuation {
                        way: Way::Restart | Way::Replace | Way::Migrate { failed: false, .. }, ..
                    },
                ) => Order::Confirm(stored),
                _ if !is_evicted => continue,
                _ if running.mobility.migrations.iter().any(Migration::is_under_way) => {
                    Order::Wait(Reason::Migrating.because("a migration is under way"))
                }
                failed => match self.migrate(running, failed, headroom.as_deref_mut()) {
                    Some(order) => order,
                    None if !is_drained => Order::Dismiss,
                    None => self.take_down(running, risk, headroom.as_deref_mut()).unwrap_or_else(Order::Wait),
                },
            };
            if order == Order::Cancel {
                self.availability.spare(own);
            }
            orders.push((running, order));
        }
        orders
    }

    /// Whether today's settings allow what was decided earlier.
    fn still_allows(&self, running: RunningMachine, way: &Way) -> bool {
        let Ok(policy) = &self.pool.spec.drain else { return false };
        let is_possible = match way {
            Way::Replace => self.may_replace(running, policy.replace).is_ok(),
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
        let Some(headroom) = headroom else {
            return Some(begin(running, Way::Migrate { target: None, attempt, failed: false }));
        };
        let target = self.moves.best_target(headroom, running.at, &shape)?;
        self.moves.commit(headroom, running.at, &shape, &target);
        // The first failure may come from a rule that Berth does not see, so the scheduler then gets the choice.
        Some(begin(
            running,
            Way::Migrate { target: (attempt == 1).then(|| node_name(&target).into()), attempt, failed: false },
        ))
    }

    /// What needs someone's attention is reported before a wait for the machine's turn.
    fn take_down(
        &mut self,
        running: RunningMachine<'a>,
        risk: Option<String>,
        headroom: Option<&mut Headroom>,
    ) -> Result<Order, Finding> {
        let (own, host) = (&self.pool.places[running.at], running.vm.host.as_deref().unwrap_or_default());
        if let Some(risk) = risk {
            return Err(
                Reason::QuorumAtRisk.because(format!("the VM cannot migrate off {host}, and without it {risk}"))
            );
        }
        let policy = self.pool.spec.drain.clone().map_err(|fault| {
            fault.reason.because(format!("the VM cannot migrate off {host}; on {}, {}", self.owner(), fault.message))
        })?;
        let outage = match self.restart(running, headroom.as_deref()) {
            Some(Ok(restart)) => restart,
            Some(Err(no_room)) if policy.replace != Replace::Always => return Err(no_room),
            _ => self.replace(running, policy.replace, headroom.as_deref())?,
        };
        if let Some(wait) = self.availability.obstacle(own, policy.max_unavailable) {
            return Err(wait);
        }
        self.availability.take_down(own);
        if let Some(headroom) = headroom {
            self.hold(running, &outage, headroom);
        }
        Ok(begin(running, if matches!(outage, Outage::Restart(_)) { Way::Restart } else { Way::Replace }))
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
        if let Some(target) = self.moves.best_target(headroom, running.at, &shape) {
            return Some(Ok(Outage::Restart(Some((target, shape)))));
        }
        let (host, zone) = (running.vm.host.as_deref().unwrap_or_default(), &self.moves.member(running.at).zone);
        let suits = |other: &Host| {
            Some(&other.name) != running.host && other.zone(self.moves.zone_key()) == zone && admits(&shape, other)
        };
        headroom.hosts().any(suits).then(|| {
            Err(Reason::InsufficientCapacity.because(format!(
                "the VM must restart to leave {host}, and no other host in its zone has room for it. Make room, or {}",
                self.how_to_allow()
            )))
        })
    }

    fn may_replace(&self, running: RunningMachine, when: Replace) -> Result<(), Finding> {
        let refuse = |reason: Reason, why: String| Err(cannot_leave(running, reason, &why));
        if !running.member.owner.owner_references().iter().any(|owner| owner.controller == Some(true)) {
            return refuse(Reason::NoReplacement, "nothing would replace its Machine".into());
        }
        if when == Replace::Never {
            return refuse(
                Reason::ReplacementForbidden,
                format!("{} has {}: Never", self.owner(), keys::DRAIN_REPLACE),
            );
        }
        let data: Vec<_> = running.vm.own_disks.iter().filter(|disk| !disk.is_boot).map(|disk| &*disk.claim).collect();
        if when == Replace::WhenSafe && !data.is_empty() {
            let why =
                format!("to replace it would delete {}. Save the data, and {}", data.join(", "), self.how_to_allow());
            return refuse(Reason::DisksWouldBeLost, why);
        }
        Ok(())
    }

    fn replace<'h>(
        &self,
        running: RunningMachine<'a>,
        when: Replace,
        headroom: Option<&Headroom<'h>>,
    ) -> Result<Outage<'h>, Finding> {
        self.may_replace(running, when)?;
        match headroom.map(|headroom| self.successor(running, headroom)).transpose() {
            Err(lack) if when == Replace::WhenSafe => {
                let why = format!(
                    "its successor would have no place: {}. Mend that, or {}",
                    lack.message,
                    self.how_to_allow()
                );
                Err(cannot_leave(running, lack.reason, &why))
            }
            found => Ok(Outage::Replace(found.ok().flatten())),
        }
    }

    fn successor<'h>(&self, running: RunningMachine, headroom: &Headroom<'h>) -> Result<Successor<'h>, Finding> {
        let Self { tenant, pool, settled, moves, .. } = self;
        Succession { tenant, pool, settled, moves }.find(running, headroom)
    }

    fn hold(&mut self, running: RunningMachine, outage: &Outage, headroom: &mut Headroom) {
        match outage {
            Outage::Restart(Some((target, shape))) => self.moves.commit(headroom, running.at, shape, target),
            Outage::Replace(Some(Successor { host, shape })) => {
                headroom.take(&host.name, shape);
                let zone = host.zone(self.moves.zone_key()).to_owned();
                let member = self.moves.member_mut(running.at);
                (member.host, member.zone) = (Some(host.name.clone()), zone);
            }
            Outage::Restart(None) | Outage::Replace(None) => {}
        }
    }

    /// The object that holds the pool's annotations.
    fn owner(&self) -> String {
        let kind = match self.pool.kind {
            PoolKind::ControlPlane => &self.tenant.cluster.spec.control_plane_ref.kind,
            _ => &self.pool.id.kind,
        };
        format!("{kind} {}", self.pool.id.name)
    }

    fn how_to_allow(&self) -> String {
        format!("annotate {} with {}=Always to replace it anyway", self.owner(), keys::DRAIN_REPLACE)
    }
}

fn cannot_leave(running: RunningMachine, reason: Reason, why: &str) -> Finding {
    let host = running.vm.host.as_deref().unwrap_or_default();
    reason.because(format!("the VM can neither migrate off {host} nor restart, and {why}"))
}

fn begin(running: RunningMachine, way: Way) -> Order {
    let (instance, host) = (running.mobility.instance.clone(), running.vm.host.clone().unwrap_or_default());
    Order::Begin(Evacuation { instance, host, since: 0, stage: Stage::default(), way })
}

/// The evacuation that is stored for this very run of the VM on this host.
fn current(running: RunningMachine) -> Option<Evacuation> {
    Evacuation::of(&running.member.machine)
        .filter(|stored| stored.instance == running.mobility.instance && Some(&stored.host) == running.vm.host.as_ref())
}

/// An eviction alone, such as a descheduler's or one from a drain that was called off, takes no VM down.
fn is_drained(running: RunningMachine, host: Option<&Host>) -> bool {
    let verdict = Dismissals::of(&running.member.machine, running.vm).and_then(|record| record.verdict);
    match (running.mobility.eviction, verdict, host) {
        (Some(Eviction::Drained), ..) => true,
        (_, Some(Verdict::Uncancellable), _) => false,
        (_, _, Some(host)) => host.cordoned,
        (_, verdict, None) => verdict == Some(Verdict::Insistent),
    }
}
