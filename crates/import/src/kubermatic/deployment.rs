//! Everything outside the VM: Cluster API's MachineDeployment, and a kubeadm template for what the guest Node had.

use berth_api::keys::capi::{CLUSTER_NAME, DEPLOYMENT_NAME};
use berth_manifest::{Node, Style, join};

use super::settings::PROVIDER;
use crate::{converted::GROUP, notes::Notes};

const BOOTSTRAP_GROUP: &str = "bootstrap.cluster.x-k8s.io";
const NODE_LABELS: &str = "spec/template/spec/metadata/labels";
const REGISTRATION: &str = "joinConfiguration/nodeRegistration";
/// In Kubernetes' own domains, and yet a kubelet may set them.
const KUBELET_LABELS: [&str; 10] = [
    "beta.kubernetes.io/arch",
    "beta.kubernetes.io/instance-type",
    "beta.kubernetes.io/os",
    "failure-domain.beta.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone",
    "kubernetes.io/arch",
    "kubernetes.io/hostname",
    "kubernetes.io/os",
    "topology.kubernetes.io/region",
    "topology.kubernetes.io/zone",
];

/// Berth puts these on a pool's VMs too.
pub(super) fn pool_labels(cluster: &Node, name: &Node) -> Node {
    let mut labels = Node::default();
    labels.insert(CLUSTER_NAME, cluster.clone());
    labels.insert(DEPLOYMENT_NAME, name.clone());
    labels
}

/// `identity` is the name and namespace that all three objects share.
pub(super) fn convert(mut rest: Node, identity: &Node, cluster: &Node, notes: &mut Notes) -> [Node; 2] {
    let name = identity.at("name").cloned().unwrap_or_default();
    let reference =
        |group: &str, kind: &str| Node::of([("apiGroup", group.into()), ("kind", kind.into()), ("name", name.clone())]);
    let mut deployment = Node::of([
        ("apiVersion", "cluster.x-k8s.io/v1beta2".into()),
        ("kind", "MachineDeployment".into()),
        ("spec/clusterName", cluster.clone()),
        ("spec/replicas", Node::plain("1")),
        ("spec/template/spec/clusterName", cluster.clone()),
        ("spec/template/spec/bootstrap/configRef", reference(BOOTSTRAP_GROUP, "KubeadmConfigTemplate")),
        ("spec/template/spec/infrastructureRef", reference(GROUP, "BerthMachineTemplate")),
    ]);
    for (from, to) in [
        ("metadata", "metadata"),
        ("spec/replicas", "spec/replicas"),
        ("spec/paused", "spec/paused"),
        ("spec/minReadySeconds", "spec/template/spec/minReadySeconds"),
        ("spec/selector", "spec/selector"),
        ("spec/strategy", "spec/rollout/strategy"),
        ("spec/template/metadata/labels", "spec/template/metadata/labels"),
        ("spec/template/metadata/annotations", "spec/template/metadata/annotations"),
    ] {
        deployment.put_given(to, rest.take(from));
    }
    if let Some(replicas) = deployment.at_mut("spec/replicas") {
        *replicas = replicas.clone().styled(Style::Plain);
    }
    if deployment.has("spec/rollout/strategy") {
        deployment.put("spec/rollout/strategy/type", "RollingUpdate".into());
    }
    // Pools of several clusters can now share a namespace, so the old labels may no longer tell them apart.
    for path in ["spec/selector/matchLabels", "spec/template/metadata/labels"] {
        add_entries(&mut deployment, path, &pool_labels(cluster, &name));
    }
    rename_autoscaler_annotations(&mut deployment);
    if let Some(version) = rest.take_given("spec/template/spec/versions/kubelet") {
        let text = version.text().unwrap_or_default();
        let prefix = if text.starts_with(|first: char| first.is_ascii_digit()) { "v" } else { "" };
        deployment.put("spec/template/spec/version", version.with_text(&format!("{prefix}{text}")));
    }

    let config = kubeadm_config(&mut rest, &mut deployment, notes);
    let message = format!(
        "needs a Cluster named {} in its namespace, with a BerthCluster and a control plane; machines now join by kubeadm",
        cluster.text().unwrap_or_default()
    );
    notes.warn(0, "", message);
    notes.drop_field(
        &mut rest,
        &join(PROVIDER, "operatingSystemSpec"),
        "set the guest up in its image or KubeadmConfigTemplate",
    );
    for path in ["apiVersion", "kind", &join(PROVIDER, "cloudProvider")] {
        rest.take(path);
    }
    notes.drop_rest(&rest, "");
    let bootstrap = Node::of([
        ("apiVersion", format!("{BOOTSTRAP_GROUP}/v1beta2").as_str().into()),
        ("kind", "KubeadmConfigTemplate".into()),
        ("metadata", identity.clone()),
        ("spec/template/spec", config),
    ]);
    [bootstrap, deployment]
}

fn add_entries(object: &mut Node, path: &str, entries: &Node) {
    let mut map = object.take(path).unwrap_or_default();
    for (key, value) in entries.entries() {
        map.insert(key, value.clone());
    }
    object.put_given(path, Some(map));
}

fn rename_autoscaler_annotations(deployment: &mut Node) {
    let Some(annotations) = deployment.at_mut("metadata/annotations") else { return };
    for (key, value) in annotations.take_entries(|key, _| key.starts_with("cluster.k8s.io/cluster-api-autoscaler-")) {
        annotations.insert(&key.replacen("cluster.k8s.io", "cluster.x-k8s.io", 1), value);
    }
}

/// A kubelet that is given such a label does not start.
fn is_refused_by_kubelet(label: &str) -> bool {
    let domain = label.split_once('/').map_or("", |(domain, _)| domain);
    let is_under =
        |parent: &str| domain.strip_suffix(parent).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
    (is_under("kubernetes.io") || is_under("k8s.io"))
        && !is_under("node.kubernetes.io")
        && !is_under("kubelet.kubernetes.io")
        && !KUBELET_LABELS.contains(&label)
}

fn kubeadm_config(rest: &mut Node, deployment: &mut Node, notes: &mut Notes) -> Node {
    // Kubeadm's own default, written out since Cluster API refuses an empty template.
    let mut config = Node::of([(&join(REGISTRATION, "imagePullPolicy"), "IfNotPresent".into())]);
    config.put_given(&join(REGISTRATION, "taints"), rest.take("spec/template/spec/taints"));

    let labels = rest.take(NODE_LABELS).unwrap_or_default();
    let mut for_kubelet = Vec::new();
    let mut reserved = Node::default();
    for (key, value) in labels.entries() {
        if is_refused_by_kubelet(key) {
            let message =
                format!("{key} moves to the Machines; it reaches the Nodes only if Cluster API syncs its prefix");
            notes.warn(value.line, NODE_LABELS, message);
            reserved.insert(key, value.clone());
        } else {
            for_kubelet.push(format!("{key}={}", value.text().unwrap_or_default()));
        }
    }
    add_entries(deployment, "spec/template/metadata/labels", &reserved);
    if !for_kubelet.is_empty() {
        let argument = Node::of([("name", "node-labels".into()), ("value", for_kubelet.join(",").as_str().into())]);
        config.put(&join(REGISTRATION, "kubeletExtraArgs"), vec![argument].into());
    }

    let path = join(PROVIDER, "operatingSystem");
    let system = rest.take_given(&path);
    if let Some(system) = &system {
        notes.warn(
            system.line,
            &path,
            "dropped; nothing is installed at boot, so the image must have kubeadm and the kubelet",
        );
    }
    let system = system.as_ref().and_then(Node::text);
    if system == Some("flatcar") {
        config.put("format", "ignition".into());
    }
    let path = join(PROVIDER, "sshPublicKeys");
    if let Some(keys) = rest.take_given(&path) {
        let user = match system {
            Some("flatcar") => "core",
            Some("rhel") => "cloud-user",
            Some("rockylinux") => "rocky",
            _ => "ubuntu",
        };
        notes.warn(keys.line, &path, format!("moved to the user {user}, who may sudo, in the KubeadmConfigTemplate"));
        let user =
            Node::of([("name", user.into()), ("sudo", "ALL=(ALL) NOPASSWD:ALL".into()), ("sshAuthorizedKeys", keys)]);
        config.put("users", vec![user].into());
    }
    config
}
