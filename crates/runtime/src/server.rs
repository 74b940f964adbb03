//! Requests to one API server, each with a deadline.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use berth_model::{ObjectKey, Scope, name_of, namespace_of};
use futures::AsyncBufRead;
use kube::{
    Client, Config, Resource,
    api::{DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams, Preconditions},
    core::{ApiResource, DynamicObject, Request, Status},
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::{
    sync::{Semaphore, watch},
    time::timeout,
};

use crate::connections::Connections;

const FIELD_MANAGER: &str = "berth";
const USER_AGENT: &str = concat!("berth/", env!("CARGO_PKG_VERSION"));
const DEADLINE: Duration = Duration::from_secs(30);
/// For a connection, and for the server to accept a watch.
const OPENING_DEADLINE: Duration = Duration::from_secs(10);
/// For each server, so that one that hangs delays only those who need it.
const CONCURRENT_REQUESTS: usize = 16;
pub(crate) const PAGE_SIZE: u32 = 250;

/// One API server. Writes ask for strict field validation.
#[derive(Clone)]
pub struct Server {
    connections: Arc<Connections>,
    permits: Arc<Semaphore>,
    /// Held by the one watch that is kept short.
    pub(crate) heartbeat: Arc<Semaphore>,
    reconnections: watch::Sender<()>,
    hooks: Option<Arc<dyn RequestHooks>>,
}

/// Called for every request but watches.
pub trait RequestHooks: Send + Sync {
    /// Asked just before a write is sent.
    fn may_write(&self) -> bool;
    /// Told how a request ended. `code` is that of a refusal, 200 for any success, and `None` with no answer.
    fn record(&self, method: &str, resource: &str, code: Option<u16>, took: Duration);
}

/// A request that failed. It never holds an object's contents.
#[derive(Debug, Clone, thiserror::Error)]
#[error("cannot {action}: {cause}")]
pub struct RequestError {
    action: String,
    cause: String,
    code: Option<u16>,
}

impl RequestError {
    pub(crate) fn new(action: String, error: &kube::Error) -> Self {
        let (cause, code) = match error {
            kube::Error::Api(status) => (words_of(status), Some(status.code)),
            other => (
                std::iter::successors(Some(other as &dyn std::error::Error), |error| error.source())
                    .last()
                    .map_or_else(String::new, ToString::to_string),
                None,
            ),
        };
        Self { action, cause, code }
    }

    pub(crate) fn unanswered(action: &str, cause: &str) -> Self {
        Self { action: action.into(), cause: cause.into(), code: None }
    }

    /// The server no longer has the version from which a list or a watch was to go on.
    pub(crate) fn has_expired(&self) -> bool {
        self.code == Some(410)
    }

    /// The object changed since it was read, or exists already.
    pub fn is_conflict(&self) -> bool {
        self.code == Some(409)
    }

    /// The object, or its whole kind, does not exist.
    pub fn is_not_found(&self) -> bool {
        self.code == Some(404)
    }

    /// The credentials lack the right.
    pub fn is_forbidden(&self) -> bool {
        self.code == Some(403)
    }

    /// The request did not get as far as admission, which refuses with the same code.
    pub fn is_unauthorized(&self) -> bool {
        self.is_forbidden() && self.cause.contains(" cannot ") && self.cause.contains(" resource ")
    }

    /// The server rejects the object itself, so repeating the request will not help.
    pub fn is_invalid(&self) -> bool {
        matches!(self.code, Some(400 | 422))
    }
}

/// A refused eviction names its disruption budget only among the causes.
fn words_of(status: &Status) -> String {
    let causes = status.details.iter().flat_map(|details| &details.causes);
    let budgets = causes.filter(|cause| cause.reason == "DisruptionBudget").map(|cause| cause.message.as_str());
    std::iter::once(status.message.trim()).chain(budgets).collect::<Vec<_>>().join(" ")
}

/// A kind that can be requested.
pub trait Kind: Resource<DynamicType = ()> + DeserializeOwned {}
impl<K: Resource<DynamicType = ()> + DeserializeOwned> Kind for K {}

impl Server {
    /// Prepares a client. Nothing is sent yet.
    pub fn new(mut config: Config) -> Result<Self, RequestError> {
        config.headers.push((http::header::USER_AGENT, http::HeaderValue::from_static(USER_AGENT)));
        config.connect_timeout = Some(OPENING_DEADLINE);
        let connections =
            Connections::new(config).map_err(|error| RequestError::new("make a client".into(), &error))?;
        Ok(Self {
            connections: Arc::new(connections),
            permits: Arc::new(Semaphore::new(CONCURRENT_REQUESTS)),
            heartbeat: Arc::new(Semaphore::new(1)),
            reconnections: watch::Sender::new(()),
            hooks: None,
        })
    }

    /// The same server, with `hooks` on its requests.
    pub fn with_hooks(self, hooks: Arc<dyn RequestHooks>) -> Self {
        Self { hooks: Some(hooks), ..self }
    }

    /// For when a server behind the address has gone: watches resume on new connections, and requests under way fail.
    pub fn reconnect(&self) {
        self.connections.replace();
        self.reconnections.send_replace(());
    }

    pub(crate) fn reconnections(&self) -> watch::Receiver<()> {
        self.reconnections.subscribe()
    }

    /// With HTTP/2 the other watches share that connection, and would not notice for minutes.
    pub(crate) fn on_silent_watch(&self) {
        if self.connections.is_multiplexed() { self.reconnect() } else { self.connections.replace() }
    }

    fn timed_out(&self, action: &str) -> RequestError {
        self.connections.replace();
        RequestError::unanswered(action, "the server did not answer in time")
    }

    /// Whether its last answer came over HTTP/2.
    pub(crate) fn is_multiplexed(&self) -> bool {
        self.connections.is_multiplexed()
    }

    /// Starts a watch. Its client must be held for as long as it is read.
    pub(crate) async fn open(
        &self,
        action: &str,
        request: Prepared,
    ) -> Result<(impl AsyncBufRead + use<>, Arc<Client>), RequestError> {
        let failed = |error| RequestError::new(action.into(), &error);
        let request = request.map_err(kube::Error::BuildRequest).map_err(failed)?;
        let client = self.connections.for_watch().map_err(failed)?;
        match timeout(OPENING_DEADLINE, client.request_stream(request)).await {
            Ok(opened) => Ok((opened.map_err(failed)?, client)),
            Err(_) => Err(self.timed_out(action)),
        }
    }

    /// `None` only if the server says that there is no such object.
    pub async fn get<K: Kind>(&self, namespace: &str, name: &str) -> Result<Option<K>, RequestError> {
        let request = path::<K>(namespace).get(name, &GetParams::default());
        absent_if_not_found(self.send(action::<K>("read", namespace, name), request).await)
    }

    /// An object of any kind. `None` if the server has no such object or kind.
    pub async fn get_any(&self, resource: &ApiResource, key: &ObjectKey) -> Result<Option<Value>, RequestError> {
        let request = collection(resource, &Scope::of(Some(&key.namespace))).get(&key.name, &GetParams::default());
        absent_if_not_found(self.send(format!("read {} {key}", resource.kind), request).await)
    }

    /// Whether there is such an object. Its contents are not asked for.
    pub async fn has(&self, resource: &ApiResource, key: &ObjectKey) -> Result<bool, RequestError> {
        let request =
            collection(resource, &Scope::of(Some(&key.namespace))).get_metadata(&key.name, &GetParams::default());
        let answer = self.send::<serde::de::IgnoredAny>(format!("read {} {key}", resource.kind), request).await;
        absent_if_not_found(answer).map(|found| found.is_some())
    }

    /// Has the server admit `object` as if it were to be created, and store nothing.
    pub async fn try_creating(&self, resource: &ApiResource, object: &Value) -> Result<(), RequestError> {
        let objects = collection(resource, &Scope::of(object["metadata"]["namespace"].as_str()));
        let request =
            objects.create(&PostParams { dry_run: true, field_manager: None }, object.to_string().into_bytes());
        self.exchange(&format!("create a {}", resource.kind), request).await.map(drop)
    }

    /// Every object in `scope`, a page at a time.
    pub async fn list<K: Kind>(&self, scope: &Scope) -> Result<Vec<K>, RequestError> {
        self.list_of(&scope.resource::<K>(), scope).await
    }

    /// The same, of any resource and into any type.
    pub async fn list_of<K: DeserializeOwned>(
        &self,
        resource: &ApiResource,
        scope: &Scope,
    ) -> Result<Vec<K>, RequestError> {
        #[derive(Deserialize)]
        struct Page<K> {
            metadata: kube::core::ListMeta,
            items: Option<Vec<K>>,
        }

        let label_selector = scope.labels.clone();
        let field_selector = scope.fields.clone();
        let mut params = ListParams { label_selector, field_selector, ..ListParams::default() }.limit(PAGE_SIZE);
        let mut objects = Vec::new();
        loop {
            let request = collection(resource, scope).list(&params);
            let page: Page<K> = self.send(format!("list {}", resource.plural), request).await?;
            objects.extend(page.items.into_iter().flatten());
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(objects);
            }
        }
    }

    /// Creates `object` in the namespace that it names.
    pub async fn create<K: Kind>(&self, object: &Value) -> Result<K, RequestError> {
        let [namespace, name] =
            ["namespace", "name"].map(|field| object["metadata"][field].as_str().unwrap_or_default());
        self.send(action::<K>("create", namespace, name), creation(&path::<K>(namespace), object)).await
    }

    /// Applies `object` on the server's side, taking over any field that it names.
    pub async fn apply<K: Kind>(&self, object: &Value) -> Result<K, RequestError> {
        let [namespace, name] =
            ["namespace", "name"].map(|field| object["metadata"][field].as_str().unwrap_or_default());
        let request = path::<K>(namespace).patch(name, &patch_params().force(), &Patch::Apply(object));
        self.send(action::<K>("apply", namespace, name), request).await
    }

    /// Sends a merge patch.
    pub async fn merge<K: Kind>(&self, namespace: &str, name: &str, patch: &Value) -> Result<K, RequestError> {
        let request = path::<K>(namespace).patch(name, &patch_params(), &Patch::Merge(patch));
        self.send(action::<K>("update", namespace, name), request).await
    }

    /// Sends a merge patch that fails if `object` has changed since it was read.
    pub async fn update<K: Kind>(&self, object: &K, mut patch: Value) -> Result<K, RequestError> {
        patch["metadata"]["resourceVersion"] = object.meta().resource_version.clone().into();
        self.merge(namespace_of(object), name_of(object), &patch).await
    }

    /// Sends a merge patch to the status.
    pub async fn merge_status<K: Kind>(&self, object: &K, status: Value) -> Result<K, RequestError> {
        let namespace = namespace_of(object);
        let name = name_of(object);
        let patch = Patch::Merge(serde_json::json!({"metadata": {"uid": object.meta().uid}, "status": status}));
        let request = path::<K>(namespace).patch_subresource("status", name, &patch_params(), &patch);
        self.send(action::<K>("update the status of", namespace, name), request).await
    }

    /// Starts deleting this very object, not a later one of its name.
    pub async fn delete<K: Kind>(&self, object: &K, params: DeleteParams) -> Result<(), RequestError> {
        let namespace = namespace_of(object);
        let name = name_of(object);
        let resource_version = params.preconditions.as_ref().and_then(|given| given.resource_version.clone());
        let params = params.preconditions(Preconditions { uid: object.meta().uid.clone(), resource_version });
        let answer =
            self.send(action::<K>("delete", namespace, name), path::<K>(namespace).delete(name, &params)).await;
        absent_if_not_found::<serde::de::IgnoredAny>(answer).map(drop)
    }

    /// Posts to a subresource, such as a Pod's `eviction`.
    pub async fn post<K: Kind>(&self, object: &K, subresource: &str, body: &Value) -> Result<(), RequestError> {
        let namespace = namespace_of(object);
        let name = name_of(object);
        let request = path::<K>(namespace).create_subresource(
            subresource,
            name,
            &PostParams::default(),
            body.to_string().into_bytes(),
        );
        let action = action::<K>(&format!("request the {subresource} of"), namespace, name);
        absent_if_not_found::<serde::de::IgnoredAny>(self.send(action, request).await).map(drop)
    }

    /// Calls an operation that an aggregated API offers at `path`, and that answers with no object.
    pub async fn put(&self, action: &str, path: &str, body: &Value) -> Result<(), RequestError> {
        let request = http::Request::put(path).header(http::header::CONTENT_TYPE, "application/json");
        let request = request.body(body.to_string().into_bytes()).map_err(kube::core::request::Error::BuildRequest);
        self.exchange(action, request).await.map(drop)
    }

    pub(crate) async fn send<T: DeserializeOwned>(&self, action: String, request: Prepared) -> Result<T, RequestError> {
        let text = self.exchange(&action, request).await?;
        // Parsed here because the client logs a body that it cannot parse, and serde's messages quote values.
        serde_json::from_str(&text).map_err(|error| {
            let cause = format!("the answer cannot be read at line {}, column {}", error.line(), error.column());
            RequestError { action, cause, code: None }
        })
    }

    async fn exchange(&self, action: &str, request: Prepared) -> Result<String, RequestError> {
        let failed = |error| RequestError::new(action.into(), &error);
        let request = request.map_err(kube::Error::BuildRequest).map_err(failed)?;
        let _permit = self.permits.acquire().await;
        let method = request.method().clone();
        let uri = request.uri().clone();
        let started = Instant::now();
        if !method.is_safe() && self.hooks.as_ref().is_some_and(|hooks| !hooks.may_write()) {
            return Err(RequestError::unanswered(action, "this manager no longer holds the lease"));
        }
        let mut reconnections = self.reconnections();
        let client = self.connections.for_request();
        let answer = tokio::select! {
            answer = timeout(DEADLINE, client.request_text(request)) => match answer {
                Ok(answer) => answer.map_err(failed),
                Err(_) => Err(self.timed_out(action)),
            },
            _ = reconnections.changed() => Err(RequestError::unanswered(action, "a server behind its address has gone")),
        };
        if let Some(hooks) = &self.hooks {
            let code = answer.as_ref().map_or_else(|error| error.code, |_| Some(200));
            hooks.record(method.as_str(), resource_in(uri.path()), code, started.elapsed());
        }
        answer
    }
}

/// The plural in a path such as `/apis/GROUP/VERSION/namespaces/NAMESPACE/PLURAL/NAME`.
fn resource_in(path: &str) -> &str {
    let mut parts = path.split('/').skip(if path.starts_with("/apis/") { 4 } else { 3 });
    match parts.next() {
        Some("namespaces") => parts.nth(1),
        plural => plural,
    }
    .unwrap_or_default()
}

type Prepared = Result<http::Request<Vec<u8>>, kube::core::request::Error>;

pub(crate) fn collection(resource: &ApiResource, scope: &Scope) -> Request {
    Request::new(DynamicObject::url_path(
        resource,
        scope.namespace.as_deref().filter(|namespace| !namespace.is_empty()),
    ))
}

fn path<K: Kind>(namespace: &str) -> Request {
    Request::new(K::url_path(&(), Some(namespace).filter(|namespace| !namespace.is_empty())))
}

fn action<K: Kind>(verb: &str, namespace: &str, name: &str) -> String {
    format!("{verb} {} {namespace}{}{name}", K::kind(&()), if namespace.is_empty() { "" } else { "/" })
}

pub(crate) fn creation(path: &Request, object: &Value) -> Prepared {
    let params = PostParams { dry_run: false, field_manager: Some(FIELD_MANAGER.into()) };
    let mut request = path.create(&params, object.to_string().into_bytes())?;
    // The client has no such option for a create.
    if let Ok(strict) = format!("{}&fieldValidation=Strict", request.uri()).parse() {
        *request.uri_mut() = strict;
    }
    Ok(request)
}

pub(crate) fn patch_params() -> PatchParams {
    PatchParams::apply(FIELD_MANAGER).validation_strict()
}

fn absent_if_not_found<T>(answer: Result<T, RequestError>) -> Result<Option<T>, RequestError> {
    match answer {
        Err(error) if error.is_not_found() => Ok(None),
        other => other.map(Some),
    }
}
