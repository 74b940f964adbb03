//! What tells sites and hosts apart.

use std::sync::Arc;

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
