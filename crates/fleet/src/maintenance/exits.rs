//! How each of a pool's machines would leave its host. The order of the ways is that of any drain.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use berth_api::{Finding, Reason, SiteName};
use berth_model::key_of;
use berth_placement::{
    Allowances, Batch, Host, Rule, Selector, Settled, Shape, SiteId, Toleration, ZoneKey, admits, waves::Stopping,
};

use crate::{
    disruption::{
        availability::Availability,
        moves::{Moves, RunningMachine},
        permissions::Permissions,
        quorum::Quorum,
    },
    pools::{
        drain_policy::DrainPolicy,
        management::{Management, is_paused},
    },
    rehearsal::forecast::Action,
};

/// One machine's way off its host.
pub(super) struct Exit {
    /// Migrate, Restart or Replace, or why it has none of them.
    pub action: Result<Action, Finding>,
    /// What it or its successor needs.
    pub shape: Shape,
    /// The hosts that would take that, by position.
    pub targets: Arc<[usize]>,
    /// When it may be stopped, or why it never may.
    pub stopping: Result<Stopping, Finding>,
}

/// All that decides which hosts admit a machine.
type Demands = (SiteId, ZoneKey, String, Vec<Rule>, Vec<Toleration>, BTreeSet<Selector>, Vec<String>, bool);

/// Looks at every host once for all machines that make the same demands.
pub(super) struct Admissions<'a> {
    pub hosts: Vec<&'a Host>,
    known: BTreeMap<Demands, Arc<[usize]>>,
}

impl<'a> Admissions<'a> {
    pub(super) fn new(hosts: Vec<&'a Host>) -> Self {
        Self { hosts, known: BTreeMap::new() }
    }

    fn targets(&mut self, site: &SiteId, key: &ZoneKey, zone: &str, shape: &Shape) -> Arc<[usize]> {
        let reaches = shape.disks.iter().filter(|disk| disk.unbound.is_none()).map(|disk| disk.reach.clone()).collect();
        let keys = shape.hard_spread.iter().map(|spread| spread.key.clone()).collect();
        let Shape { rules, tolerations, max_per_host, .. } = shape;
        let demands = (
            site.clone(),
            key.clone(),
            zone.into(),
            rules.clone(),
            tolerations.clone(),
            reaches,
            keys,
            max_per_host.is_some(),
        );
        let suits = |host: &Host| host.id.site == *site && key.of(host) == zone && admits(shape, host);
        let find = || (0..self.hosts.len()).filter(|&at| suits(self.hosts[at])).collect();
        self.known.entry(demands).or_insert_with(find).clone()
    }

    fn has_other(&self, targets: &[usize], running: RunningMachine) -> bool {
        targets.iter().any(|&at| Some(&self.hosts[at].id) != running.host)
    }
}

pub(super) struct PoolExits<'a> {
    pub permissions: Permissions<'a>,
    pub moves: Moves<'a>,
    pub quorum: Option<Quorum<'a>>,
    pub availability: Availability<'a>,
    pub settled: &'a Settled,
    /// The objects as they are, since a rehearsal lifts every pause.
    pub management: &'a Management,
    /// By revision and site.
    pub successors: BTreeMap<(&'a str, SiteName), Result<Shape, Finding>>,
}

impl<'a> PoolExits<'a> {
    /// How many of the pool's machines may be stopped at once.
    pub(super) fn stop_budget(&self) -> u32 {
        let most = self.permissions.pool.spec.drain.as_ref().map_or(0, |policy| policy.max_unavailable as usize);
        let left = most.saturating_sub(self.availability.down(&[]));
        self.quorum.as_ref().map_or(left, |quorum| left.min(quorum.slack())) as u32
    }

    pub(super) fn of(&mut self, running: RunningMachine<'a>, site: &SiteId, admissions: &mut Admissions) -> Exit {
        let own = self.moves.shape(running.member, running.decision, running.vm);
        let policy = self.may_go_down(running);
        let way = own.clone().and_then(|shape| self.way(running, shape, &policy, site, admissions));
        let stopping = self.check_pause(running).and(policy).and_then(|_| match running.vm.survives_restart {
            true if self.moves.holds_device(running) => Ok(Stopping::IfNoRoom),
            true if matches!(way, Ok((Action::Replace, ..))) => Ok(Stopping::IfNoRoom),
            true => Ok(Stopping::IfBarred),
            false => Err(Reason::NotLiveMigratable
                .because("that needs a rootDisk, and network.persistentAddresses on its BerthCluster")),
        });
        match way {
            Ok((action, shape, targets)) => Exit { action: Ok(action), shape, targets, stopping },
            // A quota is soon raised, so it is no reason to stop a VM that could migrate.
            Err(why) => {
                let stopping = if why.reason == Reason::QuotaExceeded { Err(why.clone()) } else { stopping };
                Exit { action: Err(why), shape: own.unwrap_or_default(), targets: Arc::default(), stopping }
            }
        }
    }

    fn check_pause(&self, running: RunningMachine) -> Result<(), Finding> {
        let key = key_of(&*self.permissions.tenant.cluster);
        match is_paused(&*running.member.machine, self.management.clusters.by_key(&key).map(|cluster| &**cluster)) {
            true => {
                Err(Reason::Paused
                    .because(format!("it or Cluster {key} is paused, so Berth does not move it; resume it")))
            }
            false => Ok(()),
        }
    }

    /// The pool's settings, if they and its quorum let this machine be down.
    fn may_go_down(&self, running: RunningMachine) -> Result<DrainPolicy, Finding> {
        let own = &self.permissions.pool.places[running.at];
        if running.mobility.is_left_to_platform {
            return Err(Reason::NotLiveMigratable.because(
                "its evictionStrategy leaves it to KubeVirt, which can only migrate it; remove that from its template",
            ));
        }
        if let Some(risk) = self.quorum.as_ref().and_then(|quorum| quorum.without(|place| place.id == own.id)) {
            let why = format!("without it {risk}; mend the control plane, or give it three machines");
            return Err(Reason::QuorumAtRisk.because(why));
        }
        let policy = self.permissions.pool.spec.drain.clone()?;
        match self.availability.obstacle(&[own], policy.max_unavailable) {
            Some(Finding { reason, message }) => {
                Err(reason.because(format!("{message}; mend the pool, or raise that")))
            }
            None => Ok(policy),
        }
    }

    fn way(
        &mut self,
        running: RunningMachine<'a>,
        shape: Shape,
        policy: &Result<DrainPolicy, Finding>,
        site: &SiteId,
        admissions: &mut Admissions,
    ) -> Result<(Action, Shape, Arc<[usize]>), Finding> {
        self.check_pause(running)?;
        let Permissions { tenant, pool } = self.permissions;
        let zone = &pool.places[running.at].zone;
        if let Ok(shape) = self.moves.migrating_shape(running) {
            let targets = admissions.targets(site, tenant.zone_key(), zone, &shape);
            if admissions.has_other(&targets, running) {
                self.moves.afford_migration(running, &Allowances::default())?;
                return Ok((Action::Migrate, shape, targets));
            }
        }
        let policy = policy.clone()?;
        let targets = admissions.targets(site, tenant.zone_key(), zone, &shape);
        if running.vm.survives_restart && admissions.has_other(&targets, running) {
            return Ok((Action::Restart, shape, targets));
        }
        self.permissions.may_replace(running, policy.replace)?;
        let shape = self.successor(running)?;
        let mut targets = admissions.targets(site, tenant.zone_key(), zone, &shape);
        if !admissions.has_other(&targets, running) && running.member.failure_domain.is_none() {
            let is_open = |host: &Host| {
                self.settled.allows(pool.position, &Batch::default(), tenant.zone_key().of(host))
                    && admits(&shape, host)
            };
            targets = (0..admissions.hosts.len()).filter(|&at| is_open(admissions.hosts[at])).collect();
        }
        Ok((Action::Replace, shape, targets))
    }

    fn successor(&mut self, running: RunningMachine<'a>) -> Result<Shape, Finding> {
        let Permissions { tenant, pool } = self.permissions;
        let work_out = || {
            let site = tenant.site(&running.decision.site)?;
            Ok(site.localise(tenant.needs_of_successor(site, &pool.spec, running.member, running.decision)?.shape))
        };
        self.successors
            .entry((&running.member.revision, running.decision.site.clone()))
            .or_insert_with(work_out)
            .clone()
    }
}
