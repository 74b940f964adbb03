//! Hosts that die with their VMs, and guests that fall silent.

use berth_lab::manifests::{self, Object};
use serde_json::json;

use crate::{
    actions::{INSTANCE, out_of_service},
    drains::crowd,
    objects::*,
    platform::Platform::KubeVirt,
    scene::settles,
    shipping::generate_as,
    tenants::{external, released_role},
};

scenario!(a_machine_on_a_dead_host_goes_before_its_vm_unless_it_names_a_claim, "dead-host", |scene| {
    scene.apply(bound_claim("dead-host", "ledger", "ReadWriteOnce", json!(null))).await?;
    let ledger = json!({"disks": [{"name": "ledger", "claimName": "ledger"}]});
    crowd(scene, json!({}), &[("web", root_disk()), ("db", ledger)]).await?;
    let [web, db] = [scene.of_pool("Machine", "web").await?.remove(0), scene.of_pool("Machine", "db").await?.remove(0)];
    let forecast = scene.what_if(&["lose", "kubernetes.io/hostname=dead-host-h1"]).await?.report;
    assert_eq!([&forecast["blocked"]["machine"], &forecast["blocked"]["reason"]], [db.name(), "HostDown"]);

    scene.set_ready("h1", "Unknown").await?;
    assert!(scene.says("BerthMachine", "Ready", "HostDown").await?.contains("dead-host-h1"));
    scene.says("VirtualMachineGroup", "Ready", "HostDown").await?;
    for machine in [&web, &db] {
        scene.api.delete("Machine", &machine.key()).await?;
    }
    scene.are_gone(&[web.name().into()]).await?;
    scene.runs_as("web", "h1:1 h2:1").await?;
    assert!(scene.get("VirtualMachine", web.name()).await?.is_deleting());
    assert!(scene.get("Secret", &format!("{}-userdata", web.name())).await.is_err());
    settles("the other machine to name the remedy", true, async || {
        let machine = scene.get("BerthMachine", db.name()).await?;
        Ok(["claim ledger", "dead-host-h1", "out-of-service"]
            .iter()
            .all(|word| machine.condition("Ready").text("/message").contains(word)))
    })
    .await?;
    assert_eq!(scene.writes_to("pods")?, 0);

    scene.edit_host("h1", out_of_service()).await?;
    scene.runs_as("db", "h2:1").await?;
    scene.retire("dead-host").await?;
    KubeVirt.leaves_nothing(scene).await?;
});

scenario!(where_hosts_cannot_be_read_a_machine_waits_for_its_vm_and_names_the_remedy, "unseen-loss", |scene| {
    scene.hosts(&[("east", 64)]).await?;
    let tenant = &scene.beside("unseen-loss-tenant").await?;
    let kubeconfig = released_role(scene, "namespace-only").await?;
    tenant.apply([secret("infra", json!({"kubeconfig": kubeconfig.to_string()}))]).await?;
    tenant.cluster(external(&scene.id)).await?;
    tenant.apply(lone_machine(&tenant.id, "unseen-loss", scene.machine_spec(json!({})))).await?;
    tenant.available(1).await?;

    scene.set_ready("h1", "Unknown").await?;
    tenant.says("BerthMachine", "Ready", "HostDown").await?;
    tenant.api.delete("Machine", &tenant.key("unseen-loss")).await?;
    let message = tenant.says("BerthMachine", "Ready", "Deleting").await?;
    assert!(message.contains("unseen-loss-h1") && message.contains("out-of-service"), "{message}");
    assert_eq!(scene.all(INSTANCE).await?.len(), 1);
    scene.edit_host("h1", out_of_service()).await?;
    tenant.has_none("Machine").await?;
});

scenario!(the_shipped_health_checks_replace_one_silent_machine_and_not_all, "outage", |scene| {
    scene.hosts(&[("east", 64)]).await?;
    scene.cluster(json!({})).await?;
    scene.pool("outage", 2, json!({})).await?;
    scene.available(2).await?;
    let guest = scene.guest().await?;
    let machines = scene.names("Machine").await?;
    let report = async |node: &str, status: &str| {
        let ready = json!({"type": "Ready", "status": status, "lastTransitionTime": "2020-01-01T00:00:00Z"});
        let mut conditions = guest.get("Node", node).await?.list("/status/conditions").to_vec();
        conditions.retain(|condition| condition["type"] != "Ready");
        conditions.push(ready);
        guest.patch_status("Node", node, json!({"conditions": conditions})).await
    };
    for machine in &machines {
        report(machine, "Unknown").await?;
    }
    settles("Cluster API to see that", [false; 2], async || {
        Ok(scene.all("Machine").await?.iter().map(|machine| machine.is("NodeReady")).collect::<Vec<_>>())
    })
    .await?;
    let shipped = manifests::parse(&generate_as(scene, "outage", "").await?)?;
    scene.apply(shipped.into_iter().filter(|object| object["kind"] == "MachineHealthCheck")).await?;
    settles("the workers' checks to hold back", 2, async || {
        let checks = scene.all("MachineHealthCheck").await?;
        Ok(checks.iter().filter(|check| check.condition("RemediationAllowed")["status"] == "False").count())
    })
    .await?;
    assert_eq!(scene.names("Machine").await?, machines);
    let forecast = scene.what_if(&["lose", "kubernetes.io/hostname=outage-h1"]).await?;
    assert_eq!(forecast.report["blocked"]["reason"], "RemediationLimited");

    report(&machines[0], "True").await?;
    scene.are_gone(&machines[1..]).await?;
    scene.available(2).await?;
    assert!(!scene.get("Machine", &machines[0]).await?.is_deleting());
});
