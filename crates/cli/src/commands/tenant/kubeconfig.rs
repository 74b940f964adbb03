//! A kubeconfig that Berth accepts: it stands alone, and has nothing of the administrator's but the way to the server.

use std::net::IpAddr;

use anyhow::{Result, bail};
use berth_runtime::Tenancy;
use k8s_openapi::ByteString;
use kube::{Config, config::Kubeconfig};
use pem::Pem;
use serde_json::{Value, json};

use super::account::Token;

pub(super) struct Destination {
    pub server: String,
    pub namespace: String,
    /// The settings of a kubeconfig's cluster beside its URL. With `None`, the cluster's own CA vouches for the server.
    way: Option<Value>,
}

/// How a client reaches and trusts its server.
fn way_of(config: &Config) -> Value {
    json!({
        "certificate-authority-data": config.root_cert.as_deref().map(as_pem).map(ByteString),
        "tls-server-name": config.tls_server_name,
    })
}

impl Destination {
    pub(super) fn new(administrator: &Config, server: Option<&str>, namespace: &str) -> Self {
        // The administrator's trust says nothing of another address, and a lack of it is not handed on.
        let way = (server.is_none() && !administrator.accept_invalid_certs).then(|| way_of(administrator));
        let server = server.map_or_else(|| administrator.cluster_url.to_string(), String::from);
        Self { server: server.trim_end_matches('/').into(), namespace: namespace.into(), way }
    }

    /// A kubeconfig that names no namespace may be any tenant's.
    pub(super) fn is_that_of(&self, stored: &Tenancy) -> bool {
        stored.config.cluster_url.to_string().trim_end_matches('/') == self.server
            && stored.namespace.as_ref() == Some(&self.namespace)
    }

    /// Takes over the cluster's entry from a stored kubeconfig, which someone may have given a proxy or another CA.
    pub(super) fn keep_way_of(&mut self, stored: &[u8]) -> Result<()> {
        let file = Kubeconfig::from_yaml(str::from_utf8(stored)?.trim_start_matches('\u{feff}'));
        let Ok([only]) = file.as_ref().map(|file| &file.clusters[..]) else {
            bail!("it must name exactly one cluster")
        };
        self.way = Some(json!(only.cluster));
        Ok(())
    }

    pub(super) fn is_loopback(&self) -> bool {
        let Ok(url) = self.server.parse::<http::Uri>() else { return false };
        let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
        host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
    }

    pub(super) fn kubeconfig(&self, token: &Token) -> Value {
        let own_authority = || json!({"certificate-authority-data": token.authority.clone().map(ByteString)});
        let mut cluster = json!({"server": self.server});
        json_patch::merge(&mut cluster, &self.way.clone().unwrap_or_else(own_authority));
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
