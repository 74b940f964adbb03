//! Cluster API's controllers as Pods, from their own kustomizations, for a cluster that reaches no registry.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{pki::Pair, programs::Programs};
use crate::{
    manifests::{self, Object, merge},
    objects::object,
};

/// The components of one provider, with the image that `hack/kind/images.sh` makes. In place of cert-manager's work,
/// they have a certificate.
pub(crate) fn components(programs: &Programs, provider: &str) -> Result<Vec<Value>> {
    let kustomization = programs.cache.join("cluster-api").join(provider).join("default");
    let output = programs.tool("kubectl").arg("kustomize").arg(kustomization).output()?;
    ensure!(output.status.success(), "cannot kustomize {provider}: {}", String::from_utf8_lossy(&output.stderr));
    let mut objects = manifests::parse(str::from_utf8(&output.stdout)?)?;

    let wanted = objects.iter().find(|object| object["kind"] == "Certificate").context("it asks for no certificate")?;
    let authority = Pair::authority()?;
    let secret = json!({
        "metadata": {"namespace": wanted.namespace()},
        "type": "kubernetes.io/tls",
        "stringData": authority.issue(wanted.text("/spec/dnsNames/0"))?.secret_data(),
    });
    objects.push(object("v1", "Secret", wanted.text("/spec/secretName"), secret));

    let trust = json!({"clientConfig": {"caBundle": authority.bundle()}});
    for object in &mut objects {
        for webhook in object.get_mut("webhooks").and_then(Value::as_array_mut).into_iter().flatten() {
            merge(webhook, trust.clone());
        }
        if let Some(converter) = object.pointer_mut("/spec/conversion/webhook") {
            merge(converter, trust.clone());
        }
        if let Some(container) = object.pointer_mut("/spec/template/spec/containers/0") {
            run_locally(container, provider);
        }
    }
    Ok(objects)
}

/// With a Lease or a liveness probe, a controller would end whenever a busy machine stalls it.
fn run_locally(container: &mut Value, provider: &str) {
    let args: Vec<_> = container.list("/args").iter().filter(|arg| *arg != "--leader-elect").cloned().collect();
    let image = format!("localhost/capi-{provider}:lab");
    merge(container, json!({"image": image, "imagePullPolicy": "Never", "args": args, "livenessProbe": null}));
}
