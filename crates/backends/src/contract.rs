//! What every backend does.

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use berth_api::{Architecture, BerthMachineSpec, ControlPlaneService, Finding};
use berth_placement::{Disk, FreeVolume, Host, Labels, Rules, Selector, Shape};
use serde_json::Value;

use crate::cluster::RequestError;

/// A snapshot of one infrastructure cluster, as far as one set of credentials can see it.
pub trait Inventory: Send + Sync {
    /// The hosts, with what their Pods use. `None` if they cannot be read.
    fn hosts(&self) -> Option<Vec<Host>>;
    /// The labels of one host.
    fn host_labels(&self, host: &str) -> Option<&Labels>;
    /// The values of `key` among the hosts that run VMs, sorted. `None` if hosts cannot be read.
    fn zones(&self, key: &str) -> Option<Vec<String>>;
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
}

/// What a VM needs from a host.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Needs {
    /// For the planner.
    pub shape: Shape,
    /// The user's required node affinities, for the fence.
    pub affinities: Vec<Selector>,
    /// Whether the user gave spread constraints, which replace Berth's even spread.
    pub has_own_spread: bool,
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

/// A VM as it is.
#[derive(Debug, Clone, PartialEq)]
pub struct Vm {
    /// Its name and owner.
    pub id: VmId,
    /// Tells it from a later VM of the same name.
    pub uid: String,
    /// What it is doing.
    pub state: VmState,
    /// The host of its instance.
    pub host: Option<String>,
    /// The zone recorded on it.
    pub zone: Option<String>,
    /// The host that it is still steered to.
    pub planned_host: Option<String>,
    /// Its architecture.
    pub architecture: Option<Architecture>,
    /// What its guest Node is called.
    pub hostname: String,
    /// Its guest's IP addresses.
    pub addresses: Vec<String>,
    /// What its guest Node's providerID must be.
    pub provider_id: String,
    /// Annotations that its guest Node needs.
    pub node_annotations: Labels,
    /// Its required node affinity.
    pub fence: Selector,
    /// The same of its instance, which follows a change only if the platform updates live.
    pub instance_fence: Option<Selector>,
    /// Disks that are hotplugged now, by anyone.
    pub hotplugged: Vec<Disk>,
}

/// What a VM is doing. Messages are the platform's own.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum VmState {
    /// On its way to running.
    Starting(String),
    /// The scheduler finds no host.
    Unschedulable(String),
    /// The platform cannot start it.
    Failed(String),
    /// The guest runs.
    Running,
    /// It is off.
    Stopped(String),
    /// It is being deleted.
    Deleting,
}
