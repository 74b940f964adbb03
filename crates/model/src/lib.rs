//! What deciding and acting share, with no I/O: objects by key, and VMs in terms that every backend has.

mod inventory;
mod key;
mod labels;
mod quota;
mod source;
mod store;
mod vm;

pub use inventory::{
    Abilities, Blueprint, Holding, Hosts, Inventory, Manifests, Needs, Platform, Provisions, Reference, Renderer,
    SharedId, StaticAddress, UnknownField, VmRequest, Vms,
};
pub use key::{ObjectKey, key_of, name_of, namespace_of};
pub use labels::{has_label, parse_selector, selects};
pub use quota::{Charge, FILE_SYSTEM_PERCENT, Part, QuotaBalance, QuotaLine};
pub use source::{Scope, Source};
pub use store::{Cached, Store, reduce};
pub use vm::*;
