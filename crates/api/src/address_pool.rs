//! The pools of Cluster API's in-cluster IPAM provider, reduced to how many addresses they have.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::Deserialize;

use crate::{self as berth_api, partial_resource};

partial_resource! {
    /// A pool for the claims of one namespace.
    pub struct InClusterIPPool("ipam.cluster.x-k8s.io", "v1alpha2", "inclusterippools", NamespaceResourceScope) {
        spec: PoolSize,
        status: PoolUse,
    }
}

partial_resource! {
    /// A pool for the claims of all.
    pub struct GlobalInClusterIPPool("ipam.cluster.x-k8s.io", "v1alpha2", "globalinclusterippools", ClusterResourceScope) {
        spec: PoolSize,
        status: PoolUse,
    }
}

/// How many addresses a pool can give out in all; `None` if its spec cannot be read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "WrittenSpec")]
pub struct PoolSize(pub Option<i64>);

/// How many of them its provider has given out; `None` until that says.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "WrittenStatus")]
pub struct PoolUse(pub Option<i64>);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WrittenSpec {
    addresses: Vec<String>,
    excluded_addresses: Vec<String>,
    prefix: u8,
    gateway: String,
    #[serde(rename = "allocateReservedIPAddresses")]
    gives_out_reserved: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WrittenStatus {
    ip_addresses: Option<Counts>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Counts {
    total: i64,
    free: i64,
}

impl From<WrittenStatus> for PoolUse {
    fn from(status: WrittenStatus) -> Self {
        Self(status.ip_addresses.map(|counts| counts.total.saturating_sub(counts.free)))
    }
}

/// The first and the last address of a run.
type Range = (IpAddr, IpAddr);

/// An entry is one address, two with a hyphen between them, or a network.
fn range(entry: &str) -> Option<Range> {
    if let Ok(network) = entry.parse::<IpNet>() {
        return Some((network.network(), network.broadcast()));
    }
    let (first, last) = entry.split_once('-').unwrap_or((entry, entry));
    first.trim().parse().ok().zip(last.trim().parse().ok())
}

fn number(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

/// How many addresses some ranges cover between them.
fn covered(mut ranges: Vec<Range>) -> u128 {
    ranges.sort_unstable();
    let mut count: u128 = 0;
    let mut uncounted_from = 0;
    for (first, last) in ranges {
        let end = number(last).saturating_add(1);
        count += end.saturating_sub(number(first).max(uncounted_from));
        uncounted_from = end.max(uncounted_from);
    }
    count
}

impl WrittenSpec {
    fn size(&self) -> Option<i64> {
        let offered: Vec<_> = self.addresses.iter().map(|entry| range(entry)).collect::<Option<_>>()?;
        let mut withheld: Vec<_> = self.excluded_addresses.iter().map(|entry| range(entry)).collect::<Option<_>>()?;
        withheld.extend(range(&self.gateway));
        let subnet = IpNet::new(offered.iter().min()?.0, self.prefix).ok()?;
        if !self.gives_out_reserved {
            withheld.push((subnet.network(), subnet.network()));
            withheld.extend(subnet.addr().is_ipv4().then(|| (subnet.broadcast(), subnet.broadcast())));
        }
        let size = covered([offered, withheld.clone()].concat()).saturating_sub(covered(withheld));
        Some(size.try_into().unwrap_or(i64::MAX))
    }
}

impl From<WrittenSpec> for PoolSize {
    fn from(spec: WrittenSpec) -> Self {
        Self(spec.size())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pool_has_the_addresses_that_its_provider_would_give_out() {
        for (spec, size) in [
            (json!({"addresses": ["192.0.2.7", "192.0.2.5-192.0.2.8"], "prefix": 24}), Some(4)),
            (json!({"addresses": ["192.0.2.0/24"], "prefix": 24, "gateway": "192.0.2.1"}), Some(253)),
            (json!({"addresses": ["192.0.2.0/30"], "prefix": 30, "allocateReservedIPAddresses": true}), Some(4)),
            (
                json!({"addresses": ["192.0.2.16/28"], "prefix": 24, "excludedAddresses": ["192.0.2.10-192.0.2.19"]}),
                Some(12),
            ),
            (json!({"addresses": ["2001:db8::/126"], "prefix": 64}), Some(3)),
            (json!({"addresses": ["2001:db8::/48"], "prefix": 48}), Some(i64::MAX)),
            (json!({"addresses": ["192.0.2.300"], "prefix": 24}), None),
            (json!({}), None),
        ] {
            assert_eq!(PoolSize::deserialize(&spec).unwrap().0, size, "{spec}");
        }
    }
}
