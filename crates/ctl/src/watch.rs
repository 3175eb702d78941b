//! Follows the objects of one kind for as long as a command runs.

use std::{pin::pin, time::Duration};

use futures::StreamExt;
use kube::api::WatchEvent;
use serde_json::Value;
use tokio::time::{sleep, timeout};

use crate::{
    kinds::Kind,
    session::{Listing, Query, Session, with_query},
};

const WATCH_SECONDS: &str = "240";
/// The API ends each watch before this, so a longer silence is a dead connection.
const WATCH_IDLE_TIMEOUT: Duration = Duration::from_secs(250);
const BETWEEN_WATCHES: Duration = Duration::from_millis(200);

pub(crate) enum Update {
    /// All that there is. It comes first, and again whenever a watch has ended.
    Listed(Vec<Value>),
    Changed(Value),
    Deleted(Value),
}

/// Returns only with an error.
pub(crate) async fn follow(
    session: &Session,
    kind: &Kind,
    namespace: Option<&str>,
    selectors: Query<'_>,
    mut handle: impl FnMut(Update) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let path = kind.collection(namespace)?;
    loop {
        let Listing { items, version } = session.list(kind, namespace, selectors).await?;
        handle(Update::Listed(items))?;
        let query = [("watch", "true"), ("resourceVersion", &version), ("timeoutSeconds", WATCH_SECONDS)];
        let request = http::Request::get(with_query(&path, &[&query, selectors].concat())).body(Vec::new())?;
        let events = session.client.request_events::<Value>(request).await;
        let mut events = pin!(events.map_err(|error| session.explain(error))?);
        while let Ok(Some(event)) = timeout(WATCH_IDLE_TIMEOUT, events.next()).await {
            match event {
                Ok(WatchEvent::Added(object) | WatchEvent::Modified(object)) => handle(Update::Changed(object))?,
                Ok(WatchEvent::Deleted(object)) => handle(Update::Deleted(object))?,
                Ok(WatchEvent::Bookmark(_)) => {}
                Ok(WatchEvent::Error(status)) | Err(kube::Error::Api(status)) if status.code != 410 => {
                    return Err(session.explain(kube::Error::Api(status)));
                }
                _ => break,
            }
        }
        sleep(BETWEEN_WATCHES).await;
    }
}
