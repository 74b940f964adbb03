//! The definitions of the kinds that are simulated.

use anyhow::Result;
use serde_json::{Value, json};

use crate::{
    Settings,
    api::resource,
    manifests::{self, merged},
};

/// API version, kind, scope, and whether it has a status subresource.
type Kind = (&'static str, &'static str, &'static str, bool);

const KUBEVIRT: [Kind; 8] = [
    ("kubevirt.io/v1", "KubeVirt", "Namespaced", true),
    ("kubevirt.io/v1", "VirtualMachine", "Namespaced", true),
    ("kubevirt.io/v1", "VirtualMachineInstance", "Namespaced", false),
    ("kubevirt.io/v1", "VirtualMachineInstanceMigration", "Namespaced", true),
    ("instancetype.kubevirt.io/v1beta1", "VirtualMachineInstancetype", "Namespaced", false),
    ("instancetype.kubevirt.io/v1beta1", "VirtualMachineClusterInstancetype", "Cluster", false),
    ("instancetype.kubevirt.io/v1beta1", "VirtualMachinePreference", "Namespaced", false),
    ("instancetype.kubevirt.io/v1beta1", "VirtualMachineClusterPreference", "Cluster", false),
];

const VM_OPERATOR: [Kind; 7] = [
    ("vmoperator.vmware.com/v1alpha5", "VirtualMachine", "Namespaced", true),
    ("vmoperator.vmware.com/v1alpha5", "VirtualMachineClass", "Namespaced", true),
    ("vmoperator.vmware.com/v1alpha5", "VirtualMachineGroup", "Namespaced", true),
    ("vmoperator.vmware.com/v1alpha5", "VirtualMachineService", "Namespaced", true),
    ("vmoperator.vmware.com/v1alpha5", "VirtualMachineSetResourcePolicy", "Namespaced", true),
    ("topology.tanzu.vmware.com/v1alpha1", "Zone", "Namespaced", true),
    ("topology.tanzu.vmware.com/v1alpha1", "AvailabilityZone", "Cluster", true),
];

pub(crate) fn schemaless_crd(api_version: &str, kind: &str, scope: &str, has_status: bool) -> Value {
    let resource = resource(api_version, kind);
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let subresources = if has_status { json!({"status": {}}) } else { json!({}) };
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{}.{}", resource.plural, resource.group)},
        "spec": {
            "group": resource.group,
            "scope": scope,
            "names": {"kind": kind, "plural": resource.plural},
            "versions": [{"name": resource.version, "served": true, "storage": true, "schema": schema, "subresources": subresources}],
        },
    })
}

/// A platform's real CRDs where the settings name them, and else ones with no schema.
pub(crate) fn crds(settings: &Settings) -> Result<Vec<Value>> {
    let labels = json!({"cluster.x-k8s.io/v1beta2": "v1beta2", "clusterctl.cluster.x-k8s.io": ""});
    let control_plane = schemaless_crd("controlplane.cluster.x-k8s.io/v1beta2", "LabControlPlane", "Namespaced", true);
    // No controller acts on this one, so its Machines never come.
    let talos = schemaless_crd("controlplane.cluster.x-k8s.io/v1alpha3", "TalosControlPlane", "Namespaced", true);
    let talos_labels = json!({"cluster.x-k8s.io/v1beta1": "v1alpha3"});
    let pools = schemaless_crd("ipam.cluster.x-k8s.io/v1alpha2", "InClusterIPPool", "Namespaced", false);
    let moves = json!({"clusterctl.cluster.x-k8s.io": "", "clusterctl.cluster.x-k8s.io/move": ""});
    let mut crds = vec![
        merged(pools, json!({"metadata": {"labels": moves}})),
        merged(control_plane, json!({"metadata": {"labels": labels}})),
        merged(talos, json!({"metadata": {"labels": talos_labels}})),
    ];
    // Nor does one act on these.
    crds.extend(["K0sControlPlane", "RKE2ControlPlane"].map(|kind| {
        let crd = schemaless_crd("controlplane.cluster.x-k8s.io/v1beta1", kind, "Namespaced", true);
        merged(crd, json!({"metadata": {"labels": {"cluster.x-k8s.io/v1beta1": "v1beta1"}}}))
    }));
    crds.extend(["KamajiControlPlane", "KamajiControlPlaneTemplate"].map(|kind| {
        let crd = schemaless_crd("controlplane.cluster.x-k8s.io/v1alpha2", kind, "Namespaced", true);
        merged(crd, json!({"metadata": {"labels": {"cluster.x-k8s.io/v1beta2": "v1alpha2"}}}))
    }));
    if settings.has_kubevirt {
        crds.extend(
            ["DataVolume", "DataSource"]
                .map(|kind| schemaless_crd("cdi.kubevirt.io/v1beta1", kind, "Namespaced", false)),
        );
        crds.push(schemaless_crd("k8s.cni.cncf.io/v1", "NetworkAttachmentDefinition", "Namespaced", false));
        crds.extend(["KubevirtCluster", "KubevirtMachine", "KubevirtMachineTemplate"].map(|kind| {
            let crd = schemaless_crd("infrastructure.cluster.x-k8s.io/v1alpha1", kind, "Namespaced", true);
            merged(crd, json!({"metadata": {"labels": {"cluster.x-k8s.io/v1beta1": "v1alpha1"}}}))
        }));
    }
    if settings.has_vm_operator {
        crds.push(schemaless_crd("netoperator.vmware.com/v1alpha1", "Network", "Namespaced", false));
    }
    let kubevirt = KUBEVIRT.iter().filter(|_| settings.has_kubevirt).map(|kind| (kind, &settings.kubevirt_crds));
    let vm_operator =
        VM_OPERATOR.iter().filter(|_| settings.has_vm_operator).map(|kind| (kind, &settings.vm_operator_crds));
    for (&(version, kind, scope, has_status), real) in kubevirt.chain(vm_operator) {
        let Some(real) = real else {
            crds.push(schemaless_crd(version, kind, scope, has_status));
            continue;
        };
        let kube::api::ApiResource { plural, group, .. } = resource(version, kind);
        let file = Some(real.join(format!("{group}_{plural}.yaml"))).filter(|file| file.exists());
        crds.extend(manifests::read(&file.unwrap_or(real.join(format!("{plural}.{group}.yaml"))))?);
    }
    Ok(crds)
}
