//! The planner, seen from outside.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod builders;
mod exhaustive;
mod headroom;
mod planted;
mod preferences;
mod properties;
mod random;
mod refusals;
mod rules;
mod selectors;
