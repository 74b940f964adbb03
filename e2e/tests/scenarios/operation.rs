//! The manager as a process: its flags, its logs, a crash, and rest.

use std::time::Duration;

use berth_lab::manifests::{Object, merged};
use serde_json::{Value, json};

use crate::{objects::*, scene::settles};

scenario!(a_manager_keeps_to_its_share_survives_a_crash_and_then_rests, "share", alone["--namespace=share", "--watch-filter=blue", "--log-level=trace"], |scene| {
    let blue = json!({"metadata": {"labels": {"cluster.x-k8s.io/watch-filter": "blue"}}});
    let labelled = |object: Value| match object["kind"].as_str() {
        Some("MachineDeployment") => merged(object, json!({"spec": {"template": blue}})),
        _ => merged(object, blue.clone()),
    };
    scene.hosts(&[("east", 64), ("north", 64), ("west", 64)]).await?;
    let elsewhere = &scene.beside("elsewhere").await?;
    elsewhere.apply(cluster("elsewhere", json!({})).map(labelled)).await?;
    scene.apply(cluster("unlabelled", json!({}))).await?;
    scene.apply(cluster("share", json!({})).map(labelled)).await?;
    scene.apply(pool("share", "web", 9, scene.machine_spec(json!({"placement": {"zonePolicy": "Spread"}}))).map(labelled)).await?;

    settles("a first VM", true, async || Ok(!scene.names("VirtualMachine").await?.is_empty())).await?;
    scene.crash_manager().await?;
    scene.runs_as("web", "h1:3 h2:3 h3:3").await?;
    scene.available(9).await?;
    for (scene, name) in [(elsewhere, "elsewhere"), (scene, "unlabelled")] {
        assert_eq!(scene.get("BerthCluster", name).await?["status"], Value::Null);
    }

    let is_quiet = async || {
        let before = scene.requests()?.len();
        tokio::time::sleep(Duration::from_secs(12)).await;
        Ok(scene.requests()?.len() == before)
    };
    settles("twelve seconds with no request", true, is_quiet).await?;
    let writes = || anyhow::Ok(scene.requests()?.iter().filter(|event| !matches!(event.text("/verb"), "get" | "list")).count());
    let before = writes()?;
    scene.crash_manager().await?;
    settles("the new manager to rest", true, is_quiet).await?;
    assert_eq!(writes()?, before, "a restart wrote something");
    assert_eq!(scene.requests()?.iter().find(|event| event["responseStatus"]["code"] == 403), None);

    let log = std::fs::read_to_string(scene.dir.join("logs/berth-manager.log"))?;
    assert!(log.contains("created the VM") && log.lines().all(|line| serde_json::from_str::<Value>(line).is_ok()));
    let stored = scene.get("Secret", "bootstrap").await?;
    let token: Value = serde_json::from_slice(&std::fs::read(scene.dir.join("manager.kubeconfig"))?)?;
    for secret in ["must-stay-secret", stored.text("/data/value"), token.text("/users/0/user/token")] {
        assert!(!log.contains(secret));
    }
});
