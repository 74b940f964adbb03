//! Reconciles a BerthMachine: creates its VM where the planner decided, follows it, and deletes it.

mod addresses;
mod control_plane;
mod decide;
mod deletion;
mod dismiss;
mod evacuate;
mod follow;
mod grace;
mod handles;
mod progress;
mod records;
mod remediation;
mod repair;
mod single_run;
mod sites;

use std::sync::Arc;

use berth_api::{BerthMachine, BerthMachineStatus, ConditionType, Finding, Initialization, Reason, Record, keys};
use berth_fleet::{Decision, Evacuation, Member, Sight, is_paused};
use berth_model::{ObjectKey, Provisions, VmId, VmState};
use berth_runtime::Failure;
use decide::{Access, Observed, Owned, Step, decide};
pub(crate) use handles::Handles;
use kube::ResourceExt;
use progress::{MachineVm, Progress};
use sites::Whereabouts;

use crate::{
    error::Error,
    report::{Conditions, elapsed, finalizer_patch, write_status},
    shared::{
        caches::cluster_key,
        links::{Link, SiteState},
        secrets::Reader,
    },
};

/// The names of what belongs to a machine.
struct Names {
    cluster: ObjectKey,
    vm: VmId,
}

pub(crate) async fn reconcile(handles: Arc<Handles>, key: ObjectKey) -> Result<(), Error> {
    let Some(machine) =
        handles.caches.berth_machines.by_key(&key).filter(|machine| handles.options.selects(&**machine))
    else {
        handles.guests.forget_machine(&key);
        handles.node_waits.forget(&key);
        handles.stages.forget(&key);
        // Its VM may have outlived it, and have just gone.
        for cluster in handles.caches.address_claims_of(&key).iter().filter_map(|claim| cluster_key(&**claim)) {
            handles.queues.wake_berth_clusters_of(&cluster);
        }
        handles.secrets.forget(&Reader::Machine(key));
        return Ok(());
    };
    let (seen, names) = observe(&handles, &key, machine.clone());
    if machine.labels().contains_key(keys::capi::CONTROL_PLANE)
        && let Some(guest) = handles.guests.get(&names.cluster)
    {
        guest.follow_control_plane(&key, seen.vm.as_ref());
    }
    let step = decide(&seen);
    if !matches!(step, Step::FollowVm { .. }) {
        handles.node_waits.forget(&key);
    }
    if matches!(step, Step::Rest) && !seen.is_paused {
        // After a deletion in the foreground, it waits for its claims, and they wait for its VM.
        if machine.metadata.deletion_timestamp.is_some() {
            handles.queues.wake_berth_clusters_of(&names.cluster);
        }
        return Ok(());
    }
    let old = machine.status.clone().unwrap_or_default();
    let conditions = Conditions::new(&*machine, old.conditions.clone());
    let mut progress = Progress { status: old.clone(), conditions, machine, is_spared: false };
    let is_site_down = matches!(step, Step::AwaitSite(_));
    let outcome = apply(&handles, step, &seen, &names, &mut progress).await;
    let (ready, outcome) = match outcome {
        Ok(Some(ready)) if !is_site_down => {
            let marked = settle_remediation(&handles, &seen, &ready, &mut progress).await;
            (Some(ready), marked)
        }
        Ok(ready) => (ready, Ok(())),
        Err(error) => ((!error.is_conflict()).then(|| error.finding(Reason::VMNameTaken)), Err(error)),
    };

    let Progress { machine, mut status, mut conditions, .. } = progress;
    let reason = ready.as_ref().map(|ready| ready.reason);
    let news = grace::News {
        told: &old.conditions,
        is_paused: seen.is_paused,
        has_run: machine.spec.provider_id.is_some(),
        age: elapsed(machine.metadata.creation_timestamp.as_ref()),
        lasted: reason.map(|reason| handles.stages.note(&key, reason)).unwrap_or_default(),
        reason,
    };
    if let Some(wait) = news.delay() {
        handles.queues.machines.wake_within(&key, wait);
        return outcome;
    }
    if let Some(ready) = ready {
        conditions.set_to(ConditionType::Ready, ready.reason == Reason::Ready, ready);
    }
    conditions.set_paused(seen.is_paused);
    status.conditions = conditions.list();
    write_status(&handles.server, &handles.caches.berth_machines, &machine, (&old, &status), conditions).await?;
    outcome?;
    // Last, so that a guest that does not answer delays no report.
    let is_active = !seen.is_paused && machine.metadata.deletion_timestamp.is_none();
    let running = seen.vm.as_ref().filter(|vm| vm.state == VmState::Running && is_active);
    let Some((vm, guest)) = running.zip(handles.guests.get(&names.cluster)) else { return Ok(()) };
    let zone = status.failure_domain.as_deref().unwrap_or_default();
    let tended = guest.tend_node(vm, zone, Evacuation::of(&*machine).is_some()).await;
    report_node(&handles, &machine, &status, tended.as_ref().err()).await?;
    tended
}

/// Lifts or sets the mark that has health checks skip the Machine, unless this pass has needed it.
async fn settle_remediation(
    handles: &Handles,
    seen: &Observed,
    ready: &Finding,
    progress: &mut Progress,
) -> Result<(), Error> {
    if progress.is_spared {
        return Ok(());
    }
    progress.conditions.remove(ConditionType::Remediable);
    let has_joined = handles.caches.owner_of(&progress.machine).is_some_and(|owner| owner.has_joined());
    let has_run = progress.machine.spec.provider_id.is_some();
    match remediation::must_skip(ready.reason, seen.advice.unplaced.is_some(), has_run, has_joined) {
        Some(is_wanted) => progress.mark_owner(handles, keys::capi::SKIP_REMEDIATION, is_wanted).await,
        None => Ok(()),
    }
}

async fn report_node(
    handles: &Handles,
    machine: &BerthMachine,
    old: &BerthMachineStatus,
    failure: Option<&Error>,
) -> Result<(), Error> {
    let problem =
        failure.filter(|error| error.is_lasting()).map(|error| Reason::RequestFailed.because(error.to_string()));
    let mut conditions = Conditions::new(machine, old.conditions.clone());
    conditions.set_or_remove(ConditionType::NodeUpdated, false, problem);
    let new = BerthMachineStatus { conditions: conditions.list(), ..old.clone() };
    write_status(&handles.server, &handles.caches.berth_machines, machine, (old, &new), conditions).await
}

fn observe(handles: &Handles, key: &ObjectKey, machine: Arc<BerthMachine>) -> (Observed, Names) {
    let caches = &handles.caches;
    let cluster_key = cluster_key(&*machine).unwrap_or_default();
    let cluster = caches.clusters.by_key(&cluster_key);
    let owner = caches.owner_of(&machine);
    let links = handles.links.get(&cluster_key);
    let found = links.as_ref().map(|links| sites::locate(links, &machine));
    let vm = found.as_ref().and_then(Whereabouts::vm);
    let Whereabouts { link, site, id, decision } = found.unwrap_or_else(|| Whereabouts {
        link: None,
        site: SiteState::Syncing,
        id: VmId::default(),
        decision: Decision::of(&machine),
    });
    if links.as_ref().zip(decision.as_ref()).is_some_and(|(links, decision)| !links.sites.contains_key(&decision.site))
    {
        // Its zone was removed just as it was decided.
        handles.queues.wake_berth_clusters_of(&cluster_key);
    }
    let owned = || {
        let tenant = handles.caches.tenant_on(&cluster_key, links.as_ref()?, site.up()?.clone())?;
        let member = Member::new(&tenant.cluster, owner.as_ref()?, machine.clone());
        Some((tenant, member))
    };
    let owned = owned();
    let seen = Observed {
        is_paused: is_paused(&*machine, cluster.as_deref()),
        is_owned: cluster.is_some() && owner.is_some(),
        is_cluster_provisioned: cluster.is_some_and(|cluster| cluster.status.initialization.infrastructure_provisioned),
        awaited_manager: owned.as_ref().and_then(|(tenant, _)| tenant.awaited_manager()),
        has_bootstrap_data: owned
            .as_ref()
            .is_some_and(|(_, member)| member.bootstrap_secret.is_some() && !member.is_deleting),
        advice: handles
            .links
            .region_of_cluster(&cluster_key)
            .map(|region| handles.regions.advice(&region, key))
            .unwrap_or_default(),
        vm,
        owned,
        site: match site {
            SiteState::Up(_) => link.map_or(Access::Syncing, Access::Up),
            SiteState::Down(why) => Access::Down(why),
            SiteState::Gone(why) => Access::Gone(why),
            SiteState::Syncing => no_link(handles, &cluster_key).map_or(Access::Syncing, Access::Unknown),
        },
        decision,
        machine,
    };
    (seen, Names { cluster: cluster_key, vm: id })
}

/// A BerthCluster that exists gets its link in a moment.
fn no_link(handles: &Handles, cluster: &ObjectKey) -> Option<Finding> {
    handles.caches.berth_clusters_of(cluster).is_empty().then(|| {
        Reason::WaitingForCluster
            .because(format!("Cluster {cluster} has no BerthCluster, so Berth cannot tell where the VM belongs"))
    })
}

/// Returns the Ready condition, or `None` to leave it as it is.
async fn apply(
    handles: &Handles,
    step: Step<'_>,
    seen: &Observed,
    names: &Names,
    progress: &mut Progress,
) -> Result<Option<Finding>, Error> {
    let id = &names.vm;
    match step {
        Step::Rest => Ok(None),
        Step::Wait(finding) => Ok(Some(finding)),
        Step::AwaitSite(outage) => {
            let response = remediation::response(handles, &progress.machine, None, &Sight::SiteSilent);
            remediation::hold(handles, &response, progress).await?;
            // A hold for a restart must outlast the outage, since only the site can tell how that went.
            let is_released =
                response.hold.is_none() && response.record.is_some() && Evacuation::of(&*progress.machine).is_none();
            if is_released {
                progress.mark_owner(handles, keys::capi::SKIP_REMEDIATION, false).await?;
            }
            Ok(Some(outage))
        }
        Step::AddFinalizer => set_finalizer(handles, progress, true).await,
        Step::RemoveFinalizer => set_finalizer(handles, progress, false).await,
        Step::CreateVm { link, owned, decision } => create(handles, link, id, owned, decision).await.map(Some),
        Step::FollowVm { link, owned: (tenant, member), decision, vm } => {
            let guest = handles.guests.get(&names.cluster);
            let machine = MachineVm { handles, link, guest: guest.as_deref(), tenant, member, vm };
            machine.follow(decision, &seen.advice, progress).await
        }
        Step::DiscardVm(link) => {
            tracing::info!(vm = id.name, "replacing a VM that cannot start where it was planned");
            link.backend.discard(id).await.map(|()| None).map_err(Into::into)
        }
        Step::LeaveSite(link) => sites::leave(handles, link, id, progress).await,
        Step::ForgetLeftSite => sites::forget_left(handles, progress).await.map(|()| None),
        Step::ReturnToSite(vm) => sites::go_back(handles, vm, progress).await.map(|()| None),
        Step::Replace(why) => sites::replace(handles, &seen.machine, why).await.map(Some),
        Step::ConfirmVmLost(link) => {
            if link.backend.exists(id).await? {
                return Ok(None);
            }
            (progress.status.host, progress.status.addresses) = (None, Vec::new());
            progress.status.initialization = Some(Initialization { provisioned: Some(true) });
            Ok(Some(Reason::VMLost.because(format!(
                "VM {}/{} was deleted and is not made again; delete the Machine",
                id.namespace, id.name
            ))))
        }
        Step::DeleteVm(link) => match deletion::advance(handles, link, id, &seen.machine, seen.vm.as_ref()).await? {
            None => set_finalizer(handles, progress, false).await,
            holdup => Ok(holdup),
        },
    }
}

async fn set_finalizer(handles: &Handles, progress: &mut Progress, is_wanted: bool) -> Result<Option<Finding>, Error> {
    if let Some(patch) = finalizer_patch(&*progress.machine, keys::FINALIZER, is_wanted) {
        match progress.update(handles, patch).await {
            Err(Error::Request(error)) if error.is_not_found() => {}
            other => other?,
        }
    }
    Ok(None)
}

async fn create(
    handles: &Handles,
    link: &Link,
    id: &VmId,
    (tenant, member): &Owned,
    decision: &Decision,
) -> Result<Finding, Error> {
    let addresses = match addresses::claim(handles, link, id, (tenant, &member.machine), decision).await? {
        Ok(addresses) => addresses,
        Err(finding) => return Ok(finding),
    };
    let name = member.bootstrap_secret.as_deref().unwrap_or_default();
    let reader = Reader::Machine(id.owner.clone());
    let Some(secret) = handles.secrets.read(&ObjectKey::new(tenant.namespace(), name), &reader).await? else {
        return Ok(Reason::WaitingForBootstrapData.because(format!("Secret {name} does not exist yet")));
    };
    let Some(user_data) = secret.value("value") else {
        return Ok(Reason::InvalidBootstrapData.because(format!("Secret {name} has nothing under the key value")));
    };
    let formats = tenant.backend().platform.abilities().bootstrap_formats;
    if secret.value("format").is_some_and(|format| formats.iter().all(|known| known.as_bytes() != format)) {
        let message = format!("Secret {name} has a format other than {}", formats.join(" and "));
        return Ok(Reason::InvalidBootstrapData.because(message));
    }
    let provisions = Provisions { addresses: &addresses, uses_ignition: secret.value("format") == Some(b"ignition") };
    let manifests = match tenant.manifests(member, decision, provisions) {
        Ok(manifests) => manifests,
        Err(finding) => return Ok(finding),
    };
    link.backend.create(id, &manifests, user_data).await?;
    handles.secrets.forget(&reader);
    tracing::info!(vm = id.name, zone = decision.zone, "created the VM");
    Ok(Reason::VMStarting.because(format!("VM {}/{} is starting", id.namespace, id.name)))
}
