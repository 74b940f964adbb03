//! Tells a guest how to set up its interfaces, in the format that belongs to its drive.

use std::net::IpAddr;

use berth_api::MachineNetwork;
use berth_model::StaticAddress;
use serde_json::{Value, json};

/// One of the guest's interfaces. With no addresses, it uses DHCP.
struct Interface<'a> {
    name: String,
    mac_address: &'a Value,
    addresses: Vec<StaticAddress>,
}

/// `instance` has an interface for each of `networks`, in the same order.
pub(super) fn render(instance: &Value, networks: &[MachineNetwork], addresses: &[StaticAddress]) -> String {
    let interface = |(position, network): (usize, &MachineNetwork)| Interface {
        name: format!("eth{position}"),
        mac_address: &instance["domain"]["devices"]["interfaces"][position]["macAddress"],
        addresses: addresses.iter().filter(|address| address.network == network.name).cloned().collect(),
    };
    let mut interfaces: Vec<_> = networks.iter().enumerate().map(interface).collect();
    keep_first_gateways(&mut interfaces);
    let nameservers: Vec<_> = networks.iter().flat_map(|network| &network.nameservers).collect();
    let mut volumes = instance["volumes"].as_array().into_iter().flatten();
    match volumes.any(|volume| volume["cloudInitNoCloud"].is_object()) {
        true => for_no_cloud(&interfaces, &nameservers).to_string(),
        false => for_config_drive(&interfaces, &nameservers).to_string(),
    }
}

/// With two default routes of one family, a guest would answer on the wrong interface.
fn keep_first_gateways(interfaces: &mut [Interface]) {
    let mut routes_ipv4 = false;
    let mut routes_ipv6 = false;
    for interface in interfaces {
        routes_ipv4 |= interface.addresses.is_empty();
        for StaticAddress { address, gateway, .. } in &mut interface.addresses {
            let is_routed = if address.addr().is_ipv4() { &mut routes_ipv4 } else { &mut routes_ipv6 };
            *gateway = gateway.filter(|_| !*is_routed);
            *is_routed |= gateway.is_some();
        }
    }
}

/// cloud-init's version 1, which needs no netplan, and which Talos reads too.
fn for_no_cloud(interfaces: &[Interface], nameservers: &[&String]) -> Value {
    let subnet = |StaticAddress { address, gateway, .. }: &StaticAddress| {
        let kind = if address.addr().is_ipv4() { "static" } else { "static6" };
        let mut subnet = json!({"type": kind, "address": address.to_string()});
        if let Some(gateway) = gateway {
            subnet["gateway"] = json!(gateway);
        }
        subnet
    };
    let physical = |Interface { name, mac_address, addresses }: &Interface| {
        let subnets =
            if addresses.is_empty() { json!([{"type": "dhcp4"}]) } else { addresses.iter().map(subnet).collect() };
        json!({"type": "physical", "name": name, "mac_address": mac_address, "subnets": subnets})
    };
    let resolver = (!nameservers.is_empty()).then(|| json!({"type": "nameserver", "address": nameservers}));
    json!({"version": 1, "config": interfaces.iter().map(physical).chain(resolver).collect::<Value>()})
}

/// OpenStack's `network_data.json`.
fn for_config_drive(interfaces: &[Interface], nameservers: &[&String]) -> Value {
    let mut links = Vec::new();
    let mut networks = Vec::new();
    for Interface { name, mac_address, addresses } in interfaces {
        links.push(json!({"id": name, "type": "phy", "ethernet_mac_address": mac_address}));
        if addresses.is_empty() {
            networks.push(json!({"id": name, "link": name, "type": "ipv4_dhcp"}));
        }
        for (position, StaticAddress { address, gateway, .. }) in addresses.iter().enumerate() {
            let (kind, anywhere) = if address.addr().is_ipv4() { ("ipv4", "0.0.0.0") } else { ("ipv6", "::") };
            let route = |gateway: &IpAddr| json!({"network": anywhere, "netmask": anywhere, "gateway": gateway});
            networks.push(json!({
                "id": format!("{name}-{position}"),
                "link": name,
                "type": kind,
                "ip_address": address.addr(),
                "netmask": address.netmask(),
                "routes": gateway.iter().map(route).collect::<Value>(),
            }));
        }
    }
    let services: Value = nameservers.iter().map(|address| json!({"type": "dns", "address": address})).collect();
    json!({"links": links, "networks": networks, "services": services})
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each network is its addresses, as `address gateway`.
    fn rendered(drive: &str, given: &[&[&str]]) -> Value {
        let mut networks = Vec::new();
        let mut addresses = Vec::new();
        let mut interfaces = Vec::new();
        for (position, texts) in given.iter().enumerate() {
            let name = format!("n{position}");
            let nameservers = vec![format!("192.0.2.5{position}")];
            interfaces.push(json!({"macAddress": format!("02:00:00:00:00:0{position}")}));
            addresses.extend(texts.iter().map(|text| {
                let (address, gateway) = text.split_once(' ').unwrap_or((text, ""));
                StaticAddress {
                    network: name.clone(),
                    address: address.parse().unwrap(),
                    gateway: gateway.parse().ok(),
                }
            }));
            networks.push(MachineNetwork { name, nameservers, ..MachineNetwork::default() });
        }
        let instance = json!({"domain": {"devices": {"interfaces": interfaces}}, "volumes": [{drive: {}}]});
        serde_json::from_str(&render(&instance, &networks, &addresses)).unwrap()
    }

    #[test]
    fn each_drive_gets_its_own_format() {
        let given: &[&[&str]] = &[&["192.0.2.7/26 192.0.2.1", "2001:db8::7/64"], &[]];
        let subnets = json!([
            {"type": "static", "address": "192.0.2.7/26", "gateway": "192.0.2.1"},
            {"type": "static6", "address": "2001:db8::7/64"},
        ]);
        let expected = json!({"version": 1, "config": [
            {"type": "physical", "name": "eth0", "mac_address": "02:00:00:00:00:00", "subnets": subnets},
            {"type": "physical", "name": "eth1", "mac_address": "02:00:00:00:00:01", "subnets": [{"type": "dhcp4"}]},
            {"type": "nameserver", "address": ["192.0.2.50", "192.0.2.51"]},
        ]});
        assert_eq!(rendered("cloudInitNoCloud", given), expected);

        let routes = json!([{"network": "0.0.0.0", "netmask": "0.0.0.0", "gateway": "192.0.2.1"}]);
        let expected = json!({
            "links": [
                {"id": "eth0", "type": "phy", "ethernet_mac_address": "02:00:00:00:00:00"},
                {"id": "eth1", "type": "phy", "ethernet_mac_address": "02:00:00:00:00:01"},
            ],
            "networks": [
                {"id": "eth0-0", "link": "eth0", "type": "ipv4", "ip_address": "192.0.2.7", "netmask": "255.255.255.192", "routes": routes},
                {"id": "eth0-1", "link": "eth0", "type": "ipv6", "ip_address": "2001:db8::7", "netmask": "ffff:ffff:ffff:ffff::", "routes": []},
                {"id": "eth1", "link": "eth1", "type": "ipv4_dhcp"},
            ],
            "services": [{"type": "dns", "address": "192.0.2.50"}, {"type": "dns", "address": "192.0.2.51"}],
        });
        assert_eq!(rendered("cloudInitConfigDrive", given), expected);
    }

    #[test]
    fn each_family_has_one_default_route() {
        let first = "192.0.2.7/24 192.0.2.1";
        let second = "198.51.100.7/24 198.51.100.1";
        let six = "2001:db8::7/64 2001:db8::1";
        let cases: [(&[&[&str]], &[&str]); 4] = [
            (&[&[first], &[second, six]], &["192.0.2.1", "2001:db8::1"]),
            (&[&["192.0.2.7/24"], &[second]], &["198.51.100.1"]),
            (&[&[], &[second, six]], &["2001:db8::1"]),
            (&[&[first, second]], &["192.0.2.1"]),
        ];
        for (given, expected) in cases {
            let data = rendered("cloudInitConfigDrive", given);
            let networks = data["networks"].as_array().unwrap().iter();
            let gateways: Vec<_> = networks.filter_map(|network| network["routes"][0]["gateway"].as_str()).collect();
            assert_eq!(gateways, expected, "{given:?}");
        }
    }
}
