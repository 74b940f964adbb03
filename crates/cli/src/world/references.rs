//! Finds the Clusters that are Berth's, and refuses input whose objects do not add up.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use berth_api::{BerthCluster, capi::Cluster, did_you_mean};
use berth_fleet::Management;
use berth_model::{Cached, ObjectKey, Store, key_of, name_of, namespace_of};

use super::selection::View;
use crate::input::Files;

/// Every wanted machine takes memory here, whether or not it fits.
const MOST_REPLICAS: u64 = 1_000_000;

pub(super) type Pair = (Arc<Cluster>, Arc<BerthCluster>);

/// Only Clusters that are shown can be at fault: a neighbour's mistake is not this user's.
pub(super) fn berth_clusters(management: &Management, files: &Files, view: &View) -> Result<Vec<Pair>> {
    let place = |kind, key: &ObjectKey, field: &str| {
        files.get(kind, key).map(|object| object.place(&format!("spec/{field}")) + ": ").unwrap_or_default()
    };
    let mut pairs = Vec::new();
    for cluster in management.clusters.iter() {
        let namespace = namespace_of(&**cluster);
        let key = key_of(&**cluster);
        let is_shown = view.shows(namespace, name_of(&**cluster));
        let Some(wanted) = cluster.spec.infrastructure_ref.to("BerthCluster") else { continue };
        match management.berth_clusters.get(namespace, wanted) {
            Some(berth_cluster) => pairs.push((cluster.clone(), berth_cluster.clone())),
            None if is_shown => bail!(
                "{}Cluster {key}: spec.infrastructureRef: there is no BerthCluster {wanted} in namespace {namespace}{}",
                place("Cluster", &key, "infrastructureRef"),
                did_you_mean(wanted, management.berth_clusters.in_namespace(namespace).map(|other| name_of(&**other))),
            ),
            None => {}
        }
    }
    for deployment in management.deployments.iter() {
        let namespace = namespace_of(&**deployment);
        let key = key_of(&**deployment);
        let wanted = &deployment.spec.cluster_name;
        let is_ours = deployment.spec.template.spec.infrastructure_ref.to("BerthMachineTemplate").is_some();
        ensure!(
            !is_ours || !view.shows(namespace, wanted) || management.clusters.get(namespace, wanted).is_some(),
            "{}MachineDeployment {key}: spec.clusterName: there is no Cluster {wanted:?} in namespace {namespace}{}",
            place("MachineDeployment", &key, "clusterName"),
            did_you_mean(wanted, management.clusters.in_namespace(namespace).map(|other| name_of(&**other))),
        );
    }
    if !pairs.iter().any(|(cluster, _)| view.shows(namespace_of(&**cluster), name_of(&**cluster))) {
        ensure!(!management.clusters.is_empty(), "found no Cluster; give the manifests of one with -f");
        ensure!(!pairs.is_empty(), "found no Cluster whose infrastructureRef is a BerthCluster");
        let known: Vec<_> = pairs.iter().take(10).map(|(cluster, _)| key_of(&**cluster).to_string()).collect();
        bail!("no Cluster matches the namespace and name; choose with -n, -A or --cluster among {}", known.join(", "));
    }
    // A live pool is only cut down, so that one tenant's number spoils no other's answer.
    let control_planes = management.control_planes.0.iter();
    let control_planes =
        control_planes.map(|(kind, store)| given_replicas(files, kind, store, |pool| pool.spec.replicas));
    let replicas = given_replicas(files, "MachineDeployment", &management.deployments, |pool| pool.spec.replicas)
        + given_replicas(files, "MachineSet", &management.sets, |pool| pool.spec.replicas)
        + control_planes.sum::<u64>();
    ensure!(replicas <= MOST_REPLICAS, "spec.replicas add up to {replicas}, past the limit of {MOST_REPLICAS}");
    Ok(pairs)
}

fn given_replicas<K: Cached>(files: &Files, kind: &str, pools: &Store<K>, replicas: fn(&K) -> Option<u32>) -> u64 {
    let given = pools.iter().filter(|pool| files.get(kind, &key_of(&***pool)).is_some());
    given.filter_map(|pool| replicas(pool)).map(u64::from).sum()
}
