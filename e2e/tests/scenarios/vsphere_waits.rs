//! VM Operator's waits, and its refusals.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::Result;
use berth_lab::manifests::{Object, merged};
use futures::TryStreamExt;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::{
    objects::*,
    platform::Platform::VmOperator,
    scene::{Scene, settles},
    vsphere::{OUR_GROUP, VM, drs},
};

const POOLS: [&str; 3] = ["batch", "db", "web"];

impl Scene {
    /// How many VMs Berth has created, and how many it has deleted.
    fn vms_made_and_deleted(&self) -> Result<[usize; 2]> {
        let requests = self.requests()?;
        let is_done = |event: &&Value| {
            event["objectRef"]["namespace"] == self.id
                && event["objectRef"]["resource"] == "virtualmachines"
                && event["responseStatus"]["code"].as_u64().is_some_and(|code| code < 300)
        };
        Ok(["create", "delete"]
            .map(|verb| requests.iter().filter(is_done).filter(|event| event["verb"] == verb).count()))
    }

    /// A data disk whose class binds at once.
    async fn immediate_disk(&self) -> Result<Value> {
        let class = json!({"provisioner": "csi.vsphere.vmware.com", "volumeBindingMode": "Immediate"});
        self.apply([object("storage.k8s.io/v1", "StorageClass", &self.id, class)]).await?;
        Ok(json!({"disks": [{"name": "data", "size": "5Gi", "storageClassName": self.id}]}))
    }

    /// Waits until every machine gives this reason, with these words.
    async fn all_say(&self, count: usize, reason: &str, words: &str) -> Result<()> {
        settles(&format!("{count} machines to say {reason}: {words}"), count, async || {
            let machines = self.all("BerthMachine").await?;
            let ready = machines.iter().map(|machine| machine.condition("Ready"));
            Ok(ready.filter(|ready| ready["reason"] == reason && ready.text("/message").contains(words)).count())
        })
        .await
    }

    async fn runs_in_three_zones_with_each_vm_made_once(&self) -> Result<()> {
        self.available(3).await?;
        let mut zones = Vec::new();
        for pool in POOLS {
            zones.push(VmOperator.zones(self, pool).await?);
        }
        zones.sort();
        assert_eq!(zones, ["a:1", "b:1", "c:1"], "{}", self.id);
        assert_eq!(self.vms_made_and_deleted()?, [3, 0], "{}", self.id);
        Ok(())
    }

    /// Zone a is full and says so at this step. The pool db has two machines.
    async fn with_full_zone(&self, step: &str, room_in_b: Option<u32>, changes: Value) -> Result<()> {
        let full = merged(zone("a", Some(0)), annotated("lab.example.com/refuses-at", step));
        self.apply([full, zone("b", room_in_b), vm_class()]).await?;
        self.cluster(VmOperator.cluster(json!({}))).await?;
        // Cluster API makes Machines one by one. A refusal before the second had its VM would spare it the first zone.
        self.tell_supervisor("waits", "policies").await?;
        self.vsphere_pool("db", 2, changes).await?;
        settles("both VMs", 2, async || Ok(self.all(VM).await?.len())).await?;
        self.tell_supervisor("waits", "").await
    }
}

/// Each wait, in the order in which a VM meets them, with the reason and words that its machine gives.
const WAITS: [(&str, &str, &str); 5] = [
    ("policies", "WaitingForPlacement", "still being evaluated"),
    ("claims", "WaitingForVolumes", "is not bound"),
    ("vcenter", "WaitingForPlacement", "connection refused"),
    ("image", "WaitingForImage", "cached files not ready"),
    ("volumes", "WaitingForVolumes", "volume data is not attached"),
];

async fn waits_out(scene: Scene, release: &str, waits: &[(&str, &str, &str)]) -> Result<()> {
    let names = |waits: &[(&str, &str, &str)]| Vec::from_iter(waits.iter().map(|(name, ..)| *name)).join(" ");
    scene.tell_supervisor("release", release).await?;
    scene.tell_supervisor("waits", &names(waits)).await?;
    let disk = scene.immediate_disk().await?;
    for pool in POOLS {
        scene.vsphere_pool(pool, 1, disk.clone()).await?;
    }
    scene.supervisor(json!({})).await?;
    for (at, (_, reason, words)) in waits.iter().enumerate() {
        scene.all_say(3, reason, words).await?;
        scene.tell_supervisor("waits", &names(&waits[at + 1..])).await?;
    }
    scene.runs_in_three_zones_with_each_vm_made_once().await
}

scenario!(no_wait_costs_a_pool_its_zone_singly_or_together, "vs-waits", |scene| {
    let mut runs = Vec::new();
    for wait in WAITS.chunks(1) {
        runs.push(waits_out(scene.beside(&format!("vs-waits-{}", wait[0].0)).await?, "later", wait));
    }
    runs.push(waits_out(scene.beside("vs-waits-later").await?, "later", &WAITS));
    runs.push(waits_out(scene.beside("vs-waits-v1-10").await?, "v1.10.0", &WAITS));
    futures::future::try_join_all(runs).await?;
});

scenario!(a_batch_waits_for_its_policies_longer_than_for_drs, "vs-batch-wait", |scene| {
    scene.tell_supervisor("waits", "policies").await?;
    for pool in POOLS {
        scene.vsphere_pool(pool, 1, json!({})).await?;
    }
    scene.supervisor(drs()).await?;
    // A machine first reports such a wait after 20 seconds, which is past the lab's --drs-timeout.
    scene.all_say(3, "WaitingForPlacement", "still being evaluated").await?;
    scene.tell_supervisor("waits", "").await?;
    scene.runs_in_three_zones_with_each_vm_made_once().await?;
});

scenario!(each_refusal_before_creation_sends_the_pool_to_another_zone, "vs-refused", |scene| {
    let moves = async |id: &str, release: &str, step: &str, words: &str| {
        let scene = scene.beside(id).await?;
        scene.tell_supervisor("release", release).await?;
        scene.with_full_zone(step, None, json!({})).await?;
        VmOperator.runs_in(&scene, "db", "b:2").await?;
        let told = scene.event("ZoneRefused").await?;
        assert!(told.contains("zone a") && told.contains(words), "{id}: {told}");
        assert_eq!(scene.vms_made_and_deleted()?, [4, 2], "{id}");
        anyhow::Ok(())
    };
    futures::try_join!(
        moves("vs-refused-condition", "v1.10.0", "", "faults:"),
        moves("vs-refused-event", "later", "", "faults:"),
        moves("vs-refused-candidates", "later", "candidates", "no placement candidates"),
        moves("vs-refused-creation", "later", "creation", "Insufficient disk space"),
    )?;
});

scenario!(a_vm_that_exists_in_vcenter_is_never_deleted_to_try_another_zone, "vs-power-on", |scene| {
    scene.with_full_zone("power-on", None, json!({})).await?;
    scene.all_say(2, "VMUnschedulable", "sufficient memory").await?;
    scene.says(OUR_GROUP, "Ready", "VMUnschedulable").await?;
    let machines = scene.names("Machine").await?;
    scene.api.delete("Machine", &scene.key(&machines[0])).await?;
    scene.all_say(1, "VMUnschedulable", "delete the pool's Machines").await?;
    assert_eq!(scene.vms_made_and_deleted()?, [2, 1]);

    scene.api.delete("Machine", &scene.key(&machines[1])).await?;
    VmOperator.runs_in(scene, "db", "b:2").await?;
    assert_eq!(scene.vms_made_and_deleted()?, [4, 2]);
});

scenario!(a_pool_with_a_disk_stays_and_starts_when_there_is_room, "vs-disk-stays", |scene| {
    scene.with_full_zone("", None, scene.immediate_disk().await?).await?;
    scene.all_say(2, "VMUnschedulable", "faults:").await?;
    settles("the record", json!(["a"]), async || {
        Ok(scene.get(OUR_GROUP, &scene.id).await?["spec"]["pools"][0]["refusedZones"].take())
    })
    .await?;
    scene.apply([zone("a", None)]).await?;
    VmOperator.runs_in(scene, "db", "a:2").await?;
    assert_eq!((scene.vms_made_and_deleted()?, scene.writes_to("persistentvolumeclaims")?), ([2, 0], 2));
});

scenario!(a_zone_that_was_given_up_is_tried_again, "vs-retry", |scene| {
    scene.with_full_zone("", Some(0), json!({})).await?;
    settles("the last zone", "b", async || scene.zone_of("db").await).await?;
    scene.apply([zone("a", None)]).await?;
    VmOperator.runs_in(scene, "db", "a:2").await?;
    assert_eq!(scene.vms_made_and_deleted()?, [6, 4]);
});

scenario!(a_restart_of_the_manager_repeats_no_deletion, "vs-restart", alone | _ | {}, |scene| {
    // The audit log cannot count here: it shows a killed manager's last request as failed, though that may take effect.
    let changes = scene.api.changes(VM, &scene.id).await?;
    let ever = Arc::new(Mutex::new(BTreeSet::new()));
    let seen = ever.clone();
    let _watch =
        JoinSet::from_iter([changes.map_ok(move |vm| seen.lock().extend(vm.metadata.uid)).try_collect::<()>()]);
    scene.with_full_zone("", Some(0), json!({})).await?;
    settles("a deletion", true, async || Ok(scene.vms_made_and_deleted()?[1] > 0)).await?;
    scene.crash_manager().await?;
    settles("the VMs' zones", ["b", "b"], async || {
        Ok(Vec::from_iter(scene.all(VM).await?.iter().map(|vm| vm.label(ZONE).to_owned())))
    })
    .await?;
    scene.all_say(2, "VMUnschedulable", "faults:").await?;
    scene.crash_manager().await?;
    scene.apply([zone("b", None)]).await?;
    scene.available(2).await?;
    let left = BTreeSet::from_iter(VmOperator.vms(scene).await?.into_values());
    settles("the watch to catch up", true, async || Ok(ever.lock().is_superset(&left))).await?;
    assert_eq!([ever.lock().len(), left.len()], [4, 2]);
});

scenario!(a_root_disk_smaller_than_the_image_is_named, "vs-small-root", |scene| {
    scene.supervisor(json!({})).await?;
    scene.vsphere_pool("web", 1, json!({"rootDisk": {"size": "5Gi"}})).await?;
    scene.all_say(1, "VMFailed", "rootDisk.size is smaller than the image").await?;
    scene.says(OUR_GROUP, "Ready", "VMFailed").await?;
    assert_eq!(scene.vms_made_and_deleted()?, [1, 0]);
});
