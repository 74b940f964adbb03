//! Carries the difference between two expansions of a live topology over to the objects that Cluster API has made.
//!
//! What Berth cannot work out, such as an extension's patch or a provider's defaults, is the same in both, and so stays.

use anyhow::Result;
use berth_api::{
    capi::{Cluster, MachineDeployment},
    control_plane::settings_of,
    keys,
};
use berth_model::{ObjectKey, Scope};
use berth_runtime::Server;
use serde_json::{Value, json};

use super::{
    expansion::{Expansion, Pool},
    json::{BERTH, CAPI, first, key_of, resource, text},
    objects::{control_plane_version, health_check, machine_pool, object, of_new_workers},
};

/// Where the providers of control planes keep the reference to their machines' template.
const MACHINE_TEMPLATE: [&str; 4] = [
    "/machineTemplate/spec/infrastructureRef",
    "/machineTemplate/infrastructureRef",
    "/infrastructureTemplate",
    "/infrastructureRef",
];

/// Those that have a topology, of all namespaces if those may be listed.
pub(super) async fn live_clusters(server: &Server, namespace: &str) -> Result<Vec<Value>> {
    let resource = Scope::default().resource::<Cluster>();
    let all: Vec<Value> = match server.list_of(&resource, &Scope::default()).await {
        Err(error) if error.is_forbidden() => server.list_of(&resource, &Scope::of(Some(namespace))).await?,
        // Reading the management cluster will say what is wrong with it.
        Err(error) if error.is_not_found() => Vec::new(),
        answer => answer?,
    };
    Ok(all.into_iter().filter(|cluster| cluster["spec"]["topology"].is_object()).collect())
}

/// The objects that change or are new, each whole.
pub(super) async fn objects(
    server: &Server,
    cluster: &Value,
    before: &Expansion,
    after: &Expansion,
) -> Result<Vec<Value>> {
    let mut editor = Editor { server, cluster: key_of(cluster), objects: Vec::new() };
    let name_of = |reference: &str| text(&cluster["spec"][reference], &["/name"]);
    if before.infrastructure != after.infrastructure
        && let Some(mut live) = editor.fetch(BERTH, "BerthCluster", &name_of("infrastructureRef")).await?
    {
        carry(&mut live["spec"], &before.infrastructure, &after.infrastructure);
        editor.objects.push(live);
    }
    let kind = &before.control_plane_kind;
    if let Some((old, new)) = before.control_plane.as_ref().zip(after.control_plane.as_ref())
        && let Some(live) = editor.fetch(&control_plane_version(kind), kind, &name_of("controlPlaneRef")).await?
    {
        editor.pool(live, &MACHINE_TEMPLATE, old, new).await?;
    }

    let own = Scope::of(Some(&editor.cluster.namespace)).labelled(&format!(
        "{}={}",
        keys::capi::CLUSTER_NAME,
        editor.cluster.name
    ));
    let deployments: Vec<Value> = server.list_of(&own.resource::<MachineDeployment>(), &own).await?;
    let alias_of =
        |deployment: &Value| deployment["metadata"]["labels"][keys::capi::TOPOLOGY_NAME].as_str().map(String::from);
    for (alias, deployment) in deployments.iter().filter_map(|deployment| Some((alias_of(deployment)?, deployment))) {
        let mut live =
            object(&editor.cluster, CAPI, "MachineDeployment", &key_of(deployment).name, &deployment["spec"]);
        match [before, after].map(|expansion| expansion.workers.iter().find(|pool| pool.alias == alias)) {
            [Some(old), Some(new)] => editor.pool(live, &["/template/spec/infrastructureRef"], old, new).await?,
            [_, None] => {
                live["spec"]["replicas"] = 0.into();
                editor.objects.push(live);
            }
            [None, Some(_)] => {}
        }
    }
    let is_new = |pool: &&Pool| deployments.iter().all(|deployment| alias_of(deployment).as_ref() != Some(&pool.alias));
    let Editor { cluster, mut objects, .. } = editor;
    objects.extend(after.workers.iter().filter(is_new).flat_map(|pool| of_new_workers(&cluster, pool)));
    objects.extend(
        after
            .machine_pools
            .iter()
            .filter(|alias| !before.machine_pools.contains(alias))
            .map(|alias| machine_pool(&cluster, alias)),
    );
    Ok(objects)
}

struct Editor<'a> {
    server: &'a Server,
    cluster: ObjectKey,
    objects: Vec<Value>,
}

impl Editor<'_> {
    /// With its name and spec alone. The rest stays as it is when files are laid over the cluster.
    async fn fetch(&self, api_version: &str, kind: &str, name: &str) -> Result<Option<Value>> {
        if name.is_empty() {
            return Ok(None);
        }
        let found =
            self.server.get_any(&resource(api_version, kind), &ObjectKey::new(&self.cluster.namespace, name)).await?;
        Ok(found.map(|live| object(&self.cluster, api_version, kind, name, &live["spec"])))
    }

    /// A template cannot be edited, so Cluster API makes one of another name, and that starts a rollout.
    async fn pool(&mut self, mut live: Value, template_places: &[&str], before: &Pool, after: &Pool) -> Result<()> {
        let name = key_of(&live).name;
        let next = json!(format!("{name}-next"));
        let spec = &mut live["spec"];
        let old_template = text(first(spec, template_places), &["/name"]);
        carry(spec, &before.spec, &after.spec);
        if before.machines != after.machines
            && let Some(mut template) = self.fetch(BERTH, "BerthMachineTemplate", &old_template).await?
        {
            let old = template["spec"].clone();
            carry(&mut template["spec"], &before.machines, &after.machines);
            let place = template_places.iter().find(|place| spec.pointer(place).is_some());
            if let Some(reference) = place.and_then(|place| spec.pointer_mut(place)).filter(|_| template["spec"] != old)
            {
                reference["name"] = next.clone();
                template["metadata"]["name"] = next.clone();
                self.objects.push(template);
            }
        }
        if changes_bootstrap(before, after) {
            spec["template"]["spec"]["bootstrap"]["configRef"]["name"] = next;
        }
        if before.remediation != after.remediation {
            self.objects.push(health_check(&self.cluster, &name, after));
        }
        live["metadata"]["annotations"] = after.annotations.clone();
        self.objects.push(live);
        Ok(())
    }
}

/// Other providers than kubeadm fill in defaults, which cannot be told from settings that the edit removes.
fn changes_bootstrap(before: &Pool, after: &Pool) -> bool {
    let [old, new] = [before, after].map(|pool| settings_of(&pool.bootstrap));
    let is_same = if after.bootstrap_kind == "KubeadmConfigTemplate" { new == old } else { new.is_subset(&old) };
    !before.bootstrap.is_null()
        && !after.bootstrap.is_null()
        && (!is_same || before.bootstrap_kind != after.bootstrap_kind)
}

/// Makes in `live` the changes that lead from `before` to `after`.
fn carry(live: &mut Value, before: &Value, after: &Value) {
    match (&mut *live, before.as_object().zip(after.as_object())) {
        _ if before == after => {}
        (Value::Object(fields), Some((old, new))) => {
            for key in old.keys().chain(new.keys().filter(|key| !old.contains_key(*key))) {
                carry(fields.entry(key).or_insert(Value::Null), &before[key], &after[key]);
            }
            fields.retain(|_, field| !field.is_null());
        }
        _ => *live = after.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_differs_between_two_expansions_reaches_the_live_object() {
        let mut live = json!({"size": {"cpus": 2, "memory": "4Gi", "byExtension": true}, "gone": 1, "scaled": 9});
        let before = json!({"size": {"cpus": 2, "memory": "4Gi"}, "gone": 1, "scaled": null});
        let after = json!({"size": {"cpus": 2, "memory": "8Gi"}, "new": [1], "scaled": null});
        carry(&mut live, &before, &after);
        assert_eq!(live, json!({"size": {"cpus": 2, "memory": "8Gi", "byExtension": true}, "new": [1], "scaled": 9}));
    }
}
