//! What the stand-ins see and remember.

use std::{
    collections::{HashMap, HashSet},
    net::Ipv4Addr,
    sync::Arc,
};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::task::JoinSet;

use super::{launcher, meta::is_down, mirror::Mirror, vm_operator::supervisor::Supervisor};
use crate::{
    Api,
    manifests::Object,
    real::{
        guests::Hypervisor,
        kubernetes::ApiServer,
        programs::{Programs, free_address},
    },
};

/// The port of a workload cluster's API server.
pub(crate) const API_PORT: u16 = 6443;

/// Those of one API server. A site's shares the Clusters, Machines and guests of the management cluster's.
pub(crate) struct World {
    pub(super) api: Api,
    pub(super) management: Api,
    pub(super) programs: Arc<Programs>,
    /// Absent when the stand-ins are attached to another cluster.
    pub(super) guest_servers: Option<GuestServers>,
    pub(super) has_guests: bool,
    /// Only with real guests.
    pub(super) hypervisor: Option<Hypervisor>,
    /// By the instance's uid.
    pub(super) power: Mutex<HashMap<String, Power>>,
    pub(super) supervisor: Supervisor,
    /// By the uid of a Cluster with a kubeadm control plane.
    pub(super) own_guests: Arc<tokio::sync::Mutex<HashMap<String, OwnGuest>>>,
    /// Each instance's guest, by the instance's `namespace/name`.
    pub(super) booted: Mutex<HashMap<String, Booted>>,
    /// The uids of the instances whose guests have ever read their user data.
    pub(super) configured: Mutex<HashSet<String>>,
    pub(super) addresses: Arc<Mutex<HashSet<Ipv4Addr>>>,
    pub(super) nodes: Mirror,
    pub(super) pods: Mirror,
    pub(super) services: Mirror,
    pub(super) claims: Mirror,
    pub(super) volumes: Mirror,
    pub(super) classes: Mirror,
    pub(super) quotas: Mirror,
    pub(super) data_volumes: Mirror,
    pub(super) vms: Mirror,
    pub(super) instances: Mirror,
    pub(super) migrations: Mirror,
    pub(super) settings: Mirror,
    pub(super) clusters: Mirror,
    pub(super) machines: Mirror,
    pub(super) control_planes: Mirror,
    pub(super) address_claims: Mirror,
    pub(super) given_addresses: Mirror,
    pub(super) address_pools: Mirror,
    pub(super) capk_clusters: Mirror,
    pub(super) capk_machines: Mirror,
    /// Held while an address is taken from a pool.
    pub(super) allocating: tokio::sync::Mutex<()>,
}

impl World {
    /// KubeVirt's own object, with its settings and version.
    pub(super) fn kubevirt(&self) -> Arc<Value> {
        self.settings.starting_with("").pop().unwrap_or_default()
    }

    /// A launcher Pod of `instance`, under its settings and in that namespace.
    pub(super) fn finish_pod(&self, pod: Value, instance: &Value) -> Value {
        let quotas = self.quotas.starting_with(&format!("{}/", instance.namespace()));
        let pod = launcher::with_settings(pod, instance, &self.kubevirt());
        launcher::with_limits(pod, instance, quotas.iter().map(Arc::as_ref))
    }

    /// The minor version that it reports.
    pub(super) fn kubevirt_minor(&self) -> u32 {
        launcher::minor_version(&self.kubevirt())
    }

    pub(super) fn is_down(&self, host: &str) -> bool {
        self.nodes.get(&format!("/{host}")).is_some_and(|node| is_down(&node))
    }

    /// A loopback address that nothing in this lab has, and on which no other lab has an API server.
    pub(crate) fn new_address(&self) -> Result<Ipv4Addr> {
        let port = if self.guest_servers.is_some() { API_PORT } else { 0 };
        loop {
            let address = free_address(port)?;
            if self.addresses.lock().insert(address) {
                return Ok(address);
            }
        }
    }

    pub(super) fn guest_servers(&self) -> Result<&GuestServers> {
        self.guest_servers.as_ref().context("no guest can join a cluster here")
    }
}

/// What simulated guests join.
#[derive(Clone)]
pub(crate) struct GuestServers {
    /// For the API servers that kubeadm control planes get.
    pub etcd: String,
    /// Serves every Cluster that has a LabControlPlane.
    pub shared: ApiServer,
}

/// An instance's real guest, from when it has been started.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Power {
    On,
    Off,
}

#[derive(Clone)]
pub(super) struct Booted {
    pub instance: String,
    pub node: String,
    pub api: Api,
}

/// The API server of one Cluster.
pub(super) struct OwnGuest {
    pub server: ApiServer,
    pub program: String,
    pub address: Ipv4Addr,
    pub _kubelets: JoinSet<Result<()>>,
}
