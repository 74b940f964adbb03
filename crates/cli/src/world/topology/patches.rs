//! Turns a ClusterClass's patch and a Cluster's variables into JSON patch operations.

use anyhow::{Context, Result, anyhow, ensure};
use gtmpl_ng::{
    Template,
    helm_functions::{HELM_FUNCTIONS, serde_json_value_to_gtmpl_value},
};
use json_patch::PatchOperation;
use serde_json::Value;

use super::json::{items, text};

/// Those of the control plane, of one pool, or of the cluster as a whole.
pub(super) struct Variables {
    values: Value,
    for_templates: gtmpl_ng::Context,
}

impl Variables {
    pub(super) fn new(values: Value) -> Self {
        Self { for_templates: gtmpl_ng::Context::from(as_go(&values)), values }
    }

    /// What `patch` does to the template whose selectors pass `is_for_it`, with an error for each part that is not known.
    pub(super) fn operations(&self, patch: &Value, is_for_it: impl Fn(&Value) -> bool) -> Vec<Result<PatchOperation>> {
        if patch.get("external").is_some() {
            return vec![Err(anyhow!("an extension makes it"))];
        }
        let definitions = items(patch, "/definitions").iter().filter(|definition| is_for_it(&definition["selector"]));
        let operations: Vec<_> = definitions.flat_map(|definition| items(definition, "/jsonPatches")).collect();
        if operations.is_empty() {
            return Vec::new();
        }
        match self.enable(patch) {
            Ok(true) => operations.into_iter().map(|operation| self.resolve(operation)).collect(),
            Ok(false) => Vec::new(),
            Err(cause) => vec![Err(cause)],
        }
    }

    fn enable(&self, patch: &Value) -> Result<bool> {
        match text(patch, &["/enabledIf"]).as_str() {
            "" => Ok(true),
            condition => Ok(self.render(condition)? == true),
        }
    }

    fn resolve(&self, operation: &Value) -> Result<PatchOperation> {
        let mut operation = operation.clone();
        if let Some(path) = operation["valueFrom"]["variable"].as_str() {
            operation["value"] = self.get(path)?.clone();
        } else if let Some(template) = operation["valueFrom"]["template"].as_str() {
            operation["value"] = self.render(template)?;
        }
        Ok(serde_json::from_value(operation)?)
    }

    fn get(&self, path: &str) -> Result<&Value> {
        let steps = path.split(['.', '[', ']']).filter(|step| !step.is_empty());
        let pointer: String = steps.flat_map(|step| ["/", step]).collect();
        self.values.pointer(&pointer).with_context(|| format!("the variable {path} is not set"))
    }

    /// A Go template writes YAML.
    fn render(&self, source: &str) -> Result<Value> {
        ensure!(!source.contains("cluster.uid"), "the Cluster's uid is not previewed");
        let mut template = Template::default();
        for (name, function) in HELM_FUNCTIONS.iter().filter(|(name, _)| is_repeatable(name)) {
            template.add_func(name, *function);
        }
        template.parse(source).map_err(|error| anyhow!("{error}"))?;
        let yaml = template.render(&self.for_templates).map_err(|error| anyhow!("{error}"))?;
        serde_saphyr::from_str(&yaml).ok().context("its template does not write YAML")
    }
}

/// An object becomes a map and not a struct, so that a template can ask whether it has a field.
fn as_go(value: &Value) -> gtmpl_ng::Value {
    match value {
        Value::Object(fields) => {
            gtmpl_ng::Value::Map(fields.iter().map(|(key, field)| (key.clone(), as_go(field))).collect())
        }
        Value::Array(items) => gtmpl_ng::Value::Array(items.iter().map(as_go).collect()),
        scalar => serde_json_value_to_gtmpl_value(scalar.clone()),
    }
}

/// What the others give in a preview is not what they will give in the cluster.
fn is_repeatable(function: &str) -> bool {
    !["rand", "gen", "uuid", "shuffle", "htpasswd"].iter().any(|start| function.starts_with(start))
}
