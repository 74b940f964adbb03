//! Files, as people have them, become Kubernetes objects.

mod coerce;
mod files;
mod kinds;
mod paths;
mod rules;
mod schema;
mod syntax;
mod tree;

pub(crate) use files::{Files, Object};
pub(crate) use kinds::shelf_of;
pub(crate) use paths::for_each_file;
pub(crate) use schema::Schemas;
pub(crate) use syntax::{decode, parse};
pub(crate) use tree::{Node, Value};

/// What one file may hold.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Limits {
    bytes: u64,
    values: usize,
    depth: usize,
    /// The memory that copies of anchored values may take.
    alias_bytes: usize,
    /// Whether nulls stay, for documents that are written out again.
    nulls: bool,
}

impl Limits {
    pub(crate) const STANDARD: Self =
        Self { bytes: 1 << 30, values: 50_000_000, depth: 128, alias_bytes: 256 << 20, nulls: false };
    pub(crate) const WITH_NULLS: Self = Self { nulls: true, ..Self::STANDARD };
}

/// Something wrong at one place in a file.
#[derive(Debug, thiserror::Error)]
#[error("{field}{}{message}", if .field.is_empty() { "" } else { ": " })]
pub(crate) struct Problem {
    /// Zero until it is known.
    pub line: u32,
    field: String,
    message: String,
}

impl Problem {
    fn on(line: u32, message: impl Into<String>) -> Self {
        Self { line, field: String::new(), message: message.into() }
    }

    fn in_field(mut self, key: &str) -> Self {
        let dot = if self.field.is_empty() || self.field.starts_with('[') { "" } else { "." };
        self.field = format!("{key}{dot}{}", self.field);
        self
    }

    fn in_item(self, index: usize) -> Self {
        self.in_field(&format!("[{index}]"))
    }
}
