//! Holds an address for as long as a VM may use it, and lets it go.
//!
//! A provider frees an address as soon as its claim is deleted, whatever other finalizers that has. So Berth holds the
//! IPAddress too, since the usual providers count an address as taken while that object exists.

use berth_api::{
    ipam::{IPAddress, IPAddressClaim},
    keys,
};
use berth_fleet::held_address;
use berth_model::{name_of, namespace_of};
use berth_runtime::Server;
use kube::api::DeleteParams;
use serde_json::json;

use crate::{error::Error, report::finalizer_patch, shared::caches::Caches};

/// What the provider has given for a claim, unless it is on its way out.
pub(crate) async fn given(server: &Server, claim: &IPAddressClaim) -> Result<Option<IPAddress>, Error> {
    let found: Option<IPAddress> = match claim.status.address_ref.name.as_str() {
        "" => None,
        name => server.get(namespace_of(claim), name).await?,
    };
    Ok(found.filter(|address| address.metadata.deletion_timestamp.is_none()))
}

/// The claim's annotation is written last, since it says that the address is held.
pub(crate) async fn hold(
    server: &Server,
    caches: &Caches,
    claim: &IPAddressClaim,
    address: &IPAddress,
) -> Result<(), Error> {
    if let Some(patch) = finalizer_patch(address, keys::FINALIZER, true) {
        server.update(address, patch).await?;
    }
    if held_address(claim) != Some(&address.spec.address) {
        let mut patch = finalizer_patch(claim, keys::FINALIZER, true).unwrap_or_default();
        patch["metadata"]["annotations"][keys::ADDRESSES] = address.spec.address.as_str().into();
        caches.address_claims.remember(server.update(claim, patch).await?);
    }
    Ok(())
}

/// The claim is deleted last, since nothing else leads to its address.
pub(crate) async fn release(server: &Server, caches: &Caches, claim: &IPAddressClaim) -> Result<(), Error> {
    let is_deleting = claim.metadata.deletion_timestamp.is_some();
    let patch = finalizer_patch(claim, keys::FINALIZER, false);
    if is_deleting && patch.is_none() {
        return Ok(());
    }
    // A restored claim has no status, and providers name an address after its claim.
    let named = Some(claim.status.address_ref.name.as_str()).filter(|name| !name.is_empty());
    release_address(server, namespace_of(claim), named.unwrap_or(name_of(claim))).await?;
    if let Some(mut patch) = patch {
        patch["metadata"]["annotations"] = json!({keys::ADDRESSES: null, keys::FIRST_ADDRESS: null});
        match server.update(claim, patch).await {
            Err(error) if error.is_not_found() => return Ok(()),
            Ok(_) if is_deleting => return Ok(()),
            updated => caches.address_claims.remember(updated?),
        }
    }
    Ok(server.delete(claim, DeleteParams::background()).await?)
}

/// Takes Berth's finalizer off an IPAddress, if there is one of that name.
pub(crate) async fn release_address(server: &Server, namespace: &str, name: &str) -> Result<(), Error> {
    if let Some(address) = server.get::<IPAddress>(namespace, name).await?
        && let Some(patch) = finalizer_patch(&address, keys::FINALIZER, false)
    {
        server.update(&address, patch).await?;
    }
    Ok(())
}
