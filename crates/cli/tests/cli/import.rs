//! `berth import`. Every conversion here is also checked for admission, and for being final.

mod capk;
mod classes;
mod fuzz;
mod kubermatic;

use serde_json::{Value, json};

use crate::harness::{self, berth};

const CAPK: &str = include_str!("import/capk.yaml");
const KUBERMATIC: &str = include_str!("import/kubermatic.yaml");

struct Imported {
    yaml: String,
    warnings: String,
}

impl Imported {
    fn objects(&self) -> Vec<Value> {
        serde_saphyr::from_multiple(&self.yaml).unwrap()
    }

    fn first(&self, kind: &str) -> Value {
        self.objects().into_iter().find(|object| object["kind"] == kind).unwrap_or_else(|| panic!("{}", self.yaml))
    }

    fn machine(&self) -> Value {
        self.first("BerthMachineTemplate")["spec"]["template"]["spec"].take()
    }

    #[track_caller]
    fn warns(&self, words: &str) {
        assert!(self.warnings.contains(words), "no {words:?} in:\n{}", self.warnings);
    }
}

#[track_caller]
fn import(input: &str) -> Imported {
    let run = berth("import", input);
    assert_eq!(run.status, 0, "{run:#?}");
    assert_eq!(berth("import", &run.stdout).stdout, run.stdout, "a second import changed it");
    if !run.stdout.contains("${") {
        assert_admissible(&run.stdout);
    }
    Imported { yaml: run.stdout, warnings: run.stderr }
}

/// `berth plan` holds Berth's kinds to their CRDs as it reads them.
#[track_caller]
fn assert_admissible(yaml: &str) {
    let own = yaml.split("---\n").filter(|document| document.contains("\nkind: Berth"));
    let run = berth("plan", own.map(|document| format!("---\n{document}")).collect::<String>() + &bystander());
    assert_eq!(run.status, 0, "{run:#?}");
}

fn bystander() -> String {
    harness::cluster("elm") + &harness::pool("elm", "other", 1, "1Gi", "") + &harness::host("h1", "east", "32Gi")
}

/// A KubevirtMachineTemplate whose VM has this instance spec.
fn template(name: &str, instance: &Value) -> String {
    let spec = json!({"virtualMachineTemplate": {"spec": {"template": {"spec": instance}}}});
    format!(
        "---\napiVersion: infrastructure.cluster.x-k8s.io/v1alpha1\nkind: KubevirtMachineTemplate\n\
        metadata: {{name: {name}}}\nspec: {{template: {{spec: {spec}}}}}\n"
    )
}

fn small_instance() -> Value {
    json!({
        "domain": {"cpu": {"cores": 2}, "memory": {"guest": "4Gi"}},
        "volumes": [{"name": "os", "containerDisk": {"image": "example.invalid/node:v1"}}],
    })
}

fn passed(machine: &Value) -> &Value {
    &machine["kubevirt"]["virtualMachineTemplate"]["spec"]["template"]["spec"]
}

#[test]
fn other_documents_keep_every_value() {
    let texts = [
        "no",
        "1.10",
        "0x1f",
        "1e3",
        "~",
        "",
        " padded ",
        "a: b",
        "a #b",
        "- a",
        "two\nlines",
        "ends\n",
        "blank\n\n",
        "\n leads",
        "a\n---\nb\n",
        "tab\there\n",
        "a\r\nb",
        "\u{1b}[31m",
        "\u{85}\u{202e}",
        "é😀",
        "\"'\\",
        "12:30",
        "echo ${A:-\"b\"} ${C}\n",
        "Var_0Var_ ${D}",
        "<<",
    ];
    let keyed: serde_json::Map<_, _> = texts.iter().map(|text| (format!("{text}k"), json!(text))).collect();
    let spec = json!({"texts": texts, "keyed": keyed, "rest": [null, 1, 1.5, true, [], {}, [[1], {"a": null}]]});
    let object = json!({"apiVersion": "example.com/v1", "kind": "Thing", "spec": spec, "status": {"ready": true}});
    let run = berth("import", object.to_string());
    assert_eq!((serde_saphyr::from_str::<Value>(&run.stdout).unwrap(), &*run.stderr), (object, ""));
    assert_eq!(berth("import", &run.stdout).stdout, run.stdout);
    assert!(!run.stdout.contains(['\u{1b}', '\u{85}', '\u{202e}', '\r']));
}

#[test]
fn the_form_of_the_input_does_not_show() {
    let expected = import(CAPK).yaml;
    let objects: Vec<Value> = serde_saphyr::from_multiple(CAPK).unwrap();
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string();
    let windows = format!("\u{feff}{}", CAPK.replace('\n', "\r\n"));
    for input in [list.into_bytes(), windows.encode_utf16().flat_map(u16::to_le_bytes).collect(), windows.into_bytes()]
    {
        assert_eq!(berth("import", input).stdout, expected);
    }
}

#[test]
fn files_and_directories_are_read_in_order() {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("a.yaml"), CAPK).unwrap();
    let run =
        harness::run(harness::command("import -f").arg(directory.path()).args(["-f", "-"]), KUBERMATIC.as_bytes());
    assert_eq!(run.stdout, format!("{}---\n{}", import(CAPK).yaml, import(KUBERMATIC).yaml));
}

#[test]
fn placeholders_keep_their_quotes_and_so_their_types() {
    let input = CAPK
        .replace("cores: 4", "cores: ${CORES:=2}")
        .replace("guest: 8Gi", "guest: \"${MEMORY}\"")
        .replace("replicas: 2", "replicas: ${COUNT}")
        .replace("[ReadWriteOnce]", "[${MODES}]")
        .replace("example.invalid/node:v1", "${IMAGE}")
        .replace("blue", "'${JSON}'");
    let yaml = import(&input).yaml;
    let expected = [
        ("cpus: ${CORES:=2}", "cpus: 4"),
        ("memory: \"${MEMORY}\"", "memory: 8Gi"),
        ("replicas: ${COUNT}", "replicas: 2"),
        ("accessModes: [${MODES}]", "accessModes:\n          - ReadWriteOnce"),
        ("image: \"${IMAGE}\"", "image: example.invalid/node:v1"),
        ("pool: '${JSON}'", "pool: blue"),
    ];
    assert_eq!(expected.iter().fold(yaml, |yaml, (line, filled)| yaml.replace(line, filled)), import(CAPK).yaml);
}

#[test]
fn secrets_pass_through_unless_they_are_the_old_providers() {
    let secret = |name: &str, key: &str, value: &str| {
        format!("---\napiVersion: v1\nkind: Secret\nmetadata: {{name: {name}}}\nstringData: {{{key}: {value}}}\n")
    };
    let headers =
        KUBERMATIC.replace("extraHeaders: [\"Authorization: hush-header\"]", "extraHeadersSecretRef: headers");
    let imported = import(
        &[
            format!("{CAPK}---\n{headers}"),
            secret("infra", "kubeconfig", "hush"),
            secret("oak-ssh-keys", "key", "hush"),
            secret("headers", "Authorization", "hush"),
            secret("templated", "kubeconfig", "${KUBECONFIG}"),
            secret("app", "password", "mine"),
        ]
        .concat(),
    );
    assert!(!imported.yaml.contains("hush") && !imported.warnings.contains("hush"), "{}", imported.yaml);
    assert!(imported.yaml.contains("password: mine") && imported.yaml.contains("${KUBECONFIG}"));
    imported.warns("Secret infra: left out");
    imported.warns("Secret app: passes through with its data");
}

#[test]
fn bad_input_names_the_place_and_prints_no_manifests() {
    for (input, expected) in [
        ("a: [".to_owned(), "not valid YAML"),
        ("some text".to_owned(), "<stdin>:1: expected a Kubernetes object"),
        ("metadata: {name: a}".to_owned(), "<stdin>:1: kind: this field is required"),
        (CAPK.replace("\nkind: KubevirtCluster", "\nkind: KubeVirtCluster"), "<stdin>:8: KubeVirtCluster oak: kind: "),
        (CAPK.replace("cores: 4", "cores: many"), "<stdin>:45: KubevirtMachineTemplate web: as a BerthMachineTemplate"),
        (CAPK.replace("memory: {guest: 8Gi}", ""), "set memory"),
        (
            CAPK.replace("virtualMachineTemplate", "vm"),
            "spec.template.spec.virtualMachineTemplate: this field is required",
        ),
        (KUBERMATIC.replace("kind: Machine", "kind: machine"), "write MachineDeployment"),
        (KUBERMATIC.replace("1500m", "lots"), "template.cpus: is not an amount of CPU; write it like 2"),
        (KUBERMATIC.replace("size: 10Gi", ""), "primaryDisk.size: this field is required"),
        (
            KUBERMATIC.replace("affinity: {}", "affinity: {podAffinityPreset: firm}"),
            "<stdin>:25: MachineDeployment web",
        ),
    ] {
        let run = berth("import", input);
        assert!(run.status == 2 && run.stdout.is_empty() && run.stderr.contains(expected), "{expected}: {run:#?}");
    }
}

#[test]
fn what_a_plan_would_refuse_is_not_passed_through() {
    for (document, cause) in [
        (
            "{apiVersion: cluster.x-k8s.io/v1beta2, kind: machinedeployment, metadata: {name: web}}",
            "did you mean MachineDeployment?",
        ),
        (
            "{apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster, metadata: {generateName: oak-}}",
            "metadata.name: this field is required",
        ),
    ] {
        for command in ["import", "plan"] {
            let run = berth(command, document);
            assert!(run.status == 2 && run.stderr.contains(cause) && run.stdout.is_empty(), "{run:#?}");
        }
    }
}
