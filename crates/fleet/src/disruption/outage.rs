//! What becomes of a machine whose host or site falls silent. Silence may end, so it destroys nothing: a machine with a
//! data disk waits, one that can restart elsewhere does so once its host is fenced, and a health check replaces the rest.

use std::time::Duration;

use berth_api::{BerthMachine, Finding, Reason, capi::Machine, keys};
use berth_model::{RunStrategy, Vm, VmState};
use berth_placement::Host;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use crate::{
    pools::{member::Member, tenant::Tenant, trouble::OUT_OF_SERVICE},
    records::decision::Decision,
};

/// A machine, as far as an outage concerns it.
pub struct Exposure<'a> {
    /// It has the record of an earlier outage.
    pub machine: &'a BerthMachine,
    /// It has the health of the guest's Node.
    pub owner: &'a Machine,
    /// Whether it has a data disk.
    pub has_data: bool,
    /// See [`crate::Management::is_data_expendable`].
    pub is_data_expendable: bool,
}

/// What Berth can see of the machine's VM.
pub enum Sight<'a> {
    /// Its site does not answer.
    SiteSilent,
    /// Its backend shows no hosts, so only the silence of its Node tells of an outage.
    NoHosts,
    /// The VM, and whether any host that is not fenced could run it with its disks.
    Vm(&'a Vm, &'a dyn Fn() -> bool),
}

/// What to do for now.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Response {
    /// The record to keep on the BerthMachine: what has fallen silent.
    pub record: Option<String>,
    /// Why health checks must skip the Machine.
    pub hold: Option<Finding>,
    /// An instance that has ended, and must be removed so that the platform starts another.
    pub restart: Option<String>,
    /// When the hold runs out.
    pub look_again: Option<Duration>,
}

impl Exposure<'_> {
    fn recorded(&self) -> Option<String> {
        self.machine.annotations().get(keys::OUTAGE).cloned()
    }

    fn is_guarded(&self) -> bool {
        self.has_data && !self.is_data_expendable && self.machine.spec.provider_id.is_some()
    }

    /// `patience` is how long a machine with no data may take to come back once it has restarted.
    pub fn respond(&self, sight: &Sight, now: Timestamp, patience: Duration) -> Response {
        match sight {
            _ if self.machine.spec.provider_id.is_none() => Response::default(),
            Sight::SiteSilent => self.wait_out("its site", false, ""),
            Sight::NoHosts if self.owner.status.is_node_silent => self.wait_out("its Node", false, ""),
            Sight::NoHosts if self.owner.is_serving() => self.end(),
            Sight::NoHosts => self.recorded().map_or_else(Response::default, |what| self.wait_out(&what, false, "")),
            Sight::Vm(vm, can_follow) => match silent_host(vm) {
                Some((host, false)) => {
                    self.wait_out(&format!("host {host}"), vm.survives_restart, &format!("{OUT_OF_SERVICE}; or "))
                }
                Some((host, true)) if self.has_data || vm.survives_restart => {
                    self.recover(format!("host {host}"), vm, can_follow(), now, patience)
                }
                Some(_) => Response::default(),
                None if vm.state == VmState::Running && self.owner.is_serving() => self.end(),
                None => match self.recorded() {
                    Some(what) => self.recover(what, vm, can_still_run(vm, can_follow), now, patience),
                    None => Response::default(),
                },
            },
        }
    }

    /// The record of a Machine that is being deleted stays, since it is why the disks must.
    fn end(&self) -> Response {
        Response { record: self.recorded().filter(|_| self.is_deleting()), ..Response::default() }
    }

    fn is_deleting(&self) -> bool {
        self.owner.metadata.deletion_timestamp.is_some() || self.machine.metadata.deletion_timestamp.is_some()
    }

    fn wait_out(&self, what: &str, could_restart: bool, first_way_out: &str) -> Response {
        let record = (self.has_data || could_restart).then(|| what.to_owned()).or(self.recorded());
        let hold = self.is_guarded().then(|| guard(&format!("{what} does not answer"), first_way_out));
        Response { record, hold, ..Response::default() }
    }

    /// The host is back or fenced, and the guest's Node is not ready yet.
    fn recover(&self, what: String, vm: &Vm, can_return: bool, now: Timestamp, patience: Duration) -> Response {
        let mut response = Response { record: Some(what.clone()), ..Response::default() };
        if !can_return || self.is_deleting() {
            return response;
        }
        let instance = vm.instance.as_ref();
        let is_stopped = vm.survives_restart && vm.run_strategy == RunStrategy::Once;
        let ended = instance.filter(|instance| instance.has_run && instance.has_ended && !instance.is_deleting);
        response.restart = ended.filter(|_| is_stopped).map(|instance| instance.uid.clone());
        let why = format!("its Node is not back since {what} fell silent");
        if self.is_guarded() {
            response.hold = Some(guard(&why, ""));
            return response;
        }
        let is_new = vm.outage.is_none() && ended.is_none();
        let started = instance.filter(|_| is_new).and_then(|instance| instance.created.as_ref());
        let age = started.and_then(|started| now.duration_since(started.0).try_into().ok()).unwrap_or_default();
        let left = patience.saturating_sub(age);
        if vm.survives_restart && !left.is_zero() && !matches!(vm.state, VmState::Unschedulable(_)) {
            response.hold = Some(Reason::Restarting.because(format!("health checks skip it while it restarts: {why}")));
            response.look_again = Some(left);
        }
        response
    }

    /// Whether its data disks must outlast its deletion, since an outage or a health check may be why it is deleted.
    pub fn keeps_data(&self, vm: Option<&Vm>) -> bool {
        let deleted =
            self.owner.metadata.deletion_timestamp.as_ref().or(self.machine.metadata.deletion_timestamp.as_ref());
        let was_struck = |vm: &Vm| {
            let came_back_since = vm.host_up_since.as_ref().zip(deleted).is_some_and(|(up, deleted)| up >= deleted);
            silent_host(vm).is_some() || came_back_since
        };
        let may_have_served = self.owner.status.has_node || self.owner.is_nodeless();
        let is_remediated = self.owner.status.has_failed_check && may_have_served;
        self.is_guarded() && (self.recorded().is_some() || is_remediated || vm.is_some_and(was_struck))
    }
}

/// The VM's host if that is down, and whether it is fenced.
fn silent_host(vm: &Vm) -> Option<(&str, bool)> {
    match (&vm.outage, &vm.state) {
        (Some(outage), _) => Some((&outage.host, outage.is_fenced)),
        (None, VmState::HostDown(host)) => Some((host, false)),
        (None, _) => None,
    }
}

/// For a VM that is on no silent host.
fn can_still_run(vm: &Vm, can_follow: &dyn Fn() -> bool) -> bool {
    match vm.host {
        Some(_) => true,
        None => can_follow(),
    }
}

fn guard(cause: &str, first_way_out: &str) -> Finding {
    Reason::DisksWouldBeLost.because(format!(
        "health checks skip the Machine, since it has data disks and {cause}. To release it: {first_way_out}delete the \
         Machine, which leaves those disks; or annotate its pool with {}=Always, which gives them up",
        keys::DRAIN_REPLACE
    ))
}

impl Tenant {
    /// Whether the VM could start again, with its disks and its address, on a host that is not fenced. One that is only
    /// down or full may yet take it.
    pub fn can_follow(&self, member: &Member, decision: &Decision, vm: &Vm) -> bool {
        if !vm.survives_restart {
            return false;
        }
        let Some(hosts) =
            self.site(&decision.site).ok().and_then(|site| Some(site.inventory.hosts.as_ref()?.list(&site.id)))
        else {
            return true;
        };
        let rules = self.needs_of(member, decision).map(|needs| needs.shape.rules).unwrap_or_default();
        let suits = |host: &Host| {
            !(host.down && host.has_taint(keys::OUT_OF_SERVICE))
                && vm.fence.matches(host)
                && rules.iter().all(|rule| rule.selector.matches(host))
                && vm.disks.iter().all(|attached| attached.disk.is_usable_from(host))
        };
        hosts.iter().any(suits)
    }
}

#[cfg(test)]
mod tests {
    use berth_model::{Instance, Outage};
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

    use super::*;

    const PATIENCE: Duration = Duration::from_secs(600);

    #[derive(Clone)]
    struct Case {
        machine: BerthMachine,
        owner: Machine,
        vm: Vm,
        has_data: bool,
        is_data_expendable: bool,
        can_follow: bool,
    }

    type Change = fn(&mut Case);

    fn at(second: i64) -> Time {
        Time(Timestamp::from_second(second).unwrap())
    }

    /// It starts from a machine with data whose VM runs, and could restart elsewhere.
    fn case(changes: &[Change]) -> Case {
        let instance = Instance { uid: "first".into(), created: Some(at(900)), has_run: true, ..Instance::default() };
        let host = Some("h1".into());
        let vm =
            Vm { state: VmState::Running, host, survives_restart: true, instance: Some(instance), ..Vm::default() };
        let mut case = Case {
            machine: BerthMachine::default(),
            owner: Machine::default(),
            vm,
            has_data: true,
            is_data_expendable: false,
            can_follow: true,
        };
        case.machine.spec.provider_id = Some("kubevirt://vm".into());
        case.owner.status.has_node = true;
        changes.iter().for_each(|change| change(&mut case));
        case
    }

    impl Case {
        fn exposure(&self) -> Exposure<'_> {
            let Self { machine, owner, has_data, is_data_expendable, .. } = self;
            Exposure { machine, owner, has_data: *has_data, is_data_expendable: *is_data_expendable }
        }
    }

    const SILENT: Change = |case| case.vm.outage = Some(Outage { host: "h1".into(), since: None, is_fenced: false });
    const FENCED: Change = |case| case.vm.outage = Some(Outage { host: "h1".into(), since: None, is_fenced: true });
    const RECORDED: Change = |case| drop(case.machine.annotations_mut().insert(keys::OUTAGE.into(), "host h1".into()));
    const NO_DATA: Change = |case| case.has_data = false;
    const EXPENDABLE: Change = |case| case.is_data_expendable = true;
    const NODE_READY: Change = |case| case.owner.status.is_node_ready = true;
    const DELETED: Change = |case| case.owner.metadata.deletion_timestamp = Some(at(500));

    #[test]
    fn only_a_machine_that_can_come_back_is_held() {
        use Reason::{DisksWouldBeLost, Restarting};
        let tied: Change = |case| case.can_follow = false;
        let overdue: Change = |case| case.vm.instance.as_mut().unwrap().created = Some(at(0));
        let never_ran: Change = |case| case.machine.spec.provider_id = None;
        let cases: [(&str, &[Change], bool, Option<Reason>); 12] = [
            ("all is well", &[NODE_READY], false, None),
            ("its Node is silent on a host that answers", &[], false, None),
            ("its host is silent", &[SILENT], true, Some(DisksWouldBeLost)),
            ("it has never run", &[SILENT, never_ran], false, None),
            ("it has no data", &[SILENT, NO_DATA], true, None),
            ("its pool gives its data up", &[SILENT, EXPENDABLE], true, None),
            ("it restarts with its data", &[FENCED], true, Some(DisksWouldBeLost)),
            ("it restarts with none", &[FENCED, NO_DATA], true, Some(Restarting)),
            ("its disk cannot follow", &[FENCED, tied], true, None),
            ("data waits for its Node without limit", &[RECORDED, overdue], true, Some(DisksWouldBeLost)),
            ("a machine with none does not", &[RECORDED, overdue, NO_DATA], true, None),
            ("its Node is back", &[RECORDED, NODE_READY], false, None),
        ];
        for (name, changes, is_recorded, hold) in cases {
            let case = case(changes);
            let response = case.exposure().respond(&Sight::Vm(&case.vm, &|| case.can_follow), at(1000).0, PATIENCE);
            assert_eq!(response.record.is_some(), is_recorded, "{name}");
            assert_eq!(response.hold.map(|hold| hold.reason), hold, "{name}");
        }
    }

    #[test]
    fn data_is_kept_whenever_an_outage_or_a_check_may_have_deleted_its_machine() {
        let cases: [(&str, &[Change], bool); 8] = [
            ("a person deletes it", &[], false),
            ("its host is silent", &[SILENT], true),
            ("its host is fenced", &[FENCED], true),
            ("an outage is on record", &[RECORDED], true),
            ("a check has failed it", &[|case| case.owner.status.has_failed_check = true], true),
            ("its host came back after the deletion", &[|case| case.vm.host_up_since = Some(at(600))], true),
            ("its host came back before", &[|case| case.vm.host_up_since = Some(at(400))], false),
            ("its pool gives its data up", &[SILENT, EXPENDABLE], false),
        ];
        for (name, changes, expected) in cases {
            let case = case(&[changes, &[DELETED]].concat());
            assert_eq!(case.exposure().keeps_data(Some(&case.vm)), expected, "{name}");
        }
    }
}
