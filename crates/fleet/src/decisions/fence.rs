//! The fence that a VM which has been placed should have now.

use berth_api::{Finding, Reason};
use berth_model::{AttachedDisk, Vm};
use berth_placement::{Host, Selector};

use crate::{
    pools::{member::Member, site::Site, tenant::Tenant},
    records::decision::Decision,
};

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
pub fn refence(tenant: &Tenant, site: &Site, member: &Member, decision: &Decision, vm: &Vm) -> Refence {
    let zone = tenant.zone_of(site, vm.host.as_deref()).or(vm.zone.as_deref()).unwrap_or(&decision.zone).to_owned();
    if !site.inventory.platform.abilities().has_hosts {
        return Refence { zone, change: None, problem: None };
    }
    let labels = vm.host.as_deref().and_then(|host| Some((host, site.host_labels(host)?)));
    let host =
        labels.map(|(name, labels)| Host { id: site.id.host(name), labels: labels.clone().into(), ..Host::default() });
    // A disk that the VM cannot reach from where it is never attaches, so it must not steer the VM's next move.
    let is_stray = |attached: &&AttachedDisk| {
        !attached.is_moving && host.as_ref().is_some_and(|host| !attached.disk.is_usable_from(host))
    };
    let (strays, disks): (Vec<_>, Vec<_>) =
        vm.disks.iter().filter(|attached| attached.disk.hotplug).partition(is_stray);
    let disks: Vec<_> = disks.into_iter().map(|attached| attached.disk.clone()).collect();
    let stray = strays.first().zip(vm.host.as_ref()).map(|(stray, host)| {
        Reason::DisksOutOfReach
            .because(format!("{} is hotplugged, but host {host} cannot reach it; unplug it", stray.disk.name))
    });

    // With no sight of its host, a VM that the scheduler placed freely has no known zone to be held to.
    let fenced_to = Some(zone.as_str()).filter(|zone| !zone.is_empty() || !decision.is_for_any_zone);
    let architecture = vm.architecture.unwrap_or(decision.architecture);
    let affinities = site.inventory.renderer.affinities(&site.vm_namespace, &member.machine.spec);
    match affinities.and_then(|user| tenant.fence(site, fenced_to, architecture, &user, &disks, None)) {
        Ok(fence) if fence != *vm.fence => Refence { zone, change: Some(fence), problem: stray },
        Ok(fence) => {
            let lags = vm.instance_fence.as_ref().is_some_and(|actual| **actual != fence);
            let lag = lags.then(|| {
                Reason::FenceNotApplied.because("the VM's node affinity has not reached its running instance")
            });
            Refence { zone, change: None, problem: stray.or(lag) }
        }
        Err(problem) => Refence { zone, change: None, problem: Some(problem) },
    }
}
