//! Reads a VM, with what its group and its events say of it.

use berth_api::{Architecture, Reason};
use berth_model::{Anchor, Vm, VmId, VmState, namespace_of};
use kube::ResourceExt;

use super::{
    Snapshot, messages,
    objects::{Answer, Event, PLACEMENT, VirtualMachine},
};
use crate::hosts::Condition;

const CREATED: &str = "VirtualMachineCreated";
const IMAGE_CACHE: &str = "VirtualMachineConditionImageCacheReady";
/// These are false if something that the spec names cannot be used.
const PREREQUISITES: [&str; 4] = [
    "VirtualMachineClassReady",
    "VirtualMachineImageReady",
    "VirtualMachineStorageReady",
    "VirtualMachineBootstrapReady",
];
/// A prerequisite has this reason when it could not be looked up.
const LOOKUP_FAILED: &str = "GetError";
/// These are false for a while in any start.
const PREPARATIONS: [&str; 3] =
    ["VirtualMachineConditionVMSetResourcePolicyReady", "VirtualMachineNetworkReady", "GroupLinked"];

/// All that VM Operator says of one VM.
struct Reports<'a> {
    vm: &'a VirtualMachine,
    /// Its group's, while it has no zone of its own.
    answer: Option<&'a Answer>,
    /// Its newest failure.
    event: Option<&'a Event>,
}

pub(super) fn vm(snapshot: &Snapshot, id: &VmId, vm: &VirtualMachine) -> Vm {
    let status = &vm.status;
    let uid = vm.uid().unwrap_or_default();
    let group = snapshot.groups.get(&id.namespace, &vm.spec.group_name);
    let answer = group.filter(|_| status.zone.is_none()).and_then(|group| group.status.answer_for(&id.name, &uid));
    let reports = Reports { vm, answer, event: newest_failure(snapshot, id, &uid) };
    let (zone, pending_since) = match answer {
        Some(Answer::Zone(zone)) => (Some(zone.clone()), None),
        Some(Answer::Pending) => (None, group.and_then(|group| group.status.asked_since.clone())),
        _ => (status.zone.clone(), None),
    };
    Vm {
        id: id.clone(),
        created: vm.creation_timestamp(),
        state: reports.state(),
        awaits_group: !vm.spec.group_name.is_empty() && group.is_none_or(|group| !group.spec.0.contains(&id.name)),
        // While vCenter fails, DRS cannot answer.
        awaits_zone_since: pending_since.and_then(|since| Some(since).max(reports.event.and_then(Event::time))),
        anchor: if reports.is_in_vcenter() { Some(Anchor::Vm) } else { bound_disk(snapshot, vm) },
        host: status.node_name.clone().filter(|host| !host.is_empty()),
        zone,
        architecture: Some(Architecture::Amd64),
        hostname: id.name.clone(),
        provider_id: ["vsphere://", &status.bios_uuid].concat(),
        addresses: status.network.all(),
        uid,
        ..Vm::default()
    }
}

fn newest_failure<'a>(snapshot: &'a Snapshot, id: &VmId, uid: &str) -> Option<&'a Event> {
    // An event is named for its object.
    let named = snapshot.events.starting_with(&id.namespace, &format!("{}.", id.name)).map(|event| &**event);
    let failures = named.filter(|event| event.involved_object.uid == uid && event.is_failure());
    failures.max_by_key(|event| (event.time(), event.resource_version().and_then(|text| text.parse::<u64>().ok())))
}

fn bound_disk(snapshot: &Snapshot, vm: &VirtualMachine) -> Option<Anchor> {
    let claims = snapshot.claims.as_ref()?;
    let is_bound =
        |name: &&String| claims.get(namespace_of(vm), name).is_some_and(|claim| !claim.spec.volume_name.is_empty());
    let mut names = vm.spec.volumes.iter().map(|volume| &volume.persistent_volume_claim.claim_name);
    names.find(is_bound).cloned().map(Anchor::Disk)
}

impl Reports<'_> {
    fn unmet(&self, kind: &str) -> Option<&Condition> {
        self.vm.status.conditions.iter().find(|condition| condition.r#type == kind)
    }

    fn is_created(&self) -> bool {
        !self.vm.status.bios_uuid.is_empty() && self.unmet(CREATED).is_none()
    }

    /// Creation follows placement at once, and shows only when it has ended.
    fn is_in_vcenter(&self) -> bool {
        let status = &self.vm.status;
        !status.unique_id.is_empty() || self.is_created() || (status.is_placed && self.unmet(CREATED).is_none())
    }

    /// After v1.10.0 a false condition keeps its first message, and only an event has the present one.
    fn present_words(&self, condition: &Condition) -> String {
        let is_newer = |event: &&Event| event.time() >= condition.last_transition_time;
        self.event.filter(is_newer).map_or_else(|| condition.words(), |event| event.message.clone())
    }

    fn state(&self) -> VmState {
        let status = &self.vm.status;
        let is_on = self.is_created() && status.power_state == "PoweredOn";
        if self.vm.metadata.deletion_timestamp.is_some() {
            return VmState::Deleting;
        }
        if is_on && !status.network.all().is_empty() {
            return VmState::Running;
        }
        if let Some(unmet) = PREREQUISITES.iter().find_map(|kind| self.unmet(kind)) {
            let words = format!("{}: {}", unmet.r#type, unmet.words());
            return if unmet.reason == LOOKUP_FAILED { VmState::Starting(words) } else { VmState::Failed(words) };
        }
        match status.power_state.as_str() {
            _ if is_on => VmState::Starting("its guest has no address yet".into()),
            "PoweredOff" | "Suspended" if self.is_created() => self.while_off(),
            _ => self.before_creation(),
        }
    }

    fn before_creation(&self) -> VmState {
        let wait_or_refusal = |words: String, reason: Reason| match &words {
            // An event can outlast the refusal that it told of.
            _ if self.is_in_vcenter() => VmState::Starting(String::new()),
            words if messages::is_refusal(words) => VmState::Unschedulable(words.clone()),
            words if messages::is_volume_wait(words) => VmState::Waiting(Reason::WaitingForVolumes, words.clone()),
            _ => VmState::Waiting(reason, words),
        };
        match self.answer {
            Some(Answer::NotReady(words)) => return wait_or_refusal(words.clone(), Reason::WaitingForPlacement),
            Some(Answer::Pending) => {
                return VmState::Waiting(Reason::WaitingForPlacement, "DRS has not answered its group".into());
            }
            Some(Answer::Zone(_)) | None => {}
        }
        if let Some(placement) = self.unmet(PLACEMENT) {
            return wait_or_refusal(self.present_words(placement), Reason::WaitingForPlacement);
        }
        if let Some(cache) = self.unmet(IMAGE_CACHE) {
            return VmState::Waiting(Reason::WaitingForImage, cache.words());
        }
        if let Some(creation) = self.unmet(CREATED) {
            return wait_or_refusal(self.present_words(creation), Reason::WaitingForPlacement);
        }
        match (PREPARATIONS.iter().find_map(|kind| self.unmet(kind)), self.event) {
            (Some(unmet), _) => VmState::Starting(format!("{}: {}", unmet.r#type, unmet.words())),
            // A failed login to vCenter sets no condition.
            (None, Some(event)) if !self.is_in_vcenter() => {
                VmState::Waiting(Reason::WaitingForPlacement, event.message.clone())
            }
            _ => VmState::Starting(String::new()),
        }
    }

    /// No condition says why a VM is not powered on.
    fn while_off(&self) -> VmState {
        let spec = &self.vm.spec;
        let status = &self.vm.status;
        if ["PoweredOff", "Suspended"].contains(&spec.power_state.as_str()) {
            return VmState::Stopped(status.power_state.clone());
        }
        let failure = self.event.filter(|event| event.is_of_update()).map(|event| event.message.as_str());
        if let Some(words) = failure.filter(|words| messages::is_root_disk_too_small(words)) {
            return VmState::Failed(format!("rootDisk.size is smaller than the image; raise it ({words})"));
        }
        for volume in &spec.volumes {
            let reported = status.volumes.iter().find(|reported| reported.name == volume.name);
            if !reported.is_some_and(|reported| reported.attached) {
                let error = reported.filter(|reported| !reported.error.is_empty());
                let cause = error.map_or(String::new(), |reported| format!(": {}", reported.error));
                let words = format!("volume {} is not attached yet{cause}", volume.name);
                return VmState::Waiting(Reason::WaitingForVolumes, words);
            }
        }
        match failure {
            Some(words) if messages::is_refusal(words) => VmState::Unschedulable(words.into()),
            Some(words) if !messages::is_volume_wait(words) => {
                VmState::Waiting(Reason::WaitingForPlacement, words.into())
            }
            _ => VmState::Stopped(status.power_state.clone()),
        }
    }
}

#[cfg(test)]
mod tests {
    use berth_model::{Cached, Store};
    use serde_json::{Value, json};

    use super::*;

    const POLICY: &str = "PolicyEvaluation red/vm-web still being evaluated: policy not ready";
    const FULL: &str = "PlaceVmsXCluster failed: faults: [ResourcePool resgroup-9 faults: full]";
    const NO_MEMORY: &str = "The host does not have sufficient memory resources";

    fn store<K: Cached>(name: &str, objects: impl IntoIterator<Item = Value>) -> Store<K> {
        let named = |(at, mut object): (usize, Value)| {
            let name = name.replace('#', &at.to_string());
            object["metadata"] =
                json!({"namespace": "red", "name": name, "uid": "u", "resourceVersion": at.to_string()});
            serde_json::from_value(object).unwrap()
        };
        objects.into_iter().enumerate().map(named).collect()
    }

    fn read(status: &Value, members: Value, events: &[Value]) -> Vm {
        let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "web-data"}}]);
        let vms = store("web", [json!({"spec": {"groupName": "g", "volumes": volumes}, "status": status})]);
        let snapshot = Snapshot {
            groups: store("g", [json!({"status": {"members": members}})]),
            events: store("web.#", events.to_vec()),
            vms,
            ..Snapshot::default()
        };
        let id = VmId { namespace: "red".into(), name: "web".into(), ..VmId::default() };
        vm(&snapshot, &id, snapshot.vms.get("red", "web").unwrap())
    }

    fn at(second: u32) -> String {
        format!("2026-01-01T00:00:{second:02}Z")
    }

    fn not(kind: &str, message: &str) -> Value {
        json!({"type": kind, "status": "False", "reason": "NotReady", "message": message, "lastTransitionTime": at(10)})
    }

    fn event(reason: &str, message: &str, second: u32) -> Value {
        json!({"involvedObject": {"uid": "u"}, "reason": reason, "message": message, "lastTimestamp": at(second)})
    }

    #[test]
    fn each_report_has_one_meaning() {
        let only = |condition: Value| json!({"conditions": [condition]});
        let placed = |other: Value| json!({"conditions": [{"type": PLACEMENT, "status": "True"}, other]});
        let off = |attached| json!({"powerState": "PoweredOff", "biosUUID": "b", "volumes": [{"name": "data", "attached": attached}]});
        let on = json!({"powerState": "PoweredOn", "biosUUID": "b", "network": {"primaryIP6": "::1"}});
        let failed = |message, second| event("CreateFailure", message, second);
        let not_updated = |message| vec![event("UpdateFailure", message, 20)];
        let mut of_namesake = failed(FULL, 20);
        of_namesake["involvedObject"]["uid"] = "earlier".into();
        let waiting = "Waiting(WaitingForPlacement";
        for (case, status, events, expected, is_anchored) in [
            ("policies", only(not(PLACEMENT, POLICY)), vec![], waiting, false),
            ("a claim", only(not(PLACEMENT, "PVC x is not bound")), vec![], "Waiting(WaitingForVolumes", false),
            ("new words", only(not(PLACEMENT, "something new")), vec![], waiting, false),
            ("a refusal", only(not(PLACEMENT, FULL)), vec![], "Unschedulable", false),
            ("a refusal after a wait", only(not(PLACEMENT, POLICY)), vec![failed(FULL, 10)], "Unschedulable", false),
            ("a wait after a refusal", only(not(PLACEMENT, POLICY)), vec![failed(FULL, 9)], waiting, false),
            (
                "an outage after one",
                only(not(PLACEMENT, FULL)),
                vec![failed(FULL, 20), failed("EOF", 20)],
                waiting,
                false,
            ),
            ("another VM's event", only(not(PLACEMENT, POLICY)), vec![of_namesake], waiting, false),
            ("no login", json!({}), vec![event("ReconcileNormalFailure", "EOF", 1)], waiting, false),
            ("placed after all", placed(json!({})), vec![failed(FULL, 20)], "Starting", true),
            ("a cold cache", placed(not(IMAGE_CACHE, "cold")), vec![], "Waiting(WaitingForImage", true),
            ("full at creation", placed(not(CREATED, "Insufficient disk space")), vec![], "Unschedulable", false),
            ("an outage at creation", placed(not(CREATED, "EOF")), vec![], waiting, false),
            ("no image", only(not("VirtualMachineImageReady", "gone")), vec![], "Failed", false),
            ("volumes attach", off(false), vec![], "Waiting(WaitingForVolumes", true),
            ("a small disk", off(false), not_updated("cannot shrink boot disk"), "Failed(\"rootDisk.size", true),
            ("full at power-on", off(true), not_updated(NO_MEMORY), "Unschedulable", true),
            ("once full at creation", off(true), vec![failed(NO_MEMORY, 20)], "Stopped", true),
            ("no address", json!({"powerState": "PoweredOn", "biosUUID": "b"}), vec![], "Starting", true),
            ("running", on, not_updated(NO_MEMORY), "Running", true),
        ] {
            let vm = read(&status, json!([]), &events);
            assert!(format!("{:?}", vm.state).starts_with(expected), "{case}: {:?}", vm.state);
            assert_eq!(vm.anchor.is_some(), is_anchored, "{case}");
        }
    }

    #[test]
    fn drs_is_timed_only_once_it_can_have_been_asked() {
        let member = |name: &str, reason: &str, message: &str, second: u32| {
            let mut condition = not("PlacementReady", message);
            (condition["reason"], condition["lastTransitionTime"]) = (reason.into(), at(second).into());
            json!({"name": name, "conditions": [condition]})
        };
        let pending = member("web", "PendingPlacement", "", 10);
        for (members, events, expected) in [
            (json!([pending]), vec![], Some(10)),
            (json!([pending, member("db", "NotReady", "no such class", 20)]), vec![], Some(20)),
            (json!([pending, member("db", "NotReady", POLICY, 20)]), vec![], None),
            (json!([pending]), vec![event("ReconcileNormalFailure", "EOF", 30)], Some(30)),
            (json!([member("web", "NotReady", "no such class", 10)]), vec![], None),
        ] {
            let vm = read(&json!({}), members.clone(), &events);
            assert_eq!(json!(vm.awaits_zone_since), json!(expected.map(at)), "{members}");
            assert!(matches!(vm.state, VmState::Waiting(..)), "{members}");
        }
    }

    #[test]
    fn a_zone_comes_from_where_the_vm_is_and_else_from_its_groups_answer() {
        let member = |uid: &str, placement: Value| {
            let conditions = json!([{"type": "PlacementReady", "status": "True"}]);
            json!([{"name": "web", "uid": uid, "placement": placement, "conditions": conditions}])
        };
        for (status, members, expected) in [
            (json!({"zone": "a"}), member("u", json!({"zoneID": "b"})), Some("a")),
            (json!({}), member("u", json!({"zoneID": "b"})), Some("b")),
            (json!({}), member("of-an-earlier-vm", json!({"zoneID": "b"})), None),
            (json!({}), member("u", Value::Null), None),
        ] {
            assert_eq!(read(&status, members, &[]).zone.as_deref(), expected);
        }
    }
}
