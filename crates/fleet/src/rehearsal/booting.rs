//! What the VMs of one pool would be once they ran. Working that out is slow, and most differ only in name and host.

use berth_api::BerthMachineSpec;
use berth_model::{Vm, VmState};
use berth_placement::{HostId, Resources};

use super::inventory::ImaginedVm;
use crate::{
    decisions::fence::refence,
    pools::{
        member::Member,
        site::{Site, vm_id},
        tenant::Tenant,
    },
    records::decision::Decision,
};

pub(super) struct Booter<'a> {
    tenant: &'a Tenant,
    models: Vec<Model>,
}

/// What machines of one spec have in common, if they are decided alike.
struct Model {
    spec: BerthMachineSpec,
    decision: Decision,
    request: Option<Resources>,
    has_unbound_disk: bool,
    /// By zone. Only a VM with no disks is kept, since their names are its own.
    vms: Vec<(String, Vm)>,
}

impl<'a> Booter<'a> {
    pub(super) fn new(tenant: &'a Tenant) -> Self {
        Self { tenant, models: Vec::new() }
    }

    fn model(&mut self, member: &Member, decision: &Decision) -> &mut Model {
        let spec = BerthMachineSpec { provider_id: None, ..member.machine.spec.clone() };
        let is_alike = |model: &Model| {
            let Decision { site, architecture, cpu_model, is_for_any_zone, .. } = &model.decision;
            model.spec == spec
                && (site, architecture, cpu_model) == (&decision.site, &decision.architecture, &decision.cpu_model)
                && *is_for_any_zone == decision.is_for_any_zone
        };
        if let Some(at) = self.models.iter().position(is_alike) {
            return &mut self.models[at];
        }
        let shape = self.tenant.needs_of(member, decision).ok().map(|needs| needs.shape);
        self.models.push_mut(Model {
            spec,
            decision: decision.clone(),
            has_unbound_disk: shape.iter().flat_map(|shape| &shape.disks).any(|disk| disk.unbound.is_some()),
            request: shape.map(|shape| shape.request),
            vms: Vec::new(),
        })
    }

    /// What the machine's launcher requests.
    pub(super) fn request(&mut self, member: &Member, decision: &Decision) -> Option<Resources> {
        self.model(member, decision).request.clone()
    }

    /// `None` if its site does not answer.
    pub(super) fn boot(&mut self, member: &Member, decision: &Decision, host: Option<&HostId>) -> Option<ImaginedVm> {
        let tenant = self.tenant;
        let site = tenant.site(&decision.site).ok()?;
        let node = host.map(|host| &*host.node);
        let model = self.model(member, decision);
        let known = model.vms.iter().find(|(zone, _)| *zone == decision.zone && !decision.is_for_any_zone);
        let vm = match known {
            Some((_, like)) => {
                let id = vm_id(&member.machine, &site.vm_namespace, &decision.vm);
                let mut vm = Vm { hostname: id.name.clone(), host: node.map(Into::into), id, ..like.clone() };
                vm.mobility.iter_mut().for_each(|mobility| mobility.instance = vm.id.machine.clone());
                vm
            }
            None => {
                let vm = foresee(tenant, site, member, decision, node);
                if vm.own_disks.is_empty() && vm.disks.is_empty() {
                    model.vms.push((decision.zone.clone(), vm.clone()));
                }
                vm
            }
        };
        Some(ImaginedVm { vm, site: site.id.clone(), load: model.request.clone().filter(|_| !model.has_unbound_disk) })
    }
}

/// With its pin lifted.
fn foresee(tenant: &Tenant, site: &Site, member: &Member, decision: &Decision, node: Option<&str>) -> Vm {
    let id = vm_id(&member.machine, &site.vm_namespace, &decision.vm);
    let vm = match tenant.manifests(member, decision, &[]) {
        Ok(manifests) => site.inventory.renderer.foresee(&id, &manifests, node),
        Err(_) => Vm { id, host: node.map(Into::into), state: VmState::Running, ..Vm::default() },
    };
    let fence = refence(tenant, site, member, decision, &vm).change.map_or(vm.fence.clone(), Into::into);
    Vm { planned_host: None, instance_fence: Some(fence.clone()), fence, ..vm }
}
