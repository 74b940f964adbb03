//! Where a migration may take a machine, whoever starts it.

use berth_lab::manifests::Object;
use serde_json::{Value, json};

use crate::{actions::INSTANCE, drains::PULLS_SLOWLY, objects::*, scene::settles};

const ARCH: &str = "kubernetes.io/arch";

scenario!(m1_every_term_keeps_the_architecture_that_the_vm_booted_on, "m1", |scene| {
    scene.hosts(&[("east", 64)]).await?;
    let either = any_of([label_in(ARCH, &["amd64", "arm64"]), label_in("kubernetes.io/os", &["linux"])]);
    let affinity = json!({"requiredDuringSchedulingIgnoredDuringExecution": either});
    let vm = &scene.movable_machine(json!({"placement": {"nodeAffinity": affinity}})).await?;
    let instance = scene.get(INSTANCE, vm).await?;
    let has_one = |term: &serde_json::Value| term.list("/matchExpressions").contains(&label_in(ARCH, &["amd64"]));
    assert!(
        !fence(&instance).list("").is_empty() && fence(&instance).list("").iter().all(has_one),
        "{}",
        fence(&instance)
    );

    scene.host("h2", "east", 512, json!({"metadata": {"labels": {ARCH: "arm64"}}})).await?;
    assert!(!scene.migrates_to(vm, "h2").await?);
    scene.says("BerthMachine", "Migratable", "NoMigrationTarget").await?;
    scene.host("h3", "east", 8, json!({})).await?;
    scene.says("BerthMachine", "Migratable", "Ready").await?;
    scene.migrate(vm).await?;
    assert_eq!(scene.spread("web").await?, "h3:1");
});

scenario!(m3_a_vm_on_the_one_new_cpu_keeps_a_target, "m3", |scene| {
    // Each host has room for one, so the new one is used.
    scene.hosts(&[("east", 6); 3]).await?;
    let mut newer = cpu_labels("Icelake-Server");
    newer[format!("host-model-cpu.node.kubevirt.io/{CPU_MODEL}")] = json!(null);
    scene.host("h4", "east", 6, json!({"metadata": {"labels": newer}})).await?;
    scene.cluster(persistent_addresses()).await?;
    scene.pool("web", 4, json!({})).await?;
    scene.runs_as("web", "h1:1 h2:1 h3:1 h4:1").await?;
    assert_eq!(scene.get("VirtualMachineGroup", "m3").await?["spec"]["pools"][0]["cpuModel"], CPU_MODEL);

    scene.host("h5", "east", 6, json!({})).await?;
    settles("a target for every VM", [true; 4], async || {
        Ok(scene.all("BerthMachine").await?.iter().map(|machine| machine.is("Migratable")).collect::<Vec<_>>())
    })
    .await?;
    let instances = scene.all(INSTANCE).await?;
    let on_the_new = instances.iter().find(|instance| instance["status"]["nodeName"] == "m3-h4").unwrap();
    scene.migrate(on_the_new.name()).await?;
    assert_eq!(scene.spread("web").await?, "h1:1 h2:1 h3:1 h5:1");
});

scenario!(m6_a_vm_keeps_its_zone_and_its_nodes_host_label_follows_it, "m6", |scene| {
    scene.hosts(&[("east", 64)]).await?;
    let vm = &scene.movable_machine(json!({})).await?;
    let guest = scene.guest().await?;
    let label = async || Ok(guest.get("Node", vm).await?.label("berth.cluster.x-k8s.io/host").to_owned());
    settles("the Node's host label", "m6-h1", label).await?;
    scene.host("h2", "east", 8, json!({})).await?;
    scene.host("h3", "west", 512, json!({})).await?;

    assert!(!scene.migrates_to(vm, "h3").await?);
    scene.migrate(vm).await?;
    settles("the Node's host label", "m6-h2", label).await?;
    settles("the machine's place", json!(["m6-h2", "east"]), async || {
        let machine = scene.get("BerthMachine", vm).await?;
        Ok(json!([machine["status"]["host"], machine["status"]["failureDomain"]]))
    })
    .await?;
});

scenario!(m7_rebalancing_makes_one_move_and_then_stops, "m7", |scene| {
    scene.hosts(&[("east", 18)]).await?;
    scene.cluster(persistent_addresses()).await?;
    scene.pool("web", 4, json!({})).await?;
    scene.runs_as("web", "h1:4").await?;
    scene.apply([load("filler", "m7-h3", "62Gi")]).await?;
    for host in ["h2", "h3"] {
        scene.host(host, "east", 64, json!({})).await?;
    }
    scene.edit_pool("web", json!({"replicas": 6})).await?;
    scene.runs_as("web", "h1:4 h2:2").await?;
    scene.available(6).await?;

    let (_, proposal) = scene.berth(&["rebalance"]).await?;
    let moves: Vec<_> = proposal.list("/moves").iter().map(|step| (step.text("/from"), step.text("/to"))).collect();
    assert_eq!(moves, [("m7-h1", "m7-h2")]);
    assert_eq!(scene.spread("web").await?, "h1:4 h2:2");
    let (status, applied) = scene.berth(&["rebalance", "--apply"]).await?;
    assert_eq!((status, applied.list("/moves").len()), (0, 1));
    assert_eq!(scene.spread("web").await?, "h1:3 h2:3");
    let (status, again) = scene.berth(&["rebalance"]).await?;
    assert_eq!((status, &again["moves"]), (0, &json!([])));
});

scenario!(a_rebalance_that_is_killed_and_run_again_makes_its_move_once, "resumed", |scene| {
    scene.hosts(&[("east", 64)]).await?;
    scene.cluster(persistent_addresses()).await?;
    scene.pool("web", 2, json!({})).await?;
    scene.available(2).await?;
    scene.host("h2", "east", 64, annotated(PULLS_SLOWLY, "true")).await?;
    let migrations = async || Ok(scene.all("VirtualMachineInstanceMigration").await?.len());

    let (status, late) = scene.berth(&["rebalance", "--apply", "--timeout=3s"]).await?;
    assert_eq!((status, &late["moves"][0]["applied"]), (1, &json!(false)));
    settles("the migration to be cancelled", 0, migrations).await?;

    let mut first = scene.berth_command(&["rebalance", "--apply"])?.spawn()?;
    settles("the migration", 1, migrations).await?;
    first.kill().await?;
    let (_, left) = scene.berth(&["rebalance"]).await?;
    assert_eq!(Vec::from_iter(left.list("/moves").iter().map(|next| &next["underWay"])), [true]);

    let (again, healed) =
        tokio::join!(scene.berth(&["rebalance", "--apply"]), scene.annotate_host("h2", PULLS_SLOWLY, Value::Null));
    healed?;
    assert_eq!((again?.0, scene.spread("web").await?.as_str(), migrations().await?), (0, "h1:1 h2:1", 1));
});

scenario!(a_vm_stripped_of_its_fence_gets_it_back_with_no_restart, "stripped", |scene| {
    scene.hosts(&[("east", 64), ("west", 64)]).await?;
    let vm = &scene.movable_machine(json!({})).await?;
    let before = scene.get(INSTANCE, vm).await?;
    scene.edit_vm(vm, |_| json!({"template": {"spec": {"affinity": null}}})).await?;
    for kind in ["VirtualMachine", INSTANCE] {
        settles("the fence", fence(&before).clone(), async || Ok(fence(&scene.get(kind, vm).await?).clone())).await?;
    }
    scene.says("BerthMachine", "Fenced", "Ready").await?;
    assert_eq!(scene.get(INSTANCE, vm).await?.uid(), before.uid());
    assert!(!scene.get("VirtualMachine", vm).await?.is("RestartRequired"));
});
