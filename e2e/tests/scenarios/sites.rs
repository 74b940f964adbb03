//! One cluster on several KubeVirt clusters, each with an API server of its own. Their hosts have the same names.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::Result;
use berth_lab::{
    Settings, demo,
    manifests::{Object, merged},
    proxy::Proxy,
};
use serde_json::{Value, json};

use crate::{
    objects::*,
    platform::Platform::KubeVirt,
    scene::{Scene, settles},
    tenants::{credentials, external},
};

pub(crate) const GONE_SITES: &str = "berth.cluster.x-k8s.io/gone-sites";

/// A site that is one zone, and the link to it.
pub(crate) struct Site {
    /// Also its Secret's.
    name: &'static str,
    pub scene: Scene,
    pub link: Proxy,
}

impl Site {
    /// With one host, whose zone label is the site's name or is missing.
    pub(crate) async fn join(home: &Scene, name: &'static str, is_labelled: bool) -> Result<Self> {
        let scene = home.on_site(name).await?;
        scene.host("h1", name, 64, json!({"metadata": {"labels": {ZONE: is_labelled.then_some(name)}}})).await?;
        let link = Proxy::start(&credentials(&scene, "tenant", true).await?, Arc::new(())).await?;
        home.apply([secret(name, json!({"kubeconfig": link.kubeconfig().to_string()}))]).await?;
        Ok(Self { name, scene, link })
    }

    pub(crate) fn zone(&self) -> Value {
        zone_on(self.name, self.name, &self.scene.id)
    }
}

impl Scene {
    pub(crate) async fn holds_secret(&self, name: &str, expected: bool) -> Result<()> {
        settles(&format!("the finalizer of Secret {name}"), expected, async || {
            Ok(!self.get("Secret", name).await?.list("/metadata/finalizers").is_empty())
        })
        .await
    }

    pub(crate) async fn edit_cluster(&self, changes: Value) -> Result<()> {
        self.api.patch("BerthCluster", &self.key(&self.id), changes).await.map(drop)
    }

    async fn has_zones(&self, expected: &[&str]) -> Result<()> {
        settles("the failure domains", expected, async || {
            let cluster = self.all("BerthCluster").await?.remove(0);
            Ok(Vec::from_iter(cluster.list("/status/failureDomains").iter().map(|zone| zone.text("/name").to_owned())))
        })
        .await
    }
}

fn with_three_sites(lab: &mut Settings) {
    (lab.sites, lab.has_vm_operator) = (["dc1", "dc2", "dc3"].map(String::from).into(), false);
}

pub(crate) fn with_a_second_site(lab: &mut Settings) {
    (lab.sites, lab.has_vm_operator) = (vec!["dc2".into()], false);
    lab.manager_args = vec!["--dead-host-timeout=5s".into()];
}

/// Stands for the user's load balancer. The lab puts the cluster's API server behind it.
async fn give_endpoint(scene: &Scene) -> Result<()> {
    let spec = json!({"spec": {"type": "LoadBalancer", "ports": [{"port": 6443}]}});
    let owner = annotated("berth.cluster.x-k8s.io/owner", scene.key("oak"));
    scene.apply([merged(object("v1", "Service", "front", spec), owner)]).await?;
    let address =
        async || anyhow::Ok(scene.get("Service", "front").await?["status"]["loadBalancer"]["ingress"][0]["ip"].clone());
    settles("an address", true, async || Ok(address().await?.is_string())).await?;
    scene.edit_cluster(json!({"spec": {"controlPlaneEndpoint": {"host": address().await?, "port": 6443}}})).await
}

scenario!(a_cluster_on_three_sites_outlasts_an_outage_and_leaves_nothing, "oak", alone with_three_sites, |scene| {
    let sites =
        [Site::join(scene, "dc1", true).await?, Site::join(scene, "dc2", true).await?, Site::join(scene, "dc3", false).await?];
    let objects = demo::cluster()?;
    let of_kind = |kind: &str| objects.iter().find(|object| object["kind"] == kind).unwrap().clone();
    let [bootstrap, _, infrastructure, _] = cluster("oak", json!({"zones": sites.each_ref().map(Site::zone)}));
    let control_plane = template("control-plane", scene.machine_spec(json!({})));
    scene.apply([bootstrap, infrastructure, control_plane, of_kind("KubeadmControlPlane"), of_kind("Cluster")]).await?;
    assert!(scene.says("BerthCluster", "Ready", "ControlPlaneSpansSites").await?.contains("controlPlaneEndpoint"));
    give_endpoint(scene).await?;
    let names = ["batch", "db", "web"];
    for pool in names {
        scene.pool(pool, 2, json!({})).await?;
    }
    scene.available(9).await?;
    let mut pools = [""; 3];
    for pool in names {
        let zone = scene.zone_of(pool).await?;
        let at = sites.iter().position(|site| site.name == zone).unwrap();
        sites[at].scene.runs_as(pool, "h1:2").await?;
        pools[at] = pool;
    }
    for site in &sites {
        assert_eq!((site.scene.names("VirtualMachine").await?.len(), site.scene.all("Service").await?.len()), (3, 0));
        scene.holds_secret(site.name, true).await?;
        assert!(scene.get("Secret", site.name).await?["metadata"]["labels"]["clusterctl.cluster.x-k8s.io/move"].is_string());
    }
    settles("the margin", true, async || Ok(scene.get("VirtualMachineGroup", "oak").await?.is("SurvivesSiteLoss"))).await?;
    let (_, status) = scene.berth(&["status"]).await?;
    let shown = BTreeSet::from_iter(status.list("/zones").iter().map(|zone| (zone.text("/siteName"), zone.text("/name"))));
    assert_eq!(shown, sites.iter().map(|site| (site.name, site.name)).collect());

    let cut = &sites[1];
    let before = KubeVirt.vms(&sites[1].scene).await?;
    cut.link.cut();
    scene.edit_pool(pools[0], json!({"replicas": 3})).await?;
    sites[0].scene.runs_as(pools[0], "h1:3").await?;
    assert!(scene.says("BerthCluster", "SitesAvailable", "InfrastructureUnavailable").await?.contains("site dc2"));
    scene.edit_pool(pools[2], json!({"replicas": 4})).await?;
    scene.pool("late", 1, json!({})).await?;
    scene.edit_pool(pools[1], json!({"replicas": 1})).await?;
    sites[2].scene.runs_as(pools[2], "h1:4").await?;
    assert_ne!(scene.zone_of("late").await?, "dc2");
    settles("the deletion to wait", ["InfrastructureUnavailable"], async || {
        let leaving = scene.all("BerthMachine").await?.into_iter().filter(Object::is_deleting);
        Ok(Vec::from_iter(leaving.map(|machine| machine.condition("Ready").text("/reason").to_owned())))
    })
    .await?;
    assert_eq!((scene.zone_of(pools[1]).await?, KubeVirt.vms(&cut.scene).await?), ("dc2".into(), before.clone()));

    cut.link.heal();
    cut.scene.runs_as(pools[1], "h1:1").await?;
    scene.available(12).await?;
    assert!(KubeVirt.vms(&cut.scene).await?.iter().all(|(name, uid)| before.get(name) == Some(uid)));
    assert!(scene.all("Event").await?.iter().all(|event| event["reason"] != "VMLost"));
    settles("the sites to answer", true, async || Ok(scene.get("BerthCluster", "oak").await?.is("SitesAvailable"))).await?;

    scene.retire("oak").await?;
    scene.has_none("Cluster").await?;
    for site in &sites {
        KubeVirt.leaves_nothing(&site.scene).await?;
        scene.holds_secret(site.name, false).await?;
    }
});

scenario!(a_site_is_left_in_good_order_or_declared_gone, "leaving", alone with_a_second_site, |scene| {
    scene.hosts(&[("home", 32)]).await?;
    let far = Site::join(scene, "dc2", true).await?;
    let home = json!({"name": "home"});
    let both = json!({"zones": [home, merged(far.zone(), json!({"controlPlane": false}))]});
    scene.cluster(both.clone()).await?;
    let only_fits_far = async |pool: &str| {
        scene.apply([load("filler", &scene.node("h1"), "30Gi")]).await?;
        settles("the filler", true, async || Ok(scene.get("Pod", "filler").await?.is("Ready"))).await?;
        scene.pool(pool, 2, json!({})).await?;
        far.scene.runs_as(pool, "h1:2").await?;
        scene.api.delete("Pod", &scene.key("filler")).await?;
        settles("the filler to go", None, async || scene.api.find("Pod", &scene.key("filler")).await).await
    };
    only_fits_far("web").await?;
    scene.available(2).await?;

    for moved in [json!({"name": "dc2"}), zone_on("dc2", "other", &scene.id), zone_on("dc2", "dc2", "other")] {
        let refusal = scene.edit_cluster(json!({"spec": {"zones": [home, moved]}})).await.unwrap_err();
        assert!(refusal.to_string().contains("a zone's infrastructure is fixed"), "{refusal}");
    }
    // Its machines are still followed, also by a manager that has never seen the zone.
    scene.edit_cluster(json!({"spec": {"zones": [home]}})).await?;
    scene.has_zones(&["home"]).await?;
    scene.crash_manager().await?;
    scene.edit_pool("web", json!({"replicas": 1})).await?;
    far.scene.runs_as("web", "h1:1").await?;
    scene.holds_secret("dc2", true).await?;
    scene.upgrade("web").await?;
    scene.says("BerthMachine", "Ready", "UnknownZone").await?;
    scene.edit_records(json!([{"kind": "MachineDeployment", "name": "web", "zone": "home"}])).await?;
    scene.runs_as("web", "h1:1").await?;
    KubeVirt.leaves_nothing(&far.scene).await?;
    scene.holds_secret("dc2", false).await?;

    scene.api.delete("MachineDeployment", &scene.key("web")).await?;
    scene.has_none("Machine").await?;
    scene.edit_cluster(json!({"spec": both})).await?;
    only_fits_far("db").await?;
    scene.available(2).await?;
    let stranded = far.scene.names("VirtualMachine").await?;
    far.link.cut();
    scene.edit_cluster(annotated(GONE_SITES, "dc2")).await?;
    scene.runs_as("db", "h1:2").await?;
    scene.are_gone(&stranded).await?;

    // Should it come back after all, what was left there can be found.
    far.link.heal();
    let (_, found) = scene.berth(&["orphans"]).await?;
    let vms = found.list("/orphans").iter().filter(|orphan| orphan["kind"] == "VirtualMachine" && orphan["site"] == "dc2");
    assert_eq!(Vec::from_iter(vms.map(|vm| vm.text("/name"))), stranded);
    scene.retire(&scene.id).await?;
    scene.has_none("Cluster").await?;
    scene.holds_secret("dc2", false).await?;
});

scenario!(tenants_share_one_watch_of_hosts_but_not_their_rights, "sharing", alone with_a_second_site, |scene| {
    let site = scene.on_site("dc2").await?;
    site.hosts(&[("east", 64)]).await?;
    let join = async |name: &str, sees_hosts: bool| {
        let tenant = scene.beside(name).await?;
        let kubeconfig = credentials(&site, name, sees_hosts).await?;
        tenant.apply([secret("infra", json!({"kubeconfig": kubeconfig.to_string()}))]).await?;
        tenant.cluster(external(&site.id)).await.map(|()| tenant)
    };
    let red = join("red", true).await?;
    red.has_zones(&["east"]).await?;
    let watches = site.api.open_watches("nodes").await?;
    let blue = join("blue", true).await?;
    let green = join("green", true).await?;
    let grey = join("grey", false).await?;
    blue.has_zones(&["east"]).await?;
    green.has_zones(&["east"]).await?;
    grey.says("BerthCluster", "HostsVisible", "HostsForbidden").await?;
    grey.has_zones(&[]).await?;
    settles("the watches of Nodes", watches, async || site.api.open_watches("nodes").await).await?;

    red.retire("red").await?;
    red.has_none("Cluster").await?;
    site.host("h2", "west", 64, json!({})).await?;
    blue.has_zones(&["east", "west"]).await?;
    green.has_zones(&["east", "west"]).await?;
    grey.has_zones(&[]).await?;
    settles("the watches of Nodes", watches, async || site.api.open_watches("nodes").await).await?;
});
