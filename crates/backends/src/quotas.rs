//! ResourceQuotas: what is left of them, and what a new object would take.

use std::sync::Arc;

use berth_api::{Finding, Reason, Rounding, keys, partial_resource};
use berth_model::{Cached, Charge, Part, QuotaBalance, QuotaLine, Store, key_of};
use berth_placement::{Requirement, Resources, unit_of_quota};
use kube::ResourceExt;
use serde::Deserialize;

use crate::{
    hosts::{Amounts, Pod},
    pod_size::PodSize,
    storage::PersistentVolumeClaim,
};

partial_resource! {
    pub(crate) struct ResourceQuota("", "v1", "resourcequotas", NamespaceResourceScope) {
        spec: QuotaSpec,
        status: QuotaStatus,
    }
}

impl Cached for ResourceQuota {
    fn trim(&mut self) {
        self.metadata.annotations = None;
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct QuotaSpec {
    hard: Amounts,
    scopes: Vec<String>,
    scope_selector: ScopeSelector,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct QuotaStatus {
    used: Amounts,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ScopeSelector {
    match_expressions: Vec<ScopeRequirement>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ScopeRequirement {
    scope_name: String,
    #[serde(flatten)]
    test: Requirement,
}

/// What an object takes, by the names that a quota's lines have.
pub(crate) struct Usage<'a> {
    amounts: Resources,
    /// Set for a Pod, to its PriorityClass if it has one. Only Pods are in the scope of a quota that has any.
    priority_class: Option<&'a str>,
}

impl<'a> Usage<'a> {
    /// One object of each resource, written as `PLURAL` or `PLURAL.GROUP`.
    pub(crate) fn of_objects(resources: &[&str]) -> Self {
        let older = resources.iter().filter(|name| !name.contains('.')).map(|name| (*name).to_owned());
        let names = resources.iter().map(|name| format!("count/{name}")).chain(older);
        Self { amounts: names.map(|name| (name, 1)).collect(), priority_class: None }
    }

    pub(crate) fn of_pod(requests: &Resources, limits: &Resources, priority_class: &'a str) -> Self {
        let mut amounts = Self::of_objects(&["pods"]).amounts;
        for (name, amount) in requests.iter().filter(|(name, _)| *name != "pods") {
            amounts.add(&format!("requests.{name}"), amount);
            if !name.contains('/') {
                amounts.add(name, amount);
            }
        }
        for name in ["cpu", "memory", "ephemeral-storage"] {
            amounts.add(&format!("limits.{name}"), limits.get(name));
        }
        Self { amounts, priority_class: Some(priority_class) }
    }

    pub(crate) fn of_claim(class: Option<&str>, size: i64) -> Self {
        let mut usage = Self::of_objects(&["persistentvolumeclaims"]);
        usage.amounts.add("requests.storage", size);
        if let Some(class) = class {
            usage.amounts.add(&format!("{class}.storageclass.storage.k8s.io/requests.storage"), size);
            usage.amounts.add(&format!("{class}.storageclass.storage.k8s.io/persistentvolumeclaims"), 1);
        }
        usage
    }
}

impl ResourceQuota {
    fn title(&self) -> Arc<str> {
        format!("ResourceQuota {}", key_of(self)).into()
    }

    fn scopes(&self) -> impl Iterator<Item = ScopeRequirement> {
        let bare = |name: &String| ScopeRequirement {
            scope_name: name.clone(),
            test: Requirement { operator: "Exists".into(), ..Requirement::default() },
        };
        self.spec.scopes.iter().map(bare).chain(self.spec.scope_selector.match_expressions.iter().cloned())
    }

    /// A VM's Pods have requests and no deadline.
    fn covers(&self, usage: &Usage) -> bool {
        self.scopes().all(|ScopeRequirement { scope_name, test }| {
            let Some(class) = usage.priority_class else { return false };
            let is_listed = test.values.iter().any(|value| value == class);
            match (scope_name.as_str(), test.operator.as_str()) {
                ("NotTerminating" | "NotBestEffort", _) => true,
                ("PriorityClass", "Exists") => !class.is_empty(),
                ("PriorityClass", "DoesNotExist") => class.is_empty(),
                ("PriorityClass", "In") => is_listed,
                ("PriorityClass", "NotIn") => !is_listed,
                _ => false,
            }
        })
    }
}

/// Those of one namespace.
pub(crate) struct Quotas<'a> {
    namespace: &'a str,
    all: Vec<&'a ResourceQuota>,
}

impl<'a> Quotas<'a> {
    pub(crate) fn of(all: Option<&'a Store<ResourceQuota>>, namespace: &'a str) -> Self {
        Self { namespace, all: all.into_iter().flat_map(|all| all.in_namespace(namespace)).map(Arc::as_ref).collect() }
    }

    /// For a Pod whose class is not known, since it gets a default that may not be read.
    pub(crate) fn leave_out_those_for_priorities(&mut self) {
        self.all.retain(|quota| quota.scopes().all(|scope| scope.scope_name != "PriorityClass"));
    }

    /// Whether any has a line that ends in `name`, whatever its scope.
    pub(crate) fn have_line(&self, name: &str) -> bool {
        self.all.iter().flat_map(|quota| quota.spec.hard.keys()).any(|line| line.ends_with(name))
    }

    pub(crate) fn charge(&self, usage: &Usage, part: Part) -> Vec<Charge> {
        let mut charges = Vec::new();
        for quota in self.all.iter().filter(|quota| quota.covers(usage)) {
            for (line, amount) in usage.amounts.iter().filter(|(line, _)| quota.spec.hard.contains_key(*line)) {
                charges.push(Charge { line: QuotaLine { quota: quota.title(), resource: line.into() }, amount, part });
            }
        }
        charges
    }

    /// A quota on CPU or memory admits no container that leaves its amount open.
    pub(crate) fn refuse_pod(&self, pod: &PodSize, usage: &Usage) -> Option<Finding> {
        let lines = self.all.iter().filter(|quota| quota.covers(usage));
        let lines = lines.flat_map(|quota| quota.spec.hard.keys().map(move |line| (quota, line)));
        lines.filter(|(_, line)| matches!(unit_of_quota(line), "cpu" | "memory")).find_map(|(quota, line)| {
            let open = pod.containers.iter().find(|container| {
                let amounts = if line.starts_with("limits.") { &container.limits } else { &container.requests };
                amounts.get(unit_of_quota(line)) == 0
            })?;
            Some(Reason::QuotaExceeded.because(format!(
                "{} counts {line}, which the VM's container {} does not give; add a LimitRange with a default",
                quota.title(),
                open.name
            )))
        })
    }

    /// Where a line has no status, the Pods and claims that are not Berth's are what is in use.
    pub(crate) fn balances(
        &self,
        pods: Option<&Store<Pod>>,
        claims: Option<&Store<PersistentVolumeClaim>>,
    ) -> Vec<QuotaBalance> {
        let use_by_others = |quota: &ResourceQuota, line: &str| {
            let pods = pods.into_iter().flat_map(|pods| pods.in_namespace(self.namespace));
            let pods = pods.filter(|pod| pod.host().is_some() && !pod.labels().contains_key(keys::MACHINE));
            let claims = claims.into_iter().flat_map(|claims| claims.in_namespace(self.namespace));
            let claims = claims.filter(|claim| !claim.labels().contains_key(keys::MACHINE));
            let of_pods = pods.map(|pod| Usage::of_pod(&pod.spec.request, &pod.spec.limit(), &pod.spec.priority_class));
            let usages = of_pods.chain(claims.map(|claim| Usage::of_claim(claim.spec.class(), claim.spec.size())));
            usages
                .filter(|usage| quota.covers(usage))
                .fold(0, |sum: i64, usage| sum.saturating_add(usage.amounts.get(line)))
        };
        let mut balances = Vec::new();
        for quota in &self.all {
            for (line, hard) in &quota.spec.hard {
                let unit = unit_of_quota(line);
                let Ok(hard) = hard.of(unit, Rounding::Down) else { continue };
                let reported = quota.status.used.get(line).and_then(|used| used.of(unit, Rounding::Up).ok());
                balances.push(QuotaBalance {
                    line: QuotaLine { quota: quota.title(), resource: line.as_str().into() },
                    left: hard.saturating_sub(reported.unwrap_or_else(|| use_by_others(quota, line))),
                    is_reported: reported.is_some(),
                });
            }
        }
        balances
    }
}
