//! Reading a cluster, against a stand-in that only lists objects.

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
            let (code, body) = match is_forbidden(path) {
                true => (403, json!({"status": "Failure", "reason": "Forbidden", "message": "forbidden", "code": 403})),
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
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, kubeconfig).unwrap();
    run(command("plan -o json -f - --kubeconfig").arg(file.path()), overlay.as_bytes())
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
