//! Finds the sites that do not answer, all at once. Reading one would wait out a deadline for each kind and each account.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use berth_runtime::Server;
use k8s_openapi::api::core::v1::ServiceAccount;
use tokio::{task::JoinSet, time::timeout};

use super::route::Route;

/// For a site that a Cluster which is shown uses, and for one that only its neighbours do.
const PATIENCE: Duration = Duration::from_secs(10);
const PATIENCE_FOR_NEIGHBOURS: Duration = Duration::from_secs(2);

/// By server: one route there, and how long it may take.
#[derive(Default)]
pub(super) struct RollCall<'a>(BTreeMap<&'a str, (&'a Route, Duration)>);

impl<'a> RollCall<'a> {
    pub(super) fn add(&mut self, server: &'a str, route: &'a Route, is_shown: bool) {
        let (_, patience) = self.0.entry(server).or_insert((route, PATIENCE_FOR_NEIGHBOURS));
        if is_shown {
            *patience = PATIENCE;
        }
    }

    /// Any answer will do, even a refusal. The site's reading reports that.
    pub(super) async fn silent(self) -> BTreeSet<String> {
        let mut calls = JoinSet::new();
        for (identity, (route, patience)) in self.0 {
            let Some(Ok(server)) = route.external.as_ref().map(|tenancy| Server::new(tenancy.config.clone())) else {
                continue;
            };
            let identity = identity.to_owned();
            let namespace = route.vm_namespace.clone();
            calls.spawn(async move {
                // The client's own limit on a connection must not end the wait first, or that would pass for an answer.
                let patience = patience - Duration::from_millis(100);
                timeout(patience, server.get::<ServiceAccount>(&namespace, "default"))
                    .await
                    .is_err()
                    .then_some(identity)
            });
        }
        calls.join_all().await.into_iter().flatten().collect()
    }
}
