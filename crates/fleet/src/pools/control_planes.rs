//! The control planes of every provider that Berth reads.

use std::{collections::BTreeMap, sync::Arc};

use berth_api::{capi::Cluster, control_plane::ControlPlane, providers::Provider};
use berth_model::{Scope, Store, namespace_of};

/// By kind.
#[derive(Clone, Default)]
pub struct ControlPlanes(pub BTreeMap<&'static str, Store<ControlPlane>>);

impl ControlPlanes {
    /// Narrows `scope` to control planes of `kind`, if Berth reads that kind. Its provider may not be installed.
    pub fn scope(kind: &str, scope: &Scope) -> Option<(&'static str, Scope)> {
        let Provider { kind, version, .. } = Provider::find(kind)?;
        Some((kind, Scope { kind: Some((kind, version)), ..scope.clone().optional() }))
    }

    /// A Cluster's own.
    pub fn of(&self, cluster: &Cluster) -> Option<&Arc<ControlPlane>> {
        let reference = &cluster.spec.control_plane_ref;
        self.0.get(reference.kind.as_str())?.get(namespace_of(cluster), &reference.name)
    }
}
