//! The variables that a ClusterClass's patches see.

use serde_json::{Map, Value, json};

use super::{
    class::Class,
    json::{is_empty, items, text},
};

/// Those of one part of a cluster. `entry` is the part's own in the topology, and `builtin` what it adds to the builtins.
pub(super) fn of_part(class: &Class, cluster: &Value, entry: &Value, mut builtin: Value) -> Value {
    let mut values = Map::new();
    for definition in items(&class.spec, "/variables") {
        let mut given = items(entry, "/variables/overrides").iter().chain(items(cluster, "/spec/topology/variables"));
        let given = given.find(|variable| variable["name"] == definition["name"]).unwrap_or(&Value::Null);
        let value = with_defaults(&given["value"], &definition["schema"]["openAPIV3Schema"]);
        if !value.is_null() {
            values.insert(text(definition, &["/name"]), value);
        }
    }
    builtin["cluster"] = of_cluster(class, cluster);
    values.insert("builtin".into(), without_gaps(builtin));
    values.into()
}

fn of_cluster(class: &Class, cluster: &Value) -> Value {
    let metadata = &cluster["metadata"];
    let network = &cluster["spec"]["clusterNetwork"];
    let mut labels = metadata["labels"].clone();
    labels["cluster.x-k8s.io/cluster-name"] = metadata["name"].clone();
    labels["topology.cluster.x-k8s.io/owned"] = "".into();
    json!({
        "name": metadata["name"],
        "namespace": metadata["namespace"],
        "metadata": {"labels": labels, "annotations": metadata["annotations"]},
        "topology": {
            "version": cluster["spec"]["topology"]["version"],
            "class": class.key.name,
            "classNamespace": class.key.namespace,
            "classRef": {"name": class.key.name, "namespace": class.key.namespace},
        },
        "network": {
            "serviceDomain": network["serviceDomain"],
            "services": network["services"]["cidrBlocks"],
            "pods": network["pods"]["cidrBlocks"],
        },
    })
}

/// A builtin that has no value is absent, and a template can ask for that.
fn without_gaps(value: Value) -> Value {
    let Value::Object(fields) = value else { return value };
    let filled = fields.into_iter().filter(|(_, field)| !is_empty(field));
    Value::Object(filled.map(|(key, field)| (key, without_gaps(field))).collect())
}

fn with_defaults(given: &Value, schema: &Value) -> Value {
    match if given.is_null() { &schema["default"] } else { given }.clone() {
        Value::Array(items) => items.iter().map(|item| with_defaults(item, &schema["items"])).collect(),
        Value::Object(mut fields) => {
            for key in schema["properties"].as_object().into_iter().flat_map(Map::keys) {
                fields.entry(key).or_insert(Value::Null);
            }
            let filled = fields.iter().map(|(key, field)| {
                (
                    key.clone(),
                    with_defaults(field, schema["properties"].get(key).unwrap_or(&schema["additionalProperties"])),
                )
            });
            Value::Object(filled.filter(|(_, field)| !field.is_null()).collect())
        }
        scalar => scalar,
    }
}
