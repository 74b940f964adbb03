//! Hosts drained with the real kubectl, each drain rehearsed first.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use berth_lab::manifests::{Object, merged};
use serde_json::{Value, json};

use crate::{
    actions::{INSTANCE, MIGRATION, ends},
    control_plane,
    objects::*,
    scene::{Scene, settles},
};

/// Longer than the shared lab's `--migration-timeout`.
const PAST_MIGRATION_TIMEOUT: Duration = Duration::from_secs(15);
pub(crate) const PULLS_SLOWLY: &str = "lab.example.com/pulls-slowly";

fn by_pool<const N: usize>(actions: [(&str, &str); N]) -> BTreeMap<String, String> {
    actions.into_iter().map(|(pool, action)| (pool.into(), action.into())).collect()
}

/// One machine of each pool on h1, and then an empty h2.
pub(crate) async fn crowd(scene: &Scene, cluster: Value, pools: &[(&str, Value)]) -> Result<()> {
    scene.host("h1", "east", 64, gpu_host(2)).await?;
    scene.cluster(cluster).await?;
    for (name, changes) in pools {
        scene.pool(name, 1, changes.clone()).await?;
    }
    scene.available(pools.len()).await?;
    scene.host("h2", "east", 64, gpu_host(2)).await
}

/// The status codes of Berth's requests of one kind in this scene.
pub(crate) fn answers(scene: &Scene, verb: &str, pointer: &str, value: &str) -> Result<Vec<Value>> {
    let is_it = |event: &Value| {
        event["verb"] == verb && event["objectRef"]["namespace"] == scene.id && event["objectRef"][pointer] == value
    };
    Ok(scene.requests()?.into_iter().filter(is_it).map(|mut event| event["responseStatus"]["code"].take()).collect())
}

scenario!(m4_what_can_migrate_does_and_the_rest_is_drained_and_restarted, "m4", |scene| {
    crowd(scene, persistent_addresses(), &[("web", json!({})), ("gpu", merged(gpu_machine(), root_disk()))]).await?;
    let guest = scene.guest().await?;
    let [web, gpu] =
        [scene.of_pool("Machine", "web").await?.remove(0), scene.of_pool("Machine", "gpu").await?.remove(0)];
    let [stays, leaves] = [scene.guest_pod(web.name()).await?, scene.guest_pod(gpu.name()).await?];
    let before = guest.get("Node", gpu.name()).await?;

    assert_eq!(scene.drain_as_foretold("h1").await?, by_pool([("gpu", "Restart"), ("web", "Migrate")]));
    assert_eq!(
        (guest.find("Pod", &stays).await?.is_some(), guest.find("Pod", &leaves).await?.is_some()),
        (true, false)
    );
    settles("the Node to be back from a reboot, and open", true, async || {
        let node = guest.get("Node", gpu.name()).await?;
        Ok(node["spec"]["unschedulable"] != true
            && node["status"]["nodeInfo"]["bootID"] != before["status"]["nodeInfo"]["bootID"])
    })
    .await?;
    settles("no evacuation to be left", true, async || {
        Ok(scene.all("BerthMachine").await?.iter().all(|machine| machine.condition("Evacuating").is_null()))
    })
    .await?;
});

scenario!(m5_a_drain_that_would_break_quorum_waits_and_says_why, "m5", |scene| {
    control_plane::start(scene, &["east", "north", "west"], json!({}), json!({})).await?;
    // No zone has a host for a successor, so by default nothing is taken down.
    assert_eq!(scene.what_if(&["drain", "m5-h1"]).await?.report["blocked"]["reason"], "NoEligibleHost");
    let control_plane = scene.all("KubeadmControlPlane").await?.remove(0);
    scene.api.patch("KubeadmControlPlane", &control_plane.key(), annotated(DRAIN_REPLACE, "Always")).await?;
    let forecast = scene.what_if(&["drain", "m5-h1", "m5-h2"]).await?;
    assert_eq!(forecast.report["blocked"]["reason"], "QuorumAtRisk", "{:#}", forecast.report);
    let still_running = 3 - forecast.steps(&["Replace"]).len();

    let drains = [scene.start_drain("h1")?, scene.start_drain("h2")?];
    let has_quorum = async || {
        let running = scene.running_on().await?.len();
        assert!(running >= 2, "only {running} control-plane machines run");
        anyhow::Ok(running)
    };
    settles("one drain to wait", (still_running, true), async || {
        let machines = scene.all("BerthMachine").await?;
        let waits = machines.iter().any(|machine| machine.condition("Evacuating")["reason"] == "QuorumAtRisk");
        Ok((has_quorum().await?, waits))
    })
    .await?;

    // With a spare host in each of the two zones, both drains end, one after the other.
    for (host, zone) in [("h4", "east"), ("h5", "north")] {
        scene.host(host, zone, 64, json!({"metadata": {"labels": {"lab.example.com/m5": zone}}})).await?;
    }
    settles("the control plane to move", ["h3", "h4", "h5"], async || {
        has_quorum().await?;
        control_plane::hosts_in_use(scene).await
    })
    .await?;
    for drain in drains {
        ends(drain).await?;
    }
    scene.retire("oak").await?;
});

scenario!(m8_a_machine_whose_address_does_not_persist_is_replaced, "m8", |scene| {
    crowd(scene, json!({}), &[("db", root_disk())]).await?;
    assert_eq!(scene.drain_as_foretold("h1").await?, by_pool([("db", "Replace")]));
    assert_eq!(scene.writes_to("virtualmachineinstancemigrations")?, 0);
});

scenario!(a_stuck_migration_is_cancelled_and_the_drain_ends, "stuck", |scene| {
    crowd(scene, persistent_addresses(), &[("web", root_disk())]).await?;
    scene.apply([repelling("unseen", &scene.node("h2"))]).await?;

    let drain = scene.start_drain("h1")?;
    settles("a migration to be cancelled", true, async || {
        Ok(!answers(scene, "delete", "resource", "virtualmachineinstancemigrations")?.is_empty())
    })
    .await?;
    scene.api.delete("Pod", "stuck/unseen").await?;
    ends(drain).await?;
    scene.runs_as("web", "h2:1").await?;
    // KubeVirt refuses a migration while a cancelled one is still there.
    assert!(!answers(scene, "create", "resource", "virtualmachineinstancemigrations")?.contains(&json!(400)));
});

scenario!(the_drain_taint_moves_vms_whoever_is_in_charge_of_them, "taint", |scene| {
    let kubevirts = json!({"spec": {"template": {"spec": {"evictionStrategy": "LiveMigrate"}}}});
    let pools = [("ours", json!({})), ("theirs", json!({"kubevirt": {"virtualMachineTemplate": kubevirts}}))];
    crowd(scene, persistent_addresses(), &pools).await?;
    let forecast = scene.what_if(&["drain", "taint-h1"]).await?;
    scene.edit_host("h1", json!({"taints": [{"key": "kubevirt.io/drain", "effect": "NoSchedule"}]})).await?;
    assert_eq!(forecast.drained("h1").await?, by_pool([("ours", "Migrate"), ("theirs", "Migrate")]));
});

scenario!(a_guest_is_not_stopped_with_no_cordon_nor_a_lone_machine_deleted, "lone-drain", |scene| {
    scene.hosts(&[("east", 64)]).await?;
    scene.cluster(json!({})).await?;
    scene.lone_machine("lone-drain", json!({})).await?;
    scene.pool("web", 1, json!({})).await?;
    scene.available(2).await?;
    scene.host("h2", "east", 64, json!({})).await?;

    scene.evict_once("web").await?;
    scene.has_no_eviction_mark().await?;
    assert_eq!(scene.running_on().await?, ["lone-drain-h1"; 2]);

    let before = scene.get(INSTANCE, "lone-drain").await?;
    let forecast = scene.what_if(&["drain", "lone-drain-h1"]).await?;
    assert_eq!(forecast.report["blocked"]["reason"], "NoReplacement", "{:#}", forecast.report);
    let _drain = scene.start_drain("h1")?;
    scene.says("BerthMachine", "Evacuating", "NoReplacement").await?;
    scene.runs_as("web", "h2:1").await?;
    assert_eq!(scene.get(INSTANCE, "lone-drain").await?.uid(), before.uid());
    assert!(!scene.get("Machine", "lone-drain").await?.is_deleting());
    assert_eq!(scene.names(MIGRATION).await?, [""; 0]);
});

scenario!(a_restart_waits_for_room_and_is_not_remediated_meanwhile, "restart-room", |scene| {
    crowd(scene, persistent_addresses(), &[("db", merged(data_disk(), root_disk()))]).await?;
    scene.apply([load("filler", "restart-room-h2", "62Gi")]).await?;
    scene.annotate_host("h2", PULLS_SLOWLY, "true").await?;
    let before = scene.all(INSTANCE).await?.remove(0);
    assert_eq!(scene.what_if(&["drain", "restart-room-h1"]).await?.report["blocked"]["reason"], "InsufficientCapacity");
    let drain = scene.start_drain("h1")?;
    scene.says("BerthMachine", "Evacuating", "InsufficientCapacity").await?;
    assert_eq!(scene.get(INSTANCE, before.name()).await?.uid(), before.uid());
    settles("an event on the host", true, async || {
        let events = scene.api.list("Event", "default", "").await?;
        let is_it = |event: &Value| {
            event["involvedObject"]["name"] == "restart-room-h1" && event["reason"] == "InsufficientCapacity"
        };
        Ok(events.iter().any(|event| is_it(event) && event.text("/message").contains(before.name())))
    })
    .await?;
    let (status, shown) = scene.berth(&["status"]).await?;
    assert_eq!((status, shown.text("/problems/0/topic")), (1, "Drain"), "{:#}", shown["problems"]);

    scene.api.delete("Pod", "restart-room/filler").await?;
    ends(drain).await?;
    let shield = async || {
        Ok(scene.get("Machine", before.name()).await?.annotation("cluster.x-k8s.io/skip-remediation").to_owned())
    };
    assert_eq!(shield().await?, "berth");
    scene.annotate_host("h2", PULLS_SLOWLY, Value::Null).await?;
    scene.runs_as("db", "h2:1").await?;
    settles("the health check to apply again", "", shield).await?;
});

scenario!(a_migration_outlasts_refusals_and_a_slow_pull_and_the_machine_stays_ready, "slow-pull", |scene| {
    crowd(scene, persistent_addresses(), &[("web", json!({}))]).await?;
    let before = scene.all(INSTANCE).await?.remove(0);
    let refusal = "lab.example.com/refuses-migrations";
    let ready = scene.get("BerthMachine", before.name()).await?.condition("Ready").clone();
    scene.api.patch(INSTANCE, &before.key(), annotated(refusal, "a backup is under way")).await?;
    scene.annotate_host("h2", PULLS_SLOWLY, "true").await?;
    let drain = scene.start_drain("h1")?;
    assert!(scene.says("BerthMachine", "Evacuating", "MigrationRefused").await?.contains("a backup is under way"));
    let requests = |verb| answers(scene, verb, "resource", "virtualmachineinstancemigrations");
    settles("more refusals than there are attempts", true, async || Ok(requests("create")?.len() > 3)).await?;

    scene.api.patch(INSTANCE, &before.key(), annotated(refusal, Value::Null)).await?;
    settles("the target Pod", 2, async || Ok(scene.all("Pod").await?.len())).await?;
    tokio::time::sleep(PAST_MIGRATION_TIMEOUT).await;
    assert_eq!(requests("delete")?.len(), 0);
    scene.annotate_host("h2", PULLS_SLOWLY, Value::Null).await?;
    ends(drain).await?;
    settles("the instance to be ready on h2", (true, json!("slow-pull-h2")), async || {
        let instance = scene.get(INSTANCE, before.name()).await?;
        Ok((instance.is("Ready") && instance.uid() == before.uid(), instance["status"]["nodeName"].clone()))
    })
    .await?;
    assert_eq!(*scene.get("BerthMachine", before.name()).await?.condition("Ready"), ready);
});
