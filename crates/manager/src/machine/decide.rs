//! The next step for one machine. No I/O happens here.

use std::sync::Arc;

use berth_api::{BerthMachine, Finding, Reason, keys};
use berth_fleet::{Advice, Decision};
use berth_model::{Vm, VmState};
use kube::ResourceExt;

/// Whether Berth can act on the machine's site.
#[derive(Clone)]
pub(super) enum Access {
    Up,
    /// The wait is too brief to report.
    Syncing,
    Down(Finding),
    Gone(Finding),
    /// There is no BerthCluster to say where the site is.
    Unknown(Finding),
}

pub(super) struct Observed {
    pub machine: Arc<BerthMachine>,
    pub is_paused: bool,
    pub site: Access,
    /// Whether its Machine and Cluster exist.
    pub is_owned: bool,
    pub is_cluster_provisioned: bool,
    pub awaited_manager: Option<Finding>,
    pub has_bootstrap_data: bool,
    pub decision: Option<Decision>,
    pub advice: Advice,
    pub vm: Option<Vm>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Step {
    /// Change nothing, not even the Ready condition.
    Rest,
    Wait(Finding),
    /// Keep the machine's data safe until its site answers.
    AwaitSite(Finding),
    AddFinalizer,
    CreateVm,
    /// Delete a VM that never ran, so that it can be made again under a newer decision. An edit would not do: it
    /// replaces no refused Pod, and a zone label is fixed.
    DiscardVm,
    FollowVm,
    /// Make sure that the VM is gone, and say so. Its join token may have expired, so it is not made again.
    ConfirmVmLost,
    DeleteVm,
    RemoveFinalizer,
    /// Delete what it has on a site that refused it, since it has been decided onto another.
    LeaveSite,
    /// Take that site for empty, since it is gone.
    ForgetLeftSite,
    /// Undo that decision, since the VM is starting after all.
    ReturnToSite,
    /// Have the Machine replaced, since its site is gone.
    Replace(Finding),
}

pub(super) fn decide(seen: &Observed) -> Step {
    let machine = &seen.machine;
    let has_finalizer = machine.finalizers().iter().any(|finalizer| finalizer == keys::FINALIZER);
    let (is_deleting, has_run) = (machine.metadata.deletion_timestamp.is_some(), machine.spec.provider_id.is_some());
    let is_leaving_site = seen.decision.as_ref().is_some_and(|decision| decision.left_site.is_some());
    match seen {
        Observed { is_paused: true, .. } => Step::Rest,
        _ if is_deleting && !has_finalizer => Step::Rest,
        Observed { is_owned: false, .. } if !is_deleting => Step::Rest,
        Observed { site: Access::Gone(why), .. } => match seen.decision {
            _ if is_leaving_site => Step::ForgetLeftSite,
            _ if is_deleting => Step::RemoveFinalizer,
            Some(_) => Step::Replace(why.clone()),
            None => Step::Wait(why.clone()),
        },
        Observed { site: Access::Syncing, .. } => Step::Rest,
        Observed { site: Access::Down(why), .. } => Step::AwaitSite(why.clone()),
        Observed { site: Access::Unknown(why), .. } => Step::Wait(why.clone()),
        Observed { vm: Some(vm), .. } if is_leaving_site && vm.host.is_some() && vm.state != VmState::Deleting => {
            Step::ReturnToSite
        }
        _ if is_leaving_site => Step::LeaveSite,
        Observed { decision: None, vm: None, .. } if is_deleting && !has_run => Step::RemoveFinalizer,
        _ if is_deleting => Step::DeleteVm,
        Observed { decision: None, .. } => Step::Wait(why_undecided(seen)),
        _ if !has_finalizer => Step::AddFinalizer,
        Observed { vm: Some(vm), decision: Some(decision), .. } if !has_run && decision.supersedes(vm) => {
            Step::DiscardVm
        }
        Observed { vm: Some(_), .. } => Step::FollowVm,
        _ if has_run => Step::ConfirmVmLost,
        Observed { has_bootstrap_data: false, .. } => Step::Wait(why_undecided(seen)),
        Observed { decision: Some(Decision { is_provisional: true, .. }), .. } => {
            let leaving = Reason::WaitingForPlan.because("its pool's VMs must first be gone from the last zone");
            Step::Wait(seen.advice.unplaced.clone().unwrap_or(leaving))
        }
        _ => Step::CreateVm,
    }
}

fn why_undecided(seen: &Observed) -> Finding {
    match seen {
        Observed { advice: Advice { unplaced: Some(why), .. }, .. } => why.clone(),
        Observed { awaited_manager: Some(why), .. } => why.clone(),
        Observed { is_cluster_provisioned: false, .. } => {
            Reason::WaitingForCluster.because("the Cluster's infrastructure is not provisioned")
        }
        Observed { has_bootstrap_data: false, .. } => {
            Reason::WaitingForBootstrapData.because("the Machine names no bootstrap Secret yet")
        }
        _ => Reason::WaitingForPlan.because("its place is being chosen"),
    }
}

#[cfg(test)]
mod tests {

    use berth_placement::{Assignment, Steering};
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

    use super::*;

    fn vm(state: VmState, planned_host: &str) -> Option<Vm> {
        Some(Vm { state, zone: Some("east".into()), planned_host: Some(planned_host.into()), ..Vm::default() })
    }

    fn ready_to_start() -> Observed {
        let mut machine = BerthMachine::default();
        machine.finalizers_mut().push(keys::FINALIZER.into());
        let assignment = Assignment { host: Some("h1".into()), steering: Steering::Pin, ..Assignment::default() };
        Observed {
            machine: Arc::new(machine),
            is_paused: false,
            site: Access::Up,
            is_owned: true,
            is_cluster_provisioned: true,
            awaited_manager: None,
            has_bootstrap_data: true,
            decision: Some(Decision { zone: "east".into(), assignment, ..Decision::default() }),
            advice: Advice::default(),
            vm: None,
        }
    }

    fn deleting(seen: &mut Observed) {
        Arc::make_mut(&mut seen.machine).metadata.deletion_timestamp = Some(Time(Default::default()));
    }

    fn has_run(seen: &mut Observed) {
        Arc::make_mut(&mut seen.machine).spec.provider_id = Some("kubevirt://vm".into());
    }

    #[test]
    fn each_situation_has_one_step() {
        let outage = || Reason::InfrastructureUnavailable.because("down");
        let gone = || Reason::SiteGone.because("gone");
        let site_gone = |seen: &mut Observed| seen.site = Access::Gone(gone());
        let leaves_site = |seen: &mut Observed| seen.decision.as_mut().unwrap().left_site = Some(Default::default());
        let refused = || VmState::Unschedulable(String::new());
        type Change<'a> = &'a dyn Fn(&mut Observed);
        let cases: [(&str, &[Change], Step); 18] = [
            ("decided, with data", &[], Step::CreateVm),
            ("a pause comes before a deletion", &[&deleting, &|seen| seen.is_paused = true], Step::Rest),
            ("a deletion needs no Machine", &[&deleting, &|seen| seen.is_owned = false], Step::DeleteVm),
            (
                "an outage is not an absence",
                &[&deleting, &|seen| seen.site = Access::Down(outage())],
                Step::AwaitSite(outage()),
            ),
            ("a site that is gone holds up no deletion", &[&deleting, &site_gone], Step::RemoveFinalizer),
            ("and its machines are replaced", &[&has_run, &site_gone], Step::Replace(gone())),
            ("a site is left before the next is entered", &[&leaves_site], Step::LeaveSite),
            ("and before the machine goes", &[&leaves_site, &deleting], Step::LeaveSite),
            ("unless it is gone", &[&leaves_site, &site_gone], Step::ForgetLeftSite),
            (
                "an outage there is waited out",
                &[&leaves_site, &|seen| seen.site = Access::Down(outage())],
                Step::AwaitSite(outage()),
            ),
            (
                "a VM that found a host there stays",
                &[&leaves_site, &|seen| seen.vm = Some(Vm { host: Some("h1".into()), ..Vm::default() })],
                Step::ReturnToSite,
            ),
            ("never decided, so nothing to delete", &[&deleting, &|seen| seen.decision = None], Step::RemoveFinalizer),
            ("a VM that ran is not made again", &[&has_run], Step::ConfirmVmLost),
            (
                "no VM without a finalizer",
                &[&|seen| Arc::make_mut(&mut seen.machine).finalizers_mut().clear()],
                Step::AddFinalizer,
            ),
            ("refused under its own decision", &[&|seen| seen.vm = vm(refused(), "h1")], Step::FollowVm),
            ("refused under an older one", &[&|seen| seen.vm = vm(refused(), "h2")], Step::DiscardVm),
            ("but never once it has run", &[&has_run, &|seen| seen.vm = vm(refused(), "h2")], Step::FollowVm),
            ("nor when it found a host after all", &[&|seen| seen.vm = vm(VmState::Running, "h2")], Step::FollowVm),
        ];
        for (case, changes, expected) in cases {
            let mut seen = ready_to_start();
            changes.iter().for_each(|change| change(&mut seen));
            assert_eq!(decide(&seen), expected, "{case}");
        }
    }
}
