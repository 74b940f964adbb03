//! Deletes the objects of the `cloud-provider` flavor. A template cannot make the Cluster their owner, since it does not
//! know its uid.

use berth_api::keys;
use berth_model::{ObjectKey, Scope};
use berth_runtime::Server;

use crate::error::Error;

/// The Deployment is first, so that it never runs without its account.
const KINDS: [(&str, &str); 5] = [
    ("apps/v1", "Deployment"),
    ("v1", "ConfigMap"),
    ("rbac.authorization.k8s.io/v1", "RoleBinding"),
    ("rbac.authorization.k8s.io/v1", "Role"),
    ("v1", "ServiceAccount"),
];

/// An object must have both the flavor's name and the Cluster's label. An installation may withhold these rights.
pub(super) async fn remove(server: &Server, cluster: &ObjectKey) -> Result<(), Error> {
    let scope = Scope::named(&cluster.namespace, &format!("{}-cloud-provider", cluster.name)).labelled(&format!(
        "{}={}",
        keys::capi::CLUSTER_NAME,
        cluster.name
    ));
    for (api_version, kind) in KINDS {
        let objects = match server.list_documents(api_version, kind, &scope).await {
            Err(error) if error.is_forbidden() => continue,
            listed => listed?,
        };
        for object in objects.iter().filter(|object| object["metadata"]["deletionTimestamp"].is_null()) {
            server.delete_document(object).await?;
        }
    }
    Ok(())
}
