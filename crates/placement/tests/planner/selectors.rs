use berth_placement::*;
use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

const KEYS: [&str; 2] = ["x", "y"];
const VALUES: [&str; 5] = ["", "1", "02", "3", "a"];
const NAMES: [&str; 2] = ["ash", "elm"];

/// Kubernetes' definition, with no simplification.
fn literally_matches(terms: &[SelectorTerm], host: &Host) -> bool {
    let holds = |Requirement { operator, values, .. }: &Requirement, actual: Option<&String>| {
        let numbers = || actual?.parse::<i64>().ok().zip(values[0].parse::<i64>().ok());
        match operator.as_str() {
            "In" => actual.is_some_and(|actual| values.contains(actual)),
            "NotIn" => actual.is_none_or(|actual| !values.contains(actual)),
            "Exists" => actual.is_some(),
            "DoesNotExist" => actual.is_none(),
            "Gt" => numbers().is_some_and(|(actual, bound)| actual > bound),
            _ => numbers().is_some_and(|(actual, bound)| actual < bound),
        }
    };
    terms.iter().filter(|term| **term != SelectorTerm::default()).any(|term| {
        term.match_expressions.iter().all(|requirement| holds(requirement, host.labels.get(&requirement.key)))
            && term.match_fields.iter().all(|requirement| holds(requirement, Some(&host.id.node.to_string())))
    })
}

fn requirement(key: &str, operator: &str, values: &[&str]) -> Requirement {
    Requirement {
        key: key.into(),
        operator: operator.into(),
        values: values.iter().map(|value| (*value).into()).collect(),
    }
}

fn terms() -> impl Strategy<Value = Vec<SelectorTerm>> {
    let operators = select(&["In", "In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"][..]);
    let on_label = (select(&KEYS[..]), operators, vec(select(&VALUES[..]), 1..4)).prop_map(
        |(key, operator, values)| match operator {
            "In" | "NotIn" => requirement(key, operator, &values),
            "Gt" | "Lt" => requirement(key, operator, &values[..1]),
            _ => requirement(key, operator, &[]),
        },
    );
    let on_name = (select(&["In", "NotIn"][..]), select(&NAMES[..]))
        .prop_map(|(operator, name)| requirement("metadata.name", operator, &[name]));
    let fields = prop_oneof![3 => Just(Vec::new()), 1 => vec(on_name, 1..3)];
    vec(
        (vec(on_label, 0..3), fields)
            .prop_map(|(match_expressions, match_fields)| SelectorTerm { match_expressions, match_fields }),
        1..5,
    )
}

fn every_host() -> impl Iterator<Item = Host> {
    let values = || VALUES.into_iter().map(Some).chain([None]);
    let label_sets = values().flat_map(move |x| values().map(move |y| KEYS.into_iter().zip([x, y])));
    label_sets.flat_map(|labels| {
        let labels: Labels = labels.filter_map(|(key, value)| Some((key.into(), value?.into()))).collect();
        NAMES.map(|name| Host { id: name.into(), labels: labels.clone().into(), ..Host::default() })
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn simplified_selectors_match_the_same_hosts(originals in vec(terms(), 1..4)) {
        let mut parsed: Vec<_> = originals.iter().map(|terms| Selector::parse(terms).unwrap()).collect();
        let all = Selector::intersection(&parsed).unwrap();
        let written = all.to_terms();
        for host in every_host() {
            let expected = originals.iter().all(|terms| literally_matches(terms, &host));
            prop_assert_eq!(all.matches(&host), expected);
            prop_assert_eq!(written.as_ref().map_or(all.is_anywhere(), |terms| literally_matches(terms, &host)), expected);
        }
        parsed.reverse();
        prop_assert_eq!(&Selector::intersection(&parsed).unwrap(), &all);
        prop_assert!(written.is_none_or(|terms| Selector::parse(&terms) == Ok(all)));
    }
}

#[test]
fn an_invalid_selector_is_named_by_its_path() {
    let term = SelectorTerm { match_expressions: vec![requirement("x", "In", &["a b"])], match_fields: Vec::new() };
    let error = Selector::parse(&[SelectorTerm::default(), term]).unwrap_err();
    assert_eq!(error.to_string(), r#"nodeSelectorTerms[1].matchExpressions[0]: "a b" is not a label value"#);
}

#[test]
#[ignore = "needs the reference data; see docs/testing.md"]
fn reference_selector_cases_get_the_real_schedulers_answers() {
    let path = std::env::var("REFERENCE_DIR").unwrap() + "/cases/node-selector.json";
    let file: serde_json::Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let cases = file["cases"].as_array().unwrap();
    assert!(!cases.is_empty());
    for case in cases {
        let parse = |selector: &serde_json::Value| {
            Selector::parse(
                &serde_json::from_value::<Vec<_>>(selector["nodeSelectorTerms"].clone()).unwrap_or_default(),
            )
        };
        let parsed: Result<Vec<_>, _> = case["selectors"].as_array().unwrap().iter().map(parse).collect();
        assert_eq!(parsed.is_err(), case["rejected"], "{}", case["name"]);
        let all = parsed.map_or(Selector::nowhere(), |parsed| Selector::intersection(&parsed).unwrap());
        let hosts = case["nodes"].as_array().unwrap().iter().map(|node| Host {
            id: node["name"].as_str().unwrap().into(),
            labels: serde_json::from_value(node["labels"].clone()).unwrap(),
            ..Host::default()
        });
        let eligible: Vec<_> = hosts.filter(|host| all.matches(host)).map(|host| host.id.node).collect();
        assert_eq!(serde_json::json!(eligible), case["eligible"], "{}", case["name"]);
    }
}
