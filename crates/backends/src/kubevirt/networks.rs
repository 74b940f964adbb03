//! A VM's interfaces.

use std::{fmt::Display, net::IpAddr};

use berth_api::{BerthMachineSpec, Finding, MachineNetwork, Reason, names};
use berth_model::Blueprint;
use serde_json::{Value, json};

use super::edit::{append, at};

pub(super) const CONFIG_DRIVE: &str = "cloudInitConfigDrive";
pub(super) const NO_CLOUD: &str = "cloudInitNoCloud";

/// The ways in which KubeVirt can connect an interface.
const BINDINGS: [&str; 8] = ["bridge", "masquerade", "sriov", "binding", "passtBinding", "passt", "macvtap", "slirp"];
/// With these, the guest's own MAC address never reaches the network.
const HIDING_BINDINGS: [&str; 2] = ["masquerade", "passtBinding"];
const OWN_NETWORK_DATA: [&str; 3] = ["networkData", "networkDataBase64", "networkDataSecretRef"];

fn given(spec: &BerthMachineSpec) -> &Value {
    spec.kubevirt.as_ref().map_or(&Value::Null, |options| &options.virtual_machine_template["spec"]["template"]["spec"])
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn own_volumes(spec: &BerthMachineSpec) -> impl Iterator<Item = &Value> {
    list(&given(spec)["volumes"]).iter()
}

/// Whether the passthrough has a cloud-init volume of this kind.
pub(super) fn has_own_drive(spec: &BerthMachineSpec, kind: &str) -> bool {
    own_volumes(spec).any(|volume| volume[kind].is_object())
}

fn has_own_network_data(spec: &BerthMachineSpec) -> bool {
    let mut drives = own_volumes(spec).flat_map(|volume| [&volume[CONFIG_DRIVE], &volume[NO_CLOUD]]);
    drives.any(|drive| OWN_NETWORK_DATA.iter().any(|field| !drive[field].is_null()))
}

fn adds_to_dhcp(network: &MachineNetwork) -> bool {
    !network.nameservers.is_empty() || !network.routes.is_empty()
}

fn has_static_settings(spec: &BerthMachineSpec) -> bool {
    spec.networks.iter().any(|network| !network.uses_dhcp() || adds_to_dhcp(network) || network.mtu.is_some())
}

/// Whether the guest must rank two DHCP leases, or add to one. Under netplan, a config drive's format can say neither.
pub(super) fn amends_dhcp(spec: &BerthMachineSpec) -> bool {
    let leased: Vec<_> = spec.networks.iter().filter(|network| network.uses_dhcp()).collect();
    needs_network_data(spec) && (leased.len() > 1 || leased.into_iter().any(adds_to_dhcp))
}

/// Without network data, a guest runs DHCP on its first interface and leaves the others down.
pub(super) fn needs_network_data(spec: &BerthMachineSpec) -> bool {
    has_static_settings(spec) || (spec.networks.len() > 1 && !has_own_network_data(spec))
}

fn invalid(problem: impl Display) -> Finding {
    Reason::InvalidSpec.because(format!("networks: {problem}"))
}

/// What admission cannot see.
pub(super) fn check(spec: &BerthMachineSpec) -> Result<(), Finding> {
    if spec.networks.is_empty() {
        return Ok(());
    }
    if !list(&given(spec)["networks"]).is_empty() {
        return Err(invalid("networks are also given under kubevirt; remove those"));
    }
    let is_named = |interface: &&Value| spec.networks.iter().any(|network| interface["name"] == network.name);
    if let Some(stray) = list(&given(spec)["domain"]["devices"]["interfaces"]).iter().find(|one| !is_named(one)) {
        return Err(invalid(format!("none is named {}, as an interface under kubevirt is", stray["name"])));
    }
    if has_static_settings(spec) && has_own_network_data(spec) {
        return Err(invalid("Berth writes the network data; remove that of the volume under kubevirt"));
    }
    for route in spec.networks.iter().flat_map(|network| &network.routes) {
        route.parse().map_err(invalid)?;
    }
    if let Some(named) = spec.networks.iter().find(|one| one.multus.is_some() && one.interface_name.is_some()) {
        return Err(invalid(format!("{} is found by its MAC address; remove its interfaceName", named.name)));
    }
    match spec.networks.iter().flat_map(|network| &network.nameservers).find(|one| one.parse::<IpAddr>().is_err()) {
        Some(server) => Err(invalid(format!("the name server {server} is not an IP address"))),
        None => Ok(()),
    }
}

/// Why no new VM is made of this spec. One that exists already is left to run.
pub(super) fn obstacle(spec: &BerthMachineSpec) -> Option<Finding> {
    let pod_network = spec.networks.iter().find(|network| network.multus.is_none() && !network.uses_dhcp())?;
    Some(invalid(format!(
        "{} is the pod network, whose plugin routes no address from a pool; give it multus, or remove its addressesFromPools",
        pod_network.name
    )))
}

/// Whether a probe from the host reaches the guest, and its answer finds the way back. A binding plugin may lead to a
/// network of which the host knows nothing.
pub(super) fn can_be_probed(instance: &Value) -> bool {
    let first = &instance["domain"]["devices"]["interfaces"][0];
    let is_its = |network: &Value| network["name"] == first["name"] && network["pod"].is_object();
    list(&instance["networks"]).iter().any(is_its) && first["binding"].is_null()
}

/// With a bridge the guest has an address that its peers can reach. The cloud provider reads the interface named `default`.
pub(super) fn add(instance: &mut Value, Blueprint { id, spec, .. }: &Blueprint) {
    let tuned = list(&given(spec)["domain"]["devices"]["interfaces"]);
    if spec.networks.is_empty() {
        let is_detached = instance["domain"]["devices"]["autoattachPodInterface"] == false;
        if list(&instance["networks"]).is_empty() && tuned.is_empty() && !is_detached {
            append(instance, "networks", [json!({"name": "default", "pod": {}})]);
            append(instance, "domain.devices.interfaces", [json!({"name": "default", "bridge": {}})]);
        }
        return;
    }
    let mut networks = Vec::new();
    let mut interfaces = Vec::new();
    for network in &spec.networks {
        let name = &network.name;
        networks.push(match &network.multus {
            Some(definition) => json!({"name": name, "multus": {"networkName": definition}}),
            None => json!({"name": name, "pod": {}}),
        });
        let mut interface = tuned.iter().find(|one| one["name"] == *name).cloned().unwrap_or(json!({"name": name}));
        if BINDINGS.iter().all(|binding| interface[binding].is_null()) {
            interface["bridge"] = json!({});
        }
        // KubeVirt passes no MAC address to the pod network's plugin, and some plugins drop any but the Pod's own.
        let is_hidden = HIDING_BINDINGS.iter().any(|binding| !interface[binding].is_null());
        if interface["macAddress"].is_null() && (network.multus.is_some() || (is_hidden && needs_network_data(spec))) {
            interface["macAddress"] = names::mac_address(&id.machine, name).into();
        }
        interfaces.push(interface);
    }
    *at(instance, "networks") = networks.into();
    *at(instance, "domain.devices.interfaces") = interfaces.into();
}
