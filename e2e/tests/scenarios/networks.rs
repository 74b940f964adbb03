//! Multus networks: the hosts that have them, and what a guest is told of them.

use anyhow::Result;
use berth_lab::manifests::{Object, merged};
use serde_json::{Value, json};

use crate::{
    actions::INSTANCE,
    objects::*,
    scene::{Scene, settles},
};

const RESOURCE: &str = "example.com/vlan";

fn offering(count: u32) -> Value {
    let room = json!({RESOURCE: count.to_string()});
    json!({"status": {"capacity": room, "allocatable": room}})
}

/// The scheduler would rather use h1, which is large and lacks the network. h2 has it for two interfaces.
async fn keeps_to_the_network(scene: &Scene, definition: Value) -> Result<()> {
    scene.host("h1", "east", 512, json!({})).await?;
    scene.host("h2", "east", 64, offering(2)).await?;
    scene.cluster(persistent_addresses()).await?;
    scene.pool(&scene.id, 2, json!({"networks": [{"name": "default"}, {"name": "vlan", "multus": "vlan"}]})).await?;
    assert!(scene.says("BerthMachine", "Ready", "ReferenceNotFound").await?.contains(&scene.key("vlan")));
    assert_eq!(scene.names("VirtualMachine").await?, [""; 0]);

    scene.apply([definition]).await?;
    scene.available(2).await?;
    assert_eq!(scene.spread(&scene.id).await?, "h2:2");
    for pod in scene.all("Pod").await? {
        assert_eq!(pod["spec"]["containers"][0]["resources"]["requests"][RESOURCE], "1");
    }
    assert!(!scene.migrates_to(&scene.machine_of(&scene.id).await?, "h1").await?);
    scene.edit_pool(&scene.id, json!({"replicas": 3})).await?;
    assert!(scene.says("BerthMachine", "Ready", "InsufficientCapacity").await?.contains(RESOURCE));
    Ok(())
}

scenario!(a_vm_keeps_to_the_hosts_that_have_its_network, "multus", |scene| {
    keeps_to_the_network(scene, vlan(Some(RESOURCE))).await?;
});

scenario!(an_injector_does_not_count_a_network_twice, "injector", |scene| {
    keeps_to_the_network(scene, merged(vlan(Some(RESOURCE)), annotated("lab.example.com/injected", "yes"))).await?;
});

scenario!(nor_does_a_kubevirt_that_asks_for_it_itself, "ungated", alone | lab | lab.has_vm_operator = false, |scene| {
    let gates = json!({"developerConfiguration": {"disabledFeatureGates": ["ExternalNetResourceInjection"]}});
    scene.api.patch("KubeVirt", "kubevirt/kubevirt", json!({"spec": {"configuration": gates}})).await?;
    keeps_to_the_network(scene, vlan(Some(RESOURCE))).await?;
});

scenario!(a_vm_that_does_not_ask_for_its_network_is_fenced_to_it_with_no_restart, "unasked", |scene| {
    scene.host("h1", "east", 64, offering(2)).await?;
    scene.apply([vlan(None)]).await?;
    let vm = scene.movable_machine(json!({"networks": [{"name": "default", "multus": "vlan"}]})).await?;
    let first_run = scene.get(INSTANCE, &vm).await?;
    scene.host("h2", "east", 512, json!({})).await?;
    scene.host("h3", "east", 64, offering(2)).await?;
    scene.apply([vlan(Some(RESOURCE))]).await?;
    scene.fence_names(&vm, &scene.node("h3"), true).await?;
    assert!(!scene.migrates_to(&vm, "h2").await?);
    scene.migrate(&vm).await?;
    scene.runs_as("web", "h3:1").await?;
    assert_eq!(scene.get(INSTANCE, &vm).await?.uid(), first_run.uid());
});

scenario!(two_leases_are_ranked_and_the_pod_network_keeps_its_mac_address, "leases", |scene| {
    scene.hosts(&[("east", 64)]).await?;
    scene.apply([vlan(None)]).await?;
    scene.cluster(json!({})).await?;
    let spec = scene.machine_spec(json!({"networks": [{"name": "default"}, {"name": "vlan", "multus": "vlan"}]}));
    let [vm, mut ignited] = lone_machine("leases", "leases-ignition", spec.clone());
    ignited["spec"]["bootstrap"]["dataSecretName"] = "ignition".into();
    scene.apply([secret("ignition", json!({"value": "{}", "format": "ignition"})), vm, ignited]).await?;
    scene.apply(lone_machine("leases", "leases-cloud-init", spec)).await?;
    settles("both VMs", 2, async || Ok(scene.names("VirtualMachine").await?.len())).await?;

    for (vm, drive) in [("leases-cloud-init", "cloudInitNoCloud"), ("leases-ignition", "cloudInitConfigDrive")] {
        let instance = scene.get("VirtualMachine", vm).await?["spec"]["template"]["spec"].take();
        assert!(instance["domain"]["devices"]["interfaces"][0]["macAddress"].is_null());
        assert!(instance.list("/volumes").iter().any(|volume| volume[drive].is_object()), "{instance}");
    }
    let ethernets = scene.network_data("leases-cloud-init").await?["ethernets"].take();
    assert_eq!(ethernets["enp1s0"], json!({"dhcp4": true}));
    assert_eq!(ethernets["enp2s0"]["dhcp4-overrides"], json!({"route-metric": 2001}));
});
