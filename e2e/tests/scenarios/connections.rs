//! A tenant's watches over HTTP/2.

use std::time::Duration;

use berth_lab::relay::Relay;
use serde_json::json;
use tokio::time::timeout;

use crate::{
    objects::*,
    scene::settles,
    tenants::{credentials, external},
};

/// Half as long as a long watch, whose end would otherwise be the first sign of the cut.
const HALF_A_WATCH: Duration = Duration::from_secs(145);

scenario!(watches_share_one_connection_and_its_silence_is_noticed, "http2", |scene| {
    scene.hosts(&[("east", 64)]).await?;
    let relay = Relay::start(credentials(scene, "tenant", false).await?).await?;
    scene.apply([secret("infra", json!({"kubeconfig": relay.kubeconfig.to_string()}))]).await?;
    scene.cluster(external(&scene.id)).await?;
    scene.pool("http2", 1, json!({})).await?;
    scene.available(1).await?;
    settles("the connections", 1, async || Ok(relay.connections())).await?;

    relay.set_cut(true);
    timeout(HALF_A_WATCH, scene.says("BerthCluster", "Ready", "InfrastructureUnavailable")).await??;
    relay.set_cut(false);
    scene.says("BerthCluster", "Ready", "Ready").await?;
    scene.edit_pool("http2", json!({"replicas": 2})).await?;
    scene.available(2).await?;
});
