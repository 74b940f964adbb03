//! What someone on call sees.

use std::process::Stdio;

use anyhow::Result;
use berth_lab::{Settings, manifests::Object};
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
    time::timeout,
};

use crate::{
    objects::*,
    scene::{PATIENCE, Scene, settles},
};

impl Scene {
    /// Makes the VM `stray`, a halted copy of another, for a machine that does not exist.
    pub(crate) async fn leave_stray_vm(&self) -> Result<()> {
        let owner = annotated("berth.cluster.x-k8s.io/owner", self.key("gone").as_str());
        let mut stray = object("kubevirt.io/v1", "VirtualMachine", "stray", owner);
        stray["metadata"]["labels"] = json!({"berth.cluster.x-k8s.io/machine": format!("{}_gone", self.id)});
        stray["spec"] = self.all("VirtualMachine").await?.remove(0)["spec"].take();
        stray["spec"]["runStrategy"] = "Halted".into();
        self.apply([stray]).await
    }
}

scenario!(a_watch_tells_of_a_fault_and_a_leftover_is_counted, "on-call", |scene| {
    scene.hosts(&[("east", 64)]).await?;
    scene.cluster(json!({})).await?;
    scene.pool("web", 1, json!({})).await?;
    scene.available(1).await?;
    let mut watch = Command::new(Settings::from_environment()?.bin_dir.join("berth"));
    watch.args(["status", "--watch", "-n", "on-call", "--kubeconfig"]).arg(scene.dir.join("kubeconfig"));
    let mut watch = watch.stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
    let mut lines = BufReader::new(watch.stdout.take().unwrap()).lines();
    let mut shows = async |words: &str| {
        while !timeout(PATIENCE, lines.next_line()).await??.unwrap().contains(words) {}
        anyhow::Ok(())
    };
    shows("1 of 1 machine running").await?;
    scene.pool("vast", 1, json!({"memory": "900Gi"})).await?;
    shows("on-call/on-call/vast").await?;

    scene.leave_stray_vm().await?;
    shows("VirtualMachine on-call/stray").await?;
    let is_counted = async || {
        let page = scene.manager_page("/metrics").await?;
        Ok(page.lines().any(|line| line.starts_with("berth_leftovers{") && line.ends_with("namespace=\"on-call\"} 1")))
    };
    scene.edit_pool("vast", json!({"replicas": 0})).await?;
    settles("the metric", true, is_counted).await?;
    scene.api.delete("VirtualMachine", &scene.get("VirtualMachine", "stray").await?.key()).await?;
});
