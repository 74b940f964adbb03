//! Everything between reading and acting, with no I/O. The folders are stages, and each imports only earlier ones:
//! `records`, `pools`, `planning`, `decisions`, `disruption`, `rehearsal`, `maintenance`.
//!
//! The manager and the command line both call [`plan_region`], so a preview is what will happen.

mod attention;
mod decisions;
mod disruption;
mod growth;
mod kept_plan;
mod maintenance;
mod pipeline;
mod planning;
mod pools;
mod records;
mod rehearsal;
mod requests;

pub use attention::{Concern, Topic, concerns, leftovers};
pub use decisions::{
    capacity::More,
    doubts::Doubts,
    fence::refence,
    findings::of_refusal,
    outcome::{ClusterOutcome, Outcome, PoolOutcome},
};
pub use disruption::{
    assessment::{Advice, Assessment, Health, assess},
    automatic::{AutoMoves, AutoRebalance},
    make_room::{Room, advise_on_room, make_room},
    marks::marks,
    order::Order,
    outage::{Exposure, Response, Sight},
    rebalance::rebalance,
    requested_move::{Gain, Move, moves_under_way},
    rezoning::{Replacement, UnevenPool, uneven_pools},
};
pub use kept_plan::KeptPlan;
pub use maintenance::{
    job::{Job, MaxUnavailable, RUNS_VMS, runs_vms},
    plan_maintenance,
    schedule::{BlockedHost, Schedule, Wave},
};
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
    trouble::{OUT_OF_SERVICE, awaited_host, problem},
};
pub use records::{
    decision::Decision,
    dismissals::{Dismissals, Verdict},
    evacuation::{Evacuation, Pin, Request, RoomOn, Stage, Task, Way},
    failed_starts::{FailedStarts, Retry},
    held_room::HeldRoom,
    last_move::LastMove,
    planned_move::PlannedMove,
    unreadable_records,
};
pub use rehearsal::{
    Rehearsal,
    adoption::adoption_obstacle,
    edits::{Edit, edits},
    forecast::{Action, Blockage, Forecast, Step, ZoneChange},
};
pub use requests::notable_requests;
