//! Empties a guest Node before its VM restarts.

use std::collections::BTreeMap;

use berth_api::{
    capi::{Drain, DrainBehavior},
    keys, partial_resource,
};
use berth_model::{Scope, Vm, key_of, name_of, namespace_of};
use kube::ResourceExt;
use serde_json::json;

use super::{
    drain_rules::{DrainRules, Pod, next_pods},
    guest::Guest,
};
use crate::error::Error;

partial_resource! {
    struct Namespace("", "v1", "namespaces", ClusterResourceScope) {}
}

impl Guest {
    /// A cordon of someone else's is left as theirs, and so is not lifted afterwards.
    pub(crate) async fn cordon(&self, vm: &Vm) -> Result<(), Error> {
        if let Some(node) = self.node_of(vm).filter(|node| !node.spec.unschedulable) {
            let cordon = json!({"metadata": {"annotations": {keys::CORDONED: node.status.boot_id}}, "spec": {"unschedulable": true}});
            self.nodes.remember(self.server.merge("", name_of(&*node), &cordon).await?);
        }
        Ok(())
    }

    /// Asks for the eviction of the Pods whose turn it is. Returns one that is still there, with its budget if that refuses.
    pub(crate) async fn evict_pods(&self, vm: &Vm, rules: &DrainRules) -> Result<Option<String>, Error> {
        let Some(node) = self.node_of(vm) else { return Ok(None) };
        let is_ending = |pod: &Pod| pod.metadata.deletion_timestamp.is_some();
        let mut pods = self.pods_on(name_of(&*node), rules).await?;
        pods.retain(|(pod, _)| !(node.status.is_unreachable && is_ending(pod)));
        let pods = next_pods(pods);
        let mut refusal = None;
        for (pod, _) in pods.iter().filter(|(pod, drain)| drain.behavior == DrainBehavior::Drain && !is_ending(pod)) {
            let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name_of(pod), "namespace": namespace_of(pod)}});
            let answer = self.server.post(pod, "eviction", &eviction).await;
            refusal = refusal.or(answer.err().map(|error| error.to_string()));
        }
        Ok(refusal.or(pods.first().map(|(pod, _)| format!("waiting for Pods to end, such as {}", key_of(pod)))))
    }

    /// Each with what the rules say of it.
    pub(super) async fn pods_on(&self, node: &str, rules: &DrainRules) -> Result<Vec<(Pod, Drain)>, Error> {
        let pods: Vec<Pod> =
            self.server.list(&Scope { fields: Some(format!("spec.nodeName={node}")), ..Scope::default() }).await?;
        let namespaces: Vec<Namespace> =
            if rules.is_empty() { Vec::new() } else { self.server.list(&Scope::default()).await? };
        let labels: BTreeMap<_, _> = namespaces.iter().map(|one| (one.name_any(), one.labels().clone())).collect();
        let drains: Vec<_> = pods.iter().map(|pod| rules.of_pod(pod, &labels)).collect();
        Ok(pods.into_iter().zip(drains).collect())
    }

    /// Whether the guest has come back from a restart. Its Node can look ready for a while after the VM has gone.
    pub(crate) fn has_rebooted(&self, vm: &Vm) -> bool {
        let Some(node) = self.node_of(vm) else { return self.is_watched() };
        let is_same_boot =
            node.annotations().get(keys::CORDONED).is_some_and(|then| !then.is_empty() && *then == node.status.boot_id);
        node.status.is_ready && !is_same_boot
    }
}
