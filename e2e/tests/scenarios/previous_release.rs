//! Clusters that an earlier release has made, under this one. `make upgrade-test` runs this.

use std::collections::BTreeMap;

use anyhow::Result;
use berth_lab::{
    Settings,
    manifests::{Object, merged},
};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    actions::INSTANCE,
    control_plane,
    objects::*,
    scene::{Scene, settles},
    vsphere::VM,
};

const OWN_KINDS: [&str; 4] = ["BerthCluster", "BerthMachine", "BerthMachineTemplate", "VirtualMachineGroup"];

fn version() -> String {
    std::env::var("PREVIOUS").expect("PREVIOUS is not set; run `make upgrade-test`")
}

fn previous_release(lab: &mut Settings) {
    lab.root = lab.cache.join("previous").join(version());
    lab.bin_dir = lab.root.join("bin");
}

/// What must outlast an upgrade, by kind and key: who each object is, and what Berth has stored in its own.
async fn records(scene: &Scene) -> Result<BTreeMap<String, Value>> {
    let mut records = BTreeMap::new();
    for kind in OWN_KINDS.into_iter().chain(["Machine", "VirtualMachine", INSTANCE, "Pod", "DataVolume", VM]) {
        for object in scene.api.list(kind, "", "").await? {
            let mut record = json!({"uid": object.uid(), "isDeleting": object.is_deleting()});
            if OWN_KINDS.contains(&kind) || kind == VM {
                (record["spec"], record["annotations"]) =
                    (object["spec"].clone(), object["metadata"]["annotations"].clone());
            }
            records.insert(format!("{kind} {}", object.key()), record);
        }
    }
    Ok(records)
}

/// Whether `new` has all that `old` has. It may have gained fields.
fn keeps(old: &Value, new: &Value) -> bool {
    match old {
        Value::Null => true,
        Value::Object(fields) => fields.iter().all(|(key, field)| keeps(field, &new[key])),
        Value::Array(items) => {
            items.len() == new.list("").len() && items.iter().zip(new.list("")).all(|(old, new)| keeps(old, new))
        }
        _ => old == new,
    }
}

scenario!(its_objects_open_whole_and_no_vm_restarts, "kubeadm", alone previous_release, |kubeadm| {
    let pools = &kubeadm.beside("pools").await?;
    let vsphere = &kubeadm.beside("vsphere").await?;
    control_plane::start(kubeadm, &["east", "north", "west"], json!({}), json!({})).await?;
    pools.hosts(&[("east", 64), ("west", 64)]).await?;
    pools.cluster(persistent_addresses()).await?;
    pools.pool("web", 2, spread()).await?;
    pools.pool("db", 1, merged(root_disk(), json!({"disks": [{"name": "data", "size": "10Gi"}]}))).await?;
    // Version 0.1.0 takes VM Operator's waits for refusals.
    vsphere.api.patch("Namespace", "vsphere", annotated("lab.example.com/waits", "none")).await?;
    vsphere.supervisor(json!({})).await?;
    vsphere.apply(pool("vsphere", "app", 2, vsphere_machine(json!({})))).await?;
    pools.available(3).await?;
    vsphere.available(2).await?;
    let strategies = async || {
        let vms = pools.of_pool("VirtualMachine", "web").await?;
        Ok(Vec::from_iter(vms.iter().map(|vm| vm.text("/spec/runStrategy").to_owned())))
    };
    let requests = std::fs::read_to_string(kubeadm.dir.join("audit.log"))?;
    assert!(requests.contains(&format!("berth/{}", version())), "the earlier release is not the one that runs");
    assert_eq!(strategies().await?, [if version() == "0.1.0" { "Always" } else { "Once" }; 2]);
    let before = records(kubeadm).await?;

    kubeadm.lab().install(&Settings::from_environment()?)?;
    kubeadm.end_manager(Signal::TERM).await?;
    settles("the ephemeral VMs to be corrected", ["Once"; 2], strategies).await?;
    pools.edit_pool("web", json!({"replicas": 3})).await?;
    vsphere.edit_pool("app", json!({"replicas": 3})).await?;
    for (scene, count) in [(kubeadm, 3), (pools, 4), (vsphere, 3)] {
        scene.available(count).await?;
        scene.says("VirtualMachineGroup", "Ready", "Placed").await?;
    }

    let after = records(kubeadm).await?;
    for (key, old) in &before {
        assert!(after.get(key).is_some_and(|new| keeps(old, new)), "{key} was {old}, and is {:?}", after.get(key));
    }
    assert!(kubeadm.api.list("VirtualMachine", "", "").await?.iter().all(|vm| !vm.is("RestartRequired")));
});
