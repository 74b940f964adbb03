//! What a topology comes to, part by part. No I/O happens here.

use anyhow::{Context, Result, bail};
use berth_api::{Warning, WarningCode, capi::selects_class, keys, providers::Provider};
use serde_json::{Value, json};

use super::{
    class::{Class, TemplateRef},
    json::{first, is_empty, items, key_of, merged, text},
    patches::Variables,
    variables,
};

pub(super) struct Expansion {
    /// The BerthCluster's spec.
    pub infrastructure: Value,
    pub control_plane_kind: String,
    /// `None` unless it has machines that Berth counts.
    pub control_plane: Option<Pool>,
    pub workers: Vec<Pool>,
    /// The topology's names for its MachinePools.
    pub machine_pools: Vec<String>,
    pub warnings: Vec<Warning>,
}

/// The control plane, or a MachineDeployment. Null stands for what it does not have.
#[derive(Default)]
pub(super) struct Pool {
    /// Its name in the topology.
    pub alias: String,
    /// Without the references to its templates.
    pub spec: Value,
    pub annotations: Value,
    pub machine_kind: String,
    /// The spec of its BerthMachineTemplate.
    pub machines: Value,
    pub bootstrap_kind: String,
    /// The configuration that its bootstrap template holds.
    pub bootstrap: Value,
    /// When its MachineHealthCheck acts.
    pub remediation: Value,
}

/// Whether a patch's `matchResources` mean one part of the cluster.
type Matcher<'a> = &'a dyn Fn(&Value) -> bool;

struct Expander<'a> {
    class: &'a Class,
    cluster: &'a Value,
    name: String,
    warnings: Vec<Warning>,
}

impl Expansion {
    pub(super) fn of(class: &Class, cluster: &Value) -> Result<Self> {
        let mut expander = Expander { class, cluster, name: text(cluster, &["/metadata/name"]), warnings: Vec::new() };
        let topology = &cluster["spec"]["topology"];
        let variables = Variables::new(variables::of_part(class, cluster, &Value::Null, json!({})));
        let reference = TemplateRef::of(&class.spec["infrastructure"]);
        let mut infrastructure =
            expander.patched(&reference, &variables, &|selects| selects["infrastructureCluster"] == true)?;
        let control_plane_kind =
            TemplateRef::of(&class.spec["controlPlane"]).kind.trim_end_matches("Template").to_owned();
        Ok(Self {
            infrastructure: infrastructure["template"]["spec"].take(),
            control_plane: expander.control_plane(&control_plane_kind)?,
            control_plane_kind,
            workers: items(topology, "/workers/machineDeployments")
                .iter()
                .map(|entry| expander.workers(entry))
                .collect::<Result<_>>()?,
            machine_pools: items(topology, "/workers/machinePools")
                .iter()
                .map(|entry| text(entry, &["/name"]))
                .collect(),
            warnings: expander.warnings,
        })
    }

    /// What `edited` says by itself of the `live` Cluster's pools, for when its class cannot be read.
    pub(super) fn without_class(live: &Value, edited: &Value) -> Self {
        let topology = &edited["spec"]["topology"];
        let workers = |entry: &Value| Pool {
            alias: text(entry, &["/name"]),
            spec: json!({"replicas": entry["replicas"], "template": {"spec": {"version": topology["version"]}}}),
            ..Pool::default()
        };
        let kind = text(live, &["/spec/controlPlaneRef/kind"]);
        let spec = json!({"replicas": topology["controlPlane"]["replicas"], "version": topology["version"]});
        let why = format!(
            "Cluster {}: its ClusterClass cannot be read, so only versions and replicas are previewed",
            key_of(live)
        );
        Self {
            infrastructure: Value::Null,
            control_plane: Provider::find(&kind).map(|_| Pool { spec, ..Pool::default() }),
            control_plane_kind: kind,
            workers: items(topology, "/workers/machineDeployments").iter().map(workers).collect(),
            machine_pools: Vec::new(),
            warnings: vec![WarningCode::TopologyNotExpanded.because(why)],
        }
    }
}

impl Expander<'_> {
    fn control_plane(&mut self, kind: &str) -> Result<Option<Pool>> {
        let class = &self.class.spec["controlPlane"];
        let topology = &self.cluster["spec"]["topology"];
        let entry = &topology["controlPlane"];
        let machines = TemplateRef::of(&class["machineInfrastructure"]);
        if machines.kind != "BerthMachineTemplate" || Provider::find(kind).is_none() {
            return Ok(None);
        }
        let name = format!("{}-control-plane", self.name);
        let builtin = json!({
            "name": name,
            "version": topology["version"],
            "replicas": entry["replicas"],
            "metadata": self.metadata(class, entry),
            "machineTemplate": {"infrastructureRef": {"name": name}},
        });
        let variables =
            Variables::new(variables::of_part(self.class, self.cluster, entry, json!({"controlPlane": builtin})));
        let is_selected = |selects: &Value| selects["controlPlane"] == true;
        let own = TemplateRef::of(class);
        if self.class.template(&own).is_none() {
            self.warnings.push(WarningCode::TopologyNotExpanded.because(format!(
                "found no {} {}, so the control plane of Cluster {} is taken to roll by the defaults",
                own.kind, own.name, self.name
            )));
        }
        let template = self.patched(&own, &variables, &is_selected)?["template"].take();
        let replicas_and_version = json!({"replicas": entry["replicas"], "version": topology["version"]});
        Ok(Some(Pool {
            spec: merged([&template["spec"], &replicas_and_version]),
            annotations: merged([&template["metadata"]["annotations"], &builtin["metadata"]["annotations"]]),
            machines: self.patched(&machines, &variables, &is_selected)?,
            machine_kind: machines.kind,
            remediation: remediation(class, entry),
            ..Pool::default()
        }))
    }

    fn workers(&mut self, entry: &Value) -> Result<Pool> {
        let alias = text(entry, &["/name"]);
        let class = items(&self.class.spec, "/workers/machineDeployments")
            .iter()
            .find(|class| class["class"] == entry["class"]);
        let class = class.with_context(|| format!("pool {alias}: the ClusterClass has no class {}", entry["class"]))?;
        let name = format!("{}-{alias}", self.name);
        let version = &self.cluster["spec"]["topology"]["version"];
        let mut metadata = self.metadata(class, entry);
        metadata["labels"][keys::capi::TOPOLOGY_NAME] = alias.as_str().into();
        let builtin = json!({
            "name": name,
            "topologyName": alias,
            "class": entry["class"],
            "version": version,
            "replicas": entry["replicas"],
            "metadata": metadata,
            "bootstrap": {"configRef": {"name": name}},
            "infrastructureRef": {"name": name},
        });
        let variables =
            Variables::new(variables::of_part(self.class, self.cluster, entry, json!({"machineDeployment": builtin})));
        let is_selected = |selects: &Value| {
            let mut patterns = items(selects, "/machineDeploymentClass/names").iter().filter_map(Value::as_str);
            patterns.any(|pattern| selects_class(pattern, &text(entry, &["/class"])))
        };
        let either =
            |places: &[&str]| [entry, class].map(|part| first(part, places)).into_iter().find(|value| !is_empty(value));
        let [machines, bootstrap] = TemplateRef::of_workers(class);
        Ok(Pool {
            spec: json!({
                "replicas": entry["replicas"],
                "template": {"spec": {"version": version, "failureDomain": either(&["/failureDomain"])}},
                "rollout": {"strategy": either(&["/rollout/strategy", "/strategy"])},
                "deletion": {"order": either(&["/deletion/order"])},
            }),
            annotations: metadata["annotations"].take(),
            machines: self.patched(&machines, &variables, &is_selected)?,
            machine_kind: machines.kind,
            bootstrap: self.patched(&bootstrap, &variables, &is_selected)?["template"]["spec"].take(),
            bootstrap_kind: bootstrap.kind,
            remediation: remediation(class, entry),
            alias,
        })
    }

    /// A pool gets that of its class, and over it that of its entry in the topology.
    fn metadata(&self, class: &Value, entry: &Value) -> Value {
        let both =
            |map: &str| merged([class, entry].map(|part| &first(part, &["/metadata", "/template/metadata"])[map]));
        let own = json!({keys::capi::CLUSTER_NAME: self.name, "topology.cluster.x-k8s.io/owned": ""});
        json!({"labels": merged([&both("labels"), &own]), "annotations": both("annotations")})
    }

    /// A template's spec, with the patches that select it. Only Berth's own kinds must be at hand, and take their patches.
    fn patched(&mut self, reference: &TemplateRef, variables: &Variables, is_selected: Matcher) -> Result<Value> {
        let TemplateRef { api_version, kind, name } = reference;
        let is_berths = kind.starts_with("Berth");
        let mut template = match self.class.template(reference) {
            Some(template) => template.clone(),
            None if is_berths => bail!("found no {kind} {name}; give it with -f"),
            None => return Ok(Value::Null),
        };
        let is_for_it = |selector: &Value| {
            selector["apiVersion"] == *api_version
                && selector["kind"] == *kind
                && is_selected(&selector["matchResources"])
        };
        for patch in items(&self.class.spec, "/patches") {
            let label = format!("patch {}", patch["name"]);
            for operation in variables.operations(patch, is_for_it) {
                let applied = operation.map(|operation| json_patch::patch(&mut template, &[operation]));
                let cause = match applied {
                    Ok(Ok(())) => continue,
                    Ok(Err(misfit)) if is_berths => return Err(misfit).context(label),
                    Ok(Err(misfit)) => misfit.to_string(),
                    Err(cause) => cause.to_string(),
                };
                self.warnings.push(
                    WarningCode::PatchNotApplied
                        .because(format!("{label} is not fully applied to {kind} {name}: {cause}")),
                );
            }
        }
        Ok(template["spec"].take())
    }
}

/// A health check in the topology replaces that of the class as a whole, and can turn either off.
fn remediation(class: &Value, entry: &Value) -> Value {
    let [of_class, of_entry] = [class, entry].map(|part| first(part, &["/healthCheck", "/machineHealthCheck"]));
    let is_defined = |check: &&Value| {
        check
            .as_object()
            .is_some_and(|fields| fields.iter().any(|(key, field)| !key.starts_with("enable") && !is_empty(field)))
    };
    let is_off = *first(of_entry, &["/enabled", "/enable"]) == false;
    let Some(check) = [of_entry, of_class].into_iter().find(is_defined).filter(|_| !is_off) else { return Value::Null };
    json!({"triggerIf": {
        "unhealthyLessThanOrEqualTo": first(check, &["/remediation/triggerIf/unhealthyLessThanOrEqualTo", "/maxUnhealthy"]),
        "unhealthyInRange": first(check, &["/remediation/triggerIf/unhealthyInRange", "/unhealthyRange"]),
    }})
}
