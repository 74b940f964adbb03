//! One workload cluster: its Nodes, and the connection that shows them.

use std::{collections::HashMap, sync::Arc};

use berth_model::{ObjectKey, Scope, Vm, VmState, name_of};
use berth_runtime::{Access, Cache, Server, Tasks};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use parking_lot::Mutex;

use super::node::{Node, hostname, missing_addresses, what_it_lacks};
use crate::{error::Error, shared::queues::Queues};

pub(crate) struct Guest {
    pub(super) server: Server,
    pub(super) nodes: Arc<Cache<Node>>,
    /// The BerthMachine to wake for each hostname.
    machines: Arc<Mutex<HashMap<String, ObjectKey>>>,
    /// By BerthMachine, the control-plane VMs that have run and may still hold a connection.
    api_servers: Mutex<HashMap<ObjectKey, ApiServer>>,
    _watch: Tasks,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum ApiServer {
    Serving,
    ShuttingDown,
}

impl Guest {
    /// Starts watching the Nodes of `cluster`.
    pub(crate) fn watch(cluster: &ObjectKey, server: Server, queues: &Arc<Queues>) -> Arc<Self> {
        let watch = Tasks::default();
        let machines = Arc::<Mutex<HashMap<String, ObjectKey>>>::default();
        let queues = queues.clone();
        let cluster = cluster.clone();
        let expected = machines.clone();
        let nodes = Cache::start(&server, Scope::default(), &watch, move |old: Option<&Node>, new| {
            let Some(node) = new.or(old) else {
                queues.wake_berth_clusters_of(&cluster);
                return queues.wake_machines_of(&cluster);
            };
            if let Some(machine) = expected.lock().get(hostname(node)) {
                queues.machines.wake(machine);
            }
        });
        Arc::new(Self { server, nodes, machines, api_servers: Mutex::default(), _watch: watch })
    }

    pub(super) fn forget_machine(&self, machine: &ObjectKey) {
        self.machines.lock().retain(|_, held| held != machine);
        self.follow_control_plane(machine, None);
    }

    pub(crate) fn is_watched(&self) -> bool {
        self.nodes.access() == Access::Ready
    }

    /// Reconnects when a control-plane VM begins to go, and again when it has gone. One that is killed closes none of
    /// its connections, and its Service may send it new ones until then.
    pub(crate) fn follow_control_plane(&self, machine: &ObjectKey, vm: Option<&Vm>) {
        let mut api_servers = self.api_servers.lock();
        let before = api_servers.remove(machine);
        let now = match vm {
            Some(vm) if vm.state == VmState::Running => Some(ApiServer::Serving),
            Some(vm) if vm.host.is_some() && before.is_some() => Some(ApiServer::ShuttingDown),
            _ => None,
        };
        if let Some(now) = now {
            api_servers.insert(machine.clone(), now);
        }
        if before.is_some() && now != before && now != Some(ApiServer::Serving) {
            self.server.reconnect();
        }
    }

    /// The VM's Node. Its machine is woken whenever that appears or changes.
    pub(super) fn node_of(&self, vm: &Vm) -> Option<Arc<Node>> {
        self.machines.lock().insert(vm.hostname.clone(), vm.id.owner.clone());
        let exact = self.nodes.get("", &vm.hostname);
        let node = exact.or_else(|| self.nodes.store().iter().find(|node| hostname(node) == vm.hostname).cloned());
        node.filter(|node| node.spec.provider_id.is_empty() || node.spec.provider_id == vm.provider_id)
    }

    /// When the VM's Node was registered.
    pub(crate) fn node_created(&self, vm: &Vm) -> Option<Time> {
        self.node_of(vm)?.metadata.creation_timestamp.clone()
    }

    /// Whether the VM has a Node. `None` while the guest cluster cannot be watched.
    pub(crate) fn has_node(&self, vm: &Vm) -> Option<bool> {
        let is_known =
            self.node_of(vm).is_some() || self.nodes.store().iter().any(|node| node.spec.provider_id == vm.provider_id);
        self.is_watched().then_some(is_known)
    }

    /// Gives the VM's Node what it lacks, and lifts Berth's own cordon unless the VM `is_leaving` its host.
    pub(crate) async fn tend_node(&self, vm: &Vm, zone: &str, is_leaving: bool) -> Result<(), Error> {
        let Some(node) = self.node_of(vm) else { return Ok(()) };
        if let Some(status) = missing_addresses(&node, vm) {
            self.nodes.remember(self.server.merge_status(&*node, status).await?);
        }
        if let Some(patch) = what_it_lacks(&node, vm, zone, is_leaving) {
            self.nodes.remember(self.server.merge("", name_of(&*node), &patch).await?);
        }
        Ok(())
    }
}
