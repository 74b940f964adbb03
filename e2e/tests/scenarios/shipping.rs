//! Berth as clusterctl and the autoscaler see it. The shared lab is itself installed by `clusterctl init`.

use std::process::Stdio;

use anyhow::{Result, ensure};
use berth_lab::{
    Settings, demo,
    manifests::{self, Object, merge, merged},
};
use serde_json::{Value, json};
use tokio::{io::AsyncWriteExt, process::Command};

use crate::{
    objects::*,
    platform::Platform::KubeVirt,
    scene::{Scene, settles},
};

/// Each with how many of its pools have VMs.
const FLAVORS: [(&str, usize); 10] = [
    ("", 2),
    ("persistent-disks", 2),
    ("external-infrastructure", 2),
    ("cloud-provider", 2),
    ("vsphere", 2),
    ("topology", 2),
    ("kamaji", 1),
    ("kamaji-topology", 1),
    ("talos", 2),
    ("k3s", 2),
];
/// The lab has no CRD for these.
const NOT_SERVED: [&str; 3] = ["TalosConfigTemplate", "KThreesControlPlane", "KThreesConfigTemplate"];
const VARIABLES: [(&str, &str); 5] = [
    ("BERTH_NODE_IMAGE", "example.invalid/node:v1"),
    ("BERTH_STORAGE_CLASS", "fast"),
    ("BERTH_KUBECONFIG_SECRET", "infra"),
    ("BERTH_VM_NAMESPACE", "tenant"),
    ("BERTH_TALOS_VERSION", "v1.12"),
];

async fn generate(scene: &Scene, flavor: &str) -> Result<String> {
    generate_as(scene, "oak", flavor).await
}

pub(crate) async fn generate_as(scene: &Scene, cluster: &str, flavor: &str) -> Result<String> {
    let args = [
        "generate",
        "cluster",
        cluster,
        "-n",
        &scene.id,
        "--flavor",
        flavor,
        "--kubernetes-version=v1.34.2",
        "--worker-machine-count=1",
    ];
    scene.clusterctl(&[&args[..], &["-i", concat!("berth:v", env!("CARGO_PKG_VERSION"))]].concat(), &VARIABLES).await
}

/// Runs `berth` on `input` alone, and returns what it prints.
async fn berth_on(args: &[&str], input: &[u8]) -> Result<String> {
    let mut berth = Command::new(Settings::from_environment()?.bin_dir.join("berth"));
    let mut child = berth
        .args(args)
        .args(["-f", "-"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    child.stdin.take().unwrap().write_all(input).await?;
    let output = child.wait_with_output().await?;
    ensure!(output.status.success(), "{output:?}");
    Ok(String::from_utf8(output.stdout)?)
}

/// Applies a flavor with the two changes that the lab needs: its own hosts, and an external etcd.
async fn create(scene: &Scene, flavor: &str) -> Result<()> {
    scene.hosts(&[("east", 64), ("east", 64)]).await?;
    let control_plane = demo::cluster()?.into_iter().find(|object| object["kind"] == "KubeadmControlPlane").unwrap();
    let etcd = json!({"spec": {"kubeadmConfigSpec": control_plane["spec"]["kubeadmConfigSpec"]}});
    let mut objects = manifests::parse(&generate(scene, flavor).await?)?;
    for object in &mut objects {
        let changes = match object.text("/kind") {
            "KubeadmControlPlane" => etcd.clone(),
            "KubeadmControlPlaneTemplate" => json!({"spec": {"template": etcd}}),
            "BerthMachineTemplate" => {
                json!({"spec": {"template": {"spec": {"placement": {"nodeSelector": {SCENE: scene.id}}}}}})
            }
            // Zones are discovered among all scenes' hosts, and the control plane would pick any.
            "BerthCluster" => json!({"spec": {"zones": [{"name": "east"}]}}),
            "BerthClusterTemplate" => json!({"spec": {"template": {"spec": {"zones": [{"name": "east"}]}}}}),
            _ => json!({}),
        };
        merge(object, changes);
    }
    scene.apply(objects).await?;
    scene.available(2).await
}

scenario!(every_flavor_passes_a_dry_run_and_the_planner, "flavors", |scene| {
    let hosts = json!(demo::hosts()?);
    for (flavor, pools) in FLAVORS {
        let text = generate(scene, flavor).await?;
        let objects = manifests::parse(&text)?;
        for object in objects.iter().filter(|object| !NOT_SERVED.contains(&object.text("/kind"))) {
            scene.api.dry_run(object).await?;
        }
        for pointer in ["/spec/controlPlaneRef", "/spec/template/spec/bootstrap/configRef"] {
            for reference in objects.iter().filter_map(|object| object.pointer(pointer)) {
                let is_meant = |one: &Value| one["kind"] == reference["kind"] && one.name() == reference.text("/name");
                assert!(objects.iter().any(is_meant), "{flavor} lacks {reference}");
            }
        }
        let plan: Value =
            serde_json::from_str(&berth_on(&["plan", "-o=json"], format!("{text}\n---\n{hosts}\n").as_bytes()).await?)?;
        let placed: Vec<_> = plan.list("/pools").iter().map(|pool| &pool["placed"]).collect();
        assert_eq!(placed, vec![1; pools], "{flavor}: {plan:#}");
    }
    let root = Settings::from_environment()?.root;
    let documented = std::fs::read_to_string(root.join("docs/install.md"))?;
    for file in
        std::fs::read_dir(scene.dir.join(concat!("clusterctl/infrastructure-berth/v", env!("CARGO_PKG_VERSION"))))?
    {
        for rest in std::fs::read_to_string(file?.path())?.split("${").skip(1) {
            let variable = rest.split([':', '}']).next().unwrap();
            assert!(documented.contains(&format!("`{variable}`")), "{variable} is not documented");
        }
    }
});

scenario!(the_operators_manifest_holds_the_release, "operator", |scene| {
    let release = scene.dir.join(concat!("clusterctl/infrastructure-berth/v", env!("CARGO_PKG_VERSION")));
    let [namespace, provider, map] = &manifests::read(&release.join("operator.yaml"))?[..] else { panic!() };
    assert_eq!([provider.namespace(), map.namespace()], [namespace.name(); 2]);
    assert_eq!(map.label("provider.cluster.x-k8s.io/version"), concat!("v", env!("CARGO_PKG_VERSION")));
    assert_eq!(map.label("provider.cluster.x-k8s.io/version"), provider.text("/spec/version"));
    for (key, value) in provider["spec"]["fetchConfig"]["selector"]["matchLabels"].as_object().unwrap() {
        assert_eq!(map.label(key), value);
    }
    for (key, file) in [("metadata", "metadata.yaml"), ("components", "infrastructure-components.yaml")] {
        assert_eq!(map["data"][key], std::fs::read_to_string(release.join(file))?);
    }
    scene.api.dry_run(map).await?;
});

scenario!(a_generated_cluster_is_described_upgraded_and_deleted, "generated", |scene| {
    create(scene, "").await?;
    let description = scene.clusterctl(&["describe", "cluster", "oak", "-n", "generated", "--echo"], &[]).await?;
    assert!(
        ["BerthCluster/oak", "BerthMachine/oak-md-0", "BerthMachine/oak-control-plane"]
            .iter()
            .all(|part| description.contains(part)),
        "{description}"
    );

    let old = scene.names("Machine").await?;
    scene
        .api
        .patch("KubeadmControlPlane", "generated/oak-control-plane", json!({"spec": {"version": "v1.34.3"}}))
        .await?;
    scene.upgrade("oak-md-0").await?;
    scene.are_gone(&old).await?;
    scene.available(2).await?;
    scene.retire("oak").await?;
    scene.has_none("Cluster").await?;
    KubeVirt.leaves_nothing(scene).await?;
});

scenario!(the_cloud_providers_objects_go_with_their_cluster, "ccm", |scene| {
    let kinds = ["Deployment", "ConfigMap", "RoleBinding", "Role", "ServiceAccount"];
    for cluster in ["ccm", "other"] {
        let flavor = manifests::parse(&generate_as(scene, cluster, "cloud-provider").await?)?;
        scene.apply(flavor.into_iter().filter(|object| kinds.contains(&object.text("/kind")))).await?;
    }
    scene.cluster(json!({"zones": [{"name": "east"}]})).await?;
    scene.says("BerthCluster", "Ready", "Ready").await?;
    scene.retire("ccm").await?;
    scene.has_none("Cluster").await?;
    for kind in kinds {
        let mut left = scene.names(kind).await?;
        left.retain(|name| name.ends_with("cloud-provider"));
        assert_eq!(left, ["other-cloud-provider"], "{kind}");
    }
});

scenario!(a_cluster_class_makes_a_cluster_and_rotates_its_template, "class", |scene| {
    create(scene, "topology").await?;
    let workers =
        async || scene.api.list("BerthMachine", "class", "topology.cluster.x-k8s.io/deployment-name=md-0").await;
    let old = workers().await?.remove(0);
    let mut variables = scene.get("Cluster", "oak").await?["spec"]["topology"]["variables"].take();
    let worker = variables.as_array_mut().unwrap().iter_mut().find(|variable| variable["name"] == "worker").unwrap();
    worker["value"]["cpus"] = 4.into();
    scene.api.patch("Cluster", "class/oak", json!({"spec": {"topology": {"variables": variables}}})).await?;
    scene.are_gone(&[old.name().into()]).await?;
    scene.available(2).await?;

    let new = workers().await?.remove(0);
    let template = "cluster.x-k8s.io/cloned-from-name";
    assert_ne!(new.annotation(template), old.annotation(template));
    assert_eq!(scene.get("VirtualMachine", new.name()).await?["spec"]["template"]["spec"]["domain"]["cpu"]["cores"], 4);
    assert_eq!(scene.get("BerthMachineTemplate", new.annotation(template)).await?["status"]["capacity"]["cpu"], "4");
    assert_eq!(scene.berth(&["explain", "md-0"]).await?.0, 0);
    scene.retire("oak").await?;
});

scenario!(r8_a_pool_at_zero_publishes_the_size_of_its_instancetype, "r8", |scene| {
    let arm = json!({"kubernetes.io/arch": "arm64", "machine-type.node.kubevirt.io/virt": "true"});
    scene.host("h1", "east", 64, json!({"metadata": {"labels": arm}})).await?;
    let instancetype = |gpus: usize| {
        let gpus: Vec<_> = (0..gpus)
            .map(|at| json!({"name": format!("g{at}"), "deviceName": "nvidia.com/TU104GL_Tesla_T4"}))
            .collect();
        let sizes = json!({"spec": {"cpu": {"guest": 8}, "memory": {"guest": "32Gi"}, "gpus": gpus}});
        object("instancetype.kubevirt.io/v1beta1", "VirtualMachineInstancetype", "large", sizes)
    };
    scene.apply([instancetype(2)]).await?;
    scene.cluster(json!({})).await?;
    let vm = json!({"spec": {"instancetype": {"kind": "VirtualMachineInstancetype", "name": "large"}}});
    scene.pool("arm", 0, json!({"cpus": null, "memory": null, "kubevirt": {"virtualMachineTemplate": vm}})).await?;

    let status = async || Ok(scene.get("BerthMachineTemplate", "arm").await?["status"].take());
    let expected = json!({
        "capacity": {"cpu": "8", "memory": "32Gi", "nvidia.com/gpu": "2"},
        "nodeInfo": {"architecture": "arm64", "operatingSystem": "linux"},
    });
    settles("its size", expected.clone(), status).await?;
    scene.apply([instancetype(0)]).await?;
    settles("its GPUs to go", merged(expected, json!({"capacity": {"nvidia.com/gpu": null}})), status).await?;
});

scenario!(what_outlives_its_machine_is_listed_and_not_deleted, "orphans", |scene| {
    scene.hosts(&[("east", 64)]).await?;
    scene.cluster(json!({})).await?;
    scene.lone_machine("lost", root_disk()).await?;
    scene.lone_machine("orphans-kept", json!({})).await?;
    scene.available(2).await?;
    assert_eq!(scene.berth(&["orphans"]).await?, (0, json!({"orphans": []})));

    // As an impatient administrator would.
    let abandon = json!({"metadata": {"annotations": {"cluster.x-k8s.io/paused": ""}, "finalizers": null}});
    scene.api.patch("BerthMachine", "orphans/lost", abandon).await?;
    scene.api.delete("BerthMachine", "orphans/lost").await?;
    for _ in 0..2 {
        let (status, report) = scene.berth(&["orphans"]).await?;
        let found: Vec<_> = report
            .list("/orphans")
            .iter()
            .map(|orphan| ["/kind", "/name", "/owner"].map(|field| orphan.text(field)).join(" "))
            .collect();
        let expected =
            ["VirtualMachine lost", "DataVolume lost-root", "PersistentVolumeClaim lost-root", "Secret lost-userdata"];
        assert_eq!((status, found), (1, expected.map(|object| format!("{object} orphans/lost")).into()));
    }
});

scenario!(reference_samples_import_to_objects_that_pass_admission, "imported", |scene| {
    let mut imported = 0;
    for file in std::fs::read_dir(std::path::Path::new(&std::env::var("REFERENCE_DIR")?).join("samples"))? {
        let path = file?.path();
        if !["capk-", "kubermatic-"]
            .iter()
            .any(|prefix| path.file_name().unwrap().to_string_lossy().starts_with(prefix))
        {
            continue;
        }
        let output = scene.dir.join("clusterctl/imported.yaml");
        std::fs::write(&output, berth_on(&["import"], &std::fs::read(&path)?).await?)?;
        let text = std::fs::read_to_string(&output)?;
        let value = |name: &str| match name.rsplit('_').next().unwrap() {
            "CORES" | "COUNT" => "2",
            "MEMORY" => "4Gi",
            _ => "imported",
        };
        let names = text.split("${").skip(1).map(|rest| rest.split([':', '}']).next().unwrap());
        let variables: Vec<_> = names.map(|name| (name, value(name))).collect();
        let filled = scene.clusterctl(&["generate", "yaml", "--from", output.to_str().unwrap()], &variables).await?;
        let own: Vec<_> =
            manifests::parse(&filled)?.into_iter().filter(|object| object.text("/kind").starts_with("Berth")).collect();
        assert!(!own.is_empty() && !filled.contains("kind: Kubevirt"), "{}", path.display());
        for object in own {
            scene.api.dry_run(&merged(object, json!({"metadata": {"namespace": scene.id}}))).await?;
        }
        imported += 1;
    }
    assert!(imported >= 3);
});
