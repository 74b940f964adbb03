//! The objects that scenarios and the benchmark are made of.
#![allow(missing_docs, reason = "most are named for the kind that they make")]

use serde_json::{Value, json};

use crate::manifests::merged;

pub const SCENE: &str = "lab.example.com/scene";
pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const HOSTNAME: &str = "kubernetes.io/hostname";
pub const USER_DATA: &str = "#cloud-config\nwrite_files: [{content: a-join-token-that-must-stay-secret}]\n";
pub const GPU: &str = "example.com/gpu";
pub const CPU_MODEL: &str = "Skylake-Server";
/// While a Machine has this annotation, its deletion does not begin on its Node or VM.
pub const DELETION_HOOK: &str = "pre-drain.delete.hook.machine.cluster.x-k8s.io/lab";
pub const DRAIN_REPLACE: &str = "berth.cluster.x-k8s.io/drain-replace";
pub const THREE_ZONES: [(&str, u32); 3] = [("east", 64), ("north", 64), ("west", 64)];
const INFRASTRUCTURE: &str = "infrastructure.cluster.x-k8s.io";

pub fn object(version: &str, kind: &str, name: &str, rest: Value) -> Value {
    merged(json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}}), rest)
}

pub fn namespace(name: &str) -> Value {
    object("v1", "Namespace", name, json!({"metadata": {"labels": {SCENE: name}}}))
}

pub fn secret(name: &str, data: Value) -> Value {
    object("v1", "Secret", name, json!({"stringData": data}))
}

pub fn berth(kind: &str, name: &str, spec: Value) -> Value {
    object(&format!("{INFRASTRUCTURE}/v1alpha1"), kind, name, json!({"spec": spec}))
}

fn capi(kind: &str, name: &str, spec: Value) -> Value {
    object("cluster.x-k8s.io/v1beta2", kind, name, json!({"spec": spec}))
}

pub fn reference(kind: &str, name: &str) -> Value {
    json!({"apiGroup": INFRASTRUCTURE, "kind": kind, "name": name})
}

/// Its bootstrap Secret, LabControlPlane, BerthCluster and Cluster.
pub fn cluster(name: &str, spec: Value) -> [Value; 4] {
    let control_plane = json!({"apiGroup": "controlplane.cluster.x-k8s.io", "kind": "LabControlPlane", "name": name});
    [
        secret("bootstrap", json!({"value": USER_DATA, "format": "cloud-config"})),
        object("controlplane.cluster.x-k8s.io/v1beta2", "LabControlPlane", name, json!({"spec": {}})),
        berth("BerthCluster", name, spec),
        capi(
            "Cluster",
            name,
            json!({"infrastructureRef": reference("BerthCluster", name), "controlPlaneRef": control_plane}),
        ),
    ]
}

pub fn machine_spec(changes: Value) -> Value {
    merged(json!({"cpus": 2, "memory": "4Gi", "image": "example.invalid/node:v1"}), changes)
}

pub fn template(name: &str, spec: Value) -> Value {
    berth("BerthMachineTemplate", name, json!({"template": {"spec": spec}}))
}

fn machine(cluster: &str, infrastructure: Value) -> Value {
    json!({"clusterName": cluster, "version": "v1.34.2", "bootstrap": {"dataSecretName": "bootstrap"}, "infrastructureRef": infrastructure})
}

/// Its template and MachineDeployment.
pub fn pool(cluster: &str, name: &str, replicas: u32, spec: Value) -> [Value; 2] {
    let machine = machine(cluster, reference("BerthMachineTemplate", name));
    [
        template(name, spec),
        capi(
            "MachineDeployment",
            name,
            json!({"clusterName": cluster, "replicas": replicas, "selector": {}, "template": {"spec": machine}}),
        ),
    ]
}

pub fn lone_machine(cluster: &str, name: &str, spec: Value) -> [Value; 2] {
    [berth("BerthMachine", name, spec), capi("Machine", name, machine(cluster, reference("BerthMachine", name)))]
}

pub fn label_in(key: &str, values: &[&str]) -> Value {
    json!({"key": key, "operator": "In", "values": values})
}

/// Node selector terms of one requirement each.
pub fn any_of(requirements: impl IntoIterator<Item = Value>) -> Value {
    json!({"nodeSelectorTerms": requirements.into_iter().map(|requirement| json!({"matchExpressions": [requirement]})).collect::<Vec<_>>()})
}

pub fn volume(name: &str, class: &str, mode: &str, reach: Value) -> Value {
    let spec = json!({
        "capacity": {"storage": "10Gi"},
        "accessModes": [mode],
        "storageClassName": class,
        "csi": {"driver": "example.com", "volumeHandle": name},
    });
    object(
        "v1",
        "PersistentVolume",
        name,
        json!({"spec": merged(spec, json!({"nodeAffinity": (!reach.is_null()).then(|| json!({"required": reach}))}))}),
    )
}

pub fn claim(name: &str, class: &str, mode: &str) -> Value {
    object(
        "v1",
        "PersistentVolumeClaim",
        name,
        json!({"spec": {"accessModes": [mode], "storageClassName": class, "resources": {"requests": {"storage": "10Gi"}}}}),
    )
}

/// A volume named `NAMESPACE-NAME`, and its claim. Each names the other, or any claim of no class could take the volume.
pub fn bound_claim(namespace: &str, name: &str, mode: &str, reach: Value) -> [Value; 2] {
    let volume_name = format!("{namespace}-{name}");
    let reserved = json!({"spec": {"claimRef": {"namespace": namespace, "name": name}}});
    [
        merged(volume(&volume_name, "", mode, reach), reserved),
        merged(claim(name, "", mode), json!({"spec": {"volumeName": volume_name}})),
    ]
}

pub fn late_class(name: &str, changes: Value) -> Value {
    object(
        "storage.k8s.io/v1",
        "StorageClass",
        name,
        merged(json!({"provisioner": "example.com", "volumeBindingMode": "WaitForFirstConsumer"}), changes),
    )
}

/// Another tenant's Pod, already on a host.
pub fn load(name: &str, node: &str, memory: &str) -> Value {
    let container =
        json!({"name": "load", "image": "example.invalid/load", "resources": {"requests": {"memory": memory}}});
    object("v1", "Pod", name, json!({"spec": {"nodeName": node, "containers": [container]}}))
}

/// A VM's required node selector terms.
pub fn fence(vm: &Value) -> &Value {
    let instance = vm["spec"].get("template").unwrap_or(vm);
    &instance["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]
}

/// A zone on the site whose Secret has this name.
pub fn zone_on(name: &str, secret: &str, namespace: &str) -> Value {
    json!({"name": name, "infrastructure": {"kubeconfigSecretName": secret, "namespace": namespace}})
}

/// Those that give a ServiceAccount a role in its namespace, and the right to read hosts.
pub fn tenant_bindings(namespace: &str, account: &str, role: &str) -> [Value; 2] {
    [("RoleBinding", role), ("ClusterRoleBinding", "berth-host-inventory")].map(|(kind, role)| {
        let subjects = json!([{"kind": "ServiceAccount", "name": account, "namespace": namespace}]);
        let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role});
        let rest = json!({"roleRef": role, "subjects": subjects});
        object("rbac.authorization.k8s.io/v1", kind, &format!("{namespace}-{account}"), rest)
    })
}

pub fn persistent_addresses() -> Value {
    json!({"network": {"persistentAddresses": true}})
}

pub fn spread() -> Value {
    json!({"placement": {"zonePolicy": "Spread"}})
}

/// A root disk that every host reaches.
pub fn root_disk() -> Value {
    json!({"rootDisk": {"size": "20Gi", "accessModes": ["ReadWriteMany"]}})
}

/// A disk that is made with its machine, and that every host reaches.
pub fn data_disk() -> Value {
    json!({"disks": [{"name": "data", "size": "10Gi", "accessModes": ["ReadWriteOnce"]}]})
}

pub fn hotplugged(claim: &str) -> Value {
    json!({"persistentVolumeClaim": {"claimName": claim, "hotpluggable": true}})
}

pub fn gpu_host(gpus: u32) -> Value {
    let room = json!({GPU: gpus.to_string()});
    json!({"status": {"capacity": room, "allocatable": room}})
}

pub fn gpu_machine() -> Value {
    let instance = json!({"spec": {"domain": {"devices": {"gpus": [{"name": "gpu", "deviceName": GPU}]}}}});
    json!({"kubevirt": {"virtualMachineTemplate": {"spec": {"template": instance}}}})
}

/// The labels that virt-handler gives a host of this model.
pub fn cpu_labels(model: &str) -> Value {
    let labels = ["host-model-cpu", "cpu-model", "cpu-model-migration"].map(|kind| (kind, model));
    let labels = labels.into_iter().chain([("cpu-vendor", "Intel")]);
    labels.map(|(kind, name)| (format!("{kind}.node.kubevirt.io/{name}"), "true")).collect()
}

/// A Supervisor's zone with room for this many VMs, or for any number.
pub fn zone(name: &str, room: Option<u32>) -> Value {
    let reference = json!({"apiVersion": "topology.tanzu.vmware.com/v1alpha1", "name": name});
    let metadata = json!({"annotations": room.map(|room| json!({"lab.example.com/room": room.to_string()}))});
    let rest = json!({"metadata": metadata, "spec": {"availabilityZoneReference": reference}});
    object("topology.tanzu.vmware.com/v1alpha1", "Zone", name, rest)
}

/// The class of [`vsphere_machine`].
pub fn vm_class() -> Value {
    let spec = json!({"hardware": {"cpus": 2, "memory": "4Gi"}});
    object("vmoperator.vmware.com/v1alpha5", "VirtualMachineClass", "small", json!({"spec": spec}))
}

pub fn vsphere_machine(changes: Value) -> Value {
    merged(json!({"image": "node-v1", "vmOperator": {"className": "small", "storageClass": "gold"}}), changes)
}

/// As in the shipped templates, with no timeout for the start.
pub fn health_check(cluster: &str) -> Value {
    let selector = json!({"matchLabels": {"cluster.x-k8s.io/cluster-name": cluster}});
    let spec = json!({"clusterName": cluster, "selector": selector, "checks": {"nodeStartupTimeoutSeconds": 0}});
    object("cluster.x-k8s.io/v1beta2", "MachineHealthCheck", cluster, json!({"spec": spec}))
}

pub fn annotated(key: &str, value: impl Into<Value>) -> Value {
    json!({"metadata": {"annotations": {key: value.into()}}})
}

/// Its addresses are in a /24, whose first is the gateway.
pub fn address_pool(name: &str, addresses: &[&str]) -> Value {
    let gateway =
        addresses.first().and_then(|address| address.rsplit_once('.')).map(|(network, _)| format!("{network}.1"));
    let spec = json!({"addresses": addresses, "prefix": 24, "gateway": gateway});
    object("ipam.cluster.x-k8s.io/v1alpha2", "InClusterIPPool", name, json!({"spec": spec}))
}

/// An entry of `addressesFromPools`.
pub fn from_pool(name: &str, zone: Option<&str>) -> Value {
    merged(json!({"apiGroup": "ipam.cluster.x-k8s.io", "kind": "InClusterIPPool", "name": name}), json!({"zone": zone}))
}

/// The Multus network `vlan`.
pub fn vlan(resource: Option<&str>) -> Value {
    let metadata = json!({"annotations": {"k8s.v1.cni.cncf.io/resourceName": resource}});
    object("k8s.cni.cncf.io/v1", "NetworkAttachmentDefinition", "vlan", json!({"metadata": metadata}))
}

/// A machine whose one interface is on that network.
pub fn on_vlan(pools: impl IntoIterator<Item = Value>) -> Value {
    json!({"networks": [{"name": "default", "multus": "vlan", "addressesFromPools": Value::from_iter(pools)}]})
}

pub fn quota(hard: Value) -> Value {
    object("v1", "ResourceQuota", "tenant", json!({"spec": {"hard": hard}}))
}

pub fn priority_class(name: &str, value: i32) -> Value {
    object("scheduling.k8s.io/v1", "PriorityClass", name, json!({"value": value}))
}

/// A machine with these fields in its instance's spec.
pub fn with_instance(spec: Value) -> Value {
    json!({"kubevirt": {"virtualMachineTemplate": {"spec": {"template": {"spec": spec}}}}})
}

/// A Pod that keeps every VM of its namespace off its host, which Berth does not plan by.
pub fn repelling(name: &str, node: &str) -> Value {
    let term = json!({"labelSelector": {"matchLabels": {"kubevirt.io": "virt-launcher"}}, "topologyKey": HOSTNAME});
    let affinity = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
    merged(load(name, node, "1Mi"), json!({"spec": {"affinity": affinity}}))
}
