//! The planner, seen from outside.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod builders;
mod capacity;
mod exhaustive;
mod headroom;
mod planted;
mod preferences;
mod properties;
mod random;
mod refusals;
mod rules;
mod selectors;
mod shared;
mod supplies;
mod survival;
mod waves;
