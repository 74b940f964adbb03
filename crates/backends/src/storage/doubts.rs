//! What could go wrong with a new disk, and is not counted.

use berth_api::{Warning, WarningCode, partial_resource};
use berth_model::{Cached, FILE_SYSTEM_PERCENT, name_of};
use berth_placement::{Host, VolumeRequest};
use serde::Deserialize;

use super::{ClaimSpec, PersistentVolume, Storage, StorageClass};

partial_resource! {
    pub(crate) struct CSINode("storage.k8s.io", "v1", "csinodes", ClusterResourceScope) {
        spec: DriversOfNode,
    }
}

impl Cached for CSINode {}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct DriversOfNode {
    /// The API server writes null for none, as it does for the keys.
    drivers: Option<Vec<NodeDriver>>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeDriver {
    name: String,
    topology_keys: Option<Vec<String>>,
    allocatable: Option<AttachLimit>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
struct AttachLimit {
    count: Option<i64>,
}

/// A disk that is made with its VM.
pub(crate) struct NewDisk<'a> {
    pub name: &'a str,
    pub claim: &'a ClaimSpec,
    /// CDI is told not to wait for the VM.
    pub binds_at_once: bool,
    /// Whether a quota counts its bytes.
    pub is_under_quota: bool,
}

impl Storage {
    pub(crate) fn doubts(&self, disk: &NewDisk, hosts: &[Host]) -> Vec<Warning> {
        let name = disk.name;
        let Some(class) = self.class_of(disk.claim) else {
            let why = match (&self.classes, disk.claim.class()) {
                (None, _) => "its disks are not checked, since no StorageClass was given or could be read".into(),
                (Some(_), None) => {
                    format!("disk {name} is not checked, since it names no StorageClass and there is no default")
                }
                (Some(_), Some(_)) => return Vec::new(),
            };
            return vec![WarningCode::DisksNotChecked.because(why)];
        };
        let class_name = name_of(class);
        let mut doubts = Vec::new();
        if (disk.binds_at_once || !class.binds_late()) && self.chooses_a_place(class) {
            let cure = if class.binds_late() {
                "remove the annotation that asks CDI for that"
            } else {
                "use a class with WaitForFirstConsumer"
            };
            doubts.push(WarningCode::DiskZoneNotChosen.because(format!(
                "disk {name} of class {class_name} is bound at once, where its provisioner likes, and the VM may be fenced elsewhere; {cure}"
            )));
        }
        if self.is_limited(class) && !self.tells_room(class) {
            doubts.push(WarningCode::DisksNotChecked.because(format!(
                "no CSIStorageCapacity was given or could be read, so the room in class {class_name} is not checked"
            )));
        }
        let request = disk.claim.request_in(class);
        let free: Vec<_> =
            self.all_volumes().filter(|volume| volume.is_free() && volume.offer().covers(&request)).collect();
        if request.size == 0 && (disk.is_under_quota || self.tells_room(class) || !free.is_empty()) {
            doubts.push(
                WarningCode::DiskSizeUncertain.because(format!(
                    "disk {name} will be as large as its source, which is not counted; give it a size"
                )),
            );
        }
        let grown = VolumeRequest { size: request.size + request.size / 100 * FILE_SYSTEM_PERCENT, ..request.clone() };
        if let Some(small) = free.iter().find(|volume| !request.block && !volume.offer().covers(&grown)) {
            doubts.push(WarningCode::DiskSizeUncertain.because(format!(
                "CDI adds about {FILE_SYSTEM_PERCENT}% to disk {name} for its file system, and volume {} may then be too small",
                name_of(*small)
            )));
        }
        let is_shared = |volume: &&&PersistentVolume| {
            let reach = volume.reach();
            hosts.iter().filter(|host| reach.matches(host)).nth(1).is_some()
        };
        if let Some(shared) = free.iter().filter(|_| class.provisions_on().is_nowhere()).find(is_shared) {
            doubts.push(WarningCode::SharedFreeVolume.because(format!(
                "several hosts reach the free volume {}, and it is counted for each, though it can be only one machine's disk {name}",
                name_of(*shared)
            )));
        }
        doubts
    }

    /// Set if `host` has room for more VMs with these disks than a driver attaches disks for.
    pub(crate) fn attach_limit(
        &self,
        claims: &[&ClaimSpec],
        host: &Host,
        most_vms: impl Fn() -> i64,
    ) -> Option<Warning> {
        let node = &host.id.node;
        self.driver_nodes.get("", node)?.spec.drivers.iter().flatten().find_map(|driver| {
            let limit = driver.allocatable.as_ref()?.count?;
            let is_its = |claim: &&&ClaimSpec| self.class_of(claim).is_some_and(|class| class.provisioner == driver.name);
            let each = claims.iter().filter(is_its).count() as i64;
            (each > 0 && each * most_vms() > limit).then(|| {
                WarningCode::AttachLimitNotCounted.because(format!(
                    "{} attaches at most {limit} disks to host {node}, and that is not counted; set placement.maxPerHost",
                    driver.name
                ))
            })
        })
    }

    /// Whether the class's volumes differ in the hosts that reach them. Those that it has made are the best evidence.
    fn chooses_a_place(&self, class: &StorageClass) -> bool {
        let is_listed =
            |topology: &super::Topology| topology.match_label_expressions.iter().any(|one| one.values.len() > 1);
        let mut made = self.all_volumes().filter(|volume| volume.spec.storage_class_name == name_of(class)).peekable();
        let allowed = class.provisions_on();
        if made.peek().is_some() {
            return made.map(PersistentVolume::reach).any(|reach| !reach.is_anywhere() && reach != allowed);
        }
        let mut drivers = self
            .driver_nodes
            .iter()
            .flat_map(|node| node.spec.drivers.iter().flatten())
            .filter(|driver| driver.name == class.provisioner);
        match class.allowed_topologies.as_slice() {
            [] => {
                drivers.any(|driver| driver.topology_keys.as_ref().is_some_and(|keys| !keys.is_empty()))
                    || self.capacities_of(class).any(|capacity| !capacity.reach().is_anywhere())
            }
            [only] => is_listed(only),
            _ => true,
        }
    }
}
