//! The fence that a VM which has been placed should have now.

use std::collections::BTreeSet;

use berth_api::{Finding, Reason, Record};
use berth_model::{AttachedDisk, Vm};
use berth_placement::{HOSTNAME, Host, Selector};

use crate::{
    pools::{member::Member, site::Site, tenant::Tenant},
    records::{decision::Decision, evacuation::Evacuation},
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

/// Rebuilds the fence from where the VM runs, the user's affinity and what is plugged in now. It has no pin, unless
/// the VM is about to restart on a planned host.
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
    let networked = hosts_with_networks(site, vm);
    let is_cut_off = networked.as_ref().zip(host.as_ref()).is_some_and(|(hosts, host)| !hosts.matches(host));
    let stray = stray.or_else(|| network_problem(vm, is_cut_off));
    let mut affinities = site.inventory.renderer.affinities(&site.vm_namespace, &member.machine.spec);
    // Without live updates, another fence would only ask for a restart.
    if let Ok(affinities) = &mut affinities {
        affinities.extend(networked.filter(|_| site.inventory.platform.updates_live()));
    }
    let stored = Evacuation::of(&*member.machine).filter(|_| site.inventory.platform.updates_live());
    let pin = stored.as_ref().and_then(|stored| stored.pinned_host(vm));
    match affinities.and_then(|user| tenant.fence(site, fenced_to, architecture, &user, &disks, pin)) {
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

/// For a VM that does not ask for its networks' resources, as when their definitions could not be read at its creation.
/// Asking would need a restart, so it is fenced to the hosts that have them.
fn hosts_with_networks(site: &Site, vm: &Vm) -> Option<Selector> {
    let hosts = site.inventory.hosts.as_ref().filter(|_| !vm.unrequested.is_empty())?.list(&site.id);
    let has_all = |host: &&Host| vm.unrequested.iter().all(|resource| host.allocatable.get(resource) > 0);
    let names = hosts.iter().filter(has_all).filter_map(|host| host.labels.get(HOSTNAME).cloned());
    Some(Selector::label_in(HOSTNAME, BTreeSet::from_iter(names)))
}

fn network_problem(vm: &Vm, is_cut_off: bool) -> Option<Finding> {
    if is_cut_off {
        let host = vm.host.as_deref().unwrap_or_default();
        return Some(Reason::NoEligibleHost.because(format!(
            "its networks need {}, which host {host} does not offer; drain the host, or delete the Machine",
            vm.unrequested.join(" and ")
        )));
    }
    Some(Reason::HostsForbidden.because(format!(
        "Berth cannot read the NetworkAttachmentDefinition {}, so it cannot keep the VM on hosts that have that network; \
         grant the host inventory role",
        vm.unread_network.as_ref()?
    )))
}
