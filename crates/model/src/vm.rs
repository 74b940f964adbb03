//! A VM as it is, in terms that every backend shares.

use std::{sync::Arc, time::Duration};

use berth_api::{Architecture, Reason};
use berth_placement::{Disk, Labels, Selector};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::key::ObjectKey;

/// A VM as it is.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Vm {
    /// Its name and owner.
    pub id: VmId,
    /// Tells it from a later VM of the same name.
    pub uid: String,
    /// When it was made.
    pub created: Option<Time>,
    /// What it is doing.
    pub state: VmState,
    /// What the platform does when it stops.
    pub run_strategy: RunStrategy,
    /// It boots from a disk that each instance gets afresh.
    pub is_ephemeral: bool,
    /// Its root disk and its address would outlast a restart.
    pub survives_restart: bool,
    /// Its present or last run, on a platform that has such objects.
    pub instance: Option<Instance>,
    /// Set while the host of its last instance is known to be down.
    pub outage: Option<Outage>,
    /// When the host of its last instance last became ready.
    pub host_up_since: Option<Time>,
    /// Set while it counts as running only because a migration explains why it is not ready.
    pub switch: Option<Switch>,
    /// It cannot start until its cluster's group lists it.
    pub awaits_group: bool,
    /// Set while the platform has been asked to choose its zone, and has not answered.
    pub awaits_zone_since: Option<Time>,
    /// What of it exists in its zone, and must not be destroyed to try another place.
    pub anchor: Option<Anchor>,
    /// The host of its instance.
    pub host: Option<String>,
    /// The zone recorded on it.
    pub zone: Option<String>,
    /// The host that it is still steered to.
    pub planned_host: Option<String>,
    /// Its architecture.
    pub architecture: Option<Architecture>,
    /// Its CPU model, in the platform's words.
    pub cpu_model: String,
    /// What its guest Node is called.
    pub hostname: String,
    /// Its guest's IP addresses.
    pub addresses: Vec<String>,
    /// Those for its guest Node, if a cloud provider would find none on the platform.
    pub node_addresses: Vec<String>,
    /// What Berth's own probe says of its API server.
    pub probe: Probe,
    /// The resources that its networks take from a host, and that it does not ask the scheduler for.
    pub unrequested: Vec<String>,
    /// A network of its whose definition cannot be read.
    pub unread_network: Option<String>,
    /// What its guest Node's providerID must be.
    pub provider_id: String,
    /// Annotations that its guest Node needs.
    pub node_annotations: Labels,
    /// Its required node affinity.
    pub fence: Arc<Selector>,
    /// The required node affinity of its instance, which follows a change only if the platform updates live.
    pub instance_fence: Option<Arc<Selector>>,
    /// Its claims as they are now.
    pub disks: Vec<AttachedDisk>,
    /// The disks that were made with it, and would be deleted with it.
    pub own_disks: Vec<OwnDisk>,
    /// Some of those have no claim yet.
    pub awaits_claims: bool,
    /// `None` unless it runs.
    pub mobility: Option<Mobility>,
}

impl Vm {
    /// Whether a disk that would be deleted with it holds data.
    pub fn has_data_disk(&self) -> bool {
        self.own_disks.iter().any(|disk| !disk.is_boot)
    }

    /// Whether it is not about to start, and nothing would be lost with it if it has never run.
    pub fn is_disposable(&self) -> bool {
        let is_idle =
            matches!(self.state, VmState::Unschedulable(_)) || self.awaits_group || self.awaits_zone_since.is_some();
        is_idle && self.anchor.is_none()
    }
}

/// What Berth's own readiness probe says of a control-plane VM.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum Probe {
    /// It has none.
    #[default]
    Absent,
    /// Its API server listens.
    Passing,
    /// The kubelet has not reached its API server since then.
    Failing(Option<Time>),
}

/// What keeps a VM in its zone before it has run. Berth destroys neither to try another.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Anchor {
    /// The hypervisor has the VM, or is making it.
    Vm,
    /// The claim of this name has a volume that may hold data.
    Disk(String),
}

/// What a VM is doing. Messages are the platform's own.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum VmState {
    /// On its way to running.
    Starting(String),
    /// On its way to running, but held up by a wait that has a reason of its own.
    Waiting(Reason, String),
    /// The scheduler finds no host.
    Unschedulable(String),
    /// The platform cannot start it.
    Failed(String),
    /// The guest runs.
    Running,
    /// The guest is frozen.
    Paused(String),
    /// It ran on this host, which no longer answers.
    HostDown(String),
    /// It is off.
    Stopped(String),
    /// It is being deleted.
    Deleting,
}

impl Default for VmState {
    fn default() -> Self {
        Self::Starting(String::new())
    }
}

/// What the platform does when a VM stops, in KubeVirt's words.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum RunStrategy {
    /// It starts it again.
    Always,
    /// It starts it again, unless the guest shut down.
    RerunOnFailure,
    /// It keeps the ended instance, and makes another only if that is deleted.
    Once,
    /// It keeps it off.
    Halted,
    /// It waits to be asked.
    #[default]
    #[serde(other)]
    Manual,
}

impl RunStrategy {
    /// Whether the platform starts the VM again by itself.
    pub fn restarts(self) -> bool {
        matches!(self, Self::Always | Self::RerunOnFailure)
    }
}

/// A host that is down.
#[derive(Debug, Clone, PartialEq)]
pub struct Outage {
    /// Its name.
    pub host: String,
    /// Since when, if that is known.
    pub since: Option<Time>,
    /// Someone has said that it is off, by the taint `out-of-service` or by deleting its Node.
    pub is_fenced: bool,
}

/// The moment in which a migration hands a guest from one host to the next.
#[derive(Debug, Clone, PartialEq)]
pub struct Switch {
    /// When the migration ended, if it has.
    pub ended: Option<Time>,
    /// Why the platform calls the VM not ready.
    pub symptom: String,
}

impl Switch {
    /// How long after the end that may last. 14 seconds have been seen.
    pub const LONGEST: Duration = Duration::from_secs(60);
}

/// One run of a VM.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Instance {
    /// Tells it from the next.
    pub uid: String,
    /// The host that it was given.
    pub host: Option<String>,
    /// When it was made.
    pub created: Option<Time>,
    /// Its Pod exists, with a host or without.
    pub has_pod: bool,
    /// Since when the scheduler has refused that Pod.
    pub refused_since: Option<Time>,
    /// Its guest has been started, whatever happened since.
    pub has_run: bool,
    /// When that was, if it is known.
    pub started: Option<Time>,
    /// It will not run, or not again.
    pub has_ended: bool,
    /// It is being deleted.
    pub is_deleting: bool,
    /// What its host says is wrong. KubeVirt takes this back once it has stopped trying.
    pub fault: Option<String>,
}

/// A claim that a VM uses, whoever attached it.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct AttachedDisk {
    /// Where it can be used.
    pub disk: Disk,
    /// It is the target of a volume migration, so the VM may have yet to reach it.
    pub is_moving: bool,
}

/// A disk that lives as long as its VM.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct OwnDisk {
    /// Its claim's name.
    pub claim: String,
    /// The VM boots from it, so a successor gets its like from the image. Any other holds data.
    pub is_boot: bool,
}

/// How a running VM could leave its host.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Mobility {
    /// Tells this run of the VM from the next.
    pub instance: String,
    /// How it has been asked to leave, if the platform leaves that to Berth.
    pub eviction: Option<Eviction>,
    /// The user has left its evictions to the platform, which can only migrate or stop it.
    pub is_left_to_platform: bool,
    /// Why it cannot live-migrate.
    pub obstacle: Option<String>,
    /// Its migrations, finished or not.
    pub migrations: Vec<Migration>,
}

/// How a VM has been asked to leave its host.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Eviction {
    /// Someone has tried to evict it, for a drain or not. The mark stays until it moves or that is cancelled.
    Marked,
    /// Its host is being drained beyond doubt.
    Drained,
}

/// One live migration.
#[derive(Debug, Clone, PartialEq)]
pub struct Migration {
    /// Its name, in the VM's namespace.
    pub name: String,
    /// How far it has got.
    pub state: MigrationState,
    /// When it last got further.
    pub since: Option<Time>,
}

/// How far a migration has got.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum MigrationState {
    /// It waits for others to finish.
    Queued,
    /// A quota refuses its target's Pod. The platform keeps asking.
    OverQuota,
    /// It holds a slot, and has no host that it can use. It can stay so for ever.
    SeekingTarget,
    /// Its target has a host, or may have one, and is pulling images.
    Preparing,
    /// Memory is being copied.
    Moving,
    /// It has been cancelled, and still keeps another from starting.
    Cancelling,
    /// The VM has moved.
    Succeeded,
    /// The VM has stayed.
    Failed,
}

impl Migration {
    /// Whether it has yet to end.
    pub fn is_under_way(&self) -> bool {
        self.state < MigrationState::Succeeded
    }
}

impl VmId {
    /// The VM object's key.
    pub fn key(&self) -> ObjectKey {
        ObjectKey::new(&self.namespace, &self.name)
    }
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
    /// The value of its cluster label.
    pub cluster: String,
    /// The BerthMachine.
    pub owner: ObjectKey,
}
