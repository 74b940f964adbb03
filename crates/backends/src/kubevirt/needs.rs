//! What a VM would need from a host, read off the VM that would be created.

use std::collections::BTreeSet;

use berth_api::{BerthMachineSpec, Finding, Reason};
use berth_model::{Blueprint, Needs, Renderer};
use berth_placement::{Labels, Priority, Shape};
use serde::Deserialize;

use super::{
    Snapshot,
    admission::Candidate,
    base,
    guest::guest,
    instance::Unplaced,
    launcher::Launcher,
    mobility, networks,
    objects::{Matcher, VmSpec},
    rules::{
        RULES,
        given::{Given, invalid},
    },
    tsc,
};
use crate::storage::ClaimSpec;

pub(super) fn needs(snapshot: &Snapshot, blueprint: &Blueprint) -> Result<Needs, Finding> {
    if blueprint.spec.vm_operator.is_some() {
        return Err(invalid("vmOperator", "the cluster's backend is KubeVirt; give cpus and memory instead"));
    }
    networks::check(blueprint.spec)?;
    let namespace = &blueprint.id.namespace;
    let described = snapshot.describe(blueprint)?;
    let vm = &described.read;
    let placement = blueprint.spec.placement.clone().unwrap_or_default();
    let instance = &vm.template.spec;
    let kubevirt = snapshot.installation();
    let launcher = Launcher {
        instance,
        annotations: &vm.template.metadata.annotations,
        architecture: blueprint.architecture,
        kubevirt: &kubevirt,
        runtime_class: snapshot
            .runtime_classes
            .get("", &kubevirt.settings().default_runtime_class)
            .map(|class| &**class),
        network_devices: snapshot.networks.resources(namespace, &instance.networks),
        automatic_limits: snapshot.automatic_limits(namespace),
    };
    let ranked = snapshot.priority(&instance.priority_class_name);
    let (priority_class, priority) = ranked.unwrap_or((&instance.priority_class_name, Priority::default()));
    let admitted = snapshot.admit(namespace, vm, &launcher, priority_class);

    let misspelt = snapshot.unknown_field(blueprint.spec).map(|field| Reason::InvalidSpec.because(field.message));
    // Sizes do not matter where there are no hosts to hold them against.
    let missing = described.missing.clone().filter(|_| snapshot.nodes.is_some());
    let unranked = (ranked.is_none() && snapshot.priority_classes.is_some())
        .then(|| Reason::ReferenceNotFound.because(format!("PriorityClass {priority_class} does not exist")));
    // Files need not have every definition.
    let unconnected = networks::obstacle(blueprint.spec)
        .or_else(|| snapshot.networks.missing(namespace, &instance.networks).filter(|_| !snapshot.is_whole));
    let obstacle = (misspelt.or(missing).or(unconnected).or(kubevirt.refuses(blueprint.architecture)))
        .or_else(|| Candidate { vm: &described, launcher: &launcher }.refusal())
        .or(unranked)
        .or(admitted.refusal.filter(|_| described.has_known_size()));
    let mut needs = Needs { obstacle, charges: admitted.charges, ..Needs::default() };

    let no_labels = Labels::new();
    let own_selector =
        if described.instancetype["nodeSelector"].is_null() { &placement.node_selector } else { &no_labels };
    needs.guest = guest(instance);
    needs.holds_device = !instance.domain.devices.gpus.is_empty() || !instance.domain.devices.host_devices.is_empty();
    needs.shape = Shape {
        request: admitted.request,
        priority,
        rules: launcher.rules(own_selector, snapshot.labelling()),
        tolerations: launcher.runtime_class.map(|class| class.scheduling.tolerations.clone()).unwrap_or_default(),
        ..Shape::default()
    };
    if tsc::is_needed(&instance.domain, blueprint.architecture) {
        let configured = kubevirt.settings().developer_configuration.minimum_tsc_frequency;
        needs.shape.rules.extend(tsc::rule(snapshot.tsc_frequencies(), configured));
    }
    for (filter, _) in RULES {
        filter(&Given { snapshot, blueprint, placement: &placement, instance }, &mut needs)?;
    }

    let model = instance.domain.cpu.model.as_str();
    let is_left_open =
        (model.is_empty() || Some(model) == blueprint.cpu_model) && kubevirt.settings().cpu_model.is_empty();
    needs.takes_cpu_model = is_left_open
        && blueprint.persistent_addresses
        && mobility::foreseen_obstacle(snapshot, namespace, vm, ClaimSpec::may_be_shareable).is_none();
    add_disks(snapshot, blueprint, vm, &mut needs)?;
    Ok(needs)
}

impl Snapshot {
    /// KubeVirt refuses a VM's node selector beside its instancetype's, so `placement.nodeSelector` then goes into the fence.
    pub(super) fn fences_node_selector(&self, namespace: &str, spec: &BerthMachineSpec) -> bool {
        let matcher = Matcher::deserialize(&base::passthrough(spec)["spec"]["instancetype"]).ok();
        let instancetype = matcher.and_then(|matcher| self.instancetype(namespace, &matcher));
        instancetype.is_some_and(|found| !found.written["nodeSelector"].is_null())
    }
}

/// The first claim of the VM that is not made with it.
pub(super) fn named_claim(spec: &BerthMachineSpec) -> Option<String> {
    let passed = VmSpec::<Unplaced>::deserialize(&base::passthrough(spec)["spec"]).unwrap_or_default();
    let claims = passed.template.spec.volumes.into_iter().filter_map(|volume| volume.persistent_volume_claim);
    let is_made = |name: &String| passed.data_volume_templates.iter().any(|made| made.metadata.name == *name);
    let own = spec.named_claim().map(str::to_owned);
    own.or_else(|| claims.map(|source| source.claim_name).find(|name| !is_made(name)))
}

fn add_disks(
    snapshot: &Snapshot,
    blueprint: &Blueprint,
    vm: &VmSpec<Unplaced>,
    needs: &mut Needs,
) -> Result<(), Finding> {
    let storage = &snapshot.storage;
    let namespace = &blueprint.id.namespace;
    let mut names = BTreeSet::new();
    for volume in &vm.template.spec.volumes {
        if !names.insert(&volume.name) {
            return Err(invalid(
                "disks",
                format!("a volume named {} is also given under kubevirt; rename one", volume.name),
            ));
        }
        let Some(source) = volume.mounted_claim() else { continue };
        let claim = storage.claim(namespace, &source.claim_name);
        let disk = match vm.data_volume_templates.iter().find(|template| template.metadata.name == source.claim_name) {
            Some(template) => claim
                .and_then(|_| storage.existing(namespace, &source.claim_name).ok())
                .map_or_else(|| storage.planned(&volume.name, &template.spec.storage), Ok),
            None => {
                let is_read_only = source.read_only || volume.ephemeral.is_some();
                let is_for_one = claim.is_some_and(|claim| !claim.spec.serves_many(is_read_only));
                needs.exclusive_claims.extend(is_for_one.then(|| source.claim_name.clone()));
                storage.existing(namespace, &source.claim_name)
            }
        };
        match disk {
            Ok(disk) => needs.shape.disks.push(berth_placement::Disk { hotplug: source.hotpluggable, ..disk }),
            Err(obstacle) => _ = needs.obstacle.get_or_insert(obstacle),
        }
    }
    Ok(())
}
