//! The Service in front of a control plane.

use berth_api::{ControlPlaneService, ServiceType, keys, partial_resource};
use berth_placement::Labels;
use kube::ResourceExt;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{ServiceId, cluster::Cached};

/// Lists the user's labels and annotations, so that removing one is seen as a change.
const USER_KEYS: &str = "berth.cluster.x-k8s.io/user-keys";

partial_resource! {
    pub(super) struct Service("", "v1", "services", NamespaceResourceScope) {
        spec: ServiceSpec,
        status: Value,
    }
}

impl Cached for Service {}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct ServiceSpec {
    r#type: String,
    selector: Labels,
    #[serde(rename = "clusterIP")]
    cluster_ip: String,
}

pub(super) fn render(id: &ServiceId, settings: &ControlPlaneService) -> Value {
    let (mut labels, mut annotations) = (settings.labels.clone(), settings.annotations.clone());
    annotations.insert(
        USER_KEYS.into(),
        json!([Vec::from_iter(labels.keys()), Vec::from_iter(annotations.keys())]).to_string(),
    );
    annotations.insert(keys::OWNER.into(), id.owner.clone());
    labels.insert(keys::CLUSTER.into(), id.cluster.clone());
    json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": id.name, "namespace": id.namespace, "labels": labels, "annotations": annotations},
        "spec": {
            "type": settings.type_,
            "selector": {keys::CLUSTER: id.cluster, keys::capi::ROLE: "control-plane"},
            "ports": [{"name": "api", "protocol": "TCP", "port": keys::API_SERVER_PORT, "targetPort": keys::API_SERVER_PORT}],
        },
    })
}

impl Service {
    pub(super) fn is_as(&self, wanted: &Value) -> bool {
        let includes = |held: &Labels, wanted: &Value| {
            wanted.as_object().into_iter().flatten().all(|(key, value)| held.get(key).is_some_and(|held| value == held))
        };
        includes(self.labels(), &wanted["metadata"]["labels"])
            && includes(self.annotations(), &wanted["metadata"]["annotations"])
            && includes(&self.spec.selector, &wanted["spec"]["selector"])
            && wanted["spec"]["type"] == self.spec.r#type
    }

    pub(super) fn address(&self, wanted: ServiceType) -> Option<String> {
        let ingress = &self.status["loadBalancer"]["ingress"][0];
        let address = match wanted {
            ServiceType::LoadBalancer => ingress["ip"].as_str().or(ingress["hostname"].as_str())?,
            ServiceType::ClusterIP | ServiceType::NodePort => &self.spec.cluster_ip,
        };
        (!address.is_empty()).then(|| address.into())
    }
}
