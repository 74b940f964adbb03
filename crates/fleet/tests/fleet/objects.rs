//! Fleets made of plain objects.

use std::{convert::Infallible, sync::Arc};

use berth_api::{BackendKind, BerthCluster, capi::Cluster};
use berth_fleet::{Management, Rehearsal, Site, Tenant};
use berth_model::{Cached, Inventory, Scope, Source, Store, key_of};
use berth_placement::{Host, PoolId};
use serde_json::{Value, json};

pub(crate) const ZONE: &str = "topology.kubernetes.io/zone";

pub(crate) struct Objects(pub Vec<Value>);

impl Source for Objects {
    type Error = Infallible;

    async fn load<K: Cached>(&self, scope: Scope) -> Result<Option<Store<K>>, Infallible> {
        // Only VM Operator's kinds share their names with others.
        let is_vm_operators = |version: &str| version.starts_with("vmoperator");
        let of_kind = self.0.iter().filter(|object| {
            object["kind"] == scope.resource::<K>().kind
                && is_vm_operators(object["apiVersion"].as_str().unwrap_or_default()) == is_vm_operators(&K::group(&()))
        });
        Ok(Some(of_kind.map(|object| K::deserialize(object).unwrap()).collect()))
    }
}

impl Objects {
    /// The Cluster `oak`, on no hosts and with no pools.
    pub(crate) fn cluster(persistent_addresses: bool) -> Self {
        let spec = json!({"controlPlaneRef": {"kind": "KubeadmControlPlane", "name": "cp"}});
        let mut cluster = object("Cluster", "oak", spec);
        cluster["status"] = json!({"initialization": {"infrastructureProvisioned": true}});
        Self(vec![
            cluster,
            object("BerthCluster", "oak", json!({"network": {"persistentAddresses": persistent_addresses}})),
        ])
    }

    pub(crate) fn host(&mut self, name: &str, zone: &str, gib: u32) -> &mut Value {
        let labels = json!({"kubernetes.io/hostname": name, "kubernetes.io/arch": "amd64", "kubevirt.io/schedulable": "true", ZONE: zone});
        let mut room = json!({"cpu": 64, "memory": format!("{gib}Gi"), "pods": 250, "ephemeral-storage": "1Ti"});
        ["kvm", "tun", "vhost-net"]
            .into_iter()
            .for_each(|device| room[format!("devices.kubevirt.io/{device}")] = "1k".into());
        self.0.push_mut(
            json!({"kind": "Node", "metadata": {"name": name, "labels": labels}, "status": {"allocatable": room}}),
        )
    }

    /// Machines of 7Gi unless `spec` says otherwise. With their launcher they take a little under 8Gi.
    fn template(&mut self, name: &str, mut spec: Value) -> Value {
        let memory = spec.get("memory").cloned().unwrap_or(json!("7Gi"));
        (spec["cpus"], spec["memory"], spec["image"]) = (json!(2), memory, json!("example.invalid/node"));
        self.0.push(object("BerthMachineTemplate", name, json!({"template": {"spec": spec}})));
        json!({"spec": {"infrastructureRef": {"kind": "BerthMachineTemplate", "name": name}}})
    }

    pub(crate) fn pool(&mut self, name: &str, replicas: u32, spec: Value) -> &mut Value {
        let template = self.template(name, spec);
        self.0.push_mut(object(
            "MachineDeployment",
            name,
            json!({"clusterName": "oak", "replicas": replicas, "template": template}),
        ))
    }

    /// A new BerthMachine of a pool, and its Machine.
    pub(crate) fn machine(&mut self, pool: &str, name: &str) -> &mut [Value; 2] {
        let is_template =
            |object: &&Value| object["kind"] == "BerthMachineTemplate" && object["metadata"]["name"] == pool;
        let spec = self.0.iter().find(is_template).unwrap()["spec"]["template"]["spec"].clone();
        let reference = json!({"kind": "BerthMachine", "name": name});
        let mut owner = object("Machine", name, json!({"clusterName": "oak", "infrastructureRef": reference}));
        owner["metadata"]["labels"] = json!({"cluster.x-k8s.io/deployment-name": pool});
        self.0.extend([object("BerthMachine", name, spec), owner]);
        self.0.last_chunk_mut().unwrap()
    }

    pub(crate) fn control_plane(&mut self, replicas: u32, spec: Value) {
        let template = self.template("cp", spec);
        self.0.push(object("KubeadmControlPlane", "cp", json!({"replicas": replicas, "machineTemplate": template})));
    }

    pub(crate) fn all(&self, kind: &str) -> impl Iterator<Item = &Value> {
        self.0.iter().filter(move |object| object["kind"] == kind)
    }

    pub(crate) fn names(&self, kind: &str) -> Vec<String> {
        self.all(kind).map(|object| object["metadata"]["name"].as_str().unwrap().into()).collect()
    }

    pub(crate) fn find(&mut self, kind: &str, name: &str) -> Option<&mut Value> {
        self.0.iter_mut().find(|object| object["kind"] == kind && object["metadata"]["name"] == name)
    }

    pub(crate) fn get(&mut self, kind: &str, name: &str) -> &mut Value {
        self.find(kind, name).unwrap()
    }

    pub(crate) fn patch(&mut self, kind: &str, name: &str, patch: Value) {
        json_patch::merge(self.get(kind, name), &patch);
    }

    pub(crate) fn remove(&mut self, kinds: &[&str], name: &str) {
        self.0.retain(|object| object["metadata"]["name"] != name || kinds.iter().all(|kind| object["kind"] != *kind));
    }

    /// Adds the objects of `other`, in another namespace.
    pub(crate) fn add_tenant(&mut self, namespace: &str, other: &Self) {
        for object in &other.0 {
            self.0.push_mut(object.clone())["metadata"]["namespace"] = namespace.into();
        }
    }

    pub(crate) fn load(&self) -> (Management, Vec<Tenant>) {
        let (Ok(management), Ok(snapshot)) = futures::executor::block_on(async {
            (Management::load(self, None).await, berth_backends::load(BackendKind::KubeVirt, self, None, true).await)
        });
        let tenant = |cluster: &Arc<Cluster>| {
            let key = key_of(&**cluster);
            let berth_cluster = management.berth_clusters.by_key(&key).unwrap().clone();
            tenant(&management, (cluster.clone(), berth_cluster), &key.namespace, snapshot.clone())
        };
        let tenants = management.clusters.iter().map(tenant).collect();
        (management, tenants)
    }
}

/// Whatever sites it has are all in `inventory`.
pub(crate) fn tenant(
    management: &Management,
    pair: (Arc<Cluster>, Arc<BerthCluster>),
    namespace: &str,
    inventory: Inventory,
) -> Tenant {
    let site = |name| Site::new(name, "local", namespace.into(), inventory.clone());
    let sites = pair.1.spec.declared_sites().into_iter().map(site).collect();
    Tenant::new(management, pair, sites, Default::default()).unwrap()
}

pub(crate) fn object(kind: &str, name: &str, spec: Value) -> Value {
    let version = "infrastructure.cluster.x-k8s.io/v1alpha1";
    json!({"apiVersion": version, "kind": kind, "metadata": {"name": name, "namespace": "red"}, "spec": spec})
}

pub(crate) fn owned_by_set(name: &str) -> Value {
    json!([{"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "MachineSet", "name": name, "uid": "u"}])
}

pub(crate) fn id(pool: &str) -> PoolId {
    let kind = if pool == "cp" { "ControlPlane" } else { "MachineDeployment" };
    PoolId { namespace: "red".into(), cluster: "oak".into(), name: pool.into(), kind: kind.into() }
}

/// Hosts h1, h2 and so on, each given as its zone and GiB, with every machine running.
pub(crate) fn fleet(
    persistent_addresses: bool,
    hosts: &[(&str, u32)],
    add_pools: impl FnOnce(&mut Objects),
) -> Rehearsal {
    let mut objects = Objects::cluster(persistent_addresses);
    hosts.iter().zip(1..).for_each(|((zone, gib), number)| _ = objects.host(&format!("h{number}"), zone, *gib));
    add_pools(&mut objects);
    let (management, tenants) = objects.load();
    Rehearsal::new(&management, &tenants)
}

pub(crate) fn named(name: &str) -> impl Fn(&Host) -> bool {
    move |host| *host.id.node == *name
}
