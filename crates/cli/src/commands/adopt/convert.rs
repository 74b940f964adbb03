//! The objects of Berth's that a move has yet to create.

use std::collections::BTreeMap;

use anyhow::Result;
use berth_api::keys;
use berth_import::KEEPS_TO_ONE_ZONE;
use serde_json::{Value, json};

use super::observed::{INFRASTRUCTURE, Observed, Pool, SPREAD, name, spreads, text};

/// Helm refuses to update an object that lacks these annotations.
const HELM_OWNER: [&str; 2] = ["meta.helm.sh/release-name", "meta.helm.sh/release-namespace"];

/// An object that exists already is absent, or null.
#[derive(Default)]
pub(super) struct Converted {
    /// By name.
    pub templates: BTreeMap<String, Value>,
    pub group: Value,
    pub berth_cluster: Value,
    /// What is dropped, or changes its meaning.
    pub warnings: Vec<String>,
}

impl Converted {
    pub(super) fn objects(&self) -> impl Iterator<Item = &Value> {
        self.templates.values().chain([&self.group, &self.berth_cluster]).filter(|object| !object.is_null())
    }
}

pub(super) fn convert(seen: &Observed) -> Result<Converted> {
    let source = |pool: &Pool| Some((seen.target(pool), seen.kubevirt_templates.get(&pool.template().name)?));
    let mut sources: BTreeMap<_, _> = seen.pools.iter().filter_map(source).collect();
    sources.retain(|target, _| !seen.berth_templates.contains_key(target));
    let templates = sources.into_iter().map(|(target, template)| {
        let mut template = for_import(template);
        template["metadata"]["name"] = target.into();
        template
    });
    let originals: Value =
        templates.chain(seen.berth_cluster.is_null().then(|| for_import(&seen.kubevirt_cluster))).collect();
    let mut converted = Converted::default();
    if originals.get(0).is_some() {
        let imported = berth_import::convert(&berth_import::read("", originals.to_string().as_bytes())?)?;
        converted.warnings = imported.warnings;
        // Here each pool keeps the zones that it runs in.
        converted.warnings.retain(|warning| !warning.ends_with(KEEPS_TO_ONE_ZONE));
        for object in serde_saphyr::from_multiple::<Value>(&imported.manifests)? {
            match text(&object, "/kind") {
                "BerthCluster" => converted.berth_cluster = taking_over(seen, object),
                _ => drop(converted.templates.insert(name(&object).into(), object)),
            }
        }
    }
    for pool in seen.pools.iter().filter(|pool| seen.is_spread(pool)) {
        if let Some(template) = converted.templates.get_mut(&seen.target(pool)) {
            template["spec"]["template"]["spec"]["placement"]["zonePolicy"] = SPREAD.into();
        }
    }
    if !seen.has_group {
        converted.group = group(seen, &converted);
    }
    Ok(converted)
}

/// Without the server's metadata, and without what a move settles by looking at the running cluster.
fn for_import(original: &Value) -> Value {
    let mut object = json!({"apiVersion": INFRASTRUCTURE, "kind": original["kind"], "spec": original["spec"]});
    for field in ["name", "namespace", "labels"] {
        object["metadata"][field] = original["metadata"][field].clone();
    }
    let annotations = &original["metadata"]["annotations"];
    object["metadata"]["annotations"] =
        Value::from_iter(HELM_OWNER.iter().filter_map(|key| Some((*key, annotations.get(key)?.clone()))));
    // The import says what Kamaji needs when it sees this.
    if annotations[keys::capi::MANAGED_BY] == "kamaji" {
        object["metadata"]["annotations"][keys::capi::MANAGED_BY] = "kamaji".into();
    }
    let machine = json!({"infraClusterSecretRef": null, "virtualMachineTemplate": {"metadata": {"namespace": null}}});
    let settled = match text(original, "/kind") {
        "KubevirtCluster" => json!({
            "infraClusterSecretRef": null,
            "controlPlaneEndpoint": null,
            "controlPlaneServiceTemplate": {"metadata": {"namespace": null}},
            "sshKeys": null,
        }),
        _ => json!({"template": {"spec": machine}}),
    };
    json_patch::merge(&mut object["spec"], &settled);
    object
}

/// Ties the imported BerthCluster to the running cluster's endpoint, Service and infrastructure.
fn taking_over(seen: &Observed, mut object: Value) -> Value {
    let endpoint = &seen.cluster["spec"]["controlPlaneEndpoint"];
    object["metadata"]["labels"][keys::capi::CLUSTER_NAME] = seen.key.name.as_str().into();
    object["metadata"]["annotations"][keys::ADOPTING] = "".into();
    object["spec"]["controlPlaneEndpoint"] = endpoint.clone();
    if let Some(secret) = seen.kubevirt_cluster["spec"]["infraClusterSecretRef"]["name"].as_str() {
        object["spec"]["infrastructure"] = json!({"kubeconfigSecretName": secret, "namespace": seen.vm_namespace()});
    }
    if !seen.has_service() {
        object["spec"]["controlPlaneService"] = json!({"type": "None"});
        return object;
    }
    let service = &seen.service;
    // CAPK never updates a Service, so its template may be out of date, and could cost the Service its address.
    let settings = &mut object["spec"]["controlPlaneService"];
    settings["type"] = service["spec"]["type"].clone();
    for field in ["labels", "annotations"] {
        if let Some(entries) = settings.get_mut(field).and_then(Value::as_object_mut) {
            let live = |key: &String| Some((key.clone(), service["metadata"][field].get(key)?.clone()));
            *entries = entries.keys().filter_map(live).collect();
        }
    }
    object["metadata"]["annotations"][keys::ADOPTED_SERVICE] = name(service).into();
    let ingress = &service["status"]["loadBalancer"]["ingress"][0];
    if [&service["spec"]["clusterIP"], &ingress["ip"], &ingress["hostname"]].contains(&&endpoint["host"]) {
        object["metadata"]["annotations"][keys::OWN_ENDPOINT] = "".into();
    }
    object
}

/// Records each pool's zone, since its guests may have volumes there.
fn group(seen: &Observed, converted: &Converted) -> Value {
    let record = |pool: &Pool| {
        let template = seen.target(pool);
        let template = seen.berth_templates.get(&template).or(converted.templates.get(&template))?;
        let zones = seen.zones_of(pool);
        let zone = zones.first().filter(|_| zones.len() == 1 && !spreads(template))?;
        Some(json!({"kind": pool.kind, "name": name(&pool.object), "zone": zone, "inUse": true}))
    };
    let cluster = &seen.cluster;
    let owner = json!({
        "apiVersion": cluster["apiVersion"],
        "kind": "Cluster",
        "name": seen.key.name,
        "uid": cluster["metadata"]["uid"],
        "controller": true,
    });
    let mut labels = json!({keys::capi::CLUSTER_NAME: seen.key.name});
    if let Some(filter) = seen.kubevirt_cluster["metadata"]["labels"].get(keys::capi::WATCH_FILTER) {
        labels[keys::capi::WATCH_FILTER] = filter.clone();
    }
    json!({
        "apiVersion": INFRASTRUCTURE,
        "kind": "VirtualMachineGroup",
        "metadata": {"name": seen.key.name, "namespace": seen.key.namespace, "labels": labels, "ownerReferences": [owner]},
        "spec": {"pools": seen.unpinned().filter_map(record).collect::<Value>()},
    })
}
