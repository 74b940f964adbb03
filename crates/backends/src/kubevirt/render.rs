//! The VM that is created: the machine's own, with its place and its rules.

use berth_api::keys;
use berth_model::{Blueprint, Manifests, VmRequest};
use kube::ResourceExt;
use serde_json::{Map, Value, json};

use super::{
    Snapshot, base,
    edit::{at, items, set_entries},
    network_data,
    networks::{self, CONFIG_DRIVE, NO_CLOUD},
    rules::RULES,
};
use crate::ownership::user_data;

/// In a namespace with this label, OVN-Kubernetes puts the guest on a network that its host cannot reach.
const USER_DEFINED_NETWORK: &str = "k8s.ovn.org/primary-user-defined-network";

pub(super) fn manifests(snapshot: &Snapshot, request: &VmRequest) -> Manifests {
    let VmRequest { blueprint, provisions, .. } = request;
    let mut vm = base::vm(blueprint);
    let records =
        [(keys::ZONE, request.zone)].into_iter().chain(request.planned_host.map(|host| (keys::PLANNED_HOST, host)));
    set_entries(&mut vm, "metadata.annotations", records);
    // Without a guest agent, KubeVirt knows only the addresses that it has given out itself.
    let addresses: Vec<_> = provisions.addresses.iter().map(|given| given.address.addr().to_string()).collect();
    let listed = (!addresses.is_empty()).then(|| (keys::ADDRESSES, addresses.join(",")));
    set_entries(&mut vm, "metadata.annotations", listed);

    let namespace = snapshot.namespace(&blueprint.id.namespace);
    let is_isolated = namespace.is_some_and(|namespace| namespace.labels().contains_key(USER_DEFINED_NETWORK));
    if request.joins_control_plane && request.has_service && !is_isolated {
        probe_api_server(&mut vm, request.api_server_port);
    }

    let instance = at(&mut vm, "spec.template.spec");
    for (_, emit) in RULES {
        emit(request, instance);
    }
    if snapshot.fences_node_selector(&blueprint.id.namespace, blueprint.spec) {
        instance.as_object_mut().map(|instance| instance.remove("nodeSelector"));
    }
    request_network_resources(snapshot, blueprint, instance);
    let is_drive_free = !provisions.uses_ignition && !networks::has_own_drive(blueprint.spec, CONFIG_DRIVE);
    if is_drive_free && networks::amends_dhcp(blueprint.spec) {
        items(instance, "/volumes").filter_map(Value::as_object_mut).for_each(make_no_cloud);
    }
    let network_data = networks::needs_network_data(blueprint.spec)
        .then(|| network_data::render(instance, blueprint.spec, provisions.addresses));
    Manifests { vm, user_data: user_data(blueprint), network_data, companions: Vec::new() }
}

/// Has the VM ask for its networks' resources, since KubeVirt 1.9 leaves that to an injector that may not be there.
/// A VM's own figure replaces the one that KubeVirt works out, so it includes any device of the same name.
fn request_network_resources(snapshot: &Snapshot, blueprint: &Blueprint, instance: &mut Value) {
    if instance["networks"].as_array().into_iter().flatten().all(|network| network["multus"].is_null()) {
        return;
    }
    let Ok(described) = snapshot.describe(blueprint) else { return };
    let read = &described.read.template.spec;
    let of_networks = snapshot.networks.resources(&blueprint.id.namespace, &read.networks);
    let passed = read.domain.devices.gpus.iter().chain(&read.domain.devices.host_devices);
    let taken: Vec<_> = passed.map(|device| device.device_name.as_str()).chain(of_networks.clone()).collect();
    let given = read.domain.resources.amounts.requested();
    for resource in of_networks.into_iter().filter(|resource| given.get(resource) == 0) {
        let count = taken.iter().filter(|other| **other == resource).count();
        for bound in ["domain.resources.requests", "domain.resources.limits"] {
            at(instance, bound)[resource] = count.to_string().into();
        }
    }
}

fn make_no_cloud(volume: &mut Map<String, Value>) {
    if let Some(drive) = volume.remove(CONFIG_DRIVE) {
        volume.insert(NO_CLOUD.into(), drive);
    }
}

/// Keeps the VM out of the Service until its API server listens. It asks for no page, since an API server may refuse
/// anonymous requests. The first VM gets none: `kubeadm init` reaches its own server through the Service.
fn probe_api_server(vm: &mut Value, port: u16) {
    let instance = at(vm, "spec.template.spec");
    if networks::can_be_probed(instance) && instance["readinessProbe"].is_null() {
        instance["readinessProbe"] = json!({"tcpSocket": {"port": port}, "periodSeconds": 5});
        set_entries(vm, "metadata.annotations", [(keys::OWN_PROBE, "")]);
    }
}
