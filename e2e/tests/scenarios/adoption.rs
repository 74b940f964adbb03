//! A manager that comes to clusters which it did not place. These share one lab, since they change its flags.

use anyhow::Result;
use berth_lab::manifests::Object;
use serde_json::{Value, json};

use crate::{
    actions::{INSTANCE, MIGRATION},
    objects::*,
    scene::{Scene, settles},
};

/// Two machines in `west`, the only zone so far.
async fn run_unplaced(scene: &Scene) -> Result<()> {
    scene.host("h1", "west", 32, json!({})).await?;
    scene.cluster(json!({})).await?;
    scene.pool("web", 2, json!({})).await?;
    scene.available(2).await?;
    for pod in scene.all("Pod").await? {
        assert!(!fence(&pod).to_string().contains(ZONE), "a zone was chosen: {}", fence(&pod));
    }
    Ok(())
}

async fn hold_machines(scene: &Scene, names: &[String], holder: Value) -> Result<()> {
    for name in names {
        scene
            .api
            .patch("Machine", &scene.key(name), json!({"metadata": {"annotations": {DELETION_HOOK: holder}}}))
            .await?;
    }
    Ok(())
}

async fn adopts_west(scene: &Scene) -> Result<()> {
    settles("the pool's zone", "west", async || scene.zone_of("web").await).await
}

fn with_the_gate_off(lab: &mut berth_lab::Settings) {
    lab.has_vm_operator = false;
    lab.manager_args = vec!["--feature-gates=NodeAutoPlacement=false".into()];
}

scenario!(r6_s3_the_gate_turned_on_adopts_and_a_crash_keeps_the_spread, "gate", alone with_the_gate_off, |scene| {
    let rolling = &scene.beside("r6").await?;
    tokio::try_join!(run_unplaced(scene), run_unplaced(rolling))?;
    let old = rolling.names("Machine").await?;
    hold_machines(rolling, &old, "test".into()).await?;
    rolling.upgrade("web").await?;
    settles("three Machines, one of them leaving", (3, 1), async || {
        let machines = rolling.all("Machine").await?;
        Ok((machines.len(), machines.iter().filter(|machine| machine.is_deleting()).count()))
    })
    .await?;
    for scene in [scene, rolling] {
        scene.host("h2", "east", 512, json!({})).await?;
    }
    let instances =
        async || anyhow::Ok(scene.all(INSTANCE).await?.iter().map(|vmi| vmi.uid().to_owned()).collect::<Vec<_>>());
    let before = instances().await?;

    rolling.api.delete("VirtualMachineGroup", "r6/r6").await?;
    scene.restart_manager_with("--feature-gates=NodeAutoPlacement=true").await?;
    tokio::try_join!(adopts_west(scene), adopts_west(rolling))?;
    hold_machines(rolling, &old, Value::Null).await?;
    scene.edit_pool("web", json!({"replicas": 3})).await?;
    scene.runs_as("web", "h1:3").await?;
    let after = instances().await?;
    assert!(before.iter().all(|uid| after.contains(uid)), "an instance was restarted");
    assert_eq!(scene.names(MIGRATION).await?, [""; 0]);
    for vm in scene.names("VirtualMachine").await? {
        scene.fence_names(&vm, "west", true).await?;
    }
    rolling.are_gone(&old).await?;
    rolling.runs_as("web", "h1:2").await?;

    let growing = &scene.beside("s3").await?;
    growing.hosts(&[("east", 512), ("north", 64), ("west", 64)]).await?;
    growing.cluster(json!({})).await?;
    growing.pool("web", 0, spread()).await?;
    settles("the empty pool to be seen", json!(0), async || {
        Ok(growing.get("VirtualMachineGroup", "s3").await?["status"]["pools"][0]["replicas"].clone())
    })
    .await?;
    growing.edit_pool("web", json!({"replicas": 9})).await?;
    settles("a first VM", true, async || Ok(!growing.names("VirtualMachine").await?.is_empty())).await?;
    scene.crash_manager().await?;
    growing.runs_as("web", "h1:3 h2:3 h3:3").await?;
});
