//! A tenant's account in an infrastructure cluster, from the same manifests as a release's tenant files.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use berth_runtime::Server;
use k8s_openapi::api::{
    core::v1::{Namespace, Secret, ServiceAccount},
    rbac::v1::{ClusterRole, ClusterRoleBinding, RoleBinding},
};
use serde_json::{Value, json};

use crate::terminal;

const RUNS_VMS: [&str; 2] = [
    include_str!("../../../../../config/rbac/kubevirt.yaml"),
    include_str!("../../../../../config/tenant/account.yaml"),
];
const SEES_HOSTS: [&str; 2] = [
    include_str!("../../../../../config/rbac/host-inventory.yaml"),
    include_str!("../../../../../config/tenant/sees-hosts.yaml"),
];
const TOKEN_SECRET: &str = "berth-token";
const PATIENCE: Duration = Duration::from_secs(60);

/// What the cluster issues for the account.
pub(super) struct Token {
    pub text: String,
    /// The cluster's own CA, as PEM.
    pub authority: Option<Vec<u8>>,
}

pub(super) fn objects(namespace: &str, sees_hosts: bool) -> Result<Vec<Value>> {
    let mut objects = vec![json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})];
    for manifest in RUNS_VMS.iter().chain(SEES_HOSTS.iter().filter(|_| sees_hosts)) {
        objects.extend(serde_saphyr::from_multiple::<Value>(&manifest.replace("${BERTH_VM_NAMESPACE}", namespace))?);
    }
    Ok(objects)
}

pub(super) async fn make(infrastructure: &Server, objects: &[Value], namespace: &str) -> Result<Token> {
    for object in objects {
        apply(infrastructure, object).await?;
    }
    let _progress = terminal::progress("waiting for the token");
    let waited = tokio::time::timeout(PATIENCE, token(infrastructure, namespace)).await;
    waited.ok().with_context(|| {
        format!("Secret {namespace}/{TOKEN_SECRET} has got no token; check the cluster's kube-controller-manager")
    })?
}

async fn apply(server: &Server, object: &Value) -> Result<()> {
    Ok(match object["kind"].as_str().unwrap_or_default() {
        "Namespace" => server.apply::<Namespace>(object).await.map(drop),
        "ServiceAccount" => server.apply::<ServiceAccount>(object).await.map(drop),
        "Secret" => server.apply::<Secret>(object).await.map(drop),
        "ClusterRole" => server.apply::<ClusterRole>(object).await.map(drop),
        "RoleBinding" => server.apply::<RoleBinding>(object).await.map(drop),
        "ClusterRoleBinding" => server.apply::<ClusterRoleBinding>(object).await.map(drop),
        other => bail!("a tenant's account has no {other}"),
    }?)
}

async fn token(server: &Server, namespace: &str) -> Result<Token> {
    loop {
        let secret = server.get::<Secret>(namespace, TOKEN_SECRET).await?;
        let mut data = secret.and_then(|secret| secret.data).unwrap_or_default();
        if let Some(token) = data.remove("token") {
            return Ok(Token { text: String::from_utf8(token.0)?, authority: data.remove("ca.crt").map(|pem| pem.0) });
        }
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}
