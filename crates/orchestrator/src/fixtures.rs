//! Objects for the tests of the pure parts.

use std::sync::Arc;

use jiff::Timestamp;
use regatta_api::{Fleet, GameServer, GameServerState};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::AllocationRequest;

pub(crate) const CREATED: &str = "2030-01-01T00:00:00Z";

/// This many seconds after the fixtures were created.
pub(crate) fn at(seconds: i64) -> Timestamp {
    CREATED.parse::<Timestamp>().unwrap() + jiff::SignedDuration::from_secs(seconds)
}

/// `base` with `changes` merged in.
pub(crate) fn merged<T: DeserializeOwned>(mut base: Value, changes: Value) -> T {
    json_patch::merge(&mut base, &changes);
    serde_json::from_value(base).unwrap()
}

pub(crate) fn metadata(name: &str) -> Value {
    json!({"name": name, "namespace": "ns", "uid": format!("uid-{name}"), "resourceVersion": "1", "creationTimestamp": CREATED})
}

pub(crate) fn server_spec(image: &str) -> Value {
    json!({"template": {"spec": {"containers": [{"name": "game", "image": image}]}}})
}

/// A defaulted server named `gs`.
pub(crate) fn server(changes: Value) -> GameServer {
    let mut server: GameServer = merged(json!({"metadata": metadata("gs"), "spec": server_spec("game:1")}), changes);
    server.apply_defaults();
    server
}

pub(crate) fn server_on(node: &str, name: &str, state: GameServerState) -> Arc<GameServer> {
    Arc::new(server(json!({"metadata": metadata(name), "status": {"state": state, "nodeName": node}})))
}

pub(crate) fn changed(server: &GameServer, changes: Value) -> Arc<GameServer> {
    merged(json!(server), changes)
}

/// In the namespace of the other fixtures.
pub(crate) fn request(spec: Value) -> Arc<AllocationRequest> {
    AllocationRequest::parse("ns", json!({"spec": spec})).unwrap().request.into()
}

pub(crate) fn fleet(image: &str, replicas: i32) -> Fleet {
    let spec = json!({"replicas": replicas, "template": {"spec": server_spec(image)}});
    merged(json!({"metadata": metadata("fleet"), "spec": spec}), json!({}))
}
