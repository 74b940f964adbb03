//! Scenarios that need none of the lab's controls: any cluster with Berth, KubeVirt and three zones will do.
//! No guest has to join, so a small image that only boots is enough.

use std::collections::BTreeSet;

use anyhow::Result;
use berth_lab::manifests::Object;
use serde_json::{Value, json};

use crate::{
    objects::*,
    platform::Platform::KubeVirt,
    scene::{Scene, settles},
};

/// A Cluster with no control plane, and these pools.
pub(crate) async fn start(scene: &Scene, pools: &[(&str, u32, Value)]) -> Result<()> {
    let [bootstrap, _, infrastructure, mut cluster] =
        cluster(&scene.id, json!({"controlPlaneService": {"type": "ClusterIP"}}));
    cluster["spec"].as_object_mut().unwrap().remove("controlPlaneRef");
    let image = std::env::var("E2E_IMAGE").unwrap_or("example.invalid/node:v1".into());
    for (name, replicas, placement) in pools {
        scene
            .apply(pool(
                &scene.id,
                name,
                *replicas,
                json!({"cpus": 1, "memory": "256Mi", "image": image, "placement": placement}),
            ))
            .await?;
    }
    scene.apply([bootstrap, infrastructure, cluster]).await
}

pub(crate) async fn ready(scene: &Scene, count: usize) -> Result<Vec<Value>> {
    settles("ready machines", vec![true; count], async || {
        Ok(scene
            .all("BerthMachine")
            .await?
            .iter()
            .map(|machine| machine.is("Ready") && machine.is("Fenced"))
            .collect::<Vec<_>>())
    })
    .await?;
    scene.all("BerthMachine").await
}

scenario!(pools_get_a_zone_each_and_keep_it_as_they_grow, "berth-e2e-zones", |scene| {
    start(scene, &[("a", 1, json!({})), ("b", 1, json!({})), ("idle", 0, json!({}))]).await?;
    ready(scene, 2).await?;
    let zones = [scene.zone_of("a").await?, scene.zone_of("b").await?];
    assert_ne!(zones[0], zones[1]);
    scene.edit_pool("a", json!({"replicas": 2})).await?;
    KubeVirt.runs_in(scene, "a", &format!("{}:2", zones[0])).await?;
    KubeVirt.runs_in(scene, "b", &format!("{}:1", zones[1])).await?;
    assert_eq!(
        scene.get("BerthMachineTemplate", "idle").await?["status"]["capacity"],
        json!({"cpu": "1", "memory": "256Mi"})
    );
    assert_eq!(scene.berth(&["plan"]).await?.0, 0);
});

scenario!(a_spread_pool_uses_every_zone_and_is_deleted_whole, "berth-e2e-spread", |scene| {
    start(scene, &[("web", 3, json!({"zonePolicy": "Spread"}))]).await?;
    let machines = ready(scene, 3).await?;
    assert_eq!(BTreeSet::from_iter(machines.iter().map(|machine| machine.text("/status/failureDomain"))).len(), 3);
    scene.api.delete("Cluster", &scene.key(&scene.id)).await?;
    scene.has_none("Cluster").await?;
    KubeVirt.leaves_nothing(scene).await?;
    assert_eq!(scene.berth(&["orphans"]).await?, (0, json!({"orphans": []})));
});

scenario!(a_machine_that_can_never_fit_says_so, "berth-e2e-unfit", |scene| {
    start(scene, &[]).await?;
    scene.apply(pool(&scene.id, "huge", 1, machine_spec(json!({"memory": "100Ti"})))).await?;
    assert!(scene.says("BerthMachine", "Ready", "NeverFits").await?.contains("100"));
    assert_eq!(scene.names("VirtualMachine").await?, [""; 0]);
});
