//! Cluster API's in-cluster IPAM provider, which writes no condition on a claim. Its pool lists single addresses, and no ranges.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{meta::with_finalizer, world::World};
use crate::manifests::{Object, merged};

const RELEASE: &str = "ipam.cluster.x-k8s.io/ReleaseAddress";

pub(super) async fn allocate(world: Arc<World>, key: String) -> Result<()> {
    let (api, Some(claim)) = (&world.api, world.address_claims.get(&key)) else { return Ok(()) };
    let cluster = world.clusters.beside(&claim, claim.text("/spec/clusterName"));
    // Like the real one, it deletes the address whatever else holds the claim. One that lingers still counts as taken.
    match cluster {
        Some(cluster) if cluster["spec"]["paused"] == true => return Ok(()),
        _ if claim.is_deleting() => {
            api.delete("IPAddress", &key).await?;
            return api.update(&claim, &with_finalizer(&claim, RELEASE, false)).await;
        }
        None => return Ok(()),
        Some(_) => {}
    }
    let held = with_finalizer(&claim, RELEASE, true);
    if held != *claim {
        return api.update(&claim, &held).await;
    }
    let pool = format!("{}/{}", claim.namespace(), claim.text("/spec/poolRef/name"));
    // Like the real one, it tells a claim nothing of a pool that does not exist.
    let pool = api.find("InClusterIPPool", &pool).await?.context("its pool does not exist")?;
    ensure!(pool["metadata"]["annotations"].get("cluster.x-k8s.io/paused").is_none(), "its pool is paused");

    let _turn = world.allocating.lock().await;
    let given = api.list("IPAddress", claim.namespace(), "").await?;
    if given.iter().all(|address| address.name() != claim.name()) {
        let is_free = |wanted: &&Value| given.iter().all(|address| address["spec"]["address"] != **wanted);
        let free = pool.list("/spec/addresses").iter().find(is_free).context("its pool is empty")?;
        api.create(&address(&claim, &pool, free)).await?;
    }
    api.update_status(&claim, &json!({"addressRef": {"name": claim.name()}})).await
}

/// Keeps a pool's figures, as the in-cluster provider does.
pub(super) async fn count(world: Arc<World>, key: String) -> Result<()> {
    let Some(pool) = world.address_pools.get(&key).filter(|pool| !pool.is_deleting()) else { return Ok(()) };
    let given = world.given_addresses.starting_with(&format!("{}/", pool.namespace()));
    let given = given.iter().filter(|address| address["spec"]["poolRef"]["name"] == pool.name());
    let offered = pool.list("/spec/addresses");
    let used = given.filter(|address| offered.contains(&address["spec"]["address"])).count();
    let counts = json!({"total": offered.len(), "used": used, "free": offered.len().saturating_sub(used)});
    world.api.update(&pool, &merged((*pool).clone(), json!({"status": {"ipAddresses": counts}}))).await
}

fn address(claim: &Value, pool: &Value, address: &Value) -> Value {
    let spec = json!({"address": address, "claimRef": {"name": claim.name()}, "poolRef": claim["spec"]["poolRef"]});
    json!({
        "apiVersion": claim["apiVersion"],
        "kind": "IPAddress",
        "metadata": {"name": claim.name(), "namespace": claim.namespace(), "ownerReferences": claim.as_owner()},
        "spec": merged(spec, json!({"prefix": pool["spec"]["prefix"], "gateway": pool["spec"]["gateway"]})),
    })
}
