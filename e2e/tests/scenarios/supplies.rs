//! Quotas under the real quota controller, address pools, and preemption by the real scheduler.

use std::time::Duration;

use anyhow::Result;
use berth_lab::{
    eventually,
    manifests::{Object, merged},
};
use serde_json::{Value, json};

use crate::{
    actions::{INSTANCE, MIGRATION, ends},
    drains::crowd,
    objects::*,
    scene::{PATIENCE, Scene, settles},
};

/// Longer than the shared lab's `--migration-timeout`.
const PAST_MIGRATION_TIMEOUT: Duration = Duration::from_secs(12);
const REFUSES_MIGRATIONS: &str = "lab.example.com/refuses-migrations";

impl Scene {
    /// A quota binds only once its controller has written its status.
    async fn limit_to(&self, hard: Value) -> Result<()> {
        self.apply([quota(hard.clone())]).await?;
        settles("the quota to bind", hard, async || {
            Ok(self.get("ResourceQuota", "tenant").await?["status"]["hard"].take())
        })
        .await
    }

    /// How many more machines its first pool could get, and what stops the next.
    async fn can_grow_by(&self, more: u32, reason: &str) -> Result<()> {
        settles("the capacity", json!([more, reason]), async || {
            let pool = self.berth(&["capacity"]).await?.1["pools"][0].take();
            Ok(json!([pool["more"], pool["reason"]]))
        })
        .await
    }
}

scenario!(no_vm_is_made_that_a_quota_would_refuse, "quota", |scene| {
    scene.hosts(&[("east", 64)]).await?;
    // KubeVirt limits each launcher to twice its request, which is a little over 8Gi.
    scene.limit_to(json!({"limits.memory": "24Gi"})).await?;
    scene.cluster(json!({})).await?;
    scene.pool("web", 3, json!({})).await?;
    for kind in ["BerthMachine", "VirtualMachineGroup"] {
        let message = scene.says(kind, "Ready", "QuotaExceeded").await?;
        assert!(message.contains("limits.memory, and ResourceQuota quota/tenant has"), "{message}");
    }
    scene.runs_as("web", "h1:2").await?;
    assert_eq!(scene.names("VirtualMachine").await?.len(), 2);

    scene.limit_to(json!({"limits.memory": "26Gi"})).await?;
    scene.available(3).await?;
    scene.can_grow_by(0, "QuotaExceeded").await?;
    assert_eq!(scene.what_if(&["rollout", "web"]).await?.report["blocked"]["reason"], "QuotaExceeded");
    scene.limit_to(json!({"limits.memory": "44Gi"})).await?;
    scene.can_grow_by(2, "QuotaExceeded").await?;
});

scenario!(a_migration_that_a_quota_refuses_waits_and_names_it, "quota-drain", |scene| {
    crowd(scene, persistent_addresses(), &[("web", root_disk())]).await?;
    let instance = scene.all(INSTANCE).await?.remove(0);
    scene.limit_to(json!({"pods": "1"})).await?;
    scene.says("BerthMachine", "Migratable", "QuotaExceeded").await?;
    assert_eq!(scene.what_if(&["drain", &scene.node("h1")]).await?.report["blocked"]["reason"], "QuotaExceeded");
    let drain = scene.start_drain("h1")?;
    assert!(
        scene.says("BerthMachine", "Evacuating", "QuotaExceeded").await?.contains("ResourceQuota quota-drain/tenant")
    );
    assert_eq!(scene.names(MIGRATION).await?.len(), 0);

    // The quota now fills up after Berth has decided, so that only KubeVirt meets it.
    scene.api.patch(INSTANCE, &instance.key(), annotated(REFUSES_MIGRATIONS, "not yet")).await?;
    scene.limit_to(json!({"pods": "2"})).await?;
    scene.says("BerthMachine", "Evacuating", "MigrationRefused").await?;
    scene.limit_to(json!({"pods": "1"})).await?;
    scene.api.patch(INSTANCE, &instance.key(), annotated(REFUSES_MIGRATIONS, Value::Null)).await?;
    assert!(
        scene.says("BerthMachine", "Evacuating", "QuotaExceeded").await?.contains("ResourceQuota quota-drain/tenant")
    );
    tokio::time::sleep(PAST_MIGRATION_TIMEOUT).await;

    scene.limit_to(json!({"pods": "2"})).await?;
    ends(drain).await?;
    scene.runs_as("web", "h2:1").await?;
    assert_eq!((scene.all(INSTANCE).await?[0].uid(), scene.names(MIGRATION).await?.len()), (instance.uid(), 1));
});

scenario!(a_pool_grows_and_rolls_only_as_far_as_it_has_addresses, "free-addresses", |scene| {
    scene.hosts(&[("east", 64)]).await?;
    scene.apply([vlan(None), address_pool("few", &["127.8.11.10", "127.8.11.11"])]).await?;
    scene.cluster(json!({})).await?;
    scene.pool("web", 2, on_vlan([from_pool("few", None)])).await?;
    scene.available(2).await?;
    scene.can_grow_by(0, "AddressPoolExhausted").await?;
    assert_eq!(scene.what_if(&["rollout", "web"]).await?.report["blocked"]["reason"], "AddressPoolExhausted");
    assert!(
        scene
            .says("VirtualMachineGroup", "RolloutPossible", "RolloutBlocked")
            .await?
            .contains("InClusterIPPool free-addresses/few")
    );

    scene.apply([address_pool("few", &["127.8.11.10", "127.8.11.11", "127.8.11.12"])]).await?;
    scene.can_grow_by(1, "AddressPoolExhausted").await?;
    assert!(scene.what_if(&["rollout", "web"]).await?.finishes());
});

scenario!(a_vm_that_outranks_the_pods_on_a_full_host_is_created, "preemption", |scene| {
    scene.hosts(&[("east", 8), ("west", 8)]).await?;
    scene.api.create(&priority_class("preemption", 100)).await?;
    let peer = merged(load("peer", &scene.node("h1"), "6Gi"), json!({"spec": {"priorityClassName": "preemption"}}));
    let pods = [peer, load("batch", &scene.node("h2"), "6Gi")];
    eventually("admission to know the class", PATIENCE, async || scene.apply(pods.clone()).await).await?;
    scene.cluster(json!({})).await?;
    scene.pool("plain", 1, json!({})).await?;
    scene.says("BerthMachine", "Ready", "InsufficientCapacity").await?;
    scene.pool("urgent", 1, with_instance(json!({"priorityClassName": "preemption"}))).await?;
    scene.runs_as("urgent", "h2:1").await?;
    assert_eq!([scene.get("Pod", "peer").await.is_ok(), scene.get("Pod", "batch").await.is_ok()], [true, false]);
    assert_eq!(scene.names("VirtualMachine").await?.len(), 1);
});

scenario!(lists_that_the_api_server_writes_as_null_are_empty, "null-lists", |scene| {
    scene.hosts(&[("east", 64)]).await?;
    let empty = || json!({"spec": {}});
    scene.api.create(&object("storage.k8s.io/v1", "CSINode", &scene.node("h1"), empty())).await?;
    scene.apply([object("v1", "LimitRange", "tenant", empty())]).await?;
    assert_eq!(scene.get("LimitRange", "tenant").await?["spec"], json!({"limits": null}));
    scene.cluster(json!({})).await?;
    scene.pool("web", 1, json!({})).await?;
    scene.runs_as("web", "h1:1").await?;
    assert_eq!(scene.berth(&["plan"]).await?.0, 0);
});
