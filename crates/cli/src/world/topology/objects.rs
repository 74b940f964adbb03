//! The objects that Cluster API makes for a topology, under names that are easier to read than its own.

use berth_api::{control_plane::GROUP, keys, providers::Provider};
use berth_model::ObjectKey;
use serde_json::{Value, json};

use super::{
    expansion::{Expansion, Pool},
    json::{BERTH, CAPI},
};

/// One in the Cluster's namespace.
pub(super) fn object(cluster: &ObjectKey, api_version: &str, kind: &str, name: &str, spec: &Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": cluster.namespace}, "spec": spec})
}

/// The version in which Berth reads a kind of control plane.
pub(super) fn control_plane_version(kind: &str) -> String {
    let version = Provider::find(kind).map_or("", |provider| provider.version);
    format!("{GROUP}/{version}")
}

pub(super) fn of_new_cluster(cluster: &ObjectKey, expansion: &Expansion) -> Vec<Value> {
    let kind = &expansion.control_plane_kind;
    let name = format!("{}-control-plane", cluster.name);
    let references = json!({
        "infrastructureRef": {"kind": "BerthCluster", "name": cluster.name},
        "controlPlaneRef": {"kind": kind, "name": name},
    });
    let mut objects = vec![
        object(cluster, CAPI, "Cluster", &cluster.name, &references),
        object(cluster, BERTH, "BerthCluster", &cluster.name, &expansion.infrastructure),
    ];
    if let Some(pool) = &expansion.control_plane {
        let mut control_plane = object(cluster, &control_plane_version(kind), kind, &name, &pool.spec);
        control_plane["metadata"]["annotations"] = pool.annotations.clone();
        control_plane["spec"]["machineTemplate"]["spec"]["infrastructureRef"] =
            json!({"kind": pool.machine_kind, "name": name});
        objects.extend([control_plane, object(cluster, BERTH, &pool.machine_kind, &name, &pool.machines)]);
        objects.extend((!pool.remediation.is_null()).then(|| health_check(cluster, &name, pool)));
    }
    objects.extend(expansion.workers.iter().flat_map(|pool| of_new_workers(cluster, pool)));
    objects.extend(expansion.machine_pools.iter().map(|alias| machine_pool(cluster, alias)));
    objects
}

pub(super) fn of_new_workers(cluster: &ObjectKey, pool: &Pool) -> Vec<Value> {
    let name = format!("{}-{}", cluster.name, pool.alias);
    let mut deployment = object(cluster, CAPI, "MachineDeployment", &name, &pool.spec);
    deployment["metadata"]["labels"] = json!({keys::capi::TOPOLOGY_NAME: pool.alias});
    deployment["metadata"]["annotations"] = pool.annotations.clone();
    deployment["spec"]["clusterName"] = cluster.name.as_str().into();
    deployment["spec"]["template"]["spec"]["infrastructureRef"] = json!({"kind": pool.machine_kind, "name": name});
    let template =
        (!pool.machines.is_null()).then(|| object(cluster, BERTH, &pool.machine_kind, &name, &pool.machines));
    let check = (!pool.remediation.is_null()).then(|| health_check(cluster, &name, pool));
    [deployment].into_iter().chain(template).chain(check).collect()
}

pub(super) fn machine_pool(cluster: &ObjectKey, alias: &str) -> Value {
    object(cluster, CAPI, "MachinePool", &format!("{}-{alias}", cluster.name), &json!({"clusterName": cluster.name}))
}

/// It has the name of its pool. Where the pool has none any more, this one stands in for it, and is no Cluster's.
pub(super) fn health_check(cluster: &ObjectKey, name: &str, pool: &Pool) -> Value {
    let labels = match pool.alias.is_empty() {
        true => json!({keys::capi::CONTROL_PLANE: ""}),
        false => json!({keys::capi::DEPLOYMENT_NAME: name}),
    };
    let owner = if pool.remediation.is_null() { "" } else { &cluster.name };
    let spec = json!({"clusterName": owner, "selector": {"matchLabels": labels}, "remediation": pool.remediation});
    object(cluster, CAPI, "MachineHealthCheck", name, &spec)
}
