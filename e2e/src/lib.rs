//! A local Kubernetes with no Docker and no hypervisor.
//!
//! `real` runs the programs that can run here: etcd, the Kubernetes control plane, Cluster API, Berth and, for
//! root, guests.
//! `simulated` stands in for the rest. It uses none of Berth's crates, or it would share their mistakes.

mod api;
mod attached;
pub mod bench;
pub mod demo;
mod folder;
mod lab;
pub mod manifests;
pub mod objects;
pub mod proxy;
mod real;
pub mod relay;
mod settings;
mod simulated;
mod wait;

pub use api::Api;
pub use attached::Attached;
pub use folder::site_dir;
pub use lab::Lab;
pub use real::{clusterctl::clusterctl, isolation::Isolation, manager::Manager};
pub use settings::{Settings, StandIn};
pub use simulated::{admission, attachment, launcher, target};
pub use wait::eventually;
