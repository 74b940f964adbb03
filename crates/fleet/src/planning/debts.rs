//! What machines take of quotas and address pools, and how much of that the platform has yet to report.

use berth_placement::{AllowanceId, Allowances};

/// What some machines take of the allowances.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Debts {
    /// All of it.
    pub(crate) whole: Allowances,
    /// The part that the platform does not report yet.
    pub(super) unreported: Allowances,
}

impl Debts {
    /// Adds those of other machines.
    pub fn add_all(&mut self, other: &Self) {
        self.whole.add_all(&other.whole, 1);
        self.unreported.add_all(&other.unreported, 1);
    }

    /// Adds what machines will take that do not exist yet.
    pub(crate) fn promise(&mut self, drawn: &Allowances) {
        self.whole.add_all(drawn, 1);
        self.unreported.add_all(drawn, 1);
    }

    pub(super) fn add(&mut self, allowance: &AllowanceId, amount: i64, is_reported: bool) {
        self.whole.add(allowance, amount);
        self.unreported.add(allowance, if is_reported { 0 } else { amount });
    }
}
