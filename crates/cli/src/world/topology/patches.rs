//! Turns a ClusterClass's patch and a Cluster's variables into JSON patch operations.

use anyhow::{Context, Result, anyhow, ensure};
use gtmpl_ng::{
    Template,
    helm_functions::{HELM_FUNCTIONS, serde_json_value_to_gtmpl_value},
};
use json_patch::PatchOperation;
use serde_json::{Map, Value};

use super::json::{items, text};

/// Those of the control plane, of one pool, or of the cluster as a whole.
pub(super) struct Variables(Value);

impl Variables {
    /// `part` is the entry of the topology that may override the cluster's.
    pub(super) fn of(class: &Value, cluster: &Value, part: &Value) -> Self {
        let mut values = Map::new();
        for definition in items(class, "/variables") {
            let mut given =
                items(part, "/variables/overrides").iter().chain(items(cluster, "/spec/topology/variables"));
            let given = given.find(|variable| variable["name"] == definition["name"]).unwrap_or(&Value::Null);
            let value = with_defaults(&given["value"], &definition["schema"]["openAPIV3Schema"]);
            if !value.is_null() {
                values.insert(text(definition, &["/name"]), value);
            }
        }
        Self(values.into())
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
        ensure!(!path.starts_with("builtin."), "builtin variables are not previewed");
        let steps = path.split(['.', '[', ']']).filter(|step| !step.is_empty());
        let pointer: String = steps.flat_map(|step| ["/", step]).collect();
        self.0.pointer(&pointer).with_context(|| format!("the variable {path} is not set"))
    }

    /// A Go template writes YAML.
    fn render(&self, source: &str) -> Result<Value> {
        ensure!(!source.contains("builtin"), "builtin variables are not previewed");
        let mut template = Template::default();
        for (name, function) in HELM_FUNCTIONS.iter().filter(|(name, _)| is_repeatable(name)) {
            template.add_func(name, *function);
        }
        template.parse(source).map_err(|error| anyhow!("{error}"))?;
        let variables = gtmpl_ng::Context::from(as_go(&self.0));
        let yaml = template.render(&variables).map_err(|error| anyhow!("{error}"))?;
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

fn with_defaults(given: &Value, schema: &Value) -> Value {
    let mut value = if given.is_null() { &schema["default"] } else { given }.clone();
    if let Some((fields, properties)) = value.as_object_mut().zip(schema["properties"].as_object()) {
        for (key, schema) in properties {
            let field = with_defaults(fields.get(key).unwrap_or(&Value::Null), schema);
            if !field.is_null() {
                fields.insert(key.clone(), field);
            }
        }
    }
    value
}
