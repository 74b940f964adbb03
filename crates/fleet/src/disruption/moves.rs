//! Where a running VM could go. Drains, rebalancing and the Migratable condition all ask here.

use berth_api::{BerthMachineSpec, Finding, Reason, Record, keys};
use berth_model::{Migration, Mobility, Needs, Part, Vm};
use berth_placement::{self as placement, Allowances, Headroom, Host, HostId, Input, Pool, Purpose, Shape, ZoneKey};

use super::quorum::Quorum;
use crate::{
    decisions::outcome::PoolOutcome,
    planning::place::Place,
    pools::{member::Member, tenant::Tenant},
    records::{decision::Decision, evacuation::Evacuation, planned_move::PlannedMove},
};

/// A machine whose VM runs.
#[derive(Clone, Copy)]
pub(crate) struct RunningMachine<'a> {
    /// Its position among the pool's places.
    pub at: usize,
    pub host: Option<&'a HostId>,
    pub member: &'a Member,
    pub decision: &'a Decision,
    pub vm: &'a Vm,
    pub mobility: &'a Mobility,
}

impl RunningMachine<'_> {
    /// Whether nothing else is moving it.
    pub(crate) fn is_at_rest(&self) -> bool {
        self.mobility.eviction.is_none()
            && !self.is_migrating()
            && self.evacuation().is_none_or(|stored| stored.has_failed())
    }

    pub(crate) fn is_migrating(&self) -> bool {
        self.mobility.migrations.iter().any(Migration::is_under_way)
    }

    /// The evacuation that is stored for this very run of the VM on this host.
    pub(crate) fn evacuation(&self) -> Option<Evacuation> {
        Evacuation::of(&*self.member.machine)
            .filter(|stored| stored.instance == self.mobility.instance && Some(&stored.host) == self.vm.host.as_ref())
    }

    /// What `berth maintain` has planned for it, while its host is one that has yet to be patched.
    pub(crate) fn planned_move(&self, headroom: &Headroom) -> Option<PlannedMove> {
        let host = headroom.host(self.host?).filter(|host| host.has_taint(keys::UNPATCHED))?;
        PlannedMove::of(&*self.member.machine).filter(|planned| *planned.host == *host.id.node)
    }

    /// Whether the hosts of its site can be read.
    pub(crate) fn sees_hosts(&self) -> bool {
        self.host.is_some_and(|host| !host.site.is_unseen)
    }
}

impl PoolOutcome {
    pub(crate) fn running_machines(&self) -> impl Iterator<Item = RunningMachine<'_>> {
        self.places.iter().enumerate().filter_map(|(at, place)| {
            let (member, decision) = place.machine.as_ref().filter(|_| !place.is_leaving())?;
            let vm = place.vm.as_ref()?;
            Some(RunningMachine {
                at,
                host: place.host.as_ref().filter(|_| vm.host.is_some()),
                member,
                decision,
                vm,
                mobility: vm.mobility.as_ref()?,
            })
        })
    }
}

/// One pool's machines, as they will be once the moves found so far are made.
pub(crate) struct Moves<'a> {
    tenant: &'a Tenant,
    places: &'a [Place],
    allowances: &'a Allowances,
    pool: Pool,
    /// Working out a shape is slow, and a pool's machines have few.
    shapes: Vec<(BerthMachineSpec, &'a Decision, Result<Needs, Finding>)>,
}

impl<'a> Moves<'a> {
    pub(crate) fn new(tenant: &'a Tenant, outcome: &'a PoolOutcome, input: &Input) -> Self {
        let members = outcome.places.iter().map(Place::to_member).collect();
        let asked = &input.pools[outcome.position];
        let pool =
            Pool { zone_key: asked.zone_key.clone(), control_plane: asked.control_plane, members, ..Pool::default() };
        Self { tenant, places: &outcome.places, allowances: &outcome.allowances_left, pool, shapes: Vec::new() }
    }

    /// Counts each VM that is migrating on its target, or on no host if that is not known.
    pub(crate) fn after_migrations(mut self, outcome: &PoolOutcome) -> Self {
        for running in outcome.running_machines().filter(RunningMachine::is_migrating) {
            let room = running.evacuation().and_then(|stored| stored.room_on(&running.decision.site));
            self.pool.members[running.at].host =
                room.zip(running.host).map(|(room, source)| source.site.host(&room.host));
        }
        self
    }

    pub(crate) fn zone_key(&self) -> &ZoneKey {
        &self.pool.zone_key
    }

    pub(crate) fn member(&self, at: usize) -> &placement::Member {
        &self.pool.members[at]
    }

    fn needs(&mut self, member: &'a Member, decision: &'a Decision) -> Result<&Needs, Finding> {
        let spec = BerthMachineSpec { provider_id: None, ..member.machine.spec.clone() };
        let site = self.tenant.site(&decision.site)?;
        let is_alike = |other: &Decision| (&other.cpu_model, &other.site) == (&decision.cpu_model, &decision.site);
        let known = self.shapes.iter().position(|(other, decided, _)| *other == spec && is_alike(decided));
        let at = known.unwrap_or_else(|| {
            let needs = self.tenant.needs_of(member, decision);
            self.shapes.push((spec, decision, needs.map(|needs| Needs { shape: site.localise(needs.shape), ..needs })));
            self.shapes.len() - 1
        });
        self.shapes[at].2.as_ref().map_err(Clone::clone)
    }

    /// What the VM needs from a host on which it starts afresh, with the disks that it has now.
    pub(crate) fn shape(&mut self, member: &'a Member, decision: &'a Decision, vm: &Vm) -> Result<Shape, Finding> {
        let disks = vm.disks.iter().map(|attached| attached.disk.clone()).collect();
        Ok(Shape { disks, ..self.needs(member, decision)?.shape.clone() })
    }

    /// Whether a device of its host keeps the VM from migrating. More CPU or memory elsewhere may be no help to it.
    pub(crate) fn holds_device(&mut self, running: RunningMachine<'a>) -> bool {
        running.mobility.obstacle.is_some()
            && self.needs(running.member, running.decision).is_ok_and(|needs| needs.holds_device)
    }

    /// What the Pods of a migration's target would take of the quotas, or why those refuse them. `promised` has just gone
    /// to other migrations.
    pub(crate) fn afford_migration(
        &mut self,
        running: RunningMachine<'a>,
        promised: &Allowances,
    ) -> Result<Allowances, Finding> {
        let mut drawn = Allowances::default();
        if self.allowances.is_empty() {
            return Ok(drawn);
        }
        let site = self.tenant.site(&running.decision.site)?;
        for charge in
            self.needs(running.member, running.decision)?.charges.iter().filter(|charge| charge.part == Part::Pods)
        {
            drawn.add(&site.allowance(&charge.line), charge.amount);
        }
        let mut left = self.allowances.limits_on(&drawn);
        left.take(promised, 1);
        if self.places[running.at].destination.as_ref().is_some_and(|to| to.reservation.purpose == Purpose::Migration) {
            left.take(&drawn, -1);
        }
        match left.lack_of(&drawn) {
            Some(lack) => Err(Reason::QuotaExceeded
                .because(format!("to migrate, the VM has a second Pod, which {lack}; raise the quota"))),
            None => Ok(drawn),
        }
    }

    /// What it needs from the target of a migration, or why the VM cannot migrate at all.
    pub(crate) fn migrating_shape(&mut self, running: RunningMachine<'a>) -> Result<Shape, Finding> {
        let refuse = |why: &str| Reason::NotLiveMigratable.because(format!("the VM cannot migrate: {why}"));
        if let Some(obstacle) = &running.mobility.obstacle {
            return Err(refuse(obstacle));
        }
        let mut shape = self.shape(running.member, running.decision, running.vm)?;
        let hosts = self.tenant.site(&running.decision.site)?.inventory.hosts.as_ref();
        shape.rules.extend(hosts.into_iter().flat_map(|hosts| hosts.migration_rules(running.vm)));
        // The target is scheduled by the instance's rules, which keep a pin until KubeVirt has updated them.
        let fence = running.vm.instance_fence.as_deref().cloned().unwrap_or_default();
        shape.rules.push(placement::Rule { kind: placement::RuleKind::User("its fence".into()), selector: fence });
        Ok(shape)
    }

    /// The shape for a migration that no drain forces, or why there must be none. A migration can fail, so a control
    /// plane's machine moves only if the others would keep `quorum`, and never joins one of them. It costs no Pod its place.
    pub(crate) fn voluntary_shape(
        &mut self,
        running: RunningMachine<'a>,
        quorum: Option<&Quorum>,
    ) -> Result<Shape, Finding> {
        let mut shape = self.migrating_shape(running)?;
        self.afford_migration(running, &Allowances::default())?;
        shape.priority.preempts = false;
        let Some(quorum) = quorum else { return Ok(shape) };
        match quorum.without(|place| place.id == self.places[running.at].id) {
            Some(risk) => Err(Reason::QuorumAtRisk.because(format!("if the migration failed, {risk}"))),
            None => Ok(Shape { max_per_host: Some(1), ..shape }),
        }
    }

    /// The hosts that could take the machine at `at`, by id.
    pub(crate) fn targets<'b, 'h: 'b>(
        &'b self,
        headroom: &'b Headroom<'h>,
        at: usize,
        shape: &'b Shape,
    ) -> impl Iterator<Item = &'h Host> + 'b {
        let forbidden = self.forbidden_hosts(at);
        headroom.targets(&self.pool, self.member(at), shape).filter(move |host| !forbidden.contains(&&host.id))
    }

    /// Whether `host` is one of them.
    pub(crate) fn is_target(&self, headroom: &Headroom, at: usize, shape: &Shape, host: &HostId) -> bool {
        headroom.is_target(&self.pool, self.member(at), shape, host)
            && self.forbidden_hosts(at).iter().all(|other| *other != host)
    }

    /// The positions of the peers that a control plane's machine must keep away from, by its own rule or by theirs.
    pub(crate) fn separated_from(&self, at: usize) -> Vec<usize> {
        let names = |place: &Place, other: &Place| {
            place.machine.as_ref().is_some_and(|(_, decision)| decision.assignment.separate_from.contains(&other.id))
        };
        let Some(mover) = self.places.get(at).filter(|_| self.pool.control_plane) else { return Vec::new() };
        let is_named = |&peer: &usize| names(&self.places[peer], mover) || names(mover, &self.places[peer]);
        (0..self.places.len()).filter(is_named).collect()
    }

    fn forbidden_hosts(&self, at: usize) -> Vec<&HostId> {
        self.separated_from(at).into_iter().filter_map(|peer| self.member(peer).host.as_ref()).collect()
    }

    /// Adds a machine that has no host yet, and returns its position.
    pub(crate) fn add_waiting(&mut self, revision: &str) -> usize {
        self.pool.members.push(placement::Member { revision: revision.into(), ..placement::Member::default() });
        self.pool.members.len() - 1
    }

    pub(crate) fn member_mut(&mut self, at: usize) -> &mut placement::Member {
        &mut self.pool.members[at]
    }

    /// The machines of `revision` on a host.
    pub(crate) fn peers_on(&self, host: &HostId, revision: &str) -> usize {
        self.pool.members.iter().filter(|peer| peer.host.as_ref() == Some(host) && peer.revision == revision).count()
    }

    /// The first of the targets by [`Headroom::rank`].
    pub(crate) fn best_target(&self, headroom: &Headroom, at: usize, shape: &Shape) -> Option<HostId> {
        let peers = self.pool.peers_by_host(&self.member(at).revision);
        self.targets(headroom, at, shape)
            .min_by_key(|host| headroom.rank(&self.pool, shape, host, &peers))
            .map(|host| host.id.clone())
    }

    /// The host that `berth maintain` has planned for the machine or its successor.
    pub(crate) fn planned_host(&self, headroom: &Headroom, running: RunningMachine) -> Option<HostId> {
        let room = running.planned_move(headroom)?.target?;
        Some(self.tenant.site(&room.site).ok()?.id.host(&room.host))
    }

    /// That host, if it is a target. The VM is led there, so a spread over domains that it does not leave has no say.
    pub(crate) fn planned_target(&self, headroom: &Headroom, running: RunningMachine, shape: &Shape) -> Option<HostId> {
        let source = headroom.host(running.host?)?;
        let target = headroom.host(&self.planned_host(headroom, running)?)?;
        let mut shape = shape.clone();
        shape.hard_spread.retain(|spread| source.label(&spread.key) != target.label(&spread.key));
        self.is_target(headroom, running.at, &shape, &target.id).then(|| target.id.clone())
    }

    /// Where the VM goes from a drained host.
    pub(crate) fn drain_target(&self, headroom: &Headroom, running: RunningMachine, shape: &Shape) -> Option<HostId> {
        self.planned_target(headroom, running, shape).or_else(|| self.best_target(headroom, running.at, shape))
    }

    /// Reserves room on `target`, and counts the machine there.
    pub(crate) fn commit(&mut self, headroom: &mut Headroom, at: usize, shape: &Shape, target: &HostId) {
        headroom.take(target, &shape.request, &[]);
        self.pool.members[at].host = Some(target.clone());
    }

    /// Gives back the room that a stored evacuation has reserved, so that it can be checked like a new one. Returns its host.
    pub(crate) fn withdraw(&mut self, headroom: &mut Headroom, at: usize) -> Option<HostId> {
        let place = &self.places[at];
        let reserved = &place.destination.as_ref()?.reservation;
        headroom.release(&reserved.host, &reserved.request, &reserved.disks);
        self.pool.members[at].host = place.host.clone();
        Some(reserved.host.clone())
    }
}
