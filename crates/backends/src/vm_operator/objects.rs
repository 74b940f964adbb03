//! The fields of VM Operator's kinds that Berth reads.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
};

use berth_api::{NetworkReference, Quantity, keys, partial_resource};
use berth_model::{Cached, has_label};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, Time};
use kube::ResourceExt;
use serde::{Deserialize, Deserializer, de::IgnoredAny};

use super::messages;
use crate::{hosts::Condition, ownership::keep_identity};

pub(super) const PLACEMENT: &str = "VirtualMachineConditionPlacementReady";

partial_resource! {
    pub(crate) struct VirtualMachine("vmoperator.vmware.com", "v1alpha5", "virtualmachines", NamespaceResourceScope) {
        spec: VmSpec,
        /// The id of the cluster, if it is of a control plane.
        #[serde(skip)]
        control_plane_of: Option<String>,
        status: VmStatus,
    }
}

partial_resource! {
    pub(crate) struct VirtualMachineGroup("vmoperator.vmware.com", "v1alpha5", "virtualmachinegroups", NamespaceResourceScope) {
        spec: Members,
        status: Answers,
    }
}

partial_resource! {
    pub(crate) struct VirtualMachineSetResourcePolicy(
        "vmoperator.vmware.com", "v1alpha5", "virtualmachinesetresourcepolicies", NamespaceResourceScope
    ) {}
}

partial_resource! {
    pub(super) struct VirtualMachineClass("vmoperator.vmware.com", "v1alpha5", "virtualmachineclasses", NamespaceResourceScope) {
        spec: ClassSpec,
    }
}

partial_resource! {
    pub(super) struct Zone("topology.tanzu.vmware.com", "v1alpha1", "zones", NamespaceResourceScope) {}
}

partial_resource! {
    pub(super) struct AvailabilityZone("topology.tanzu.vmware.com", "v1alpha1", "availabilityzones", ClusterResourceScope) {}
}

partial_resource! {
    pub(super) struct Network("netoperator.vmware.com", "v1alpha1", "networks", NamespaceResourceScope) {}
}

partial_resource! {
    pub(super) struct Event("", "v1", "events", NamespaceResourceScope) {
        involved_object: Subject,
        reason: String,
        message: String,
        last_timestamp: Option<Time>,
        event_time: Option<MicroTime>,
        series: Option<Series>,
    }
}

impl Event {
    /// Whether it tells why a reconcile of the VM failed.
    pub(super) fn is_failure(&self) -> bool {
        self.is_of_update() || ["CreateFailure", "ReconcileNormalFailure"].contains(&self.reason.as_str())
    }

    /// Whether the VM existed in vCenter by then.
    pub(super) fn is_of_update(&self) -> bool {
        self.reason == "UpdateFailure"
    }

    /// When it last happened. Kubernetes' two event APIs keep that in different fields.
    pub(super) fn time(&self) -> Option<Time> {
        let precise = self.series.as_ref().and_then(|series| series.last_observed_time.as_ref());
        let precise = precise.or(self.event_time.as_ref()).map(|time| Time(time.0));
        precise.or(self.last_timestamp.clone()).or(self.creation_timestamp())
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct Subject {
    pub name: String,
    pub uid: String,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Series {
    last_observed_time: Option<MicroTime>,
}

impl Cached for VirtualMachine {
    fn trim(&mut self) {
        let zone = self.labels_mut().remove(keys::ZONE_LABEL);
        if has_label(self, keys::capi::ROLE, "control-plane") {
            self.control_plane_of = self.labels_mut().remove(keys::CLUSTER);
        }
        if self.control_plane_of.is_none() {
            self.spec.network = Interfaces::default();
        }
        keep_identity(self);
        let is_placement = |condition: &Condition| condition.r#type == PLACEMENT && condition.status == "True";
        self.status.is_placed |= self.status.conditions.iter().any(is_placement);
        self.status.zone = self.status.zone.take().or(zone).filter(|zone| !zone.is_empty());
        self.status.conditions.retain(|condition| condition.status == "False");
    }
}

impl Cached for VirtualMachineGroup {}
impl Cached for VirtualMachineSetResourcePolicy {}
impl Cached for VirtualMachineClass {}
impl Cached for Event {}
impl Cached for Network {}
impl Cached for Zone {}
impl Cached for AvailabilityZone {}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct VmSpec {
    pub group_name: String,
    pub reserved: Reserved,
    pub power_state: String,
    pub volumes: Vec<Volume>,
    /// Kept only for a control plane.
    pub network: Interfaces,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Volume {
    pub name: String,
    pub persistent_volume_claim: ClaimName,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ClaimName {
    pub claim_name: String,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Interfaces {
    pub interfaces: Vec<Interface>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Interface {
    pub network: Option<NetworkName>,
}

/// A [`NetworkReference`] as the operator's webhook completes it. The namespace's default network has no name.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct NetworkName {
    pub name: String,
    pub kind: String,
}

impl From<&NetworkReference> for NetworkName {
    fn from(reference: &NetworkReference) -> Self {
        Self { name: reference.name.clone(), kind: reference.kind.clone().unwrap_or_default() }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct VolumeStatus {
    pub name: String,
    pub attached: bool,
    pub error: String,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Reserved {
    pub resource_policy_name: String,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct VmStatus {
    /// Where it is. Until it is anywhere, where its label sends it.
    pub zone: Option<String>,
    pub node_name: Option<String>,
    pub power_state: String,
    #[serde(rename = "biosUUID")]
    pub bios_uuid: String,
    /// Its id in vCenter.
    #[serde(rename = "uniqueID")]
    pub unique_id: String,
    pub network: Addresses,
    pub volumes: Vec<VolumeStatus>,
    /// Its placement condition is true.
    #[serde(skip)]
    pub is_placed: bool,
    /// Only those that are false.
    pub conditions: Vec<Condition>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Addresses {
    #[serde(rename = "primaryIP4")]
    pub v4: String,
    #[serde(rename = "primaryIP6")]
    pub v6: String,
}

impl Addresses {
    pub(super) fn all(&self) -> Vec<String> {
        [&self.v4, &self.v6].into_iter().filter(|ip| !ip.is_empty()).cloned().collect()
    }
}

/// The names that a group lists.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(from = "RawGroupSpec")]
pub(crate) struct Members(pub BTreeSet<String>);

/// What the group's placement says of the members that it chooses a zone for.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Answers {
    /// By name, each with the uid of the VM that it is meant for, if the operator gives one.
    pub members: BTreeMap<String, (Option<String>, Answer)>,
    /// The last change to a member that has no place. `None` while one's policies keep DRS from being asked.
    pub asked_since: Option<Time>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Answer {
    Zone(String),
    /// DRS is being asked, or has refused. The operator only logs a refusal.
    Pending,
    /// DRS cannot be asked yet, for this reason.
    NotReady(String),
}

impl Answers {
    /// An answer for an earlier VM of the same name does not count.
    pub(super) fn answer_for(&self, name: &str, uid: &str) -> Option<&Answer> {
        let (meant_for, answer) = self.members.get(name)?;
        meant_for.as_ref().is_none_or(|meant_for| meant_for == uid).then_some(answer)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawGroupSpec {
    boot_order: Vec<RawMembers<RawName>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawMembers<Member: Default> {
    members: Vec<Member>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawName {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawMember<'a> {
    name: String,
    uid: Option<String>,
    placement: Option<RawPlacement>,
    #[serde(borrow)]
    conditions: Vec<RawCondition<'a>>,
}

/// Borrowed, since every change to a group brings the conditions of all its members.
#[derive(Default, Deserialize)]
#[serde(default)]
struct RawCondition<'a> {
    #[serde(borrow)]
    r#type: Cow<'a, str>,
    #[serde(borrow)]
    status: Cow<'a, str>,
    #[serde(borrow)]
    reason: Cow<'a, str>,
    #[serde(borrow)]
    message: Cow<'a, str>,
    #[serde(borrow, rename = "lastTransitionTime")]
    since: Cow<'a, str>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawPlacement {
    #[serde(rename = "zoneID")]
    zone: String,
}

impl From<RawGroupSpec> for Members {
    fn from(raw: RawGroupSpec) -> Self {
        Self(raw.boot_order.into_iter().flat_map(|step| step.members).map(|member| member.name).collect())
    }
}

impl<'de> Deserialize<'de> for Answers {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut answers = Self::default();
        let mut awaits_policies = false;
        for member in RawMembers::<RawMember>::deserialize(deserializer)?.members {
            let Some(placed) = member.conditions.iter().find(|condition| condition.r#type == "PlacementReady") else {
                continue;
            };
            let answer = match (&*placed.status, &*placed.reason, member.placement) {
                ("True", _, Some(placement)) => Answer::Zone(placement.zone),
                ("True", _, None) => continue,
                (_, "PendingPlacement", _) => Answer::Pending,
                (_, reason, _) if placed.message.is_empty() => Answer::NotReady(reason.into()),
                _ => Answer::NotReady(placed.message.to_string()),
            };
            if placed.status != "True" {
                answers.asked_since = answers.asked_since.max(placed.since.parse().ok().map(Time));
                awaits_policies |= messages::is_policy_wait(&placed.message);
            }
            answers.members.insert(member.name, (member.uid.filter(|uid| !uid.is_empty()), answer));
        }
        if awaits_policies {
            answers.asked_since = None;
        }
        Ok(answers)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct ClassSpec {
    pub hardware: Hardware,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct Hardware {
    pub cpus: u32,
    pub memory: Quantity,
    pub devices: Devices,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Devices {
    pub vgpu_devices: Vec<IgnoredAny>,
}
