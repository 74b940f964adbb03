//! The fields of Cluster API's IPAM contract that Berth reads.
#![allow(missing_docs, reason = "Cluster API documents its fields")]

use serde::Deserialize;

use crate::{self as berth_api, capi::Reference, partial_resource};

partial_resource! {
    pub struct IPAddressClaim("ipam.cluster.x-k8s.io", "v1beta2", "ipaddressclaims", NamespaceResourceScope) {
        spec: ClaimSpec,
        status: ClaimStatus,
    }
}

partial_resource! {
    pub struct IPAddress("ipam.cluster.x-k8s.io", "v1beta2", "ipaddresses", NamespaceResourceScope) {
        spec: AddressSpec,
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimSpec {
    pub pool_ref: Reference,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimStatus {
    pub address_ref: Reference,
    conditions: Vec<ClaimCondition>,
    deprecated: Deprecated,
}

/// Where the conditions of a provider that writes v1beta1 appear.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Deprecated {
    v1beta1: OlderStatus,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
struct OlderStatus {
    conditions: Vec<ClaimCondition>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ClaimCondition {
    r#type: String,
    status: String,
    pub reason: String,
    pub message: String,
}

impl ClaimStatus {
    /// Why the provider has given no address, if it says.
    pub fn refusal(&self) -> Option<&ClaimCondition> {
        let mut conditions = self.conditions.iter().chain(&self.deprecated.v1beta1.conditions);
        conditions.find(|condition| condition.r#type == "Ready" && condition.status == "False")
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct AddressSpec {
    pub address: String,
    pub prefix: u8,
    pub gateway: String,
}
