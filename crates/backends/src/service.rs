//! The Service in front of a control plane.

use std::sync::Arc;

use berth_api::{ControlPlaneService, ServiceType, keys, partial_resource};
use berth_placement::Labels;
use kube::{ResourceExt, api::DeleteParams};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    Change, Error, SharedId,
    cluster::{Cache, Cached, Scope, has_label},
    steward::{Steward, owner},
};

/// Lists the user's labels and annotations, so that removing one is seen as a change.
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
}

fn render<K: Exposure>(id: &SharedId, settings: &ControlPlaneService) -> Value {
    let (mut labels, mut annotations) = (settings.labels.clone(), settings.annotations.clone());
    annotations.insert(
        USER_KEYS.into(),
        json!([Vec::from_iter(labels.keys()), Vec::from_iter(annotations.keys())]).to_string(),
    );
    annotations.insert(keys::OWNER.into(), id.owner.clone());
    labels.insert(keys::CLUSTER.into(), id.cluster.clone());
    json!({
        "apiVersion": K::api_version(&()),
        "kind": K::kind(&()),
        "metadata": {"name": id.name, "namespace": id.namespace, "labels": labels, "annotations": annotations},
        "spec": {
            "type": settings.type_,
            "selector": {keys::CLUSTER: id.cluster, keys::capi::ROLE: "control-plane"},
            "ports": [{"name": "api", "protocol": "TCP", "port": keys::API_SERVER_PORT, "targetPort": keys::API_SERVER_PORT}],
        },
    })
}

fn is_as(service: &impl Exposure, wanted: &Value) -> bool {
    let includes = |held: &Labels, wanted: &Value| {
        wanted.as_object().into_iter().flatten().all(|(key, value)| held.get(key).is_some_and(|held| value == held))
    };
    let (spec, _) = service.spec_and_status();
    includes(service.labels(), &wanted["metadata"]["labels"])
        && includes(service.annotations(), &wanted["metadata"]["annotations"])
        && includes(&spec.selector, &wanted["spec"]["selector"])
        && wanted["spec"]["type"] == spec.r#type
}

/// One that is being deleted has none, or a namesake cluster would take it for its own.
fn address(service: &impl Exposure, wanted: ServiceType) -> Option<String> {
    let (spec, status) = service.spec_and_status();
    let ingress = &status["loadBalancer"]["ingress"][0];
    let address = match wanted {
        ServiceType::LoadBalancer => ingress["ip"].as_str().or(ingress["hostname"].as_str())?,
        ServiceType::ClusterIP | ServiceType::NodePort => &spec.cluster_ip,
    };
    (!address.is_empty() && service.meta().deletion_timestamp.is_none()).then(|| address.into())
}

impl Steward {
    pub(crate) fn watch_services<K: Exposure>(&self, namespace: Option<&str>) -> Arc<Cache<K>> {
        self.watch(Scope::of(namespace).labelled(keys::CLUSTER), |service: &K| owner(service).map(Change::Service))
    }

    pub(crate) async fn expose<K: Exposure>(
        &self,
        services: &Cache<K>,
        id: &SharedId,
        settings: &ControlPlaneService,
    ) -> Result<Option<String>, Error> {
        let wanted = render::<K>(id, settings);
        let cached = services.get(&format!("{}/{}", id.namespace, id.name));
        if let Some(service) = cached.filter(|service| is_as(&**service, &wanted)) {
            return Ok(address(&*service, settings.type_));
        }
        if let Some(service) = self.server.get::<K>(&id.namespace, &id.name).await? {
            self.claim(service, (keys::CLUSTER, &id.cluster), Change::Service(id.owner.clone()))?;
        }
        let service: K = self.server.apply(&wanted).await?;
        let address = address(&service, settings.type_);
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
