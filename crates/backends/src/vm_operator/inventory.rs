//! What a Supervisor answers the planner.

use std::collections::BTreeSet;

use berth_api::{Finding, keys};
use berth_model::{
    Abilities, Blueprint, Inventory, Manifests, Needs, SharedId, Vm, VmId, VmRequest, VmState, has_label,
};
use kube::{Resource, ResourceExt};
use serde_json::Value;

use super::{needs, observe, render, snapshot::Snapshot};

/// `None` if there are no zones at all.
fn open<'a>(zones: impl Iterator<Item = &'a (impl Resource + 'a)>) -> Option<BTreeSet<String>> {
    let mut zones = zones.peekable();
    zones.peek()?;
    Some(zones.filter(|zone| zone.meta().deletion_timestamp.is_none()).map(ResourceExt::name_any).collect())
}

impl Inventory for Snapshot {
    fn abilities(&self) -> Abilities {
        Abilities { has_hosts: false, has_groups: true, bootstrap_formats: &["cloud-config"] }
    }

    fn listed_zones(&self, namespace: &str) -> Option<BTreeSet<String>> {
        open(self.zones.in_namespace(namespace).map(|zone| &**zone))
            .or_else(|| open(self.availability_zones.iter().map(|zone| &**zone)))
    }

    fn needs(&self, blueprint: &Blueprint) -> Result<Needs, Finding> {
        needs::needs(self, blueprint)
    }

    fn vm(&self, id: &VmId) -> Option<Vm> {
        let vm = self.vms.get(&id.namespace, &id.name).filter(|vm| has_label(&***vm, keys::MACHINE, &id.machine))?;
        Some(observe::vm(self, id, vm))
    }

    fn name_of_vm(&self, id: &VmId) -> Option<String> {
        self.vms.labelled(&id.namespace, keys::MACHINE, &id.machine).next().map(ResourceExt::name_any)
    }

    fn render(&self, request: &VmRequest) -> Manifests {
        render::manifests(request)
    }

    fn render_group(&self, id: &SharedId, members: &BTreeSet<String>) -> Option<Value> {
        (!members.is_empty()).then(|| render::group(id, members))
    }

    fn foresee(&self, id: &VmId, manifests: &Manifests, _: Option<&str>) -> Vm {
        let zone = manifests.vm["metadata"]["labels"][keys::ZONE_LABEL].as_str().map(Into::into);
        Vm {
            id: id.clone(),
            state: VmState::Running,
            provider_id: format!("vsphere://{}", id.name),
            zone,
            ..Vm::default()
        }
    }
}
