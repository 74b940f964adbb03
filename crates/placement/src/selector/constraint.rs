//! Everything that one term demands of one label.

use std::collections::BTreeSet;

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Constraint {
    pub present: Option<bool>,
    pub allowed: Option<BTreeSet<String>>,
    pub denied: BTreeSet<String>,
    pub above: Option<i64>,
    pub below: Option<i64>,
}

impl Constraint {
    pub(super) fn one_of(values: impl IntoIterator<Item = String>) -> Self {
        Self { allowed: Some(values.into_iter().collect()), ..Self::exists() }
    }

    pub(super) fn exists() -> Self {
        Self { present: Some(true), ..Self::default() }
    }

    pub(super) fn absent() -> Self {
        Self { present: Some(false), ..Self::default() }
    }

    pub(super) fn accepts(&self, value: Option<&str>) -> bool {
        let Some(value) = value else { return self.present != Some(true) };
        let number = || value.parse::<i64>().ok();
        self.present != Some(false)
            && self.allowed.as_ref().is_none_or(|allowed| allowed.contains(value))
            && !self.denied.contains(value)
            && self.above.is_none_or(|bound| number().is_some_and(|number| number > bound))
            && self.below.is_none_or(|bound| number().is_some_and(|number| number < bound))
    }

    /// Both constraints in normal form, or `None` if nothing satisfies them.
    pub(super) fn and(self, other: Self) -> Option<Self> {
        if self.present.zip(other.present).is_some_and(|(ours, theirs)| ours != theirs) {
            return None;
        }
        if let Some(values) = self.allowed.as_ref().or(other.allowed.as_ref()) {
            let passes = |value: &&String| self.accepts(Some(value)) && other.accepts(Some(value));
            let values: BTreeSet<_> = values.iter().filter(passes).cloned().collect();
            return (!values.is_empty()).then(|| Self::one_of(values));
        }
        let present = self.present.or(other.present);
        if present == Some(false) {
            return Some(Self::absent());
        }
        let above = self.above.max(other.above);
        let below = self.below.into_iter().chain(other.below).min();
        if above.zip(below).is_some_and(|(above, below)| above.saturating_add(1) >= below) {
            return None;
        }
        Some(Self { present, allowed: None, denied: &self.denied | &other.denied, above, below })
    }

    /// Whether `wider` accepts all that this does. It may miss a case, which only leaves a term in place.
    pub(super) fn implies(&self, wider: &Self) -> bool {
        if let Some(values) = &self.allowed {
            return values.iter().all(|value| wider.accepts(Some(value)));
        }
        if self.present == Some(false) {
            return wider.accepts(None);
        }
        wider.allowed.is_none()
            && wider.present.is_none_or(|present| self.present == Some(present))
            && wider.denied.is_subset(&self.denied)
            && self.above >= wider.above
            && wider.below.is_none_or(|bound| self.below.is_some_and(|ours| ours <= bound))
    }
}
