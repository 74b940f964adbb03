//! The Service in front of a control plane.

use std::{net::IpAddr, sync::Arc};

use berth_api::{ServiceType, keys, partial_resource};
use berth_model::{Cached, Scope, SharedId, has_label};
use berth_placement::Labels;
use berth_runtime::Cache;
use kube::{ResourceExt, api::DeleteParams};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    Change, Error, Frontend,
    ownership::{OwningClient, owner},
};

/// Lists the user's labels, annotations and ports, so that removing one is seen as a change.
const USER_KEYS: &str = "berth.cluster.x-k8s.io/user-keys";

partial_resource! {
    pub(crate) struct Service("", "v1", "services", NamespaceResourceScope) {
        spec: ServiceSpec,
        status: Value,
    }
}

partial_resource! {
    pub(crate) struct VirtualMachineService("vmoperator.vmware.com", "v1alpha5", "virtualmachineservices", NamespaceResourceScope) {
        spec: ServiceSpec,
        status: Value,
    }
}

impl Cached for Service {}
impl Cached for VirtualMachineService {}

/// A kind with the shape of a Service.
pub(crate) trait Exposure: Cached {
    fn spec_and_status(&self) -> (&ServiceSpec, &Value);
}

impl Exposure for Service {
    fn spec_and_status(&self) -> (&ServiceSpec, &Value) {
        (&self.spec, &self.status)
    }
}

impl Exposure for VirtualMachineService {
    fn spec_and_status(&self) -> (&ServiceSpec, &Value) {
        (&self.spec, &self.status)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct ServiceSpec {
    r#type: String,
    selector: Labels,
    #[serde(rename = "clusterIP")]
    cluster_ip: String,
    #[serde(rename = "loadBalancerIP")]
    load_balancer_ip: String,
    ports: Vec<Port>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Port {
    name: String,
    port: u16,
    target_port: Value,
}

fn render<K: Exposure>(id: &SharedId, frontend: &Frontend, existing: Option<&K>) -> Value {
    let Frontend { settings, port, target_port, .. } = frontend;
    let mut labels = settings.labels.clone();
    let mut annotations = settings.annotations.clone();
    let extra_ports: Vec<_> = settings.extra_ports.iter().filter(|extra| extra.port != *port).collect();
    let mut listed = vec![Vec::from_iter(labels.keys()), Vec::from_iter(annotations.keys())];
    if !extra_ports.is_empty() {
        listed.push(extra_ports.iter().map(|extra| &extra.name).collect());
    }
    annotations.insert(USER_KEYS.into(), json!(listed).to_string());
    annotations.insert(keys::OWNER.into(), id.owner.to_string());
    labels.insert(keys::CLUSTER.into(), id.cluster.clone());
    // A port that is renamed has no backend until its endpoints follow, and an adopted one has no name. It needs one
    // only beside others.
    let held = existing.and_then(|service| service.spec_and_status().0.ports.iter().find(|held| held.port == *port));
    let held = held.filter(|held| !held.name.is_empty() || extra_ports.is_empty());
    let entry = |name: &str, port: u16, target: u16| json!({"name": name, "protocol": "TCP", "port": port, "targetPort": target});
    let mut ports = vec![entry(held.map_or("api", |held| &held.name), *port, *target_port)];
    ports.extend(extra_ports.iter().map(|extra| entry(&extra.name, extra.port, extra.port)));
    let mut service = json!({
        "apiVersion": K::api_version(&()),
        "kind": K::kind(&()),
        "metadata": {"name": id.name, "namespace": id.namespace, "labels": labels, "annotations": annotations},
        "spec": {
            "type": settings.type_,
            "selector": {keys::CLUSTER: id.cluster, keys::capi::ROLE: "control-plane"},
            "ports": ports,
        },
    });
    if let Some((field, address)) = request_for_address(frontend, existing) {
        service["spec"][field] = address.into();
    }
    service
}

/// A Service that serves the address without having asked is left so, since some load balancers refuse to be asked.
fn request_for_address<'a>(frontend: &'a Frontend, existing: Option<&impl Exposure>) -> Option<(&'a str, &'a str)> {
    let wanted = frontend.address.as_deref().filter(|address| address.parse::<IpAddr>().is_ok())?;
    if frontend.settings.type_ != ServiceType::LoadBalancer {
        return existing.is_none().then_some(("clusterIP", wanted));
    }
    // MetalLB serves nothing if it is asked both in an annotation and in the spec.
    let mut annotated = frontend.settings.annotations.values().flat_map(|value| value.split(','));
    let needs_asking = existing.is_none_or(|service| {
        let elsewhere = address(service, frontend).is_some_and(|served| served != wanted);
        elsewhere || service.spec_and_status().0.load_balancer_ip == wanted
    });
    (needs_asking && !annotated.any(|value| value.trim() == wanted)).then_some(("loadBalancerIP", wanted))
}

fn is_as(service: &impl Exposure, wanted: &Value) -> bool {
    let includes = |held: &Labels, wanted: &Value| {
        wanted.as_object().into_iter().flatten().all(|(key, value)| held.get(key).is_some_and(|held| value == held))
    };
    let (spec, _) = service.spec_and_status();
    let is_served = |port: &Value| {
        spec.ports.iter().any(|held| port["port"] == held.port && port["targetPort"] == held.target_port)
    };
    includes(service.labels(), &wanted["metadata"]["labels"])
        && includes(service.annotations(), &wanted["metadata"]["annotations"])
        && includes(&spec.selector, &wanted["spec"]["selector"])
        && wanted["spec"]["type"] == spec.r#type
        && wanted["spec"]["loadBalancerIP"].as_str().is_none_or(|address| address == spec.load_balancer_ip)
        && wanted["spec"]["ports"].as_array().into_iter().flatten().all(is_served)
}

/// One that is being deleted has none, or a namesake cluster would take it for its own.
fn address(service: &impl Exposure, frontend: &Frontend) -> Option<String> {
    let (spec, status) = service.spec_and_status();
    let ingresses = status["loadBalancer"]["ingress"].as_array().into_iter().flatten();
    let mut outside = ingresses.flat_map(|ingress| [&ingress["ip"], &ingress["hostname"]]).filter_map(Value::as_str);
    let mut all = outside.clone().chain([spec.cluster_ip.as_str()]);
    let address = match (all.find(|served| Some(*served) == frontend.address.as_deref()), frontend.settings.type_) {
        (Some(wanted), _) => wanted,
        (None, ServiceType::LoadBalancer) => outside.next()?,
        (None, ServiceType::ClusterIP | ServiceType::NodePort | ServiceType::None) => &spec.cluster_ip,
    };
    (!address.is_empty() && service.meta().deletion_timestamp.is_none()).then(|| address.into())
}

impl OwningClient {
    pub(crate) fn watch_services<K: Exposure>(&self, namespace: Option<&str>) -> Arc<Cache<K>> {
        self.watch(Scope::of(namespace).labelled(keys::CLUSTER), |service: &K| owner(service).map(Change::Service))
    }

    pub(crate) async fn expose<K: Exposure>(
        &self,
        services: &Cache<K>,
        id: &SharedId,
        frontend: &Frontend,
    ) -> Result<Option<String>, Error> {
        let cached = services.get(&id.namespace, &id.name);
        if let Some(service) = cached.filter(|service| is_as(&**service, &render(id, frontend, Some(&**service)))) {
            return Ok(address(&*service, frontend));
        }
        let found = self.server.get::<K>(&id.namespace, &id.name).await?;
        let claim = |service| self.claim(service, (keys::CLUSTER, &id.cluster), Change::Service(id.owner.clone()));
        let existing = found.map(claim).transpose()?;
        let service: K = self.server.apply(&render(id, frontend, existing.as_ref())).await?;
        let address = address(&service, frontend);
        services.remember(service);
        Ok(address)
    }

    pub(crate) async fn unexpose<K: Exposure>(&self, id: &SharedId) -> Result<bool, Error> {
        let service = self.server.get::<K>(&id.namespace, &id.name).await?;
        let Some(service) = service.filter(|service| has_label(service, keys::CLUSTER, &id.cluster)) else {
            return Ok(true);
        };
        if service.meta().deletion_timestamp.is_none() {
            self.server.delete(&service, DeleteParams::background()).await?;
        }
        Ok(false)
    }
}
