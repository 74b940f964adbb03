//! Real control-plane guests that boot again, after Berth has taken the keys out of their bootstrap data.

use std::fs;

use anyhow::{Context, Result};
use berth_lab::manifests::{Object, merge};
use serde_json::{Value, json};

use super::Story;
use crate::{actions::INSTANCE, objects, scene::settles};

/// Gives the control plane a root disk, and a command for every boot.
pub(super) fn keep_control_planes_disk(object: &mut Value) {
    match (object.text("/kind"), object.name()) {
        ("BerthMachineTemplate", "oak-control-plane") => {
            merge(&mut object["spec"]["template"]["spec"], objects::root_disk())
        }
        ("KubeadmControlPlane", _) => {
            object["spec"]["kubeadmConfigSpec"]["bootCommands"] = json!(["echo boot >>/root/boots"])
        }
        _ => {}
    }
}

impl Story {
    /// A control-plane instance, once its Secret has no key.
    async fn control_plane_without_keys(&self) -> Result<Value> {
        let instances = self.scene.api.list(INSTANCE, "oak", "cluster.x-k8s.io/role=control-plane").await?;
        let instance = instances.into_iter().next().context("there is no control plane")?;
        let has_keys = async || Ok(self.scene.user_data(instance.name()).await?.contains("PRIVATE KEY"));
        settles("the keys to go", false, has_keys).await.map(|()| instance)
    }

    pub(super) async fn restarts_its_control_plane_without_the_keys(&mut self) -> Result<()> {
        let instance = self.control_plane_without_keys().await?;
        let node = async || self.lab.kubectl(&["get", "node", instance.name()]).await;
        let before = node().await?;
        self.scene.api.delete(INSTANCE, &instance.key()).await?;
        let has_rebooted =
            async || Ok(node().await?["status"]["nodeInfo"]["bootID"] != before["status"]["nodeInfo"]["bootID"]);
        settles("the next boot", true, has_rebooted).await?;
        assert_eq!(node().await?.uid(), before.uid());
        assert_eq!(self.lab.run_in_guest(instance.name(), "cat /root/boots").await?, "boot\nboot\n");
        self.is_whole("the control plane restarted as the same Node, with no keys in its Secret").await
    }

    /// The Cluster is paused, so Berth does not halt the VM. The cluster does not outlive this.
    pub(super) async fn runs_no_kubeadm_in_a_second_instance(&self) -> Result<()> {
        let instance = self.control_plane_without_keys().await?;
        let log = self.lab.dir.join(format!("logs/vm.oak.{}/cloud-init-output.log", instance.name()));
        let count = |words: &str| anyhow::Ok(fs::read_to_string(&log)?.matches(words).count());
        let runs_of_kubeadm = count("[preflight]")?;
        assert!(runs_of_kubeadm > 0);
        self.scene.api.patch("Cluster", "oak/oak", json!({"spec": {"paused": true}})).await?;
        self.scene.says("BerthMachine", "Paused", "Paused").await?;
        self.scene.api.delete(INSTANCE, &instance.key()).await?;
        settles("cloud-init to finish again", 2, async || count(" finished at ")).await?;
        assert_eq!(count("[preflight]")?, runs_of_kubeadm);
        self.scene.api.patch("Cluster", "oak/oak", json!({"spec": {"paused": false}})).await?;
        self.tell("a second instance of the control plane ran no kubeadm");
        Ok(())
    }
}
