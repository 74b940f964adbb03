//! A VM that has nowhere to go, and a plain `kubectl drain`.

use berth_lab::manifests::{Object, merged};
use serde_json::json;

use crate::{
    actions::{INSTANCE, ends},
    objects::*,
    scene::settles,
};

scenario!(a_vm_with_the_only_gpu_is_stopped_and_starts_when_its_host_is_back, "stop", |scene| {
    scene.host("h1", "east", 64, gpu_host(1)).await?;
    scene.cluster(persistent_addresses()).await?;
    scene.pool("gpu", 1, merged(gpu_machine(), merged(root_disk(), data_disk()))).await?;
    scene.pool("web", 1, json!({})).await?;
    scene.available(2).await?;
    scene.host("h2", "east", 64, json!({})).await?;
    let machine = scene.machine_of("gpu").await?;
    let pod = scene.guest_pod(&machine).await?;
    let disks = async || {
        Ok::<_, anyhow::Error>(Vec::from_iter(scene.all("DataVolume").await?.iter().map(|disk| disk.uid().to_owned())))
    };
    let before = disks().await?;
    let forecast = scene.what_if(&["drain", "stop-h1"]).await?;
    let actions: Vec<_> = forecast.report.list("/steps").iter().map(|step| step.text("/action")).collect();
    assert_eq!((actions, forecast.finishes()), (vec!["Migrate", "Stop"], true));

    ends(scene.start_drain("h1")?).await?;
    assert!(scene.says("BerthMachine", "Ready", "WaitingForHost").await?.contains("stop-h1"));
    scene.is_spared(&machine, true).await?;
    assert!(scene.guest().await?.find("Pod", &pod).await?.is_none());
    assert!(scene.api.find(INSTANCE, &scene.key(&machine)).await?.is_none());

    // Another machine waits for a GPU, and must not get the one that is held.
    scene.pool("rival", 1, gpu_machine()).await?;
    settles("the rival's machine", 1, async || Ok(scene.of_pool("BerthMachine", "rival").await?.len())).await?;
    scene.edit_host("h1", json!({"unschedulable": false})).await?;
    scene.runs_as("gpu", "h1:1").await?;
    scene.is_spared(&machine, false).await?;
    settles("its Node to be open", false, async || {
        Ok(scene.guest().await?.get("Node", &machine).await?["spec"]["unschedulable"] == true)
    })
    .await?;
    assert_eq!(
        (scene.machine_of("gpu").await?, disks().await?, scene.spread("rival").await?),
        (machine, before, "".into())
    );
});
