//! Everything between reading and acting, with no I/O. The folders are stages, and each imports only earlier ones:
//! `pools`, `planning`, `decisions`, `disruption`, `rehearsal`.
//!
//! The manager and the command line both call [`plan_region`], so a preview is what will happen.

mod decisions;
mod disruption;
mod pipeline;
mod planning;
mod pools;
mod rehearsal;

pub use decisions::{
    capacity::More,
    fence::refence,
    findings::of_refusal,
    outcome::{ClusterOutcome, Outcome, PoolOutcome},
};
pub use disruption::{
    assessment::{Advice, Health, assess},
    dismissals::{Dismissals, Verdict},
    drain::Order,
    evacuation::{Evacuation, Stage, Task, Way},
    make_room::{Room, advise_on_room, make_room},
    outage::{Exposure, Response, Sight},
    rebalance::{Move, rebalance},
};
pub use pipeline::plan_region;
pub use planning::{
    held_room::HeldRoom,
    place::{Place, PlaceState},
    region::{Mode, Policy, ZoneId},
};
pub use pools::{
    addresses::{WantedAddress, held_address, is_claim_of, reclaim, why_not_held},
    control_planes::ControlPlanes,
    decision::Decision,
    management::{Management, is_paused, owner_named},
    member::Member,
    site::{Site, find_vm, region_leaders, vm_id, vm_namespace},
    tenant::{Tenant, api_server_port},
    trouble::{OUT_OF_SERVICE, problem},
};
pub use rehearsal::{
    Rehearsal,
    adoption::adoption_obstacle,
    edits::{Edit, edits},
    forecast::{Action, Blockage, Forecast, Step, ZoneChange},
};
