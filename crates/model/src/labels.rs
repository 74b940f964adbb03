//! Labels and label selectors.

use berth_api::LabelSelector;
use berth_placement::Labels;
use kube::{
    Resource, ResourceExt,
    core::{Expression, Selector, SelectorExt},
};

/// Whether an object's label `key` is `value`.
pub fn has_label(object: &impl Resource, key: &str, value: &str) -> bool {
    object.labels().get(key).is_some_and(|found| found == value)
}

/// Whether a label selector matches these labels.
pub fn selects(selector: &LabelSelector, labels: &Labels) -> bool {
    parse_selector(selector).matches(labels)
}

/// A label selector that is to be matched against many objects.
pub fn parse_selector(selector: &LabelSelector) -> Selector {
    let labels = selector.match_labels.iter().map(|(key, value)| Expression::Equal(key.clone(), value.clone()));
    let expressions = selector.match_expressions.iter().map(|requirement| {
        let key = requirement.key.clone();
        let values = requirement.values.iter().cloned().collect();
        match requirement.operator.as_str() {
            "In" => Expression::In(key, values),
            "NotIn" => Expression::NotIn(key, values),
            "Exists" => Expression::Exists(key),
            _ => Expression::DoesNotExist(key),
        }
    });
    labels.chain(expressions).collect()
}
