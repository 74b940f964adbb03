//! The pools that use a machine template, and so the labels that both CAPK and Berth give its VMs.

use berth_api::{control_plane::GROUP, keys::capi};
use berth_manifest::Node;

use crate::document::Document;

/// Each label with its value for one pool.
#[derive(Default)]
pub(super) struct Users(Vec<(&'static str, String)>);

impl Users {
    pub(super) fn of(template: &Document, documents: &[Document]) -> Self {
        let mut labels = Vec::new();
        for user in documents {
            let names_it =
                |part: &Node| part.descendants().into_iter().any(|reference| template.is_named_by(reference, user));
            let parts = match user.kind() {
                "ClusterClass" => vec![("spec/controlPlane", "control-plane"), ("spec/workers", "worker")],
                "MachineDeployment" | "MachineSet" => vec![("spec", "worker")],
                _ if user.group() == GROUP => vec![("spec", "control-plane")],
                _ => continue,
            };
            for (_, role) in parts.into_iter().filter(|(path, _)| user.body.at(path).is_some_and(names_it)) {
                labels.push((capi::ROLE, role.to_owned()));
                labels.extend(
                    user.body.text_at("spec/clusterName").map(|cluster| (capi::CLUSTER_NAME, cluster.to_owned())),
                );
            }
        }
        Self(labels)
    }

    /// Whether the VMs get this label. A rule on a template that nothing here uses is taken to mean its own pool.
    pub(super) fn give(&self, key: &str, value: &str) -> bool {
        [capi::CLUSTER_NAME, capi::ROLE].contains(&key)
            && self.0.iter().all(|(own_key, own)| *own_key != key || own == value)
    }
}
