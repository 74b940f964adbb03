//! Whether a pool's settings let a machine be replaced, and how to say that they do not.

use berth_api::{Finding, PoolKind, Reason, keys};
use kube::ResourceExt;

use super::moves::RunningMachine;
use crate::{
    decisions::outcome::PoolOutcome,
    pools::{drain_policy::Replace, tenant::Tenant},
};

#[derive(Clone, Copy)]
pub(crate) struct Permissions<'a> {
    pub tenant: &'a Tenant,
    pub pool: &'a PoolOutcome,
}

impl Permissions<'_> {
    /// The error's message is only the cause. See [`cannot_leave`].
    pub(crate) fn may_replace(&self, running: RunningMachine, when: Replace) -> Result<(), Finding> {
        if !running.member.owner.owner_references().iter().any(|owner| owner.controller == Some(true)) {
            return Err(Reason::NoReplacement.because("nothing would replace its Machine"));
        }
        if when == Replace::Never {
            let why = format!("{} has {}: Never", self.owner(), keys::DRAIN_REPLACE);
            return Err(Reason::ReplacementForbidden.because(why));
        }
        let data: Vec<_> = running.vm.own_disks.iter().filter(|disk| !disk.is_boot).map(|disk| &*disk.claim).collect();
        if when == Replace::WhenSafe && !data.is_empty() {
            let why =
                format!("to replace it would delete {}. Save the data, and {}", data.join(", "), self.how_to_allow());
            return Err(Reason::DisksWouldBeLost.because(why));
        }
        Ok(())
    }

    /// The object that holds the pool's annotations.
    pub(crate) fn owner(&self) -> String {
        let kind = match self.pool.kind {
            PoolKind::ControlPlane => &self.tenant.cluster.spec.control_plane_ref.kind,
            _ => &self.pool.id.kind,
        };
        format!("{kind} {}", self.pool.id.name)
    }

    pub(crate) fn how_to_allow(&self) -> String {
        format!("annotate {} with {}=Always to replace it anyway", self.owner(), keys::DRAIN_REPLACE)
    }

    /// For a host on which more of the pool's machines would have to be stopped than may be down.
    pub(crate) fn too_many_stops(&self, count: usize, host: &str) -> Finding {
        Reason::StopsOverBudget.because(format!(
            "{count} machines of pool {} have nowhere to go from {host}, and would be stopped together; annotate {} with \
             {}={count} to allow that",
            self.pool.id.name,
            self.owner(),
            keys::DRAIN_MAX_UNAVAILABLE
        ))
    }
}

pub(crate) fn cannot_leave(host: &str, why: &Finding) -> Finding {
    why.reason.because(format!("the VM can neither migrate off {host} nor restart, and {}", why.message))
}
