//! `topologySpreadConstraints`. One with no selector means the pool's own revision.

use std::collections::{BTreeMap, BTreeSet};

use berth_api::{Finding, InclusionPolicy, LabelSelector, SpreadConstraint};
use berth_model::{Blueprint, Needs, VmRequest, parse_selector, selects};
use berth_placement::{HOSTNAME, HardSpread, Labels};
use kube::{ResourceExt, core::SelectorExt};
use serde_json::{Value, json};

use super::given::{Given, convert, invalid, same_revision};
use crate::kubevirt::{
    base,
    edit::{append, at, items},
    snapshot::Snapshot,
};

pub(super) fn filter(given: &Given, needs: &mut Needs) -> Result<(), Finding> {
    let Given { snapshot, blueprint, placement, instance } = given;
    let spreads: Vec<_> =
        instance.topology_spread_constraints.iter().chain(&placement.topology_spread_constraints).collect();
    let mut seen: BTreeSet<_> = placement.max_per_host.map(|_| (HOSTNAME, "DoNotSchedule")).into_iter().collect();
    if let Some(twice) = spreads.iter().find(|spread| !seen.insert((&spread.topology_key, &spread.when_unsatisfiable)))
    {
        let problem =
            format!("{} on {} is also given by placement; remove one", twice.when_unsatisfiable, twice.topology_key);
        return Err(invalid("the topologySpreadConstraints under kubevirt", problem));
    }
    let labels = pod_labels(blueprint);
    let hard = spreads.iter().filter(|spread| spread.when_unsatisfiable == "DoNotSchedule");
    needs.shape.hard_spread =
        hard.map(|spread| hard_spread(snapshot, &blueprint.id.namespace, &labels, spread)).collect();
    needs.has_own_spread = !spreads.is_empty();
    needs.shape.has_preferences |= needs.has_own_spread;
    Ok(())
}

pub(super) fn emit(VmRequest { blueprint, .. }: &VmRequest, instance: &mut Value) {
    let own = blueprint.spec.placement.iter().flat_map(|placement| &placement.topology_spread_constraints);
    append(instance, "topologySpreadConstraints", own.map(|spread| json!(spread)));
    for spread in items(instance, "/topologySpreadConstraints").filter(|spread| spread["labelSelector"].is_null()) {
        *at(spread, "labelSelector") = same_revision(&blueprint.labels);
    }
}

/// The labels that the launcher Pod will have.
pub(crate) fn pod_labels(blueprint: &Blueprint) -> Labels {
    let mut labels: Labels = convert(&base::passthrough(blueprint.spec)["spec"]["template"]["metadata"]["labels"]);
    labels.extend(blueprint.labels.clone());
    labels.insert("kubevirt.io".into(), "virt-launcher".into());
    labels
}

pub(crate) fn spread_selector(spread: &SpreadConstraint, own_labels: &Labels) -> Option<LabelSelector> {
    let mut selector = spread.label_selector.clone()?;
    let shared = spread.match_label_keys.iter().filter_map(|key| own_labels.get_key_value(key));
    selector.match_labels.extend(shared.map(|(key, value)| (key.clone(), value.clone())));
    Some(selector)
}

fn hard_spread(snapshot: &Snapshot, namespace: &str, own_labels: &Labels, spread: &SpreadConstraint) -> HardSpread {
    let selector = spread_selector(spread, own_labels);
    let peers = selector.as_ref().map(|selector| {
        let mut peers = BTreeMap::new();
        // To the scheduler, an empty selector counts nobody.
        let pods = snapshot
            .pods
            .iter()
            .flat_map(|pods| pods.in_namespace(namespace))
            .filter(|_| *selector != Default::default());
        let selector = parse_selector(selector);
        let counted = pods.filter(|pod| pod.metadata.deletion_timestamp.is_none() && selector.matches(pod.labels()));
        counted.filter_map(|pod| pod.host()).for_each(|host| *peers.entry(host.into()).or_default() += 1);
        peers
    });
    HardSpread {
        key: spread.topology_key.clone(),
        max_skew: spread.max_skew,
        min_domains: spread.min_domains.unwrap_or(1),
        honor_taints: spread.node_taints_policy == Some(InclusionPolicy::Honor),
        ignore_affinity: spread.node_affinity_policy == Some(InclusionPolicy::Ignore),
        excludes_self: selector
            .is_some_and(|selector| selector == Default::default() || !selects(&selector, own_labels)),
        peers,
    }
}
