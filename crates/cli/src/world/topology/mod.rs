//! Makes from a Cluster's topology what Cluster API would, as far as placement depends on it.

mod json;
mod patches;

use anyhow::{Context, Result, bail};
use berth_api::{
    capi::{self, selects_class},
    control_plane::{GROUP, KINDS},
    keys,
};
use berth_model::{ObjectKey, Scope};
use berth_runtime::Server;
use serde_json::{Value, json};

use self::{
    json::{first, items, text},
    patches::Variables,
};
use crate::{input::Files, terminal::Warnings};

const BERTH: &str = "infrastructure.cluster.x-k8s.io/v1alpha1";
const CAPI: &str = "cluster.x-k8s.io/v1beta2";

/// Expands each topology in the files whose ClusterClass is there too, unless Cluster API has done so already.
pub(super) async fn expand(files: &mut Files, live: Option<&Server>, warnings: &Warnings) -> Result<()> {
    let mut clusters: Vec<Value> = Vec::new();
    for (_, cluster) in files.select("Cluster", &Scope::default()) {
        if cluster.tree.at("spec/topology").is_some() && cluster.tree.at("spec/infrastructureRef").is_none() {
            clusters.push(cluster.read(&cluster.tree)?);
        }
    }
    for cluster in clusters {
        let [namespace, name] = ["/metadata/namespace", "/metadata/name"].map(|field| text(&cluster, &[field]));
        if let Some(server) = live
            && server.get::<capi::Cluster>(&namespace, &name).await?.is_some()
        {
            continue;
        }
        let origin = format!("the topology of Cluster {namespace}/{name}");
        if let Some(objects) = Expansion::of(files, &cluster, warnings)
            .and_then(|found| found.map(|found| found.objects()).transpose())
            .context(origin.clone())?
        {
            files.derive(&origin, &objects.into(), warnings)?;
        }
    }
    Ok(())
}

/// Of the template that `holder` refers to.
fn kind_in(holder: &Value) -> String {
    text(holder, &["/templateRef/kind", "/ref/kind"])
}

/// A pool gets those of its class, and over them those of its entry in the topology.
fn annotations(class: &Value, wanted: &Value) -> Value {
    let parts = [class, wanted].map(|part| first(part, &["/metadata/annotations", "/template/metadata/annotations"]));
    Value::Object(
        parts
            .into_iter()
            .filter_map(Value::as_object)
            .flatten()
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect(),
    )
}

struct Expansion<'a> {
    files: &'a Files,
    cluster: &'a Value,
    class: Value,
    class_namespace: String,
    warnings: &'a Warnings,
}

impl<'a> Expansion<'a> {
    /// `None` if the class is absent, or another provider's.
    fn of(files: &'a Files, cluster: &'a Value, warnings: &'a Warnings) -> Result<Option<Self>> {
        let name = text(cluster, &["/spec/topology/classRef/name", "/spec/topology/class"]);
        let class_namespace = text(
            cluster,
            &["/spec/topology/classRef/namespace", "/spec/topology/classNamespace", "/metadata/namespace"],
        );
        let Some(class) = files.get("ClusterClass", &ObjectKey::new(&class_namespace, &name)) else { return Ok(None) };
        let class: Value = class.read::<Value>(&class.tree)?["spec"].take();
        let is_berths = kind_in(&class["infrastructure"]) == "BerthClusterTemplate";
        Ok(is_berths.then_some(Self { files, cluster, class, class_namespace, warnings }))
    }

    fn objects(&self) -> Result<Vec<Value>> {
        let topology = &self.cluster["spec"]["topology"];
        let cluster = text(self.cluster, &["/metadata/name"]);
        let object = |version: &str, kind: &str, name: &str, spec: Value| {
            let metadata = json!({"name": name, "namespace": self.cluster["metadata"]["namespace"]});
            json!({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec})
        };
        let machines = |name: &str| json!({"kind": "BerthMachineTemplate", "name": name});
        let infrastructure = self.template(&self.class["infrastructure"], &Value::Null, |selects| {
            selects["infrastructureCluster"] == true
        })?;
        let mut objects = vec![object(BERTH, "BerthCluster", &cluster, infrastructure["template"]["spec"].clone())];
        let mut own = json!({"infrastructureRef": {"kind": "BerthCluster", "name": cluster}});

        let class = &self.class["controlPlane"];
        let wanted = &topology["controlPlane"];
        let name = format!("{cluster}-control-plane");
        let kind = kind_in(class);
        let kind = kind.trim_end_matches("Template");
        own["controlPlaneRef"] = json!({"kind": kind, "name": name});
        if let Some((_, version)) = KINDS.iter().find(|(known, _)| *known == kind)
            && kind_in(&class["machineInfrastructure"]) == "BerthMachineTemplate"
        {
            let template =
                self.template(&class["machineInfrastructure"], wanted, |selects| selects["controlPlane"] == true)?;
            let machine = json!({"spec": {"infrastructureRef": machines(&name)}});
            let spec = json!({"replicas": wanted["replicas"], "machineTemplate": machine});
            objects.push(object(BERTH, "BerthMachineTemplate", &name, template));
            let mut control_plane = object(&format!("{GROUP}/{version}"), kind, &name, spec);
            control_plane["metadata"]["annotations"] = annotations(class, wanted);
            objects.push(control_plane);
        }
        for wanted in items(topology, "/workers/machineDeployments") {
            let alias = text(wanted, &["/name"]);
            let class = items(&self.class, "/workers/machineDeployments")
                .iter()
                .find(|class| class["class"] == wanted["class"]);
            let class =
                class.with_context(|| format!("pool {alias}: the ClusterClass has no class {}", wanted["class"]))?;
            let is_named = |selects: &Value| {
                let mut patterns = items(selects, "/machineDeploymentClass/names").iter().filter_map(Value::as_str);
                patterns.any(|pattern| selects_class(pattern, &text(wanted, &["/class"])))
            };
            let holder = first(class, &["/infrastructure", "/template/infrastructure"]);
            let name = format!("{cluster}-{alias}");
            let either = |field: &str| wanted.get(field).unwrap_or(&class[field]);
            if kind_in(holder) == "BerthMachineTemplate" {
                objects.push(object(BERTH, "BerthMachineTemplate", &name, self.template(holder, wanted, is_named)?));
            }
            let reference = json!({"kind": kind_in(holder), "name": name});
            let machine = json!({"infrastructureRef": reference, "failureDomain": either("failureDomain")});
            let spec = json!({
                "clusterName": cluster, "replicas": wanted["replicas"], "template": {"spec": machine},
                "rollout": either("rollout"), "strategy": either("strategy"), "deletion": either("deletion"),
            });
            let mut deployment = object(CAPI, "MachineDeployment", &name, spec);
            deployment["metadata"]["labels"] = json!({keys::capi::TOPOLOGY_NAME: alias});
            deployment["metadata"]["annotations"] = annotations(class, wanted);
            objects.push(deployment);
        }
        for wanted in items(topology, "/workers/machinePools") {
            let name = format!("{cluster}-{}", text(wanted, &["/name"]));
            objects.push(object(CAPI, "MachinePool", &name, json!({"clusterName": cluster})));
        }
        objects.push(object(CAPI, "Cluster", &cluster, own));
        Ok(objects)
    }

    /// The spec of the template that `holder` refers to, with the patches that `select` it. `part` may override variables.
    fn template(&self, holder: &Value, part: &Value, select: impl Fn(&Value) -> bool) -> Result<Value> {
        let reference = first(holder, &["/templateRef", "/ref"]);
        let [kind, name] = ["/kind", "/name"].map(|field| text(reference, &[field]));
        let Some(found) = self.files.get(&kind, &ObjectKey::new(&self.class_namespace, &name)) else {
            bail!("found no {kind} {name}; give it with -f")
        };
        let mut template: Value = found.read(&found.tree)?;
        let variables = Variables::of(&self.class, self.cluster, part);
        let is_for_it = |selector: &Value| selector["kind"] == kind && select(&selector["matchResources"]);
        for patch in items(&self.class, "/patches") {
            let label = format!("patch {}", patch["name"]);
            for operation in variables.operations(patch, is_for_it) {
                match operation {
                    Ok(operation) => json_patch::patch(&mut template, &[operation]).context(label.clone())?,
                    Err(cause) => self.warnings.add(format!("{label} is not fully applied to {kind} {name}: {cause}")),
                }
            }
        }
        Ok(template["spec"].take())
    }
}
