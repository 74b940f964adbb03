//! Berth's custom resources, and the fields of Cluster API's that it reads.
//!
//! ```text
//! Cluster ─┬─ BerthCluster            zones, endpoint, which infrastructure
//!          ├─ VirtualMachineGroup     each pool's zone
//!          └─ MachineDeployment ─ MachineSet ─ Machine ─ BerthMachine ┄ VM
//!                └─ BerthMachineTemplate
//! ```
//!
//! Doc comments on the resources' fields become `kubectl explain` text and `docs/api.md`.

#![allow(unreachable_pub, reason = "kube's schema derive declares public types inside functions")]

mod address_pool;
pub mod capi;
pub mod capk;
mod cluster;
pub mod control_plane;
mod definitions;
mod documented;
mod group;
pub mod ipam;
pub mod keys;
mod machine;
pub mod names;
mod naming;
mod network;
mod partial;
mod passthrough;
mod placement;
pub mod providers;
mod quantity;
mod reason;
pub mod records;
mod schema;
mod site;
mod site_records;
mod spelling;
mod vm_operator;
mod warning;

pub use address_pool::{GlobalInClusterIPPool, InClusterIPPool, PoolSize, PoolUse};
pub use cluster::*;
pub use definitions::crds;
pub use group::*;
pub use machine::*;
pub use naming::{NameFields, NamingError, render_name};
pub use network::{AddressPool, MachineNetwork, Route};
#[doc(hidden)]
pub use partial::lean_metadata;
pub use passthrough::*;
pub use placement::*;
pub use quantity::{InvalidQuantity, Quantity, Rounding};
pub use reason::{ConditionType, Finding, Reason};
pub use records::Record;
pub use schema::{Initialization, TemplateMetadata};
pub use site::SiteName;
pub use site_records::{Contact, SiteRecord, SiteRecords};
pub use spelling::did_you_mean;
pub use vm_operator::{NetworkReference, VmOperatorClusterOptions, VmOperatorOptions, ZoneChoice};
pub use warning::{Warning, WarningCode};
