//! Berth's planner. Hosts, disks and pools go in; zones, hosts, scheduling rules and reasons come out.
//!
//! Nothing here does I/O, reads a clock or draws a random number, and effort is counted in steps, so an
//! input gives the same plan on any machine and in any order.
//!
//! ```
//! use berth_placement::{Batch, Host, Input, Pool, PoolId, Resources, Shape, plan};
//!
//! let cpus = |count: i64| Resources::from([("cpu", count * 1000)]);
//! let host = Host { id: "h1".into(), allocatable: cpus(8), ..Host::default() };
//! let batch = Batch { count: 3, shape: Shape { request: cpus(4), ..Shape::default() }, ..Batch::default() };
//! let pool = Pool { id: PoolId::default(), batches: vec![batch], ..Pool::default() };
//! let input = Input { hosts: Some(vec![host]), pools: vec![pool], ..Input::default() };
//!
//! let plan = plan(&input);
//! assert_eq!(plan.pools[0].batches[0].slots.len(), 2);
//! ```

mod allowance;
mod capacity;
mod diagnose;
mod eligibility;
mod explain;
mod headroom;
mod host;
mod ids;
mod input;
mod ledger;
mod output;
mod overdraft;
mod partition;
mod plan;
mod planned_room;
mod refusal;
mod reservation;
mod resources;
mod rollout;
mod rules;
mod selector;
mod settled;
mod shortage;
mod skew;
mod solver;
mod successor;
mod survival;
mod unseen;
mod volume;
pub mod waves;
mod zone_key;
mod zones;

pub use allowance::{AllowanceId, Allowances, Draw, Lack, unit_of_quota};
pub use capacity::Capacity;
pub use eligibility::{Objection, admits};
pub use explain::{Verdict, explain};
pub use headroom::Headroom;
pub use host::{HOSTNAME, Host, Labels, Priority, SITE, Taint, Toleration, UNNAMED_ZONE};
pub use ids::{HostId, SiteId};
pub use input::{Batch, HardSpread, Input, Member, Pool, PoolId, Rule, RuleKind, Shape, Zoning};
pub use output::{BatchPlan, Plan, PoolPlan, Slot, Steering};
pub use plan::{plan, plan_within};
pub use refusal::Refusal;
pub use reservation::{Purpose, Reservation};
pub use resources::Resources;
pub use rollout::Rollout;
pub use rules::{AntiAffinity, Assignment, Fence, HostSpread, Peers, Rules};
pub use selector::{InvalidSelector, Requirement, Selector, SelectorTerm, TooManyTerms};
pub use settled::Settled;
pub use solver::Budget;
pub use survival::{Addition, Shortfall, Threat};
pub use volume::{ClassRoom, Disk, FreeVolume, Segment, VolumeRequest, volume_reach};
pub use zone_key::ZoneKey;
