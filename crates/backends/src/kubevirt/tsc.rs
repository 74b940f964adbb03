//! The hosts on which a VM that needs a steady time stamp counter can run.

use std::collections::BTreeSet;

use berth_api::Architecture;
use berth_placement::{Labels, Rule, RuleKind, Selector};

use super::instance::Domain;

const FREQUENCY: &str = "cpu-timer.node.kubevirt.io/tsc-frequency";
const SCALABLE: &str = "cpu-timer.node.kubevirt.io/tsc-scalable";
const OFFERED: &str = "scheduling.node.kubevirt.io/tsc-frequency-";
/// A host that cannot scale its counter still serves a frequency this close to its own.
const TOLERATED_PARTS_PER_MILLION: i64 = 250;

pub(super) fn is_needed(domain: &Domain, architecture: Architecture) -> bool {
    let is_invariant = domain
        .cpu
        .features
        .iter()
        .any(|one| one.name == "invtsc" && matches!(one.policy.as_str(), "" | "require" | "force"));
    let is_enlightened = domain.features.hyperv.get("reenlightenment").is_some_and(|state| state.is_on());
    architecture == Architecture::Amd64 && (is_invariant || is_enlightened)
}

pub(super) fn frequencies<'a>(hosts: impl Iterator<Item = &'a Labels>) -> BTreeSet<i64> {
    hosts.filter_map(|labels| labels.get(FREQUENCY)?.parse().ok()).filter(|hertz| *hertz > 0).collect()
}

/// KubeVirt asks for the lowest frequency in the cluster, so that the VM can migrate to as many hosts as possible.
pub(super) fn rule(present: &BTreeSet<i64>, configured: Option<i64>) -> Option<Rule> {
    let lowest = *present.first()?;
    let wanted = configured.unwrap_or(lowest);
    let having = |test: &dyn Fn(i64) -> bool| {
        Selector::label_in(FREQUENCY, present.iter().filter(|hertz| test(**hertz)).map(i64::to_string))
    };
    let close = having(&|own| own.abs_diff(wanted) <= (own / 1_000_000 * TOLERATED_PARTS_PER_MILLION).unsigned_abs());
    let scaled = having(&|own| own >= wanted).and(&Selector::label_in(SCALABLE, ["true"])).ok()?;
    let offered = Selector::label_in(&format!("{OFFERED}{wanted}"), ["true"]);
    let kind = RuleKind::Platform(format!("a time stamp counter of {wanted} Hz"));
    Some(Rule { kind, selector: Selector::union([offered, close, scaled]) })
}
