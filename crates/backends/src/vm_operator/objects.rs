//! The fields of VM Operator's kinds that Berth reads.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
};

use berth_api::{Quantity, keys, partial_resource};
use kube::ResourceExt;
use serde::{Deserialize, Deserializer, de::IgnoredAny};

use crate::{cluster::Cached, hosts::Condition, steward::keep_identity};

partial_resource! {
    pub(crate) struct VirtualMachine("vmoperator.vmware.com", "v1alpha5", "virtualmachines", NamespaceResourceScope) {
        spec: VmSpec,
        status: VmStatus,
    }
}

partial_resource! {
    pub(crate) struct VirtualMachineGroup("vmoperator.vmware.com", "v1alpha5", "virtualmachinegroups", NamespaceResourceScope) {
        spec: Members,
        status: Verdicts,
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

impl Cached for VirtualMachine {
    fn trim(&mut self) {
        let zone = self.labels_mut().remove(keys::ZONE_LABEL);
        keep_identity(self);
        self.status.zone = self.status.zone.take().or(zone).filter(|zone| !zone.is_empty());
        self.status.conditions.retain(|condition| condition.status == "False");
    }
}

impl Cached for VirtualMachineGroup {}
impl Cached for VirtualMachineSetResourcePolicy {}
impl Cached for VirtualMachineClass {}
impl Cached for Zone {}
impl Cached for AvailabilityZone {}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct VmSpec {
    pub group_name: String,
    pub reserved: Reserved,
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
    pub network: Addresses,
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

/// The names that a group lists.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(from = "RawGroupSpec")]
pub(crate) struct Members(pub BTreeSet<String>);

/// What the group's placement said of members that DRS was asked about, by name.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Verdicts(pub BTreeMap<String, Verdict>);

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Verdict {
    /// A verdict on an earlier VM of the same name does not count. A refusal may have none.
    pub uid: Option<String>,
    /// The zone, or why there is none.
    pub zone: Result<String, String>,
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

impl<'de> Deserialize<'de> for Verdicts {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let verdict = |member: RawMember| {
            let placed = member.conditions.into_iter().find(|condition| condition.r#type == "PlacementReady")?;
            let zone = match (&*placed.status, &*placed.reason) {
                ("True", _) => Ok(member.placement?.zone),
                (_, "PendingPlacement") => return None,
                (_, reason) if placed.message.is_empty() => Err(reason.into()),
                _ => Err(placed.message.into()),
            };
            Some((member.name, Verdict { uid: member.uid.filter(|uid| !uid.is_empty()), zone }))
        };
        Ok(Self(RawMembers::deserialize(deserializer)?.members.into_iter().filter_map(verdict).collect()))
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
