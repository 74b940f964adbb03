//! Watches, and when to try one again.

use std::{fmt::Debug, pin::pin, time::Duration};

use futures::{Stream, StreamExt, TryStreamExt};
use kube::{
    Api, Resource,
    core::{DynamicResourceScope, ObjectMeta, PartialObjectMeta},
    runtime::watcher::{self, Event, watcher},
};
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::{Cached, RequestError, Scope, Server, guarded::Guarded, server::PAGE_SIZE};

/// The error is `None` for a watch that has merely expired.
pub(super) type Sighting<K> = Result<Event<K>, Option<RequestError>>;

/// Lists and then watches, for ever. After an error, the caller must pause.
pub(super) fn watch<K>(server: &Server, scope: &Scope) -> impl Stream<Item = Sighting<K>> + use<K>
where
    K: Resource<DynamicType = (), Scope = DynamicResourceScope> + DeserializeOwned + Clone + Debug + Send + 'static,
{
    let api = match &scope.namespace {
        Some(namespace) => Api::namespaced_with(server.client().clone(), namespace, &()),
        None => Api::all(server.client().clone()),
    };
    let (label_selector, field_selector) = (scope.labels.clone(), scope.fields.clone());
    let config = watcher::Config { label_selector, field_selector, ..watcher::Config::default() }.page_size(PAGE_SIZE);
    watcher(api, config).map_err(|error| describe(&K::plural(&()), &error))
}

fn describe(plural: &str, error: &watcher::Error) -> Option<RequestError> {
    let action = format!("watch {plural}");
    match error {
        watcher::Error::InitialListFailed(error)
        | watcher::Error::WatchStartFailed(error)
        | watcher::Error::WatchFailed(error) => Some(RequestError::new(action, error)),
        watcher::Error::WatchError(status) if status.code != 410 => {
            Some(RequestError::new(action, &kube::Error::Api(status.clone())))
        }
        _ => None,
    }
}

/// Tells `on_event` of the objects in `scope` and keeps none of them, until it returns false. It is given `None`
/// after each full list, since deletions may have been missed before.
pub async fn observe_metadata<K: Cached>(
    server: Server,
    scope: Scope,
    mut on_event: impl FnMut(Option<Event<&ObjectMeta>>) -> bool,
) {
    let mut events = pin!(watch::<PartialObjectMeta<Guarded<K>>>(&server, &scope));
    let mut backoff = Backoff::default();
    while let Some(event) = events.next().await {
        let goes_on = match event {
            Ok(Event::Init) => true,
            Ok(Event::InitDone) => on_event(None),
            Ok(Event::InitApply(object) | Event::Apply(object)) => on_event(Some(Event::Apply(&object.metadata))),
            Ok(Event::Delete(object)) => on_event(Some(Event::Delete(&object.metadata))),
            Err(error) => {
                error.inspect(|error| tracing::warn!(%error, "a watch failed and will be retried"));
                backoff.wait().await;
                true
            }
        };
        if !goes_on {
            return;
        }
    }
}

/// How many more refusals it takes to believe one. An API server that has just started refuses everyone until it has
/// read the roles and the CRDs.
#[derive(Default, Clone, Copy)]
pub(super) struct Doubt(u8);

impl Doubt {
    pub(super) const PAUSE: Duration = Duration::from_secs(2);

    /// `since_list` is how long ago this attempt's list was granted, if it was.
    pub(super) fn after_refusal(self, since_list: Option<Duration>) -> Self {
        Self(match since_list {
            // The watch was granted too, or the refusal would have come at once.
            Some(age) if age > Duration::from_secs(1) => 15,
            Some(_) => 0,
            None => self.0.saturating_sub(1),
        })
    }

    pub(super) fn remains(self) -> bool {
        self.0 > 0
    }
}

/// Pauses grow while failures follow each other, and start small again after a quiet spell.
#[derive(Default)]
pub(super) struct Backoff {
    pause: Duration,
    resumed_at: Option<Instant>,
}

impl Backoff {
    const SHORTEST: Duration = Duration::from_millis(200);
    const LONGEST: Duration = Duration::from_secs(10);

    pub(super) async fn wait(&mut self) {
        let is_repeated = self.resumed_at.is_some_and(|at| at.elapsed() < Self::LONGEST / 2);
        self.pause = if is_repeated { (self.pause * 2).min(Self::LONGEST) } else { Self::SHORTEST };
        tokio::time::sleep(self.pause).await;
        self.resumed_at = Some(Instant::now());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn pauses_double_up_to_a_limit_and_an_old_outage_is_forgotten() {
        let (mut backoff, mut pauses) = (Backoff::default(), Vec::new());
        for healthy_seconds in [0, 0, 0, 0, 0, 0, 0, 0, 60] {
            tokio::time::sleep(Duration::from_secs(healthy_seconds)).await;
            let before = Instant::now();
            backoff.wait().await;
            pauses.push(before.elapsed().as_millis());
        }
        assert_eq!(pauses, [200, 400, 800, 1600, 3200, 6400, 10_000, 10_000, 200]);
    }
}
