//! Objects for the tests of the pure parts.

use regatta_api::{Fleet, GameServerSet};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub(crate) const CREATED: &str = "2030-01-01T00:00:00Z";

pub(crate) fn merged<T: DeserializeOwned>(mut base: Value, changes: Value) -> T {
    json_patch::merge(&mut base, &changes);
    serde_json::from_value(base).unwrap()
}

pub(crate) fn holds(kind: &str, reason: &str, message: &str) -> Value {
    json!({"type": kind, "status": "True", "reason": reason, "message": message, "lastTransitionTime": CREATED})
}

pub(crate) fn template(image: &str) -> Value {
    json!({"spec": {"template": {"spec": {"containers": [{"name": "game", "image": image}]}}}})
}

/// The Fleet `arena`, which wants three servers of the image `new`.
pub(crate) fn fleet(stage: &str, changes: Value) -> Fleet {
    let status = json!({"observedGeneration": 2, "conditions": [holds("Progressing", stage, "")]});
    let metadata = json!({"name": "arena", "generation": 2, "creationTimestamp": CREATED});
    merged(
        json!({"metadata": metadata, "spec": {"replicas": 3, "template": template("new")}, "status": status}),
        changes,
    )
}

pub(crate) fn set(image: &str, status: Value) -> GameServerSet {
    merged(
        json!({"metadata": {"name": image}, "spec": {"replicas": 3, "template": template(image)}}),
        json!({"status": status}),
    )
}

pub(crate) fn failed_build(revision: i64, reason: &str, message: &str) -> Value {
    json!({"revision": revision, "phase": "Trusted", "failure": {"reason": reason, "message": message, "time": CREATED}})
}
