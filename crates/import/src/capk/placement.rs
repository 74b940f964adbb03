//! A VM's scheduling rules become `placement`. Rules about other Pods have no field there, and pass through.

use berth_api::keys::ZONE_LABEL;
use berth_manifest::{Node, join};
use berth_placement::HOSTNAME;

use super::{
    lifting::{INSTANCE, Lifting},
    users::Users,
};
use crate::{notes::Notes, zone_policy::zone_policy};

const SPREAD: &str = "spec/template/spec/topologySpreadConstraints";
const ANTI_AFFINITY: &str = "spec/template/spec/affinity/podAntiAffinity";
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const LABELS: &str = "spec/template/metadata/labels";
/// CAPK puts these on every VM, and Berth does not.
const CAPK_LABELS: [&str; 4] = [
    "name",
    "kubevirt.io/vm",
    "capk.cluster.x-k8s.io/kubevirt-machine-name",
    "capk.cluster.x-k8s.io/kubevirt-machine-namespace",
];

pub(super) fn lift(lifting: &mut Lifting, users: &Users, notes: &mut Notes) {
    let vm = lifting.vm.clone();
    warn_of_selectors(&vm, notes);
    for (from, to) in [
        ("nodeSelector", "nodeSelector"),
        ("affinity/nodeAffinity", "nodeAffinity"),
        ("tolerations", "tolerations"),
        ("topologySpreadConstraints", "topologySpreadConstraints"),
    ] {
        lifting.lift(&join(INSTANCE, from), &join("placement", to), &[]);
    }

    let rules = [SPREAD, ANTI_AFFINITY].into_iter().filter_map(|path| vm.at(path)).flat_map(Node::descendants);
    let is_over_zones = rules.into_iter().any(|rule| rule.text_at("topologyKey") == Some(ZONE_LABEL));
    lifting.spec.put_given("placement/zonePolicy", zone_policy(is_over_zones, INSTANCE, notes));

    // The rule itself stays, since its labels may be on other pools too. The limit lets the planner count on it.
    let on_hosts = |rule: &&Node| rule.text_at("topologyKey") == Some(HOSTNAME);
    let terms = vm.items_at(&join(ANTI_AFFINITY, REQUIRED));
    let has_hard_spread = vm
        .items_at(SPREAD)
        .iter()
        .filter(on_hosts)
        .any(|rule| rule.text_at("whenUnsatisfiable") != Some("ScheduleAnyway"));
    if let Some(term) = terms.iter().filter(on_hosts).find(|term| selects_itself(term, &vm, users))
        && !has_hard_spread
        && lifting.claim(&[ANTI_AFFINITY, LABELS])
    {
        lifting.spec.put("placement/maxPerHost", Node::plain("1"));
        let message = "kept, and also written as maxPerHost: 1; remove it if it only parts this pool, \
            since it makes a rollout need a spare host";
        notes.warn(term.line, &join(ANTI_AFFINITY, REQUIRED), message);
    }
}

fn selects_itself(term: &Node, vm: &Node, users: &Users) -> bool {
    let Some(selector) = term.at("labelSelector") else { return false };
    let has_label = |key: &str, value: &Node| {
        let own = vm.at(LABELS).and_then(|labels| labels.get(key));
        own.is_some_and(|own| own.text() == value.text()) || users.give(key, value.text().unwrap_or_default())
    };
    let is_met = |expression: &Node| {
        let key = expression.text_at("key").unwrap_or_default();
        expression.text_at("operator") == Some("In")
            && expression.items_at("values").iter().any(|value| has_label(key, value))
    };
    term.entries().all(|(key, _)| key == "labelSelector" || key == "topologyKey")
        && selector.at("matchLabels").into_iter().flat_map(Node::entries).all(|(key, value)| has_label(key, value))
        && selector.items_at("matchExpressions").iter().all(is_met)
}

fn warn_of_selectors(vm: &Node, notes: &mut Notes) {
    for (index, rule) in vm.items_at(SPREAD).iter().enumerate().filter(|(_, rule)| !rule.has("labelSelector")) {
        notes.warn(
            rule.line,
            &format!("{SPREAD}/{index}"),
            "has no selector, so it counted nothing; it now counts the pool",
        );
    }
    let selectors = vm.descendants().into_iter().filter_map(|node| node.at("labelSelector"));
    for selector in selectors {
        let labels = selector.at("matchLabels").into_iter().flat_map(Node::entries).map(|(key, _)| key);
        let keys = labels.chain(selector.items_at("matchExpressions").iter().filter_map(|item| item.text_at("key")));
        for key in keys.filter(|key| CAPK_LABELS.contains(key) && vm.at(LABELS).and_then(|own| own.get(key)).is_none())
        {
            let message = format!(
                "a rule selects on {key}, which Berth does not set, so it matches none of Berth's VMs; \
                select on cluster.x-k8s.io/deployment-name"
            );
            notes.warn(selector.line, INSTANCE, message);
        }
    }
}
