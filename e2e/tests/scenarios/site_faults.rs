//! Sites that are mistaken for others, declared gone too soon, or come back after all.

use std::time::Duration;

use anyhow::Result;
use berth_lab::{
    Settings,
    manifests::{Object, merged},
};
use serde_json::{Value, json};

use crate::{
    actions::INSTANCE,
    objects::*,
    platform::Platform::KubeVirt,
    scene::{Scene, settles},
    sites::{GONE_SITES, Site},
    tenants::{credentials, external},
};

/// The lab's `--dead-host-timeout`.
const LASTING_SILENCE: Duration = Duration::from_secs(20);

fn with_a_second_site(lab: &mut Settings) {
    lab.sites = vec!["dc2".into()];
    lab.has_vm_operator = false;
    lab.manager_args = vec![format!("--dead-host-timeout={}s", LASTING_SILENCE.as_secs())];
}

impl Scene {
    async fn store_kubeconfig(&self, name: &str, kubeconfig: &Value) -> Result<()> {
        self.apply([secret(name, json!({"kubeconfig": kubeconfig.to_string()}))]).await
    }

    /// A Cluster with a zone at home and one on `far`, which has the pool's one machine. Returns that machine's name.
    async fn reach_out(&self, far: &Site, changes: Value) -> Result<String> {
        self.cluster(json!({"zones": [{"name": "home"}, merged(far.zone(), json!({"controlPlane": false}))]})).await?;
        self.pool(&self.id, 1, changes).await?;
        self.available(1).await?;
        self.hosts(&[("home", 64)]).await?;
        self.machine_of(&self.id).await
    }
}

// The stories share a lab, since most of their time is spent waiting.
scenario!(no_slip_with_a_site_costs_a_vm, "slips", alone with_a_second_site, |scene| {
    tokio::try_join!(
        a_secret_that_leads_elsewhere_is_an_outage(scene.beside("swapped").await?),
        a_declaration_needs_a_lasting_silence_and_lapses(scene.beside("blip").await?),
        what_was_replaced_is_halted_when_its_site_returns(scene.beside("returns").await?),
        data_outlasts_a_silent_site(scene.beside("silent").await?),
        a_pool_that_a_site_refuses_leaves_nothing_there(scene.beside("refused").await?),
    )?;
});

async fn a_secret_that_leads_elsewhere_is_an_outage(scene: Scene) -> Result<()> {
    let far = scene.on_site("dc2").await?;
    far.hosts(&[("east", 64)]).await?;
    scene.hosts(&[("west", 64)]).await?;
    let right = credentials(&far, "tenant", false).await?;
    let wrong = credentials(&scene, "tenant", true).await?;
    scene.store_kubeconfig("infra", &right).await?;
    scene.cluster(merged(external(&scene.id), json!({"zones": [{"name": "east"}]}))).await?;
    scene.pool("swapped", 2, json!({})).await?;
    scene.available(2).await?;
    let machines = scene.names("Machine").await?;

    scene.store_kubeconfig("infra", &wrong).await?;
    for kind in ["BerthCluster", "BerthMachine", "VirtualMachineGroup"] {
        scene.says(kind, "Ready", "SiteChanged").await?;
    }
    let (status, report) = scene.berth(&["orphans"]).await?;
    assert_eq!((status, report.list("/unsearched").len()), (1, 1), "{report:#}");
    scene.api.delete("Machine", &scene.key(&machines[0])).await?;
    settles("the deletion", true, async || Ok(scene.get("BerthMachine", &machines[0]).await?.is_deleting())).await?;
    assert_eq!(scene.zone_of("swapped").await?, "east");
    assert_eq!(scene.names("Service").await?, [""; 0]);

    scene.store_kubeconfig("infra", &right).await?;
    scene.are_gone(&machines[..1]).await?;
    scene.available(2).await?;
    assert_eq!(far.names("VirtualMachine").await?, scene.names("Machine").await?);
    assert!(scene.all("Event").await?.iter().all(|event| event["reason"] != "VMLost"));

    // A site that has been rebuilt is accepted by the annotation that the message gives.
    scene.store_kubeconfig("infra", &wrong).await?;
    let message = scene.says("BerthCluster", "Ready", "SiteChanged").await?;
    let (key, identity) = message.rsplit(' ').next().unwrap().split_once('=').unwrap();
    scene.edit_cluster(annotated(key, identity)).await?;
    scene.says("BerthMachine", "Ready", "VMLost").await.map(drop)
}

async fn a_declaration_needs_a_lasting_silence_and_lapses(scene: Scene) -> Result<()> {
    let far = Site::join(&scene, "dc2", true).await?;
    let machine = scene.reach_out(&far, json!({})).await?;
    let fail_for = async |time| {
        scene.store_kubeconfig("dc2", &json!("no kubeconfig")).await?;
        scene.says("BerthCluster", "SitesAvailable", "InvalidKubeconfig").await?;
        scene.edit_cluster(annotated(GONE_SITES, "dc2")).await?;
        tokio::time::sleep(time).await;
        scene.store_kubeconfig("dc2", &far.link.kubeconfig()).await?;
        scene.says("BerthCluster", "SitesAvailable", "DeclarationLapsed").await
    };
    fail_for(Duration::from_secs(2)).await?;
    fail_for(LASTING_SILENCE + Duration::from_secs(5)).await?;
    assert!(!scene.get("Machine", &machine).await?.is_deleting());

    // The site takes new machines again.
    scene.edit_pool("blip", json!({"replicas": 2})).await?;
    far.scene.runs_as("blip", "h1:2").await
}

async fn what_was_replaced_is_halted_when_its_site_returns(scene: Scene) -> Result<()> {
    let far = Site::join(&scene, "dc2", true).await?;
    scene.apply([vlan(None), address_pool("all", &["127.8.7.10"])]).await?;
    far.scene.apply([vlan(None)]).await?;
    let machine = scene.reach_out(&far, merged(data_disk(), on_vlan([from_pool("all", None)]))).await?;
    let data = far.scene.data_of(&machine).await?;

    far.link.cut();
    scene.edit_cluster(annotated(GONE_SITES, "dc2")).await?;
    scene.runs_as("returns", "h1:1").await?;
    assert_eq!(far.scene.names(INSTANCE).await?, [machine.as_str()]);
    // A site is still looked for after its zones have been removed.
    scene.edit_cluster(json!({"spec": {"zones": [{"name": "home"}]}})).await?;
    scene.holds_secret("dc2", false).await?;

    far.link.heal();
    far.scene.has_none(INSTANCE).await?;
    assert!(scene.says("BerthCluster", "StrandedVMs", "ReplacedVMsHalted").await?.contains(&machine));
    assert_eq!(far.scene.data_of(&machine).await?, data);
    assert_eq!(scene.leftovers("VirtualMachine").await?, [machine.as_str()]);

    far.scene.api.delete("VirtualMachine", &scene.key(&machine)).await?;
    settles("the report to go", Value::Null, async || {
        Ok(scene.get("BerthCluster", "returns").await?.condition("StrandedVMs").clone())
    })
    .await
}

async fn data_outlasts_a_silent_site(scene: Scene) -> Result<()> {
    let far = Site::join(&scene, "dc2", true).await?;
    let machine = scene.reach_out(&far, data_disk()).await?;
    let data = far.scene.data_of(&machine).await?;

    scene.store_kubeconfig("dc2", &json!("no kubeconfig")).await?;
    scene.is_spared(&machine, true).await?;
    let (status, report) = scene.berth(&["orphans"]).await?;
    assert_eq!(status, 1, "{report:#}");
    assert!(report.text("/unsearched/0").contains("site dc2"), "{report:#}");
    scene.api.delete("Machine", &scene.key(&machine)).await?;
    settles("the deletion", true, async || Ok(scene.get("BerthMachine", &machine).await?.is_deleting())).await?;

    scene.store_kubeconfig("dc2", &far.link.kubeconfig()).await?;
    scene.are_gone(std::slice::from_ref(&machine)).await?;
    assert_eq!(far.scene.data_of(&machine).await?, data);
    Ok(())
}

async fn a_pool_that_a_site_refuses_leaves_nothing_there(scene: Scene) -> Result<()> {
    let far = Site::join(&scene, "dc2", true).await?;
    far.scene.apply([repelling("rival", &far.scene.node("h1"))]).await?;
    scene.hosts(&[("home", 16)]).await?;
    scene.cluster(json!({"zones": [{"name": "home"}, merged(far.zone(), json!({"controlPlane": false}))]})).await?;
    scene.pool("refused", 1, root_disk()).await?;
    assert_eq!(scene.zone_of("refused").await?, "dc2");
    scene.says("BerthMachine", "Ready", "VMUnschedulable").await?;
    let machine = scene.machine_of("refused").await?;

    scene.runs_as("refused", "h1:1").await?;
    assert_eq!(far.scene.names("VirtualMachine").await?, [""; 0]);
    far.scene.has_none("PersistentVolumeClaim").await?;
    assert_eq!((scene.zone_of("refused").await?, scene.machine_of("refused").await?), ("home".into(), machine));
    Ok(())
}

scenario!(leaving_a_second_name_of_a_site_leaves_its_services_alone, "alias", |scene| {
    scene.hosts(&[("east", 64), ("west", 64)]).await?;
    let kubeconfig = credentials(scene, "tenant", true).await?;
    for name in ["old", "new"] {
        scene.store_kubeconfig(name, &kubeconfig).await?;
    }
    let staying = zone_on("east", "new", "alias");
    let leaving = merged(zone_on("west", "old", "alias"), json!({"controlPlane": false}));
    scene.cluster(json!({"zones": [staying, leaving]})).await?;
    scene.says("BerthCluster", "Ready", "Ready").await?;
    scene.holds_secret("old", true).await?;
    let labels = json!({"cluster.x-k8s.io/cluster-name": "alias", "cluster.x-k8s.io/tenant-service-name": "shop"});
    let balancer = json!({"metadata": {"labels": labels}, "spec": {"ports": [{"port": 80}]}});
    scene.apply([object("v1", "Service", "shop", balancer)]).await?;
    let services =
        async || anyhow::Ok(Vec::from_iter(scene.all("Service").await?.iter().map(|one| one.uid().to_owned())));
    let before = services().await?;

    scene.edit_cluster(json!({"spec": {"zones": [staying]}})).await?;
    scene.holds_secret("old", false).await?;
    assert_eq!((before.len(), services().await?), (2, before));

    scene.retire("alias").await?;
    scene.has_none("Service").await?;
    KubeVirt.leaves_nothing(scene).await?;
});
