//! The VMs that a Cluster's machines become.

use berth_api::{Architecture, BerthMachineSpec, Finding, NameFields, PoolKind, Reason, keys, names, render_name};
use berth_model::{Blueprint, Manifests, Needs, Provisions, VmId, VmRequest};
use berth_placement::{Disk, Fence, Labels, Rules, Selector, Steering, UNNAMED_ZONE};
use kube::ResourceExt;

use super::{
    member::Member,
    site::{Site, vm_id},
    spec::PoolSpec,
    tenant::Tenant,
};
use crate::records::decision::Decision;

impl Tenant {
    /// The VM that any machine of a pool would become.
    pub(crate) fn blueprint<'a>(
        &self,
        site: &Site,
        pool: (PoolKind, &str),
        revision: &str,
        spec: &'a BerthMachineSpec,
        architecture: Architecture,
    ) -> Blueprint<'a> {
        let (kind, pool) = pool;
        let mut labels = Labels::from([
            (keys::CLUSTER.into(), names::cluster_id(self.namespace(), self.name())),
            (keys::POOL.into(), names::pool_id(self.namespace(), self.name(), kind, pool)),
            (keys::capi::CLUSTER_NAME.into(), self.name().into()),
            (keys::capi::ROLE.into(), if kind == PoolKind::ControlPlane { "control-plane" } else { "worker" }.into()),
        ]);
        if kind == PoolKind::MachineDeployment {
            labels.insert(keys::capi::DEPLOYMENT_NAME.into(), pool.into());
        }
        if kind != PoolKind::ControlPlane {
            labels.insert(keys::REVISION.into(), revision.into());
        }
        Blueprint {
            id: VmId { namespace: site.vm_namespace.clone(), ..VmId::default() },
            persistent_addresses: self.berth_cluster.spec.has_persistent_addresses() || spec.keeps_addresses(),
            cpu_model: None,
            spec,
            architecture,
            labels,
        }
    }

    /// The VM of one machine.
    pub(crate) fn blueprint_of<'a>(&self, site: &Site, member: &'a Member, decision: &'a Decision) -> Blueprint<'a> {
        let mut blueprint = self.blueprint(
            site,
            (member.kind, &member.pool),
            &member.revision,
            &member.machine.spec,
            decision.architecture,
        );
        blueprint.cpu_model = decision.cpu_model.as_deref();
        blueprint.id = vm_id(&member.machine, &site.vm_namespace, &decision.vm);
        blueprint.labels.insert(keys::MACHINE.into(), blueprint.id.machine.clone());
        blueprint
    }

    /// What the VM of a decided machine needs on its site.
    pub(crate) fn needs_of(&self, member: &Member, decision: &Decision) -> Result<Needs, Finding> {
        let site = self.site(&decision.site)?;
        site.inventory.renderer.needs(&self.blueprint_of(site, member, decision))
    }

    /// What the machine that replaces a decided one would need on `site`. A MachineSet makes another of the same spec, and
    /// a control plane one of its present template.
    pub(crate) fn needs_of_successor(
        &self,
        site: &Site,
        pool: &PoolSpec,
        member: &Member,
        decision: &Decision,
    ) -> Result<Needs, Finding> {
        let spec = match member.kind {
            PoolKind::ControlPlane => pool.template.as_ref().map_err(Clone::clone)?,
            _ => &member.machine.spec,
        };
        let architecture = spec.architecture.unwrap_or(decision.architecture);
        let mut blueprint =
            self.blueprint(site, (member.kind, &member.pool), pool.revision_after(member), spec, architecture);
        blueprint.cpu_model = decision.cpu_model.as_deref();
        let needs = site.inventory.renderer.needs(&blueprint)?;
        needs.obstacle.clone().map_or(Ok(needs), Err)
    }

    /// The name that a machine's template gives its VM.
    pub(crate) fn wanted_vm_name(&self, member: &Member) -> Result<String, Finding> {
        let Some(naming) = &member.machine.spec.naming else { return Ok(names::vm_name(&member.name)) };
        let fields = NameFields { machine: &member.name, cluster: self.name(), namespace: self.namespace() };
        let name = render_name(&naming.template, fields)
            .map_err(|error| Reason::InvalidSpec.because(format!("naming.template: {error}")))?;
        Ok(names::vm_name(&name))
    }

    /// A VM's required node affinity, from its inputs.
    pub(crate) fn fence(
        &self,
        site: &Site,
        zone: Option<&str>,
        architecture: Architecture,
        user: &[Selector],
        disks: &[Disk],
        pin: Option<&str>,
    ) -> Result<Selector, Finding> {
        // Where no host has a zone, a fence would only strand the VM on the day that they get one.
        let has_zones = || site.inventory.hosts.as_ref().is_some_and(|hosts| hosts.has_zones(self.zone_label()));
        let zone = zone.filter(|zone| !self.is_unlabelled(site) && (*zone != UNNAMED_ZONE || has_zones()));
        let fence = Fence { zone_key: self.zone_label(), zone, architecture: architecture.as_str(), user, disks, pin };
        match fence.selector(|| site.inventory.hosts.as_ref().map(|hosts| hosts.list(&site.id)).unwrap_or_default()) {
            Ok(selector) if selector.is_nowhere() => Err(Reason::NoEligibleHost.because(
                "the node affinity, the zone, the architecture and the hotplugged disks have no host in common",
            )),
            other => other.map_err(|error| Reason::InvalidSpec.because(error.to_string())),
        }
    }

    /// Why machines of this spec could not do the work of a pool of this kind.
    pub(crate) fn check_reach(&self, kind: PoolKind, spec: &BerthMachineSpec) -> Result<(), Finding> {
        // CAPK makes a Service even where the endpoint is another's.
        let has = |key: &str| self.berth_cluster.annotations().contains_key(key);
        let is_unused = has(keys::ADOPTED_SERVICE) && !has(keys::OWN_ENDPOINT);
        let needs_service =
            kind == PoolKind::ControlPlane && self.berth_cluster.has_service(&self.cluster) && !is_unused;
        if needs_service && spec.is_off_pod_network() {
            return Err(Reason::InvalidSpec.because(
                "networks: Berth's Service reaches a control plane only on the pod network; add that, or give the \
                 endpoint yourself with controlPlaneService.type: None",
            ));
        }
        Ok(())
    }

    /// The objects to create for a machine.
    pub fn manifests(
        &self,
        member: &Member,
        decision: &Decision,
        provisions: Provisions,
    ) -> Result<Manifests, Finding> {
        let site = self.site(&decision.site)?;
        let blueprint = self.blueprint_of(site, member, decision);
        if blueprint.spec.zones_with_addresses().is_some_and(|zones| !zones.contains(&decision.zone)) {
            return Err(Reason::UnknownZone.because(
                "its address pools are for certain zones, and none of those is decided; give it a failureDomain",
            ));
        }
        let needs = site.inventory.renderer.needs(&blueprint)?;
        let mut affinities = site.inventory.renderer.affinities(&site.vm_namespace, blueprint.spec)?;
        needs.obstacle.clone().map_or(Ok(()), Err)?;
        let assignment = &decision.assignment;
        let pin = if assignment.steering == Steering::Pin { assignment.host.as_deref() } else { None };
        if decision.is_for_any_zone
            && !self.is_unlabelled(site)
            && let Some(mut offered) = self.offered_zones(member.kind)
        {
            offered.retain(|zone| self.berth_cluster.spec.site_of_zone(zone) == site.name);
            affinities.push(Selector::label_in(self.zone_label(), offered));
        }
        let zone = (!decision.is_for_any_zone).then_some(decision.zone.as_str());
        let fence = self.fence(site, zone, decision.architecture, &affinities, &needs.shape.disks, pin)?;
        let rules = match member.kind {
            PoolKind::ControlPlane => Rules::for_control_plane(fence, assignment),
            _ => Rules::for_worker(fence, assignment, needs.shape.max_per_host, needs.has_own_spread),
        };
        Ok(site.inventory.renderer.render(&VmRequest {
            blueprint,
            zone: &decision.zone,
            planned_host: decision.steered_host(),
            rules,
            zone_rivals: decision.zone_rivals.as_deref(),
            joins_control_plane: member.kind == PoolKind::ControlPlane
                && self.cluster.status.initialization.control_plane_initialized,
            has_service: self.berth_cluster.has_service(&self.cluster),
            api_server_port: self.api_server_port,
            provisions,
        }))
    }
}
