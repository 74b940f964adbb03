//! VMs whose machines were replaced while their site was gone. Left to run, they would be Nodes and etcd members beside
//! their successors, perhaps with the same addresses.

use berth_api::keys;
use berth_model::{Cached, ObjectKey, Scope, SharedId, name_of};
use futures::future::try_join_all;
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::{
    Change, Error,
    ownership::{OwningClient, owner},
};

/// Which of a Cluster's VMs are stranded.
pub struct Stranding<'a> {
    /// Only one that is older than this, in Unix seconds, can have been replaced.
    pub given_up_at: i64,
    /// Whether the BerthMachine with this key, or its Machine, exists.
    pub has_machine: &'a (dyn Fn(&ObjectKey) -> bool + Sync),
}

impl OwningClient {
    /// `halted` is the part of a spec that keeps a VM off. Each VM is halted once, so that a person can start it to save its data.
    pub(crate) async fn halt_stranded<K: Cached>(
        &self,
        id: &SharedId,
        stranding: &Stranding<'_>,
        halted: Value,
    ) -> Result<Vec<String>, Error> {
        let own = Scope::of(Some(&id.namespace)).labelled(&format!("{}={}", keys::CLUSTER, id.cluster));
        let mut vms: Vec<K> = self.server.list(&own).await?;
        vms.retain(|vm| {
            vm.meta().deletion_timestamp.is_none()
                && vm.creation_timestamp().is_some_and(|created| created.0.as_second() <= stranding.given_up_at)
                && owner(vm).is_some_and(|owner| !(stranding.has_machine)(&owner))
        });
        let halt = async |vm: &K| {
            let patch = json!({"metadata": {"uid": vm.uid(), "annotations": {keys::STRANDED: ""}}, "spec": halted});
            self.server.merge::<K>(&id.namespace, name_of(vm), &patch).await
        };
        let running: Vec<_> =
            vms.iter().filter(|vm| !vm.annotations().contains_key(keys::STRANDED)).map(halt).collect();
        try_join_all(running).await?;
        // The report names the first, and is made again when that one goes.
        if let Some(first) = vms.first() {
            self.await_end(first, Change::Service(id.owner.clone()));
        }
        Ok(vms.iter().map(ResourceExt::name_any).collect())
    }
}
