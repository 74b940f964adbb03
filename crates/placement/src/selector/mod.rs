//! Node selectors as sets of hosts that can be intersected and simplified.

mod constraint;
mod terms;
mod wire;

use std::collections::{BTreeMap, BTreeSet};

use constraint::Constraint;
pub use terms::{Requirement, SelectorTerm};
pub use wire::InvalidSelector;

use crate::{Host, Labels};

/// The most terms that an intersection may grow to. It keeps a VM far below the API server's size limit.
const MAX_TERMS: usize = 256;

/// A set of hosts: anywhere, those that match one of some terms, or nowhere.
///
/// Terms are kept simplified and sorted, so equal inputs give equal selectors in any order.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Selector {
    // No terms is nowhere. Anywhere is one term with no constraints, which absorbs all others.
    terms: Vec<Term>,
}

type Term = BTreeMap<Subject, Constraint>;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Subject {
    Label(String),
    NodeName,
}

/// An intersection that would be too large to write on a VM.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the rules multiply to more than {MAX_TERMS} node selector terms; use fewer terms")]
pub struct TooManyTerms;

impl Default for Selector {
    fn default() -> Self {
        Self::anywhere()
    }
}

impl Selector {
    /// Every host.
    pub fn anywhere() -> Self {
        Self { terms: vec![Term::new()] }
    }

    /// No host.
    pub fn nowhere() -> Self {
        Self { terms: Vec::new() }
    }

    /// Hosts whose label `key` has one of `values`.
    pub fn label_in<V: Into<String>>(key: &str, values: impl IntoIterator<Item = V>) -> Self {
        Self::all_of([(Subject::Label(key.into()), Constraint::one_of(values.into_iter().map(Into::into)))])
    }

    /// All other hosts.
    pub fn label_not_in<V: Into<String>>(key: &str, values: impl IntoIterator<Item = V>) -> Self {
        let denied = values.into_iter().map(Into::into).collect();
        Self::all_of([(Subject::Label(key.into()), Constraint { denied, ..Constraint::default() })])
    }

    /// Hosts without the label `key`.
    pub fn label_absent(key: &str) -> Self {
        Self::all_of([(Subject::Label(key.into()), Constraint::absent())])
    }

    /// Hosts that have all of `labels`, as in a Pod's `nodeSelector`.
    pub fn labels(labels: &Labels) -> Self {
        Self::all_of(
            labels.iter().map(|(key, value)| (Subject::Label(key.clone()), Constraint::one_of([value.clone()]))),
        )
    }

    /// The host whose Node has this name.
    pub fn host_named(name: &str) -> Self {
        Self::all_of([(Subject::NodeName, Constraint::one_of([name.to_owned()]))])
    }

    /// Whether no host can ever match.
    pub fn is_nowhere(&self) -> bool {
        self.terms.is_empty()
    }

    /// Whether every host matches.
    pub fn is_anywhere(&self) -> bool {
        self.terms.iter().any(Term::is_empty)
    }

    /// Whether `host` is in the set.
    pub fn matches(&self, host: &Host) -> bool {
        self.terms.iter().any(|term| {
            term.iter().all(|(subject, constraint)| match subject {
                Subject::Label(key) => constraint.accepts(host.labels.get(key).map(String::as_str)),
                Subject::NodeName => constraint.accepts(Some(&host.id.node)),
            })
        })
    }

    /// Whether a host of which only this label is known could be in the set.
    pub(crate) fn allows_label(&self, key: &str, value: &str) -> bool {
        let subject = Subject::Label(key.into());
        self.terms.iter().any(|term| term.get(&subject).is_none_or(|constraint| constraint.accepts(Some(value))))
    }

    /// Label pairs of which every matching host has at least one, if each term demands some.
    pub(crate) fn anchors(&self) -> Option<Vec<(&str, &str)>> {
        let mut anchors = Vec::new();
        for term in &self.terms {
            let (key, values) = term.iter().find_map(|(subject, constraint)| match subject {
                Subject::Label(key) => Some((key, constraint.allowed.as_ref()?)),
                Subject::NodeName => None,
            })?;
            anchors.extend(values.iter().map(|value| (key.as_str(), value.as_str())));
        }
        Some(anchors)
    }

    /// Hosts in both sets.
    pub fn and(&self, other: &Self) -> Result<Self, TooManyTerms> {
        let limit = MAX_TERMS.max(self.terms.len()).max(other.terms.len());
        let mut product = BTreeSet::new();
        for (left, right) in self.terms.iter().flat_map(|left| other.terms.iter().map(move |right| (left, right))) {
            product.extend(join(left.clone(), right.clone()));
            // Simplifying is quadratic, and seldom shrinks a product by more than this.
            if product.len() > 4 * limit {
                return Err(TooManyTerms);
            }
        }
        Some(Self::simplified(product)).filter(|both| both.terms.len() <= limit).ok_or(TooManyTerms)
    }

    /// Hosts in every set.
    pub fn intersection<'a>(selectors: impl IntoIterator<Item = &'a Self>) -> Result<Self, TooManyTerms> {
        let mut selectors: Vec<_> = selectors.into_iter().collect();
        // The narrowest first, so that contradictions prune the product before it grows.
        selectors.sort_by_key(|selector| (selector.terms.len(), *selector));
        selectors.into_iter().try_fold(Self::anywhere(), |all, next| all.and(next))
    }

    /// Hosts in any set.
    pub fn union(selectors: impl IntoIterator<Item = Self>) -> Self {
        Self::simplified(selectors.into_iter().flat_map(|selector| selector.terms).collect())
    }

    fn all_of(constraints: impl IntoIterator<Item = (Subject, Constraint)>) -> Self {
        Self { terms: join(Term::new(), constraints).into_iter().collect() }
    }

    fn simplified(mut terms: BTreeSet<Term>) -> Self {
        while terms.len() > 1 {
            let before = terms.len();
            let labels: BTreeSet<Subject> = terms.iter().flat_map(Term::keys).cloned().collect();
            // A field requirement takes one value, so terms that name hosts cannot be merged.
            for label in labels.iter().filter(|subject| **subject != Subject::NodeName) {
                terms = merge_values(terms, label);
            }
            let is_covered = |term: &Term| terms.iter().any(|wider| wider != term && implies(term, wider));
            terms = terms.iter().filter(|term| !is_covered(term)).cloned().collect();
            if terms.len() == before {
                break;
            }
        }
        Self { terms: terms.into_iter().collect() }
    }
}

/// `None` if the result contradicts itself.
fn join(mut term: Term, more: impl IntoIterator<Item = (Subject, Constraint)>) -> Option<Term> {
    for (subject, constraint) in more {
        let joined = term.remove(&subject).unwrap_or_default().and(constraint)?;
        term.insert(subject, joined);
    }
    Some(term)
}

fn implies(narrow: &Term, wide: &Term) -> bool {
    wide.iter().all(|(subject, wider)| narrow.get(subject).is_some_and(|narrower| narrower.implies(wider)))
}

/// Merges terms that differ only in the values that they list for `label`.
fn merge_values(terms: BTreeSet<Term>, label: &Subject) -> BTreeSet<Term> {
    let mut merged = BTreeSet::new();
    let mut values_by_rest: BTreeMap<Term, BTreeSet<String>> = BTreeMap::new();
    for mut term in terms {
        match term.get(label).and_then(|constraint| constraint.allowed.clone()) {
            Some(values) => {
                term.remove(label);
                values_by_rest.entry(term).or_default().extend(values);
            }
            None => drop(merged.insert(term)),
        }
    }
    merged.extend(values_by_rest.into_iter().map(|(mut term, values)| {
        term.insert(label.clone(), Constraint::one_of(values));
        term
    }));
    merged
}
