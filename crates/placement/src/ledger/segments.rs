//! Which hosts share each piece of a storage class's room.

use std::cmp::Reverse;

use super::label_index::LabelIndex;
use crate::{
    host::Host,
    volume::{ClassRoom, Segment},
};

/// One storage class, laid over a ledger's hosts.
pub(super) struct Segments<'a> {
    pub room: &'a ClassRoom,
    /// By host: a position among the class's segments.
    of_host: Vec<Option<usize>>,
    /// By segment.
    hosts: Vec<Vec<usize>>,
}

impl<'a> Segments<'a> {
    /// A host that is in several segments counts in the one that has most left.
    pub(super) fn new(room: &'a ClassRoom, hosts: &[&'a Host], index: &mut LabelIndex<'a>) -> Self {
        let mut laid = Self { room, of_host: vec![None; hosts.len()], hosts: vec![Vec::new(); room.segments.len()] };
        let mut by_size: Vec<_> = room.segments.iter().enumerate().collect();
        by_size.sort_by_key(|(_, segment)| (Reverse((segment.largest, segment.free)), &segment.reach));
        for (at, segment) in by_size {
            for host in index.matching(hosts, &segment.reach) {
                if hosts[host].id.site == room.site && laid.of_host[host].is_none() {
                    laid.of_host[host] = Some(at);
                    laid.hosts[at].push(host);
                }
            }
        }
        laid
    }

    pub(super) fn of(&self, host: usize) -> Option<&'a Segment> {
        Some(&self.room.segments[self.of_host[host]?])
    }

    /// The hosts whose room shrinks with this one's, itself among them. Empty if it is in no segment.
    pub(super) fn sharing_with(&self, host: usize) -> &[usize] {
        self.of_host[host].map_or(&[], |segment| &self.hosts[segment])
    }

    pub(super) fn are_shared(&self) -> bool {
        self.hosts.iter().any(|hosts| hosts.len() > 1)
    }
}
