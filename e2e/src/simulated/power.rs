//! virt-launcher's part, with real guests: it runs an instance's guest, and shuts it down within its grace period.

use std::{
    net::Ipv4Addr,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{
    guests::{drive, machine_of},
    instances::launcher_of,
    launcher::{claim_of, grace_seconds},
    meta::has_ended,
    world::{Power, World},
};
use crate::{
    manifests::Object,
    real::guests::{Boot, Drive, Guest, Hypervisor},
};

impl World {
    /// Whether the instance with this uid has a real guest that has not ended.
    pub(super) fn is_powered(&self, instance: &str) -> bool {
        self.power.lock().get(instance) == Some(&Power::On)
    }
}

/// A real image would bring its own Kubernetes. Here the Machine's version picks among the lab's.
pub(super) fn version(world: &World, hypervisor: &Hypervisor, instance: &Value) -> Result<Result<String, String>> {
    let known = hypervisor.versions()?;
    let machine = machine_of(world, instance)?;
    let wanted = machine.text("/spec/version").to_owned();
    Ok(match known.contains(&wanted) {
        true => Ok(wanted),
        false => Err(format!("the lab has no image of Kubernetes {wanted}; use {}", known.join(" or "))),
    })
}

pub(super) async fn boot(world: Arc<World>, key: String) -> Result<()> {
    let is_due = |instance: &Arc<Value>| {
        instance.text("/status/phase") == "Running" && !world.power.lock().contains_key(instance.uid())
    };
    let Some((instance, hypervisor)) = world.instances.get(&key).filter(is_due).zip(world.hypervisor.as_ref()) else {
        return Ok(());
    };
    let drive = drive(&world, &instance).await?;
    let claim_in = |volume: Option<&Value>| {
        let find = |(name, _)| world.claims.beside(&instance, name).context("its disk is gone");
        volume.and_then(claim_of).map(find).transpose()
    };
    let volumes = instance.list("/spec/volumes");
    let claim = claim_in(volumes.first())?;
    let data = claim_in(volumes.iter().find(|volume| volume["name"] == "data"))?;
    let interfaces = &instance["spec"]["domain"]["devices"]["interfaces"];
    let guest = hypervisor.power_on(&Boot {
        name: key.replace('/', "."),
        hostname: instance["spec"]["hostname"].as_str().unwrap_or(instance.name()),
        vm_uid: instance.text("/metadata/ownerReferences/0/uid"),
        instance_uid: instance.uid(),
        disk: claim.as_ref().unwrap_or(&instance).uid(),
        data_disk: data.as_ref().map(|data| data.uid()),
        version: &version(&world, hypervisor, &instance)?.map_err(anyhow::Error::msg)?,
        address: address(&instance, &drive)?,
        mac_address: interfaces[0]["macAddress"].as_str(),
        second_mac_address: interfaces[1]["macAddress"].as_str(),
        drive,
    })?;
    world.power.lock().insert(instance.uid().into(), Power::On);
    tokio::spawn(async move {
        supervise(&world, &instance, &guest).await;
        while finish(&world, &instance).await.is_err() {
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    });
    Ok(())
}

/// A network plugin would learn a guest's own address from its Node. The lab needs it sooner, to route to its Pods.
fn address(instance: &Value, drive: &Drive) -> Result<Ipv4Addr> {
    let Some(data) = drive.network_data.as_ref().filter(|_| instance["spec"]["networks"][0]["pod"].is_null()) else {
        return Ok(instance.text("/status/interfaces/0/ipAddress").parse()?);
    };
    let data: Value = serde_json::from_slice(data)?;
    let written =
        data.text(if drive.is_config_drive { "/networks/0/ip_address" } else { "/ethernets/eth0/addresses/0" });
    Ok(written.split('/').next().unwrap_or_default().parse()?)
}

/// Returns when the guest has ended, by whoever's doing.
async fn supervise(world: &World, instance: &Value, guest: &Guest) {
    let grace = Duration::from_secs(grace_seconds(instance));
    let mut unwanted_since = None;
    let mut has_asked = false;
    while !guest.is_off() {
        let current = world.instances.get(&instance.key()).filter(|current| current.uid() == instance.uid());
        let launcher = current.as_ref().and_then(|current| launcher_of(world, current));
        match current.zip(launcher) {
            Some((_, launcher)) if world.is_down(launcher.text("/spec/nodeName")) => guest.pull_plug(),
            Some((current, launcher)) if !current.is_deleting() && !launcher.is_deleting() => {}
            _ if unwanted_since.get_or_insert_with(Instant::now).elapsed() >= grace => guest.pull_plug(),
            _ => has_asked = has_asked || guest.press_power_button().is_ok(),
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

/// The launcher exits with its guest, and a container disk goes with it.
async fn finish(world: &World, instance: &Value) -> Result<()> {
    world.hypervisor.as_ref().context("there is no hypervisor")?.wipe(instance.uid())?;
    world.power.lock().insert(instance.uid().into(), Power::Off);
    let current = world.instances.get(&instance.key()).filter(|current| current.uid() == instance.uid());
    match current.and_then(|current| launcher_of(world, &current)) {
        // A dead host reports nothing.
        Some(pod) if !has_ended(&pod) && !pod.is_deleting() => {
            ensure!(!world.is_down(pod.text("/spec/nodeName")), "its host is down");
            world.api.patch_status("Pod", &pod.key(), json!({"phase": "Failed"})).await
        }
        _ => Ok(()),
    }
}

/// A persistent disk goes with its claim.
pub(super) async fn wipe(world: Arc<World>, claim: String) -> Result<()> {
    let is_gone = world.claims.starting_with("").iter().all(|held| held.uid() != claim);
    world.hypervisor.as_ref().filter(|_| is_gone).map_or(Ok(()), |hypervisor| hypervisor.wipe(&claim))
}
