//! `nodeSelector`: labels that the host must have.

use berth_api::Finding;
use berth_model::{Needs, VmRequest};
use berth_placement::{Rule, RuleKind, Selector};
use serde_json::Value;

use super::given::Given;
use crate::{hosts::Namespace, kubevirt::edit::set_entries};

pub(super) fn filter(given: &Given, needs: &mut Needs) -> Result<(), Finding> {
    for (field, labels) in [
        ("placement.nodeSelector", &given.placement.node_selector),
        ("the nodeSelector under kubevirt", &given.instance.node_selector),
    ] {
        if !labels.is_empty() {
            needs.shape.rules.push(Rule { kind: RuleKind::User(field.into()), selector: Selector::labels(labels) });
        }
    }
    let of_namespace = given.snapshot.namespace(&given.blueprint.id.namespace).map(Namespace::node_selector);
    if let Some(labels) = of_namespace.filter(|labels| !labels.is_empty()) {
        let kind = RuleKind::Platform("the labels of its namespace's node selector".into());
        needs.shape.rules.push(Rule { kind, selector: Selector::labels(&labels) });
    }
    Ok(())
}

pub(super) fn emit(request: &VmRequest, instance: &mut Value) {
    if let Some(placement) = &request.blueprint.spec.placement {
        set_entries(instance, "nodeSelector", &placement.node_selector);
    }
}
