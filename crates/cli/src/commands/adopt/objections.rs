//! What rules a move out, and what its user should know first.

use std::collections::BTreeSet;

use berth_api::{PoolKind, capi::ReplicatedSpec, capk, control_plane::ControlPlaneSpec, keys};
use berth_backends::data_disks;
use serde::Deserialize;
use serde_json::Value;

use super::observed::{CAPK_TEMPLATE, Observed, Pool, has_annotation, name, text};

/// Each names the next move.
pub(super) fn blockers(seen: &Observed) -> Vec<String> {
    let mut blockers = Vec::from_iter(of_cluster(seen).map(|why| format!("Cluster {}: {why}", seen.key)));
    blockers.extend(seen.strays.iter().map(|machine| {
        format!(
            "Machine {machine} is in no MachineDeployment or control plane that Berth reads, so no rollout would \
             replace it; replace it with one that is"
        )
    }));
    for pool in &seen.pools {
        let template = pool.template().name;
        if is_paused(&pool.object) {
            blockers.push(format!("{} is paused; resume it", pool.title()));
        }
        if !seen.berth_templates.contains_key(&template) && !seen.kubevirt_templates.contains_key(&template) {
            blockers.push(format!("{}: its template {template} does not exist; create it", pool.title()));
        }
        let is_given_up =
            pool.object["metadata"]["annotations"][keys::DRAIN_REPLACE].as_str().map(str::trim) == Some("Always");
        if let Some(disks) = doomed_disks(seen, pool).filter(|_| !is_given_up) {
            blockers.push(format!(
                "{}: its rollout would delete each VM's data disk {disks}. Save the data, and annotate it with {}=Always",
                pool.title(),
                keys::DRAIN_REPLACE
            ));
        }
    }
    if !seen.kubevirt_cluster.is_null() {
        blockers.extend(of_site(seen));
    }
    blockers
}

/// The data disks of a pool whose rollout has yet to begin. Its machines may be of an earlier template.
fn doomed_disks(seen: &Observed, pool: &Pool) -> Option<String> {
    if pool.template().kind != CAPK_TEMPLATE || pool.machines.is_empty() {
        return None;
    }
    let machines =
        pool.machines.iter().filter_map(|machine| seen.kubevirt_machines.get(&machine.spec.infrastructure_ref.name));
    let template = seen.kubevirt_templates.get(&pool.template().name).map(|template| &template["spec"]["template"]);
    let disks =
        machines.chain(template).flat_map(|machine| data_disks(&machine["spec"]["virtualMachineTemplate"]["spec"]));
    let disks = Vec::from_iter(BTreeSet::from_iter(disks));
    (!disks.is_empty()).then(|| disks.join(", "))
}

fn is_paused(object: &Value) -> bool {
    object["spec"]["paused"] == true || has_annotation(object, keys::capi::PAUSED)
}

fn of_cluster(seen: &Observed) -> Option<String> {
    let cluster = &seen.cluster;
    let shared_name = seen.infrastructure_name();
    let is_adopting = has_annotation(&seen.berth_cluster, keys::ADOPTING);
    Some(if cluster["spec"]["topology"].is_object() {
        "its ClusterClass would undo every step; import the class, and build a new cluster from it".into()
    } else if cluster["metadata"]["deletionTimestamp"].is_string() {
        "it is being deleted".into()
    } else if is_paused(cluster) {
        "it is paused; resume it".into()
    } else if cluster["status"]["initialization"]["controlPlaneInitialized"] != true {
        "its control plane has not come up; wait for that, or make it anew from imported manifests".into()
    } else if !seen.berth_cluster.is_null() && !is_adopting {
        format!("the move needs the name of BerthCluster {shared_name}, which exists already; delete that")
    } else if seen.kubevirt_cluster.is_null() && !(is_adopting && seen.has_begun()) {
        format!("KubevirtCluster {shared_name} does not exist; restore it")
    } else if seen.has_service() && seen.service.is_null() && !seen.kubevirt_cluster.is_null() {
        format!("Service {} does not exist; see that CAPK runs", capk::service_name(&seen.key.name))
    } else {
        return None;
    })
}

/// CAPK lets each template choose its infrastructure cluster and namespace. Berth has one of each for a Cluster.
fn of_site(seen: &Observed) -> Vec<String> {
    let secret = &seen.kubevirt_cluster["spec"]["infraClusterSecretRef"];
    let home = seen.vm_namespace();
    let mut blockers = Vec::new();
    if let Some(namespace) = secret["namespace"].as_str().filter(|namespace| *namespace != seen.key.namespace) {
        blockers.push(format!(
            "Berth reads a kubeconfig only in the Cluster's namespace; copy Secret {namespace}/{} there, and refer to the copy",
            text(secret, "/name")
        ));
    }
    if secret.is_null() && home != seen.key.namespace {
        blockers.push(format!(
            "Berth needs a kubeconfig for VMs in {home}, which is not the Cluster's namespace; give the KubevirtCluster \
             an infraClusterSecretRef"
        ));
    }
    if !seen.service.is_null() && seen.service["metadata"]["namespace"] != home {
        blockers.push(format!(
            "Service {} is not in {home}, where the VMs are; Berth keeps them together",
            name(&seen.service)
        ));
    }
    for template in seen.templates_in_use() {
        let own_secret = &template["spec"]["template"]["spec"]["infraClusterSecretRef"]["name"];
        if let Some(own_secret) = own_secret.as_str().filter(|_| secret.is_null()) {
            blockers.push(format!(
                "{CAPK_TEMPLATE} {} names the Secret {own_secret}, and the KubevirtCluster none; give that the same \
                 infraClusterSecretRef",
                name(template)
            ));
        } else if (!own_secret.is_null() && *own_secret != secret["name"]) || seen.namespace_of_vms(template) != home {
            blockers.push(format!(
                "{CAPK_TEMPLATE} {} has another infrastructure cluster or namespace than the rest; first roll its pool \
                 to a template that agrees with them",
                name(template)
            ));
        }
    }
    blockers
}

pub(super) fn warnings(seen: &Observed) -> Vec<String> {
    let left_behind = |deployment: &String| {
        format!(
            "Deployment {deployment} and the rest that has the label {} will not be deleted with the Cluster",
            capk::EXTRA_RESOURCE
        )
    };
    let mut warnings: Vec<_> = seen.extra_deployments.iter().map(left_behind).collect();
    for pool in seen.pools.iter().filter(|pool| pool.template().kind == CAPK_TEMPLATE) {
        let title = pool.title();
        let template = pool.template().name;
        let zones = seen.zones_of(pool);
        if waits_for_deletions(pool) {
            warnings.push(format!(
                "{title} replaces no machine by itself; when its step comes, delete its Machines one at a time"
            ));
        }
        if let Some(wanted) = pool.failure_domain().filter(|wanted| zones.iter().any(|zone| zone != wanted)) {
            warnings.push(format!("{title} moves to its failureDomain {wanted}, which CAPK ignored"));
        }
        if pool.kind != PoolKind::ControlPlane
            && zones.is_empty()
            && !pool.machines.is_empty()
            && pool.failure_domain().is_none()
        {
            warnings.push(format!(
                "{title}: the zones of its VMs are not known, so Berth chooses one; set a failureDomain to keep it"
            ));
        }
        if !seen.has_begun() && seen.berth_templates.contains_key(&template) {
            warnings.push(format!("{title}: BerthMachineTemplate {template} exists, and is used as it is"));
        }
        let vm = seen
            .kubevirt_templates
            .get(&template)
            .map(|found| &found["spec"]["template"]["spec"]["virtualMachineTemplate"]);
        if vm.is_some_and(|vm| vm["spec"]["dataVolumeTemplates"].get(0).is_some()) {
            warnings.push(format!("{title}: its VMs' own disks are deleted with them, as in any rollout"));
        }
    }
    warnings
}

fn waits_for_deletions(pool: &Pool) -> bool {
    match pool.kind {
        PoolKind::ControlPlane => {
            ControlPlaneSpec::deserialize(&pool.object["spec"]).is_ok_and(|spec| spec.upgrades_in_place)
        }
        _ => ReplicatedSpec::deserialize(&pool.object["spec"]).is_ok_and(|spec| spec.strategy().is_on_delete()),
    }
}
