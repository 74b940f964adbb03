//! The virtualization APIs that Berth drives.
//!
//! Each gives an `Inventory`, a snapshot that answers questions and renders VMs with no I/O, and a [`Backend`], which
//! keeps one fresh and acts. Neither chooses anything: names, zones and rules arrive in the request.

mod bootstrap_data;
mod contract;
mod creations;
mod guest_made;
mod hosts;
mod identity;
mod kubevirt;
mod limit_ranges;
mod ownership;
mod pod_size;
mod priorities;
mod quotas;
mod selection;
mod service;
mod signals;
mod storage;
mod stranded;
mod vm_operator;

pub use contract::*;
pub use creations::{Creation, Proof, creations};
pub use identity::{SiteIdentity, load_identity};
pub use kubevirt::{SiteCaches, data_disks, has_data_disk};
pub use selection::{Extent, connect, load};
pub use signals::{Change, Error, Listener, Unavailable};
pub use stranded::Stranding;
