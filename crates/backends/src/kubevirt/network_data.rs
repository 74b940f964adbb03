//! Tells a guest how to set up its interfaces, in the format that belongs to its drive.

use std::net::IpAddr;

use berth_api::{BerthMachineSpec, MachineNetwork};
use berth_model::StaticAddress;
use ipnet::IpNet;
use serde_json::{Map, Value, json};

use super::networks::{NO_CLOUD, has_own_drive};

/// No guest gives a default route a metric above 1,024 by itself.
const LATER_METRIC: usize = 2000;

/// One of the guest's interfaces. With no addresses, it uses DHCP.
struct Interface<'a> {
    network: &'a MachineNetwork,
    position: usize,
    /// The pod network's plugin chooses its own, so the guest finds that interface by name.
    mac_address: Option<&'a str>,
    addresses: Vec<StaticAddress>,
    /// Set if it uses DHCP and an earlier interface gives the default route.
    metric: Option<usize>,
}

impl Interface<'_> {
    /// KubeVirt gives each interface a PCI bus of its own, in order, and systemd names it after that.
    fn usual_name(&self) -> String {
        self.network.interface_name.clone().unwrap_or_else(|| format!("enp{}s0", self.position + 1))
    }

    /// A route that cannot be parsed has kept the machine from being placed.
    fn routes(&self) -> impl Iterator<Item = (IpNet, IpAddr)> {
        self.network.routes.iter().filter_map(|route| route.parse().ok())
    }
}

/// `instance` has an interface for each of the spec's networks, in the same order.
pub(super) fn render(instance: &Value, spec: &BerthMachineSpec, addresses: &[StaticAddress]) -> String {
    let mut interfaces = Vec::new();
    for (position, network) in spec.networks.iter().enumerate() {
        interfaces.push(Interface {
            network,
            position,
            mac_address: instance["domain"]["devices"]["interfaces"][position]["macAddress"].as_str(),
            addresses: addresses.iter().filter(|address| address.network == network.name).cloned().collect(),
            metric: None,
        });
    }
    rank_default_routes(&mut interfaces);
    let mut volumes = instance["volumes"].as_array().into_iter().flatten();
    match volumes.any(|volume| volume[NO_CLOUD].is_object()) {
        true => for_no_cloud(&interfaces, has_own_drive(spec, NO_CLOUD)).to_string(),
        false => for_config_drive(&interfaces).to_string(),
    }
}

/// With two equal default routes of one family, a guest would answer on the wrong interface. A later lease's routes are
/// ranked lower and not refused, since some of them may lead to other networks.
fn rank_default_routes(interfaces: &mut [Interface]) {
    let mut routes_ipv4 = false;
    let mut routes_ipv6 = false;
    for interface in interfaces {
        if interface.addresses.is_empty() {
            interface.metric = routes_ipv4.then_some(LATER_METRIC + interface.position);
            routes_ipv4 = true;
        }
        for StaticAddress { address, gateway, .. } in &mut interface.addresses {
            let is_routed = if address.addr().is_ipv4() { &mut routes_ipv4 } else { &mut routes_ipv6 };
            *gateway = gateway.filter(|_| !*is_routed);
            *is_routed |= gateway.is_some();
        }
    }
}

/// cloud-init's version 2. With `renames`, each interface that is found by its MAC address is called `eth` and its position.
fn for_no_cloud(interfaces: &[Interface], renames: bool) -> Value {
    let mut ethernets = Map::new();
    for interface in interfaces {
        let Interface { network, addresses, .. } = interface;
        let mut name = interface.usual_name();
        let mut settings = json!({});
        if let Some(mac_address) = interface.mac_address {
            settings["match"] = json!({"macaddress": mac_address.to_ascii_lowercase().replace('-', ":")});
            if renames {
                name = format!("eth{}", interface.position);
                settings["set-name"] = json!(name);
            }
        }
        if addresses.is_empty() {
            settings["dhcp4"] = json!(true);
        } else {
            settings["addresses"] = addresses.iter().map(|given| given.address.to_string()).collect();
        }
        if let Some(metric) = interface.metric {
            settings["dhcp4-overrides"] = json!({"route-metric": metric});
        }
        // These two keys are deprecated, but not every reader of this format takes a default route in their place.
        for gateway in addresses.iter().filter_map(|given| given.gateway) {
            settings[if gateway.is_ipv4() { "gateway4" } else { "gateway6" }] = json!(gateway);
        }
        if !network.routes.is_empty() {
            settings["routes"] =
                interface.routes().map(|(to, via)| json!({"to": to.to_string(), "via": via})).collect();
        }
        if !network.nameservers.is_empty() {
            settings["nameservers"] = json!({"addresses": network.nameservers});
        }
        if let Some(mtu) = network.mtu {
            settings["mtu"] = json!(mtu);
        }
        ethernets.insert(name, settings);
    }
    json!({"version": 2, "ethernets": ethernets})
}

/// OpenStack's `network_data.json`.
fn for_config_drive(interfaces: &[Interface]) -> Value {
    let mut links = Vec::new();
    let mut networks = Vec::new();
    for interface in interfaces {
        let id = format!("eth{}", interface.position);
        let mut link = match interface.mac_address {
            Some(mac_address) => json!({"id": id, "type": "phy", "ethernet_mac_address": mac_address}),
            None => json!({"id": id, "type": "phy", "name": interface.usual_name()}),
        };
        if let Some(mtu) = interface.network.mtu {
            link["mtu"] = json!(mtu);
        }
        links.push(link);
        networks.extend(subnets(interface, &id));
    }
    let nameservers = interfaces.iter().flat_map(|interface| &interface.network.nameservers);
    let services: Value = nameservers.map(|address| json!({"type": "dns", "address": address})).collect();
    json!({"links": links, "networks": networks, "services": services})
}

/// The entries of one interface among a config drive's networks. The first has the interface's static routes.
fn subnets(interface: &Interface, link: &str) -> Vec<Value> {
    let route = |(to, via): (IpNet, IpAddr)| json!({"network": to.addr(), "netmask": to.netmask(), "gateway": via});
    if interface.addresses.is_empty() {
        let mut lease = json!({"id": link, "link": link, "type": "ipv4_dhcp"});
        if let Some(metric) = interface.metric {
            lease["metric"] = json!(metric);
        }
        if !interface.network.routes.is_empty() {
            lease["routes"] = interface.routes().map(route).collect();
        }
        if !interface.network.nameservers.is_empty() {
            lease["dns_nameservers"] = json!(interface.network.nameservers);
        }
        return vec![lease];
    }
    let subnet = |(position, StaticAddress { address, gateway, .. }): (usize, &StaticAddress)| {
        let default = gateway.map(|gateway| (IpNet::new_assert(gateway, 0).trunc(), gateway));
        let routes = default.into_iter().chain(interface.routes().filter(|_| position == 0));
        json!({
            "id": format!("{link}-{position}"),
            "link": link,
            "type": if address.addr().is_ipv4() { "ipv4" } else { "ipv6" },
            "ip_address": address.addr(),
            "netmask": address.netmask(),
            "routes": routes.map(route).collect::<Value>(),
        })
    };
    interface.addresses.iter().enumerate().map(subnet).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each network is its settings, and its addresses as `address gateway`. The first is the pod network if it has none.
    fn rendered(drive: &str, given: &[(Value, &[&str])]) -> Value {
        let mut spec = BerthMachineSpec::default();
        let mut addresses = Vec::new();
        let mut interfaces = Vec::new();
        for (position, (settings, texts)) in given.iter().enumerate() {
            let name = format!("n{position}");
            let has_mac_address = position > 0 || !texts.is_empty();
            interfaces.push(json!({"macAddress": has_mac_address.then(|| format!("02:00:00:00:00:0{position}"))}));
            addresses.extend(texts.iter().map(|text| {
                let (address, gateway) = text.split_once(' ').unwrap_or((text, ""));
                StaticAddress {
                    network: name.clone(),
                    address: address.parse().unwrap(),
                    gateway: gateway.parse().ok(),
                }
            }));
            let mut settings = settings.clone();
            settings["name"] = name.into();
            spec.networks.push(serde_json::from_value(settings).unwrap());
        }
        let instance = json!({"domain": {"devices": {"interfaces": interfaces}}, "volumes": [{drive: {}}]});
        serde_json::from_str(&render(&instance, &spec, &addresses)).unwrap()
    }

    #[test]
    fn each_drive_gets_its_own_format() {
        let route = json!({"to": "198.51.100.0/24", "via": "192.0.2.2"});
        let given: &[(Value, &[&str])] = &[
            (json!({"nameservers": ["192.0.2.53"]}), &[]),
            (json!({"mtu": 9000, "routes": [route]}), &["192.0.2.7/26 192.0.2.1", "2001:db8::7/64 2001:db8::1"]),
            (json!({}), &[]),
        ];
        let expected = json!({"version": 2, "ethernets": {
            "enp1s0": {"dhcp4": true, "nameservers": {"addresses": ["192.0.2.53"]}},
            "enp2s0": {
                "match": {"macaddress": "02:00:00:00:00:01"},
                "addresses": ["192.0.2.7/26", "2001:db8::7/64"],
                "gateway6": "2001:db8::1",
                "routes": [route],
                "mtu": 9000,
            },
            "enp3s0": {"match": {"macaddress": "02:00:00:00:00:02"}, "dhcp4": true, "dhcp4-overrides": {"route-metric": 2002}},
        }});
        assert_eq!(rendered("cloudInitNoCloud", given), expected);

        let routes = json!([{"network": "198.51.100.0", "netmask": "255.255.255.0", "gateway": "192.0.2.2"}]);
        let default = json!([{"network": "::", "netmask": "::", "gateway": "2001:db8::1"}]);
        let expected = json!({
            "links": [
                {"id": "eth0", "type": "phy", "name": "enp1s0"},
                {"id": "eth1", "type": "phy", "ethernet_mac_address": "02:00:00:00:00:01", "mtu": 9000},
                {"id": "eth2", "type": "phy", "ethernet_mac_address": "02:00:00:00:00:02"},
            ],
            "networks": [
                {"id": "eth0", "link": "eth0", "type": "ipv4_dhcp", "dns_nameservers": ["192.0.2.53"]},
                {"id": "eth1-0", "link": "eth1", "type": "ipv4", "ip_address": "192.0.2.7", "netmask": "255.255.255.192", "routes": routes},
                {"id": "eth1-1", "link": "eth1", "type": "ipv6", "ip_address": "2001:db8::7", "netmask": "ffff:ffff:ffff:ffff::", "routes": default},
                {"id": "eth2", "link": "eth2", "type": "ipv4_dhcp", "metric": 2002},
            ],
            "services": [{"type": "dns", "address": "192.0.2.53"}],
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
            let data = rendered("cloudInitConfigDrive", &Vec::from_iter(given.iter().map(|texts| (json!({}), *texts))));
            let networks = data["networks"].as_array().unwrap().iter();
            let gateways: Vec<_> = networks.filter_map(|network| network["routes"][0]["gateway"].as_str()).collect();
            assert_eq!(gateways, expected, "{given:?}");
        }
    }
}
