//! A machine's interfaces, and where their addresses come from.

use std::{collections::BTreeSet, net::IpAddr};

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::schema::{DNS_LABEL, LABEL_VALUE, SUBDOMAIN};

const IP_ADDRESS: &str = r"^([0-9.]+|[0-9A-Fa-f.]*:[0-9A-Fa-f:.]*)$";

/// One interface of a VM.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MachineNetwork {
    /// Unique within the machine. The KubeVirt cloud provider reads the address of the one named `default`.
    #[schemars(length(max = 63), regex(pattern = DNS_LABEL))]
    pub name: String,
    /// A NetworkAttachmentDefinition, as `name` or `namespace/name`. When omitted, the pod network.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(
        length(max = 317),
        regex(pattern = r"^([a-z0-9]([-a-z0-9]*[a-z0-9])?/)?[a-z0-9]([-a-z0-9.]*[a-z0-9])?$")
    )]
    pub multus: Option<String>,
    /// The interface gets a static address from each entry that applies. When omitted, it uses DHCP. Only a
    /// `multus` network can have these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100))]
    pub addresses_from_pools: Vec<AddressPool>,
    /// IP addresses of name servers for the guest.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8), inner(length(max = 45), regex(pattern = IP_ADDRESS)))]
    pub nameservers: Vec<String>,
    /// The largest packet that the guest sends here, in bytes. When omitted, the network's own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 576, max = 65520))]
    pub mtu: Option<u16>,
    /// Other networks that the guest reaches through this one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub routes: Vec<Route>,
    /// What the guest calls the pod network's interface, which has no MAC address that is known ahead. When omitted,
    /// `enp1s0` for the first network, `enp2s0` for the second, and so on. Give `eth0` if the image has such names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = r"^[a-z][a-z0-9]{0,14}$"))]
    pub interface_name: Option<String>,
}

/// A static route of a guest.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Route {
    /// The destination, such as `198.51.100.0/24`.
    #[schemars(length(max = 49), regex(pattern = r"^[0-9A-Fa-f:.]+/[0-9]{1,3}$"))]
    pub to: String,
    /// The gateway's IP address, of the same family.
    #[schemars(length(max = 45), regex(pattern = IP_ADDRESS))]
    pub via: String,
}

impl Route {
    /// Its destination and gateway, or what is wrong with it.
    pub fn parse(&self) -> Result<(IpNet, IpAddr), String> {
        let Self { to, via } = self;
        let destination: IpNet = to.parse().map_err(|_| format!("the route's destination {to} is not a network"))?;
        let gateway: IpAddr = via.parse().map_err(|_| format!("the route's gateway {via} is not an IP address"))?;
        if destination.addr().is_ipv4() != gateway.is_ipv4() {
            return Err(format!("the route to {to} has the gateway {via}, which is of the other family"));
        }
        if destination.prefix_len() == 0 {
            return Err(format!("the route to {to} is a default route; remove it, and list its network first"));
        }
        if destination != destination.trunc() {
            return Err(format!("the route's destination {to} has host bits; write {}", destination.trunc()));
        }
        Ok((destination, gateway))
    }
}

/// A pool of a Cluster API IPAM provider, in the Cluster's namespace or in none.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AddressPool {
    /// Such as `ipam.cluster.x-k8s.io`.
    #[schemars(length(max = 253), regex(pattern = SUBDOMAIN))]
    pub api_group: String,
    /// Such as `InClusterIPPool`.
    #[schemars(length(max = 63), regex(pattern = r"^[A-Za-z]([-A-Za-z0-9]*[A-Za-z0-9])?$"))]
    pub kind: String,
    /// The pool's name.
    #[schemars(length(max = 253), regex(pattern = SUBDOMAIN))]
    pub name: String,
    /// The entry applies only to machines in this zone. If all entries of a network have one, machines go to no other.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 63), regex(pattern = LABEL_VALUE))]
    pub zone: Option<String>,
}

impl MachineNetwork {
    /// The zones in which it has an address, unless it has one everywhere.
    pub(crate) fn zones(&self) -> Option<BTreeSet<String>> {
        let zones: Option<BTreeSet<_>> = self.addresses_from_pools.iter().map(|pool| pool.zone.clone()).collect();
        zones.filter(|zones| !zones.is_empty())
    }

    /// Whether it has no address from a pool.
    pub fn uses_dhcp(&self) -> bool {
        self.addresses_from_pools.is_empty()
    }

    /// A Pod's address belongs to its host, and a DHCP server may give another.
    pub(crate) fn keeps_address(&self) -> bool {
        self.multus.is_some() && !self.uses_dhcp()
    }
}
