//! Finds the hosts that a selector matches.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::{host::Host, selector::Selector};

/// Spares trying each of thousands of local volumes against each of thousands of hosts.
#[derive(Default)]
pub(super) struct LabelIndex<'a>(BTreeMap<String, HashMap<&'a str, Vec<usize>>>);

impl<'a> LabelIndex<'a> {
    pub(super) fn matching(&mut self, hosts: &[&'a Host], selector: &Selector) -> BTreeSet<usize> {
        let mut candidates: BTreeSet<usize> = match selector.anchors() {
            Some(anchors) => anchors.into_iter().flat_map(|(key, value)| self.with_label(hosts, key, value)).collect(),
            None => (0..hosts.len()).collect(),
        };
        candidates.retain(|&host| selector.matches(hosts[host]));
        candidates
    }

    fn with_label(&mut self, hosts: &[&'a Host], key: &str, value: &str) -> Vec<usize> {
        let by_value = self.0.entry(key.into()).or_insert_with(|| {
            let mut by_value: HashMap<_, Vec<_>> = HashMap::new();
            for (index, host) in hosts.iter().enumerate() {
                if let Some(value) = host.labels.get(key) {
                    by_value.entry(value.as_str()).or_default().push(index);
                }
            }
            by_value
        });
        by_value.get(value).cloned().unwrap_or_default()
    }
}
