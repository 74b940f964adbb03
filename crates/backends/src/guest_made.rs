//! What a guest cluster's own drivers make beside its VMs: the KubeVirt cloud provider's load balancers, and the
//! KubeVirt CSI driver's disks. Both know their cluster by its name at most.

use berth_api::keys;
use berth_model::{Scope, SharedId, has_label, name_of};
use kube::{ResourceExt, api::DeleteParams};

use crate::{
    Error,
    kubevirt::{DataVolume, VirtualMachine},
    ownership::OwningClient,
    service::Service,
};

/// The cloud provider's label for the guest's Service that a load balancer serves.
pub(crate) const TENANT_SERVICE: &str = "cluster.x-k8s.io/tenant-service-name";

/// The CSI driver names a disk for the guest's volume, and leaves it without an owner. Its labels are the user's choice.
pub(crate) fn is_guests_disk(disk: &DataVolume) -> bool {
    let is_uid = |text: &str| text.len() == 36 && text.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
    name_of(disk).strip_prefix("pvc-").is_some_and(is_uid) && disk.owner_references().is_empty()
}

impl OwningClient {
    pub(crate) async fn remove_load_balancers(&self, id: &SharedId, name: &str) -> Result<(), Error> {
        let here = Scope::of(Some(&id.namespace));
        let named = format!("{}={name}", keys::capi::CLUSTER_NAME);
        let balancers: Vec<Service> =
            self.server.list(&here.clone().labelled(&format!("{named},{TENANT_SERVICE}"))).await?;
        if balancers.is_empty() {
            return Ok(());
        }
        let vms: Vec<VirtualMachine> = self.server.list(&here.labelled(&named)).await?;
        let is_finished = |vm: &VirtualMachine| {
            vm.metadata.deletion_timestamp.is_some() || vm.annotations().contains_key(keys::STRANDED)
        };
        if vms.iter().all(|vm| has_label(vm, keys::CLUSTER, &id.cluster) && is_finished(vm)) {
            for balancer in &balancers {
                self.server.delete(balancer, DeleteParams::background()).await?;
            }
        }
        Ok(())
    }
}
