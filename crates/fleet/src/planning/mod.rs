//! Asks the planner. Each stage is a function from one type to the next:
//!
//! | Module | Gives | Which knows |
//! |---|---|---|
//! | `sorted` | `SortedPool` | Which machines have a place, and which need one |
//! | `reviewed` | `ReviewedPool` | Which of those places still hold, and which zones are open |
//! | `batched` | `BatchedPool` | The machines that need a place, in batches of one shape |
//! | `request` | `PlanRequest` | How pools bear on each other, and the planner's input |
//! | `yielding` | `Planned` | The plan |

pub(crate) mod batched;
pub(crate) mod claims;
pub(crate) mod debts;
pub(crate) mod host_names;
pub(crate) mod known_needs;
pub(crate) mod pending;
pub(crate) mod place;
pub(crate) mod policy;
pub(crate) mod pool;
pub(crate) mod refusals;
pub(crate) mod region;
pub(crate) mod relations;
pub(crate) mod request;
pub(crate) mod reservations;
pub(crate) mod reviewed;
pub(crate) mod site_needs;
pub(crate) mod sorted;
pub(crate) mod supplies;
pub(crate) mod surplus;
pub(crate) mod vm_names;
pub(crate) mod yielding;
pub(crate) mod zone_search;
