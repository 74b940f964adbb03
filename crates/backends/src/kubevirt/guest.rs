//! The size of a VM as its guest sees it.

use berth_placement::Resources;

use super::{
    instance::Unplaced,
    launcher::{bytes, vcpus},
};

pub(super) fn guest(Unplaced { domain, .. }: &Unplaced) -> Resources {
    let memory = Some(bytes(&domain.memory.guest)).filter(|guest| *guest > 0);
    let memory = memory.unwrap_or_else(|| domain.resources.amounts.requested().get("memory"));
    if memory == 0 {
        return Resources::default();
    }
    let mut guest = Resources::from([("cpu", vcpus(domain).saturating_mul(1000)), ("memory", memory)]);
    let cards = domain.devices.host_devices.iter().filter(|device| is_of_gpu_maker(&device.device_name));
    let gpus = domain.devices.gpus.iter().chain(cards).filter(|device| !is_other_function(&device.device_name));
    // A host's resource names the model, and a guest's device plugin only the vendor.
    let vendors = gpus.filter_map(|gpu| gpu.device_name.split_once('/'));
    vendors.for_each(|(vendor, _)| guest.add(&format!("{vendor}/gpu"), 1));
    guest
}

/// A host device does not say what it is.
fn is_of_gpu_maker(resource: &str) -> bool {
    ["nvidia.com/", "amd.com/"].iter().any(|maker| resource.to_lowercase().starts_with(maker))
}

/// A GPU's side function, or a network card of the same maker.
fn is_other_function(resource: &str) -> bool {
    let words = ["audio", "bluefield", "connectx", "hostdev", "mlnx", "nvswitch", "rdma", "sriov", "usb"];
    words.iter().any(|word| resource.to_lowercase().contains(word))
}
