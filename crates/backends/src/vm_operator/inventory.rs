//! What a Supervisor answers the planner.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

use berth_api::{Architecture, BerthMachineSpec, Finding, Warning, keys};
use berth_model::{
    Abilities, Blueprint, Holding, Inventory, Manifests, Needs, Platform, QuotaBalance, Reference, Renderer, SharedId,
    UnknownField, Vm, VmId, VmRequest, VmState, Vms, has_label,
};
use berth_placement::Selector;
use kube::{Resource, ResourceExt};
use serde_json::Value;

use super::{needs, observe, render, snapshot::Snapshot};
use crate::ownership::holdings;

/// `None` if there are no zones at all.
fn open<'a>(zones: impl Iterator<Item = &'a (impl Resource + 'a)>) -> Option<BTreeSet<String>> {
    let mut zones = zones.peekable();
    zones.peek()?;
    Some(zones.filter(|zone| zone.meta().deletion_timestamp.is_none()).map(ResourceExt::name_any).collect())
}

impl Snapshot {
    pub(crate) fn into_inventory(self) -> Inventory {
        let snapshot = Arc::new(self);
        Inventory { platform: snapshot.clone(), renderer: snapshot.clone(), vms: snapshot, hosts: None }
    }
}

impl Platform for Snapshot {
    fn abilities(&self) -> Abilities {
        Abilities { has_hosts: false, has_groups: true, bootstrap_formats: &["cloud-config"] }
    }

    fn listed_zones(&self, namespace: &str) -> Option<BTreeSet<String>> {
        open(self.zones.in_namespace(namespace).map(|zone| &**zone))
            .or_else(|| open(self.availability_zones.iter().map(|zone| &**zone)))
    }

    fn unreadable(&self) -> Vec<&'static str> {
        Vec::new()
    }

    fn updates_live(&self) -> bool {
        false
    }

    fn lags(&self) -> bool {
        false
    }

    fn unsupported_version(&self) -> Option<Finding> {
        None
    }

    fn quotas(&self, _: &str) -> Vec<QuotaBalance> {
        Vec::new()
    }
}

impl Renderer for Snapshot {
    fn needs(&self, blueprint: &Blueprint) -> Result<Needs, Finding> {
        needs::needs(self, blueprint)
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

    fn architecture(&self, _: &BerthMachineSpec) -> Option<Architecture> {
        None
    }

    fn unknown_field(&self, _: &BerthMachineSpec) -> Option<UnknownField> {
        None
    }

    fn affinities(&self, _: &str, _: &BerthMachineSpec) -> Result<Vec<Selector>, Finding> {
        Ok(Vec::new())
    }

    fn caveats(&self, _: &Blueprint, _: &[Blueprint]) -> Vec<Warning> {
        Vec::new()
    }

    fn unseen_references(&self, _: &Blueprint) -> Vec<Reference> {
        Vec::new()
    }

    fn named_claim(&self, spec: &BerthMachineSpec) -> Option<String> {
        spec.named_claim().map(Into::into)
    }
}

impl Vms for Snapshot {
    fn vm(&self, id: &VmId) -> Option<Vm> {
        let vm = self.vms.get(&id.namespace, &id.name).filter(|vm| has_label(&***vm, keys::MACHINE, &id.machine))?;
        Some(observe::vm(self, id, vm))
    }

    fn holdings(&self, namespace: &str) -> Vec<Holding> {
        holdings(self.vms.in_namespace(namespace), self.claims.iter().flat_map(|claims| claims.in_namespace(namespace)))
    }

    fn name_of_vm(&self, id: &VmId) -> Option<String> {
        self.vms.labelled(&id.namespace, keys::MACHINE, &id.machine).next().map(ResourceExt::name_any)
    }

    fn vm_with_address(&self, _: &VmId, _: Option<&str>, _: IpAddr) -> Option<String> {
        None
    }
}
