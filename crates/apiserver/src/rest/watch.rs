//! Watches.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{StreamExt, stream};
use kube::core::Status;
use serde_json::json;
use tokio::time::{Instant, sleep_until};

use super::{
    Api, ApiResponse, Query, Route, list,
    response::{self, JSON},
    view::View,
};
use crate::{
    catalog::Resource,
    registry::Registry,
    selector::Selector,
    status_error::{self, ApiResult},
    store::{Change, Object, Subscription},
};

const BOOKMARK_INTERVAL: Duration = Duration::from_secs(30);
const MAX_SECONDS: u64 = 3600;

/// It is encoded only when the watcher is ready for it.
enum WatchEvent {
    Existing(Arc<Object>),
    EndOfExisting,
    Change(Arc<Change>),
    Bookmark(u64),
}

struct Watch {
    registry: Arc<Registry>,
    subscription: Subscription,
    backlog: VecDeque<WatchEvent>,
    selector: Selector,
    view: View,
    wants_bookmarks: bool,
    next_bookmark: Instant,
    /// `None` once it has passed.
    deadline: Option<Instant>,
}

pub(super) fn serve(api: &Api, route: &Route, query: &Query, view: View) -> ApiResult<ApiResponse> {
    let store = &api.registry.store;
    let asked = query.nonzero("resourceVersion")?;
    let wants_bookmarks = query.flag("allowWatchBookmarks");
    let initial_events = query.get("sendInitialEvents").map(|_| query.flag("sendInitialEvents"));
    if initial_events.is_some() != (query.get("resourceVersionMatch") == Some("NotOlderThan")) {
        let message = "a watch takes sendInitialEvents and resourceVersionMatch=NotOlderThan only together";
        return Err(status_error::unprocessable(message));
    }
    // Without a timeout from the client, a random one keeps watchers from all returning at once.
    let seconds = query.nonzero("timeoutSeconds")?.map(|seconds| seconds.min(24 * MAX_SECONDS));
    let seconds = seconds.unwrap_or_else(|| fastrand::u64(MAX_SECONDS / 2..MAX_SECONDS));

    let latest = store.read().version();
    let since = match initial_events {
        Some(true) => list::check_reached(asked, latest).map(|()| None)?,
        Some(false) => asked.or(Some(latest)),
        None => asked,
    };
    let mut subscription = match store.subscribe(list::scope(&view.resource, route), since) {
        Ok(subscription) => subscription,
        // Clients look for an expired version inside the stream, not in the status code.
        Err(expired) => return Ok(response::whole(JSON, error_event(&expired))),
    };
    let existing = std::mem::take(&mut subscription.existing).into_iter().map(WatchEvent::Existing);
    let end = (initial_events == Some(true) && wants_bookmarks).then_some(WatchEvent::EndOfExisting);
    let missed = std::mem::take(&mut subscription.missed).into_iter().map(WatchEvent::Change);
    let watch = Watch {
        registry: api.registry.clone(),
        subscription,
        backlog: existing.chain(end).chain(missed).collect(),
        selector: route.selector.clone(),
        view,
        wants_bookmarks,
        next_bookmark: Instant::now() + BOOKMARK_INTERVAL,
        deadline: Some(Instant::now() + Duration::from_secs(seconds)),
    };
    let lines = stream::unfold(watch, |mut watch| async {
        loop {
            let mut watch_event = watch.next().await?;
            if watch_event.must_convert(&watch.view.resource)
                && let Err(error) = Box::pin(watch_event.convert(&watch.registry, &watch.view.resource)).await
            {
                // The client resumes from the last event that it got.
                watch.backlog.clear();
                watch.deadline = None;
                return Some((Ok(error_event(&error)), watch));
            }
            if let Some(line) = watch.encode(&watch_event) {
                return Some((Ok(line), watch));
            }
        }
    });
    Ok(response::stream(JSON, lines.take_until(api.stop.clone().cancelled_owned())))
}

impl WatchEvent {
    fn must_convert(&self, resource: &Resource) -> bool {
        match self {
            Self::Existing(object) => resource.must_convert(object),
            Self::Change(change) => change.previous.iter().chain([&change.object]).any(|o| resource.must_convert(o)),
            Self::EndOfExisting | Self::Bookmark(_) => false,
        }
    }

    /// Selectors are about the version that is watched, so the previous state is converted too.
    async fn convert(&mut self, registry: &Registry, resource: &Resource) -> ApiResult<()> {
        match self {
            Self::Existing(object) => registry.present_all(resource, std::slice::from_mut(object)).await?,
            Self::Change(change) => {
                let mut states = vec![change.object.clone()];
                states.extend(change.previous.clone());
                registry.present_all(resource, &mut states).await?;
                let (object, previous) = (states[0].clone(), states.get(1).cloned());
                *change = Change { object, previous, removed: change.removed }.into();
            }
            Self::EndOfExisting | Self::Bookmark(_) => {}
        }
        Ok(())
    }
}

impl Watch {
    async fn next(&mut self) -> Option<WatchEvent> {
        if let Some(watch_event) = self.backlog.pop_front() {
            return Some(watch_event);
        }
        // A long watch should not keep the memory of its first list.
        self.backlog.shrink_to_fit();
        loop {
            let deadline = self.deadline?;
            tokio::select! {
                biased;
                () = sleep_until(deadline) => self.deadline = None,
                () = sleep_until(self.next_bookmark), if self.wants_bookmarks => {
                    self.next_bookmark = Instant::now() + BOOKMARK_INTERVAL;
                }
                change = self.subscription.changes.recv() => return change?.upgrade().map(WatchEvent::Change),
            }
            if let Some(version) = self.subscription.caught_up_to().filter(|_| self.wants_bookmarks) {
                return Some(WatchEvent::Bookmark(version));
            }
        }
    }

    fn encode(&self, watch_event: &WatchEvent) -> Option<Bytes> {
        let event = |kind, object| line(kind, &self.view.one(object));
        let bookmark = |metadata| line("BOOKMARK", &self.view.bookmark(&metadata));
        match watch_event {
            WatchEvent::Existing(object) => self.selector.matches(object).then(|| event("ADDED", object)),
            WatchEvent::EndOfExisting => Some(bookmark(json!({
                "resourceVersion": self.subscription.version.to_string(),
                "annotations": {"k8s.io/initial-events-end": "true"},
            }))),
            WatchEvent::Bookmark(version) => Some(bookmark(json!({"resourceVersion": version.to_string()}))),
            WatchEvent::Change(change) => {
                let selected = |object: &&Arc<Object>| self.selector.matches(object);
                match (change.previous.as_ref().filter(selected), change.current().filter(selected)) {
                    (None, None) => None,
                    (None, Some(object)) => Some(event("ADDED", object)),
                    (Some(_), Some(object)) => Some(event("MODIFIED", object)),
                    (Some(_), None) if change.removed => Some(event("DELETED", &change.object)),
                    // It left the selector: the watcher gets the last state that it may see.
                    (Some(last), None) => {
                        let last = Object::encode(last.key.clone(), last.value(), change.object.version);
                        Some(line("DELETED", &self.view.one(&last.ok()?.into())))
                    }
                }
            }
        }
    }
}

pub(crate) fn error_event(status: &Status) -> Bytes {
    line("ERROR", response::status_object(status).to_string().as_bytes())
}

fn line(kind: &str, object: &[u8]) -> Bytes {
    [br#"{"type":""#, kind.as_bytes(), br#"","object":"#, object, b"}\n"].concat().into()
}
