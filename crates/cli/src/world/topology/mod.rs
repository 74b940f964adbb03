//! Makes from a Cluster's topology what Cluster API would, as far as placement and rollouts depend on it.

mod class;
mod edit;
mod expansion;
mod json;
mod objects;
mod patches;
mod variables;

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use berth_model::{ObjectKey, Scope};
use berth_runtime::Server;
use serde_json::Value;

use self::{class::Library, expansion::Expansion, json::key_of};
use crate::{input::Files, terminal::Warnings};

/// Adds to the files the objects of each new topology, and those of each live one that the files change. `namespace` is
/// searched for live ones if not all may be.
pub(super) async fn expand(
    files: &mut Files,
    server: Option<&Server>,
    namespace: &str,
    warnings: &Warnings,
) -> Result<()> {
    let mut given: BTreeMap<ObjectKey, Value> = BTreeMap::new();
    for (key, cluster) in
        files.select("Cluster", &Scope::default()).filter(|(_, cluster)| cluster.tree.has("spec/topology"))
    {
        given.insert(key.clone(), cluster.read(&cluster.tree)?);
    }
    let has_parts = files.kinds().any(|kind| kind == "ClusterClass" || kind.ends_with("Template"));
    let live = match server {
        Some(server) if has_parts || !given.is_empty() => edit::live_clusters(server, namespace).await?,
        _ => Vec::new(),
    };
    let mut edited = Library::new(Some(files), server);
    let mut unedited = Library::new(None, server);
    let mut derived = Vec::new();

    for (old, server) in live.iter().filter_map(|old| Some((old, server?))) {
        let key = key_of(old);
        let new = given.remove(&key);
        let class = edited.class_of(new.as_ref().unwrap_or(old)).await;
        if new.is_none() && !class.as_ref().is_ok_and(|class| class.as_ref().is_some_and(|class| class.is_from_files)) {
            continue;
        }
        let new = new.as_ref().unwrap_or(old);
        let objects = async {
            let old_class = unedited.class_of(old).await?;
            let before = old_class.and_then(|class| Expansion::of(&class, old).ok());
            let (before, after) = match before.zip(class?) {
                Some((before, class)) => (before, Expansion::of(&class, new)?),
                None if old["spec"]["infrastructureRef"]["kind"] != "BerthCluster" => return Ok(Vec::new()),
                None => (Expansion::without_class(old, old), Expansion::without_class(old, new)),
            };
            after.warnings.iter().for_each(|warning| warnings.add(warning.clone()));
            edit::objects(server, old, &before, &after).await
        };
        derived.push((key.clone(), objects.await.with_context(|| origin(&key))?));
    }
    // One that has its infrastructure comes from a dump, with all that was made from it.
    for (key, cluster) in given.into_iter().filter(|(_, cluster)| cluster["spec"]["infrastructureRef"].is_null()) {
        let Some(class) = edited.class_of(&cluster).await.with_context(|| origin(&key))? else { continue };
        let expansion = Expansion::of(&class, &cluster).with_context(|| origin(&key))?;
        expansion.warnings.iter().for_each(|warning| warnings.add(warning.clone()));
        derived.push((key.clone(), objects::of_new_cluster(&key, &expansion)));
    }
    derived.into_iter().try_for_each(|(key, objects)| files.derive(&origin(&key), &objects.into(), warnings))
}

fn origin(cluster: &ObjectKey) -> String {
    format!("the topology of Cluster {cluster}")
}
