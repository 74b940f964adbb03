//! PriorityClasses, and the rank that a Pod gets from them.

use berth_api::partial_resource;
use berth_model::{Cached, Store, name_of};
use berth_placement::Priority;

/// Every cluster has these, and files seldom do.
const BUILT_IN: [(&str, i32); 2] =
    [("system-cluster-critical", 2_000_000_000), ("system-node-critical", 2_000_001_000)];

partial_resource! {
    pub(crate) struct PriorityClass("scheduling.k8s.io", "v1", "priorityclasses", ClusterResourceScope) {
        value: i32,
        global_default: bool,
        preemption_policy: String,
    }
}

impl Cached for PriorityClass {}

/// The class and the rank of a Pod that names `class`, or none. `None` if there is no such class.
pub(crate) fn priority_of<'a>(
    classes: Option<&'a Store<PriorityClass>>,
    class: &'a str,
) -> Option<(&'a str, Priority)> {
    let found = match class {
        "" => classes
            .into_iter()
            .flat_map(Store::iter)
            .filter(|found| found.global_default)
            .min_by_key(|found| found.value),
        named => classes.and_then(|classes| classes.get("", named)),
    };
    if let Some(found) = found {
        return Some((
            name_of(&**found),
            Priority { value: found.value, preempts: found.preemption_policy != "Never" },
        ));
    }
    let (_, value) = BUILT_IN.into_iter().chain([("", 0)]).find(|(name, _)| *name == class)?;
    Some((class, Priority { value, preempts: true }))
}
