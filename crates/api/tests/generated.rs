//! Keeps `config/crd` and the reference pages in step with the types. `make generate` rewrites them.

use std::{fmt::Write, fs, path::Path};

use berth_api::{
    ConditionType, Reason, WarningCode, crds,
    providers::{DomainChoice, PROVIDERS, Provider, Removal},
};
use serde_json::Value;

const NOTICE: &str = "Generated from crates/api by `make generate`. Do not edit.";

fn assert_current(path: &str, expected: &str) {
    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path);
    if std::env::var_os("BERTH_GENERATE").is_some() {
        fs::write(&file, expected).expect("the file can be written");
    }
    assert!(fs::read_to_string(&file).is_ok_and(|found| found == expected), "{path} is stale; run `make generate`");
}

#[test]
fn crds_are_current() {
    let mut kustomization = format!("# {NOTICE}\nresources:\n");
    for crd in crds() {
        let name = format!("{}.yaml", crd.spec.names.plural);
        assert_current(
            &format!("config/crd/{name}"),
            &format!("# {NOTICE}\n{}", serde_saphyr::to_string(&crd).unwrap()),
        );
        writeln!(kustomization, "  - {name}").unwrap();
    }
    assert_current("config/crd/kustomization.yaml", &kustomization);
}

#[test]
fn the_api_reference_is_current() {
    let mut page = format!("<!-- {NOTICE} -->\n# API reference\n\n");
    page += "All kinds are namespaced, in `infrastructure.cluster.x-k8s.io/v1alpha1`. `kubectl explain` shows the same text.\n";
    for crd in crds() {
        let schema = serde_json::to_value(&crd.spec.versions[0].schema).unwrap()["openAPIV3Schema"].take();
        write!(page, "\n## {}\n\n{}\n\n", crd.spec.names.kind, schema["description"].as_str().unwrap()).unwrap();
        page += "| Field | Type | Description |\n|---|---|---|\n";
        let mut rules = Vec::new();
        describe_fields("", &schema, &mut page, &mut rules);
        if !rules.is_empty() {
            write!(page, "\nAdmission refuses an object with these messages:\n\n{}", rules.concat()).unwrap();
        }
    }
    assert_current("docs/api.md", &page);
}

fn describe_fields(path: &str, schema: &Value, page: &mut String, rules: &mut Vec<String>) {
    for rule in schema["x-kubernetes-validations"].as_array().into_iter().flatten() {
        let at = format!("{path}{}", rule["fieldPath"].as_str().unwrap_or(""));
        let at = if at.is_empty() { at } else { format!("`{}`: ", &at[1..]) };
        rules.push(format!("- {at}{}\n", rule["message"].as_str().unwrap_or("")));
    }
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let path = format!("{path}.{name}");
        let description = field["description"].as_str().unwrap_or_else(|| panic!("{path} has no documentation"));
        let is_required =
            schema["required"].as_array().is_some_and(|required| required.contains(&name.as_str().into()));
        let notes = [
            is_required.then(|| "required".into()),
            field.get("default").map(|default| format!("default `{default}`")),
        ];
        let notes: String = notes.into_iter().flatten().map(|note: String| format!(", {note}")).collect();
        page.push_str(&format!("| `{}` | {}{notes} | {description} |\n", &path[1..], type_of(field)));
        // These are described elsewhere: by the kind that the template makes, by Kubernetes or by KubeVirt.
        let is_borrowed =
            ["conditions", "nodeAffinity", "labelSelector", "virtualMachineTemplate"].contains(&name.as_str());
        match field.get("items") {
            _ if is_borrowed || path == ".spec.template.spec" => {}
            Some(items) => describe_fields(&format!("{path}[]"), items, page, rules),
            None => describe_fields(&path, field, page, rules),
        }
    }
}

fn type_of(field: &Value) -> String {
    match (field["enum"].as_array(), field["type"].as_str(), field["minimum"].as_f64().zip(field["maximum"].as_f64())) {
        (Some(values), ..) => {
            let names = values.iter().filter_map(Value::as_str).filter(|name| !name.is_empty());
            names.map(|name| format!("`{name}`")).collect::<Vec<_>>().join(" or ")
        }
        (_, Some("array"), _) => format!("list of {}", type_of(&field["items"])),
        (_, Some("object"), _) if field.get("additionalProperties").is_some() => "map".into(),
        (_, Some(_), Some((least, most))) if most < 1e9 => format!("{least} to {most}"),
        (_, Some(name), _) => name.into(),
        (_, None, _) => "quantity".into(),
    }
}

#[test]
fn the_table_of_conditions_is_current() {
    let mut page = format!("<!-- {NOTICE} -->\n# Conditions\n\n| Type | Where, and what True means |\n|---|---|\n");
    ConditionType::ALL.iter().for_each(|(name, text)| writeln!(page, "| `{name}` |{text} |").unwrap());
    page += "\n## Reasons\n\nThe same words appear in events, in a group's `status.pools` and in `berth plan`.\n\n";
    page += "| Reason | What it means, and what to do |\n|---|---|\n";
    Reason::ALL.iter().for_each(|(name, text)| writeln!(page, "| `{name}` |{text} |").unwrap());
    page += "\n## Warnings\n\nThe command line ends each warning with its code. `berth plan --strict --allow CODE` lets it pass.\n\n";
    page += "| Code | What it means |\n|---|---|\n";
    WarningCode::ALL.iter().for_each(|(name, text)| writeln!(page, "| `{name}` |{text} |").unwrap());
    assert_current("docs/conditions.md", &page);
}

#[test]
fn the_table_of_control_planes_is_current() {
    let path = "docs/control-planes.md";
    let written = fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)).unwrap();
    let [start, end] =
        ["<!-- This table is generated from crates/api by `make generate`. -->\n", "\n<!-- End of the table. -->"];
    let mut page = format!("{}{start}", written.split_once(start).unwrap().0);
    page += "| Kind | A new Machine's zone | Node | More ports | Remediates | A rollout removes | Surge | Checked against |\n";
    page += "|---|---|---|---|---|---|---|---|\n";
    for Provider { kind, release, zones, node_label, ports, remediates, removal, surge_field, .. } in PROVIDERS {
        let zone = match zones {
            DomainChoice::FewestUpToDate => "fewest up-to-date Machines",
            DomainChoice::Fewest => "fewest Machines",
            DomainChoice::Random => "random, so Berth chooses",
        };
        let node = node_label.map_or("always".into(), |label| format!("only with the label `{label}`"));
        let ports = Vec::from_iter(ports.iter().map(|(_, port)| port.to_string())).join(", ");
        let remediates = if remediates { "yes" } else { "no" };
        let removed = match removal {
            Removal::FullestDomain => "one from the fullest zone",
            Removal::Oldest => "the oldest",
        };
        let surge = surge_field.map_or("always one".into(), |field| format!("by `{field}`"));
        writeln!(page, "| `{kind}` | {zone} | {node} | {ports} | {remediates} | {removed} | {surge} | {release} |")
            .unwrap();
    }
    assert_current(path, &format!("{page}{end}{}", written.split_once(end).unwrap().1));
}
