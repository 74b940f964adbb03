//! `BerthMachine` and its template.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    str::FromStr,
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    AddressPool, Initialization, KubeVirtOptions, MachineNetwork, Placement, Quantity, TemplateMetadata,
    VmOperatorOptions, naming,
    passthrough::rules,
    schema::{self, DNS_LABEL, SUBDOMAIN},
    vm_operator::rules::{without, without_host_rule},
};

/// One VM's size, disks and placement.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, CustomResource, KubeSchema)]
#[kube(
    group = "infrastructure.cluster.x-k8s.io",
    version = "v1alpha1",
    kind = "BerthMachine",
    doc = "The VM of one Machine. Its spec is fixed after creation, apart from what Berth fills in.",
    namespaced,
    status = "BerthMachineStatus",
    derive = "Default",
    derive = "PartialEq",
    category = "cluster-api",
    label("cluster.x-k8s.io/v1beta2", "v1alpha1"),
    validation = Rule::new("!has(oldSelf.spec.architecture) || \
        (has(self.spec.architecture) && self.spec.architecture == oldSelf.spec.architecture)")
        .message("spec.architecture is fixed once set"),
    validation = Rule::new("!has(oldSelf.spec.providerID) || \
        (has(self.spec.providerID) && self.spec.providerID == oldSelf.spec.providerID)")
        .message("spec.providerID is fixed once set"),
    printcolumn = r#"{"name":"Cluster","type":"string","jsonPath":".metadata.labels['cluster\\.x-k8s\\.io/cluster-name']"}"#,
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type=='Ready')].status"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type=='Ready')].reason"}"#,
    printcolumn = r#"{"name":"Zone","type":"string","jsonPath":".status.failureDomain"}"#,
    printcolumn = r#"{"name":"Host","type":"string","jsonPath":".status.host"}"#,
    printcolumn = r#"{"name":"Provider ID","type":"string","jsonPath":".spec.providerID","priority":1}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[x_kube(
    validation = rules::cpus_given(),
    validation = rules::cpus_given_once(),
    validation = rules::memory_given(),
    validation = rules::memory_given_once(),
    validation = rules::image_given(),
    validation = rules::image_given_once(),
    validation = rules::architecture_given_once(),
    validation = without("cpus", "remove it, since the class gives the CPUs"),
    validation = without("memory", "remove it, since the class gives the memory"),
    validation = without("kubevirt", "keep the one of the cluster's backend"),
    validation = without_host_rule("maxPerHost"),
    validation = without_host_rule("nodeSelector"),
    validation = without_host_rule("nodeAffinity"),
    validation = without_host_rule("tolerations"),
    validation = without_host_rule("topologySpreadConstraints"),
    validation = without("networks", "use vmOperator.networks"),
    validation = without("rootDisk.cloneFrom", "name a VirtualMachineImage in image"),
    validation = Rule::new("!has(self.rootDisk) || has(self.image) || has(self.rootDisk.cloneFrom)")
        .message("rootDisk is filled from image; set image too, or rootDisk.cloneFrom").field_path(".image"),
    validation = Rule::new("!has(self.image) || !self.?rootDisk.?cloneFrom.hasValue()")
        .message("image and rootDisk.cloneFrom both fill the root disk; remove one").field_path(".image")
)]
#[serde(rename_all = "camelCase")]
pub struct BerthMachineSpec {
    /// Set by Berth once the VM has run. It matches the guest Node's providerID.
    #[serde(default, rename = "providerID", skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 512))]
    pub provider_id: Option<String>,
    /// Virtual CPUs. Omit it when an instancetype, the passthrough or a class gives them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 1024))]
    pub cpus: Option<u32>,
    /// The guest's memory, such as `8Gi`. Omit it when an instancetype, the passthrough or a class gives it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory: Option<Quantity>,
    /// A container disk image to boot. With `rootDisk`, an http or https URL of a disk image works too. Omit it
    /// with `rootDisk.cloneFrom`, or when the passthrough gives the boot volume. On VM Operator, the name of a VirtualMachineImage.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 2048), regex(pattern = r"^\S+$"))]
    pub image: Option<String>,
    /// The CPU architecture. When omitted, it is the pool's recorded one, else the only one among eligible hosts,
    /// else amd64. Berth writes it to each BerthMachine before the first boot, and it is then fixed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub architecture: Option<Architecture>,
    /// A persistent root disk, filled from `image` or cloned, and deleted with the machine. When omitted, the VM runs from an
    /// ephemeral container disk. On VM Operator it only sizes the boot disk, which always persists.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub root_disk: Option<RootDisk>,
    /// More disks. The guest sees each one's name as its serial number.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    #[x_kube(merge_strategy = ListMerge::Map(vec!["name".into()]))]
    pub disks: Vec<Disk>,
    /// The VM's interfaces, each a bridge unless the passthrough has an interface of that name. The first with a
    /// gateway or DHCP gives the default route. When omitted, the pod network, as a bridge named `default`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    #[x_kube(
        merge_strategy = ListMerge::Map(vec!["name".into()]),
        validation = Rule::new("size(self.filter(network, !has(network.multus))) <= 1")
            .message("only one can be the pod network; set multus on the others")
    )]
    pub networks: Vec<MachineNetwork>,
    /// How the VM is named. By default it takes the Machine's name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub naming: Option<Naming>,
    /// Where the VM may run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub placement: Option<Placement>,
    /// Anything else that KubeVirt offers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kubevirt: Option<KubeVirtOptions>,

    /// The class, storage and networks of a VM on VM Operator, which requires it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vm_operator: Option<VmOperatorOptions>,
}

impl BerthMachineSpec {
    /// The entries of `addressesFromPools` in all of its networks.
    pub fn address_pools(&self) -> impl Iterator<Item = &AddressPool> {
        self.networks.iter().flat_map(|network| &network.addresses_from_pools)
    }

    /// The first of its disks that exists apart from the machine.
    pub fn named_claim(&self) -> Option<&str> {
        self.disks.iter().find_map(|disk| disk.claim_name.as_deref())
    }

    /// The zones in which each of its networks has an address. `None` for any.
    pub fn zones_with_addresses(&self) -> Option<BTreeSet<String>> {
        self.networks.iter().filter_map(MachineNetwork::zones).reduce(|common, zones| &common & &zones)
    }

    /// Whether all of its interfaces keep their addresses when the VM moves or restarts, whatever the network plugin does.
    pub fn keeps_addresses(&self) -> bool {
        !self.networks.is_empty() && self.networks.iter().all(MachineNetwork::keeps_address)
    }

    /// Whether `networks` leaves out the pod network, which is the only one that a Service leads to.
    pub fn is_off_pod_network(&self) -> bool {
        !self.networks.is_empty() && self.networks.iter().all(|network| network.multus.is_some())
    }
}

/// A CPU architecture.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Architecture {
    /// x86-64.
    #[default]
    Amd64,
    /// 64-bit Arm.
    Arm64,
    /// IBM Z.
    S390x,
}

impl Architecture {
    /// Every architecture.
    pub const ALL: &[Self] = &[Self::Amd64, Self::Arm64, Self::S390x];

    /// Its name in the label `kubernetes.io/arch`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
            Self::S390x => "s390x",
        }
    }
}

impl fmt::Display for Architecture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl FromStr for Architecture {
    type Err = ();

    fn from_str(name: &str) -> Result<Self, ()> {
        Self::ALL.iter().copied().find(|architecture| architecture.as_str() == name).ok_or(())
    }
}

/// A persistent root disk.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new("has(self.size) || has(self.cloneFrom)")
    .message("set size; only a clone can take its source's").field_path(".size"))]
#[serde(rename_all = "camelCase")]
pub struct RootDisk {
    /// Its size, such as `40Gi`. A clone without one has its source's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub size: Option<Quantity>,
    /// A golden image that CDI copies, in place of `image`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub clone_from: Option<CloneSource>,
    #[serde(flatten)]
    #[expect(missing_docs, reason = "a doc comment here would replace the parent's description in the schema")]
    pub storage: Storage,
}

/// A disk in the infrastructure cluster to copy.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CloneSource {
    /// What it is.
    pub kind: CloneSourceKind,
    /// When omitted, the VM's. In any other, the ServiceAccount `default` of the VM's namespace needs the right to
    /// create `datavolumes/source`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), regex(pattern = DNS_LABEL))]
    pub namespace: Option<String>,
    /// Its name.
    #[schemars(length(max = 253), regex(pattern = SUBDOMAIN))]
    pub name: String,
}

/// A kind that a disk can be copied from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum CloneSourceKind {
    /// CDI's pointer to the present version of an image.
    DataSource,
    /// A claim.
    PersistentVolumeClaim,
}

/// What a new disk asks of its storage.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Storage {
    /// The storage class. When omitted, the infrastructure cluster's default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = SUBDOMAIN))]
    pub storage_class_name: Option<String>,
    /// When omitted, the storage profile decides. A VM can migrate only if all its disks are ReadWriteMany.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 3))]
    pub access_modes: Vec<AccessMode>,
    /// When omitted, the storage profile decides.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub volume_mode: Option<VolumeMode>,
}

/// How many may use a volume at once.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum AccessMode {
    /// One host.
    ReadWriteOnce,
    /// One Pod.
    ReadWriteOncePod,
    /// Any number of hosts.
    ReadWriteMany,
}

/// How a volume is presented.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum VolumeMode {
    /// A disk image on a filesystem.
    Filesystem,
    /// A raw device.
    Block,
}

/// An extra disk: a new one, or a claim that exists.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[x_kube(
    validation = Rule::new("has(self.size) != has(self.claimName)")
        .message("set either size, for a new disk, or claimName, for an existing one"),
    validation = Rule::new("has(self.size) || !(has(self.storageClassName) || has(self.accessModes) || has(self.volumeMode))")
        .message("storageClassName, accessModes and volumeMode apply only to a new disk; remove them or claimName"),
    validation = Rule::new("!(self.name in ['root', 'cloudinit'])")
        .message("the names root and cloudinit are Berth's own; choose another").field_path(".name")
)]
#[serde(rename_all = "camelCase")]
pub struct Disk {
    /// Unique within the machine.
    #[schemars(length(max = 36), regex(pattern = DNS_LABEL))]
    pub name: String,
    /// The size of a new, empty disk that is made and deleted with the machine.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub size: Option<Quantity>,
    #[serde(flatten)]
    #[expect(missing_docs, reason = "a doc comment here would replace the parent's description in the schema")]
    pub storage: Storage,
    /// A PersistentVolumeClaim in the VM's namespace. Berth never deletes it. All replicas share it, so unless it is
    /// ReadWriteMany a second machine waits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = SUBDOMAIN))]
    pub claim_name: Option<String>,
    /// Attach it as a hotplugged disk, which can be removed while the VM runs.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub hotplug: bool,
}

/// How a VM is named.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
pub struct Naming {
    /// A Go template over `.machine.name`, `.cluster.name` and `.cluster.namespace`, with the functions `trunc` and
    /// `trimSuffix`. A result with dots or over 63 characters is made valid and given a hash.
    #[schemars(length(min = 1, max = 512))]
    #[x_kube(validation = naming::rule())]
    pub template: String,
}

/// What Berth has observed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BerthMachineStatus {
    /// Provisioned once the VM has run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub initialization: Option<Initialization>,
    /// The VM's hostname and IP addresses.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub addresses: Vec<Address>,
    /// The zone that the VM is in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 256))]
    pub failure_domain: Option<String>,
    /// The host that the VM is on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// Each condition and reason is explained in docs/conditions.md.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::conditions")]
    pub conditions: Vec<Condition>,
}

/// One address of a VM.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Address {
    /// Hostname or InternalIP.
    #[serde(rename = "type")]
    pub type_: String,
    /// The name or address.
    #[schemars(length(min = 1, max = 256))]
    pub address: String,
}

/// A pattern for BerthMachines.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, CustomResource, JsonSchema)]
#[kube(
    group = "infrastructure.cluster.x-k8s.io",
    version = "v1alpha1",
    kind = "BerthMachineTemplate",
    doc = "The pattern from which a MachineDeployment or control plane makes BerthMachines.",
    namespaced,
    status = "BerthMachineTemplateStatus",
    derive = "PartialEq",
    category = "cluster-api",
    label("cluster.x-k8s.io/v1beta2", "v1alpha1"),
    printcolumn = r#"{"name":"CPUs","type":"integer","jsonPath":".spec.template.spec.cpus"}"#,
    printcolumn = r#"{"name":"Memory","type":"string","jsonPath":".spec.template.spec.memory"}"#,
    printcolumn = r#"{"name":"Image","type":"string","jsonPath":".spec.template.spec.image"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
pub struct BerthMachineTemplateSpec {
    /// What each BerthMachine is made from. Fixed after creation: to change machines, point their
    /// MachineDeployment at a new template.
    pub template: MachineTemplateBody,
}

/// What each BerthMachine is made from.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new("!has(self.spec.providerID)")
    .message("providerID belongs to one machine; remove it from the template").field_path(".spec.providerID"))]
pub struct MachineTemplateBody {
    /// Labels and annotations for the BerthMachine.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub metadata: Option<TemplateMetadata>,
    /// The BerthMachine's spec.
    pub spec: BerthMachineSpec,
}

/// What the cluster autoscaler needs to scale a pool from zero. It is set once a pool uses the template.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BerthMachineTemplateStatus {
    /// A guest's `cpu`, `memory` and GPUs. A vendor's GPUs of all models count as its `gpu`, as in `nvidia.com/gpu`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub capacity: BTreeMap<String, String>,

    /// What kind of Node a guest will be.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_info: Option<NodeInfo>,
}

/// What kind of Node a guest will be.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeInfo {
    /// The architecture of the pool's next machine.
    pub architecture: Architecture,

    /// Always linux.
    pub operating_system: String,
}
