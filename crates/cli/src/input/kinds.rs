//! The kinds that Berth reads from files.

use anyhow::{Result, bail, ensure};
use berth_api::{
    control_plane::GROUP,
    providers::{KUBEADM, PROVIDERS},
};
use berth_model::{Cached, Scope};

pub(super) const BERTH_GROUP: &str = "infrastructure.cluster.x-k8s.io";
const VM_OPERATOR_GROUP: &str = "vmoperator.vmware.com";
/// The kinds that Berth reads, by API group. Only VM Operator's share names with others.
const NEEDED: [(&str, &[&str]); 15] = [
    ("apiextensions.k8s.io", &["CustomResourceDefinition"]),
    (
        "",
        &[
            "LimitRange",
            "Namespace",
            "Node",
            "Pod",
            "PersistentVolume",
            "PersistentVolumeClaim",
            "ResourceQuota",
            "Secret",
            "Service",
        ],
    ),
    ("ipam.cluster.x-k8s.io", &["GlobalInClusterIPPool", "InClusterIPPool", "IPAddressClaim"]),
    ("scheduling.k8s.io", &["PriorityClass"]),
    ("cdi.kubevirt.io", &["DataVolume"]),
    ("topology.tanzu.vmware.com", &["Zone", "AvailabilityZone"]),
    ("k8s.cni.cncf.io", &["NetworkAttachmentDefinition"]),
    ("node.k8s.io", &["RuntimeClass"]),
    ("storage.k8s.io", &["CSIDriver", "CSINode", "CSIStorageCapacity", "StorageClass"]),
    (
        "cluster.x-k8s.io",
        &["Cluster", "ClusterClass", "Machine", "MachinePool", "MachineSet", "MachineDeployment", "MachineHealthCheck"],
    ),
    (GROUP, &[PROVIDERS[0].kind, PROVIDERS[1].kind, PROVIDERS[2].kind, PROVIDERS[3].kind, PROVIDERS[4].kind]),
    ("kubevirt.io", &["KubeVirt", "VirtualMachine", "VirtualMachineInstance", "VirtualMachineInstanceMigration"]),
    (
        "instancetype.kubevirt.io",
        &[
            "VirtualMachineInstancetype",
            "VirtualMachineClusterInstancetype",
            "VirtualMachinePreference",
            "VirtualMachineClusterPreference",
        ],
    ),
    (
        BERTH_GROUP,
        &["BerthCluster", "BerthClusterTemplate", "BerthMachine", "BerthMachineTemplate", "VirtualMachineGroup"],
    ),
    (
        VM_OPERATOR_GROUP,
        &[
            "VirtualMachine",
            "VirtualMachineClass",
            "VirtualMachineGroup",
            "VirtualMachineService",
            "VirtualMachineSetResourcePolicy",
        ],
    ),
];
pub(super) const CLUSTER_SCOPED: [&str; 13] = [
    "AvailabilityZone",
    "CSIDriver",
    "CSINode",
    "CustomResourceDefinition",
    "GlobalInClusterIPPool",
    "Namespace",
    "Node",
    "PersistentVolume",
    "PriorityClass",
    "RuntimeClass",
    "StorageClass",
    "VirtualMachineClusterInstancetype",
    "VirtualMachineClusterPreference",
];

/// Kinds that a VM can name, and of which only the existence matters.
pub(super) const NAMED_BY_VMS: [&str; 6] =
    ["ConfigMap", "DataSource", "PersistentVolumeClaim", "Secret", "ServiceAccount", "VolumeSnapshot"];

/// Whether a ClusterClass makes its control plane or its machines' bootstrap from this kind.
pub(super) fn is_template_of_class(group: &str, kind: &str) -> bool {
    [GROUP, "bootstrap.cluster.x-k8s.io"].contains(&group) && kind.ends_with("Template")
}

/// What a kind is filed under.
pub(super) fn shelf(group: &str, kind: &str) -> String {
    if group == VM_OPERATOR_GROUP { format!("{kind}.{group}") } else { kind.into() }
}

/// What the objects of type `K` in `scope` are filed under.
pub(crate) fn shelf_of<K: Cached>(scope: &Scope) -> String {
    let resource = scope.resource::<K>();
    shelf(&resource.group, &resource.kind)
}

/// The group and name of a kind that Berth reads by this name, in `group` if there is one there.
pub(super) fn namesake(group: &str, kind: &str) -> Option<(&'static str, &'static str)> {
    let namesakes =
        NEEDED.iter().filter_map(|(group, kinds)| Some((*group, *kinds.iter().find(|known| **known == kind)?)));
    namesakes.min_by_key(|(its_group, _)| *its_group != group)
}

/// A misspelt kind would be skipped as one that is not needed, and the plan would quietly lack its objects.
pub(crate) fn check_spelling(group: &str, kind: &str) -> Result<()> {
    let is_word = kind.len() < 64 && kind.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    ensure!(is_word, "kind: expected up to 63 ASCII letters and digits, such as Node");
    let kinds = || NEEDED.iter().filter(|(its_group, _)| *its_group == group).flat_map(|(_, kinds)| kinds.iter());
    if kinds().any(|known| kind.strip_suffix("List").unwrap_or(kind) == *known) {
        return Ok(());
    }
    // Providers' kinds differ by a letter. A control plane that is missing gets a warning of its own.
    let is_distinct = |known: &&&str| group != GROUP || **known == KUBEADM;
    let mut spellings = kinds().filter(is_distinct).flat_map(|known| [(*known).to_owned(), format!("{known}List")]);
    match spellings.find(|known| strsim::osa_distance(&known.to_lowercase(), &kind.to_lowercase()) <= 1) {
        Some(known) => bail!("kind: there is no {kind}; did you mean {known}?"),
        None => Ok(()),
    }
}

/// Berth does without a nameless object of a few kinds, which are often written with `generateName`.
pub(crate) fn needs_name(group: &str, kind: &str) -> bool {
    let is_read =
        namesake(group, kind).is_some_and(|(its_group, _)| its_group == group) || is_template_of_class(group, kind);
    is_read && !["Secret", "Pod", "Service", "DataVolume"].contains(&kind)
}
