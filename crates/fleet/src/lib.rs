//! Everything between reading and acting, with no I/O: Cluster API's objects become the planner's input, and its
//! plan becomes a decision for each machine and a report on each pool.
//!
//! The manager and the command line both call [`survey`], so a preview is what will happen.

mod decision;
mod demand;
mod fence;
mod findings;
mod management;
mod outcome;
mod roster;
mod survey;
mod tenant;

pub use decision::Decision;
pub use fence::{Refence, refence};
pub use management::{Management, is_paused, owner_named};
pub use outcome::{ClusterOutcome, Outcome, PoolOutcome, Seat, SeatState};
pub use roster::Member;
pub use survey::{Mode, survey};
pub use tenant::{Tenant, vm_id};
