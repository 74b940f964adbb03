//! The fence that a VM which has been placed should have now.

use berth_api::{Finding, Reason};
use berth_backends::Vm;
use berth_placement::{Host, Selector};

use crate::{Decision, Member, Tenant};

/// What to write on a VM, and what to report.
#[derive(Debug, Clone, PartialEq)]
pub struct Refence {
    /// The zone that the VM is really in.
    pub zone: String,
    /// The fence to write, if the VM has another.
    pub change: Option<Selector>,
    /// Why the running instance is not fenced as it should be.
    pub problem: Option<Finding>,
}

/// Rebuilds the fence from where the VM runs, the user's affinity and what is plugged in now. It has no pin.
pub fn refence(tenant: &Tenant, member: &Member, decision: &Decision, vm: &Vm) -> Refence {
    let zone = tenant.zone_of(vm.host.as_deref()).or(vm.zone.as_deref()).unwrap_or(&decision.zone).to_owned();
    let labels = vm.host.as_deref().and_then(|host| Some((host, tenant.inventory.host_labels(host)?)));
    let host =
        labels.map(|(name, labels)| Host { name: name.into(), labels: labels.clone().into(), ..Host::default() });
    // A disk that the VM cannot reach from where it is never attaches. Fencing to it would leave no host at all.
    let (disks, strays): (Vec<_>, Vec<_>) =
        vm.hotplugged.iter().cloned().partition(|disk| host.as_ref().is_none_or(|host| disk.is_usable_from(host)));
    let stray = host.zip(strays.first()).map(|(host, disk)| {
        Reason::DisksOutOfReach
            .because(format!("{} is hotplugged, but host {} cannot reach it; unplug it", disk.name, host.name))
    });

    let architecture = vm.architecture.unwrap_or(decision.architecture);
    let needs = tenant.inventory.needs(&tenant.blueprint_of(member, decision));
    match needs.and_then(|needs| tenant.fence(&zone, architecture, &needs, &disks, None)) {
        Ok(fence) if fence != vm.fence => Refence { zone, change: Some(fence), problem: stray },
        Ok(fence) => {
            let lags = vm.instance_fence.as_ref().is_some_and(|actual| *actual != fence);
            let lag = lags.then(|| {
                Reason::FenceNotApplied.because("the VM's node affinity has not reached its running instance")
            });
            Refence { zone, change: None, problem: stray.or(lag) }
        }
        Err(problem) => Refence { zone, change: None, problem: Some(problem) },
    }
}
