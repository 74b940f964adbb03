//! A live cluster, with any files laid over it.

use std::{borrow::Cow, marker::PhantomData};

use anyhow::{Context, Error, Result};
use berth_api::keys;
use berth_manifest::{Node, parse};
use berth_model::{Cached, ObjectKey, Scope, Source, Store};
use berth_runtime::{Server, Tenancy};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{Resource, core::ObjectMeta};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::{
    input::{Files, shelf_of},
    terminal,
};

/// Controllers fill these in, so applying a file that omits them leaves them as they are.
const FILLED_IN: [&str; 6] =
    ["architecture", "controlPlaneRef", "infrastructureRef", "pools", "providerID", "replicas"];

pub(super) struct Live<'a> {
    pub server: Server,
    pub files: &'a Files,
}

impl Source for Live<'_> {
    type Error = Error;

    async fn load<K: Cached>(&self, scope: Scope) -> Result<Option<Store<K>>> {
        let _progress = terminal::progress(&format!("listing {}", scope.resource::<K>().plural));
        let mut store: Option<Store<K>> = match self.server.list(&scope).await {
            Ok(objects) => Some(objects.into_iter().collect()),
            Err(error) if scope.is_optional && (error.is_forbidden() || error.is_not_found()) => None,
            Err(error) if error.is_not_found() => {
                return Err(error).context("this is not a management cluster with Cluster API and Berth installed");
            }
            Err(error) => return Err(error.into()),
        };
        let mut has_overlap = false;
        for (key, object) in self.files.select(&shelf_of::<K>(&scope), &scope) {
            let store = store.get_or_insert_default();
            has_overlap |= store.by_key(key).is_some();
            store.insert(object.read(&object.tree)?);
        }
        if has_overlap {
            // The typed objects are partial and cannot be written out again, so the merge needs the server's text.
            for whole in self.server.list::<Whole<K>>(&scope).await? {
                for live in parse(whole.json.get())?.into_iter().map(Node::without_nulls) {
                    let [namespace, name] =
                        ["metadata/namespace", "metadata/name"].map(|path| live.text_at(path).unwrap_or_default());
                    if let Some(object) = self.files.get(&shelf_of::<K>(&scope), &ObjectKey::new(namespace, name)) {
                        store.get_or_insert_default().insert(object.read(&lay_over(&object.tree, &live))?);
                    }
                }
            }
        }
        Ok(store)
    }
}

impl Live<'_> {
    /// The kubeconfig in a Secret. No error quotes the Secret's data.
    pub(super) async fn tenancy(&self, namespace: &str, name: &str) -> Result<Tenancy> {
        if let Some(secret) = self.files.get("Secret", &ObjectKey::new(namespace, name)) {
            let value_of = |key: &str| {
                let decoded = || Some(ByteString::deserialize(secret.tree.get("data")?.get(key)?).ok()?.0);
                secret.tree.text_at(&format!("stringData/{key}")).map(Vec::from).or_else(decoded)
            };
            return Ok(Tenancy::of_secret(value_of).await?);
        }
        let secret = self.server.get::<Secret>(namespace, name).await?.context("it does not exist")?;
        Ok(Tenancy::of_secret(|key| Some(&secret.data.as_ref()?.get(key)?.0)).await?)
    }
}

/// The file's spec, with the live object's identity, status and recorded decisions.
fn lay_over(file: &Node, live: &Node) -> Node {
    let mut merged = file.clone();
    let identity = ["uid", "creationTimestamp", "deletionTimestamp", "ownerReferences", "finalizers"];
    let identity = identity.into_iter().map(|field| format!("metadata/{field}"));
    let omitted = FILLED_IN.iter().map(|field| format!("spec/{field}")).filter(|path| !file.has(path));
    for path in identity.chain(omitted).chain(["status".into()]) {
        if let Some(node) = live.at(&path) {
            merged.put(&path, node.clone());
        }
    }
    for path in ["metadata/labels", "metadata/annotations"] {
        let mut map = file.at(path).cloned().unwrap_or_default();
        for (key, node) in live.at(path).into_iter().flat_map(Node::entries) {
            if key.starts_with(keys::DOMAIN) || map.get(key).is_none() {
                map.insert(key, node.clone());
            }
        }
        merged.put_given(path, Some(map));
    }
    merged
}

/// An object of the kind `K`, as the server sent it.
#[derive(Deserialize)]
#[serde(transparent, bound = "")]
struct Whole<K> {
    json: Box<RawValue>,
    #[serde(skip)]
    unread: ObjectMeta,
    #[serde(skip)]
    kind: PhantomData<K>,
}

impl<K: Cached> Resource for Whole<K> {
    type DynamicType = ();
    type Scope = K::Scope;

    fn kind(unit: &()) -> Cow<'_, str> {
        K::kind(unit)
    }

    fn group(unit: &()) -> Cow<'_, str> {
        K::group(unit)
    }

    fn version(unit: &()) -> Cow<'_, str> {
        K::version(unit)
    }

    fn plural(unit: &()) -> Cow<'_, str> {
        K::plural(unit)
    }

    fn meta(&self) -> &ObjectMeta {
        &self.unread
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.unread
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_replaces_the_spec_and_keeps_what_controllers_recorded() {
        let documents = "
{metadata: {annotations: {berth.cluster.x-k8s.io/zone: stale, note: new}}, spec: {cpus: 8}, status: {host: stale}}
---
metadata: {uid: u, labels: {a: b}, annotations: {berth.cluster.x-k8s.io/zone: east, note: old}}
spec: {cpus: 4, memory: 8Gi, providerID: p}
status: {host: h1}
---
metadata: {uid: u, labels: {a: b}, annotations: {berth.cluster.x-k8s.io/zone: east, note: new}}
spec: {cpus: 8, providerID: p}
status: {host: h1}";
        let [file, live, expected] = &parse(documents).unwrap()[..] else { panic!() };
        assert_eq!(&lay_over(file, live), expected);
    }
}
