//! A control plane's Service, and the load balancers of its cloud provider.

use anyhow::Result;
use berth_lab::{
    demo,
    manifests::{Object, merge},
};
use serde_json::{Value, json};

use crate::{
    objects::*,
    scene::{Scene, settles},
};

async fn service(scene: &Scene) -> Result<Value> {
    scene.all("Service").await?.pop().ok_or_else(|| anyhow::anyhow!("there is no Service"))
}

async fn serves(scene: &Scene, port: u16, target_port: u16) -> Result<()> {
    settles("the Service's ports", json!([port, target_port]), async || {
        let service = service(scene).await?;
        Ok(json!([service["spec"]["ports"][0]["port"], service["spec"]["ports"][0]["targetPort"]]))
    })
    .await
}

scenario!(a_deleted_service_gets_its_address_back_or_the_cluster_is_not_ready, "readdress", |scene| {
    let inner = &scene.beside("readdress-inner").await?;
    for (scene, kind, pointer) in
        [(inner, "ClusterIP", "/spec/clusterIP"), (scene, "LoadBalancer", "/status/loadBalancer/ingress/0/ip")]
    {
        scene.cluster(json!({"controlPlaneService": {"type": kind}})).await?;
        scene.says("BerthCluster", "Ready", "Ready").await?;
        let old = service(scene).await?;
        scene.api.delete("Service", &old.key()).await?;
        settles("the old address on a new Service", (true, old.text(pointer).to_owned()), async || {
            let new = service(scene).await?;
            Ok((new.uid() != old.uid(), new.text(pointer).to_owned()))
        })
        .await?;
    }

    let taken = |value: Value| annotated("lab.example.com/address-taken", value);
    scene.api.patch("Cluster", "readdress/readdress", taken(json!("true"))).await?;
    settles("the cluster to name both addresses", true, async || {
        let cluster = scene.get("BerthCluster", "readdress").await?;
        let service = service(scene).await?;
        let addresses =
            [cluster.text("/spec/controlPlaneEndpoint/host"), service.text("/status/loadBalancer/ingress/0/ip")];
        if addresses[0] == addresses[1] {
            scene.api.delete("Service", &service.key()).await?;
        }
        let ready = cluster.condition("Ready");
        let names_both =
            addresses.iter().all(|address| !address.is_empty() && ready.text("/message").contains(address));
        Ok(ready["reason"] == "EndpointNotServed" && names_both && addresses[0] != addresses[1])
    })
    .await?;
});

scenario!(the_service_has_the_endpoints_port_and_leads_to_the_api_servers, "ports", |scene| {
    let endpoint = json!({"host": "127.0.9.10", "port": 16443});
    scene.cluster(json!({"controlPlaneEndpoint": endpoint, "controlPlaneService": {}})).await?;
    serves(scene, 16443, 6443).await?;

    let other = &scene.beside("ports-network").await?;
    let mut objects = cluster(&other.id, json!({}));
    objects[3]["spec"]["clusterNetwork"] = json!({"apiServerPort": 7443});
    other.apply(objects).await?;
    serves(other, 7443, 7443).await?;
    other.says("BerthCluster", "Ready", "Ready").await?;
    assert_eq!(other.get("BerthCluster", &other.id).await?["spec"]["controlPlaneEndpoint"]["port"], 7443);

    // kubeadm listens where its own configuration says.
    let kubeadm = &scene.beside("ports-kubeadm").await?;
    let of_kind = |kind: &str| demo::cluster().unwrap().into_iter().find(|object| object["kind"] == kind).unwrap();
    let mut owner = of_kind("Cluster");
    let mut control_plane = of_kind("KubeadmControlPlane");
    merge(&mut owner, json!({"spec": {"clusterNetwork": {"apiServerPort": 443}}}));
    let bound = json!({"initConfiguration": {"localAPIEndpoint": {"bindPort": 8443}}});
    merge(&mut control_plane, json!({"spec": {"kubeadmConfigSpec": bound}}));
    kubeadm
        .apply([
            berth("BerthCluster", "oak", json!({"controlPlaneService": {"type": "ClusterIP"}})),
            control_plane,
            owner,
        ])
        .await?;
    serves(kubeadm, 443, 8443).await?;
    kubeadm.retire("oak").await?;
});

scenario!(with_no_service_the_endpoint_is_awaited_and_taken_from_either_object, "hosted", |scene| {
    scene.hosts(&[("east", 64)]).await?;
    let other = &scene.beside("hosted-on-cluster").await?;
    for (scene, kind) in [(scene, "BerthCluster"), (other, "Cluster")] {
        scene.cluster(json!({"controlPlaneService": {"type": "None"}})).await?;
        assert!(scene.says("BerthCluster", "Ready", "WaitingForEndpoint").await?.contains("spec.controlPlaneEndpoint"));
        let endpoint = json!({"spec": {"controlPlaneEndpoint": {"host": "127.0.9.11", "port": 6443}}});
        scene.api.patch(kind, &scene.key(&scene.id), endpoint).await?;
        scene.says("BerthCluster", "Ready", "Ready").await?;
        assert_eq!(scene.writes_to("services")?, 0);
    }
    scene.pool("hosted", 1, json!({})).await?;
    scene.available(1).await?;
});

scenario!(a_clusters_load_balancers_go_with_it_and_its_guests_disks_are_listed, "drivers", |scene| {
    let balancer = |name: &str, cluster: &str| {
        let labels = json!({"cluster.x-k8s.io/cluster-name": cluster, "cluster.x-k8s.io/tenant-service-name": "shop"});
        object("v1", "Service", name, json!({"metadata": {"labels": labels}, "spec": {"ports": [{"port": 80}]}}))
    };
    let disk = "pvc-0f3c6a52-7d1e-4c3b-9a55-2b8e1d7c4f60";
    let storage = json!({"source": {"blank": {}}, "storage": {"resources": {"requests": {"storage": "1Gi"}}}});
    let labels = json!({"labels": {"cluster.x-k8s.io/cluster-name": "drivers"}});
    scene.cluster(json!({})).await?;
    scene
        .apply([
            balancer("ours", "drivers"),
            object("cdi.kubevirt.io/v1beta1", "DataVolume", disk, json!({"metadata": labels, "spec": storage})),
        ])
        .await?;
    scene.says("BerthCluster", "Ready", "Ready").await?;
    assert_eq!(scene.berth(&["orphans"]).await?, (0, json!({"orphans": []})));

    // Another provider's cluster has this one's name.
    let shared = &scene.beside("drivers-shared").await?;
    let stopped = json!({"runStrategy": "Halted", "template": {"spec": {"domain": {"devices": {}}}}});
    let labels = json!({"labels": {"cluster.x-k8s.io/cluster-name": shared.id}});
    shared.cluster(json!({})).await?;
    shared
        .apply([
            balancer("either", &shared.id),
            object("kubevirt.io/v1", "VirtualMachine", "theirs", json!({"metadata": labels, "spec": stopped})),
        ])
        .await?;
    shared.says("BerthCluster", "Ready", "Ready").await?;
    scene.apply([balancer("theirs", "another")]).await?;

    for (scene, kept) in [(scene, "theirs"), (shared, "either")] {
        scene.retire(&scene.id).await?;
        scene.has_none("Cluster").await?;
        assert_eq!(scene.names("Service").await?, [kept]);
    }
    let (status, report) = scene.berth(&["orphans"]).await?;
    let names: Vec<_> = report.list("/orphans").iter().map(|orphan| orphan.text("/name")).collect();
    assert_eq!((status, names), (1, vec![disk, "theirs"]));
});
