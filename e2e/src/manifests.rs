//! Objects as plain JSON values.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};

/// The objects in YAML or JSON text, with Lists opened.
pub fn parse(text: &str) -> Result<Vec<Value>> {
    let text = text.trim_start_matches('\u{feff}');
    let documents = match serde_json::from_str(text) {
        Ok(document) => vec![document],
        Err(_) => serde_saphyr::from_multiple_with_options(
            text,
            serde_saphyr::options! { budget: None, strict_booleans: true },
        )?,
    };
    let open = |mut document: Value| {
        let kind = document["kind"].as_str().and_then(|kind| kind.strip_suffix("List")).map(String::from);
        let (Some(kind), Some(items)) = (kind, document.get_mut("items").and_then(Value::as_array_mut)) else {
            return vec![document];
        };
        let mut items = std::mem::take(items);
        for item in items.iter_mut().filter(|item| item.is_object() && item["kind"].is_null()) {
            (item["kind"], item["apiVersion"]) = (json!(kind), document["apiVersion"].clone());
        }
        items
    };
    Ok(documents.into_iter().filter(Value::is_object).flat_map(open).collect())
}

/// The objects in a file.
pub fn read(path: &Path) -> Result<Vec<Value>> {
    let contents = std::fs::read_to_string(path).map_err(Into::into);
    contents.and_then(|text| parse(&text)).with_context(|| format!("cannot read {}", path.display()))
}

/// Shorthand for reading objects.
pub trait Object {
    /// The string at a JSON pointer, or an empty one.
    fn text(&self, pointer: &str) -> &str;
    /// The list at a JSON pointer, or an empty one.
    fn list(&self, pointer: &str) -> &[Value];

    /// Its name.
    fn name(&self) -> &str {
        self.text("/metadata/name")
    }

    /// Its namespace.
    fn namespace(&self) -> &str {
        self.text("/metadata/namespace")
    }

    /// Its uid.
    fn uid(&self) -> &str {
        self.text("/metadata/uid")
    }

    /// Its `namespace/name`.
    fn key(&self) -> String {
        format!("{}/{}", self.namespace(), self.name())
    }

    /// One of its labels.
    fn label(&self, key: &str) -> &str {
        self.text(&format!("/metadata/labels/{}", key.replace('/', "~1")))
    }

    /// One of its annotations.
    fn annotation(&self, key: &str) -> &str {
        self.text(&format!("/metadata/annotations/{}", key.replace('/', "~1")))
    }

    /// Whether its deletion has begun.
    fn is_deleting(&self) -> bool {
        !self.text("/metadata/deletionTimestamp").is_empty()
    }

    /// One of its conditions, or null.
    fn condition(&self, kind: &str) -> &Value {
        self.list("/status/conditions").iter().find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
    }

    /// Whether a condition is True.
    fn is(&self, kind: &str) -> bool {
        self.condition(kind)["status"] == "True"
    }

    /// The references by which it controls another object.
    fn as_owner(&self) -> Value {
        let version = self.text("/apiVersion");
        let kind = self.text("/kind");
        json!([{"apiVersion": version, "kind": kind, "name": self.name(), "uid": self.uid(), "controller": true, "blockOwnerDeletion": true}])
    }
}

impl Object for Value {
    fn text(&self, pointer: &str) -> &str {
        self.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    fn list(&self, pointer: &str) -> &[Value] {
        self.pointer(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
    }
}

/// Applies a JSON merge patch.
pub fn merge(target: &mut Value, patch: Value) {
    let Value::Object(changes) = patch else { return *target = patch };
    if !target.is_object() {
        *target = json!({});
    }
    for (key, change) in changes {
        match (change, target.as_object_mut()) {
            (Value::Null, Some(fields)) => _ = fields.remove(&key),
            (change, _) => merge(&mut target[key], change),
        }
    }
}

/// `base` with a JSON merge patch applied.
pub fn merged(mut base: Value, patch: Value) -> Value {
    merge(&mut base, patch);
    base
}

/// The merge patch that turns `old` into `new`.
pub fn difference(old: &Value, new: &Value) -> Value {
    let (Some(old_fields), Some(new_fields)) = (old.as_object(), new.as_object()) else { return new.clone() };
    let keys = old_fields.keys().chain(new_fields.keys()).filter(|key| old[key] != new[key]);
    Value::Object(keys.map(|key| (key.clone(), difference(&old[key], &new[key]))).collect())
}
