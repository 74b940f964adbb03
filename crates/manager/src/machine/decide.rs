//! The next step for one machine. No I/O happens here.

use std::sync::Arc;

use berth_api::{BerthMachine, Finding, Reason, keys};
use berth_fleet::{Advice, Decision, Member, Tenant};
use berth_model::{Vm, VmState};
use kube::ResourceExt;

use crate::shared::links::Link;

/// A machine that has its Machine and its Cluster.
pub(super) type Owned = (Tenant, Member);

/// Whether Berth can act on the machine's site.
#[derive(Clone)]
pub(super) enum Access<L> {
    Up(L),
    /// The wait is too brief to report.
    Syncing,
    Down(Finding),
    Gone(Finding),
    /// There is no BerthCluster to say where the site is.
    Unknown(Finding),
}

/// A decision only passes on the link `L` and the owners `O`, so tests need neither.
pub(super) struct Observed<L = Link, O = Owned> {
    pub machine: Arc<BerthMachine>,
    pub is_paused: bool,
    pub site: Access<L>,
    /// Whether its Machine and Cluster exist.
    pub is_owned: bool,
    /// Those two, while its site answers.
    pub owned: Option<O>,
    pub is_cluster_provisioned: bool,
    pub awaited_manager: Option<Finding>,
    pub has_bootstrap_data: bool,
    pub decision: Option<Decision>,
    pub advice: Advice,
    pub vm: Option<Vm>,
}

#[derive(Debug)]
pub(super) enum Step<'a, L = Link, O = Owned> {
    /// Change nothing, not even the Ready condition.
    Rest,
    Wait(Finding),
    /// Keep the machine's data safe until its site answers.
    AwaitSite(Finding),
    AddFinalizer,
    CreateVm {
        link: &'a L,
        owned: &'a O,
        decision: &'a Decision,
    },
    /// Delete a VM that never ran, so that it can be made again under a newer decision. An edit would not do: it
    /// replaces no refused Pod, and a zone label is fixed.
    DiscardVm(&'a L),
    FollowVm {
        link: &'a L,
        owned: &'a O,
        decision: &'a Decision,
        vm: &'a Vm,
    },
    /// Make sure that the VM is gone, and say so. Its join token may have expired, so it is not made again.
    ConfirmVmLost(&'a L),
    DeleteVm(&'a L),
    RemoveFinalizer,
    /// Delete what it has on a site that refused it, since it has been decided onto another.
    LeaveSite(&'a L),
    /// Take that site for empty, since it is gone.
    ForgetLeftSite,
    /// Undo that decision, since the VM is starting after all.
    ReturnToSite(&'a Vm),
    /// Have the Machine replaced, since its site is gone.
    Replace(Finding),
}

pub(super) fn decide<L, O>(seen: &Observed<L, O>) -> Step<'_, L, O> {
    let machine = &seen.machine;
    let has_finalizer = machine.finalizers().iter().any(|finalizer| finalizer == keys::FINALIZER);
    let is_deleting = machine.metadata.deletion_timestamp.is_some();
    let has_run = machine.spec.provider_id.is_some();
    let is_leaving_site = seen.decision.as_ref().is_some_and(|decision| decision.left_site.is_some());
    if seen.is_paused || (is_deleting && !has_finalizer) || (!is_deleting && !seen.is_owned) {
        return Step::Rest;
    }
    let link = match &seen.site {
        Access::Up(link) => link,
        Access::Gone(_) if is_leaving_site => return Step::ForgetLeftSite,
        Access::Gone(_) if is_deleting => return Step::RemoveFinalizer,
        Access::Gone(why) if seen.decision.is_some() => return Step::Replace(why.clone()),
        Access::Gone(why) | Access::Unknown(why) => return Step::Wait(why.clone()),
        Access::Down(why) => return Step::AwaitSite(why.clone()),
        Access::Syncing => return Step::Rest,
    };
    match (&seen.decision, &seen.vm, &seen.owned) {
        (_, Some(vm), _) if is_leaving_site && vm.host.is_some() && vm.state != VmState::Deleting => {
            Step::ReturnToSite(vm)
        }
        _ if is_leaving_site => Step::LeaveSite(link),
        (None, None, _) if is_deleting && !has_run => Step::RemoveFinalizer,
        _ if is_deleting => Step::DeleteVm(link),
        (None, ..) => Step::Wait(why_undecided(seen)),
        _ if !has_finalizer => Step::AddFinalizer,
        (Some(decision), Some(vm), _) if !has_run && decision.supersedes(vm) => Step::DiscardVm(link),
        (Some(decision), Some(vm), Some(owned)) => Step::FollowVm { link, owned, decision, vm },
        (_, None, _) if has_run => Step::ConfirmVmLost(link),
        (_, None, _) if !seen.has_bootstrap_data => Step::Wait(why_undecided(seen)),
        (Some(Decision { is_provisional: true, .. }), None, _) => {
            let leaving = Reason::WaitingForPlan.because("its pool's VMs must first be gone from the last zone");
            Step::Wait(seen.advice.unplaced.clone().unwrap_or(leaving))
        }
        (Some(decision), None, Some(owned)) => Step::CreateVm { link, owned, decision },
        // Its BerthCluster has just gone, which wakes it again.
        (_, _, None) => Step::Rest,
    }
}

fn why_undecided<L, O>(seen: &Observed<L, O>) -> Finding {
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

    type Observed = super::Observed<(), ()>;

    macro_rules! is {
        ($($pattern:tt)+) => {
            |step| matches!(step, $($pattern)+)
        };
    }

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
            site: Access::Up(()),
            is_owned: true,
            owned: Some(()),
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
        type Expectation = fn(&Step<(), ()>) -> bool;
        let cases: [(&str, &[Change], Expectation); 18] = [
            ("decided, with data", &[], is!(Step::CreateVm { .. })),
            ("a pause comes before a deletion", &[&deleting, &|seen| seen.is_paused = true], is!(Step::Rest)),
            ("a deletion needs no Machine", &[&deleting, &|seen| seen.is_owned = false], is!(Step::DeleteVm { .. })),
            (
                "an outage is not an absence",
                &[&deleting, &|seen| seen.site = Access::Down(outage())],
                is!(Step::AwaitSite(Finding { reason: Reason::InfrastructureUnavailable, .. })),
            ),
            ("a site that is gone holds up no deletion", &[&deleting, &site_gone], is!(Step::RemoveFinalizer)),
            (
                "and its machines are replaced",
                &[&has_run, &site_gone],
                is!(Step::Replace(Finding { reason: Reason::SiteGone, .. })),
            ),
            ("a site is left before the next is entered", &[&leaves_site], is!(Step::LeaveSite { .. })),
            ("and before the machine goes", &[&leaves_site, &deleting], is!(Step::LeaveSite { .. })),
            ("unless it is gone", &[&leaves_site, &site_gone], is!(Step::ForgetLeftSite)),
            (
                "an outage there is waited out",
                &[&leaves_site, &|seen| seen.site = Access::Down(outage())],
                is!(Step::AwaitSite(Finding { reason: Reason::InfrastructureUnavailable, .. })),
            ),
            (
                "a VM that found a host there stays",
                &[&leaves_site, &|seen| seen.vm = Some(Vm { host: Some("h1".into()), ..Vm::default() })],
                is!(Step::ReturnToSite { .. }),
            ),
            (
                "never decided, so nothing to delete",
                &[&deleting, &|seen| seen.decision = None],
                is!(Step::RemoveFinalizer),
            ),
            ("a VM that ran is not made again", &[&has_run], is!(Step::ConfirmVmLost { .. })),
            (
                "no VM without a finalizer",
                &[&|seen| Arc::make_mut(&mut seen.machine).finalizers_mut().clear()],
                is!(Step::AddFinalizer),
            ),
            ("refused under its own decision", &[&|seen| seen.vm = vm(refused(), "h1")], is!(Step::FollowVm { .. })),
            ("refused under an older one", &[&|seen| seen.vm = vm(refused(), "h2")], is!(Step::DiscardVm { .. })),
            (
                "but never once it has run",
                &[&has_run, &|seen| seen.vm = vm(refused(), "h2")],
                is!(Step::FollowVm { .. }),
            ),
            (
                "nor when it found a host after all",
                &[&|seen| seen.vm = vm(VmState::Running, "h2")],
                is!(Step::FollowVm { .. }),
            ),
        ];
        for (case, changes, expected) in cases {
            let mut seen = ready_to_start();
            changes.iter().for_each(|change| change(&mut seen));
            let step = decide(&seen);
            assert!(expected(&step), "{case}: {step:?}");
        }
    }
}
