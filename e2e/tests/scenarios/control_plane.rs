//! The real kubeadm control plane.

use anyhow::Result;
use berth_lab::{
    demo,
    manifests::{Object, merged},
};
use serde_json::json;

use crate::{
    objects::*,
    scene::{Scene, settles},
};

/// A control plane of three, on hosts whose zones have a key of their own, so that only they are discovered.
pub(crate) async fn start(
    scene: &Scene,
    zones: &[&str],
    cluster: serde_json::Value,
    machine: serde_json::Value,
) -> Result<()> {
    let key = format!("lab.example.com/{}", scene.id);
    for (number, zone) in (1..).zip(zones) {
        scene.host(&format!("h{number}"), zone, 64, json!({"metadata": {"labels": {&key: zone}}})).await?;
    }
    let objects = demo::cluster()?;
    let of_kind = |kind: &str| objects.iter().find(|object| object["kind"] == kind).unwrap().clone();
    let infrastructure = berth("BerthCluster", "oak", merged(json!({"zoneKey": key}), cluster));
    scene
        .apply([
            infrastructure,
            template("control-plane", scene.machine_spec(machine)),
            of_kind("KubeadmControlPlane"),
            of_kind("Cluster"),
        ])
        .await?;
    scene.available(3).await
}

pub(crate) async fn hosts_in_use(scene: &Scene) -> Result<Vec<String>> {
    let instances = scene.all("VirtualMachineInstance").await?;
    let mut hosts: Vec<String> = instances
        .iter()
        .filter_map(|instance| Some(instance["status"]["nodeName"].as_str()?.rsplit('-').next()?.into()))
        .collect();
    hosts.sort();
    Ok(hosts)
}

scenario!(a_control_plane_lands_in_three_zones_and_is_deleted_whole, "kcp", |scene| {
    start(scene, &["east", "north", "west"], json!({}), json!({})).await?;
    assert_eq!(hosts_in_use(scene).await?, ["h1", "h2", "h3"]);
    let is_as_asked =
        |machine: &serde_json::Value| machine["spec"]["failureDomain"] == machine["status"]["failureDomain"];
    settles("the failure domains", true, async || Ok(scene.all("Machine").await?.iter().all(is_as_asked))).await?;
    let domains = ["east", "north", "west"].map(|name| json!({"name": name, "controlPlane": true}));
    let cluster = scene.get("Cluster", "oak").await?;
    let service = scene.all("Service").await?.remove(0);
    assert_eq!(cluster["status"]["failureDomains"], json!(domains));
    assert_eq!(
        cluster["spec"]["controlPlaneEndpoint"],
        json!({"host": service["status"]["loadBalancer"]["ingress"][0]["ip"], "port": 6443})
    );

    // The first has no probe, since `kubeadm init` reaches its own API server through the Service.
    let launchers = scene.all("Pod").await?;
    let mut probes: Vec<_> = launchers
        .iter()
        .map(|pod| pod["spec"]["containers"][0]["readinessProbe"]["tcpSocket"]["port"].as_u64())
        .collect();
    probes.sort();
    assert_eq!(probes, [None, Some(6443), Some(6443)]);
    assert!(launchers.iter().all(|pod| pod["spec"]["terminationGracePeriodSeconds"] == 210));

    scene.api.delete("Cluster", "kcp/oak").await?;
    for kind in ["Cluster", "VirtualMachine", "Pod", "Service", "Secret", "VirtualMachineGroup"] {
        scene.has_none(kind).await?;
    }
});

scenario!(a_control_plane_on_too_few_hosts_runs_and_says_so, "kcp-few", |scene| {
    start(scene, &["east", "east"], json!({}), json!({})).await?;
    let mut hosts = hosts_in_use(scene).await?;
    hosts.dedup();
    assert_eq!(hosts, ["h1", "h2"]);
    assert!(
        scene
            .says("VirtualMachineGroup", "Spread", "ControlPlaneSharesHosts")
            .await?
            .starts_with("2 control-plane machines share")
    );
    let required = "/spec/template/spec/affinity/podAntiAffinity/requiredDuringSchedulingIgnoredDuringExecution";
    settles("a rule that names a peer", true, async || {
        Ok(scene.all("VirtualMachine").await?.iter().any(|vm| !vm.list(required).is_empty()))
    })
    .await?;
});

scenario!(another_providers_control_plane_has_its_room_kept_before_its_machines_come, "talos", |scene| {
    scene.hosts(&[("east", 14)]).await?;
    let spec = json!({"replicas": 2, "infrastructureTemplate": {"kind": "BerthMachineTemplate", "name": "talos"}});
    let control_plane =
        object("controlplane.cluster.x-k8s.io/v1alpha3", "TalosControlPlane", "talos", json!({"spec": spec}));
    let [secret, _, infrastructure, mut cluster] = cluster("talos", json!({}));
    cluster["spec"]["controlPlaneRef"]["kind"] = "TalosControlPlane".into();
    scene
        .apply([secret, template("talos", scene.machine_spec(json!({}))), control_plane, infrastructure, cluster])
        .await?;
    scene.pool("web", 1, json!({})).await?;
    let pools = async || {
        let group = scene.get("VirtualMachineGroup", "talos").await?;
        Ok(json!(Vec::from_iter(group.list("/status/pools").iter().map(|pool| [
            &pool["kind"],
            &pool["replicas"],
            &pool["more"]
        ]))))
    };
    settles("a full host", json!([["ControlPlane", 2, 0], ["MachineDeployment", 1, 0]]), pools).await?;
});
