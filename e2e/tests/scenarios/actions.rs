//! What operators, tenants and their drivers do to running machines.

use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use berth_lab::{
    Settings, eventually,
    manifests::{Object, merged},
};
use serde_json::{Value, json};
use tokio::process::{Child, Command};

use crate::{
    objects::*,
    scene::{PATIENCE, Scene, settles},
};

pub(crate) const INSTANCE: &str = "VirtualMachineInstance";
pub(crate) const MIGRATION: &str = "VirtualMachineInstanceMigration";

impl Scene {
    /// Starts a cluster whose addresses persist, with one machine on the hosts there are so far. Returns its name.
    pub(crate) async fn movable_machine(&self, changes: Value) -> Result<String> {
        self.cluster(persistent_addresses()).await?;
        self.pool("web", 1, changes).await?;
        self.available(1).await?;
        Ok(self.names("VirtualMachine").await?.remove(0))
    }

    /// Edits a VM as another writer would, with a lock.
    pub(crate) async fn edit_vm(&self, name: &str, changes: impl Fn(&Value) -> Value) -> Result<()> {
        let attempt = async || {
            let vm = self.get("VirtualMachine", name).await?;
            let lock = json!({"resourceVersion": vm["metadata"]["resourceVersion"]});
            let patch = json!({"metadata": lock, "spec": changes(&vm["spec"]["template"]["spec"])});
            self.api.patch("VirtualMachine", &vm.key(), patch).await.map(drop)
        };
        eventually("an edit of the VM", PATIENCE, attempt).await
    }

    /// Makes the VM's volume `data` a hotplugged `source`, or with none unplugs it. `spec` is merged in too.
    pub(crate) async fn set_disk(&self, vm: &str, source: Option<Value>, spec: Value) -> Result<()> {
        self.edit_vm(vm, |instance| {
            let with = |pointer: &str, item: Option<Value>| -> Vec<Value> {
                let others = instance.list(pointer).iter().filter(|other| other["name"] != "data").cloned();
                others.chain(item.map(|item| merged(item, json!({"name": "data"})))).collect()
            };
            let disks = with("/domain/devices/disks", source.as_ref().map(|_| json!({"disk": {"bus": "scsi"}})));
            let instance =
                json!({"volumes": with("/volumes", source.clone()), "domain": {"devices": {"disks": disks}}});
            merged(spec.clone(), json!({"template": {"spec": instance}}))
        })
        .await
    }

    pub(crate) async fn plug(&self, vm: &str, claim: &str) -> Result<()> {
        self.set_disk(vm, Some(hotplugged(claim)), json!({})).await
    }

    pub(crate) async fn unplug(&self, vm: &str) -> Result<()> {
        self.set_disk(vm, None, json!({})).await
    }

    /// Waits until the hotplugged volume is in `phase`, and returns its status.
    pub(crate) async fn disk_is(&self, vm: &str, phase: &str) -> Result<Value> {
        let attempt = async || {
            let instance = self.get(INSTANCE, vm).await?;
            let statuses = instance.list("/status/volumeStatus");
            let found = statuses.iter().find(|status| status["name"] == "data" && status["phase"] == phase);
            found.cloned().with_context(|| format!("found {statuses:?}"))
        };
        eventually(&format!("the disk to be {phase}"), PATIENCE, attempt).await
    }

    /// Waits until the fence of the running instance has `word` in it, or no longer has.
    pub(crate) async fn fence_names(&self, vm: &str, word: &str, expected: bool) -> Result<()> {
        settles(&format!("the fence to name {word}"), expected, async || {
            Ok(fence(&self.get(INSTANCE, vm).await?).to_string().contains(word))
        })
        .await
    }

    /// Starts a migration as an administrator would. Returns whether it succeeded, once it has ended or been cancelled.
    async fn try_migration(&self, metadata: Value, spec: Value) -> Result<bool> {
        let name = format!("by-hand-{}", fastrand::u32(..));
        self.apply([object("kubevirt.io/v1", MIGRATION, &name, json!({"metadata": metadata, "spec": spec}))]).await?;
        let attempt = async || {
            let Some(found) = self.api.find(MIGRATION, &self.key(&name)).await? else { return Ok(false) };
            let phase = found.text("/status/phase");
            ensure!(phase == "Succeeded" || phase == "Failed", "it is {phase}");
            Ok(phase == "Succeeded")
        };
        eventually("the migration to end", PATIENCE, attempt).await
    }

    /// Whether a migration to one host succeeds.
    pub(crate) async fn migrates_to(&self, vm: &str, host: &str) -> Result<bool> {
        let timeout = json!({"annotations": {"kubevirt.io/migrationUnschedulablePodTimeoutSeconds": "3"}});
        self.try_migration(timeout, json!({"vmiName": vm, "addedNodeSelector": {HOSTNAME: self.node(host)}})).await
    }

    /// Migrates a VM to the scheduler's choice. On a slow machine Berth may take a try for stuck, and cancel it.
    pub(crate) async fn migrate(&self, vm: &str) -> Result<()> {
        settles("a migration to succeed", true, async || self.try_migration(json!({}), json!({"vmiName": vm})).await)
            .await
    }

    /// Sets one of the lab's own annotations on a host, or with a null removes it.
    pub(crate) async fn annotate_host(&self, host: &str, key: &str, value: impl Into<Value>) -> Result<()> {
        self.api.patch("Node", &self.node(host), annotated(key, value)).await.map(drop)
    }

    /// Tries once to evict a pool's launcher, as a descheduler would, which marks its instance.
    pub(crate) async fn evict_once(&self, pool: &str) -> Result<()> {
        let pod = self.of_pool("Pod", pool).await?.remove(0);
        let eviction = object("policy/v1", "Eviction", pod.name(), json!({}));
        let is_refused = async || {
            let refusal = self.api.post("Pod", &pod.key(), "eviction", eviction.clone()).await.unwrap_err();
            ensure!(refusal.to_string().contains("Eviction triggered evacuation"), refusal);
            Ok(())
        };
        eventually("the mark", PATIENCE, is_refused).await
    }

    pub(crate) async fn has_no_eviction_mark(&self) -> Result<()> {
        settles("the mark to go", false, async || {
            Ok(self.all(INSTANCE).await?.iter().any(|instance| instance["status"]["evacuationNodeName"].is_string()))
        })
        .await
    }

    pub(crate) async fn edit_host(&self, host: &str, spec: Value) -> Result<()> {
        self.api.patch("Node", &self.node(host), json!({"spec": spec})).await.map(drop)
    }

    pub(crate) async fn set_ready(&self, host: &str, status: &str) -> Result<()> {
        self.set_node_ready(&self.node(host), status).await
    }

    /// Sets the Ready condition of the Node that has this whole name.
    pub(crate) async fn set_node_ready(&self, node: &str, status: &str) -> Result<()> {
        let since = chrono::Utc::now().to_rfc3339_opts(chrono::SecondsFormat::Secs, true);
        let ready = json!({"type": "Ready", "status": status, "lastTransitionTime": since});
        self.api.patch_status("Node", node, json!({"conditions": [ready]})).await
    }

    /// Starts the real `kubectl drain`, which ends when the result is dropped.
    pub(crate) fn start_drain(&self, host: &str) -> Result<Child> {
        self.start_drain_of(&self.node(host))
    }

    /// Starts a drain of the Node that has this whole name.
    pub(crate) fn start_drain_of(&self, node: &str) -> Result<Child> {
        let mut kubectl = Command::new(Settings::from_environment()?.cache.join("bin/kubectl"));
        kubectl.env_clear().env("HOME", &self.dir).arg("--kubeconfig").arg(self.dir.join("kubeconfig"));
        kubectl.args(["drain", "--delete-emptydir-data", node]);
        Ok(kubectl.stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true).spawn()?)
    }

    /// Runs a Pod of this scene's own in the guest `node`, and returns its key.
    pub(crate) async fn guest_pod(&self, node: &str) -> Result<String> {
        let guest = self.guest().await?;
        guest.create(&namespace(&self.id)).await?;
        guest.create(&merged(load(node, node, "1Mi"), json!({"metadata": {"namespace": self.id}}))).await?;
        settles("the guest's Pod", true, async || Ok(guest.get("Pod", &self.key(node)).await?.is("Ready"))).await?;
        Ok(self.key(node))
    }
}

/// Waits until a `kubectl drain` has emptied its host.
pub(crate) async fn ends(mut drain: Child) -> Result<()> {
    let status = tokio::time::timeout(PATIENCE, drain.wait()).await.context("the drain does not end")??;
    ensure!(status.success(), "kubectl drain ended with {status}");
    Ok(())
}

/// A Node's spec once an administrator has declared it dead.
pub(crate) fn out_of_service() -> Value {
    json!({"taints": [{"key": "node.kubernetes.io/out-of-service", "value": "nodeshutdown", "effect": "NoExecute"}]})
}
