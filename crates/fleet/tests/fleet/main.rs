//! The deciding code, from objects to decisions.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod arrivals;
mod day_two;
mod drain_model;
mod drains;
mod frozen;
mod histories;
mod kept_plans;
mod maintenance;
mod make_room;
mod objects;
mod outage_model;
mod rebalancing;
mod slow_world;
mod stops;
mod supervisor;
