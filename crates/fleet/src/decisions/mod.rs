//! Turns a plan into what Berth stores and reports.

mod answer;
mod assign;
pub(crate) mod capacity;
pub(crate) mod doubts;
pub(crate) mod fence;
pub(crate) mod findings;
pub(crate) mod membership;
pub(crate) mod outcome;
mod record;
pub(crate) mod report;
pub(crate) mod separation;
pub(crate) mod template_size;
