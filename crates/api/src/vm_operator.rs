//! Settings that only vSphere's VM Operator understands.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::schema::SUBDOMAIN;

/// A cluster's settings for VM Operator.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct VmOperatorClusterOptions {
    /// Who chooses the zones of the cluster's first pools. With DRS they are submitted as one batch, and Berth
    /// records the answer. Later pools, and those with disks or zone rules, are Berth's choice either way.
    #[serde(default)]
    pub zone_choice: ZoneChoice,
}

/// Who chooses a zone.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum ZoneChoice {
    /// Berth, at once and for each pool.
    #[default]
    Berth,
    /// vSphere's scheduler, which sees capacity.
    #[serde(rename = "DRS")]
    Drs,
}

/// A machine's settings for VM Operator.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct VmOperatorOptions {
    /// The VirtualMachineClass, which gives the CPUs, memory and GPUs.
    #[schemars(length(max = 253), regex(pattern = SUBDOMAIN))]
    pub class_name: String,

    /// The storage class of the boot disk, and of new disks that name none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = SUBDOMAIN))]
    pub storage_class: Option<String>,

    /// A network for each of the guest's interfaces, from eth0 on. When omitted, the namespace's default.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 10))]
    pub networks: Vec<NetworkReference>,

    /// The oldest virtual hardware version that will do.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 13, max = 1000))]
    pub min_hardware_version: Option<u32>,
}

/// A network in the VM's namespace.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NetworkReference {
    /// Its name.
    #[schemars(length(max = 253), regex(pattern = SUBDOMAIN))]
    pub name: String,

    /// Network, VirtualNetwork, Subnet or SubnetSet. When omitted, the Supervisor's usual one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 63))]
    pub kind: Option<String>,

    /// The API group and version of that kind.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 317))]
    pub api_version: Option<String>,
}

pub(crate) mod rules {
    use kube::core::Rule;

    /// Refuses a machine's `field`, a dotted path, beside `vmOperator`.
    pub(crate) fn without(field: &str, instead: &str) -> Rule {
        Rule::new(format!("!has(self.vmOperator) || !self.?{}.hasValue()", field.replace('.', ".?")))
            .message(format!("{field} cannot be used with vmOperator; {instead}").as_str())
            .field_path(format!(".{field}"))
    }

    pub(crate) fn without_host_rule(field: &str) -> Rule {
        without(&format!("placement.{field}"), "remove it, since vSphere alone chooses hosts")
    }
}
