//! Where CAPV's node auto placement stalls or misleads, by the numbers in `docs/vsphere.md`.

use std::collections::BTreeSet;

use berth_lab::manifests::{Object, merged};
use serde_json::{Value, json};

use crate::{
    objects::*,
    platform::Platform::VmOperator,
    scene::settles,
    vsphere::{OUR_GROUP, THEIR_GROUP, VM},
};

fn pinned(objects: [Value; 2], zone: &str) -> [Value; 2] {
    let [template, deployment] = objects;
    [template, merged(deployment, json!({"spec": {"template": {"spec": {"failureDomain": zone}}}}))]
}

scenario!(w1_a_pool_added_later_gets_a_zone_of_its_own, "w1", |scene| {
    scene.supervisor(json!({})).await?;
    scene.vsphere_pool("early", 1, json!({})).await?;
    VmOperator.runs_in(scene, "early", "a:1").await?;
    scene.vsphere_pool("late", 2, json!({})).await?;
    VmOperator.runs_in(scene, "late", "b:2").await?;
    scene.lists_its_vms(3).await?;
});

scenario!(w2_a_pool_at_zero_scales_up_even_after_both_groups_were_deleted, "w2", |scene| {
    scene.vsphere_pool("web", 1, json!({})).await?;
    scene.vsphere_pool("zero", 0, json!({})).await?;
    scene.supervisor(json!({})).await?;
    scene.available(1).await?;
    let vms = VmOperator.vms(scene).await?;
    let theirs = scene.all(THEIR_GROUP).await?.remove(0);
    assert!(scene.all(VM).await?[0].list("/metadata/ownerReferences").iter().any(|owner| owner["uid"] == theirs.uid()));
    scene.api.delete(THEIR_GROUP, &theirs.key()).await?;
    scene.api.delete(OUR_GROUP, "w2/w2").await?;
    scene.edit_pool("zero", json!({"replicas": 1})).await?;
    VmOperator.runs_in(scene, "zero", "b:1").await?;
    scene.lists_its_vms(2).await?;
    let after = VmOperator.vms(scene).await?;
    assert!(vms.iter().all(|(name, uid)| after.get(name) == Some(uid)), "a VM went with its group");
});

scenario!(w3_pinning_a_pool_elsewhere_relabels_no_running_vm, "w3", |scene| {
    scene.supervisor(json!({})).await?;
    scene.vsphere_pool("web", 1, json!({})).await?;
    scene.available(1).await?;
    let old = scene.all(VM).await?.remove(0);
    let hook = |value: Value| json!({"metadata": {"annotations": {DELETION_HOOK: value}}});
    scene.api.patch("Machine", &old.key(), hook("test".into())).await?;
    scene.edit_pool("web", json!({"template": {"spec": {"failureDomain": "c"}}})).await?;
    VmOperator.runs_in(scene, "web", "a:1 c:1").await?;
    assert_eq!((scene.get(VM, old.name()).await?.label(ZONE), scene.writes_to("virtualmachines")?), ("a", 2));
    scene.api.patch("Machine", &old.key(), hook(Value::Null)).await?;
    VmOperator.runs_in(scene, "web", "c:1").await?;
    scene.lists_its_vms(1).await?;
});

scenario!(w4_a_zone_that_is_being_deleted_gets_no_new_vm, "w4", |scene| {
    scene.apply(pinned(pool("w4", "web", 1, vsphere_machine(json!({}))), "b")).await?;
    scene.vsphere_pool("idle", 0, json!({})).await?;
    scene.supervisor(json!({})).await?;
    scene.available(1).await?;
    assert_eq!(scene.zone_of("idle").await?, "a");
    scene.api.patch("Zone", "w4/a", json!({"metadata": {"finalizers": ["example.com/in-use"]}})).await?;
    scene.api.delete("Zone", "w4/a").await?;
    settles("the idle pool to move", "c", async || scene.zone_of("idle").await).await?;
    scene.edit_pool("idle", json!({"replicas": 1})).await?;
    VmOperator.runs_in(scene, "idle", "c:1").await?;

    // A pool that has VMs there says why it does not grow, until its record is edited.
    scene.api.delete("Zone", "w4/c").await?;
    settles("the failure domains", json!([{"name": "b", "controlPlane": true}]), async || {
        Ok(scene.get("BerthCluster", "w4").await?["status"]["failureDomains"].take())
    })
    .await?;
    scene.edit_pool("idle", json!({"replicas": 2})).await?;
    scene.says("BerthMachine", "Ready", "UnknownZone").await?;
    let record = json!([{"kind": "MachineDeployment", "name": "idle", "zone": "b"}]);
    scene.api.patch(OUR_GROUP, "w4/w4", json!({"spec": {"pools": record}})).await?;
    VmOperator.runs_in(scene, "idle", "b:1 c:1").await?;
});

scenario!(w5_a_worker_outside_any_deployment_runs, "w5", |scene| {
    scene.supervisor(json!({})).await?;
    let [infrastructure, machine] = lone_machine("w5", "w5-pinned", vsphere_machine(json!({})));
    scene.apply([infrastructure, merged(machine, json!({"spec": {"failureDomain": "c"}}))]).await?;
    scene.apply(lone_machine("w5", "w5-free", vsphere_machine(json!({})))).await?;
    scene.available(2).await?;
    assert_eq!(scene.all(VM).await?.iter().map(|vm| vm.text("/status/zone")).collect::<Vec<_>>(), ["a", "c"]);
});

scenario!(w6_an_older_supervisor_needs_no_gate, "w6", |scene| {
    let zone = |name| object("topology.tanzu.vmware.com/v1alpha1", "AvailabilityZone", name, json!({"spec": {}}));
    scene.apply([zone("old-1"), zone("old-2"), vm_class()]).await?;
    scene.cluster(VmOperator.cluster(json!({}))).await?;
    scene.vsphere_pool("web", 2, spread()).await?;
    VmOperator.runs_in(scene, "web", "old-1:1 old-2:1").await?;
    for name in ["old-1", "old-2"] {
        scene.api.delete("AvailabilityZone", name).await?;
    }
});

scenario!(w7_no_group_is_made_while_the_cluster_is_paused, "w7", |scene| {
    scene.supervisor(json!({})).await?;
    scene.vsphere_pool("web", 1, json!({})).await?;
    scene.available(1).await?;
    scene.api.patch("Cluster", "w7/w7", json!({"spec": {"paused": true}})).await?;
    scene.says(OUR_GROUP, "Paused", "Paused").await?;
    scene.api.delete(THEIR_GROUP, &scene.all(THEIR_GROUP).await?[0].key()).await?;
    // A neighbour's pool takes the planner through several more rounds.
    let neighbour = &scene.beside("w7-neighbour").await?;
    neighbour.supervisor(json!({})).await?;
    neighbour.vsphere_pool("web", 1, json!({})).await?;
    neighbour.available(1).await?;
    assert_eq!(scene.names(THEIR_GROUP).await?, [""; 0]);
    scene.api.patch("Cluster", "w7/w7", json!({"spec": {"paused": false}})).await?;
    scene.lists_its_vms(1).await?;
});

scenario!(w8_a_naming_template_that_collides_is_reported_and_lists_one_vm, "w8", |scene| {
    scene.supervisor(json!({})).await?;
    scene.vsphere_pool("web", 2, json!({"naming": {"template": "{{ .cluster.name }}-web"}})).await?;
    assert!(scene.says("BerthMachine", "Ready", "VMNameTaken").await?.contains("naming.template"));
    scene.says("BerthMachine", "Ready", "Ready").await?;
    scene.lists_its_vms(1).await?;
    assert_eq!(scene.names(VM).await?, ["w8-web"]);
});

scenario!(w9_a_pool_that_gets_no_machines_holds_up_no_other, "w9", |scene| {
    let batch = &scene.beside("w9-drs").await?;
    for (scene, choice) in [(scene, "Berth"), (batch, "DRS")] {
        let [_, stuck] = pool(&scene.id, "stuck", 2, vsphere_machine(json!({})));
        let paused = json!({"metadata": {"annotations": {"cluster.x-k8s.io/paused": ""}}});
        scene.apply([template("stuck", vsphere_machine(json!({}))), merged(stuck, paused)]).await?;
        scene.vsphere_pool("web", 1, json!({})).await?;
        scene.supervisor(json!({"vmOperator": {"zoneChoice": choice}})).await?;
    }
    tokio::try_join!(scene.available(1), batch.available(1))?;
});

scenario!(w10_pools_avoid_a_pinned_one_and_the_choice_can_be_previewed, "w10", |scene| {
    scene.apply(pinned(pool("w10", "pinned", 1, vsphere_machine(json!({}))), "a")).await?;
    scene.vsphere_pool("free", 1, json!({"placement": {"apartFrom": ["third"]}})).await?;
    scene.vsphere_pool("third", 1, json!({"placement": {"sameZoneAs": ["pinned"]}})).await?;
    scene.supervisor(json!({})).await?;
    let (_, preview) = scene.berth(&["plan"]).await?;
    let zones: Vec<_> = preview.list("/pools").iter().map(|pool| pool["zones"].clone()).collect();
    assert_eq!(zones, [json!({"b": 1}), json!({"a": 1}), json!({"a": 1})]);
    for (pool, zone) in [("free", "b:1"), ("pinned", "a:1"), ("third", "a:1")] {
        VmOperator.runs_in(scene, pool, zone).await?;
    }
    assert!(
        scene.of_pool(VM, "free").await?[0]["spec"]["affinity"]["vmAntiAffinity"]
            .to_string()
            .contains("w10_w10_md_pinned")
    );
});

scenario!(w11_each_pool_has_a_module_of_its_own_however_late_it_comes, "w11", |scene| {
    scene.apply([zone("a", None), vm_class()]).await?;
    scene.cluster(VmOperator.cluster(json!({}))).await?;
    for (pool, total) in [("early", 2), ("late", 4)] {
        scene.vsphere_pool(pool, 2, json!({})).await?;
        scene.available(total).await?;
        let vms = scene.of_pool(VM, pool).await?;
        assert_eq!(BTreeSet::from_iter(vms.iter().map(|vm| vm.text("/status/nodeName"))), ["a-esx1", "a-esx2"].into());
        let policy =
            scene.get("VirtualMachineSetResourcePolicy", vms[0].text("/spec/reserved/resourcePolicyName")).await?;
        assert_eq!(policy["spec"]["clusterModuleGroups"], json!([vms[0].annotation("vsphere-cluster-module-group")]));
    }
    scene.api.delete("MachineDeployment", "w11/early").await?;
    settles("its policy and record to go", (1, 1), async || {
        Ok((
            scene.all("VirtualMachineSetResourcePolicy").await?.len(),
            scene.get(OUR_GROUP, "w11").await?.list("/spec/pools").len(),
        ))
    })
    .await?;
    scene.lists_its_vms(2).await?;
});

scenario!(w12_a_decision_and_a_wait_are_explained_and_a_watch_ends_the_wait, "w12", |scene| {
    scene.apply([zone("a", None), merged(vm_class(), json!({"metadata": {"name": "other"}}))]).await?;
    scene.cluster(VmOperator.cluster(json!({}))).await?;
    scene.vsphere_pool("web", 1, json!({})).await?;
    assert!(scene.says(OUR_GROUP, "Ready", "ReferenceNotFound").await?.contains("VirtualMachineClass small"));
    scene.apply([vm_class()]).await?;
    scene.available(1).await?;
    settles("the status", json!([{"name": "a", "machines": 1}]), async || {
        Ok(scene.get(OUR_GROUP, "w12").await?["status"]["pools"][0]["zones"].take())
    })
    .await?;
    assert!(scene.all("Event").await?.iter().any(|event| event["message"] == "web is in a"));
});

scenario!(w13_the_group_is_written_only_when_its_members_change, "w13", |scene| {
    scene.supervisor(json!({})).await?;
    scene.vsphere_pool("web", 3, json!({})).await?;
    scene.available(3).await?;
    scene.edit_pool("web", json!({"replicas": 2})).await?;
    scene.available(2).await?;
    scene.lists_its_vms(2).await?;
    // A write that changes nothing leaves the generation as it is.
    assert_eq!(json!(scene.writes_to_their_group()?), scene.all(THEIR_GROUP).await?[0]["metadata"]["generation"]);
});
