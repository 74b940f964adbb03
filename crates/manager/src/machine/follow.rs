//! Looks after a VM that exists: its fence, its status, its evacuation and its repair.

use berth_api::{Address, ConditionType, Finding, Initialization, Reason, keys};
use berth_fleet::{Advice, Decision, awaited_host, problem, refence};
use berth_model::{Switch, Vm, VmId, VmState};
use serde_json::Value;

use super::{
    evacuate::Leaving,
    progress::{MachineVm, Progress},
    single_run,
};
use crate::{
    error::Error,
    report::{Conditions, elapsed, publish_on_host},
};

impl MachineVm<'_> {
    /// Returns the Ready condition, or `None` to leave it as it is.
    pub(super) async fn follow(
        &self,
        decision: &Decision,
        advice: &Advice,
        progress: &mut Progress,
    ) -> Result<Option<Finding>, Error> {
        // This races with a health check, so nothing that can fail comes before it.
        self.outlast_outage(decision, progress).await?;
        if !self.check_records(progress).await? {
            return Ok(None);
        }
        self.publish_place(decision, progress).await?;
        describe_mobility(self.vm, advice, &mut progress.conditions);
        let dismissal = self.dismiss(advice.dismisses, progress).await?;
        let leaving = self.evacuate(advice.confirmed.as_ref(), progress).await?;
        let is_evicted = self.vm.mobility.as_ref().is_some_and(|mobility| mobility.eviction.is_some());
        let stop = awaited_host(&progress.machine, self.vm);
        let wait = if is_evicted || stop.is_some() { advice.evacuation.clone() } else { None };
        match (dismissal.or(wait), leaving) {
            (Some(stage), _) | (None, Leaving::Yes(stage)) => {
                self.tell_host(&stage, progress).await;
                progress.conditions.set_to(ConditionType::Evacuating, true, stage)
            }
            (None, Leaving::No) => progress.conditions.remove(ConditionType::Evacuating),
            (None, Leaving::Unconfirmed) => {}
        }
        let fault = self.repair(progress).await?;
        self.keep_addresses(decision, progress).await?;
        self.cut_bootstrap_data(progress).await?;
        let has_run = progress.machine.spec.provider_id.is_some();
        let problem = fault.or(stop).or_else(|| problem(self.vm, has_run, advice.unplaced.as_ref()));
        let problem = problem.or_else(|| self.overdue_switch()).or_else(|| self.api_server_problem());
        Ok(Some(problem.unwrap_or(Reason::Ready.because(""))))
    }

    /// Whoever drains a host looks at its Node, and may not see the tenants' objects.
    async fn tell_host(&self, stage: &Finding, progress: &Progress) {
        use Reason::{HostNotCordoned, Migrating, Replacing, Restarting};
        let reason = stage.reason.to_string();
        let is_told = progress.status.conditions.iter().any(|old| old.type_ == "Evacuating" && old.reason == reason);
        let is_wait = ![HostNotCordoned, Migrating, Replacing, Restarting].contains(&stage.reason);
        if let Some(host) = self.vm.host.as_deref().filter(|_| is_wait && !is_told) {
            let wait = stage.reason.because(format!("VM {}: {}", self.vm.id.key(), stage.message));
            publish_on_host(self.link.backend.server(), host, &wait).await;
        }
    }

    /// Keeps the VM's fence true, and publishes where it is.
    async fn publish_place(&self, decision: &Decision, progress: &mut Progress) -> Result<(), Error> {
        let Self { handles, link, tenant, member, vm, .. } = *self;
        let mut patch = Value::Null;
        if vm.state == VmState::Running && progress.machine.spec.provider_id.is_none() {
            patch["spec"]["providerID"] = vm.provider_id.as_str().into();
        }
        if let Some(instance) = single_run::first_instance(&progress.machine, vm) {
            patch["metadata"]["annotations"][keys::INSTANCE] = instance.into();
        }
        if !patch.is_null() {
            progress.update(handles, patch).await?;
        }
        if let Some(strategy) = single_run::correction(&progress.machine, vm) {
            tracing::info!(vm = vm.id.name, ?strategy, "keeping a VM from booting again on a blank disk");
            link.backend.set_run_strategy(vm, strategy).await?;
        }
        let has_run = progress.machine.spec.provider_id.is_some();
        // A pin must stay until the instance has its host: a disk import schedules twice.
        if (vm.host.is_none() && !has_run) || vm.state == VmState::Deleting {
            return Ok(());
        }
        let Ok(site) = tenant.site(&decision.site) else { return Ok(()) };
        let fence = refence(tenant, site, member, decision, vm);
        if has_run {
            let status = &mut progress.status;
            status.initialization = Some(Initialization { provisioned: Some(true) });
            status.failure_domain = Some(fence.zone.clone()).filter(|zone| !zone.is_empty());
            status.host = vm.host.clone();
            let addresses = [("Hostname", &vm.hostname)]
                .into_iter()
                .chain(vm.addresses.iter().map(|address| ("InternalIP", address)));
            status.addresses =
                addresses.map(|(kind, address)| Address { type_: kind.into(), address: address.clone() }).collect();
        }
        match &fence.change {
            Some(selector) => link.backend.refence(vm, selector, &fence.zone).await?,
            None if has_run && site.inventory.platform.abilities().has_hosts => {
                progress.conditions.set(ConditionType::Fenced, fence.problem)
            }
            None => {}
        }
        Ok(())
    }

    /// A migration explains for only so long why a VM is not ready.
    fn overdue_switch(&self) -> Option<Finding> {
        let switch = self.vm.switch.as_ref()?;
        if let Some(left) = Switch::LONGEST.checked_sub(elapsed(Some(switch.ended.as_ref()?))) {
            self.look_again_in(left);
            return None;
        }
        let VmId { namespace, name, .. } = &self.vm.id;
        let message = format!("VM {namespace}/{name} is not ready since its migration: {}", switch.symptom);
        Some(Reason::VMStarting.because(message))
    }
}

/// Whether it can migrate at all is known here. Whether it has a target comes from the planner, a moment later.
fn describe_mobility(vm: &Vm, advice: &Advice, conditions: &mut Conditions) {
    if vm.mobility.is_none() && !conditions.has(ConditionType::Migratable) {
        return;
    }
    let obstacle = vm.mobility.as_ref().map_or(Some("it is not running"), |mobility| mobility.obstacle.as_deref());
    let obstacle = obstacle.map(|why| Reason::NotLiveMigratable.because(format!("the VM cannot migrate: {why}")));
    if let Some(finding) = obstacle.or(advice.migration.clone()) {
        conditions.set_to(ConditionType::Migratable, finding.reason == Reason::Ready, finding);
    }
}
