//! Machines that do not start, do not join, or stop.

use anyhow::Result;
use berth_lab::manifests::Object;
use serde_json::{Value, json};

use crate::{
    actions::INSTANCE,
    objects::*,
    scene::{Scene, settles},
};

const REMEDIATE: &str = "cluster.x-k8s.io/remediate-machine";
const FAILED_STARTS: &str = "berth.cluster.x-k8s.io/failed-starts";
const START_FAULT: &str = "lab.example.com/start-fault";

async fn request(scene: &Scene, machine: &str) -> Result<String> {
    Ok(scene.get("Machine", machine).await?.annotation(REMEDIATE).into())
}

scenario!(a_failed_first_boot_keeps_its_cause_and_is_tried_again, "first-boot", |scene| {
    scene.host("h1", "east", 64, annotated(START_FAULT, "cannot open /dev/kvm")).await?;
    scene.cluster(json!({})).await?;
    scene.lone_machine("first-boot-a", json!({})).await?;
    let seen = async || {
        let vm = scene.get("VirtualMachine", "first-boot-a").await?;
        let machine = scene.all("BerthMachine").await?;
        let message = machine[0].condition("Ready").text("/message");
        let keeps_cause = message.contains("attempts failed") && message.contains("cannot open /dev/kvm");
        Ok(vm["status"]["printableStatus"] == "CrashLoopBackOff" && keeps_cause)
    };
    settles("the cause, once KubeVirt has dropped it", true, seen).await?;
    let vm = scene.get("VirtualMachine", "first-boot-a").await?;

    scene.api.patch("Node", &scene.node("h1"), annotated(START_FAULT, Value::Null)).await?;
    scene.available(1).await?;
    assert_eq!(scene.get("VirtualMachine", "first-boot-a").await?.uid(), vm.uid());
    assert_eq!(scene.get("BerthMachine", "first-boot-a").await?.annotation(FAILED_STARTS), "");
    assert_eq!(request(scene, "first-boot-a").await?, "");
});

scenario!(a_machine_that_never_starts_is_given_up, "no-boot", |scene| {
    scene.host("h1", "east", 64, annotated(START_FAULT, "cannot open /dev/kvm")).await?;
    scene.cluster(json!({})).await?;
    // Four failures are on record, which spares the scenario their pauses.
    let [machine, owner] = lone_machine(&scene.id, "no-boot-a", scene.machine_spec(json!({})));
    let record = annotated(FAILED_STARTS, r#"{"instance":"earlier","endedAt":0,"count":4}"#);
    scene.apply([berth_lab::manifests::merged(machine, record), owner]).await?;
    settles("the request for remediation", "berth", async || request(scene, "no-boot-a").await).await?;
    let message = async || scene.says("BerthMachine", "Ready", "VMFailed").await;
    settles("the message", true, async || Ok(message().await?.contains("5 of 5 attempts failed"))).await?;
    assert!(message().await?.contains("cannot open /dev/kvm"));
});

scenario!(a_guest_that_stops_for_good_is_replaced, "stopped", |scene| {
    scene.hosts(&[("east", 64)]).await?;
    scene.cluster(json!({})).await?;
    scene.apply([health_check("stopped")]).await?;
    scene.pool("web", 1, json!({})).await?;
    scene.available(1).await?;
    let old = scene.names("Machine").await?;
    scene.api.patch_status("Pod", &scene.all("Pod").await?[0].key(), json!({"phase": "Failed"})).await?;
    scene.are_gone(&old).await?;
    scene.available(1).await?;
});

scenario!(
    only_time_spent_running_counts_towards_the_node_startup_timeout,
    "no-node",
    alone | settings | settings.manager_args = vec!["--node-startup-timeout=8s".into()],
    |scene| {
        scene.hosts(&[("east", 16)]).await?;
        scene.cluster(json!({})).await?;
        scene.lone_machine("waits", json!({"memory": "32Gi"})).await?;
        scene.says("BerthMachine", "Ready", "NeverFits").await?;
        let hangs = json!({"spec": {"template": annotated("lab.example.com/hangs", "true")}});
        scene.lone_machine("hangs", json!({"kubevirt": {"virtualMachineTemplate": hangs}})).await?;
        scene.says("BerthMachine", "Ready", "NodeStartupTimeout").await?;
        assert_eq!([request(scene, "hangs").await?, request(scene, "waits").await?], ["berth", ""]);

        scene.host("h2", "east", 64, json!({})).await?;
        scene.api.patch(INSTANCE, "no-node/hangs", annotated("lab.example.com/hangs", Value::Null)).await?;
        scene.available(2).await?;
        settles("the request to be withdrawn", "", async || request(scene, "hangs").await).await?;
        assert_eq!(request(scene, "waits").await?, "");
    }
);

scenario!(an_ephemeral_vm_never_boots_again_on_a_blank_disk, "blank", |scene| {
    scene.hosts(&[("east", 64)]).await?;
    scene.cluster(persistent_addresses()).await?;
    let always = json!({"kubevirt": {"virtualMachineTemplate": {"spec": {"runStrategy": "Always"}}}});
    for (name, changes) in [("blank-deleted", json!({})), ("blank-started", always), ("blank-rooted", root_disk())] {
        scene.lone_machine(name, changes).await?;
    }
    scene.available(3).await?;
    let strategies = async || {
        Ok(scene.all("VirtualMachine").await?.iter().map(|vm| vm["spec"]["runStrategy"].clone()).collect::<Vec<_>>())
    };
    assert_eq!(strategies().await?, ["Once", "Always", "Once"]);
    let set = async |strategy| {
        scene.api.patch("VirtualMachine", "blank/blank-started", json!({"spec": {"runStrategy": strategy}})).await
    };

    // As version 0.1.0 left it.
    let before = scene.get(INSTANCE, "blank-started").await?;
    set("Always").await?;
    settles("the correction", ["Once", "Always", "Once"], strategies).await?;
    assert_eq!(scene.get(INSTANCE, "blank-started").await?.uid(), before.uid());

    for vm in ["blank/blank-deleted", "blank/blank-rooted"] {
        scene.api.delete(INSTANCE, vm).await?;
    }
    set("Halted").await?;
    settles("the request", "berth", async || request(scene, "blank-started").await).await?;
    set("Always").await?;
    settles("both to be halted", ["Halted", "Always", "Halted"], strategies).await?;
    settles("the instances", ["blank-rooted"], async || scene.names(INSTANCE).await).await?;
    settles("the request", "berth", async || request(scene, "blank-deleted").await).await?;
    assert!(!scene.says("BerthMachine", "Ready", "VMStopped").await?.contains("start it"));
    assert_eq!(request(scene, "blank-rooted").await?, "");
});
