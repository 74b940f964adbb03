//! Evicts a host's Pods, as `kubectl drain` does. The manager moves the VMs whose launchers are evicted.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use berth_api::{keys, partial_resource};
use berth_model::{Scope, has_label, key_of, name_of, namespace_of};
use berth_placement::HostId;
use kube::ResourceExt;
use serde_json::json;

use super::nodes::Nodes;

/// A kubelet puts this on the Pods that it runs from its own files.
const MIRROR: &str = "kubernetes.io/config.mirror";

partial_resource! {
    struct Pod("", "v1", "pods", NamespaceResourceScope) {}
}

/// The uids of the Pods that each host had when its drain began.
pub(super) type FirstPods = BTreeMap<HostId, BTreeSet<Option<String>>>;

/// A Pod that is still on its host.
pub(super) struct Holdout {
    /// The id of its machine, if it is one of Berth's.
    pub machine: Option<String>,
    pub why: String,
}

impl Pod {
    fn controller(&self) -> Option<&str> {
        self.owner_references().iter().find(|owner| owner.controller == Some(true)).map(|owner| owner.kind.as_str())
    }

    /// KubeVirt's Pods for hotplugged disks belong to a launcher, and go with that.
    fn may_stay(&self) -> bool {
        self.annotations().contains_key(MIRROR) || matches!(self.controller(), Some("DaemonSet" | "Pod"))
    }
}

impl Nodes {
    /// Asks once for each eviction but those of the `spared` machines. Returns the Pods that have yet to go.
    pub(super) async fn evict(
        &self,
        host: &HostId,
        spared: &BTreeSet<String>,
        first: &mut FirstPods,
    ) -> Result<Vec<Holdout>> {
        let server = self.server(host)?;
        let fields = format!("spec.nodeName={},status.phase!=Succeeded,status.phase!=Failed", host.node);
        let pods: Vec<Pod> = server.list(&Scope { fields: Some(fields), ..Scope::default() }).await?;
        let mut holdouts = Vec::new();
        // A Pod that tolerates the cordon comes back as often as it is evicted. A VM must not be left on the host even so.
        let first = first.entry(host.clone()).or_insert_with(|| pods.iter().map(Pod::uid).collect());
        let is_awaited = |pod: &Pod| first.contains(&pod.uid()) || has_label(pod, "kubevirt.io", "virt-launcher");
        for pod in pods.iter().filter(|pod| is_awaited(pod) && !pod.may_stay()) {
            let machine = pod.labels().get(keys::MACHINE).cloned();
            let why = match pod.controller() {
                _ if machine.as_ref().is_some_and(|machine| spared.contains(machine)) => continue,
                _ if pod.metadata.deletion_timestamp.is_some() => "it is still ending".into(),
                None => "no controller would make it again; delete it yourself".into(),
                Some(_) => {
                    let metadata = json!({"name": name_of(pod), "namespace": namespace_of(pod)});
                    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata});
                    match server.post(pod, "eviction", &eviction).await {
                        Err(error) if error.is_unauthorized() => return Err(error.into()),
                        Err(refusal) => refusal.to_string(),
                        Ok(()) => "it is still ending".into(),
                    }
                }
            };
            holdouts.push(Holdout { machine, why: format!("Pod {}: {why}", key_of(pod)) });
        }
        Ok(holdouts)
    }
}
