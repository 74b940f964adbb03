//! Amounts of the things that a host offers and a VM requests.

use std::{collections::BTreeMap, sync::Arc};

/// Amounts by Kubernetes resource name: thousandths for `cpu`, bytes or units for the rest. Clones share them
/// until one is changed, since every plan copies every host.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Resources(Arc<BTreeMap<String, i64>>);

impl Resources {
    /// The amount of one resource; zero if it is not listed.
    pub fn get(&self, name: &str) -> i64 {
        self.0.get(name).copied().unwrap_or(0)
    }

    /// Adds to one resource.
    pub fn add(&mut self, name: &str, amount: i64) {
        let amounts = Arc::make_mut(&mut self.0);
        match amounts.get_mut(name) {
            Some(held) => *held = held.saturating_add(amount),
            None => drop(amounts.insert(name.to_owned(), amount)),
        }
    }

    /// Adds every resource of `other`.
    pub fn add_all(&mut self, other: &Self) {
        other.iter().for_each(|(name, amount)| self.add(name, amount));
    }

    /// Raises each resource to at least its amount in `other`.
    pub fn raise_to(&mut self, other: &Self) {
        other.iter().for_each(|(name, amount)| self.add(name, (amount - self.get(name)).max(0)));
    }

    /// Lowers each resource to at most its amount in `other`.
    pub fn lower_to(&mut self, other: &Self) {
        Arc::make_mut(&mut self.0).iter_mut().for_each(|(name, amount)| *amount = other.get(name).min(*amount));
    }

    /// The resources with a positive amount, by name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, i64)> {
        self.0.iter().filter(|(_, amount)| **amount > 0).map(|(name, amount)| (name.as_str(), *amount))
    }

    /// An amount as an operator would write it, such as `64.3Gi` or `205m`.
    pub fn display(name: &str, amount: i64) -> String {
        display_with(name, amount, 1)
    }

    /// Two amounts, with as many decimals as it takes to tell them apart.
    pub(crate) fn display_pair(name: &str, first: i64, second: i64) -> (String, String) {
        (1..=4)
            .map(|decimals| (display_with(name, first, decimals), display_with(name, second, decimals)))
            .find(|(first_text, second_text)| first_text != second_text || first == second)
            .unwrap_or_else(|| (first.to_string(), second.to_string()))
    }
}

fn display_with(name: &str, amount: i64, decimals: usize) -> String {
    let scaled = |unit: i64, decimals: usize| {
        let text = format!("{:.decimals$}", amount as f64 / unit as f64);
        text.trim_end_matches('0').trim_end_matches('.').to_owned()
    };
    if name == "cpu" {
        return if (1..1000).contains(&amount) { format!("{amount}m") } else { scaled(1000, 3) };
    }
    let is_bytes = matches!(name, "memory" | "ephemeral-storage" | "storage") || name.starts_with("hugepages-");
    [("Ti", 1_i64 << 40), ("Gi", 1 << 30), ("Mi", 1 << 20), ("Ki", 1 << 10)]
        .into_iter()
        .find(|(_, unit)| is_bytes && amount >= *unit)
        .map_or_else(|| amount.to_string(), |(suffix, unit)| scaled(unit, decimals) + suffix)
}

impl<S: Into<String>> FromIterator<(S, i64)> for Resources {
    fn from_iter<I: IntoIterator<Item = (S, i64)>>(amounts: I) -> Self {
        Self(Arc::new(amounts.into_iter().map(|(name, amount)| (name.into(), amount)).collect()))
    }
}

impl<const N: usize> From<[(&str, i64); N]> for Resources {
    fn from(amounts: [(&str, i64); N]) -> Self {
        amounts.into_iter().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_read_as_operators_write_them() {
        for (name, amount, expected) in [
            ("memory", 40 << 30, "40Gi"),
            ("memory", (64 << 30) + (310 << 20), "64.3Gi"),
            ("memory", 0, "0"),
            ("hugepages-1Gi", 100 << 20, "100Mi"),
            ("cpu", 205, "205m"),
            ("cpu", 10_000, "10"),
            ("cpu", 1605, "1.605"),
            ("cpu", 0, "0"),
            ("nvidia.com/gpu", 2048, "2048"),
        ] {
            assert_eq!(Resources::display(name, amount), expected);
        }
    }

    #[test]
    fn a_near_miss_never_reads_as_a_tie() {
        let pair = Resources::display_pair("memory", (8 << 30) + (10 << 20), 8 << 30);
        assert_eq!(pair, ("8.01Gi".into(), "8Gi".into()));
    }
}
