//! One infrastructure cluster, as one Cluster reaches it.

use std::collections::BTreeMap;

use berth_api::{BerthCluster, BerthMachine, SiteName, keys, names};
use berth_model::{Inventory, QuotaLine, Vm, VmId, key_of, name_of, namespace_of};
use berth_placement::{AllowanceId, Labels, SiteId};
use kube::ResourceExt;

/// A site that answers.
#[derive(Clone)]
pub struct Site {
    /// The Cluster's name for it.
    pub name: SiteName,
    /// The same for all Clusters on these hosts.
    pub id: SiteId,
    /// Where the Cluster's VMs are.
    pub vm_namespace: String,
    /// Hosts, disks and VMs, as far as the Cluster's credentials show them.
    pub inventory: Inventory,
}

impl Site {
    /// `id` must be the same for all Clusters on these hosts, and for no others.
    pub fn new(name: SiteName, id: &str, vm_namespace: String, inventory: Inventory) -> Self {
        Self { name, id: SiteId { name: id.into(), is_unseen: inventory.hosts.is_none() }, vm_namespace, inventory }
    }

    /// The labels of one of its Nodes, if those can be read.
    pub(crate) fn host_labels(&self, node: &str) -> Option<&Labels> {
        self.inventory.hosts.as_ref()?.labels(node)
    }

    /// The planner's name for a line of one of its quotas.
    pub(crate) fn allowance(&self, line: &QuotaLine) -> AllowanceId {
        AllowanceId::Quota { site: self.id.name.clone(), quota: line.quota.clone(), resource: line.resource.clone() }
    }

    /// The machine's VM of this name.
    pub(crate) fn vm(&self, machine: &BerthMachine, name: &str) -> Option<Vm> {
        self.inventory.vms.vm(&vm_id(machine, &self.vm_namespace, name))
    }
}

/// The machine's VM by its label, on whichever site and under whichever name. That outranks any record of where it is.
pub fn find_vm<'a>(sites: &'a [Site], machine: &BerthMachine) -> Option<(&'a Site, Vm)> {
    sites.iter().find_map(|site| {
        let name = site.inventory.vms.name_of_vm(&vm_id(machine, &site.vm_namespace, ""))?;
        Some((site, site.vm(machine, &name)?))
    })
}

/// Names the VM of `machine`.
pub fn vm_id(machine: &BerthMachine, vm_namespace: &str, vm_name: &str) -> VmId {
    let id = names::machine_id(namespace_of(machine), name_of(machine));
    let cluster = machine.labels().get(keys::capi::CLUSTER_NAME).map_or("", String::as_str);
    let cluster = names::cluster_id(namespace_of(machine), cluster);
    VmId { namespace: vm_namespace.into(), name: vm_name.into(), machine: id, cluster, owner: key_of(machine) }
}

/// Where a BerthCluster's VMs are on a site. `of_kubeconfig` is the namespace in that kubeconfig's context, which counts
/// only until one is recorded.
pub fn vm_namespace(berth_cluster: &BerthCluster, site: &SiteName, of_kubeconfig: Option<String>) -> String {
    let external = berth_cluster.spec.infrastructure_of(site);
    let recorded = || berth_cluster.recorded_namespace(site);
    let chosen = external.and_then(|external| external.namespace.clone().or_else(recorded).or(of_kubeconfig));
    chosen.unwrap_or_else(|| namespace_of(berth_cluster).into())
}

/// Sites that some Cluster joins, directly or through others, are a region, and are planned together. Takes each
/// Cluster's sites, and gives each site the lowest of its region.
pub fn region_leaders<Id: Ord + Clone>(clusters: impl IntoIterator<Item = Vec<Id>>) -> BTreeMap<Id, Id> {
    let mut leaders: BTreeMap<Id, Id> = BTreeMap::new();
    for sites in clusters {
        let joined: Vec<_> =
            sites.into_iter().map(|site| leaders.entry(site.clone()).or_insert(site).clone()).collect();
        if let Some(lowest) = joined.iter().min().filter(|lowest| joined.iter().any(|leader| leader != *lowest)) {
            leaders.values_mut().filter(|leader| joined.contains(leader)).for_each(|leader| *leader = lowest.clone());
        }
    }
    leaders
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_chain_of_clusters_joins_its_ends() {
        let leaders = super::region_leaders([vec![4, 5], vec![1, 2], vec![3], vec![2, 5]]);
        assert_eq!(Vec::from_iter(leaders), [(1, 1), (2, 1), (3, 3), (4, 1), (5, 1)]);
    }
}
