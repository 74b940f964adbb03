//! An API server, spoken to in plain JSON.

use std::path::Path;

use anyhow::{Context, Result};
use futures::{Stream, StreamExt, TryStreamExt};
use kube::{
    Client, Config,
    api::{
        ApiResource, DeleteParams, DynamicObject, GetParams, GroupVersionKind, ListParams, Patch, PatchParams,
        PostParams,
    },
    config::{KubeConfigOptions, Kubeconfig},
    core::Request,
    runtime::{WatchStreamExt, watcher},
};
use serde_json::{Value, json};

use crate::manifests::{Object, difference};

/// The kinds that the lab reads by name. A star marks those that have no namespace, and a suffix VM Operator's
/// namesakes.
const KINDS: [(&str, &str); 25] = [
    ("bootstrap.cluster.x-k8s.io/v1beta2", "KubeadmConfigTemplate"),
    ("apiregistration.k8s.io/v1", "*APIService"),
    ("coordination.k8s.io/v1", "Lease"),
    ("topology.tanzu.vmware.com/v1alpha1", "Zone *AvailabilityZone"),
    (
        "vmoperator.vmware.com/v1alpha5",
        "VirtualMachine.vmoperator VirtualMachineGroup.vmoperator VirtualMachineClass VirtualMachineService \
         VirtualMachineSetResourcePolicy",
    ),
    (
        "v1",
        "ConfigMap Event *Namespace *Node *PersistentVolume PersistentVolumeClaim Pod ResourceQuota Secret Service ServiceAccount",
    ),
    ("apps/v1", "Deployment"),
    ("apiextensions.k8s.io/v1", "*CustomResourceDefinition"),
    (
        "admissionregistration.k8s.io/v1",
        "*MutatingWebhookConfiguration *ValidatingWebhookConfiguration *ValidatingAdmissionPolicy \
         *ValidatingAdmissionPolicyBinding",
    ),
    ("rbac.authorization.k8s.io/v1", "*ClusterRole *ClusterRoleBinding Role RoleBinding"),
    ("policy/v1", "PodDisruptionBudget"),
    ("storage.k8s.io/v1", "*CSIDriver *CSINode *StorageClass *VolumeAttachment"),
    ("scheduling.k8s.io/v1", "*PriorityClass"),
    ("cluster.x-k8s.io/v1beta2", "Cluster ClusterClass Machine MachineDeployment MachineHealthCheck MachineSet"),
    ("controlplane.cluster.x-k8s.io/v1beta2", "KubeadmControlPlane LabControlPlane"),
    ("controlplane.cluster.x-k8s.io/v1beta1", "K0sControlPlane RKE2ControlPlane"),
    ("controlplane.cluster.x-k8s.io/v1alpha2", "KamajiControlPlane"),
    ("controlplane.cluster.x-k8s.io/v1alpha3", "TalosControlPlane"),
    (
        "infrastructure.cluster.x-k8s.io/v1alpha1",
        "BerthCluster BerthMachine BerthMachineTemplate VirtualMachineGroup KubevirtCluster KubevirtMachine KubevirtMachineTemplate",
    ),
    ("ipam.cluster.x-k8s.io/v1beta2", "IPAddress IPAddressClaim"),
    ("ipam.cluster.x-k8s.io/v1alpha2", "InClusterIPPool"),
    ("k8s.cni.cncf.io/v1", "NetworkAttachmentDefinition"),
    ("kubevirt.io/v1", "KubeVirt VirtualMachine VirtualMachineInstance VirtualMachineInstanceMigration"),
    ("instancetype.kubevirt.io/v1beta1", "VirtualMachineInstancetype *VirtualMachineClusterInstancetype"),
    ("cdi.kubevirt.io/v1beta1", "DataSource DataVolume"),
];

/// An API server. Objects are named by kind and `namespace/name`, or by the name alone if they have no namespace.
#[derive(Clone)]
pub struct Api(Client);

pub(crate) fn resource(version: &str, kind: &str) -> ApiResource {
    let (group, version) = version.split_once('/').unwrap_or(("", version));
    let kind = GroupVersionKind::gvk(group, version, kind);
    match kind.kind.as_str() {
        "NetworkAttachmentDefinition" => ApiResource::from_gvk_with_plural(&kind, "network-attachment-definitions"),
        _ => ApiResource::from_gvk(&kind),
    }
}

pub(crate) fn known(kind: &str) -> ApiResource {
    let entry = KINDS.iter().find(|(_, kinds)| kinds.split(' ').any(|known| known.trim_start_matches('*') == kind));
    resource(entry.map_or("v1", |(version, _)| version), kind.trim_end_matches(".vmoperator"))
}

fn path(resource: &ApiResource, namespace: &str) -> Request {
    let has_none =
        KINDS.iter().any(|(_, kinds)| kinds.split(' ').any(|known| known.strip_prefix('*') == Some(&resource.kind)));
    Request::new(<DynamicObject as kube::Resource>::url_path(
        resource,
        Some(namespace).filter(|name| !name.is_empty() && !has_none),
    ))
}

fn path_of(object: &Value) -> Request {
    let namespace = Some(object.namespace()).filter(|namespace| !namespace.is_empty()).unwrap_or("default");
    path(&resource(object.text("/apiVersion"), object.text("/kind")), namespace)
}

fn split(key: &str) -> (&str, &str) {
    key.split_once('/').unwrap_or(("", key))
}

/// Turns one kind of refusal into `None`.
fn unless(code: u16, answer: kube::Result<Value>) -> Result<Option<Value>> {
    match answer {
        Err(kube::Error::Api(status)) if status.code == code => Ok(None),
        other => plain(other).map(Some),
    }
}

/// A write to an object that has changed or gone is dropped.
fn unless_outdated(answer: kube::Result<Value>) -> Result<()> {
    match answer {
        Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => Ok(()),
        other => plain(other).map(drop),
    }
}

fn plain(answer: kube::Result<Value>) -> Result<Value> {
    answer.map_err(|error| match error {
        kube::Error::Api(status) => anyhow::anyhow!("{}", status.message),
        other => other.into(),
    })
}

impl Api {
    /// Connects with a kubeconfig file.
    pub async fn open(kubeconfig: &Path) -> Result<Self> {
        Self::with(Kubeconfig::read_from(kubeconfig)?).await
    }

    pub(crate) async fn with(kubeconfig: Kubeconfig) -> Result<Self> {
        let mut config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
        (config.default_retry, config.proxy_url) = (false, None);
        Ok(Self(Client::try_from(config)?))
    }

    pub(crate) fn client(&self) -> &Client {
        &self.0
    }

    pub(crate) fn all(&self, kind: &str) -> kube::Api<DynamicObject> {
        kube::Api::all_with(self.0.clone(), &known(kind))
    }

    pub(crate) async fn is_ready(&self) -> Result<()> {
        self.0.request_text(Request::new("").get("readyz", &GetParams::default())?).await?;
        Ok(())
    }

    /// The status code and body with which a manager's guarded port answers a request for its metrics.
    pub async fn scrape(address: &str, token: Option<&str>) -> Result<(u16, String)> {
        let mut config = Config::new(format!("https://{address}").parse()?);
        config.accept_invalid_certs = true;
        config.default_retry = false;
        config.auth_info.token = token.map(Into::into);
        let request = Request::new("").get("metrics", &GetParams::default())?;
        let answer = Client::try_from(config)?.send(request.map(Into::into)).await?;
        let code = answer.status().as_u16();
        Ok((code, String::from_utf8(answer.into_body().collect_bytes().await?.into())?))
    }

    /// How many watches of a resource the server holds open.
    pub async fn open_watches(&self, resource: &str) -> Result<usize> {
        let metrics = self.0.request_text(Request::new("").get("metrics", &GetParams::default())?).await?;
        let words = ["apiserver_longrunning_requests{".into(), format!(",resource={resource:?}"), "WATCH".into()];
        let lines = metrics.lines().filter(|line| words.iter().all(|word| line.contains(word)));
        lines.map(|line| Ok(line.rsplit(' ').next().unwrap_or_default().parse::<usize>()?)).sum()
    }

    /// One object, if it exists.
    pub async fn find(&self, kind: &str, key: &str) -> Result<Option<Value>> {
        let (namespace, name) = split(key);
        unless(404, self.0.request(path(&known(kind), namespace).get(name, &GetParams::default())?).await)
    }

    /// One object, which must exist.
    pub async fn get(&self, kind: &str, key: &str) -> Result<Value> {
        self.find(kind, key).await?.with_context(|| format!("there is no {kind} {key}"))
    }

    /// The objects of a namespace, or of all, that match a label selector.
    pub async fn list(&self, kind: &str, namespace: &str, labels: &str) -> Result<Vec<Value>> {
        let resource = known(kind);
        let list =
            plain(self.0.request(path(&resource, namespace).list(&ListParams::default().labels(labels))?).await)?;
        let typed = |item: &Value| {
            crate::manifests::merged(item.clone(), json!({"apiVersion": resource.api_version, "kind": resource.kind}))
        };
        Ok(list.list("/items").iter().map(typed).collect())
    }

    /// Each object of a namespace whenever it is made, changed or deleted from now on.
    pub async fn changes(
        &self,
        kind: &str,
        namespace: &str,
    ) -> Result<impl Stream<Item = Result<DynamicObject>> + use<>> {
        let api = kube::Api::<DynamicObject>::namespaced_with(self.0.clone(), namespace, &known(kind));
        let mut events = watcher(api, watcher::Config::default()).boxed();
        while !matches!(events.try_next().await?, Some(watcher::Event::InitDone)) {}
        Ok(events.touched_objects().err_into())
    }

    /// Creates an object unless it exists.
    pub async fn create(&self, object: &Value) -> Result<()> {
        let request = path_of(object).create(&PostParams::default(), object.to_string().into_bytes())?;
        unless(409, self.0.request(request).await)
            .map(drop)
            .with_context(|| format!("cannot create {} {}", object.text("/kind"), object.name()))
    }

    /// Applies an object on the server's side, with strict validation.
    pub async fn apply(&self, object: &Value) -> Result<Value> {
        self.apply_with(object, PatchParams::apply("lab")).await
    }

    /// What the server would make of an object that is applied.
    pub async fn dry_run(&self, object: &Value) -> Result<Value> {
        self.apply_with(object, PatchParams::apply("lab").dry_run()).await
    }

    async fn apply_with(&self, object: &Value, params: PatchParams) -> Result<Value> {
        let request =
            path_of(object).patch(object.name(), &params.force().validation_strict(), &Patch::Apply(object))?;
        plain(self.0.request(request).await)
            .with_context(|| format!("cannot apply {} {}", object.text("/kind"), object.name()))
    }

    /// Sends a merge patch to an object.
    pub async fn patch(&self, kind: &str, key: &str, patch: Value) -> Result<Value> {
        let (namespace, name) = split(key);
        plain(
            self.0
                .request(path(&known(kind), namespace).patch(name, &PatchParams::default(), &Patch::Merge(patch))?)
                .await,
        )
    }

    /// Sends a merge patch to an object's status.
    pub async fn patch_status(&self, kind: &str, key: &str, status: Value) -> Result<()> {
        let (namespace, name) = split(key);
        let patch = Patch::Merge(json!({"status": status}));
        unless(
            404,
            self.0
                .request(path(&known(kind), namespace).patch_subresource(
                    "status",
                    name,
                    &PatchParams::default(),
                    &patch,
                )?)
                .await,
        )
        .map(drop)
    }

    /// Writes the difference, unless the object has changed or gone since it was read; its watch will then tell.
    pub(crate) async fn update(&self, old: &Value, new: &Value) -> Result<()> {
        if old == new {
            return Ok(());
        }
        let mut patch = difference(old, new);
        patch["metadata"]["resourceVersion"] = old["metadata"]["resourceVersion"].clone();
        unless_outdated(
            self.0.request(path_of(old).patch(old.name(), &PatchParams::default(), &Patch::Merge(patch))?).await,
        )
    }

    /// Writes the status unless the object has changed. Otherwise a stale read could give a running Pod a second address.
    pub(crate) async fn update_status(&self, object: &Value, status: &Value) -> Result<()> {
        if object["status"] == *status {
            return Ok(());
        }
        let unchanged = json!({"resourceVersion": object["metadata"]["resourceVersion"]});
        let patch = Patch::Merge(json!({"metadata": unchanged, "status": difference(&object["status"], status)}));
        let request = path_of(object).patch_subresource("status", object.name(), &PatchParams::default(), &patch)?;
        unless_outdated(self.0.request(request).await)
    }

    /// Posts to a subresource, such as a ServiceAccount's `token`.
    pub async fn post(&self, kind: &str, key: &str, subresource: &str, body: Value) -> Result<Value> {
        let (namespace, name) = split(key);
        let request = path(&known(kind), namespace).create_subresource(
            subresource,
            name,
            &PostParams::default(),
            body.to_string().into_bytes(),
        )?;
        plain(self.0.request(request).await)
    }

    /// Starts deleting an object, if it exists.
    pub async fn delete(&self, kind: &str, key: &str) -> Result<()> {
        let (namespace, name) = split(key);
        unless(404, self.0.request(path(&known(kind), namespace).delete(name, &DeleteParams::background())?).await)
            .map(drop)
    }

    /// Starts deleting an object as Argo CD does, so that it outlasts what it owns.
    pub async fn delete_in_foreground(&self, kind: &str, key: &str) -> Result<()> {
        let (namespace, name) = split(key);
        plain(self.0.request(path(&known(kind), namespace).delete(name, &DeleteParams::foreground())?).await).map(drop)
    }

    /// Deletes this very object, at once if `now`.
    pub(crate) async fn remove(&self, object: &Value, now: bool) -> Result<()> {
        if object.is_deleting() && !now {
            return Ok(());
        }
        let preconditions = kube::api::Preconditions { uid: Some(object.uid().into()), resource_version: None };
        let params = DeleteParams {
            grace_period_seconds: now.then_some(0),
            ..DeleteParams::background().preconditions(preconditions)
        };
        unless_outdated(self.0.request(path_of(object).delete(object.name(), &params)?).await)
    }

    /// The instancetype that a VM's matcher names.
    pub(crate) async fn instancetype(&self, namespace: &str, matcher: &Value) -> Result<Value> {
        let is_namespaced = matcher.text("/kind").eq_ignore_ascii_case("VirtualMachineInstancetype");
        let kind = if is_namespaced { "VirtualMachineInstancetype" } else { "VirtualMachineClusterInstancetype" };
        self.get(kind, &format!("{namespace}/{}", matcher.text("/name"))).await
    }

    /// Whether a user has the right that these resource attributes describe.
    pub async fn allows(&self, user: &str, attributes: Value) -> Result<bool> {
        let spec = json!({"user": user, "resourceAttributes": attributes});
        let reviews = path(&resource("authorization.k8s.io/v1", "SubjectAccessReview"), "");
        let request = reviews.create(&PostParams::default(), json!({"spec": spec}).to_string().into_bytes())?;
        Ok(plain(self.0.request(request).await)?["status"]["allowed"] == true)
    }

    /// A token for a ServiceAccount.
    pub async fn token(&self, service_account: &str) -> Result<String> {
        let request = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": {"expirationSeconds": 30 * 86_400}});
        Ok(self.post("ServiceAccount", service_account, "token", request).await?.text("/status/token").into())
    }
}
