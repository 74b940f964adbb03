//! The shipped ClusterClasses, through Cluster API's own topology controller.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use berth_lab::{
    demo, eventually,
    manifests::{self, Object, merge, merged},
};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::{
    objects::*,
    scene::{PATIENCE, Scene, settles},
};

const IMAGE: &str = "example.invalid/node:v1";
/// A machine of this size gets no VM, which spares the lab a guest's API server.
const TOO_LARGE: &str = "100Ti";

fn class(scene: &Scene, name: &str) -> Result<Vec<Value>> {
    let release = scene.dir.join(concat!("clusterctl/infrastructure-berth/v", env!("CARGO_PKG_VERSION")));
    manifests::read(&release.join(format!("clusterclass-{name}.yaml")))
}

/// From a map of their values.
fn variables(values: &Value) -> Value {
    values.as_object().unwrap().iter().map(|(name, value)| json!({"name": name, "value": value})).collect()
}

fn overriding(values: &Value) -> Value {
    let is_empty = *values == json!({});
    json!({"variables": (!is_empty).then(|| json!({"overrides": variables(values)}))})
}

/// A Cluster named after the scene. Each pool is its name and the variables that it overrides.
fn topology(scene: &Scene, class: &str, values: &Value, replicas: u32, pools: &[(&str, Value)]) -> Value {
    let pool = |(name, own): &(&str, Value)| {
        merged(json!({"class": "worker", "name": name, "replicas": replicas}), overriding(own))
    };
    let topology = json!({
        "classRef": {"name": class},
        "version": "v1.34.2",
        "controlPlane": {"replicas": 1},
        "variables": variables(values),
        "workers": {"machineDeployments": Value::from_iter(pools.iter().map(pool))},
    });
    object("cluster.x-k8s.io/v1beta2", "Cluster", &scene.id, json!({"spec": {"topology": topology}}))
}

impl Scene {
    /// Cluster API checks a Cluster against its class only once it has read the class.
    async fn offer(&self, objects: Vec<Value>) -> Result<()> {
        let (classes, templates): (Vec<_>, Vec<_>) = objects.into_iter().partition(|one| one["kind"] == "ClusterClass");
        self.apply(templates.into_iter().chain(classes)).await?;
        settles("the class to be read", true, async || {
            let class = self.all("ClusterClass").await?.remove(0);
            Ok(class.is("VariablesReady") && class["status"]["observedGeneration"] == class["metadata"]["generation"])
        })
        .await
    }

    /// The machine template of a pool of the topology, or of the control plane.
    async fn template_of(&self, pool: &str) -> Result<Value> {
        let attempt = async || {
            let (kind, labels, reference) = match pool {
                "control-plane" => ("KubeadmControlPlane", String::new(), "/spec/machineTemplate"),
                _ => {
                    ("MachineDeployment", format!("topology.cluster.x-k8s.io/deployment-name={pool}"), "/spec/template")
                }
            };
            let holder = self.api.list(kind, &self.id, &labels).await?.pop().context("there is no such pool")?;
            self.get("BerthMachineTemplate", holder.text(&format!("{reference}/spec/infrastructureRef/name"))).await
        };
        eventually(&format!("the template of {pool}"), PATIENCE, attempt).await
    }

    /// Runs `berth` with these objects laid over the lab.
    async fn berth_on(&self, command: &str, objects: &[Value]) -> Result<(i32, Value)> {
        let file = self.dir.join(format!("{}.json", self.id));
        std::fs::write(&file, json!(objects).to_string())?;
        self.berth(&[command, "-f", file.to_str().unwrap()]).await
    }

    async fn machine_spec_of(&self, pool: &str) -> Result<Value> {
        Ok(self.template_of(pool).await?["spec"]["template"]["spec"].take())
    }
}

/// Each pool's name, its overrides, and how its machines then differ from those of a pool that has none.
fn overrides(scene: &Scene) -> Vec<(&'static str, Value, Value)> {
    let same = |name: &'static str, values: Value| (name, values.clone(), values);
    let source = json!({"kind": "PersistentVolumeClaim", "name": "golden"});
    let gpus = json!([{"name": "gpu", "deviceName": GPU}]);
    vec![
        same("plain", json!({})),
        same("larger", json!({"rootDisk": {"size": "30Gi", "accessModes": ["ReadWriteMany"]}})),
        ("ephemeral", json!({"rootDisk": {}}), json!({"rootDisk": null})),
        ("golden", json!({"goldenImage": source}), json!({"image": null, "rootDisk": {"cloneFrom": source}})),
        same("data", json!({"disks": [{"name": "data", "size": "10Gi"}]})),
        same("vlan", on_vlan([from_pool("vlan", None)])),
        ("gpu", json!({"gpus": gpus}), gpu_machine()),
        same(
            "wide",
            json!({"placement": {"zonePolicy": "Spread", "maxPerHost": 1, "nodeSelector": {SCENE: scene.id}}}),
        ),
    ]
}

/// For the whole cluster.
fn common(scene: &Scene) -> Value {
    json!({
        "image": IMAGE,
        "rootDisk": {"size": "20Gi"},
        "placement": {"nodeSelector": {SCENE: scene.id}},
        "infrastructure": {"kubeconfigSecretName": "infra", "namespace": format!("{}-vms", scene.id)},
        "zones": [{"name": "east", "controlPlane": true}],
    })
}

/// Makes a Cluster with each of those pools at no replicas, and checks their templates.
async fn every_override_arrives(scene: &Scene, name: &str, values: Value) -> Result<Value> {
    scene.offer(class(scene, name)?).await?;
    let cases = overrides(scene);
    let pools: Vec<_> = cases.iter().map(|(pool, own, _)| (*pool, own.clone())).collect();
    scene.apply([topology(scene, name, &merged(common(scene), values), 0, &pools)]).await?;
    let usual = scene.machine_spec(json!({"cpus": 2, "memory": "4Gi", "image": IMAGE, "rootDisk": {"size": "20Gi"}}));
    let usual = merged(usual, json!({"placement": {"zonePolicy": "SingleZone"}}));
    for (pool, _, difference) in cases {
        assert_eq!(scene.machine_spec_of(pool).await?, merged(usual.clone(), difference), "{pool}");
    }
    let infrastructure = scene.all("BerthCluster").await?.remove(0)["spec"].take();
    for field in ["infrastructure", "zones"] {
        assert_eq!(infrastructure[field], common(scene)[field]);
    }
    Ok(infrastructure)
}

scenario!(each_variable_reaches_its_template_and_a_pool_can_override_it, "variables", |scene| {
    let endpoint = json!({"host": "127.0.0.1", "port": 1});
    let own = json!({"zoneKey": "example.com/rack", "controlPlaneEndpoint": endpoint, "serviceType": "None"});
    let infrastructure = every_override_arrives(scene, "berth", own).await?;
    assert_eq!(infrastructure["controlPlaneService"]["type"], "None");
    assert_eq!(
        [&infrastructure["zoneKey"], &infrastructure["controlPlaneEndpoint"]],
        [&json!("example.com/rack"), &endpoint]
    );

    let source = json!({"kind": "DataSource", "name": "node"});
    let disks = json!([{"name": "etcd", "size": "8Gi"}]);
    let own = json!({"goldenImage": source, "rootDisk": {}, "disks": disks, "networks": [{"name": "default"}]});
    let edit = |own: &Value| json!({"spec": {"topology": {"controlPlane": overriding(own)}}});
    scene.api.patch("Cluster", &scene.key(&scene.id), edit(&own)).await?;
    let expected = json!({
        "cpus": 2,
        "memory": "4Gi",
        "rootDisk": {"cloneFrom": source},
        "disks": disks,
        "networks": own["networks"],
        "placement": common(scene)["placement"],
    });
    settles("the control plane's template", expected, async || scene.machine_spec_of("control-plane").await).await?;

    let half = json!({"goldenImage": {"name": "node"}});
    let refusal = scene.api.patch("Cluster", &scene.key(&scene.id), edit(&half)).await.unwrap_err();
    assert!(refusal.to_string().contains("give both kind and name"), "{refusal}");
    scene.retire(&scene.id).await?;
});

scenario!(the_class_for_kamaji_has_the_same_variables_and_no_service, "kamaji-class", |scene| {
    let own = json!({"dataStore": "etcd-b", "serviceType": "ClusterIP"});
    let infrastructure = every_override_arrives(scene, "berth-kamaji", own).await?;
    assert_eq!(infrastructure["controlPlaneService"]["type"], "None");
    let control_plane = scene.all("KamajiControlPlane").await?.remove(0);
    let settings = ["/spec/dataStoreName", "/spec/network/serviceType", "/spec/version"];
    assert_eq!(settings.map(|field| control_plane.text(field)), ["etcd-b", "ClusterIP", "v1.34.2"]);
    scene.retire(&scene.id).await?;
});

scenario!(a_cluster_of_the_earlier_class_does_not_roll, "reclassed", |scene| {
    scene.offer(manifests::parse(include_str!("../../manifests/clusterclass-v0.2.0.yaml"))?).await?;
    let size = json!({"memory": TOO_LARGE});
    let values = json!({"image": IMAGE, "serviceType": "ClusterIP", "controlPlane": size, "worker": size});
    let wide = json!({"worker": {"memory": TOO_LARGE, "zonePolicy": "Spread"}});
    let with = |own: Value| {
        topology(scene, "berth", &values, 1, &[("plain", json!({})), ("wide", wide.clone()), ("edited", own)])
    };
    scene.apply([with(json!({}))]).await?;
    settles("the Machines", 4, async || Ok(scene.names("Machine").await?.len())).await?;
    let lasting = async || {
        let mut found = BTreeMap::new();
        for kind in ["BerthCluster", "KubeadmControlPlane", "MachineDeployment", "MachineSet"] {
            for object in scene.all(kind).await? {
                if object.label("topology.cluster.x-k8s.io/deployment-name") != "edited" {
                    found.insert(format!("{kind} {}", object.name()), object["spec"].clone());
                }
            }
        }
        anyhow::Ok(found)
    };
    let before = lasting().await?;

    // Only the new class knows this variable. The second edit shows that a whole pass with it has ended.
    scene.offer(class(scene, "berth")?).await?;
    for size in ["1Gi", "2Gi"] {
        scene.apply([with(json!({"disks": [{"name": "data", "size": size}]}))]).await?;
        let found = async || Ok(scene.machine_spec_of("edited").await?["disks"][0]["size"].clone());
        settles("the edited pool", size, found).await?;
    }
    assert_eq!(lasting().await?, before);
    scene.retire(&scene.id).await?;
});

scenario!(a_production_cluster_runs_from_the_class_and_one_tenant_command, "production", |scene| {
    scene.host("h1", "east", 64, gpu_host(1)).await?;
    let vms = &scene.beside("production-vms").await?;
    vms.apply(bound_claim(&vms.id, "golden", "ReadWriteOnce", json!(null)).into_iter().chain([vlan(None)])).await?;
    scene.apply([address_pool("vlan", &["127.8.9.10"])]).await?;
    assert_eq!(scene.make_tenant(&vms.id, &["--sees-hosts", "--apply"]).await?.0, 0);

    let mut objects = class(scene, "berth")?;
    let control_plane = demo::cluster()?.into_iter().find(|object| object["kind"] == "KubeadmControlPlane").unwrap();
    let external_etcd = json!({"spec": {"kubeadmConfigSpec": control_plane["spec"]["kubeadmConfigSpec"]}});
    let template = objects.iter_mut().find(|object| object["kind"] == "KubeadmControlPlaneTemplate").unwrap();
    merge(template, json!({"spec": {"template": external_etcd}}));
    scene.offer(objects).await?;
    let pools: Vec<_> = overrides(scene).into_iter().map(|(pool, own, _)| (pool, own)).collect();
    scene.apply([topology(scene, "berth", &common(scene), 1, &pools)]).await?;

    scene.available(pools.len() + 1).await?;
    assert_eq!(vms.names("VirtualMachine").await?.len(), pools.len() + 1);
    assert_eq!(scene.allocated().await?, ["127.8.9.10".to_owned()].into());
    assert_eq!(scene.berth(&["plan"]).await?.0, 0);

    let mut edited = pools.clone();
    edited[0].1 = json!({"worker": {"memory": "200Gi"}});
    edited.remove(1);
    edited.push(("added", json!({})));
    let (status, plan) = scene.berth_on("plan", &[topology(scene, "berth", &common(scene), 1, &edited)]).await?;
    let told = |change: &Value| json!([change["new"], change["removed"], change["rollout"]["reason"]]);
    let changes: Vec<_> = plan.list("/changes").iter().map(told).collect();
    assert_eq!(
        (status, json!(changes)),
        (1, json!([[true, 0, null], [false, 1, null], [false, 0, "NeverFits"]])),
        "{plan:#}"
    );
    scene.retire(&scene.id).await?;
    scene.has_none("Cluster").await?;
    assert_eq!(vms.names("PersistentVolumeClaim").await?, ["golden"]);
});

/// The shipped class, with a patch that uses builtins, a condition and defaults at every depth.
fn intricate_class(scene: &Scene, prefix: &str) -> Result<Vec<Value>> {
    let mut objects = class(scene, "berth")?;
    let class = objects.iter_mut().find(|object| object["kind"] == "ClusterClass").unwrap();
    let tag = json!({"type": "object", "properties": {"key": {"type": "string"}, "value": {"type": "string", "default": "usual"}}});
    let tags =
        json!({"name": "tags", "required": false, "schema": {"openAPIV3Schema": {"type": "array", "items": tag}}});
    class["spec"]["variables"].as_array_mut().unwrap().push(tags);
    let template = [
        "[{operator: Exists},",
        " {key: PREFIX, value: '{{ .builtin.cluster.name | upper }}-{{ .builtin.machineDeployment.topologyName }}'},",
        " {key: version, value: '{{ trimPrefix \"v\" .builtin.machineDeployment.version }}'}",
        " {{ range .tags }}, {key: {{ .key }}, value: {{ .value }} }{{ end }}]",
    ];
    let template = template.concat().replace("PREFIX", prefix);
    let add = |path: &str, source: Value| json!({"op": "add", "path": format!("/spec/template/spec{path}"), "valueFrom": source});
    let workers = json!({"machineDeploymentClass": {"names": ["work*"]}});
    let selector = json!({"apiVersion": "infrastructure.cluster.x-k8s.io/v1alpha1", "kind": "BerthMachineTemplate", "matchResources": workers});
    let operations = [
        add("/placement/tolerations", json!({"template": template})),
        add("/placement/tolerations/0/key", json!({"variable": "builtin.cluster.topology.classRef.name"})),
    ];
    let patch = json!({
        "name": "tags",
        "enabledIf": "{{ if and .tags (ne .builtin.machineDeployment.topologyName \"p0\") }}true{{ end }}",
        "definitions": [{"selector": selector, "jsonPatches": operations}],
    });
    class["spec"]["patches"].as_array_mut().unwrap().push(patch);
    Ok(objects)
}

fn random_values(rng: &mut Rng) -> Value {
    let choices = [
        json!({"worker": {"memory": format!("{}Gi", rng.u8(2..9))}}),
        json!({"worker": {"cpus": rng.u8(1..5)}}),
        json!({"rootDisk": {"size": format!("{}Gi", rng.u8(20..30))}}),
        json!({"disks": [{"name": "data", "size": format!("{}Gi", rng.u8(1..9))}]}),
        json!({"gpus": [{"name": "gpu", "deviceName": GPU}]}),
        json!({"tags": [{"key": "a"}, {"key": "b", "value": format!("v{}", rng.u8(..))}]}),
    ];
    choices.into_iter().filter(|_| rng.bool()).fold(json!({}), merged)
}

scenario!(
    /// The pools stay empty, and each preview asks for one machine of each. Once Cluster API has taken an edit, the same
    /// files change nothing else, so the second preview shows its templates and not Berth's.
    an_edit_of_a_topology_or_its_class_is_expanded_as_cluster_api_does,
    "expanded",
    |scene| {
        let vms = async |objects: &[Value]| {
            let list = scene.berth_on("render", objects).await?.1;
            let vms = list.list("/items").iter().filter(|item| item["kind"] == "VirtualMachine");
            let vms = vms.filter(|vm| vm.label("cluster.x-k8s.io/role") != "control-plane");
            let disks = |vm: &Value| Vec::from_iter(vm.list("/spec/dataVolumeTemplates").iter().map(|disk| disk["spec"].clone()));
            let essence = |vm: &Value| json!([vm.pointer("/spec/template/spec/domain"), vm.pointer("/spec/template/spec/tolerations"), disks(vm)]);
            anyhow::Ok(Vec::from_iter(vms.map(essence)))
        };
        scene.host("h1", "east", 64, gpu_host(3)).await?;
        let rng = &mut Rng::with_seed(25);
        let mut seen = Vec::new();
        for round in 0..6 {
            let class = intricate_class(scene, if round < 3 { "early" } else { "late" })?;
            let own = json!({"placement": common(scene)["placement"], "image": IMAGE, "controlPlane": {"memory": TOO_LARGE}, "serviceType": "ClusterIP"});
            let values = merged(random_values(rng), own);
            let pools: Vec<_> = ["p0", "p1", "p2"].into_iter().take(2 + round / 4).map(|name| (name, random_values(rng))).collect();
            let preview = [class.clone(), vec![topology(scene, "berth", &values, 1, &pools)]].concat();
            let foreseen = vms(&preview).await?;
            assert!(foreseen.len() == pools.len() && !seen.contains(&foreseen), "round {round}: {}", json!(foreseen));

            scene.offer(class).await?;
            scene.apply([topology(scene, "berth", &values, 0, &pools)]).await?;
            settles("the topology to be reconciled", true, async || {
                let cluster = scene.get("Cluster", &scene.id).await?;
                let condition = cluster.condition("TopologyReconciled");
                Ok(condition["observedGeneration"] == cluster["metadata"]["generation"] && scene.names("MachineDeployment").await?.len() == pools.len())
            })
            .await?;
            settles(&format!("round {round}"), foreseen.clone(), async || vms(&preview).await).await?;
            seen.push(foreseen);
        }
        assert!(["early", "late", "usual"].iter().all(|word| json!(seen).to_string().contains(word)));
        scene.retire(&scene.id).await?;
    }
);
