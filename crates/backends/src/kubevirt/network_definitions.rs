//! What a VM's Multus networks take from its host, by their NetworkAttachmentDefinitions.

use berth_api::{Finding, Reason};
use berth_model::Store;
use kube::ResourceExt;

use super::objects::{Network, NetworkAttachmentDefinition, Placed};

/// The annotation by which a network names the resource that each of its interfaces takes from the host.
const RESOURCE_NAME: &str = "k8s.v1.cni.cncf.io/resourceName";

/// The definitions that Berth may read.
#[derive(Clone, Default)]
pub(super) struct Definitions {
    /// Those of the VMs' namespace.
    pub own: Option<Store<NetworkAttachmentDefinition>>,
    /// Those of every namespace.
    pub all: Option<Store<NetworkAttachmentDefinition>>,
}

fn multus_names(networks: &[Network]) -> impl Iterator<Item = &str> {
    networks.iter().map(|network| network.multus.network_name.as_str()).filter(|name| !name.is_empty())
}

/// The namespace and name of the definition that a VM in `namespace` calls `name`.
pub(super) fn locate<'a>(namespace: &'a str, name: &'a str) -> (&'a str, &'a str) {
    name.split_once('/').unwrap_or((namespace, name))
}

impl Definitions {
    pub(super) fn get(&self, namespace: &str, name: &str) -> Option<&NetworkAttachmentDefinition> {
        let (namespace, name) = locate(namespace, name);
        self.own.iter().chain(&self.all).find_map(|store| store.get(namespace, name)).map(|found| &**found)
    }

    /// Whether the definition would be seen if it existed.
    fn covers(&self, namespace: &str, name: &str) -> bool {
        self.all.is_some() || (self.own.is_some() && locate(namespace, name).0 == namespace)
    }

    /// One resource for each of these networks that names one.
    pub(super) fn resources(&self, namespace: &str, networks: &[Network]) -> Vec<&str> {
        let named =
            multus_names(networks).filter_map(|name| self.get(namespace, name)?.annotations().get(RESOURCE_NAME));
        named.map(String::as_str).filter(|resource| !resource.is_empty()).collect()
    }

    /// KubeVirt says nothing of a definition that does not exist.
    pub(super) fn missing(&self, namespace: &str, networks: &[Network]) -> Option<Finding> {
        let is_missing = |name: &&str| self.covers(namespace, name) && self.get(namespace, name).is_none();
        let (namespace, name) = locate(namespace, multus_names(networks).find(is_missing)?);
        Some(Reason::ReferenceNotFound.because(format!(
            "NetworkAttachmentDefinition {namespace}/{name} does not exist; create it, or correct the network's name"
        )))
    }

    pub(super) fn unread(&self, namespace: &str, networks: &[Network]) -> Option<String> {
        multus_names(networks).find(|name| !self.covers(namespace, name)).map(Into::into)
    }

    /// The resources that a VM's networks name, and that the VM itself does not ask for.
    pub(super) fn unrequested(&self, namespace: &str, vm: &Placed) -> Vec<String> {
        let resources = self.resources(namespace, &vm.networks).into_iter();
        resources.filter(|name| !vm.domain.resources.limits.contains_key(*name)).map(Into::into).collect()
    }
}
