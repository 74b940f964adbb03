//! Control planes whose providers do not run here. Each scenario makes the Machines as that provider would.

use anyhow::Result;
use berth_lab::manifests::{Object, merged};
use serde_json::{Value, json};

use crate::{
    actions::{INSTANCE, ends},
    control_plane::hosts_in_use,
    objects::*,
    scene::{Scene, settles},
};

const TALOS: (&str, &str) = ("v1alpha3", "TalosControlPlane");
const K0S: (&str, &str) = ("v1beta1", "K0sControlPlane");
const RKE2: (&str, &str) = ("v1beta1", "RKE2ControlPlane");

/// A control plane that is up, and the spec of its machines.
struct Imitation<'a> {
    scene: &'a Scene,
    object: Value,
    spec: Value,
}

impl<'a> Imitation<'a> {
    async fn start(
        scene: &'a Scene,
        (version, kind): (&str, &str),
        replicas: u32,
        infrastructure: Value,
        machine: Value,
    ) -> Result<Self> {
        let id = &scene.id;
        let spec = scene.machine_spec(machine);
        let wanted =
            json!({"replicas": replicas, "infrastructureTemplate": {"kind": "BerthMachineTemplate", "name": id}});
        let control_plane =
            object(&format!("controlplane.cluster.x-k8s.io/{version}"), kind, id, json!({"spec": wanted}));
        let [secret, _, infrastructure, mut cluster] = cluster(id, infrastructure);
        cluster["spec"]["controlPlaneRef"]["kind"] = kind.into();
        scene.apply([secret, template(id, spec.clone()), control_plane, infrastructure, cluster]).await?;
        scene.api.patch_status(kind, &scene.key(id), json!({"initialized": true, "ready": true})).await?;
        let both = json!({"controlPlaneInitialized": true, "infrastructureProvisioned": true});
        settles("the Cluster", both, async || Ok(scene.get("Cluster", id).await?["status"]["initialization"].take()))
            .await?;
        Ok(Self { scene, object: scene.get(kind, id).await?, spec })
    }

    /// Returns the Machine's name.
    async fn add(&self, number: u32, failure_domain: Option<&str>) -> Result<String> {
        let name = format!("{}-{number}", self.scene.id);
        let labels = json!({"cluster.x-k8s.io/control-plane": "", "cluster.x-k8s.io/cluster-name": self.scene.id});
        let [vm, machine] = lone_machine(&self.scene.id, &name, self.spec.clone());
        let metadata = json!({"labels": labels, "ownerReferences": self.object.as_owner()});
        let machine = merged(machine, json!({"metadata": metadata, "spec": {"failureDomain": failure_domain}}));
        self.scene.apply([merged(vm, json!({"metadata": {"labels": labels}})), machine]).await.map(|()| name)
    }

    async fn are_ready(&self, count: usize) -> Result<()> {
        let ready = async || {
            Ok(Vec::from_iter(self.scene.all("Machine").await?.iter().map(|one| one.is("InfrastructureReady"))))
        };
        settles("the machines", vec![true; count], ready).await
    }
}

scenario!(talos_is_spread_whatever_it_picks_and_through_a_rollout, "random", |scene| {
    scene.hosts(&THREE_ZONES).await?;
    let zones = json!({"zones": THREE_ZONES.map(|(name, _)| json!({"name": name}))});
    let talos = Imitation::start(scene, TALOS, 3, zones, json!({})).await?;
    let mut machines = Vec::new();
    for number in 1..=6 {
        machines.push(talos.add(number, Some("east")).await?);
        talos.are_ready(machines.len()).await?;
        if machines.len() > 3 {
            let oldest = machines.remove(0);
            scene.api.delete("Machine", &scene.key(&oldest)).await?;
            scene.are_gone(&[oldest]).await?;
        }
        if machines.len() == 3 {
            assert_eq!(hosts_in_use(scene).await?, ["h1", "h2", "h3"], "after machine {number}");
        }
    }
    assert!(scene.all("Machine").await?.iter().all(|machine| machine["spec"]["failureDomain"] == "east"));
});

fn impatient(lab: &mut berth_lab::Settings) {
    lab.has_vm_operator = false;
    lab.manager_args = vec!["--node-startup-timeout=1s".into()];
}

scenario!(k0s_controllers_with_no_node_are_not_remediated_and_are_drained, "nodeless", alone impatient, |scene| {
    scene.hosts(&[("east", 64), ("east", 64), ("east", 64)]).await?;
    let unshared = json!({"rootDisk": {"size": "20Gi", "accessModes": ["ReadWriteOnce"]}});
    let k0s = Imitation::start(scene, K0S, 3, persistent_addresses(), unshared).await?;
    for number in 1..=3 {
        k0s.add(number, None).await?;
    }
    k0s.are_ready(3).await?;
    scene.host("h4", "east", 64, json!({})).await?;
    scene.host("h5", "east", 64, json!({})).await?;
    // One restart must have ended before the next begins.
    let drains = [scene.start_drain("h1")?, scene.start_drain("h2")?];
    settles("both to have restarted", ["h3", "h4", "h5"], async || {
        let running = scene.all(INSTANCE).await?.iter().filter(|one| one["status"]["phase"] == "Running").count();
        assert!(running >= 2, "quorum is lost");
        hosts_in_use(scene).await
    })
    .await?;
    for drain in drains {
        ends(drain).await?;
    }
    k0s.are_ready(3).await?;
    for machine in scene.all("Machine").await? {
        assert!(machine["status"]["nodeRef"].is_null());
        assert_eq!(machine.annotation("cluster.x-k8s.io/remediate-machine"), "");
    }
});

scenario!(rke2_gets_its_supervisors_port_beside_those_that_are_asked_for, "rke2-ports", |scene| {
    let asked = json!({"controlPlaneService": {"extraPorts": [{"name": "ssh", "port": 22}]}});
    Imitation::start(scene, RKE2, 0, asked, json!({})).await?;
    let ports = async || {
        let service = scene.all("Service").await?.pop().unwrap_or_default();
        Ok(json!(Vec::from_iter(service.list("/spec/ports").iter().map(|port| [&port["port"], &port["targetPort"]]))))
    };
    settles("three ports", json!([[6443, 6443], [22, 22], [9345, 9345]]), ports).await?;
    scene
        .api
        .patch("BerthCluster", "rke2-ports/rke2-ports", json!({"spec": {"controlPlaneService": {"extraPorts": null}}}))
        .await?;
    settles("two ports", json!([[6443, 6443], [9345, 9345]]), ports).await?;
});

scenario!(a_guest_that_the_kubelet_cannot_reach_gets_no_probe, "unprobed", |scene| {
    scene.hosts(&[("east", 64)]).await?;
    let interfaces = json!([{"name": "default", "binding": {"name": "l2bridge"}}]);
    let bound =
        json!({"domain": {"devices": {"interfaces": interfaces}}, "networks": [{"name": "default", "pod": {}}]});
    let rke2 = Imitation::start(scene, RKE2, 1, json!({}), with_instance(bound)).await?;
    let vm = rke2.add(1, None).await?;
    rke2.are_ready(1).await?;
    assert!(scene.get("VirtualMachine", &vm).await?["spec"]["template"]["spec"]["readinessProbe"].is_null());
});

scenario!(a_probe_that_keeps_failing_is_reported_and_the_keys_go_once_the_node_has_joined, "probed", |scene| {
    scene.host("h1", "east", 64, annotated("lab.example.com/drops-probes", "yes")).await?;
    let rke2 = Imitation::start(scene, RKE2, 1, persistent_addresses(), json!({})).await?;
    let vm = rke2.add(1, None).await?;
    assert!(scene.says("BerthMachine", "Ready", "ProbeFailing").await?.contains("port 6443"));
    scene.annotate_host("h1", "lab.example.com/drops-probes", Value::Null).await?;
    rke2.are_ready(1).await?;

    assert!(scene.get("BerthMachine", &vm).await?.is("BootstrapDataRemoved"));
    assert_eq!(scene.user_data(&vm).await?, "#cloud-config\n{}\n");
    scene.host("h2", "east", 64, json!({})).await?;
    scene.migrate(&vm).await?;
});
