//! Clusters of the CAPK stand-in, moved by `berth adopt`.

use std::{
    process::Stdio,
    sync::{
        Arc,
        atomic::{AtomicI32, Ordering},
    },
    time::Duration,
};

use anyhow::{Result, ensure};
use berth_lab::{
    Settings, demo,
    manifests::{Object, merged},
    proxy::{Call, Fault, Proxy, Saboteur},
};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::{
    objects::*,
    platform::Platform::KubeVirt,
    scene::{Scene, settles},
    tenants::credentials,
};

const ADOPTING: &str = "berth.cluster.x-k8s.io/adopting";
const OWNER: &str = "berth.cluster.x-k8s.io/owner";

fn capk_template(name: &str, hosts: &Scene) -> Value {
    let instance = json!({
        "domain": {"cpu": {"cores": 2}, "memory": {"guest": "4Gi"}, "devices": {"disks": [{"name": "os", "disk": {"bus": "virtio"}}]}},
        "nodeSelector": {SCENE: hosts.id},
        "volumes": [{"name": "os", "containerDisk": {"image": "example.invalid/node:v1"}}],
    });
    let machine =
        json!({"virtualMachineTemplate": {"spec": {"runStrategy": "Always", "template": {"spec": instance}}}});
    berth("KubevirtMachineTemplate", name, json!({"template": {"spec": machine}}))
}

fn template_of(kind: &str) -> Value {
    json!({"spec": {"infrastructureRef": {"kind": kind}}})
}

fn capk_pool(cluster: &str, name: &str, replicas: u32, hosts: &Scene) -> [Value; 2] {
    let [_, deployment] = pool(cluster, name, replicas, json!({}));
    [
        capk_template(name, hosts),
        merged(deployment, json!({"spec": {"template": template_of("KubevirtMachineTemplate")}})),
    ]
}

fn cloud_controller() -> Value {
    let labels =
        json!({"cluster.x-k8s.io/cluster-name": "oak", "capk.cluster.x-k8s.io/template-kind": "extra-resource"});
    let pod = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "kccm", "image": "example.invalid/kccm"}]}});
    let spec = json!({"replicas": 0, "selector": {"matchLabels": labels}, "template": pod});
    object("apps/v1", "Deployment", "kccm", json!({"metadata": {"labels": labels}, "spec": spec}))
}

async fn kinds_of_machines(scene: &Scene) -> Result<Vec<String>> {
    Ok(scene.all("Machine").await?.iter().map(|machine| machine.text("/spec/infrastructureRef/kind").into()).collect())
}

/// Kills a process as soon as the server has carried out one of its writes.
struct Assassin(Arc<AtomicI32>);

impl Saboteur for Assassin {
    fn judge(&self, call: &Call) -> Fault {
        let victim = self.0.clone();
        match call.method.as_str() {
            "GET" => Fault::None,
            _ => Fault::DropReply(Box::new(move || {
                kill_process(Pid::from_raw(victim.load(Ordering::SeqCst)).unwrap(), Signal::KILL).unwrap();
            })),
        }
    }
}

/// Runs `berth adopt --apply` again after each kill, until it ends by itself. Returns the number of kills.
async fn adopt_under_fire(scene: &Scene) -> Result<usize> {
    let victim = Arc::new(AtomicI32::new(0));
    let kubeconfig = scene.dir.join("adopt.kubeconfig");
    let proxy = Proxy::start(&scene.kubeconfig()?, Arc::new(Assassin(victim.clone()))).await?;
    std::fs::write(&kubeconfig, proxy.kubeconfig().to_string())?;
    for kills in 0..50 {
        let mut command = Command::new(Settings::from_environment()?.bin_dir.join("berth"));
        command.args(["adopt", "oak", "--apply", "--timeout=7m", "-n", &scene.id, "--kubeconfig"]).arg(&kubeconfig);
        let child = command.env_clear().stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true).spawn()?;
        victim.store(child.id().unwrap().try_into()?, Ordering::SeqCst);
        let output = child.wait_with_output().await?;
        if let Some(status) = output.status.code() {
            ensure!(status == 0, "{}", String::from_utf8_lossy(&[output.stderr, output.stdout].concat()));
            return Ok(kills);
        }
    }
    anyhow::bail!("the move makes no headway")
}

/// Returns only if the Service changes its identity, has no backend, or is written by Berth while it is CAPK's.
async fn watch_endpoint(scene: &Scene, first: &Value) -> Result<()> {
    loop {
        let service = scene.get("Service", "oak-lb").await?;
        ensure!(service.uid() == first.uid() && service["status"] == first["status"], "it has changed: {service}");
        let selector = service["spec"]["selector"].as_object().unwrap().iter();
        let selector: Vec<_> = selector.map(|(key, value)| format!("{key}={}", value.text(""))).collect();
        let pods = scene.api.list("Pod", &scene.id, &selector.join(",")).await?;
        ensure!(pods.iter().any(|pod| pod.is("Ready") && !pod.is_deleting()), "it has no backend");
        let former = scene.api.find("KubevirtCluster", &scene.key("oak")).await?;
        let is_capks = former.is_some_and(|former| former.annotation("cluster.x-k8s.io/managed-by").is_empty());
        ensure!(!is_capks || service.annotation(OWNER).is_empty(), "both providers have it");
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

scenario!(
    a_capk_cluster_is_adopted_though_killed_at_each_step_and_its_endpoint_always_has_a_backend,
    "adopt",
    alone | lab | lab.has_vm_operator = false,
    |scene| {
        scene.hosts(&[("west", 14)]).await?;
        let of_kind = |kind: &str| demo::cluster().unwrap().into_iter().find(|object| object["kind"] == kind).unwrap();
        let balanced = json!({"controlPlaneServiceTemplate": {"spec": {"type": "LoadBalancer"}}});
        let control_plane = json!({"spec": {"replicas": 1, "machineTemplate": template_of("KubevirtMachineTemplate")}});
        scene
            .apply([
                secret("bootstrap", json!({"value": USER_DATA})),
                berth("KubevirtCluster", "oak", balanced),
                capk_template("control-plane", scene),
                cloud_controller(),
                merged(of_kind("KubeadmControlPlane"), control_plane),
                merged(of_kind("Cluster"), template_of("KubevirtCluster")),
            ])
            .await?;
        scene.apply(capk_pool("oak", "web", 2, scene)).await?;
        scene.available(3).await?;

        let (status, full) = scene.berth(&["adopt", "oak", "--apply"]).await?;
        assert_eq!((status, &full["room"]["fits"]), (1, &json!(false)), "{full:#}");
        assert_eq!(scene.names("BerthMachineTemplate").await?, [""; 0]);
        // Room for one more machine is enough, and the emptier zone must not draw the pool away.
        scene.host("h2", "west", 6, json!({})).await?;
        scene.host("h3", "east", 64, json!({})).await?;
        let (status, preview) = scene.berth(&["adopt", "oak"]).await?;
        assert_eq!((status, &preview["room"]["fits"]), (0, &json!(true)), "{preview:#}");
        let is_warned_of = |words: &str| preview["warnings"].to_string().contains(words);
        assert_eq!(["runStrategy", "Deployment kccm", "sshKeys"].map(is_warned_of), [true, true, false], "{preview:#}");
        assert!(preview.list("/steps").iter().all(|step| step["state"] == "Pending"));

        let service = scene.get("Service", "oak-lb").await?;
        let cluster = scene.get("Cluster", "oak").await?;
        let kills = tokio::select! {
            kills = adopt_under_fire(scene) => kills?,
            failure = watch_endpoint(scene, &service) => return failure,
        };
        assert!(kills > preview.list("/steps").len(), "it was killed {kills} times");
        let is_berths = async || Ok(scene.get("Service", "oak-lb").await?.annotation(OWNER).to_owned());
        tokio::select! {
            taken = settles("Berth to keep the Service", "adopt/oak", is_berths) => taken?,
            failure = watch_endpoint(scene, &service) => return failure,
        }
        let after = scene.get("Service", "oak-lb").await?;
        assert_eq!((after.uid(), &after["spec"]["ports"]), (service.uid(), &service["spec"]["ports"]));
        assert_eq!(
            scene.get("Cluster", "oak").await?["spec"]["controlPlaneEndpoint"],
            cluster["spec"]["controlPlaneEndpoint"]
        );
        assert_eq!(kinds_of_machines(scene).await?, ["BerthMachine"; 3]);
        KubeVirt.runs_in(scene, "web", "west:2").await?;
        assert_eq!((scene.names("KubevirtCluster").await?.len(), scene.names("Service").await?.len()), (0, 1));

        scene.retire("oak").await?;
        for kind in ["Cluster", "Service", "VirtualMachine"] {
            scene.has_none(kind).await?;
        }
    }
);

scenario!(a_cluster_on_other_infrastructure_is_adopted_and_goes_back, "way-back", |scene| {
    let vms = &scene.beside("way-back-vms").await?;
    vms.hosts(&[("east", 64)]).await?;
    let kubeconfig = credentials(vms, "capk", true).await?.to_string();
    let former = berth("KubevirtCluster", "way-back", json!({"infraClusterSecretRef": {"name": "infra"}}));
    let [bootstrap, control_plane, _, owner] = cluster("way-back", json!({}));
    let infra = secret("infra", json!({"kubeconfig": kubeconfig, "namespace": vms.id}));
    scene
        .apply([bootstrap, infra, control_plane, former.clone(), merged(owner, template_of("KubevirtCluster"))])
        .await?;
    let [mut template, deployment] = capk_pool("way-back", "way-back", 1, vms);
    let storage = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let vm = &mut template["spec"]["template"]["spec"]["virtualMachineTemplate"]["spec"];
    vm["dataVolumeTemplates"] =
        json!([{"metadata": {"name": "ledger"}, "spec": {"source": {"blank": {}}, "storage": storage}}]);
    let volumes = vm["template"]["spec"]["volumes"].as_array_mut().unwrap();
    volumes.push(json!({"name": "ledger", "dataVolume": {"name": "ledger"}}));
    scene.apply([template, deployment]).await?;
    scene.available(1).await?;
    let service = vms.get("Service", "way-back-lb").await?;

    let (status, refusal) = scene.berth(&["adopt", "way-back", "--apply"]).await?;
    assert_eq!((status, refusal["blockers"].to_string().contains("data disk ledger")), (1, true), "{refusal:#}");
    assert_eq!(scene.names("BerthMachineTemplate").await?, [""; 0]);
    scene.api.patch("MachineDeployment", &scene.key("way-back"), annotated(DRAIN_REPLACE, "Always")).await?;
    let (status, report) = scene.berth(&["adopt", "way-back", "--apply"]).await?;
    assert_eq!((status, &report["adopted"]), (0, &json!(true)), "{report:#}");
    assert_eq!(kinds_of_machines(scene).await?, ["BerthMachine"]);
    settles("CAPK's VM to go", 1, async || Ok(vms.names("VirtualMachine").await?.len())).await?;
    let owner_of_service = async || Ok(vms.get("Service", "way-back-lb").await?.annotation(OWNER).to_owned());
    settles("Berth to keep the Service", "way-back/way-back", owner_of_service).await?;

    // As the manual has it.
    let key = &scene.key("way-back");
    scene.apply([former]).await?;
    scene.api.patch("BerthCluster", key, annotated(ADOPTING, "")).await?;
    let selector = json!({"berth.cluster.x-k8s.io/cluster": null, "cluster.x-k8s.io/cluster-name": "way-back"});
    settles("CAPK's selector", service["spec"]["selector"].clone(), async || {
        vms.api.patch("Service", &service.key(), json!({"spec": {"selector": selector}})).await?;
        tokio::time::sleep(Duration::from_secs(2)).await;
        Ok(vms.get("Service", "way-back-lb").await?["spec"]["selector"].take())
    })
    .await?;
    scene.api.patch("Cluster", key, template_of("KubevirtCluster")).await?;
    scene.edit_pool("way-back", json!({"template": template_of("KubevirtMachineTemplate")})).await?;
    settles("CAPK's machine", ["KubevirtMachine"], async || kinds_of_machines(scene).await).await?;
    for kind in ["BerthCluster", "VirtualMachineGroup"] {
        scene.api.delete(kind, key).await?;
        scene.has_none(kind).await?;
    }
    let kept = vms.get("Service", "way-back-lb").await?;
    assert_eq!((kept.uid(), &kept["spec"]), (service.uid(), &service["spec"]));

    scene.retire("way-back").await?;
    vms.has_none("Service").await?;
});
