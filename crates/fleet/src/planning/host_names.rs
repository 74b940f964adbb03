//! What people call the hosts of a region. No decision depends on it.

use std::{borrow::Cow, collections::BTreeSet, sync::Arc};

use berth_placement::{Host, HostId};

/// The names that Nodes of several sites have.
#[derive(Debug, Default)]
pub struct HostNames(BTreeSet<Arc<str>>);

impl HostNames {
    /// For these hosts.
    pub fn of<'a>(hosts: impl IntoIterator<Item = &'a Host>) -> Self {
        let mut nodes: Vec<_> = hosts.into_iter().map(|host| &host.id.node).collect();
        nodes.sort();
        Self(nodes.windows(2).filter(|pair| pair[0] == pair[1]).map(|pair| pair[0].clone()).collect())
    }

    /// The Node's name, or `site/name` if that alone would not tell.
    pub fn show<'a>(&self, host: &'a HostId) -> Cow<'a, str> {
        if self.0.contains(&host.node) {
            format!("{}/{}", host.site.name, host.node).into()
        } else {
            (*host.node).into()
        }
    }
}
