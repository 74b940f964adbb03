//! Runs the binary as a user would.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod capacity;
mod classes;
mod errors;
mod findings;
mod forms;
mod harness;
mod import;
mod live;
mod output;
mod previews;
mod providers;
mod rehearsals;
mod replicas;
mod scenarios;
mod sites;
mod supplies;
mod warnings;
