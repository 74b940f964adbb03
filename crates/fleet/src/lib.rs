//! Everything between reading and acting, with no I/O. The folders are stages, and each imports only earlier ones:
//! `records`, `pools`, `planning`, `decisions`, `disruption`, `rehearsal`.
//!
//! The manager and the command line both call [`plan_region`], so a preview is what will happen.

mod decisions;
mod disruption;
mod kept_plan;
mod pipeline;
mod planning;
mod pools;
mod records;
mod rehearsal;

pub use decisions::{
    capacity::More,
    doubts::Doubts,
    fence::refence,
    findings::of_refusal,
    outcome::{ClusterOutcome, Outcome, PoolOutcome},
};
pub use disruption::{
    assessment::{Advice, Assessment, Health, assess},
    make_room::{Room, advise_on_room, make_room},
    marks::marks,
    order::Order,
    outage::{Exposure, Response, Sight},
    rebalance::{Move, moves_under_way, rebalance},
};
pub use kept_plan::KeptPlan;
pub use pipeline::plan_region;
pub use planning::{
    debts::Debts,
    host_names::HostNames,
    place::{Place, PlaceState},
    policy::{Policy, PublishedPolicy, ZoneId},
    region::Mode,
};
pub use pools::{
    address_pools::AddressPools,
    addresses::{WantedAddress, held_address, is_claim_of, reclaim, why_not_held},
    control_planes::ControlPlanes,
    management::{Management, is_paused, owner_named},
    member::Member,
    site::{Site, find_vm, region_leaders, vm_id, vm_namespace},
    tenant::{Tenant, api_server_port},
    trouble::{OUT_OF_SERVICE, problem},
};
pub use records::{
    decision::Decision,
    dismissals::{Dismissals, Verdict},
    evacuation::{Evacuation, Request, RoomOn, Stage, Task, Way},
    failed_starts::{FailedStarts, Retry},
    held_room::HeldRoom,
    unreadable_records,
};
pub use rehearsal::{
    Rehearsal,
    adoption::adoption_obstacle,
    edits::{Edit, edits},
    forecast::{Action, Blockage, Forecast, Step, ZoneChange},
};
