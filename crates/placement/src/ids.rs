//! What tells sites, hosts and zones apart.

use std::{collections::BTreeMap, sync::Arc};

use crate::host::Host;

/// An infrastructure cluster, as one kind of account sees it.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SiteId {
    /// The same for all Clusters on its hosts.
    pub name: Arc<str>,
    /// Its hosts cannot be read. Such a site shares no host with the one that other accounts see, so nothing is learnt of
    /// those.
    pub is_unseen: bool,
}

impl From<&str> for SiteId {
    fn from(name: &str) -> Self {
        Self { name: name.into(), is_unseen: false }
    }
}

/// A Node of one site. Each site names its Nodes as it likes.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HostId {
    /// Where it is.
    pub site: SiteId,
    /// The Node's name. Its hostname label can differ.
    pub node: Arc<str>,
}

impl SiteId {
    /// One of its hosts.
    pub fn host(&self, node: &str) -> HostId {
        HostId { site: self.clone(), node: node.into() }
    }
}

/// A Node of the default site.
impl From<&str> for HostId {
    fn from(node: &str) -> Self {
        SiteId::default().host(node)
    }
}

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
