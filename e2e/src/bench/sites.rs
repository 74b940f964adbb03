//! The benchmark's other sites. Each is one zone, and every Cluster on it has an account and a namespace of its own.

use std::path::Path;

use anyhow::Result;
use futures::future::try_join_all;
use serde_json::{Value, json};

use crate::{Api, demo, manifests::merged, objects::*, simulated::as_host, site_dir};

pub(super) struct Site {
    name: String,
    api: Api,
    kubeconfig: Value,
}

impl Site {
    /// Gives one of the lab's sites its hosts, whose names the others have too.
    pub(super) async fn furnish(lab: &Path, name: &str, hosts: usize) -> Result<Self> {
        let file = site_dir(lab, name).join("kubeconfig");
        let api = Api::open(&file).await?;
        for batch in Vec::from_iter(0..hosts).chunks(16) {
            let add = async |number| api.create(&as_host(&demo::host(&format!("h{number}"), name, 64))?).await;
            try_join_all(batch.iter().map(add)).await?;
        }
        Ok(Self { name: name.into(), api, kubeconfig: serde_json::from_slice(&std::fs::read(file)?)? })
    }

    /// Returns a Cluster's zone here, and the Secret that the zone names.
    pub(super) async fn admit(&self, cluster: &str) -> Result<(Value, Value)> {
        self.api.create(&namespace(cluster)).await?;
        let account = object("v1", "ServiceAccount", "tenant", json!({}));
        for object in [account].into_iter().chain(tenant_bindings(cluster, "tenant", "berth-vms")) {
            self.api.create(&merged(object, json!({"metadata": {"namespace": cluster}}))).await?;
        }
        let mut kubeconfig = self.kubeconfig.clone();
        let name = format!("{cluster}-{}", self.name);
        kubeconfig["users"][0]["user"]["token"] = self.api.token(&format!("{cluster}/tenant")).await?.into();
        Ok((zone_on(&self.name, &name, cluster), secret(&name, json!({"kubeconfig": kubeconfig.to_string()}))))
    }
}
