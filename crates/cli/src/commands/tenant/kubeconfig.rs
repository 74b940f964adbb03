//! A kubeconfig that Berth accepts: it stands alone, and has nothing of the administrator's but the way to the server.

use std::net::IpAddr;

use berth_runtime::Tenancy;
use k8s_openapi::ByteString;
use kube::Config;
use pem::Pem;
use serde_json::{Value, json};

use super::account::Token;

pub(super) struct Destination {
    pub server: String,
    pub namespace: String,
    trust: Trust,
}

/// Who vouches for the server.
enum Trust {
    /// Whoever does for the administrator. With no certificates, that is the public authorities.
    AsAdministrator { certificates: Option<Vec<Vec<u8>>>, server_name: Option<String> },
    /// The cluster's own CA, for an address that the administrator does not use or does not verify.
    Cluster,
}

impl Destination {
    pub(super) fn new(administrator: &Config, server: Option<&str>, namespace: &str) -> Self {
        let trust = match server.is_some() || administrator.accept_invalid_certs {
            true => Trust::Cluster,
            false => Trust::AsAdministrator {
                certificates: administrator.root_cert.clone(),
                server_name: administrator.tls_server_name.clone(),
            },
        };
        let server = server.map_or_else(|| administrator.cluster_url.to_string(), String::from);
        Self { server: server.trim_end_matches('/').into(), namespace: namespace.into(), trust }
    }

    pub(super) fn is_that_of(&self, stored: &Tenancy) -> bool {
        stored.config.cluster_url.to_string().trim_end_matches('/') == self.server
            && stored.namespace.as_ref().is_none_or(|namespace| *namespace == self.namespace)
    }

    pub(super) fn is_loopback(&self) -> bool {
        let Ok(url) = self.server.parse::<http::Uri>() else { return false };
        let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
        host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
    }

    pub(super) fn kubeconfig(&self, token: &Token) -> Value {
        let mut cluster = json!({"server": self.server});
        let authority = match &self.trust {
            Trust::Cluster => token.authority.clone(),
            Trust::AsAdministrator { certificates, server_name } => {
                if let Some(name) = server_name {
                    cluster["tls-server-name"] = json!(name);
                }
                certificates.as_deref().map(as_pem)
            }
        };
        if let Some(authority) = authority {
            cluster["certificate-authority-data"] = json!(ByteString(authority));
        }
        json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "berth",
            "clusters": [{"name": "berth", "cluster": cluster}],
            "users": [{"name": "berth", "user": {"token": token.text}}],
            "contexts": [{"name": "berth", "context": {"cluster": "berth", "user": "berth", "namespace": self.namespace}}],
        })
    }
}

fn as_pem(certificates: &[Vec<u8>]) -> Vec<u8> {
    let blocks: Vec<_> = certificates.iter().map(|der| Pem::new("CERTIFICATE", der.clone())).collect();
    pem::encode_many(&blocks).into_bytes()
}
