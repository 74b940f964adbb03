//! Reads a Cluster and its infrastructure, the way that CAPK finds them.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use berth_api::{PoolKind, capi::Machine, capk, control_plane, keys, providers::Provider};
use berth_model::{ObjectKey, Scope, has_label, name_of};
use berth_runtime::{RequestError, Server, Tenancy};
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use serde_json::Value;

use super::observed::{
    BERTH_TEMPLATE, CAPK_TEMPLATE, INFRASTRUCTURE, Launcher, Observed, Pool, has_annotation, is_capks, name, text,
};

const CLUSTER_API: &str = "cluster.x-k8s.io/v1beta2";

/// All but what [`add_workloads`] adds. Also returns the infrastructure cluster. `None` for a Cluster that is wholly Berth's.
pub(super) async fn read(management: &Server, key: &ObjectKey) -> Result<Option<(Observed, Server)>> {
    let namespace = key.namespace.as_str();
    let cluster = get(management, CLUSTER_API, "Cluster", namespace, &key.name).await?;
    let mut seen = Observed { key: key.clone(), cluster, ..Observed::default() };
    match text(&seen.cluster, "/spec/infrastructureRef/kind") {
        _ if seen.cluster.is_null() => bail!("there is no Cluster {key}; choose its namespace with -n"),
        "KubevirtCluster" | "BerthCluster" => {}
        other => {
            bail!("Cluster {key}: its infrastructure is of the kind {other:?}; only a KubevirtCluster can be adopted")
        }
    }
    let shared_name = seen.infrastructure_name().to_owned();
    seen.berth_cluster = get(management, INFRASTRUCTURE, "BerthCluster", namespace, &shared_name)
        .await
        .context("Berth must be installed first")?;
    if seen.has_begun() && !seen.berth_cluster.is_null() && !has_annotation(&seen.berth_cluster, keys::ADOPTING) {
        return Ok(None);
    }
    seen.kubevirt_cluster = get(management, INFRASTRUCTURE, "KubevirtCluster", namespace, &shared_name).await?;
    seen.has_group = !get(management, INFRASTRUCTURE, "VirtualMachineGroup", namespace, &key.name).await?.is_null();
    seen.kubevirt_templates = by_name(management, CAPK_TEMPLATE, namespace).await?;
    seen.kubevirt_machines = by_name(management, "KubevirtMachine", namespace).await?;
    seen.berth_templates = by_name(management, BERTH_TEMPLATE, namespace).await?;
    (seen.pools, seen.strays) = pools(management, &seen).await?;

    let infrastructure;
    (infrastructure, seen.usual_namespace) = connect(management, &seen).await?;
    if seen.has_service() && !seen.kubevirt_cluster.is_null() {
        let home = [
            text(&seen.kubevirt_cluster, "/spec/controlPlaneServiceTemplate/metadata/namespace"),
            &seen.usual_namespace,
        ];
        let home = home.into_iter().find(|namespace| !namespace.is_empty()).unwrap_or_default();
        seen.service = get(&infrastructure, "v1", "Service", home, &capk::service_name(&key.name)).await?;
    }
    Ok(Some((seen, infrastructure)))
}

async fn get(
    server: &Server,
    api_version: &str,
    kind: &str,
    namespace: &str,
    name: &str,
) -> Result<Value, RequestError> {
    Ok(server.list_documents(api_version, kind, &Scope::named(namespace, name)).await?.pop().unwrap_or_default())
}

async fn by_name(server: &Server, kind: &str, namespace: &str) -> Result<BTreeMap<String, Value>> {
    let objects = server.list_documents(INFRASTRUCTURE, kind, &Scope::of(Some(namespace))).await?;
    Ok(objects.into_iter().map(|object| (name(&object).to_owned(), object)).collect())
}

/// The pools of either provider's templates, and the names of CAPK's other Machines.
async fn pools(management: &Server, seen: &Observed) -> Result<(Vec<Pool>, Vec<String>)> {
    let ObjectKey { namespace, name: cluster } = &seen.key;
    let everything = Scope::of(Some(namespace));
    let mut objects = Vec::new();
    let [kind, wanted] = ["kind", "name"].map(|field| text(&seen.cluster["spec"]["controlPlaneRef"][field], ""));
    if let Some(Provider { version, .. }) = Provider::find(kind) {
        let api_version = format!("{}/{version}", control_plane::GROUP);
        objects.push((PoolKind::ControlPlane, get(management, &api_version, kind, namespace, wanted).await?));
    }
    let deployments = management.list_documents(CLUSTER_API, "MachineDeployment", &everything).await?;
    let own = deployments.into_iter().filter(|deployment| deployment["spec"]["clusterName"] == *cluster);
    objects.extend(own.map(|deployment| (PoolKind::MachineDeployment, deployment)));

    let mut machines: Vec<Machine> =
        management.list(&everything.labelled(&format!("{}={cluster}", keys::capi::CLUSTER_NAME))).await?;
    let mut pools = Vec::new();
    for (kind, object) in objects {
        let mut pool = Pool { kind, object, machines: Vec::new() };
        let is_member = |machine: &mut Machine| match kind {
            PoolKind::ControlPlane => machine.labels().contains_key(keys::capi::CONTROL_PLANE),
            _ => has_label(machine, keys::capi::DEPLOYMENT_NAME, name(&pool.object)),
        };
        if [CAPK_TEMPLATE, BERTH_TEMPLATE].contains(&pool.template().kind.as_str()) {
            pool.machines = machines.extract_if(.., is_member).collect();
            pools.push(pool);
        }
    }
    Ok((pools, machines.iter().filter(|machine| is_capks(machine)).map(ResourceExt::name_any).collect()))
}

/// The infrastructure cluster, and CAPK's usual namespace there.
async fn connect(management: &Server, seen: &Observed) -> Result<(Server, String)> {
    let reference = &seen.kubevirt_cluster["spec"]["infraClusterSecretRef"];
    let Some(name) = reference["name"].as_str() else { return Ok((management.clone(), seen.key.namespace.clone())) };
    let namespace = reference["namespace"].as_str().unwrap_or(&seen.key.namespace);
    let open = async {
        let secret = management.get::<Secret>(namespace, name).await?.context("it does not exist")?;
        let mut data = secret.data.unwrap_or_default();
        let tenancy = Tenancy::of_secret(|key| Some(&data.get(key)?.0)).await?;
        let given = data.remove("namespace").map(|bytes| String::from_utf8_lossy(&bytes.0).trim().to_owned());
        anyhow::Ok((Server::new(tenancy.config)?, given.or(tenancy.namespace).unwrap_or("default".into())))
    };
    open.await.with_context(|| format!("Secret {namespace}/{name}"))
}

/// Adds what a run reads only once, and can do without.
pub(super) async fn add_workloads(management: &Server, infrastructure: &Server, seen: &mut Observed) -> Result<()> {
    let of_cluster = format!("{}={}", keys::capi::CLUSTER_NAME, seen.key.name);
    let extras = Scope::of(Some(&seen.key.namespace)).labelled(&format!("{of_cluster},{}", capk::EXTRA_RESOURCE));
    let deployments = list_if_allowed(management, "apps/v1", "Deployment", extras).await?;
    seen.extra_deployments = deployments.iter().map(|deployment| name(deployment).into()).collect();

    // Pods are listed everywhere, as the planner lists them, so that either both see them or neither does.
    let own = Scope::default().labelled(&format!("{of_cluster},{}={}", capk::MACHINE_NAMESPACE, seen.key.namespace));
    let pods = list_if_allowed(infrastructure, "v1", "Pod", own).await?;
    let hosts = list_if_allowed(infrastructure, "v1", "Node", Scope::default()).await?;
    let launcher = |machine: &Machine| {
        let pod = pods.iter().find(|pod| {
            pod["status"]["phase"] == "Running"
                && pod["metadata"]["labels"][capk::MACHINE_NAME] == machine.spec.infrastructure_ref.name
        })?;
        let host = hosts.iter().find(|host| name(host) == text(pod, "/spec/nodeName"))?;
        let zone = host["metadata"]["labels"][keys::ZONE_LABEL].as_str().filter(|zone| !zone.is_empty());
        let pod = ObjectKey::new(text(pod, "/metadata/namespace"), name(pod));
        Some((name_of(machine).into(), Launcher { pod, host: name(host).into(), zone: zone.map(Into::into) }))
    };
    seen.launchers = seen.pools.iter().flat_map(|pool| &pool.machines).filter_map(launcher).collect();
    Ok(())
}

async fn list_if_allowed(server: &Server, api_version: &str, kind: &str, scope: Scope) -> Result<Vec<Value>> {
    match server.list_documents(api_version, kind, &scope).await {
        Err(error) if error.is_forbidden() => Ok(Vec::new()),
        listed => Ok(listed?),
    }
}
