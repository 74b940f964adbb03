//! Load balancers, and the API servers that guests join.

use std::{net::Ipv4Addr, sync::Arc};

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::{
    guests::run_pods,
    meta::{OWNER, has_kubeadm},
    world::{API_PORT, OwnGuest, World},
};
use crate::{
    manifests::{Object, merged},
    real::{
        kubernetes::{ApiServer, Traits},
        pki::Pair,
    },
};

const ADDRESS_TAKEN: &str = "lab.example.com/address-taken";

fn secret(cluster: &Value, suffix: &str, data: Value) -> Value {
    let owner =
        json!([{"apiVersion": cluster["apiVersion"], "kind": "Cluster", "name": cluster.name(), "uid": cluster.uid()}]);
    let labels = json!({"cluster.x-k8s.io/cluster-name": cluster.name()});
    let metadata = json!({
        "name": format!("{}-{suffix}", cluster.name()),
        "namespace": cluster.namespace(),
        "labels": labels,
        "ownerReferences": owner,
    });
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data})
}

/// Gives a LoadBalancer Service an address. Cluster API retries a failed connection only after 30 seconds, so the
/// address of a control plane is published once its API server is up.
pub(super) async fn balance(world: Arc<World>, key: String) -> Result<()> {
    let is_waiting = |service: &Arc<Value>| {
        service["spec"]["type"] == "LoadBalancer" && service.list("/status/loadBalancer/ingress").is_empty()
    };
    let Some(service) = world.services.get(&key).or_else(|| world.supervisor.services.get(&key)).filter(is_waiting)
    else {
        return Ok(());
    };
    // An annotation on the Cluster stands for an address that has gone to someone else.
    let is_taken = world
        .clusters
        .get(service.annotation(OWNER))
        .is_some_and(|cluster| !cluster.annotation(ADDRESS_TAKEN).is_empty());
    let asked = service.text("/spec/loadBalancerIP").parse().ok().filter(|_| !is_taken);
    let capks = service.name().strip_suffix("-lb").map(|cluster| format!("{}/{cluster}", service.namespace()));
    let address = match (capks.as_deref().unwrap_or(service.annotation(OWNER)), &world.hypervisor) {
        _ if let Some(asked) = asked => asked,
        (_, Some(hypervisor)) => hypervisor.network.new_balancer(),
        ("", None) => world.new_address()?,
        (owner, None) => match world.clusters.get(owner).context("its Cluster has not been seen yet")? {
            cluster
                if cluster["spec"].get("topology").is_some() && cluster["spec"].get("controlPlaneRef").is_none() =>
            {
                bail!("its Cluster has no control plane yet")
            }
            cluster if has_kubeadm(&cluster) => start_guest(&world, &cluster).await?,
            cluster => share_guest(&world, &cluster).await.and_then(|()| world.new_address())?,
        },
    };
    let status = merged(service["status"].clone(), json!({"loadBalancer": {"ingress": [{"ip": address}]}}));
    world.api.update_status(&service, &status).await
}

/// A kubeadm control plane gets an API server of its own, under its own CA. Its etcd is taken to be external,
/// because the controller reaches a stacked one through a kubelet.
async fn start_guest(world: &World, cluster: &Value) -> Result<Ipv4Addr> {
    let mut guests = world.own_guests.lock().await;
    if let Some(guest) = guests.get(cluster.uid()) {
        return Ok(guest.address);
    }
    for suffix in ["ca", "etcd", "apiserver-etcd-client"] {
        world.management.create(&secret(cluster, suffix, Pair::authority()?.secret_data())).await?;
    }
    let authority = Pair::from_secret(&world.management.get("Secret", &format!("{}-ca", cluster.key())).await?)?;
    let name = format!("guest-{}", cluster.uid());
    let address = world.new_address()?;
    let etcd = &world.guest_servers()?.etcd;
    let server =
        ApiServer::start(&world.programs, &name, etcd, (address, API_PORT).into(), authority, Traits::default())
            .await?;
    let _kubelets = JoinSet::from_iter([run_pods(server.api.clone())]);
    guests.insert(cluster.uid().into(), OwnGuest { server, program: name, address, _kubelets });
    Ok(address)
}

/// Stops the API server of a Cluster that is gone.
pub(super) async fn retire(world: Arc<World>, uid: String) -> Result<()> {
    if world.clusters.starting_with("").iter().all(|cluster| cluster.uid() != uid) {
        world.own_guests.lock().await.remove(&uid).into_iter().for_each(|guest| world.programs.stop(&guest.program));
    }
    Ok(())
}

async fn share_guest(world: &World, cluster: &Value) -> Result<()> {
    if !world.has_guests {
        return Ok(());
    }
    let shared = &world.guest_servers()?.shared;
    let kubeconfig = shared.kubeconfig(&shared.provider_token);
    world.management.create(&secret(cluster, "kubeconfig", json!({"value": kubeconfig}))).await
}

/// A LabControlPlane has no machines, and is up from the start.
pub(super) async fn initialize(world: Arc<World>, key: String) -> Result<()> {
    let Some(control_plane) = world.control_planes.get(&key).filter(|found| found["status"].is_null()) else {
        return Ok(());
    };
    let clusters = world.clusters.starting_with(&format!("{}/", control_plane.namespace()));
    let Some(cluster) =
        clusters.iter().find(|cluster| cluster.text("/spec/controlPlaneRef/name") == control_plane.name())
    else {
        return Ok(());
    };
    share_guest(&world, cluster).await?;
    let status = json!({"initialization": {"controlPlaneInitialized": true}, "externalManagedControlPlane": true});
    world.api.update_status(&control_plane, &status).await
}
