//! What a KubeVirt cluster answers the planner.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

use berth_api::{Architecture, BerthMachineSpec, Finding, Warning, keys};
use berth_model::{
    Abilities, Blueprint, Holding, Hosts, Inventory, Manifests, Needs, Platform, QuotaBalance, Reference, Renderer,
    RunStrategy, SharedId, Store, UnknownField, Vm, VmId, VmRequest, Vms, has_label,
};
use berth_placement::{ClassRoom, FreeVolume, Host, Labels, Rule, Selector, SiteId};
use kube::ResourceExt;
use serde_json::Value;

use super::{
    base, caveats, cpu_models, fields, needs, objects::Network, observe, references, render, rules::node_affinity,
    selectors::SCHEDULABLE, snapshot::Snapshot,
};
use crate::{
    hosts::{self, Node},
    ownership::holdings,
};

impl Snapshot {
    pub(crate) fn into_inventory(self) -> Inventory {
        let snapshot = Arc::new(self);
        let hosts = snapshot.nodes.is_some().then(|| snapshot.clone() as Arc<dyn Hosts>);
        Inventory { platform: snapshot.clone(), renderer: snapshot.clone(), vms: snapshot, hosts }
    }

    pub(super) fn vm_hosts(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().flat_map(Store::iter).map(|node| &**node).filter(|node| node.labels.contains_key(SCHEDULABLE))
    }
}

impl Platform for Snapshot {
    fn abilities(&self) -> Abilities {
        Abilities { has_hosts: true, has_groups: false, bootstrap_formats: &["cloud-config", "ignition"] }
    }

    fn unreadable(&self) -> Vec<&'static str> {
        let kinds = [
            ("Nodes", self.nodes.is_none()),
            ("Pods", self.pods.is_none()),
            ("PersistentVolumeClaims", self.storage.claims.is_none()),
            ("PersistentVolumes", self.storage.volumes.is_none()),
            ("StorageClasses", self.storage.classes.is_none()),
        ];
        kinds.into_iter().filter(|(_, is_unreadable)| *is_unreadable).map(|(kind, _)| kind).collect()
    }

    fn updates_live(&self) -> bool {
        !self.installations.is_empty() && self.installation().updates_live()
    }

    fn lags(&self) -> bool {
        self.lags
    }

    fn unsupported_version(&self) -> Option<Finding> {
        self.installation().unsupported_version()
    }

    fn quotas(&self, namespace: &str) -> Vec<QuotaBalance> {
        self.quotas_on(namespace).balances(self.pods.as_ref(), self.storage.claims.as_ref())
    }

    fn listed_zones(&self, _: &str) -> Option<BTreeSet<String>> {
        None
    }
}

impl Renderer for Snapshot {
    fn needs(&self, blueprint: &Blueprint) -> Result<Needs, Finding> {
        needs::needs(self, blueprint)
    }

    fn render(&self, request: &VmRequest) -> Manifests {
        render::manifests(self, request)
    }

    fn foresee(&self, id: &VmId, manifests: &Manifests, host: Option<&str>) -> Vm {
        observe::foreseen(self, id, &manifests.vm, host)
    }

    fn architecture(&self, spec: &BerthMachineSpec) -> Option<Architecture> {
        base::passthrough(spec)["spec"]["template"]["spec"]["architecture"].as_str()?.parse().ok()
    }

    fn unknown_field(&self, spec: &BerthMachineSpec) -> Option<UnknownField> {
        fields::unknown_field(spec, self.vm_fields.as_ref()?)
    }

    fn affinities(&self, namespace: &str, spec: &BerthMachineSpec) -> Result<Vec<Selector>, Finding> {
        let placement = spec.placement.as_ref().filter(|_| self.fences_node_selector(namespace, spec));
        let moved = placement.map(|placement| Selector::labels(&placement.node_selector));
        Ok(node_affinity::affinities(spec)?.into_iter().map(|(_, selector)| selector).chain(moved).collect())
    }

    fn caveats(&self, blueprint: &Blueprint, neighbours: &[Blueprint]) -> Vec<Warning> {
        caveats::caveats(self, blueprint, neighbours)
    }

    fn unseen_references(&self, blueprint: &Blueprint) -> Vec<Reference> {
        references::unseen(self, blueprint)
    }

    fn named_claim(&self, spec: &BerthMachineSpec) -> Option<String> {
        needs::named_claim(spec)
    }

    fn render_group(&self, _: &SharedId, _: &BTreeSet<String>) -> Option<Value> {
        None
    }
}

impl Vms for Snapshot {
    fn vm(&self, id: &VmId) -> Option<Vm> {
        let vm = self.vms.get(&id.namespace, &id.name).filter(|vm| has_label(&***vm, keys::MACHINE, &id.machine))?;
        let instance = self
            .instances
            .get(&id.namespace, &id.name)
            .filter(|instance| has_label(&***instance, keys::MACHINE, &id.machine));
        Some(observe::vm(self, id, vm, instance.map(|instance| &**instance)))
    }

    fn holdings(&self, namespace: &str) -> Vec<Holding> {
        holdings(self.vms.in_namespace(namespace), self.data_volumes.in_namespace(namespace))
    }

    fn name_of_vm(&self, id: &VmId) -> Option<String> {
        self.vms.labelled(&id.namespace, keys::MACHINE, &id.machine).next().map(ResourceExt::name_any)
    }

    fn vm_with_address(&self, id: &VmId, multus: Option<&str>, address: IpAddr) -> Option<String> {
        let in_full = |network: &str| match network.contains('/') {
            true => network.to_owned(),
            false => format!("{}/{network}", id.namespace),
        };
        let is_same = |network: &Network| match multus {
            Some(multus) => in_full(&network.multus.network_name) == in_full(multus),
            None => network.pod.0,
        };
        let holder = self.vms.in_namespace(&id.namespace).find(|vm| {
            // The address of a VM that Berth has halted for good has been given up.
            let is_given_up =
                vm.annotations().contains_key(keys::STRANDED) && vm.spec.run_strategy() == RunStrategy::Halted;
            vm.addresses_from_pools().any(|held| held.parse() == Ok(address))
                && vm.spec.template.spec.networks.iter().any(is_same)
                && !has_label(&***vm, keys::MACHINE, &id.machine)
                && !is_given_up
        });
        holder.map(|vm| vm.name_any())
    }
}

impl Hosts for Snapshot {
    fn dead_zones(&self, key: &str) -> Vec<String> {
        self.zones_by(key).iter().filter(|(_, is_dead)| **is_dead).map(|(zone, _)| zone.clone()).collect()
    }

    fn migration_rules(&self, vm: &Vm) -> Vec<Rule> {
        let source = vm.host.as_deref().and_then(|host| Hosts::labels(self, host));
        source.map(|labels| cpu_models::target_rules(labels, &vm.cpu_model)).unwrap_or_default()
    }

    fn cpus_differ(&self) -> bool {
        cpu_models::differ(self.all_labels())
    }

    fn cpu_model(&self, hosts: &[&Host], recorded: Option<&str>) -> Option<String> {
        cpu_models::choose(hosts, recorded)
    }

    fn list(&self, site: &SiteId) -> Vec<Host> {
        self.nodes
            .as_ref()
            .map(|nodes| hosts::hosts(site, nodes, self.pods.as_ref(), self.priority_classes.as_ref()))
            .unwrap_or_default()
    }

    fn labels(&self, node: &str) -> Option<&Labels> {
        Some(&self.nodes.as_ref()?.get("", node)?.labels)
    }

    fn zones(&self, key: &str) -> Vec<String> {
        self.zones_by(key).keys().filter(|zone| !zone.is_empty()).cloned().collect()
    }

    fn has_zones(&self, key: &str) -> bool {
        self.vm_hosts().filter_map(|node| node.labels.get(key)).any(|zone| !zone.is_empty())
    }

    fn are_dead(&self) -> bool {
        self.vm_hosts().next().is_some() && self.vm_hosts().all(|node| node.is_down())
    }

    fn free_volumes(&self, site: &SiteId) -> Vec<FreeVolume> {
        self.storage.free_volumes(site)
    }

    fn class_rooms(&self, site: &SiteId) -> Vec<ClassRoom> {
        self.storage.class_rooms(site)
    }

    fn counted_on(&self, id: &VmId) -> Option<&str> {
        self.launcher_of(id)?.host()
    }

    fn has_pod(&self, id: &VmId, node: &str) -> bool {
        self.launchers_of(id).any(|pod| pod.host() == Some(node))
    }
}
