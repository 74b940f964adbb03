//! Addresses from pools.

use std::collections::BTreeSet;

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use berth_lab::manifests::{Object, merged};
use serde_json::{Value, json};

use crate::{
    actions::{INSTANCE, out_of_service},
    objects::*,
    platform::Platform::KubeVirt,
    records::erase,
    scene::{Scene, settles},
};

impl Scene {
    /// The addresses that its pools have given out.
    pub(crate) async fn allocated(&self) -> Result<BTreeSet<String>> {
        Ok(self.all("IPAddress").await?.iter().map(|address| address.text("/spec/address").into()).collect())
    }

    async fn on_drive(&self, vm: &str, key: &str) -> Result<String> {
        let secret = self.get("Secret", &format!("{vm}-userdata")).await?;
        Ok(String::from_utf8(BASE64_STANDARD.decode(secret["data"][key].text(""))?)?)
    }

    pub(crate) async fn user_data(&self, vm: &str) -> Result<String> {
        self.on_drive(vm, "userdata").await
    }

    pub(crate) async fn network_data(&self, vm: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.on_drive(vm, "networkdata").await?)?)
    }
}

scenario!(each_machine_gets_its_zones_address_before_its_vm_and_on_a_host_with_the_network, "pools", |scene| {
    let offer = json!({"example.com/vlan": "8"});
    for (name, zone) in [("h1", "east"), ("h2", "north"), ("h3", "west")] {
        scene.host(name, zone, 32, json!({"status": {"capacity": offer, "allocatable": offer}})).await?;
    }
    scene.host("h4", "east", 512, json!({})).await?;
    scene
        .apply([vlan(Some("example.com/vlan")), address_pool("e", &["127.8.1.10"]), address_pool("w", &["127.8.2.10"])])
        .await?;
    scene.cluster(json!({})).await?;
    let pools = [from_pool("e", Some("east")), from_pool("w", Some("west"))];
    let networks = json!([{"name": "default"}, {"name": "vlan", "multus": "vlan", "addressesFromPools": pools, "nameservers": ["127.8.0.53"]}]);
    scene.pool("pools", 2, merged(spread(), json!({"networks": networks}))).await?;
    scene.available(2).await?;
    assert_eq!(scene.spread("pools").await?, "h1:1 h3:1");

    for machine in scene.all("BerthMachine").await? {
        let expected = if machine["status"]["failureDomain"] == "east" { "127.8.1.10" } else { "127.8.2.10" };
        assert!(machine.list("/status/addresses").iter().any(|address| address["address"] == expected), "{machine}");
        let data = scene.network_data(machine.name()).await?;
        let vm = scene.get("VirtualMachine", machine.name()).await?;
        let interface = &vm["spec"]["template"]["spec"]["domain"]["devices"]["interfaces"][1];
        assert!(
            interface["macAddress"].is_string() && data["links"][1]["ethernet_mac_address"] == interface["macAddress"]
        );
        assert_eq!([&data["networks"][1]["ip_address"], &data["services"][0]["address"]], [expected, "127.8.0.53"]);
        assert!(!machine.is("Migratable"), "its address on the pod network would change");
    }

    scene.edit_pool("pools", json!({"replicas": 4})).await?;
    assert!(scene.says("BerthMachine", "Ready", "AddressPoolExhausted").await?.contains("InClusterIPPool"));
    scene.says("VirtualMachineGroup", "Ready", "AddressPoolExhausted").await?;
    assert_eq!(scene.names("VirtualMachine").await?.len(), 2);
    scene
        .apply([
            address_pool("e", &["127.8.1.10", "127.8.1.11", "127.8.1.12"]),
            address_pool("w", &["127.8.2.10", "127.8.2.11", "127.8.2.12"]),
        ])
        .await?;
    scene.available(4).await?;

    scene.edit_pool("pools", json!({"replicas": 1})).await?;
    settles("three addresses to be released", 1, async || Ok(scene.allocated().await?.len())).await?;
    scene.retire("pools").await?;
    scene.has_none("Cluster").await?;
    assert_eq!((scene.allocated().await?.len(), scene.names("IPAddressClaim").await?.len()), (0, 0));
});

scenario!(a_static_address_migrates_with_its_vm_and_outlasts_a_machine_on_a_dead_host, "static", |scene| {
    scene.host("h1", "east", 64, json!({})).await?;
    scene.apply([vlan(None), address_pool("all", &["127.8.3.10", "127.8.3.11"])]).await?;
    scene.cluster(json!({})).await?;
    scene.pool("static", 1, on_vlan([from_pool("all", None)])).await?;
    scene.available(1).await?;
    scene.host("h2", "east", 64, json!({})).await?;
    assert_eq!(scene.drain_as_foretold("h1").await?["static"], "Migrate");
    scene.edit_host("h1", json!({"unschedulable": false})).await?;

    let old = scene.names("Machine").await?;
    scene.set_ready("h2", "Unknown").await?;
    scene.says("BerthMachine", "Ready", "HostDown").await?;
    scene.api.delete("Machine", &scene.key(&old[0])).await?;
    scene.are_gone(&old).await?;
    scene.available(1).await?;
    assert!(scene.get("VirtualMachine", &old[0]).await?.is_deleting());
    assert_eq!(Vec::from_iter(scene.allocated().await?), ["127.8.3.10", "127.8.3.11"]);

    scene.edit_host("h2", out_of_service()).await?;
    settles("the old address to be released", ["127.8.3.11"], async || Ok(Vec::from_iter(scene.allocated().await?)))
        .await?;
    scene.retire("static").await?;
    scene.has_none("IPAddressClaim").await?;
    KubeVirt.leaves_nothing(scene).await?;
});

/// One running machine, which has the only address of its pool. Returns its name and its claim's.
async fn with_the_only_address(scene: &Scene, address: &str) -> Result<(String, String)> {
    scene.hosts(&[("east", 64)]).await?;
    scene.apply([vlan(None), address_pool("all", &[address])]).await?;
    scene.cluster(json!({})).await?;
    scene.pool(&scene.id, 1, on_vlan([from_pool("all", None)])).await?;
    scene.available(1).await?;
    Ok((scene.machine_of(&scene.id).await?, scene.names("IPAddressClaim").await?.remove(0)))
}

scenario!(a_cluster_that_is_deleted_in_the_foreground_holds_its_addresses_until_its_vms_are_gone, "argo", |scene| {
    let (machine, claim) = with_the_only_address(scene, "127.8.4.10").await?;
    scene.set_ready("h1", "Unknown").await?;
    scene.says("BerthMachine", "Ready", "HostDown").await?;
    scene.api.delete_in_foreground("Cluster", &scene.key("argo")).await?;
    settles("the bootstrap data to go", None, async || {
        scene.api.find("Secret", &scene.key(&format!("{machine}-userdata"))).await
    })
    .await?;
    // Whether the collector has deleted the claim by now depends on the order in which it met its owners.
    scene.api.delete_in_foreground("IPAddressClaim", &scene.key(&claim)).await?;
    let is_let_go = async || Ok(scene.all("IPAddress").await?.iter().all(Object::is_deleting));
    settles("the address to be deleted", true, is_let_go).await?;
    assert_eq!(scene.names(INSTANCE).await?, [machine]);
    assert_eq!(Vec::from_iter(scene.allocated().await?), ["127.8.4.10"]);

    scene.edit_host("h1", out_of_service()).await?;
    for kind in ["IPAddress", "IPAddressClaim", "BerthMachine", "BerthCluster", "Cluster"] {
        scene.has_none(kind).await?;
    }
    KubeVirt.leaves_nothing(scene).await?;
});

scenario!(an_address_whose_claim_is_deleted_goes_to_no_other_vm, "unclaimed", |scene| {
    let (first, claim) = with_the_only_address(scene, "127.8.5.10").await?;
    scene.api.delete("IPAddressClaim", &scene.key(&claim)).await?;
    assert!(scene.says("BerthMachine", "AddressesHeld", "AddressNotHeld").await?.contains(&claim));
    scene.edit_pool("unclaimed", json!({"replicas": 2})).await?;
    scene.says("BerthMachine", "Ready", "AddressPoolExhausted").await?;

    // Another provider would let the address go at once, whatever holds its object.
    erase(scene, "IPAddress", &claim).await?;
    let message = scene.says("BerthMachine", "Ready", "AddressConflict").await?;
    assert!(message.contains("127.8.5.10") && message.contains(&first), "{message}");
    // With the claim gone too, only the VM itself tells.
    erase(scene, "IPAddressClaim", &claim).await?;
    settles("the conflict to be found on the VM", true, async || {
        Ok(!scene.says("BerthMachine", "Ready", "AddressConflict").await?.contains(&claim))
    })
    .await?;
    assert_eq!(scene.names("VirtualMachine").await?, [first.as_str()]);

    scene.api.delete("Machine", &scene.key(&first)).await?;
    scene.are_gone(&[first]).await?;
    scene.runs_as("unclaimed", "h1:1").await?;
    scene.retire("unclaimed").await?;
    scene.has_none("IPAddress").await?;
});

scenario!(a_pool_that_fills_after_the_plan_is_said_to_be_exhausted, "filled", |scene| {
    scene.hosts(&[("east", 64)]).await?;
    let paused = merged(address_pool("all", &["127.8.6.10"]), annotated("cluster.x-k8s.io/paused", ""));
    scene.apply([vlan(None), paused]).await?;
    scene.cluster(json!({})).await?;
    scene.pool("filled", 1, on_vlan([from_pool("all", None)])).await?;
    settles("a claim", 1, async || Ok(scene.names("IPAddressClaim").await?.len())).await?;
    let pool = json!({"apiGroup": "ipam.cluster.x-k8s.io", "kind": "InClusterIPPool", "name": "all"});
    let taken =
        json!({"spec": {"address": "127.8.6.10", "prefix": 24, "poolRef": pool, "claimRef": {"name": "other"}}});
    scene
        .apply([
            object("ipam.cluster.x-k8s.io/v1beta2", "IPAddress", "other", taken),
            address_pool("all", &["127.8.6.10"]),
        ])
        .await?;
    scene.says("BerthMachine", "Ready", "AddressPoolExhausted").await?;
    scene.api.delete("IPAddress", &scene.key("other")).await?;
    scene.available(1).await?;
});

scenario!(a_node_that_waits_for_the_cloud_provider_gets_its_static_address, "agentless", |scene| {
    scene.hosts(&[("east", 64)]).await?;
    let [_, rest @ ..] = cluster("agentless", json!({}));
    let data = secret("bootstrap", json!({"value": "#cloud-config\n# cloud-provider: external\n"}));
    scene.apply([data, vlan(None), address_pool("all", &["127.8.7.10"])].into_iter().chain(rest)).await?;
    scene.lone_machine("agentless", on_vlan([from_pool("all", None)])).await?;
    let guest = scene.guest().await?;
    let address = async || Ok(guest.get("Node", "agentless").await?["status"]["addresses"][0].clone());
    settles("the Node's address", json!({"type": "InternalIP", "address": "127.8.7.10"}), address).await?;
    assert!(
        guest.get("Node", "agentless").await?["spec"]["providerID"].is_null(),
        "that is the cloud provider's to write"
    );
});
