//! Hosts that fall silent under machines with data.

use anyhow::{Context, Result};
use berth_lab::manifests::{self, Object, merged};
use serde_json::{Value, json};

use crate::{
    actions::{INSTANCE, out_of_service},
    drains::crowd,
    objects::*,
    platform::Platform::KubeVirt,
    scene::{Scene, settles},
    shipping::generate_as,
};

impl Scene {
    /// Waits until health checks skip a Machine, or no longer do.
    pub(crate) async fn is_spared(&self, machine: &str, expected: bool) -> Result<()> {
        settles(&format!("health checks to skip {machine}"), expected, async || {
            Ok(!self.get("Machine", machine).await?.annotation("cluster.x-k8s.io/skip-remediation").is_empty())
        })
        .await
    }

    /// The name of a pool's first Machine.
    pub(crate) async fn machine_of(&self, pool: &str) -> Result<String> {
        Ok(self.of_pool("Machine", pool).await?.first().context("the pool has no Machine")?.name().into())
    }

    /// The uid of a machine's data disk, which must not be on its way out.
    pub(crate) async fn data_of(&self, machine: &str) -> Result<String> {
        let name = format!("{machine}-data");
        let claim = self.get("PersistentVolumeClaim", &name).await?;
        assert!(!claim.is_deleting() && !self.get("DataVolume", &name).await?.is_deleting(), "{name} is being deleted");
        Ok(claim.uid().into())
    }

    /// Waits until a Machine's Node is silent, and then makes that silence older than any check's timeout.
    pub(crate) async fn outlast_checks(&self, machine: &str) -> Result<()> {
        let guest = self.guest().await?;
        settles("the Node to fall silent", false, async || Ok(guest.get("Node", machine).await?.is("Ready"))).await?;
        let mut conditions = guest.get("Node", machine).await?.list("/status/conditions").to_vec();
        for condition in &mut conditions {
            condition["lastTransitionTime"] = "2020-01-01T00:00:00Z".into();
        }
        guest.patch_status("Node", machine, json!({"conditions": conditions})).await
    }

    /// The names of this scene's leftovers of one kind.
    pub(crate) async fn leftovers(&self, kind: &str) -> Result<Vec<String>> {
        let (_, report) = self.berth(&["orphans"]).await?;
        let of_kind = report.list("/orphans").iter().filter(|orphan| orphan["kind"] == kind);
        Ok(of_kind.map(|orphan| orphan.text("/name").into()).collect())
    }

    async fn apply_shipped_checks(&self) -> Result<()> {
        let shipped = manifests::parse(&generate_as(self, &self.id, "").await?)?;
        self.apply(shipped.into_iter().filter(|object| object["kind"] == "MachineHealthCheck")).await
    }
}

fn in_zone(zone: &str) -> Value {
    json!({"template": {"spec": {"failureDomain": zone}}})
}

scenario!(a_silent_rack_costs_no_disk_and_a_pool_with_no_data_still_heals, "rack", |scene| {
    scene.hosts(&[("rack-a", 64), ("rack-b", 64)]).await?;
    scene.cluster(json!({})).await?;
    for (pool, zone, changes, replicas) in [
        ("rack-db", "rack-a", data_disk(), 1),
        ("rack-web", "rack-a", json!({}), 1),
        ("rack-app", "rack-b", json!({}), 3),
    ] {
        scene.pool(pool, 0, changes).await?;
        scene.edit_pool(pool, merged(in_zone(zone), json!({"replicas": replicas}))).await?;
    }
    scene.available(5).await?;
    scene.apply_shipped_checks().await?;
    let db = scene.machine_of("rack-db").await?;
    let web = scene.machine_of("rack-web").await?;
    let data = scene.data_of(&db).await?;

    let forecast = scene.what_if(&["lose", &format!("{ZONE}=rack-a")]).await?.report;
    assert_eq!([&forecast["blocked"]["machine"], &forecast["blocked"]["reason"]], [db.as_str(), "HostDown"]);

    scene.set_ready("h1", "Unknown").await?;
    scene.is_spared(&db, true).await?;
    let message = scene.says("BerthMachine", "Remediable", "DisksWouldBeLost").await?;
    assert!(["rack-h1", "out-of-service", "drain-replace"].iter().all(|word| message.contains(word)), "{message}");
    scene.outlast_checks(&db).await?;
    scene.outlast_checks(&web).await?;
    scene.are_gone(&[web]).await?;
    assert!(!scene.get("Machine", &db).await?.is_deleting());

    scene.set_ready("h1", "True").await?;
    scene.available(5).await?;
    scene.is_spared(&db, false).await?;
    assert_eq!(scene.data_of(&db).await?, data);

    // Once the outage is over, a person's deletion takes the disks as ever.
    scene.api.delete("Machine", &scene.key(&db)).await?;
    scene.are_gone(std::slice::from_ref(&db)).await?;
    assert_eq!(scene.api.find("DataVolume", &scene.key(&format!("{db}-data"))).await?, None);
});

scenario!(a_machine_that_is_deleted_in_an_outage_leaves_its_data_unless_its_pool_says_always, "kept", |scene| {
    let disks = merged(root_disk(), data_disk());
    crowd(scene, json!({}), &[("kept-db", disks.clone()), ("kept-cache", disks)]).await?;
    scene.apply_shipped_checks().await?;
    let db = scene.machine_of("kept-db").await?;
    let cache = scene.machine_of("kept-cache").await?;
    let data = scene.data_of(&db).await?;

    scene.set_ready("h1", "Unknown").await?;
    scene.is_spared(&cache, true).await?;
    scene.api.patch("MachineDeployment", &scene.key("kept-cache"), annotated(DRAIN_REPLACE, "Always")).await?;
    scene.is_spared(&cache, false).await?;
    scene.outlast_checks(&cache).await?;
    scene.api.delete("Machine", &scene.key(&db)).await?;
    scene.are_gone(&[db.clone(), cache]).await?;

    scene.set_ready("h1", "True").await?;
    scene.available(2).await?;
    settles("the leftovers", [format!("{db}-data")], async || scene.leftovers("DataVolume").await).await?;
    settles("the old VMs to go", [""; 0], async || scene.leftovers("VirtualMachine").await).await?;
    assert_eq!(scene.data_of(&db).await?, data);
});

scenario!(data_outlasts_an_outage_that_began_and_ended_while_berth_was_away, "away", |scene| {
    crowd(scene, json!({}), &[("away", data_disk())]).await?;
    scene.apply_shipped_checks().await?;
    let machine = scene.machine_of("away").await?;
    let data = scene.data_of(&machine).await?;
    let pause = async |value: Value| {
        scene.api.patch("BerthMachine", &scene.key(&machine), annotated("cluster.x-k8s.io/paused", value)).await
    };

    pause("".into()).await?;
    scene.says("BerthMachine", "Paused", "Paused").await?;
    scene.set_ready("h1", "Unknown").await?;
    scene.outlast_checks(&machine).await?;
    settles("the check to act", true, async || Ok(scene.get("Machine", &machine).await?.is_deleting())).await?;
    scene.set_ready("h1", "True").await?;
    pause(Value::Null).await?;

    scene.are_gone(std::slice::from_ref(&machine)).await?;
    assert_eq!(scene.data_of(&machine).await?, data);
    assert_eq!(scene.leftovers("PersistentVolumeClaim").await?, [format!("{machine}-data")]);
});

scenario!(a_fenced_hosts_machines_restart_elsewhere_if_their_disks_and_address_can_follow, "fenced", |scene| {
    let local = late_class("fenced-local", json!({"parameters": {"topologyKey": HOSTNAME}}));
    scene.api.apply(&local).await?;
    let shared = merged(root_disk(), data_disk());
    let once = json!({"kubevirt": {"virtualMachineTemplate": {"spec": {"runStrategy": "Once"}}}});
    let tied = json!({"disks": [{"name": "data", "size": "10Gi", "storageClassName": "fenced-local"}]});
    let pools = [
        ("fenced-db", shared.clone()),
        ("fenced-once", merged(shared, once)),
        ("fenced-tied", merged(root_disk(), tied)),
    ];
    crowd(scene, persistent_addresses(), &pools).await?;
    scene.apply_shipped_checks().await?;
    let mut machines = Vec::new();
    for (pool, _) in pools {
        let machine = scene.machine_of(pool).await?;
        machines.push((scene.data_of(&machine).await?, machine));
    }

    scene.set_ready("h1", "Unknown").await?;
    for (_, machine) in &machines {
        scene.is_spared(machine, true).await?;
        scene.outlast_checks(machine).await?;
    }
    scene.edit_host("h1", out_of_service()).await?;
    scene.are_gone(&[machines[2].1.clone()]).await?;
    scene.available(3).await?;
    for (data, machine) in &machines {
        assert_eq!(&scene.data_of(machine).await?, data);
    }
    for (_, machine) in &machines[..2] {
        assert_eq!(scene.get(INSTANCE, machine).await?["status"]["nodeName"], scene.node("h2"));
        scene.is_spared(machine, false).await?;
    }

    // A Node that is deleted is fenced too.
    scene.host("h3", "east", 64, json!({})).await?;
    scene.set_ready("h2", "Unknown").await?;
    scene.is_spared(&machines[1].1, true).await?;
    scene.api.delete("Node", &scene.node("h2")).await?;
    for (pool, (data, machine)) in ["fenced-db", "fenced-once"].into_iter().zip(&machines) {
        scene.runs_as(pool, "h3:1").await?;
        assert_eq!(&scene.data_of(machine).await?, data);
    }
});

scenario!(berths_own_restart_of_a_vm_is_no_cause_for_a_warning, "calm", |scene| {
    crowd(scene, persistent_addresses(), &[("calm", merged(gpu_machine(), root_disk()))]).await?;
    let machine = scene.machine_of("calm").await?;
    // The old instance lingers, as a real one does while its guest shuts down.
    let instance = scene.get(INSTANCE, &machine).await?;
    let linger = async |finalizers: Value| {
        scene.api.patch(INSTANCE, &instance.key(), json!({"metadata": {"finalizers": finalizers}})).await
    };
    let held = [instance.list("/metadata/finalizers"), &["lab.example.com/shutting-down".into()]].concat();
    linger(held.into()).await?;

    let _drain = scene.start_drain("h1")?;
    settles("the instance to end", "Succeeded", async || {
        Ok(scene.get(INSTANCE, &machine).await?["status"]["phase"].take())
    })
    .await?;
    let ready = async || anyhow::Ok(scene.get("BerthMachine", &machine).await?.condition("Ready").clone());
    settles("the machine to report that", "False", async || Ok(ready().await?["status"].take())).await?;
    assert_eq!(ready().await?["reason"], "VMStarting");
    linger(Value::Null).await?;
    scene.runs_as("calm", "h2:1").await?;
    scene.available(1).await?;
    let advice =
        scene.all("Event").await?.into_iter().filter(|event| event.text("/message").contains("delete the Machine"));
    assert_eq!(Vec::from_iter(advice), [] as [Value; 0]);
});

scenario!(machines_that_wait_for_room_use_up_no_health_checks_limit, "limit", |scene| {
    scene.hosts(&[("east", 16)]).await?;
    scene.cluster(json!({})).await?;
    scene.pool("limit-web", 1, json!({})).await?;
    scene.available(1).await?;
    scene.apply_shipped_checks().await?;
    scene.pool("limit-big", 2, json!({"memory": "32Gi"})).await?;
    scene.says("BerthMachine", "Ready", "NeverFits").await?;

    let dead = scene.machine_of("limit-web").await?;
    let launcher = scene.of_pool("Pod", "limit-web").await?.remove(0);
    scene.api.patch_status("Pod", &launcher.key(), json!({"phase": "Failed"})).await?;
    scene.are_gone(&[dead]).await?;

    scene.host("h2", "east", 128, json!({})).await?;
    scene.available(3).await?;
    for machine in scene.names("Machine").await? {
        scene.is_spared(&machine, false).await?;
    }
});

scenario!(a_cluster_that_is_deleted_in_an_outage_takes_its_disks_along, "asked", |scene| {
    crowd(scene, json!({}), &[("asked", data_disk())]).await?;
    scene.set_ready("h1", "Unknown").await?;
    scene.says("BerthMachine", "Ready", "HostDown").await?;
    scene.retire("asked").await?;
    scene.has_none("Machine").await?;
    scene.set_ready("h1", "True").await?;
    KubeVirt.leaves_nothing(scene).await?;
});
