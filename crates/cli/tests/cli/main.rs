//! Runs the binary as a user would.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod browser;
mod capacity;
mod classes;
mod errors;
mod findings;
mod forms;
mod growth;
mod harness;
mod import;
mod live;
mod maintenance;
mod networks;
mod output;
mod page;
mod previews;
mod providers;
mod rehearsals;
mod replicas;
mod scenarios;
mod sites;
mod status;
mod supplies;
mod warnings;
