//! Takes one wave: its hosts are emptied, patched, and brought back. Each step is safe to repeat.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
use berth_api::Reason;
use berth_fleet::{BlockedHost, HostNames, Mode, PoolOutcome};
use berth_placement::HostId;
use berth_runtime::{RequestError, Server};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use super::{
    command::Patch,
    drain::{FirstPods, Holdout},
    nodes::Nodes,
    options::Options,
    planned_moves,
    record::{JobRecord, Stage},
};
use crate::{
    commands::waiting::{POLL, pool_path, until, until_whole},
    terminal::{announce, progress, warn},
    world::{Selection, World},
};

pub(super) const MEND_THE_POOL: &str = "stopped at a pool, which you can mend or pass over with --despite";

/// What a run works with.
#[derive(Clone, Copy)]
pub(super) struct Operator<'a> {
    pub selection: &'a Selection,
    pub options: &'a Options,
    /// The management cluster.
    pub server: &'a Server,
    pub nodes: &'a Nodes,
    pub names: &'a HostNames,
}

pub(super) enum Ending {
    /// There is no command, so these hosts are for a person to patch.
    Empty(Vec<HostId>),
    Done,
}

impl Operator<'_> {
    pub(super) async fn take_wave(&self, job: &mut JobRecord, given_up: &mut Vec<BlockedHost>) -> Result<Ending> {
        // A stopped machine holds its pool's budget for the whole wave, so all that must restart go before it.
        let stopped = job.wave.iter().flat_map(|wave| wave.stopped.iter().cloned()).collect();
        for spared in [stopped, BTreeSet::new()] {
            let holdouts = self.drain(&job.hosts_at(Stage::Unpatched), &spared).await?;
            given_up.extend(self.give_up(job, holdouts).await?);
        }
        let empty = job.hosts_at(Stage::Unpatched);
        let patched = match &self.options.run {
            Some(command) => self.patch(job, empty, command).await,
            None if empty.is_empty() => Ok(()),
            None => return Ok(Ending::Empty(empty)),
        };
        // Whatever has failed, the hosts that are patched come back, since VMs may be stopped until they do.
        let restored = self.restore(job).await;
        patched.and(restored)?;
        let world = self.await_pools(job, false).await?;
        planned_moves::forget_all(self.server, &world).await?;
        job.end_wave(Timestamp::now());
        job.save(self.server).await?;
        Ok(Ending::Done)
    }

    /// Returns what is left on the hosts when the time is up.
    async fn drain(&self, hosts: &[HostId], spared: &BTreeSet<String>) -> Result<Vec<(HostId, Holdout)>> {
        let _progress = progress("draining");
        let begun = Instant::now();
        let mut first = FirstPods::new();
        loop {
            let is_over = begun.elapsed() >= Duration::from(self.options.timeout);
            match self.drain_once(hosts, spared, &mut first).await {
                Ok(holdouts) if holdouts.is_empty() || is_over => return Ok(holdouts),
                Err(error) if is_over || error.downcast_ref().is_some_and(RequestError::is_forbidden) => {
                    return Err(error);
                }
                _ => tokio::time::sleep(POLL * 2).await,
            }
        }
    }

    /// No VM is asked to leave before all of the hosts are closed to it.
    async fn drain_once(
        &self,
        hosts: &[HostId],
        spared: &BTreeSet<String>,
        first: &mut FirstPods,
    ) -> Result<Vec<(HostId, Holdout)>> {
        for host in hosts {
            self.nodes.cordon(host).await?;
        }
        let mut holdouts = Vec::new();
        for host in hosts {
            holdouts.extend(
                self.nodes.evict(host, spared, first).await?.into_iter().map(|holdout| (host.clone(), holdout)),
            );
        }
        Ok(holdouts)
    }

    /// Takes the hosts that are not empty out of the wave, each with those that `--by` ties to it.
    async fn give_up(&self, job: &mut JobRecord, holdouts: Vec<(HostId, Holdout)>) -> Result<Vec<BlockedHost>> {
        if holdouts.is_empty() {
            return Ok(Vec::new());
        }
        let world = World::reload(self.selection).await?;
        let regions = world.plan(Mode::Reconcile);
        let pools: Vec<_> = regions.iter().flat_map(|region| region.outcome.pools()).map(|(_, pool)| pool).collect();
        let mut blocked: Vec<_> = holdouts.into_iter().map(|(host, holdout)| explain(host, holdout, &pools)).collect();
        let mut groups = Vec::new();
        for host in job.hosts_at(Stage::Unpatched) {
            let node = self.nodes.get(&host).await?.unwrap_or_default();
            let value = job.by.as_ref().and_then(|key| node.labels().get(key).cloned());
            groups.push((value.map(|value| (host.site.clone(), value)), host));
        }
        let stuck: BTreeSet<_> = blocked.iter().map(|one| one.host.clone()).collect();
        for (group, host) in &groups {
            let cause = groups
                .iter()
                .find(|(its, other)| stuck.contains(other) && (other == host || (its.is_some() && its == group)));
            let Some((_, cause)) = cause else { continue };
            if !stuck.contains(host) {
                let why = format!("--by keeps it together with {}, which did not become empty", cause.node);
                blocked.push(BlockedHost {
                    host: host.clone(),
                    machine: None,
                    finding: Reason::DrainTimedOut.because(why),
                });
            }
            warn(&format!("host {} is left out, since the drain has not ended in time", self.names.show(host)));
            self.nodes.release(host, true).await?;
            job.set_stage(host, None);
        }
        job.save(self.server).await?;
        Ok(blocked)
    }

    /// Runs the command for all of the hosts at once, and waits for each whatever becomes of the others.
    async fn patch(&self, job: &mut JobRecord, hosts: Vec<HostId>, command: &str) -> Result<()> {
        let _progress = progress("running the command");
        let mut running: Vec<_> = hosts.into_iter().map(|host| Patch::new(job.id, host, command)).collect();
        let mut failures = Vec::new();
        while !running.is_empty() {
            for mut patch in std::mem::take(&mut running) {
                let name = self.names.show(&patch.host).into_owned();
                match patch.poll()? {
                    None => {
                        running.push(patch);
                        continue;
                    }
                    Some(Ok(())) => {
                        job.set_stage(&patch.host, Some(Stage::Patched));
                        job.save(self.server).await?;
                        announce(&format!("{name} is patched"));
                    }
                    Some(Err(how)) => failures.push(format!("for {name} it {how}")),
                }
                patch.forget()?;
            }
            tokio::time::sleep(POLL / 4).await;
        }
        match failures.join(", and ") {
            none if none.is_empty() => Ok(()),
            how => {
                Err(anyhow!("the command has failed: {how}. Such a host stays cordoned, and the next run tries again"))
            }
        }
    }

    /// Uncordons the patched hosts that are ready for VMs. An unhealthy pool delays that, and does not prevent it.
    async fn restore(&self, job: &mut JobRecord) -> Result<()> {
        let mut awaited = job.hosts_at(Stage::Patched);
        let mut ready = Vec::new();
        let look = async || {
            let mut outcome = Ok(());
            for host in std::mem::take(&mut awaited) {
                let readiness = self.nodes.check_ready(&host).await;
                if readiness.is_ok() { &mut ready } else { &mut awaited }.push(host);
                outcome = outcome.and(readiness);
            }
            outcome
        };
        let are_ready = until("the hosts to be ready for VMs", self.options.timeout.into(), look).await;
        if ready.is_empty() {
            return are_ready;
        }
        let are_whole = self.await_pools(job, true).await;
        for host in &ready {
            self.nodes.release(host, false).await?;
            job.set_done(host);
        }
        job.save(self.server).await?;
        are_ready.and(are_whole.map(drop))
    }

    async fn await_pools(&self, job: &JobRecord, excuses_stopped: bool) -> Result<World> {
        let is_concerned = |pool: &PoolOutcome| {
            let path = pool_path(&pool.id);
            job.wave.as_ref().is_some_and(|wave| wave.pools.contains(&path)) && !self.options.despite.contains(&path)
        };
        let world = until_whole(self.selection, self.options.timeout.into(), excuses_stopped, is_concerned).await;
        world.context(MEND_THE_POOL)
    }
}

/// The manager knows better than an eviction's refusal why one of its machines has not left.
fn explain(host: HostId, Holdout { machine, why }: Holdout, pools: &[&PoolOutcome]) -> BlockedHost {
    let owner = pools.iter().find_map(|pool| {
        let place = pool.places.iter().find(|place| Some(&place.id) == machine.as_ref())?;
        Some((pool, &place.machine.as_ref()?.0.name))
    });
    let reported = owner.and_then(|(pool, name)| pool.evacuations().find(|(other, _)| other == name));
    BlockedHost {
        host,
        machine: owner.map(|(pool, name)| (pool.id.clone(), name.clone())),
        finding: reported.map_or(Reason::DrainTimedOut.because(why), |(_, finding)| finding),
    }
}
