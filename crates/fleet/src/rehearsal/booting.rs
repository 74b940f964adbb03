//! What the VMs of one pool would be once they ran. Working that out is slow, and most differ only in name and host.

use berth_api::BerthMachineSpec;
use berth_model::{Vm, VmState};
use berth_placement::{HostId, VolumeRequest};

use super::inventory::{ImaginedVm, Load};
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
    load: Option<Load>,
    /// Those that are made with each machine.
    volumes: Vec<VolumeRequest>,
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
        let site = self.tenant.site(&decision.site).ok();
        let blueprint = site.map(|site| {
            self.tenant.blueprint(site, (member.kind, &member.pool), &member.revision, &spec, decision.architecture)
        });
        let afresh = site.zip(blueprint).and_then(|(site, blueprint)| site.inventory.renderer.needs(&blueprint).ok());
        self.models.push_mut(Model {
            volumes: afresh.into_iter().flat_map(|needs| needs.shape.disks).filter_map(|disk| disk.unbound).collect(),
            spec,
            decision: decision.clone(),
            has_unbound_disk: shape.iter().flat_map(|shape| &shape.disks).any(|disk| disk.unbound.is_some()),
            load: shape.map(|shape| Load { request: shape.request, priority: shape.priority.value }),
            vms: Vec::new(),
        })
    }

    /// What a machine that runs already takes of its host and of its storage.
    pub(super) fn holdings(&mut self, member: &Member, decision: &Decision) -> (Option<Load>, Vec<VolumeRequest>) {
        let model = self.model(member, decision);
        (model.load.clone(), model.volumes.clone())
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
        Some(ImaginedVm {
            vm,
            site: site.id.clone(),
            load: model.load.clone().filter(|_| !model.has_unbound_disk),
            volumes: Vec::new(),
        })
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
