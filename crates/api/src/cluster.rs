//! `BerthCluster` and its template.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Initialization, TemplateMetadata, VmOperatorClusterOptions, ZoneChoice, keys,
    schema::{self, DNS_LABEL, LABEL_KEY, LABEL_VALUE, SUBDOMAIN},
};

/// Where a cluster's VMs are created, and how its API server is reached.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, CustomResource, KubeSchema)]
#[kube(
    group = "infrastructure.cluster.x-k8s.io",
    version = "v1alpha1",
    kind = "BerthCluster",
    doc = "The infrastructure of one Cluster: where its VMs run, its zones and its API endpoint.",
    namespaced,
    status = "BerthClusterStatus",
    derive = "Default",
    derive = "PartialEq",
    category = "cluster-api",
    label("cluster.x-k8s.io/v1beta2", "v1alpha1"),
    validation = Rule::new("self.spec.backend == oldSelf.spec.backend").message("spec.backend is fixed after creation"),
    validation = Rule::new("self.spec.zoneKey == oldSelf.spec.zoneKey").message("spec.zoneKey is fixed after creation"),
    validation = Rule::new("has(self.spec.infrastructure) == has(oldSelf.spec.infrastructure) && \
        (!has(self.spec.infrastructure) || self.spec.infrastructure == oldSelf.spec.infrastructure)")
        .message("spec.infrastructure is fixed after creation; to rotate credentials, update the Secret"),
    printcolumn = r#"{"name":"Cluster","type":"string","jsonPath":".metadata.labels['cluster\\.x-k8s\\.io/cluster-name']"}"#,
    printcolumn = r#"{"name":"Backend","type":"string","jsonPath":".spec.backend"}"#,
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type=='Ready')].status"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type=='Ready')].reason"}"#,
    printcolumn = r#"{"name":"Endpoint","type":"string","jsonPath":".spec.controlPlaneEndpoint.host"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[x_kube(
    validation = Rule::new("!has(self.vmOperator) || self.backend == 'VMOperator'")
        .message("vmOperator needs backend: VMOperator").field_path(".vmOperator"),
    validation = Rule::new("self.backend != 'VMOperator' || self.zoneKey == 'topology.kubernetes.io/zone'")
        .message("VM Operator knows no other zoneKey than topology.kubernetes.io/zone; remove it").field_path(".zoneKey"),
    validation = Rule::new("self.backend != 'VMOperator' || self.?controlPlaneService.?type.orValue('LoadBalancer') in ['LoadBalancer', 'None']")
        .message("on VM Operator the type must be LoadBalancer or None").field_path(".controlPlaneService.type"),
    validation = Rule::new("self.backend == 'KubeVirt' || !has(self.zones) || self.zones.all(zone, !has(zone.infrastructure))")
        .message("only on KubeVirt can a zone have an infrastructure of its own; use spec.infrastructure").field_path(".zones"),
    validation = Rule::new("self.?vmOperator.?zoneChoice.orValue('') != 'DRS' || !has(self.zones) || size(self.zones) == 0")
        .message("DRS chooses among all zones of the namespace; remove zones or vmOperator.zoneChoice").field_path(".zones")
)]
#[serde(rename_all = "camelCase")]
pub struct BerthClusterSpec {
    /// The virtualization API that runs the VMs. Fixed after creation.
    #[serde(default)]
    pub backend: BackendKind,
    /// Another Kubernetes cluster to run the VMs in. When omitted, they run in the management cluster, in the
    /// Cluster's namespace. Fixed after creation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub infrastructure: Option<Infrastructure>,
    /// The zones that machines may use. When omitted, they are discovered from the hosts' labels, or from a
    /// Supervisor's Zones.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100))]
    #[x_kube(merge_strategy = ListMerge::Map(vec!["name".into()]))]
    pub zones: Vec<Zone>,
    /// The host label whose values are the zones. A rack label works too. Fixed after creation.
    #[serde(default = "default_zone_key")]
    #[schemars(length(max = 317), regex(pattern = LABEL_KEY))]
    pub zone_key: String,
    /// What the VMs' network can do.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub network: Option<Network>,
    /// The address of the cluster's API server. When omitted, Berth writes its Service's address here.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub control_plane_endpoint: Option<Endpoint>,
    /// The Service in front of the control-plane VMs. If you give the endpoint yourself, Berth creates a Service
    /// only when this field asks for one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub control_plane_service: Option<ControlPlaneService>,

    /// Settings that only VM Operator understands.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vm_operator: Option<VmOperatorClusterOptions>,
}

fn default_zone_key() -> String {
    keys::ZONE_LABEL.into()
}

impl BerthCluster {
    /// Whether Berth keeps a Service in front of the control plane: it is asked for, or the endpoint comes from it.
    pub fn has_service(&self, cluster: &crate::capi::Cluster) -> bool {
        let has_annotation = |key: &str| self.metadata.annotations.as_ref().is_some_and(|all| all.contains_key(key));
        let is_wanted = self.spec.control_plane_service.is_some() || has_annotation(crate::keys::OWN_ENDPOINT);
        let is_refused =
            self.spec.control_plane_service.as_ref().is_some_and(|service| service.type_ == ServiceType::None);
        !is_refused && self.manager().is_none() && (is_wanted || !self.has_endpoint(cluster))
    }

    /// The controller that manages it in Berth's place. The name may be empty.
    pub fn manager(&self) -> Option<&str> {
        self.metadata.annotations.as_ref()?.get(keys::capi::MANAGED_BY).map(String::as_str)
    }

    /// Whether the control plane's endpoint is known, here or on the Cluster.
    pub fn has_endpoint(&self, cluster: &crate::capi::Cluster) -> bool {
        self.spec.control_plane_endpoint.is_some() || !cluster.spec.control_plane_endpoint.host.is_empty()
    }
}

impl BerthClusterSpec {
    /// Whether a VM keeps its address when it moves or restarts.
    pub fn has_persistent_addresses(&self) -> bool {
        self.network.as_ref().is_some_and(|network| network.persistent_addresses)
    }

    /// Whether the platform's own scheduler chooses the zones of the first pools.
    pub fn leaves_first_zones_to_platform(&self) -> bool {
        self.vm_operator.as_ref().is_some_and(|options| options.zone_choice == ZoneChoice::Drs)
    }
}

/// A virtualization API.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum BackendKind {
    /// KubeVirt VirtualMachines.
    #[default]
    KubeVirt,
    /// VirtualMachines of VM Operator, on a vSphere Supervisor.
    #[serde(rename = "VMOperator")]
    VmOperator,
}

/// A Kubernetes cluster that runs VMs.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Infrastructure {
    /// A Secret in the Cluster's namespace, with a kubeconfig under the key `kubeconfig` or `value`. It must be
    /// self-contained: no exec plugin, auth provider or file path.
    #[schemars(length(max = 253), regex(pattern = SUBDOMAIN))]
    pub kubeconfig_secret_name: String,
    /// The namespace for the VMs. When omitted, it is the kubeconfig's namespace at first use, else the Cluster's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), regex(pattern = DNS_LABEL))]
    pub namespace: Option<String>,
}

/// A zone that machines may use.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[x_kube(
    validation = Rule::new("has(self.infrastructure) == has(oldSelf.infrastructure) && \
        (!has(self.infrastructure) || self.infrastructure == oldSelf.infrastructure)")
        .message("a zone's infrastructure is fixed; add a zone of another name, and roll the machines there")
)]
#[serde(rename_all = "camelCase")]
pub struct Zone {
    /// A value of the `zoneKey` label.
    #[schemars(length(min = 1, max = 63), regex(pattern = LABEL_VALUE))]
    pub name: String,
    /// Whether control-plane machines may run here.
    #[serde(default = "yes")]
    pub control_plane: bool,
    /// The KubeVirt cluster that has this zone. When omitted, it is that of `spec.infrastructure`. If no host there has
    /// the `zoneKey` label, the zone is all of its hosts. Fixed for as long as the zone is listed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub infrastructure: Option<Infrastructure>,
}

/// A zone that takes new machines.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FailureDomain {
    /// The zone's name.
    #[schemars(length(min = 1, max = 63), regex(pattern = LABEL_VALUE))]
    pub name: String,
    /// Whether the control plane's provider may choose it.
    #[serde(default = "yes")]
    pub control_plane: bool,
}

fn yes() -> bool {
    true
}

/// What the VMs' network can do.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Network {
    /// Set this only if the network plugin keeps a VM's address when the VM moves or restarts. VMs created from
    /// then on may live-migrate and restart. With a plugin that does not, a migration cuts the guest off.
    #[serde(default)]
    pub persistent_addresses: bool,
}

/// A host and port.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Endpoint {
    /// A DNS name or an IP address.
    #[schemars(length(min = 1, max = 512))]
    pub host: String,
    /// The TCP port.
    #[serde(default = "api_server_port")]
    #[schemars(range(min = 1, max = 65535))]
    pub port: u16,
}

fn api_server_port() -> u16 {
    keys::API_SERVER_PORT
}

/// The Service in front of the control-plane VMs.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
pub struct ControlPlaneService {
    /// With LoadBalancer the endpoint is the first ingress address; with ClusterIP or NodePort it is the cluster IP.
    /// With None there is no Service, and Berth waits for someone to write the endpoint here or on the Cluster, as the
    /// provider of a hosted control plane does.
    #[serde(default, rename = "type")]
    pub type_: ServiceType,
    /// Labels for the Service.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "schema::labels")]
    pub labels: BTreeMap<String, String>,
    /// Annotations for the Service, such as a load balancer's settings.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
    /// More TCP ports of the control-plane VMs to serve, beside the API server's. An RKE2ControlPlane gets 9345 unasked.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    #[x_kube(
        merge_strategy = ListMerge::Map(vec!["name".into()]),
        validation = Rule::new("self.all(one, one.name != 'api')")
            .message("the name api is that of the API server's port; choose another"),
        validation = Rule::new("self.all(one, self.exists_one(other, other.port == one.port))")
            .message("a port is listed twice; remove one")
    )]
    pub extra_ports: Vec<ExtraPort>,
}

/// A port that the Service passes on to the same port of the control-plane VMs.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ExtraPort {
    /// Its name in the Service.
    #[schemars(length(max = 63), regex(pattern = DNS_LABEL))]
    pub name: String,
    /// Its number.
    #[schemars(range(min = 1, max = 65535))]
    pub port: u16,
}

/// A type of Kubernetes Service.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ServiceType {
    /// Reachable from outside the infrastructure cluster.
    #[default]
    LoadBalancer,
    /// Reachable from inside it.
    ClusterIP,
    /// Reachable from inside it, and at a port on each host.
    NodePort,
    /// No Service.
    None,
}

/// What Berth has observed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BerthClusterStatus {
    /// Provisioned once the endpoint and the zones are known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub initialization: Option<Initialization>,
    /// The zones, as Cluster API reads them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100))]
    pub failure_domains: Vec<FailureDomain>,
    /// Each condition and reason is explained in docs/conditions.md.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::conditions")]
    pub conditions: Vec<Condition>,
}

/// A pattern for BerthClusters.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, CustomResource, JsonSchema)]
#[kube(
    group = "infrastructure.cluster.x-k8s.io",
    version = "v1alpha1",
    kind = "BerthClusterTemplate",
    doc = "The pattern from which a ClusterClass makes BerthClusters.",
    namespaced,
    category = "cluster-api",
    label("cluster.x-k8s.io/v1beta2", "v1alpha1"),
    printcolumn = r#"{"name":"Backend","type":"string","jsonPath":".spec.template.spec.backend"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
pub struct BerthClusterTemplateSpec {
    /// What each BerthCluster is made from. Fixed after creation.
    pub template: ClusterTemplateBody,
}

/// What each BerthCluster is made from.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ClusterTemplateBody {
    /// Labels and annotations for the BerthCluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub metadata: Option<TemplateMetadata>,
    /// The BerthCluster's spec.
    pub spec: BerthClusterSpec,
}
