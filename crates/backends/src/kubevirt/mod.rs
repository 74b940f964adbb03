//! KubeVirt. A VirtualMachine owns an instance, whose launcher Pod kube-scheduler places.

mod admission;
mod base;
mod caveats;
mod charges;
mod connection;
mod cpu_models;
mod data_disks;
mod edit;
mod fields;
mod guest;
mod instance;
mod instancetype;
mod inventory;
mod known_fields;
mod labelling;
mod launcher;
mod mobility;
mod needs;
mod network_data;
mod networks;
mod objects;
mod observe;
mod references;
mod render;
mod rules;
mod selectors;
mod settings;
mod sidecars;
mod snapshot;
mod state;
mod tsc;

pub(crate) use connection::Connection;
pub use connection::SiteCaches;
pub use data_disks::{data_disks, has_data_disk};
pub(crate) use objects::{DataVolume, VirtualMachine};
pub(crate) use snapshot::Snapshot;
