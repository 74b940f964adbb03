//! Lists a kind and then watches it, for ever.
//!
//! kube's own watcher notices a silent connection only once its watch should have ended, and never says that a watch has
//! resumed. Both decide whether a cache can be believed.

use std::{pin::Pin, sync::Arc, time::Duration, vec};

use berth_model::{Cached, Scope};
use futures::{AsyncBufRead, AsyncBufReadExt, StreamExt, stream::BoxStream};
use kube::{
    Client,
    api::{ListParams, WatchParams},
    core::{ListMeta, ObjectMeta, Request, Status},
};
use serde::Deserialize;
use tokio::{
    sync::{OwnedSemaphorePermit, watch::Receiver},
    time::{Instant, sleep_until, timeout},
};

use crate::{
    RequestError, Server,
    retry::Backoff,
    server::{PAGE_SIZE, collection},
    unparsed::Unparsed,
};

/// A watch that the server is asked to end after this many seconds is a heartbeat. Over HTTP/1 every watch is one, since
/// each has a connection of its own. Over HTTP/2 pings test the connection, and one heartbeat tests what is behind a proxy
/// that answers pings itself.
const HEARTBEAT_SECONDS: u32 = 25;
/// Any other watch lasts for about this long.
const WATCH_SECONDS: u32 = 290;
/// A watch that is silent for this long after it should have ended is on a dead connection.
const LATENESS: Duration = Duration::from_secs(5);
/// A server that ends or expires each watch at once is not asked faster than this.
const SHORTEST_WATCH: Duration = Duration::from_millis(250);

#[derive(Debug)]
pub(crate) enum Event {
    /// The objects that follow, up to [`Event::ListEnded`], are all that there are.
    ListBegun,
    Listed(Unparsed),
    /// With the version at which the list was taken.
    ListEnded(String),
    /// The server has accepted a watch, so changes arrive from now on.
    Watching,
    Changed(Unparsed),
    Deleted(Unparsed),
}

/// How much of each object is asked for.
#[derive(Clone, Copy)]
pub(crate) enum Detail {
    Whole,
    Metadata,
}

/// After an error, the caller must pause.
pub(crate) type Events = BoxStream<'static, Result<Event, RequestError>>;

pub(crate) fn watch<K: Cached>(server: &Server, scope: &Scope, detail: Detail) -> Events {
    let resource = scope.resource::<K>();
    let watch = Watch {
        path: collection(&resource, scope),
        action: format!("watch {}", resource.plural),
        reconnections: server.reconnections(),
        server: server.clone(),
        scope: scope.clone(),
        version: String::new(),
        stage: Stage::Unlisted,
        next_start: Instant::now(),
        heartbeat: None,
        detail,
    };
    watch.into_events()
}

/// Whether the server would let these credentials watch `scope`. It is asked for a watch from the beginning of time,
/// which it authorizes like any other, and which is closed unread.
pub(crate) async fn try_watch<K: Cached>(server: &Server, scope: &Scope) -> Result<(), RequestError> {
    let resource = scope.resource::<K>();
    let action = format!("watch {}", resource.plural);
    let request = collection(&resource, scope).watch_metadata(&watch_params(scope, HEARTBEAT_SECONDS), "1");
    match server.open(&action, request).await {
        Err(error) if !error.has_expired() => Err(error),
        _ => Ok(()),
    }
}

fn watch_params(scope: &Scope, seconds: u32) -> WatchParams {
    WatchParams {
        label_selector: scope.labels.clone(),
        field_selector: scope.fields.clone(),
        timeout: Some(seconds),
        ..WatchParams::default()
    }
}

struct Watch {
    server: Server,
    scope: Scope,
    detail: Detail,
    path: Request,
    action: String,
    stage: Stage,
    /// Where the next watch resumes.
    version: String,
    next_start: Instant,
    reconnections: Receiver<()>,
    heartbeat: Option<OwnedSemaphorePermit>,
}

/// A watch that the server has accepted.
struct Open {
    lines: Pin<Box<dyn AsyncBufRead + Send>>,
    longest_silence: Duration,
    _client: Arc<Client>,
}

enum Stage {
    Unlisted,
    /// What is left of one page, and the token of the next, which is empty for the first.
    Listing(vec::IntoIter<Unparsed>, Option<String>),
    Listed,
    Watching(Open),
}

impl Watch {
    fn into_events(self) -> Events {
        futures::stream::unfold(self, async |mut watch| {
            loop {
                match watch.step().await {
                    Ok(Some(event)) => return Some((Ok(event), watch)),
                    Ok(None) => {}
                    Err(error) if error.has_expired() => watch.stage = Stage::Unlisted,
                    Err(error) => {
                        watch.heartbeat = None;
                        return Some((Err(error), watch));
                    }
                }
            }
        })
        .boxed()
    }

    /// Each stage sets the next. After a failure a list starts again, and a watch resumes.
    async fn step(&mut self) -> Result<Option<Event>, RequestError> {
        match std::mem::replace(&mut self.stage, Stage::Unlisted) {
            Stage::Unlisted => {
                self.stage = Stage::Listing(Vec::new().into_iter(), Some(String::new()));
                Ok(Some(Event::ListBegun))
            }
            Stage::Listing(mut objects, token) => match (objects.next(), token) {
                (Some(object), token) => {
                    self.stage = Stage::Listing(objects, token);
                    Ok(Some(Event::Listed(object)))
                }
                (None, Some(token)) => self.read_page(token).await.map(|()| None),
                (None, None) => {
                    self.stage = Stage::Listed;
                    Ok(Some(Event::ListEnded(self.version.clone())))
                }
            },
            Stage::Listed => {
                self.stage = Stage::Listed;
                self.start().await
            }
            Stage::Watching(open) => {
                self.stage = Stage::Listed;
                self.read_change(open).await
            }
        }
    }

    async fn read_page(&mut self, token: String) -> Result<(), RequestError> {
        #[derive(Deserialize)]
        struct Page {
            metadata: ListMeta,
            items: Option<Vec<Unparsed>>,
        }

        let params = ListParams {
            label_selector: self.scope.labels.clone(),
            field_selector: self.scope.fields.clone(),
            continue_token: Some(token).filter(|token| !token.is_empty()),
            limit: Some(PAGE_SIZE),
            ..ListParams::default()
        };
        let request = match self.detail {
            Detail::Whole => self.path.list(&params),
            Detail::Metadata => self.path.list_metadata(&params),
        };
        let page: Page = self.server.send(self.action.clone(), request).await?;
        self.version = page.metadata.resource_version.unwrap_or_default();
        let next = page.metadata.continue_.filter(|token| !token.is_empty());
        self.stage = Stage::Listing(page.items.unwrap_or_default().into_iter(), next);
        Ok(())
    }

    async fn start(&mut self) -> Result<Option<Event>, RequestError> {
        sleep_until(self.next_start).await;
        self.next_start = Instant::now() + SHORTEST_WATCH;
        self.heartbeat = self.heartbeat.take().or_else(|| self.server.heartbeat.clone().try_acquire_owned().ok());
        let is_long = self.heartbeat.is_none() && self.server.is_multiplexed();
        let seconds = if is_long { WATCH_SECONDS } else { HEARTBEAT_SECONDS };
        let params = watch_params(&self.scope, seconds);
        let request = match self.detail {
            Detail::Whole => self.path.watch(&params, &self.version),
            Detail::Metadata => self.path.watch_metadata(&params, &self.version),
        };
        self.reconnections.mark_unchanged();
        let (lines, client) = tokio::select! {
            opened = self.server.open(&self.action, request) => opened?,
            _ = self.reconnections.changed() => return Ok(None),
        };
        let longest_silence = Duration::from_secs(seconds.into()) + LATENESS;
        self.stage = Stage::Watching(Open { lines: Box::pin(lines), longest_silence, _client: client });
        Ok(Some(Event::Watching))
    }

    async fn read_change(&mut self, mut open: Open) -> Result<Option<Event>, RequestError> {
        #[derive(Deserialize)]
        struct Change {
            r#type: String,
            object: Unparsed,
        }

        let mut line = Vec::new();
        let read = tokio::select! {
            read = timeout(open.longest_silence, open.lines.read_until(b'\n', &mut line)) => read,
            // The watch that was the heartbeat has ended, so this one starts again as that.
            turn = self.server.heartbeat.clone().acquire_owned(), if self.heartbeat.is_none() => {
                self.heartbeat = turn.ok();
                return Ok(None);
            }
            _ = self.reconnections.changed() => return Ok(None),
        };
        let failed = |cause: &str| RequestError::unanswered(&self.action, cause);
        match read {
            Err(_) => {
                self.server.on_silent_watch();
                return Err(failed("the connection has fallen silent"));
            }
            Ok(Err(_)) => return Err(failed("the connection was cut")),
            Ok(Ok(0)) => return Ok(None),
            Ok(Ok(_)) => {}
        }
        let Change { r#type, object } = serde_json::from_slice(&line).map_err(|_| failed("an event cannot be read"))?;
        if r#type == "ERROR" {
            let status: Status = object.fields().map_err(|_| failed("the server's error cannot be read"))?;
            return Err(RequestError::new(self.action.clone(), &kube::Error::Api(status.boxed())));
        }
        if let Some(version) = &object.metadata.resource_version {
            self.version.clone_from(version);
        }
        self.stage = Stage::Watching(open);
        Ok(match r#type.as_str() {
            "ADDED" | "MODIFIED" => Some(Event::Changed(object)),
            "DELETED" => Some(Event::Deleted(object)),
            _ => None,
        })
    }
}

/// What [`observe_metadata`] tells.
pub enum MetadataEvent<'a> {
    /// The object exists, and may have changed.
    Present(&'a ObjectMeta),
    /// It is gone.
    Deleted(&'a ObjectMeta),
    /// A full list has ended. Deletions may have been missed before it.
    ListEnded,
}

/// Tells `on_event` of the objects in `scope` and keeps none of them, until it returns false.
pub async fn observe_metadata<K: Cached>(
    server: Server,
    scope: Scope,
    mut on_event: impl FnMut(MetadataEvent) -> bool,
) {
    let mut events = watch::<K>(&server, &scope, Detail::Metadata);
    let mut backoff = Backoff::default();
    while let Some(event) = events.next().await {
        let goes_on = match event {
            Ok(Event::ListBegun | Event::Watching) => true,
            Ok(Event::ListEnded(_)) => on_event(MetadataEvent::ListEnded),
            Ok(Event::Listed(object) | Event::Changed(object)) => on_event(MetadataEvent::Present(&object.metadata)),
            Ok(Event::Deleted(object)) => on_event(MetadataEvent::Deleted(&object.metadata)),
            Err(error) => {
                backoff.wait_after(&error).await;
                true
            }
        };
        if !goes_on {
            return;
        }
    }
}
