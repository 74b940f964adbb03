//! What every backend must do: create, scale, roll, pause, move and delete. The move needs a second management
//! cluster, so what else needs one of its own is checked there too.

use anyhow::Result;
use berth_lab::{
    Settings,
    manifests::{Object, merged},
};
use serde_json::{Value, json};

use crate::{
    objects::*,
    platform::Platform,
    scene::{Scene, settles},
    tenants::{credentials_for, external},
};

fn released_with_no_kubevirt(lab: &mut Settings) {
    (lab.release, lab.has_kubevirt) = (Settings::from_environment().unwrap().release, false);
}

async fn move_to(from: &Scene, to: &Scene) -> Result<()> {
    let target = to.dir.join("kubeconfig");
    from.clusterctl(&["move", "-n", &from.id, "--to-kubeconfig", target.to_str().unwrap()], &[]).await?;
    from.has_none("BerthMachine").await?;
    to.available(4).await?;
    settles("every machine to be ready again", [true; 4], async || {
        Ok(to.all("BerthMachine").await?.iter().map(|machine| machine.is("Ready")).collect::<Vec<_>>())
    })
    .await?;
    to.says("VirtualMachineGroup", "Ready", "Placed").await.map(drop)
}

/// A Cluster whose VMs run in the management cluster is paused by a move, and then stays.
async fn cannot_move(from: &Scene, to: &Scene) -> Result<()> {
    let target = to.dir.join("kubeconfig");
    let args = ["move", "-n", &from.id, "--to-kubeconfig", target.to_str().unwrap()];
    let waits = async {
        assert!(from.says("BerthCluster", "Paused", "Paused").await?.contains("set spec.paused to false"));
        // clusterctl looks again after five seconds, and gives up only after minutes.
        tokio::time::sleep(std::time::Duration::from_secs(8)).await;
        anyhow::Ok(())
    };
    tokio::select! {
        ended = from.clusterctl(&args, &[]) => anyhow::bail!("the move was not held back: {ended:?}"),
        waited = waits => waited?,
    }
    assert_eq!(to.api.list("Cluster", &from.id, "").await?.len(), 0);
    from.api.patch("Cluster", &from.key(&from.id), json!({"spec": {"paused": false}})).await?;
    from.says("BerthCluster", "Paused", "NotPaused").await.map(drop)
}

async fn holds(platform: Platform, id: &str, shared: &Scene, second: &Scene) -> Result<()> {
    let infrastructure = &shared.beside(&format!("{id}-vms")).await?;
    let name = |pool: &str| format!("{id}-{pool}");
    let home = &shared.beside(id).await?;
    let away = &second.beside(id).await?;
    let a = &name("a");
    let b = &name("b");

    // Create.
    platform.furnish(infrastructure, &["east", "west"]).await?;
    let kubeconfig = credentials_for(platform, infrastructure, "tenant", true).await?;
    home.apply([secret("infra", json!({"kubeconfig": kubeconfig.to_string()}))]).await?;
    let mut network = json!({});
    let mut spec = platform.cluster(external(&infrastructure.id));
    if platform == Platform::KubeVirt {
        infrastructure.apply([vlan(None)]).await?;
        home.apply([address_pool("vlan", &["127.8.4.10", "127.8.4.11", "127.8.4.12", "127.8.4.13"])]).await?;
        network = on_vlan([from_pool("vlan", None)]);
        // A zone's own Secret must move too.
        let kubeconfig = credentials_for(platform, infrastructure, "west", true).await?;
        home.apply([secret("west", json!({"kubeconfig": kubeconfig.to_string()}))]).await?;
        let west = merged(zone_on("west", "west", &infrastructure.id), json!({"controlPlane": false}));
        spec["zones"] = json!([{"name": "east"}, west]);
    }
    home.apply(pool(id, a, 2, platform.machine(infrastructure, network))).await?;
    home.apply(pool(id, b, 1, platform.machine(infrastructure, json!({"disks": [{"name": "data", "size": "20Gi"}]}))))
        .await?;
    home.cluster(spec).await?;
    home.api
        .patch(
            "Secret",
            &home.key("bootstrap"),
            json!({"metadata": {"labels": {"clusterctl.cluster.x-k8s.io/move": ""}}}),
        )
        .await?;
    home.available(3).await?;
    let zones = [home.zone_of(a).await?, home.zone_of(b).await?];
    assert_ne!(zones[0], zones[1]);

    // Scale and roll.
    let old: Vec<_> = home.of_pool("Machine", b).await?.iter().map(|machine| machine.name().into()).collect();
    home.edit_pool(a, json!({"replicas": 3})).await?;
    home.upgrade(b).await?;
    home.are_gone(&old).await?;
    home.available(4).await?;
    platform.runs_in(infrastructure, a, &format!("{}:3", zones[0])).await?;
    platform.runs_in(infrastructure, b, &format!("{}:1", zones[1])).await?;

    // Pause. A deletion raises the generation, so the condition shows when Berth has seen it.
    let victim = home.of_pool("Machine", a).await?.remove(0);
    let pause = |paused| json!({"spec": {"paused": paused}});
    home.api.patch("Cluster", &home.key(id), pause(true)).await?;
    home.says("BerthCluster", "Paused", "Paused").await?;
    home.api.delete("Machine", &victim.key()).await?;
    home.api.delete("BerthMachine", &victim.key()).await?;
    settles("Berth to see it", true, async || {
        let machine = home.get("BerthMachine", victim.name()).await?;
        Ok(machine.is("Paused")
            && machine.condition("Paused")["observedGeneration"] == machine["metadata"]["generation"])
    })
    .await?;
    assert!(!infrastructure.get(platform.vm_kind(), victim.name()).await?.is_deleting());
    home.api.patch("Cluster", &home.key(id), pause(false)).await?;
    home.are_gone(&[victim.name().into()]).await?;
    home.available(4).await?;

    // Move, there and back.
    let writes = || {
        let is_write = |event: &Value| {
            event["objectRef"]["namespace"] == infrastructure.id && !matches!(event.text("/verb"), "get" | "list")
        };
        anyhow::Ok(infrastructure.requests()?.into_iter().filter(is_write).collect::<Vec<_>>())
    };
    if platform == Platform::KubeVirt {
        settles("every fence", true, async || {
            Ok(home.all("BerthMachine").await?.iter().all(|machine| machine.is("Fenced")))
        })
        .await?;
    }
    let before = (
        platform.vms(infrastructure).await?,
        writes()?.len(),
        home.get("VirtualMachineGroup", id).await?["spec"].take(),
    );
    let claimed = async |scene: &Scene| {
        let given = scene.all("IPAddress").await?;
        anyhow::Ok(Vec::from_iter(
            given.iter().map(|address| format!("{} {}", address.name(), address.text("/spec/address"))),
        ))
    };
    settles("an address each", if platform == Platform::KubeVirt { 3 } else { 0 }, async || {
        Ok(claimed(home).await?.len())
    })
    .await?;
    let addresses = claimed(home).await?;
    for (from, to) in [(home, away), (away, home)] {
        move_to(from, to).await?;
        assert_eq!((&claimed(to).await?, from.names("IPAddressClaim").await?.len()), (&addresses, 0));
        assert_eq!(to.get("VirtualMachineGroup", id).await?["spec"], before.2);
        assert!(to.get("Secret", "infra").await.is_ok() && from.get("Secret", "infra").await.is_err());
        assert_eq!((&platform.vms(infrastructure).await?, &writes()?[before.1..]), (&before.0, &[][..]));
    }
    home.edit_pool(b, json!({"replicas": 2})).await?;
    platform.runs_in(infrastructure, b, &format!("{}:2", zones[1])).await?;

    // Delete.
    home.retire(id).await?;
    home.has_none("Cluster").await?;
    assert_eq!(claimed(home).await?, [""; 0]);
    assert!(home.get("Secret", "infra").await?.list("/metadata/finalizers").is_empty());
    platform.leaves_nothing(infrastructure).await
}

/// Installs the same release under a higher version.
async fn upgrade_provider(scene: &Scene) -> Result<()> {
    let repository = scene.dir.join("clusterctl/infrastructure-berth");
    let newer = concat!("v", env!("CARGO_PKG_VERSION_MAJOR"), ".", env!("CARGO_PKG_VERSION_MINOR"), ".999");
    std::fs::create_dir(repository.join(newer))?;
    for file in ["metadata.yaml", "infrastructure-components.yaml"] {
        std::fs::copy(
            repository.join(concat!("v", env!("CARGO_PKG_VERSION"))).join(file),
            repository.join(newer).join(file),
        )?;
    }
    let image = [("BERTH_MANAGER_IMAGE", "example.invalid/berth:newer")];
    scene.clusterctl(&["upgrade", "apply", "--infrastructure", &format!("berth:{newer}")], &image).await?;
    let deployment = scene.api.get("Deployment", "berth-system/berth-manager").await?;
    assert_eq!(deployment.text("/spec/template/spec/containers/0/image"), image[0].1);
    scene.crash_manager().await?;
    settles("its caches", true, async || Ok(scene.manager_page("/readyz").await?.starts_with("HTTP/1.0 200"))).await
}

/// Adds the field `later` to a CRD, at `pointer` below the schema's top properties.
async fn widen(scene: &Scene, plural: &str, pointer: &str) -> Result<()> {
    let mut crd =
        scene.api.get("CustomResourceDefinition", &format!("{plural}.infrastructure.cluster.x-k8s.io")).await?;
    let schema = crd.pointer_mut(&format!("/spec/versions/0/schema/openAPIV3Schema/properties{pointer}")).unwrap();
    berth_lab::manifests::merge(schema, json!({"properties": {"later": {"type": "string"}}}));
    scene.api.patch("CustomResourceDefinition", crd.name(), json!({"spec": crd["spec"]})).await.map(drop)
}

/// Leaves what a rollback leaves: CRDs and objects with fields that this release does not know. Each field is set
/// right after its CRD changes, while the manager's open watch still prunes by the old schema.
async fn add_later_fields(scene: &Scene, machine: &str) -> Result<()> {
    let api = &scene.api;
    let cluster = &scene.key(&scene.id);
    let is_kept = async |field: usize| Ok(later_fields(scene, machine).await?[field] == "kept");

    widen(scene, "berthmachines", "/status").await?;
    settles("the machine's later field", true, async || {
        api.patch_status("BerthMachine", &scene.key(machine), json!({"later": "kept", "conditions": null})).await?;
        is_kept(2).await
    })
    .await?;

    widen(scene, "berthclusters", "/spec").await?;
    settles("the cluster's later field", true, async || {
        api.patch("BerthCluster", cluster, json!({"spec": {"later": "kept"}})).await?;
        is_kept(1).await
    })
    .await?;

    let record = scene.get("VirtualMachineGroup", &scene.id).await?["spec"]["pools"][0].take();
    let pools = [merged(record, json!({"later": "kept"}))];
    widen(scene, "virtualmachinegroups", "/spec/properties/pools/items").await?;
    settles("the group's later field", true, async || {
        api.patch("VirtualMachineGroup", cluster, json!({"spec": {"pools": pools}})).await?;
        is_kept(0).await
    })
    .await
}

async fn later_fields(scene: &Scene, machine: &str) -> Result<[String; 3]> {
    Ok([
        scene.get("VirtualMachineGroup", &scene.id).await?.text("/spec/pools/0/later").into(),
        scene.get("BerthCluster", &scene.id).await?.text("/spec/later").into(),
        scene.get("BerthMachine", machine).await?.text("/status/later").into(),
    ])
}

scenario!(l5_both_backends_keep_the_contract_and_an_upgrade_touches_no_vm, "second", alone released_with_no_kubevirt, |second| {
    let shared = &Scene::new("contract", None).await?;
    let platform = Platform::VmOperator;
    let local = async {
        platform.furnish(second, &["east", "west"]).await?;
        second.cluster(platform.cluster(json!({}))).await?;
        second.apply(pool("second", "a", 1, vsphere_machine(json!({})))).await?;
        second.available(1).await?;
        cannot_move(second, shared).await
    };
    tokio::try_join!(holds(Platform::KubeVirt, "kv", shared, second), holds(platform, "vs", shared, second), local)?;

    let machine = &second.names("Machine").await?.remove(0);
    upgrade_provider(second).await?;
    add_later_fields(second, machine).await?;
    second.apply(pool("second", "b", 1, vsphere_machine(json!({})))).await?;
    second.available(2).await?;
    assert_eq!(later_fields(second, machine).await?, ["kept"; 3]);
    assert_eq!(second.writes_to("virtualmachines")?, 2, "each VM was created, and never written again");
});
