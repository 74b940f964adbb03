//! Rolling upgrades, each rehearsed first.

use anyhow::Result;
use berth_lab::manifests::Object;
use chrono::{SecondsFormat, Utc};
use serde_json::{Value, json};

use crate::{
    control_plane::{self, hosts_in_use},
    objects::*,
    scene::{Scene, settles},
};

const GROUP: &str = "VirtualMachineGroup";

fn surge(machines: u32) -> Value {
    let limits = json!({"maxSurge": machines, "maxUnavailable": u32::from(machines == 0)});
    json!({"rollout": {"strategy": {"type": "RollingUpdate", "rollingUpdate": limits}}})
}

/// Changes the control plane's version, or with none rolls it as it is. Returns the most machines seen on one host.
async fn roll_control_plane(scene: &Scene, version: Option<&str>) -> Result<u64> {
    let forecast = scene.what_if(&["rollout", "control-plane"]).await?;
    assert!(forecast.finishes(), "{:#}", forecast.report);
    let now = || Utc::now().to_rfc3339_opts(SecondsFormat::Secs, true);
    settles("every Machine to be a second old", true, async || {
        Ok(scene.all("Machine").await?.iter().all(|machine| *machine.text("/metadata/creationTimestamp") < *now()))
    })
    .await?;
    let spec = version.map_or(json!({"rollout": {"after": now()}}), |version| json!({"version": version}));
    scene.api.patch("KubeadmControlPlane", &scene.key("control-plane"), json!({"spec": spec})).await?;
    forecast.rolled(false).await
}

scenario!(r1_a_control_plane_with_a_spare_host_never_shares_one, "r1-spare", |scene| {
    control_plane::start(scene, &["east"; 4], json!({}), json!({})).await?;
    for version in [Some("v1.34.4"), None] {
        scene.says(GROUP, "RolloutPossible", "Ready").await?;
        assert_eq!(roll_control_plane(scene, version).await?, 1);
    }
    scene.says(GROUP, "SurvivesHostLoss", "Ready").await?;
    scene.says(GROUP, "SurvivesZoneLoss", "QuorumAtRisk").await?;
    scene.retire("oak").await?;
});

scenario!(r1_a_control_plane_with_no_spare_host_says_that_it_will_share, "r1-none", |scene| {
    control_plane::start(scene, &["east", "north", "west"], json!({}), json!({})).await?;
    scene.says(GROUP, "RolloutPossible", "RolloutSharesHosts").await?;
    assert!(scene.get(GROUP, "oak").await?.is("RolloutPossible"));
    assert!(roll_control_plane(scene, None).await? <= 2);
    assert_eq!(hosts_in_use(scene).await?, ["h1", "h2", "h3"]);
    scene.retire("oak").await?;
});

scenario!(r2_one_per_host_rolls_where_each_host_has_room_for_two, "r2-room", |scene| {
    scene.hosts(&[("east", 10); 3]).await?;
    scene.cluster(json!({})).await?;
    scene.pool("db", 3, json!({"placement": {"maxPerHost": 1}})).await?;
    scene.available(3).await?;
    scene.says(GROUP, "RolloutPossible", "Ready").await?;
    let forecast = scene.what_if(&["rollout", "db"]).await?;
    assert!(forecast.finishes(), "{:#}", forecast.report);
    scene.upgrade("db").await?;
    forecast.rolled(true).await?;
    assert_eq!(scene.spread("db").await?, "h1:1 h2:1 h3:1");
});

scenario!(
    /// Whether it jams depends on the Machines' random names, which `what-if` can read.
    r2_room_for_one_more_on_one_host_is_not_enough, "r2-tight", |scene| {
    scene.hosts(&[("east", 10), ("east", 6), ("east", 6)]).await?;
    scene.cluster(json!({})).await?;
    scene.pool("db", 3, json!({"placement": {"maxPerHost": 1}})).await?;
    scene.available(3).await?;
    assert!(scene.says(GROUP, "RolloutPossible", "RolloutBlocked").await?.contains("maxSurge: 0"));
    let old = scene.names("Machine").await?;
    let forecast = scene.what_if(&["rollout", "db"]).await?;
    scene.upgrade("db").await?;
    forecast.rolled(true).await?;

    scene.edit_pool("db", surge(0)).await?;
    scene.are_gone(&old).await?;
    scene.runs_as("db", "h1:1 h2:1 h3:1").await?;
});

async fn stays_even(scene: &Scene, order: &str, per_zone: u32) -> Result<()> {
    let scene = &scene.beside(&format!("r3-{}", order.to_lowercase())).await?;
    scene.hosts(&THREE_ZONES).await?;
    scene.cluster(json!({})).await?;
    scene.pool("web", 3 * per_zone, spread()).await?;
    scene.edit_pool("web", json!({"deletion": {"order": order}})).await?;
    scene.edit_pool("web", surge(per_zone)).await?;
    scene.available(3 * per_zone as usize).await?;
    let forecast = scene.what_if(&["rollout", "web"]).await?;
    assert!(forecast.finishes(), "{:#}", forecast.report);
    scene.upgrade("web").await?;
    // Cluster API does not order by age the Machines of one second.
    forecast.rolled(order == "Random").await?;
    assert_eq!(scene.spread("web").await?, format!("h1:{per_zone} h2:{per_zone} h3:{per_zone}"));
    Ok(())
}

scenario!(r3_a_spread_pool_ends_even_in_any_order_of_deletion, "r3", |scene| {
    tokio::try_join!(stays_even(scene, "Random", 1), stays_even(scene, "Oldest", 1), stays_even(scene, "Newest", 2))?;
});

scenario!(r4_two_machines_on_two_gpus_roll_only_with_no_surge, "r4", |scene| {
    for host in ["h1", "h2"] {
        scene.host(host, "east", 64, gpu_host(1)).await?;
    }
    scene.cluster(json!({})).await?;
    scene.pool("gpu", 2, gpu_machine()).await?;
    scene.available(2).await?;
    assert!(scene.says(GROUP, "RolloutPossible", "RolloutBlocked").await?.contains("maxSurge: 0"));
    let blocked = scene.what_if(&["rollout", "gpu"]).await?.report["blocked"].take();
    assert!(blocked["step"] == 1 && blocked.text("/message").contains(GPU), "{blocked:#}");

    scene.edit_pool("gpu", surge(0)).await?;
    scene.says(GROUP, "RolloutPossible", "Ready").await?;
    let forecast = scene.what_if(&["rollout", "gpu"]).await?;
    assert!(forecast.finishes(), "{:#}", forecast.report);
    scene.upgrade("gpu").await?;
    assert_eq!(forecast.rolled(true).await?, 1);
});
