//! Accounts that are made for Berth, and for those who read from it.

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use berth_lab::{
    Api, Settings,
    manifests::{self, Object},
};
use serde_json::{Value, json};

use crate::{
    objects::*,
    scene::{Scene, settles},
    tenants::external,
};

impl Scene {
    /// Runs `berth tenant` with the lab as both clusters. Returns its exit status and all that it prints.
    pub(crate) async fn make_tenant(&self, vm_namespace: &str, flags: &[&str]) -> Result<(i32, String)> {
        let mut command = self.berth_command(&[&["tenant", vm_namespace], flags].concat())?;
        let output = command.arg("--infrastructure-kubeconfig").arg(self.dir.join("kubeconfig")).output().await?;
        Ok((output.status.code().unwrap_or(-1), String::from_utf8([output.stdout, output.stderr].concat())?))
    }

    /// Holds a manager's metrics at `address` to be open to the shipped reader, and to no other.
    pub(crate) async fn guards_metrics(&self, address: &str) -> Result<()> {
        for object in manifests::read(&Settings::from_environment()?.root.join("config/prometheus/reader.yaml"))? {
            self.api.apply(&object).await?;
        }
        self.apply([object("v1", "ServiceAccount", "stranger", json!({}))]).await?;
        let stranger = self.api.token(&self.key("stranger")).await?;
        let reader = self.api.token("berth-system/berth-metrics-reader").await?;
        for (token, expected) in [(Some(&*reader), 200), (None, 401), (Some("made-up"), 401), (Some(&stranger), 403)] {
            settles("the manager's answer", (expected, expected == 200), async || {
                let (code, body) = Api::scrape(address, token).await?;
                Ok((code, body.contains("berth_leader")))
            })
            .await?;
        }
        Ok(())
    }
}

scenario!(one_command_makes_a_tenants_account_and_its_secret, "account", |scene| {
    scene.hosts(&[("east", 64)]).await?;
    let (status, preview) = scene.make_tenant("account-vms", &[]).await?;
    assert!(status == 0 && preview.contains("RoleBinding"), "{preview}");
    assert!(scene.api.find("Namespace", "account-vms").await?.is_none() && scene.names("Secret").await?.is_empty());

    let (status, printed) = scene.make_tenant("account-vms", &["--apply"]).await?;
    let token = scene.api.get("Secret", "account-vms/berth-token").await?;
    assert!(status == 0 && token["data"]["token"].is_string() && !printed.contains("eyJ"), "{printed}");
    scene.cluster(manifests::merged(external("account-vms"), json!({"zones": [{"name": "east"}]}))).await?;
    scene.pool("account", 1, json!({})).await?;
    scene.available(1).await?;
    scene.says("BerthCluster", "HostsVisible", "HostsForbidden").await?;

    let stored = async || anyhow::Ok(scene.get("Secret", "infra").await?["data"].take());
    let before: Value = stored().await?;
    for (namespace, flags) in
        [("account-other", &["--apply"][..]), ("account-vms", &["--apply", "--server=https://127.0.0.1:1"])]
    {
        let (status, refusal) = scene.make_tenant(namespace, flags).await?;
        assert!(status == 2 && refusal.contains("Secret account/infra exists"), "{refusal}");
    }
    assert!(scene.api.find("Namespace", "account-other").await?.is_none());
    assert_eq!(scene.make_tenant("account-vms", &["--apply", "--sees-hosts"]).await?.0, 0);
    assert_eq!(stored().await?, before);
    let nodes = json!({"resource": "nodes", "verb": "list"});
    settles("the right", true, async || {
        scene.api.allows("system:serviceaccount:account-vms:berth", nodes.clone()).await
    })
    .await?;
    assert!(!scene.get("Secret", "infra").await?.list("/metadata/finalizers").is_empty());

    // A Secret made by hand keeps its way to the server, and is left alone if it does not say whose it is.
    let mut by_hand = scene.kubeconfig()?;
    by_hand["clusters"][0]["cluster"]["tls-server-name"] = "127.0.0.1".into();
    let flags = ["--apply", "--secret=by-hand"];
    for (namespace, status) in [(Value::Null, 2), (json!("account-vms"), 0)] {
        by_hand["contexts"][0]["context"]["namespace"] = namespace;
        scene.apply([secret("by-hand", json!({"kubeconfig": by_hand.to_string()}))]).await?;
        assert_eq!(scene.make_tenant("account-vms", &flags).await?.0, status);
    }
    let renewed = BASE64_STANDARD.decode(scene.get("Secret", "by-hand").await?.text("/data/kubeconfig"))?;
    let renewed: Value = serde_json::from_slice(&renewed)?;
    assert_eq!(renewed["clusters"][0]["cluster"], by_hand["clusters"][0]["cluster"]);
    assert_ne!(renewed["users"][0]["user"], by_hand["users"][0]["user"]);
});
