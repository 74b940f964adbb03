//! Compiles a schema's CEL rules. kube's parser lacks optional chaining, so that is first spelt out with `has`.

use std::sync::LazyLock;

use kube::core::cel::{CompiledSchema, compile_schema};
use regex::{Captures, Regex};
use serde_json::Value;

/// A path with optional steps, and the call that ends it.
static CHAIN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(\w+(?:\.\w+)*)((?:\.\?\w+)+)\.(?:hasValue\(\)|orValue\(([^()]*)\))").expect("the pattern is valid")
});

pub(crate) fn compile(schema: &Value) -> CompiledSchema {
    let mut schema = schema.clone();
    rewrite(&mut schema);
    compile_schema(&schema)
}

fn rewrite(schema: &mut Value) {
    let rules = schema.get_mut("x-kubernetes-validations").and_then(Value::as_array_mut);
    if let Some(rules) = rules {
        // A file has no earlier version to compare with.
        rules.retain(|rule| rule["rule"].as_str().is_some_and(|text| !text.contains("oldSelf")));
        for rule in rules {
            rule["rule"] = without_optionals(rule["rule"].as_str().unwrap_or_default()).into();
        }
    }
    schema.as_object_mut().into_iter().flatten().for_each(|(_, child)| rewrite(child));
}

fn without_optionals(rule: &str) -> String {
    let spell_out = |chain: &Captures| {
        let mut path = chain[1].to_owned();
        let mut tests = Vec::new();
        for step in chain[2].split(".?").skip(1) {
            path = format!("{path}.{step}");
            tests.push(format!("has({path})"));
        }
        match chain.get(3) {
            Some(fallback) => format!("({} ? {path} : {})", tests.join(" && "), fallback.as_str()),
            None => format!("({})", tests.join(" && ")),
        }
    };
    CHAIN.replace_all(rule, spell_out).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn errors(schema: &CompiledSchema) -> Vec<String> {
        let children =
            schema.properties.values().chain(schema.items.as_deref()).chain(schema.additional_properties.as_deref());
        schema.compilation_errors().into_iter().map(ToString::to_string).chain(children.flat_map(errors)).collect()
    }

    /// A rule that does not compile is skipped without a word, so a new one must not slip past.
    #[test]
    fn every_rule_of_the_definitions_compiles() {
        for version in berth_api::crds().into_iter().flat_map(|crd| crd.spec.versions) {
            let schema = serde_json::json!(version.schema.unwrap().open_api_v3_schema);
            assert_eq!(errors(&compile(&schema)), [""; 0]);
        }
    }
}
