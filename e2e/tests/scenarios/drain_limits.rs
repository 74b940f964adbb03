//! What a host drain may take from a pool and its guests.

use std::time::{Duration, Instant};

use anyhow::Result;
use berth_lab::manifests::{Object, merged};
use serde_json::{Value, json};

use crate::{
    actions::{INSTANCE, ends},
    drains::crowd,
    objects::*,
    scene::{Scene, settles},
};

/// Berth asks a guest again every five seconds, so it would have acted by then.
const SECOND_THOUGHTS: Duration = Duration::from_secs(7);

impl Scene {
    /// Sets what a budget over all of the scene's guest Pods allows. The simulated guest has no controller to do that.
    async fn allow_disruptions(&self, allowed: u32) -> Result<()> {
        let guest = self.guest().await?;
        let spec = json!({"minAvailable": 1, "selector": {}});
        guest
            .apply(&object(
                "policy/v1",
                "PodDisruptionBudget",
                "keep",
                json!({"metadata": {"namespace": self.id}, "spec": spec}),
            ))
            .await?;
        let status = json!({"observedGeneration": 1, "disruptionsAllowed": allowed, "currentHealthy": 1, "desiredHealthy": 1, "expectedPods": 1});
        guest.patch_status("PodDisruptionBudget", &self.key("keep"), status).await
    }

    /// Waits until a machine's drain is held up, and says all of these words.
    async fn drain_waits_for(&self, kind: &str, words: &[&str]) -> Result<()> {
        settles(&format!("a {kind} to name {words:?}"), true, async || {
            let names_them = |object: &Value| {
                words.iter().all(|word| object.condition("Evacuating").text("/message").contains(word))
            };
            Ok(self.all(kind).await?.iter().any(names_them))
        })
        .await
    }

    /// How many of `replicas` are not an available Machine that stays.
    pub(crate) async fn down(&self, pool: &str, replicas: usize) -> Result<usize> {
        let machines = self.of_pool("Machine", pool).await?;
        let is_up = |machine: &&Value| !machine.is_deleting() && machine["status"].get("nodeRef").is_some();
        Ok(replicas - machines.iter().filter(is_up).count())
    }
}

scenario!(a_host_with_a_whole_pool_is_drained_one_machine_at_a_time_within_the_guests_budget, "one-by-one", |scene| {
    scene.hosts(&[("east", 64)]).await?;
    scene.cluster(json!({})).await?;
    scene.pool("one-by-one", 3, json!({})).await?;
    scene.available(3).await?;
    scene.host("h2", "east", 64, json!({})).await?;
    let old = scene.names("Machine").await?;
    for node in &old {
        scene.guest_pod(node).await?;
    }
    scene.allow_disruptions(0).await?;
    let forecast = scene.what_if(&["drain", "one-by-one-h1"]).await?;
    let actions: Vec<_> = forecast.report.list("/steps").iter().map(|step| step.text("/action")).collect();
    assert_eq!(actions, ["Replace", "Start"].repeat(3));

    let drain = scene.start_drain("h1")?;
    for kind in ["BerthMachine", "VirtualMachineGroup"] {
        scene.drain_waits_for(kind, &["disruption budget keep", "one-by-one/one-by-one-"]).await?;
    }
    scene.says("BerthMachine", "Evacuating", "WaitingForPool").await?;
    assert_eq!((scene.down("one-by-one", 3).await?, scene.running_on().await?.len()), (1, 3));

    scene.allow_disruptions(9).await?;
    for left in (0..3).rev() {
        settles("an old Machine to go", true, async || {
            let down = scene.down("one-by-one", 3).await?;
            assert!(down <= 1, "{down} machines are down");
            Ok(scene.names("Machine").await?.iter().filter(|name| old.contains(name)).count() <= left)
        })
        .await?;
    }
    ends(drain).await?;
    forecast.drained("h1").await?;
});

scenario!(
    a_restart_keeps_cluster_apis_drain_rules_and_overrides_a_budget_only_with_a_timeout,
    "drain-rules",
    |scene| {
        crowd(scene, persistent_addresses(), &[("ruled", merged(gpu_machine(), root_disk()))]).await?;
        let guest = scene.guest().await?;
        let before = scene.all(INSTANCE).await?.remove(0);
        let node = before.name();
        let budgeted = scene.guest_pod(before.name()).await?;
        for (name, labels) in
            [("labelled", json!({"cluster.x-k8s.io/drain": "skip"})), ("last", json!({"app": "last"}))]
        {
            guest
                .create(&merged(
                    load(name, node, "1Mi"),
                    json!({"metadata": {"namespace": scene.id, "labels": labels}}),
                ))
                .await?;
        }
        let rule = json!({"drain": {"behavior": "Drain", "order": 9}, "pods": [{"selector": {"matchLabels": {"app": "last"}}}]});
        scene.apply([object("cluster.x-k8s.io/v1beta2", "MachineDrainRule", "last", json!({"spec": rule}))]).await?;
        let attachment =
            json!({"attacher": "example.com", "nodeName": node, "source": {"persistentVolumeName": "ledger"}});
        guest.create(&object("storage.k8s.io/v1", "VolumeAttachment", node, json!({"spec": attachment}))).await?;
        scene.allow_disruptions(0).await?;

        let drain = scene.start_drain("h1")?;
        scene.drain_waits_for("BerthMachine", &["disruption budget keep", &budgeted]).await?;
        tokio::time::sleep(SECOND_THOUGHTS).await;
        let evicted = scene.requests()?.into_iter().filter(|event| {
            event["objectRef"]["namespace"] == scene.id && event["objectRef"]["subresource"] == "eviction"
        });
        assert_eq!(
            std::collections::BTreeSet::from_iter(evicted.map(|event| event.text("/objectRef/name").to_owned())),
            [node.to_owned()].into()
        );

        let timeout = |field: &str| json!({"template": {"spec": {"deletion": {field: 1}}}});
        scene.edit_pool("ruled", timeout("nodeDrainTimeoutSeconds")).await?;
        scene.drain_waits_for("BerthMachine", &["detached", "ledger"]).await?;
        assert_eq!(scene.get(INSTANCE, node).await?.uid(), before.uid());
        guest.delete("VolumeAttachment", node).await?;
        ends(drain).await?;
        scene.runs_as("ruled", "h2:1").await?;
        assert!(guest.find("Pod", &budgeted).await?.is_some());
    }
);

scenario!(a_drain_deletes_no_data_disk_unasked_and_a_pool_changes_its_zone_only_aloud, "drain-data", |scene| {
    crowd(scene, json!({}), &[("ledger", json!({"disks": [{"name": "data", "size": "1Gi"}]}))]).await?;
    scene.edit_host("h2", json!({"unschedulable": true})).await?;
    scene.host("h3", "west", 64, json!({})).await?;
    let record = async || Ok(scene.get("VirtualMachineGroup", &scene.id).await?["spec"]["pools"][0]["inUse"].take());
    settles("the zone to be in use", true, record).await?;
    let disk = scene.names("DataVolume").await?.remove(0);
    let drain = scene.start_drain("h1")?;
    let message = scene.says("BerthMachine", "Evacuating", "DisksWouldBeLost").await?;
    assert!(message.contains(&disk) && message.contains(DRAIN_REPLACE), "{message}");
    settles("the metric", true, async || {
        Ok(scene.manager_page("/metrics").await?.contains("pool=\"ledger\",reason=\"DisksWouldBeLost\"} 1"))
    })
    .await?;

    scene.api.patch("MachineDeployment", &scene.key("ledger"), annotated(DRAIN_REPLACE, "Always")).await?;
    ends(drain).await?;
    assert!(scene.says("BerthMachine", "Ready", "NoEligibleHost").await?.contains("keeps zone east"));
    scene.edit_records(json!([{"kind": "MachineDeployment", "name": "ledger", "zone": "west"}])).await?;
    scene.runs_as("ledger", "h3:1").await?;
    assert!(scene.event("ZoneChanged").await?.contains("zone west, no longer to east"));
});

/// In a lab whose manager has a `--guest-drain-timeout` of this many seconds.
pub(crate) async fn the_managers_timeout_overrides_a_budget(scene: &Scene, seconds: u64) -> Result<()> {
    crowd(
        scene,
        persistent_addresses(),
        &[("ephemeral", gpu_machine()), ("rooted", merged(gpu_machine(), root_disk()))],
    )
    .await?;
    for node in scene.names("Machine").await? {
        scene.guest_pod(&node).await?;
    }
    scene.allow_disruptions(0).await?;
    let started = Instant::now();
    let drain = scene.start_drain("h1")?;
    settles("a first VM to stop", true, async || Ok(scene.running_on().await? != vec![scene.node("h1"); 2])).await?;
    // A stored time drops the fraction of its second.
    assert!(started.elapsed().as_secs() >= seconds - 1, "the budget was ignored");
    ends(drain).await
}
