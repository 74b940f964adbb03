//! Control planes of any provider, reduced to how many machines they want, of what, and how they roll.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::Value;

use crate::{
    self as berth_api,
    capi::{MachineSpec, Reference, Rollout, Strategy},
    names, partial_resource,
};

/// The API group of them all.
pub const GROUP: &str = "controlplane.cluster.x-k8s.io";

/// The kinds that have no Machines.
pub const HOSTED_KINDS: [&str; 5] =
    ["HostedControlPlane", "K0smotronControlPlane", "KamajiControlPlane", "LabControlPlane", "StewardControlPlane"];

partial_resource! {
    /// That of any of the [providers](crate::providers). Whoever asks for it says which.
    pub struct ControlPlane("controlplane.cluster.x-k8s.io", "v1beta2", "controlplanes", NamespaceResourceScope) {
        spec: ControlPlaneSpec,
    }
}

/// What the providers' specs have in common.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(from = "WrittenSpec")]
pub struct ControlPlaneSpec {
    /// Every provider takes none to mean one.
    pub replicas: Option<u32>,
    /// Of Kubernetes.
    pub version: String,
    /// Its machines' template.
    pub infrastructure_ref: Reference,
    /// How it replaces them.
    pub strategy: Strategy,
    /// It moves to another version with the machines that it has.
    pub upgrades_in_place: bool,
    /// The port that kubeadm is told to give the API servers, if any.
    pub bind_port: Option<u16>,
    /// A hash of each setting of its machines' bootstrap. The settings themselves may hold credentials.
    pub settings: BTreeSet<String>,
}

/// Every place where some provider, in some version, keeps those.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WrittenSpec {
    replicas: Option<u32>,
    version: String,
    machine_template: MachineTemplate,
    infrastructure_template: Reference,
    infrastructure_ref: Reference,
    rollout: Rollout,
    rollout_strategy: Option<Strategy>,
    update_strategy: Option<String>,
    kubeadm_config_spec: Value,
    control_plane_config: Value,
    kthrees_config_spec: Value,
    k0s_config_spec: Value,
    server_config: Value,
    agent_config: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct MachineTemplate {
    spec: MachineSpec,
    infrastructure_ref: Reference,
}

impl From<WrittenSpec> for ControlPlaneSpec {
    fn from(written: WrittenSpec) -> Self {
        let references = [
            written.machine_template.spec.infrastructure_ref,
            written.machine_template.infrastructure_ref,
            written.infrastructure_template,
            written.infrastructure_ref,
        ];
        let port_under = |part: &str| {
            let port = written.kubeadm_config_spec.pointer(&format!("{part}/localAPIEndpoint/bindPort"))?;
            u16::deserialize(port).ok().filter(|port| *port != 0)
        };
        let k0s_strategy = written.update_strategy.as_deref();
        let k0s_strategy = k0s_strategy.or(written.k0s_config_spec.is_object().then_some("InPlace"));
        let deletes_first = k0s_strategy == Some("RecreateDeleteFirst") && written.replicas >= Some(3);
        let mut settings = BTreeSet::new();
        for config in [
            &written.kubeadm_config_spec,
            &written.control_plane_config,
            &written.kthrees_config_spec,
            &written.k0s_config_spec,
            &written.server_config,
            &written.agent_config,
        ] {
            add_settings("", config, &mut settings);
        }
        Self {
            replicas: written.replicas,
            infrastructure_ref: references.into_iter().find(|one| !one.name.is_empty()).unwrap_or_default(),
            strategy: match deletes_first {
                true => Strategy::without_surge(),
                false => written.rollout_strategy.unwrap_or(written.rollout.strategy),
            },
            upgrades_in_place: k0s_strategy == Some("InPlace"),
            bind_port: port_under("/initConfiguration").or(port_under("/joinConfiguration/controlPlane")),
            version: written.version,
            settings,
        }
    }
}

/// Settings of kubeadm for which no machine is replaced. Either v1beta2 has dropped them, or its controller does not compare them.
const IGNORED_SETTINGS: [&str; 17] = [
    "/clusterConfiguration/apiServer/timeoutForControlPlane",
    "/clusterConfiguration/apiVersion",
    "/clusterConfiguration/clusterName",
    "/clusterConfiguration/controlPlaneEndpoint",
    "/clusterConfiguration/dns",
    "/clusterConfiguration/kind",
    "/clusterConfiguration/kubernetesVersion",
    "/clusterConfiguration/networking",
    "/initConfiguration/apiVersion",
    "/initConfiguration/kind",
    "/initConfiguration/timeouts/controlPlaneComponentHealthCheckSeconds",
    "/joinConfiguration/apiVersion",
    "/joinConfiguration/discovery",
    "/joinConfiguration/kind",
    "/joinConfiguration/timeouts/controlPlaneComponentHealthCheckSeconds",
    "/joinConfiguration/timeouts/tlsBootstrapSeconds",
    "/useExperimentalRetryJoin",
];

/// A hash of each setting of a bootstrap configuration, the same in either version of Cluster API.
pub fn settings_of(config: &Value) -> BTreeSet<String> {
    let mut settings = BTreeSet::new();
    add_settings("", config, &mut settings);
    settings
}

/// What is empty or the default counts as absent, and flags count the same as a map and as a list of names and values.
fn add_settings(path: &str, value: &Value, settings: &mut BTreeSet<String>) {
    match value {
        _ if IGNORED_SETTINGS.contains(&path) => {}
        Value::String(text) if path.ends_with("/nodeRegistration/imagePullPolicy") && text == "IfNotPresent" => {}
        Value::Object(fields) => {
            fields.iter().for_each(|(key, field)| add_settings(&format!("{path}/{key}"), field, settings));
        }
        Value::Array(items) => {
            for (position, item) in items.iter().enumerate() {
                match item["name"].as_str().zip(item.get("value")) {
                    Some((name, flag)) => add_settings(&format!("{path}/{name}"), flag, settings),
                    None => add_settings(&format!("{path}/{position}"), item, settings),
                }
            }
        }
        Value::Null | Value::Bool(false) => {}
        Value::String(text) if text.is_empty() || (path, text.as_str()) == ("/format", "cloud-config") => {}
        Value::String(text) => _ = settings.insert(names::hash(&format!("{path}={text}"), 16)),
        other => _ = settings.insert(names::hash(&format!("{path}={other}"), 16)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_field_that_v1beta2_has_dropped_is_no_setting() {
        let flags = json!({"extraArgs": [{"name": "v", "value": "2"}]});
        let served = settings_of(&json!({"clusterConfiguration": {"apiServer": flags}}));
        let older = |level: &str| {
            let api_server = json!({"extraArgs": {"v": level}, "timeoutForControlPlane": "4m"});
            let cluster =
                json!({"apiServer": api_server, "networking": {"podSubnet": "192.0.2.0/24"}, "clusterName": "oak"});
            settings_of(&json!({"clusterConfiguration": cluster, "useExperimentalRetryJoin": true}))
        };
        assert_eq!([older("2") == served, older("3") == served], [true, false]);
    }
}
