//! Supplies that belong to no host, such as a quota or a pool of addresses.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
};

use crate::resources::Resources;

/// Names one supply.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum AllowanceId {
    /// One line of a quota.
    Quota {
        /// The name of the site that has it.
        site: Arc<str>,
        /// Its kind, namespace and name.
        quota: Arc<str>,
        /// Such as `requests.memory`.
        resource: Arc<str>,
    },
    /// The addresses of the pool with this kind and name.
    Addresses(Arc<str>),
}

/// What one machine takes of a supply.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Draw {
    /// Of which.
    pub allowance: AllowanceId,
    /// In the units of [`Resources`].
    pub amount: i64,
    /// It takes that only in these zones; `None` for all.
    pub zones: Option<BTreeSet<String>>,
}

/// Why one more machine cannot be had.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lack {
    /// The supply that falls short.
    pub allowance: AllowanceId,
    /// By the machine.
    pub needed: i64,
    /// Never below zero.
    pub left: i64,
}

impl fmt::Display for Lack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.allowance {
            AllowanceId::Quota { quota, resource, .. } => {
                let (needed, left) = Resources::display_pair(unit_of_quota(resource), self.needed, self.left);
                write!(f, "needs {needed} of {resource}, and {quota} has {left} left")
            }
            AllowanceId::Addresses(pool) if self.left == 0 => write!(f, "{pool} has no free address left"),
            AllowanceId::Addresses(pool) => {
                write!(f, "needs {} addresses, and {pool} has {} left", self.needed, self.left)
            }
        }
    }
}

/// The resource in whose units a quota's line is counted, such as `cpu` for `limits.cpu`.
pub fn unit_of_quota(line: &str) -> &str {
    let line = line.split_once(".storageclass.storage.k8s.io/").map_or(line, |(_, of_class)| of_class);
    line.strip_prefix("requests.").or(line.strip_prefix("limits.")).unwrap_or(line)
}

/// An amount of each supply. As a limit it is what is left, and a supply that is not listed has no limit.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Allowances(BTreeMap<AllowanceId, i64>);

impl Allowances {
    /// Whether it lists none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The amount of one supply, if it is listed.
    pub fn get(&self, allowance: &AllowanceId) -> Option<i64> {
        self.0.get(allowance).copied()
    }

    /// Every supply that it lists.
    pub fn iter(&self) -> impl Iterator<Item = (&AllowanceId, i64)> {
        self.0.iter().map(|(allowance, amount)| (allowance, *amount))
    }

    /// Adds to one supply, and lists it.
    pub fn add(&mut self, allowance: &AllowanceId, amount: i64) {
        let held = self.0.entry(allowance.clone()).or_default();
        *held = held.saturating_add(amount);
    }

    /// Adds every amount of `other`, so many times.
    pub fn add_all(&mut self, other: &Self, times: i64) {
        other.iter().for_each(|(allowance, amount)| self.add(allowance, amount.saturating_mul(times)));
    }

    /// What one machine takes in `zone`.
    pub fn drawn_by(draws: &[Draw], zone: &str) -> Self {
        let mut drawn = Self::default();
        let applying = draws.iter().filter(|draw| draw.zones.as_ref().is_none_or(|zones| zones.contains(zone)));
        applying.for_each(|draw| drawn.add(&draw.allowance, draw.amount));
        drawn
    }

    /// Takes `drawn` from the supplies that have a limit, so many times.
    pub fn take(&mut self, drawn: &Self, times: i64) {
        for (allowance, amount) in drawn.iter() {
            if let Some(left) = self.0.get_mut(allowance) {
                *left = left.saturating_sub(amount.saturating_mul(times));
            }
        }
    }

    /// How many times `drawn` can be taken.
    pub fn room_for(&self, drawn: &Self) -> u32 {
        let limited = drawn.iter().filter(|(_, amount)| *amount > 0);
        let by_supply = limited.filter_map(|(allowance, amount)| Some(self.get(allowance)?.max(0) / amount));
        by_supply.min().map_or(u32::MAX, |times| u32::try_from(times).unwrap_or(u32::MAX))
    }

    /// Why `drawn` cannot be taken even once.
    pub fn lack_of(&self, drawn: &Self) -> Option<Lack> {
        drawn.iter().find_map(|(allowance, needed)| {
            let left = self.get(allowance)?.max(0);
            (needed > left).then(|| Lack { allowance: allowance.clone(), needed, left })
        })
    }

    /// Only the limits on the supplies that `drawn` lists.
    pub fn limits_on(&self, drawn: &Self) -> Self {
        drawn.iter().filter_map(|(allowance, _)| Some((allowance.clone(), self.get(allowance)?))).collect()
    }

    /// Only the limits on which `draws` bear.
    pub(crate) fn bearing_on(&self, draws: &[Draw]) -> Self {
        draws.iter().filter_map(|draw| Some((draw.allowance.clone(), self.get(&draw.allowance)?))).collect()
    }
}

impl FromIterator<(AllowanceId, i64)> for Allowances {
    fn from_iter<I: IntoIterator<Item = (AllowanceId, i64)>>(amounts: I) -> Self {
        Self(amounts.into_iter().collect())
    }
}
