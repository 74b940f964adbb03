//! The virtualization APIs that Berth drives, behind two traits.
//!
//! An [`Inventory`] is a snapshot: it answers questions and renders VMs with no I/O, for the manager and the
//! command line alike. A [`Backend`] keeps one fresh and acts. Neither chooses anything: names, zones and rules
//! arrive in the request.

pub mod cluster;
mod contract;
mod hosts;
pub mod kubevirt;
mod storage;
mod vm;

pub use contract::*;
pub use vm::*;
