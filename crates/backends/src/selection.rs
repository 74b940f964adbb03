//! The one place that goes from a backend's name to its code.

use std::sync::Arc;

use berth_api::BackendKind;
use berth_model::{Inventory, Source};
use berth_runtime::Server;

use crate::{Backend, Listener, SiteCaches, SiteIdentity, kubevirt, ownership::OwningClient, vm_operator};

/// Where a connection's VMs are.
#[derive(Debug, Clone, Copy)]
pub enum Extent<'a> {
    /// In the management cluster: in this namespace, or in all.
    Local(Option<&'a str>),
    /// In this namespace of another cluster.
    External(&'a str),
}

/// Starts watching. Only this backend's kinds are asked for.
pub fn connect(
    kind: BackendKind,
    server: Server,
    site: &SiteCaches,
    extent: Extent,
    listener: Listener,
) -> Arc<dyn Backend> {
    let client = OwningClient::new(server, listener);
    let (namespace, identity) = match extent {
        Extent::Local(namespace) => (namespace, None),
        Extent::External(namespace) => (Some(namespace), Some(SiteIdentity::watch(&client, namespace))),
    };
    match kind {
        BackendKind::VmOperator => Arc::new(vm_operator::Connection::start(client, identity, namespace)),
        _ => Arc::new(kubevirt::Connection::start(client, identity, site, namespace)),
    }
}

/// Reads a snapshot once. If the source `is_whole`, what it lacks does not exist; else it could not be read.
pub async fn load<S: Source>(
    kind: BackendKind,
    source: &S,
    namespace: Option<&str>,
    is_whole: bool,
) -> Result<Inventory, S::Error> {
    Ok(match kind {
        BackendKind::VmOperator => vm_operator::Snapshot::load(source, namespace).await?.into_inventory(),
        _ if is_whole => kubevirt::Snapshot::load(source, namespace).await?.with_defaults().into_inventory(),
        _ => kubevirt::Snapshot::load(source, namespace).await?.into_inventory(),
    })
}
