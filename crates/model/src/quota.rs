//! What a namespace may use, and what a VM takes of that.

use std::sync::Arc;

/// CDI's default allowance for a file system, which it adds to the size of a claim.
pub const FILE_SYSTEM_PERCENT: i64 = 6;

/// One line of a quota.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct QuotaLine {
    /// The quota's kind, namespace and name.
    pub quota: Arc<str>,
    /// Such as `requests.memory`.
    pub resource: Arc<str>,
}

/// What is left of one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct QuotaBalance {
    /// Of which.
    pub line: QuotaLine,
    /// Below zero if the quota has been lowered under what is in use.
    pub left: i64,
    /// The platform has said what is in use. If not, as in a manifest, nothing of Berth's own is deducted yet.
    pub is_reported: bool,
}

/// What one part of a VM takes of one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Charge {
    /// Of which.
    pub line: QuotaLine,
    /// In the line's units.
    pub amount: i64,
    /// For what.
    pub part: Part,
}

/// The things that a machine is charged for. They come to exist one after another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    /// The VM and its Secret.
    Vm,
    /// The claims that are made with it.
    Disks,
    /// Its Pods, which it has twice while it migrates.
    Pods,
}
