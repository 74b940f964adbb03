//! What the VMs of one pool would be once they ran. Working that out is slow, and most differ only in name and host.

use berth_api::BerthMachineSpec;
use berth_model::{AttachedDisk, Vm, VmState};
use berth_placement::{Disk, Host, HostId, VolumeRequest};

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
    /// The disks whose volumes are made or bound once a machine has its host.
    unbound: Vec<Disk>,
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
            unbound: shape
                .iter()
                .flat_map(|shape| &shape.disks)
                .filter(|disk| disk.unbound.is_some())
                .cloned()
                .collect(),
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
        let mut vm = match known {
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
        if vm.disks.is_empty() {
            vm.disks.extend(model.unbound.iter().filter_map(|disk| bind(site, disk, host?)));
        }
        Some(ImaginedVm {
            vm,
            site: site.id.clone(),
            load: model.load.clone().filter(|_| model.unbound.is_empty()),
            volumes: Vec::new(),
        })
    }
}

/// The disk once it has a volume that `host` reaches. `None` if nothing says how far that volume would reach.
fn bind(site: &Site, disk: &Disk, host: &HostId) -> Option<AttachedDisk> {
    let request = disk.unbound.as_ref()?;
    let hosts = site.inventory.hosts.as_ref()?;
    let host = Host { id: host.clone(), labels: hosts.labels(&host.node)?.clone().into(), ..Host::default() };
    let free = hosts.free_volumes(&site.id).into_iter().filter(|volume| volume.offer.covers(request));
    let rooms = hosts.class_rooms(&site.id).into_iter().filter(|room| room.class == request.class);
    let segments = rooms.flat_map(|room| room.segments).map(|segment| segment.reach);
    let reach = free.map(|volume| volume.reach).chain(segments).find(|reach| reach.matches(&host))?;
    Some(AttachedDisk { disk: Disk { reach, unbound: None, ..disk.clone() }, is_moving: false })
}

/// With its pin lifted.
fn foresee(tenant: &Tenant, site: &Site, member: &Member, decision: &Decision, node: Option<&str>) -> Vm {
    let id = vm_id(&member.machine, &site.vm_namespace, &decision.vm);
    let vm = match tenant.manifests(member, decision, Default::default()) {
        Ok(manifests) => site.inventory.renderer.foresee(&id, &manifests, node),
        Err(_) => Vm { id, host: node.map(Into::into), state: VmState::Running, ..Vm::default() },
    };
    let fence = refence(tenant, site, member, decision, &vm).change.map_or(vm.fence.clone(), Into::into);
    Vm { planned_host: None, instance_fence: Some(fence.clone()), fence, ..vm }
}
