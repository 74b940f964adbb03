//! What every backend does.

use std::collections::BTreeSet;

use async_trait::async_trait;
use berth_api::{BerthMachineSpec, ControlPlaneService};
use berth_model::{Inventory, Manifests, RunStrategy, SharedId, Vm, VmId};
use berth_placement::Selector;
use berth_runtime::Server;

use crate::{Error, SiteIdentity, Stranding, Unavailable};

/// A connection to one infrastructure cluster. Every method is safe to repeat after a crash at any point.
#[async_trait]
pub trait Backend: Send + Sync {
    /// The present snapshot, or why there is none.
    fn inventory(&self) -> Result<Inventory, Unavailable>;
    /// For what is no business of a backend's, such as Events.
    fn server(&self) -> &Server;
    /// `None` for the management cluster, which cannot be mistaken for another.
    fn identity(&self) -> Option<&SiteIdentity>;
    /// Asks the server. False means that it confirmed that the machine has no VM, of any name; an outage is an error.
    async fn exists(&self, id: &VmId) -> Result<bool, Error>;
    /// Creates the VM and what it needs, unless it exists.
    async fn create(&self, id: &VmId, manifests: &Manifests, user_data: &[u8]) -> Result<(), Error>;
    /// Takes out of the VM's bootstrap data what no later boot needs. Returns false if all of it must stay.
    async fn cut_bootstrap_data(&self, vm: &Vm) -> Result<bool, Error>;
    /// Goes on deleting what is provably the machine's, but for disks that are kept. Returns what is still there.
    async fn delete(&self, id: &VmId) -> Result<Option<String>, Error>;
    /// Makes the machine's data disks outlast its VM. Returns the names of those that were not kept already.
    async fn keep_data_disks(&self, id: &VmId) -> Result<Vec<String>, Error>;
    /// Halts the stranded VMs of the Cluster that `id` names, and returns the names of all that there are.
    async fn halt_stranded(&self, id: &SharedId, stranding: &Stranding<'_>) -> Result<Vec<String>, Error>;
    /// Keeps the Service in front of a control plane, and returns its address once it has one: the wanted one, if
    /// it has that among others.
    async fn expose(&self, id: &SharedId, frontend: &Frontend) -> Result<Option<String>, Error>;
    /// Goes on deleting that Service. Returns whether it is gone.
    async fn unexpose(&self, id: &SharedId) -> Result<bool, Error>;

    /// Goes on deleting a VM that [is disposable](Vm::is_disposable), so that it can be made again elsewhere.
    async fn discard(&self, id: &VmId) -> Result<(), Error> {
        self.delete(id).await.map(drop)
    }
    /// Makes a cluster's group list those of `members` whose VM exists, and no others. Needs groups.
    async fn keep_group(&self, _id: &SharedId, _members: &BTreeSet<String>) -> Result<(), Error> {
        Err(Error::Unable("keep a group"))
    }
    /// Deletes the load balancers that a cloud provider has made for the cluster called `name`, unless a cluster of that
    /// name still has VMs there.
    async fn remove_load_balancers(&self, _id: &SharedId, _name: &str) -> Result<(), Error> {
        Ok(())
    }
    /// Replaces the VM's fence, which lifts any pin, and records its zone. Nothing else is touched. This and the
    /// rest need hosts.
    async fn refence(&self, _vm: &Vm, _fence: &Selector, _zone: &str) -> Result<(), Error> {
        Err(Error::Unable("fence a VM"))
    }
    /// Starts the migration `name`, to `target` or wherever the scheduler likes. If it exists, that is a conflict.
    async fn migrate(&self, _vm: &Vm, _name: &str, _target: Option<&str>) -> Result<(), Error> {
        Err(Error::Unable("migrate a VM"))
    }
    /// Cancels a migration of the VM, whoever started it.
    async fn cancel_migration(&self, _vm: &Vm, _name: &str) -> Result<(), Error> {
        Err(Error::Unable("cancel a migration"))
    }
    /// Takes an eviction's mark off the VM.
    async fn cancel_eviction(&self, _vm: &Vm) -> Result<(), Error> {
        Err(Error::Unable("cancel an eviction"))
    }
    /// Changes what happens when the VM stops. Only `Halted` touches its running instance.
    async fn set_run_strategy(&self, _vm: &Vm, _strategy: RunStrategy) -> Result<(), Error> {
        Err(Error::Unable("change a run strategy"))
    }
    /// For a VM whose deletion a dead host holds up: deletes its bootstrap data, and leaves the rest so that the
    /// platform removes it once it can.
    async fn abandon(&self, _id: &VmId) -> Result<(), Error> {
        Err(Error::Unable("abandon a VM"))
    }
    /// Shuts down and removes this very instance of the VM, so that the platform starts another.
    async fn restart(&self, _vm: &Vm, _instance: &str) -> Result<(), Error> {
        Err(Error::Unable("restart a VM"))
    }
}

/// What a control plane's Service must be.
#[derive(Debug, Clone)]
pub struct Frontend {
    /// The user's part.
    pub settings: ControlPlaneService,
    /// The endpoint's port.
    pub port: u16,
    /// The API servers' port.
    pub target_port: u16,
    /// The address that it had when the cluster was built on it.
    pub address: Option<String>,
    /// The template of the machines behind it, if that is known.
    pub machine: Option<BerthMachineSpec>,
}
