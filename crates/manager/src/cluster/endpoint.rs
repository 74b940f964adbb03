//! The control plane's endpoint, and the Service that serves it.

use berth_api::{
    BerthCluster, Endpoint, ExtraPort, Finding, Reason,
    capi::Cluster,
    capk::{self, KubevirtCluster},
    keys, names,
};
use berth_backends::Frontend;
use berth_fleet::api_server_port;
use berth_model::{ObjectKey, SharedId, key_of, name_of, namespace_of};
use kube::ResourceExt;
use serde_json::json;

use super::handles::Handles;
use crate::{
    error::Error,
    shared::links::{ClusterLinks, Link},
};

pub(super) fn service_id(cluster: &ObjectKey, berth_cluster: &BerthCluster, link: &Link) -> SharedId {
    let ObjectKey { namespace, name } = cluster;
    let adopted = berth_cluster.annotations().get(keys::ADOPTED_SERVICE).cloned();
    let id = names::cluster_id(namespace, name);
    let name = adopted.unwrap_or_else(|| names::service_name(namespace, name));
    SharedId { namespace: link.vm_namespace.clone(), name, cluster: id, owner: cluster.clone() }
}

/// Whether a Cluster that is being adopted has yet to be handed over. Until then its Services are not Berth's to touch.
pub(super) async fn is_still_capks(handles: &Handles, berth_cluster: &BerthCluster) -> Result<bool, Error> {
    if !berth_cluster.annotations().contains_key(keys::ADOPTING) {
        return Ok(false);
    }
    let former = handles.server.get::<KubevirtCluster>(namespace_of(berth_cluster), name_of(berth_cluster)).await?;
    Ok(former.is_some_and(|former| former.keeps_service()))
}

fn frontend(handles: &Handles, berth_cluster: &BerthCluster, cluster: &Cluster) -> Frontend {
    let control_planes = handles.caches.control_planes.store();
    let templates = handles.caches.templates.store();
    let namespace = namespace_of(cluster);
    let target_port = api_server_port(cluster, &control_planes);
    let template = control_planes.of(cluster).and_then(|control_plane| {
        templates.get(namespace, control_plane.spec.infrastructure_ref.to("BerthMachineTemplate")?)
    });
    let own = berth_cluster.spec.control_plane_endpoint.as_ref();
    let given = Some(cluster.spec.control_plane_endpoint.port).filter(|port| *port != 0).or(own.map(|own| own.port));
    let adopted = berth_cluster.annotations().contains_key(keys::ADOPTED_SERVICE).then_some(capk::SERVICE_PORT);
    let is_from_service = berth_cluster.annotations().contains_key(keys::OWN_ENDPOINT);
    let mut settings = berth_cluster.spec.control_plane_service.clone().unwrap_or_default();
    for &(name, port) in cluster.provider().ports {
        if settings.extra_ports.iter().all(|given| given.port != port && given.name != name) {
            settings.extra_ports.push(ExtraPort { name: name.into(), port });
        }
    }
    Frontend {
        settings,
        port: adopted.or(given).or(cluster.spec.cluster_network.api_server_port).unwrap_or(target_port),
        target_port,
        machine: template.map(|template| template.spec.template.spec.clone()),
        address: if is_from_service { own.map(|own| own.host.clone()) } else { None },
    }
}

/// Keeps the Service, and takes the endpoint from it if there is none. Returns why the endpoint is not served.
pub(super) async fn serve(
    handles: &Handles,
    berth_cluster: &BerthCluster,
    cluster: &Cluster,
    links: &ClusterLinks,
) -> Result<Option<Finding>, Error> {
    let site = berth_cluster.service_site();
    let (None, Some(link)) = (links.outage(&site), links.verified(&site)) else {
        return Ok(links
            .outage(&site)
            .or(Some(Reason::WaitingForEndpoint.because("the Service's site is not linked"))));
    };
    let recorded;
    let berth_cluster = match site.is_default() || berth_cluster.annotations().contains_key(keys::SERVICE_SITE) {
        true => berth_cluster,
        false => {
            recorded =
                handles.update(berth_cluster, json!({"metadata": {"annotations": {keys::SERVICE_SITE: site}}})).await?;
            &recorded
        }
    };
    let frontend = frontend(handles, berth_cluster, cluster);
    let id = service_id(&key_of(cluster), berth_cluster, link);
    let service = format!("Service {}/{}", id.namespace, id.name);
    let unserved = |wanted: &str, why: String| {
        Some(Reason::EndpointNotServed.because(format!("the endpoint is {wanted}, but {service} {why}")))
    };
    Ok(match (link.backend.expose(&id, &frontend).await.map_err(Error::from), frontend.address.as_deref()) {
        (Ok(Some(served)), Some(wanted)) if served != wanted => unserved(wanted, format!("has {served}")),
        (Ok(None), Some(wanted)) => unserved(wanted, "has no address yet".into()),
        (Err(Error::Request(refusal)), Some(wanted)) if refusal.is_invalid() => {
            // Nothing tells when an address becomes free.
            handles.queues.berth_clusters.wake_within(&link.berth_cluster, std::time::Duration::from_secs(30));
            unserved(wanted, format!("is refused: {refusal}"))
        }
        (Err(error), _) => return Err(error),
        (Ok(_), _) if berth_cluster.has_endpoint(cluster) => None,
        (Ok(None), _) => Some(Reason::WaitingForEndpoint.because(format!("{service} has no address yet"))),
        (Ok(Some(host)), _) => {
            let endpoint = Endpoint { host, port: frontend.port };
            let patch = json!({"metadata": {"annotations": {keys::OWN_ENDPOINT: ""}}, "spec": {"controlPlaneEndpoint": endpoint}});
            handles.update(berth_cluster, patch).await?;
            None
        }
    })
}
