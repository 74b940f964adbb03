//! A VM's interfaces.

use std::{fmt::Display, net::IpAddr};

use berth_api::{BerthMachineSpec, Finding, Reason, names};
use berth_model::Blueprint;
use serde_json::{Value, json};

use super::edit::{append, at};

/// The ways in which KubeVirt can connect an interface.
const BINDINGS: [&str; 8] = ["bridge", "masquerade", "sriov", "binding", "passtBinding", "passt", "macvtap", "slirp"];
const OWN_NETWORK_DATA: [&str; 3] = ["networkData", "networkDataBase64", "networkDataSecretRef"];

fn given(spec: &BerthMachineSpec) -> &Value {
    spec.kubevirt.as_ref().map_or(&Value::Null, |options| &options.virtual_machine_template["spec"]["template"]["spec"])
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn has_own_network_data(spec: &BerthMachineSpec) -> bool {
    let volumes = list(&given(spec)["volumes"]).iter();
    let mut drives = volumes.flat_map(|volume| [&volume["cloudInitConfigDrive"], &volume["cloudInitNoCloud"]]);
    drives.any(|drive| OWN_NETWORK_DATA.iter().any(|field| !drive[field].is_null()))
}

fn has_static_settings(spec: &BerthMachineSpec) -> bool {
    spec.networks.iter().any(|network| !network.addresses_from_pools.is_empty() || !network.nameservers.is_empty())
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
    match spec.networks.iter().flat_map(|network| &network.nameservers).find(|one| one.parse::<IpAddr>().is_err()) {
        Some(server) => Err(invalid(format!("the name server {server} is not an IP address"))),
        None => Ok(()),
    }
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
        // Some pod networks pass only the Pod's own MAC address, so that is kept unless the guest must know it ahead.
        if interface["macAddress"].is_null() && (network.multus.is_some() || needs_network_data(spec)) {
            interface["macAddress"] = names::mac_address(&id.machine, name).into();
        }
        interfaces.push(interface);
    }
    *at(instance, "networks") = networks.into();
    *at(instance, "domain.devices.interfaces") = interfaces.into();
}
