//! Clusters that an earlier release has made, under this one. `make upgrade-test` runs this.

use std::collections::BTreeMap;

use anyhow::Result;
use berth_lab::{
    Settings,
    manifests::{self, Object, merged},
};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    actions::INSTANCE,
    control_plane,
    objects::*,
    platform::Platform::KubeVirt,
    scene::{Scene, settles},
    sites::Site,
    vsphere::VM,
};

const OWN_KINDS: [&str; 4] = ["BerthCluster", "BerthMachine", "BerthMachineTemplate", "VirtualMachineGroup"];
const KUBEVIRT_KINDS: [&str; 4] = ["VirtualMachine", INSTANCE, "Pod", "DataVolume"];

fn version() -> String {
    std::env::var("PREVIOUS").expect("PREVIOUS is not set; run `make upgrade-test`")
}

fn previous_release(lab: &mut Settings) {
    lab.root = lab.cache.join("previous").join(version());
    lab.bin_dir = lab.root.join("bin");
    lab.sites = vec!["dc2".into()];
}

/// What must outlast an upgrade, by kind and key: who each object is, and what Berth has stored in its own.
async fn records(scene: &Scene, kinds: &[&str]) -> Result<BTreeMap<String, Value>> {
    let mut records = BTreeMap::new();
    for &kind in kinds {
        for object in scene.api.list(kind, "", "").await? {
            let mut record = json!({"uid": object.uid(), "isDeleting": object.is_deleting()});
            if OWN_KINDS.contains(&kind) || [VM, "IPAddress"].contains(&kind) {
                (record["spec"], record["annotations"]) =
                    (object["spec"].clone(), object["metadata"]["annotations"].clone());
            }
            records.insert(format!("{} {kind} {}", scene.dir.display(), object.key()), record);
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

async fn all_records(home: &Scene, far: Option<&Site>) -> Result<BTreeMap<String, Value>> {
    let others = ["Machine", "IPAddress", "IPAddressClaim", VM];
    let mut found = records(home, &[OWN_KINDS, KUBEVIRT_KINDS, others].concat()).await?;
    if let Some(far) = far {
        found.extend(records(&far.scene, &KUBEVIRT_KINDS).await?);
    }
    Ok(found)
}

/// A pool with a machine on each of two sites, whose addresses come from a pool for each.
async fn span_two_sites(scene: &Scene) -> Result<Site> {
    scene.hosts(&[("home", 64)]).await?;
    let far = Site::join(scene, "dc2", true).await?;
    far.scene.apply([vlan(None)]).await?;
    let near_addresses = address_pool("near", &["127.8.1.10", "127.8.1.11"]);
    scene.apply([vlan(None), near_addresses, address_pool("far", &["127.8.2.10", "127.8.2.11"])]).await?;
    scene.cluster(json!({"zones": [{"name": "home"}, merged(far.zone(), json!({"controlPlane": false}))]})).await?;
    let network = on_vlan([from_pool("near", Some("home")), from_pool("far", Some("dc2"))]);
    scene.pool("wide", 2, merged(merged(spread(), root_disk()), network)).await?;
    scene.available(2).await?;
    assert_eq!(scene.allocated().await?, ["127.8.1.10", "127.8.2.10"].map(String::from).into());
    Ok(far)
}

/// It grows though the site's role is still the earlier release's, and is deleted whole once that is applied again.
async fn grows_and_goes(scene: &Scene, far: &Site) -> Result<()> {
    scene.edit_pool("wide", json!({"replicas": 4})).await?;
    scene.available(4).await?;
    far.scene.runs_as("wide", "h1:2").await?;
    assert_eq!(scene.allocated().await?.len(), 4);

    for role in manifests::read(&Settings::from_environment()?.root.join("config/rbac/kubevirt.yaml"))? {
        far.scene.api.apply(&role).await?;
    }
    scene.retire(&scene.id).await?;
    scene.has_none("Cluster").await?;
    scene.has_none("IPAddress").await?;
    KubeVirt.leaves_nothing(&far.scene).await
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
    // Sites and addresses came with 0.2.0.
    let sites = &kubeadm.beside("sites").await?;
    let far = if version() == "0.1.0" { None } else { Some(span_two_sites(sites).await?) };
    let before = all_records(kubeadm, far.as_ref()).await?;

    kubeadm.lab().install(&Settings::from_environment()?)?;
    kubeadm.end_manager(Signal::TERM).await?;
    settles("the ephemeral VMs to be corrected", ["Once"; 2], strategies).await?;
    pools.edit_pool("web", json!({"replicas": 3})).await?;
    vsphere.edit_pool("app", json!({"replicas": 3})).await?;
    for (scene, count) in [(kubeadm, 3), (pools, 4), (vsphere, 3)] {
        scene.available(count).await?;
        scene.says("VirtualMachineGroup", "Ready", "Placed").await?;
    }

    let after = all_records(kubeadm, far.as_ref()).await?;
    for (key, old) in &before {
        assert!(after.get(key).is_some_and(|new| keeps(old, new)), "{key} was {old}, and is {:?}", after.get(key));
    }
    assert!(kubeadm.api.list("VirtualMachine", "", "").await?.iter().all(|vm| !vm.is("RestartRequired")));
    if let Some(far) = &far {
        grows_and_goes(sites, far).await?;
    }
});
