//! Cancels evictions that are not known to be drains, and keeps count of them.

use std::time::Duration;

use berth_api::{Finding, Reason, Record, keys};
use berth_fleet::{Dismissals, Evacuation, Verdict};
use berth_model::Eviction;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use super::progress::{MachineVm, Progress};
use crate::error::Error;

impl MachineVm<'_> {
    /// `is_advised` is the planner's word that the eviction is doubtful. Returns the Evacuating condition while it is.
    pub(super) async fn dismiss(&self, is_advised: bool, progress: &mut Progress) -> Result<Option<Finding>, Error> {
        let vm = self.vm;
        let now = Timestamp::now().as_second();
        let is_marked = vm.mobility.as_ref().is_some_and(|mobility| mobility.eviction == Some(Eviction::Marked));
        let stored = Dismissals::current(&progress.machine, vm);
        let is_leaving = Evacuation::of(&*progress.machine).is_some();
        // A verdict goes with its mark. One that has led to nothing is tested again, since the drain may be over.
        let mut record = stored.clone().filter(|record| match record.verdict {
            None => record.left(now).is_some(),
            Some(Verdict::Insistent) => is_marked && (is_leaving || record.left(now).is_some()),
            Some(Verdict::Uncancellable) => is_marked,
        });
        let is_believed = record.as_ref().is_some_and(|record| record.verdict == Some(Verdict::Insistent));
        let mut finding = None;
        if is_advised && is_marked && !is_believed {
            (record, finding) = self.cancel(record.unwrap_or_else(|| Dismissals::new(vm, now)), now).await?;
        }
        if record != stored || (record.is_none() && progress.machine.annotations().contains_key(keys::DISMISSALS)) {
            progress.store(self.handles, record.as_ref()).await?;
        }
        if let Some(left) = record.and_then(|record| record.left(now)) {
            self.look_again_in(Duration::from_secs(left));
        }
        Ok(finding)
    }

    async fn cancel(&self, mut record: Dismissals, now: i64) -> Result<(Option<Dismissals>, Option<Finding>), Error> {
        let host = self.vm.host.as_deref().unwrap_or_default();
        let hosts_are_unknown = !self.tenant.sees_hosts();
        let counted = record.clone().with_another(now);
        if hosts_are_unknown && counted.verdict == Some(Verdict::Insistent) {
            return Ok((Some(counted), None));
        }
        match self.link.backend.cancel_eviction(self.vm).await.map_err(Error::from) {
            Ok(()) => {
                let why = format!("the VM was evicted and cannot migrate, and host {host} is not known to be drained");
                Ok((hosts_are_unknown.then_some(counted), Some(Reason::HostNotCordoned.because(why))))
            }
            // KubeVirt has had that operation since 1.7.
            Err(Error::Request(refusal)) if refusal.is_not_found() || refusal.is_forbidden() => {
                record.verdict = Some(Verdict::Uncancellable);
                let why = format!(
                    "the VM was evicted and cannot migrate; to drain host {host}, taint it kubevirt.io/drain:NoSchedule, \
                     or delete the Machine. {refusal}"
                );
                Ok((Some(record), Some(Reason::EvictionNotCancelled.because(why))))
            }
            Err(error) => Err(error),
        }
    }
}
