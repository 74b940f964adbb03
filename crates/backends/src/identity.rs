//! Tells one infrastructure cluster from another, by the uid of the ServiceAccount `default` in the namespace of the VMs.
//!
//! Every namespace has one. Unlike the Namespace itself, it can be watched by an account that has rights only there.

use std::sync::Arc;

use berth_api::partial_resource;
use berth_model::{Cached, Scope, Source};
use berth_runtime::{Access, Cache, Server};
use kube::ResourceExt;
use parking_lot::Mutex;

use crate::{Change, Error, Listener, ownership::OwningClient};

const NAME: &str = "default";

partial_resource! {
    struct ServiceAccount("", "v1", "serviceaccounts", NamespaceResourceScope) {}
}

impl Cached for ServiceAccount {}

/// The identity of the cluster that one connection leads to.
pub struct SiteIdentity {
    server: Server,
    namespace: String,
    listener: Listener,
    watch: Arc<Cache<ServiceAccount>>,
    /// It outlasts the loss of the right to read it, since the credentials are still the same.
    latest: Arc<Mutex<Option<String>>>,
}

impl SiteIdentity {
    pub(crate) fn watch(client: &OwningClient, namespace: &str) -> Self {
        let latest = Arc::<Mutex<Option<String>>>::default();
        let noted = latest.clone();
        let listener = client.listener.clone();
        let scope = Scope::named(namespace, NAME).optional();
        let watch = Cache::start(&client.server, scope, &client.tasks, move |_, new: Option<&ServiceAccount>| {
            if let Some(account) = new {
                *noted.lock() = account.uid();
            }
            listener(Change::Access);
        });
        Self {
            server: client.server.clone(),
            namespace: namespace.into(),
            listener: client.listener.clone(),
            watch,
            latest,
        }
    }

    /// Whether the server has yet to answer the question at all.
    pub fn is_pending(&self) -> bool {
        matches!(self.watch.access(), Access::Syncing | Access::Failing(_))
    }

    /// `None` if it has never been read.
    pub fn get(&self) -> Option<String> {
        self.latest.lock().clone()
    }

    /// Asks the server now. It is an error unless that answers, if only with a refusal.
    pub async fn refresh(&self) -> Result<(), Error> {
        match self.server.get::<ServiceAccount>(&self.namespace, NAME).await {
            Ok(Some(account)) if account.uid() != self.get() => {
                *self.latest.lock() = account.uid();
                (self.listener)(Change::Access);
            }
            Err(error) if !error.is_forbidden() => return Err(error.into()),
            Ok(_) | Err(_) => {}
        }
        Ok(())
    }
}

/// Reads it once. `None` if it cannot be read.
pub async fn load_identity<S: Source>(source: &S, namespace: &str) -> Result<Option<String>, S::Error> {
    let accounts = source.load::<ServiceAccount>(Scope::named(namespace, NAME).optional()).await?;
    Ok(accounts.and_then(|accounts| accounts.get(namespace, NAME)?.uid()))
}
