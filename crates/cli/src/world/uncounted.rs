//! Machines in the input that no plan counts.

use berth_api::{
    WarningCode,
    capi::{Cluster, MachinePool, Reference},
    control_plane::HOSTED_KINDS,
    keys,
    providers::Provider,
};
use berth_fleet::{Management, owner_named};
use berth_model::{Store, key_of, name_of, namespace_of};
use kube::{Resource, ResourceExt};

use super::selection::View;
use crate::{input::Files, terminal::Warnings};

/// Another provider's live Clusters are none of Berth's business, but whatever is in the files was asked about.
pub(super) fn warn(
    management: &Management,
    machine_pools: &Store<MachinePool>,
    files: &Files,
    view: &View,
    warnings: &Warnings,
) {
    let audit = Audit { management, files, view, warnings };
    for cluster in management.clusters.iter().filter(|cluster| audit.concerns(&***cluster, name_of(&***cluster))) {
        audit.cluster(cluster);
    }
    for pool in machine_pools.iter().filter(|pool| audit.concerns(&***pool, &pool.spec.cluster_name)) {
        audit.add(
            &**pool,
            WarningCode::MachinesNotCounted,
            "Berth does not serve MachinePools, so it is not counted; use a MachineDeployment",
        );
    }
    for pool in management.deployments.iter().filter(|pool| audit.concerns(&***pool, &pool.spec.cluster_name)) {
        audit.reference(&**pool, &pool.spec.template.spec.infrastructure_ref, "BerthMachineTemplate");
    }
    let bare_sets = management.sets.iter().filter(|set| !set.labels().contains_key(keys::capi::DEPLOYMENT_NAME));
    for set in bare_sets.filter(|set| audit.concerns(&***set, &set.spec.cluster_name)) {
        audit.reference(&**set, &set.spec.template.spec.infrastructure_ref, "BerthMachineTemplate");
    }
    let lone = management.machines.iter().filter(|machine| {
        owner_named(&***machine, "MachineSet").is_none() && !machine.labels().contains_key(keys::capi::CONTROL_PLANE)
    });
    for machine in lone.filter(|machine| audit.concerns(&***machine, &machine.spec.cluster_name)) {
        audit.reference(&**machine, &machine.spec.infrastructure_ref, "BerthMachine");
    }
}

struct Audit<'a> {
    management: &'a Management,
    files: &'a Files,
    view: &'a View,
    warnings: &'a Warnings,
}

impl Audit<'_> {
    fn concerns<K: Resource<DynamicType = ()>>(&self, object: &K, cluster: &str) -> bool {
        let found = self.management.clusters.get(namespace_of(object), cluster);
        let is_berths = found.is_some_and(|cluster| cluster.spec.infrastructure_ref.to("BerthCluster").is_some());
        self.view.shows(namespace_of(object), cluster)
            && (is_berths || self.files.get(&K::kind(&()), &key_of(object)).is_some())
    }

    fn add<K: Resource<DynamicType = ()>>(&self, object: &K, code: WarningCode, message: &str) {
        self.warnings.add(code.because(format!("{} {}: {message}", K::kind(&()), key_of(object))));
    }

    fn reference(&self, object: &impl Resource<DynamicType = ()>, reference: &Reference, wanted: &str) {
        if reference.kind != wanted {
            self.add(
                object,
                WarningCode::MachinesNotCounted,
                &format!("it is not counted, since its machines are of {}, not {wanted}", kind_of(reference)),
            );
        }
    }

    fn cluster(&self, cluster: &Cluster) {
        let infrastructure = &cluster.spec.infrastructure_ref;
        let reference = &cluster.spec.control_plane_ref;
        let has_topology =
            self.files.get("Cluster", &key_of(cluster)).is_some_and(|object| object.tree.has("spec/topology"));
        let mut deployments = self.management.deployments.in_namespace(namespace_of(cluster));
        if has_topology
            && reference.kind.is_empty()
            && !deployments.any(|pool| pool.spec.cluster_name == name_of(cluster))
        {
            return self.add(
                cluster,
                WarningCode::TopologyNotExpanded,
                "spec.topology is not expanded; add its ClusterClass and templates",
            );
        }
        if infrastructure.kind != "BerthCluster" {
            let why = format!(
                "it is not counted, since its infrastructure is of {}, not BerthCluster",
                kind_of(infrastructure)
            );
            return self.add(cluster, WarningCode::MachinesNotCounted, &why);
        }
        let Reference { kind, name } = reference;
        let why = match self.management.control_planes.of(cluster) {
            Some(found) if found.spec.infrastructure_ref.kind == "BerthMachineTemplate" => return,
            Some(found) => format!("the machines of {kind} {name} are of {}", kind_of(&found.spec.infrastructure_ref)),
            None if kind.is_empty() || HOSTED_KINDS.contains(&kind.as_str()) => return,
            None if Provider::find(kind).is_some() => format!("found no {kind} {name}"),
            None => format!("Berth cannot read the control plane {kind} {name}"),
        };
        self.add(cluster, WarningCode::ControlPlaneNotCounted, &format!("{why}, so no room is kept for it"));
    }
}

fn kind_of(reference: &Reference) -> String {
    if reference.kind.is_empty() { "no kind".into() } else { format!("the kind {}", reference.kind) }
}
