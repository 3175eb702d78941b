//! Takes a watch's events to its client, unless a fault gets in the way.

use std::{collections::BTreeMap, io, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{FutureExt, Stream, StreamExt, TryStreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use regatta_apiserver::simulated::ApiResponse;
use serde_json::json;
use tokio::time::sleep;

use super::connection::{Connection, Signal, reset};
use crate::{Fault, fields::parse, history::Action, schedule::Delivery};

const FAULTS: &[Fault] =
    &[Fault::CrashBeforeEvent, Fault::DelayedEvents, Fault::MergedEvents, Fault::ExpiredWatch, Fault::BrokenWatch];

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
        if fault == Some(Fault::CrashBeforeEvent) {
            connection.signal(Signal::Crash { downtime: duration });
            return std::future::pending().await;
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
fn last_of_each_object(events: Vec<Bytes>) -> Vec<Bytes> {
    let mut merged = Vec::<Option<serde_json::Value>>::new();
    let mut positions = BTreeMap::new();
    for mut event in events.iter().map(|event| parse(event)) {
        let uid = event["object"]["metadata"]["uid"].as_str().map(str::to_owned);
        let earlier =
            uid.and_then(|uid| positions.insert(uid, merged.len())).and_then(|position| merged[position].take());
        let is_new = earlier.is_some_and(|earlier| earlier["type"] == "ADDED");
        let came_and_went = is_new && event["type"] == "DELETED";
        if is_new {
            event["type"] = "ADDED".into();
        }
        merged.push((!came_and_went).then_some(event));
    }
    merged.iter().flatten().map(|event| format!("{event}\n").into()).collect()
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
        Fault::CrashBeforeEvent => {
            format!("crashes before it hears of a change to {plural}, and is down for {duration:.1?}")
        }
        Fault::BrokenWatch => format!("loses the connection of its watch of {plural}"),
        Fault::ExpiredWatch => format!("hears nothing of {plural} for {duration:.1?}, and must then list them again"),
        Fault::MergedEvents => {
            format!("hears nothing of {plural} for {duration:.1?}, and then only their last versions")
        }
        _ => format!("hears nothing of {plural} for {duration:.1?}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merged_events_are_what_a_new_list_would_show() {
        let event = |(kind, uid, version)| json!({"type": kind, "object": {"metadata": {"uid": uid, "resourceVersion": version}}});
        let sent = [
            ("ADDED", "a", 1),
            ("MODIFIED", "b", 2),
            ("ADDED", "c", 3),
            ("DELETED", "b", 4),
            ("DELETED", "c", 5),
            ("MODIFIED", "a", 6),
        ];

        let merged = last_of_each_object(sent.map(|it| event(it).to_string().into()).into());

        assert_eq!(
            Vec::from_iter(merged.iter().map(|it| parse(it))),
            [("DELETED", "b", 4), ("ADDED", "a", 6)].map(event)
        );
    }
}
