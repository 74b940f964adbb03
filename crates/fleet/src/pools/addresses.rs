//! A machine's side of Cluster API's IPAM contract: which claims it needs, and what their answers mean.

use std::{net::IpAddr, sync::Arc, time::Duration};

use berth_api::{
    AddressPool, BerthMachine, Finding, MachineNetwork, Reason, SiteName,
    ipam::{IPAddress, IPAddressClaim},
    keys, names,
};
use berth_model::{ObjectKey, StaticAddress, Store, Vm, key_of, name_of, namespace_of};
use ipnet::IpNet;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};

use super::{
    address_pools::AddressPools,
    site::{Site, vm_id},
    tenant::Tenant,
};
use crate::records::decision::Decision;

/// One address that a machine needs in its zone.
pub struct WantedAddress<'a> {
    /// The name of its IPAddressClaim.
    pub claim: String,
    network: &'a MachineNetwork,
    pub(crate) pool: &'a AddressPool,
}

impl<'a> WantedAddress<'a> {
    /// A provider answers in moments. Not all of them say when a pool is missing or empty.
    pub const PATIENCE: Duration = Duration::from_secs(60);

    /// A pool that has given a claim its last address may say that it is full before the claim has the answer.
    pub const ANSWER_TIME: Duration = Duration::from_secs(5);

    /// In the order of the machine's spec.
    pub fn all(machine: &'a BerthMachine, zone: &str) -> Vec<Self> {
        let mut wanted = Vec::new();
        for network in &machine.spec.networks {
            for (position, pool) in network.addresses_from_pools.iter().enumerate() {
                if pool.zone.as_ref().is_none_or(|only| only == zone) {
                    let claim = names::address_claim_name(name_of(machine), &network.name, position);
                    wanted.push(Self { claim, network, pool });
                }
            }
        }
        wanted
    }

    /// The claim. Its second owner keeps the garbage collector from taking it along with the machine, so that Berth
    /// alone releases an address, and only once its VM is gone.
    pub fn manifest(&self, tenant: &Tenant, machine: &BerthMachine, decision: &Decision) -> Value {
        let mut labels = json!({
            keys::MACHINE: names::machine_id(namespace_of(machine), name_of(machine)),
            keys::capi::CLUSTER_NAME: tenant.name(),
        });
        if let Some(filter) = tenant.berth_cluster.labels().get(keys::capi::WATCH_FILTER) {
            labels[keys::capi::WATCH_FILTER] = filter.as_str().into();
        }
        let mut annotations =
            json!({keys::OWNER: ObjectKey::new(tenant.namespace(), name_of(machine)), keys::VM: decision.vm});
        if !decision.site.is_default() {
            annotations[keys::SITE] = json!(decision.site);
        }
        let AddressPool { api_group, kind, name, .. } = self.pool;
        json!({
            "apiVersion": IPAddressClaim::api_version(&()),
            "kind": IPAddressClaim::kind(&()),
            "metadata": {
                "name": self.claim,
                "namespace": tenant.namespace(),
                "labels": labels,
                "annotations": annotations,
                "ownerReferences": owners(tenant, machine),
                "finalizers": [keys::FINALIZER],
            },
            "spec": {"clusterName": tenant.name(), "poolRef": {"apiGroup": api_group, "kind": kind, "name": name}},
        })
    }

    /// Why a claim of this `age` has no address that can be read.
    pub fn why_unanswered(&self, claim: &IPAddressClaim, age: Duration, pools: &AddressPools) -> Finding {
        let pool = format!("{} {}", self.pool.kind, self.pool.name);
        let name = &self.claim;
        let refusal = claim.status.refusal();
        // The contract has a reason for this, which the in-cluster provider never gives.
        let is_exhausted = refusal.is_some_and(|refusal| refusal.reason == "PoolExhausted")
            || (age >= Self::ANSWER_TIME && pools.is_full(namespace_of(claim), self.pool));
        match refusal {
            _ if is_exhausted => Reason::AddressPoolExhausted
                .because(format!("{pool} has no free address for network {}; enlarge it", self.network.name)),
            Some(refusal) => {
                let words = if refusal.message.is_empty() { &refusal.reason } else { &refusal.message };
                Reason::AddressNotAllocated.because(format!("{pool} gives IPAddressClaim {name} no address: {words}"))
            }
            None if age >= Self::PATIENCE => Reason::AddressNotAllocated.because(format!(
                "{pool} has not answered IPAddressClaim {name}; check that it exists and has a free address, and that \
                 its provider runs"
            )),
            None => Reason::WaitingForAddress.because(format!("waiting for {pool} to answer IPAddressClaim {name}")),
        }
    }

    /// What the provider has given.
    pub fn read(&self, given: &IPAddress) -> Result<StaticAddress, Finding> {
        let unusable = |field: &str| {
            let message = format!(
                "IPAddress {} has no usable spec.{field}; correct its pool, and delete the Machine",
                name_of(given)
            );
            Reason::AddressNotAllocated.because(message)
        };
        let host: IpAddr = given.spec.address.parse().map_err(|_| unusable("address"))?;
        let address = IpNet::new(host, given.spec.prefix).map_err(|_| unusable("prefix"))?;
        let gateway = match given.spec.gateway.parse::<IpAddr>() {
            _ if given.spec.gateway.is_empty() => None,
            Ok(gateway) if gateway.is_ipv4() == host.is_ipv4() => Some(gateway),
            _ => return Err(unusable("gateway")),
        };
        Ok(StaticAddress { network: self.network.name.clone(), address, gateway })
    }

    /// Why the machine must not use the address that it has been given. A provider may give one out again as soon as its
    /// claim is deleted, or after a restore. The claims and the machines tell of VMs on sites that do not answer.
    pub fn conflict(
        &self,
        tenant: &Tenant,
        machine: &BerthMachine,
        address: IpAddr,
        claims: &Store<IPAddressClaim>,
        machines: &Store<BerthMachine>,
    ) -> Option<Finding> {
        let own_claim = ObjectKey::new(namespace_of(machine), &self.claim);
        // The contract does not say whether a pool has a namespace. Providers put this word in the kinds that have none.
        let shares_pools = |namespace: &str| self.pool.kind.starts_with("Global") || namespace == own_claim.namespace;
        let is_it = |text: &str| text.parse() == Ok(address);

        let holds_it = |claim: &&IPAddressClaim| {
            let mut held =
                [keys::ADDRESSES, keys::FIRST_ADDRESS].into_iter().filter_map(|key| claim.annotations().get(key));
            claim.spec.pool_ref.to(&self.pool.kind) == Some(&self.pool.name)
                && shares_pools(namespace_of(*claim))
                && held.any(|held| is_it(held))
                && key_of(*claim) != own_claim
        };
        let by_claim = claims.iter().map(Arc::as_ref).find(holds_it).map(|claim| {
            let vm = claim.annotations().get(keys::VM).map_or("", String::as_str);
            format!("VM {vm} by IPAddressClaim {}", key_of(claim))
        });
        let on_site = |site: &Site| {
            let id = vm_id(machine, &site.vm_namespace, "");
            let vm = site.inventory.vms.vm_with_address(&id, self.network.multus.as_deref(), address)?;
            Some(format!("VM {vm}"))
        };
        let has_it = |other: &&BerthMachine| {
            let mut pools = other.spec.address_pools();
            other.status.iter().flat_map(|status| &status.addresses).any(|reported| is_it(&reported.address))
                && pools.any(|pool| pool.kind == self.pool.kind && pool.name == self.pool.name)
                && shares_pools(namespace_of(*other))
                && key_of(*other) != key_of(machine)
        };
        let by_machine =
            || machines.iter().map(Arc::as_ref).find(has_it).map(|other| format!("the VM of {}", key_of(other)));
        let holder = by_claim.or_else(|| tenant.sites().iter().find_map(on_site)).or_else(by_machine)?;
        Some(Reason::AddressConflict.because(format!(
            "{} {} has given it {address}, which is still held for {holder}; delete that VM's Machine, or the VM if it has none",
            self.pool.kind, self.pool.name
        )))
    }
}

fn owners(tenant: &Tenant, machine: &BerthMachine) -> Vec<OwnerReference> {
    let mut owners = Vec::from_iter(machine.controller_owner_ref(&()));
    owners.iter_mut().for_each(|controller| controller.block_owner_deletion = Some(true));
    owners.extend(tenant.berth_cluster.owner_ref(&()));
    owners
}

/// The address that Berth holds for a claim, once it has put its finalizer on that.
pub fn held_address(claim: &IPAddressClaim) -> Option<&str> {
    claim.annotations().get(keys::ADDRESSES).map(String::as_str)
}

/// The merge patch for a claim of a VM that exists, if the claim has lost its owners or its finalizer, or names another VM.
/// Its address is then read again, since a restore may have brought another.
pub fn reclaim(claim: &IPAddressClaim, tenant: &Tenant, machine: &BerthMachine, decision: &Decision) -> Option<Value> {
    let owners = owners(tenant, machine);
    let has_owner = |wanted: &OwnerReference| claim.owner_references().iter().any(|owner| owner.uid == wanted.uid);
    let is_whole = owners.iter().all(has_owner)
        && claim.finalizers().iter().any(|finalizer| finalizer == keys::FINALIZER)
        && claim.annotations().get(keys::VM) == Some(&decision.vm)
        && SiteName::of(claim) == decision.site;
    if is_whole || claim.metadata.deletion_timestamp.is_some() {
        return None;
    }
    let others = claim.finalizers().iter().map(String::as_str).filter(|finalizer| *finalizer != keys::FINALIZER);
    let finalizers: Vec<_> = others.chain([keys::FINALIZER]).collect();
    let site = Some(&decision.site).filter(|site| !site.is_default());
    let first = claim.annotations().get(keys::FIRST_ADDRESS).map(String::as_str).or(held_address(claim));
    let annotations =
        json!({keys::VM: decision.vm, keys::SITE: site, keys::ADDRESSES: null, keys::FIRST_ADDRESS: first});
    Some(json!({"metadata": {"ownerReferences": owners, "finalizers": finalizers, "annotations": annotations}}))
}

/// Why the provider may give one of a VM's addresses to someone else. `claims` are the machine's.
pub fn why_not_held(wanted: &[WantedAddress], claims: &[Arc<IPAddressClaim>], vm: &Vm) -> Option<Finding> {
    let fault = |wanted: &WantedAddress| {
        let claim = claims.iter().find(|claim| name_of(&***claim) == wanted.claim);
        let is_another = |held: &str| !vm.addresses.is_empty() && vm.addresses.iter().all(|own| own != held);
        let what = match claim.filter(|claim| claim.metadata.deletion_timestamp.is_none()) {
            None => "has been deleted".to_owned(),
            Some(claim) => format!("now has {}", held_address(claim).filter(|held| is_another(held))?),
        };
        Some(format!("IPAddressClaim {} {what}", wanted.claim))
    };
    let fault = wanted.iter().find_map(fault)?;
    Some(Reason::AddressNotHeld.because(format!(
        "{fault}, so its provider may give out the address of VM {} again; Berth gives it to no other VM. Replace the \
         Machine when you can",
        vm.id.key()
    )))
}

/// Whether the claim was made for this very machine, and not for an earlier one of its name.
pub fn is_claim_of(claim: &IPAddressClaim, machine: &BerthMachine) -> bool {
    claim.owner_references().iter().any(|owner| Some(&owner.uid) == machine.metadata.uid.as_ref())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn machine() -> BerthMachine {
        let pool =
            |name: &str, zone: Value| json!({"apiGroup": "example.com", "kind": "Pool", "name": name, "zone": zone});
        let pools = [pool("e", "east".into()), pool("w", "west".into()), pool("six", Value::Null)];
        let networks = json!([{"name": "default"}, {"name": "vlan", "addressesFromPools": pools}]);
        BerthMachine::new("web", serde_json::from_value(json!({"networks": networks})).unwrap())
    }

    #[test]
    fn a_zone_gets_its_own_pools_and_those_of_no_zone() {
        let machine = machine();
        for (zone, expected) in [("east", &["e", "six"][..]), ("west", &["w", "six"]), ("north", &["six"])] {
            let pools: Vec<_> = WantedAddress::all(&machine, zone).iter().map(|wanted| &*wanted.pool.name).collect();
            assert_eq!(pools, expected);
        }
    }

    #[test]
    fn every_kind_of_wait_has_its_reason() {
        let refusal = |reason: &str| json!({"conditions": [{"type": "Ready", "status": "False", "reason": reason}]});
        for (status, seconds, expected) in [
            (json!({}), 59, Reason::WaitingForAddress),
            (json!({}), 60, Reason::AddressNotAllocated),
            (refusal("PoolExhausted"), 0, Reason::AddressPoolExhausted),
            (json!({"deprecated": {"v1beta1": refusal("PoolExhausted")}}), 0, Reason::AddressPoolExhausted),
            (refusal("PoolNotReady"), 0, Reason::AddressNotAllocated),
        ] {
            let claim = serde_json::from_value(json!({"status": status})).unwrap();
            let machine = machine();
            let finding = WantedAddress::all(&machine, "east")[0].why_unanswered(
                &claim,
                Duration::from_secs(seconds),
                &AddressPools::default(),
            );
            assert_eq!(finding.reason, expected, "{status}");
            assert!(finding.message.contains("Pool e "), "{}", finding.message);
        }
    }

    #[test]
    fn an_address_that_would_cut_the_guest_off_is_refused() {
        for (address, prefix, gateway, fault) in [
            ("192.0.2.7", 24, "192.0.2.1", None),
            ("2001:db8::7", 64, "", None),
            ("192.0.2.7/24", 24, "", Some("spec.address")),
            ("192.0.2.7", 64, "", Some("spec.prefix")),
            ("192.0.2.7", 24, "2001:db8::1", Some("spec.gateway")),
        ] {
            let given = json!({"spec": {"address": address, "prefix": prefix, "gateway": gateway}});
            let read = WantedAddress::all(&machine(), "east")[0].read(&serde_json::from_value(given).unwrap());
            match fault {
                Some(field) => assert!(read.unwrap_err().message.contains(field)),
                None => assert_eq!(read.unwrap().address.to_string(), format!("{address}/{prefix}")),
            }
        }
    }
}
