//! What differs between the backends, for scenarios that run on both.

use std::collections::BTreeMap;

use anyhow::Result;
use berth_lab::manifests::{Object, merged};
use serde_json::{Value, json};

use crate::{
    objects::*,
    scene::{Scene, settles},
};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Platform {
    KubeVirt,
    VmOperator,
}

impl Platform {
    pub(crate) fn vm_kind(self) -> &'static str {
        match self {
            Self::KubeVirt => "VirtualMachine",
            Self::VmOperator => "VirtualMachine.vmoperator",
        }
    }

    pub(crate) fn role(self) -> &'static str {
        match self {
            Self::KubeVirt => "berth-vms",
            Self::VmOperator => "berth-vm-operator",
        }
    }

    /// Gives a namespace these zones. On KubeVirt each is one host with two GPUs.
    pub(crate) async fn furnish(self, scene: &Scene, zones: &[&str]) -> Result<()> {
        for (number, name) in (1..).zip(zones) {
            match self {
                Self::KubeVirt => scene.host(&format!("h{number}"), name, 64, gpu_host(2)).await?,
                Self::VmOperator => scene.apply([zone(name, None), vm_class()]).await?,
            }
        }
        Ok(())
    }

    /// A BerthCluster's spec.
    pub(crate) fn cluster(self, changes: Value) -> Value {
        merged(json!({"backend": if self == Self::KubeVirt { "KubeVirt" } else { "VMOperator" }}), changes)
    }

    /// A machine that runs in `scene`.
    pub(crate) fn machine(self, scene: &Scene, changes: Value) -> Value {
        if self == Self::KubeVirt { scene.machine_spec(changes) } else { vsphere_machine(changes) }
    }

    /// The zones that a pool's VMs really run in, such as `east:2 west:1`.
    pub(crate) async fn zones(self, scene: &Scene, pool: &str) -> Result<String> {
        let mut counts: BTreeMap<String, u32> = BTreeMap::new();
        let kind = if self == Self::KubeVirt { "VirtualMachineInstance" } else { self.vm_kind() };
        for vm in scene.of_pool(kind, pool).await?.iter().filter(|vm| !vm.text("/status/nodeName").is_empty()) {
            let zone = match self {
                Self::KubeVirt => scene.api.get("Node", vm.text("/status/nodeName")).await?.label(ZONE).into(),
                Self::VmOperator => vm.text("/status/zone").into(),
            };
            *counts.entry(zone).or_default() += 1;
        }
        Ok(counts.iter().map(|(zone, count)| format!("{zone}:{count}")).collect::<Vec<_>>().join(" "))
    }

    pub(crate) async fn runs_in(self, scene: &Scene, pool: &str, expected: &str) -> Result<()> {
        settles(&format!("pool {pool} of {} to run", scene.id), expected, async || self.zones(scene, pool).await).await
    }

    /// The uid of each VM, by name.
    pub(crate) async fn vms(self, scene: &Scene) -> Result<BTreeMap<String, String>> {
        Ok(scene.all(self.vm_kind()).await?.iter().map(|vm| (vm.name().into(), vm.uid().into())).collect())
    }

    /// Waits until nothing that Berth has made is left in the scene.
    pub(crate) async fn leaves_nothing(self, scene: &Scene) -> Result<()> {
        let own: &[&str] = match self {
            Self::KubeVirt => &["VirtualMachineInstance", "Pod", "DataVolume", "Service"],
            Self::VmOperator => {
                &["VirtualMachineGroup.vmoperator", "VirtualMachineSetResourcePolicy", "VirtualMachineService"]
            }
        };
        for kind in own.iter().chain(&[self.vm_kind(), "PersistentVolumeClaim", "Secret"]) {
            settles(&format!("every {kind} of {} to go", scene.id), [""; 0], async || {
                let left = scene.api.list(kind, &scene.id, "berth.cluster.x-k8s.io/cluster").await?;
                Ok(left.iter().map(|object| object.name().to_owned()).collect::<Vec<_>>())
            })
            .await?;
        }
        scene.never_listed_a_name_with_no_vm().await
    }
}

impl Scene {
    pub(crate) async fn never_listed_a_name_with_no_vm(&self) -> Result<()> {
        assert_eq!(self.api.get("Namespace", &self.id).await?.annotation("lab.example.com/listed-with-no-vm"), "");
        Ok(())
    }
}
