//! What Berth must know of Cluster API Provider KubeVirt to take a running cluster over from it.

use kube::ResourceExt;

use crate::{self as berth_api, keys, partial_resource};

/// Holds a KubevirtCluster until CAPK has deleted its Service.
pub const CLUSTER_FINALIZER: &str = "kubevirtcluster.infrastructure.cluster.x-k8s.io";
/// Label on a VM and its Pods: the name of its KubevirtMachine.
pub const MACHINE_NAME: &str = "capk.cluster.x-k8s.io/kubevirt-machine-name";
/// Label on a VM and its Pods: the namespace of its KubevirtMachine.
pub const MACHINE_NAMESPACE: &str = "capk.cluster.x-k8s.io/kubevirt-machine-namespace";
/// Label on what it deletes along with a KubevirtCluster, such as a cloud controller.
pub const EXTRA_RESOURCE: &str = "capk.cluster.x-k8s.io/template-kind=extra-resource";
/// The port of its Service, whatever the endpoint's is.
pub const SERVICE_PORT: u16 = 6443;

partial_resource! {
    /// CAPK's counterpart of a BerthCluster.
    pub struct KubevirtCluster("infrastructure.cluster.x-k8s.io", "v1alpha1", "kubevirtclusters", NamespaceResourceScope) {}
}

impl KubevirtCluster {
    /// CAPK goes by this one annotation, and so does Berth. One write therefore hands the Service over.
    pub fn keeps_service(&self) -> bool {
        !self.annotations().contains_key(keys::capi::MANAGED_BY)
    }
}

/// The Service in front of a cluster's control plane.
pub fn service_name(cluster: &str) -> String {
    format!("{cluster}-lb")
}
