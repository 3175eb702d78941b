//! Takes a watch's events to its client, unless a fault gets in the way.

use std::{collections::BTreeSet, io, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{FutureExt, Stream, StreamExt, TryStreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use regatta_apiserver::simulated::ApiResponse;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::connection::{Connection, reset};
use crate::{Fault, history::Action, schedule::Delivery};

const FAULTS: &[Fault] = &[Fault::DelayedEvents, Fault::MergedEvents, Fault::ExpiredWatch, Fault::BrokenWatch];

/// The server sends one event in each chunk.
pub(super) fn carry(connection: Arc<Connection>, resource: Arc<str>, response: ApiResponse) -> ApiResponse {
    response.map(|body| {
        let events = body.into_data_stream().filter_map(|event| std::future::ready(event.ok())).fuse();
        let batches = stream::unfold(Some((connection, resource, events)), |open| async {
            let (connection, resource, mut events) = open?;
            let (batch, is_open) = next_batch(&connection, &resource, &mut events).await?;
            connection.halt_if_dead().await;
            Some((stream::iter(batch), is_open.then_some((connection, resource, events))))
        });
        StreamBody::new(batches.flatten().map_ok(Frame::data)).boxed_unsync()
    })
}

/// The next event and those that come while it is under way, and whether the watch goes on.
async fn next_batch(
    connection: &Connection,
    resource: &Arc<str>,
    events: &mut (impl Stream<Item = Bytes> + Unpin),
) -> Option<(Vec<io::Result<Bytes>>, bool)> {
    let mut batch = vec![events.next().await?];
    connection.halt_if_dead().await;
    if !batch[0].starts_with(br#"{"type":"BOOKMARK""#) {
        let Delivery { latency: [latency, _], fault, duration, .. } = connection.next("event", resource, FAULTS);
        if let Some(fault) = fault {
            connection.add(Action::Fault(describe(fault, resource, duration)));
        }
        sleep(if fault.is_some_and(Fault::lasts) { duration } else { latency }).await;
        batch.extend(std::iter::from_fn(|| events.next().now_or_never().flatten()));
        match fault {
            Some(Fault::BrokenWatch) => return Some((vec![Err(reset())], false)),
            Some(Fault::ExpiredWatch) => return Some((vec![Ok(expiry())], false)),
            Some(Fault::MergedEvents) => batch = last_of_each_object(batch),
            _ => {}
        }
    }
    Some((batch.into_iter().map(Ok).collect(), true))
}

/// It keeps their order, so that versions still rise. Events about no object, such as bookmarks, all stay.
fn last_of_each_object(mut events: Vec<Bytes>) -> Vec<Bytes> {
    let mut seen = BTreeSet::new();
    events.reverse();
    events.retain(|event| {
        let event: Value = serde_json::from_slice(event).unwrap_or_default();
        event["object"]["metadata"]["uid"].as_str().is_none_or(|uid| seen.insert(uid.to_owned()))
    });
    events.reverse();
    events
}

fn expiry() -> Bytes {
    let status = json!({
        "apiVersion": "v1", "kind": "Status", "status": "Failure", "code": 410, "reason": "Expired",
        "message": "too old resource version: the simulation expired this watch",
    });
    format!("{}\n", json!({"type": "ERROR", "object": status})).into()
}

fn describe(fault: Fault, resource: &str, duration: Duration) -> String {
    let plural = resource.split('.').next().unwrap_or_default();
    match fault {
        Fault::BrokenWatch => format!("loses the connection of its watch of {plural}"),
        Fault::ExpiredWatch => format!("hears nothing of {plural} for {duration:.1?}, and must then list them again"),
        Fault::MergedEvents => {
            format!("hears nothing of {plural} for {duration:.1?}, and then only their last versions")
        }
        _ => format!("hears nothing of {plural} for {duration:.1?}"),
    }
}
