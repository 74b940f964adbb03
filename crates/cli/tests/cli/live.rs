//! Reading a cluster, against a stand-in that only serves objects.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpListener,
};

use serde_json::{Value, json};

use crate::harness::*;

/// Serves `fleet` from the namespace `red`, refusing the paths that `is_forbidden`. Returns a kubeconfig.
fn serve(fleet: &str, is_forbidden: fn(&str) -> bool) -> String {
    let objects: Vec<Value> =
        serde_saphyr::from_multiple(&fleet.replace("metadata: {", "metadata: {namespace: red, ")).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let head: Vec<_> =
                BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            let Some(path) = head.first().and_then(|line| line.split([' ', '?']).nth(1)) else { continue };
            let is_listed =
                |object: &&Value| path.ends_with(&format!("/{}s", object["kind"].as_str().unwrap().to_lowercase()));
            let is_named = |object: &&Value| {
                let kind = object["kind"].as_str().unwrap().to_lowercase();
                let name = &object["metadata"]["name"];
                path.ends_with(&format!("/{kind}s/{}", name.as_str().unwrap()))
            };
            let (code, body) = match is_forbidden(path) {
                true => (403, json!({"status": "Failure", "reason": "Forbidden", "message": "forbidden", "code": 403})),
                false if let Some(found) = objects.iter().find(is_named) => (200, found.clone()),
                false => (200, json!({"metadata": {}, "items": objects.iter().filter(is_listed).collect::<Vec<_>>()})),
            };
            _ = write!(&stream, "HTTP/1.1 {code} -\r\nConnection: close\r\n\r\n{body}");
        }
    });
    let context = json!({"name": "lab", "context": {"cluster": "lab", "namespace": "red"}});
    let cluster = json!({"name": "lab", "cluster": {"server": format!("http://{address}")}});
    json!({"current-context": "lab", "contexts": [context], "clusters": [cluster]}).to_string()
}

fn live_fleet() -> String {
    small_fleet().replace("schedulable: true", "schedulable: 'true'")
}

fn plan(kubeconfig: &str, overlay: &str) -> Run {
    plan_as("json", kubeconfig, overlay)
}

fn plan_as(format: &str, kubeconfig: &str, overlay: &str) -> Run {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, kubeconfig).unwrap();
    run(command(&format!("plan -o {format} -f - --kubeconfig")).arg(file.path()), overlay.as_bytes())
}

#[test]
fn a_file_is_laid_over_the_live_object() {
    let kubeconfig = serve(&live_fleet(), |_| false);
    assert_eq!(plan(&kubeconfig, "").json()["pools"][0]["hosts"], json!({"h1": 2}));
    // With no replicas of its own, the file leaves the live count alone.
    let larger = plan(&kubeconfig, &pool("oak", "web", 0, "24Gi", "").replace("replicas: 0", "")).json();
    assert_eq!((&larger["pools"][0]["placed"], &larger["pools"][0]["replicas"]), (&json!(1), &json!(2)));
}

#[test]
fn a_role_for_one_namespace_gets_a_plan_and_a_warning() {
    let run = plan(&serve(&live_fleet(), |path| !path.contains("/namespaces/red/")), "");
    assert!(run.status == 0 && run.stderr.contains("capacity not checked"), "{run:#?}");
}

#[test]
fn another_infrastructure_cluster_is_read_through_its_secret() {
    let management = live_fleet().replace("spec: {}", "spec: {infrastructure: {kubeconfigSecretName: infra}}");
    let management = serve(&management, |_| false);
    let secret = |kubeconfig: &str| {
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "infra"}, "stringData": {"value": kubeconfig}}).to_string()
    };
    let infrastructure = serve(&live_fleet().replace("h1", "far"), |_| false);
    assert_eq!(plan(&management, &secret(&infrastructure)).json()["pools"][0]["hosts"], json!({"far": 2}));

    let broken = plan(&management, &secret("users: [token: hunter2"));
    assert!(
        broken.status == 2 && broken.stderr.contains("Secret red/infra") && !broken.stderr.contains("hunter2"),
        "{broken:#?}"
    );
}

#[test]
fn a_silent_site_is_asked_once_and_hides_no_other_cluster_from_status() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let context = json!({"name": "far", "context": {"cluster": "far"}});
    let far = json!({"name": "far", "cluster": {"server": format!("http://{}", silent.local_addr().unwrap())}});
    let kubeconfig = json!({"current-context": "far", "contexts": [context], "clusters": [far]}).to_string();
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "infra"}, "stringData": {"value": kubeconfig}});
    let elm = cluster("elm").replace("spec: {}", "spec: {infrastructure: {kubeconfigSecretName: infra}}");
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, serve(&(live_fleet() + &elm), |_| false)).unwrap();
    let status = |flags: &str| {
        run(command(&format!("status {flags} -f - --kubeconfig")).arg(file.path()), secret.to_string().as_bytes())
    };
    silent.set_nonblocking(true).unwrap();
    let calls = || silent.incoming().map_while(Result::ok).count();

    assert_eq!((status("--cluster oak").status, calls()), (0, 0));
    let all = status("-o json");
    let report = all.json();
    assert_eq!(
        (all.status, &report["problems"][0]["topic"], &report["pools"][0]["cluster"]),
        (1, &json!("Site"), &json!("oak"))
    );
    assert_eq!(calls(), 1);
}

/// A machine of 8Gi that runs on h1, in the pool that `label` names.
fn running(name: &str, label: &str) -> String {
    format!(
        "---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Machine
metadata: {{name: {name}, labels: {{{label}}}, ownerReferences: [{{apiVersion: cluster.x-k8s.io/v1beta2, kind: MachineSet, name: s, uid: u}}]}}
spec: {{clusterName: oak, infrastructureRef: {{kind: BerthMachine, name: {name}}}}}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: BerthMachine
metadata: {{name: {name}, annotations: {{berth.cluster.x-k8s.io/zone: east, berth.cluster.x-k8s.io/decision: '{{\"vm\": \"{name}\"}}'}}}}
spec: {{cpus: 2, memory: 8Gi, image: example.invalid/node:v1, architecture: amd64, providerID: p}}
status: {{host: h1}}
"
    )
}

/// Both machines of `web` run in east, which has room for one more, and west has room for seven.
fn running_fleet() -> String {
    let group = "---
{apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1, kind: VirtualMachineGroup, metadata: {name: oak},
 spec: {pools: [{kind: MachineDeployment, name: web, zone: east, inUse: true}]}}
";
    let machines = ["web-a", "web-b"].map(|name| running(name, "cluster.x-k8s.io/deployment-name: web")).concat();
    live_fleet() + &host("h2", "west", "64Gi").replace("true", "'true'") + group + &machines
}

/// The pool `web` with a new template, and one more line of its Machines' spec.
fn web(replicas: u32, memory: &str, extra: &str) -> String {
    let renamed = pool("oak", "web", replicas, memory, "").replacen("name: web", "name: web-2", 1);
    renamed.replace("Template, name: web}", &format!("Template, name: web-2}}\n      {extra}"))
}

#[test]
fn an_edit_shows_what_rolls_grows_shrinks_or_moves_and_fails_if_a_rollout_would_block() {
    let kubeconfig = serve(&running_fleet(), |_| false);
    let same = |replicas| pool("oak", "web", replicas, "8Gi", "");
    let rolls = |causes: &[&str], reason: Option<&str>| json!({"causes": causes, "finishes": reason.is_none(), "reason": reason});
    let template = "template web to web-2";
    for (edit, status, expected) in [
        (same(2), 0, json!(null)),
        (same(3), 0, json!({"added": 1, "removed": 0, "new": false, "rollout": null, "zone": null})),
        (same(1), 0, json!({"added": 0, "removed": 1})),
        (pool("oak", "db", 2, "8Gi", ""), 0, json!({"name": "db", "added": 2, "new": true})),
        (same(2) + "      version: v1.35.0\n", 0, json!({"rollout": rolls(&["version none to v1.35.0"], None)})),
        (web(2, "10Gi", ""), 0, json!({"rollout": rolls(&[template], None)})),
        (web(2, "12Gi", ""), 1, json!({"rollout": rolls(&[template], Some("InsufficientCapacity"))})),
        (web(2, "16Gi", "failureDomain: west"), 0, json!({"zone": {"from": "east", "to": "west"}})),
    ] {
        let run = plan(&kubeconfig, &edit);
        let mut change = run.json()["changes"][0].clone();
        assert_eq!((run.status, change.is_null(), run.stderr.as_str()), (status, expected.is_null(), ""), "{run:#?}");
        change.pointer_mut("/rollout").and_then(Value::as_object_mut).map(|rollout| rollout.remove("message"));
        for (field, value) in expected.as_object().into_iter().flatten() {
            assert_eq!(&change[field], value, "{run:#?}");
        }
    }
    assert!(plan(&kubeconfig, &pool("oak", "web", 2, "9Gi", "")).stderr.contains("a template cannot be edited"));
}

#[test]
fn a_control_plane_rolls_for_its_settings_in_either_spelling_and_for_its_topologys_version() {
    let control_plane = |config: &str| {
        format!(
            "---\n{{apiVersion: controlplane.cluster.x-k8s.io/v1beta2, kind: KubeadmControlPlane, metadata: {{name: cp}},
 spec: {{version: v1.34.0, machineTemplate: {{infrastructureRef: {{kind: BerthMachineTemplate, name: web}}}},
        kubeadmConfigSpec: {config}}}}}\n"
        )
    };
    let topology = |rest: &str| {
        let references = "spec: {controlPlaneRef: {kind: KubeadmControlPlane, name: cp}, infrastructureRef";
        cluster("oak").replace(
            "spec: {infrastructureRef",
            &references.replace("{controlP", &format!("{{topology: {{{rest}}}, controlP")),
        )
    };
    let live = live_fleet().replace(&cluster("oak"), &topology("version: v1.34.0")).replace("32Gi", "64Gi")
        + &control_plane("{format: cloud-config, extraArgs: [{name: v, value: '2'}]}")
        + &running("cp-a", "cluster.x-k8s.io/control-plane: ''");
    let kubeconfig = serve(&live, |_| false);
    for (edit, causes, warnings) in [
        (control_plane("{extraArgs: {v: '2'}, files: []}"), json!(null), 0),
        (control_plane("{extraArgs: {v: '3'}}"), json!(["bootstrap settings"]), 0),
        (control_plane("{}"), json!(["bootstrap settings"]), 0),
        (topology("version: v1.35.0"), json!(["version v1.34.0 to v1.35.0"]), 1),
        (topology("version: v1.34.0, variables: [{name: a, value: 1}]"), json!(null), 1),
    ] {
        let run = plan(&kubeconfig, &edit);
        let found = (run.json()["changes"][0]["rollout"]["causes"].clone(), run.stderr.lines().count());
        assert_eq!(found, (causes, warnings), "{edit}: {run:#?}");
    }
}

#[test]
fn the_plan_suits_a_pull_request_and_users_text_stays_text() {
    let kubeconfig = serve(&running_fleet(), |_| false);
    let hostile = pool("oak", "'[a](http://b)|@c<d>'", 0, "1Gi", "").replace("MachineDeployment", "MachinePool");
    for format in ["markdown", "table"] {
        insta::assert_snapshot!(format, plan_as(format, &kubeconfig, &(web(3, "12Gi", "") + &hostile)).stdout);
    }
}
