//! Pools that shrink, and zones that change under them.

use std::time::{Duration, Instant};

use anyhow::Result;
use berth_lab::manifests::Object;
use serde_json::{Value, json};

use crate::{
    actions::INSTANCE,
    control_plane,
    objects::*,
    scene::{Scene, settles},
};

const GROUP: &str = "VirtualMachineGroup";
const MARK: &str = "cluster.x-k8s.io/delete-machine";
/// The shared lab's `--zone-damping`, less the second that a timestamp drops.
const DAMPING: Duration = Duration::from_secs(4);

async fn six_in_three_zones(scene: &Scene) -> Result<()> {
    scene.hosts(&THREE_ZONES).await?;
    scene.cluster(json!({})).await?;
    scene.pool("web", 6, spread()).await?;
    settled(scene, 6).await?;
    scene.runs_as("web", "h1:2 h2:2 h3:2").await
}

async fn settled(scene: &Scene, replicas: usize) -> Result<()> {
    scene.available(replicas).await?;
    settles("the MachineDeployment to count them", json!(replicas), async || {
        Ok(scene.get("MachineDeployment", "web").await?["status"]["availableReplicas"].take())
    })
    .await
}

async fn machines_on(scene: &Scene, host: &str) -> Result<Vec<String>> {
    let instances = scene.all(INSTANCE).await?;
    let here = instances.iter().filter(|instance| instance["status"]["nodeName"] == scene.node(host));
    Ok(here.map(|instance| instance.name().into()).collect())
}

async fn mark(scene: &Scene, machine: &str) -> Result<()> {
    scene.api.patch("Machine", &scene.key(machine), json!({"metadata": {"annotations": {MARK: "yes"}}})).await.map(drop)
}

/// The zones of the Machines that Berth has marked.
async fn marked(scene: &Scene) -> Result<Vec<String>> {
    let machines = scene.all("Machine").await?;
    let marked = machines.iter().filter(|machine| machine.annotation(MARK) == "berth");
    Ok(marked.map(|machine| machine.text("/status/failureDomain").into()).collect())
}

/// While Cluster API is held back, Berth has no race to win.
async fn scale_to_three(scene: &Scene, is_held: bool) -> Result<()> {
    let pause = json!({"annotations": {"cluster.x-k8s.io/paused": is_held.then_some("true")}});
    let patch = json!({"metadata": pause, "spec": {"replicas": 3}});
    scene.api.patch("MachineDeployment", &scene.key("web"), patch).await.map(drop)
}

scenario!(r5_a_spread_pool_shrinks_evenly_and_the_marked_and_broken_go_first, "r5", |scene| {
    six_in_three_zones(scene).await?;
    // Last by name, so that Cluster API's own order would spare both.
    let chosen = [machines_on(scene, "h1").await?.remove(1), machines_on(scene, "h2").await?.remove(1)];
    mark(scene, &chosen[0]).await?;
    let broken = json!({"conditions": [{"type": "Ready", "status": "False"}]});
    scene.guest().await?.patch_status("Node", &chosen[1], broken).await?;
    settles("a broken Machine", json!("False"), async || {
        Ok(scene.get("Machine", &chosen[1]).await?.condition("NodeHealthy")["status"].clone())
    })
    .await?;
    assert_eq!(marked(scene).await?, [""; 0]);
    scale_to_three(scene, true).await?;
    settles("Berth's marks", ["west"], async || marked(scene).await).await?;
    scale_to_three(scene, false).await?;
    scene.are_gone(&chosen).await?;
    settled(scene, 3).await?;
    assert_eq!(scene.spread("web").await?, "h1:1 h2:1 h3:1");

    scene.edit_pool("web", json!({"replicas": 6})).await?;
    settled(scene, 6).await?;
    scale_to_three(scene, false).await?;
    settled(scene, 3).await?;
    let won_the_race = scene.spread("web").await? == "h1:1 h2:1 h3:1";
    scene.says(GROUP, "Spread", if won_the_race { "Ready" } else { "UnevenZones" }).await?;
    settles("no mark to be left", [""; 0], async || marked(scene).await).await?;
});

scenario!(r5_an_autoscaled_pool_is_not_marked_and_its_skew_is_reported, "r5-auto", |scene| {
    six_in_three_zones(scene).await?;
    let size = |end: &str| format!("cluster.x-k8s.io/cluster-api-autoscaler-node-group-{end}-size");
    let sizes = json!({"metadata": {"annotations": {size("min"): "1", size("max"): "9"}}});
    scene.api.patch("MachineDeployment", &scene.key("web"), sizes).await?;
    for machine in machines_on(scene, "h1").await? {
        mark(scene, &machine).await?;
    }
    scale_to_three(scene, false).await?;
    settled(scene, 3).await?;
    scene.says(GROUP, "Spread", "UnevenZones").await?;
    assert_eq!(scene.writes_to("machines")?, 0);
});

scenario!(s8_a_dead_zone_is_avoided_then_withdrawn_and_the_lost_margin_reported, "s8", |scene| {
    control_plane::start(scene, &["east", "north", "west"], json!({}), json!({})).await?;
    scene.says(GROUP, "SurvivesZoneLoss", "Ready").await?;
    let lose = async |zone: &str| {
        anyhow::Ok(scene.what_if(&["lose", &format!("lab.example.com/s8={zone}")]).await?.report["quorumLost"].take())
    };
    assert_eq!(lose("west").await?, json!([]));
    let domains = async || -> Result<Vec<String>> {
        let cluster = scene.get("BerthCluster", "oak").await?;
        Ok(cluster.list("/status/failureDomains").iter().map(|domain| domain.text("/name").into()).collect())
    };

    // A flap is over before the damping is. A slow machine may see less of this, and never more.
    let down_at = Instant::now();
    scene.set_ready("h3", "Unknown").await?;
    scene.says(GROUP, "SurvivesZoneLoss", "QuorumAtRisk").await?;
    assert!(domains().await?.len() == 3 || down_at.elapsed() >= DAMPING);
    scene.set_ready("h3", "True").await?;
    scene.says(GROUP, "SurvivesZoneLoss", "Ready").await?;

    scene.set_ready("h3", "Unknown").await?;
    scene.says(GROUP, "SurvivesHostLoss", "QuorumAtRisk").await?;
    scene.apply([secret("bootstrap", json!({"value": USER_DATA}))]).await?;
    scene.apply(pool("oak", "web", 4, scene.machine_spec(spread()))).await?;
    scene.runs_as("web", "h1:2 h2:2").await?;
    settles("the failure domains", ["east", "north"], domains).await?;
    assert_eq!(lose("east").await?, json!(["s8/oak"]));

    scene.set_ready("h3", "True").await?;
    settles("the failure domains", ["east", "north", "west"], domains).await?;
    scene.says(GROUP, "SurvivesZoneLoss", "Ready").await?;
    scene.retire("oak").await?;
});

scenario!(s10_a_new_zone_steers_new_machines_and_running_ones_keep_theirs, "s10", |scene| {
    scene.hosts(&THREE_ZONES).await?;
    let first = scene.movable_machine(json!({})).await?;
    let before = scene.get(INSTANCE, &first).await?;
    assert_eq!(scene.zone_of("web").await?, "east");
    let record = json!([{"kind": "MachineDeployment", "name": "web", "zone": "north", "architecture": "amd64"}]);
    scene.edit_records(record).await?;
    scene.edit_pool("web", json!({"replicas": 2})).await?;
    scene.runs_as("web", "h1:1 h2:1").await?;
    scene.available(2).await?;
    let after = scene.get(INSTANCE, &first).await?;
    assert_eq!((after.uid(), fence(&after)), (before.uid(), fence(&before)));
    assert_eq!(scene.get("BerthMachine", &first).await?["status"]["failureDomain"], "east");

    // A pin in the template is a rollout, and the hook keeps an outgoing machine there to be looked at.
    let hook = |value: Value| json!({"metadata": {"annotations": {DELETION_HOOK: value}}});
    scene.api.patch("Machine", &scene.key(&first), hook("test".into())).await?;
    scene.edit_pool("web", json!({"template": {"spec": {"failureDomain": "west"}}})).await?;
    settles("its turn to go", true, async || Ok(scene.get("Machine", &first).await?.is_deleting())).await?;
    assert_eq!(fence(&scene.get("VirtualMachine", &first).await?), fence(&before));
    assert_eq!(scene.get("Machine", &first).await?["status"]["failureDomain"], "east");
    scene.api.patch("Machine", &scene.key(&first), hook(Value::Null)).await?;
    scene.runs_as("web", "h3:2").await?;
});
