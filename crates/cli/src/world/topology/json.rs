//! Reads Cluster API's objects in either of their versions.

use berth_model::ObjectKey;
use kube::core::ApiResource;
use serde_json::Value;

pub(super) const BERTH: &str = "infrastructure.cluster.x-k8s.io/v1alpha1";
pub(super) const CAPI: &str = "cluster.x-k8s.io/v1beta2";

/// The first of these that is there. Most fields have one place in v1beta2 and another in v1beta1.
pub(super) fn first<'a>(value: &'a Value, pointers: &[&str]) -> &'a Value {
    pointers.iter().find_map(|pointer| value.pointer(pointer)).unwrap_or(&Value::Null)
}

pub(super) fn text(value: &Value, pointers: &[&str]) -> String {
    match first(value, pointers) {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        other => other.to_string(),
    }
}

pub(super) fn items<'a>(value: &'a Value, pointer: &str) -> &'a [Value] {
    value.pointer(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

pub(super) fn key_of(object: &Value) -> ObjectKey {
    ObjectKey::new(&text(object, &["/metadata/namespace"]), &text(object, &["/metadata/name"]))
}

pub(super) fn resource(api_version: &str, kind: &str) -> ApiResource {
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    ApiResource::from_gvk(&kube::core::GroupVersionKind::gvk(group, version, kind))
}

/// The entries of all these maps. A later one's win.
pub(super) fn merged<'a>(maps: impl IntoIterator<Item = &'a Value>) -> Value {
    Value::Object(maps.into_iter().filter_map(Value::as_object).flat_map(Clone::clone).collect())
}

/// Whether it has no value at any depth.
pub(super) fn is_empty(value: &Value) -> bool {
    value.is_null() || value.as_object().is_some_and(|fields| fields.values().all(is_empty))
}
