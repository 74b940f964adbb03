//! The last way off a host: a VM that has nowhere to go is off until the host is back.

use std::collections::{BTreeMap, BTreeSet};

use berth_api::{Finding, Reason, Record, keys};
use berth_model::{RunStrategy, Vm};
use berth_placement::{Headroom, Host, HostId, Shape, Toleration, admits};

use super::{drain::PoolDrain, moves::RunningMachine, order::Order};
use crate::{
    decisions::outcome::Outcome,
    pools::member::Member,
    records::{
        decision::Decision,
        evacuation::{Evacuation, RoomOn, Stage, Way},
    },
};

/// A stop is of no use unless it empties its host. So a host's stops come last, and are all ordered or none is.
pub(super) fn order_stops<'a>(outcome: &'a Outcome, drains: &mut [PoolDrain<'a>]) -> Vec<(&'a Member, Order)> {
    let mut by_host: BTreeMap<Option<&HostId>, BTreeMap<usize, Vec<RunningMachine>>> = BTreeMap::new();
    for (at, drain) in drains.iter().enumerate() {
        for running in &drain.to_stop {
            by_host.entry(running.host).or_default().entry(at).or_default().push(*running);
        }
    }
    if by_host.is_empty() {
        return Vec::new();
    }
    let stopping: BTreeSet<_> =
        drains.iter().flat_map(|drain| &drain.to_stop).map(|running| &running.vm.id.machine).collect();
    let must_leave = |running: &RunningMachine| {
        by_host.contains_key(&running.host)
            && !stopping.contains(&running.vm.id.machine)
            && !matches!(running.evacuation(), Some(Evacuation { way: Way::Stop { .. }, .. }))
    };
    let others = outcome.pools().flat_map(|(_, pool)| pool.running_machines()).filter(must_leave);
    let others: BTreeSet<_> = others.map(|running| running.host).collect();

    let mut orders = Vec::new();
    for (host, pools) in &by_host {
        let obstacle = pools.iter().find_map(|(at, machines)| drains[*at].why_not_stop(machines));
        let turn = || Reason::WaitingForPool.because("the VM is to be stopped, once the other VMs have left its host");
        let wait = obstacle.or_else(|| others.contains(host).then(turn));
        for (at, machines) in pools {
            let order = |running: &RunningMachine<'a>| {
                (running.member, wait.clone().map_or_else(|| drains[*at].stop(*running), Order::Wait))
            };
            orders.extend(machines.iter().map(order));
        }
    }
    orders
}

impl<'a> PoolDrain<'a> {
    /// Whether the VM would come back from a stop, and more CPU or memory on other hosts would not let it leave.
    pub(super) fn is_tied(&mut self, running: RunningMachine<'a>, headroom: &Headroom) -> bool {
        let Ok(shape) = self.moves.shape(running.member, running.decision, running.vm) else { return false };
        let mut sizeless = Shape { request: Default::default(), ..shape };
        // A host that is cordoned will be back.
        sizeless.tolerations.push(Toleration::of_cordon());
        running.vm.survives_restart
            && (self.moves.holds_device(running)
                || self.moves.targets(headroom, running.at, &sizeless).next().is_none())
    }

    pub(super) fn stop_later(&mut self, running: RunningMachine<'a>) -> Option<Order> {
        self.to_stop.push(running);
        None
    }

    /// The `machines` share a host.
    fn why_not_stop(&self, machines: &[RunningMachine]) -> Option<Finding> {
        let host = machines.first()?.vm.host.as_deref().unwrap_or_default();
        let policy = match &self.pool.spec.drain {
            Ok(policy) => policy,
            Err(fault) => return Some(fault.clone()),
        };
        let places: Vec<_> = machines.iter().map(|running| &self.pool.places[running.at]).collect();
        let risk = self.quorum.as_ref().and_then(|quorum| {
            quorum
                .without(|place| self.availability.is_going_down(place) || places.iter().any(|own| own.id == place.id))
        });
        if let Some(risk) = risk {
            return Some(Reason::QuorumAtRisk.because(format!("with the VMs on {host} stopped, {risk}")));
        }
        if machines.len() > policy.max_unavailable.max(1) as usize {
            return Some(self.permissions.too_many_stops(machines.len(), host));
        }
        self.availability.obstacle(&places, policy.max_unavailable)
    }

    fn stop(&mut self, running: RunningMachine) -> Order {
        self.availability.take_down(&self.pool.places[running.at]);
        let stop = Evacuation::new(running.vm, Way::Stop { resume: running.vm.run_strategy });
        let room = RoomOn { host: stop.host.clone(), site: running.decision.site.clone() };
        Order::Begin(Evacuation { room: Some(room), ..stop })
    }

    /// For the VMs that a drain has turned off.
    pub(super) fn orders_for_halted(&mut self, mut headroom: Option<&mut Headroom>) -> Vec<(&'a Member, Order)> {
        let mut orders = Vec::new();
        for (at, place) in self.pool.places.iter().enumerate() {
            let is_off = |vm: &&Vm| vm.run_strategy == RunStrategy::Halted && vm.instance.is_none();
            let Some(((member, decision), vm)) = place.machine.as_ref().zip(place.vm.as_ref().filter(is_off)) else {
                continue;
            };
            let is_waiting = |stored: &Evacuation| stored.has_halted() && stored.stage == Stage::Stopping;
            let stored = Evacuation::of(&*member.machine).filter(is_waiting).filter(|_| !member.is_deleting);
            let Some((stored, headroom)) = stored.zip(headroom.as_deref_mut()) else { continue };
            match self.host_to_start_on(at, (member, decision), vm, &stored.host, headroom) {
                Ok(None) => {}
                Ok(Some(host)) => {
                    let room = Some(RoomOn { host: host.node.to_string(), site: decision.site.clone() });
                    orders.push((member, Order::Begin(Evacuation { stage: Stage::Starting, room, ..stored })));
                }
                Err(why) => orders.push((member, Order::Wait(why))),
            }
        }
        orders
    }

    /// Its own host once that is back, or else any that has come free. The error is why waiting will not help.
    fn host_to_start_on(
        &mut self,
        at: usize,
        (member, decision): (&'a Member, &'a Decision),
        vm: &Vm,
        node: &str,
        headroom: &mut Headroom,
    ) -> Result<Option<HostId>, Finding> {
        let site = self.tenant.site(&decision.site)?;
        if site.id.is_unseen {
            return Err(Reason::HostsForbidden.because(format!(
                "Berth cannot tell when host {node} is back; grant the host inventory role, or start the VM yourself"
            )));
        }
        let shape = self.moves.shape(member, decision, vm)?;
        let own = headroom.host(&site.id.host(node));
        // The waves that follow count on the room that is free elsewhere.
        if own.is_some_and(|own| own.cordoned && own.has_taint(keys::UNPATCHED) && !is_fenced(own)) {
            return Ok(None);
        }
        let held = self.moves.withdraw(headroom, at);
        let open = self.moves.targets(headroom, at, &shape).filter(|host| !is_drained(host));
        let target = open.min_by_key(|host| *host.id.node != *node).map(|host| host.id.clone());
        if let Some(host) = target.as_ref().or(held.as_ref()) {
            self.moves.commit(headroom, at, &shape, host);
        }
        let stopped = format!("the VM was stopped for a drain of host {node}");
        match own.filter(|own| !is_fenced(own)) {
            _ if target.is_some() => Ok(target),
            Some(own) if is_drained(own) || !admits(&shape, own) || held.is_none() => Ok(None),
            Some(_) => Err(Reason::InsufficientCapacity.because(format!(
                "{stopped}, which is back without room or the devices for it; make room, or see to its device plugin"
            ))),
            None => Err(Reason::NoEligibleHost.because(format!(
                "{stopped}, which is gone, and no other can run it; bring the host back, or delete the Machine"
            ))),
        }
    }
}

/// A VM may tolerate either mark, and would then be stopped again as soon as it ran.
fn is_drained(host: &Host) -> bool {
    host.cordoned || host.has_taint(keys::DRAIN_TAINT)
}

fn is_fenced(host: &Host) -> bool {
    host.down && host.has_taint(keys::OUT_OF_SERVICE)
}
