//! KubeVirt. A VirtualMachine owns an instance, whose launcher Pod kube-scheduler places.

mod base;
mod connection;
mod inventory;
mod launcher;
mod mobility;
mod needs;
mod objects;
mod observe;
mod render;
mod service;

pub use connection::Connection;
pub use inventory::Snapshot;
