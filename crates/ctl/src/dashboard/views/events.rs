//! What has happened to an object.

use k8s_openapi::api::core::v1::Event;
use serde_json::{Value, json};

const MAX_EVENTS: usize = 50;

/// Newest first. A server's include its Pod's.
pub(in crate::dashboard) fn of_kind(events: &[Event], kind: &str) -> Value {
    let is_wanted = |event: &&Event| match event.involved_object.kind.as_deref() {
        Some("Pod") => kind == "GameServer",
        other => other == Some(kind),
    };
    let view = |event: &Event| {
        let time = event.last_timestamp.as_ref().or(event.metadata.creation_timestamp.as_ref());
        json!({
            "at": time.map_or(0, |time| time.0.as_second()),
            "isWarning": event.type_.as_deref() == Some("Warning"),
            "message": event.message.as_deref().unwrap_or_default(),
        })
    };
    events.iter().rev().filter(is_wanted).take(MAX_EVENTS).map(view).collect()
}
