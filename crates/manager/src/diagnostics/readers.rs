//! Who may read the metrics, which name every tenant's Clusters and pools. The management cluster decides.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    extract::{Request, State},
    http::{StatusCode, header::AUTHORIZATION},
    middleware::Next,
    response::{IntoResponse, Response},
};
use berth_api::names;
use berth_runtime::{RequestError, Server};
use k8s_openapi::api::{authentication::v1::TokenReview, authorization::v1::SubjectAccessReview};
use parking_lot::Mutex;
use serde_json::json;

/// How long an admitted token is not asked about again, and so how long it outlasts its right.
const TRUST: Duration = Duration::from_secs(120);
/// For how long it is still checked ahead of strangers.
const MEMORY: Duration = Duration::from_secs(3600);
/// Strangers' tokens are checked this far apart, so that no Pod can flood the API server in Berth's name.
const STRANGERS_PACE: Duration = Duration::from_millis(100);

pub(super) struct Readers {
    server: Server,
    /// When each was admitted, by a hash of the token.
    admitted: Mutex<HashMap<String, Instant>>,
    strangers_turn: tokio::sync::Mutex<()>,
}

enum Verdict {
    Admitted,
    Unknown,
    Forbidden,
}

pub(super) async fn guard(State(readers): State<Arc<Readers>>, request: Request, next: Next) -> Response {
    let header = request.headers().get(AUTHORIZATION).and_then(|header| header.to_str().ok());
    let verdict = match header.and_then(|header| header.split_once(' ')) {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => readers.judge(token.trim()).await,
        _ => Ok(Verdict::Unknown),
    };
    let refusal = match verdict {
        Ok(Verdict::Admitted) => return next.run(request).await,
        Ok(Verdict::Unknown) => (StatusCode::UNAUTHORIZED, "send a bearer token of the management cluster\n"),
        Ok(Verdict::Forbidden) => {
            (StatusCode::FORBIDDEN, "this takes the right to get the non-resource URL /metrics\n")
        }
        Err(error) => {
            tracing::warn!(%error, "a reader of the metrics cannot be checked");
            (StatusCode::SERVICE_UNAVAILABLE, "the token cannot be checked; see the manager's log\n")
        }
    };
    refusal.into_response()
}

impl Readers {
    pub(super) fn new(server: Server) -> Self {
        Self { server, admitted: Mutex::default(), strangers_turn: Default::default() }
    }

    async fn judge(&self, token: &str) -> Result<Verdict, RequestError> {
        let digest = names::hash(token, 64);
        match self.time_since_admission(&digest) {
            Some(time) if time < TRUST => return Ok(Verdict::Admitted),
            Some(_) => {}
            None => {
                let _turn = self.strangers_turn.lock().await;
                tokio::time::sleep(STRANGERS_PACE).await;
            }
        }
        let verdict = self.ask(token).await?;
        match verdict {
            Verdict::Admitted => self.admitted.lock().insert(digest, Instant::now()),
            Verdict::Unknown | Verdict::Forbidden => self.admitted.lock().remove(&digest),
        };
        Ok(verdict)
    }

    fn time_since_admission(&self, digest: &str) -> Option<Duration> {
        let mut admitted = self.admitted.lock();
        admitted.retain(|_, since| since.elapsed() < MEMORY);
        admitted.get(digest).map(Instant::elapsed)
    }

    async fn ask(&self, token: &str) -> Result<Verdict, RequestError> {
        let review: TokenReview = self.server.create(&json!({"spec": {"token": token}})).await?;
        let known = review.status.filter(|status| status.authenticated == Some(true));
        let Some(user) = known.and_then(|status| status.user) else { return Ok(Verdict::Unknown) };
        let question = json!({
            "user": user.username,
            "uid": user.uid,
            "groups": user.groups,
            "extra": user.extra,
            "nonResourceAttributes": {"verb": "get", "path": "/metrics"},
        });
        let review: SubjectAccessReview = self.server.create(&json!({"spec": question})).await?;
        let is_allowed = review.status.is_some_and(|status| status.allowed);
        Ok(if is_allowed { Verdict::Admitted } else { Verdict::Forbidden })
    }
}
