//! LimitRanges, as the API server applies them to a new Pod or claim.

use berth_api::{Finding, Reason, Rounding, partial_resource};
use berth_model::{Cached, Store, key_of};
use berth_placement::Resources;
use serde::Deserialize;

use crate::{
    hosts::{Amounts, resources},
    pod_size::PodSize,
};

partial_resource! {
    pub(crate) struct LimitRange("", "v1", "limitranges", NamespaceResourceScope) {
        spec: LimitRangeSpec,
    }
}

impl Cached for LimitRange {}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct LimitRangeSpec {
    /// The API server writes null for none.
    limits: Option<Vec<Item>>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Item {
    r#type: String,
    min: Amounts,
    max: Amounts,
    default: Amounts,
    default_request: Amounts,
    max_limit_request_ratio: Amounts,
}

/// Of each resource, the amount in the first layer that has one.
fn first_of(layers: &[&Amounts]) -> Resources {
    resources(&layers.iter().rev().flat_map(|layer| (*layer).clone()).collect(), Rounding::Up)
}

fn fill_in(amounts: &mut Resources, defaults: &Resources) {
    for (name, amount) in defaults.iter() {
        if amounts.get(name) == 0 {
            amounts.add(name, amount);
        }
    }
}

impl Item {
    /// How these amounts break it, if they do. `what` has them.
    fn breach(&self, what: &str, requests: &Resources, limits: &Resources) -> Option<String> {
        let say = |name: &str, own: i64, bound: i64, words: &str| {
            let [own, bound] = [own, bound].map(|amount| Resources::display(name, amount));
            format!("{what} has {own} of {name}, and the {words} is {bound}")
        };
        for (name, most) in resources(&self.max, Rounding::Up).iter() {
            match requests.get(name).max(limits.get(name)) {
                own if own > most => return Some(say(name, own, most, "maximum")),
                _ if limits.get(name) == 0 => return Some(format!("{what} must have a limit on {name}")),
                _ => {}
            }
        }
        for (name, least) in resources(&self.min, Rounding::Up).iter() {
            if requests.get(name) < least {
                return Some(say(name, requests.get(name), least, "minimum"));
            }
            // A Pod's limit is the sum of those that its containers have, so it can be less than its request.
            if (1..least).contains(&limits.get(name)) {
                let [limit, least] = [limits.get(name), least].map(|amount| Resources::display(name, amount));
                return Some(format!("{what} has a limit of {limit} of {name}, and the minimum is {least}"));
            }
        }
        self.max_limit_request_ratio.iter().find_map(|(name, ratio)| {
            let most = i128::from(ratio.millis(Rounding::Up).ok()?);
            let is_within =
                limits.get(name) > 0 && i128::from(limits.get(name)) * 1000 <= i128::from(requests.get(name)) * most;
            (!is_within).then(|| format!("{what} must have a limit on {name} of at most {} times its request", ratio.0))
        })
    }
}

/// Those of one namespace.
pub(crate) struct LimitRanges<'a>(Vec<(&'a LimitRange, &'a Item)>);

impl<'a> LimitRanges<'a> {
    pub(crate) fn of(all: Option<&'a Store<LimitRange>>, namespace: &str) -> Self {
        let ranges = all.into_iter().flat_map(|all| all.in_namespace(namespace));
        Self(ranges.flat_map(|range| range.spec.limits.iter().flatten().map(|item| (&**range, item))).collect())
    }

    fn for_type(&self, kind: &'static str) -> impl Iterator<Item = (&'a LimitRange, &'a Item)> {
        self.0.iter().copied().filter(move |(_, item)| item.r#type == kind)
    }

    /// Gives the containers the amounts that they lack. A stored LimitRange has its own defaults filled in, and a manifest has not.
    pub(crate) fn apply(&self, pod: &mut PodSize) {
        for (_, item) in self.for_type("Container") {
            let limits = first_of(&[&item.default, &item.max]);
            let requests = first_of(&[&item.default_request, &item.default, &item.max, &item.min]);
            for container in &mut pod.containers {
                fill_in(&mut container.limits, &limits);
                fill_in(&mut container.requests, &requests);
            }
        }
    }

    /// Why a Pod that has its defaults would be refused.
    pub(crate) fn refuse_pod(&self, pod: &PodSize) -> Option<Finding> {
        let of_containers = self.for_type("Container").find_map(|(range, item)| {
            let breach = pod.containers.iter().find_map(|container| {
                let what = format!("the container {}", container.name);
                let defaults = first_of(&[&item.default, &item.max]);
                let is_too_low = |(name, limit): &(&str, i64)| {
                    container.limits.get(name) == *limit && container.requests.get(name) > *limit
                };
                let under_default = defaults.iter().find(is_too_low).map(|(name, limit)| {
                    let [request, limit] =
                        [container.requests.get(name), limit].map(|amount| Resources::display(name, amount));
                    format!("{what} requests {request} of {name}, and would get a limit of {limit}")
                });
                under_default.or_else(|| item.breach(&what, &container.requests, &container.limits))
            });
            Some((range, breach?))
        });
        let of_whole = || {
            let requests = pod.sum(|container| &container.requests);
            let limits = pod.sum(|container| &container.limits);
            self.for_type("Pod").find_map(|(range, item)| Some((range, item.breach("the Pod", &requests, &limits)?)))
        };
        of_containers.or_else(of_whole).map(|(range, breach)| refusal(range, "the VM's Pod", &breach))
    }

    /// Why a claim of `size` bytes would be.
    pub(crate) fn refuse_claim(&self, disk: &str, size: i64) -> Option<Finding> {
        let amounts = Resources::from([("storage", size)]);
        let mut items = self.for_type("PersistentVolumeClaim").filter(|_| size > 0);
        items.find_map(|(range, item)| {
            Some(refusal(range, &format!("disk {disk}"), &item.breach("its claim", &amounts, &amounts)?))
        })
    }
}

fn refusal(range: &LimitRange, what: &str, breach: &str) -> Finding {
    Reason::RefusedByLimitRange.because(format!("LimitRange {} refuses {what}: {breach}", key_of(range)))
}
