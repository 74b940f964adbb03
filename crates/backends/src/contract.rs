//! What every backend does.

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use berth_api::{Architecture, BerthMachineSpec, ControlPlaneService, Finding};
use berth_placement::{FreeVolume, Host, Labels, Resources, Rule, Rules, Selector, Shape};
use serde_json::Value;

use crate::{Vm, cluster::RequestError};

/// A snapshot of one infrastructure cluster, as far as one set of credentials can see it.
pub trait Inventory: Send + Sync {
    /// The hosts, with what their Pods use. `None` if they cannot be read.
    fn hosts(&self) -> Option<Vec<Host>>;
    /// The labels of one host.
    fn host_labels(&self, host: &str) -> Option<&Labels>;
    /// The values of `key` among the hosts that run VMs, sorted. `None` if hosts cannot be read.
    fn zones(&self, key: &str) -> Option<Vec<String>>;
    /// Those of them in which no host is ready.
    fn dead_zones(&self, key: &str) -> Vec<String>;
    /// The kinds that Berth may not read, and would check placement against.
    fn unreadable(&self) -> Vec<&'static str>;
    /// Volumes that no claim has taken.
    fn free_volumes(&self) -> Vec<FreeVolume>;
    /// Whether a change of a VM's fence reaches its running instance.
    fn updates_live(&self) -> bool;
    /// The host of each machine that [`Self::hosts`] already counts, by namespace and machine id.
    fn counted_machines(&self) -> BTreeMap<(&str, &str), &str>;
    /// The architecture that the backend's own part of a spec names.
    fn architecture(&self, spec: &BerthMachineSpec) -> Option<Architecture>;
    /// What a VM would need from a host.
    fn needs(&self, blueprint: &Blueprint) -> Result<Needs, Finding>;
    /// The VM, if the snapshot has it and it is the machine's own.
    fn vm(&self, id: &VmId) -> Option<Vm>;
    /// Exactly what [`Backend::create`] is given, so that a preview is what will happen.
    fn render(&self, request: &VmRequest) -> Manifests;
    /// What that VM would be once it ran on `host`, for a rehearsal.
    fn foresee(&self, id: &VmId, manifests: &Manifests, host: Option<&str>) -> Vm;
    /// What a host must have, beyond the VM's own needs, for the VM to migrate there from where it is.
    fn migration_rules(&self, vm: &Vm) -> Vec<Rule>;
    /// Whether any two hosts differ in their CPU.
    fn cpus_differ(&self) -> bool;
    /// If the hosts' CPUs differ, the newest model that they share.
    fn shared_cpu_model(&self, hosts: &[&Host]) -> Option<String>;
}

/// A connection to one infrastructure cluster. Every method is safe to repeat after a crash at any point.
#[async_trait]
pub trait Backend: Send + Sync {
    /// The present snapshot, or why there is none.
    fn inventory(&self) -> Result<Arc<dyn Inventory>, Unavailable>;
    /// Asks the server. False means that it confirmed that the machine has no VM; an outage is an error.
    async fn exists(&self, id: &VmId) -> Result<bool, Error>;
    /// Creates the VM and what it needs, unless it exists.
    async fn create(&self, id: &VmId, manifests: &Manifests, user_data: &[u8]) -> Result<(), Error>;
    /// Replaces the VM's fence, which lifts any pin, and records its zone. Nothing else is touched.
    async fn refence(&self, vm: &Vm, fence: &Selector, zone: &str) -> Result<(), Error>;
    /// Starts the migration `name`, to `target` or wherever the scheduler likes, unless it exists.
    async fn migrate(&self, vm: &Vm, name: &str, target: Option<&str>) -> Result<(), Error>;
    /// Cancels a migration of the VM, whoever started it.
    async fn cancel_migration(&self, vm: &Vm, name: &str) -> Result<(), Error>;
    /// Shuts down this very instance of the VM, so that the platform starts another.
    async fn restart(&self, vm: &Vm, instance: &str) -> Result<(), Error>;
    /// Goes on deleting what is provably the machine's. Returns what is still there.
    async fn delete(&self, id: &VmId) -> Result<Option<String>, Error>;
    /// Keeps the Service in front of a control plane, and returns its address once it has one.
    async fn expose(&self, id: &ServiceId, settings: &ControlPlaneService) -> Result<Option<String>, Error>;
    /// Goes on deleting that Service. Returns whether it is gone.
    async fn unexpose(&self, id: &ServiceId) -> Result<bool, Error>;
}

/// Why a backend has no snapshot.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Unavailable {
    /// It is still listing for the first time.
    Syncing,
    /// The server is down, refuses Berth, or lacks a kind.
    Failing(String),
}

/// Something in the infrastructure cluster that Berth cares about has changed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Change {
    /// The VM of the BerthMachine with this `namespace/name`, or something in its way.
    Machine(String),
    /// The Service of the Cluster with this `namespace/name`, or something in its way.
    Service(String),
    /// Room, volumes or sizes.
    Capacity,
    /// Hosts, settings, or whether there is a snapshot at all.
    Topology,
}

/// Told of each [`Change`].
pub type Listener = Arc<dyn Fn(Change) + Send + Sync>;

/// A failed operation.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An object that is not Berth's has a name that Berth wants.
    #[error("{object} exists and belongs to {owner}; remove it, or choose another name")]
    NameTaken {
        /// Its kind and name.
        object: String,
        /// Whose it is.
        owner: String,
    },
    /// The server did not do as asked.
    #[error(transparent)]
    Request(#[from] RequestError),
}

/// Names a machine's VM, and proves whose it is.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct VmId {
    /// In the infrastructure cluster.
    pub namespace: String,
    /// The VM's name.
    pub name: String,
    /// The value of its machine label.
    pub machine: String,
    /// The BerthMachine's `namespace/name`.
    pub owner: String,
}

/// Names a cluster's Service, and proves whose it is.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ServiceId {
    /// In the infrastructure cluster.
    pub namespace: String,
    /// The Service's name.
    pub name: String,
    /// The value of its cluster label.
    pub cluster: String,
    /// The Cluster's `namespace/name`.
    pub owner: String,
}

/// A VM before it has a place.
#[derive(Debug, Clone)]
pub struct Blueprint<'a> {
    /// Its name is empty when it stands for any machine of a pool.
    pub id: VmId,
    /// Its size, disks and the user's rules.
    pub spec: &'a BerthMachineSpec,
    /// As resolved.
    pub architecture: Architecture,
    /// For the VM and its Pods. Berth's rules select on them.
    pub labels: Labels,
    /// Whether it may migrate and restart.
    pub persistent_addresses: bool,
    /// The pool's CPU model. One that the user names comes first.
    pub cpu_model: Option<&'a str>,
}

/// What a VM needs from a host.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Needs {
    /// For the planner.
    pub shape: Shape,
    /// The CPUs, memory and GPUs that its guest will see. Empty if they are not known.
    pub guest: Resources,
    /// The user's required node affinities, for the fence.
    pub affinities: Vec<Selector>,
    /// Whether the user gave spread constraints, which replace Berth's even spread.
    pub has_own_spread: bool,
    /// Whether the user, an instancetype or the platform's settings name a CPU model.
    pub names_cpu_model: bool,
    /// Claims that only one machine can hold.
    pub exclusive_claims: Vec<String>,
    /// Why a disk cannot be used yet. A VM that exists already can do without this being settled.
    pub obstacle: Option<Finding>,
}

/// A VM with its place.
#[derive(Debug, Clone)]
pub struct VmRequest<'a> {
    /// What to make.
    pub blueprint: Blueprint<'a>,
    /// Its zone.
    pub zone: &'a str,
    /// The host that it is steered to.
    pub planned_host: Option<&'a str>,
    /// What the scheduler is told.
    pub rules: Rules,
}

/// The objects of one VM.
#[derive(Debug, Clone, PartialEq)]
pub struct Manifests {
    /// The VM.
    pub vm: Value,
    /// The Secret for its bootstrap data, without the data.
    pub user_data: Value,
}
