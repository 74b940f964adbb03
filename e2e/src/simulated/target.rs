//! The launcher Pod that a migration moves an instance into.

use serde_json::{Value, json};

use super::{
    launcher::{self, push},
    meta::suffix,
};
use crate::manifests::{Object, merge};

pub(super) const JOB_UID: &str = "kubevirt.io/migrationJobUID";
pub(super) const JOB_NAME: &str = "kubevirt.io/migrationJobName";
const MIGRATION_MODEL: &str = "cpu-model-migration.node.kubevirt.io/";
const FEATURE: &str = "cpu-feature.node.kubevirt.io/";

fn under<'a>(labels: &'a Value, prefix: &'a str) -> impl Iterator<Item = &'a str> {
    labels.as_object().into_iter().flatten().filter_map(move |(key, _)| key.strip_prefix(prefix))
}

/// The target Pod of `migration`, for an instance that now runs in the Pod `source` on the Node `host`.
pub fn pod(instance: &Value, migration: &Value, source: &Value, host: &Value) -> Value {
    let mut pod = launcher::pod(instance, &suffix(migration.uid()));
    merge(
        &mut pod["metadata"],
        json!({"labels": {JOB_UID: migration.uid()}, "annotations": {JOB_NAME: migration.name()}}),
    );
    let itself = json!({"matchLabels": {"kubevirt.io/created-by": instance.uid()}});
    push(
        &mut pod["spec"]["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"],
        json!({"labelSelector": itself, "topologyKey": "kubernetes.io/hostname"}),
    );

    let selector = &mut pod["spec"]["nodeSelector"];
    if let Some(exact) = instance["status"]["machine"]["type"].as_str() {
        let label = |machine: &str| format!("machine-type.node.kubevirt.io/{machine}");
        merge(selector, json!({label(instance.text("/spec/domain/machine/type")): null}));
        selector[label(exact)] = "true".into();
    }
    cpu_labels(instance, source, host).into_iter().for_each(|label| selector[label] = "true".into());
    // A key that the Pod already has wins, with no error.
    for (key, value) in migration["spec"]["addedNodeSelector"].as_object().into_iter().flatten() {
        if selector.get(key).is_none() {
            selector[key] = value.clone();
        }
    }
    pod
}

fn cpu_labels(instance: &Value, source: &Value, host: &Value) -> Vec<String> {
    let inherited = &source["spec"]["nodeSelector"];
    let offered = &host["metadata"]["labels"];
    let vendor = "cpu-vendor.node.kubevirt.io/";
    let mut sources = vec![(offered, vendor, vendor)];
    if instance.text("/spec/domain/cpu/model") == "host-model" {
        // The guest keeps the CPU of the host that it booted on, which each Pod passes to the next.
        sources.extend(match under(inherited, MIGRATION_MODEL).next() {
            Some(_) => [(inherited, MIGRATION_MODEL, MIGRATION_MODEL), (inherited, FEATURE, FEATURE)],
            None => [
                (offered, "host-model-cpu.node.kubevirt.io/", MIGRATION_MODEL),
                (offered, "host-model-required-features.node.kubevirt.io/", FEATURE),
            ],
        });
    }
    let renamed = |(labels, from, to)| under(labels, from).map(move |name| format!("{to}{name}"));
    sources.into_iter().flat_map(renamed).collect()
}
