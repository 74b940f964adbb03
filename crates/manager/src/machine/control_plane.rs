//! What only a control-plane machine has: an API server to watch, and the cluster's keys in its bootstrap data.

use std::time::Duration;

use berth_api::{ConditionType, Finding, PoolKind, Reason};
use berth_model::{Probe, VmId, VmState};

use super::progress::{MachineVm, Progress};
use crate::{error::Error, report::elapsed};

/// What is known of a running guest's API server.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum ApiServer {
    /// It serves, or the guest's Node tells whether it does.
    Accounted,
    /// It has this much longer to answer.
    Starting(Duration),
    Silent,
}

/// `waited` is how long the probe has failed or, with no probe, how long the guest has run.
fn api_server(probe: &Probe, is_nodeless: bool, waited: Duration, timeout: Duration) -> ApiServer {
    match (probe, timeout.checked_sub(waited)) {
        (Probe::Passing, _) | (Probe::Absent, None) => ApiServer::Accounted,
        (Probe::Absent, Some(_)) if !is_nodeless => ApiServer::Accounted,
        (_, Some(left)) => ApiServer::Starting(left),
        (Probe::Failing(_), None) => ApiServer::Silent,
    }
}

impl MachineVm<'_> {
    /// Why a control-plane machine whose VM runs is not ready. Nothing else tells of a controller that has no Node, and a
    /// drain must not take the next one down while this one starts.
    pub(super) fn api_server_problem(&self) -> Option<Finding> {
        let Self { vm, member, .. } = self;
        let is_nodeless = member.owner.is_nodeless();
        if vm.state != VmState::Running || !(is_nodeless || member.owner.status.has_node) {
            return None;
        }
        let since = match &vm.probe {
            // A kubelet registers before the API server beside it starts.
            Probe::Failing(since) => since.clone().max(self.guest.and_then(|guest| guest.node_created(vm))),
            _ => vm.instance.as_ref().and_then(|instance| instance.started.clone()),
        };
        let since = since.or(vm.created.clone());
        let VmId { namespace, name, .. } = &vm.id;
        match api_server(&vm.probe, is_nodeless, elapsed(since.as_ref()), self.handles.options.probe_timeout) {
            ApiServer::Accounted => None,
            ApiServer::Starting(left) => {
                self.look_again_in(left);
                is_nodeless.then(|| Reason::VMStarting.because(format!("VM {namespace}/{name} is starting its API server")))
            }
            ApiServer::Silent => Some(Reason::ProbeFailing.because(format!(
                "the kubelet does not reach port {} of VM {namespace}/{name}, so the Service sends it nothing; see to its \
                 API server or, if that runs, replace the Machine",
                self.tenant.api_server_port
            ))),
        }
    }

    /// Takes the cluster's keys out of the VM's namespace, once the guest has them.
    pub(super) async fn cut_bootstrap_data(&self, progress: &mut Progress) -> Result<(), Error> {
        let is_due = self.member.kind == PoolKind::ControlPlane && self.member.owner.has_joined();
        if !is_due || progress.conditions.has(ConditionType::BootstrapDataRemoved) {
            return Ok(());
        }
        let is_cut = self.link.backend.cut_bootstrap_data(self.vm).await?;
        let why =
            "the VM can restart, and its bootstrap data is in a form of which Berth cannot tell what a restart needs";
        progress
            .conditions
            .set(ConditionType::BootstrapDataRemoved, (!is_cut).then(|| Reason::BootstrapDataNeeded.because(why)));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_probe_or_else_time_tells_whether_an_api_server_is_up() {
        let starting = ApiServer::Starting(Duration::from_secs(110));
        for (probe, is_nodeless, waited, expected) in [
            (Probe::Passing, true, 10, ApiServer::Accounted),
            (Probe::Failing(None), false, 10, starting),
            (Probe::Failing(None), false, 121, ApiServer::Silent),
            (Probe::Absent, false, 10, ApiServer::Accounted),
            (Probe::Absent, true, 10, starting),
            (Probe::Absent, true, 121, ApiServer::Accounted),
        ] {
            let found = api_server(&probe, is_nodeless, Duration::from_secs(waited), Duration::from_secs(120));
            assert_eq!(found, expected, "{probe:?} after {waited} s");
        }
    }
}
