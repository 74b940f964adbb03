//! Disks that others plug into a running machine.

use anyhow::Result;
use berth_lab::manifests::Object;
use serde_json::{Value, json};

use crate::{
    actions::{INSTANCE, MIGRATION},
    objects::*,
    scene::{Scene, settles},
};

const RACK: &str = "lab.example.com/rack";

async fn local_claim(scene: &Scene, name: &str, host: &str) -> Result<()> {
    scene.apply(bound_claim(&scene.id, name, "ReadWriteOnce", any_of([label_in(HOSTNAME, &[&scene.node(host)])]))).await
}

scenario!(d2_a_local_disk_holds_a_restart_to_its_host_until_it_is_unplugged, "d2", |scene| {
    scene.host("h2", "east", 8, json!({})).await?;
    let vm = &scene.movable_machine(root_disk()).await?;
    scene.host("h1", "east", 512, json!({})).await?;
    let before = scene.get(INSTANCE, vm).await?;
    local_claim(scene, "local", "h2").await?;
    scene.plug(vm, "local").await?;
    scene.disk_is(vm, "Ready").await?;
    scene.fence_names(vm, "d2-h2", true).await?;
    scene.says("BerthMachine", "Migratable", "NotLiveMigratable").await?;

    scene.api.delete(INSTANCE, &before.key()).await?;
    settles("a new instance", true, async || Ok(scene.get(INSTANCE, vm).await?.uid() != before.uid())).await?;
    scene.runs_as("web", "h2:1").await?;
    scene.disk_is(vm, "Ready").await?;

    scene.unplug(vm).await?;
    settles("the first fence", fence(&before).clone(), async || Ok(fence(&scene.get(INSTANCE, vm).await?).clone()))
        .await?;
    scene.says("BerthMachine", "Migratable", "Ready").await?;
});

scenario!(d3_a_migration_stays_within_reach_of_a_hotplugged_disk, "d3", |scene| {
    let rack = |name: &str| json!({"metadata": {"labels": {RACK: name}}});
    scene.host("h1", "east", 64, rack("a")).await?;
    let vm = &scene.movable_machine(json!({})).await?;
    scene.host("h2", "east", 8, rack("a")).await?;
    scene.host("h3", "east", 512, rack("b")).await?;
    scene.apply(bound_claim("d3", "racked", "ReadWriteMany", any_of([label_in(RACK, &["a"])]))).await?;
    scene.plug(vm, "racked").await?;
    scene.disk_is(vm, "Ready").await?;
    scene.fence_names(vm, RACK, true).await?;

    // The fence keeps its target Pod off h3. KubeVirt would try for ever, so Berth must cancel it.
    assert!(!scene.migrates_to(vm, "h3").await?);
    scene.migrate(vm).await?;
    assert_eq!(scene.spread("web").await?, "h2:1");
    settles("one attachment Pod, on the new host", ["d3-h2"], async || {
        let pods = scene.api.list("Pod", "d3", "kubevirt.io=hotplug-disk").await?;
        Ok(pods.iter().map(|pod| pod.text("/spec/nodeName").to_owned()).collect::<Vec<_>>())
    })
    .await?;
});

scenario!(d4_a_disk_from_another_zone_is_named_with_the_host, "d4", |scene| {
    scene.hosts(&[("east", 64)]).await?;
    let vm = &scene.movable_machine(json!({})).await?;
    scene.host("h2", "west", 64, json!({})).await?;
    scene.apply(bound_claim("d4", "faraway", "ReadWriteMany", any_of([label_in(ZONE, &["west"])]))).await?;
    scene.plug(vm, "faraway").await?;
    assert_eq!(scene.disk_is(vm, "AttachedToNode").await?["hotplugVolume"]["attachPodUID"], Value::Null);
    let message = scene.says("BerthMachine", "Fenced", "DisksOutOfReach").await?;
    assert!(message.contains("faraway") && message.contains("d4-h1"), "{message}");
    assert!(
        scene
            .get("VirtualMachine", vm)
            .await?
            .list("/spec/template/spec/volumes")
            .iter()
            .any(|volume| volume["name"] == "data")
    );

    scene.unplug(vm).await?;
    scene.says("BerthMachine", "Fenced", "Ready").await?;
    assert_eq!(scene.spread("web").await?, "h1:1");
});

scenario!(d7_the_fence_follows_a_volume_to_its_new_storage, "d7", |scene| {
    scene.hosts(&[("east", 64)]).await?;
    let vm = &scene.movable_machine(json!({})).await?;
    scene.host("h2", "east", 64, json!({})).await?;
    let before = scene.get(INSTANCE, vm).await?;
    local_claim(scene, "old", "h1").await?;
    local_claim(scene, "new", "h2").await?;
    scene.plug(vm, "old").await?;
    scene.disk_is(vm, "Ready").await?;
    scene.fence_names(vm, "d7-h1", true).await?;

    scene.set_disk(vm, Some(hotplugged("new")), json!({"updateVolumesStrategy": "Migration"})).await?;
    scene.fence_names(vm, "d7-h2", true).await?;
    // KubeVirt may have made a target Pod under the old fence. This spares the five minutes until it tries again.
    settles("the move", "h2:1", async || {
        for pod in scene.all("Pod").await?.iter().filter(|pod| fence(pod).to_string().contains("d7-h1")) {
            if let Some(stale) = pod["metadata"]["annotations"]["kubevirt.io/migrationJobName"].as_str() {
                scene.api.delete(MIGRATION, &scene.key(stale)).await?;
            }
        }
        scene.spread("web").await
    })
    .await?;
    scene.says("BerthMachine", "Fenced", "Ready").await?;
    let after = scene.get(INSTANCE, vm).await?;
    assert_eq!(after.uid(), before.uid());
    assert!(!fence(&after).to_string().contains("d7-h1"), "{}", fence(&after));
});

scenario!(d8_a_tenants_volume_outlives_the_machine_that_it_is_plugged_into, "d8", |scene| {
    scene.hosts(&[("east", 64)]).await?;
    scene.cluster(json!({})).await?;
    scene.lone_machine("d8-db", root_disk()).await?;
    scene.available(1).await?;
    let storage = json!({"resources": {"requests": {"storage": "20Gi"}}});
    let disk = json!({"metadata": {"labels": {"cluster.x-k8s.io/cluster-name": "d8"}}, "spec": {"source": {"blank": {}}, "storage": storage}});
    scene.apply([object("cdi.kubevirt.io/v1beta1", "DataVolume", "tenant", disk)]).await?;
    scene.set_disk("d8-db", Some(json!({"dataVolume": {"name": "tenant", "hotpluggable": true}})), json!({})).await?;
    scene.disk_is("d8-db", "Ready").await?;

    scene.api.delete("Machine", "d8/d8-db").await?;
    scene.has_none("BerthMachine").await?;
    scene.has_none("Pod").await?;
    for kind in ["DataVolume", "PersistentVolumeClaim"] {
        settles("the disks that are left", ["tenant"], async || scene.names(kind).await).await?;
        assert!(!scene.get(kind, "tenant").await?.is_deleting());
    }
});
