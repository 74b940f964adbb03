//! Finds the fields of a passthrough that KubeVirt does not have, or Berth does not count. A misspelt `gpus` would else
//! give VMs with no GPU.

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock},
};

use berth_api::{BerthMachineSpec, Warning, WarningCode, did_you_mean, partial_resource};
use berth_model::{Cached, Scope, Store, UnknownField};
use serde::Deserialize;
use serde_json::Value;

use super::{
    base::passthrough,
    known_fields::{self, Class},
};

const DEFINITION: &str = "virtualmachines.kubevirt.io";

/// What an object may hold. Those of a list are its items'.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) enum Fields {
    /// A scalar, or a map with keys of the user's choice.
    #[default]
    Any,
    Only(BTreeMap<String, Fields>),
}

partial_resource! {
    pub(crate) struct CustomResourceDefinition("apiextensions.k8s.io", "v1", "customresourcedefinitions", ClusterResourceScope) {
        spec: SpecFields,
    }
}

impl Cached for CustomResourceDefinition {}

impl CustomResourceDefinition {
    pub(super) fn scope() -> Scope {
        Scope::named("", DEFINITION).optional()
    }
}

/// The fields of a kind's `spec`, which is all that is kept of its definition.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(from = "Definition")]
pub(crate) struct SpecFields(Arc<Fields>);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Definition {
    versions: Vec<Version>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Version {
    name: String,
    schema: Validation,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Validation {
    #[serde(rename = "openAPIV3Schema")]
    root: Schema,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Schema {
    r#type: String,
    properties: BTreeMap<String, Schema>,
    items: Option<Box<Schema>>,
    additional_properties: Option<serde::de::IgnoredAny>,
    #[serde(rename = "x-kubernetes-preserve-unknown-fields")]
    keeps_unknown: bool,
}

impl From<Definition> for SpecFields {
    fn from(definition: Definition) -> Self {
        let version = definition.versions.into_iter().find(|version| version.name == "v1");
        let spec = version.and_then(|mut version| version.schema.root.properties.remove("spec"));
        Self(Arc::new(spec.map(Fields::from).unwrap_or_default()))
    }
}

impl From<Schema> for Fields {
    fn from(schema: Schema) -> Self {
        // Where the API server keeps more than the listed fields, KubeVirt itself still reads only those.
        let is_open = schema.additional_properties.is_some() || (schema.keeps_unknown && schema.properties.is_empty());
        match schema.items {
            Some(items) => Self::from(*items),
            None if schema.r#type != "object" || is_open => Self::Any,
            None => Self::Only(schema.properties.into_iter().map(|(name, field)| (name, field.into())).collect()),
        }
    }
}

/// The fields of a VirtualMachine's spec: the cluster's own if its definition has them, else those that Berth knows.
pub(super) fn of_vms(definitions: Option<&Store<CustomResourceDefinition>>) -> Arc<Fields> {
    static KNOWN: LazyLock<Arc<Fields>> = LazyLock::new(|| Arc::new(known("VirtualMachine")));
    let own = definitions.and_then(|definitions| definitions.get("", DEFINITION)).map(|found| &found.spec.0);
    own.filter(|fields| ***fields != Fields::Any).unwrap_or(&KNOWN).clone()
}

fn known(type_name: &str) -> Fields {
    let fields =
        known_fields::of(type_name).map(|(name, _, inner)| (name.to_owned(), inner.map(known).unwrap_or_default()));
    Fields::Only(fields.collect())
}

/// The fields of a passthrough that could stop the VM in a way that Berth does not foresee.
pub(super) fn uncounted(spec: &BerthMachineSpec) -> Vec<Warning> {
    let mut found = Vec::new();
    classify(&passthrough(spec)["spec"], "VirtualMachine", "kubevirt.virtualMachineTemplate.spec", &mut found);
    found
}

fn classify(value: &Value, type_name: &str, path: &str, found: &mut Vec<Warning>) {
    if let Value::Array(items) = value {
        return items
            .iter()
            .enumerate()
            .for_each(|(at, item)| classify(item, type_name, &format!("{path}[{at}]"), found));
    }
    for (key, field) in value.as_object().into_iter().flatten().filter(|(_, field)| is_set(field)) {
        let path = format!("{path}.{key}");
        match known_fields::of(type_name).find(|(name, ..)| name == key) {
            Some((_, Class::NotCounted(why), _)) => {
                found.push(WarningCode::FieldNotCounted.because(format!("{path} is not counted: {why}")))
            }
            Some((_, _, Some(inner))) => classify(field, inner, &path, found),
            Some(_) => {}
            None => found.push(
                WarningCode::FieldUnknown
                    .because(format!("{path} is newer than Berth, which cannot tell what it needs")),
            ),
        }
    }
}

/// Whether a field says more than its absence would.
pub(super) fn is_set(field: &Value) -> bool {
    match field {
        Value::Null | Value::Bool(false) => false,
        Value::String(text) => !matches!(text.as_str(), "" | "default-scheduler"),
        Value::Array(items) => !items.is_empty(),
        _ => true,
    }
}

pub(super) fn unknown_field(spec: &BerthMachineSpec, of_vms: &Fields) -> Option<UnknownField> {
    let mut path = vec!["kubevirt".to_owned(), "virtualMachineTemplate".to_owned()];
    let mut parts = passthrough(spec).as_object()?.iter();
    let guess = parts.find_map(|(part, value)| find_in_field(part, value, of_vms, &mut path))?;
    let step = |step: &String| if step.parse::<usize>().is_ok() { format!("[{step}]") } else { format!(".{step}") };
    let written: String = path.iter().map(step).collect();
    Some(UnknownField { message: format!("{} is not a field of KubeVirt{guess}", &written[1..]), path })
}

/// Leaves in `path` the way to the unknown field, and returns a guess at what was meant.
fn find(value: &Value, fields: &Fields, path: &mut Vec<String>) -> Option<String> {
    let Fields::Only(known) = fields else { return None };
    if let Value::Array(items) = value {
        return items.iter().enumerate().find_map(|(at, item)| find_in_field(&at.to_string(), item, fields, path));
    }
    value.as_object()?.iter().filter(|(_, field)| !field.is_null()).find_map(|(key, field)| match known.get(key) {
        Some(fields) => find_in_field(key, field, fields, path),
        None => {
            path.push(key.clone());
            Some(did_you_mean(key, known.keys().map(String::as_str)))
        }
    })
}

fn find_in_field(key: &str, value: &Value, fields: &Fields, path: &mut Vec<String>) -> Option<String> {
    // No definition spells out metadata.
    static METADATA: LazyLock<Fields> = LazyLock::new(|| known("Metadata"));
    path.push(key.into());
    let guess = find(value, if key == "metadata" { &METADATA } else { fields }, path);
    if guess.is_none() {
        path.pop();
    }
    guess
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn message(vm: Value, fields: &Fields) -> Option<String> {
        let spec = serde_json::from_value(json!({"kubevirt": {"virtualMachineTemplate": vm}})).unwrap();
        Some(unknown_field(&spec, fields)?.message.replace("kubevirt.virtualMachineTemplate.", ""))
    }

    #[test]
    fn an_unknown_field_is_named_at_any_depth() {
        let instance = |spec: Value| json!({"spec": {"template": {"spec": spec}}});
        for (vm, expected) in [
            (instance(json!({"nodeSelector": {"any": "key"}, "domain": {"devices": {"rng": {}}}})), None),
            (instance(json!({"volume": null})), None),
            (
                json!({"metadata": {"label": {}}}),
                Some("metadata.label is not a field of KubeVirt; did you mean labels?"),
            ),
            (
                instance(json!({"networks": [{"name": "a"}, {"multus": {"networkname": "b"}}]})),
                Some(
                    "spec.template.spec.networks[1].multus.networkname is not a field of KubeVirt; did you mean networkName?",
                ),
            ),
            (
                instance(json!({"domain": {"devices": {"rng": {"rate": 1}}}})),
                Some("spec.template.spec.domain.devices.rng.rate is not a field of KubeVirt"),
            ),
        ] {
            assert_eq!(message(vm, &of_vms(None)).as_deref(), expected);
        }
    }

    #[test]
    fn a_field_that_is_not_counted_or_has_no_class_is_a_warning() {
        let gpus = json!([{"deviceName": "example.com/gpu"}, {"claimName": "card"}]);
        let domain = json!({"devices": {"gpus": gpus, "tpm": {"persistent": false}}, "later": {}});
        let instance =
            json!({"schedulerName": "default-scheduler", "resourceClaims": [], "hostname": "a", "domain": domain});
        let spec = json!({"kubevirt": {"virtualMachineTemplate": {"spec": {"template": {"spec": instance}}}}});
        let found = uncounted(&serde_json::from_value(spec).unwrap());
        let fields = found
            .iter()
            .map(|one| (one.code, one.message.split(' ').next().unwrap().rsplit("domain.").next().unwrap()));
        assert_eq!(
            Vec::from_iter(fields),
            [(WarningCode::FieldNotCounted, "devices.gpus[1].claimName"), (WarningCode::FieldUnknown, "later")]
        );
    }

    #[test]
    fn the_clusters_own_definition_comes_first() {
        let spec = json!({"type": "object", "properties": {"later": {"type": "string"}}});
        let version = json!({"name": "v1", "schema": {"openAPIV3Schema": {"properties": {"spec": spec}}}});
        let definition = json!({"metadata": {"name": DEFINITION}, "spec": {"versions": [version]}});
        let fields = of_vms(Some(&Store::from_iter([serde_json::from_value(definition).unwrap()])));
        assert_eq!(message(json!({"spec": {"later": "yes"}}), &fields), None);
        assert!(message(json!({"spec": {"running": true}}), &fields).is_some());
    }

    #[test]
    #[ignore = "needs KubeVirt's CRDs; set KUBEVIRT_CRDS"]
    fn reference_every_field_of_the_real_definition_has_a_class() {
        fn paths(fields: &Fields, path: &str) -> Vec<String> {
            let Fields::Only(known) = fields else { return vec![path.into()] };
            let inner = known.iter().flat_map(|(name, fields)| paths(fields, &format!("{path}.{name}")));
            inner.chain([format!("{path} is closed")]).collect()
        }
        let file = format!("{}/{DEFINITION}.yaml", std::env::var("KUBEVIRT_CRDS").unwrap());
        let real: CustomResourceDefinition = serde_saphyr::from_str(&std::fs::read_to_string(file).unwrap()).unwrap();
        let [real, known] =
            [real.spec.0, of_vms(None)].map(|fields| std::collections::BTreeSet::from_iter(paths(&fields, "")));
        assert_eq!(Vec::from_iter(real.symmetric_difference(&known)), [] as [&String; 0]);
    }
}
