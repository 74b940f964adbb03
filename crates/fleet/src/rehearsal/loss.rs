//! The loss of hosts. Berth replaces no Machine for that: a MachineHealthCheck or a person deletes it, and Berth lets it go.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use berth_api::{
    Finding, PoolKind, Reason,
    capi::{Machine, MachineHealthCheck},
};
use berth_model::{Store, Vm, VmState, key_of, name_of, namespace_of, selects};
use berth_placement::{Host, HostId};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use super::{
    Rehearsal,
    forecast::{Action, Blockage},
};
use crate::{
    disruption::{
        outage::{Exposure, Sight},
        quorum::Quorum,
    },
    planning::place::Place,
    pools::{member::Member, tenant::Tenant, trouble::OUT_OF_SERVICE},
};

impl Rehearsal {
    /// Silences hosts with their VMs, and deletes the Machines that `checks` would. One that no check selects is taken to be
    /// deleted by hand. One with a data disk waits for its host.
    pub fn lose(&mut self, is_chosen: impl Fn(&Host) -> bool, checks: &Store<MachineHealthCheck>) {
        let before = self.outcome();
        let headrooms = before.headrooms();
        let hosts = self.imagined.edit_hosts(is_chosen, |host| host.down = true);
        let lost = self.imagined.machines_on(&hosts);
        self.resting.clear();
        let is_lost = |place: &Place| place.vm.as_ref().is_some_and(|vm| lost.contains(&vm.id.owner));
        for cluster in &before.clusters {
            let places = || cluster.pools.iter().flat_map(|pool| &pool.places);
            let holds = places().filter(|place| is_lost(place));
            let holds: BTreeMap<_, _> =
                holds.filter_map(|place| Some((&place.id, self.hold(&cluster.tenant, place)?))).collect();
            // A check counts no Machine that it skips.
            let counted = places().filter(|place| !holds.contains_key(&place.id));
            let machines: Vec<_> =
                counted.filter_map(|place| Some((&*place.machine.as_ref()?.0.owner, is_lost(place)))).collect();
            let checks = checks.in_namespace(cluster.tenant.namespace());
            let checks = checks.filter(|check| check.spec.cluster_name == cluster.tenant.name());
            let checks: Vec<_> = checks.map(|check| (&**check, remediates(check, &machines))).collect();
            for pool in &cluster.pools {
                let quorum = Quorum::of(pool, headrooms[cluster.input].as_ref());
                let is_hit = pool.places.iter().any(is_lost);
                let has_quorum = !is_hit || quorum.is_none_or(|quorum| quorum.without(is_lost).is_none());
                if !has_quorum {
                    self.quorum_lost.insert(key_of(&*cluster.tenant.cluster));
                }
                for place in pool.places.iter().filter(|place| is_lost(place)) {
                    let Some(((member, _), vm)) = place.machine.as_ref().zip(place.vm.as_ref()) else { continue };
                    self.note(Action::Lose, &pool.id, member, place.host.clone());
                    let own = checks.iter().filter(|(check, _)| selects(&check.spec.selector, member.owner.labels()));
                    let check = own.max_by_key(|(_, remediates)| *remediates);
                    let host = place.host.clone().unwrap_or_default();
                    let hold = holds.get(&place.id).cloned();
                    if hold.is_some() {
                        self.silenced.insert(vm.id.owner.clone(), (host.clone(), vm.clone()));
                    }
                    let obstacle = hold.or_else(|| obstacle(&cluster.tenant, member, &host.node, check));
                    if has_quorum && obstacle.is_none() {
                        self.unchecked += usize::from(check.is_none());
                        self.remove(member);
                        continue;
                    }
                    self.stop(member, VmState::HostDown(host.node.to_string()));
                    if has_quorum {
                        self.stranded.extend(obstacle.map(|finding| Blockage::new(member, finding)));
                    }
                }
            }
        }
    }

    /// Why the manager would have health checks skip a machine whose host has just fallen silent.
    fn hold(&self, tenant: &Tenant, place: &Place) -> Option<Finding> {
        let ((member, _), vm) = place.machine.as_ref().zip(place.vm.as_ref())?;
        let exposure = Exposure {
            machine: &member.machine,
            owner: &member.owner,
            has_data: vm.has_data_disk(),
            is_data_expendable: self.management.is_data_expendable(&tenant.cluster, &member.owner),
        };
        let silent = Vm { state: VmState::HostDown(vm.host.clone()?), ..vm.clone() };
        let hold = exposure.respond(&Sight::Vm(&silent, &|| false), Timestamp::UNIX_EPOCH, Duration::ZERO).hold?;
        Some(Reason::HostDown.because(hold.message))
    }

    /// The VMs that have waited for these hosts run again.
    pub(super) fn end_outage(&mut self, hosts: &BTreeSet<HostId>) {
        for (machine, (_, vm)) in self.silenced.extract_if(.., |_, (host, _)| hosts.contains(host)) {
            self.imagined.edit_vm(&machine, |stopped| *stopped = vm);
        }
    }
}

/// `machines` are the cluster's, each with whether it is lost.
fn remediates(check: &MachineHealthCheck, machines: &[(&Machine, bool)]) -> bool {
    let selected: Vec<_> =
        machines.iter().filter(|(machine, _)| selects(&check.spec.selector, machine.labels())).collect();
    check.spec.remediates(selected.iter().filter(|(_, is_lost)| *is_lost).count() as u32, selected.len() as u32)
}

/// Why a lost machine would get no successor.
fn obstacle(
    tenant: &Tenant,
    member: &Member,
    host: &str,
    check: Option<&(&MachineHealthCheck, bool)>,
) -> Option<Finding> {
    if member.kind == PoolKind::Machine {
        return Some(Reason::NoReplacement.because("it is lost, and no controller would replace its Machine"));
    }
    if member.kind == PoolKind::ControlPlane && check.is_some() && !tenant.cluster.provider().remediates {
        let kind = tenant.cluster.provider().kind;
        return Some(Reason::NoReplacement.because(format!("a {kind} acts on no health check; delete the Machine")));
    }
    if let Some((check, false)) = check {
        let check = format!("{}/{}", namespace_of(*check), name_of(*check));
        return Some(Reason::RemediationLimited.because(format!(
            "more Machines are lost than MachineHealthCheck {check} may replace; delete them yourself"
        )));
    }
    let claim = tenant.backend().renderer.named_claim(&member.machine.spec)?;
    Some(Reason::HostDown.because(format!("its VM may still use claim {claim} on host {host}; {OUT_OF_SERVICE}")))
}
