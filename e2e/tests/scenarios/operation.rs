//! The manager as a process: its flags, its logs, a crash, and rest.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use berth_lab::{
    Api, Settings,
    manifests::{Object, merged},
    proxy::Proxy,
};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    objects::*,
    scene::{Scene, settles},
    tenants::{credentials, external},
};

fn one_share_on_kubevirt_alone(lab: &mut Settings) {
    (lab.has_vm_operator, lab.elects_leader) = (false, true);
    lab.manager_args = ["--namespace=share", "--watch-filter=blue", "--log-level=trace"].map(String::from).into();
}

/// Two pages of metrics: one while a site has a leftover, and one while that site is silent.
async fn metrics_of_a_troubled_site(scene: &Scene) -> Result<String> {
    let shows = async |series: &str, expected: bool| {
        settles(series, expected, async || Ok(scene.manager_page("/metrics").await?.contains(series))).await?;
        scene.manager_page("/metrics").await
    };
    scene.leave_stray_vm().await?;
    let link = Proxy::start(&credentials(scene, "far", true).await?, Arc::new(())).await?;
    scene.apply([secret("dc2", json!({"kubeconfig": link.kubeconfig().to_string()}))]).await?;
    let site = json!({"infrastructure": {"kubeconfigSecretName": "dc2", "namespace": "share"}});
    let blue = json!({"metadata": {"labels": {"cluster.x-k8s.io/watch-filter": "blue"}}});
    scene.apply(cluster("far", site).map(|object| merged(object, blue.clone()))).await?;
    let with_leftover = shows(r#"berth_leftovers{site="dc2",namespace="share"} 1"#, true).await?;
    scene.api.delete("VirtualMachine", "share/stray").await?;

    let silent = r#"berth_site_silent{namespace="share",cluster="far",site="dc2"} 1"#;
    link.cut();
    let with_silence = shows(silent, true).await?;
    link.heal();
    shows(silent, false).await?;
    scene.retire("far").await?;
    settles("the far Cluster to go", false, async || Ok(scene.names("Cluster").await?.contains(&"far".into()))).await?;
    Ok(with_leftover + &with_silence)
}

async fn is_probed_and_measured(scene: &Scene) -> Result<()> {
    let deployment = scene.api.get("Deployment", "berth-system/berth-manager").await?;
    for probe in ["liveness", "readiness"] {
        let path = deployment.text(&format!("/spec/template/spec/containers/0/{probe}Probe/httpGet/path"));
        assert!(scene.manager_page(path).await?.starts_with("HTTP/1.0 200"), "{probe}");
    }
    let pod = object(
        "v1",
        "Pod",
        "probe",
        json!({"metadata": {"namespace": "berth-system"}, "spec": deployment["spec"]["template"]["spec"]}),
    );
    scene.api.dry_run(&pod).await.context("the restricted level refuses the manager's Pod")?;

    scene.apply(pool("share", "huge", 2, scene.machine_spec(json!({"memory": "1Ti"})))).await?;
    let [infrastructure, machine] = lone_machine("share", "member", scene.machine_spec(json!({})));
    scene
        .apply([
            infrastructure,
            merged(machine, json!({"metadata": {"labels": {"cluster.x-k8s.io/control-plane": ""}}})),
        ])
        .await?;
    settles("the exposure", true, async || {
        Ok(scene
            .manager_page("/metrics")
            .await?
            .contains(r#"berth_quorum_at_risk{namespace="share",cluster="share",loss="host"} 1"#))
    })
    .await?;
    let unplaced = r#"berth_unplaced_machines{namespace="share",cluster="share",kind="MachineDeployment",pool="huge",reason="NeverFits"} 2"#;
    settles("the unplaced machines", true, async || Ok(scene.manager_page("/metrics").await?.contains(unplaced)))
        .await?;
    let blue = json!({"metadata": {"labels": {"cluster.x-k8s.io/watch-filter": "blue"}}});
    let unpulled =
        lone_machine("share", "unpulled", scene.machine_spec(json!({"image": "example.invalid/node:missing"})));
    scene.apply(unpulled.map(|object| merged(object, blue.clone()))).await?;
    settles("the unready machine", true, async || {
        Ok(scene.manager_page("/metrics").await?.contains("berth_unready_machines{"))
    })
    .await?;
    scene.api.patch("MachineDeployment", "share/web", annotated(DRAIN_REPLACE, "Never")).await?;
    let host = scene.of_pool("Pod", "web").await?.remove(0).text("/spec/nodeName").to_owned();
    let cordon =
        async |is_closed: bool| scene.api.patch("Node", &host, json!({"spec": {"unschedulable": is_closed}})).await;
    cordon(true).await?;
    scene.evict_once("web").await?;
    settles("the drain that waits", true, async || {
        Ok(scene.manager_page("/metrics").await?.contains("berth_evacuating_machines{"))
    })
    .await?;
    let metrics = scene.manager_page("/metrics").await?;
    cordon(false).await?;
    scene.has_no_eviction_mark().await?;
    for series in [
        "berth_leader 1",
        r#"berth_zone_skew{namespace="share",cluster="share",kind="MachineDeployment",pool="web"} 0"#,
        r#"berth_reconciles_total{worker="BerthMachine",result="ok"}"#,
        r#"berth_api_requests_total{method="PATCH",resource="virtualmachinegroups",code="200"}"#,
        r#"berth_queue_depth{worker="infrastructure"}"#,
        "berth_time_to_place_seconds_count",
    ] {
        assert!(metrics.contains(series), "{series} is not in {metrics}");
    }
    let metrics = metrics + &metrics_of_a_troubled_site(scene).await?;
    let alerts = std::fs::read_to_string(Settings::from_environment()?.root.join("config/prometheus/alerts.yaml"))?;
    for name in alerts.split(|c: char| !c.is_ascii_lowercase() && c != '_').filter(|word| word.starts_with("berth_")) {
        assert!(metrics.contains(&format!("# TYPE {} ", name.trim_end_matches("_total"))), "an alert reads {name}");
    }
    scene.api.delete("Machine", "share/unpulled").await?;
    scene.are_gone(&["unpulled".into()]).await?;
    scene.api.delete("MachineDeployment", "share/huge").await?;
    settles("the series to go", false, async || Ok(scene.manager_page("/metrics").await?.contains("huge"))).await
}

scenario!(a_manager_keeps_to_its_share_survives_a_crash_and_then_rests, "share", alone one_share_on_kubevirt_alone, |scene| {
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

    is_probed_and_measured(scene).await?;
    // A paused Cluster on external infrastructure must rest as well.
    let kubeconfig = credentials(scene, "tenant", true).await?;
    scene.apply([secret("infra", json!({"kubeconfig": kubeconfig.to_string()}))]).await?;
    scene.apply(cluster("paused", external("share")).map(labelled)).await?;
    settles("its guest", true, async || Ok(scene.get("BerthCluster", "paused").await?.is("GuestReachable"))).await?;
    scene.api.patch("Cluster", "share/paused", json!({"spec": {"paused": true}})).await?;
    scene.says("BerthCluster", "Paused", "Paused").await?;
    let is_quiet = async || {
        let before = scene.requests()?.len();
        tokio::time::sleep(Duration::from_secs(12)).await;
        Ok(scene.requests()?.len() == before)
    };
    settles("twelve seconds with no request", true, is_quiet).await?;
    let writes = || anyhow::Ok(scene.requests()?.iter().filter(|event| !matches!(event.text("/verb"), "get" | "list")).count());
    let before = writes()?;
    scene.end_manager(Signal::TERM).await?;
    settles("the new manager to rest", true, is_quiet).await?;
    assert_eq!(writes()?, before, "a restart wrote something");
    // A crash leaves the lease to the same Pod. Only a drain gives it up, so that it is taken anew.
    let lease = scene.api.list("Lease", "berth-system", "").await?.remove(0);
    assert_eq!((lease.name().starts_with("berth-manager-"), &lease["spec"]["leaseTransitions"]), (true, &json!(1)));
    assert_eq!(scene.requests()?.iter().find(|event| event["responseStatus"]["code"] == 403), None);

    // As the Cluster API Operator would start it. A resync reconciles again, and still writes nothing.
    let flags = "--leader-elect=true --insecure-diagnostics=false --v=5 --sync-period=1s --leader-election-id=berth-system/own";
    scene.restart_manager_with(&format!("--namespace=share --watch-filter=blue {flags}")).await?;
    let address = std::fs::read_to_string(scene.dir.join("manager.address"))?;
    scene.guards_metrics(address.trim()).await?;
    let reader = scene.api.token("berth-system/berth-metrics-reader").await?;
    settles("twenty reconciles of each machine", true, async || {
        let (_, metrics) = Api::scrape(address.trim(), Some(&reader)).await?;
        let count = metrics.lines().find_map(|line| line.strip_prefix(r#"berth_reconciles_total{worker="BerthMachine",result="ok"} "#));
        Ok(count.unwrap_or("0").parse::<u32>()? > 20 * 9)
    })
    .await?;
    let reviews = scene.requests()?.iter().filter(|event| event.text("/objectRef/resource").ends_with("reviews")).count();
    assert_eq!(writes()? - reviews, before, "a resync wrote something");
    assert_eq!(scene.api.get("Lease", "berth-system/own").await?["spec"]["holderIdentity"], "berth-manager");

    let log = std::fs::read_to_string(scene.dir.join("logs/berth-manager.log"))?;
    assert!(log.contains("created the VM") && log.lines().all(|line| serde_json::from_str::<Value>(line).is_ok()));
    let stored = scene.get("Secret", "bootstrap").await?;
    let token: Value = serde_json::from_slice(&std::fs::read(scene.dir.join("manager.kubeconfig"))?)?;
    for secret in ["must-stay-secret", stored.text("/data/value"), token.text("/users/0/user/token"), &reader] {
        assert!(!log.contains(secret));
    }
});
