//! The user's rules for hosts, a file for each. A rule has two functions: `filter` tells the planner which hosts it
//! allows and what to call it in a refusal, and `emit` writes it on the instance's spec.

pub(super) mod given;
mod host_spread;
pub(super) mod node_affinity;
mod node_selector;
mod tolerations;
pub(super) mod topology_spread;

use berth_api::Finding;
use berth_model::{Needs, VmRequest};
pub(super) use given::Given;
use serde_json::Value;

type Filter = fn(&Given, &mut Needs) -> Result<(), Finding>;
type Emit = fn(&VmRequest, &mut Value);

/// In the order in which they are listed in a refusal and on a VM.
pub(super) const RULES: [(Filter, Emit); 5] = [
    (node_affinity::filter, node_affinity::emit),
    (node_selector::filter, node_selector::emit),
    (tolerations::filter, tolerations::emit),
    (topology_spread::filter, topology_spread::emit),
    (host_spread::filter, host_spread::emit),
];
