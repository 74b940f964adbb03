//! How a rehearsal's machines come and go: those that Berth decides start, and Cluster API makes and removes them.

use std::collections::BTreeMap;

use berth_api::{BerthMachine, PoolKind, Reason, VirtualMachineGroup, capi::Machine, keys};
use berth_model::{VmState, key_of, name_of};
use berth_placement::{HostId, PoolId};
use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::{OwnerReference, Time},
    jiff::Timestamp,
};
use kube::ResourceExt;
use serde_json::json;

use super::{
    Rehearsal,
    booting::Booter,
    cluster_api::{self, Change},
    forecast::{Action, Step, ZoneChange},
    inventory::ImaginedVm,
};
use crate::{
    decisions::outcome::{ClusterOutcome, Outcome, PoolOutcome},
    planning::place::{Place, PlaceState},
    pools::{member::Member, reader::read_pools, site::Site, spec::PoolSpec, tenant::Tenant},
    records::decision::Decision,
};

impl Rehearsal {
    pub(super) fn record(&mut self, tenant: &Tenant, pools: &[PoolOutcome]) {
        self.zone_changes.extend(pools.iter().filter_map(|pool| ZoneChange::of(&self.management, pool)));
        let mut group = VirtualMachineGroup::new(tenant.name(), Default::default());
        group.metadata.namespace = Some(tenant.namespace().into());
        group.spec.pools = pools.iter().filter_map(|pool| pool.record.clone()).collect();
        self.management.groups.insert(group);
    }

    pub(super) fn start_machines(&mut self, outcome: &Outcome, writes: usize) -> bool {
        let mut decided = 0;
        for (cluster, pool) in outcome.pools() {
            let mut booter = Booter::new(&cluster.tenant);
            for place in pool.places.iter().filter(|place| place.state == PlaceState::Planned) {
                let Some((member, decision)) = &place.machine else { continue };
                decided += 1;
                if decided <= writes {
                    self.boot(&mut booter, member, decision, place.host.as_ref());
                    self.note(Action::Start, &pool.id, member, place.host.clone());
                }
            }
        }
        decided > 0
    }

    pub(super) fn boot(&mut self, booter: &mut Booter, member: &Member, decision: &Decision, host: Option<&HostId>) {
        let Some(booted) = booter.boot(member, decision, host) else { return };
        let mut machine = (*member.machine).clone();
        (machine.spec.architecture, machine.spec.provider_id) =
            (Some(decision.architecture), Some(booted.vm.provider_id.clone()));
        machine.annotations_mut().remove(keys::SITE);
        machine.annotations_mut().extend(decision.annotations());
        machine.status = None;
        self.management.berth_machines.insert(machine);
        self.join(member);
        self.imagined.set_vm(&key_of(&*member.machine), Some(booted));
    }

    /// Its guest becomes a healthy Node.
    pub(super) fn join(&mut self, member: &Member) {
        self.edit_owner(member, |Machine { status, .. }| {
            (status.has_node, status.is_unavailable, status.is_unhealthy) = (true, false, false);
        });
    }

    pub(super) fn edit_owner(&mut self, member: &Member, edit: impl FnOnce(&mut Machine)) {
        if let Some(mut owner) = self.management.machines.by_key(&key_of(&*member.owner)).map(|owner| (**owner).clone())
        {
            edit(&mut owner);
            self.management.machines.insert(owner);
        }
    }

    pub(super) fn follow_cluster_api(&mut self, outcome: &Outcome) -> bool {
        let mut has_any = false;
        let mut domains = BTreeMap::new();
        for cluster @ ClusterOutcome { tenant, .. } in &outcome.clusters {
            let spec = &tenant.berth_cluster.spec;
            let zones_on = |site: &Site| Vec::from_iter(spec.zones_on(&site.name).map(|zone| &zone.name));
            let sites: Vec<_> = tenant.sites().iter().map(|site| (&site.id, zones_on(site))).collect();
            let alike = (
                tenant.zone_key(),
                tenant.offered_zones(PoolKind::ControlPlane),
                sites,
                tenant.cluster.provider().kind,
            );
            let domains = domains.entry(alike).or_insert_with(|| tenant.failure_domains());
            let mut has_changed = false;
            for pool in read_pools(&self.management, &tenant.cluster) {
                has_changed |= self.follow_pool(tenant, pool, domains);
            }
            if !has_changed && cluster.pools.iter().all(is_at_rest) {
                self.kept.keep_cluster(cluster);
                self.resting.insert(key_of(&*tenant.cluster));
            }
            has_any |= has_changed;
        }
        has_any
    }

    fn follow_pool(&mut self, tenant: &Tenant, mut pool: PoolSpec, domains: &[String]) -> bool {
        let id = PoolId {
            namespace: tenant.namespace().into(),
            cluster: tenant.name().into(),
            name: pool.name.clone(),
            kind: pool.kind.to_string(),
        };
        pool.replicas = *self.replicas.get(&id).unwrap_or(&pool.replicas);
        // Cluster API would go on making Machines, and nothing more would be learnt from them.
        pool.replicas = pool.replicas.min(*self.most_replicas.get(&id).unwrap_or(&u32::MAX));
        let leaving: Vec<_> = pool.members.iter().filter(|member| member.is_deleting).collect();
        let is_running = |member: &Member| {
            self.imagined.vm(&key_of(&*member.machine)).is_some_and(|found| found.vm.state == VmState::Running)
        };
        // Before the change, only the end counts, and each round is a plan of the whole region.
        let shortcut = cluster_api::whole_control_plane(&pool, domains).filter(|_| !self.has_begun);
        let next = || shortcut.or_else(|| cluster_api::next(&pool, tenant.cluster.provider(), domains, &is_running));
        match if leaving.is_empty() { next() } else { Some(Change::Delete(leaving)) } {
            Some(Change::Create(domains)) if pool.template.is_ok() => {
                domains.into_iter().for_each(|domain| self.create(&id, &pool, domain))
            }
            Some(Change::Delete(members)) => {
                for member in members {
                    let host = self.imagined.vm(&key_of(&*member.machine)).and_then(ImaginedVm::host);
                    self.note(Action::Delete, &id, member, host);
                    self.remove(member);
                }
            }
            _ => return false,
        }
        true
    }

    fn create(&mut self, id: &PoolId, pool: &PoolSpec, failure_domain: Option<String>) {
        let Ok(spec) = &pool.template else { return };
        self.serial += 1;
        let name = format!("{}-new-{}", pool.name, self.serial);
        let mut machine = BerthMachine::new(&name, berth_api::BerthMachineSpec { provider_id: None, ..spec.clone() });
        machine.metadata.namespace = Some(id.namespace.clone());
        machine.labels_mut().extend([
            (keys::capi::CLUSTER_NAME.into(), id.cluster.clone()),
            (keys::capi::TEMPLATE_HASH.into(), pool.revision.clone()),
        ]);
        match pool.kind {
            PoolKind::ControlPlane => _ = machine.labels_mut().insert(keys::capi::CONTROL_PLANE.into(), String::new()),
            PoolKind::MachineDeployment => {
                _ = machine.labels_mut().insert(keys::capi::DEPLOYMENT_NAME.into(), pool.name.clone())
            }
            _ => {}
        }
        let reference = json!({"kind": "BerthMachine", "name": name});
        let spec = json!({
            "clusterName": id.cluster,
            "bootstrap": {"dataSecretName": name},
            "infrastructureRef": reference,
            "failureDomain": failure_domain.unwrap_or_default(),
        });
        let mut owner = Machine {
            metadata: machine.metadata.clone(),
            spec: serde_json::from_value(spec).unwrap_or_default(),
            ..Machine::default()
        };
        // Later than any real one, so that it is the newest.
        owner.metadata.creation_timestamp = Timestamp::from_second((1 << 33) + i64::from(self.serial)).ok().map(Time);
        owner.status.is_unhealthy = true;
        let api_version = "cluster.x-k8s.io/v1beta2".into();
        let kind = "MachineSet".into();
        owner.owner_references_mut().push(OwnerReference {
            api_version,
            kind,
            name: pool.name.clone(),
            controller: Some(true),
            ..Default::default()
        });
        self.management.berth_machines.insert(machine);
        self.management.machines.insert(owner);
    }

    pub(super) fn stop(&mut self, member: &Member, state: VmState) {
        self.imagined.edit_vm(&key_of(&*member.machine), |vm| {
            vm.state = state;
            vm.host = None;
            vm.mobility = None;
        });
    }

    pub(super) fn remove(&mut self, member: &Member) {
        self.imagined.set_vm(&key_of(&*member.machine), None);
        self.management.berth_machines.remove(&key_of(&*member.machine));
        self.management.machines.remove(&key_of(&*member.owner));
    }

    pub(super) fn note(&mut self, action: Action, pool: &PoolId, member: &Member, host: Option<HostId>) -> &mut Step {
        let pool = pool.clone();
        let machine = name_of(&*member.owner).into();
        self.steps.push_mut(Step { action, pool, machine, host, target: None, wait: None, disks: Vec::new() })
    }
}

/// Whether nothing that another Cluster does can change the pool's plan, and its own bears on theirs only by its load.
fn is_at_rest(pool: &PoolOutcome) -> bool {
    let runs = |place: &Place| {
        place.state == PlaceState::Running
            && place.destination.is_none()
            && place.vm.iter().flat_map(|vm| &vm.mobility).all(|mobility| mobility.eviction.is_none())
    };
    pool.finding.reason == Reason::Placed
        && pool.exclusive_claim.is_none()
        && !pool.places.is_empty()
        && pool.places.iter().all(runs)
}
