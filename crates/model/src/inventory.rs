//! A snapshot of an infrastructure cluster, and the questions that it answers.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

use berth_api::{Architecture, BerthMachineSpec, Finding, Warning};
use berth_placement::{ClassRoom, FreeVolume, Host, Labels, Resources, Rule, Rules, Selector, Shape, SiteId};
use ipnet::IpNet;
use serde_json::Value;

use crate::{
    Vm,
    key::ObjectKey,
    quota::{Charge, QuotaBalance},
    vm::VmId,
};

/// What a backend can do. The rest of Berth asks this, and never which backend it has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Abilities {
    /// It has hosts, on which VMs can be planned, fenced and moved. Without them, a zone can only be tried.
    pub has_hosts: bool,
    /// A worker starts only once its cluster's group lists it.
    pub has_groups: bool,
    /// The formats of bootstrap data that a guest can be given.
    pub bootstrap_formats: &'static [&'static str],
}

/// A snapshot of one infrastructure cluster, as far as one set of credentials can see it.
#[derive(Clone)]
pub struct Inventory {
    /// What it is and offers.
    pub platform: Arc<dyn Platform>,
    /// What a machine's spec comes to there.
    pub renderer: Arc<dyn Renderer>,
    /// Berth's VMs.
    pub vms: Arc<dyn Vms>,
    /// `None` if it has no hosts, or they cannot be read.
    pub hosts: Option<Arc<dyn Hosts>>,
}

/// What an infrastructure cluster is and offers.
pub trait Platform: Send + Sync {
    /// What its backend can do.
    fn abilities(&self) -> Abilities;
    /// The zones that take new VMs in `namespace`, if the platform keeps a list of its own.
    fn listed_zones(&self, namespace: &str) -> Option<BTreeSet<String>>;
    /// The kinds that Berth may not read, and would check placement against.
    fn unreadable(&self) -> Vec<&'static str>;
    /// Whether a change of a VM's fence reaches its running instance.
    fn updates_live(&self) -> bool;
    /// Whether a watch behind it has just failed, so that another snapshot of the same hosts is to be preferred.
    fn lags(&self) -> bool;
    /// Why the platform's version is not supported.
    fn unsupported_version(&self) -> Option<Finding>;
    /// Every line of the quotas on `namespace`.
    fn quotas(&self, namespace: &str) -> Vec<QuotaBalance>;
}

/// What a machine's spec comes to on one platform.
pub trait Renderer: Send + Sync {
    /// What a VM would need from a host.
    fn needs(&self, blueprint: &Blueprint) -> Result<Needs, Finding>;
    /// Exactly what `Backend::create` is given, so that a preview is what will happen.
    fn render(&self, request: &VmRequest) -> Manifests;
    /// What that VM would be once it ran on `host`, for a rehearsal.
    fn foresee(&self, id: &VmId, manifests: &Manifests, host: Option<&str>) -> Vm;
    /// Exactly what `Backend::keep_group` would create.
    fn render_group(&self, id: &SharedId, members: &BTreeSet<String>) -> Option<Value>;
    /// The architecture that the backend's own part of a spec names.
    fn architecture(&self, spec: &BerthMachineSpec) -> Option<Architecture>;
    /// A field of the backend's own part of a spec that the platform does not have, and would drop.
    fn unknown_field(&self, spec: &BerthMachineSpec) -> Option<UnknownField>;
    /// The user's required node affinities, for the fence of a VM in `namespace`.
    fn affinities(&self, namespace: &str, spec: &BerthMachineSpec) -> Result<Vec<Selector>, Finding>;
    /// A claim in the spec that is not made with the VM, and so outlasts it.
    fn named_claim(&self, spec: &BerthMachineSpec) -> Option<String>;
    /// What could stop the VM and is not among its needs. `neighbours` are other pools' VMs that are about to start in its
    /// namespace. Only previews ask.
    fn caveats(&self, blueprint: &Blueprint, neighbours: &[Blueprint]) -> Vec<Warning>;
    /// The objects that the VM cannot start without, and that this snapshot does not show.
    fn unseen_references(&self, blueprint: &Blueprint) -> Vec<Reference>;
}

/// Berth's VMs on one site.
pub trait Vms: Send + Sync {
    /// The VM, if there is one and it is the machine's own.
    fn vm(&self, id: &VmId) -> Option<Vm>;
    /// The name of the machine's VM, whatever name `id` has. It looks at every VM of the namespace.
    fn name_of_vm(&self, id: &VmId) -> Option<String>;
    /// Another machine's VM in the namespace of `id` that was given `address`, and is on this Multus network or, with
    /// none, on the pod network.
    fn vm_with_address(&self, id: &VmId, multus: Option<&str>, address: IpAddr) -> Option<String>;
    /// Every VM in `namespace`, and every data disk there that has been kept.
    fn holdings(&self, namespace: &str) -> Vec<Holding>;
}

/// Something that Berth has made on a site.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Holding {
    /// Its kind, namespace and name.
    pub object: String,
    /// Its BerthMachine. A disk that has been kept has none.
    pub owner: Option<ObjectKey>,
}

/// The hosts of one site.
pub trait Hosts: Send + Sync {
    /// Each with what its Pods use. The caller knows what the site is called.
    fn list(&self, site: &SiteId) -> Vec<Host>;
    /// The labels of one Node.
    fn labels(&self, node: &str) -> Option<&Labels>;
    /// The values of the label `key` among those that run VMs, sorted.
    fn zones(&self, key: &str) -> Vec<String>;
    /// Whether there is any such value.
    fn has_zones(&self, key: &str) -> bool;
    /// The zones in which no host is ready.
    fn dead_zones(&self, key: &str) -> Vec<String>;
    /// Whether some run VMs, and none of those is ready.
    fn are_dead(&self) -> bool;
    /// Volumes that no claim has taken.
    fn free_volumes(&self, site: &SiteId) -> Vec<FreeVolume>;
    /// What is left of the storage classes whose drivers say.
    fn class_rooms(&self, site: &SiteId) -> Vec<ClassRoom>;
    /// The Node whose load, in [`Self::list`], includes the machine.
    fn counted_on(&self, id: &VmId) -> Option<&str>;
    /// Whether a Pod of the VM takes room on `node`. One stays for a moment after the VM has migrated away.
    fn has_pod(&self, id: &VmId, node: &str) -> bool;
    /// What a host must have, beyond the VM's own needs, for the VM to migrate there from where it is.
    fn migration_rules(&self, vm: &Vm) -> Vec<Rule>;
    /// Whether any two differ in their CPU.
    fn cpus_differ(&self) -> bool;
    /// The CPU model for VMs that migrate among these hosts: the `recorded` one while it makes sense, else the
    /// newest that they share if they differ.
    fn cpu_model(&self, hosts: &[&Host], recorded: Option<&str>) -> Option<String>;
}

/// An object that something names.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reference {
    /// Empty for Kubernetes' core kinds.
    pub group: String,
    /// Its kind.
    pub kind: String,
    /// Its namespace is empty if the kind has none.
    pub key: ObjectKey,
}

impl Reference {
    /// To an object of `kind` in `group`.
    pub fn new(group: &str, kind: &str, namespace: &str, name: &str) -> Self {
        Self { group: group.into(), kind: kind.into(), key: ObjectKey::new(namespace, name) }
    }
}

impl std::fmt::Display for Reference {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.key.namespace.as_str() {
            "" => write!(f, "{} {}", self.kind, self.key.name),
            _ => write!(f, "{} {}", self.kind, self.key),
        }
    }
}

/// A field that the platform does not have.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct UnknownField {
    /// The keys and list positions that lead to it from the machine's spec.
    pub path: Vec<String>,
    /// That path in words, with a guess at what was meant.
    pub message: String,
}

/// Names a cluster's Service or group, and proves whose it is.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SharedId {
    /// In the infrastructure cluster.
    pub namespace: String,
    /// The object's name.
    pub name: String,
    /// The value of its cluster label.
    pub cluster: String,
    /// The Cluster.
    pub owner: ObjectKey,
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
    /// Whether the user gave spread constraints, which replace Berth's even spread.
    pub has_own_spread: bool,
    /// Whether it could migrate, and neither the user, an instancetype nor the platform's settings name a CPU model.
    pub takes_cpu_model: bool,
    /// Whether a device of its host is passed through to it, such as a GPU.
    pub holds_device: bool,
    /// What it takes of its namespace's quotas.
    pub charges: Vec<Charge>,
    /// Claims that only one machine can hold.
    pub exclusive_claims: Vec<String>,
    /// Why it cannot be made yet, such as a disk that is not ready. A VM that exists already can do without this being settled.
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
    /// If its pool keeps to one zone, the ids of the pools whose zones it would rather avoid.
    pub zone_rivals: Option<&'a [String]>,
    /// It is a control-plane machine that joins others, so it must get no traffic until its API server answers.
    pub joins_control_plane: bool,
    /// Its cluster's control plane is behind Berth's Service.
    pub has_service: bool,
    /// The port of its cluster's API servers.
    pub api_server_port: u16,
    /// What is known only when it is made.
    pub provisions: Provisions<'a>,
}

/// What a VM is given when it is made. A preview has the default.
#[derive(Debug, Clone, Copy, Default)]
pub struct Provisions<'a> {
    /// What its pools have given it.
    pub addresses: &'a [StaticAddress],
    /// Its bootstrap data is for Ignition, which reads only a config drive.
    pub uses_ignition: bool,
}

/// An address from a pool.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StaticAddress {
    /// The name of the machine's network that it is for.
    pub network: String,
    /// With the length of its prefix.
    pub address: IpNet,
    /// Of the same family.
    pub gateway: Option<IpAddr>,
}

/// The objects of one VM.
#[derive(Debug, Clone, PartialEq)]
pub struct Manifests {
    /// The VM.
    pub vm: Value,
    /// The Secret for its bootstrap data, without the data.
    pub user_data: Value,
    /// What tells the guest how to set up its interfaces. It goes in the same Secret.
    pub network_data: Option<String>,
    /// What must exist before the VM, such as claims. Other VMs may share some.
    pub companions: Vec<Value>,
}
