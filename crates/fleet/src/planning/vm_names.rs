//! Which machine has which VM name, among all the Clusters of a region. A machine has its name on all of its sites.

use std::{borrow::Cow, collections::HashMap, sync::Arc};

use berth_api::{BerthMachine, Finding, Reason, capi::Machine, names};
use berth_model::{ObjectKey, key_of, name_of, namespace_of};

use crate::{
    pools::{management::Management, member::Member, tenant::Tenant},
    records::decision::Decision,
};

/// The holder of each name, by the site's id and the VM's namespace and name.
type Holders<'a> = HashMap<(&'a str, &'a str, Cow<'a, str>), Cow<'a, Arc<BerthMachine>>>;

/// Where a Cluster's VMs are.
#[derive(Debug, Clone)]
pub(crate) struct VmHomes {
    cluster: ObjectKey,
    /// Each site's name, and the namespace there.
    homes: Vec<(Arc<str>, String)>,
}

impl VmHomes {
    pub(crate) fn of(tenant: &Tenant) -> Self {
        let homes = tenant.sites().iter().map(|site| (site.id.name.clone(), site.vm_namespace.clone()));
        Self { cluster: key_of(&*tenant.cluster), homes: homes.collect() }
    }

    /// Whether the names of their VMs could collide.
    pub(crate) fn meets(&self, other: &Self) -> bool {
        self.homes.iter().any(|home| other.homes.contains(home))
    }
}

pub(crate) struct VmNames<'a> {
    management: &'a Management,
    clusters: &'a [VmHomes],
    /// Read at the first claim, since most runs have none.
    holders: Option<Holders<'a>>,
    /// By Cluster: the Machines that are being deleted.
    leavers: HashMap<ObjectKey, Vec<&'a Machine>>,
}

impl<'a> VmNames<'a> {
    /// `clusters` must be all whose names could collide with one that is claimed.
    pub(crate) fn new(management: &'a Management, clusters: &'a [VmHomes]) -> Self {
        Self { management, clusters, holders: None, leavers: HashMap::new() }
    }

    /// Gives a machine its VM name, unless an earlier machine has it.
    pub(crate) fn claim(&mut self, tenant: &'a Tenant, member: &Member) -> Result<String, Finding> {
        let holders = self.holders.get_or_insert_with(|| stored_holders(self.management, self.clusters));
        let mut name = tenant.wanted_vm_name(member)?;
        let holder_of = |name: &String| keys_of(tenant, name.clone().into()).find_map(|key| holders.get(&key));
        if holder_of(&name).is_some_and(|holder| namespace_of(&***holder) != tenant.namespace()) {
            name = names::vm_name_apart(&name, &names::machine_id(tenant.namespace(), name_of(&*member.machine)));
        }
        let holder = key_of(&**holder_of(&name).map_or(&member.machine, |holder| &**holder));
        if holder != key_of(&*member.machine) {
            return Err(Reason::VMNameTaken.because(format!(
                "the VM name {name} is taken by BerthMachine {holder}; make naming.template give each machine its own"
            )));
        }
        holders.extend(keys_of(tenant, name.clone().into()).map(|key| (key, Cow::Owned(member.machine.clone()))));
        match self.leaver_with_node(tenant, &name).filter(|leaver| name_of(*leaver) != name_of(&*member.owner)) {
            Some(leaver) => Err(Reason::VMNameTaken.because(format!(
                "the VM name {name} is that of the Node of Machine {}, which Cluster API has yet to delete",
                name_of(leaver)
            ))),
            None => Ok(name),
        }
    }

    /// Cluster API deletes a Node by its name, after the BerthMachine has gone. A new guest of that name would lose its own.
    fn leaver_with_node(&mut self, tenant: &Tenant, hostname: &str) -> Option<&'a Machine> {
        let machines = &self.management.machines;
        let leavers = self.leavers.entry(key_of(&*tenant.cluster)).or_insert_with_key(|cluster| {
            let all = machines.of_cluster(cluster).map(Arc::as_ref);
            all.filter(|machine| machine.metadata.deletion_timestamp.is_some()).collect()
        });
        leavers.iter().copied().find(|leaver| leaver.status.node_name.split('.').next() == Some(hostname))
    }
}

fn keys_of<'a>(tenant: &'a Tenant, name: Cow<'a, str>) -> impl Iterator<Item = (&'a str, &'a str, Cow<'a, str>)> {
    tenant.sites().iter().map(move |site| (&*site.id.name, &*site.vm_namespace, name.clone()))
}

fn stored_holders<'a>(management: &'a Management, clusters: &'a [VmHomes]) -> Holders<'a> {
    let mut holders = Holders::new();
    for VmHomes { cluster, homes } in clusters {
        for machine in management.berth_machines.of_cluster(cluster) {
            let Some(name) = Decision::vm_of(machine) else { continue };
            let keys = homes.iter().map(|(site, namespace)| (&**site, namespace.as_str(), name.clone()));
            holders.extend(keys.map(|key| (key, Cow::Borrowed(machine))));
        }
    }
    holders
}
