//! Names, ownership, pause and loss.

use berth_lab::manifests::Object;
use serde_json::json;

use crate::{objects::*, scene::settles};

scenario!(l1_long_and_dotted_names_give_separate_pools_and_valid_vms, "l1", |scene| {
    scene.hosts(&[("east", 64), ("north", 64), ("west", 64)]).await?;
    scene.cluster(json!({"network": {"persistentAddresses": true}})).await?;
    let pools = ["k".repeat(62) + "a", "k".repeat(62) + "b", "web.eu.v2".into()];
    for pool in &pools {
        scene.pool(pool, 1, json!({"rootDisk": {"size": "5Gi", "accessModes": ["ReadWriteMany"]}})).await?;
    }
    scene.available(3).await?;
    let instances = scene.all("VirtualMachineInstance").await?;
    for read in [
        |vmi: &serde_json::Value| vmi.label("berth.cluster.x-k8s.io/pool").to_owned(),
        |vmi: &serde_json::Value| vmi.text("/status/nodeName").to_owned(),
    ] {
        assert_eq!(instances.iter().map(read).collect::<std::collections::BTreeSet<_>>().len(), 3);
    }
    assert!(
        instances.iter().all(|vmi| vmi.name().len() <= 63 && !vmi.name().contains('.') && vmi.is("LiveMigratable"))
    );
});

scenario!(l3_a_foreign_vm_is_neither_adopted_nor_deleted, "l3", |scene| {
    let spec = json!({"spec": {"runStrategy": "Halted", "template": {"spec": {"domain": {"devices": {}}}}}});
    scene.apply(["l3-a", "l3-b"].map(|name| object("kubevirt.io/v1", "VirtualMachine", name, spec.clone()))).await?;
    scene.apply([secret("l3-c-userdata", json!({"userdata": "theirs"}))]).await?;
    scene.hosts(&[("east", 64)]).await?;
    scene.cluster(json!({})).await?;
    for name in ["l3-a", "l3-b", "l3-c"] {
        scene.lone_machine(name, json!({})).await?;
    }
    let reasons = async || {
        Ok(scene
            .all("BerthMachine")
            .await?
            .iter()
            .map(|machine| machine.condition("Ready")["reason"].clone())
            .collect::<Vec<_>>())
    };
    settles("the conditions", ["VMNameTaken"; 3], reasons).await?;

    for name in ["l3/l3-a", "l3/l3-c"] {
        scene.api.delete("Machine", name).await?;
    }
    settles("two machines to go", ["l3-b"], async || scene.names("BerthMachine").await).await?;
    assert_eq!(scene.writes_to("virtualmachines")?, 0);
    assert_eq!(scene.get("Secret", "l3-c-userdata").await?["data"]["userdata"], "dGhlaXJz");

    scene.api.delete("VirtualMachine", "l3/l3-b").await?;
    scene.available(1).await?;
});

scenario!(l6_a_naming_template_that_collides_overwrites_nothing, "l6", |scene| {
    scene.hosts(&[("east", 64)]).await?;
    scene.cluster(json!({})).await?;
    scene.pool("web", 2, json!({"naming": {"template": "{{ .cluster.name }}-{{ trunc 3 .machine.name }}"}})).await?;
    let message = scene.says("BerthMachine", "Ready", "VMNameTaken").await?;
    scene.says("BerthMachine", "Ready", "Ready").await?;
    let vm = scene.get("VirtualMachine", "l6-web").await?;
    assert!(message.contains("l6-web") && message.contains(vm.annotation("berth.cluster.x-k8s.io/owner")), "{message}");

    scene.edit_pool("web", json!({"replicas": 1})).await?;
    scene.available(1).await?;
});

scenario!(
    /// Cluster API deletes a Machine's Node last of all, and by its name.
    a_vm_name_is_not_used_again_while_its_node_is_yet_to_be_deleted,
    "namesake",
    |scene| {
        scene.hosts(&[("east", 64)]).await?;
        scene.cluster(json!({})).await?;
        let naming = json!({"naming": {"template": "{{ .cluster.name }}-{{ trunc 3 .machine.name }}"}});
        scene.lone_machine("web-old", naming.clone()).await?;
        scene.available(1).await?;
        scene.lone_machine("web-new", naming).await?;
        scene.says("BerthMachine", "Ready", "VMNameTaken").await?;

        let pause = async |value: Option<&str>| {
            let patch = json!({"metadata": {"annotations": {"cluster.x-k8s.io/paused": value}}});
            scene.api.patch("Machine", "namesake/web-old", patch).await
        };
        pause(Some("")).await?;
        scene.says("Machine", "Paused", "Paused").await?;
        scene.api.delete("Machine", "namesake/web-old").await?;
        scene.api.delete("BerthMachine", "namesake/web-old").await?;
        settles("the new machine to wait for the Node", true, async || {
            let machine = scene.get("BerthMachine", "web-new").await?;
            assert_ne!(machine.condition("Ready")["reason"], "Ready", "it has taken the name of a Node that will be deleted");
            Ok(machine.condition("Ready").text("/message").contains("Node of Machine web-old"))
        })
        .await?;

        pause(None).await?;
        scene.are_gone(&["web-old".into()]).await?;
        scene.available(1).await?;
    }
);

scenario!(l9_a_deleted_vm_is_reported_and_not_made_again, "l9", |scene| {
    scene.hosts(&[("east", 64)]).await?;
    scene.cluster(json!({})).await?;
    scene.lone_machine("l9-a", json!({})).await?;
    scene.available(1).await?;
    scene.api.delete("VirtualMachine", "l9/l9-a").await?;
    let message = "VM l9/l9-a was deleted and is not made again; delete the Machine";
    settles("the Machine's condition", message, async || scene.says("Machine", "InfrastructureReady", "VMLost").await)
        .await?;
    assert_eq!((scene.names("VirtualMachine").await?.len(), scene.writes_to("virtualmachines")?), (0, 1));

    scene.api.delete("Machine", "l9/l9-a").await?;
    scene.has_none("BerthMachine").await?;
    assert_eq!(scene.names("Secret").await?, ["bootstrap", "l9-kubeconfig"]);
});

scenario!(a_pause_holds_even_a_deletion, "pause", |scene| {
    scene.hosts(&[("east", 64)]).await?;
    scene.cluster(json!({})).await?;
    scene.lone_machine("pause-a", json!({})).await?;
    scene.available(1).await?;
    scene.api.patch("Cluster", "pause/pause", json!({"spec": {"paused": true}})).await?;
    for kind in ["BerthCluster", "BerthMachine", "VirtualMachineGroup"] {
        scene.says(kind, "Paused", "Paused").await?;
    }

    // A deletion raises the generation, so the condition shows when Berth has seen it.
    scene.api.delete("BerthMachine", "pause/pause-a").await?;
    let generation = scene.get("BerthMachine", "pause-a").await?["metadata"]["generation"].take();
    settles("Berth to see it", generation, async || {
        Ok(scene.get("BerthMachine", "pause-a").await?.condition("Paused")["observedGeneration"].clone())
    })
    .await?;
    assert!(!scene.get("VirtualMachine", "pause-a").await?.is_deleting());

    scene.api.patch("Cluster", "pause/pause", json!({"spec": {"paused": false}})).await?;
    scene.has_none("VirtualMachine").await?;
});

scenario!(a_restore_that_drops_status_writes_to_no_vm, "restore", |scene| {
    scene.hosts(&[("east", 64)]).await?;
    scene.cluster(json!({})).await?;
    scene.lone_machine("restore-a", json!({})).await?;
    scene.available(1).await?;
    let before = scene.get("BerthMachine", "restore-a").await?["status"].take();
    let nothing =
        json!({"initialization": null, "addresses": null, "failureDomain": null, "host": null, "conditions": null});
    scene.api.patch_status("BerthMachine", "restore/restore-a", nothing).await?;
    scene.says("BerthMachine", "Ready", "Ready").await?;
    let after = scene.get("BerthMachine", "restore-a").await?["status"].take();
    assert!(
        ["initialization", "addresses", "failureDomain", "host"].iter().all(|field| before[field] == after[field]),
        "{after}"
    );
    assert_eq!(scene.writes_to("virtualmachines")?, 1);
});
