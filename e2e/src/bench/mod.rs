//! `make bench`: what the manager costs, from the audit log and the kernel's figures for its process.

mod fleet;
mod meter;
mod sites;

use std::{path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use serde_json::json;

use self::{fleet::Fleet, meter::Meter, sites::Site};
use crate::{Lab, Settings, demo, eventually, manifests::merged, objects::*};

/// The machines of one Cluster, in three pools.
const CLUSTER_SIZE: usize = 300;
/// The Clusters and machines of the runs on three sites.
const ESTATES: [(usize, usize); 2] = [(90, 3_000), (300, 10_000)];
const MACHINES_A_HOST: usize = 6;
const IDLE: Duration = Duration::from_secs(60);
const UNRELATED: usize = 10_000;

/// Runs those of the benchmarks whose name has `only` in it, each in a fresh lab.
pub async fn run(settings: &Settings, dir: &Path, only: &str) -> Result<()> {
    let size = std::fs::metadata(settings.bin_dir.join("berth-manager"))?.len();
    println!("berth-manager is {:.1} MB\n", size as f64 / 1e6);
    println!(
        "{:26} {:>9} {:>7} {:>14} {:>15} {:>13} {:>19} {:>20}",
        "RUN",
        "PEAK RSS",
        "CPU",
        "CPU A MACHINE",
        "WRITES A MACHINE",
        "IDLE REQUESTS",
        "ONE MORE, MID/WORST",
        "IN STREAM, MID/WORST"
    );
    for (backend, is_kubevirt) in [("kubevirt", true), ("vmoperator", false)] {
        for (way, clusters, runs_cluster_api) in [("capi", 1, true), ("direct", 1, false), ("direct", 10, false)] {
            let name = format!("{backend}-{way}-{clusters}x{CLUSTER_SIZE}");
            if name.contains(only) {
                let has_kubevirt = is_kubevirt;
                let has_vm_operator = !is_kubevirt;
                let settings =
                    Settings { has_kubevirt, has_vm_operator, runs_cluster_api, has_guests: false, ..settings.clone() };
                println!("{name:26} {}", grow(&settings, dir, clusters, clusters * CLUSTER_SIZE).await?);
            }
        }
    }
    let name = format!("kubevirt-kubeadm-1x{CLUSTER_SIZE}");
    if name.contains(only) {
        let settings = Settings { has_vm_operator: false, ..settings.clone() };
        println!("{name:26} {}", grow(&settings, dir, 1, CLUSTER_SIZE).await?);
    }
    for (clusters, machines) in ESTATES {
        let name = format!("sites-{machines}-in-{clusters}");
        if name.contains(only) {
            let sites = THREE_ZONES.map(|(name, _)| name.into()).into();
            let settings = Settings {
                sites,
                has_vm_operator: false,
                runs_cluster_api: false,
                has_guests: false,
                elects_leader: false,
                ..settings.clone()
            };
            println!("{name:26} {}", grow(&settings, dir, clusters, machines).await?);
        }
    }
    if "unrelated".contains(only) {
        let settings = Settings {
            has_vm_operator: false,
            runs_cluster_api: false,
            external: [crate::StandIn::VirtController].into(),
            ..settings.clone()
        };
        println!("\n{}", bear_unrelated(&settings, dir).await?);
    }
    Ok(())
}

async fn start(settings: &Settings, dir: &Path, clusters: usize, machines: usize) -> Result<(Lab, Fleet)> {
    let host = |number: usize| demo::host(&format!("h{number}"), THREE_ZONES[number % 3].0, 64);
    let hosts = machines / MACHINES_A_HOST;
    let is_local = settings.has_kubevirt && settings.sites.is_empty();
    let lab = Lab::start(settings, dir, &Vec::from_iter((0..hosts).filter(|_| is_local).map(host)), |_| {}).await?;
    let sites = settings.sites.iter().map(|name| Site::furnish(dir, name, hosts / settings.sites.len()));
    let sites = futures::future::try_join_all(sites).await?;
    let fleet = Fleet::found(lab.api.clone(), settings, &sites, clusters).await?;
    Ok((lab, fleet))
}

/// Creates the machines, and returns the table's row.
async fn grow(settings: &Settings, dir: &Path, clusters: usize, machines: usize) -> Result<String> {
    let (lab, fleet) = start(settings, dir, clusters, machines).await?;
    let mut meter = Meter::new(lab.manager.pid()?, dir)?;
    meter.await_silence().await?;
    let before = meter.cpu()?;
    let in_stream = median_and_worst(fleet.grow(machines, &mut meter).await?);
    meter.await_silence().await?;
    let cpu = (meter.cpu()? - before).as_secs_f64();
    let writes = meter.writes() as f64 / machines as f64;
    meter.requests.clear();
    tokio::time::sleep(IDLE).await;
    let idle = meter.catch_up()?;
    let memory = meter.mebibytes("VmHWM")?;

    let mut delays = Vec::new();
    for number in (0..5).filter(|_| !settings.runs_cluster_api) {
        delays.push(fleet.add_one(number, &mut meter).await?);
    }
    let delays = median_and_worst(delays);
    ensure!(lab.manager.pid()? == meter.pid, "the manager ended during the run; see its log in {}", dir.display());
    Ok(format!(
        "{memory:>5.1} MiB {cpu:>5.1} s {:>11.1} ms {writes:>16.2} {idle:>13} {delays:>19} {in_stream:>20}",
        cpu * 1e3 / machines as f64
    ))
}

fn median_and_worst(mut waits: Vec<Duration>) -> String {
    waits.sort_unstable();
    waits
        .last()
        .map_or("-".into(), |worst| format!("{} / {} ms", waits[waits.len() / 2].as_millis(), worst.as_millis()))
}

async fn bear_unrelated(settings: &Settings, dir: &Path) -> Result<String> {
    let (lab, _) = start(settings, dir, 1, CLUSTER_SIZE).await?;
    let peak = async || {
        let mut meter = Meter::new(lab.manager.pid()?, dir)?;
        meter.await_silence().await?;
        meter.mebibytes("VmHWM")
    };
    let before = peak().await?;
    let stopped = json!({"spec": {"runStrategy": "Halted", "template": {"spec": {"domain": {"devices": {}}}}}});
    for batch in Vec::from_iter(0..UNRELATED).chunks(8) {
        let objects = batch.iter().map(|number| format!("other-{number}")).flat_map(|name| {
            [
                secret(&name, json!({"value": "x".repeat(1024)})),
                object("kubevirt.io/v1", "VirtualMachine", &name, stopped.clone()),
            ]
        });
        let create =
            async |object| lab.api.create(&merged(object, json!({"metadata": {"namespace": fleet::NAMESPACE}}))).await;
        futures::future::try_join_all(objects.map(create)).await?;
    }
    let after = peak().await?;
    let old = lab.manager.pid()?;
    lab.manager.signal(Signal::TERM);
    eventually("a new manager", IDLE, async || {
        lab.manager.pid().ok().filter(|pid| *pid != old).context("it is still there")
    })
    .await?;
    Ok(format!(
        "Peak RSS with {UNRELATED} unrelated Secrets and as many stopped VMs: \
         {before:.1} MiB before, {after:.1} MiB after, {:.1} MiB after a restart",
        peak().await?
    ))
}
