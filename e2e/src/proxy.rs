//! A proxy in front of an API server, through which faults are injected.

use std::{net::Ipv4Addr, sync::Arc, time::Duration};

use anyhow::{Result, anyhow};
use axum::{
    Router,
    body::{Body, Bytes, to_bytes},
    extract::{Request, State},
    http::{self, StatusCode},
    response::{IntoResponse, Response},
};
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::{
    net::TcpListener,
    sync::{mpsc, watch},
    task::JoinSet,
    time::{Instant, sleep_until},
};

use crate::Api;

/// A request, as far as faults tell them apart.
#[derive(Debug)]
pub struct Call {
    /// The HTTP method.
    pub method: String,
    /// The plural, and any subresource after a slash.
    pub resource: String,
    /// Whether it is a watch.
    pub is_watch: bool,
    /// Whether Berth sent it.
    pub is_berths: bool,
    /// Its body, or null.
    pub body: Value,
}

/// What becomes of a request.
pub enum Fault {
    /// It passes.
    None,
    /// It is answered with this code, and never reaches the server.
    Refuse(u16),
    /// It is carried out, this is called, and the reply is lost.
    DropReply(Box<dyn FnOnce() + Send>),
    /// Each event of a watch comes this much later.
    Lag(Duration),
    /// A watch ends with 410 after this long.
    Expire(Duration),
}

/// Lets every request pass.
impl Saboteur for () {
    fn judge(&self, _: &Call) -> Fault {
        Fault::None
    }
}

/// Decides the faults.
pub trait Saboteur: Send + Sync + 'static {
    /// Called once for each request.
    fn judge(&self, call: &Call) -> Fault;
    /// Told of each part of each answer.
    fn overhear(&self, _part: &[u8]) {}
}

/// Speaks plain HTTP on loopback, and to the server with credentials of its own. Dropping it closes its port.
pub struct Proxy {
    /// Where it listens.
    pub url: String,
    is_cut: watch::Sender<bool>,
    _server: JoinSet<std::io::Result<()>>,
}

type Route = (Api, Arc<dyn Saboteur>, watch::Receiver<bool>);

impl Proxy {
    /// Starts one in front of the server of `kubeconfig`.
    pub async fn start(kubeconfig: &Value, saboteur: Arc<dyn Saboteur>) -> Result<Self> {
        let upstream = Api::with(serde_json::from_value(kubeconfig.clone())?).await?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let url = format!("http://{}", listener.local_addr()?);
        let answer = async |State(route): State<Route>, request| {
            relay(route, request).await.unwrap_or_else(|error| refusal(502, &error.to_string()))
        };
        let is_cut = watch::Sender::new(false);
        let routes = Router::new().fallback(answer).with_state((upstream, saboteur, is_cut.subscribe()));
        Ok(Self { url, is_cut, _server: JoinSet::from_iter([axum::serve(listener, routes).into_future()]) })
    }

    /// Cuts the server off, as a broken link would: requests and open watches fall silent, and none of them is ever answered.
    pub fn cut(&self) {
        self.is_cut.send_replace(true);
    }

    /// Lets new requests through again.
    pub fn heal(&self) {
        self.is_cut.send_replace(false);
    }

    /// A kubeconfig that leads through it.
    pub fn kubeconfig(&self) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "proxy",
            "clusters": [{"name": "proxy", "cluster": {"server": self.url}}],
            "contexts": [{"name": "proxy", "context": {"cluster": "proxy"}}],
        })
    }
}

fn status(code: u16, message: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "message": message})
}

fn refusal(code: u16, message: &str) -> Response {
    let headers = [("content-type", "application/json")];
    (StatusCode::from_u16(code).unwrap_or_default(), headers, status(code, message).to_string()).into_response()
}

fn resource_in(path: &str) -> String {
    let parts: Vec<_> = path.split('/').skip(if path.starts_with("/apis/") { 4 } else { 3 }).collect();
    match parts.strip_prefix(&["namespaces"]).and_then(|rest| rest.get(1..)).unwrap_or(&parts) {
        [plural, _, subresource] => format!("{plural}/{subresource}"),
        parts => parts.first().copied().unwrap_or_default().into(),
    }
}

async fn relay((upstream, saboteur, mut is_cut): Route, request: Request) -> Result<Response> {
    if *is_cut.borrow() {
        is_cut.wait_for(|is_cut| !is_cut).await?;
        return Err(anyhow!("the connection was lost"));
    }
    let (mut head, body) = request.into_parts();
    let body = to_bytes(body, usize::MAX).await?;
    let fault = saboteur.judge(&Call {
        method: head.method.to_string(),
        resource: resource_in(head.uri.path()),
        is_watch: head.uri.query().is_some_and(|query| query.contains("watch=true")),
        is_berths: head.headers.get("user-agent").is_some_and(|agent| agent.as_bytes().starts_with(b"berth/")),
        body: serde_json::from_slice(&body).unwrap_or_default(),
    });
    if let Fault::Refuse(code) = fault {
        return Ok(refusal(code, "the lab's proxy refuses this request"));
    }
    ["host", "authorization", "accept-encoding"].into_iter().for_each(|header| _ = head.headers.remove(header));
    let (mut head, answer) =
        upstream.client().send(http::Request::from_parts(head, body.to_vec().into())).await?.into_parts();
    ["content-length", "transfer-encoding"].into_iter().for_each(|header| _ = head.headers.remove(header));
    let body = match fault {
        Fault::DropReply(then) => {
            then();
            Body::from_stream(stream::iter([Err::<Bytes, _>(anyhow!("the reply is lost"))]))
        }
        Fault::Lag(lag) => pass_on(Body::new(answer), saboteur, lag, None),
        Fault::Expire(after) => pass_on(Body::new(answer), saboteur, Duration::ZERO, Some(Instant::now() + after)),
        Fault::None | Fault::Refuse(_) => pass_on(Body::new(answer), saboteur, Duration::ZERO, None),
    };
    Ok(Response::from_parts(head, until_cut(body, is_cut)))
}

fn until_cut(body: Body, is_cut: watch::Receiver<bool>) -> Body {
    // A proxy that is dropped cuts nothing.
    let becomes = async |mut is_cut: watch::Receiver<bool>, wanted| {
        if is_cut.wait_for(|is_cut| *is_cut == wanted).await.is_err() {
            std::future::pending().await
        }
    };
    let parts = body.into_data_stream().take_until(Box::pin(becomes(is_cut.clone(), true)));
    Body::from_stream(parts.chain(stream::once(becomes(is_cut, false)).filter_map(async |()| None)))
}

/// A watch that is to expire is passed on in whole lines, so that it can end between two events.
fn pass_on(answer: Body, saboteur: Arc<dyn Saboteur>, lag: Duration, expiry: Option<Instant>) -> Body {
    let (sender, chunks) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        let mut answer = answer.into_data_stream();
        let mut held = Vec::new();
        let last = loop {
            tokio::select! {
                chunk = answer.next() => match chunk {
                    Some(Ok(chunk)) => held.extend(chunk),
                    _ => break held,
                },
                () = sleep_until(expiry.unwrap_or_else(Instant::now)), if expiry.is_some() => {
                    break format!("{}\n", json!({"type": "ERROR", "object": status(410, "too old resource version")})).into();
                }
                () = sender.closed() => return,
            }
            let whole =
                expiry.map_or(held.len(), |_| held.iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1));
            let part: Vec<_> = held.drain(..whole).collect();
            saboteur.overhear(&part);
            let _ = sender.send((Instant::now() + lag, part));
        };
        let _ = sender.send((Instant::now() + lag, last));
    });
    Body::from_stream(stream::unfold(chunks, move |mut chunks| async move {
        let (due, part) = chunks.recv().await?;
        if !lag.is_zero() {
            sleep_until(due).await;
        }
        Some((anyhow::Ok(part), chunks))
    }))
}
