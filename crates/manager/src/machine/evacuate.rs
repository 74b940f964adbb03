//! Carries out a stored evacuation, and cancels migrations that are stuck.

use std::{collections::BTreeSet, time::Duration};

use berth_api::{Finding, Reason, Record, keys, records};
use berth_fleet::{Evacuation, Pin, Stage, Task, awaited_host};
use berth_model::{MigrationState, RunStrategy, Scope};
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use kube::{ResourceExt, api::DeleteParams};
use serde_json::json;

use super::progress::{MachineVm, Progress};
use crate::{error::Error, guests::DrainRules, report::elapsed};

/// A disruption budget gives no event when it allows an eviction again.
const DRAIN_RETRY: Duration = Duration::from_secs(5);

/// A migration whose Pod is refused can look like one that waits its turn. Ours may wait this many timeouts.
const QUEUE_PATIENCE: u32 = 20;

/// KubeVirt gives a target's Pod 15 minutes to start. Not every wait of its is covered by that.
const PREPARATION_PATIENCE: Duration = Duration::from_secs(20 * 60);

/// Nothing tells when KubeVirt would accept a migration that it has refused.
const REFUSAL_RETRY: Duration = Duration::from_secs(5);

/// How long after its deadline the record of a request that has failed stays, for the person who made it.
const REFUSAL_KEPT: Duration = Duration::from_secs(120);

/// How long a restart waits for its pin to reach the instance, and then for the scheduler to accept it.
const PIN_PATIENCE: Duration = Duration::from_secs(30);

/// Zero means none, in Berth's flags as in Cluster API's fields.
fn limit(timeout: Duration) -> Option<Duration> {
    Some(timeout).filter(|timeout| !timeout.is_zero())
}

fn time_spent(stored: &Evacuation) -> Duration {
    elapsed(Timestamp::from_second(stored.since).ok().map(Time).as_ref())
}

/// Whether a VM is on its way off its host.
pub(super) enum Leaving {
    No,
    /// A record says so, and the planner has yet to check that against the hosts and the pool's settings.
    Unconfirmed,
    /// With the Evacuating condition.
    Yes(Finding),
}

impl MachineVm<'_> {
    /// `confirmed` is the evacuation that the planner calls for.
    pub(super) async fn evacuate(
        &self,
        confirmed: Option<&Evacuation>,
        progress: &mut Progress,
    ) -> Result<Leaving, Error> {
        let stored = Evacuation::of(&*progress.machine);
        self.cancel_stuck_migrations(stored.as_ref(), progress).await?;
        let Some(stored) = Evacuation::of(&*progress.machine) else { return Ok(Leaving::No) };
        let is_back = match self.member.owner.is_nodeless() {
            true => self.api_server_problem().is_none(),
            false => self.guest.is_none_or(|guest| guest.has_rebooted(self.vm)),
        };
        let task = stored.next(self.vm, is_back);
        match task {
            Task::Restart(Stage::Stopping) | Task::AwaitRestart => self.hold_off_remediation(&stored, progress).await?,
            Task::Halt | Task::AwaitHost | Task::Resume(_) => progress.spare(self.handles).await?,
            _ => {}
        }
        if let Some(leaving) = self.end_request(&stored, &task, progress).await? {
            return Ok(leaving);
        }
        let has_begun = task == Task::DeleteMachine && self.member.is_deleting;
        if task.disrupts() && !has_begun && confirmed != Some(&stored.purpose()) {
            return Ok(Leaving::Unconfirmed);
        }
        let say = |reason: Reason, what: &str| {
            Ok(Leaving::Yes(reason.because(format!("leaving host {}: {what}", stored.host))))
        };
        match task {
            Task::Discard if !self.member.is_deleting => {
                let how = format!("it is for a run of the VM on host {} that is over", stored.host);
                let why = records::contradicted(keys::EVACUATION, &how);
                progress.correct(self.handles, keys::EVACUATION, None, &why).await?;
                return Ok(Leaving::No);
            }
            Task::Finish | Task::Discard => {
                progress.store(self.handles, None::<&Evacuation>).await?;
                return Ok(Leaving::No);
            }
            Task::StartMigration(target) => {
                let name = stored.migration_name(&self.vm.id.name);
                match self.link.backend.migrate(self.vm, &name, target.as_deref()).await.map_err(Error::from) {
                    Err(Error::Request(refusal)) if refusal.is_invalid() && stored.request.is_some() => {
                        self.report_failure(&stored, &refusal.to_string(), progress).await?;
                        return Ok(Leaving::No);
                    }
                    Err(Error::Request(refusal)) if refusal.is_invalid() => {
                        self.look_again_in(REFUSAL_RETRY);
                        return say(Reason::MigrationRefused, &refusal.to_string());
                    }
                    started => started?,
                }
            }
            Task::FollowMigration if let Some(quotas) = self.refusing_quotas() => {
                return say(
                    Reason::QuotaExceeded,
                    &format!("{quotas} refuses the second Pod that the VM needs to migrate; raise it"),
                );
            }
            Task::FollowMigration => {}
            Task::ReportFailure => self.report_failure(&stored, "the migration failed", progress).await?,
            Task::Restart(Stage::Stopping) => {
                if !self.awaits_pin(&stored) {
                    self.link.backend.restart(self.vm, &stored.instance).await?;
                }
                return say(Reason::Restarting, "the VM is restarting");
            }
            Task::Restart(_) => return say(Reason::DrainingGuest, &self.drain_guest(&stored, progress).await?),
            Task::AwaitRestart => {
                self.lift_refused_pin(&stored, progress).await?;
                return say(Reason::Restarting, "the VM is restarting");
            }
            Task::Halt => {
                self.link.backend.set_run_strategy(self.vm, RunStrategy::Halted).await?;
                return say(Reason::WaitingForHost, "the VM is stopping");
            }
            Task::AwaitHost => return Ok(awaited_host(&progress.machine, self.vm).map_or(Leaving::No, Leaving::Yes)),
            Task::Resume(strategy) => {
                if !self.member.is_deleting {
                    self.link.backend.set_run_strategy(self.vm, strategy).await?;
                }
                return say(Reason::Restarting, "the VM is starting again");
            }
            Task::DeleteMachine => {
                self.delete_machine(&stored).await?;
                return match &self.member.owner.status.drain_wait {
                    Some(wait) => say(Reason::DrainingGuest, &format!("Cluster API is draining the guest. {wait}")),
                    None => say(Reason::Replacing, "the Machine is being replaced"),
                };
            }
        }
        say(Reason::Migrating, "the VM is migrating")
    }

    /// Once the running instance has the pin, the platform has seen it, and will give it to the next.
    fn awaits_pin(&self, restart: &Evacuation) -> bool {
        let lags = restart.pin == Some(Pin::Held) && self.vm.instance_fence.as_ref() != Some(&self.vm.fence);
        let left = PIN_PATIENCE.checked_sub(time_spent(restart)).filter(|_| lags);
        left.inspect(|left| self.look_again_in(*left)).is_some()
    }

    /// Another's Pod may have taken the room. A Pod keeps the rules that it was made with, so its instance must go too.
    async fn lift_refused_pin(&self, restart: &Evacuation, progress: &mut Progress) -> Result<(), Error> {
        let refused = self.vm.instance.as_ref().filter(|instance| instance.host.is_none());
        let Some(instance) = refused.filter(|instance| instance.refused_since.is_some()) else { return Ok(()) };
        match (&restart.pin, PIN_PATIENCE.checked_sub(elapsed(instance.refused_since.as_ref()))) {
            (None, _) => {}
            (Some(Pin::Held), Some(left)) => self.look_again_in(left),
            (Some(Pin::Held), None) => {
                let unpinned = Evacuation { pin: Some(Pin::RefusedBy(instance.uid.clone())), ..restart.clone() };
                progress.store(self.handles, Some(&unpinned)).await?;
                self.look_again_in(Duration::ZERO);
            }
            (Some(Pin::RefusedBy(pinned)), _) => self.link.backend.restart(self.vm, pinned).await?,
        }
        Ok(())
    }

    /// Set while a quota holds up a migration. KubeVirt does not say which, so all of the namespace's are named.
    fn refusing_quotas(&self) -> Option<String> {
        self.vm.mobility.as_ref()?.migrations.iter().find(|migration| migration.state == MigrationState::OverQuota)?;
        let namespace = &self.vm.id.namespace;
        let lines = self.tenant.sites().iter().flat_map(|site| site.inventory.platform.quotas(namespace));
        let names = Vec::from_iter(BTreeSet::from_iter(lines.map(|balance| balance.line.quota)));
        Some(if names.is_empty() { format!("a ResourceQuota of namespace {namespace}") } else { names.join(" or ") })
    }

    /// A Node that Berth has stopped is not unhealthy, unless it stays away for as long as a new one might.
    async fn hold_off_remediation(&self, restart: &Evacuation, progress: &mut Progress) -> Result<(), Error> {
        let longest = limit(self.handles.options.node_startup_timeout).unwrap_or(Duration::MAX);
        let Some(left) = longest.checked_sub(time_spent(restart)) else { return Ok(()) };
        self.look_again_in(left.min(PREPARATION_PATIENCE));
        progress.spare(self.handles).await
    }

    /// KubeVirt's own timeouts miss some, and a stuck one holds a slot that others wait for.
    async fn cancel_stuck_migrations(&self, stored: Option<&Evacuation>, progress: &mut Progress) -> Result<(), Error> {
        let migrations = self.vm.mobility.iter().flat_map(|mobility| &mobility.migrations);
        for migration in migrations {
            let own = stored.filter(|stored| stored.migration_name(&self.vm.id.name) == migration.name);
            let patience = match migration.state {
                MigrationState::SeekingTarget => self.handles.options.migration_timeout,
                MigrationState::Preparing => PREPARATION_PATIENCE.max(self.handles.options.migration_timeout),
                MigrationState::Queued if own.is_some() => self.handles.options.migration_timeout * QUEUE_PATIENCE,
                _ => continue,
            };
            if let Some(left) = patience.checked_sub(elapsed(migration.since.as_ref())) {
                self.look_again_in(left);
                continue;
            }
            if let Some(own) = own {
                self.report_failure(own, "the migration found no usable host", progress).await?;
            }
            tracing::info!(migration = migration.name, "cancelling a migration that has found no usable host");
            self.link.backend.cancel_migration(self.vm, &migration.name).await?;
        }
        Ok(())
    }

    async fn report_failure(&self, stored: &Evacuation, why: &str, progress: &mut Progress) -> Result<(), Error> {
        if stored.has_failed() { Ok(()) } else { progress.store(self.handles, Some(&stored.failed(why))).await }
    }

    /// For a move that no drain forces. `None` while it goes on like any other.
    async fn end_request(
        &self,
        stored: &Evacuation,
        task: &Task,
        progress: &mut Progress,
    ) -> Result<Option<Leaving>, Error> {
        let Some(request) = stored.request.as_ref().filter(|_| !self.member.is_deleting) else { return Ok(None) };
        let deadline = Timestamp::from_second(request.until).unwrap_or_default();
        let left = Duration::try_from(Timestamp::now().duration_until(deadline)).ok();
        if stored.has_failed() {
            match REFUSAL_KEPT.checked_sub(elapsed(Some(&Time(deadline)))) {
                Some(kept) => self.look_again_in(kept + left.unwrap_or_default()),
                None => progress.store(self.handles, None::<&Evacuation>).await?,
            }
            return Ok(Some(Leaving::No));
        }
        left.into_iter().for_each(|left| self.look_again_in(left));
        if *task == Task::Finish {
            // The person's next move may need that room.
            let mut hosts = self.tenant.sites().iter().flat_map(|site| &site.inventory.hosts);
            let has_left = self.vm.host.as_ref() != Some(&stored.host);
            let is_lingering =
                has_left && left.is_some() && hosts.any(|hosts| hosts.has_pod(&self.vm.id, &stored.host));
            let message = format!("leaving host {}: its Pod there is ending", stored.host);
            return Ok(is_lingering.then(|| Leaving::Yes(Reason::Migrating.because(message))));
        }
        if left.is_some() {
            return Ok(None);
        }
        self.link.backend.cancel_migration(self.vm, &stored.migration_name(&self.vm.id.name)).await?;
        self.report_failure(stored, "it took too long and was cancelled", progress).await?;
        Ok(Some(Leaving::No))
    }

    /// Works at the stage that the restart is in, and goes on to the next once that is done, skipped or out of time.
    /// Returns what it waits for.
    async fn drain_guest(&self, stored: &Evacuation, progress: &mut Progress) -> Result<String, Error> {
        let machine = &self.member.owner;
        let timeouts = &self.member.owner.spec.deletion;
        let (skip, seconds, next) = match stored.stage {
            Stage::Evicting => (keys::capi::SKIP_DRAIN, timeouts.node_drain_timeout_seconds, Stage::Detaching),
            _ => (keys::capi::SKIP_VOLUME_DETACH, timeouts.node_volume_detach_timeout_seconds, Stage::Stopping),
        };
        let timeouts = [Duration::from_secs(seconds.into()), self.handles.options.guest_drain_timeout];
        let is_overdue = timeouts.into_iter().filter_map(limit).any(|timeout| time_spent(stored) >= timeout);
        let is_waived = is_overdue || machine.annotations().contains_key(skip);
        let left = self.what_is_left(stored.stage, is_waived).await.unwrap_or_else(|error| Some(error.to_string()));
        if let Some(left) = left.filter(|_| !is_waived) {
            self.look_again_in(DRAIN_RETRY);
            return Ok(left);
        }
        let later = Evacuation { stage: next, since: Timestamp::now().as_second(), ..stored.clone() };
        progress.store(self.handles, Some(&later)).await?;
        Ok("the guest is being drained".into())
    }

    /// A guest that does not answer is waited for like a budget that does not yield.
    async fn what_is_left(&self, stage: Stage, is_waived: bool) -> Result<Option<String>, Error> {
        if self.member.owner.is_nodeless() {
            return Ok(None);
        }
        let Some(guest) = self.guest.filter(|guest| guest.is_watched()) else {
            return Ok(Some("the guest cluster does not answer".into()));
        };
        // Even with no drain, since the cordon is how its next boot is told from this one.
        guest.cordon(self.vm).await?;
        if is_waived {
            return Ok(None);
        }
        let all = self.handles.server.list(&Scope::of(Some(self.tenant.namespace()))).await?;
        let rules = DrainRules::for_machine(all, &self.member.owner, &self.tenant.cluster);
        match stage {
            Stage::Evicting => guest.evict_pods(self.vm, &rules).await,
            _ => guest.attached_volume(self.vm, &rules).await,
        }
    }

    /// Cluster API drains the guest by the user's rules, and is cut short only by a timeout that the user has set.
    async fn delete_machine(&self, stored: &Evacuation) -> Result<(), Error> {
        if !self.member.is_deleting {
            return Ok(self.handles.server.delete(&*self.member.owner, DeleteParams::background()).await?);
        }
        let Some(timeout) = limit(self.handles.options.guest_drain_timeout) else { return Ok(()) };
        if let Some(left) = timeout.checked_sub(time_spent(stored)) {
            self.look_again_in(left);
        } else if !self.member.owner.annotations().contains_key(keys::capi::SKIP_VOLUME_DETACH) {
            let skips = json!({keys::capi::SKIP_DRAIN: keys::OWN_MARK, keys::capi::SKIP_VOLUME_DETACH: keys::OWN_MARK});
            let patch = json!({"metadata": {"annotations": skips}});
            self.handles.caches.machines.remember(self.handles.server.update(&*self.member.owner, patch).await?);
        }
        Ok(())
    }
}
