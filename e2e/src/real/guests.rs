//! Real guests, as system containers: systemd, cloud-init, containerd, kubeadm and the kubelet.

use std::{
    fs,
    net::Ipv4Addr,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use rustix::{
    mount::{MountFlags, mount},
    process::Signal,
};
use serde_json::json;

use super::{
    isolation::Isolation,
    network::{self, Network},
    programs::{GUEST_PREFIX, Programs},
};
use crate::Settings;

/// What runs guests, in place of the hosts' hypervisors.
pub(crate) struct Hypervisor {
    pub network: Network,
    programs: Arc<Programs>,
    images: PathBuf,
    power: PathBuf,
}

/// A VM about to start.
pub(crate) struct Boot<'a> {
    /// The VM's `namespace.name`.
    pub name: String,
    pub hostname: &'a str,
    /// cloud-init runs once for each of these that a disk sees.
    pub vm_uid: &'a str,
    pub instance_uid: &'a str,
    /// Names its root disk, which is made on first use.
    pub disk: &'a str,
    /// Names the disk that it finds at `/data`, if it has one.
    pub data_disk: Option<&'a str>,
    pub version: &'a str,
    pub address: Ipv4Addr,
    /// Of its first interface, if the VM names it.
    pub mac_address: Option<&'a str>,
    /// Of its second, if it has one.
    pub second_mac_address: Option<&'a str>,
    pub drive: Drive,
}

/// A cloud-init volume.
pub(crate) struct Drive {
    /// Otherwise it is NoCloud's.
    pub is_config_drive: bool,
    pub user_data: Vec<u8>,
    /// With this, the guest sets up its interface by itself.
    pub network_data: Option<Vec<u8>>,
}

/// A guest that has been started.
pub(crate) struct Guest {
    programs: Arc<Programs>,
    program: String,
    pid_file: PathBuf,
}

impl Hypervisor {
    pub(crate) fn start(isolation: &Isolation, settings: &Settings, programs: Arc<Programs>) -> Result<Self> {
        let images = settings.cache.join("guests");
        ensure!(
            images.join("nodes").exists(),
            "{} has no node images; run `make lab LAB_GUESTS=real`",
            images.display()
        );
        // In memory, so that they go with the lab however it ends.
        let disks = programs.dir.join("disks");
        fs::create_dir(&disks)?;
        mount("disks", &disks, "tmpfs", MountFlags::empty(), c"mode=700")?;
        fs::create_dir(programs.dir.join("guests"))?;
        let network = Network::start(isolation, &images, &programs)?;
        let power = settings.root.join("e2e/guests/power.sh");
        Ok(Self { network, programs, images, power })
    }

    /// The Kubernetes versions that guests can have.
    pub(crate) fn versions(&self) -> Result<Vec<String>> {
        let name = |entry: std::io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into_owned());
        let mut versions = fs::read_dir(self.images.join("nodes"))?.map(name).collect::<Result<Vec<_>>>()?;
        versions.sort();
        Ok(versions)
    }

    fn disk(&self, name: &str) -> PathBuf {
        self.programs.dir.join("disks").join(name)
    }

    pub(crate) fn wipe(&self, disk: &str) -> Result<()> {
        let disk = self.disk(disk);
        if disk.exists() {
            fs::remove_dir_all(disk)?;
        }
        Ok(())
    }

    pub(crate) fn power_on(&self, boot: &Boot) -> Result<Guest> {
        let dir = &self.programs.dir;
        let disk = self.disk(boot.disk);
        write_drive(&disk.join("seed"), boot)?;
        let program = format!("{GUEST_PREFIX}{}", boot.name);
        let pid_file = dir.join(format!("guests/{}.pid", boot.name));
        let mut power = Command::new(&self.power);
        power
            .envs(network::variables(boot.address))
            .envs(boot.mac_address.map(|address| ("MAC", address)))
            .envs(boot.second_mac_address.map(|address| ("SECOND_MAC", address)))
            .envs(boot.drive.network_data.as_ref().map(|_| ("ADDRESS", "")))
            .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
            .env("IMAGES", &self.images)
            .env("VERSION", boot.version)
            .env("DISK", disk)
            .envs(boot.data_disk.map(|name| ("DATA_DISK", self.disk(name))))
            .env("LOGS", dir.join("logs").join(&program))
            .env("NAME", format!("berth-lab-{}-{}", std::process::id(), boot.instance_uid))
            .env("PID_FILE", &pid_file);
        self.programs.start(&program, &mut power, false)?;
        Ok(Guest { programs: self.programs.clone(), program, pid_file })
    }
}

/// The files of the drive that KubeVirt would attach.
fn write_drive(seed: &Path, boot: &Boot) -> Result<()> {
    let Boot { vm_uid, hostname, drive, .. } = boot;
    let (folder, [user_data, metadata, network_data], identity) = match drive.is_config_drive {
        true => (
            "config_drive/openstack/latest",
            ["user_data", "meta_data.json", "network_data.json"],
            json!({"uuid": vm_uid, "hostname": hostname, "local_hostname": hostname}),
        ),
        false => (
            "nocloud",
            ["user-data", "meta-data", "network-config"],
            json!({"instance-id": vm_uid, "local-hostname": hostname}),
        ),
    };
    let folder = seed.join(folder);
    fs::create_dir_all(&folder)?;
    fs::write(folder.join(user_data), &drive.user_data)?;
    if let Some(data) = &drive.network_data {
        fs::write(folder.join(network_data), data)?;
    }
    Ok(fs::write(folder.join(metadata), identity.to_string())?)
}

impl Guest {
    /// Asks its systemd to shut down. It fails while that has not started.
    pub(crate) fn press_power_button(&self) -> Result<()> {
        let pid = fs::read_to_string(&self.pid_file).context("it is still starting")?;
        // rustix has no safe way to name a real-time signal.
        let status = Command::new("bash").args(["-c", r#"kill -s RTMIN+4 "$0""#, pid.trim()]).output()?.status;
        ensure!(status.success(), "it has ended");
        Ok(())
    }

    /// Ends it with its connections open.
    pub(crate) fn pull_plug(&self) {
        self.programs.signal(&self.program, Signal::TERM);
    }

    /// Whether it has ended and left nothing but its disk.
    pub(crate) fn is_off(&self) -> bool {
        self.programs.reap(&self.program)
    }
}
