//! What tells zones apart.

use std::collections::BTreeMap;

use crate::{host::Host, ids::SiteId};

/// How a cluster tells which zone a host is in.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ZoneKey {
    /// The Node label that names zones.
    pub label: String,
    /// The sites that are one zone each, for want of that label.
    pub whole_sites: BTreeMap<SiteId, String>,
}

impl ZoneKey {
    /// The zone of `host`.
    pub fn of<'a>(&'a self, host: &'a Host) -> &'a str {
        self.whole_sites.get(&host.id.site).map_or_else(|| host.zone(&self.label), String::as_str)
    }

    /// Whether the scheduler, going by the label `key`, sees the same zones.
    pub(crate) fn is_label(&self, key: &str) -> bool {
        self.label == key && self.whole_sites.is_empty()
    }
}

impl From<&str> for ZoneKey {
    fn from(label: &str) -> Self {
        Self { label: label.into(), whole_sites: BTreeMap::new() }
    }
}
