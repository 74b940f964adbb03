//! Stored records that are stale, wrong or unreadable, and objects that come back from a backup.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Result, ensure};
use berth_lab::{
    eventually,
    manifests::{Object, merged},
};
use serde_json::{Value, json};

use crate::{
    actions::INSTANCE,
    drains::crowd,
    objects::*,
    platform::Platform::KubeVirt,
    scene::{PATIENCE, Scene, settles},
};

const EVACUATION: &str = "berth.cluster.x-k8s.io/evacuation";
const DECISION: &str = "berth.cluster.x-k8s.io/decision";

impl Scene {
    async fn forge(&self, machine: &str, key: &str, record: &str) -> Result<()> {
        self.api.patch("BerthMachine", &self.key(machine), annotated(key, record)).await.map(drop)
    }

    async fn record_becomes(&self, machine: &str, key: &str, expected: &str) -> Result<()> {
        settles(key, expected, async || Ok(self.get("BerthMachine", machine).await?.annotation(key).to_owned())).await
    }

    /// Waits for a Warning with this reason and these words.
    pub(crate) async fn warns(&self, reason: &str, words: &str) -> Result<()> {
        let is_it = |event: &Value| {
            event["type"] == "Warning" && event["reason"] == reason && event.text("/message").contains(words)
        };
        settles(&format!("the Warning {reason}"), true, async || Ok(self.all("Event").await?.iter().any(is_it))).await
    }
}

scenario!(an_evacuation_on_record_is_carried_out_only_if_the_world_agrees, "stale", |scene| {
    crowd(scene, json!({}), &[("stale", data_disk())]).await?;
    let machine = scene.machine_of("stale").await?;
    let data = scene.data_of(&machine).await?;
    let instance = scene.get(INSTANCE, &machine).await?;
    let replace =
        |instance: &str, host: &str| json!({"instance": instance, "host": host, "since": 1, "way": "Replace"});

    scene.forge(&machine, EVACUATION, &replace("another", "elsewhere").to_string()).await?;
    scene.warns("RecordContradicted", "elsewhere").await?;
    scene.record_becomes(&machine, EVACUATION, "").await?;
    // This one names the right instance and host, as after a restore, but nobody is draining that host.
    scene.forge(&machine, EVACUATION, &replace(instance.uid(), &scene.node("h1")).to_string()).await?;
    scene.record_becomes(&machine, EVACUATION, "").await?;
    scene.forge(&machine, EVACUATION, "{half a record").await?;
    scene.warns("RecordUnreadable", EVACUATION).await?;
    scene.record_becomes(&machine, EVACUATION, "").await?;

    assert!(!scene.get("Machine", &machine).await?.is_deleting());
    assert_eq!(scene.get(INSTANCE, &machine).await?.uid(), instance.uid());
    assert_eq!(scene.data_of(&machine).await?, data);
});

scenario!(a_wrong_decision_is_corrected_and_hangs_no_deletion, "wrong", |scene| {
    crowd(scene, json!({}), &[("wrong", data_disk())]).await?;
    let machine = scene.machine_of("wrong").await?;
    let names_its_vm = async || {
        let decision: Value = serde_json::from_str(scene.get("BerthMachine", &machine).await?.annotation(DECISION))?;
        Ok(decision["vm"] == machine)
    };
    let wrong = r#"{"vm":"another","steering":"Free"}"#;

    scene.forge(&machine, DECISION, wrong).await?;
    scene.warns("RecordContradicted", "another").await?;
    settles("the correction", true, names_its_vm).await?;
    scene.forge(&machine, DECISION, "[]").await?;
    scene.warns("RecordUnreadable", DECISION).await?;
    settles("the correction", true, names_its_vm).await?;
    assert!(scene.all("Event").await?.iter().all(|event| event["reason"] != "VMLost"));

    // The record of a machine that is being deleted is not corrected.
    let hook =
        async |holder: Value| scene.api.patch("Machine", &scene.key(&machine), annotated(DELETION_HOOK, holder)).await;
    hook("test".into()).await?;
    scene.retire("wrong").await?;
    settles("the deletion", true, async || Ok(scene.get("Machine", &machine).await?.is_deleting())).await?;
    scene.forge(&machine, DECISION, wrong).await?;
    hook(Value::Null).await?;
    scene.has_none("Cluster").await?;
    KubeVirt.leaves_nothing(scene).await?;
});

scenario!(a_wrong_record_of_its_instance_halts_no_vm, "first-run", |scene| {
    const HANGS: &str = "lab.example.com/hangs";
    const RECORD: &str = "berth.cluster.x-k8s.io/instance";
    scene.hosts(&[("east", 64)]).await?;
    scene.cluster(json!({})).await?;
    let slow = json!({"spec": {"template": annotated(HANGS, "true")}});
    scene.lone_machine("first-run", json!({"kubevirt": {"virtualMachineTemplate": slow}})).await?;
    scene.says("BerthMachine", "Ready", "Ready").await?;
    // Timestamps count whole seconds, and no real guest registers within one.
    tokio::time::sleep(Duration::from_secs(1)).await;
    let instance = scene.api.patch(INSTANCE, &scene.key("first-run"), annotated(HANGS, Value::Null)).await?;
    scene.available(1).await?;

    scene.forge("first-run", RECORD, "another").await?;
    scene.record_becomes("first-run", RECORD, instance.uid()).await?;
    scene.warns("RecordContradicted", RECORD).await?;
    assert_eq!(scene.get("VirtualMachine", "first-run").await?["spec"]["runStrategy"], "Once");
});

/// What a backup of the management cluster holds of one Cluster, with each owner after what it owns.
const BACKED_UP: [&str; 11] = [
    "IPAddress",
    "IPAddressClaim",
    "BerthMachine",
    "Machine",
    "MachineSet",
    "MachineDeployment",
    "BerthMachineTemplate",
    "VirtualMachineGroup",
    "LabControlPlane",
    "BerthCluster",
    "Cluster",
];

/// Removes an object with none of its controllers' cleaning up, as the loss of its cluster would.
pub(crate) async fn erase(scene: &Scene, kind: &str, name: &str) -> Result<()> {
    let key = scene.key(name);
    let attempt = async || {
        scene.api.delete(kind, &key).await?;
        if scene.api.find(kind, &key).await?.is_some() {
            scene.api.patch(kind, &key, json!({"metadata": {"finalizers": null}})).await?;
        }
        ensure!(scene.api.find(kind, &key).await?.is_none(), "it is still there");
        Ok(())
    };
    eventually(&format!("{kind} {key} to go"), PATIENCE, attempt).await
}

async fn owners(scene: &Scene, kind: &str) -> Result<BTreeMap<String, String>> {
    let object = scene.all(kind).await?.remove(0);
    let references = object.list("/metadata/ownerReferences").iter();
    Ok(references.map(|owner| (owner.text("/kind").into(), owner.text("/uid").into())).collect())
}

scenario!(a_cluster_comes_back_from_a_backup_with_new_uids_and_no_status, "backup", |scene| {
    scene.hosts(&[("east", 64)]).await?;
    scene.apply([vlan(None), address_pool("all", &["127.8.6.10", "127.8.6.11"])]).await?;
    scene.cluster(json!({})).await?;
    scene.pool("backup", 1, merged(data_disk(), on_vlan([from_pool("all", None)]))).await?;
    scene.available(1).await?;
    let machine = scene.machine_of("backup").await?;
    let instance = scene.get(INSTANCE, &machine).await?;
    let data = scene.data_of(&machine).await?;
    let pause = async |is_paused: bool| {
        scene.api.patch("Cluster", &scene.key("backup"), json!({"spec": {"paused": is_paused}})).await
    };

    pause(true).await?;
    for kind in ["BerthMachine", "BerthCluster", "VirtualMachineGroup", "Machine", "MachineSet", "MachineDeployment"] {
        scene.says(kind, "Paused", "Paused").await?;
    }
    let mut backup = Vec::new();
    for kind in BACKED_UP {
        backup.extend(scene.all(kind).await?);
    }
    for object in &backup {
        erase(scene, object.text("/kind"), object.name()).await?;
    }
    erase(scene, "Secret", "backup-kubeconfig").await?;
    let lost = json!({"uid": null, "resourceVersion": null, "ownerReferences": null, "managedFields": null});
    for object in backup.into_iter().rev() {
        scene.api.create(&merged(object, json!({"metadata": lost, "status": null}))).await?;
    }
    pause(false).await?;

    // An emptier zone must not draw the pool away.
    scene.host("h2", "west", 512, json!({})).await?;
    scene.edit_pool("backup", json!({"replicas": 2})).await?;
    scene.available(2).await?;
    assert_eq!(scene.spread("backup").await?, "h1:2");
    assert_eq!(scene.get(INSTANCE, &machine).await?.uid(), instance.uid());
    assert_eq!(scene.data_of(&machine).await?, data);
    assert_eq!(Vec::from_iter(scene.allocated().await?), ["127.8.6.10", "127.8.6.11"]);
    assert_eq!(owners(scene, "VirtualMachineGroup").await?["Cluster"], scene.get("Cluster", "backup").await?.uid());
    for claim in scene.all("IPAddressClaim").await? {
        let kinds = Vec::from_iter(claim.list("/metadata/ownerReferences").iter().map(|owner| owner.text("/kind")));
        assert_eq!(kinds, ["BerthMachine", "BerthCluster"]);
    }

    scene.retire("backup").await?;
    for kind in ["Cluster", "VirtualMachineGroup", "IPAddressClaim", "IPAddress"] {
        scene.has_none(kind).await?;
    }
    KubeVirt.leaves_nothing(scene).await?;
});

/// An admission policy that refuses the writes to this scene's groups for which `expression` is false.
async fn guard_groups(scene: &Scene, expression: &str) -> Result<()> {
    let rule = json!({
        "apiGroups": ["infrastructure.cluster.x-k8s.io"],
        "apiVersions": ["*"],
        "operations": ["CREATE", "UPDATE"],
        "resources": ["virtualmachinegroups"],
    });
    let constraints = json!({"resourceRules": [rule], "namespaceSelector": {"matchLabels": {SCENE: scene.id}}});
    let validations = json!([{"expression": expression, "message": "the guard says no"}]);
    for (kind, spec) in [
        ("ValidatingAdmissionPolicy", json!({"matchConstraints": constraints, "validations": validations})),
        ("ValidatingAdmissionPolicyBinding", json!({"policyName": scene.id, "validationActions": ["Deny"]})),
    ] {
        scene.api.apply(&object("admissionregistration.k8s.io/v1", kind, &scene.id, json!({"spec": spec}))).await?;
    }
    Ok(())
}

scenario!(a_group_that_cannot_be_written_says_so_and_holds_up_only_what_needs_it, "unwritten", |scene| {
    // Not even the note that the old pool's zone is in use gets through.
    guard_groups(scene, "!has(object.spec.pools) || object.spec.pools.all(pool, !has(pool.inUse) || !pool.inUse)")
        .await?;
    scene.hosts(&[("east", 64)]).await?;
    scene.cluster(json!({})).await?;
    scene.pool("unwritten-old", 1, json!({})).await?;
    scene.available(1).await?;
    guard_groups(scene, "false").await?;
    settles("the guard", true, async || {
        let touch = annotated("lab.example.com/touched", fastrand::u32(..).to_string());
        Ok(scene.api.patch("VirtualMachineGroup", &scene.key("unwritten"), touch).await.is_err())
    })
    .await?;

    scene.pool("unwritten-new", 1, json!({})).await?;
    assert!(scene.says("VirtualMachineGroup", "Ready", "RequestFailed").await?.contains("the guard says no"));
    assert!(scene.says("BerthMachine", "Ready", "RequestFailed").await?.contains("the guard says no"));
    scene.edit_pool("unwritten-old", json!({"replicas": 2})).await?;
    scene.runs_as("unwritten-old", "h1:2").await?;
    assert_eq!(scene.spread("unwritten-new").await?, "");

    guard_groups(scene, "true").await?;
    scene.available(3).await?;
    scene.says("VirtualMachineGroup", "Ready", "Placed").await?;
});
