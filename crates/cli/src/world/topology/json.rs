//! Reads Cluster API's objects in either of their versions.

use serde_json::Value;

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
